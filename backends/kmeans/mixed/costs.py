"""Kernels that say what it costs to move one item. Each adds to `cost` for the clusters from `lo` to `hi`.

Those that return a number return what leaving costs under hard and per-cluster rules, whichever cluster is joined.
"""

import math

from knowclust.backends.kmeans.mixed.bundle import inner
from knowclust.backends.kmeans.mixed.state import EACH, HARD_STEP, LOCAL, STRAIN_UNIT, State
from knowclust.backends.kmeans.mixed.widths import clash
from knowclust.compiler.formulas import ALL, ANY

NOISES = 4096
_SHUT = 1e100  # The cost of joining a hermit. A mere penalty would be paid once, and the cluster never emptied again.


@inner
def draw(s: State) -> int:
    """31 random bits."""
    s.random = (s.random * 25214903917 + 11) & 0xFFFFFFFFFFFF
    return s.random >> 17


@inner
def hold(s: State, i: int) -> None:
    """Take item i in hand."""
    if s.held != i:
        for e in range(s.brought_starts[max(s.held, 0)], s.brought_starts[s.held + 1]):
            s.brings[s.brought[e]] = 0.0
        for e in range(s.brought_starts[i], s.brought_starts[i + 1]):
            s.brings[s.brought[e]] = s.amount[e]
        for j in range(s.d):
            s.x[j] = s.narrow_points[i * s.d + j] if s.is_narrow else s.points[i * s.d + j]
        s.held = i


@inner
def _fold(s: State, first: int, end: int) -> float:
    """A tree's miss, from those of its leaves in `partial`."""
    for at in range(end - 1, first, -1):
        above, miss = s.parent[at] - first, s.partial[at - first]
        s.partial[above] = (
            s.partial[above] + miss if s.node[s.parent[at]] == ALL else min(s.partial[above], miss)
        )
    return s.partial[0]


@inner
def formula_miss(s: State, f: int, c: int, sign: int) -> float:
    """In cluster c, with the item in hand added (1), taken away (-1) or left alone (0)."""
    first, end, hard = s.node_starts[f], s.node_starts[f + 1], s.price[s.seat[f]] == math.inf
    for at in range(first, end):
        atom = s.node[at]
        miss = math.inf if atom == ANY else 0.0
        if atom >= 0 and s.atom_width[atom] < 0:
            value = 0.0
            for e in range(s.term_starts[atom], s.term_starts[atom + 1]):
                t = s.term[e]
                load = sign * s.brings[t]
                if s.load_at[t] >= 0:
                    load += s.load[s.load_at[t] + c]
                for h in range(s.holder_starts[t], s.holder_starts[t + 1]):
                    if s.labels[s.holder[h]] == c:
                        load += s.holder_amount[h]
                s.work += s.holder_starts[t + 1] - s.holder_starts[t]
                value += s.coefficient[e] * load
            excess = max(value - s.atom_high[atom], s.atom_low[atom] - value)
            if excess > 0 and hard:
                miss = excess * s.atom_unit[atom] + HARD_STEP
            elif excess > 0:
                miss = abs(value - s.atom_target[atom]) * s.atom_unit[atom] + s.atom_step[atom]
        elif atom >= 0 and s.watched:
            w = s.atom_width[atom]
            strain = s.strain[w * s.k + c]
            if sign > 0:
                strain += clash(s, w, s.held, c, 0)
            elif sign < 0:
                strain -= s.stress[w * s.n + s.held]
            if strain and hard:
                miss = strain / STRAIN_UNIT + HARD_STEP
            elif strain:
                miss = math.sqrt(strain) if s.guided else 1.0
        s.partial[at - first] = miss
    s.work += 6 * (end - first)
    return _fold(s, first, end)


@inner
def clause_miss(s: State, f: int, i: int, c: int) -> float:
    """Were item i in cluster c."""
    first, end = s.node_starts[f], s.node_starts[f + 1]
    for at in range(first, end):
        pair = s.node[at]
        miss = math.inf if pair == ANY else 0.0
        if pair >= 0:
            a, b = s.pair_a[pair], s.pair_b[pair]
            together = (c if a == i else s.labels[a]) == (c if b == i else s.labels[b])
            miss = 0.0 if together == (s.pair_same[pair] != 0) else 1.0
        s.partial[at - first] = miss
    s.work += 5 * (end - first)
    return _fold(s, first, end)


