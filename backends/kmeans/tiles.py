"""The kernels that score points against all centres: a tile of points at a time, one in each lane, in float32.

They share a file because they call each other. `distances`, `plain` and `sized` are the ways in.
"""

import math
from typing import NamedTuple

import numpy as np

from knowclust.backends.kmeans.course import (
    DONE,
    ENOUGH,
    LOOK_WORK,
    SETBACK,
    SLACK,
    STREAK,
    UNCHECKED,
    WORK,
    Course,
    Market,
    Members,
)
from knowclust.backends.kmeans.lanes import (
    HALF,
    WIDTH,
    add_squared_gap,
    load,
    over,
    plus,
    spread,
    store,
    times,
    transpose,
    where_less,
)
from knowclust.support.arrays import Floats, Ints
from knowclust.support.jit import REORDER, inline, kernel

TILE = 2 * WIDTH

# Within this squared distance of a centre, as a share of the centre's squared length, float32 is too coarse to
# rank by; and within the second, float64 sums are.
_BLURRED, _LOST = 1e-9, 1e-22


class Bench(NamedTuple):
    """Room to work on one tile. Arrays of lanes are flat, with TILE numbers for each column or centre."""

    rows: Ints  # The point in each lane.
    tile: np.ndarray
    scores: np.ndarray
    shares: np.ndarray  # What prices are multiplied by in each lane.
    values: np.ndarray  # Each lane's least score,
    which: np.ndarray  # and the centre that has it.
    centres: np.ndarray
    prices: np.ndarray
    lengths: np.ndarray  # Squared, of each centre.


@kernel(fastmath=REORDER)
def _bench(centres: Floats, prices: Floats) -> Bench:
    k, d = centres.shape
    room = np.empty((d + k + 4) * TILE + (d + 2) * k, np.float32)
    tile = np.int64(room.ctypes.data) // -4 % WIDTH  # Loads that straddle two cache lines take twice as long.
    scores = tile + d * TILE
    lanes = scores + k * TILE
    rest = lanes + 3 * TILE
    for lane in range(TILE):
        room[lanes + lane] = 1.0
    for c in range(k):
        length = 0.0
        for j in range(d):
            room[rest + 2 * k + c * d + j] = centres[c, j]
            length += centres[c, j] * centres[c, j]
        room[rest + c], room[rest + k + c] = prices[c] if len(prices) else 0.0, length
    return Bench(
        np.empty(TILE, np.int64),
        room[tile:],
        room[scores:],
        room[lanes:],
        room[lanes + TILE :],
        room[lanes + 2 * TILE :],
        room[rest + 2 * k :],
        room[rest : rest + k],
        room[rest + k :],
    )


@inline
def _square(points: np.ndarray, i: int, centres: Floats, c: int) -> float:
    total = 0.0
    for j in range(points.shape[1]):
        gap = points[i, j] - centres[c, j]
        total += gap * gap
    return total


