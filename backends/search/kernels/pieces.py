"""Bounds on a cluster's number of pieces, as conditions of formulas.

What a move does to that number is found by interleaved breadth-first searches from the item's neighbours (Even and
Shiloach), which take time in the size of the smaller pieces. A *node* is a connected part of an item.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from knowclust.backends.search.layout import Layout, Profile
from knowclust.backends.search.partition import Partition
from knowclust.compiler.terms.pieces import Pieces
from knowclust.support.arrays import Ints, Sets
from knowclust.support.jit import inline, kernel
from knowclust.support.union_find import root_of

MUTABLE = ("searches", "side", "pieces")
STAMP, REACHED = 0, 1  # The places in `Searches.counters`.
_FINISHED = -1


class Graph(NamedTuple):
    starts: Ints
    other: Ints


class Searches(NamedTuple):
    """Buffers for one search from each of a node's neighbours. Those that have met make a *group*."""

    mark: Ints  # For each node: the stamp, plus the search that reached it;
    following: Ints  # and the next in that search's queue.
    reached: Ints  # All those nodes.
    cursor: Ints  # For each search: the ends of its queue, and its parent in a union-find forest.
    last: Ints
    parent: Ints
    running: Ints  # For each group: how many of its searches go on.
    counters: Ints

    @classmethod
    def blank(cls, graph: Graph) -> "Searches":
        degrees = np.diff(graph.starts)
        mark, following, reached = np.zeros((3, len(degrees)), np.int64)
        cursor, last, parent, running = np.zeros((4, degrees.max(initial=0) + 1), np.int64)
        return cls(mark, following, reached, cursor, last, parent, running, np.zeros(2, np.int64))


class PieceCounts(NamedTuple):
    high: np.ndarray  # For each entry, as in `Bounds`.
    target: np.ndarray
    step: np.ndarray
    weight: np.ndarray
    graph: Graph  # Of the nodes.
    searches: Searches
    node_starts: Ints  # For each item, its nodes.
    node: Ints
    side: Ints  # Each node's cluster.
    pieces: Ints  # Of each cluster.


def profile(term: Pieces, layout: Layout) -> Profile:
    return Profile(np.full(len(term), layout.row_count), np.ones(len(term), np.bool_), np.ones(len(term)))


def row_classes(term: Pieces) -> Iterator[Ints]:
    return iter(())


def build(term: Pieces, layout: Layout) -> PieceCounts:
    neighbours, nodes, bounds = Sets(), Sets(), term.bounds
    if len(term):
        node, item = term.graph[0].pieces(layout.items.of_row)
        neighbours = (
            term.graph[0].renamed(node, len(item)) if len(item) < len(node) else term.graph[0]
        ).neighbours
        nodes = Sets.grouping(item, len(layout.items))
    graph = Graph(neighbours.starts, neighbours.members)
    state = np.zeros(len(neighbours), np.int64), np.zeros(layout.k, np.int64)
    limits = bounds.high, bounds.target, bounds.step, term.weight
    return PieceCounts(*limits, graph, Searches.blank(graph), nodes.starts, nodes.members, *state)