@inner
def formula_of(s: State, i: int, place: int) -> int:
    """Item i's own formulas from place 0, then the common ones, then -1."""
    beyond = s.formula_starts[i] + place - s.formula_starts[i + 1]
    if beyond < 0:
        return s.formula[s.formula_starts[i] + place]
    return s.formulas - s.common + beyond if beyond < s.common else -1


@inner
def _squares(s: State, i: int, lo: int, hi: int) -> None:
    """Start `cost` off with the exact change in the sum of squares, both centres moving."""
    k, a, mass, own = s.k, s.labels[i], s.masses[i], 0.0
    for c in range(lo, hi):
        s.cost[c] = s.cost[k + c] = 0.0
    for j in range(s.d):
        x = s.x[j]
        own += (x - s.centres[j * k + a]) * (x - s.centres[j * k + a])
        for c in range(lo, hi):
            s.cost[c] += (x - s.centres[j * k + c]) * (x - s.centres[j * k + c])
    s.found = own
    own *= mass * s.mass[a] / max(s.mass[a] - mass, 1e-13 * mass)
    for c in range(lo, hi):
        s.cost[c] = s.cost[c] * (mass * s.mass[c] / (s.mass[c] + mass)) - own
    s.work += 25 + 2 * s.d + (hi - lo) * (0.5 + 0.1 * s.d)


@inner
def _strict_cost(s: State, cell: int, load: float) -> float:
    over, under = load - s.high[cell], s.low[cell] - load
    step = (s.over[cell] if over > 0 else 0.0) + (s.under[cell] if under > 0 else 0.0)
    return s.stiffness[cell] * (max(max(over, under), 0.0) + step)


@inner
def _priced_cost(s: State, cell: int, load: float) -> float:
    shifted = load + s.shift[cell]
    excess = max(max(shifted - s.high[cell], s.low[cell] - shifted), 0.0)
    bent = min(excess, s.knee[cell])
    return s.stiffness[cell] * bent * (excess - 0.5 * bent)


@inner
def _limit(s: State, t: int, amount: float, a: int, lo: int, hi: int) -> float:
    k = s.k
    first, own = t * k, t * k + a
    s.work += 14 + 0.35 * (hi - lo)
    pull = amount * s.pull[own]
    for c in range(lo, hi):
        s.cost[c] += amount * s.pull[first + c] - pull
    if s.strict:  # The loop stands twice so that each vectorises.
        for c in range(lo, hi):
            load = s.load[first + c]
            s.cost[k + c] += (
                _strict_cost(s, first + c, load + amount)
                - _strict_cost(s, first + c, load)
                - amount * s.refund[first + c]
            )
        leaving = _strict_cost(s, own, s.load[own] - amount) - _strict_cost(s, own, s.load[own])
    else:
        for c in range(lo, hi):
            load = s.load[first + c]
            s.cost[k + c] += (
                _priced_cost(s, first + c, load + amount)
                - _priced_cost(s, first + c, load)
                - amount * s.refund[first + c]
            )
        leaving = _priced_cost(s, own, s.load[own] - amount) - _priced_cost(s, own, s.load[own])
    return leaving + amount * s.refund[own]


@inner
def count_spread(s: State, t: int) -> int:
    """Put into `total` how many rows of tally t each cluster holds, and return how many hold any."""
    for c in range(s.k):
        s.total[c] = s.load[s.load_at[t] + c] if s.load_at[t] >= 0 else 0.0
    for h in range(s.holder_starts[t], s.holder_starts[t + 1]):
        s.total[s.labels[s.holder[h]]] += s.holder_amount[h]
    used = 0
    for c in range(s.k):
        used += s.total[c] > 0
    s.work += 10 + 0.4 * s.k + 2 * (s.holder_starts[t + 1] - s.holder_starts[t])
    return used