@inline
def _score(points: np.ndarray, bench: Bench, count: int) -> None:
    """Squared distance plus price, from the first `count` of `bench.rows` to every centre."""
    rows, tile, scores, shares, _, _, centres, prices, _ = bench
    k, d = len(prices), points.shape[1]
    for lane in range(count, TILE):
        rows[lane] = rows[0]
    if d >= HALF:
        for j in range(0, d, HALF):
            for first in range(0, TILE, WIDTH):
                transpose(points, rows, first, j if j + HALF < d else d - HALF, tile, TILE)
    else:
        for j in range(d):
            for lane in range(TILE):
                tile[np.uint64(j * TILE + lane)] = points[np.uint64(rows[lane]), j]
    # Four centres at a time, so that eight sums stay in registers. The last may stand in for missing ones.
    last, share_a, share_b = np.uint64(k - 1), load(shares, 0), load(shares, WIDTH)
    for c in range(0, k, 4):
        c0, c1 = np.uint64(c), np.uint64(c + 1) if c + 1 < k else last
        c2, c3 = np.uint64(c + 2) if c + 2 < k else last, np.uint64(c + 3) if c + 3 < k else last
        x0, x1, x2, x3 = spread(prices[c0]), spread(prices[c1]), spread(prices[c2]), spread(prices[c3])
        a0, a1, a2, a3 = times(x0, share_a), times(x1, share_a), times(x2, share_a), times(x3, share_a)
        b0, b1, b2, b3 = times(x0, share_b), times(x1, share_b), times(x2, share_b), times(x3, share_b)
        for j in range(d):
            a, b, width, at = load(tile, j * TILE), load(tile, j * TILE + WIDTH), np.uint64(d), np.uint64(j)
            x0, x1 = spread(centres[c0 * width + at]), spread(centres[c1 * width + at])
            x2, x3 = spread(centres[c2 * width + at]), spread(centres[c3 * width + at])
            a0, b0 = add_squared_gap(a0, a, x0), add_squared_gap(b0, b, x0)
            a1, b1 = add_squared_gap(a1, a, x1), add_squared_gap(b1, b, x1)
            a2, b2 = add_squared_gap(a2, a, x2), add_squared_gap(b2, b, x2)
            a3, b3 = add_squared_gap(a3, a, x3), add_squared_gap(b3, b, x3)
        store(scores, c0 * TILE, a0), store(scores, c0 * TILE + WIDTH, b0)
        store(scores, c1 * TILE, a1), store(scores, c1 * TILE + WIDTH, b1)
        store(scores, c2 * TILE, a2), store(scores, c2 * TILE + WIDTH, b2)
        store(scores, c3 * TILE, a3), store(scores, c3 * TILE + WIDTH, b3)


@inline
def _find_least(bench: Bench) -> None:
    a = b = spread(np.inf)
    at_a = at_b = here = spread(0.0)
    for c in range(len(bench.prices)):
        x, y = load(bench.scores, c * TILE), load(bench.scores, c * TILE + WIDTH)
        at_a, at_b = where_less(x, a, here, at_a), where_less(y, b, here, at_b)
        a, b, here = where_less(x, a, x, a), where_less(y, b, y, b), plus(here, spread(1.0))
    store(bench.values, 0, a), store(bench.values, WIDTH, b)
    store(bench.which, 0, at_a), store(bench.which, WIDTH, at_b)


@kernel
def shortlist(
    points: np.ndarray, weights: Floats, centres: Floats, prices: Floats, ids: Ints, squares: Floats
) -> None:
    """With no `weights`, all are 1."""
    bench, (n, m) = _bench(centres, prices), ids.shape
    for first in range(0, n, TILE):
        count = TILE if first + TILE < n else n - first
        for lane in range(count):
            bench.rows[lane] = first + lane
            if len(weights):
                bench.shares[lane] = 1 / weights[first + lane]
        _score(points, bench, count)
        for place in range(m):
            _find_least(bench)
            for lane in range(count):
                i, c = first + lane, int(bench.which[lane])
                square = _square(points, i, centres, c)
                if 0 < square < _BLURRED * bench.lengths[c]:
                    for other in range(len(centres)):
                        exact = _square(points, i, centres, other)
                        gain = square - exact + (prices[c] - prices[other]) * bench.shares[lane]
                        if gain > 0 and bench.scores[other * TILE + lane] < np.inf:
                            c, square = other, exact
                bench.scores[c * TILE + lane] = np.inf
                ids[i, place], squares[i, place] = c, square


