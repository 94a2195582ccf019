import csv
import json
import os
import re
import subprocess
import sys
import zipfile
from contextlib import contextmanager

import openpyxl
import polars as pl
import pytest

from knowclust.grammar.errors import Error
from knowclust.outputs.atomic import atomic

AWKWARD = ["<b>x</b>", "[red]", "=1+1", "$a_{$", "007", "\x1b[31m"]


@pytest.fixture
def homes(folder):
    with open("homes.csv", "w", newline="") as file:
        rows = zip(AWKWARD, ["0", "1", "-2,5", "10", "11", "12"], "aabbcc", strict=True)
        csv.writer(file, delimiter=";").writerows([("name", "x", "cluster"), *rows])
    (folder / "p.kc").write_text('data "homes.csv" id name\nfeatures x\nlet n = 2\nclusters n\nMaxSize(4)\n')
    return folder / "p.kc"


def test_run_prints_a_summary_and_writes_labels_that_verify(command, homes):
    done = command("run", homes, "--out", "labels.csv")
    assert done.exit_code == 0
    assert all(
        words in done.stdout for words in ("optimal: 2 clusters of 6 rows", "<= 4", "<b>x</b>, [red], =1+1")
    )
    assert "\x1b" not in done.stdout
    assert pl.read_csv("labels.csv").rows()[2:5] == [("'=1+1", 0), ("$a_{$", 1), ("007", 1)]
    pl.read_csv("labels.csv").reverse().write_csv("reversed.csv")
    assert command("verify", homes, "--labels", "reversed.csv", "--json").json["sse"] == pytest.approx(8.5)
    done = command("verify", homes, "--labels", "labels.csv", "--set", "n=3", "--json")
    assert (done.exit_code, done.json["status"], done.json["violations"][0]["line"]) == (1, "infeasible", 4)


def test_repair_moves_the_fewest_rows(command, homes, folder):
    (folder / "labels.csv").write_text("cluster\n1\n1\n1\n1\n1\n2\n")
    done = command("repair", homes, "--labels", "labels.csv", "--out", "labels.csv", "--json")
    assert (done.json["moved"], done.json["moved_rows"]) == (1, ["007"])
    assert pl.read_csv("labels.csv")["cluster"].to_list() == [1, 1, 1, 1, 2, 2]


@pytest.mark.parametrize("name", ["repair", "verify"])
def test_a_backend_that_plays_no_part_is_not_passed_over_in_silence(command, homes, folder, name):
    (folder / "labels.csv").write_text("cluster\n1\n1\n1\n1\n2\n2\n")
    assert not command(name, homes, "--labels", "labels.csv").stderr
    done = command(name, homes, "--labels", "labels.csv", "--backend", "sat")
    assert done.exit_code == 0 and f"play no part in `kc {name}`" in done.stderr


def test_the_users_table_comes_back_whole_and_as_text(command, homes):
    assert command("run", homes, "--table", "t.csv", "--summary", "s.parquet").exit_code == 0
    with open("t.csv", newline="") as file:
        rows = list(csv.reader(file, delimiter=";"))
    assert (rows[0], rows[3]) == (["name", "x", "cluster_before", "cluster"], ["'=1+1", "-2,5", "b", "0"])
    assert pl.read_parquet("s.parquet").to_dict(as_series=False) == {"cluster": [0, 1], "size": [3, 3]}
    command("run", homes, "--table", "t.xlsx")
    assert b"<f>" not in zipfile.ZipFile("t.xlsx").read("xl/worksheets/sheet1.xml")
    assert list(openpyxl.load_workbook("t.xlsx", data_only=True).active.values)[3:6:2] == [
        ("=1+1", -2.5, "b", 0),
        ("007", 11, "c", 1),
    ]


@pytest.mark.parametrize(
    "more", ["", 'soft: CL("[red]", "=1+1")', 'Apart("<b>x</b>", "$a_{$", "=1+1")', "MinSize(4)"]
)
def test_the_report_is_one_page_in_which_text_stays_text(command, homes, folder, more):
    homes.write_text(homes.read_text() + more)
    done = command("run", homes, "--report", "r.html", "--json")
    page = (folder / "r.html").read_text()
    assert f">{done.json['status']}</span>" in page
    assert page.count("src=") == page.count('src="data:image/png') >= 1
    page = re.sub(r"base64,[\w+/=]*", "", page)
    assert not [words for words in ("<b>", "<script", "href", "\x1b", str(folder)) if words in page]


def test_json_is_one_object(command, examples):
    done = command("check", examples / "triangle/triangle.kc", "--json", "--range")
    assert (done.exit_code, done.json["status"], done.json["complexity"]["class"]) == (1, "infeasible", "P")
    assert [(s["line"], s["text"]) for s in done.json["conflict"]] == [
        (2, "clusters 2"),
        (4, "CL(a, b)"),
        (5, "CL(b, c)"),
        (6, "CL(a, c)"),
    ]
    assert sorted(done.json["conflict"][1]["rows"]) == ["a", "b"]
    done = command("explain", examples / "pandemic/districts.kc", "--json")
    assert (done.json["complexity"]["class"], done.json["backend"]) == ("NP-complete", "kmeans")


