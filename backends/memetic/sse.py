"""How a move changes the sum of squares once the means have followed it (Hartigan and Wong), for use in kernels.

A point that joins a cluster has a positive weight, and one that leaves a negative one. `mass` is the cluster's
weight before the move.
"""

import numpy as np

from knowclust.support.arrays import Floats
from knowclust.support.jit import inline


@inline
def squared_distance(points: np.ndarray, i: int, centres: Floats, c: int) -> float:
    total = 0.0
    for j in range(points.shape[1]):
        gap = points[i, j] - centres[c, j]
        total += gap * gap
    return total


@inline
def hartigan_cost(square: float, mass: float, weight: float) -> float:
    """The change for each unit of `weight`, of a point at this squared distance from the mean."""
    return square * mass / (mass + weight)


@inline
def exchange_delta(
    points: np.ndarray,
    pair: tuple[int, int],
    weights: tuple[float, float],
    means: Floats,
    c: int,
    mass: float,
) -> float:
    """The change in cluster c when two points join or leave it at once."""
    (first, second), (u, v) = pair, weights
    squares = shift = 0.0
    for j in range(points.shape[1]):
        x, y = points[first, j] - means[c, j], points[second, j] - means[c, j]
        squares += u * x * x + v * y * y
        shift += (u * x + v * y) * (u * x + v * y)
    return squares - shift / (mass + u + v)
