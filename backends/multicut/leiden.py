"""The Leiden algorithm (Traag, Waltman and van Eck) on a signed graph, within capacities; and partition crossover."""

import numpy as np
from numpy.random import Generator

from knowclust.backends.multicut.graph import (
    SignedGraph,
    add_demands,
    clear_demands,
    components,
    member_lists,
    would_exceed,
)
from knowclust.support.arrays import Floats, Ints, no_ints, renumbered
from knowclust.support.jit import inline, kernel

_ROUNDING = 1e-12  # Of the sizes of the weights that a sum is made of.
_NOBODY, _SEVERAL = -1, -2


def leiden(graph: SignedGraph, labels: Ints, rng: Generator) -> tuple[Ints, float]:
    """Labels that cost no more than these, which are within the capacities; and the work done."""
    labels, node_of, work = renumbered(labels), np.arange(len(labels)), 0.0
    while True:
        count = graph.node_count
        parts = np.arange(count)
        work += _move_nodes(graph, labels, rng.permutation(count), no_ints())
        work += _move_nodes(graph, parts, rng.permutation(count), labels)
        work += 1e5 + 100 * count + 25 * len(graph.a)
        if (parts := renumbered(parts)).max() + 1 == count:
            return renumbered(labels)[node_of], work
        graph, node_of = graph.contracted(parts), parts[node_of]
        coarse = np.empty(graph.node_count, np.int64)
        coarse[parts] = labels
        labels = renumbered(coarse)


def crossover(graph: SignedGraph, own: Ints, other: Ints) -> Ints:
    """In each block of the finest partition that both refine, the clusters of whichever scores more there."""
    count = own.max() + 1
    block = components(count + other.max() + 1, own, count + other)[own]
    change = (other[graph.a] == other[graph.b]).astype(np.int8) - (own[graph.a] == own[graph.b])
    edges = np.flatnonzero(change)
    gains, places = change[edges] * graph.weight[edges], block[graph.a[edges]]
    is_better = np.bincount(places, gains - _ROUNDING * np.abs(gains), len(block)) > 0
    return renumbered(np.where(is_better[block], count + other, own))


def split_at_no_cost(graph: SignedGraph, labels: Ints, most_nodes: int) -> Ints:
    """No cluster is left whose positive edges do not connect it, nor a small one with any bisection that is free."""
    while True:
        labels = graph.connected_parts(labels)
        is_doubtful = (labels[graph.a] == labels[graph.b]) & (graph.weight < 0)
        sizes = np.bincount(labels)
        has_negative = np.bincount(labels[graph.a[is_doubtful]], minlength=len(sizes)) > 0
        if not _bisect(graph, labels, np.flatnonzero(has_negative & (sizes <= most_nodes)), most_nodes):
            return labels


@kernel
def _bisect(g: SignedGraph, labels: Ints, clusters: Ints, most_nodes: int) -> bool:
    """Split each cluster at a cut of no weight, if it has one. Cuts are listed in the order of a Gray code."""
    head, successor = member_lists(labels)
    nodes, place = np.empty(most_nodes, np.int64), np.empty(len(labels), np.int64)
    weights, side, has_split = np.empty((most_nodes, most_nodes)), np.empty(most_nodes), False
    for c in clusters:
        size, i, total, cut = 0, head[c], 0.0, 0.0
        while i >= 0:
            nodes[size], place[i], side[size], size, i = i, size, 1.0, size + 1, successor[i]
        for u in range(size):
            for v in range(size):
                weights[u, v] = 0.0
            for e in range(g.starts[nodes[u]], g.starts[nodes[u] + 1]):
                if labels[g.other[e]] == c:
                    weights[u, place[g.other[e]]] = g.weight[g.edge[e]]
                    total += abs(g.weight[g.edge[e]])
        for code in range(1, 1 << (size - 1)):
            u = 0
            while not code >> u & 1:
                u += 1
            for v in range(size):
                cut += weights[u, v] * side[u] * side[v]
            side[u] = -side[u]
            if cut <= _ROUNDING * total:
                for v in range(size):
                    labels[nodes[v]] += len(labels) * (side[v] < 0)
                has_split = True
                break
    return has_split


