"""The descent for items under no rules."""

import numpy as np

from knowclust.backends.contract import Budget
from knowclust.backends.kmeans import distances
from knowclust.backends.kmeans.contract import Candidate, Descent
from knowclust.backends.kmeans.items import Items
from knowclust.backends.kmeans.pool import Pool
from knowclust.compiler.arrays import Floats, Ints


class Plain(Descent):
    def __init__(self, items: Items, k: int, pool: Pool, budget: Budget) -> None:
        self.items, self.k, self.pool, self.budget = items, k, pool, budget
        self.points, self.weights = items.points, items.weights

    def descend(self, centres: Floats, near: Candidate | None, seed: int) -> Candidate:
        labels, work = np.zeros(0, np.int64), 0.0
        for _ in range(100):
            before, (labels, squares) = labels, distances.nearest(self.points, centres, self.pool)
            sizes = np.bincount(labels, minlength=self.k)
            for empty in np.flatnonzero(sizes == 0):
                far = np.argmax(np.where(sizes[labels] > 1, squares, -1))
                sizes[labels[far]] -= 1
                labels[far] = empty
            centres = distances.means(self.points, self.weights, labels, self.k, self.pool)
            work += 3e4 + len(labels) * distances.pass_work(centres.shape[1], self.k)
            if np.array_equal(before, labels) or self.budget.expired():
                break
        cost = distances.sum_of_squares(self.points, self.weights, labels, centres, self.pool)
        return Candidate(labels, centres, cost, 0.0, work)

    def adopt(self, row_labels: Ints, seed: int) -> Candidate:
        labels = self.items.item_labels(row_labels)
        return self.descend(distances.means(self.points, self.weights, labels, self.k, self.pool), None, seed)

    def row_labels(self, candidate: Candidate) -> Ints:
        return self.items.row_labels(candidate.labels)
