"""Every rule, objective and backend, on awkward inputs, at three sizes and through each interface.

Each case runs in a process of its own, with a time limit, so that its peak memory is its own too.
SWEEP_ONLY (a regular expression over case names) and SWEEP_ROWS (sizes, with commas) narrow a run.
"""

import json
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

import knowclust as kc
from benchmarks.harness import Report, Settings, timed

TIME_LIMIT = 30
INTERFACES = ("library", "command", "estimator", "repl")


@dataclass(frozen=True)
class Case:
    """In `rules`, `n` is the number of rows. `shape` picks the table."""

    rules: str = ""
    k: int | None = 10
    backend: str = "auto"
    shape: str = "blobs"
    most_rows: int = 1_000_000


CASES = {
    "no rules": Case(),
    "ML and CL": Case("ML(0, 1); CL(0, 10); ML(2, 3) or CL(4, 14)"),
    "Together": Case("Together(rare = yes)"),
    "Apart": Case("Apart(0, 10, 20, 30, 40)"),
    "TogetherBy": Case("TogetherBy(family)"),
    "ApartBy": Case("ApartBy(family)", k=12),
    "Labels": Case("Labels(label)"),
    "FeaturesApart": Case("FeaturesApart(side = left, side = right)"),
    "NotMoreThanCTogether": Case("NotMoreThanCTogether(ceil(1.1 * total(rare = yes) / k), rare = yes)"),
    "AtLeast": Case("AtLeast(floor(0.9 * total(rare = yes) / k), rare = yes)"),
    "WithOneOf": Case("for p in rare = yes { WithOneOf(p, p.friend, p.rival) }"),
    "ApartFromOneOf": Case("for p in rare = yes { ApartFromOneOf(p, p.friend, p.rival) }"),
    "Diameter": Case("Diameter(62)"),
    "Span": Case("Span(x, 18)"),
    "Separation": Case("Separation(0.5 / root)"),
    "Neighbour": Case("Neighbour(3000 / root)"),
    "Size": Case("Size(0.09 * n, 0.11 * n)"),
    "Balanced": Case("Balanced()"),
    "Sizes": Case("Sizes(0.5 * n, 0.3 * n, 0.2 * n)", k=3),
    "MaxSizes": Case("MaxSizes(0.5 * n, 0.4 * n, 0.2 * n)", k=3),
    "Capacity": Case("Capacity(load, 0.11 * total(load))"),
    "BalancedBy": Case("BalancedBy(load, 0.05)"),
    "Share": Case("Share(side = left, 0.2, 0.4)"),
    "Fair": Case("Fair(side, 0.1)"),
    "Pin": Case("Pin(3, 0, 1); Pin(0, 10)"),
    "spread": Case("spread(rare = yes) <= 3"),
    "either or": Case("each cluster: size <= 0.05 * n or mean(load) >= 0.98 * total(load) / n"),
    "soft links": Case("for p in rows { soft: ML(p, p.friend) }"),
    "soft size": Case("soft: MaxSize(0.11 * n)"),
    "soft Diameter": Case("soft 50: Diameter(40)"),
    "weights": Case("weight load"),
    "open k": Case(k=None),
    "minimize clusters": Case("minimize clusters; Capacity(load, 0.13 * total(load))", k=None),
    "minimize diameter": Case("minimize diameter", k=3),
    "maximize separation": Case("maximize separation"),
    "heavy tails": Case("MinSize(0.01 * n)", shape="tails"),
    "duplicates": Case("MaxSize(0.15 * n)", shape="duplicates"),
    "k = 1,000": Case(k=1000),
    "k = 1,000 with Capacity": Case("Capacity(load, 0.0015 * total(load))", k=1000),
    "500 columns": Case("MaxSize(0.15 * n)", shape="wide", most_rows=100_000),
    "pairs file": Case('pairs "pairs.csv"', shape="pairs"),
    "50,000 statements": Case(shape="statements"),
    **{name: Case("CL(0, 10); ML(1, 2)", backend=name) for name in ("poly", "kmeans", "cop-kmeans", "pck-means", "mpck-means", "divisive")},
    **{name: Case("CL(0, 10); ML(1, 2)", backend=name, most_rows=10_000) for name in ("sat", "lofiwkm", "ilofiwkm", "single", "complete", "average", "centroid", "ward")},
    "cpsat": Case("CL(0, 10); ML(1, 2)", k=2, backend="cpsat", most_rows=100),
    "dbscan": Case("CL(0, 10); ML(1, 2)", k=None, backend="dbscan"),
}  # fmt: skip


