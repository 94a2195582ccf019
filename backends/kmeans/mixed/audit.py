"""Kernels that look at a whole clustering: to set the state up, and to find what is broken and press harder on it."""

import math

from knowclust.backends.kmeans.mixed.bundle import entry, inner
from knowclust.backends.kmeans.mixed.costs import clause_miss, count_spread, formula_miss
from knowclust.backends.kmeans.mixed.state import EACH, HARD_STEP, LOCAL, State

_HEAVIEST = 1e150
_SHARED = 0.4
_MEMORY = 0.9
_MOST_SHIFT = 0.3  # Of a cluster's usual load. More would go on pulling once the rule held.


@entry
def recount(s: State) -> None:
    """Work out sums and lists from `labels`, free of the rounding that moves leave."""
    n, k, d = s.n, s.k, s.d
    for c in range(k):
        s.count[c], s.head[c], s.mass[c] = 0, -1, 0.0
    for at in range(k * d):
        s.sums[at] = 0.0
    for at in range(s.loads):
        s.load[at] = 0.0
    for vote in range(s.votes):
        s.ayes[vote] = 0
    for i in range(n):
        c, mass = s.labels[i], s.masses[i]
        s.before[i], s.after[i] = -1, s.head[c]
        if s.head[c] >= 0:
            s.before[s.head[c]] = i
        s.head[c] = i
        s.count[c] += 1
        s.mass[c] += mass
        for j in range(d):
            s.sums[c * d + j] += mass * (s.narrow_points[i * d + j] if s.is_narrow else s.points[i * d + j])
        for e in range(s.brought_starts[i], s.brought_starts[i + 1]):
            if s.load_at[s.brought[e]] >= 0:
                s.load[s.load_at[s.brought[e]] + c] += s.amount[e]
        for e in range(s.ballot_starts[i], s.ballot_starts[i + 1]):
            if s.ballot_other[e] < i:
                s.ayes[s.ballot[e]] += (s.labels[s.ballot_other[e]] == c) == (s.ballot_same[e] != 0)
    for c in range(k):
        for j in range(d):
            s.centres[j * k + c] = s.sums[c * d + j] = s.sums[c * d + j] / s.mass[c]
    s.work += n * (6 + 0.5 * d) + 2 * (s.brought_starts[n] + s.ballot_starts[n])


@inner
def _charge(s: State, seat: int, miss: float) -> bool:
    """Count one miss and adapt its weight. Returns whether a hard rule is broken."""
    if s.price[seat] < math.inf:
        s.soft += s.price[seat] * miss
        return False
    s.broken += miss
    weight = s.weight[seat]
    s.weight[seat] = min(weight + min(weight * s.growth, s.stride), _HEAVIEST) if miss else weight * s.decay
    return miss > 0


@inner
def _limits(s: State) -> None:
    for cell in range(s.limits * s.k):
        t, c = cell // s.k, cell % s.k
        load, low, high, hard = s.load[cell], s.low[cell], s.high[cell], s.rate[cell] == math.inf
        excess = load - high if load > high else min(load - low, 0.0)
        if 0 < abs(excess) <= s.leeway[cell]:
            load, excess = load - excess if s.pressing else load, 0.0
        if excess:
            miss = abs(excess) + (s.over[cell] if excess > 0 else s.under[cell])
            s.broken += miss / s.grain[t] if hard else 0.0
            s.soft += 0.0 if hard else miss * s.rate[cell]
            if hard:
                s.blame[c if excess > 0 else s.k + c] += 1
            if s.strict and hard:
                s.alarm[c] = s.round
        if s.growth:
            shifted, most = load + s.shift[cell], _MOST_SHIFT * s.grain[t] * max(s.crowd[t] - 1, 1.0)
            shift = shifted - min(max(shifted, low), high)
            if excess and abs(shift) < s.knee[cell]:
                s.unsettled += not hard
                stuck = excess * s.excess[cell] > 0.5 * s.excess[cell] * s.excess[cell] > 0
                # A limit that stiffens while many more pairs are broken stops the moves that would mend those.
                due = s.touchy or abs(excess) * s.k >= (s.broken_pairs - s.k) * s.grain[t]
                factor = (
                    1 + s.growth if due and (s.pressing or stuck) and s.stiffness[cell] < _HEAVIEST else 1.0
                )
            else:
                factor = 1.0 if excess else s.decay
            s.stiffness[cell] *= factor
            s.knee[cell] /= factor
            most = min(most, s.knee[cell])
            s.shift[cell] = min(max(shift / max(factor, 1.0), -most), most)
            s.excess[cell] = excess
            s.pull[cell] += s.smoothing * (s.stiffness[cell] * s.shift[cell] - s.pull[cell])
            if excess and s.pressing and s.touchy:
                s.alarm[c] = s.round
            shifted = load + s.shift[cell]
            price = min(max(shifted - min(max(shifted, low), high), -s.knee[cell]), s.knee[cell])
            price *= s.stiffness[cell]
            s.drift[c] += min(abs(price - s.seen_prices[cell]) * s.leverage[t] / (2 * s.radius), s.radius)
            s.seen_prices[cell] = price
    s.work += 12 * s.limits * s.k


