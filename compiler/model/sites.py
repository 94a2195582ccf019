"""The sites of `clusters at`, and the objectives that are measured from them. Cluster c has its centre at site c."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from knowclust.compiler.model.clustering import Clustering, Components, Region
from knowclust.compiler.model.encoder import Encoder, LinearForm
from knowclust.compiler.model.objectives import AssignmentCost, Objective
from knowclust.compiler.model.site_metric import ALL, Index, Matrix, SiteMetric, SparseDistances
from knowclust.support.arrays import Floats, Ints, Sparse


@dataclass(frozen=True, eq=False)
class Sites:
    metric: SiteMetric  # In the table's units.
    shaped: SiteMetric | None = None  # What `sse` squares, where that is not the same.
    # Where the sites are rows of the data: which. In a region, -1 for one outside it.
    rows: Ints | None = None

    def __len__(self) -> int:
        return self.metric.shape[1]

    @property
    def has_every_row(self) -> bool:
        """Whether each row is a site, at no distance from itself."""
        if self.rows is None or len(self.rows) < self.metric.shape[0]:
            return False
        return (
            not isinstance(self.metric, Matrix | SparseDistances)
            or not self.metric.between(self.rows, np.arange(len(self))).any()
        )

    def take(self, rows: Index = ALL, sites: Index = ALL) -> "Sites":
        own = None if self.rows is None else self.rows[sites]
        if own is not None and not isinstance(rows, slice):
            position = np.full(self.metric.shape[0] + 1, -1)
            position[rows] = np.arange(len(rows))
            own = position[own]
        return Sites(self.metric.take(rows, sites), self.shaped and self.shaped.take(rows, sites), own)


def lengths_to_centres(metric: SiteMetric, clustering: Clustering) -> tuple[Ints, Floats]:
    """The rows that have a cluster, and the distance from each to its centre."""
    rows = np.arange(len(clustering.labels))[clustering.assigned]
    return rows, metric.between(rows, clustering.labels[rows])


@dataclass(frozen=True, eq=False)
class SiteCost(AssignmentCost):
    """Each row's weight, times `linear` of its distance to its centre and `squared` of the square that `sse` counts.

    An infinite distance counts for nothing here, since a hard rule always forbids it.
    """

    name = "distance"
    allows_unassigned = True
    sites: Sites
    row_weights: Floats
    linear: float = 0.0
    squared: float = 0.0

    @classmethod
    def total(cls, parts: Iterable[tuple[float, "SiteCost"]]) -> "SiteCost | None":
        """Of some costs on the same sites and weights, each with a factor."""
        if not (parts := list(parts)):
            return None
        linear, squared = np.sum([(f * part.linear, f * part.squared) for f, part in parts], axis=0).tolist()
        return replace(parts[0][1], linear=linear, squared=squared)

    def _measures(self) -> list[tuple[float, SiteMetric, int]]:
        sites = self.sites
        measures = (self.linear, sites.metric, 1), (self.squared, sites.shaped or sites.metric, 2)
        return [measure for measure in measures if measure[0]]

    def value(self, clustering: Clustering) -> float:
        total = 0.0
        for factor, metric, power in self._measures():
            rows, lengths = lengths_to_centres(metric, clustering)
            total += factor * float((self.row_weights[rows] * _finite(lengths) ** power).sum())
        return total

    @cached_property
    def table(self) -> Floats:
        """Rows by sites."""
        parts = (factor * _finite(metric.table()) ** power for factor, metric, power in self._measures())
        return sum(parts, np.zeros(self.sites.metric.shape)) * self.row_weights[:, None]

    def costs(self, k: int) -> tuple[float, Sparse]:
        return 0.0, Sparse.of_dense(self.table.T[:k])

    @cached_property
    def _least(self) -> Floats:
        least = np.zeros(len(self.row_weights))
        for factor, metric, power in [] if self.sites.has_every_row else self._measures():
            least += factor * _finite(metric.nearest()[1]) ** power
        return least * self.row_weights

    def floor(self, components: Components, k: int) -> float:
        """With each row at its nearest site, or left out if it may be."""
        is_placed = True if components.is_optional is None else ~components.is_optional[components.of_row]
        return float(self._least.sum(where=is_placed)) * (1 - 1e-13)

    @property
    def numbered_clusters(self) -> Ints:
        return np.arange(len(self.sites))

    def encode(self, out: Encoder) -> LinearForm:
        out.formula.expect(out.member.size)
        costs = np.zeros(out.member.shape)
        np.add.at(costs, out.component, self.table[:, : out.member.shape[1]])
        return LinearForm(out.member[costs > 0], costs[costs > 0])

    def on_clusters(self, clusters: Ints) -> Self:
        return replace(self, sites=self.sites.take(ALL, clusters))

    def restrict(self, region: Region) -> Self:
        sites = self.sites.take(region.rows, region.clusters)
        return replace(self, sites=sites, row_weights=self.row_weights[region.rows])


def _finite(lengths: Floats) -> Floats:
    return lengths if lengths.max(initial=0.0) < np.inf else np.where(np.isinf(lengths), 0.0, lengths)


@dataclass(frozen=True, eq=False)
class LargestRadius(Objective):
    """The greatest distance from a row to its centre."""

    name = "radius"
    allows_unassigned = True
    sites: Sites

    def value(self, clustering: Clustering) -> float:
        return float(lengths_to_centres(self.sites.metric, clustering)[1].max(initial=0.0))

    @property
    def numbered_clusters(self) -> Ints:
        return np.arange(len(self.sites))
