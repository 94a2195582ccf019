"""`solve` has an answer whenever `check` has a quick one."""

import time

import numpy as np
import pytest

import knowclust as kc
from knowclust.backends import exact
from knowclust.backends.search import solve
from knowclust.backends.search.solve import Attempt
from knowclust.support.budget import Budget

RNG = np.random.default_rng(5)
STOPS = {
    "x": RNG.random(900),
    "y": RNG.random(900),
    "kg": RNG.uniform(1, 4, 900),
    "at": RNG.uniform(0, 600, 900),
}
RULES = {"packing": "Capacity(kg, 85)", "time span": "each cluster: span(at) <= 25\nMaxSize(32)"}
GOALS = ["clusters 30", "clusters 28..32", "", "minimize clusters", "clusters 30\nminimize diameter"]


@pytest.fixture
def failing_engine(monkeypatch):
    """An engine that spends all its time and gets nowhere. Returns the forms that it was given."""
    calls = []

    def fail(model, budget, start=None):
        calls.append(model)
        while budget.remaining() < 10 and not budget.expired():
            time.sleep(0.005)
        return Attempt(np.arange(model.n) % model.k, False) if start is None else Attempt(start, True)

    monkeypatch.setattr(solve, "search", fail)
    return calls


@pytest.mark.parametrize("goal", GOALS)
@pytest.mark.parametrize("rules", RULES)
def test_a_cheap_witness_is_kept(failing_engine, rules, goal):
    problem = kc.compile(f"features x, y\n{goal}\n{RULES[rules]}", data=STOPS)
    result = problem.solve(time_limit=0.5)
    assert result.status in ("feasible", "optimal") and problem.verify(result.labels).status == "feasible"


@pytest.mark.parametrize("goal", GOALS[:2])
def test_a_search_that_fails_leaves_time_for_check(failing_engine, monkeypatch, goal):
    monkeypatch.setattr(exact, "decide_cheaply", lambda *_, **__: None)
    problem = kc.compile(f"features x, y\n{goal}\n{RULES['packing']}", data=STOPS)
    assert problem.solve(time_limit=2).status == "feasible"


@pytest.mark.parametrize("goal", ["clusters 8", "clusters 4..8", "clusters 2..8\nminimize clusters"])
def test_what_check_refutes_by_packing_costs_no_search(failing_engine, goal):
    points = np.random.default_rng(1).random((30_000, 2))
    problem = kc.compile(f"{goal}\nDiameter(0.487)\nCapacity(x0, 4000)", data=points)
    assert exact.refute_quickly(problem.program.model, Budget()) is None
    assert problem.solve().status == "infeasible" and not failing_engine


@pytest.mark.parametrize("rule", ["count(km{j} > 30) = 0", "count(km{j} <= 30) = size", "sum(far{j}) <= 0.5"])
def test_the_conflict_names_the_row_that_fits_in_no_cluster(rule):
    km = np.random.default_rng(2).uniform(0, 40, (4, 60))
    km[np.arange(60) % 4, np.arange(60)] = 10
    km[:, 37] = 35
    data = {f"km{j}": km[j] for j in range(4)} | {f"far{j}": 1.0 * (km[j] > 30) for j in range(4)}
    lines = [f"cluster {j}: {rule.format(j=j)}" for j in range(4)]
    result = kc.compile("\n".join(["clusters 4", *lines]), data=data).check()
    assert "37 fits in no cluster" in str(result)
    assert {row for statement in result.conflict for row in statement.rows} <= {"37"}
    assert result.explanation.rows.tolist() == [37]
    for origin, text in (way.rewrite for way in result.ways_out if way.kind == "bound"):
        assert text.startswith(f"cluster {origin - 1}:")


@pytest.mark.parametrize("rule", ["cluster 0: size <= 2", "Small(0)", "cluster 3 - 3: size <= 2"])
def test_a_clusters_number_is_no_bound_to_move(rule):
    source = f"points 9\nclusters 3\nrule Small(c) {{ cluster c: size <= 2 }}\ncluster 0: size >= 4\n{rule}"
    offered = {way.rewrite[1] for way in kc.compile(source).check().ways_out if way.kind == "bound"}
    assert offered == {"cluster 0: size >= 2", rule.replace("<= 2", "<= 4")} - {"Small(0)"}
