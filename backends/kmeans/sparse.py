"""Any descent over the dense stand-ins of sparse rows, judged, and where the rules allow finished, on the rows."""

from dataclasses import replace

import numpy as np

from knowclust.backends.kmeans import distances, embedding
from knowclust.backends.kmeans.contract import Candidate, Descent
from knowclust.backends.kmeans.items import Items
from knowclust.backends.kmeans.levels import Scalable
from knowclust.support.arrays import Floats, Ints
from knowclust.support.budget import Budget
from knowclust.support.jit import REORDER, kernel

_MOST_SUMS = 100_000_000  # Columns times clusters. With more, there is no finish.
_SWEEPS = 30
_POLL_WORK = 1e8


class OnSparse(Descent):
    def __init__(self, inner: Descent, items: Items, k: int, budget: Budget) -> None:
        self.inner, self.items, self.k, self.budget = inner, items, k, budget
        self.points, self.weights, matrix = inner.points, inner.weights, items.sparse
        self.rows = matrix.indptr.astype(np.int64), np.asarray(matrix.indices, np.int64), matrix.data
        self.lengths = np.asarray(matrix.power(2).sum(axis=1)).ravel()
        self.sweep_work = matrix.nnz * (4 + 0.3 * k) + len(items) * 2 * k
        self.allowance = inner.allowance + min(1e9, 400 * self.sweep_work)

    def first_centres(self, k: int, seed: int) -> Floats:
        return self.inner.first_centres(k, seed)

    def descend(self, centres: Floats, near: Candidate | None, seed: int) -> Candidate:
        return self._judged(self.inner.descend(centres, near, seed))

    def adopt(self, row_labels: Ints, seed: int) -> Candidate:
        """What gains on the stand-ins may lose on the rows, so the caller must compare with the start."""
        return self._judged(self.inner.adopt(row_labels, seed))

    def row_labels(self, candidate: Candidate) -> Ints:
        return self.inner.row_labels(candidate)

    def _judged(self, candidate: Candidate) -> Candidate:
        """The candidate with its sum of squares taken on the sparse rows."""
        items, k = self.items, self.k
        labels = items.item_labels(self.inner.row_labels(candidate))
        centres = distances.means(items.points, items.weights, labels, k)
        soft_cost = candidate.cost - distances.sum_of_squares(items.points, items.weights, labels, centres)
        sweeps = 1
        if isinstance(self.inner, Scalable) and items.sparse.shape[1] * k <= _MOST_SUMS:
            sweeps += self._finish(labels, self.inner.low, self.inner.high)
            centres = distances.means(items.points, items.weights, labels, k)
            candidate = replace(candidate, labels=labels, centres=centres)
        totals = embedding.sums(items.sparse, items.weights, labels, k)
        masses = np.bincount(labels, items.weights, k)
        explained = (np.asarray(totals.power(2).sum(axis=1)).ravel() / np.maximum(masses, 1e-300)).sum()
        cost = soft_cost + distances.weighed(self.lengths, items.weights) - float(explained)
        return replace(candidate, cost=cost, work=candidate.work + sweeps * self.sweep_work + 3e5)

    def _finish(self, labels: Ints, low: Ints, high: Ints) -> int:
        """Hartigan's moves within the size bounds, in place. Returns the number of sweeps."""
        items, k, n = self.items, self.k, len(labels)
        totals = embedding.sums(items.sparse, items.weights, labels, k).T.toarray(order="C")
        clusters = np.einsum("jc,jc->c", totals, totals), np.bincount(labels, items.weights, k).astype(float)
        bounds = np.bincount(labels, minlength=k), low, high
        step = 1 + int(n * _POLL_WORK / self.sweep_work)
        for sweep in range(1, _SWEEPS + 1):
            moves = 0
            for first in range(0, n, step):
                if not self.budget.expired():
                    points = *self.rows, self.lengths, items.weights, labels
                    moves += _sweep(
                        first, min(n, first + step), *points, totals, *clusters, *bounds, np.empty(k)
                    )
            if moves <= n // 2000:
                return sweep
        return _SWEEPS


@kernel(fastmath=REORDER)
def _sweep(
    first: int,
    end: int,
    starts: Ints,
    columns: Ints,
    values: Floats,
    lengths: Floats,
    weights: Floats,
    labels: Ints,
    totals: Floats,
    norms: Floats,
    masses: Floats,
    counts: Ints,
    low: Ints,
    high: Ints,
    dots: Floats,
) -> int:
    """`totals` is (columns, k), and `norms` has the squared length of each cluster's."""
    k, moves = len(masses), 0
    for i in range(first, end):
        a, weight = labels[i], weights[i]
        if counts[a] <= low[a] or masses[a] - weight < 1e-7 * weight:
            continue
        for c in range(k):
            dots[c] = 0.0
        for entry in range(starts[i], starts[i + 1]):
            column, value = columns[entry], values[entry]
            for c in range(k):
                dots[c] += value * totals[column, c]
        b, least = a, np.inf
        for c in range(k):
            square = lengths[i] - (2 * dots[c] - norms[c] / masses[c]) / masses[c]
            price = square * masses[c] / (masses[c] + (-weight if c == a else weight))
            price -= 1e-10 * lengths[i] + 1e-20 if c == a else 0.0
            if price < least and (c == a or counts[c] < high[c]):
                b, least = c, price
        if b != a:
            for c, sign in ((a, -1), (b, 1)):
                norms[c] += weight * (2 * sign * dots[c] + weight * lengths[i])
                masses[c] += sign * weight
                counts[c] += sign
                for entry in range(starts[i], starts[i + 1]):
                    totals[columns[entry], c] += sign * weight * values[entry]
            labels[i], moves = b, moves + 1
    return moves
