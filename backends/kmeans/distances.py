"""Squared distances from points to centres, and the sums that centres are made of.

`points` is a C-order float64 or float32 array on about the scale of `Items.points`; `centres` is (k, d) float64.
Centres are ranked in float32, a tile of points at a time with one point in each lane. Every distance that is handed
out is then measured in float64.
"""

import numpy as np

from knowclust.backends.kmeans.lanes import WIDTH, add_squared_gap, load, spread, store, where_less
from knowclust.backends.kmeans.pool import INLINE, Pool
from knowclust.compiler.arrays import Floats, Ints
from knowclust.compiler.jit import kernel

TILE = 2 * WIDTH
REORDER = {"reassoc", "contract"}  # Lets a sum vectorise, and leaves infinities alone.


def pass_work(d: int, k: int, m: int = 1) -> float:
    """About how many nanoseconds it takes to find one point's m nearest centres."""
    return 4 + 0.5 * d + k * (0.012 * d + 0.03 * m) + m * (2 + 0.15 * d)


def shortlists(
    points: np.ndarray, centres: Floats, m: int, pool: Pool = INLINE, prices: Floats | None = None
) -> tuple[Ints, Floats]:
    """Each point's min(m, k) centres of least squared distance plus price, best first, and the distances alone."""
    (n, d), k = points.shape, len(centres)
    m = min(m, k)
    ids, squares = np.empty((n, m), np.int64), np.empty((n, m))
    prices = np.zeros(k) if prices is None else prices - prices.min()
    centres = np.ascontiguousarray(centres, np.float64)
    pool.chunks(
        lambda a, b: _shortlists(points[a:b], centres, prices, ids[a:b], squares[a:b]), n, pass_work(d, k, m)
    )
    return ids, squares


def nearest(points: np.ndarray, centres: Floats, pool: Pool = INLINE) -> tuple[Ints, Floats]:
    """Each point's nearest centre, and the squared distance to it."""
    ids, squares = shortlists(points, centres, 1, pool)
    return ids[:, 0], squares[:, 0]


def all_squares(points: np.ndarray, centres: Floats, pool: Pool = INLINE) -> Floats:
    """The (n, k) squared distances."""
    squares, columns = np.empty((len(points), len(centres))), np.ascontiguousarray(centres.T, np.float64)
    pool.chunks(
        lambda a, b: _all_squares(points[a:b], columns, squares[a:b]), len(points), 0.2 * centres.size
    )
    return squares


def own_squares(points: np.ndarray, centres: Floats, labels: Ints, pool: Pool = INLINE) -> Floats:
    """Each point's squared distance to its own centre."""
    squares, labels = np.empty(len(points)), np.ascontiguousarray(labels, np.int64)
    pool.chunks(
        lambda a, b: _own_squares(points[a:b], centres, labels[a:b], squares[a:b]),
        len(points),
        2 + 0.4 * points.shape[1],
    )
    return squares


def sums(
    points: np.ndarray, weights: Floats, labels: Ints, k: int, pool: Pool = INLINE
) -> tuple[Floats, Floats]:
    """Each cluster's weighted sum of points, and its weight."""
    (n, d), labels = points.shape, np.ascontiguousarray(labels, np.int64)

    def part(a: int, b: int) -> tuple[Floats, Floats]:
        totals, masses = np.zeros((k, d)), np.zeros(k)
        _add_up(points[a:b], weights[a:b], labels[a:b], totals, masses)
        return totals, masses

    # With nearly as many clusters as points, a copy of the totals for each chunk would outweigh the points.
    (totals, masses), *others = pool.chunks(part, n, 2 + 0.4 * d) if 64 * k < n else [part(0, n)]
    for more_totals, more_masses in others:
        totals += more_totals
        masses += more_masses
    return totals, masses


def means(points: np.ndarray, weights: Floats, labels: Ints, k: int, pool: Pool = INLINE) -> Floats:
    """Each cluster's weighted mean; zero for an empty one."""
    totals, masses = sums(points, weights, labels, k, pool)
    totals /= np.where(masses > 0, masses, 1.0)[:, None]
    return totals


def sum_of_squares(
    points: np.ndarray, weights: Floats, labels: Ints, centres: Floats, pool: Pool = INLINE
) -> float:
    # Not a dot product: how BLAS rounds one depends on its number of threads.
    return float((own_squares(points, centres, labels, pool) * weights).sum())


