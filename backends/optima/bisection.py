"""Bisection on an objective whose bound can be added to the rules; with soft costs, the epsilon-constraint method.

The values that could still be the best are kept as ranges, each with a floor under its soft cost. A probe at some
limit finds the least soft cost of the clusterings within it. That raises the floor of every range below the limit,
and settles the values from the one that it reached up to the limit.

A probe that stays undecided is put off, and tried again later with four times as long. With many clusters on a
large table that seldom settles it, so there the search ends instead.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from knowclust.backends.answer import Answer, Refutation, is_overruled
from knowclust.backends.optima.soft_cost import Decide
from knowclust.compiler.model.clustering import Clustering
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.objectives import TOLERANCE
from knowclust.support.arrays import Floats, Ints
from knowclust.support.budget import Budget


@dataclass(frozen=True)
class BisectionTuning:
    rounds: int = 4
    many_clusters: int = 20  # With more, and more rows times clusters than the next, there is one round.
    many_cells: int = 1_000_000
    # Beside an undecided limit, a continuous scale is halved no more finely, relatively.
    closeness: float = 0.01
    few_components: int = 100  # Up to here the exact methods need no help from the local search.
    probe_seconds: float = 3.0

    def first_probe_seconds(self, model: Model, budget: Budget) -> float:
        return (self.probe_seconds + model.n / 100_000) * max(1.0, budget.effort)


class Scale(ABC):
    """The values that a model's first objective can take. Less is better."""

    is_continuous = False  # Whether halving a range could go on for ever.

    def __init__(self, model: Model, decide: Decide) -> None:
        self.model, self.decide = model, decide

    @abstractmethod
    def below(self, value: float) -> float:
        """The greatest value that is truly less, or minus infinity."""

    @abstractmethod
    def above(self, limit: float) -> float:
        """The least value left once everything up to `limit` is ruled out, or infinity."""

    @abstractmethod
    def between(self, low: float, high: float) -> float:
        """The limit to try first in this range."""

    @abstractmethod
    def probe(self, low: float, limit: float, budget: Budget) -> Answer:
        """The least soft cost within `limit`, as `bound`. No clustering at all has a value under `low`."""

    def refutes(self, limit: float, budget: Budget) -> bool:
        """A quick, one-sided probe of a continuous scale. It raises the bound once a real probe stays undecided."""
        return False

    def value(self, clustering: Clustering) -> float:
        return self.model.objectives[0].value(clustering)


