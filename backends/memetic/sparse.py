"""A descent on the principal components of sparse rows, whose results are measured on the rows themselves.

Where the only rules bound the sizes, Hartigan's method also finishes each result there.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from knowclust.backends.memetic import distances, embedding
from knowclust.backends.memetic.descent import Candidate, Descent
from knowclust.backends.memetic.sse import hartigan_cost
from knowclust.support.arrays import Floats, Ints
from knowclust.support.budget import Budget
from knowclust.support.jit import REORDER, kernel

_MOST_SUMS = 100_000_000  # Columns times clusters. With more, there is no finish.
_SWEEPS = 30
_POLL_WORK = 1e8


class _Rows(NamedTuple):
    starts: Ints
    columns: Ints
    values: Floats
    lengths: Floats  # Squared.
    weights: Floats


class _Clusters(NamedTuple):
    totals: Floats  # (columns, k).
    norms: Floats  # The squared length of each cluster's total.
    masses: Floats
    counts: Ints
    low: Ints
    high: Ints


class OnSparse(Descent):
    def __init__(self, inner: Descent, budget: Budget) -> None:
        super().__init__(inner.items, inner.k)
        self.inner, self.budget, self.numbered, matrix = inner, budget, inner.numbered, inner.items.sparse
        lengths = np.asarray(matrix.power(2).sum(axis=1)).ravel()
        indices = matrix.indptr.astype(np.int64), np.asarray(matrix.indices, np.int64)
        self.rows = _Rows(*indices, matrix.data, lengths, self.weights)
        self.sweep_work = matrix.nnz * (4 + 0.3 * self.k) + len(self.items) * 2 * self.k
        self.allowance = inner.allowance + min(1e9, 400 * self.sweep_work)

    def initial_centres(self, seed: int) -> Floats:
        return self.inner.initial_centres(seed)

    def from_centres(self, centres: Floats, parent: Candidate | None, seed: int) -> Candidate:
        return self._measured(self.inner.from_centres(centres, parent, seed))

    def improve(self, labels: Ints, seed: int) -> Candidate:
        """What gains on the components may lose on the rows, so the caller must compare with the start."""
        return self._measured(self.inner.improve(labels, seed))

    def _measured(self, candidate: Candidate) -> Candidate:
        points, weights, matrix, k = self.points, self.weights, self.items.sparse, self.k
        labels, sweeps = candidate.labels.astype(np.int64), 1
        centres = distances.means(points, weights, labels, k)
        soft_cost = candidate.cost - distances.sum_of_squares(points, weights, labels, centres)
        if self.inner.size_bounds is not None and matrix.shape[1] * k <= _MOST_SUMS:
            sweeps += self._finish(labels, *self.inner.size_bounds)
            candidate = replace(candidate, labels=labels, centres=distances.means(points, weights, labels, k))
        norms = np.asarray(embedding.sums(matrix, weights, labels, k).power(2).sum(axis=1)).ravel()
        explained = (norms / np.maximum(np.bincount(labels, weights, k), 1e-300)).sum()
        cost = soft_cost + distances.weighted_sum(self.rows.lengths, weights) - float(explained)
        return replace(candidate, cost=max(cost, 0.0), work=candidate.work + sweeps * self.sweep_work + 3e5)

    def _finish(self, labels: Ints, low: Ints, high: Ints) -> int:
        """Changes the labels in place, and returns the number of sweeps."""
        k, n = self.k, len(labels)
        totals = embedding.sums(self.items.sparse, self.weights, labels, k).T.toarray(order="C")
        masses, counts = np.bincount(labels, self.weights, k).astype(float), np.bincount(labels, minlength=k)
        clusters = _Clusters(totals, np.einsum("jc,jc->c", totals, totals), masses, counts, low, high)
        step = 1 + int(n * _POLL_WORK / self.sweep_work)
        for sweep in range(1, _SWEEPS + 1):
            firsts = (first for first in range(0, n, step) if not self.budget.expired())
            if (
                sum(_sweep(self.rows, clusters, labels, first, min(n, first + step)) for first in firsts)
                <= n // 2000
            ):
                return sweep
        return _SWEEPS


@kernel(fastmath=REORDER)
def _sweep(rows: _Rows, clusters: _Clusters, labels: Ints, first: int, end: int) -> int:
    (starts, columns, values, lengths, weights), (totals, norms, masses, counts, low, high) = rows, clusters
    k, moves, dots = len(masses), 0, np.empty(len(masses))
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
            cost = hartigan_cost(square, masses[c], -weight if c == a else weight)
            cost -= 1e-10 * lengths[i] + 1e-20 if c == a else 0.0
            if cost < least and (c == a or counts[c] < high[c]):
                b, least = c, cost
        if b != a:
            for c, sign in ((a, -1), (b, 1)):
                norms[c] += weight * (2 * sign * dots[c] + weight * lengths[i])
                masses[c] += sign * weight
                counts[c] += sign
                for entry in range(starts[i], starts[i + 1]):
                    totals[columns[entry], c] += sign * weight * values[entry]
            labels[i], moves = b, moves + 1
    return moves
