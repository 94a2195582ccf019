"""Sparse rows as dense points: their leading principal components, by randomised subspace iteration (Halko,
Martinsson and Tropp). Unlike the libraries' versions it centres the rows implicitly and can be interrupted."""

from typing import Any

import numpy as np

from knowclust.support.arrays import Floats, Ints, distinct
from knowclust.support.budget import Budget
from knowclust.support.threads import Pool

_EXACT_ROWS = 400  # So few rows keep all their components.
_MOST_CELLS = 30_000_000
_BATCH = 16  # Components multiplied at once. It bounds the memory that very many columns take.
_ROUNDS = 3


def used_columns(matrix: Any) -> Any:
    """A float64 copy of a CSR matrix, without its empty columns or repeated entries."""
    used = distinct(matrix.indices)
    parts = matrix.data.astype(np.float64), np.searchsorted(used, matrix.indices), matrix.indptr.copy()
    compact = type(matrix)(parts, shape=(matrix.shape[0], max(1, len(used))))
    compact.sum_duplicates()
    return compact


def sums(matrix: Any, weights: Floats, labels: Ints, k: int) -> Any:
    """Each cluster's weighted sum of rows, still sparse."""
    return type(matrix)((weights, (labels, np.arange(len(labels)))), shape=(k, len(labels))) @ matrix


def rank_for(n: int, k: int) -> int:
    return _EXACT_ROWS if n <= _EXACT_ROWS else max(8, min(2 * k + 40, 256, _MOST_CELLS // n))


def embedded(matrix: Any, rank: int, pool: Pool, budget: Budget) -> Floats:
    """The centred rows, projected by subspace iteration. Distances only shrink, and with rank >= n they are kept."""
    n, d = matrix.shape
    is_tall = d < n  # Orthogonalising is most of the work, so it is done on the shorter side.

    def to_rows(vectors: Floats) -> Floats:
        product = np.asarray(matrix @ vectors)
        product -= product.mean(axis=0)
        return product

    def to_columns(vectors: Floats) -> Floats:
        return np.asarray(matrix.T @ (vectors - vectors.mean(axis=0)))

    def gram_times(vectors: Floats) -> Floats:
        if budget.expired():
            return vectors
        return to_columns(to_rows(vectors)) if is_tall else to_rows(to_columns(vectors))

    basis = image = np.random.default_rng(0).standard_normal((min(n, d), min(n, rank)))
    for _ in range(1 if rank >= n else _ROUNDS):
        basis = image if budget.expired() else np.linalg.qr(image)[0]
        image = np.hstack(pool.map(gram_times, np.array_split(basis, -(-basis.shape[1] // _BATCH), axis=1)))
    if is_tall:
        return to_rows(np.linalg.qr(image)[0])
    values, axes = np.linalg.eigh(basis.T @ image)
    kept = values > max(1e-13 * values[-1], 0.0)
    return image @ (axes[:, kept] / np.sqrt(values[kept])) if kept.any() else np.zeros((n, 1))
