"""Moves of one item, and two compound moves: ejection chains (Glover) and Kempe chains.

A compound move is made on trial, item by item along a trail, and then committed or undone.
"""

import math

from knowclust.backends.search import terms
from knowclust.backends.search.partition import can_leave, propose
from knowclust.backends.search.schedule import Iteration
from knowclust.backends.search.terms import State
from knowclust.support.arrays import Floats, Ints
from knowclust.support.jit import inline, kernel, signed, spliced

_SCANNED = 400  # How many members of a large cluster are looked through for an item to eject.


@inline
def least(values: Floats, clusters: Ints) -> int:
    best, lowest = signed(clusters[0]), math.inf
    for c in clusters:
        best, lowest = (c, values[c]) if values[c] < lowest else (best, lowest)
    return best


@inline
def candidates(s: State, i: int, also: int, is_wide: bool) -> Ints:
    """The clusters worth pricing for item i: its shortlist, those that the terms propose, and one more."""
    out, shortlist, a = s.deltas, s.activity.shortlist, s.partition.labels[i]
    neighbours = s.activity.neighbours
    if not shortlist.shape[1] or (is_wide and not neighbours.shape[1]):
        return out.everywhere
    count, out.is_listed[a] = 0, True
    for c in shortlist[i]:
        count = propose(out, count, c)
    for place in range(neighbours.shape[1] if is_wide else 0):
        count = propose(out, count, neighbours[a, place])
    count = propose(out, count, also)
    count = terms.propose(s, i, count)
    for c in out.candidates[:count]:
        out.is_listed[c] = False
    out.is_listed[a] = False
    return out.candidates[:count] if count else out.everywhere


@spliced
def cheapest(s: State, i: int, clusters: Ints, bound: float) -> tuple[int, float]:
    """After `evaluate`: the best cluster to move to, and its exact delta. If none is under `bound`, -1 and that."""
    total, best = s.deltas.total, -1
    while True:
        c = least(total, clusters)
        if not total[c] < bound:
            return best, bound
        remaining = terms.remaining_delta(s, i, c, bound - total[c])
        if total[c] + remaining < bound:
            best, bound = c, total[c] + remaining
        if remaining <= 0:
            return best, bound
        total[c] = math.inf


@spliced
def exact_delta(s: State, i: int, c: int) -> tuple[float, float]:
    """What moving item i to another cluster c adds to the objective, and to the penalties."""
    out = s.deltas
    leaving = terms.evaluate(s, i, out.everywhere[c : c + 1], 0.0)
    return out.objective[c], out.penalty[c] + leaving + terms.remaining_delta(s, i, c, math.inf)


@kernel
def push(s: State, length: int, i: int, b: int) -> int:
    """Move item i to cluster b on trial, at the end of the trail. Returns the new length."""
    p, w = s.partition, s.workspace
    w.trail[length], w.sources[length], p.locked[i] = i, p.labels[i], True
    if p.labels[i] != b:
        terms.apply(s, i, b)
    return length + 1


@kernel
def settle(s: State, length: int, is_kept: bool, step: Iteration) -> None:
    """Commit the moves of the trail, or undo them."""
    p, w, active = s.partition, s.workspace, s.activity
    for place in range(length - 1, -1, -1):
        i, a = w.trail[place], w.sources[place]
        b, p.locked[i] = p.labels[i], False
        if a != b and not is_kept:
            terms.apply(s, i, a)
        elif a != b:
            terms.notify(s, i, a)
            active.reluctance[i], active.changed[a], active.changed[b] = 0.0, True, True
            if step.wakes_clusters:
                active.woken[a] = active.woken[b] = 2
            for slot in range(active.shortlist.shape[1]):
                active.shortlist[i, slot] = a if active.shortlist[i, slot] == b else active.shortlist[i, slot]


@inline
def _find_partners(s: State, i: int, b: int, source: int, credit: float, step: Iteration) -> int:
    """List the members of cluster b that might leave it for less than `credit`, if item i joins. Returns how many."""
    p, active, partners = s.partition, s.activity, s.workspace.partners
    is_small, other, count, scanned = p.sizes[b] <= len(partners), p.head[b], 0, 0
    while other >= 0 and count < len(partners) and scanned < _SCANNED:
        if (step.tries_all or active.reluctance[other] < credit) and not p.locked[other]:
            partners[count] = other
            count += is_small or (
                active.is_volatile[other] if active.is_volatile[i] else active.preferred[other] == source
            )
        other, scanned = p.successor[other], scanned + 1
    p.work[0] += 3 * scanned
    return count