@kernel
def margins(
    points: np.ndarray, weights: Floats, centres: Floats, prices: Floats, labels: Ints, out: np.ndarray
) -> None:
    """What each point would lose, prices included, in the best cluster other than its own."""
    bench, n = _bench(centres, prices), len(points)
    for first in range(0, n, TILE):
        count = TILE if first + TILE < n else n - first
        for lane in range(count):
            bench.rows[lane], bench.shares[lane] = first + lane, 1 / weights[first + lane]
        _score(points, bench, count)
        for lane in range(count):
            i, own = np.uint64(first + lane), np.uint64(labels[first + lane] * TILE + lane)
            out[i], bench.scores[own] = bench.scores[own], np.inf
        _find_least(bench)
        for lane in range(count):
            i = np.uint64(first + lane)
            out[i] = (bench.values[lane] - out[i]) * weights[i]


@kernel(fastmath=REORDER)
def assign(members: Members, centres: Floats, totals: Floats, masses: Floats, counts: Ints) -> float:
    """Put each point with its nearest centre, and add it to that cluster. Returns about the cost."""
    points, weights, labels, rivals, due = members
    bench, n, cost = _bench(centres, masses[:0]), len(points), 0.0
    for first in range(0, n, TILE):
        count = TILE if first + TILE < n else n - first
        for lane in range(count):
            bench.rows[lane] = first + lane
        _score(points, bench, count)
        _find_least(bench)
        for lane in range(count):
            i, c = np.uint64(first + lane), np.uint64(bench.which[lane])
            weight, square = weights[i], bench.values[lane]
            labels[i], due[i] = c, square if square > _BLURRED * bench.lengths[c] else np.inf
            bench.scores[c * np.uint64(TILE) + np.uint64(lane)] = np.inf
            cost += weight * square if square < np.inf else 0.0
            masses[c] += weight
            counts[c] += 1
            for j in range(points.shape[1]):
                totals[c, j] += weight * points[i, j]
        _find_least(bench)
        for lane in range(count):
            i = np.uint64(first + lane)
            rivals[i], due[i] = bench.which[lane], math.sqrt(bench.values[lane]) - math.sqrt(due[i])
    return cost


@inline
def _move(points: np.ndarray, i: int, weight: float, a: int, b: int, course: Course, bench: Bench) -> None:
    centres, masses, counts, _, ahead, _, _, _ = course
    d = points.shape[1]
    for c, sign in ((a, -1), (b, 1)):
        masses[c] += sign * weight
        counts[c] += sign
        pull = sign * weight / masses[c]
        for j in range(d):
            centres[c, j] += pull * (points[i, j] - centres[c, j] + ahead[c, j])
        for j in range(d):
            bench.centres[np.uint64(c * d + j)] = centres[c, j]


