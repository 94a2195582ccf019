"""Recursive bisection across the principal axis (Boley's principal direction partitioning), to cells of given sizes."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.random import Generator

from knowclust.backends.memetic import distances
from knowclust.support.arrays import Floats, Ints, Sets, distinct, offsets


def bisection_order(
    points: np.ndarray,
    sizes: Ints,
    rng: Generator,
    expired: Callable[[], bool] = lambda: False,
    firsts: Ints | None = None,
) -> Ints:
    """An order of the points in which runs of these sizes are compact.

    `firsts` keeps the cuts that are already made: it has each part's first run, and then the number of runs.
    """
    edges = offsets(sizes)
    firsts, order = np.array([0, len(sizes)]) if firsts is None else firsts, np.arange(len(points))
    while len(firsts) <= len(sizes) and not expired():
        order = _along_axes(points, order, np.diff(edges[firsts]), rng)
        firsts = distinct(np.r_[firsts, (firsts[:-1] + firsts[1:]) // 2])
    return order


def bisection_labels(
    points: np.ndarray,
    loads: Floats,
    k: int,
    rng: Generator,
    diameters: Sequence[tuple[Floats, float]] = (),
    strata: Ints | None = None,
) -> Ints:
    """k compact cells of about equal load, none empty.

    `diameters` are other coordinates of the points, each with a bound. A cell that is wider in those is cut in those.
    Each of the points' `strata` is cut at its own quantile, so that every cell has its share of each.
    """
    firsts, edges, order = np.array([0, k]), np.array([0, len(points)]), np.arange(len(points))
    while len(firsts) <= k:
        before, order = order, _along_axes(points, order, np.diff(edges), rng)
        for coordinates, limit in diameters:
            low, high = (f.reduceat(coordinates[before], edges[:-1]) for f in (np.minimum, np.maximum))
            is_too_wide = np.repeat(np.linalg.norm(high - low, axis=1) > limit, np.diff(edges))
            order = np.where(is_too_wide, _along_axes(coordinates, before, np.diff(edges), rng), order)
        order = order if strata is None else _interleaved(order, np.diff(edges), strata)
        running, spans = np.r_[0, loads[order].cumsum()], np.diff(firsts)
        left = (spans + rng.integers(2, size=len(spans)) * (spans > 1)) // 2
        wanted = running[edges[:-1]] + np.diff(running[edges]) * left / spans
        cuts = ((running[:-1] + running[1:]) / 2).searchsorted(wanted) * (left > 0)
        cuts = cuts.clip(edges[:-1] + left, edges[1:] - (spans - left))
        firsts, edges = distinct(np.r_[firsts, firsts[:-1] + left]), distinct(np.r_[edges, cuts])
    labels = np.empty(len(points), np.int64)
    labels[order] = np.repeat(np.arange(k), np.diff(edges))
    return labels


def _interleaved(order: Ints, sizes: Ints, strata: Ints) -> Ints:
    """The order with each run of these sizes sorted by its points' quantiles within their strata."""
    cells = np.repeat(np.arange(len(sizes)), sizes)
    keys, of_point = np.unique(cells * len(order) + strata[order], return_inverse=True)
    groups, quantiles = Sets.grouping(of_point, len(keys)), np.empty(len(order))
    quantiles[groups.members] = (np.arange(len(order)) - groups.starts[groups.owners] + 0.5) / groups.sizes[
        groups.owners
    ]
    return order[np.lexsort((quantiles, cells))]


def _along_axes(points: np.ndarray, order: Ints, sizes: Ints, rng: Generator) -> Ints:
    """The order with each run of these sizes sorted along about its principal axis."""
    (n, d), count = points.shape, len(sizes)
    cells = np.repeat(np.arange(count), sizes)
    gaps = np.asarray(points.take(order, axis=0), np.float64)
    gaps -= distances.means(gaps, np.ones(n), cells, count)[cells]
    along = np.einsum("ij,ij->i", gaps, rng.standard_normal((count, d))[cells])
    for _ in range(2):  # Power iterations.
        along /= np.abs(along).max() + 1e-300
        along = np.einsum("ij,ij->i", gaps, distances.sums(gaps, along, cells, count)[0][cells])
    return order[np.lexsort((along, cells))]


def bisection_centres(points: Floats, shares: np.ndarray, rng: Generator) -> Floats:
    """The means of compact cells that hold about these shares of the points."""
    n, k = len(points), len(shares)
    sizes = 1 + np.diff(np.round(np.r_[0, shares.cumsum()] * ((n - k) / shares.sum()))).astype(np.int64)
    return distances.means(
        points[bisection_order(points, sizes, rng)], np.ones(n), np.repeat(np.arange(k), sizes), k
    )
