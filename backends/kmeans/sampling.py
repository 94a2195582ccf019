"""Weighted samples that stand for many points, drawn with the help of a rough clustering.

Points far from their centre, or in a light cluster, are drawn more often and weigh less, so that rare groups are
not missed. The draws are spaced evenly along a curve through each cluster, which in a few dimensions makes a small
sample as accurate as a random one many times its size.
"""

from typing import NamedTuple

import numpy as np

from knowclust.support.arrays import Floats, Ints
from knowclust.support.jit import kernel

_MOST_AXES = 8  # In more dimensions, cells are too coarse to be worth finding.


class Guide(NamedTuple):
    """The rough clustering."""

    labels: Ints
    squares: Floats  # From each point to its centre.
    centres: Floats
    masses: np.ndarray
    cost: float


def drawn(
    points: np.ndarray,
    weights: Floats,
    guide: Guide,
    size: int,
    rng: np.random.Generator,
    alike: bool = False,
) -> tuple[Ints, Floats]:
    """About `size` different rows, and their new weights. If `alike`, the chance is by weight alone."""
    (n, d), k = points.shape, len(guide.centres)
    axes = d if d <= _MOST_AXES else 0
    bits = max(1, min(12, (8 * size // k).bit_length()) // d)
    # Z-order: the bits of a point's step along each axis, interleaved.
    digits = np.arange(bits)
    places = (np.arange(1 << bits)[:, None] >> digits & 1) @ (1 << axes * digits)
    some = slice(None, None, max(1, n // (64 * k)))
    counts = np.bincount(guide.labels[some], minlength=k)
    radii = np.sqrt((np.bincount(guide.labels[some], guide.squares[some], k) + 1e-300) / (counts + 1e-3) / d)
    rates = 0.6 * size / k / guide.masses, 0.4 * size / max(guide.cost, 1e-200)
    if alike:
        rates = np.full(k, size / guide.masses.sum()), 0.0
    cells, totals = np.empty(n, np.int32), np.zeros(k << axes * bits)
    _place(points, weights, guide, *rates, (1 << bits) / (4 * radii), places, axes, cells, totals)
    phases = (totals.cumsum() - totals + rng.random()) % 1
    rows, new_weights = np.empty(2 * size + 2, np.int64), np.empty(2 * size + 2)
    count = _take(weights, guide, *rates, cells, phases, rows, new_weights)
    return rows[:count], new_weights[:count]


@kernel
def _place(
    points: np.ndarray,
    weights: Floats,
    guide: Guide,
    by_cluster: Floats,
    by_cost: float,
    scales: Floats,
    places: Ints,
    axes: int,
    cells: np.ndarray,
    totals: Floats,
) -> None:
    """Each point's cell, and the sum of the chances in each cell."""
    steps, each = len(places), len(totals) // len(scales)
    for i in range(len(points)):
        c = np.uint64(guide.labels[i])
        cell = guide.labels[i] * each
        for j in range(axes):
            step = (points[i, j] - guide.centres[c, j]) * scales[c] + steps / 2
            step = step if step > 0 else 0.0
            cell += places[np.uint32(step if step < steps - 1 else steps - 1)] << j
        chance = weights[i] * (by_cluster[c] + by_cost * guide.squares[i])
        cells[i] = cell
        totals[np.uint64(cell)] += chance if chance < 1 else 1.0


@kernel
def _take(
    weights: Floats,
    guide: Guide,
    by_cluster: Floats,
    by_cost: float,
    cells: np.ndarray,
    phases: Floats,
    rows: Ints,
    new_weights: Floats,
) -> int:
    """Take a point whenever its cell's running sum of chances passes a whole number."""
    count = 0
    for i in range(len(weights)):
        chance = weights[i] * (by_cluster[np.uint64(guide.labels[i])] + by_cost * guide.squares[i])
        chance, cell = chance if chance < 1 else 1.0, np.uint32(cells[i])
        phase = phases[cell] + chance
        taken = phase >= 1
        phases[cell] = phase - taken
        rows[np.uint64(count)], new_weights[np.uint64(count)] = i, weights[i] / chance
        count += taken and count + 1 < len(rows)
    return count
