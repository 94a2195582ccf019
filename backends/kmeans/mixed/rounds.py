"""The kernel that plays rounds: relays and drags, a sweep, then an audit."""

import math

from knowclust.backends.kmeans.mixed.audit import audit
from knowclust.backends.kmeans.mixed.bundle import entry, inner
from knowclust.backends.kmeans.mixed.costs import draw, joining, weigh
from knowclust.backends.kmeans.mixed.moves import commit, drag, is_broken, least, move, sweep
from knowclust.backends.kmeans.mixed.state import State

_OVERTIME = 3e7  # The work by which a relay or a drag may outlast a call.
SHUFFLED_ITEMS = 30_000  # More are swept in order, for the cache's sake.


@inner
def _relay(s: State, t: int, start: int, surplus: bool, work: float) -> None:
    """Pass a row of a count on few rows along the cheapest path of clusters, until one has room or one to spare.

    Left to single moves, the fault would wander through the full clusters at a step a round.
    """
    k, first = s.k, t * s.k
    for c in range(k):
        s.path_cost[c], s.path_item[c], s.path_from[c] = math.inf, -1, -1
    s.muted, here, cost, end, bound = t, start, 0.0, -1, math.inf
    while cost < bound and s.work < work:
        s.path_cost[here], s.path_done[here] = math.inf, 1
        for e in range(s.carrier_starts[t], s.carrier_starts[t + 1]):
            i = s.carrier[e]
            a = s.labels[i]
            if s.count[a] == 1 or (a != here if surplus else s.path_done[a] != 0):
                continue
            lo, hi = (0, k) if surplus else (here, here + 1)
            weigh(s, i, lo, hi)
            for c in range(lo, hi):
                there = c if surplus else a
                enough = min(bound, s.path_cost[there]) - cost
                if not s.path_done[there] and max(s.total[c], 0.0) < enough:
                    step = max(s.total[c] + joining(s, i, c, enough - s.total[c]), 0.0)
                    if step < enough:
                        s.path_cost[there], s.path_item[there], s.path_from[there] = cost + step, i, here
                        load = s.load[first + there]
                        if load + 1 <= s.high[first + there] if surplus else load - 1 >= s.low[first + there]:
                            end, bound = there, cost + step
        here = least(s.path_cost, 0, k)
        cost = s.path_cost[here]
        s.work += k + s.carrier_starts[t + 1] - s.carrier_starts[t]
    s.muted = -1
    for c in range(k):
        s.path_done[c] = 0
    while end >= 0 and end != start:
        i, here = s.path_item[end], s.path_from[end]
        a = s.labels[i]
        move(s, i, end if surplus else here)
        commit(s, i, a)
        end = here


@inner
def _grant(s: State, vote: int, work: float) -> None:
    """Bring one pair of a broken vote together, by about the shortest drag.

    Left to single moves, one wish would be granted at the cost of others, and the fault would wander and branch.
    """
    most = 1
    while most < s.longest_drag:
        most = min(4 * most, s.longest_drag)
        for e in range(s.voter_starts[vote], s.voter_starts[vote + 1]):
            i, b = s.voter[e], s.labels[s.voter[e ^ 1]]
            if s.work > work or (s.labels[i] != b and drag(s, i, b, most, s.stride)):
                return


@inner
def _begin_round(s: State, work: float) -> None:
    s.moves, s.gain, s.item, s.step = 0, 0.0, draw(s) % s.n, 1
    s.chain_work = math.inf if s.touchy else 2e5 + 5 * min(s.n, 100_000)
    if s.n <= SHUFFLED_ITEMS:
        s.step = 1 + draw(s) % (s.n - 1)
        while math.gcd(s.step, s.n) > 1:
            s.step += 1
    for cell in range(s.limits * s.k if s.relaying else 0):
        t, load = cell // s.k, s.load[cell]
        relayed = s.carrier_starts[t + 1] > s.carrier_starts[t] and s.rate[cell] == math.inf
        if relayed and not s.low[cell] <= load <= s.high[cell] and s.work < work:
            _relay(s, t, cell % s.k, load > s.high[cell], work + _OVERTIME)
    first = draw(s) % s.votes if s.longest_drag else 0
    for turn in range(s.votes if s.longest_drag else 0):
        vote = first + turn if first + turn < s.votes else first + turn - s.votes
        if is_broken(s, vote) and s.work < work:
            _grant(s, vote, work + _OVERTIME)


@entry
def advance(s: State, work: float) -> None:
    """Play the rounds that are left, until `work` is reached. With `cursor` at n, a round is only its audit."""
    while s.rounds_left and (s.work < work or s.cursor == s.n):
        if s.cursor == 0:
            _begin_round(s, work)
        sweep(s, max(work, s.work + 1e4))
        if s.cursor == s.n:
            audit(s)
            s.cursor, s.rounds_left, s.temperature = 0, s.rounds_left - 1, s.temperature * s.cooling
