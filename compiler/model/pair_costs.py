"""Objectives over the pairs of rows that share a cluster. A row that is in no cluster is in no such pair."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from knowclust.compiler.boolean.formula import UNTRACED
from knowclust.compiler.model.clustering import Clustering, Components, Region
from knowclust.compiler.model.encoder import Encoder, LinearForm
from knowclust.compiler.model.metric import Metric
from knowclust.compiler.model.objectives import Objective, SumOfSquares
from knowclust.compiler.model.table_metric import TableMetric
from knowclust.support.arrays import Floats, Ints, no_floats, no_ints


class Pairwise(Objective):
    """A part of a `WeightedSum` that the search takes by simulated annealing."""

    allows_unassigned = True

    @property
    @abstractmethod
    def row_scale(self) -> float:
        """About the most that moving a typical row can change it by."""

    @abstractmethod
    def partial_values(self, group: Ints) -> Callable[[Floats], Floats]:
        """For branch and bound: the least value that each of many partial clusterings can lead to.

        They come as clusterings by clusters by the first few groups of rows, with 1 for a member.
        """


@dataclass(frozen=True, eq=False)
class ListedPairCost(Pairwise):
    """The sum of the costs of those pairs that share a cluster. Scores are negative costs."""

    name = "score"
    n: int
    a: Ints
    b: Ints
    costs: Floats

    def value(self, clustering: Clustering) -> float:
        return float(self.costs[clustering.together(self.a, self.b)].sum())

    def floor(self, components: Components, k: int) -> float:
        return self._least

    @cached_property
    def _least(self) -> float:
        return float(np.minimum(self.costs, 0).sum())

    @cached_property
    def row_scale(self) -> float:
        return 2 * float(np.abs(self.costs).sum()) / self.n

    @cached_property
    def rounding(self) -> float:
        total = self.row_scale * self.n / 2
        return 0.0 if total < 2**53 and (self.costs == np.rint(self.costs)).all() else 4e-15 * total

    def partial_values(self, group: Ints) -> Callable[[Floats], Floats]:
        a, b, count = group[self.a], group[self.b], int(group.max()) + 1
        table = np.bincount(np.minimum(a, b) * count + np.maximum(a, b), self.costs, count**2).reshape(
            count, -1
        )
        hoped = np.r_[np.cumsum(np.minimum(table, 0).sum(axis=0)[::-1])[::-1], 0.0]

        def least(inside: Floats) -> Floats:
            depth = inside.shape[2]
            return (inside @ table[:depth, :depth] * inside).sum(axis=(1, 2)) + hoped[depth]

        return least

    def encode(self, out: Encoder) -> LinearForm:
        """A literal for each pair: implied by its sharing a cluster if that costs, and implying it otherwise."""
        formula, costs = out.formula, self.costs > 0
        formula.expect(len(costs) * len(out.used))
        shares, first, second = formula.new(len(costs)), out.of_rows(self.a), out.of_rows(self.b)
        formula.add(UNTRACED, shares[costs, None], -first[costs], -second[costs])
        formula.add(UNTRACED, -shares[~costs, None], -first[~costs], second[~costs])
        formula.add_columns(UNTRACED, -shares[~costs], first[~costs].T)
        return LinearForm(shares, self.costs)

    def restrict(self, region: Region) -> Self:
        a, b = region.position[self.a], region.position[self.b]
        inside = (a >= 0) & (b >= 0)
        return type(self)(len(region.rows), a[inside], b[inside], self.costs[inside])


@dataclass(frozen=True, eq=False)
class DistanceCost(Pairwise):
    """The sum of the distances within clusters, times `sign`."""

    name = "diversity"
    n: int
    metric: Metric
    sign: float

    def value(self, clustering: Clustering) -> float:
        clusters = clustering.clusters
        shared = np.flatnonzero(clusters.sizes > 1).tolist()
        return self.sign * math.fsum(self.metric.total_distance(clusters[cluster]) for cluster in shared)

    def floor(self, components: Components, k: int) -> float:
        """There are the most pairs where all clusters but one are single rows."""
        return min(self.sign, 0.0) * math.comb(max(self.n - k + 1, 0), 2) * self.row_scale / self.n

    @cached_property
    def row_scale(self) -> float:
        return self.n * self.metric.from_line(self.metric.extent)

    @property
    def has_points(self) -> bool:
        return not isinstance(self.metric, TableMetric)

    @cached_property
    def listed(self) -> ListedPairCost:
        a, b = np.triu_indices(self.n, 1)
        return ListedPairCost(self.n, a, b, self.sign * self.metric.from_lines(self.metric.between(a, b)))

    def partial_values(self, group: Ints) -> Callable[[Floats], Floats]:
        return self.listed.partial_values(group)

    def encode(self, out: Encoder) -> LinearForm:
        out.formula.expect(math.comb(self.n, 2) * len(out.used))
        return self.listed.encode(out)

    def restrict(self, region: Region) -> Self:
        return replace(self, n=len(region.rows), metric=self.metric.take(region.rows))


@dataclass(frozen=True, eq=False)
class BetweenSquares(Pairwise):
    """The total sum of squares, less that within clusters. It may be a tiny share of those, so it is summed by itself."""

    name = "sse"
    squares: SumOfSquares

    @cached_property
    def _points(self) -> Floats:
        """Coordinates by rows: centred, and each times its row's weight."""
        assert self.squares.metric is not None
        columns = np.array(self.squares.metric.coordinates.T, order="C")
        columns -= columns[:, :1].copy()
        columns -= np.average(columns, 1, self.squares.weights)[:, None]
        return columns if self.squares.weights is None else columns * self.squares.weights

    @cached_property
    def _weights(self) -> Floats:
        return np.ones(self._points.shape[1]) if self.squares.weights is None else self.squares.weights

    @cached_property
    def _own_squares(self) -> Floats:
        """What each row adds to the total."""
        return np.einsum("ji,ji->i", self._points, self._points) / np.where(self._weights, self._weights, 1.0)

    @cached_property
    def total(self) -> float:
        return float(self._own_squares.sum())

    def value(self, clustering: Clustering) -> float:
        rows, k = clustering.assigned, clustering.k
        labels = clustering.labels[rows]
        mass = np.bincount(labels, self._weights[rows], k)
        squares = sum(np.square(np.bincount(labels, column[rows], k)) for column in self._points)
        left_out = 0.0 if clustering.is_complete else self._own_squares[clustering.labels < 0].sum()
        return float((squares / np.where(mass, mass, 1.0)).sum() + left_out)

    def partial_values(self, group: Ints) -> Callable[[Floats], Floats]:
        sums = np.column_stack([np.bincount(group, line) for line in (self._weights, *self._points)])
        own = np.bincount(group, self._own_squares)

        def least(inside: Floats) -> Floats:
            if inside.shape[2] < len(sums):
                return np.zeros(len(inside))
            found = inside @ sums
            mass = found[:, :, 0]
            return (np.square(found[:, :, 1:]).sum(axis=2) / np.where(mass, mass, 1.0)).sum(
                axis=1
            ) + ~inside.any(axis=1) @ own

        return least

    def restrict(self, region: Region) -> Self:
        return replace(self, squares=self.squares.restrict(region))

    @property
    def row_scale(self) -> float:
        return self.total / len(self._weights)

    @property
    def rounding(self) -> float:
        return 1e-14 * self.total

    def encode(self, out: Encoder) -> LinearForm:
        """Only that it is not negative. So a solver lists the clusterings, and each is judged by its value."""
        return LinearForm(no_ints(), no_floats(), is_exact=False)


@dataclass(frozen=True, eq=False)
class Dispersion(Objective):
    """The least distance between two rows of one cluster, which is infinite if there are no such rows."""

    name = "dispersion"
    is_maximised = allows_unassigned = True
    metric: Metric

    def value(self, clustering: Clustering) -> float:
        clusters = clustering.clusters
        shared = np.flatnonzero(clusters.sizes > 1).tolist()
        return self.metric.from_line(
            min([math.inf, *(self.metric.least_distance(clusters[c]) for c in shared)])
        )
