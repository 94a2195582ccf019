"""The Markov chain's steps. Each item in turn draws a Metropolis threshold, and takes a move or a swap that is under it.

The costs over pairs are priced first, and the rules are asked only about a step that those let through. The rules can give
back no more than they now cost, so where they all hold this loses nothing. Bounds on sizes are simply kept. The rules come
as two functions, so that without any the kernel does not reach those of the general search.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from knowclust.backends.search import partition
from knowclust.backends.search.annealing import costs
from knowclust.backends.search.annealing.costs import Costs
from knowclust.backends.search.partition import Deltas, Partition, draw_below, draw_exponential
from knowclust.support.arrays import Bools, Floats, Ints
from knowclust.support.jit import inline, kernel, signed, spliced
from knowclust.support.reference import Box, borrowed

# The places in `Annealer.totals`: the cost, that of `best`, and the rules' part of the first;
COST, LEAST, RULES = range(3)
# the steps that went uphill, the proposals, and the partners offered; and the proposals since the last step.
UPHILL, PROPOSALS, OFFERS, IDLE = range(3, 7)
# In `Annealer.counts`: the clusters in use, the items in `changed`, and the place of the last proposal.
USED, CHANGED, PLACE = range(3)


class Annealer(NamedTuple):
    partition: Partition
    deltas: Deltas  # Its `total` is by place among the candidates.
    costs: Costs
    slots: np.ndarray  # The clusters, with those in use first,
    slot_of: Ints  # and each one's place among them.
    least_count: int
    numbered: int  # So many clusters have their numbers to keep, and so are never emptied.
    cluster_price: float
    is_local: int  # Whether an item is offered only its neighbours' clusters.
    size: Ints  # Each item's rows.
    load: Ints  # Each cluster's,
    low: Ints  # and their bounds.
    high: Ints
    order: Ints  # The items, with the most central last if there are squares.
    members: Ints  # Partners from one cluster. It is empty where partners come from `order`.
    variates: Floats  # Exponential.
    best: Ints  # The labels of least cost since the stage began,
    changed: Ints  # and the items that have moved since they were saved.
    is_changed: Bools
    counts: Ints
    totals: Floats


class Stage(NamedTuple):
    temperature: float
    slack: float  # A smaller change in the cost may be rounding.
    first: int  # Only the items from this place in the order take part.
    window: int  # How many partners an item is offered.
    tries: int
    empty_cost: float  # What the rules charge for an empty cluster, although they do not speak of one.
    patience: float  # It ends after so many proposals with no step,
    most_work: float  # or here.


@kernel
def boxed(state: Annealer) -> Box:
    return Box(state)


@inline
def _exchange_slots(s: Annealer, c: int, place: int) -> None:
    other = s.slots[place]
    s.slots[s.slot_of[c]], s.slot_of[other] = other, s.slot_of[c]
    s.slots[place], s.slot_of[c] = c, place


@kernel
def _move(s: Annealer, i: int, b: int) -> None:
    p = s.partition
    a = p.labels[i]
    if not p.sizes[b]:
        _exchange_slots(s, b, s.counts[USED])
        s.counts[USED] += 1
    partition.apply(p, i, a, b)
    costs.apply(s.costs, p, i, a, b)
    if not p.sizes[a]:
        s.counts[USED] -= 1
        _exchange_slots(s, a, s.counts[USED])
    s.load[a], s.load[b] = s.load[a] - s.size[i], s.load[b] + s.size[i]
    if not s.is_changed[i]:
        s.changed[s.counts[CHANGED]], s.is_changed[i] = i, True
        s.counts[CHANGED] += 1
    p.work[0] += 50


@kernel
def _record(s: Annealer, delta: float, by_rules: float, slack: float) -> None:
    totals = s.totals
    totals[COST] += delta + by_rules
    totals[RULES] += by_rules
    totals[UPHILL] += delta + by_rules > slack
    totals[IDLE] = 0.0
    if totals[COST] < totals[LEAST]:
        for i in s.changed[: s.counts[CHANGED]]:
            s.best[i], s.is_changed[i] = s.partition.labels[i], False
        totals[LEAST], s.counts[CHANGED] = totals[COST], 0


@inline
def _candidates(s: Annealer, i: int) -> np.ndarray:
    """The clusters in use and an empty one; or, of those, the neighbours', one at random and the empty one."""
    p, t, out, offered = s.partition, s.costs, s.deltas, min(s.counts[USED] + 1, len(s.slots))
    if not s.is_local:
        return s.slots[:offered]
    count = partition.propose(out, 0, signed(s.slots[offered - 1]))
    count = partition.propose(out, count, signed(s.slots[draw_below(p, offered)]))
    for e in range(t.starts[i], t.starts[i + 1]):
        count = partition.propose(out, count, p.labels[t.other[e]])
    for c in out.candidates[:count]:
        out.is_listed[c] = False
    return out.candidates[:count]