@spliced
def ejection_chain(
    s: State, i: int, b: int, delta: float, credit: float, slack: float, step: Iteration
) -> float:
    """Move item i to cluster b at this delta, and eject one item after another until that has paid. Returns the gain.

    The item ejected is one in conflict with the newcomer, or else the cheapest. Steps that do not end the chain may
    cost `credit` between them.
    """
    p, active, out, partners = s.partition, s.activity, s.deltas, s.workspace.partners
    source, length = p.labels[i], 0
    while i >= 0 and delta >= -slack:
        count = _find_partners(s, i, b, source, credit, step) if step.chain_work else 0
        if not (count or active.degree[i]):
            break
        length, slack = push(s, length, i, b), max(slack, 1e-12 * delta)
        other = terms.conflict(s, i) if active.degree[i] else -1
        if other >= 0 and p.labels[other] == b:
            partners[0], count = other, int(step.tries_all or active.reluctance[other] < credit)
        is_last = length == step.ejections
        # A step back to the source ends the chain, as the last step does, so it has to pay at once.
        best, i = -slack - delta if is_last else credit, -1
        for other in partners[: count if p.sizes[b] > 1 else 0]:
            clusters = (
                out.everywhere[source : source + 1]
                if is_last and length > 1
                else candidates(s, other, source, False)
                if step.shortlist_looks
                else out.everywhere
            )
            terms.evaluate(s, other, clusters, step.temperature)
            closing = min(best, -slack - delta)
            if out.total[source] < closing:
                back = out.total[source] + terms.remaining_delta(
                    s, other, source, closing - out.total[source]
                )
                best, i, b = (back, other, source) if back < closing else (best, i, b)
            out.total[source] = math.inf
            c, best = cheapest(s, other, clusters, best)
            i, b = (other, c) if c >= 0 else (i, b)
        if i >= 0:
            delta, credit = delta + best, credit - max(best, 0.0)
            slack = -math.inf if is_last or b == source else slack  # Whatever the rounding.
    is_paid = i >= 0 and delta < -slack
    settle(s, push(s, length, i, b) if is_paid else length, is_paid, step)
    return -delta if is_paid else 0.0


@spliced
def kempe_chain(s: State, i: int, b: int, step: Iteration) -> float:
    """Move item i to cluster b, with all that this forces. Returns the gain.

    An item in conflict with one that has moved follows it if they are apart, and takes its old cluster if they are
    together. When relinking, it goes where the guide has it instead. The move is kept if it pays; or, in a repair, if it
    lowers the penalties and costs less than a weight may grow by.
    """
    p, w = s.partition, s.workspace
    length, scanned, objective, penalty, scale = 0, 0, 0.0, 0.0, 0.0
    while i >= 0 and length < step.kempe_length and can_leave(p, i) and p.labels[i] != b:
        change, charge = exact_delta(s, i, b)
        objective, penalty, scale = (
            objective + change,
            penalty + charge,
            scale + abs(change) + 1e-3 * abs(charge),
        )
        length, i = push(s, length, i, b), -1
        while i < 0 and scanned < length:
            i = terms.conflict(s, w.trail[scanned])
            scanned += i < 0
        if i >= 0:
            here = p.labels[w.trail[scanned]]
            b = w.guide[i] if step.relinks else w.sources[scanned] if p.labels[i] == here else here
    delta, slack = objective + penalty, 1e-11 * scale + 1e-15 * w.margin
    is_kept = i < 0 and (
        delta < -slack or (step.repairs_pairs and penalty < -slack and delta < step.most_growth)
    )
    # Part of a short guided chain may pay where all did not.
    if not is_kept and (not step.relinks or length > 8):
        for place in range(length):
            w.tried[w.trail[place]] = p.labels[w.trail[place]]
    settle(s, length, is_kept, step)
    return -delta if is_kept else 0.0
