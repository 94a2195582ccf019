"""The least diameter, by bisection on a bound, each value of which is a colouring problem (Hansen and Delattre)."""

import math
from dataclasses import replace

import numpy as np

from knowclust.backends import heuristic
from knowclust.backends.answer import Answer
from knowclust.backends.exact import refute_by_geometry
from knowclust.backends.optima.bisection import Bisection, BisectionTuning, FiniteScale, Scale
from knowclust.backends.optima.diameter_sample import DiameterSample
from knowclust.backends.optima.soft_cost import Decide, decided, least_soft_cost
from knowclust.compiler.model.clustering import Clustering
from knowclust.compiler.model.metric import Metric
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.objectives import TOLERANCE, LargestDiameter, SumOfSquares
from knowclust.compiler.model.table_metric import TableMetric
from knowclust.compiler.terms.diameter import Diameter, no_wider_than
from knowclust.support.budget import Budget
from knowclust.support.interrupt import Stopped


def least_diameter(model: Model, objective: LargestDiameter, budget: Budget, decide: Decide) -> Answer:
    metric, k, tuning = objective.metric, int(model.counts[-1]), budget.tuned(BisectionTuning)
    if isinstance(metric, TableMetric):
        return _by_table(model, metric, budget, decide)
    if model.only():
        return _unconstrained(model.at(k), metric, budget, decide)  # More clusters are never wider.
    witness = decided(decide, model, budget)
    if witness.labels is None:
        return witness
    # Without the rules the search is far quicker, and what it proves holds with them.
    share = budget.share(0.25).within(tuning.first_probe_seconds(model, budget))
    relaxed = Answer("unknown", "poly")
    if model.optional is None:
        relaxed = _unconstrained(Model(model.n, objectives=(objective,)).at(k), metric, share, decide)
    low, high = relaxed.bound or 0.0, metric.from_line(metric.extent)
    first = (
        high if model.has_soft else low if relaxed.status == "optimal" or model.optional is not None else None
    )
    bisection = Bisection(_Diameters(model, decide, metric), low, high, first)
    bisection.offer(witness.labels, witness.backend)
    if model.components.count > tuning.few_components and not budget.expired():
        # A witness may be of any shape, whereas a low sum of squares makes narrow clusters.
        compact = model.at(witness.k).hard().optimising(SumOfSquares(metric))
        briefly = replace(budget, effort=budget.effort / 10)
        bisection.offer(heuristic.improved(compact, briefly, witness.labels), "kmeans")
    if relaxed.labels is not None and model.is_met_by(Clustering(relaxed.labels, k)):
        bisection.offer(relaxed.labels, relaxed.backend)
    return bisection.search(budget)


def _by_table(model: Model, metric: TableMetric, budget: Budget, decide: Decide) -> Answer:
    witness = decided(decide, model, budget)
    if witness.labels is None:
        return witness
    first = metric.extent if model.has_soft else None
    bisection = Bisection(_GivenDiameters(model, decide, metric), 0.0, metric.extent, first)
    bisection.offer(witness.labels, witness.backend)
    return bisection.search(budget)


class _GivenDiameters(FiniteScale):
    def __init__(self, model: Model, decide: Decide, metric: TableMetric) -> None:
        super().__init__(model, decide, np.unique(metric.cells))
        self.metric = metric

    def between(self, low: float, high: float) -> float:
        return float(self.values[np.searchsorted(self.values, [low, high]).sum() // 2])

    def probe(self, low: float, limit: float, budget: Budget) -> Answer:
        bound = no_wider_than(self.metric, limit * (1 + TOLERANCE / 1000))
        return least_soft_cost(self.model.plus(bound), budget, self.decide)


def _unconstrained(model: Model, metric: Metric, budget: Budget, decide: Decide) -> Answer:
    if model.k == model.n:
        return Answer("optimal", "poly", np.arange(model.k), model.fixed_cost)
    sample = DiameterSample(metric.coordinates, model.k, decide, budget)
    scale = _Diameters(model, decide, metric, sample if metric.coordinates.shape[1] > 1 else None)
    bisection = Bisection(scale, metric.from_line(sample.bound), metric.from_line(metric.extent))
    bisection.offer(sample.first_labels(budget), "poly")
    return bisection.search(budget)


class _Diameters(Scale):
    is_continuous = True

    def __init__(
        self, model: Model, decide: Decide, metric: Metric, sample: DiameterSample | None = None
    ) -> None:
        super().__init__(model, decide)
        self.metric, self.sample = metric, sample

    def below(self, value: float) -> float:
        if value <= 0:
            return -math.inf
        # Between opposite ends of the Earth the chord hardly changes, and it must shrink by more than a probe's slack.
        by_line = self.metric.from_line(self.metric.to_line(value) * (1 - TOLERANCE / 100))
        return min(value * (1 - TOLERANCE / 10), by_line)

    def above(self, limit: float) -> float:
        known = self.metric.from_line(self.sample.bound) if self.sample else 0.0
        return max(known, math.nextafter(limit, math.inf))

    def between(self, low: float, high: float) -> float:
        return (low + high) / 2

    def probe(self, low: float, limit: float, budget: Budget) -> Answer:
        if self.sample is not None:
            try:
                answer = self.sample.decide_within(self._length(limit), budget)
            except Stopped:
                return Answer("unknown", "poly")
            if answer.status != "unknown" or budget.expired():
                return answer
        return least_soft_cost(self._within(limit), budget, self.decide)

    def refutes(self, limit: float, budget: Budget) -> bool:
        return refute_by_geometry(self._within(limit), budget) is not None

    def _within(self, limit: float) -> Model:
        return self.model.plus(Diameter.of(self.metric, self._length(limit)))

    def _length(self, limit: float) -> float:
        """The slack is less than that of `below`, and more than converting a length there and back can lose."""
        return self.metric.to_line(limit) * (1 + TOLERANCE / 1000)
