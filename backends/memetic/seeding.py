"""Centres to descend from: k-means++, oversampling with Ward's merging (Ward; Fränti's pairwise nearest
neighbour), and the mutations and crossover of the population search."""

import numpy as np
from numpy.random import Generator

from knowclust.backends.memetic import distances
from knowclust.support.arrays import Floats, Ints
from knowclust.support.geometry.seeds import kmeans_plus_plus, weighted_draws
from knowclust.support.jit import REORDER, kernel

SAMPLE = 2048  # Points that seeds are drawn from, or 16 for each centre if that is more.
MOST_MERGED = 2000  # Merging takes time in the square of k, and cannot be interrupted.


def stratified(n: int, size: int, rng: Generator) -> Ints:
    """A stratified sample: one of 0..n-1 at random from each of `size` equal stretches."""
    edges = np.arange(size + 1) * n // size
    return edges[:-1] + (rng.random(size) * np.diff(edges)).astype(np.int64)


def sample_of(points: np.ndarray, weights: Floats, size: int, rng: Generator) -> tuple[Floats, Floats]:
    if len(points) > size:
        rows = stratified(len(points), size, rng)
        points, weights = points.take(rows, axis=0), weights[rows]
    return np.asarray(points, np.float64), weights


def plus_plus_centres(points: np.ndarray, weights: Floats, k: int, rng: Generator) -> Floats:
    points, weights = sample_of(points, weights, max(SAMPLE, 8 * k), rng)
    return points[plus_plus_points(points, weights, k, rng)]


def plus_plus_points(
    points: np.ndarray, weights: Floats, count: int, rng: Generator, centres: Floats | None = None
) -> Ints:
    """The points that k-means++ adds to any given centres. Batches keep the calls few."""

    def squares_to(chosen: Ints) -> Floats:
        return distances.nearest(points, points[chosen])[1]

    closest = None if centres is None else distances.nearest(points, centres)[1]
    return kmeans_plus_plus(squares_to, weights, count, rng, closest=closest, growth=0.5)


def oversampled(points: np.ndarray, weights: Floats, k: int, rng: Generator) -> Floats:
    """Too many centres, merged down to k: they seldom miss a group or put two centres in one."""
    points, weights = sample_of(points, weights, max(SAMPLE, 16 * k), rng)
    if k > MOST_MERGED:
        return plus_plus_centres(points, weights, k, rng)
    return merged_down(points, weights, plus_plus_centres(points, weights, 2 * k + 1, rng), k, rng)


def merged_down(points: np.ndarray, weights: Floats, centres: Floats, k: int, rng: Generator) -> Floats:
    """The means of the points nearest to each of too many centres, merged down to k."""
    points, weights = sample_of(points, weights, max(16 * SAMPLE, 64 * k), rng)
    totals, masses = distances.sums(points, weights, distances.nearest(points, centres)[0], len(centres))
    centres = np.divide(totals, masses[:, None], out=centres.copy(), where=masses[:, None] > 0)
    gone = _merge(centres, masses, len(centres) - k)
    spare = np.ones(len(centres), np.bool_)
    spare[gone] = spare[:k] = False
    centres[gone[gone < k]] = centres[spare]  # The first k keep their numbers.
    return centres[:k]


def relocated(
    points: np.ndarray, weights: Floats, centres: Floats, count: int, by_merging: bool, rng: Generator
) -> Floats:
    """The centres with `count` moved onto points that are badly served: any, or the cheapest to merge."""
    k, moved = len(centres), centres.copy()
    points, weights = sample_of(points, weights, 32 * k if by_merging else 64 + 2 * count, rng)
    labels, squares = distances.nearest(points, centres)
    if by_merging:
        masses = np.bincount(labels, weights, k)
        gone = _merge(moved, masses * rng.lognormal(0, 0.5, k), count)
        costs = np.bincount(labels, squares * weights, k)
        squares *= (costs / (costs.max() or 1.0))[labels]  # Splitting a costly cluster gains most.
    else:
        gone = rng.integers(k, size=count)
    moved[gone] = points[weighted_draws(squares * weights, count, rng)]
    return moved


def crossover(parent: Floats, mate: Floats, rng: Generator) -> Floats:
    """The parent's centres, with some replaced by the mate's that match them: those of one region, or any."""
    squares = distances.all_squares(parent, mate)
    partner = np.full(len(parent), -1)
    _match(np.argsort(squares, axis=None), partner, np.zeros(len(parent), np.int64))
    keys = squares[:, rng.integers(len(parent))] if rng.random() < 0.7 else rng.random(len(parent))
    return np.where(keys[:, None] > keys[rng.integers(len(parent))], parent, mate[partner])


def _merge(centres: Floats, masses: Floats, count: int) -> Ints:
    """Ward's method, in place, `count` times. Each pair's mean takes its lower number; returns the others."""
    columns, gone = centres.T.copy(), np.empty(count, np.int64)
    _ward(columns, masses + 1e-100, gone, np.full(len(masses), -1), np.zeros((3, len(masses))))
    centres[:] = columns.T
    return gone


@kernel
def _match(order: Ints, partner: Ints, taken: Ints) -> None:
    """Greedy matching, of the pairs in this order."""
    for pair in order:
        a, b = pair // len(partner), pair % len(partner)
        if partner[a] < 0 and not taken[b]:
            partner[a], taken[b] = b, 1


@kernel(fastmath=REORDER)
def _ward(columns: Floats, masses: Floats, gone: Ints, partner: Ints, scratch: Floats) -> None:
    # Merging never brings a cluster nearer to a third, so an outdated cost is a lower bound, renewed on demand.
    (d, k), costs, trial, is_gone = columns.shape, scratch[0], scratch[1], scratch[2]
    merged = 0
    while merged < len(gone):
        a, low = -1, np.inf
        for c in range(k):
            if not is_gone[c] and (a < 0 or costs[c] < low):
                a, low = c, costs[c]
        b = partner[a]
        if b < 0:
            for c in range(k):
                trial[c] = 0.0
            for j in range(d):
                x = columns[j, a]
                for c in range(k):
                    trial[c] += (columns[j, c] - x) * (columns[j, c] - x)
            for c in range(k):
                trial[c] *= masses[a] * masses[c] / (masses[a] + masses[c])
            for c in range(k):
                if c != a and not is_gone[c] and (b < 0 or trial[c] < low):
                    b, low = c, trial[c]
            partner[a], costs[a] = b, low
            continue
        a, b = (a, b) if a < b else (b, a)
        masses[a] += masses[b]
        for j in range(d):
            columns[j, a] += (columns[j, b] - columns[j, a]) * masses[b] / masses[a]
        for c in range(k):
            partner[c] = -1 if c == a or partner[c] == a or partner[c] == b else partner[c]
        is_gone[b], gone[merged], merged = 1.0, b, merged + 1
