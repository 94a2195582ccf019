"""The greatest dispersion, by bisection on the distances of the nearest pairs (Brusco, Cradit and Steinley).

A dispersion makes every nearer pair a cannot-link, so each value is a colouring problem. Two of any k + 1 rows share a
cluster, so the diameter of a tight set of so many bounds the distances that need listing.
"""

import math
from copy import copy
from dataclasses import dataclass, replace

import numpy as np

from knowclust.backends.answer import Answer
from knowclust.backends.exact.counting import counts_left
from knowclust.backends.optima.bisection import Bisection, FiniteScale
from knowclust.backends.optima.soft_cost import Decide, decided, least_soft_cost
from knowclust.compiler.model.clustering import Clustering
from knowclust.compiler.model.metric import Metric
from knowclust.compiler.model.model import CountRule, Model
from knowclust.compiler.model.objectives import TOLERANCE, SumOfSquares
from knowclust.compiler.model.pair_costs import Dispersion
from knowclust.compiler.model.term import Term
from knowclust.compiler.terms.linear import Cliques
from knowclust.compiler.terms.links import CannotLinks
from knowclust.support.arrays import Sets
from knowclust.support.budget import Budget
from knowclust.support.interrupt import Stopped, poll


@dataclass(frozen=True)
class DispersionTuning:
    anchor_distances: int = 4_000_000  # So many are measured in the search for a tight set.
    listed_pairs: int = 3_000_000


def greatest_dispersion(model: Model, objective: Dispersion, budget: Budget, decide: Decide) -> Answer:
    rules, is_bounded = model.optimising(SumOfSquares()), True  # Compact clusters would be the worst guide.
    if model.counts[-1] == model.n or model.optional is not None:
        singles = (
            rules.at(model.n)
            if model.optional is None
            else rules.plus(at_least(objective, math.inf, model.n))
        )
        if (answer := decided(decide, singles, budget.share(0.3))).labels is not None:
            return replace(answer, status="optimal", bound=math.inf)
        is_bounded = answer.status == "infeasible"
        if model.optional is None:
            model, rules = (each.plus(CountRule(1, model.n - 1)) for each in (model, rules))
    if (witness := decided(decide, rules, budget)).labels is None:
        return witness if is_bounded else Answer("unknown", witness.backend)
    try:
        scale = _Dispersions(model, decide, objective.metric, budget)
    except Stopped:
        return Answer("feasible", witness.backend, witness.labels)
    low, high = float(scale.values[1]), float(scale.values[-2])
    first = high if model.has_soft else None
    if model.terms and model.optional is None:
        # Without the rules each question is far quicker, and what that proves holds with them.
        relaxed = copy(scale)
        relaxed.model = Model(model.n, objectives=(objective,)).at(scale.most_clusters)
        if (bound := Bisection(relaxed, low, high).search(budget.share(0.5)).bound) is not None:
            low = max(low, min(bound, high))
            first = first if model.has_soft else low
    bisection = Bisection(scale, low, high, first)
    bisection.offer(witness.labels, witness.backend)
    answer = bisection.search(budget)
    if not is_bounded:
        return replace(answer, status="feasible", bound=None)
    return replace(answer, bound=None if answer.bound is None else 0.0 - answer.bound)


def at_least(objective: Dispersion, least: float, n: int) -> Term:
    """The rule that holds it at this value."""
    if math.isinf(least):
        return Cliques.counting(n, Sets.one(np.arange(n)), -np.inf, 1)
    a, b, lengths = objective.metric.near_pairs(line := objective.metric.to_line(least) * (1 - TOLERANCE))
    return CannotLinks.derived(a[lengths < line], b[lengths < line])


def _tightest_set(metric: Metric, n: int, size: int, budget: Budget) -> float:
    """A length that no two rows of some set of this size are farther apart than. The sets are rows with their nearest."""
    most, best, rows = budget.tuned(DispersionTuning).anchor_distances, metric.extent, np.arange(n)
    for row in np.random.default_rng(0).permutation(n)[: 1 + most // (4 * n + size * size)].tolist():
        poll(budget.expired)
        lengths = metric.between(np.full(n, row), rows)
        near = np.argpartition(lengths, size - 1)[:size]
        if lengths[near].max() < best and size * size <= most:
            a, b = np.triu_indices(size, 1)
            best = min(best, float(metric.between(near[a], near[b]).max()))
    return best


class _Dispersions(FiniteScale):
    """Negated, so that less is better. If too many pairs are under the bound, it stands for all those not listed."""

    def __init__(self, model: Model, decide: Decide, metric: Metric, budget: Budget) -> None:
        self.most_clusters = k = int(counts_left(model, budget).max(initial=model.counts[0]))
        most = _tightest_set(metric, model.n, k + 1, budget) if model.optional is None else metric.extent
        radius = most = most * (1 + TOLERANCE / 10_000)
        while (
            metric.estimate_within(np.arange(model.n), radius)
            > 2 * budget.tuned(DispersionTuning).listed_pairs
        ):
            radius = 0.8 * radius if radius > 1e-6 * most else -1.0
        a, b, lengths = metric.near_pairs(radius, budget.expired)
        order = np.argsort(lengths, kind="stable")
        self.a, self.b, self.lengths = a[order], b[order], metric.from_lines(lengths[order])
        self.listed = metric.from_line(max(radius, 0.0))
        values = np.unique(np.r_[self.lengths, [metric.from_line(most)] * (radius < most or not len(a))])
        super().__init__(model, decide, -values[::-1])

    def between(self, low: float, high: float) -> float:
        return float(self.values[int(np.searchsorted(self.values, [low, high]).sum()) // 2])

    def value(self, clustering: Clustering) -> float:
        together = clustering.together(self.a, self.b)
        return -float(self.lengths[together.argmax()]) if together.any() else -super().value(clustering)

    def probe(self, low: float, limit: float, budget: Budget) -> Answer:
        if -limit > self.listed:
            return Answer("unknown", "poly")
        count = np.searchsorted(self.lengths, -limit)
        apart = self.model.optimising(SumOfSquares()).plus(
            CannotLinks.derived(self.a[:count], self.b[:count])
        )
        return least_soft_cost(apart, budget, self.decide)
