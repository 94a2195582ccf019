"""Centres that run ahead of their means: Nesterov's momentum with adaptive restarts (O'Donoghue and Candès).

It shortens the slow end of a k-means descent. The test for convergence is here too.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from knowclust.backends.memetic.tiles import Tile
from knowclust.support.arrays import Floats, Ints
from knowclust.support.jit import REORDER, inline, kernel

_STATUS = np.dtype(
    [
        ("tolerance", "f8"),  # A sweep that gains no more than this has converged.
        ("visit_work", "f8"),  # Of scoring one point.
        ("work", "f8"),
        ("streak", "f8"),  # Sweeps since momentum was restarted.
        ("slack", "f8"),  # Widens the active set. Positive if the next sweep is a full one.
        ("visits", "f8"),  # Points scored since the last full sweep.
        ("overshoot", "f8"),  # How far momentum has left the cost above its least so far.
        ("done", "?"),
    ],
    align=True,
)


class Centres(NamedTuple):
    positions: Floats  # What points are scored against: the means plus `lead`.
    masses: Floats
    counts: Ints
    means: Floats  # As they were before the sweep, like `old_masses`.
    lead: Floats
    old_masses: Floats
    drift: Floats  # How far each centre has travelled.
    status: Any  # A record of `_STATUS`.

    @classmethod
    def at(cls, means: Floats, masses: Floats, counts: Ints, tolerance: float) -> "Centres":
        status, drift, lead = np.zeros(1, _STATUS)[0], np.zeros(len(masses)), np.zeros(means.shape)
        status["tolerance"] = tolerance
        return cls(means.copy(), masses, counts, means.copy(), lead, masses.copy(), drift, status)


@inline
def move_point(
    points: np.ndarray, i: int, weight: float, a: int, b: int, centres: Centres, tile: Tile
) -> None:
    """From cluster a to b. Both centres follow at once."""
    positions, masses, counts, _, lead, _, _, _ = centres
    d = points.shape[1]
    for c, sign in ((a, -1), (b, 1)):
        masses[c] += sign * weight
        counts[c] += sign
        share = sign * weight / masses[c]
        for j in range(d):
            positions[c, j] += share * (points[i, j] - positions[c, j] + lead[c, j])
        for j in range(d):
            tile.centres[np.uint64(c * d + j)] = positions[c, j]


@kernel(fastmath=REORDER)
def extrapolate(centres: Centres, n: int, moves: int, visits: int) -> None:
    """After a sweep: set the centres ahead by their momentum, add up their drift, and choose the next sweep."""
    positions, masses, _, means, lead, old_masses, drift, status = centres
    k, d = positions.shape
    progress = gain = ahead = 0.0
    for c in range(k):
        for j in range(d):
            step = positions[c, j] - lead[c, j] - means[c, j]
            progress += masses[c] * step * step
            gain += (
                masses[c] * step * (step + 2 * means[c, j]) + (masses[c] - old_masses[c]) * means[c, j] ** 2
            )
            ahead += lead[c, j] * lead[c, j]
    converged = moves == 0 or progress <= status.tolerance
    status.streak = 0 if converged or gain < 0 or moves < 8 + k // 2 else status.streak + 1
    # A centre seldom heads straight at a given point, so only part of its path counts against the point's margin.
    momentum, share, farthest = status.streak / (status.streak + 3), math.sqrt(2 / (d + 1)), 0.0
    for c in range(k):
        path = 0.0
        for j in range(d):
            step = positions[c, j] - lead[c, j] - means[c, j]
            shift = (1 + momentum) * step - lead[c, j]
            path += shift * shift
            means[c, j], lead[c, j] = means[c, j] + step, momentum * step
            positions[c, j] = means[c, j] + lead[c, j]
        old_masses[c] = masses[c]
        drift[c] += share * math.sqrt(path)
        farthest = drift[c] if drift[c] > farthest else farthest
    status.work += 1.2 * n + status.visit_work * visits + (20 + d) * moves + k * (10 + 2 * d)
    status.visits += visits
    has_overshot = status.overshoot > gain and (ahead > 0 or status.overshoot > 0)
    status.overshoot = status.overshoot - gain if has_overshot else 0
    status.done = converged and status.slack > 0 and (ahead == 0 or status.tolerance > 0)
    # Now and then, and to end with, score every point that any centre could have reached.
    if (converged and ahead == 0) or status.visits > 4 * n:
        status.slack, status.visits = 2 * farthest / share + 1e-300 if status.tolerance else np.inf, 0
    else:
        status.slack = 0


@inline
def may_stop(status: Any, work: float) -> bool:
    """Out of work, a descent still goes on to its best cost so far, so that more work is never worse."""
    return status["done"] or status["work"] >= (2 * work if status["overshoot"] else work)
