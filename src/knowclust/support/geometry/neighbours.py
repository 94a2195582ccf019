"""Each row's several nearest rows, and the local outlier factor (Breunig, Kriegel, Ng and Sander)."""

from typing import Any

import numpy as np

from knowclust.support.arrays import Bools, Floats, Ints
from knowclust.support.geometry.queries import distances, without_copies
from knowclust.support.interrupt import Expired, never, poll

TREE_COLUMNS = 15  # With more, a k-d tree finds neighbours more slowly than measuring every pair does.
_OUTLIER_NEIGHBOURS = 20
_FEW_ROWS = 400
_CHUNK_PRODUCTS = 2e9
_CHUNK_NEIGHBOURS = 20_000_000


def nearest_rows(
    points: Any, count: int, expired: Expired = never, threads: int = 1, rows: Ints | None = None
) -> tuple[Floats, Ints]:
    """For each of `rows` (by default all): the distances to its `count` nearest other rows, in order, and those."""
    (n, d), is_dense = points.shape, isinstance(points, np.ndarray)
    asked = np.arange(n) if rows is None else rows
    order = np.arange(len(asked))
    if is_dense and (d <= TREE_COLUMNS or n <= _FEW_ROWS):
        from scipy.spatial import cKDTree

        surplus = _surplus_copies(points, count + 1)
        kept = np.flatnonzero(~surplus)
        tree = cKDTree(points[kept])
        if rows is None:  # In the tree's order, each search finds its leaves in the cache.
            order = np.r_[kept[tree.indices], np.flatnonzero(surplus)]
        workers, step = threads if len(asked) > 10 * _FEW_ROWS else 1, 20_000 if d <= 4 else 1000

        def find(part: Ints) -> tuple[Floats, Ints]:
            lengths, found = tree.query(points[part], count + 1, workers=workers)
            return lengths, kept[found]
    else:
        from sklearn.neighbors import NearestNeighbors

        # Distances come from products here, which lose digits far from zero.
        points = points - points.mean(axis=0, dtype=np.float64) if is_dense else points
        index = NearestNeighbors(n_neighbors=count + 1, algorithm="brute").fit(points)
        step = max(16, int(_CHUNK_PRODUCTS / (n * (8 + (d if is_dense else points.nnz / n)))))

        def find(part: Ints) -> tuple[Floats, Ints]:
            return index.kneighbors(points[part])

    lengths, found = np.empty((len(asked), count)), np.empty((len(asked), count), np.int64)
    for first in range(0, len(asked), step):
        poll(expired)
        places = order[first : first + step]
        near, which = find(asked[places])
        is_other = which != asked[places, None]
        is_other[is_other.all(axis=1), 0] = False  # Among many duplicates, a row may not find itself.
        lengths[places], found[places] = near[is_other].reshape(-1, count), which[is_other].reshape(-1, count)
    return lengths, found


def nearest_in_order(points: Floats, rows: Ints, count: int, tolerance: float) -> Ints:
    """For each of `rows`, its `count` nearest others. Distances within a relative tolerance tie, and earlier rows win."""
    # A row that repeats count + 1 earlier ones is nobody's neighbour, and has the neighbours of the last of those.
    copies = without_copies(points)[1]
    surplus, stand_in = _surplus_copies(points, count + 1), np.arange(len(points))
    last = np.maximum.accumulate(np.where(surplus[copies], 0, np.arange(len(copies))))
    stand_in[copies] = copies[last]
    kept = np.flatnonzero(~surplus)
    asked, which = np.unique(np.searchsorted(kept, stand_in[rows]), return_inverse=True)
    points, found = points[kept], np.empty((len(asked), count), np.int64)
    pending, looked = np.arange(len(asked)), count + 1
    while len(pending):
        looked, unsure = min(looked, len(kept) - 1), []
        for part in np.array_split(pending, 1 + len(pending) * looked // _CHUNK_NEIGHBOURS):
            is_all = len(part) == len(kept)
            lengths, near = nearest_rows(points, looked, rows=None if is_all else asked[part])
            if points.shape[1] > TREE_COLUMNS:  # Those came from products, and are rounded too coarsely.
                lengths = distances(points, np.repeat(asked[part], looked), near.ravel()).reshape(near.shape)
                order = np.argsort(lengths)
                lengths, near = np.take_along_axis(lengths, order, 1), np.take_along_axis(near, order, 1)
            ranks = np.cumsum(np.diff(lengths, prepend=0) > tolerance * lengths, axis=1)
            found[part] = np.sort(ranks * len(kept) + near)[:, :count] % len(kept)
            unsure.append(part[(ranks[:, count - 1] == ranks[:, -1]) & (looked < len(kept) - 1)])
        pending, looked = np.concatenate(unsure), 2 * looked + 4  # Their last tie may reach further.
    return kept[found[which]]


def _surplus_copies(points: Floats, most: int) -> Bools:
    """The rows that repeat `most` others. A tree cannot split equal points, so it would scan them all."""
    _, copies, originals = without_copies(points)
    surplus, later = np.zeros(len(points), np.bool_), slice(most - 1, None)
    surplus[copies[later]] = originals[later] == originals[: len(originals[later])]
    return surplus


def local_outlier_factor(
    points: Any, neighbours: int = _OUTLIER_NEIGHBOURS, expired: Expired = never, threads: int = 1
) -> Floats:
    """About 1 for a row as dense as its neighbours, and more for an outlier. The data's unit plays no part."""
    n = points.shape[0]
    if n < 3:
        return np.ones(n)
    lengths, near = nearest_rows(points, min(neighbours, n - 1), expired, threads)
    reachability = np.maximum(lengths, lengths[:, -1].copy()[near], out=lengths).mean(axis=1)
    density = 1 / (reachability / (reachability.mean() or 1.0) + 1e-10)  # Duplicates are at 0.
    return density[near].mean(axis=1) / density
