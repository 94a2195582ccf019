"""Threads, forks, a read-only install, a full disk and a kill leave a right answer or a clear error."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

resource = pytest.importorskip("resource")

OUTPUTS = {
    "csv": (["run", "p.kc", "--out", "o.csv"], ["o.csv"]),
    "xlsx": (["run", "p.kc", "--table", "o.xlsx"], ["o.xlsx"]),
    "parquet": (["run", "p.kc", "--out", "o.parquet"], ["o.parquet"]),
    "report": (["run", "p.kc", "--report", "o.html"], ["o.html"]),
    "model": (["run", "p.kc", "--save", "o.json"], ["o.json"]),
    "pairs": (["compile", "p.kc", "--to", "pairs", "--out", "o.csv"], ["o.csv", "o.csv.map.json"]),
    "cnf": (["compile", "p.kc", "--to", "cnf", "--out", "o.cnf"], ["o.cnf", "o.cnf.map.json"]),
    "fmt": (["fmt", "p.kc"], []),
    "session": (["repl", "p.kc"], ["s.kc", "s.labels.csv"]),
}
SAVING = ":run\n:save s.kc replace\n"


@pytest.fixture
def town(folder):
    (folder / "t.csv").write_text("id,x,g\n" + "".join(f"r{i},{i % 17},{'abc'[i % 3]}\n" for i in range(30)))
    (folder / "p.kc").write_text('data "t.csv" id id\nfeatures x\nclusters   3\nCL(r1, r2)\n')
    return folder


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def python(code, *arguments, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    return subprocess.run([sys.executable, "-c", code, *arguments], text=True, timeout=600, **options)


@contextmanager
def room_for(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("kind", OUTPUTS)
def test_an_output_is_written_whole_or_not_at_all(kind, town, command, monkeypatch):
    arguments, written = OUTPUTS[kind]
    for name in written:
        (town / name).write_text("old")
    before, at_the_last_moment = contents(town), []

    def stop(descriptor):
        at_the_last_moment.append(contents(town))  # What a kill would leave.
        raise SystemExit(143)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", stop)
        assert command(*arguments, input=SAVING).exit_code == 143
    assert before.items() < at_the_last_moment[0].items()
    assert contents(town) == before

    with room_for(20):
        full = command(*arguments, input=SAVING)
    assert full.exit_code == 2 and "error: cannot write" in full.output and "too large" in full.output
    assert contents(town) == before


def test_an_export_stays_with_its_map(town, command):
    (town / "o.csv").write_text("old")
    with room_for(50):  # Enough for the pairs, but not for their map.
        assert command(*OUTPUTS["pairs"][0]).exit_code == 2
    assert (town / "o.csv").read_text() == "old"


@pytest.mark.parametrize(("number", "code"), [(signal.SIGTERM, 143), (signal.SIGKILL, -signal.SIGKILL)])
def test_a_signal_during_output_leaves_the_old_file(number, code, town):
    before = contents(town)
    script = f"import os; os.fsync = lambda _: os.kill(os.getpid(), {number:d}); import knowclust.__main__"
    done = python(script, "fmt", "p.kc")
    assert (done.returncode, done.stderr) == (code, "")
    assert before.items() <= contents(town).items()
    assert number == signal.SIGKILL or contents(town) == before


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a full device")
def test_a_full_standard_output_is_an_error_and_no_verdict(folder):
    (folder / "p.kc").write_text("ML(a, b)")
    with Path("/dev/full").open("w") as full:
        done = python("import knowclust.__main__", "check", "p.kc", "--json", stdout=full)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1) and "No space left" in done.stderr


def test_kernels_run_where_their_cache_cannot_be_written(folder):
    (folder / "own.py").write_text("from knowclust.support.jit import kernel\nf = kernel(lambda x: x + 1)")
    script = """
import importlib, pathlib, resource, shutil, sys
sys.path.insert(0, ""); sys.dont_write_bytecode = True
import own
resource.setrlimit(resource.RLIMIT_FSIZE, (2000, -1))  # Enough for the index alone.
print(own.f(1), *pathlib.Path("__pycache__").iterdir())
shutil.rmtree("__pycache__")
pathlib.Path("__pycache__").touch()
print(importlib.reload(own).f(2))
"""
    nowhere = dict.fromkeys(["HOME", "XDG_CACHE_HOME"], os.devnull)
    done = python(script, env=os.environ | nowhere | {"NUMBA_CACHE_DIR": ""})
    assert done.stdout.split() == ["2", "3"], done.stderr


def test_cold_solves_in_threads_and_then_in_forks(town):
    script = """
import multiprocessing, threading
from concurrent.futures import ThreadPoolExecutor
import knowclust as kc
from knowclust.support import forks

JOBS = [("auto", "Fair(g, 0.3)"), ("kmeans", "Balanced()"), ("sat", "soft: ML(r1, r2)"), ("cpsat", "MaxSize(20)"),
        ("ward", ""), ("pck-means", ""), ("auto", "ML(r1, r2)"), ("auto", "minimize diameter")]
problems, start = {}, threading.Barrier(len(JOBS))

def answer(job):
    backend, rule = job
    if job not in problems:
        start.wait()
        problems[job] = kc.compile(open("p.kc").read() + rule)
    result = problems[job].check(backend=backend) if "sat" in backend else problems[job].solve(backend, effort=0.1)
    return result.to_dict()["status"], result.labels is None or result.labels.tolist()

with ThreadPoolExecutor(len(JOBS)) as pool:
    together = list(pool.map(answer, JOBS))
assert together == list(map(answer, JOBS)) and "unknown" not in str(together)
forks._TIMEOUT_SECONDS = 0.1
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.map(answer, JOBS) == together
    try:
        pool.apply(kc.load, ["p.kc"])
    except kc.Error as error:
        print(error)
"""
    done = python(script)
    assert "forked after polars had run" in done.stdout, done.stderr