@kernel
def groups_around(g: Graph, t: Searches, labels: Ints, v: int, c: int, most: int) -> int:
    """How many pieces of cluster c, without node v, are adjacent to v; or -1 if over `most` nodes are reached first.

    All but one of those pieces are searched to their ends.
    """
    t.counters[STAMP] += len(t.cursor)
    stamp, seeds = t.counters[STAMP], 0
    for e in range(g.starts[v], g.starts[v + 1]):
        u = g.other[e]
        if labels[u] == c:
            t.mark[u], t.following[u], t.reached[seeds] = stamp + seeds, -1, u
            t.cursor[seeds], t.last[seeds], t.parent[seeds], t.running[seeds] = u, u, seeds, 1
            seeds += 1
    groups, unfinished, count, turn = seeds, seeds, seeds, 0
    while unfinished > 1 and count - seeds <= most:
        turn = turn + 1 if turn + 1 < seeds else 0
        u = t.cursor[turn]
        if u < 0:
            continue
        own = root_of(t.parent, turn)
        for e in range(g.starts[u], g.starts[u + 1]):
            w = g.other[e]
            if labels[w] != c or w == v:
                continue
            if t.mark[w] < stamp:
                t.following[t.last[turn]] = w
                t.mark[w], t.following[w], t.last[turn], t.reached[count] = stamp + turn, -1, w, w
                count += 1
                continue
            root = root_of(t.parent, t.mark[w] - stamp)
            if root != own:
                t.parent[root] = own
                t.running[own] += t.running[root]
                groups, unfinished = groups - 1, unfinished - 1
        t.cursor[turn] = t.following[u]
        if t.cursor[turn] < 0:
            t.running[own] -= 1
            if t.running[own] == 0 and unfinished > 1:
                t.running[own], unfinished = _FINISHED, unfinished - 1
    t.counters[REACHED] = count
    return groups if unfinished <= 1 else -1


@inline
def is_cut_off(t: Searches, u: int) -> bool:
    """After `groups_around`, of a node that it reached: whether that is in a piece which was searched to its end."""
    return t.running[root_of(t.parent, t.mark[u] - t.counters[STAMP])] == _FINISHED


@kernel
def _change(t: PieceCounts, p: Partition, i: int, c: int, sign: int) -> int:
    """In cluster c's pieces, when item i joins it (1) or leaves it (-1)."""
    nodes, change = t.node[t.node_starts[i] : t.node_starts[i + 1]], 0
    own = t.side[nodes[0]]
    for v in nodes:
        groups = 0
        if sign > 0 and t.pieces[c] + change <= 1:  # Then there is just one piece to touch.
            for e in range(t.graph.starts[v], t.graph.starts[v + 1]):
                groups = max(groups, int(t.side[t.graph.other[e]] == c))
            p.work[0] += 12
        else:
            groups = groups_around(t.graph, t.searches, t.side, v, c, len(t.side))
            p.work[0] += 12 + 15 * t.searches.counters[REACHED]
        change += sign * (1 - groups)
        t.side[v] = c if sign > 0 else -1
    for v in nodes:
        t.side[v] = own
    return change


@inline
def violation(t: PieceCounts, p: Partition, entry: int, c: int, i: int, sign: int) -> float:
    count = t.pieces[c] + (_change(t, p, i, c, sign) if sign else 0)
    if count <= t.high[entry]:
        return 0.0
    return count - t.high[entry] if t.weight[entry] == math.inf else count - t.target[entry] + t.step[entry]


@inline
def apply(t: PieceCounts, p: Partition, i: int, a: int, b: int) -> None:
    t.pieces[a] += _change(t, p, i, a, -1)
    t.pieces[b] += _change(t, p, i, b, 1)
    for v in t.node[t.node_starts[i] : t.node_starts[i + 1]]:
        t.side[v] = b


@inline
def recompute(t: PieceCounts, p: Partition) -> None:
    """By union-find: each node is a piece, and each union makes one fewer."""
    parent = t.searches.following
    t.pieces.fill(0)
    for i in range(len(p.labels)):
        for v in t.node[t.node_starts[i] : t.node_starts[i + 1]]:
            t.side[v], parent[v] = p.labels[i], v
            t.pieces[p.labels[i]] += 1
    for v in range(len(t.side)):
        for e in range(t.graph.starts[v], t.graph.starts[v + 1]):
            u = t.graph.other[e]
            if u < v and t.side[u] == t.side[v]:
                one, other = root_of(parent, u), root_of(parent, v)
                parent[max(one, other)] = min(one, other)
                t.pieces[t.side[v]] -= one != other
    p.work[0] += 5 * len(t.graph.other)
