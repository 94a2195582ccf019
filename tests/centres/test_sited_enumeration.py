"""Random programs with centres at sites, against enumeration."""

import pytest
from sited import random_sited

import knowclust as kc
from knowclust.backends.routing import router
from knowclust.backends.routing.tuning import RoutingTuning
from knowclust.support.budget import Budget


def check(seed, backend="auto", is_heuristic=False):
    case, tables = random_sited(seed)
    problem, best = kc.compile(case.source, data=case.maker.data, tables=tables), case.best()
    budget = Budget(effort=0.1 if backend == "kmeans" else 1, threads=1)
    budget = budget.retuned(RoutingTuning, exact_first_components=0) if is_heuristic else budget
    result = problem.answered(lambda budget: router.solve(problem.program, backend, budget), budget)
    context = seed, case.source, case.maker.data, tables, result.note
    if best is None or (backend == "kmeans" and result.status == "unknown"):
        assert result.status == ("unknown" if best else "infeasible") or (backend, result.status) == (
            "kmeans",
            "unknown",
        ), context
        assert "verifier" not in result.note, context
        return
    assert result, context
    answer = tuple(-1 if c < 0 else case.maker.names.index(result.names[c]) for c in result.labels.tolist())
    assert case.holds(answer), context
    assert result.objectives == pytest.approx(case.values(answer, case.maker.names)), context
    assert result.status == "optimal" or backend != "auto" or is_heuristic, context
    if result.status == "optimal":
        assert result.objectives[: case.written] == pytest.approx(best[: case.written]), context
    if result.bound is not None:
        assert case.goals[0][0] * (best[0] - result.bound) >= -1e-7, context


@pytest.mark.parametrize("batch", range(3))
def test_the_verdict_and_every_objective(batch):
    for seed in range(15 * batch, 15 * batch + 15):
        check(seed)


def test_the_methods_for_larger_tables_claim_no_more_than_is_true():
    for seed in range(200, 215):
        check(seed, is_heuristic=True)


@pytest.mark.parametrize("backend", ["sat", "cpsat", "kmeans"])
def test_no_backend_claims_more_than_is_true(backend):
    for seed in range(100, 108):
        is_bisection = any(
            f"imize {word}" in random_sited(seed)[0].source for word in ("diameter", "separation", "radius")
        )
        if backend != "kmeans" or not is_bisection:
            check(seed, backend)
