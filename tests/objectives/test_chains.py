"""Random chains of objectives, with rules old and new, against enumeration."""

import pytest
from chains import random_chain
from oracle import KINDS

import knowclust as kc
from knowclust.backends import repair
from knowclust.backends.repair.tuning import RepairTuning
from knowclust.support.budget import Budget


def check(seed, backend="auto", kinds=KINDS):
    chain = random_chain(seed, kinds)
    result, best = (
        kc.compile(chain.source, data=chain.case.data).solve(
            backend, effort=0.1 if backend == "kmeans" else 1
        ),
        chain.best(),
    )
    context = seed, chain.source, chain.case.data
    if best is None:
        assert result.status == "infeasible" or (backend == "kmeans" and result.status == "unknown"), context
        return
    assert result, context
    labels, names = tuple(result.labels.tolist()), [int(name) for name in result.names]
    assert chain.case.holds(labels) and chain.holds(labels, names), context
    assert result.objectives == pytest.approx(chain.values(labels, names)), context
    if backend == "auto":
        assert result.status == "optimal" and result.objectives == pytest.approx(best), context
    elif result.status == "optimal":
        assert result.objectives[: chain.written] == pytest.approx(best[: chain.written]), context
    if result.bound is not None:
        assert chain.goals[0][0] * (best[0] - result.bound) >= -1e-7, context


@pytest.mark.parametrize("batch", range(4))
def test_the_verdict_and_every_objective(batch):
    for seed in range(20 * batch, 20 * batch + 20):
        check(seed)


@pytest.mark.parametrize("backend", ["sat", "cpsat", "kmeans"])
def test_no_backend_claims_more_than_is_true(backend):
    for seed in range(100, 108):
        if backend != "kmeans" or not any(
            word in random_chain(seed).line for word in ("diameter", "separation")
        ):
            check(seed, backend)


def test_a_repair_decides_a_bound_on_moves(seeds=range(150)):
    budget, verdicts = Budget(tunings=(RepairTuning(decided_components=0),)), set()
    for chain in map(random_chain, seeds):
        if any(rule.weight is None for rule in chain.moved_rules):
            answer = repair.decide(kc.compile(chain.source, data=chain.case.data).model.hard(), budget)
            assert answer.status == ("infeasible" if chain.best() is None else "feasible"), chain.source
            verdicts.add((answer.backend, answer.status))
    assert {("repair", "feasible"), ("repair", "infeasible")} <= verdicts
