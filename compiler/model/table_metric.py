"""Distances between rows that no coordinates give: those of `distances`, `metric path` and `metric manhattan`."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from knowclust.compiler.model.clustering import Clustering
from knowclust.compiler.model.metric import Metric
from knowclust.grammar.errors import Error
from knowclust.support.arrays import Bools, Floats, Ints, Sets, no_floats, offsets
from knowclust.support.interrupt import Expired, never, poll


@dataclass(frozen=True, eq=False)
class TableMetric(Metric):
    """A symmetric table with zeros on its diagonal. It may hold infinities, and need not obey the triangle inequality."""

    cells: Floats = field(default_factory=no_floats)

    @classmethod
    def of(cls, cells: Floats) -> "TableMetric":
        return cls(np.zeros((len(cells), 0)), cells=cells)

    @cached_property
    def coordinates(self) -> Floats:
        message = "this needs straight lines between rows, and the program measures distances otherwise"
        raise Error(message, help="remove its `distances` or `metric` line")

    def take(self, rows: Ints) -> "TableMetric":
        return self.of(self.cells[np.ix_(rows, rows)])

    @cached_property
    def extent(self) -> float:
        return float(self.cells.max(initial=0.0))

    def between(self, a: Ints, b: Ints) -> Floats:
        return self.cells[a, b]

    def within(self, rows: Ints, radius: float, expired: Expired = never) -> Sets:
        is_near = self.cells[rows] <= radius
        is_near[np.arange(len(rows)), rows] = False
        return Sets(offsets(is_near.sum(axis=1)), np.nonzero(is_near)[1])

    def nearest(self, rows: Ints, count: int, tolerance: float) -> Ints:
        n, lengths = len(self.cells), self.cells[rows].clip(max=1e300)
        lengths[np.arange(len(rows)), rows] = -1.0
        order = np.argsort(lengths, axis=1)[:, 1:]
        lengths = np.take_along_axis(lengths, order, 1)
        ranks = np.cumsum(np.diff(lengths, prepend=0) > tolerance * lengths, axis=1)
        return np.sort(ranks * n + order)[:, :count] % n

    def near_pairs(self, radius: float, expired: Expired = never) -> tuple[Ints, Ints, Floats]:
        a, b = (ends.copy() for ends in np.nonzero(np.triu(self.cells <= radius, 1)))
        return a, b, self.cells[a, b]

    def total_distance(self, rows: Ints) -> float:
        return float(self.take(rows).cells.sum()) / 2

    def some_nearest(self, rows: Ints, count: int, expired: Expired = never) -> Ints:
        return self.nearest(rows, count, 0.0)

    def far_pairs(self, limit: float, expired: Expired = never) -> tuple[Ints, Ints]:
        a, b = np.nonzero(np.triu(self.cells > limit, 1))
        return a.copy(), b.copy()

    def far_pairs_between(
        self, these: Ints, those: Ints, limit: float, expired: Expired = never
    ) -> Iterator[tuple[Ints, Ints]]:
        a, b = np.nonzero(self.cells[np.ix_(these, those)] > limit)
        yield these[a], those[b]

    def farthest_pairs(
        self, rows: Ints, limit: float, most: int, expired: Expired = never
    ) -> tuple[Ints, Ints]:
        inside = self.take(rows)
        a, b = inside.far_pairs(limit)
        farthest = np.argsort(-inside.cells[a, b], kind="stable")[:most]
        return rows[a[farthest]], rows[b[farthest]]

    def estimate_far_pairs(self, limit: float) -> int:
        return int(np.count_nonzero(self.cells > limit)) // 2

    def estimate_within(self, rows: Ints, radius: float) -> int:
        return int(np.count_nonzero(self.cells[rows] <= radius))

    def spanning_tree(self, expired: Expired = never) -> tuple[Ints, Ints, Floats]:
        """By Prim's method."""
        n = len(self.cells)
        left, parent, lengths = np.arange(1, n), np.zeros(n, np.int64), self.cells[0].copy()
        while len(left):
            poll(expired)
            row = left[place := lengths[left].argmin()]
            left = np.delete(left, place)
            nearer = left[self.cells[row, left] < lengths[left]]
            parent[nearer], lengths[nearer] = row, self.cells[row, nearer]
        rows = 1 + np.argsort(lengths[1:], kind="stable")
        return np.minimum(parent[rows], rows), np.maximum(parent[rows], rows), lengths[rows]

    def spanning_links(self, radius: float) -> tuple[Ints, Ints]:
        a, b, lengths = self.spanning_tree()
        return a[lengths <= radius], b[lengths <= radius]

    def farthest_between(self, groups: Sets) -> Floats:
        """For each two of these sets of rows, none of which is empty, their greatest distance."""
        rows = np.maximum.reduceat(self.cells[groups.members], groups.starts[:-1])
        return np.maximum.reduceat(rows[:, groups.members], groups.starts[:-1], axis=1)

    def _pairs(self, clustering: Clustering, same: bool) -> Bools:
        """Of different rows that are both assigned."""
        labels = clustering.labels
        chosen = ((labels[:, None] == labels) == same) & (labels[:, None] >= 0) & (labels >= 0)
        np.fill_diagonal(chosen, False)
        return chosen

    def largest_diameter(self, clustering: Clustering) -> float:
        return float(self.cells.max(where=self._pairs(clustering, same=True), initial=0.0))

    def least_separation(self, clustering: Clustering) -> float:
        return float(self.cells.min(where=self._pairs(clustering, same=False), initial=math.inf))

    def wider_than(self, clustering: Clustering, limit: float) -> Bools:
        is_far = (self._pairs(clustering, same=True) & (self.cells > limit)).any(axis=1)
        return np.bincount(clustering.labels[is_far], minlength=clustering.k) > 0

    def isolated(self, clustering: Clustering, radius: float, expired: Expired = never) -> Bools:
        has_near = (self._pairs(clustering, same=True) & (self.cells <= radius)).any(axis=1)
        return (clustering.labels >= 0) & ~has_near

    def near_another_cluster(self, clustering: Clustering, radius: float) -> Bools:
        return np.asarray((self._pairs(clustering, same=False) & (self.cells <= radius)).any(axis=1))
