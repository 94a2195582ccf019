"""The search's main loop. Each iteration offers every item that is awake its best move, and then updates the penalties."""

import math
from typing import NamedTuple

import numpy as np

from knowclust.backends.search import terms
from knowclust.backends.search.activity import SHORTAGE, SURPLUS, is_awake
from knowclust.backends.search.augmenting import augment
from knowclust.backends.search.kernels import sites
from knowclust.backends.search.moves import (
    candidates,
    cheapest,
    ejection_chain,
    kempe_chain,
    least,
    push,
    settle,
)
from knowclust.backends.search.partition import can_leave, draw
from knowclust.backends.search.schedule import Iteration
from knowclust.backends.search.terms import State
from knowclust.backends.search.weights import Totals
from knowclust.support.arrays import Ints
from knowclust.support.jit import inline, kernel, signed, spliced
from knowclust.support.reference import Box, borrowed

_VIOLATION_MEMORY = 0.9
_LATELY_VIOLATED = 0.7
# Multiplies the penalty against a cluster where an item would violate a formula, however much.
_BLOCKED = 2.0


class Progress(NamedTuple):
    """Where a schedule has got to, and what its last iteration has done."""

    iteration: int = 0
    position: int = 0  # How many items that iteration has passed,
    item: int = 0  # the last of them,
    stride: int = 1  # and how far it steps to the next.
    gain: float = 0.0
    moves: int = 0
    totals: Totals = Totals(0.0, 0.0, 0)


@spliced
def _renew_shortlist(s: State, i: int, clusters: Ints) -> None:
    """After a wide look. Penalties come and go, so they count for only so much."""
    out, w, active = s.deltas, s.workspace, s.activity
    shortlist, keys, last = active.shortlist[i], w.keys, len(w.keys) - 1
    for slot in range(len(keys)):
        keys[slot] = math.inf
    best = least(out.total, clusters)
    for c in clusters:
        key = -1e300 if c == best else out.objective[c] + min(out.penalty[c], w.shortlist_penalty)
        if key < keys[last] and terms.has_formulas(s):
            key += (
                _BLOCKED * w.shortlist_penalty * (terms.remaining_delta(s, i, signed(c), 1e-9 * w.margin) > 0)
            )
        if key < keys[last]:
            slot = last
            while slot and keys[slot - 1] > key:
                keys[slot], shortlist[slot], slot = keys[slot - 1], shortlist[slot - 1], slot - 1
            keys[slot], shortlist[slot] = key, c
    s.partition.work[0] += 60 + 2 * len(clusters)


@spliced
def _look(s: State, i: int, step: Iteration) -> tuple[Ints, float]:
    """Price item i's moves. Returns the clusters to choose from, and the penalty on leaving."""
    active, out = s.activity, s.deltas
    is_due = active.age[i] >= step.shortlist_looks
    clusters = candidates(s, i, s.partition.labels[i], is_due) if step.shortlist_looks else out.everywhere
    leaving = terms.evaluate(
        s, i, clusters, step.temperature if active.degree[i] >= step.least_degree else 0.0
    )
    if active.shortlist.shape[1]:
        active.age[i] = 0 if is_due else active.age[i] + 1
        if is_due:
            _renew_shortlist(s, i, clusters)
    return clusters, leaving


@inline
def _sleep(s: State, i: int, watched: int, delta: float) -> None:
    """Until the centres have drifted far enough to make up this delta."""
    active, t, a = s.activity, s.squares, s.partition.labels[i]
    weight, size = t.weights[i], abs(delta)
    sideways = max(0.25, len(t.point) / 16)  # In many dimensions most drift is sideways.
    margin = size * math.sqrt(sideways / (weight * (weight * s.deltas.squares[a] + size) + 1e-300))
    active.watched[i] = watched
    active.wake_at[i] = (
        -math.inf if active.is_volatile[i] else active.drift[a] + active.drift[watched] + margin
    )


@spliced
def _visit(s: State, i: int, step: Iteration) -> tuple[float, int]:
    """Make item i's best move; or, if the one that it would like is blocked, try an ejection chain.

    Returns the gain, and a cluster that is worth a Kempe chain or else -1.
    """
    p, active, out, w = s.partition, s.activity, s.deltas, s.workspace
    a, degree, weight = p.labels[i], active.degree[i], s.squares.weights[i]
    clusters, leaving = _look(s, i, step)
    preferred, wish, best, lowest = a, math.inf, a, math.inf
    for c in clusters:
        preferred, wish = (c, out.objective[c]) if out.objective[c] < wish else (preferred, wish)
        best, lowest = (c, out.total[c]) if out.total[c] < lowest else (best, lowest)
    active.preferred[i], active.reluctance[i] = preferred, wish + min(leaving, 0.0)
    slack = (
        1e-10 * weight * (out.squares[a] + 1e-6 * active.radius**2) + 1e-13 * abs(leaving) + 1e-24 * w.margin
    )
    if lowest < -slack:
        b, delta = cheapest(s, i, clusters, -slack) if terms.has_formulas(s) else (best, lowest)
        if b >= 0:
            settle(s, push(s, 0, i, b), True, step)
            return -delta, -1
    is_near = abs(lowest) < abs(wish)
    _sleep(s, i, best if is_near else preferred, lowest if is_near else wish)
    is_lately_violated = active.recent_violations[SURPLUS, a] + active.recent_violations[
        SHORTAGE, preferred
    ] > _LATELY_VIOLATED or (degree and leaving < 0)
    if not (step.ejections or step.kempe_length) or (step.focuses and not is_lately_violated):
        return 0.0, -1

    # Soft links may hold a whole group back from a nearer centre.
    nearest = least(out.squares, clusters) if wish >= 0 and step.kempe_length and degree else preferred
    is_drawn = wish < 0 or out.squares[nearest] < out.squares[a]
    gain, is_limited, before = 0.0, not (degree or active.is_volatile[i]), p.work[0]
    if step.ejections and active.reluctance[i] < -slack and (w.chain_work[0] > 0 or not is_limited):
        # Go where the objective would; or, for an item under a penalty, anywhere that might lift it.
        b = clusters[draw(p) % len(clusters)] if draw(p) & 64 else best
        b = b if b != a and leaving < 0 and out.objective[b] + leaving < 0 and draw(p) & 64 else preferred
        delta = out.objective[b] + (out.penalty[b] + leaving) + terms.remaining_delta(s, i, b, math.inf)
        gain = ejection_chain(s, i, b, delta, -out.objective[b] - min(leaving, 0.0), slack, step)
        w.chain_work[0] -= p.work[0] - before if is_limited else 0.0
    is_worthwhile = step.kempe_length and not step.repairs_pairs and degree and is_drawn and p.labels[i] == a
    return gain, nearest if is_worthwhile else -1


