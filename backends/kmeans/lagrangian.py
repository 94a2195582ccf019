"""The augmented Lagrangian method (Hestenes; Powell) for bounds on sizes, with an adaptive penalty for each cluster.

It brings the sizes close to their bounds at little more than the cost of plain k-means, but not exactly within them.
"""

import math
from typing import NamedTuple

import numpy as np

from knowclust.backends.kmeans.momentum import Centres, move_point
from knowclust.backends.memetic.sse import squared_distance
from knowclust.backends.memetic.tiles import LANES, fill_lanes, find_least, new_tile, score, take_score
from knowclust.support.arrays import Floats, Ints
from knowclust.support.jit import REORDER, inline, kernel


class Lagrangian(NamedTuple):
    duals: Floats  # The multiplier, plus the penalty parameter times how far the size is now past a bound.
    multipliers: Floats
    penalties: Floats
    residuals: Floats  # How far each size was off after the last pass.
    low: Ints
    high: Ints


@inline
def _update_dual(lagrangian: Lagrangian, c: int, count: int) -> float:
    duals, multipliers, penalties, _, low, high = lagrangian
    above = multipliers[c] + penalties[c] * (count - high[c])
    below = multipliers[c] + penalties[c] * (count - low[c])
    duals[c] = above if above > 0 else below if below < 0 else 0.0
    return duals[c]


@kernel(fastmath=REORDER)
def lagrangian_pass(
    points: np.ndarray, weights: Floats, labels: Ints, centres: Centres, lagrangian: Lagrangian
) -> tuple[int, float]:
    """One pass of moves, which the duals follow at once, and then a step of the multipliers.

    Returns the number of moves, and how far the sizes are off in all.
    """
    (duals, multipliers, penalties, residuals, _, _), (positions, masses, counts) = lagrangian, centres[:3]
    tile, own_scores, moves = new_tile(positions, duals), np.empty(LANES, np.float32), 0
    # For each cluster, how many points come or go, and the sum of their distances from its centre.
    movers, lengths = np.zeros(len(duals)), np.zeros(len(duals))
    for first in range(0, len(points), LANES):
        count = fill_lanes(tile, weights, first, len(points))
        score(points, tile, count)
        for lane in range(count):
            own_scores[lane] = take_score(tile, lane, labels[np.uint64(first + lane)])
        find_least(tile)
        for lane in range(count):
            if tile.least[lane] < own_scores[lane]:
                i = first + lane
                a, b, weight = labels[i], int(tile.best[lane]), weights[i]
                stay, go = (
                    squared_distance(points, i, positions, a),
                    squared_distance(points, i, positions, b),
                )
                if (
                    (stay - go) * weight > duals[b] - duals[a]
                    and counts[a] > 1
                    and masses[a] > 1.000001 * weight
                ):
                    move_point(points, i, weight, a, b, centres, tile)
                    for c, square in ((a, stay), (b, go)):
                        movers[c] += 1
                        lengths[c] += math.sqrt(weight * square)
                        tile.duals[c] = _update_dual(lagrangian, c, counts[c])
                    labels[i], moves = b, moves + 1
    off = 0.0
    for c in range(len(duals)):
        residual = (duals[c] - multipliers[c]) / penalties[c]
        persistence = residual / residuals[c] if residuals[c] else 0.0
        if persistence < -0.5:
            penalties[c] *= 0.7
        elif persistence > 0.7 and abs(residual) > 1.5:  # The dual has a gap between groups to cross.
            penalties[c] *= 4.0 if persistence > 0.95 else 2.0
        if movers[c]:
            # A row that joins attracts the centre, and so more rows, by this much: the dual must rise faster.
            least = 2 * (lengths[c] / movers[c]) ** 2 / counts[c]
            penalties[c] = (
                least
                if penalties[c] < least
                else 12 * least
                if penalties[c] > 12 * least > 0
                else penalties[c]
            )
        multipliers[c], residuals[c], off = duals[c], residual, off + abs(residual)
        _update_dual(lagrangian, c, counts[c])
    return moves, off
