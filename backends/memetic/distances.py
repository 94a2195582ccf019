"""Squared distances from points to centres, and the sums that centres are made of.

`points` is a C-order float64 or float32 array, as `Items.points` is; `centres` is (k, d) float64. Centres are
ranked in float32, but every distance that is handed out is measured in float64.
"""

import numpy as np

from knowclust.backends.memetic import tiles
from knowclust.backends.memetic.sse import squared_distance
from knowclust.support.arrays import Floats, Ints, no_floats
from knowclust.support.jit import REORDER, kernel
from knowclust.support.threads import INLINE, Pool


def pass_work(d: int, k: int, m: int = 1) -> float:
    """About how many nanoseconds it takes to find one point's m nearest centres."""
    return 3 + 0.2 * d + k * (0.011 * d + 0.02 + 0.03 * m) + m * (3 + 0.1 * d)


def shortlists(
    points: np.ndarray,
    centres: Floats,
    m: int,
    pool: Pool = INLINE,
    duals: Floats | None = None,
    weights: Floats | None = None,
) -> tuple[Ints, Floats]:
    """Each point's min(m, k) best centres in order, and the squared distances to them.

    Best is least in squared distance (times the point's weight, if given) plus the centre's dual variable.
    """
    (n, d), k = points.shape, len(centres)
    m = min(m, k)
    ids, squares = np.empty((n, m), np.int64), np.empty((n, m))
    duals = np.zeros(k) if duals is None else duals - duals.min()
    weights = no_floats() if weights is None else weights
    centres = np.ascontiguousarray(centres, np.float64)

    def part(a: int, b: int) -> None:
        tiles.shortlist(points[a:b], weights[a:b], centres, duals, ids[a:b], squares[a:b])

    pool.chunks(part, n, pass_work(d, k, m))
    return ids, squares


def nearest(points: np.ndarray, centres: Floats, pool: Pool = INLINE) -> tuple[Ints, Floats]:
    """Each point's nearest centre, and the squared distance to it."""
    ids, squares = shortlists(points, centres, 1, pool)
    return ids[:, 0], squares[:, 0]


def fill_empty(labels: Ints, squares: Floats, k: int) -> None:
    """Give each empty cluster one of the points farthest from their centres, and empty no other."""
    keeper = np.full(k, -1)
    keeper[labels] = np.arange(len(labels))
    if len(empty := np.flatnonzero(keeper < 0)):
        closeness = -squares
        closeness[keeper[keeper >= 0]] = np.inf
        labels[np.argpartition(closeness, len(empty) - 1)[: len(empty)]] = empty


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
    return weighted_sum(own_squares(points, centres, labels, pool), weights)


def weighted_sum(values: Floats, weights: np.ndarray) -> float:
    return float(np.einsum("i,i", values, weights))  # How BLAS rounds a dot product depends on its threads.


@kernel(fastmath=REORDER)
def _own_squares(points: np.ndarray, centres: Floats, labels: Ints, squares: Floats) -> None:
    for i in range(len(points)):
        squares[i] = squared_distance(points, i, centres, labels[i])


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