@kernel(fastmath=REORDER)
def sweep(members: Members, course: Course) -> tuple[int, int]:
    """Look at the points that are due, or within the course's slack of it, and move each to where it adds least.

    These are Hartigan's moves: their price allows for how both centres shift, which they do at once. Returns the
    numbers of points moved and looked at.
    """
    points, weights, labels, rivals, due = members
    centres, masses, counts, _, _, _, drift, dials = course
    bench, n, k, slack = _bench(centres, masses[:0]), len(points), len(centres), dials[SLACK]
    # For each lane, the score where it is; and after those, its weight.
    rows, scores, stays = bench.rows, bench.scores, np.empty(2 * TILE, np.float32)
    at = moves = looked = 0
    lightest = np.inf
    for c in range(k):
        lightest = masses[c] if masses[c] < lightest else lightest
    while at < n:
        count = 0
        while at < n and count < TILE:
            i = np.uint64(at)
            rows[np.uint64(count)] = at
            count += not due[i] >= drift[np.uint64(labels[i])] + drift[np.uint32(rivals[i])] + slack
            at += 1
        if not count:
            break
        looked += count
        _score(points, bench, count)
        heavy = False
        for lane in range(TILE):
            i = np.uint64(rows[lane])
            own = np.uint64(labels[i] * TILE + lane)
            stays[lane], scores[own], stays[TILE + lane] = scores[own], np.inf, weights[i]
            heavy |= weights[i] > 1e-3 * lightest
        if heavy:  # Otherwise joining a cluster hardly shifts its centre, and the nearest is the best.
            for c in range(k):
                for first in range(0, TILE, WIDTH):
                    at_c, mass = c * TILE + first, spread(masses[c])
                    share = over(mass, plus(mass, load(stays, TILE + first)))
                    store(scores, at_c, times(load(scores, at_c), share))
        _find_least(bench)
        for lane in range(count):
            i = rows[lane]
            a, b, weight = labels[i], int(bench.which[lane]), weights[i]
            rest = masses[a] - weight
            if counts[a] == 1 or rest < 1e-13 * weight:
                rivals[i], due[i] = b, -np.inf
                continue
            stay, go = stays[lane] * masses[a] / rest, 1.0 * bench.values[lane]
            blurred = stays[lane] < _BLURRED * bench.lengths[a]
            if blurred or go < 1.001 * stay:
                stay, go = _square(points, i, centres, a) * masses[a] / rest, np.inf
                first, end = (0, k) if blurred and stay > _LOST * bench.lengths[a] else (b, b + 1)
                for c in range(first, end):
                    price = _square(points, i, centres, c) * masses[c] / (masses[c] + weight)
                    if price < go and c != a:
                        b, go = c, price
                if stay - go > 1e-12 * stay + _LOST * bench.lengths[a]:
                    _move(points, i, weight, a, b, course, bench)
                    labels[i], moves = b, moves + 1
            rivals[i] = a + b - labels[i]
            due[i] = -np.inf if blurred else abs(math.sqrt(go) - math.sqrt(stay)) + drift[a] + drift[b]
    return moves, looked


@inline
def _reprice(market: Market, c: int, count: int) -> float:
    above = market.bases[c] + market.slopes[c] * (count - market.high[c])
    below = market.bases[c] + market.slopes[c] * (count - market.low[c])
    market.prices[c] = above if above > 0 else below if below < 0 else 0.0
    return market.prices[c]


@kernel(fastmath=REORDER)
def haggle(
    points: np.ndarray, weights: Floats, labels: Ints, course: Course, market: Market
) -> tuple[int, float]:
    """One pass of moves under prices that answer each move at once, and then a step of the bases.

    This is an augmented Lagrangian: it brings sizes close to their bounds cheaply, but not exactly within them.
    Returns the number of moves, and how far the sizes are off in all.
    """
    (prices, bases, slopes, errors, _, _), masses, counts = market, course.masses, course.counts
    bench, n, moves = _bench(course.centres, prices), len(points), 0
    # For each cluster, how many points come or go, and the sum of their distances from its centre.
    stays, traded = np.empty(TILE, np.float32), np.empty(2 * len(prices), np.float64)
    for c in range(len(traded)):
        traded[c] = 0
    for first in range(0, n, TILE):
        count = TILE if first + TILE < n else n - first
        for lane in range(count):
            bench.rows[lane], bench.shares[lane] = first + lane, 1 / weights[np.uint64(first + lane)]
        _score(points, bench, count)
        for lane in range(count):
            own = np.uint64(labels[np.uint64(first + lane)] * TILE + lane)
            stays[lane], bench.scores[own] = bench.scores[own], np.inf
        _find_least(bench)
        for lane in range(count):
            if bench.values[lane] < stays[lane]:
                i = first + lane
                a, b, weight = labels[i], int(bench.which[lane]), weights[i]
                stay, go = _square(points, i, course.centres, a), _square(points, i, course.centres, b)
                if (
                    (stay - go) * weight > prices[b] - prices[a]
                    and counts[a] > 1
                    and masses[a] > 1.000001 * weight
                ):
                    for c, square in ((a, stay), (b, go)):
                        traded[2 * c] += 1
                        traded[2 * c + 1] += math.sqrt(weight * square)
                    _move(points, i, weight, a, b, course, bench)
                    bench.prices[a] = _reprice(market, a, counts[a])
                    bench.prices[b] = _reprice(market, b, counts[b])
                    labels[i], moves = b, moves + 1
    off = 0.0
    for c in range(len(prices)):
        error = (prices[c] - bases[c]) / slopes[c]
        persistence = error / errors[c] if errors[c] else 0.0
        if persistence < -0.5:
            slopes[c] *= 0.7
        elif persistence > 0.7 and abs(error) > 1.5:  # The price has a gap between groups to cross.
            slopes[c] *= 4.0 if persistence > 0.95 else 2.0
        if traded[2 * c]:
            # A row that joins draws the centre, and so more rows, by this much: the price must rise faster.
            draw = 2 * (traded[2 * c + 1] / traded[2 * c]) ** 2 / counts[c]
            slopes[c] = draw if slopes[c] < draw else 12 * draw if slopes[c] > 12 * draw > 0 else slopes[c]
        bases[c], errors[c], off = prices[c], error, off + abs(error)
        _reprice(market, c, counts[c])
    return moves, off


