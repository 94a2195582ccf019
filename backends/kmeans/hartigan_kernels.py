"""The sweeps of Hartigan's method, over an active set.

As with Hamerly's bounds, a point is scored again only once its two best centres have drifted by its margin.
"""

import math
from typing import NamedTuple

import numpy as np

from knowclust.backends.kmeans.momentum import Centres, extrapolate, may_stop, move_point
from knowclust.backends.memetic.simd import WIDTH, broadcast, load, over, plus, store, times
from knowclust.backends.memetic.sse import hartigan_cost, squared_distance
from knowclust.backends.memetic.tiles import (
    FLOAT32_NOISE,
    FLOAT64_NOISE,
    LANES,
    fill_lanes,
    find_least,
    new_tile,
    score,
    take_score,
)
from knowclust.support.arrays import Floats, Ints
from knowclust.support.jit import REORDER, kernel


class Assignment(NamedTuple):
    points: np.ndarray
    weights: Floats
    labels: Ints
    second: np.ndarray  # Each point's next best cluster,
    safe_drift: np.ndarray  # and how far the two centres may drift, in all, before the point is active again.

    def part(self, a: int, b: int) -> "Assignment":
        points, weights, labels, second, safe_drift = self
        return Assignment(points[a:b], weights[a:b], labels[a:b], second[a:b], safe_drift[a:b])


@kernel(fastmath=REORDER)
def assign(assignment: Assignment, centres: Floats, totals: Floats, masses: Floats, counts: Ints) -> float:
    """Put each point with its nearest centre, and add it to that cluster. Returns about the cost."""
    points, weights, labels, second, safe_drift = assignment
    nothing = masses[:0]
    tile, cost = new_tile(centres, nothing), 0.0
    for first in range(0, len(points), LANES):
        count = fill_lanes(tile, nothing, first, len(points))
        score(points, tile, count)
        find_least(tile)
        for lane in range(count):
            i, c = np.uint64(first + lane), np.uint64(tile.best[lane])
            weight, square = weights[i], tile.least[lane]
            labels[i], safe_drift[i] = c, square if square > FLOAT32_NOISE * tile.lengths[c] else np.inf
            take_score(tile, lane, labels[i])
            cost += weight * square if square < np.inf else 0.0
            masses[c] += weight
            counts[c] += 1
            for j in range(points.shape[1]):
                totals[c, j] += weight * points[i, j]
        find_least(tile)
        for lane in range(count):
            i = np.uint64(first + lane)
            second[i], safe_drift[i] = tile.best[lane], math.sqrt(tile.least[lane]) - math.sqrt(safe_drift[i])
    return cost


@kernel(fastmath=REORDER)
def sweep(assignment: Assignment, centres: Centres) -> tuple[int, int]:
    """Move each active point to where it adds least. Returns the numbers of points moved and scored."""
    points, weights, labels, second, safe_drift = assignment
    positions, masses, counts, _, _, _, drift, status = centres
    tile, n, k, slack = new_tile(positions, masses[:0]), len(points), len(positions), status.slack
    rows, scores = tile.rows, tile.scores
    own_scores, own_weights = np.empty(LANES, np.float32), np.empty(LANES, np.float32)
    at = moves = visits = 0
    lightest = np.inf
    for c in range(k):
        lightest = masses[c] if masses[c] < lightest else lightest
    while at < n:
        count = 0
        while at < n and count < LANES:
            i = np.uint64(at)
            rows[np.uint64(count)] = at
            count += not safe_drift[i] >= drift[np.uint64(labels[i])] + drift[np.uint32(second[i])] + slack
            at += 1
        if not count:
            break
        visits += count
        score(points, tile, count)
        heavy = False
        for lane in range(LANES):
            i = np.uint64(rows[lane])
            own_scores[lane], own_weights[lane] = take_score(tile, lane, labels[i]), weights[i]
            heavy |= weights[i] > 1e-3 * lightest
        if heavy:  # Otherwise joining a cluster hardly shifts its centre, and the nearest is the best.
            for c in range(k):
                for first in range(0, LANES, WIDTH):
                    at_c, mass = c * LANES + first, broadcast(masses[c])
                    share = over(mass, plus(mass, load(own_weights, first)))
                    store(scores, at_c, times(load(scores, at_c), share))
        find_least(tile)
        for lane in range(count):
            i = rows[lane]
            a, b, weight = labels[i], int(tile.best[lane]), weights[i]
            if counts[a] == 1 or masses[a] - weight < 1e-13 * weight:
                second[i], safe_drift[i] = b, -np.inf
                continue
            stay, go = hartigan_cost(own_scores[lane], masses[a], -weight), 1.0 * tile.least[lane]
            is_noisy = own_scores[lane] < FLOAT32_NOISE * tile.lengths[a]
            if is_noisy or go < 1.001 * stay:  # Decide in float64.
                stay, go = (
                    hartigan_cost(squared_distance(points, i, positions, a), masses[a], -weight),
                    np.inf,
                )
                first, end = (0, k) if is_noisy and stay > FLOAT64_NOISE * tile.lengths[a] else (b, b + 1)
                for c in range(first, end):
                    cost = hartigan_cost(squared_distance(points, i, positions, c), masses[c], weight)
                    if cost < go and c != a:
                        b, go = c, cost
                if stay - go > 1e-12 * stay + FLOAT64_NOISE * tile.lengths[a]:
                    move_point(points, i, weight, a, b, centres, tile)
                    labels[i], moves = b, moves + 1
            second[i] = a + b - labels[i]
            safe_drift[i] = (
                -np.inf if is_noisy else abs(math.sqrt(go) - math.sqrt(stay)) + drift[a] + drift[b]
            )
    return moves, visits


@kernel
def converge(assignment: Assignment, centres: Centres, work: float) -> None:
    """Sweep until the descent is done, or has done this much work."""
    while not may_stop(centres.status, work):
        moves, visits = sweep(assignment, centres)
        extrapolate(centres, len(assignment.points), moves, visits)
