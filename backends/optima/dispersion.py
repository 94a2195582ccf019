"""The greatest dispersion, by bisection on the distances of the nearest pairs (Brusco, Cradit and Steinley).

A dispersion makes every nearer pair a cannot-link, so each value is a colouring problem. Two of any k + 1 rows share a
cluster, so the diameter of a tight set of so many bounds the distances that need listing.
"""

import math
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
from knowclust.compiler.terms.links import CannotLinks
from knowclust.support.budget import Budget
from knowclust.support.interrupt import Stopped, poll


@dataclass(frozen=True)
class DispersionTuning:
    anchor_distances: int = 4_000_000  # So many are measured in the search for a tight set.
    listed_pairs: int = 3_000_000


def greatest_dispersion(model: Model, objective: Dispersion, budget: Budget, decide: Decide) -> Answer:
    if model.counts[-1] == model.n:
        if model.is_met_by(Clustering(np.arange(model.n), model.n)):
            return Answer("optimal", "poly", np.arange(model.n), math.inf)
        model = model.plus(CountRule(1, model.n - 1))
    # Compact clusters would be the worst guide.
    if (witness := decided(decide, model.optimising(SumOfSquares()), budget)).labels is None:
        return witness
    try:
        scale = _Dispersions(model, decide, objective.metric, budget)
    except Stopped:
        return Answer("feasible", witness.backend, witness.labels)
    low, high = float(scale.values[1]), float(scale.values[-2])
    bisection = Bisection(scale, low, high, first=high if model.has_soft else None)
    bisection.offer(witness.labels, witness.backend)
    answer = bisection.search(budget)
    return replace(answer, bound=None if answer.bound is None else 0.0 - answer.bound)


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
    return best * (1 + TOLERANCE / 10_000)


class _Dispersions(FiniteScale):
    """Negated, so that less is better. If too many pairs are under the bound, it stands for all those not listed."""

    def __init__(self, model: Model, decide: Decide, metric: Metric, budget: Budget) -> None:
        k = int(counts_left(model, budget).max(initial=model.counts[0]))
        radius = most = _tightest_set(metric, model.n, k + 1, budget)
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
