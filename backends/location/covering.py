"""Covering every row with k sites, and so the p-centre problem, by tabu search with weights on the rows.

The search is Zhang, Lü, Su and others' vertex weighting: it swaps in a site that covers some uncovered row, and each row
that stays uncovered grows heavier. It covers only a subset of the rows, which grows by those that a cover leaves out
(the relaxation of Chen and Chen). A refutation of that subset holds for all.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from knowclust.backends.location.reach import nearest_in_reach
from knowclust.backends.location.tuning import LocationTuning
from knowclust.compiler.model.site_metric import ALL, SiteMetric
from knowclust.support.arrays import Floats, Ints, Sets, Sparse, no_ints, offsets
from knowclust.support.budget import Budget
from knowclust.support.jit import inline, kernel, signed
from knowclust.support.reference import Box, borrowed

_SLICE_WORK = 1e8


class CoverSearch:
    """No radius that it is asked about is over `ceiling`, which only falls. Each site also has its own `reach`."""

    def __init__(
        self, metric: SiteMetric, reach: Floats, start: Ints, ceiling: float, budget: Budget
    ) -> None:
        self.metric, self.reach, self.ceiling, self.budget = metric, reach, ceiling, budget
        self.rng, self.sites, self.work = np.random.default_rng(budget.seed), start.copy(), 0.0
        self.rows, self.weights, self._pairs = no_ints(), no_ints(), Sparse()
        if (n := metric.shape[0]) <= budget.tuned(LocationTuning).all_rows_a_cluster * len(start):
            self._add(np.arange(n))

    def within(self, radius: float) -> Sets:
        """For each row of the subset, the sites that cover it."""
        kept = self._pairs.values <= radius
        return Sets(offsets(kept)[self._pairs.starts], self._pairs.members[kept])

    def take_up(self, sites: Ints) -> None:
        """Go on from these sites, with as many of the present ones as there is room for."""
        self.sites[:] = np.r_[sites, np.setdiff1d(self.sites, sites)][: len(self.sites)]

    def lower_ceiling(self, ceiling: float) -> None:
        lists = self.within(ceiling)
        self._pairs = Sparse(lists.starts, lists.members, self._pairs.values[self._pairs.values <= ceiling])
        self.ceiling = ceiling

    def cover(self, radius: float, work: float) -> float | None:
        """Move `sites` until they cover all the rows, and return their radius; or None once this work is spent."""
        most = self.work + work
        while True:
            lists = self.within(radius)
            if not lists.sizes.all():
                return None
            state = _Cover.of(lists, len(self.reach), self.sites, self.weights)
            box = _opened(state)
            self.work += 1e5 + 20 * len(self._pairs.members)
            while True:
                self.work += _swap_until_covered(box, min(most - self.work, _SLICE_WORK), self.rng)
                if not state.left[0]:
                    break
                if self.work >= most or self.budget.expired():
                    return None
            before = self.work
            if (reached := self.checked(self.sites, radius)) is not None:
                return reached
            most += self.work - before + 1e5  # Only the swaps show that a radius is hard to reach.
            if self.budget.expired():
                return None

    def checked(self, sites: Ints, radius: float) -> float | None:
        """The radius of a cover of the subset, if it covers all the rows. If not, the subset takes in some that it misses."""
        nearest, lengths = nearest_in_reach(self.metric.take(ALL, sites), self.reach[sites])
        self.work += 2e5 + len(lengths) * min(4 * len(sites), 400)
        if not len(missed := np.flatnonzero(lengths > radius)):
            return float(lengths.max())
        # From each cluster, the farthest and any one other.
        farthest = missed[np.argsort(-lengths[missed], kind="stable")]
        lines = (
            line[np.unique(nearest[line], return_index=True)[1]]
            for line in (farthest, self.rng.permutation(missed))
        )
        self._add(np.unique(np.concatenate([*lines, self.rng.choice(missed, len(sites) // 2)])))
        return None

    def _add(self, rows: Ints) -> None:
        owners, members, values = [], [], []
        for some, sites, table in self.metric.take(rows).chunks():
            row, site = np.nonzero(table <= np.minimum(self.reach[sites], self.ceiling))
            owners.append(row + some.start)
            members.append(site + sites.start)
            values.append(table[row, site])
        order = np.argsort(owner := np.concatenate(owners), kind="stable")
        starts = offsets(np.bincount(owner, minlength=len(rows)))
        added = Sparse(starts, np.concatenate(members)[order], np.concatenate(values)[order])
        self._pairs, self.rows = Sparse.stack([self._pairs, added]), np.r_[self.rows, rows]
        typical = int(self.weights.mean()) if len(self.weights) else 1
        self.weights = np.r_[self.weights, np.full(len(rows), typical)]
        self.work += 6 * len(rows) * len(self.reach)


class _Cover(NamedTuple):
    starts: Ints  # For each row, its sites.
    members: np.ndarray
    row_starts: Ints  # For each site, its rows.
    rows: np.ndarray
    weights: Ints
    sites: Ints  # The open ones, each in a slot.
    coverage: Ints  # For each row, how many of those cover it,
    slots: Ints  # and the sum of their slots.
    loss: Ints  # For each slot, the weight that it alone covers.
    uncovered: Ints  # The first `left[0]` are.
    place: Ints
    left: Ints
    tabu: Ints  # For each site, the step until which it stays as it is.
    saved: Ints  # Of each slot's loss, were the site in hand open. All zero between uses.
    touched: Ints

    @classmethod
    def of(cls, lists: Sets, m: int, sites: Ints, weights: Ints) -> "_Cover":
        """The search writes to `sites` and `weights`."""
        n, k, by_site = len(lists), len(sites), Sets.grouping(lists.members, m)
        members, rows = (x.astype(np.uint32) for x in (lists.members, lists.owners[by_site.members]))
        count, slots, loss, tabu, saved, touched = (
            np.zeros(size, np.int64) for size in (n, n, k, m, k, k + 1)
        )
        by_row = np.arange(n), np.arange(n), np.array([n])
        return cls(
            lists.starts,
            members,
            by_site.starts,
            rows,
            weights,
            sites,
            count,
            slots,
            loss,
            *by_row,
            tabu,
            saved,
            touched,
        )


@inline
def _change(t: _Cover, slot: int, sign: int) -> None:
    """Open (1) or close (-1) the site in a slot."""
    j = t.sites[slot]
    for entry in range(t.row_starts[j], t.row_starts[j + 1]):
        i = t.rows[entry]
        others = t.coverage[i] - (sign < 0)
        if others == 1:
            t.loss[t.slots[i] - slot * (sign < 0)] -= sign * t.weights[i]
        elif others == 0:
            t.loss[slot] += sign * t.weights[i]
            edge = t.left[0] - (sign > 0)
            other, old = t.uncovered[edge], t.place[i]
            t.uncovered[old], t.place[other] = other, old
            t.uncovered[edge], t.place[i] = i, edge
            t.left[0] -= sign
        t.coverage[i] += sign
        t.slots[i] += sign * slot


@kernel
def _opened(state: _Cover) -> Box:
    box = Box(state)
    for slot in range(len(state.sites)):
        _change(borrowed(box), slot, 1)
    return box


@kernel
def _swap_until_covered(box: Box, most_work: float, rng: Generator) -> float:
    """Returns the work."""
    t: _Cover = borrowed(box)
    work, step, k = 0.0, 0, len(t.sites)
    t.tabu.fill(0)
    while t.left[0] and work < most_work:
        step += 1
        spare, least = -1, 1 << 60
        for slot in range(k):
            if t.loss[slot] < least and t.tabu[t.sites[slot]] < step:
                spare, least = slot, t.loss[slot]
        row, best, joining, leaving, ties = t.uncovered[int(rng.random() * t.left[0])], 1 << 59, -1, -1, 0
        for j in t.members[t.starts[row] : t.starts[row + 1]]:
            if t.tabu[j] >= step:
                continue
            gain, count, slot, loss = 0, 0, spare, least
            for entry in range(t.row_starts[j], t.row_starts[j + 1]):
                i = t.rows[entry]
                if t.coverage[i] == 0:
                    gain += t.weights[i]
                elif t.coverage[i] == 1:
                    t.touched[count] = t.slots[i]
                    count += t.saved[t.slots[i]] == 0
                    t.saved[t.slots[i]] += t.weights[i]
            for at in range(count):
                other = t.touched[at]
                if t.loss[other] - t.saved[other] < loss and t.tabu[t.sites[other]] < step:
                    slot, loss = other, t.loss[other] - t.saved[other]
                t.saved[other] = 0
            ties = 1 if loss - gain < best else ties + (loss - gain == best)
            if loss - gain < best or (loss - gain == best and rng.random() * ties < 1):
                best, joining, leaving = loss - gain, signed(j), slot
            work += 12 + 2.5 * (t.row_starts[j + 1] - t.row_starts[j])
        work += 100 + 0.7 * k + t.left[0]
        if joining >= 0:
            t.tabu[t.sites[leaving]], t.tabu[joining] = step + 1 + int(2 * rng.random()), step + 1
            _change(t, leaving, -1)
            t.sites[leaving] = joining
            _change(t, leaving, 1)
        if best >= 0:
            for at in range(t.left[0]):
                t.weights[t.uncovered[at]] += 1
    return work


class Shrinking:
    """The least radius found so far. Each cover is followed by a try at a smaller radius, in steps that shrink."""

    def __init__(self, search: CoverSearch, radius: float) -> None:
        self.search, self.tuning = search, search.budget.tuned(LocationTuning)
        self.sites, self.radius, self.step = search.sites.copy(), radius, self.tuning.first_step

    @property
    def next_radius(self) -> float:
        """The greatest that is truly less."""
        return min(self.radius * (1 - 1e-10), self.search.ceiling)

    def offer(self, sites: Ints, radius: float) -> None:
        self.sites, self.radius = sites.copy(), radius
        self.search.sites[:] = sites
        self.search.lower_ceiling(min(radius, self.search.ceiling))

    def run(self, work: float) -> None:
        search, end = self.search, self.search.work + work
        self.step = max(self.step, 3 * self.tuning.least_step)
        while self.radius > 0 and not search.budget.expired():
            is_last = self.step < self.tuning.least_step or self.radius == math.inf
            radius = self.next_radius * (1.0 if is_last else 1 - self.step)
            reached = search.cover(radius, max(end - search.work if is_last else 0.0, work / 20))
            if reached is not None:
                self.offer(search.sites, reached)
            elif is_last:
                return
            else:
                self.step /= 2