@inner
def _local_miss(s: State, f: int) -> float:
    """Over all clusters, of which those that hold none of the formula's rows all miss alike."""
    miss, used = 0.0, 0
    for clearing in range(2):
        for at in range(s.node_starts[f], s.node_starts[f + 1]):
            atom = s.node[at]
            for e in range(
                s.term_starts[atom] if atom >= 0 else 0, s.term_starts[atom + 1] if atom >= 0 else 0
            ):
                for h in range(s.holder_starts[s.term[e]], s.holder_starts[s.term[e] + 1]):
                    c = s.labels[s.holder[h]]
                    if not clearing and not s.tally[c]:
                        miss, used = miss + formula_miss(s, f, c, 0), used + 1
                    s.tally[c] = 1 - clearing
    return miss + (s.k - used) * formula_miss(s, f, s.k, 0)


@inner
def _formulas(s: State) -> None:
    for f in range(s.formulas):
        scope = s.scope[f]
        if scope == LOCAL:
            _charge(s, s.seat[f], _local_miss(s, f))
            continue
        seats, broken = s.k if scope == EACH else 1, False
        for place in range(seats):
            seat, c = s.seat[f] + place, place if scope == EACH else scope
            if s.afresh:
                s.miss[seat] = formula_miss(s, f, c, 0)
            if _charge(s, seat, s.miss[seat]):
                s.alarm[c], broken = s.round, True
                s.blame[s.k * s.eases[f] + c] += 1
        # Every cluster learns a little, or a row that fits nowhere would visit each in turn.
        for seat in range(s.seat[f], s.seat[f] + (seats if broken else 0)):
            s.weight[seat] += min(s.weight[seat] * s.growth, s.stride) * _SHARED
        s.work += 3 * seats


@inner
def _pairs(s: State) -> None:
    for vote in range(s.votes):
        missed, place = s.ayes[vote] < s.quorum[vote], vote - (s.votes - s.excuses)
        if missed and place >= 0 and s.excused[place] >= 0:
            missed = s.count[s.labels[s.excused[place]]] > 1
        if _charge(s, s.vote_seat + vote, 1.0 if missed else 0.0):
            for e in range(s.voter_starts[vote], s.voter_starts[vote + 1]):
                s.wake_at[s.voter[e]] = -math.inf
    for clique in range(s.cliques):
        first, end, pairs = s.mate_starts[clique], s.mate_starts[clique + 1], 0.0
        for m in range(first, end):
            pairs += s.tally[s.labels[s.mate[m]]]
            s.tally[s.labels[s.mate[m]]] += 1
        broken = _charge(s, s.clique_seat + clique, pairs)
        for m in range(first, end):
            s.tally[s.labels[s.mate[m]]] = 0.0
            if broken:
                s.wake_at[s.mate[m]] = -math.inf
    for f in range(s.formulas, s.formulas + s.clauses):
        _charge(s, s.seat[f], clause_miss(s, f, s.n, s.k))
    s.work += 3 * s.votes + 5 * s.mate_starts[s.cliques]


@inner
def audit(s: State) -> None:
    """Begin a round: set `broken` and `soft`, raise what is broken by `growth`, and note how far clusters drifted."""
    s.round += 1
    s.broken = s.soft = 0.0
    s.unsettled = 0
    _limits(s)
    _formulas(s)
    before = s.broken
    _pairs(s)
    s.broken_pairs = s.broken - before
    for which in range(s.spreads):
        used, seat = count_spread(s, s.tallies - s.spreads + which), s.spread_seat + which
        miss = used - s.spread_target[which] + (HARD_STEP if s.price[seat] == math.inf else 0.0)
        _charge(s, seat, miss if used > s.spread_most[which] else 0.0)
    for c in range(s.k):
        square = 0.0
        for j in range(s.d):
            gap = s.centres[j * s.k + c] - s.seen_centres[j * s.k + c]
            s.seen_centres[j * s.k + c] = s.centres[j * s.k + c]
            square += gap * gap
        s.drift[c] += 0.0 if s.heedless else math.sqrt(square)
        s.blame[c] *= _MEMORY
        s.blame[s.k + c] *= _MEMORY
    s.work += s.k * (5 + s.d)