def table(case: Case, n: int) -> pl.DataFrame:
    rng = np.random.default_rng(n)
    blob = rng.choice(14, n, p=np.arange(7, 21) / np.arange(7, 21).sum())
    d = 500 if case.shape == "wide" else 2
    points = np.random.default_rng(1).uniform(0, 80, (14, d))[blob]
    points += 5 * (
        rng.standard_t(1.5, (n, d)) if case.shape == "tails" else rng.normal(size=(n, d)).clip(-3, 3)
    )
    if case.shape == "duplicates":
        points = (points / 20).round()
    columns = dict(zip(["x", "y", *(f"f{at}" for at in range(2, d))], points.T, strict=True))
    by_blob = np.argsort(blob, kind="stable")
    family, friend = np.empty(n, int), np.empty(n, int)
    family[by_blob], friend[by_blob] = np.arange(n) // 10, np.roll(by_blob, 1)
    return pl.DataFrame(columns).with_columns(
        load=pl.Series(rng.integers(1, 10, n)),
        family=pl.Series(family),
        friend=pl.Series(friend),
        rival=pl.Series(rng.integers(0, n, n)),
        side=pl.Series(rng.choice(["left", "right", "middle", "middle"], n, p=[0.3, 0.3, 0.2, 0.2])),
        rare=pl.Series(np.where(np.arange(n) % 9 == 0, "yes", "no")),
        label=pl.Series(np.where(np.arange(n) % 20 == 0, blob % 10, np.nan), nan_to_null=True),
        hidden=pl.Series(blob % 10),
    )


def program(case: Case, frame: pl.DataFrame) -> str:
    """The program's text. A pairs file is written into the working directory."""
    n, rules = frame.height, case.rules
    if case.shape in ("pairs", "statements"):
        a, b = np.random.default_rng(2).integers(0, n, (2, n if case.shape == "pairs" else n // 20))
        hidden = frame["hidden"].to_numpy()
        pairs = pl.DataFrame({"a": a, "b": b, "kind": np.where(hidden[a] == hidden[b], "ML", "CL")})
        pairs.write_csv("pairs.csv")
        rules = rules or "\n".join(f"{kind}({a}, {b})" for a, b, kind in pairs.iter_rows())
    features = ", ".join(name for name in frame.columns if re.fullmatch(r"x|y|f\d+", name))
    count = "" if case.k is None else f"clusters {case.k}\n"
    return f"features {features}\n{count}let n = {n}\nlet root = {n**0.5}\n{rules}\n"


def through(interface: str, case: Case, frame: pl.DataFrame, source: str) -> str:
    """Solve, and give the status."""
    if interface == "library":
        return kc.compile(source, data=frame).solve(case.backend, time_limit=TIME_LIMIT).status
    if interface == "estimator":
        try:
            return (
                kc.ConstrainedKMeans(None, rules=source, backend=case.backend, time_limit=TIME_LIMIT)
                .fit(frame)
                .status_
            )
        except kc.NoClustering as failure:
            return failure.result.status
    options = ["p.kc", "--data", "rows.parquet", "--backend", case.backend, "--time-limit", str(TIME_LIMIT)]
    command = [sys.executable, "-m", "knowclust", "run" if interface == "command" else "repl", *options]
    done = subprocess.run(command, input=":solve\n", capture_output=True, text=True)
    return (re.findall(r"(?m)^(\w+):", done.stdout + done.stderr) or ["failed"])[0]


def measure(name: str, n: int, interface: str) -> dict:
    case = CASES[name]
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        if interface in ("library", "estimator"):  # Kernels are loaded by a short run first.
            small = table(case, min(n, 20_000))
            kc.compile(program(case, small), data=small).solve(case.backend, effort=0.01, time_limit=2)
        source = program(case, frame := table(case, n))
        Path("p.kc").write_text(source)
        frame.write_parquet("rows.parquet")
        spent = time.process_time()
        status, seconds = timed(through, interface, case, frame, source)
    own, child = (resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    in_child = interface in ("command", "repl")
    cpu = child.ru_utime + child.ru_stime if in_child else time.process_time() - spent
    return {
        "status": status,
        "seconds": round(seconds, 3),
        "cpu": round(cpu, 2),
        "peak_mb": (child if in_child else own).ru_maxrss // 1024,
    }


def run(settings: Settings) -> None:
    """`--quick` keeps to the library."""
    report = Report("sweep", settings)
    sizes = [int(size) for size in os.environ.get("SWEEP_ROWS", "100,10000,1000000").split(",")]
    for name in filter(re.compile(os.environ.get("SWEEP_ONLY", "")).search, CASES):
        case = CASES[name]
        for n in sorted(
            {
                min(size, case.most_rows)
                for size in sizes
                if size >= 10 * (case.k or 1) or size == 100 > 2 * (case.k or 1)
            }
        ):
            for interface in INTERFACES[: 1 if settings.quick else None]:
                done = subprocess.run(
                    [sys.executable, "-m", __name__, name, str(n), interface], capture_output=True, text=True
                )
                failure = {"status": "failed", "error": done.stderr.strip().splitlines()[-1:]}
                report.add(
                    case=name,
                    rows=n,
                    interface=interface,
                    **(failure if done.returncode else json.loads(done.stdout)),
                )
    unsolved = [row for row in report.rows if row["status"] not in ("feasible", "optimal")]
    report.finish(
        runs=len(report.rows),
        unsolved=len(unsolved),
        slowest=max(row.get("seconds", 0) for row in report.rows),
    )


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1], int(sys.argv[2]), sys.argv[3])))
