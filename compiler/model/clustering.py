"""Partitions of the rows as values: a clustering, the must-link components, and a region of a clustering."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from knowclust.support.arrays import Bools, Floats, Ints, Sets, Sparse

UNASSIGNED = -1


@dataclass(frozen=True, eq=False)
class Clustering:
    """Each row's cluster, from 0 to k - 1, or UNASSIGNED for a row that is in none. A cluster may be empty."""

    labels: Ints
    k: int

    @classmethod
    def of(cls, labels: Ints) -> "Clustering":
        """With no empty cluster after the last one in use."""
        return cls(labels, int(labels.max(initial=UNASSIGNED)) + 1)

    @cached_property
    def is_complete(self) -> bool:
        return bool(self.labels.min(initial=0) >= 0)

    @property
    def assigned(self) -> Ints | slice:
        """An index of the rows that have a cluster, which copies nothing if all do."""
        return slice(None) if self.is_complete else np.flatnonzero(self.labels >= 0)

    @cached_property
    def sizes(self) -> Ints:
        return np.bincount(self.labels[self.assigned], minlength=self.k)

    @property
    def used(self) -> Ints:
        """The clusters that hold a row."""
        return np.flatnonzero(self.sizes)

    @property
    def count(self) -> int:
        """How many clusters hold a row."""
        return int(np.count_nonzero(self.sizes))

    @cached_property
    def clusters(self) -> Sets:
        """The rows of each cluster."""
        return Sets.grouping(self.labels, self.k)

    def together(self, a: Ints, b: Ints) -> Bools:
        """Which of these pairs share a cluster. An unassigned row shares one with no other."""
        labels = self.labels[a]
        same = labels == self.labels[b]
        return same if self.is_complete else same & ((labels >= 0) | (a == b))

    def sums(self, coefficients: Sparse) -> Floats:
        """Of a matrix over the rows: each of its lines summed in each cluster, as a dense array."""
        count, k = len(coefficients), self.k
        bins = self.labels if self.is_complete else self.labels % (k + 1)  # Unassigned rows go to bin k.
        if count > 64:
            cells = coefficients.owners * (k + 1) + bins[coefficients.members]
            sums = np.bincount(cells, coefficients.values, count * (k + 1)).astype(np.float64)
            return sums.reshape(count, k + 1)[:, :k]
        sums = np.zeros((count, k))
        for line in range(count):
            is_full = coefficients.sizes[line] == len(bins)  # Then its members are the rows, in order.
            of_member = bins if is_full else bins[coefficients[line]]
            sums[line] = np.bincount(of_member, coefficients.values_of(line), k + 1)[:k]
        return sums

    def sparse_sums(self, coefficients: Sparse) -> Sparse:
        """As `sums`, without the zeros."""
        labels = self.labels[coefficients.members]
        kept = labels >= 0
        return Sparse.summing(
            len(coefficients), coefficients.owners[kept], labels[kept], coefficients.values[kept]
        )

    def touched(self, sets: Sets) -> Sets:
        """For each set of rows, the clusters that hold any of them."""
        labels = self.labels[sets.members]
        return Sets.from_pairs(len(sets), sets.owners[labels >= 0], labels[labels >= 0])


@dataclass(frozen=True, eq=False)
class Components:
    """The connected components of the must-links, numbered in order of their first row."""

    count: int
    of_row: Ints
    is_optional: Bools | None = None  # Which may be left out, in a model with optional rows.

    @cached_property
    def sizes(self) -> Ints:
        return np.bincount(self.of_row, minlength=self.count)

    @cached_property
    def rows(self) -> Sets:
        if self.count == len(self.of_row):
            return Sets(np.arange(self.count + 1), self.of_row)
        return Sets.grouping(self.of_row, self.count)

    @cached_property
    def first_rows(self) -> Ints:
        return self.of_row if self.count == len(self.of_row) else self.rows.members[self.rows.starts[:-1]]


@dataclass(frozen=True, eq=False)
class Region:
    """A subproblem: some rows are clustered afresh into clusters of their own, while all others stay in theirs.

    Within it, rows and clusters are numbered from 0, by their places in `rows` and `clusters`.
    """

    rows: Ints  # In any order.
    clusters: Ints  # Their numbers in the whole, in order. No other row is in them.
    fixed: Clustering  # The whole, with `rows` unassigned.

    @classmethod
    def of(cls, clustering: Clustering, clusters: Ints) -> "Region":
        """The rows of these clusters. Naming cluster k makes room for one more."""
        inside = np.isin(clustering.labels, clusters)
        k = max(clustering.k, int(clusters.max()) + 1)
        fixed = Clustering(np.where(inside, UNASSIGNED, clustering.labels), k)
        return cls(np.flatnonzero(inside), np.sort(clusters), fixed)

    @cached_property
    def position(self) -> Ints:
        """For each row of the whole, its number in the region, or -1."""
        position = np.full(len(self.fixed.labels), -1)
        position[self.rows] = np.arange(len(self.rows))
        return position

    def cluster_numbers(self, clusters: Ints) -> Ints:
        """For each of these clusters of the whole, its number in the region, or -1."""
        return np.where(np.isin(clusters, self.clusters), np.searchsorted(self.clusters, clusters), -1)

    def lift(self, labels: Ints) -> Clustering:
        """The whole clustering, given the labels of the region's rows."""
        whole = self.fixed.labels.copy()
        whole[self.rows] = np.r_[self.clusters, UNASSIGNED][labels]
        return Clustering(whole, self.fixed.k)
