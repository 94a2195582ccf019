"""The verifier's own sum of squares."""

import sys
from typing import Any

import numpy as np

from knowclust.support.arrays import Floats, Ints

_CHUNK_CELLS = 200_000
_PLAIN_CELLS = 50_000  # So few need no kernel.
_CELLS_WORTH_LOADING = 10_000_000  # NumPy sums so many in the time that Numba takes to load.


def cluster_means(points: Any, weights: Floats | None, labels: Ints, k: int) -> Any:
    """Weighted means, as a (k, d) array; sparse for sparse points. A cluster of no weight has its plain mean."""
    n, d = points.shape
    share = np.ones(n) if weights is None else weights
    share = np.where(np.bincount(labels, share, k)[labels] > 0, share, 1.0)
    share = share / np.bincount(labels, share, k)[labels]
    if not isinstance(points, np.ndarray):
        from scipy.sparse import csr_array

        return csr_array((share, (labels, np.arange(n))), shape=(k, n)) @ points.astype(np.float64)
    # Far from zero, sums lose the digits that matter: so each cluster is measured from one of its own rows.
    member = np.zeros(k, np.int64)
    member[labels[share > 0]] = np.flatnonzero(share > 0)
    origins = points[member].astype(np.float64)
    sums, step = np.zeros(k * d), max(1, max(_CHUNK_CELLS, k * d) // d)
    for at in range(0, n, step):
        rows = slice(at, at + step)
        offsets = (points[rows] - origins.take(labels[rows], axis=0)) * share[rows, None]
        sums += np.bincount((labels[rows, None] * d + np.arange(d)).ravel(), offsets.ravel(), k * d)
    return sums.reshape(k, d) + origins


def sum_of_squares(points: Any, weights: Floats | None, labels: Ints, k: int) -> float:
    n, d = points.shape
    most = _PLAIN_CELLS if "numba" in sys.modules else _CELLS_WORTH_LOADING
    if isinstance(points, np.ndarray) and points.size > most:
        from knowclust.compiler.verify.sse_kernel import large_sum_of_squares

        return large_sum_of_squares(points, weights, labels, k)
    means = cluster_means(points, weights, labels, k)
    weights = np.ones(n) if weights is None else weights
    if not isinstance(points, np.ndarray):
        own = weights @ np.asarray(points.astype(np.float64).power(2).sum(axis=1)).ravel()
        shared = np.bincount(labels, weights, k) @ np.asarray(means.power(2).sum(axis=1)).ravel()
        return max(0.0, float(own - shared))
    total, step = 0.0, max(1, _CHUNK_CELLS // d)
    for at in range(0, n, step):
        offsets = points[at : at + step] - means.take(labels[at : at + step], axis=0)
        total += float(np.einsum("ij,ij,i->", offsets, offsets, weights[at : at + step]))
    return total
