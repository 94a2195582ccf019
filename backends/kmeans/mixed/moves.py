"""Kernels that move items: one at a time, and in chains where one ejects the next."""

import math

from knowclust.backends.kmeans.mixed import widths
from knowclust.backends.kmeans.mixed.bundle import inner
from knowclust.backends.kmeans.mixed.costs import draw, formula_miss, formula_of, hold, joining, weigh
from knowclust.backends.kmeans.mixed.state import EACH, State
from knowclust.support.arrays import Floats

PARTNERS = 48  # How many items of a cluster are tried as the next link of a chain.
_SHORT_DRAG = 12  # How many items may move as one, only to lower the cost.
_SCANNED = 400  # How many of a large cluster are looked through to find those.


@inner
def least(values: Floats, lo: int, hi: int) -> int:
    """The first place of the least value, in two passes that both vectorise."""
    lowest, place = math.inf, hi - 1
    for c in range(lo, hi):
        lowest = min(lowest, values[c])
    for c in range(lo, hi):
        place = min(place, c if values[c] == lowest else hi)
    return place


@inner
def _cheapest(s: State, i: int, lo: int, hi: int, bound: float) -> int:
    """After `weigh`: the cluster that is cheapest to move to, with its cost in `found`; -1 if none is under `bound`."""
    best = -1
    while True:
        c = least(s.total, lo, hi)
        s.work += 5 + 0.2 * (hi - lo)
        if s.total[c] >= bound:
            s.found = bound
            return best
        cost = s.total[c] + (joining(s, i, c, bound - s.total[c]) if s.formulas else 0.0)
        if cost < bound:
            best, bound = c, cost
        if cost <= s.total[c]:
            s.found = bound
            return best
        s.total[c] = math.inf


@inner
def move(s: State, i: int, b: int) -> None:
    k, a, mass = s.k, s.labels[i], s.masses[i]
    hold(s, i)
    s.mass[a], s.mass[b] = max(s.mass[a] - mass, 1e-13 * mass), s.mass[b] + mass
    out, into = mass / s.mass[a], mass / s.mass[b]
    for j in range(s.d):
        s.centres[j * k + a] += out * (s.centres[j * k + a] - s.x[j])
        s.centres[j * k + b] += into * (s.x[j] - s.centres[j * k + b])
    before, after = s.before[i], s.after[i]
    if before >= 0:
        s.after[before] = after
    else:
        s.head[a] = after
    if after >= 0:
        s.before[after] = before
    s.before[i], s.after[i], s.before[s.head[b]] = -1, s.head[b], i
    s.head[b], s.labels[i] = i, b
    s.count[a] -= 1
    s.count[b] += 1
    for e in range(s.brought_starts[i], s.brought_starts[i + 1]):
        at = s.load_at[s.brought[e]]
        if at >= 0:
            s.load[at + a] -= s.amount[e]
            s.load[at + b] += s.amount[e]
    for e in range(s.ballot_starts[i], s.ballot_starts[i + 1]):
        c = s.labels[s.ballot_other[e]]
        s.ayes[s.ballot[e]] += (2 * s.ballot_same[e] - 1) * ((c == b) - (c == a))
    for w in range(s.watched):
        widths.leave(s, w, i, a)
        widths.enter(s, w, i, b, 1)
    for place in range(2 * (s.formula_starts[i + 1] - s.formula_starts[i] + s.common)):
        f, c = formula_of(s, i, place >> 1), a if place & 1 else b
        if s.scope[f] == EACH or s.scope[f] == c:
            s.miss[s.seat[f] + (c if s.scope[f] == EACH else 0)] = formula_miss(s, f, c, 0)
    s.work += 40 + 3 * s.d + 4 * (s.ballot_starts[i + 1] - s.ballot_starts[i])


