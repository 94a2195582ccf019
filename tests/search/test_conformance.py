"""Every kind of term, in the search's kernels: its violation is the term's, and each move's delta a recomputation."""

import itertools

import numpy as np
import pytest
from term_cases import KINDS, cases, clusterings

from knowclust.backends.memetic.items import Items
from knowclust.backends.search import terms
from knowclust.backends.search.layout import Layout
from knowclust.backends.search.level import Level, Scale
from knowclust.backends.search.moves import exact_delta
from knowclust.backends.search.run import Run
from knowclust.backends.search.solve import for_sum_of_squares, refuses, search
from knowclust.compiler.model.clustering import Clustering
from knowclust.compiler.model.cut import Cut
from knowclust.compiler.model.objectives import LargestDiameter, Moved, WeightedSum
from knowclust.compiler.terms.linear import Linear
from knowclust.compiler.terms.links import CannotLinks, MustLinks
from knowclust.compiler.terms.objective_bounds import ObjectiveBounds
from knowclust.support.budget import Budget
from knowclust.support.jit import kernel
from knowclust.support.reference import borrowed

HARD_WEIGHT = 1000.0
# The oracle's are ranges, which the search turns into linear constraints. Bounds on moves have a test of their own.
WITH_KERNELS = [kind for kind in KINDS if kind is not ObjectiveBounds]


@kernel
def moved(box, i, b):
    """The move's delta, as the search prices it, once it is made."""
    s = borrowed(box)
    objective, penalty = exact_delta(s, i, b)
    terms.apply(s, i, b)
    return objective + penalty


def exact_run(model, labels=None):
    items = Items.of(model)
    level = Level(model, Layout(items, model.k))
    labels = np.arange(len(items)) % model.k if labels is None else labels
    run = Run(level, Scale.of(level, items.points[: model.k].copy()), labels, 0)
    run.make_exact()
    run.penalties.make_exact(HARD_WEIGHT)
    return run


def models(kind):
    """Each case's term alone; and with two rows merged, so that it is laid out over a must-link component."""
    for place, case in enumerate(cases(kind, 12)):
        a, b = np.array([[place % case.model.n], [(place + 2) % case.model.n]])
        for model in (case.alone, case.alone.plus(MustLinks.derived(a, b))):
            if model.components.count >= model.k:
                yield case, model


def check_moves(model, source):
    run, rng = exact_run(model), np.random.default_rng(0)

    def recomputed():
        violation, cost = exact_run(model, run.labels).score()
        return cost + HARD_WEIGHT * violation

    before = recomputed()
    for i, b in zip(rng.integers(len(run.labels), size=30), rng.integers(model.k, size=30), strict=True):
        if b != run.labels[i] and (run.labels == run.labels[i]).sum() > 1:
            delta, after = moved(run.box, i, b), recomputed()
            assert delta == pytest.approx(after - before, abs=1e-7), source
            before = after


@pytest.mark.parametrize("kind", WITH_KERNELS)
def test_the_violation_is_the_terms(kind):
    for case, model in models(kind):
        run = exact_run(model)
        items = run.level.items
        for of_items in clusterings(len(items), model.k)[::3]:
            run.move_to(of_items.labels)
            violation, cost = run.score()
            clustering = Clustering(items.row_labels(of_items.labels), model.k)
            stated, is_hard = case.term.violation(clustering), case.term.is_hard
            assert (violation > 0) == stated[is_hard].any(), case
            soft_cost = items.penalty * stated[~is_hard] @ case.term.weight[~is_hard]
            assert cost - run.sum_of_squares() == pytest.approx(soft_cost, abs=1e-9), case


@pytest.mark.parametrize("kind", WITH_KERNELS)
def test_each_delta_is_a_recomputation(kind):
    for case, model in models(kind):
        check_moves(model, case)


