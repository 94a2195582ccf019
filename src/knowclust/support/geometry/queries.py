"""Exact questions about Euclidean distances between rows, answered without listing pairs.

`points` is an (n, d) array such as `Space.dense`. The work is near-linear in few dimensions and approaches n * n in
many, so it is done in short calls between which `expired` is asked; when it says yes, `Stopped` is raised.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from knowclust.support.arrays import Bools, Floats, Ints, Sets, no_floats, no_ints
from knowclust.support.geometry import kdtree as kernels
from knowclust.support.geometry import tiles
from knowclust.support.jit import Kernel

Expired = Callable[[], bool]

_LEAF_ROWS = 24
_STEPS_PER_CALL = 20_000_000
_TREE_DIMENSIONS = 5  # Above this, boxes bound the farthest pair less well than balls do.
_TREE_ROWS = 500
_TILE_DIMENSIONS = 32  # Above this, boxes rule out few pairs, and matrix products measure them soonest.
_COPY_SAMPLE = 2000


class Stopped(Exception):
    """The caller's `expired` said yes before the answer was known."""


def never() -> bool:
    return False


def poll(expired: Expired) -> None:
    if expired():
        raise Stopped


def distances(points: Floats, a: Ints, b: Ints) -> Floats:
    """Between `a[i]` and `b[i]`, rounded exactly as everywhere else here."""
    total = np.zeros(np.broadcast(a, b).shape)
    for column in points.T:
        total += np.square(column[a] - column[b])
    return np.sqrt(total)


def spanning_links(points: Floats, reach: float, expired: Expired = never) -> tuple[Ints, Ints]:
    """A spanning forest of the pairs at most `reach` apart. Each link is such a pair."""
    if reach < 0:
        return no_ints(), no_ints()
    kept, copies, originals = without_copies(points)
    a, b = _forest(points[kept] if len(copies) else points, reach, False, expired)
    a, b = np.r_[kept[a], copies], np.r_[kept[b], originals]
    return np.minimum(a, b), np.maximum(a, b)


def spanning_far_links(points: Floats, limit: float, expired: Expired = never) -> tuple[Ints, Ints]:
    """A spanning forest of the pairs more than `limit` apart. Each link is such a pair."""
    return _forest(points, limit, True, expired)


def lonely(points: Floats, reach: float, labels: Ints | None = None, expired: Expired = never) -> Bools:
    """Which rows have no other at most `reach` away. Given `labels`, no other of their own cluster."""
    if labels is not None and len(points):  # One more axis, along which different clusters are out of reach.
        reach = min(reach, 2 * float(np.linalg.norm(np.ptp(points, axis=0))))
        points = np.column_stack([points, labels * (2 * reach + 1)])
    (a, b), alone = spanning_links(points, reach, expired), np.ones(len(points), np.bool_)
    alone[a] = alone[b] = False
    return alone


def without_copies(points: Floats) -> tuple[Ints, Ints, Ints]:
    """The rows to keep; the others, equal ones side by side; and for each of those an equal row that is kept.

    Where copies are few, they may all be kept.
    """
    n, blend = len(points), np.sqrt(np.arange(2.0, points.shape[1] + 2))
    if n > _TREE_ROWS:
        sample = points[np.random.default_rng(0).choice(n, min(n, _COPY_SAMPLE), replace=False)]
    if n <= _TREE_ROWS or len(np.unique(np.einsum("ij,j->i", sample, blend))) > 0.95 * len(sample):
        return np.arange(n), no_ints(), no_ints()
    order = np.argsort(np.einsum("ij,j->i", points, blend), kind="stable")  # Copies end up side by side.
    ordered = points[order]
    is_new = np.r_[True, (ordered[1:] != ordered[:-1]).any(axis=1)]
    return order[is_new], order[~is_new], order[is_new][np.cumsum(is_new)[~is_new] - 1]


