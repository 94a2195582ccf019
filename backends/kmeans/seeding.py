"""Centres to descend from: fresh ones, and changes to those of earlier candidates."""

import math

import numpy as np

from knowclust.backends.kmeans import distances
from knowclust.compiler.arrays import Floats, Ints
from knowclust.compiler.jit import kernel

_SEEDING_POINTS = 2048  # Or 16 for each centre, if that is more.


def spread_centres(points: np.ndarray, weights: Floats, k: int, rng: np.random.Generator) -> Floats:
    """Greedy k-means++, on a sample where there are many points."""
    most = max(_SEEDING_POINTS, 16 * k)
    if len(points) > most:
        sample = rng.integers(len(points), size=most)
        points, weights = points[sample], weights[sample]
    columns = np.ascontiguousarray(points.T, np.float64)
    chosen = np.empty(k, np.int64)
    _plus_plus(columns, weights, rng.random((k, 2 + int(math.log(k)))), chosen)
    return points[chosen].astype(np.float64)


def relocated(points: np.ndarray, weights: Floats, centres: Floats, rng: np.random.Generator) -> Floats:
    """The centres with one moved onto a point, most likely a point that is badly served."""
    sample = rng.integers(len(points), size=32)
    need = np.cumsum(distances.nearest(points[sample], centres)[1] * weights[sample])
    moved = centres.copy()
    moved[rng.integers(len(centres))] = points[sample[np.searchsorted(need, rng.random() * need[-1])]]
    return moved


def crossed(mother: Floats, father: Floats, rng: np.random.Generator) -> Floats:
    """The mother's centres, with about half replaced by the father's that match them."""
    squares = distances.all_squares(mother, father)
    partner = np.full(len(mother), -1)
    _match(np.argsort(squares, axis=None), partner)
    return np.where(rng.random((len(mother), 1)) < 0.5, mother, father[partner])


@kernel
def _match(order: Ints, partner: Ints) -> None:
    k = len(partner)
    taken = np.zeros(k, np.int64)
    for pair in order:
        a, b = pair // k, pair % k
        if partner[a] < 0 and not taken[b]:
            partner[a], taken[b] = b, 1


@kernel(fastmath=distances.REORDER)
def _plus_plus(columns: Floats, weights: Floats, draws: Floats, chosen: Ints) -> None:
    d, n = columns.shape
    closest, trial, best, running = np.zeros(n), np.zeros(n), np.zeros(n), np.zeros(n)
    for c in range(len(chosen)):
        total = 0.0
        for i in range(n):
            total += weights[i] * (closest[i] if c else 1.0)
            running[i] = total
        least = np.inf
        for t in range(draws.shape[1] if c else 1):
            pick, end = 0, n - 1
            while pick < end:
                middle = (pick + end) // 2
                if running[middle] > draws[c, t] * total:
                    end = middle
                else:
                    pick = middle + 1
            for i in range(n):
                trial[i] = 0.0
            for j in range(d):
                x = columns[j, pick]
                for i in range(n):
                    trial[i] += (columns[j, i] - x) * (columns[j, i] - x)
            cost = 0.0
            for i in range(n):
                if c and closest[i] < trial[i]:
                    trial[i] = closest[i]
                cost += weights[i] * trial[i]
            if cost < least:
                least, chosen[c] = cost, pick
                trial, best = best, trial
        closest, best = best, closest
