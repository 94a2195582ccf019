"""1,000,000 rows in 1,000 clusters under a `Capacity` with 10% to spare, against the same rows under no rules."""

import numpy as np

import knowclust as kc
from benchmarks.full_clusters import villages
from benchmarks.harness import Report, Settings, timed


def run(settings: Settings) -> None:
    report, rng = Report("many_capacities", settings), np.random.default_rng(settings.seed)
    # The first loads the kernels.
    for rows, k in ((20_000, 200), (1_000_000, 1000))[: 1 if settings.quick else 2]:
        points, kg = villages(rows, rng), rng.integers(1, 20, rows)
        table, head = {"x": points[:, 0], "y": points[:, 1], "kg": kg}, f"features x, y\nclusters {k}\n"
        (free, free_seconds), (held, seconds) = (
            timed(lambda rule=rule, head=head, table=table: kc.compile(head + rule, data=table).solve())
            for rule in ("", f"Capacity(kg, {int(1.1 * kg.sum() / k)})")
        )
        report.add(
            rows=rows,
            k=k,
            status=held.status,
            seconds=seconds,
            free_seconds=free_seconds,
            of_free_sse=held.sse / free.sse,
        )
    report.finish(times_no_rules=seconds / free_seconds)
