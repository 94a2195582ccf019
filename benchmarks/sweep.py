"""Every case of `sweep_cases.py` at four sizes, through the library, the estimator, the command and the REPL.

The library and the estimator are timed warm. The command and the REPL are timed as whole processes, which also gives
their peak memory. Growth is from the second largest size to the largest, ten times the rows.
SWEEP_ONLY (a regular expression over case names), SWEEP_ROWS and SWEEP_INTERFACES (lists with commas) narrow a run.
"""

import contextlib
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import knowclust as kc
from benchmarks.harness import Report, Settings, peak_mb, timed
from benchmarks.sweep_cases import CASES, Case, program, table

TIME_LIMIT = 60
SOLVED = ("feasible", "optimal")
INTERFACES = ("library", "estimator", "command", "repl")


def by_library(case, frame, source):
    return kc.compile(source, data=frame).solve(case.backend, time_limit=TIME_LIMIT).status


def by_estimator(case, frame, source):
    estimator = kc.ConstrainedKMeans(None, rules=source, backend=case.backend, time_limit=TIME_LIMIT)
    try:
        return estimator.fit(frame).status_
    except kc.NoClustering as failure:
        return failure.result.status


def in_process(case: Case, n: int, folder: Path, is_first: bool, interfaces: list[str]) -> dict:
    """Times the library and the estimator, and leaves the files that the other two read."""
    with contextlib.chdir(folder):
        source = program(case, frame := table(case, n))
        Path("p.kc").write_text(source)
        frame.write_parquet("rows.parquet")
        if is_first or n <= 10_000:  # Each size may load kernels and libraries of its own.
            by_estimator(case, frame, source)
        ways = {"library": by_library, "estimator": by_estimator}
        return {name: timed(way, case, frame, source) for name, way in ways.items() if name in interfaces}


def as_process(case: Case, folder: Path, *words: str) -> tuple[str, float, int]:
    """The status, the seconds and the peak memory of `kc` with these words."""
    options = ["p.kc", "--data", "rows.parquet", "--backend", case.backend, "--time-limit", str(TIME_LIMIT)]

    def run_kc():
        command, pipe = [sys.executable, "-m", "knowclust", *words, *options], subprocess.PIPE
        child = subprocess.Popen(command, cwd=folder, stdin=pipe, stdout=pipe, text=True)
        with child.stdin:
            child.stdin.write(":solve\n")
        with child.stdout:
            return child.stdout.read(), os.wait4(child.pid, 0)[2]

    (said, usage), seconds = timed(run_kc)
    return (
        (re.findall(r"(?m)^(feasible|optimal|infeasible|unknown):", said) or ["failed"])[0],
        seconds,
        peak_mb(usage),
    )


def sizes_of(case: Case) -> list[int]:
    asked = map(int, os.environ.get("SWEEP_ROWS", "100,10000,100000,1000000").split(","))
    return sorted({min(n, case.most_rows) for n in asked if n >= 5 * (case.k or 1)})


def growth(rows: list[dict]) -> dict:
    """Of the library's time, and of the command's peak memory."""
    if len(rows) < 2 or rows[-1]["rows"] != 10 * rows[-2]["rows"]:
        return {}
    (small, large), figures = rows[-2:], {"time_growth": "library", "memory_growth": "command_mb"}
    return {name: round(large[key] / small[key], 1) for name, key in figures.items() if key in large}


def run(settings: Settings) -> None:
    """`--quick` leaves out the command and the REPL."""
    report, default = Report("sweep", settings), INTERFACES[: 2 if settings.quick else None]
    interfaces = os.environ.get("SWEEP_INTERFACES", ",".join(default)).split(",")
    # A child's peak memory starts from its parent's, so the tables are made in another process.
    worker = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    with worker, tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name in filter(re.compile(os.environ.get("SWEEP_ONLY", "")).search, CASES):
            case, rows = CASES[name], []
            for n in sizes_of(case):
                found = worker.submit(in_process, case, n, folder, not rows, interfaces).result()
                if "command" in interfaces:
                    found["command"] = as_process(case, folder, "run", "--out", "labels.csv")
                if "repl" in interfaces:
                    found["repl"] = as_process(case, folder, "repl")
                row = {
                    "case": name,
                    "rows": n,
                    "status": "/".join(sorted({run[0] for run in found.values()})),
                }
                row |= {interface: round(run[1], 3) for interface, run in found.items()}
                row |= {f"{interface}_mb": run[2] for interface, run in found.items() if run[2:]}
                rows.append(row)
                report.add(**row, **growth(rows))
    report.finish(
        runs=sum(interface in row for row in report.rows for interface in INTERFACES),
        unsolved=sum(row["status"] not in SOLVED for row in report.rows),
        slowest=max(row.get(interface, 0) for row in report.rows for interface in INTERFACES),
    )
