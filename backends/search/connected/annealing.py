"""Simulated annealing on the borders of connected clusters, by moves that never add a piece.

A move is priced by the general kernels, and accepted by the Metropolis rule, before connectivity is tested. An
articulation point takes the pieces that it cuts off along with it. A *bridge* takes an item to a cluster that it does not
touch, along with a shortest path. Hard rules have exact penalties, whose weights rise while they are violated. Those of
sums fall while they hold, so the search keeps crossing the edge of the feasible region. It records the best point inside.
"""

import math
from typing import NamedTuple

import numpy as np

from knowclust.backends.search import terms
from knowclust.backends.search.kernels.lagrangian import rise
from knowclust.backends.search.kernels.pieces import (
    REACHED,
    STAMP,
    Graph,
    Searches,
    groups_around,
    is_cut_off,
)
from knowclust.backends.search.moves import exact_delta, push, settle
from knowclust.backends.search.partition import can_leave, draw, draw_below, draw_exponential, propose
from knowclust.backends.search.schedule import Iteration
from knowclust.backends.search.terms import State
from knowclust.support.arrays import Bools, Floats, Ints
from knowclust.support.jit import inline, kernel, signed, spliced
from knowclust.support.reference import Box, borrowed

SAMPLES = 1024
LISTED, CHANGED, VIOLATED, IS_UNSURE, SAMPLED, TRIAL_VIOLATED = range(6)  # The places in `Border.counts`.
ENERGY, LEAST, TRIAL, TRIAL_ENERGY, TRIAL_OTHER, UPDATE_WORK = range(6)  # Those in `Border.values`.
_PROPOSAL_WORK = 40
_LEAST_PROPOSALS = 40  # In one iteration.
# The nodes that a test of connectivity may reach. A quarter may reach four times as many, and so on.
_SEARCHED = 24
_BRIDGE_NODES = 50_000
_MOST_CARE = 3
_WEIGHT_RANGE = 0.02, 1e9  # Of the opening one.


class Border(NamedTuple):
    graph: Graph
    searches: Searches
    is_open: Bools  # The clusters that may change.
    listed: Ints  # The items that may be on a border between those. One that is not goes when it is drawn.
    is_listed: Bools
    best: Ints  # The feasible labels of least energy,
    changed: Ints  # and the items that have moved since.
    is_changed: Bools
    # Constraints by clusters: the hard bounds on sums, whose violations are counted move by move.
    is_tracked: Bools
    opening: Floats  # For each constraint, its first weight.
    lately: Floats  # How often each bound has lately been passed: from above, and from below.
    seekers: Ints  # The items that may be worth a bridge.
    is_seeker: Bools
    path: Ints
    variates: Floats  # Exponential.
    samples: Floats  # What the latest proposals added to the objective.
    counts: Ints
    # The energy is the cost, less a constant, wherever the hard rules hold. The trial is the compound move under way.
    values: Floats


class Cooling(NamedTuple):
    """A geometric schedule, over a span of counted work."""

    begin: float
    end: float
    first_temperature: float
    last_temperature: float
    first_odds: float  # Of a bound's being violated, at which its weight stays level.
    last_odds: float
    least_growth: float
    most_growth: float
    whole_growth: float
    pricing: float
    bridge_share: float
    stops_if_feasible: bool


@kernel
def boxed(border: Border) -> Box:
    return Box(border)


@inline
def _list(g: Border, i: int) -> None:
    if not g.is_listed[i]:
        g.is_listed[i], g.listed[g.counts[LISTED]] = True, i
        g.counts[LISTED] += 1


@inline
def _across(s: State, g: Border, i: int, offset: int) -> int:
    """Another open cluster that item i touches, or -1."""
    labels, first, end = s.partition.labels, g.graph.starts[i], g.graph.starts[i + 1]
    for e in range(first + offset, end + offset):
        c = labels[g.graph.other[e if e < end else e - end + first]]
        if c != labels[i] and g.is_open[c]:
            return c
    return -1