def test_so_is_that_of_the_rows_moved():
    for place, (case, model) in enumerate(models(CannotLinks)):
        previous = np.random.default_rng(place).integers(-1, model.k, size=model.n)
        check_moves(model.optimising(Moved(previous), *model.objectives), case)


@pytest.mark.parametrize(("high", "weight"), [(2, np.inf), (3, 2.0), (0, 2.0)])
def test_and_that_of_bounds_on_moves(high, weight):
    for place, (case, model) in enumerate(itertools.islice(models(Linear), 8)):
        rng = np.random.default_rng(place)
        previous = rng.integers(-1, model.k + 1, size=model.n)
        parts = (1.0, Moved(previous)), (0.5, Moved(previous, rng.integers(4, size=model.n) * 1.0))
        bounds = [ObjectiveBounds.of(WeightedSum(parts[:count]), high, weight=weight) for count in (1, 2)]
        check_moves(bounded := model.plus(*bounds), case)
        run = exact_run(bounded)
        (violation, cost), items = run.score(), run.level.items
        clustering = Clustering(items.row_labels(run.labels), model.k)
        assert (violation == 0) == bounded.is_met_by(clustering), case
        soft_cost = (bounded.soft_cost(clustering) - bounded.fixed_cost) * items.penalty / model.penalty
        assert cost - run.sum_of_squares() == pytest.approx(soft_cost, abs=1e-9), case


@pytest.mark.parametrize(("high", "weight"), [(3, np.inf), (3, 2.0), (0, 2.0)])
def test_and_that_of_bounds_on_a_cut(high, weight):
    for place, (case, model) in enumerate(itertools.islice(models(Linear), 6)):
        rng = np.random.default_rng(place)
        cut = Cut(*rng.integers(model.n, size=(2, 9)), rng.integers(4, size=9) * 1.0)
        parts = (1.0, cut), (0.5, Moved(rng.integers(-1, model.k, size=model.n)))
        bounds = [ObjectiveBounds.of(WeightedSum(parts[:count]), high, weight=weight) for count in (1, 2)]
        check_moves(bounded := model.plus(*bounds), case)
        run = exact_run(bounded)
        (violation, cost), items = run.score(), run.level.items
        clustering = Clustering(items.row_labels(run.labels), model.k)
        assert (violation == 0) == bounded.is_met_by(clustering), case
        soft_cost = (bounded.soft_cost(clustering) - bounded.fixed_cost) * items.penalty / model.penalty
        assert cost - run.sum_of_squares() == pytest.approx(soft_cost, abs=1e-9), case


@pytest.mark.parametrize("kind", WITH_KERNELS)
def test_the_fewest_moves_come_first_and_then_the_cost(kind):
    for place, case in enumerate(cases(kind, 4)):
        previous = np.random.default_rng(place).integers(-1, case.model.k, size=case.model.n)
        model = case.alone.hard().optimising(Moved(previous), *for_sum_of_squares(case.model).objectives)
        ranks = {
            tuple(one.labels): [objective.value(one) for objective in model.objectives]
            for one in clusterings(model.n, model.k)
            if model.is_met_by(one)
        }
        attempt = search(model, Budget(threads=1, effort=1 if ranks else 0.01))
        assert attempt.feasible == bool(ranks), case
        if ranks:
            assert ranks[tuple(attempt.labels)] == pytest.approx(min(ranks.values())), case


def test_what_it_does_not_take_is_refused_by_name():
    class Unknown(CannotLinks):
        name = "rule of a new kind"

    model = cases(CannotLinks)[0].model
    assert not any(refuses(for_sum_of_squares(case.model)) for case in itertools.chain(*map(cases, KINDS)))
    assert "rule of a new kind" in refuses(model.plus(Unknown.derived(np.array([0]), np.array([1]))))
    narrowest = model.optimising(LargestDiameter(model.metric))
    assert "diameter" in refuses(narrowest)
    with pytest.raises(ValueError, match="diameter"):
        search(narrowest, Budget())
