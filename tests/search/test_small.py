"""On programs small enough to enumerate, the descent is truthful and finds the best clustering."""

import numpy as np
import pytest
from oracle import KINDS, random_case

import knowclust as kc
from knowclust.backends.memetic.items import Items
from knowclust.backends.memetic.population import evolve
from knowclust.backends.search.solve import general_descent
from knowclust.support.budget import Budget
from knowclust.support.threads import INLINE


def prepared(case, effort=1.0):
    """The case's model and descent, or None if its count of clusters alone refutes it."""
    model = kc.compile(case.source, data=case.data).program.model
    model = model.at(model.k) if len(model.counts) else model
    if not len(model.counts) or model.components.count < model.k:
        return None
    budget, items = Budget(effort=effort, threads=1), Items.of(model)
    return model, items, general_descent(model, items, INLINE, budget), budget


def check_search(case):
    if "range(" in case.source:  # No descent takes it. The search over thresholds may miss the best.
        result = kc.compile(case.source, data=case.data).solve("kmeans", effort=0.2)
        assert case.holds(result.labels) if result else not case.feasible, case.source
        return
    if (ready := prepared(case, 1.0 if case.feasible else 0.02)) is None:
        assert not case.feasible
        return
    model, _, engine, budget = ready
    best = evolve(engine, INLINE, budget)
    labels = engine.items.row_labels(best.labels)
    assert (best.violation == 0) == case.holds(labels) == bool(case.feasible), case.source
    if case.feasible:
        assert case.cost(labels) == pytest.approx(case.least_cost(model.k)), case.source


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_alone(kind):
    for seed in range(4):
        check_search(random_case(seed, kinds=[kind], k=2 + seed % 2, n=6, rules=2))


@pytest.mark.parametrize("first", range(0, 120, 30))
def test_mixes(first):
    for seed in range(first, first + 30):
        check_search(random_case(seed, k="fixed"))


@pytest.mark.parametrize("first", range(1000, 1120, 30))
def test_costs_differ_as_the_objective_does_and_a_feasible_start_stays_so(first):
    for seed in range(first, first + 30):
        case = random_case(seed, k=2 + seed % 3, n=6)
        if not case.feasible or "range(" in case.source:
            continue
        model, items, engine, _ = prepared(case)
        offsets = []
        for start in case.feasible[:: 1 + len(case.feasible) // 4]:
            found = engine.improve(engine.items.item_labels(np.array(start)), seed)
            labels = engine.items.row_labels(found.labels)
            assert found.violation == 0 and case.holds(labels), case.source
            assert case.cost(labels) <= case.cost(start) + 1e-9, case.source
            offsets.append(case.cost(labels) - found.cost * model.penalty / items.penalty)
        assert offsets == pytest.approx([offsets[0]] * len(offsets), abs=1e-7), case.source