@spliced
def _forced_cluster(s: State, i: int, step: Iteration) -> int:
    """Where a Kempe chain is to take item i whatever its own deltas, or -1: to follow the guide, or to repair a pair.

    Left to single moves, a pair constraint would be met at the cost of others, and the violation would wander and branch.
    """
    p, active = s.partition, s.activity
    if step.relinks:
        return s.workspace.guide[i]
    other = terms.conflict(s, i) if step.repairs_pairs and active.degree[i] else -1
    return -1 if other < 0 else active.preferred[i] if p.labels[other] == p.labels[i] else p.labels[other]


@inline
def _next_due(s: State, position: int, i: int, stride: int, step: Iteration) -> tuple[int, int, bool]:
    """Step on to the next item that is to be looked at. Returns its position, the item, and whether there is one."""
    labels, active, count, is_due = s.partition.labels, s.activity, len(s.partition.labels), False
    relinks, least_degree = step.relinks, step.least_degree if step.wakes_all else math.inf
    while position < count and not is_due:
        position, i = position + 1, i + stride if i + stride < count else i + stride - count
        if relinks:
            is_due = s.workspace.guide[i] != labels[i]
        else:
            is_due = is_awake(active, i, labels[i]) or (
                least_degree < math.inf and active.degree[i] >= least_degree
            )
    return position, i, is_due


@spliced
def _begin(s: State, step: Iteration, most_work: float) -> tuple[int, int]:
    """Start an iteration. Returns an item and a stride that between them pass every item once."""
    p, w = s.partition, s.workspace
    count, stride = len(p.labels), 1
    if step.shuffles and count > 2:
        stride = 1 + draw(p) % (count - 1)
        while math.gcd(stride, count) > 1:
            stride += 1
    w.chain_work[0] = step.chain_work
    for i in range(count if step.kempe_length else 0):
        w.tried[i] = -1
    if step.augments:
        augment(s, step, most_work)
    return draw(p) % count, stride


@spliced
def _end(s: State, step: Iteration) -> Totals:
    active = s.activity
    for c in range(len(active.woken)):
        active.woken[c] = max(active.woken[c] - 1, 0)
        active.recent_violations[0, c] *= _VIOLATION_MEMORY
        active.recent_violations[1, c] *= _VIOLATION_MEMORY
    return terms.update(s, step)


@kernel
def boxed(state: State) -> Box:
    return Box(state)


@kernel
def iterate(box: Box, schedule: np.ndarray, progress: Progress, most_work: float) -> Progress:
    """Go on with a schedule until it ends or `most_work` is reached. From the last position, only the update is made."""
    s = borrowed(box)
    p, w = s.partition, s.workspace
    iteration, position, i, stride, gain, moves, totals = progress
    count = len(p.labels)
    while iteration < len(schedule):
        step = schedule[iteration]
        if position == 0:
            (i, stride), gain, moves = _begin(s, step, most_work), 0.0, 0
            p.work[0] += 1.5 * count
        while position < count:
            position, i, is_found = _next_due(s, position, i, stride, step)
            a = p.labels[i]
            if not (is_found and can_leave(p, i)):
                continue
            b = _forced_cluster(s, i, step)
            if b < 0:
                gained, b = _visit(s, i, step)
                gain += gained
            if b >= 0 and b != w.tried[i]:
                gain += kempe_chain(s, i, b, step)
            moves += p.labels[i] != a
            if p.work[0] > most_work:
                return Progress(iteration, position, i, stride, gain, moves, totals)
        totals, position = _end(s, step), 0
        is_done = step.stops_if_feasible and totals.violation == 0 and totals.unsettled == 0
        iteration = len(schedule) if is_done else iteration + 1
        if p.work[0] > most_work:
            break
    return Progress(iteration, position, i, stride, gain, moves, totals)


@kernel
def site_cost(box: Box) -> float:
    s = borrowed(box)
    return sites.total_cost(s.sites, s.partition)


@kernel
def recompute(box: Box, first: int, most_work: float) -> int:
    return terms.recompute(borrowed(box), first, most_work)