@inline
def _is_outside(s: State, q: int, c: int, amount: float) -> int:
    t = s.lagrangian
    return int(not t.bounds.low[q, c] <= t.sums[q, c] + amount <= t.bounds.high[q, c])


@inline
def _tracked(s: State, g: Border, i: int, b: int) -> tuple[float, float, int]:
    """What the tracked bounds add to a move's penalty and to its objective, and to the number that are violated."""
    t, penalty, price, violated = s.lagrangian, 0.0, 0.0, 0
    if not len(t.starts):
        return penalty, price, violated
    for e in range(t.starts[i], t.starts[i + 1]):
        q = t.constraint[e]
        for c, amount in ((s.partition.labels[i], -t.coefficient[e]), (b, t.coefficient[e])):
            if g.is_tracked[q, c]:
                penalty += rise(t, q, c, amount, True)
                price += amount * t.duals.multiplier[q, c]
                violated += _is_outside(s, q, c, amount) - _is_outside(s, q, c, 0.0)
    return penalty, price, violated


@spliced
def _take(s: State, g: Border, length: int, i: int, b: int, most: int) -> int:
    """Move item i to cluster b on trial, with all that it cuts off. Returns the trail's length, inverted if it cannot."""
    p, searches = s.partition, g.searches
    if not can_leave(p, i):
        return ~length
    groups = groups_around(g.graph, searches, p.labels, i, p.labels[i], most)
    p.work[0] += 40 + 20 * searches.counters[REACHED]
    if groups < 0:
        return ~length
    for place in range(-1, searches.counters[REACHED] if groups > 1 else 0):
        u = i if place < 0 else searches.reached[place]
        if place < 0 or is_cut_off(searches, u):
            objective, penalty = exact_delta(s, u, b)
            own, price, violated = _tracked(s, g, u, b)
            g.values[TRIAL] += objective + penalty
            g.values[TRIAL_ENERGY] += (objective - price) + (penalty - own)
            g.values[TRIAL_OTHER] += max(abs(penalty - own) - 1e-9 * abs(own), 0.0)
            g.counts[TRIAL_VIOLATED] += violated
            length = push(s, length, u, b)
    return length


@inline
def _record(s: State, g: Border) -> None:
    if not (g.counts[VIOLATED] or g.counts[IS_UNSURE]) and g.values[ENERGY] < g.values[LEAST]:
        for i in g.changed[: g.counts[CHANGED]]:
            g.best[i], g.is_changed[i] = s.partition.labels[i], False
        g.counts[CHANGED], g.values[LEAST] = 0, g.values[ENERGY]


@spliced
def _conclude(s: State, g: Border, length: int, threshold: float, step: Iteration) -> None:
    """Commit the trial if it is whole and costs less than the threshold, or else undo it."""
    is_kept = length > 0 and g.values[TRIAL] < threshold
    settle(s, length if length >= 0 else ~length, is_kept, step)
    if is_kept:
        for i in s.workspace.trail[:length]:
            if not g.is_changed[i]:
                g.is_changed[i], g.changed[g.counts[CHANGED]] = True, i
                g.counts[CHANGED] += 1
            _list(g, i)
            for e in range(g.graph.starts[i], g.graph.starts[i + 1]):
                if g.is_open[s.partition.labels[g.graph.other[e]]]:
                    _list(g, g.graph.other[e])
        s.partition.work[0] += 40 * length
        g.values[ENERGY] += g.values[TRIAL_ENERGY]
        g.counts[VIOLATED] += g.counts[TRIAL_VIOLATED]
        g.counts[IS_UNSURE] |= int(g.values[TRIAL_OTHER] > 0)
        _record(s, g)
    g.values[TRIAL] = g.values[TRIAL_ENERGY] = g.values[TRIAL_OTHER] = 0.0
    g.counts[TRIAL_VIOLATED] = 0


