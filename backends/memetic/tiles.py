"""Scoring points against all centres by SIMD: a tile of points at a time, one in each lane, in float32."""

from typing import NamedTuple

import numpy as np

from knowclust.backends.memetic.simd import (
    HALF,
    WIDTH,
    add_squared_gap,
    broadcast,
    load,
    plus,
    store,
    times,
    transpose,
    where_less,
)
from knowclust.backends.memetic.sse import squared_distance
from knowclust.support.arrays import Floats, Ints
from knowclust.support.jit import REORDER, inline, kernel

LANES = 2 * WIDTH

# Within this squared distance of a centre, as a share of the centre's squared length, float32 is too coarse to
# rank by; and within the second, float64 sums are.
FLOAT32_NOISE, FLOAT64_NOISE = 1e-9, 1e-22


class Tile(NamedTuple):
    """Scratch space. Arrays of lanes are flat, with LANES numbers for each column or centre."""

    rows: Ints  # The point in each lane.
    columns: np.ndarray  # The points, transposed.
    scores: np.ndarray
    shares: np.ndarray  # What duals are multiplied by in each lane: one over the point's weight.
    least: np.ndarray  # Each lane's least score,
    best: np.ndarray  # and the centre that has it.
    centres: np.ndarray
    duals: np.ndarray
    lengths: np.ndarray  # Squared, of each centre.


@kernel(fastmath=REORDER)
def new_tile(centres: Floats, duals: Floats) -> Tile:
    k, d = centres.shape
    memory = np.empty((d + k + 4) * LANES + (d + 2) * k, np.float32)
    # Loads that straddle two cache lines take twice as long.
    columns = np.int64(memory.ctypes.data) // -4 % WIDTH
    scores = columns + d * LANES
    lanes = scores + k * LANES
    rest = lanes + 3 * LANES
    for lane in range(LANES):
        memory[lanes + lane] = 1.0
    for c in range(k):
        length = 0.0
        for j in range(d):
            memory[rest + 2 * k + c * d + j] = centres[c, j]
            length += centres[c, j] * centres[c, j]
        memory[rest + c], memory[rest + k + c] = duals[c] if len(duals) else 0.0, length
    return Tile(
        np.empty(LANES, np.int64),
        memory[columns:],
        memory[scores:],
        memory[lanes:],
        memory[lanes + LANES :],
        memory[lanes + 2 * LANES :],
        memory[rest + 2 * k :],
        memory[rest : rest + k],
        memory[rest + k :],
    )


@inline
def score(points: np.ndarray, tile: Tile, count: int) -> None:
    """Squared distance plus dual, from the first `count` of `tile.rows` to every centre.

    Its steps are separate functions because Numba only removes the reference counting from simple ones.
    """
    for lane in range(count, LANES):
        tile.rows[lane] = tile.rows[0]
    _transpose_wide(points, tile.rows, tile.columns)
    _transpose_narrow(points, tile.rows, tile.columns)
    _score_columns(tile, points.shape[1])


@inline
def _transpose_wide(points: np.ndarray, rows: Ints, columns: np.ndarray) -> None:
    d = points.shape[1]
    for j in range(0, d if d >= HALF else 0, HALF):
        for first in range(0, LANES, WIDTH):
            transpose(points, rows, first, j if j + HALF < d else d - HALF, columns, LANES)


@inline
def _transpose_narrow(points: np.ndarray, rows: Ints, columns: np.ndarray) -> None:
    for j in range(points.shape[1] if points.shape[1] < HALF else 0):
        for lane in range(LANES):
            columns[np.uint64(j * LANES + lane)] = points[np.uint64(rows[lane]), j]


