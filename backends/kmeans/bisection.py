"""Recursive bisection across the principal axis (Boley's principal direction partitioning), to cells of given sizes."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from knowclust.backends.memetic import distances
from knowclust.support.arrays import Floats, Ints, distinct, offsets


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
    (n, d), edges = points.shape, offsets(sizes)
    firsts, order = np.array([0, len(sizes)]) if firsts is None else firsts, np.arange(n)
    while (count := len(firsts) - 1) < len(sizes) and not expired():
        cells = np.repeat(np.arange(count), np.diff(edges[firsts]))
        gaps = np.asarray(points.take(order, axis=0), np.float64)
        gaps -= distances.means(gaps, np.ones(n), cells, count)[cells]
        along = np.einsum("ij,ij->i", gaps, rng.standard_normal((count, d))[cells])
        for _ in range(2):  # Power iterations.
            along /= np.abs(along).max() + 1e-300
            along = np.einsum("ij,ij->i", gaps, distances.sums(gaps, along, cells, count)[0][cells])
        order = order[np.lexsort((along, cells))]
        firsts = distinct(np.r_[firsts, (firsts[:-1] + firsts[1:]) // 2])
    return order


def bisection_centres(points: Floats, shares: np.ndarray, rng: Generator) -> Floats:
    """The means of compact cells that hold about these shares of the points."""
    n, k = len(points), len(shares)
    sizes = 1 + np.diff(np.round(np.r_[0, shares.cumsum()] * ((n - k) / shares.sum()))).astype(np.int64)
    return distances.means(
        points[bisection_order(points, sizes, rng)], np.ones(n), np.repeat(np.arange(k), sizes), k
    )
