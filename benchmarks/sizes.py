"""Sizes within 5% of equal, on generated data, against k-means-constrained with one start.

The peer (`pip install --no-deps k-means-constrained`) runs in a child process and is stopped after CAP seconds. It
then counts as having taken CAP seconds, which understates its time, and has no SSE.
"""

import math
from functools import partial
from statistics import geometric_mean

import numpy as np

from benchmarks.harness import Report, Settings, capped
from benchmarks.plain import generate, measured, solve, sse_of

CAP = 40.0
CASES = [  # Kind, rows, columns, k.
    ("apart", 10_000, 32, 10),
    ("overlapping", 10_000, 2, 10),
    ("uniform", 10_000, 8, 30),
    ("overlapping", 10_000, 2, 100),
    ("apart", 20_000, 8, 100),
    ("heavy-tailed", 30_000, 4, 20),
    ("overlapping", 30_000, 16, 30),
    ("apart", 100_000, 2, 10),
    ("overlapping", 100_000, 32, 10),
    ("overlapping", 100_000, 8, 100),
]


def bounds(n, k):
    return math.ceil(0.95 * n / k), math.floor(1.05 * n / k)


def peer(case):
    from k_means_constrained import KMeansConstrained

    points, (_, n, _, k) = generate(*case), case
    return partial(KMeansConstrained(k, *bounds(n, k), n_init=1, random_state=0).fit_predict, points)


def run(settings: Settings) -> None:
    report = Report("sizes", settings)
    for n in (1000, 30_000):  # Loads the kernels.
        solve(generate("overlapping", n, 8, 5), 5, "Balanced()")
    for case in CASES[: 2 if settings.quick else None]:
        kind, n, d, k = case
        points = generate(*case)
        sse, seconds = measured(solve, points, k, f"Size{bounds(n, k)}")
        labels, peer_seconds = capped(CAP, peer, case)
        report.add(
            kind=kind,
            n=n,
            d=d,
            k=k,
            sse=sse,
            seconds=seconds,
            peer_seconds=peer_seconds,
            peer_stopped=labels is None,
            times_faster=peer_seconds / seconds,
            sse_over_peer=None if labels is None else sse / sse_of(points, np.asarray(labels)),
        )
    finished = [row["sse_over_peer"] for row in report.rows if not row["peer_stopped"]]
    report.finish(
        cases=len(report.rows),
        peer_cap_seconds=CAP,
        peer_stopped=len(report.rows) - len(finished),
        times_faster=geometric_mean(row["times_faster"] for row in report.rows),
        mean_sse_over_peer=geometric_mean(finished),
        worst_sse_over_peer=max(finished),
    )