@inline
def _score_columns(tile: Tile, d: int) -> None:
    (_, columns, scores, shares, _, _, centres, duals, _), k = tile, len(tile.duals)
    # Four centres at a time, so that eight sums stay in registers. The last may stand in for missing ones.
    last, share_a, share_b = np.uint64(k - 1), load(shares, 0), load(shares, WIDTH)
    for c in range(0, k, 4):
        c0, c1 = np.uint64(c), np.uint64(c + 1) if c + 1 < k else last
        c2, c3 = np.uint64(c + 2) if c + 2 < k else last, np.uint64(c + 3) if c + 3 < k else last
        x0, x1, x2, x3 = (
            broadcast(duals[c0]),
            broadcast(duals[c1]),
            broadcast(duals[c2]),
            broadcast(duals[c3]),
        )
        a0, a1, a2, a3 = times(x0, share_a), times(x1, share_a), times(x2, share_a), times(x3, share_a)
        b0, b1, b2, b3 = times(x0, share_b), times(x1, share_b), times(x2, share_b), times(x3, share_b)
        for j in range(d):
            a, b, width, at = (
                load(columns, j * LANES),
                load(columns, j * LANES + WIDTH),
                np.uint64(d),
                np.uint64(j),
            )
            x0, x1 = broadcast(centres[c0 * width + at]), broadcast(centres[c1 * width + at])
            x2, x3 = broadcast(centres[c2 * width + at]), broadcast(centres[c3 * width + at])
            a0, b0 = add_squared_gap(a0, a, x0), add_squared_gap(b0, b, x0)
            a1, b1 = add_squared_gap(a1, a, x1), add_squared_gap(b1, b, x1)
            a2, b2 = add_squared_gap(a2, a, x2), add_squared_gap(b2, b, x2)
            a3, b3 = add_squared_gap(a3, a, x3), add_squared_gap(b3, b, x3)
        store(scores, c0 * LANES, a0), store(scores, c0 * LANES + WIDTH, b0)
        store(scores, c1 * LANES, a1), store(scores, c1 * LANES + WIDTH, b1)
        store(scores, c2 * LANES, a2), store(scores, c2 * LANES + WIDTH, b2)
        store(scores, c3 * LANES, a3), store(scores, c3 * LANES + WIDTH, b3)


@inline
def find_least(tile: Tile) -> None:
    a = b = broadcast(np.inf)
    at_a = at_b = here = broadcast(0.0)
    for c in range(len(tile.duals)):
        x, y = load(tile.scores, c * LANES), load(tile.scores, c * LANES + WIDTH)
        at_a, at_b = where_less(x, a, here, at_a), where_less(y, b, here, at_b)
        a, b, here = where_less(x, a, x, a), where_less(y, b, y, b), plus(here, broadcast(1.0))
    store(tile.least, 0, a), store(tile.least, WIDTH, b)
    store(tile.best, 0, at_a), store(tile.best, WIDTH, at_b)


@inline
def fill_lanes(tile: Tile, weights: Floats, first: int, n: int) -> int:
    """With the points from `first` on, of n. Returns their number. With no `weights`, all are 1."""
    count = LANES if first + LANES < n else n - first
    for lane in range(count):
        tile.rows[lane] = first + lane
        if len(weights):
            tile.shares[lane] = 1 / weights[np.uint64(first + lane)]
    return count


@inline
def take_score(tile: Tile, lane: int, c: int) -> float:
    """A lane's score for one centre, which `find_least` will then pass over."""
    at = np.uint64(c * LANES + lane)
    value, tile.scores[at] = tile.scores[at], np.inf
    return value


@kernel(fastmath=REORDER)
def shortlist(
    points: np.ndarray, weights: Floats, centres: Floats, duals: Floats, ids: Ints, squares: Floats
) -> None:
    """Each point's best centres in order, and its squared distances to them."""
    tile, (n, m) = new_tile(centres, duals), ids.shape
    for first in range(0, n, LANES):
        count = fill_lanes(tile, weights, first, len(points))
        score(points, tile, count)
        for place in range(m):
            find_least(tile)
            for lane in range(count):
                i, c = first + lane, int(tile.best[lane])
                square = squared_distance(points, i, centres, c)
                if 0 < square < FLOAT32_NOISE * tile.lengths[c]:
                    for other in range(len(centres)):
                        exact = squared_distance(points, i, centres, other)
                        gain = square - exact + (duals[c] - duals[other]) * tile.shares[lane]
                        if gain > 0 and tile.scores[other * LANES + lane] < np.inf:
                            c, square = other, exact
                take_score(tile, lane, c)
                ids[i, place], squares[i, place] = c, square


@kernel
def margins(
    points: np.ndarray, weights: Floats, centres: Floats, duals: Floats, labels: Ints, out: np.ndarray
) -> None:
    """What each point would lose, duals included, in the best cluster other than its own."""
    tile, n = new_tile(centres, duals), len(points)
    for first in range(0, n, LANES):
        count = fill_lanes(tile, weights, first, len(points))
        score(points, tile, count)
        for lane in range(count):
            i = np.uint64(first + lane)
            out[i] = take_score(tile, lane, labels[i])
        find_least(tile)
        for lane in range(count):
            i = np.uint64(first + lane)
            out[i] = (tile.least[lane] - out[i]) * weights[i]
