"""Coresets by sensitivity sampling (Feldman and Langberg), with the help of a rough clustering.

Points far from their centre, or in a light cluster, are drawn more often and weigh less, so that rare groups are
not missed. The sampling is systematic, along a Z-order curve through each cluster, which in a few dimensions makes a
small sample as accurate as a random one many times its size.
"""

from typing import NamedTuple

import numpy as np

from knowclust.support.arrays import Floats, Ints
from knowclust.support.jit import inline, kernel

_MOST_AXES = 8  # In more dimensions, cells are too coarse to be worth finding.


class RoughClustering(NamedTuple):
    labels: Ints
    squares: Floats  # From each point to its centre.
    centres: Floats
    masses: np.ndarray
    cost: float


class _Sensitivity(NamedTuple):
    weights: Floats
    rough: RoughClustering
    by_cluster: Floats
    by_cost: float


class _Curve(NamedTuple):
    scales: Floats  # For each cluster, the steps in a unit of length.
    places: Ints  # Each step's bits, spread out to be interleaved with those of the other axes.
    axes: int


def coreset(
    points: np.ndarray,
    weights: Floats,
    rough: RoughClustering,
    size: int,
    rng: np.random.Generator,
    uniform: bool = False,
) -> tuple[Ints, Floats]:
    """About `size` different rows, and their new weights. If `uniform`, the chance is by weight alone."""
    (n, d), k = points.shape, len(rough.centres)
    axes = d if d <= _MOST_AXES else 0
    bits = max(1, min(12, (8 * size // k).bit_length()) // d)
    digits = np.arange(bits)
    places = (np.arange(1 << bits)[:, None] >> digits & 1) @ (1 << axes * digits)
    some = slice(None, None, max(1, n // (64 * k)))
    counts = np.bincount(rough.labels[some], minlength=k)
    radii = np.sqrt((np.bincount(rough.labels[some], rough.squares[some], k) + 1e-300) / (counts + 1e-3) / d)
    rates = 0.6 * size / k / rough.masses, 0.4 * size / max(rough.cost, 1e-200)
    if uniform:
        rates = np.full(k, size / rough.masses.sum()), 0.0
    sensitivity = _Sensitivity(weights, rough, *rates)
    cells, totals = np.empty(n, np.int32), np.zeros(k << axes * bits)
    _place(points, sensitivity, _Curve((1 << bits) / (4 * radii), places, axes), cells, totals)
    phases = (totals.cumsum() - totals + rng.random()) % 1
    rows, new_weights = np.empty(2 * size + 2, np.int64), np.empty(2 * size + 2)
    count = _take(sensitivity, cells, phases, rows, new_weights)
    return rows[:count], new_weights[:count]


@inline
def _chance(sensitivity: _Sensitivity, i: int) -> float:
    weights, rough, by_cluster, by_cost = sensitivity
    chance = weights[i] * (by_cluster[np.uint64(rough.labels[i])] + by_cost * rough.squares[i])
    return chance if chance < 1 else 1.0


@kernel
def _place(
    points: np.ndarray, sensitivity: _Sensitivity, curve: _Curve, cells: np.ndarray, totals: Floats
) -> None:
    """Each point's cell, and the sum of the chances in each cell."""
    (scales, places, axes), rough = curve, sensitivity.rough
    steps, each = len(places), len(totals) // len(scales)
    for i in range(len(points)):
        c = np.uint64(rough.labels[i])
        cell = rough.labels[i] * each
        for j in range(axes):
            step = (points[i, j] - rough.centres[c, j]) * scales[c] + steps / 2
            step = step if step > 0 else 0.0
            cell += places[np.uint32(step if step < steps - 1 else steps - 1)] << j
        cells[i] = cell
        totals[np.uint64(cell)] += _chance(sensitivity, i)


@kernel
def _take(
    sensitivity: _Sensitivity, cells: np.ndarray, phases: Floats, rows: Ints, new_weights: Floats
) -> int:
    """Take a point whenever its cell's running sum of chances passes a whole number."""
    count, weights = 0, sensitivity.weights
    for i in range(len(weights)):
        chance, cell = _chance(sensitivity, i), np.uint32(cells[i])
        phase = phases[cell] + chance
        taken = phase >= 1
        phases[cell] = phase - taken
        rows[np.uint64(count)], new_weights[np.uint64(count)] = i, weights[i] / chance
        count += taken and count + 1 < len(rows)
    return count
