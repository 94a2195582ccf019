"""One repair with k fixed: the methods in order, from the quickest to the most general."""

import math
from contextlib import suppress
from dataclasses import replace
from typing import Self

import numpy as np

from knowclust.backends import exact
from knowclust.backends.repair import bulk, greedy, nearby
from knowclust.backends.repair.kinds import mend_counts
from knowclust.backends.repair.layout import Origin
from knowclust.backends.repair.links import mend_links
from knowclust.backends.repair.sizes import mend_sizes, size_bound, size_tolls
from knowclust.backends.repair.state import State, can_watch
from knowclust.backends.repair.steered import matched, steer
from knowclust.backends.repair.tree import Finding, Tree
from knowclust.compiler.misses import find_misses
from knowclust.support.arrays import Ints, distinct
from knowclust.support.budget import Budget
from knowclust.support.interrupt import Stopped

_FEW_BREACHES = 8
_SOME_MOVES = 25
_MANY_MOVES = 200
_TREE_WORK = 1e8
_GREEDY_WORK = 5e9
_BREACH_WORK = 2e6  # More for each breach, unless there are over `_MOST_BREACHES`.
_MOST_BREACHES = 50_000
_STEERS = ((3.0, 0.05), (1.0, 0.5), (0.3, 1.0))  # How hard rows are pulled home, and the engine's effort.
_CPSAT_WORK = 1.0
_NEIGHBOURHOODS = (150, 600, 2400)
_POLISHED_ROWS = 30_000
_SHORT_SECONDS = 30.0  # With less time than this, the spare is found before the slower methods run.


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
        self.is_counted = False
        self.spare: Ints | None = None  # Labels that meet the rules, in case time runs out.

    def run(self) -> Self:
        with suppress(Stopped):
            self._try_each_method()
        self._take(Finding(self.spare, self.bound))
        return self

    def _try_each_method(self) -> None:
        if np.equal(*self.origin.rivals).any():
            self.bound = math.inf
        else:
            self._few_moves()
        # Counting knows nothing of distance, so under such rules it comes late, and mostly for its bound.
        by_distance = bool(self.hard.cluster_rules.widths or self.hard.neighbours)
        quick, spare = [self._cliques, self._links_and_sizes], [self._find_spare]
        slower = [self._widths if by_distance else self._counts, self._mend, self._refute, self._solve_small]
        for step in quick + (spare + slower if self.budget.remaining() < _SHORT_SECONDS else slower + spare):
            if self._is_open():
                step()
        for turn, (pull, effort) in enumerate(_STEERS):
            if self._is_open() or (turn == 0 and self._is_far_off()):
                self._steer(pull, effort)
            if self._is_open():
                self._grow()
        if self._is_open():
            self._any_way()
        is_worth_counting = self.form.n <= _POLISHED_ROWS or (self._is_far_off() and self.bound > _SOME_MOVES)
        if self.bound < self.moved < math.inf and is_worth_counting and not self.budget.expired():
            self._counts()
        if self.labels is not None and not self.budget.expired():
            self._polish()

    def _is_far_off(self) -> bool:
        """Whether the repair of a large form moves many rows, and many more than the bound."""
        many = max(_SOME_MOVES, self.form.n / 1000, 1.05 * self.bound)
        is_large = len(self.hard.cluster_rules) > 0 and not nearby.is_small(self.form)
        return many < self.moved < math.inf and is_large and not self.budget.expired()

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

    def _cliques(self) -> None:
        if len(self.hard.cliques):
            labels, bound = bulk.part_cliques(self.origin, self.budget)
            self.bound = max(self.bound, bound)
            if self._holds(labels):
                self._take(Finding(labels, bound, self._is_plain()))

    def _widths(self) -> None:
        self.bound = max(self.bound, bulk.width_bound(self.origin, self.budget))

    def _links_and_sizes(self) -> None:
        """The polynomial cases. With other rules too, they still give a bound and a better draft."""
        origin, hard, drafts = self.origin, self.hard, [self.draft]
        about_size = hard.size_limits()[2]
        self.bound = max(self.bound, size_bound(origin))
        self.budget.progress("mending links and sizes", None)
        if origin.k > 1 and (len(origin.rivals[0]) or len(hard.must)):
            choices = [(np.zeros(origin.k), 0.0), *([size_tolls(origin)] if about_size.any() else [])]
            found = [(*mend_links(origin, tolls, self.budget), most) for tolls, most in choices]
            self.bound = max(self.bound, *(bound - most for _, bound, most in found))
            drafts = [labels for labels, _, _ in found]
        if len(hard.spreads):
            gathered = [bulk.gather_spreads(origin, labels, self.budget) for labels in drafts]
            drafts, self.bound = [labels for labels, _ in gathered], max(self.bound, gathered[0][1])
        if about_size.any():
            drafts = [mend_sizes(origin, labels, self.budget) for labels in drafts]
        drafts = [bulk.fill_empty(origin, labels) for labels in drafts]
        if self.state and np.array_equal(drafts[0], self.draft):
            return
        for labels in filter(self._holds, drafts):
            self._take(Finding(labels, self.bound, self._is_plain()))
        is_covered = about_size.all() and not (len(hard.clauses) or len(hard.spreads) or hard.neighbours)
        # A few moves are better chosen with every rule in view.
        if is_covered or self._count(drafts[0]) > origin.forced + _MANY_MOVES:
            self.draft, self.state = drafts[0], None

    def _counts(self) -> None:
        """Rules about sums, if they need many moves and rows are of few kinds."""
        if self.is_counted or not len(self.hard.cluster_rules):
            return
        if self.labels is None and self._needed() <= _SOME_MOVES:
            return
        self.is_counted = True
        self.budget.progress("counting what must move", None)
        start = self.origin.gathered() if self.origin.loose.all() else self.draft
        found = mend_counts(self.origin, start, self.budget)
        self.bound = max(self.bound, found.bound)
        if found.labels is not None and self._holds(found.labels):
            self._take(Finding(found.labels, self.bound, self._is_plain()))
        elif found.labels is not None:
            self.draft, self.state = found.labels, None

    def _needed(self) -> float:
        """At least how many more rows must move from the draft."""
        if (state := self._watch()) is None:
            return 0.0
        needed = greedy.least_moves(state)
        self.bound = max(self.bound, needed - self._count(self.draft))
        return needed

    def _mend(self) -> None:
        work = _GREEDY_WORK * self.budget.effort
        if (state := self._watch()) is None or self._needed() * state.move_work > work:
            return
        if self.hard.diameters and self.bound - self._count(self.draft) > _MANY_MOVES:
            return  # Too wide a cluster shows its breaches one at a time.
        self.budget.progress("mending rules", None)
        work += _BREACH_WORK * len(state.needs) if len(state.needs) <= _MOST_BREACHES else 0
        if len(state.needs) <= _FEW_BREACHES and self._refute():
            return
        if greedy.mend(state, self.budget, work):
            self._take_after_sending_home(state)

    def _take_after_sending_home(self, state: State) -> None:
        if self._count(state.layout.labels) > self.bound:
            greedy.send_home(state, self.budget, _GREEDY_WORK * self.budget.effort)
        self._take(Finding(state.layout.labels.copy(), self.bound))

    def _refute(self) -> bool:
        if exact.refute_quickly(self.hard.model, self.budget):
            self.bound = math.inf
        return self.bound == math.inf

    def _solve_small(self) -> None:
        if nearby.is_small(self.form):
            self._take(self._everything(self.draft).fewest_moves(self.draft, self.bound))

    def _find_spare(self) -> None:
        """What follows takes long on a large table, so first meet the rules in any way that comes easily."""
        if not nearby.is_small(self.form) and (answer := exact.decide_lightly(self.hard.model, self.budget)):
            if answer.labels is None:
                self.bound = math.inf
            else:
                self.spare = matched(self.origin, answer.labels)[self.origin.first_row]

    def _steer(self, pull: float, effort: float) -> None:
        self.budget.progress("moving many rows", None)
        budget = replace(self.budget, effort=self.budget.effort * effort)
        self._go_on_from(steer(self.origin, self.draft, pull, budget))

    def _go_on_from(self, rows: Ints) -> None:
        """From labels of rows that break few rules or none, but may move more rows than they need."""
        self.draft, self.state = matched(self.origin, rows)[self.origin.first_row], None
        if self._holds(self.draft):
            self._take(Finding(self.draft, self.bound))
        if self.budget.expired() or (state := self._watch()) is None or len(state.needs) > _MANY_MOVES:
            return
        if greedy.mend(state, self.budget, _GREEDY_WORK * self.budget.effort / 4):
            self._take_after_sending_home(state)

    def _grow(self) -> None:
        """Ever larger neighbourhoods of what the greedy pass left broken, until one holds a repair."""
        state = self.state
        if state is None or len(state.needs) > _MANY_MOVES or self.form.n > _POLISHED_ROWS:
            return
        ways, labels = [watch.ways(place) for watch, place in state.needs], state.layout.labels
        culprits = [way.leaving for way in ways if len(way.leaving) <= 16]
        seeds = distinct(np.concatenate([np.flatnonzero(state.layout.locked), *culprits]))
        for count in _NEIGHBOURHOODS:
            if self._is_open() and len(seeds) <= count:
                self._take(self._near(labels, seeds, count).fewest_moves(labels, self.bound))

    def _any_way(self) -> None:
        """Meet the rules by whatever means, or prove that none will."""
        hint = self.draft if self.spare is None else self.spare
        answer = exact.decide(self.hard.model, self.budget, hint[self.origin.blocks.of_row])
        if answer.labels is not None:
            self._go_on_from(answer.labels)
        elif answer.status == "infeasible":
            self.bound = math.inf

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