@spliced
def _try_moves(
    s: Annealer, rules: Any, price: Any, apply: Any, i: int, limit: float, credit: float, stage: Stage
) -> tuple[bool, bool]:
    """The cheapest first, or any if the rules may pay. Returns whether one was made, and whether a bound barred any."""
    p, deltas, a = s.partition, s.deltas.total, s.partition.labels[i]
    closes = p.sizes[a] == 1
    if (s.counts[USED] <= s.least_count or a < s.numbered) if closes else s.load[a] - s.size[i] < s.low[a]:
        return False, True
    clusters, is_barred = _candidates(s, i), False
    costs.price_moves(s.costs, p, i, clusters, deltas, s.deltas.scratch)
    for _ in range(stage.tries):
        best, lowest = 0, math.inf
        for place in range(len(clusters)):
            c = clusters[place]
            opens, is_full = p.sizes[c] == 0, s.load[c] + s.size[i] > s.high[c]
            is_out = (c == a) | is_full | (opens & closes)
            delta = math.inf if is_out else deltas[place] + (s.cluster_price if opens else 0.0)
            best, lowest = (place, delta) if delta < lowest else (best, lowest)
            is_barred |= is_full
        if credit:
            best = draw_below(p, len(clusters))
        b = signed(clusters[best])
        opened = int(p.sizes[b] == 0) - int(closes)
        delta, deltas[best] = deltas[best] + s.cluster_price * opened, math.inf
        if lowest == math.inf or not (credit or delta < limit):
            break
        if b != a and delta < limit + credit and s.load[b] + s.size[i] <= s.high[b]:
            by_rules = price(rules, i, b) + stage.empty_cost * opened
            if delta + by_rules < limit:
                apply(rules, i, b)
                _move(s, i, b)
                _record(s, delta, by_rules, stage.slack)
                return True, is_barred
    return False, is_barred


@inline
def _list_members(s: Annealer, i: int) -> int:
    """Some members of a neighbour's cluster, or of any. Returns how many."""
    p, t, count = s.partition, s.costs, 0
    j = draw_below(p, len(p.labels))
    if len(t.starts) and t.starts[i] < t.starts[i + 1] and draw_below(p, 4):
        neighbour = t.other[t.starts[i] + draw_below(p, t.starts[i + 1] - t.starts[i])]
        j = neighbour if p.labels[neighbour] != p.labels[i] else j
    while count < min(len(s.members), p.sizes[p.labels[j]]):
        s.members[count], count = j, count + 1
        j = p.successor[j] if p.successor[j] >= 0 else p.head[p.labels[j]]
    return count