@inner
def _spread(s: State, t: int, amount: float, a: int, lo: int, hi: int) -> float:
    """The exact miss is flat until a cluster's last row leaves, so rows outside the fullest clusters count instead."""
    which = t - (s.tallies - s.spreads)
    seat, most, used = s.spread_seat + which, s.spread_most[which], count_spread(s, t)
    s.total[a] -= amount
    used -= s.total[a] <= 0
    if used < most:
        return 0.0
    if s.guided or s.price[seat] == math.inf:
        cutoff, fuller = math.inf, 0  # Becomes the count in the last of the `most` fullest clusters.
        while fuller < most:
            below = 0.0
            for c in range(s.k):
                below = max(below, s.total[c] if s.total[c] < cutoff else 0.0)
            cutoff, fuller = below, 0
            for c in range(s.k):
                fuller += s.total[c] >= cutoff
        for c in range(lo, hi):
            s.cost[s.k + c] += s.weight[seat] * min(amount, max(cutoff - s.total[c], 0.0))
        return -s.weight[seat] * min(amount, max(cutoff - s.total[a], 0.0))
    more = s.weight[seat] * (1.0 if used > most else used + 1 - s.spread_target[which])
    for c in range(lo, hi):
        s.cost[s.k + c] += more if s.total[c] <= 0 else 0.0
    return -more if s.total[a] <= 0 else 0.0


@inner
def _formulas(s: State, i: int, lo: int, hi: int) -> float:
    """Leaving is exact. For joining only the most that it could mend is counted, and `joining` adds the rest."""
    a, leaving = s.labels[i], 0.0
    s.bearable = math.inf
    for place in range(s.formula_starts[i + 1] - s.formula_starts[i] + s.common):
        f = formula_of(s, i, place)
        scope, seat = s.scope[f], s.seat[f]
        own = seat + a if scope == EACH else seat
        if scope < 0 or scope == a:
            miss = formula_miss(s, f, a, 0) if scope == LOCAL else s.miss[own]
            if miss > 0 or s.eases[f]:
                leaving += s.weight[own] * (formula_miss(s, f, a, -1) - miss)
        if s.eases[f] and scope == EACH:
            for c in range(lo, hi):
                s.cost[s.k + c] -= s.weight[seat + c] * s.miss[seat + c]
        elif s.eases[f] and scope == LOCAL:
            for c in range(lo, hi):
                s.cost[s.k + c] -= s.weight[seat] * formula_miss(s, f, c, 0)
        elif s.eases[f]:
            s.cost[s.k + scope] -= s.weight[seat] * s.miss[seat]
    return leaving


@inner
def joining(s: State, i: int, c: int, enough: float) -> float:
    """What `weigh` left out of the cost of joining cluster c: never negative, and exact if under `enough`."""
    cost = 0.0
    for place in range(s.formula_starts[i + 1] - s.formula_starts[i] + s.common):
        f = formula_of(s, i, place)
        scope, seat = s.scope[f], s.seat[f] + (c if s.scope[f] == EACH else 0)
        if (scope < 0 or scope == c) and cost < enough:
            before = 0.0
            if not s.eases[f]:
                before = formula_miss(s, f, c, 0) if scope == LOCAL else s.miss[seat]
            plain = s.node_starts[f + 1] - s.node_starts[f] == 1 and s.price[seat] == math.inf
            s.bearable = STRAIN_UNIT * (enough - cost) / s.weight[seat] if plain else math.inf
            cost += s.weight[seat] * (formula_miss(s, f, c, 1) - before)
    return cost


@inner
def excuse_of(s: State, i: int) -> float:
    """What item i is let off while it has a cluster to itself."""
    weight = 0.0
    for e in range(s.excuse_starts[i], s.excuse_starts[i + 1]):
        weight += s.weight[s.vote_seat + s.votes - s.excuses + s.excuse[e]]
    return weight


