"""Facility location with bounds on each site's loads, by ruin and recreate (Schrimpf and others) under simulated annealing.

A step may close a site, open one, or both. It takes out the rows concerned and a few near them, puts each back where it
costs least, and then descends by moves and swaps of rows and by moving each changed cluster to a better site. Loads past
their bounds pay a penalty that grows. The number of sites is held by an augmented Lagrangian, so a site that closes in
one place lets another open anywhere, and every step is local.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from knowclust.backends.location.costs import Costs, cost
from knowclust.backends.location.loads import Loads
from knowclust.backends.location.tuning import LocationTuning
from knowclust.support.arrays import Bools, Floats, Ints
from knowclust.support.budget import Budget
from knowclust.support.jit import inline, kernel
from knowclust.support.reference import Box, borrowed

_OUT = -1
# The entries of `_State.counts`,
_OPEN, _VIOLATED, _TRAIL, _STAMP, _QUEUE, _CHANGED, _REGION = range(7)
# and of `_State.values`.
_COST, _PENALTY, _STRENGTH, _MULTIPLIER, _WORK, _BEST = range(6)


class Nearby(NamedTuple):
    rows: Ints  # For each row, its nearest others,
    site: Ints  # and its nearest site.
    sites: Ints  # For each site, its nearest others,
    anchor: Ints  # and its nearest row.
    are_rows: int  # 1 if each site is its anchor, which has to be in its cluster.


class _State(NamedTuple):
    costs: Costs
    loads: Loads
    per_unit: Floats  # One over a typical amount of each sum.
    opening: Floats
    near: Nearby
    labels: Ints  # Each row's site,
    paid: Floats  # and its cost there.
    head: Ints  # Each site's rows, as a doubly linked list.
    links: Ints
    sizes: Ints
    sums: Floats
    excess: Floats  # Each site's penalty, at a strength of 1.
    counts: Ints
    values: Floats
    trail: Ints  # The rows that the step has moved, each with the site that it had.
    in_trail: Bools
    queue: Ints  # Rows to look at,
    in_queue: Bools
    changed: Ints  # sites to look at,
    is_changed: Bools
    region: Ints  # and the sites near the step, which have the latest stamp.
    stamps: Ints
    best: Ints


def least_capacitated(
    costs: Costs,
    loads: Loads,
    opening: Floats,
    near: Nearby,
    counts: tuple[int, int],
    start: Ints,
    budget: Budget,
) -> Ints:
    """From each row's site, better ones. They break a bound only if none were found that do not."""
    tuning, rng, (n, m) = budget.tuned(LocationTuning), np.random.default_rng(budget.seed), costs.shape
    per_unit = np.count_nonzero(loads.amounts, axis=0) / np.abs(loads.amounts).sum(axis=0).clip(1e-300)
    s = _State(
        *(costs, loads, per_unit, opening, near),
        labels=np.full(n, _OUT),
        paid=np.zeros(n),
        head=np.full(m, _OUT),
        links=np.zeros((n, 2), np.int64),
        sizes=np.zeros(m, np.int64),
        sums=np.zeros(loads.low.shape),
        excess=np.zeros(m),
        counts=np.zeros(7, np.int64),
        values=np.zeros(6),
        trail=np.zeros((n, 2), np.int64),
        in_trail=np.zeros(n, np.bool_),
        queue=np.zeros(n, np.int64),
        in_queue=np.zeros(n, np.bool_),
        changed=np.zeros(m, np.int64),
        is_changed=np.zeros(m, np.bool_),
        region=np.zeros(m, np.int64),
        stamps=np.zeros(m, np.int64),
        best=start.copy(),
    )
    box = _boxed(s)
    _reset(box, start)
    k = int(s.counts[_OPEN])
    unit = float(s.paid.sum(where=s.paid < costs.far)) / k or 1.0  # The cost of a cluster.
    s.values[_STRENGTH], s.values[_MULTIPLIER], s.values[_BEST] = (
        unit * k / n,
        unit / 2 * (counts[0] == counts[1]),
        math.inf,
    )
    work = min(tuning.capacitated_work, tuning.capacitated_work_a_row * n) * budget.effort
    (hottest, coldest), epochs, opening_strength = tuning.temperatures, tuning.epochs, s.values[_STRENGTH]
    for epoch in range(epochs):
        if budget.expired() or not (s.values[_BEST] or opening.any()):
            break
        budget.progress("moving centres", done := epoch / epochs)
        temperature = unit * math.sqrt(k / n) * hottest * (coldest / hottest) ** done
        left = max(0.0, 1 - done / tuning.feasible_from)
        parameter = (
            unit
            * tuning.count_penalty
            * (1.0 if left else 5 * 1.1 ** (epoch - tuning.feasible_from * epochs))
        )
        violated = _anneal(box, counts, parameter, temperature, work * (epoch + 1) / epochs, rng)
        is_too_many = violated > 0.1 * k * left**2 + 0.3
        s.values[_STRENGTH] = np.clip(
            s.values[_STRENGTH] * (1.12 if is_too_many else 0.93),
            opening_strength / 10,
            opening_strength * 1e6,
        )
        _reset(box, s.labels.copy())  # Free of the rounding that moves leave.
        if s.values[_BEST] == math.inf and counts[0] <= s.counts[_OPEN] <= counts[1]:
            s.best[:] = s.labels
    return s.best