@inline
def _obstacle(
    g: SignedGraph, i: int, first: int, successor: Ints, load: Floats, own: Floats
) -> tuple[int, int]:
    """The one member of a cluster that cannot be with node i, or _NOBODY, or _SEVERAL; and the members seen."""
    found, j, seen = _NOBODY, first, 0
    add_demands(g, i, own)
    while j >= 0:
        if would_exceed(g, j, own):
            found = j if found == _NOBODY else _SEVERAL
        else:
            add_demands(g, j, load)
        j, seen = successor[j], seen + 1
    found = _SEVERAL if would_exceed(g, i, load) else found
    clear_demands(g, i, own)
    while first >= 0:
        clear_demands(g, first, load)
        first = successor[first]
    return found, seen


@kernel
def _move_nodes(g: SignedGraph, labels: Ints, queue: Ints, within: Ints) -> float:
    """Move nodes to their best clusters until none gains. A node may take the place of one that stands in its way.

    Given `within`, this is the refinement: each node that is still alone joins its best part of the same cluster.
    """
    n, refines = len(labels), len(within) > 0
    head, successor = member_lists(labels)
    predecessor, unused, touched = np.empty(n, np.int64), np.empty(n, np.int64), np.empty(n, np.int64)
    link, load, own = np.zeros(n), np.zeros(len(g.capacity)), np.zeros(len(g.capacity))
    is_idle, is_touched, spare, work = np.zeros(n, np.bool_), np.zeros(n, np.bool_), 0, 0.0
    for i in range(n):
        if successor[i] >= 0:
            predecessor[successor[i]] = i
        if head[i] < 0:
            unused[spare], spare = i, spare + 1
    front, waiting = 0, n
    while waiting:
        i, front, waiting = queue[front], front + 1 if front + 1 < n else 0, waiting - 1
        a, is_idle[i], count, size = labels[i], True, 0, 0.0
        is_alone = head[a] == i and successor[i] < 0
        if refines and not is_alone:
            continue
        for e in range(g.starts[i], g.starts[i + 1]):
            if not refines or within[g.other[e]] == within[i]:
                c, weight = labels[g.other[e]], g.weight[g.edge[e]]
                touched[count] = c
                count += not is_touched[c]
                link[c], is_touched[c], size = link[c] + weight, True, size + max(weight, 0.0)
        work += 60 + 5 * (g.starts[i + 1] - g.starts[i])
        # A node that nothing holds leaves, although that gains nothing.
        slack, b, ejected = _ROUNDING * size, a if is_alone or link[a] > _ROUNDING * size else -1, _NOBODY
        best = max(link[a], 0.0) + 2 * slack
        for c in touched[:count]:
            value, j = link[c], _NOBODY
            if value > best and not refines and g.demand_starts[i] < g.demand_starts[i + 1]:
                j, seen = _obstacle(g, i, head[c], successor, load, own)
                work += 12 * seen
                for e in range(g.starts[max(j, 0)], g.starts[j + 1] if j >= 0 else 0):
                    value -= g.weight[g.edge[e]] if labels[g.other[e]] == c or g.other[e] == i else 0.0
            if value > best and j != _SEVERAL:
                best, b, ejected = value, c, j
            link[c], is_touched[c] = 0.0, False
        for j, c in ((i, b), (ejected, -1)):
            if j < 0 or c == labels[j]:
                continue
            if c < 0:
                c, spare = unused[spare - 1], spare - 1
            a = labels[j]
            if head[a] == j:
                head[a] = successor[j]
            else:
                successor[predecessor[j]] = successor[j]
            if successor[j] >= 0:
                predecessor[successor[j]] = predecessor[j]
            if head[a] < 0:
                unused[spare], spare = a, spare + 1
            if head[c] >= 0:
                predecessor[head[c]] = j
            successor[j], head[c], labels[j] = head[c], j, c
            for e in range(g.starts[j], g.starts[j] if refines else g.starts[j + 1] + 1):
                is_neighbour = e < g.starts[j + 1]
                v = g.other[e] if is_neighbour else j
                if is_idle[v] and ((labels[v] == c) == (g.weight[g.edge[e]] < 0) if is_neighbour else j != i):
                    queue[(front + waiting) % n], is_idle[v], waiting = v, False, waiting + 1
            work += 3 * (g.starts[j + 1] - g.starts[j])
    return work
