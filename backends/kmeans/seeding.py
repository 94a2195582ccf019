"""Centres to descend from: fresh ones, and changes to those of earlier candidates."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from knowclust.backends.kmeans import distances
from knowclust.support.arrays import Floats, Ints, distinct, offsets
from knowclust.support.jit import REORDER, kernel

_SEEDING_POINTS = 2048  # Or 16 for each centre, if that is more.
MOST_MERGED = 2000  # Merging takes time in the square of k, and cannot be interrupted.


def evenly(n: int, size: int, rng: Generator) -> Ints:
    """One of 0..n-1 at random from each of `size` equal stretches."""
    edges = np.arange(size + 1) * n // size
    return edges[:-1] + (rng.random(size) * np.diff(edges)).astype(np.int64)


def sample_of(points: np.ndarray, weights: Floats, size: int, rng: Generator) -> tuple[Floats, Floats]:
    if len(points) > size:
        rows = evenly(len(points), size, rng)
        points, weights = points.take(rows, axis=0), weights[rows]
    return np.asarray(points, np.float64), weights


def scattered(points: np.ndarray, weights: Floats, k: int, rng: Generator) -> Floats:
    points, weights = sample_of(points, weights, max(_SEEDING_POINTS, 8 * k), rng)
    return points[seeds(points, weights, k, rng)]


def seeds(points: Floats, weights: Floats, k: int, rng: Generator) -> Ints:
    """The points that k-means++ picks, drawn in batches that grow by half."""
    batches = [_drawn(weights, 1, rng)]
    closest, count = np.full(len(points), np.inf), 1
    while count < k:
        np.minimum(closest, distances.nearest(points, points[batches[-1]])[1], out=closest)
        chances = closest * weights if closest.any() else weights
        batches.append(_drawn(chances, min(k - count, (count + 1) // 2), rng))
        count += len(batches[-1])
    return np.concatenate(batches)


def spread_centres(points: np.ndarray, weights: Floats, k: int, rng: Generator) -> Floats:
    """Too many centres, merged down to k: they seldom miss a group or put two centres in one."""
    points, weights = sample_of(points, weights, max(_SEEDING_POINTS, 16 * k), rng)
    if k > MOST_MERGED:
        return scattered(points, weights, k, rng)
    return pooled(points, weights, scattered(points, weights, 2 * k + 1, rng), k, rng)


def cut(
    points: np.ndarray,
    sizes: Ints,
    rng: Generator,
    expired: Callable[[], bool] = lambda: False,
    firsts: Ints | None = None,
) -> Ints:
    """An order of the points in which runs of these sizes are compact, made by cutting across the longest axis.

    `firsts` keeps the cuts that are already made: it has each part's first run, and then the number of runs.
    """
    (n, d), edges = points.shape, offsets(sizes)
    firsts, order = np.array([0, len(sizes)]) if firsts is None else firsts, np.arange(n)
    while (count := len(firsts) - 1) < len(sizes) and not expired():
        cells = np.repeat(np.arange(count), np.diff(edges[firsts]))
        gaps = np.asarray(points.take(order, axis=0), np.float64)
        gaps -= distances.means(gaps, np.ones(n), cells, count)[cells]
        along = np.einsum("ij,ij->i", gaps, rng.standard_normal((count, d))[cells])
        for _ in range(2):  # Power iterations.
            along /= np.abs(along).max() + 1e-300
            along = np.einsum("ij,ij->i", gaps, distances.sums(gaps, along, cells, count)[0][cells])
        order = order[np.lexsort((along, cells))]
        firsts = distinct(np.r_[firsts, (firsts[:-1] + firsts[1:]) // 2])
    return order


def bisected(points: Floats, shares: np.ndarray, rng: Generator) -> Floats:
    """The means of compact cells that hold about these shares of the points."""
    n, k = len(points), len(shares)
    sizes = 1 + np.diff(np.round(np.r_[0, shares.cumsum()] * ((n - k) / shares.sum()))).astype(np.int64)
    return distances.means(points[cut(points, sizes, rng)], np.ones(n), np.repeat(np.arange(k), sizes), k)


def pooled(points: np.ndarray, weights: Floats, centres: Floats, k: int, rng: Generator) -> Floats:
    """The means of the points nearest to each of too many centres, merged down to k."""
    points, weights = sample_of(points, weights, max(16 * _SEEDING_POINTS, 64 * k), rng)
    totals, masses = distances.sums(points, weights, distances.nearest(points, centres)[0], len(centres))
    centres = np.divide(totals, masses[:, None], out=centres.copy(), where=masses[:, None] > 0)
    gone = _merge(centres, masses, len(centres) - k)
    spare = np.ones(len(centres), np.bool_)
    spare[gone] = spare[:k] = False
    centres[gone[gone < k]] = centres[spare]  # The first k keep their numbers.
    return centres[:k]


def relocated(
    points: np.ndarray, weights: Floats, centres: Floats, count: int, wisely: bool, rng: Generator
) -> Floats:
    """The centres with `count` moved onto points that are badly served: any, or those that are likely spare."""
    k, moved = len(centres), centres.copy()
    points, weights = sample_of(points, weights, 32 * k if wisely else 64 + 2 * count, rng)
    labels, squares = distances.nearest(points, centres)
    if wisely:
        masses = np.bincount(labels, weights, k)
        gone = _merge(moved, masses * rng.lognormal(0, 0.5, k), count)
        costs = np.bincount(labels, squares * weights, k)
        squares *= (costs / (costs.max() or 1.0))[labels]  # Splitting a costly cluster gains most.
    else:
        gone = rng.integers(k, size=count)
    moved[gone] = points[_drawn(squares * weights, count, rng)]
    return moved


def crossed(mother: Floats, father: Floats, rng: Generator) -> Floats:
    """The mother's centres, with some replaced by the father's that match them: those of one region, or any."""
    squares = distances.all_squares(mother, father)
    partner = np.full(len(mother), -1)
    _match(np.argsort(squares, axis=None), partner, np.zeros(len(mother), np.int64))
    keys = squares[:, rng.integers(len(mother))] if rng.random() < 0.7 else rng.random(len(mother))
    return np.where(keys[:, None] > keys[rng.integers(len(mother))], mother, father[partner])


def _drawn(chances: Floats, count: int, rng: Generator) -> Ints:
    running = chances.cumsum()
    return running.searchsorted((1 - rng.random(count)) * running[-1]).clip(max=len(running) - 1)


def _merge(centres: Floats, masses: Floats, count: int) -> Ints:
    """Ward's method, in place, `count` times. Each pair's mean takes its lower number; returns the others."""
    columns, gone = centres.T.copy(), np.empty(count, np.int64)
    _ward(columns, masses + 1e-100, gone, np.full(len(masses), -1), np.zeros((3, len(masses))))
    centres[:] = columns.T
    return gone


@kernel
def _match(order: Ints, partner: Ints, taken: Ints) -> None:
    for pair in order:
        a, b = pair // len(partner), pair % len(partner)
        if partner[a] < 0 and not taken[b]:
            partner[a], taken[b] = b, 1


@kernel(fastmath=REORDER)
def _ward(columns: Floats, masses: Floats, gone: Ints, partner: Ints, room: Floats) -> None:
    # Merging never brings a cluster nearer to a third, so an outdated price is a lower bound, renewed on demand.
    (d, k), prices, trial, barred = columns.shape, room[0], room[1], room[2]
    merged = 0
    while merged < len(gone):
        a, low = -1, np.inf
        for c in range(k):
            if not barred[c] and (a < 0 or prices[c] < low):
                a, low = c, prices[c]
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
                if c != a and not barred[c] and (b < 0 or trial[c] < low):
                    b, low = c, trial[c]
            partner[a], prices[a] = b, low
            continue
        a, b = (a, b) if a < b else (b, a)
        masses[a] += masses[b]
        for j in range(d):
            columns[j, a] += (columns[j, b] - columns[j, a]) * masses[b] / masses[a]
        for c in range(k):
            partner[c] = -1 if c == a or partner[c] == a or partner[c] == b else partner[c]
        barred[b], gone[merged], merged = 1.0, b, merged + 1
