"""Random programs with sources and optional rows, against enumeration."""

import pytest
from selections import random_selection

import knowclust as kc


def check(seed, backend="auto"):
    case = random_selection(seed)
    problem = kc.compile(case.source, data=case.maker.data, tables=case.tables)
    result, best = problem.solve(backend, effort=0.1 if backend == "kmeans" else 1), case.best()
    context = seed, case.source, case.maker.data, case.maker.source
    if best is None:
        assert result.status == "infeasible" or (backend == "kmeans" and result.status == "unknown"), context
        return result
    if backend == "kmeans" and result.status == "unknown":
        return result
    assert result, context
    answer, names = tuple(result.labels.tolist()), result.names
    if case.maker.names:
        answer = tuple(-1 if c < 0 else case.maker.names.index(names[c]) for c in answer)
    assert case.holds(answer), context
    assert result.objectives == pytest.approx(case.values(answer, case.maker.names or names)), context
    if backend == "auto":
        assert result.status == "optimal" and result.objectives == pytest.approx(best), context
    elif result.status == "optimal":
        assert result.objectives[: case.written] == pytest.approx(best[: case.written]), context
    if result.bound is not None:
        assert case.goals[0][0] * (best[0] - result.bound) >= -1e-7, context
    return result


@pytest.mark.parametrize("batch", range(4))
def test_the_verdict_and_every_objective(batch):
    for seed in range(15 * batch, 15 * batch + 15):
        check(seed)


@pytest.mark.parametrize("backend", ["sat", "cpsat", "kmeans"])
def test_no_backend_claims_more_than_is_true(backend):
    for seed in range(100, 108):
        if backend != "kmeans" or not any(
            word in random_selection(seed).source for word in ("diameter", "separation")
        ):
            check(seed, backend)
