"""Tight mixes of rules that are feasible by construction, each under a limit of 20 s; and a repair of each answer.

`--families FILE` is a Python module with `CASES`, a list of (family, rows, clusters), and `make(family, rows, clusters,
seed=...)`, which returns a table, a program's text and the planted labels.
"""

import runpy
import statistics

import numpy as np

import knowclust as kc
from benchmarks.harness import Report, Settings, timed

LIMIT, REPAIR_LIMIT, SMALL_ROWS, DISTURBED = 20.0, 5.0, 450, 10


def cases(settings: Settings):
    if settings.families is None:
        raise SystemExit("this benchmark needs --families, a module that generates the programs")
    module = runpy.run_path(str(settings.families))
    for family, rows, k in module["CASES"]:
        if rows <= SMALL_ROWS or not settings.quick:
            yield (
                {"family": family, "rows": rows, "k": k},
                *module["make"](family, rows, k, seed=settings.seed),
            )


def _repaired(problem, labels) -> dict:
    rng, disturbed = np.random.default_rng(0), labels.copy()
    rows = rng.choice(len(labels), DISTURBED, replace=False)
    disturbed[rows] = rng.choice(labels, DISTURBED)
    result, seconds = timed(problem.repair, disturbed, time_limit=REPAIR_LIMIT)
    return {"repaired": result.labels is not None, "repair_seconds": seconds}


def run(settings: Settings) -> None:
    report = Report("planted", settings)
    for case, table, text, planted in cases(settings):
        problem = kc.compile(text, data=table)
        if not report.rows:
            problem.solve(effort=0.1)  # Loads the kernels.
        result, seconds = timed(
            lambda text=text, table=table: kc.compile(text, data=table).solve(time_limit=LIMIT)
        )
        cost, known = (
            result.objective if result.labels is not None else np.inf,
            problem.verify(planted).objective,
        )
        row = {"solved": result.labels is not None, "seconds": seconds, "cost": cost}
        row["of_planted"] = cost / known if known else 1.0 if cost == 0 else np.inf
        if not known and (
            shuffled := problem.verify(np.random.default_rng(0).permutation(planted)).objective
        ):
            row["of_random"] = cost / shuffled
        report.add(**case, **row, **_repaired(problem, planted))
    rows = report.rows
    report.finish(
        cases=len(rows),
        solved=sum(row["solved"] for row in rows),
        within_5_percent=sum(row["of_planted"] <= 1.05 for row in rows),
        median_seconds=statistics.median(row["seconds"] for row in rows),
        small_median_seconds=statistics.median(row["seconds"] for row in rows if row["rows"] <= SMALL_ROWS),
        worst_of_random=max((row.get("of_random", 0.0) for row in rows), default=0.0),
        repaired=sum(row["repaired"] for row in rows),
    )
