"""DIMACS graphs as cannot-links: colour each at its chromatic number, and refute it at one fewer."""

import numpy as np

import knowclust as kc
from benchmarks.harness import Report, Settings, timed
from knowclust.backends.exact.colouring import set_cover
from knowclust.backends.exact.colouring.heuristics import ColouringSearch
from knowclust.support.budget import Budget
from knowclust.support.graphs import colour_greedily, from_edges, peel

SECONDS = 5.0


def _check(graph, k):
    result, seconds = timed(kc.compile(f'pairs "{graph.as_posix()}"\nclusters {k}').check, time_limit=SECONDS)
    return result.status, seconds


def _warm_up():
    """Load the kernels and solvers that a hard graph needs, on a generated one."""
    upper = np.triu(np.random.default_rng(0).random((400, 400)) < 0.97, 1)
    graph, budget = from_edges(400, *np.nonzero(upper)), Budget()
    start = colour_greedily(graph, peel(graph).order) % 100
    ColouringSearch(graph, 100, start, 0).run(10**7, budget.expired)
    small = (upper | upper.T)[:20, :20]
    set_cover.cover(set_cover.useful_classes(small, 19, budget), 19, budget, 1.0)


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
