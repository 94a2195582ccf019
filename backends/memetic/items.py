"""A model's must-link components as weighted points, on a scale that every kernel can work at."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from knowclust.backends.memetic import distances, embedding
from knowclust.compiler.model.model import Model
from knowclust.support.arrays import Floats, Ints
from knowclust.support.budget import Budget
from knowclust.support.threads import INLINE, Pool

_COPIED_CELLS = 150_000  # So few are always centred and scaled.
_WIDENED_CELLS = 1_000_000  # So few are made float64, which spares compiling the kernels for float32.
_LEAST_WEIGHT = 1e-9  # What a row of weight 0 weighs, beside the lightest other row.


@dataclass(frozen=True, eq=False)
class Items:
    """One point for each must-link component, numbered as `model.components` numbers them.

    The weighted sum of squares of the items, plus `penalty` times the weighted violations, is the objective up to a
    constant and a positive factor.
    """

    # (count, d), dense and C-order, never to be written to: centred and scaled to about 1, unless it is the
    # caller's own large array. Float32 only if large. One column of zeros where there are no features.
    points: np.ndarray
    # All positive. A row of weight 0 has next to none, so that it takes the nearest cluster allowed and moves no
    # centre: judge a move by a tolerance in proportion to the item's weight.
    weights: Floats
    sizes: Ints  # Rows in each item.
    of_row: Ints
    penalty: float  # The objective's, in the units of `points` and `weights`.
    # The items as a CSR matrix on the same scale, where `points` only approximates sparse rows.
    sparse: Any = None

    @classmethod
    def of(cls, model: Model, pool: Pool = INLINE, budget: Budget | None = None) -> "Items":
        metric, components, sparse = model.metric, model.components, None
        weights, weight_scale = _positive_weights(model.weights, model.n)
        if metric is None:
            points, scale = np.zeros((model.n, 1)), 1.0
        elif not metric.is_sparse:
            points, scale = _normalised(metric.points)
        else:
            matrix, rank = embedding.used_columns(metric.points), embedding.rank_for(model.n, model.k)
            if matrix.shape[1] <= rank:
                points, scale = _normalised(matrix.toarray())
            else:
                scale = _unit_scale(np.abs(matrix.data).max())
                matrix.data *= scale
                points, sparse = embedding.embedded(matrix, rank, pool, budget or Budget()), matrix
        if components.count < model.n:
            points, masses = distances.sums(points, weights, components.of_row, components.count, pool)
            points /= masses[:, None]
            if sparse is not None:
                sparse = embedding.sums(
                    sparse, weights / masses[components.of_row], components.of_row, components.count
                )
            weights = masses
        penalty = min(max(model.penalty * scale * scale * weight_scale, 1e-100), 1e100)
        sizes = components.sizes if components.count < model.n else np.ones(model.n, np.int64)
        return cls(points, weights, sizes, components.of_row, penalty if model.penalty else 0.0, sparse)

    def __len__(self) -> int:
        return len(self.points)

    def sample(self, which: Ints, weights: Floats) -> "Items":
        """These items, each as a row of its own."""
        points = self.points.take(which, axis=0)
        points = points if points.size > _WIDENED_CELLS else np.asarray(points, np.float64)
        return Items(points, weights, np.ones(len(which), np.int64), np.arange(len(which)), self.penalty)

    def row_labels(self, labels: np.ndarray) -> Ints:
        return np.asarray(labels if len(self) == len(self.of_row) else labels[self.of_row], np.int64)

    def item_labels(self, row_labels: Ints) -> Ints:
        labels = np.empty(len(self), np.int64)
        labels[self.of_row] = row_labels
        return labels


def _unit_scale(size: float) -> float:
    """The power of two that brings `size` near 1. Multiplying by it rounds nothing."""
    return math.ldexp(1.0, min(1000, -math.frexp(size)[1])) if size > 0 else 1.0


def _positive_weights(weights: Floats | None, n: int) -> tuple[Floats, float]:
    if weights is None or not weights.any():
        return np.full(n, 1.0 if weights is None else _LEAST_WEIGHT), 1.0
    scale = _unit_scale(float(weights.max()))
    scaled = weights * scale
    return np.maximum(scaled, max(_LEAST_WEIGHT * scaled[scaled > 0].min(), 1e-30)), scale


def _normalised(points: np.ndarray) -> tuple[np.ndarray, float]:
    """The points centred and scaled, and the scale. Many points that need neither are left as they are."""
    sample = np.sort(points[:: max(1, len(points) // 64)], axis=0).astype(np.float64)
    middle = sample[len(sample) // 2]
    dtype = points.dtype if points.size > _WIDENED_CELLS else np.float64
    if points.size > _COPIED_CELLS and points.dtype == dtype:
        extent = (sample[-1] - sample[0]).max()
        # Centring restores no digit that float32 has lost.
        if 1e-6 < extent < 1e9 and (points.dtype == np.float32 or np.abs(middle).max() < 8 * extent):
            return points, 1.0
    normalised = np.subtract(points, middle, dtype=dtype)
    largest = float(max(normalised.max(initial=0.0), -normalised.min(initial=0.0)))
    typical = float((sample[3 * len(sample) // 4] - sample[len(sample) // 4]).max()) or largest
    # Beside a wild value, the squares of the others must not vanish in float32.
    scale = _unit_scale(max(min(largest, 1e12 * typical), 1e-17 * largest))
    return np.ldexp(normalised, math.frexp(scale)[1] - 1, out=normalised), scale