@kernel(fastmath=REORDER)
def _square(points: np.ndarray, i: int, centres: Floats, c: int) -> float:
    total = 0.0
    for j in range(points.shape[1]):
        gap = points[i, j] - centres[c, j]
        total += gap * gap
    return total


@kernel
def _own_squares(points: np.ndarray, centres: Floats, labels: Ints, squares: Floats) -> None:
    for i in range(len(points)):
        squares[i] = _square(points, i, centres, labels[i])


@kernel(fastmath=REORDER)
def _all_squares(points: np.ndarray, columns: Floats, squares: Floats) -> None:
    d, k = columns.shape
    for i in range(len(points)):
        for c in range(k):
            squares[i, c] = 0.0
        for j in range(d):
            x = points[i, j]
            for c in range(k):
                squares[i, c] += (x - columns[j, c]) * (x - columns[j, c])


@kernel
def _add_up(points: np.ndarray, weights: Floats, labels: Ints, totals: Floats, masses: Floats) -> None:
    for i in range(len(points)):
        c, weight = labels[i], weights[i]
        masses[c] += weight
        for j in range(points.shape[1]):
            totals[c, j] += weight * points[i, j]


@kernel
def _score_tile(tile: np.ndarray, centres: np.ndarray, prices: np.ndarray, scores: np.ndarray) -> None:
    """`scores[c, lane]` from `tile[column, lane]`, four centres at a time so that eight sums stay in registers."""
    k, d = centres.shape
    for c0 in range(0, k, 4):
        c1, c2, c3 = min(c0 + 1, k - 1), min(c0 + 2, k - 1), min(c0 + 3, k - 1)
        a0 = b0 = spread(prices[c0])
        a1 = b1 = spread(prices[c1])
        a2 = b2 = spread(prices[c2])
        a3 = b3 = spread(prices[c3])
        for j in range(d):
            a, b = load(tile, j * TILE), load(tile, j * TILE + WIDTH)
            x0, x1, x2, x3 = (
                spread(centres[c0, j]),
                spread(centres[c1, j]),
                spread(centres[c2, j]),
                spread(centres[c3, j]),
            )
            a0, b0 = add_squared_gap(a0, a, x0), add_squared_gap(b0, b, x0)
            a1, b1 = add_squared_gap(a1, a, x1), add_squared_gap(b1, b, x1)
            a2, b2 = add_squared_gap(a2, a, x2), add_squared_gap(b2, b, x2)
            a3, b3 = add_squared_gap(a3, a, x3), add_squared_gap(b3, b, x3)
        for c, a, b in ((c0, a0, b0), (c1, a1, b1), (c2, a2, b2), (c3, a3, b3)):
            store(scores, c * TILE, a)
            store(scores, c * TILE + WIDTH, b)


@kernel
def _least(scores: np.ndarray, which: np.ndarray) -> None:
    """Each lane's centre of least score."""
    a = b = spread(np.inf)
    at_a = at_b = spread(0.0)
    for c in range(len(scores)):
        x, y, here = load(scores, c * TILE), load(scores, c * TILE + WIDTH), spread(c)
        at_a, at_b = where_less(x, a, here, at_a), where_less(y, b, here, at_b)
        a, b = where_less(x, a, x, a), where_less(y, b, y, b)
    store(which, 0, at_a)
    store(which, WIDTH, at_b)


@kernel
def _shortlists(points: np.ndarray, centres: Floats, prices: Floats, ids: Ints, squares: Floats) -> None:
    (n, d), k = points.shape, len(centres)
    tile, scores = np.zeros((d, TILE), np.float32), np.zeros((k, TILE), np.float32)
    narrow, narrow_prices, which = (
        np.zeros((k, d), np.float32),
        np.zeros(k, np.float32),
        np.zeros(TILE, np.float32),
    )
    for c in range(k):
        narrow_prices[c] = prices[c]
        for j in range(d):
            narrow[c, j] = centres[c, j]
    for first in range(0, n, TILE):
        count = min(TILE, n - first)
        for lane in range(count):
            for j in range(d):
                tile[j, lane] = points[first + lane, j]
        _score_tile(tile, narrow, narrow_prices, scores)
        for place in range(ids.shape[1]):
            _least(scores, which)
            for lane in range(count):
                c = int(which[lane])
                scores[c, lane] = np.inf
                ids[first + lane, place] = c
                squares[first + lane, place] = _square(points, first + lane, centres, c)
