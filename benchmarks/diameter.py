"""The least largest diameter of public tables, proved from the program alone."""

import numpy as np
import polars as pl

import knowclust as kc
from benchmarks.harness import Report, Settings, timed


def run(settings: Settings) -> None:
    report = Report("diameter", settings)
    kc.compile("clusters 5\nminimize diameter", data=np.random.default_rng(0).random((3000, 8))).solve(
        time_limit=2
    )
    for instance in settings.suite("diameter")[: 3 if settings.quick else None]:
        points = (
            pl.read_csv(instance["data"], infer_schema_length=None).drop("label", strict=False).to_numpy()
        )
        problem = kc.compile(f"clusters {instance['k']}\nminimize diameter", data=points)
        result, seconds = timed(problem.solve, time_limit=20)
        report.add(
            instance=instance["instance"],
            rows=len(points),
            k=int(instance["k"]),
            status=result.status,
            diameter=result.objective,
            at_reference=abs(result.objective / float(instance["reference"]) - 1) < 1e-8,
            seconds=seconds,
        )
    report.finish(
        instances=len(report.rows),
        proved_at_reference=sum(row["status"] == "optimal" and row["at_reference"] for row in report.rows),
        slowest=max(row["seconds"] for row in report.rows),
    )
