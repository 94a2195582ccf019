"""Coarsening by bisecting k-means: rows that are close and alike become one node. It works on plain arrays.

A `Tree` is grown from a sample, and can then place any rows, wherever they are held. So it serves Dask too.
"""

from dataclasses import dataclass

import numpy as np

from knowclust.support.arrays import Bools, Floats, Ints, Sets
from knowclust.support.jit import REORDER, kernel
from knowclust.support.threads import INLINE, Pool

SAMPLE_A_LEAF = 6
_CELLS_ACROSS = {1: 24, 2: 12, 3: 6}  # By dimension: how many nodes make up a diameter bound, at the least.
_GOLDEN = -7046029254386353131  # 2**64 over the golden ratio, which scatters keys well.


@dataclass(frozen=True, eq=False)
class Tree:
    """Space cut by planes. A point goes on to `child + 1` if it is above a node's plane, else to `child`."""

    planes: Floats  # For each node: a normal, then the offset.
    child: Ints  # 0 for a leaf.

    @classmethod
    def grown(cls, sample: Floats, weights: Floats, leaves: int) -> "Tree":
        """By two-means, into at most so many leaves with about equal sums of squares."""
        nodes, d = 2 * leaves + 1, sample.shape[1]
        tree = cls(np.zeros((nodes, d + 1)), np.zeros(nodes, np.int64))
        spans = np.zeros((nodes, 3), np.int64)
        spans[0] = 0, len(sample), leaves
        _grow(np.array(sample, np.float64), weights.copy(), spans, tree.planes, tree.child, np.zeros((4, d)))
        return tree

    def place(self, points: np.ndarray, pool: Pool = INLINE) -> Ints:
        """Each point's leaf."""
        leaves, d = np.zeros(len(points), np.int64), points.shape[1]

        def part(first: int, end: int) -> None:
            for a in range(first, end, 4096):  # Widened a little at a time, so float32 needs no kernel.
                b = min(a + 4096, end)
                _place(np.require(points[a:b], np.float64, ["C", "W"]), self.planes, self.child, leaves[a:b])

        pool.chunks(part, len(points), 40 + 4 * d)
        return leaves


def mixed_in(keys: Ints, more: Ints) -> Ints:
    """Keys that differ where either of these do, but for a vanishing chance that costs only a little quality."""
    return (keys ^ (keys >> 29)) * _GOLDEN + more


def numbered(keys: Ints) -> tuple[int, Ints]:
    """How many different keys there are, and each one's number, in order of first appearance."""
    numbers, size = np.empty(len(keys), np.int64), 1 << 17
    while (count := _number(keys, np.zeros((size, 2), np.int64), numbers)) < 0:
        size *= 8
    return count, numbers


def boxes(points: Floats, of_row: Ints, count: int) -> tuple[Floats, Floats]:
    """Each node's least and greatest value in every column."""
    low, high = np.full((count, points.shape[1]), np.inf), np.full((count, points.shape[1]), -np.inf)
    _widen(np.require(points, np.float64, ["C", "W"]), of_row, low, high)
    return low, high


def narrowed(count: int, nodes: Ints, points: Floats, limit: float) -> tuple[int, Ints]:
    """The nodes cut along a grid until each is small beside a diameter bound."""
    side = limit / _CELLS_ACROSS.get(points.shape[1], np.inf)
    if not 0 < side < np.inf:
        return count, nodes
    low, high = boxes(points, nodes, count)
    cuts = np.ceil(np.clip((high - low) / side, 1, 1e6))
    rows = np.flatnonzero(cuts.max(axis=1)[nodes] > 1)
    own = keys = nodes[rows]
    for j in range(points.shape[1]):
        along = (points[rows, j] - low[own, j]) / (high[own, j] - low[own, j] + 1e-300)
        keys = mixed_in(keys + 1, np.minimum(along * cuts[own, j], cuts[own, j] - 1).astype(np.int64))
    finer = nodes.copy()
    finer[rows] = keys
    return numbered(finer)


def are_copies(points: np.ndarray, count: int, nodes: Ints) -> Bools:
    """Which nodes seem to be copies of one point, going by their first and last members."""
    members, (first, last) = np.arange(len(nodes)), np.zeros((2, count), np.int64)
    first[nodes[::-1]], last[nodes] = members[::-1], members
    return (points[first] == points[last]).all(axis=1)