@kernel
def _boxed(state: _State) -> Box:
    return Box(state)


@inline
def _excess(s: _State, j: int, joining: int, leaving: int) -> float:
    """The penalty of site j at a strength of 1, with one row more and one less. Either may be _OUT."""
    if s.sizes[j] + (joining != _OUT) - (leaving != _OUT) == 0:
        return 0.0
    total, loads = 0.0, s.loads
    for q in range(len(s.per_unit)):
        load = s.sums[j, q] + (loads.amounts[joining, q] if joining != _OUT else 0.0)
        load -= loads.amounts[leaving, q] if leaving != _OUT else 0.0
        total += _penalty(s, j, q, load)
    return total


@inline
def _penalty(s: _State, j: int, q: int, load: float) -> float:
    """A step, so that a hair's breadth counts; and a square, so that a surplus spreads to where there is room."""
    over = max(load - s.loads.high[j, q], s.loads.low[j, q] - load) * s.per_unit[q]
    return 0.05 + over * (1 + 0.25 * over) if over > 0 else 0.0


@inline
def _count_in(s: _State, i: int, j: int, sign: int) -> None:
    s.sizes[j] += sign
    opens = sign * (s.sizes[j] == (sign > 0))
    s.counts[_OPEN] += opens
    s.values[_COST] += sign * s.paid[i] + opens * s.opening[j]
    for q in range(len(s.per_unit)):
        s.sums[j, q] += sign * s.loads.amounts[i, q]
    excess = _excess(s, j, _OUT, _OUT)
    s.values[_PENALTY] += excess - s.excess[j]
    s.counts[_VIOLATED] += int(excess > 0) - int(s.excess[j] > 0)
    s.excess[j] = excess
    if not s.is_changed[j]:
        s.is_changed[j], s.changed[s.counts[_CHANGED]] = True, j
        s.counts[_CHANGED] += 1


@kernel
def _move(s: _State, i: int, j: int) -> None:
    """Row i goes to site j, or _OUT."""
    a, links = s.labels[i], s.links
    if not s.in_trail[i]:
        s.in_trail[i], s.trail[s.counts[_TRAIL], 0], s.trail[s.counts[_TRAIL], 1] = True, i, a
        s.counts[_TRAIL] += 1
    if a != _OUT:
        before, after = links[i, 0], links[i, 1]
        if before == _OUT:
            s.head[a] = after
        else:
            links[before, 1] = after
        if after != _OUT:
            links[after, 0] = before
        _count_in(s, i, a, -1)
    s.labels[i] = j
    if j != _OUT:
        links[i, 0], links[i, 1] = _OUT, s.head[j]
        if s.head[j] != _OUT:
            links[s.head[j], 0] = i
        s.head[j], s.paid[i] = i, cost(s.costs, i, j)
        _count_in(s, i, j, 1)
    s.values[_WORK] += 25


