"""The widest separation, by bisection on the edges of the minimum spanning tree (Delattre and Hansen).

The closest pair across clusters is an edge of that tree, and a separation makes every shorter edge a must-link.
Where rows may be left out the tree says nothing, and the bisection is on all the distances.
"""

import math
from dataclasses import replace

import numpy as np

from knowclust.backends.answer import Answer
from knowclust.backends.optima.bisection import Bisection, FiniteScale
from knowclust.backends.optima.soft_cost import Decide, decided, least_soft_cost
from knowclust.compiler.model.clustering import Clustering
from knowclust.compiler.model.metric import Metric
from knowclust.compiler.model.model import CountRule, Model
from knowclust.compiler.model.objectives import LeastSeparation
from knowclust.compiler.model.table_metric import TableMetric
from knowclust.compiler.terms.links import MustLinks
from knowclust.compiler.terms.neighbourhoods import SoftSeparation
from knowclust.support.budget import Budget
from knowclust.support.geometry.pairs import check_pair_count
from knowclust.support.interrupt import Stopped


def widest_separation(model: Model, objective: LeastSeparation, budget: Budget, decide: Decide) -> Answer:
    metric, together = objective.metric, Clustering(np.zeros(model.n, np.int64), 1)
    if model.counts[0] == 1:
        if model.is_met_by(together):
            return Answer("optimal", "poly", together.labels, math.inf)
        if model.is_selective and (one := decided(decide, model.at(1), budget)).status != "infeasible":
            return one if one.labels is None else replace(one, status="optimal", bound=math.inf)
        model = model.plus(CountRule(2, model.n))
    is_free = model.only() and not isinstance(metric, TableMetric)
    witness = _outliers_apart(model, metric) if is_free else decided(decide, model, budget)
    if witness.labels is None:
        return witness
    try:
        scale = (_Separations if model.optional is None else _Distances)(model, decide, metric, budget)
    except Stopped:
        return Answer("feasible", witness.backend, witness.labels, metric.from_line(metric.extent))
    low, high = float(scale.values[1]), float(scale.values[-2])
    bisection = Bisection(scale, low, high, first=high if model.has_soft else low)
    bisection.offer(witness.labels, witness.backend)
    answer = bisection.search(budget)
    return replace(answer, bound=None if answer.bound is None else 0.0 - answer.bound)


def _outliers_apart(model: Model, metric: Metric) -> Answer:
    """An answer to fall back on if the tree takes too long: the rows farthest from the mean each have a cluster."""
    labels, k, points = np.zeros(model.n, np.int64), int(model.counts[0]), metric.coordinates
    labels[np.argsort(-np.square(points - points.mean(axis=0)).sum(axis=1))[: k - 1]] = np.arange(1, k)
    return Answer("feasible", "poly", labels)


class _Distances(FiniteScale):
    """Negated, so that less is better."""

    def __init__(self, model: Model, decide: Decide, metric: Metric, budget: Budget) -> None:
        check_pair_count(model.n * (model.n - 1) // 2, "distances")
        self.metric, self.steps = metric, np.unique(metric.between(*np.triu_indices(model.n, 1)))[::-1]
        super().__init__(model, decide, -np.array(list(map(metric.from_line, self.steps))))

    def value(self, clustering: Clustering) -> float:
        return float(self.values[np.abs(self.values + super().value(clustering)).argmin()])

    def probe(self, low: float, limit: float, budget: Budget) -> Answer:
        step = self.steps[np.searchsorted(self.values, limit, "right") - 2]
        return least_soft_cost(
            self.model.plus(SoftSeparation.at_least(self.metric, step)), budget, self.decide
        )


class _Separations(FiniteScale):
    """Negated, so that less is better."""

    def __init__(self, model: Model, decide: Decide, metric: Metric, budget: Budget) -> None:
        self.metric = metric
        self.a, self.b, self.lengths = metric.spanning_tree(budget.expired)
        # To merge more edges than this would leave too few clusters.
        self.steps = np.unique(self.lengths[: model.n - max(2, int(model.counts[0])) + 1])[::-1]
        gaps = self.steps if metric.kind == "euclidean" else np.array(list(map(metric.from_line, self.steps)))
        super().__init__(model, decide, -gaps)

    def value(self, clustering: Clustering) -> float:
        """As the objective's, from the tree at hand."""
        return -self.metric.from_line(float(self.lengths[clustering.together(self.a, self.b).argmin()]))

    def probe(self, low: float, limit: float, budget: Budget) -> Answer:
        count = np.searchsorted(self.lengths, self.steps[np.searchsorted(self.values, limit, "right") - 2])
        merged = self.model.plus(MustLinks.derived(self.a[:count], self.b[:count]))
        return least_soft_cost(merged, budget, self.decide)