@inner
def _votes(s: State, i: int, lo: int, hi: int) -> float:
    k, a, first, last = s.k, s.labels[i], s.ballot_starts[i], s.ballot_starts[i + 1]
    s.work += 12 * (last - first)
    hard_leaving = soft_leaving = 0.0
    while first < last:
        vote, end = s.ballot[first], first
        while end < last and s.ballot[end] == vote:  # `tally` gets how many more pairs hold in each cluster.
            s.tally[s.labels[s.ballot_other[end]]] += 2 * s.ballot_same[end] - 1
            end += 1
        short = s.quorum[vote] - s.ayes[vote] + s.tally[a]  # How many it lacks with the item elsewhere.
        weight, hard = s.weight[s.vote_seat + vote], s.price[s.vote_seat + vote] == math.inf
        elsewhere = weight if short > 0 else 0.0
        leaving = elsewhere - (weight if short > s.tally[a] else 0.0)
        hard_leaving += leaving if hard else 0.0
        soft_leaving += 0.0 if hard else leaving
        for e in range(first, end):
            c = s.labels[s.ballot_other[e]]
            s.cost[k + c if hard else c] += (weight if short > s.tally[c] else 0.0) - elsewhere
            s.tally[c] = 0.0
        first = end
    for c in range(lo, hi):
        s.cost[c] += soft_leaving
    if s.excuses:
        for c in range(lo, hi):
            if s.count[c] == 1:
                s.cost[k + c] += excuse_of(s, s.head[c])
                s.cost[c] += _SHUT * s.hermit[s.head[c]]
        if s.count[a] == 2:
            hard_leaving -= excuse_of(s, s.after[i] if s.head[a] == i else s.head[a])
    return hard_leaving


@inner
def _clause(s: State, f: int, i: int, lo: int, hi: int) -> None:
    weight, half = s.weight[s.seat[f]], s.k if s.price[s.seat[f]] == math.inf else 0
    now, elsewhere = clause_miss(s, f, i, s.labels[i]), clause_miss(s, f, i, s.k)
    for at in range(s.node_starts[f], s.node_starts[f + 1]):
        pair = s.node[at]
        if pair >= 0 and (s.pair_a[pair] == i or s.pair_b[pair] == i):
            s.tally[s.labels[s.pair_a[pair] + s.pair_b[pair] - i]] = 1.0
    for c in range(s.k):
        if lo <= c < hi:
            s.cost[half + c] += weight * ((clause_miss(s, f, i, c) if s.tally[c] else elsewhere) - now)
        s.tally[c] = 0.0


@inner
def weigh(s: State, i: int, lo: int, hi: int) -> float:
    """Fill `cost`, and `total` with a lower bound on each move's whole cost. Returns the toll on leaving.

    Leaves the item's squared distance to its centre in `found`.
    """
    k, a, leaving = s.k, s.labels[i], 0.0
    hold(s, i)
    _squares(s, i, lo, hi)
    for e in range(s.brought_starts[i], s.brought_starts[i + 1]):
        if s.brought[e] < s.limits:
            if s.brought[e] != s.muted:
                leaving += _limit(s, s.brought[e], s.amount[e], a, lo, hi)
        elif s.brought[e] >= s.tallies - s.spreads:
            leaving += _spread(s, s.brought[e], s.amount[e], a, lo, hi)
    if s.formulas:
        leaving += _formulas(s, i, lo, hi)
    if s.votes:
        leaving += _votes(s, i, lo, hi)
    for e in range(s.clique_starts[i], s.clique_starts[i + 1]):
        clique = s.clique[e]
        weight = s.weight[s.clique_seat + clique]
        s.work += 3 * (s.mate_starts[clique + 1] - s.mate_starts[clique])
        for m in range(s.mate_starts[clique], s.mate_starts[clique + 1]):
            c = s.labels[s.mate[m]]
            s.cost[k + c] += weight
            leaving -= weight if c == a and s.mate[m] != i else 0.0
    for e in range(s.clause_starts[i], s.clause_starts[i + 1]):
        _clause(s, s.formulas + s.clause[e], i, lo, hi)
    if s.temperature:  # With Gumbel noise, taking the least is a draw from the heat bath.
        first, temperature = draw(s) % NOISES, s.temperature
        own = s.noise[first + a]
        for c in range(lo, hi):
            s.cost[c] += temperature * (own - s.noise[first + c])
    for c in range(lo, hi):
        s.total[c] = s.cost[c] + (s.cost[k + c] + leaving)
    s.total[a] = s.cost[a] = math.inf
    return leaving
