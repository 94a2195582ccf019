"""One repair with k fixed: the methods in order, from the quickest to the most general."""

import math
from typing import Self

import numpy as np

from knowclust.backends import exact
from knowclust.backends.contract import Budget
from knowclust.backends.repair import greedy, nearby
from knowclust.backends.repair.layout import Origin
from knowclust.backends.repair.links import mend_links
from knowclust.backends.repair.sizes import mend_sizes, size_bound
from knowclust.backends.repair.state import State, can_watch
from knowclust.backends.repair.steered import matched, steer
from knowclust.backends.repair.tree import Finding, Tree
from knowclust.compiler.arrays import Ints, distinct
from knowclust.compiler.misses import find_misses

_FEW_BREACHES = 8
_TREE_WORK = 1e8
_GREEDY_WORK = 5e9
_CPSAT_WORK = 1.0
_NEIGHBOURHOODS = (150, 600, 2400)
_POLISHED_ROWS = 30_000


class Repair:
    """After `run`: the best `labels` of blocks, the rows that they have `moved`, and a `bound` on that number."""

    def __init__(self, origin: Origin, budget: Budget) -> None:
        self.origin, self.form, self.budget = origin, origin.form, budget
        self.hard = origin.form.hard()
        self.labels: Ints | None = None
        self.moved, self.bound = math.inf, float(origin.forced)
        self.draft = origin.gathered()  # The nearest thing to a repair so far.
        self.state: State | None = None  # Of the draft.
        self.is_cheapest = False  # Whether ties have been broken as well as CP-SAT would break them.

    def run(self) -> Self:
        of_row, cannot = self.origin.blocks.of_row, self.form.cannot
        if (of_row[cannot.a] == of_row[cannot.b]).any():
            self.bound = math.inf
        else:
            self._few_moves()
        for step in (self._links_and_sizes, self._mend, self._refute, self._grow, self._any_way):
            if self._is_open():
                step()
        if self.labels is not None and not self.budget.expired():
            self._polish()
        return self

    def _is_open(self) -> bool:
        return self.labels is None and self.bound < math.inf and not self.budget.expired()

    def _take(self, finding: Finding) -> None:
        self.bound = max(self.bound, finding.bound)
        if finding.labels is not None and (moved := self._count(finding.labels)) < self.moved:
            self.labels, self.moved, self.is_cheapest = finding.labels, moved, finding.is_settled

    def _count(self, labels: Ints) -> int:
        return self.origin.moved(labels[self.origin.blocks.of_row])

    def _holds(self, labels: Ints) -> bool:
        is_full = bool(np.bincount(labels, minlength=self.origin.k).all())
        return is_full and not find_misses(self.hard, labels[self.origin.blocks.of_row]).broken

    def _watch(self) -> State | None:
        if self.state is None and can_watch(self.hard):
            self.state = State(self.origin, self.draft)
        return self.state

    def _few_moves(self) -> None:
        torn = len(self.origin.torn)
        if torn <= _FEW_BREACHES and (state := self._watch()) and len(state.needs) <= _FEW_BREACHES:
            self._take(Tree(state, self.budget, _TREE_WORK * self.budget.effort).search())
        if self.labels is None and not self.state and self._holds(self.draft):
            self._take(Finding(self.draft, self.bound, self._is_plain()))

    def _is_plain(self) -> bool:
        """Whether the old centres say all there is to say about cost."""
        return not self.form.has_soft and self.origin.blocks.count > nearby.EXACT_BLOCKS

    def _links_and_sizes(self) -> None:
        """The polynomial cases. With other rules too, they still give a bound and a better draft."""
        origin, draft, cannot = self.origin, self.draft, self.form.cannot
        about_size = self.hard.size_limits()[2]
        is_covered = about_size.all() and not (
            len(self.hard.clauses) or len(self.hard.spreads) or self.hard.neighbours
        )
        if len(cannot) and origin.k > 1:
            self.budget.progress("mending links", None)
            found = mend_links(origin, draft, self.budget)
            self.bound = max(self.bound, found.bound)
            draft = draft if found.labels is None else found.labels
        self.bound = max(self.bound, size_bound(origin))
        if about_size.any() and self.bound < math.inf:
            self.budget.progress("mending sizes", None)
            free = origin.blocks.sizes == 1
            free[origin.blocks.of_row[np.r_[cannot.a, cannot.b]]] = False
            draft = mend_sizes(origin, draft, free, self.budget)
        if np.array_equal(draft, self.draft) and self.state:
            return
        if self._holds(draft):
            self._take(Finding(draft, self.bound, self._is_plain()))
        # A few moves are better chosen with every rule in view.
        if is_covered or self._count(draft) > origin.forced + 200:
            self.draft, self.state = draft, None

    def _mend(self) -> None:
        if (state := self._watch()) is None:
            return
        self.budget.progress("mending rules", None)
        self.bound = max(self.bound, greedy.least_moves(state))
        if len(state.needs) <= _FEW_BREACHES and self._refute():
            return
        if greedy.mend(state, self.budget, _GREEDY_WORK * self.budget.effort):
            self._take_after_sending_home(state)
        self.draft = state.layout.labels.copy()

    def _take_after_sending_home(self, state: State) -> None:
        if self._count(state.layout.labels) > self.bound:
            greedy.send_home(state, self.budget, _GREEDY_WORK * self.budget.effort)
        self._take(Finding(state.layout.labels.copy(), self.bound))

    def _refute(self) -> bool:
        if exact.refute_quickly(self.hard, self.budget):
            self.bound = math.inf
        return self.bound == math.inf

    def _grow(self) -> None:
        """Ever larger neighbourhoods of what is still broken, until one holds a repair."""
        if nearby.is_small(self.form):
            self._take(self._everything(self.draft).fewest_moves(self.draft, self.bound))
            return
        if self.state is None or len(self.state.needs) > _NEIGHBOURHOODS[-1] or self.form.n > _POLISHED_ROWS:
            return
        ways = [watch.ways(place) for watch, place in self.state.needs]
        culprits = [way.leaving for way in ways if len(way.leaving) <= 16]
        seeds = distinct(np.concatenate([np.flatnonzero(self.state.layout.locked), *culprits]))
        for count in _NEIGHBOURHOODS:
            if self._is_open() and len(seeds) <= count:
                self._take(self._near(self.draft, seeds, count).fewest_moves(self.draft, self.bound))

    def _any_way(self) -> None:
        """Meet the rules first, and then send home as many rows as can go."""
        self.budget.progress("moving many rows", None)
        rows, holds = steer(self.origin, self.draft, self.budget)
        if not holds:
            answer = exact.decide(self.hard, self.budget, rows)
            if answer.labels is None:
                self.bound = math.inf if answer.status == "infeasible" else self.bound
                return
            rows = answer.labels
        self.draft, self.state = matched(self.origin, rows)[self.origin.first_row], None
        self._take(Finding(self.draft, self.bound))
        if not self.budget.expired() and (state := self._watch()) and not state.needs:
            self._take_after_sending_home(state)

    def _polish(self) -> None:
        """Fewer moves or a proof that there are none, and then a lower cost."""
        assert self.labels is not None
        if self.moved <= self.bound and (self.is_cheapest or not self.moved):
            return
        if nearby.is_small(self.form):
            area = self._everything(self.labels)
        elif self.moved > self.bound and self.form.n <= _POLISHED_ROWS and self.moved <= _NEIGHBOURHOODS[1]:
            seeds = np.flatnonzero(self.labels != self.origin.gathered())
            area = self._near(self.labels, seeds, _NEIGHBOURHOODS[0] + 3 * len(seeds))
        else:
            return
        self.budget.progress("looking for fewer moves", None)
        if self.moved > self.bound:
            self._take(area.fewest_moves(self.labels, self.bound))
        if not self.is_cheapest:
            self.labels = area.least_cost(self.labels)
            self.moved = self._count(self.labels)

    def _everything(self, labels: Ints) -> nearby.Neighbourhood:
        free = np.ones(len(labels), np.bool_)
        return nearby.Neighbourhood(self.origin, labels, free, self.budget, _CPSAT_WORK * self.budget.effort)

    def _near(self, labels: Ints, seeds: Ints, count: int) -> nearby.Neighbourhood:
        free = nearby.around(self.origin, labels, seeds, count)
        return nearby.Neighbourhood(self.origin, labels, free, self.budget, _CPSAT_WORK * self.budget.effort)
