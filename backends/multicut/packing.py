"""A lower bound by iterative cycle packing (Lange, Karrenbauer and Andres).

A cycle is *conflicted* if exactly one of its edges is negative, so that every clustering gets one of them wrong. Two
nodes that do not fit into one cluster count as the ends of a cannot-link. Weight is packed into such cycles greedily.
By complementary slackness, the bound meets a clustering's cost only if each has just one wrong edge, so no others are used.
"""

import math

import numpy as np

from knowclust.backends.multicut.graph import (
    SignedGraph,
    add_demands,
    clear_demands,
    member_lists,
    would_exceed,
)
from knowclust.support.arrays import Floats, Ints
from knowclust.support.jit import kernel

_CONFLICT = -1  # In place of an edge.


def packed_bounds(
    graph: SignedGraph, labels: Ints, component: Ints, most_work: float
) -> tuple[Floats, float]:
    """For each component, a bound on the cost of any clustering; and the work done."""
    wrong = np.flatnonzero((labels[graph.a] == labels[graph.b]) == (graph.weight < 0))
    packed = np.zeros(len(wrong))
    work = _pack(graph, labels, wrong, np.abs(graph.weight), packed, most_work)
    return np.bincount(component[graph.a[wrong]], packed, component.max() + 1).astype(
        np.float64
    ), work + 15 * len(graph.a)


@kernel
def _pack(g: SignedGraph, labels: Ints, wrong: Ints, left: Floats, packed: Floats, most_work: float) -> float:
    """For each wrong edge, shortest augmenting paths between its ends over the edges that are right."""
    n, work, search = len(labels), 0.0, 0
    head, successor = member_lists(labels)
    queue, parent, through = np.empty(n, np.int64), np.empty(n, np.int64), np.empty(n, np.int64)
    seen, marked, last_edge = np.zeros(n, np.int64), np.zeros(n, np.int64), np.empty(n, np.int64)
    load = np.zeros(len(g.capacity))
    for place in range(len(wrong)):
        first = wrong[place]
        source, target = g.a[first], g.b[first]
        home, away = labels[source], labels[target]
        for e in range(g.starts[target], g.starts[target + 1]):
            weight, c = g.weight[g.edge[e]], labels[g.other[e]]
            if (c == away and weight > 0) or (c == home and c != away and weight < 0):
                marked[g.other[e]], last_edge[g.other[e]] = place + 1, g.edge[e]
        while left[first] > 0 and work < most_work:
            search += 1
            queue[0], seen[source], front, end = source, search, 0, 1
            while front < end and seen[target] != search:
                i, front = queue[front], front + 1
                may_cross = labels[i] != away
                if may_cross and g.demand_starts[i] < g.demand_starts[i + 1]:
                    add_demands(g, i, load)
                    j = head[away]
                    while j >= 0:
                        if seen[j] != search and would_exceed(g, j, load):
                            queue[end], seen[j], parent[j], through[j], end = j, search, i, _CONFLICT, end + 1
                        j, work = successor[j], work + 5
                    clear_demands(g, i, load)
                for e in range(g.starts[i], g.starts[i] if seen[target] == search else g.starts[i + 1]):
                    j, edge, work = g.other[e], g.edge[e], work + 4
                    is_right = (
                        labels[j] == labels[i] if g.weight[edge] > 0 else may_cross and labels[j] == away
                    )
                    if is_right and seen[j] != search and left[edge] > 0:
                        queue[end], seen[j], parent[j], through[j], end = j, search, i, edge, end + 1
                        if marked[j] == place + 1 and left[last_edge[j]] > 0:
                            seen[target], parent[target], through[target] = search, j, last_edge[j]
                        if seen[target] == search:
                            break
            if seen[target] != search:
                break
            amount, i = left[first], target
            while i != source:
                amount, i = min(amount, math.inf if through[i] == _CONFLICT else left[through[i]]), parent[i]
            i = target
            while i != source:
                if through[i] != _CONFLICT:
                    left[through[i]] -= amount
                i = parent[i]
            left[first] -= amount
            packed[place] += amount
            work += 50
        work += 20 + 3 * (g.starts[target + 1] - g.starts[target])
        if work >= most_work:
            break
    return work
