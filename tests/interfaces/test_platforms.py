"""Other encodings, other systems, containers; and the REPL's files and settings."""

import os
import subprocess
import sys
from types import SimpleNamespace

import joblib

import knowclust as kc
from knowclust.backends.sat import worker
from knowclust.support.budget import Budget, usable_cores


def kc_in_cp1252(*arguments, input=None):
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    words = [sys.executable, "-m", "knowclust", *arguments]
    return subprocess.run(
        words, env=environment, input=input, capture_output=True, check=True
    ).stdout.decode()


def test_data_on_standard_output_is_utf8(folder):
    program = 'CL("Győr", "Besançon")\n'
    (folder / "p.kc").write_text(program, "utf-8")
    assert "Győr,Besançon,CL" in kc_in_cp1252("compile", "p.kc", "--to", "pairs")
    assert kc_in_cp1252("fmt", "-", input=program.encode()) == program
    (folder / "d.csv").write_text("town,x\nGyőr,1\nBesançon,9\n", "utf-8")
    kc.compile('data "d.csv" id town; features x; clusters 2').verify([0, 1]).save("m.json")
    assert kc_in_cp1252("predict", "m.json", "d.csv").split()[2:] == ["Győr", "0", "Besançon", "1"]


def test_the_sat_process_sees_its_parent_end_where_the_parents_id_stays(monkeypatch):
    with subprocess.Popen([sys.executable, "-S", "-c", "input()"], stdin=subprocess.PIPE) as parent:
        monkeypatch.setattr(worker, "os", SimpleNamespace(name="nt", getppid=lambda: parent.pid))
        parent_runs = worker._watch(parent.pid)
        assert parent_runs()
        parent.communicate(b"\n")
    assert not parent_runs()


def test_threads_follow_the_cpu_quota_that_joblib_reads(monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 37)
    usable_cores.cache_clear()
    try:
        assert Budget().within(5).threads == 37 and Budget(threads=3).silent().threads == 3
    finally:
        usable_cores.cache_clear()


def test_a_small_check_does_not_count_the_cores():
    checks = "[str(kc.compile(f'clusters {k}; CL(a, b); CL(b, c); CL(a, c)').check()) for k in (2, 3)]"
    script = f"import sys, knowclust as kc; {checks}; print('joblib' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"


START = 'data "d.csv" id name\nclusters 2\n'


def test_sessions_whose_names_differ_after_a_dot_keep_their_own_labels(command, folder):
    (folder / "d.csv").write_text("name,x\na,0\nb,1\nc,8\nd,9\n")
    script = "features x\n:solve\n:save tol-1.5\nMinSize(2); CL(a, b); ML(a, d)\n:save tol-1.25\n:save tol-1.5.kc\n"
    assert "tol-1.5.labels.csv exists already" in command("repl", input=START + script).stdout
    for name, clusters in (("tol-1.5", ["a, b", "c, d"]), ("tol-1.25", ["a, d", "b, c"])):
        shown = command("repl", name, input=":show\n").stdout
        assert all(rows in shown for rows in clusters)


def test_missing_may_come_before_the_features_that_need_it(command, folder):
    (folder / "d.csv").write_text("name,x\na,0\nb,\nc,8\nd,9\n")
    assert "missing" in command("repl", input=START + "features x\n").stdout
    done = command(
        "repl",
        input=START
        + "missing drop\nscale minmax\nCL(a, c)\nCL(a, d)\n:undo\n:undo\n:undo\nfeatures x\n:solve\n",
    )
    assert done.exit_code == 0 and "2 clusters of 3 rows" in done.stdout
    assert command("repl", input=START + "features x; missing drop\nscale sideways\n").exit_code == 2
