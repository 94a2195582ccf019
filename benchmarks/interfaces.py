"""What a user waits for: starting the command, a new link in the REPL, a report, sparse input, and time limits."""

import contextlib
import io
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
import scipy.sparse
from sklearn.datasets import load_iris

import knowclust as kc
from benchmarks.harness import Report, Settings, timed
from benchmarks.refute import city
from knowclust.cli.invocation import Invocation
from knowclust.cli.repl.commands import Repl

KC = [sys.executable, "-m", "knowclust"]
SCRIPT = "import pandas, sklearn.cluster as c; print(c.KMeans(3).fit(pandas.read_csv('iris.csv')).inertia_)"
SPARSE = """
import time, scipy.sparse, knowclust as kc
matrix, start = scipy.sparse.load_npz("sparse.npz"), time.perf_counter()
status = kc.compile("clusters 20", data=matrix).solve().status
print(status, time.perf_counter() - start, next(l.split()[1] for l in open("/proc/self/status") if "VmHWM" in l))
"""


def start_up(report, folder):
    pl.DataFrame(load_iris().data, schema=list("abcd")).write_csv(folder / "iris.csv")
    (folder / "iris.kc").write_text('data "iris.csv"\nfeatures all\nclusters 3\n')
    (folder / "tiny.kc").write_text("clusters 2\nCL(a, b)\nCL(b, c)\n")
    commands = {
        "kc check, tiny": [*KC, "check", "tiny.kc"],
        "import sklearn.cluster": [sys.executable, "-c", "import sklearn.cluster"],
        "kc run, iris": [*KC, "run", "iris.kc"],
        "scikit-learn script, iris": [sys.executable, "-c", SCRIPT],
    }
    for name, command in commands.items():
        runs = [
            timed(subprocess.run, command, cwd=folder, capture_output=True, check=True)[1] for _ in range(5)
        ]
        report.add(case=name, median_seconds=statistics.median(runs))


def sparse(report, folder):
    matrix = scipy.sparse.random_array((20_000, 50_000), density=0.002, format="csr", rng=0)
    scipy.sparse.save_npz(folder / "sparse.npz", matrix)
    for _ in range(2):  # The first run may compile kernels.
        done = subprocess.run(
            [sys.executable, "-c", SPARSE], cwd=folder, capture_output=True, text=True, check=True
        )
    status, seconds, peak = done.stdout.split()
    report.add(
        case="sparse 20,000 x 50,000", status=status, seconds=float(seconds), peak_mb=int(peak) // 1024
    )


def on_the_city(report, program, folder):
    repl, rng, waits = (
        Repl(Invocation(None, (), "auto", (), 0, 1, None, None, False), input),
        np.random.default_rng(0),
        {},
    )
    with contextlib.redirect_stdout(io.StringIO()) as said:
        repl.load(program)
        repl.enter(":solve")
        result, points = repl.session.state.result, repl.problem.model.metric.coordinates
        for turn in range(21):
            a = rng.integers(len(points))
            near = np.argsort(np.abs(points - points[a]).sum(axis=1))
            same = result.labels[near] == result.labels[a]
            # A link that the clustering breaks: to a row of its own cluster, the nearest of another, or any.
            kind, b = [("CL", near[same][1]), ("ML", near[~same][0]), ("ML", rng.choice(near[~same]))][
                turn % 3
            ]
            start = len(said.getvalue())
            seconds = timed(repl.enter, f"{kind}(h{a}, h{b})")[1]
            waits.setdefault(said.getvalue()[start:].split()[0].strip(":;"), []).append(seconds)
            repl.session.undo()
    for status, seconds in waits.items():
        report.add(
            case=f"REPL, a new link: {status}",
            links=len(seconds),
            median_seconds=statistics.median(seconds),
            most_seconds=max(seconds),
        )
    seconds = timed(result.write_report, folder / "r.html")[1]
    report.add(case="report", seconds=seconds, megabytes=(folder / "r.html").stat().st_size / 1e6)
    text = program.read_text().replace(
        '"households.csv"', f'"{program.parent.resolve().as_posix()}/households.csv"'
    )
    limited = {
        "effort 100": text,
        "minimize diameter": text + "minimize diameter",
        "minimize clusters": text.replace("clusters 100", "minimize clusters"),
    }
    for name, source in limited.items():
        found, seconds = timed(kc.compile(source).solve, effort=100, time_limit=3)
        report.add(case=f"a limit of 3 s: {name}", status=found.status, seconds=seconds)


def run(settings: Settings) -> None:
    report = Report("interfaces", settings)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        start_up(report, folder)
        sparse(report, folder)
        on_the_city(report, city(settings, 1_000_000, folder / "city") / "districts.kc", folder)
    report.finish(cases=len(report.rows))