@inline
def _threshold(s: State, g: Border, temperature: float) -> float:
    return temperature * draw_exponential(s.partition, g.variates)


@spliced
def _propose(s: State, g: Border, temperature: float, step: Iteration) -> None:
    p, out = s.partition, s.deltas
    p.work[0] += _PROPOSAL_WORK
    place = draw_below(s.partition, g.counts[LISTED])
    i = g.listed[place]
    b = _across(s, g, i, draw_below(s.partition, g.graph.starts[i + 1] - g.graph.starts[i]))
    if b < 0:
        g.counts[LISTED] -= 1
        g.listed[place], g.is_listed[i] = g.listed[g.counts[LISTED]], False
        return
    threshold = _threshold(s, g, temperature)
    terms.evaluate(s, i, out.everywhere[b : b + 1], 0.0)
    g.samples[g.counts[SAMPLED] & (SAMPLES - 1)] = out.objective[b]
    g.counts[SAMPLED] += 1
    if out.total[b] < threshold:
        most, bits = _SEARCHED, draw(p) >> 8 | 1 << 16
        while not bits & 3:
            most, bits = 4 * most, bits >> 2
        _conclude(s, g, _take(s, g, 0, i, b, most), threshold, step)


@spliced
def _is_barred(s: State, g: Border, i: int, b: int) -> bool:
    """Whether any rule but a tracked bound is against item i's joining cluster b."""
    out = s.deltas
    leaving = terms.evaluate(s, i, out.everywhere[b : b + 1], 0.0)
    own = _tracked(s, g, i, b)[0]
    room = own + 1e-9 * (abs(own) + abs(leaving)) - (out.penalty[b] + leaving)
    return room < 0 or terms.remaining_delta(s, i, b, room + 1e-9 * s.workspace.margin) > room


@inline
def _start_search(t: Searches, i: int) -> None:
    t.counters[STAMP] += len(t.cursor)
    t.mark[i], t.following[i], t.reached[0] = t.counters[STAMP], -1, i


@spliced
def _find_path(s: State, g: Border, count: int, b: int, care: int) -> int:
    """Breadth first from the `count` items reached, to another in cluster b. Returns the length of `path`, from b's end.

    With some `care` it goes round the seekers, and with the most also round the items that are barred from b.
    """
    labels, t = s.partition.labels, g.searches
    stamp, done, end, sources = t.counters[STAMP], 0, -1, count
    while done < count < sources + _BRIDGE_NODES and end < 0:
        u, done = t.reached[done], done + 1
        if care == _MOST_CARE and done > sources and _is_barred(s, g, u, b):
            continue
        first, degree = g.graph.starts[u], g.graph.starts[u + 1] - g.graph.starts[u]
        offset = draw_below(s.partition, degree)
        for e in range(offset, offset + degree):
            w = g.graph.other[first + (e if e < degree else e - degree)]
            if t.mark[w] < stamp and labels[w] == b:
                end = u
            elif t.mark[w] < stamp and g.is_open[labels[w]] and not (care and g.is_seeker[w]):
                t.mark[w], t.following[w], t.reached[count] = stamp, u, w
                count += 1
    s.partition.work[0] += 100 * done
    count = 0
    while end >= 0:
        g.path[count], end, count = end, t.following[end], count + 1
    return count


