"""What makes one clustering better than another."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from knowclust.compiler.model.clustering import Clustering, Region
from knowclust.compiler.model.metric import Metric
from knowclust.support.arrays import Floats, Ints

TOLERANCE = 1e-9  # Objective values that differ by less than this, relatively, are equal.


class Objective(ABC):
    """A quantity to minimise, or to maximise."""

    name: ClassVar[str]  # As a program writes it.
    is_maximised: ClassVar[bool] = False

    @abstractmethod
    def value(self, clustering: Clustering) -> float:
        """In the user's units, without soft costs."""

    def restrict(self, region: Region) -> Self | None:
        """The objective on a region, equal to this one up to a constant; None if there is no such thing."""
        return None


@dataclass(frozen=True, eq=False)
class SumOfSquares(Objective):
    """The weighted sum of squared distances to the clusters' means. With no metric it is 0, and only soft costs count."""

    name = "sse"
    metric: Metric | None = None
    weights: Floats | None = None  # Non-negative, one for each row. None stands for all ones.

    def value(self, clustering: Clustering) -> float:
        if self.metric is None:
            return 0.0
        weights = np.ones(len(clustering.labels)) if self.weights is None else self.weights
        total = 0.0
        for cluster in range(clustering.k):
            rows = clustering.clusters[cluster]
            rows = rows[weights[rows] > 0]
            if len(rows) < 2:
                continue
            points, mass = self.metric.points[rows].astype(np.float64), weights[rows]
            if self.metric.is_sparse:
                squares = (points.power(2).T @ mass).sum()
                total += max(0.0, squares - np.square(points.T @ mass).sum() / mass.sum())
            else:
                points -= points[0]
                points -= mass @ points / mass.sum()
                total += np.einsum("i,ij,ij->", mass, points, points)
        return float(total)

    def restrict(self, region: Region) -> Self:
        metric = None if self.metric is None else self.metric.take(region.rows)
        weights = None if self.weights is None else self.weights[region.rows]
        return replace(self, metric=metric, weights=weights)


@dataclass(frozen=True, eq=False)
class LargestDiameter(Objective):
    """The greatest distance between two rows of one cluster."""

    name = "diameter"
    metric: Metric

    def value(self, clustering: Clustering) -> float:
        return self.metric.from_line(self.metric.largest_diameter(clustering))


@dataclass(frozen=True, eq=False)
class LeastSeparation(Objective):
    """The least distance between rows of different clusters, which is infinite for one cluster."""

    name = "separation"
    is_maximised = True
    metric: Metric

    def value(self, clustering: Clustering) -> float:
        return self.metric.from_line(self.metric.least_separation(clustering))


@dataclass(frozen=True, eq=False)
class ClusterCount(Objective):
    """The number of clusters that hold a row."""

    name = "clusters"

    def value(self, clustering: Clustering) -> float:
        return float(np.count_nonzero(clustering.sizes))


@dataclass(frozen=True, eq=False)
class Moved(Objective):
    """How many rows are not where an earlier clustering had them."""

    name = "moved"
    # Negative for a row that counts the same wherever it goes, as one of a dissolved cluster does.
    previous: Ints

    def value(self, clustering: Clustering) -> float:
        return float(np.count_nonzero((self.previous >= 0) & (clustering.labels != self.previous)))

    def restrict(self, region: Region) -> Self:
        return replace(self, previous=region.cluster_numbers(self.previous[region.rows]))
