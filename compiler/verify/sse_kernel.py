"""The verifier's sum of squares for large dense tables, in one reading of them."""

import numpy as np

from knowclust.support.arrays import Floats, Ints, no_floats
from knowclust.support.jit import kernel


def large_sum_of_squares(points: np.ndarray, weights: Floats | None, labels: Ints, k: int) -> float:
    """Squares are taken from a row of each cluster, and then corrected to its mean."""
    weights = no_floats() if weights is None else weights
    origins, placed = np.zeros((k, points.shape[1])), np.zeros(k, np.bool_)
    for _ in range(2):
        offsets, squares, masses = np.zeros_like(origins), np.zeros(k), np.zeros(k)
        _add_rows(points, weights, np.ascontiguousarray(labels), origins, placed, offsets, squares, masses)
        shifts = offsets / np.where(masses > 0, masses, 1.0)[:, None]
        total = float(np.maximum(squares - np.einsum("cj,cj->c", offsets, shifts), 0.0).sum())
        if squares.sum() <= 100 * total:
            break
        origins += shifts  # That row was an outlier, which cost digits: read again from the means.
    return total


@kernel(fastmath={"reassoc", "contract"})
def _add_rows(
    points: np.ndarray,
    weights: Floats,
    labels: Ints,
    origins: Floats,
    placed: np.ndarray,
    offsets: Floats,
    squares: Floats,
    masses: Floats,
) -> None:
    for i in range(len(points)):
        c, weight = np.uint64(labels[i]), weights[i] if len(weights) else 1.0
        if weight > 0:
            if not placed[c]:
                placed[c] = True
                for j in range(points.shape[1]):
                    origins[c, j] = points[i, j]
            square = 0.0
            for j in range(points.shape[1]):
                offset = points[i, j] - origins[c, j]
                offsets[c, j] += weight * offset
                square += offset * offset
            squares[c] += weight * square
            masses[c] += weight
