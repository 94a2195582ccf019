"""Well-spread points: k-means++ (Arthur and Vassilvitskii) and the farthest-first traversal (Gonzalez).

The caller measures the distances, so any measure will do and no kernel is loaded.
"""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.random import Generator

from knowclust.support.arrays import Floats, Ints, no_ints


def kmeans_plus_plus(
    squares_to: Callable[[Ints], Floats],
    weights: Floats,
    count: int,
    rng: Generator,
    *,
    closest: Floats | None = None,
    growth: float = 0.0,
) -> Ints:
    """`count` points, each drawn by its weight times its squared distance from those before. They may repeat.

    `squares_to` gives every point's squared distance to the nearest of some points, and `closest` that to any centres
    which are there already. With `growth`, points are drawn in batches of that share of their number so far.
    """
    chosen = batch = no_ints()
    while len(chosen) < count:
        if len(batch):
            closest = squares_to(batch) if closest is None else np.minimum(closest, squares_to(batch))
        size = min(count - len(chosen), max(1, int(growth * (len(chosen) + 1))))
        odds = closest * weights if closest is not None and closest.any() else weights
        batch = weighted_draws(odds, size, rng)
        chosen = np.concatenate([chosen, batch])
    return chosen


def weighted_draws(weights: Floats, count: int, rng: Generator) -> Ints:
    """With replacement. Unlike `rng.choice`, it asks nothing of the weights' sum."""
    running = weights.cumsum()
    return running.searchsorted((1 - rng.random(count)) * running[-1]).clip(max=len(running) - 1)


def farthest_first(
    distances_to: Callable[[int], Floats], first: int, weights: np.ndarray | float = 1.0
) -> Iterator[tuple[int, float]]:
    """Every point once, each the farthest by its weight from those before it; and that weighted distance.

    `distances_to` gives every point's distance to one, and is called only as the traversal goes on.
    """
    yield first, np.inf
    closest = np.array(distances_to(point := first) * weights, np.float64)
    left = np.arange(len(closest)) != first
    for _ in range(len(closest) - 1):
        point = int(np.where(left, closest, -np.inf).argmax())
        point = point if left[point] else int(left.argmax())
        yield point, float(closest[point])
        left[point] = False
        np.minimum(closest, distances_to(point) * weights, out=closest)