@inner
def commit(s: State, i: int, a: int) -> None:
    """Item i has left cluster a for good: wake whatever that concerns."""
    b = s.labels[i]
    s.moves += 1
    s.stirred[a] = s.stirred[b] = 1
    s.wake_at[i], s.reluctance[i] = -math.inf, 0.0
    if s.touchy:
        s.alarm[a] = s.alarm[b] = s.round + 1
    for e in range(s.ballot_starts[i], s.ballot_starts[i + 1]):
        s.wake_at[s.ballot_other[e]] = -math.inf
    for e in range(s.clique_starts[i], s.clique_starts[i + 1]):
        for m in range(s.mate_starts[s.clique[e]], s.mate_starts[s.clique[e] + 1]):
            s.wake_at[s.mate[m]] = -math.inf


@inner
def unwind(s: State, length: int, kept: bool) -> None:
    """Commit the moves in `trail`, or take them back."""
    for link in range(length - 1, -1, -1):
        if kept:
            commit(s, s.trail[2 * link], s.trail[2 * link + 1])
        else:
            move(s, s.trail[2 * link], s.trail[2 * link + 1])


@inner
def _find_partners(s: State, i: int, b: int, source: int, credit: float) -> int:
    """List the items that might leave cluster b for less than `credit` if item i joins. Returns how many."""
    count, small = 0, s.count[b] <= PARTNERS
    if not small:
        for e in range(s.clique_starts[i], s.clique_starts[i + 1]):
            for m in range(s.mate_starts[s.clique[e]], s.mate_starts[s.clique[e] + 1]):
                s.partners[count] = s.mate[m]
                count += count < PARTNERS and s.labels[s.mate[m]] == b
        for e in range(s.ballot_starts[i], s.ballot_starts[i + 1]):
            s.partners[count] = s.ballot_other[e]
            count += count < PARTNERS and s.labels[s.ballot_other[e]] == b and not s.ballot_same[e]
        if count:
            return count if count > 1 or s.reluctance[s.partners[0]] < credit else 0
    other, scanned = s.head[b], 0
    while other >= 0 and count < PARTNERS and scanned < _SCANNED:
        if s.thorough or s.reluctance[other] < credit:
            s.partners[count] = other
            count += small or (s.restless[other] != 0 if s.restless[i] else s.rival[other] == source)
        other, scanned = s.after[other], scanned + 1
    s.work += 3 * scanned
    return count


@inner
def _chain(s: State, i: int, b: int, cost: float, credit: float, slack: float) -> None:
    """Move item i to cluster b at this cost, and eject items until that has paid; or else undo it all.

    The steps that do not end the chain may cost `credit` between them.
    """
    source, length, paid = s.labels[i], 0, False
    while not paid and i >= 0:
        paid = cost < -slack
        partners = 0 if paid else _find_partners(s, i, b, source, credit)
        if not (paid or partners):
            break
        s.trail[2 * length], s.trail[2 * length + 1] = i, s.labels[i]
        move(s, i, b)
        length += 1
        slack = max(slack, 1e-12 * cost)
        lo, hi = (source, source + 1) if length == s.depth and s.depth > 1 else (0, s.k)
        # Going back to the source ends the chain, so it has to pay at once. Any other step need not.
        best, i = credit if length < s.depth else -slack - cost, -1
        for p in range(partners):
            other, fresh = s.partners[p], True
            for link in range(length):
                fresh &= s.trail[2 * link] != other
            if fresh:
                weigh(s, other, lo, hi)
                best_back = min(best, -slack - cost)
                if s.total[source] < best_back:
                    back = s.total[source] + joining(s, other, source, best_back - s.total[source])
                    if back < best_back:
                        best, i, b = back, other, source
                s.total[source] = math.inf
                c = _cheapest(s, other, lo, hi, best)
                if c >= 0:
                    best, i, b = s.found, other, c
        if i >= 0:
            cost, credit = cost + best, credit - max(best, 0.0)
            slack = -math.inf if length >= s.depth or b == source else slack  # Whatever the rounding.
    unwind(s, length, paid)
    s.gain -= cost if paid else 0.0


@inner
def is_broken(s: State, vote: int) -> bool:
    return s.ayes[vote] < s.quorum[vote] and s.price[s.vote_seat + vote] == math.inf