@kernel(fastmath=REORDER)
def steer(course: Course, n: int, moves: int, looked: int) -> None:
    """After a sweep: set the centres ahead by their momentum, add up their drift, and choose the next sweep."""
    centres, masses, _, means, ahead, old_masses, drift, dials = course
    k, d = centres.shape
    progress = gain = lead = 0.0
    for c in range(k):
        for j in range(d):
            step = centres[c, j] - ahead[c, j] - means[c, j]
            progress += masses[c] * step * step
            gain += (
                masses[c] * step * (step + 2 * means[c, j]) + (masses[c] - old_masses[c]) * means[c, j] ** 2
            )
            lead += ahead[c, j] * ahead[c, j]
    quiet = moves == 0 or progress <= dials[ENOUGH]
    dials[STREAK] = 0 if quiet or gain < 0 or moves < 8 + k // 2 else dials[STREAK] + 1
    # A centre seldom heads straight at a given point, so only part of its path counts against the point's margin.
    momentum, share, farthest = dials[STREAK] / (dials[STREAK] + 3), math.sqrt(2 / (d + 1)), 0.0
    for c in range(k):
        path = 0.0
        for j in range(d):
            step = centres[c, j] - ahead[c, j] - means[c, j]
            shift = (1 + momentum) * step - ahead[c, j]
            path += shift * shift
            means[c, j], ahead[c, j] = means[c, j] + step, momentum * step
            centres[c, j] = means[c, j] + ahead[c, j]
        old_masses[c] = masses[c]
        drift[c] += share * math.sqrt(path)
        farthest = drift[c] if drift[c] > farthest else farthest
    dials[WORK] += 1.2 * n + dials[LOOK_WORK] * looked + (20 + d) * moves + k * (10 + 2 * d)
    dials[UNCHECKED] += looked
    dials[SETBACK] = (
        dials[SETBACK] - gain if dials[SETBACK] > gain and (lead > 0 or dials[SETBACK] > 0) else 0
    )
    dials[DONE] = quiet and dials[SLACK] > 0 and (lead == 0 or dials[ENOUGH] > 0)
    # Now and then, and to end with, look at every point that any centre could have reached.
    if (quiet and lead == 0) or dials[UNCHECKED] > 4 * n:
        dials[SLACK], dials[UNCHECKED] = 2 * farthest / share + 1e-300 if dials[ENOUGH] else np.inf, 0
    else:
        dials[SLACK] = 0


@kernel
def may_stop(dials: Floats, work: float) -> bool:
    """Out of work, a descent still goes on to its best cost so far, so that more work is never worse."""
    return dials[DONE] > 0 or dials[WORK] >= (2 * work if dials[SETBACK] else work)


@kernel
def settle(members: Members, course: Course, work: float) -> None:
    """Sweep until the descent is done, or has done this much work."""
    while not may_stop(course.dials, work):
        moves, looked = sweep(members, course)
        steer(course, len(members.points), moves, looked)