class FiniteScale(Scale):
    def __init__(self, model: Model, decide: Decide, values: Floats) -> None:
        super().__init__(model, decide)
        self.values = np.r_[-math.inf, values, math.inf]

    def below(self, value: float) -> float:
        margin = 0.0 if math.isinf(value) else TOLERANCE / 1000 * abs(value)
        return float(self.values[max(0, np.searchsorted(self.values, value - margin) - 1)])

    def above(self, limit: float) -> float:
        return float(self.values[np.searchsorted(self.values, limit, "right")])

    def between(self, low: float, high: float) -> float:
        """Halfway, but galloping up from the best values, among which the answer most often is."""
        first, last = np.searchsorted(self.values, [low, high])
        return float(self.values[min((first + last) // 2, 2 * first - 1)])


@dataclass(frozen=True)
class _Range:
    low: float
    high: float
    floor: float
    round: int = 0
    probe_at: float | None = None  # Otherwise the scale chooses.


class Bisection:
    def __init__(self, scale: Scale, low: float, high: float, first: float | None = None) -> None:
        """Values run from `low` to `high`. The `first` limit to try may be given."""
        self.scale, self.model, self.has_soft, self.low = scale, scale.model, scale.model.has_soft, low
        self.ranges = [_Range(low, high, self.model.fixed_cost, probe_at=first)]
        self.best, self.backend = math.inf, "poly"
        self.labels: Ints | None = None
        self.least_value = math.inf  # Of any clustering seen, whatever its soft cost.
        self.is_sound = True  # Until a clustering disproves what a probe claimed.

    def offer(self, labels: Ints, backend: str) -> float:
        """Take note of a clustering that meets the hard rules, and return its value."""
        clustering = Clustering.of(labels)
        value, soft = self.scale.value(clustering), self.model.soft_cost(clustering)
        self.least_value = min(self.least_value, value)
        self.is_sound &= not is_overruled(Answer("feasible", backend, bound=self._bound()), value + soft)
        if value + soft < self.best:
            self.best, self.labels, self.backend = value + soft, labels, backend
        return value

    def search(self, budget: Budget) -> Answer:
        tuning = budget.tuned(BisectionTuning)
        seconds, may_raise_bound = tuning.first_probe_seconds(self.model, budget), self.scale.is_continuous
        while self._trim() and self.is_sound and not budget.expired():
            part = min(self.ranges, key=lambda part: (part.round, part.low + part.floor))
            k = 0 if self.labels is None else Clustering.of(self.labels).count
            may_persist = k <= tuning.many_clusters or self.model.n * k <= tuning.many_cells
            if part.round >= (tuning.rounds if may_persist else 1):
                break
            low, high = sorted((abs(self._bound()), abs(self.best)))
            budget.progress(f"{self.model.objectives[0].name}: from {low:.6g} to {high:.6g}", None)
            limit = self.scale.between(part.low, part.high) if part.probe_at is None else part.probe_at
            limit = min(max(limit, part.low), part.high)
            is_last = len(self.ranges) == 1 and limit == part.high and (part.round > 0 or part.low == limit)
            share = budget if is_last and may_persist else budget.within(seconds * 4**part.round)
            self._learn(part, limit, answer := self.scale.probe(self.low, limit, share), tuning.closeness)
            if answer.status == "unknown" and self.labels is None:
                seconds *= 2  # It may take this long just to find a clustering.
            if answer.status == "unknown" and may_raise_bound:
                may_raise_bound = False
                self._raise_bound(limit, budget, tuning.closeness)
        if self.labels is None and self.ranges:
            note = "the search was stopped before it had found a clustering"
            return Answer("unknown", self.backend, bound=self._bound(), note=note)
        if self.labels is None:
            return Answer("infeasible", self.backend, refutation=Refutation())
        if not self.is_sound:
            return Answer("feasible", self.backend, self.labels)
        return Answer("feasible" if self.ranges else "optimal", self.backend, self.labels, self._bound())

    def _raise_bound(self, high: float, budget: Budget, closeness: float) -> None:
        while high - self.low > 2 * closeness * high and not budget.expired():
            if self.scale.refutes(limit := (self.low + high) / 2, budget):
                self.low = self.scale.above(limit)
                self.ranges = [replace(part, low=max(part.low, self.low)) for part in self.ranges]
            else:
                high = limit

    def _bound(self) -> float:
        return min([self.best, *(part.low + part.floor for part in self.ranges)])

    def _trim(self) -> bool:
        """Drop the values that cannot beat the best, join like ranges, and say whether any are left."""
        kept: list[_Range] = []
        for part in self.ranges:
            part = replace(part, high=min(part.high, self.scale.below(self.best - part.floor)))
            if part.low > part.high:
                continue
            if kept and not self.has_soft and kept[-1].round == part.round > 0:
                part = replace(kept.pop(), high=part.high)
            kept.append(part)
        self.ranges = kept
        return bool(kept)

    def _learn(self, part: _Range, limit: float, answer: Answer, closeness: float) -> None:
        scale, place = self.scale, self.ranges.index(part)
        lower, upper = self.ranges[:place], self.ranges[place + 1 :]
        if limit < part.high:
            is_open = scale.is_continuous and answer.status == "unknown"
            top = part.high if self.has_soft or (scale.is_continuous and not is_open) else None
            later = int(is_open and part.high - limit < closeness * limit)
            upper.insert(0, _Range(scale.above(limit), part.high, part.floor, part.round + later, top))
        if answer.status == "infeasible":
            self.is_sound &= limit < self.least_value
            self.ranges, self.low = upper, scale.above(limit)
            self.backend = answer.backend if self.labels is None else self.backend
            return
        reached = part.low
        if answer.labels is not None:
            reached = min(limit, self.offer(answer.labels, answer.backend))
            lower.append(replace(part, high=limit, probe_at=None))
            lower = [replace(other, high=min(other.high, scale.below(reached))) for other in lower]
        if answer.status == "unknown" or (answer.status == "feasible" and self.has_soft):
            lower.append(_Range(reached, limit, part.floor, part.round + 1))
        floor = (answer.bound or 0.0) if self.has_soft else 0.0
        self.ranges = [*(replace(other, floor=max(other.floor, floor)) for other in lower), *upper]
