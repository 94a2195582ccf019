"""Coarsening by bisecting k-means: rows that are close, and that the rules count alike, become one node.

A row's node is known by a key, made of its class and its leaf in a `Tree` that is grown on a sample. Nodes are then cut
along a grid for the diameter bounds. Each step works on any part of the rows, so it serves one process and Dask alike.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from knowclust.support.arrays import Bools, Floats, Ints, Sets
from knowclust.support.geometry.bisection import Splits
from knowclust.support.jit import REORDER, kernel
from knowclust.support.threads import INLINE, Pool

Nodes = TypeVar("Nodes")

SAMPLE_A_LEAF = 6
_LEAVES_A_CLUSTER = 12  # At the least.
_CELLS_ACROSS = {1: 24, 2: 12, 3: 6}  # By dimension: how many nodes make up a diameter bound, at the least.
_GOLDEN = -7046029254386353131  # 2**64 over the golden ratio, which scatters keys well.


@dataclass(frozen=True, eq=False)
class Tree:
    """Space cut by planes. A point goes on to `child + 1` if it is above a node's plane, else to `child`."""

    planes: Floats  # For each node: a normal, then the offset.
    child: Ints  # 0 for a leaf.

    @classmethod
    def of(cls, splits: Splits, leaves: int) -> "Tree":
        """The splits of the greatest sums of squares, which make at most so many leaves."""
        chosen = np.sort(
            np.argsort(-splits.cost, kind="stable")[: min(leaves - 1, np.count_nonzero(splits.cost))]
        )
        parent, count = splits.parent[chosen], 2 * len(chosen) + 1
        is_second = splits.first[chosen] != splits.first[parent]
        node = np.where(parent < 0, 0, 2 * np.searchsorted(chosen, parent) + 1 + is_second)
        tree = cls(np.zeros((count, splits.planes.shape[1])), np.zeros(count, np.int64))
        tree.planes[node], tree.child[node] = splits.planes[chosen], np.arange(1, count, 2)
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


def first_nodes(
    sample: tuple[np.ndarray, Floats, Ints],
    k: int,
    target: int,
    place: Callable[[Tree], tuple[Nodes, int, int]],
) -> Nodes:
    """About `target` nodes, by a tree over a sample's points, weights and classes.

    `place` gives a tree's nodes, how many they are, and how many once they are cut for the diameter bounds.
    """
    points, weights, classes = sample
    one_root = np.zeros(len(points), np.int64)
    splits = Splits.of(points, weights, one_root, power_passes=0, lloyd_passes=3, with_planes=True)
    shares = np.bincount(numbered(classes)[1]) / len(classes)
    perplexity = math.exp(-float((shares * np.log(shares)).sum()))
    leaves, fewest = target / perplexity**0.7, _LEAVES_A_CLUSTER * k
    nodes, whole, cut = place(Tree.of(splits, max(int(leaves), fewest)))
    # A bound is on other columns than the features, so those get fewer cuts. Clusters then overlap in the features.
    for wanted, least in ((2 * target, fewest), (target / 2, k)):
        if cut > max(4 * target, whole):
            leaves = max(leaves * wanted / cut, least)
            nodes, whole, cut = place(Tree.of(splits, int(leaves)))
    return nodes


def class_keys(n: int, sets: Iterable[Ints | Bools]) -> Ints:
    """A key for each of n rows, the same for those that are in the same sets: Zobrist hashing."""
    keys, rng = np.zeros(n, np.int64), np.random.default_rng(0)
    for rows in sets:
        keys[rows] ^= rng.integers(2**62)
    return keys


def own_keys(positions: Ints) -> Ints:
    """For rows that are nodes of their own."""
    return mixed_in(positions, -1)  # No leaf has this number.


def mixed_in(keys: Ints, more: Ints | int) -> Ints:
    """Keys that differ where either of these do, but for a vanishing chance that costs only a little quality."""
    return ((keys ^ (keys >> 29)) + 1) * _GOLDEN + more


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


def first_members(nodes: Ints, count: int) -> Ints:
    first = np.full(count, len(nodes))
    np.minimum.at(first, nodes, np.arange(len(nodes)))
    return first


def slices_for(extents: Floats, limit: float) -> Floats:
    """Into how many slices along each column boxes must be cut, to be small beside a diameter bound."""
    side = limit / _CELLS_ACROSS[extents.shape[1]]
    return np.clip(extents / side, 1, 1e6) if side > 0 else np.ones(extents.shape)


def cut_keys(keys: Ints, nodes: Ints, points: Floats, low: Floats, high: Floats, slices: Ints) -> Ints:
    """Each point's key once its node's box is cut along a grid. All but `nodes` and `points` go by node."""
    found = keys[nodes]
    for j in np.flatnonzero((slices > 1).any(axis=0)):
        own = nodes[rows := np.flatnonzero((slices[:, j] > 1)[nodes])]
        least, count = low[:, j][own], slices[:, j][own]
        along = (points[rows, j] - least) / (high[:, j][own] - least + 1e-300)
        found[rows] = mixed_in(found[rows], np.minimum((along * count).astype(np.int64), count - 1))
    return found


def narrowed(count: int, nodes: Ints, points: Floats, limit: float) -> tuple[int, Ints]:
    """The nodes, cut until each is small beside a diameter bound."""
    if points.shape[1] not in _CELLS_ACROSS:
        return count, nodes
    low, high = boxes(points, nodes, count)
    slices = np.ceil(slices_for(high - low, limit)).astype(np.int64)
    return numbered(cut_keys(np.arange(count), nodes, points, low, high, slices))


def are_copies(points: np.ndarray, count: int, nodes: Ints) -> Bools:
    """Which nodes seem to be copies of one point, going by their first and last members."""
    first, last = first_members(nodes, count), -1 - first_members(nodes[::-1], count)
    return (points[first] == points[last]).all(axis=1)


def sliced(count: int, nodes: Ints, most: Ints) -> tuple[int, Ints]:
    """The nodes, with each that has more than its `most` members dealt into several."""
    if (np.bincount(nodes) <= most).all():
        return count, nodes
    groups, slices = Sets.grouping(nodes, count), np.empty_like(nodes)
    slices[groups.members] = np.arange(len(nodes)) - groups.starts[groups.owners]
    return numbered(slices // most[nodes] * count + nodes)


@kernel
def _widen(points: Floats, of_row: Ints, low: Floats, high: Floats) -> None:
    for row in range(len(points)):
        node = of_row[row]
        for j in range(points.shape[1]):
            low[node, j] = min(low[node, j], points[row, j])
            high[node, j] = max(high[node, j], points[row, j])


@kernel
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


@kernel(fastmath=REORDER)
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