def sliced(count: int, nodes: Ints, most: Ints) -> tuple[int, Ints]:
    """The nodes, with each that has more than its `most` members dealt into several."""
    if (np.bincount(nodes) <= most).all():
        return count, nodes
    groups, slices = Sets.grouping(nodes, count), np.empty_like(nodes)
    slices[groups.members] = np.arange(len(nodes)) - groups.starts[groups.owners]
    return numbered(slices // most[nodes] * count + nodes)


@kernel(_nrt=False)
def _widen(points: Floats, of_row: Ints, low: Floats, high: Floats) -> None:
    for row in range(len(points)):
        node = of_row[row]
        for j in range(points.shape[1]):
            low[node, j] = min(low[node, j], points[row, j])
            high[node, j] = max(high[node, j], points[row, j])


@kernel(_nrt=False)
def _number(keys: Ints, table: Ints, numbers: Ints) -> int:
    count, mask = 0, len(table) - 1
    for i in range(len(keys)):
        at = (keys[i] * _GOLDEN >> 32) & mask
        while table[at, 1] and table[at, 0] != keys[i]:
            at = (at + 1) & mask
        if not table[at, 1]:
            count += 1
            if 2 * count > mask:
                return -1
            table[at, 0], table[at, 1] = keys[i], count
        numbers[i] = table[at, 1] - 1
    return count


@kernel(_nrt=False, fastmath=REORDER)
def _place(points: Floats, planes: Floats, child: Ints, nodes: Ints) -> None:
    d, busy = points.shape[1], True
    while busy:  # A level at a time, so that one point's wait for memory overlaps the next's.
        busy = False
        for i in range(len(points)):
            node = nodes[i]
            if child[node]:
                height = planes[node, d]
                for j in range(d):
                    height += planes[node, j] * points[i, j]
                nodes[i], busy = child[node] + (height > 0), True


@kernel(_nrt=False, fastmath=REORDER)
def _grow(points: Floats, weights: Floats, spans: Ints, planes: Floats, child: Ints, room: Floats) -> None:
    """`spans` holds each node's first point, end and share of the leaves. `room` holds two means and two sums."""
    d, nodes, node = points.shape[1], 1, -1
    while node + 1 < nodes:
        node += 1
        first, end, leaves = spans[node, 0], spans[node, 1], spans[node, 2]
        if leaves < 2 or end - first < 2:
            continue
        far = first
        for side in range(2):  # Start from two points far apart.
            origin, longest = far, -1.0
            for i in range(first, end):
                square = 0.0
                for j in range(d):
                    square += (points[i, j] - points[origin, j]) * (points[i, j] - points[origin, j])
                if square > longest:
                    far, longest = i, square
            for j in range(d):
                room[side, j] = points[far, j]
        middle, low_squares, high_squares = first, 0.0, 0.0
        for _ in range(3):
            planes[node, d] = 0.0
            for j in range(d):
                planes[node, j], room[2, j], room[3, j] = room[1, j] - room[0, j], 0.0, 0.0
                planes[node, d] -= planes[node, j] * (room[0, j] + room[1, j]) / 2
            middle, low_mass, high_mass, low_squares, high_squares = first, 0.0, 0.0, 0.0, 0.0
            for i in range(first, end):
                height, weight, square = planes[node, d], weights[i], 0.0
                for j in range(d):
                    height += planes[node, j] * points[i, j]
                side = int(height > 0)
                for j in range(d):
                    room[2 + side, j] += weight * points[i, j]
                    square += (points[i, j] - room[side, j]) * (points[i, j] - room[side, j])
                if side:
                    high_mass, high_squares = high_mass + weight, high_squares + weight * square
                    continue
                low_mass, low_squares = low_mass + weight, low_squares + weight * square
                if i != middle:
                    weights[i], weights[middle] = weights[middle], weight
                    for j in range(d):
                        points[i, j], points[middle, j] = points[middle, j], points[i, j]
                middle += 1
            if not first < middle < end:
                break
            for j in range(d):
                room[0, j], room[1, j] = room[2, j] / low_mass, room[3, j] / high_mass
        if first < middle < end:
            share = (low_squares**0.5 + 1e-150) / (low_squares**0.5 + high_squares**0.5 + 2e-150)
            lower = min(max(int(leaves * share + 0.5), 1), leaves - 1)
            spans[nodes, 0], spans[nodes, 1], spans[nodes, 2] = first, middle, lower
            spans[nodes + 1, 0], spans[nodes + 1, 1], spans[nodes + 1, 2] = middle, end, leaves - lower
            child[node], nodes = nodes, nodes + 2
