"""Shortest paths from many sources, by Dijkstra's algorithm.

A search that reaches an earlier source takes over that one's distances and goes no further through it (Peng, Hu, Zhao
and others), so most searches among all pairs end after a few vertices.
"""

import heapq

import numpy as np

from knowclust.support.arrays import Floats, Ints, Sparse, offsets
from knowclust.support.jit import inline, kernel


def weighted_graph(n: int, a: Ints, b: Ints, lengths: Floats) -> Sparse:
    """Each vertex's neighbours along these undirected edges, with their lengths."""
    tails = np.r_[a, b]
    order = np.argsort(tails, kind="stable")
    starts = offsets(np.bincount(tails, minlength=n))
    return Sparse(starts, np.r_[b, a][order], np.r_[lengths, lengths][order].astype(np.float64))


def path_lengths(graph: Sparse, sources: Ints) -> Floats:
    """Sources by vertices. It is infinite where no path joins them."""
    lengths = np.full((len(sources), len(graph)), np.inf)
    search = _from_each.sized(len(sources) * (len(graph) ** 2 + 10 * len(graph.members)))
    # Many paths pass through a vertex of high degree.
    order = np.argsort(-graph.sizes[sources], kind="stable")
    search(graph.starts, graph.members, graph.values, np.ascontiguousarray(sources), order, lengths)
    return lengths


@inline
def _relax_all(own: Floats, length: float, known: Floats) -> None:
    for vertex in range(len(own)):
        own[vertex] = length + known[vertex] if length + known[vertex] < own[vertex] else own[vertex]


@kernel
def _from_each(starts: Ints, ends: Ints, values: Floats, sources: Ints, order: Ints, lengths: Floats) -> None:
    n = len(starts) - 1
    line_of, most = np.full(n, -1), np.full(n, np.inf)
    for line in order:
        own, heap = lengths[line], [(0.0, sources[line])]
        own[sources[line]] = 0.0
        for other in range(n):
            if line_of[other] >= 0:
                most[other] = lengths[line_of[other], sources[line]] * (1 + 1e-9)
        while heap:
            length, vertex = heapq.heappop(heap)
            if length > own[vertex]:
                continue
            if line_of[vertex] >= 0:
                _relax_all(own, length, lengths[line_of[vertex]])
                continue
            for entry in range(starts[vertex], starts[vertex + 1]):
                end, further = ends[entry], length + values[entry]
                # The way to an earlier source is known, from its end.
                if further < own[end] and further <= most[end]:
                    own[end] = further
                    heapq.heappush(heap, (further, end))
        line_of[sources[line]] = line