def test_more_clusters_than_rows_is_infeasible_in_words(command, homes):
    done = command("run", homes, "--set", "n=7")
    assert done.exit_code == 1
    assert all(words in done.stdout.splitlines()[0] for words in ("infeasible", "7 clusters", "6 rows"))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "absent.kc"], "there is no file absent.kc"),
        (["run", "."], "cannot read"),
        (["run", "p.kc", "--data", "home.csv"], "did you mean `homes.csv`"),
        (["run", "p.kc", "--out", "homes.csv"], "will not be written over"),
        (["run", "p.kc", "--out", "a.csv", "--table", "a.csv"], "another output"),
        (["run", "p.kc", "--out", "nowhere/labels.csv"], "no folder nowhere"),
        (["run", "p.kc", "--set", "m=3"], "no top-level `let m"),
        (["run", "p.kc", "--set", "n"], "NAME=VALUE"),
        (["run", "p.kc", "--backend", "kmaens"], "did you mean `kmeans`"),
        (["run", "p.kc", "--time-limit", "-1"], "time limit"),
        (["run", "p.kc", "--option", "seed=1"], "use --seed"),
        (["verify", "p.kc", "--labels", "p.kc"], "p.kc"),
        (["help", "Diamter"], "did you mean `Diameter`"),
    ],
)
def test_mistakes_exit_2(command, homes, arguments, words):
    done = command(*arguments)
    assert (done.exit_code, done.stdout) == (2, "")
    assert words in done.stderr


def test_a_table_with_nothing_to_minimise_is_told_what_to_add(command, homes):
    homes.write_text('data "homes.csv"\nclusters 2')
    assert "`features x`" in command("run", homes).stderr
    assert command("check", homes).exit_code == 0


def test_fmt(command, folder):
    (folder / "p.kc").write_text("ML( a,b )")
    assert command("fmt", "--check", "p.kc").exit_code == 1
    assert command("fmt", "p.kc").exit_code == command("fmt", "--check", "p.kc").exit_code == 0
    assert (folder / "p.kc").read_text() == command("fmt", "-", input="ML(a ,b)").stdout == "ML(a, b)\n"


def test_a_failed_write_leaves_the_old_file(folder):
    (folder / "out.csv").write_text("old")
    with pytest.raises(Error, match="No space left"), atomic("out.csv") as stream:
        stream.write(b"half")
        raise OSError(28, os.strerror(28))
    assert [(path.name, path.read_text()) for path in folder.iterdir()] == [("out.csv", "old")]


def test_a_tiny_check_loads_nothing_heavy(examples):
    script = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr)); import knowclust.__main__"
    done = subprocess.run(
        [sys.executable, "-c", script, "check", examples / "triangle/triangle.kc", "--json"],
        capture_output=True,
        text=True,
    )
    assert json.loads(done.stdout)["status"] == "infeasible"
    assert not {"numba", "scipy", "ortools", "polars", "sklearn", "matplotlib"} & set(done.stderr.split())


@pytest.mark.parametrize(
    ("program", "clusters"),
    [("pandemic/districts", 12), ("lanes/lanes", 4), ("airfields/regions", 10), ("delivery/loads", 9), ("classes/classes", 3), ("batches/batches", 3)],
)  # fmt: skip
def test_examples(command, examples, program, clusters):
    done = command("run", examples / f"{program}.kc", "--json", "--table", "t.csv")
    assert (done.exit_code, done.json["clusters"], done.stderr.count("warning")) == (0, clusters, 0)
    if program.startswith("pandemic"):
        assert done.json["sse"] < json.loads((examples / "pandemic/planted.json").read_text())["sse"]
    if program.startswith("lanes"):
        assert pl.read_csv("t.csv").select("lane", "cluster").n_unique() == 4


@pytest.mark.parametrize("value", ["C#", "C;"])
def test_a_set_value_is_not_cut_short(command, folder, value):
    (folder / "d.csv").write_text(f'x,skill\n0,C\n1,C\n2,"{value}"\n')
    (folder / "p.kc").write_text('data "d.csv"\nclusters 1\nlet wanted = "C"\nApart(skill = wanted)\n')
    assert command("check", "p.kc").exit_code == 1
    assert command("check", "p.kc", "--set", f"wanted={value}").exit_code == 0


def test_a_report_can_show_nothing_but_noise(command, folder):
    (folder / "d.csv").write_text("x\n0\n5\n9\n")
    (folder / "p.kc").write_text('data "d.csv"\nfeatures x\n')
    done = command("run", "p.kc", "--backend", "dbscan", "--option", "eps=0.1", "--report", "r.html")
    assert done.exit_code == 0 and "0 clusters of 3 rows" in (folder / "r.html").read_text()


def test_repair_explains_a_conflict_while_its_bar_is_open(command, folder, monkeypatch):
    events = []

    @contextmanager
    def bar():
        yield lambda stage, done: events.append(stage)
        events.append("closed")

    monkeypatch.setattr("knowclust.cli.invocation.progress_bar", bar)
    (folder / "p.kc").write_text("clusters 2; CL(a, b); CL(b, c); CL(a, c)")
    (folder / "labels.csv").write_text("cluster\n0\n1\n1\n")
    assert command("repair", "p.kc", "--labels", "labels.csv").exit_code == 1
    assert events[-1] == "closed"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252"])
def test_fmt_reads_standard_input_as_it_does_a_file(command, encoding):
    done = command("fmt", "-", input="CL(rené,bo)\r\nML(ana,cy)\r\n".encode(encoding))
    assert done.stdout == "CL(rené, bo)\nML(ana, cy)\n"


def test_repair_does_not_write_over_the_other_columns_of_its_labels(command, folder):
    (folder / "p.kc").write_text("CL(a, b)")
    (folder / "labels.csv").write_text(text := "id,cluster,note\na,0,keep\nb,0,these\n")
    done = command("repair", "p.kc", "--labels", "labels.csv", "--out", "labels.csv")
    assert done.exit_code == 2 and "holds more than labels" in done.output
    assert (folder / "labels.csv").read_text() == text
