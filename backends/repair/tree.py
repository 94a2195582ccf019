"""The fewest moves, exactly, when few rules are broken: take a breach, and try each move that could mend it.

The number of moves allowed grows from the least that could do, so the first repair found has the fewest. The search
then goes on at that number for the least cost. Its time depends on the moves, and hardly on the number of rows.
"""

import math
from dataclasses import dataclass

import numpy as np

from knowclust.backends.repair.state import Options, State
from knowclust.backends.repair.watches import LinkWatch
from knowclust.compiler.misses import soft_cost, sum_of_squares
from knowclust.support.arrays import Ints
from knowclust.support.budget import Budget

_DEEPEST = 64
_MEASURED_ROWS = 200  # Up to here a repair's sum of squares is taken afresh, and not from its changes.


@dataclass(frozen=True, eq=False)
class Finding:
    labels: Ints | None  # Of blocks.
    bound: float  # No repair moves fewer rows. Infinite if there is none.
    is_settled: bool = False  # Whether nothing was left untried at that number of moves.


class Tree:
    """For a state with the labels `Origin.gathered`, which is left as it was."""

    def __init__(self, state: State, budget: Budget, work: float) -> None:
        self.state, self.budget, self.end = state, budget, state.work + work
        self.torn = state.origin.torn.tolist()
        self.best: list[tuple[int, int]] | None = None
        self.least = self.next_limit = math.inf
        self.path: list[tuple[int, int]] = []
        self.seen: set[frozenset[tuple[int, int]]] = set()
        self.is_whole = True
        self.goes_by_changes = state.origin.form.n > _MEASURED_ROWS and not state.origin.form.has_soft

    def search(self) -> Finding:
        limit = bound = 0.0
        while self.best is None and limit < math.inf and not self._is_spent():
            self.next_limit, self.seen = math.inf, set()
            self._visit(limit, 0.0, 0.0)
            if self.best is None:
                limit = self.next_limit
                bound = limit if self.is_whole else bound
        bound += self.state.origin.forced
        if self.best is None:
            return Finding(None, bound)
        labels = self.state.layout.labels.copy()
        for block, target in self.best:
            labels[block] = target
        return Finding(labels, bound, self.is_whole)

    def _is_spent(self) -> bool:
        spent = self.state.work > self.end or self.budget.expired() or len(self.path) > _DEEPEST
        self.is_whole &= not spent
        return spent

    def _visit(self, limit: float, moves: float, change: float) -> None:
        """Torn blocks are placed first. After that, every block that can still move is at home."""
        state, unplaced = self.state, self.torn[len(self.path) :]
        if unplaced:
            options = state.weigh(np.array(unplaced[:1]), np.arange(state.layout.k), staying=True)
        elif not state.needs:
            return self._record(change)
        elif moves + (need := self._least_need()) > limit:
            self.next_limit = min(self.next_limit, moves + need)
            return None
        else:
            options = self._fewest_options()
        totals = moves + options.extra + (options.harm if len(unplaced) < 2 else 0)
        self.next_limit = min(self.next_limit, totals[totals > limit].min(initial=math.inf))
        within = np.flatnonzero(totals <= limit)
        for index in within[np.argsort(options.change[within], kind="stable")].tolist():
            is_last = moves + options.extra[index] == limit and len(unplaced) < 2
            if is_last and change + options.change[index] > self.least and self.goes_by_changes:
                continue
            if self._is_spent():
                break
            self.path.append((int(options.blocks[index]), int(options.targets[index])))
            if (key := frozenset(self.path)) not in self.seen:
                self.seen.add(key)
                undo, _ = state.move(*self.path[-1])
                self._visit(limit, moves + options.extra[index], change + options.change[index])
                state.take_back(undo)
            self.path.pop()
        return None

    def _least_need(self) -> float:
        """The greatest need, or the sum of those of links that share no block."""
        total, used = 0.0, set[int]()
        for (watch, place), need in self.state.needs.items():
            if isinstance(watch, LinkWatch) and used.isdisjoint(place):
                total += need
                used.update(place)
        return max(total, *self.state.needs.values())

    def _fewest_options(self) -> Options:
        breaches = sorted(self.state.needs, key=lambda breach: not isinstance(breach[0], LinkWatch))
        fewest, count = None, math.inf
        for watch, place in breaches[:4]:
            ways = watch.ways(place)
            if (size := len(ways.leaving) * self.state.layout.k + len(ways.entering)) < count:
                fewest, count = ways, size
            if len(ways.leaving) + len(ways.entering) <= 2:
                break
        assert fewest is not None
        options, is_all = self.state.options(fewest)
        self.is_whole &= is_all
        return options

    def _record(self, change: float) -> None:
        form, labels = self.state.origin.form, self.state.layout.row_labels
        cost = sum_of_squares(form.objective, labels) if form.n <= _MEASURED_ROWS else change
        if form.has_soft:
            cost += soft_cost(form, labels)
            self.state.work += 300_000 + 20 * (form.n + len(form.soft_links))
        if cost < self.least:
            self.least, self.best = cost, self.path.copy()
