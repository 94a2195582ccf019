"""A labels file is matched to the rows by id wherever it has ids."""

import pytest

import knowclust as kc
from knowclust.outputs.label_files import read_labels, table_file, write_labels


def read(folder, text, source="points ana, bo, cy", data=None):
    (folder / "labels.csv").write_text(text)
    return read_labels(folder / "labels.csv", kc.compile(source, data).program.table).tolist()


def test_ids_under_another_heading(folder):
    assert read(folder, "who,cluster\ncy,1\nana,0\nbo,0\n") == [0, 0, 1]
    assert read(folder, ",cluster\n0,1\n1,0\n2,0\n") == [1, 0, 0]


def test_positions_in_another_order_are_not_guessed_at(folder):
    with pytest.raises(kc.Error, match="seems to name the rows"):
        read(folder, "row,cluster\n2,1\n0,0\n1,0\n", "points 3")


def test_outputs_of_an_awkward_table(folder):
    problem = kc.compile(
        'data "unused" id cluster', {"cluster": ["a", "b", "c"], "flag": [True, False, True]}
    )
    result = problem.verify([0, 0, 1])
    write_labels(folder / "labels.csv", result)
    assert read_labels(folder / "labels.csv", problem.program.table).tolist() == [0, 0, 1]
    table_file(folder / "table.xlsx", result.program.table).with_column("cluster", result.labels).write()
    assert kc.compile("Apart(flag = true)", folder / "table.xlsx").cannot_link.tolist() == [[0, 2]]


def test_a_date_given_with_set(command, folder):
    (folder / "d.csv").write_text("day\n2024-01-01\n2024-03-01\n2024-04-01\n")
    (folder / "p.kc").write_text('data "d.csv"; clusters 2; let since = "2020-01-01"; Apart(day > since)')
    assert command("check", "p.kc").exit_code == 1
    assert command("check", "p.kc", "--set", "since=2024-02-01").exit_code == 0
    assert command("repl", "p.kc", "--set", "since=2024-02-01", input=":check").exit_code == 0


def test_an_id_with_signs_given_with_set(command, folder):
    (folder / "p.kc").write_text('points "P-3", "P-17"; let who = "P-3"; CL(who, "P-3")')
    assert command("check", "p.kc", "--set", "who=P-17").exit_code == 0
    assert command("repl", "p.kc", "--set", "who=P-17", input=":check").stdout.count("\nfeasible") == 1
