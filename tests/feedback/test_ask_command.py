import json

import pytest
from click.testing import CliRunner

from knowclust.cli.main import kc


@pytest.fixture
def program(tmp_path):
    rows = "".join(f"p{i},{10 * (i % 2) + i / 100},note \x1b[2J{i}\n" for i in range(20))
    (tmp_path / "t.csv").write_text("name,x,note\n" + rows)
    (tmp_path / "p.kc").write_text('data "t.csv" id name\nfeatures x\nclusters 2\n')
    return tmp_path / "p.kc"


def ask(program, lines, *options):
    return CliRunner().invoke(kc, ["ask", str(program), *map(str, options)], input=lines)


def test_piped_answers_are_kept_and_can_be_named_in_the_program(program):
    out = program.with_name("labels.csv")
    run = ask(program, "Different\nmaybe\n\n?\nsame\nquit\nsame\n", "--out", out)
    assert run.exit_code == 0, run.output
    assert "Question 4" in run.output and "Question 5" not in run.output and "`maybe` is not" in run.output
    assert "\x1b" not in run.output and "note \\x1b" in run.output
    lines = program.with_name("p.pairs.csv").read_text().splitlines()
    assert [line.split(",")[2] for line in lines] == ["kind", "CL", "ML"]
    assert 'pairs "p.pairs.csv"' in run.output and len(out.read_text().splitlines()) == 21
    program.write_text(program.read_text() + 'pairs "p.pairs.csv"\n')
    again = ask(program, "s\n", "--json")
    assert json.loads(again.stdout)["questions"] == 1 and "add this line" not in again.stderr
    assert program.with_name("p.pairs.csv").read_text().splitlines()[:-1] == lines


def test_no_input_still_clusters(program):
    run = ask(program, "", "--json")
    assert json.loads(run.stdout)["clusters"] == 2 and not program.with_name("p.pairs.csv").exists()


@pytest.mark.parametrize("name", ["problem", "self", "budget", "eps"])
def test_an_option_of_no_method_is_refused(program, name):
    done = ask(program, "s\n", "--option", f"{name}=1")
    assert done.exit_code == 2 and f"has no option `{name}`" in done.output


def test_inputs_are_not_written_to(program):
    table, same = program.with_name("t.csv"), program.with_name("a.csv")
    before = table.read_text()
    for options in (["--pairs", table], ["--pairs", program], ["--pairs", same, "--out", same]):
        assert ask(program, "s\n", *options).exit_code == 2
    assert table.read_text() == before


def test_an_id_like_a_formula_is_kept_as_text_and_read_back(program):
    table = program.with_name("t.csv")
    table.write_text(table.read_text().replace("\np", "\n=1+"))
    assert ask(program, "same\n").exit_code == 0
    a, b, _ = program.with_name("p.pairs.csv").read_text().splitlines()[1].split(",")
    assert a.startswith("'=1+") and b.startswith("'=1+")
    program.write_text(program.read_text() + f'pairs "p.pairs.csv"\nCL("{a[1:]}", "{b[1:]}")\n')
    done = CliRunner().invoke(kc, ["check", str(program), "--json"])
    assert json.loads(done.stdout)["status"] == "infeasible"
