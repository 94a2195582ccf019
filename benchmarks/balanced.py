"""Sizes that differ by at most one: the public suite against its published values.

Published times come from other hardware. A reference counts as reached up to the rounding of its last digit.
"""

import numpy as np

import knowclust as kc
from benchmarks.harness import Report, Settings, timed
from benchmarks.pairs import read_data, rounded_up


def solve(points, k):
    return kc.compile(f"clusters {k}\nBalanced()", data=points).solve()


def run(settings: Settings) -> None:
    report = Report("balanced", settings)
    solve(np.random.default_rng(0).normal(size=(3000, 20)), 5)  # Loads the kernels.
    for instance in settings.suite("balanced")[:: 3 if settings.quick else 1]:
        result, seconds = timed(solve, read_data(instance["data"])[0], int(instance["k"]))
        report.add(
            instance=instance["instance"],
            sse=result.sse,
            reference=float(instance["reference"]),
            reached=bool(
                np.ptp(np.bincount(result.labels)) <= 1 and result.sse <= rounded_up(instance["reference"])
            ),
            seconds=seconds,
            published_seconds=float(instance["published_seconds"]),
        )
    seconds, published = (sum(row[key] for row in report.rows) for key in ("seconds", "published_seconds"))
    report.finish(
        instances=len(report.rows),
        at_or_below_reference=sum(row["reached"] for row in report.rows),
        mean_over_reference=float(np.mean([row["sse"] / row["reference"] for row in report.rows])),
        seconds=seconds,
        published_seconds=published,
        times_faster=published / seconds,
        each_within_a_twentieth=sum(20 * row["seconds"] <= row["published_seconds"] for row in report.rows),
    )