@kernel
def _end_step(s: _State, is_kept: bool) -> None:
    for at in range(s.counts[_TRAIL]):
        if not is_kept and s.labels[s.trail[at, 0]] != s.trail[at, 1]:
            _move(s, s.trail[at, 0], s.trail[at, 1])
        s.in_trail[s.trail[at, 0]] = False
    for at in range(s.counts[_CHANGED]):
        s.is_changed[s.changed[at]] = False
    for at in range(s.counts[_QUEUE]):
        s.in_queue[s.queue[at]] = False
    s.counts[_TRAIL] = s.counts[_CHANGED] = s.counts[_QUEUE] = 0


@kernel
def _reset(box: Box, labels: Ints) -> None:
    s: _State = borrowed(box)
    s.labels.fill(_OUT)
    s.head.fill(_OUT)
    s.sizes.fill(0)
    s.sums.fill(0.0)
    s.excess.fill(0.0)
    s.counts[_OPEN] = s.counts[_VIOLATED] = 0
    s.values[_COST] = s.values[_PENALTY] = 0.0
    for i in range(len(labels)):
        _move(s, i, labels[i])
    _end_step(s, np.bool_(True))  # type: ignore[arg-type]


@inline
def _is_held(s: _State, i: int) -> bool:
    """Whether row i keeps its site in use."""
    j = s.labels[i]
    return s.near.anchor[j] == i if s.near.are_rows else s.sizes[j] == 1


@inline
def _enqueue(s: _State, i: int) -> None:
    if not s.in_queue[i]:
        s.in_queue[i], s.queue[s.counts[_QUEUE]] = True, i
        s.counts[_QUEUE] += 1


@inline
def _add_to_region(s: _State, j: int) -> None:
    if j != _OUT and s.stamps[j] != s.counts[_STAMP]:
        s.stamps[j], s.region[s.counts[_REGION]] = s.counts[_STAMP], j
        s.counts[_REGION] += 1


@kernel
def _improve_row(s: _State, i: int, slack: float) -> None:
    """Move row i to the cluster of one of its neighbours, perhaps in exchange for one of that cluster's rows."""
    a, strength = s.labels[i], s.values[_STRENGTH]
    leaving = strength * (_excess(s, a, _OUT, i) - s.excess[a]) - s.paid[i]
    best, target, partner = -slack, _OUT, _OUT
    s.counts[_STAMP] += 1
    s.stamps[a] = s.counts[_STAMP]
    for neighbour in range(s.near.rows.shape[1]):
        b = s.labels[s.near.rows[i, neighbour]]
        if s.stamps[b] == s.counts[_STAMP]:
            continue
        s.stamps[b], there = s.counts[_STAMP], cost(s.costs, i, b)
        s.values[_WORK] += 10
        if there + leaving - strength * s.excess[b] >= best:
            continue
        blocked = strength * (_excess(s, b, i, _OUT) - s.excess[b])
        if there + leaving + blocked < best:
            best, target, partner = there + leaving + blocked, b, _OUT
        other = s.head[b] if blocked > 0 else _OUT
        while other != _OUT:
            delta = there - s.paid[i] + cost(s.costs, other, a) - s.paid[other]
            delta -= strength * (s.excess[a] + s.excess[b])
            if delta < best and not _is_held(s, other):
                delta += strength * (_excess(s, a, other, i) + _excess(s, b, i, other))
                best, target, partner = (delta, b, other) if delta < best else (best, target, partner)
            other = s.links[other, 1]
            s.values[_WORK] += 8
    s.values[_WORK] += 20 + 2 * s.near.rows.shape[1]
    if target != _OUT:
        _move(s, i, target)
    if partner != _OUT:
        _move(s, partner, a)


