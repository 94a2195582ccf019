"""Augmenting paths for counts of a few rows, found by Dijkstra's algorithm on the graph of clusters.

Left to single moves, a surplus would wander through the full clusters at one step an iteration.
"""

import math

from knowclust.backends.search import terms
from knowclust.backends.search.moves import least, push, settle
from knowclust.backends.search.schedule import Iteration
from knowclust.backends.search.terms import State
from knowclust.support.jit import spliced


@spliced
def _shortest_path(s: State, q: int, start: int, is_surplus: bool, most_work: float) -> int:
    """The nearest cluster that has room for a row of constraint q, or one to spare; or -1."""
    p, t, out, w = s.partition, s.lagrangian, s.deltas, s.workspace
    item, previous, is_settled, distance = w.path[0], w.path[1], w.path[2], w.path_costs[0]
    here, reached, end, bound = start, 0.0, -1, math.inf
    while reached < bound and p.work[0] < most_work:
        distance[here], is_settled[here] = math.inf, 1
        for i in t.carrier[t.carrier_starts[q] : t.carrier_starts[q + 1]]:
            a = p.labels[i]
            if p.sizes[a] == 1 or (a != here if is_surplus else is_settled[a] != 0):
                continue
            clusters = out.everywhere if is_surplus else out.everywhere[here : here + 1]
            terms.evaluate(s, i, clusters, 0.0)
            for c in range(len(out.everywhere)) if is_surplus else range(here, here + 1):
                there = c if is_surplus else a
                enough = min(bound, distance[there]) - reached
                if is_settled[there] or max(out.total[c], 0.0) >= enough:
                    continue
                length = max(out.total[c] + terms.remaining_delta(s, i, c, enough - out.total[c]), 0.0)
                if length < enough:
                    distance[there], item[there], previous[there] = reached + length, i, here
                    count = t.sums[q, there]
                    if (
                        count + 1 <= t.bounds.high[q, there]
                        if is_surplus
                        else count - 1 >= t.bounds.low[q, there]
                    ):
                        end, bound = there, reached + length
        here = least(distance, out.everywhere)
        reached = distance[here]
        p.work[0] += len(distance) + t.carrier_starts[q + 1] - t.carrier_starts[q]
    return end


@spliced
def augment(s: State, step: Iteration, most_work: float) -> None:
    """Pass one row along a path from or to each cluster that violates a hard count."""
    p, t, w = s.partition, s.lagrangian, s.workspace
    k, parameter, set_aside = len(p.sizes), t.duals.parameter, w.path_costs[1]
    for q in range(len(t.sums)):
        for start in range(k if t.carrier_starts[q + 1] > t.carrier_starts[q] else 0):
            is_surplus = t.sums[q, start] > t.bounds.high[q, start]
            is_violated = is_surplus or t.sums[q, start] < t.bounds.low[q, start]
            if not is_violated or t.bounds.price[q, start] < math.inf or p.work[0] > most_work:
                continue
            for c in range(k):  # Along the path the count itself does not change, so it is not priced.
                set_aside[c], parameter[q, c], w.path_costs[0, c], w.path[2, c] = (
                    parameter[q, c],
                    0.0,
                    math.inf,
                    0,
                )
            end, length = _shortest_path(s, q, start, is_surplus, most_work), 0
            for c in range(k):
                parameter[q, c] = set_aside[c]
            while end >= 0 and end != start:
                length = push(s, length, w.path[0, end], end if is_surplus else w.path[1, end])
                end = w.path[1, end]
            settle(s, length, True, step)
