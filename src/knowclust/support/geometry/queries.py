"""Exact questions about Euclidean distances between rows, answered without listing pairs.

`points` is an (n, d) array such as `Metric.coordinates`. The work is near-linear in few dimensions and approaches n * n in
many, so it is done in short calls between which `expired` is asked; when it says yes, `Stopped` is raised.
"""

import math

import numpy as np

from knowclust.support.arrays import Bools, Floats, Ints, Sets, no_floats, no_ints
from knowclust.support.geometry import diameter, threshold_graph, tiles
from knowclust.support.geometry.kdtree import KDTree, in_short_calls
from knowclust.support.geometry.tuning import DEFAULT, GeometryTuning
from knowclust.support.interrupt import Expired, never

_COPY_SAMPLE = 2000


def distances(points: Floats, a: Ints, b: Ints) -> Floats:
    """Between `a[i]` and `b[i]`, rounded exactly as everywhere else here."""
    total = np.zeros(np.broadcast(a, b).shape)
    for column in points.T:
        total += np.square(column[a] - column[b])
    return np.sqrt(total)


def spanning_links(
    points: Floats, radius: float, expired: Expired = never, tuning: GeometryTuning = DEFAULT
) -> tuple[Ints, Ints]:
    """A spanning forest of the pairs at most `radius` apart. Each link is such a pair."""
    if radius < 0:
        return no_ints(), no_ints()
    kept, copies, originals = without_copies(points, tuning)
    a, b = _forest(points[kept] if len(copies) else points, radius, False, expired, tuning)
    a, b = np.r_[kept[a], copies], np.r_[kept[b], originals]
    return np.minimum(a, b), np.maximum(a, b)


def spanning_far_links(
    points: Floats, limit: float, expired: Expired = never, tuning: GeometryTuning = DEFAULT
) -> tuple[Ints, Ints]:
    """A spanning forest of the pairs more than `limit` apart. Each link is such a pair."""
    return _forest(points, limit, True, expired, tuning)


def isolated(points: Floats, radius: float, labels: Ints | None = None, expired: Expired = never) -> Bools:
    """Which rows have no other at most `radius` away. Given `labels`, no other of their own cluster."""
    if labels is not None and len(points):  # One more axis, along which different clusters are too far apart.
        radius = min(radius, 2 * float(np.linalg.norm(np.ptp(points, axis=0))))
        points = np.column_stack([points, labels * (2 * radius + 1)])
    (a, b), alone = spanning_links(points, radius, expired), np.ones(len(points), np.bool_)
    alone[a] = alone[b] = False
    return alone


def without_copies(points: Floats, tuning: GeometryTuning = DEFAULT) -> tuple[Ints, Ints, Ints]:
    """The rows to keep; the others, equal ones side by side; and for each of those an equal row that is kept.

    Where copies are few, they may all be kept.
    """
    n, blend = len(points), np.sqrt(np.arange(2.0, points.shape[1] + 2))
    if n > tuning.index_rows:
        sample = points[np.random.default_rng(0).choice(n, min(n, _COPY_SAMPLE), replace=False)]
    if n <= tuning.index_rows or len(np.unique(np.einsum("ij,j->i", sample, blend))) > 0.95 * len(sample):
        return np.arange(n), no_ints(), no_ints()
    order = np.argsort(np.einsum("ij,j->i", points, blend), kind="stable")  # Copies end up side by side.
    ordered = points[order]
    is_new = np.r_[True, (ordered[1:] != ordered[:-1]).any(axis=1)]
    return order[is_new], order[~is_new], order[is_new][np.cumsum(is_new)[~is_new] - 1]


def diametral_pairs(
    points: Floats,
    labels: Ints,
    k: int,
    limit: float = 0.0,
    expired: Expired = never,
    tuning: GeometryTuning = DEFAULT,
) -> tuple[Ints, Ints, Floats]:
    """The farthest pair of each cluster that is wider than `limit`, and its length, in order of cluster."""
    if len(points) < 2:
        return no_ints(), no_ints(), no_floats()
    points, labels = np.require(points, np.float64, ["C", "W"]), np.require(labels, np.int64, ["C", "W"])
    best, pairs = np.full(k, _squared(max(limit, 0.0))), np.full((k, 2), -1)
    radius, outer = np.empty(len(points)), np.empty(len(points), np.bool_)
    diameter.double_sweep.sized(8 * points.size)(points, labels, best, pairs, radius, outer)
    rows = np.flatnonzero(outer)
    rows = rows[np.argsort(-radius[rows], kind="stable")]
    groups = Sets.grouping(labels[rows], k)
    work = float(np.square(groups.sizes).sum()) * points.shape[1] / 4
    for cluster in np.flatnonzero(groups.sizes > 1).tolist():
        members, pair, widest = rows[groups[cluster]], np.full(2, -1), best[cluster : cluster + 1]
        if len(members) > tuning.index_rows:
            members = members[np.sort(without_copies(points[members], tuning)[0])]
        if len(members) > tuning.index_rows and points.shape[1] > tuning.tile_dimensions:
            ends = tiles.may_be_farthest(points[members], radius[members], widest[0], expired)
            members = members[ends]
        if len(members) > tuning.index_rows and points.shape[1] <= tuning.diameter_tree_dimensions:
            tree = KDTree.of(points[members], expired)
            tree.visit(diameter.farthest_by_tree, widest, pair, expired=expired)
            members = members[tree.rows]
        else:
            widen = diameter.farthest_by_radius.sized(work)
            arguments = (points[members], radius[members], widest, pair)
            in_short_calls(widen, arguments, range(len(members)), points.shape[1], expired)
        if pair[0] >= 0:
            pairs[cluster] = members[pair]
    wide = pairs[:, 0] >= 0
    return pairs[wide].min(axis=1), pairs[wide].max(axis=1), np.sqrt(best[wide])


def _forest(
    points: Floats, distance: float, far: bool, expired: Expired, tuning: GeometryTuning
) -> tuple[Ints, Ints]:
    n = len(points)
    if n < 2:
        return no_ints(), no_ints()
    if n > tuning.index_rows and points.shape[1] > tuning.tile_dimensions:
        a, b = threshold_graph.links_by_tiles(tiles.Tiles(points, expired), _squared(distance), far).T
    else:
        a, b = threshold_graph.links_by_tree(KDTree.of(points, expired), _squared(distance), far, expired).T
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