@kernel
def _recentre(s: _State, j: int, slack: float) -> int:
    """Move the rows of site j to a better site nearby, if there is one. Returns their site."""
    strength, target, i = s.values[_STRENGTH], j, s.head[j]
    best = s.opening[j] + strength * s.excess[j] - slack
    while i != _OUT:
        best, i = best + s.paid[i], s.links[i, 1]
    for place in range(s.near.sites.shape[1]):
        other = s.near.sites[j, place]
        if s.sizes[other] or (s.near.are_rows and s.labels[s.near.anchor[other]] != j):
            continue
        total, i = s.opening[other], s.head[j]
        for q in range(len(s.per_unit)):
            total += strength * _penalty(s, other, q, s.sums[j, q])
        while i != _OUT and total < best:
            total, i = total + cost(s.costs, i, other), s.links[i, 1]
        best, target = (total, other) if total < best else (best, target)
        s.values[_WORK] += 10 + 4 * s.sizes[j]
    s.values[_WORK] += 10 + 2 * s.near.sites.shape[1] + 2 * s.sizes[j]
    while target != j and s.head[j] != _OUT:
        _move(s, s.head[j], target)
    return target


@kernel
def _descend(s: _State, slack: float, hopeless: float) -> None:
    """It gives up if the cost and penalty are over `hopeless` after the first round."""
    for done in range(6):
        while s.counts[_CHANGED]:
            s.counts[_CHANGED] -= 1
            j = s.changed[s.counts[_CHANGED]]
            s.is_changed[j] = False
            site = _recentre(s, j, slack) if s.sizes[j] else j
            i = s.head[site] if site != j or s.excess[j] > 0 or not done else _OUT
            while i != _OUT:
                _enqueue(s, i)
                for neighbour in range(s.near.rows.shape[1] // 2 if site != j else 0):
                    _enqueue(s, s.near.rows[i, neighbour])
                i = s.links[i, 1]
        if not s.counts[_QUEUE] or (
            done and s.values[_COST] + s.values[_STRENGTH] * s.values[_PENALTY] > hopeless
        ):
            return
        while s.counts[_QUEUE]:
            s.counts[_QUEUE] -= 1
            i = s.queue[s.counts[_QUEUE]]
            s.in_queue[i] = False
            if not _is_held(s, i):
                _improve_row(s, i, slack)


@kernel
def _ruin(s: _State, seed: int, closing: int, joining: int, count: int) -> None:
    """Take out the rows of one site, those that prefer another, and so many near the seed. Either site may be _OUT."""
    near = s.near
    while closing != _OUT and s.head[closing] != _OUT:
        _move(s, s.head[closing], _OUT)
    if joining != _OUT:
        _move(s, near.anchor[joining], joining)
    at = 0
    while joining != _OUT and at < s.counts[_TRAIL]:
        for place in range(near.rows.shape[1]):
            i = near.rows[s.trail[at, 0], place]
            if not (s.in_trail[i] or _is_held(s, i)) and cost(s.costs, i, joining) < s.paid[i]:
                _move(s, i, _OUT)
        at += 1
        s.values[_WORK] += 5 * near.rows.shape[1]
    for place in range(-1, count):
        i = seed if place < 0 else near.rows[seed, place]
        if not (s.in_trail[i] or _is_held(s, i)):
            _move(s, i, _OUT)


@kernel
def _recreate(s: _State, rng: Generator) -> bool:
    """Returns whether every row found a site."""
    s.counts[_STAMP], s.counts[_REGION], count = s.counts[_STAMP] + 1, 0, s.counts[_TRAIL]
    for at in range(count):
        i = s.trail[at, 0]
        _add_to_region(s, s.labels[i] if s.labels[i] != _OUT else s.trail[at, 1])
        for place in range(s.near.rows.shape[1]):
            _add_to_region(s, s.labels[s.near.rows[i, place]])
        other = int(rng.random() * (at + 1))
        for column in range(2):
            s.trail[at, column], s.trail[other, column] = s.trail[other, column], s.trail[at, column]
    # Mostly the large go first, as in packing.
    size, strength = 1 / s.per_unit[0] * (rng.random() < 0.6), s.values[_STRENGTH]
    for at in range(2 * count):
        i, best, target = s.trail[at % count, 0], math.inf, _OUT
        if s.labels[i] != _OUT or (at < count and s.loads.amounts[i, 0] < size):
            continue
        for j in s.region[: s.counts[_REGION]]:
            value = cost(s.costs, i, j) - strength * s.excess[j] if s.sizes[j] else math.inf
            value += strength * _excess(s, j, i, _OUT) if value < best else 0.0
            best, target = (value, j) if value < best else (best, target)
        if target == _OUT:
            return False
        _move(s, i, target)
        _enqueue(s, i)
    s.values[_WORK] += count * (20 + 2 * s.near.rows.shape[1] + 6 * s.counts[_REGION])
    return True


@inline
def _count_cost(s: _State, counts: tuple[int, int], parameter: float) -> tuple[float, float]:
    """The augmented Lagrangian's term for the number of sites, and its slope."""
    shifted = s.counts[_OPEN] + s.values[_MULTIPLIER] / parameter
    excess = shifted - min(max(shifted, counts[0]), counts[1])
    return parameter * excess * excess / 2, parameter * excess


@kernel
def _anneal(
    box: Box, counts: tuple[int, int], parameter: float, temperature: float, most_work: float, rng: Generator
) -> float:
    """Returns how many sites were past their bounds, on average."""
    s: _State = borrowed(box)
    near, values, n, violated, steps = s.near, s.values, len(s.labels), float(s.counts[_VIOLATED]), 1
    width, slack = near.rows.shape[1], 1e-6 * temperature
    while values[_WORK] < most_work:
        seed, kind, closing, joining = int(rng.random() * n), rng.random(), _OUT, _OUT
        if 0.2 < kind < 0.8 and (s.counts[_OPEN] > 1 or kind < 0.7):
            closing = s.labels[seed if rng.random() < 0.5 else near.rows[seed, int(rng.random() * width)]]
        if 0.1 < kind < 0.7:
            joining = near.site[seed]
            if not near.are_rows and rng.random() < 0.7:
                joining = near.sites[joining, int(rng.random() * near.sites.shape[1])]
            anchor = near.anchor[joining]
            if s.sizes[joining] or (s.labels[anchor] != closing and _is_held(s, anchor)):
                closing = joining = _OUT
        limit = values[_COST] + values[_STRENGTH] * values[_PENALTY] + _count_cost(s, counts, parameter)[0]
        limit -= temperature * math.log(1 - rng.random())
        _ruin(s, seed, closing, joining, int(rng.random() * width))
        is_kept = _recreate(s, rng)
        if is_kept:
            limit -= _count_cost(s, counts, parameter)[0]
            _descend(s, slack, limit + 0.15 * values[_COST] / s.counts[_OPEN])
            is_kept = values[_COST] + values[_STRENGTH] * values[_PENALTY] < limit
        _end_step(s, is_kept)
        values[_MULTIPLIER] += (_count_cost(s, counts, parameter)[1] - values[_MULTIPLIER]) / (30 * counts[1])
        if (
            not s.counts[_VIOLATED]
            and counts[0] <= s.counts[_OPEN] <= counts[1]
            and values[_COST] < values[_BEST] - slack
        ):
            values[_BEST] = values[_COST]
            for i in range(n):
                s.best[i] = s.labels[i]
        violated, steps = violated + s.counts[_VIOLATED], steps + 1
        values[_WORK] += 150
    return violated / steps