@spliced
def _take_path(s: State, g: Border, count: int, b: int) -> int:
    """As `_take`."""
    length = 0
    for u in g.path[:count]:
        if length >= 0 and s.partition.labels[u] != b:
            length = _take(s, g, length, u, b, _BRIDGE_NODES // 10)
    return length


@spliced
def _bridge(s: State, g: Border, temperature: float, step: Iteration) -> None:
    """For one seeker, to a cluster where it would lower the penalties."""
    p, out = s.partition, s.deltas
    i, b, lowest = g.seekers[draw_below(s.partition, len(g.seekers))], -1, 0.0
    p.work[0] += _PROPOSAL_WORK
    if not g.is_open[p.labels[i]]:
        return
    leaving = terms.evaluate(s, i, out.everywhere[:], 0.0)
    for c in range(len(g.is_open)):
        if (
            g.is_open[c]
            and out.total[c] < lowest
            and out.penalty[c] + leaving < 0
            and draw_below(s.partition, 4)
        ):
            b, lowest = c, out.total[c]
    if b >= 0 and lowest + terms.remaining_delta(s, i, b, -lowest) < 0:
        _start_search(g.searches, i)
        length = _take_path(s, g, _find_path(s, g, 1, b, draw_below(s.partition, _MOST_CARE + 1)), b)
        _conclude(s, g, length, _threshold(s, g, temperature), step)


@spliced
def _give_away(s: State, g: Border, count: int, c: int) -> int:
    """The items reached, on trial. Returns the trail's length."""
    for length in range(count):
        objective, penalty = exact_delta(s, g.searches.reached[length], c)
        g.values[TRIAL] += objective + penalty
        push(s, length, g.searches.reached[length], c)
    return count


@kernel
def reconnect(box: Box, border: Box, i: int, most: int, steps: np.ndarray) -> None:
    """Item i's piece goes to an adjacent cluster, or gets a bridge to another piece of its own, whichever costs least.

    It stays as it is if it has over `most` items, or is its whole cluster.
    """
    s, g, step = borrowed(box), borrowed(border), steps[0]
    labels, t, is_adjacent = s.partition.labels, g.searches, s.deltas.is_listed
    own, done, count, found, adjacent = labels[i], 0, 1, 0, s.deltas.candidates
    _start_search(t, i)
    while done < count <= most:
        u, done = t.reached[done], done + 1
        for w in g.graph.other[g.graph.starts[u] : g.graph.starts[u + 1]]:
            if labels[w] == own and t.mark[w] < t.counters[STAMP]:
                t.mark[w], t.following[w], t.reached[count] = t.counters[STAMP], -1, w
                count += 1
            elif labels[w] != own:
                found = propose(s.deltas, found, labels[w])
    for c in adjacent[:found]:
        is_adjacent[c] = False
    if done < count or count == s.partition.sizes[own] or not found:
        return
    best, least = own, math.inf
    for place in range(found):
        length = _give_away(s, g, count, signed(adjacent[place]))
        if g.values[TRIAL] < least:
            best, least = signed(adjacent[place]), g.values[TRIAL]
        _conclude(s, g, length, -math.inf, step)
    # A bridge has a cost of its own, so it cannot beat a gain.
    steps_taken = _find_path(s, g, count, own, _MOST_CARE) if least > 0 else 0
    for place in range(count):  # The tests of connectivity use the same buffers.
        g.changed[place] = t.reached[place]
    length = _take_path(s, g, steps_taken, own)
    is_bridged = length > 0 and g.values[TRIAL] < least
    settle(s, length if length >= 0 else ~length, is_bridged, step)
    if not is_bridged:
        for place in range(count):
            t.reached[place] = g.changed[place]
        settle(s, _give_away(s, g, count, best), True, step)
    _conclude(s, g, 0, -math.inf, step)


@inline
def _adapt(s: State, g: Border, growth: float, decay: float, pricing: float) -> float:
    """The tracked bounds' weights and multipliers. Returns their part of the violation."""
    t, violation, violated = s.lagrangian, 0.0, 0
    for q in range(len(g.opening)):
        for c in range(len(g.is_open)):
            if not g.is_tracked[q, c]:
                continue
            over, under = t.sums[q, c] - t.bounds.high[q, c], t.bounds.low[q, c] - t.sums[q, c]
            is_violated = max(over, under) > 0
            if is_violated:
                violation += (max(over, under) + t.bounds.step_over[q, c]) / t.unit[q]
                violated += 1
            if g.is_open[c]:
                least, most = _WEIGHT_RANGE[0] * g.opening[q], _WEIGHT_RANGE[1] * g.opening[q]
                weight = t.duals.parameter[q, c] * (1 + growth if is_violated else decay)
                t.duals.parameter[q, c] = weight = min(max(weight, least), most) if growth else weight
                above = g.lately[0, q, c] = g.lately[0, q, c] + growth * ((over > 0) - g.lately[0, q, c])
                below = g.lately[1, q, c] = g.lately[1, q, c] + growth * ((under > 0) - g.lately[1, q, c])
                t.duals.multiplier[q, c] = pricing * weight * (above - below) / (above + below + 0.05)
    g.counts[VIOLATED] = violated
    s.partition.work[0] += 4 * g.is_tracked.size
    return violation


@spliced
def _update(s: State, g: Border, step: Iteration, decay: float, pricing: float) -> float:
    """Between iterations. Returns the violation."""
    before = s.partition.work[0]
    violation = terms.update(s, step).violation
    g.counts[IS_UNSURE] = violation > _adapt(s, g, step.growth, decay, pricing) * (1 + 1e-9)
    t = s.lagrangian
    for q in range(len(g.opening)):  # A bound on a total has its sum in cluster 0, and no rows.
        if not g.is_tracked[q, 0] and t.bounds.price[q, 0] == math.inf:
            weight = t.duals.parameter[q, 0] * (1 + step.growth if _is_outside(s, q, 0, 0.0) else decay)
            t.duals.parameter[q, 0] = min(max(weight, _WEIGHT_RANGE[0] * g.opening[q]), 1e100)
    g.values[UPDATE_WORK] = s.partition.work[0] - before
    _record(s, g)
    return violation


@inline
def _begin(s: State, g: Border) -> None:
    labels = s.partition.labels
    g.counts[LISTED], g.counts[CHANGED], g.values[ENERGY], g.values[LEAST] = 0, 0, 0.0, math.inf
    for i in range(len(labels)):
        g.is_listed[i], g.is_changed[i], g.best[i] = False, False, labels[i]
        if g.is_open[labels[i]] and _across(s, g, i, 0) >= 0:
            _list(g, i)
    s.partition.work[0] += 8 * len(labels)


@kernel
def anneal(
    box: Box, border: Box, cooling: Cooling, steps: np.ndarray, is_new: bool, most_work: float
) -> bool:
    """Go on with a schedule until `most_work`, and say if it has ended. `steps` has one record, for this to fill in."""
    s, g, step = borrowed(box), borrowed(border), steps[0]
    p, span = s.partition, cooling.end - cooling.begin
    if is_new:
        _begin(s, g)
        step.growth, step.pair_growth = 0.0, 0.0
        _update(s, g, step, 1.0, cooling.pricing)
    while g.counts[LISTED] and p.work[0] < cooling.end:
        if cooling.stops_if_feasible and g.values[LEAST] < math.inf:
            break
        if p.work[0] > most_work:
            return False
        began, left = p.work[0], g.counts[LISTED] + _LEAST_PROPOSALS
        done = min(max((began - cooling.begin) / span, 0.0), 1.0)
        temperature = cooling.first_temperature ** (1 - done) * cooling.last_temperature**done
        while g.counts[LISTED] and (left > 0 or p.work[0] < began + 3 * g.values[UPDATE_WORK]):
            _propose(s, g, temperature, step)
            left -= 1
            if p.work[0] > began + span / 8:
                break
        odds = cooling.first_odds ** (1 - done) * cooling.last_odds**done
        growth = cooling.whole_growth * (p.work[0] - began) / span
        step.growth = step.pair_growth = min(max(growth, cooling.least_growth), cooling.most_growth)
        if _update(s, g, step, (1 + step.growth) ** -odds, cooling.pricing * (1 - done)):
            limit = p.work[0] + cooling.bridge_share * (p.work[0] - began)
            for _ in range(2 * len(g.seekers)):
                if p.work[0] < limit:
                    _bridge(s, g, temperature, step)
    return True
