"""The p-median and uncapacitated facility location problems, by iterated local search over swaps of sites.

Each row keeps its two cheapest open sites, so that one pass prices a site against all that it might replace (Whitaker's
fast interchange, as in Schubert and Rousseeuw's FasterPAM). The pass takes in only the rows that are listed for that
site (Resende and Werneck), and a site is priced again only after a change nearby.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from knowclust.backends.location.costs import Costs, boxed, cheapest, cost
from knowclust.support.arrays import Floats, Ints
from knowclust.support.jit import inline, kernel
from knowclust.support.reference import Box, borrowed

_NONE = -1


class Lists(NamedTuple):
    """For each site, the rows that pay less there than their `cap`, and what they pay."""

    starts: Ints
    rows: np.ndarray
    values: Floats
    cap: Floats
    nearest: Ints  # For each site, a row that pays little there for its cap.

    @classmethod
    def of(cls, costs: Costs, sites: Ints, rank: int) -> "Lists":
        """Each row's cap is its cost at the one of this rank among these sites."""
        n, m = costs.shape
        cap = np.minimum(cheapest(costs, sites, rank)[1], costs.far)
        starts, nearest, site = np.zeros(m + 1, np.int64), np.zeros(m, np.int64), 0
        rows, values = np.empty(0, np.uint32), np.empty(0)
        while site < m:
            room = min(n * m, 2 * len(rows) + n + 2 * rank * n * m // len(sites))
            rows, values = (np.r_[x, np.empty(room - len(x), x.dtype)] for x in (rows, values))
            site = _list(boxed(costs), cls(starts, rows, values, cap, nearest), site)
        return cls(starts, rows[: starts[-1]], values[: starts[-1]], cap, nearest)


@kernel
def _list(box: Box, lists: Lists, first: int) -> int:
    """From one site on, while there is room. Returns the next."""
    costs: Costs = borrowed(box)
    n, end = len(lists.cap), lists.starts[first]
    for j in range(first, len(lists.nearest)):
        if end + n > len(lists.rows):
            return j
        for i in range(n):
            lists.rows[end], lists.values[end] = i, cost(costs, i, j)
            end += lists.values[end] < lists.cap[i]
        least, lists.starts[j + 1] = math.inf, end
        for entry in range(lists.starts[j], end):
            if lists.values[entry] < least * lists.cap[lists.rows[entry]]:
                least, lists.nearest[j] = (
                    lists.values[entry] / lists.cap[lists.rows[entry]],
                    lists.rows[entry],
                )
    return len(lists.nearest)


class _Solution(NamedTuple):
    """A row with no first or second choice has the site after the last, at the cost `far`."""

    order: Ints  # The sites, with the open ones first,
    place: Ints  # and where each is in that.
    opened: Ints  # One value: how many are open.
    choice: Ints  # Each row's first and second site,
    paid: Floats  # and its cost at each.
    loss: Floats  # What closing each open site would cost.


class _Search(NamedTuple):
    costs: Costs
    lists: Lists
    opening: Floats
    least: int
    most: int
    now: _Solution
    kept: _Solution
    best: _Solution
    saved: Floats  # Of each site's loss, were the one in hand open. All zero between uses.
    touched: Ints
    changed: Floats  # For each site, the work at which one of its rows last changed,
    priced: Floats  # and at which it was last priced.
    work: Floats


@kernel
def _boxed(state: _Search) -> Box:
    return Box(state)


class Swaps:
    def __init__(self, costs: Costs, lists: Lists, opening: Floats, counts: tuple[int, int]) -> None:
        n, m = costs.shape

        def blank() -> _Solution:
            rows = np.zeros((n, 2), np.int64), np.zeros((n, 2))
            return _Solution(np.arange(m), np.arange(m), np.zeros(1, np.int64), *rows, np.zeros(m + 1))

        buffers = np.zeros(m + 1), np.zeros(m + 2, np.int64), np.zeros(m + 1), np.zeros(m), np.zeros(1)
        self._search = _Search(
            costs, lists, opening, counts[0], counts[1], blank(), blank(), blank(), *buffers
        )
        self._box = _boxed(self._search)

    @property
    def work(self) -> float:
        return float(self._search.work[0])

    def improve(self, sites: Ints, work: float, temperature: float, rng: Generator) -> tuple[Ints, float]:
        """The best sites that one descent and then this much work lead to, and their cost.

        The temperature is a share of the average cluster's cost.
        """
        value = _iterate(self._box, np.ascontiguousarray(sites), self.work + work, temperature, rng)
        best = self._search.best
        return best.order[: best.opened[0]].copy(), value


@inline
def _put(now: _Solution, j: int, place: int) -> None:
    other, old = now.order[place], now.place[j]
    now.order[old], now.place[other] = other, old
    now.order[place], now.place[j] = j, place


@inline
def _offer(now: _Solution, i: int, j: int, value: float) -> None:
    if value < now.paid[i, 0]:
        now.choice[i, 1], now.paid[i, 1] = now.choice[i, 0], now.paid[i, 0]
        now.choice[i, 0], now.paid[i, 0] = j, value
    elif value < now.paid[i, 1]:
        now.choice[i, 1], now.paid[i, 1] = j, value


@inline
def _count_in(s: _Search, i: int, sign: int) -> None:
    now = s.now
    now.loss[now.choice[i, 0]] += sign * (now.paid[i, 1] - now.paid[i, 0])
    s.changed[now.choice[i, 0]] = s.changed[now.choice[i, 1]] = s.work[0]


@inline
def _choose(s: _Search, i: int) -> None:
    now = s.now
    now.choice[i, 0] = now.choice[i, 1] = len(now.order)
    now.paid[i, 0] = now.paid[i, 1] = s.costs.far
    for place in range(now.opened[0]):
        _offer(now, i, now.order[place], cost(s.costs, i, now.order[place]))
    s.work[0] += 10 + 3 * now.opened[0]


@kernel
def _swap(s: _Search, joining: int, leaving: int) -> None:
    """Either may be _NONE."""
    now, lists = s.now, s.lists
    s.work[0] += 20 + len(now.paid)
    if joining != _NONE:
        _put(now, joining, now.opened[0])
        now.opened[0], now.loss[joining] = now.opened[0] + 1, -s.opening[joining]
        for entry in range(lists.starts[joining], lists.starts[joining + 1]):
            i = lists.rows[entry]
            if lists.values[entry] < now.paid[i, 1]:
                _count_in(s, i, -1)
                _offer(now, i, joining, lists.values[entry])
                _count_in(s, i, 1)
    if leaving != _NONE:
        now.opened[0] -= 1
        _put(now, leaving, now.opened[0])
        for i in range(len(now.paid)):
            if now.choice[i, 0] == leaving or now.choice[i, 1] == leaving:
                _count_in(s, i, -1)
                _choose(s, i)
                _count_in(s, i, 1)


@inline
def _least_loss(now: _Solution) -> int:
    best = now.order[0]
    for place in range(now.opened[0]):
        best = now.order[place] if now.loss[now.order[place]] < now.loss[best] else best
    return best


@inline
def _price(s: _Search, j: int, spare: int) -> tuple[float, int, float]:
    """What opening site j gains; the site that is then cheapest to close, and at what loss. `spare` is that now."""
    now, lists, gain, count = s.now, s.lists, -s.opening[j], 0
    for entry in range(lists.starts[j], lists.starts[j + 1]):
        i, value = lists.rows[entry], lists.values[entry]
        if value < now.paid[i, 1]:
            own, first = now.choice[i, 0], now.paid[i, 0]
            s.touched[count] = own
            count += s.saved[own] == 0 and first < now.paid[i, 1]
            gain += max(first - value, 0.0)
            s.saved[own] += now.paid[i, 1] - max(first, value)
    loss = now.loss[spare]
    for at in range(count):
        own = s.touched[at]
        if now.loss[own] - s.saved[own] < loss:
            spare, loss = own, now.loss[own] - s.saved[own]
        s.saved[own] = 0.0
    s.work[0] += 20 + 2.5 * (lists.starts[j + 1] - lists.starts[j])
    return gain, spare, loss


@kernel
def _total(s: _Search) -> float:
    """It also works the losses out afresh, since those of `far` leave rounding behind."""
    now, total = s.now, 0.0
    for place in range(now.opened[0]):
        now.loss[now.order[place]] = -s.opening[now.order[place]]
        total += s.opening[now.order[place]]
    for i in range(len(now.paid)):
        now.loss[now.choice[i, 0]] += now.paid[i, 1] - now.paid[i, 0]
        total += now.paid[i, 0]
    s.work[0] += 2 * len(now.paid)
    return total


@kernel
def _descend(s: _Search, j: int) -> float:
    """Take each move that gains, going round the sites from j. Returns the cost."""
    now, m, total = s.now, len(s.now.order), _total(s)
    spare, idle, moves = _least_loss(now), 0, 0
    while idle < m:
        j, idle, slack = j + 1 if j + 1 < m else 0, idle + 1, 1e-11 * abs(total)
        joining = leaving = _NONE
        if now.loss[spare] < -slack and now.opened[0] > s.least:
            leaving = spare
        elif now.place[j] >= now.opened[0] and s.changed[now.choice[s.lists.nearest[j], 0]] >= s.priced[j]:
            gain, other, loss = _price(s, j, spare)
            s.priced[j] = s.work[0]
            if gain > slack and loss > 0 and now.opened[0] < s.most:
                joining = j
            elif gain - loss > slack:
                joining, leaving = j, other
        if joining != _NONE or leaving != _NONE:
            _swap(s, joining, leaving)
            before, total, moves = total, _total(s), moves + 1
            spare, idle = _least_loss(now), 0 if total < before else idle
    s.work[0] += 3 * m * (1 + moves / 2)
    return total


@kernel
def _copy(source: _Solution, target: _Solution) -> None:
    target.opened[0] = source.opened[0]
    for j in range(len(source.order)):
        target.order[j], target.place[j] = source.order[j], source.place[j]
    for i in range(len(source.paid)):
        for rank in range(2):
            target.choice[i, rank], target.paid[i, rank] = source.choice[i, rank], source.paid[i, rank]


@kernel
def _iterate(box: Box, sites: Ints, most_work: float, temperature: float, rng: Generator) -> float:
    s: _Search = borrowed(box)
    now, m, n = s.now, len(s.now.order), len(s.now.paid)
    now.opened[0] = len(sites)
    for place in range(len(sites)):
        _put(now, sites[place], place)
    for i in range(n):
        _choose(s, i)
    s.changed.fill(s.work[0])
    best = kept = _descend(s, int(rng.random() * m))
    _copy(now, s.kept)
    _copy(now, s.best)
    while s.work[0] < most_work and now.opened[0] < m and best != 0:
        for _ in range(1 + int(3 * rng.random() ** 2)):
            count = now.opened[0]
            joining, leaving = (
                now.order[count + int(rng.random() * (m - count))],
                now.order[int(rng.random() * count)],
            )
            near = now.choice[s.lists.nearest[joining], int(rng.random() < 0.5)]
            _swap(s, joining, near if near < m and rng.random() < 0.6 else leaving)
        total = _descend(s, int(rng.random() * m))
        if total < best:
            best = total
            _copy(now, s.best)
        if total <= kept - temperature * abs(kept) / now.opened[0] * math.log(1 - rng.random()):
            kept = total
            _copy(now, s.kept)
        else:
            _copy(s.kept, now)
        s.work[0] += 2 * n + 2 * m
        s.priced.fill(s.work[0])
    return best