@spliced
def _try_swaps(
    s: Annealer, rules: Any, price: Any, apply: Any, i: int, limit: float, credit: float, stage: Stage
) -> None:
    """With the first partner that is under the threshold, from a random place on."""
    p, a, tries = s.partition, s.partition.labels[i], stage.tries
    items, first, count = (
        (s.members, 0, _list_members(s, i)) if len(s.members) else (s.order, stage.first, len(s.order))
    )
    place, left = first + draw_below(p, count - first), min(stage.window, count - first)
    while left and tries:
        end = min(place + left, count)
        found = costs.find_partner(s.costs, p, i, items, place, end, limit + credit)
        passed = min(found + 1, end) - place
        place, left = place + passed if place + passed < count else first, left - passed
        s.totals[OFFERS] += passed
        if found == end:
            continue
        j = items[found]
        b, growth = p.labels[j], s.size[j] - s.size[i]
        if not (s.low[a] <= s.load[a] + growth <= s.high[a] and s.low[b] <= s.load[b] - growth <= s.high[b]):
            continue
        delta, by_rules, tries = costs.price_swap(s.costs, p, i, j), price(rules, i, b), tries - 1
        apply(rules, i, b)
        by_rules += price(rules, j, a)
        if delta + by_rules < limit:
            apply(rules, j, a)
            _move(s, i, b)
            _move(s, j, a)
            _record(s, delta, by_rules, stage.slack)
            return
        apply(rules, i, a)


@inline
def _threshold(s: Annealer, stage: Stage) -> float:
    return stage.temperature * draw_exponential(s.partition, s.variates) - stage.slack


@inline
def _next_unsettled(s: Annealer, table: Floats, stage: Stage) -> tuple[int, float]:
    """Pass over the items that have no move under their thresholds, which are most. Returns the next, and its threshold."""
    labels, clusters = s.partition.labels, s.slots[: s.counts[USED] + 1]
    i, proposals, limit, lowest = s.counts[PLACE], 0, 0.0, math.inf
    while lowest >= limit and proposals < len(labels):
        i, proposals, limit = i + 1 if i + 1 < len(labels) else 0, proposals + 1, _threshold(s, stage)
        own, lowest = np.uint64(i), math.inf
        a = np.uint32(labels[own])
        for place in range(len(clusters)):
            cost = np.float64(table[clusters[place], own])
            lowest = min(lowest, math.inf if clusters[place] == a else cost)
        lowest -= table[a, own]
    s.counts[PLACE] = i
    s.totals[PROPOSALS] += proposals
    s.totals[IDLE] += proposals
    s.partition.work[0] += proposals * (5 + 1.2 * len(clusters))
    return i, limit


@spliced
def propose_step(s: Annealer, rules: Any, price: Any, apply: Any, stage: Stage, always_swaps: bool) -> None:
    """Offer the next item its moves, and then swaps wherever those can do what moves cannot."""
    p, counts, totals = s.partition, s.counts, s.totals
    t, credit = s.costs, 0.0
    if t.is_dense and not stage.window and not s.cluster_price:
        i, limit = (
            _next_unsettled(s, t.table, stage) if len(t.table) else _next_unsettled(s, t.narrow_table, stage)
        )
    else:
        counts[PLACE] = counts[PLACE] + 1 if stage.first <= counts[PLACE] < len(s.order) - 1 else stage.first
        i, limit = s.order[counts[PLACE]], _threshold(s, stage)
        credit = totals[RULES] if totals[RULES] > stage.slack and draw_below(p, 2) else 0.0
        totals[PROPOSALS] += 1
        totals[IDLE] += 1
        p.work[0] += 8
    has_moved, is_barred = _try_moves(s, rules, price, apply, i, limit, credit, stage)
    if not has_moved and stage.window and (is_barred or always_swaps):
        _try_swaps(s, rules, price, apply, i, limit, credit, stage)


@inline
def _free(rules: Any, i: int, b: int) -> float:
    return 0.0


@kernel
def take_steps(box: Box, stage: Stage) -> None:
    """With no rules but bounds on sizes."""
    s: Any = borrowed(box)
    while s.partition.work[0] < stage.most_work and s.totals[IDLE] < stage.patience:
        propose_step(s, 0, _free, _free, stage, len(s.costs.points) > 0)


@kernel
def add_items(box: Box, first: int, most_work: float) -> tuple[int, float]:
    """As `costs.add_items`. From item 0, the partition's lists are first worked out from its labels."""
    s: Any = borrowed(box)
    if not first:
        partition.recompute(s.partition)
    return costs.add_items(s.costs, s.partition, first, most_work)
