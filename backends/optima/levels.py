"""The least value plus soft cost, where a bound on the value can be added to the rules.

The values that could still be the best are kept as ranges, each with a floor under its soft cost. A probe at some
limit finds the least soft cost of the clusterings within it. That raises the floor of every range below the limit,
and settles the values from the one that it reached up to the limit. With no soft rules this is bisection.

A probe that stays undecided is put off, and tried again later with four times as long. With many clusters on a
large table that seldom settles it, so there the search ends instead.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

from knowclust.backends.answer import Answer, Refutation, is_overruled
from knowclust.compiler.normal import NormalForm
from knowclust.support.arrays import Ints
from knowclust.support.budget import Budget

_ROUNDS = 4
_MANY_CLUSTERS = 20
_MANY_CELLS = 1_000_000  # Rows times clusters.
_CLOSE = 0.01  # Beside an undecided limit, a dense scale is halved no more finely than this, relatively.


class Scale(Protocol):
    """The values that an objective can take. Less is better."""

    is_dense: bool  # Whether halving a range could go on for ever.

    def below(self, value: float) -> float:
        """The greatest value that is truly less, or minus infinity."""
        ...

    def above(self, limit: float) -> float:
        """The least value left once everything up to `limit` is ruled out, or infinity."""
        ...

    def between(self, low: float, high: float) -> float:
        """The limit to try first in this range."""
        ...

    def probe(self, low: float, limit: float, budget: Budget) -> Answer:
        """The least soft cost within `limit`, as `bound`. No clustering at all has a value under `low`."""
        ...

    def measure(self, labels: Ints) -> tuple[float, float]:
        """The value and the soft cost."""
        ...


@dataclass(frozen=True)
class _Range:
    low: float
    high: float
    floor: float
    round: int = 0
    probe_at: float | None = None  # Otherwise the scale chooses.


class Levels:
    def __init__(
        self,
        scale: Scale,
        form: NormalForm,
        low: float,
        high: float,
        first: float | None = None,
        refutes: Callable[[float, Budget], bool] | None = None,
    ) -> None:
        """Values run from `low` to `high`. The `first` limit to try may be given.

        `refutes` is a quick, one-sided probe of a dense scale. It raises the bound once a real probe stays undecided.
        """
        self.scale, self.has_soft, self.low, self.refutes = scale, form.has_soft, low, refutes
        self.ranges = [_Range(low, high, form.fixed_miss * form.objective.penalty, probe_at=first)]
        self.best, self.backend, self.n = math.inf, "poly", form.n
        self.labels: Ints | None = None
        self.least_value = math.inf  # Of any clustering seen, whatever its soft cost.
        self.is_sound = True  # Until a clustering disproves what a probe claimed.

    def offer(self, labels: Ints, backend: str) -> float:
        """Take note of a clustering that meets the hard rules, and return its value."""
        value, soft = self.scale.measure(labels)
        self.least_value = min(self.least_value, value)
        self.is_sound &= not is_overruled(Answer("feasible", backend, bound=self._bound()), value + soft)
        if value + soft < self.best:
            self.best, self.labels, self.backend = value + soft, labels, backend
        return value

    def search(self, budget: Budget, seconds: float, report: Callable[[float, float], None]) -> Answer:
        """Probe for `seconds` each at first, until all is settled. `report` is given the bound and the best."""
        while self._trim() and self.is_sound and not budget.expired():
            part = min(self.ranges, key=lambda part: (part.round, part.low + part.floor))
            may_persist = not self._is_large()
            if part.round >= (_ROUNDS if may_persist else 1):
                break
            report(self._bound(), self.best)
            limit = self.scale.between(part.low, part.high) if part.probe_at is None else part.probe_at
            limit = min(max(limit, part.low), part.high)
            is_last = len(self.ranges) == 1 and limit == part.high and (part.round > 0 or part.low == limit)
            share = budget if is_last and may_persist else budget.within(seconds * 4**part.round)
            self._learn(part, limit, answer := self.scale.probe(self.low, limit, share))
            if answer.status == "unknown" and self.labels is None:
                seconds *= 2  # It may take this long just to find a clustering.
            if answer.status == "unknown":
                self._raise_bound(limit, budget)
        if self.labels is None and self.ranges:
            note = "the search was stopped before it had found a clustering"
            return Answer("unknown", self.backend, bound=self._bound(), note=note)
        if self.labels is None:
            return Answer("infeasible", self.backend, refutation=Refutation())
        if not self.is_sound:
            return Answer("feasible", self.backend, self.labels)
        return Answer("feasible" if self.ranges else "optimal", self.backend, self.labels, self._bound())

    def _is_large(self) -> bool:
        k = 0 if self.labels is None else int(self.labels.max()) + 1
        return k > _MANY_CLUSTERS and self.n * k > _MANY_CELLS

    def _raise_bound(self, high: float, budget: Budget) -> None:
        refutes, self.refutes = self.refutes, None
        while refutes and high - self.low > 2 * _CLOSE * high and not budget.expired():
            if refutes(limit := (self.low + high) / 2, budget):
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

    def _learn(self, part: _Range, limit: float, answer: Answer) -> None:
        scale, place = self.scale, self.ranges.index(part)
        lower, upper = self.ranges[:place], self.ranges[place + 1 :]
        if limit < part.high:
            is_open = scale.is_dense and answer.status == "unknown"
            top = part.high if self.has_soft or (scale.is_dense and not is_open) else None
            later = int(is_open and part.high - limit < _CLOSE * limit)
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
