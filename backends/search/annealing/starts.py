"""Where annealing starts at a fixed k: sizes within their bounds, and items dealt out at random or so as to be alike.

The second is assignment-based anticlustering (Baumann, Goldschmidt, Hochbaum and Yang). Items come in batches of one for
each cluster, from the most extreme to the most central, and each batch goes where it best cancels the sums so far.
"""

import math

import numpy as np
from numpy.random import Generator

from knowclust.backends.search.annealing.tuning import AnnealingTuning
from knowclust.support.arrays import Floats, Ints, offsets
from knowclust.support.budget import Budget
from knowclust.support.jit import REORDER, kernel

_ORDERS = 200  # In which clusters are filled up, of which the best is kept.
_GREEDY_CHOICES = 128


def even_sizes(low: Ints, high: Ints, n: int) -> Ints:
    """As equal as the bounds allow. They add up to n, even if the bounds do not let them."""
    low, high = (
        (low, high) if low.sum() <= n <= high.sum() and (low <= high).all() else (low * 0 + 1, low * 0 + n)
    )
    least, most = 0, n
    while least < most:
        level = (least + most + 1) // 2
        least, most = (level, most) if np.clip(level, low, high).sum() <= n else (least, level - 1)
    sizes = np.clip(least, low, high)
    sizes[np.flatnonzero((sizes == least) & (sizes < high))[: n - sizes.sum()]] += 1
    return sizes


def uneven_sizes(low: Ints, high: Ints, n: int, rng: Generator) -> Ints:
    """With about the most pairs. Clusters are filled up in order of the pairs that a row adds on average, perturbed."""
    best = even_sizes(low, high, n)
    for attempt in range(
        min(_ORDERS, 1 + 10**6 // len(low)) * (low.sum() < n < high.sum() and (low <= high).all())
    ):
        order = np.argsort(
            -(low + high) - rng.normal(0, 1, len(low)) * np.std(low + high) * attempt / _ORDERS
        )
        room, sizes = (high - low)[order], low.copy()
        sizes[order] += np.clip(n - low.sum() - offsets(room)[:-1], 0, room)
        best = sizes if sizes @ sizes > best @ best else best
    return best


def assignment_work(count: int, k: int, tuning: AnnealingTuning) -> float:
    """What it takes to assign so many items exactly."""
    k = min(k, tuning.assigned_clusters)
    return count / k * (2e4 + 10 * k**2.3)


def alike(points: Floats, order: Ints, sizes: Ints, work: float, budget: Budget) -> Ints:
    """Labels. As many of the last batches as the work allows are assigned exactly, and the others greedily."""
    from scipy.optimize import linear_sum_assignment

    tuning, k, rng = budget.tuned(AnnealingTuning), len(sizes), np.random.default_rng(budget.seed)
    clusters, labels = np.argsort(-sizes, kind="stable"), np.empty(len(points), np.int64)
    # A larger cluster takes part from an earlier batch.
    starts = offsets(np.cumsum(np.bincount(sizes)[:0:-1]))
    shares, sums, batches = 1.0 / sizes[clusters], np.zeros((points.shape[1], k)), len(starts) - 1
    exact = max(work / assignment_work(k, k, tuning), min(tuning.exact_batches * budget.effort, batches / 4))
    first = batches - int(min(batches - 1, exact))
    _assign_greedily(points, order, starts[: first + 1], shares, sums, labels)
    for batch in range(first, batches):
        if budget.expired():
            _assign_greedily(points, order, starts[batch:], shares, sums, labels)
            break
        items = order[starts[batch] : starts[batch + 1]]
        for block in np.array_split(rng.permutation(len(items)), -(-len(items) // tuning.assigned_clusters)):
            own = points[items[block]]
            places = block[linear_sum_assignment(np.einsum("ij,jk->ik", own, sums[:, block]))[1]]
            labels[items[block]] = places
            sums[:, places] += own.T * shares[places]
    return clusters[labels]


@kernel(fastmath=REORDER)
def _assign_greedily(
    points: Floats, order: Ints, starts: Ints, shares: Floats, sums: Floats, labels: Ints
) -> None:
    """Each item takes the best of some clusters that its batch has left. `sums` is coordinates by clusters, over their sizes."""
    d, k = sums.shape
    place, products = np.arange(k), np.empty(_GREEDY_CHOICES)
    left = sums.copy()  # With the columns in the order of `place`, the free ones first.
    for batch in range(len(starts) - 1):
        free = starts[batch + 1] - starts[batch]
        for i in order[starts[batch] : starts[batch + 1]]:
            count = min(free, _GREEDY_CHOICES)
            for c in range(count):
                products[c] = 0.0
            for axis in range(d):
                x = points[i, axis]
                for c in range(count):
                    products[c] += x * left[axis, c]
            best, least, free = 0, math.inf, free - 1
            for c in range(count):
                best, least = (c, products[c]) if products[c] < least else (best, least)
            c = labels[i] = place[best]
            place[best], place[free] = place[free], c
            for axis in range(d):
                sums[axis, c] += points[i, axis] * shares[c]
                left[axis, best] = left[axis, free]
                left[axis, free] = sums[axis, c]