def widest_pairs(
    points: Floats, labels: Ints, k: int, limit: float = 0.0, expired: Expired = never
) -> tuple[Ints, Ints, Floats]:
    """The farthest pair of each cluster that is wider than `limit`, and its length, in order of cluster."""
    if len(points) < 2:
        return no_ints(), no_ints(), no_floats()
    points, labels = np.require(points, np.float64, ["C", "W"]), np.require(labels, np.int64, ["C", "W"])
    best, pairs = np.full(k, _squared(max(limit, 0.0))), np.full((k, 2), -1)
    radius, outer = np.empty(len(points)), np.empty(len(points), np.bool_)
    kernels.sweep_clusters.sized(8 * points.size)(points, labels, best, pairs, radius, outer)
    rows = np.flatnonzero(outer)
    rows = rows[np.argsort(-radius[rows], kind="stable")]
    groups = Sets.grouping(labels[rows], k)
    work = float(np.square(groups.sizes).sum()) * points.shape[1] / 4
    for cluster in np.flatnonzero(groups.sizes > 1).tolist():
        members, pair, width = rows[groups[cluster]], np.full(2, -1), best[cluster : cluster + 1]
        if len(members) > _TREE_ROWS:
            members = members[np.sort(without_copies(points[members])[0])]
        if len(members) > _TREE_ROWS and points.shape[1] > _TILE_DIMENSIONS:
            ends = tiles.may_be_widest(points[members], radius[members], width[0], partial(poll, expired))
            members = members[ends]
        if len(members) > _TREE_ROWS and points.shape[1] <= _TREE_DIMENSIONS:
            tree = Tree(points[members], expired)
            tree.visit(kernels.widen_by_tree, width, pair)
            members = members[tree.rows]
        else:
            widen = kernels.widen_by_radius.sized(work)
            arguments = (points[members], radius[members], width, pair)
            _in_short_calls(widen, arguments, 0, len(members), expired)
        if pair[0] >= 0:
            pairs[cluster] = members[pair]
    wide = pairs[:, 0] >= 0
    return pairs[wide].min(axis=1), pairs[wide].max(axis=1), np.sqrt(best[wide])


def _forest(points: Floats, distance: float, far: bool, expired: Expired) -> tuple[Ints, Ints]:
    n = len(points)
    if n < 2:
        return no_ints(), no_ints()
    if n > _TREE_ROWS and points.shape[1] > _TILE_DIMENSIONS:
        a, b = tiles.link_rows(points, _squared(distance), far, partial(poll, expired)).T
    else:
        tree = Tree(points, expired)
        links, joined = np.full((n, 2), -1), np.zeros(len(tree.span), np.bool_)
        tree.visit(kernels.link_leaves, _squared(distance), far, np.arange(n), joined, links)
        a, b = tree.rows[links[links[:, 0] >= 0]].T
    return np.minimum(a, b), np.maximum(a, b)


def _squared(length: float) -> float:
    """The greatest number whose rounded root is at most `length`, so that squares compare as lengths do."""
    if length < 0:
        return -1.0
    square = float(length) * float(length)
    if math.isinf(square):
        return square
    while math.sqrt(square) > length:
        square = math.nextafter(square, 0)
    while math.sqrt(above := math.nextafter(square, math.inf)) <= length:
        square = above
    return square


def _in_short_calls(
    function: Callable[..., int], arguments: tuple[Any, ...], first: int, last: int, expired: Expired
) -> None:
    steps = _STEPS_PER_CALL // max(1, arguments[0].shape[1])
    while first < last:
        poll(expired)
        first = function(*arguments, first, steps)


class Tree:
    """A k-d tree over a reordered copy of the points: its point i is the caller's `rows[i]`."""

    def __init__(self, points: Floats, expired: Expired) -> None:
        n, width = points.shape
        self.points = np.array(points, np.float64, order="C") if width else np.zeros((n, 1))
        self.rows, self.expired = np.arange(n), expired
        depth = max(0, math.ceil(math.log2(n / _LEAF_ROWS)))
        self.span = np.zeros((2 << depth, 2), np.int64)
        self.span[1, 1] = n
        self.low, self.high = np.zeros((2, len(self.span), self.points.shape[1]))
        self.work = self.points.size * min(n, 100)
        split = kernels.split_nodes.sized(self.work)
        for level in range(depth + 1):
            poll(expired)
            split(self.points, self.rows, self.span, self.low, self.high, 1 << level, 2 << level)

    def visit(self, kernel: Kernel[..., Any], *arguments: Any) -> None:
        """Run a kernel over every leaf."""
        arguments = (self.points, self.span, self.low, self.high, *arguments)
        _in_short_calls(kernel.sized(self.work), arguments, len(self.span) // 2, len(self.span), self.expired)
