"""Objectives: even loads against CP-SAT, a budget of moves against repair, and each form against the nearest rule.

OBJECTIVES_PARTS (of `balance`, `moves` and `forms`), OBJECTIVES_ROWS and OBJECTIVES_FORMS (a regular expression) narrow a run.
"""

import os
import re
from functools import partial

import numpy as np

import knowclust as kc
from benchmarks.harness import Report, Settings, timed

PEER_SECONDS = 60
# Rows, clusters, and the spread of the logarithms of the populations.
TABLES = ((100, 8, 1.0), (100, 20, 0.6), (300, 25, 1.3), (1000, 40, 1.2), (3000, 50, 1.4))
BALANCED = "BalancedBy(pop, 2%)"
REPAIR = "repair"
FORMS = {  # Each with the nearest form that has no objective but `sse`.
    "minimize range(sum(pop))": BALANCED,
    "minimize largest(sum(pop))": BALANCED,
    "maximize smallest(sum(pop))": BALANCED,
    "minimize range(sum(pop)) then sse": BALANCED,
    "minimize largest(size) then sse": "Balanced()",
    "range(sum(pop)) <= 0.004 * total(pop)": BALANCED,
    "minimize sse + 0.01 * range(sum(pop))": f"soft: {BALANCED}",
    "previous old": "",
    f"previous old; {BALANCED}": BALANCED,
    f"previous old; {BALANCED}; moved <= 20%": BALANCED,
    f"previous old; {BALANCED}; minimize sse + 20 * moved": BALANCED,
    f"previous old; {BALANCED}; minimize moved": REPAIR,
    "clusters 2..30; MinSize(9.5%); maximize clusters": "clusters 2..30; MaxSize(10.5%); minimize clusters",
}


def run(settings: Settings) -> None:
    report, parts = Report("objectives", settings), os.environ.get("OBJECTIVES_PARTS", "balance,moves,forms")
    sizes = os.environ.get("OBJECTIVES_ROWS", "100,10000" if settings.quick else "100,10000,1000000")
    if "balance" in parts:
        balance(report, settings)
    for rows in map(int, sizes.split(",")):
        if "moves" in parts or "forms" in parts:
            data = next_year(rows, settings.seed)
        if "forms" in parts:  # Each form may load kernels and libraries of its own.
            few = {name: cells[:8000] for name, cells in data.items()}
            for form in filter(partial(re.search, os.environ.get("OBJECTIVES_FORMS", "")), FORMS):
                solved(form, few, effort=0.02)
        if "moves" in parts:
            moves(report, data)
        if "forms" in parts:
            forms(report, data)
    report.finish(rows=len(report.rows))


def populations(rows, spread, seed):
    return np.random.default_rng([rows, seed]).lognormal(10.3, spread, rows).astype(np.int64) + 1


def balance(report, settings):
    """CP-SAT runs only where our answer is not proved, and not in a quick run."""
    for rows, k, spread in TABLES:
        pop = populations(rows, spread, settings.seed)
        for goal in ("range", "largest"):
            problem = kc.compile(f"clusters {k}; minimize {goal}(sum(pop))", data={"pop": pop})
            result, seconds = timed(problem.solve)
            peer = None if result.status == "optimal" or settings.quick else by_cpsat(pop.tolist(), k, goal)
            ours = {"value": int(result.objective), "bound": int(result.bound), "seconds": seconds}
            report.add(goal=goal, rows=rows, k=k, **ours, cpsat=peer)


def by_cpsat(pop, k, goal):
    """The textbook assignment model, on one core."""
    from ortools.sat.python import cp_model

    model, total = cp_model.CpModel(), sum(pop)
    inside = [[model.new_bool_var("") for _ in range(k)] for _ in pop]
    most, least = model.new_int_var(-(-total // k), total, ""), model.new_int_var(0, total // k, "")
    for row in inside:
        model.add_exactly_one(row)
    for column in zip(*inside, strict=True):
        load = cp_model.LinearExpr.weighted_sum(column, pop)
        model.add(load <= most)
        model.add(load >= (least if goal == "range" else 1))
    model.minimize(most - least if goal == "range" else most)
    solver = cp_model.CpSolver()
    solver.parameters.max_time_in_seconds, solver.parameters.num_workers = PEER_SECONDS, 1
    is_found = solver.solve(model) in (cp_model.OPTIMAL, cp_model.FEASIBLE)
    return round(solver.objective_value) if is_found else "nothing"


def next_year(rows, seed):
    """Ten balanced clusters of last year, after uneven growth and with one row in a hundred new."""
    rng = np.random.default_rng([rows, seed])
    x, y = (rng.uniform(0, 75, (14, 2))[rng.integers(14, size=rows)] + 6 * rng.normal(size=(rows, 2))).T
    data = {"x": x, "y": y, "pop": rng.integers(100, 1000, rows)}
    old = kc.compile(source_of(BALANCED), data=data).solve(effort=0.3).labels
    grown = (data["pop"] * (1 + 0.3 * np.sin(x / 15) * np.cos(y / 20))).astype(np.int64)
    return data | {"pop": grown, "old": np.where(rng.random(rows) < 0.01, np.nan, old)}


def source_of(rules):
    return f"features x, y; {'' if 'clusters 2' in rules else 'clusters 10'}; {rules}"


def solved(rules, data, effort=1):
    """With the time of compiling."""
    if rules == REPAIR:
        return timed(lambda: kc.compile(source_of(BALANCED), data=data).repair(data["old"]))
    return timed(lambda: kc.compile(source_of(rules), data=data).solve(effort=effort, time_limit=30))


def moves(report, data):
    repaired, repair_seconds = timed(kc.compile(source_of(BALANCED), data=data).repair, data["old"])
    fresh, fresh_seconds = solved(BALANCED, data)
    result, seconds = solved(f"{BALANCED}; previous old; moved <= {2 * repaired.moved}", data)
    report.add(
        rows=len(data["x"]),
        repair_moved=repaired.moved,
        moved=result.moved,
        sse_to_repair=result.sse / repaired.sse,
        sse_to_fresh=result.sse / fresh.sse,
        seconds=seconds,
        fresh_seconds=fresh_seconds,
        repair_seconds=repair_seconds,
    )


def forms(report, data):
    wanted, older = os.environ.get("OBJECTIVES_FORMS", ""), {}
    for form, nearest in FORMS.items():
        if re.search(wanted, form):
            if nearest not in older:
                older[nearest] = solved(nearest, data)
            (result, seconds), (old, old_seconds) = solved(form, data), older[nearest]
            found = {
                "status": result.status,
                "first": result.objective,
                "sse_ratio": (result.sse or np.nan) / old.sse,
            }
            report.add(form=form, rows=len(data["x"]), **found, seconds=seconds, times=seconds / old_seconds)
