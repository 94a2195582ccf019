"""DIMACS graphs as cannot-links: colour each at its chromatic number, and refute it at one fewer."""

import knowclust as kc
from benchmarks.harness import Report, Settings, timed

SECONDS = 5.0


def _check(graph, k):
    result, seconds = timed(kc.compile(f'pairs "{graph.as_posix()}"\nclusters {k}').check, time_limit=SECONDS)
    return result.status, seconds


def _warm_up():
    """Load every kernel and solver that a hard graph needs, on a generated one."""
    import numpy as np

    pairs = np.argwhere(np.triu(np.random.default_rng(0).random((250, 250)) < 0.85, 1))
    for seconds in (20, 2):
        kc.compile("points 250\nclusters 55", cannot_link=pairs).check(time_limit=seconds)


def run(settings: Settings) -> None:
    report, suite = Report("colouring", settings), settings.suite("colouring")
    _warm_up()
    for row in suite[::5] if settings.quick else suite:
        k = int(row["colours"])
        (at, colour_seconds), (below, refute_seconds) = _check(row["graph"], k), _check(row["graph"], k - 1)
        report.add(
            instance=row["instance"],
            colours=k,
            at=at,
            colour_seconds=colour_seconds,
            below=below,
            refute_seconds=refute_seconds,
            settled=at == "feasible"
            and below == "infeasible"
            and max(colour_seconds, refute_seconds) <= SECONDS,
        )
    report.finish(
        graphs=len(report.rows),
        coloured=sum(row["at"] == "feasible" for row in report.rows),
        refuted=sum(row["below"] == "infeasible" for row in report.rows),
        settled=sum(row["settled"] for row in report.rows),
    )