@inner
def drag(s: State, i: int, b: int, most: int, bound: float) -> bool:
    """Move item i to cluster b, with whatever a hard vote then needs beside it, and so on for up to `most` items.

    It is undone unless it costs less than `bound`, and either pays or leaves the rules the better for it.
    """
    length, link, e, cost, toll = 0, 0, s.ballot_starts[i], 0.0, 0.0
    while i >= 0 and length < most and s.count[s.labels[i]] > 1:
        toll += weigh(s, i, b, b + 1)
        cost, toll = cost + s.cost[b], toll + s.cost[s.k + b] + joining(s, i, b, math.inf)
        s.trail[2 * length], s.trail[2 * length + 1] = i, s.labels[i]
        move(s, i, b)
        length, i = length + 1, -1
        while i < 0 and link < length:
            if e == s.ballot_starts[s.trail[2 * link] + 1]:
                link += 1
                e = s.ballot_starts[s.trail[2 * link]] if link < length else e
                continue
            if s.ballot_same[e] and s.labels[s.ballot_other[e]] != b and is_broken(s, s.ballot[e]):
                i = s.ballot_other[e]
            e += 1
    cost += toll
    kept = i < 0 and cost < bound and min(cost, toll) < 0
    unwind(s, length, kept)
    s.gain -= cost if kept else 0.0
    return kept


@inner
def sweep(s: State, work: float) -> None:
    """Give each item that is awake its best move."""
    n, k, cursor, i = s.n, s.k, s.cursor, s.item
    step, now, a = s.step, 0 if s.everyone else s.round, 0
    ahead = min(1.0, 2 / math.sqrt(s.d))  # In many dimensions most drift is sideways.
    while cursor < n and s.work < work:
        awake = False
        while cursor < n and not awake:
            cursor, i = cursor + 1, i + step if i + step < n else i + step - n
            a, rival = s.labels[i], s.rival[i]
            awake = (
                (s.drift[a] + s.drift[rival] >= s.wake_at[i]) | (s.alarm[a] >= now) | (s.alarm[rival] >= now)
            )
        if not awake or s.count[a] == 1:
            continue
        leaving = weigh(s, i, 0, k)
        own, mass = s.found, s.masses[i]
        slack = 1e-10 * mass * (own + 1e-6 * s.radius * s.radius) + 1e-13 * abs(leaving) + s.least_gain
        s.rival[i] = rival = least(s.cost, 0, k)
        s.reluctance[i] = s.cost[rival] + min(leaving, 0.0)
        b = _cheapest(s, i, 0, k, -slack)
        cost, credit = s.found, 0.0
        margin = abs(s.cost[rival]) / mass
        margin /= ahead * 2 * math.sqrt(own + margin) + 1e-300
        s.wake_at[i] = -math.inf if s.restless[i] else s.drift[a] + s.drift[rival] + margin
        paired = s.clique_starts[i + 1] + s.ballot_starts[i + 1] > s.clique_starts[i] + s.ballot_starts[i]
        rationed, before = b < 0 and not (paired or s.restless[i]), s.work
        if b < 0 and s.depth and (s.chain_work > 0 or not rationed) and s.reluctance[i] < -slack:
            # The move that the objective wants; or, for an item under a toll, any that might lift it.
            b = (a + 1 + draw(s) % (k - 1)) % k
            b = b if leaving < 0 and s.cost[b] + leaving < 0 and draw(s) & 1 else rival
            cost = s.cost[b] + (s.cost[k + b] + leaving) + joining(s, i, b, math.inf)
            credit = -s.cost[b] - min(leaving, 0.0)
        if b >= 0:
            _chain(s, i, b, cost, credit, slack)
            s.chain_work -= s.work - before if rationed else 0.0
            if s.strict and s.labels[i] == a and s.tied[i]:
                drag(s, i, rival, _SHORT_DRAG, -slack - 1e-13 * s.wall)
    s.work += 2 * (cursor - s.cursor)
    s.cursor, s.item = cursor, i
