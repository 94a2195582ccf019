"""Rules about the rows within a radius of each row: the epsilon and delta constraints of Davidson and Ravi."""

from abc import abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from knowclust.compiler.model.clustering import Clustering, Region
from knowclust.compiler.model.metric import restricted
from knowclust.compiler.model.term import Closure, Term
from knowclust.support.arrays import Columns, Floats, Ints, no_floats, no_ints, no_objects
from knowclust.support.geometry.queries import Expired, never


@dataclass(frozen=True, eq=False)
class Neighbourhoods(Columns, Term):
    """What the two kinds share. An entry's violation is the number of rows that break it."""

    metric: NDArray[Any] = field(default_factory=no_objects)  # A Metric for each entry.
    radius: Floats = field(default_factory=no_floats)  # Euclidean and inclusive.
    weight: Floats = field(default_factory=no_floats)
    origin: Ints = field(default_factory=no_ints)

    @abstractmethod
    def violating_rows(self, entry: int, clustering: Clustering, expired: Expired = never) -> Ints: ...

    def violation(self, clustering: Clustering) -> Floats:
        return np.array(
            [len(self.violating_rows(entry, clustering)) for entry in range(len(self))], np.float64
        )


class Nearest(Neighbourhoods):
    """A row in a cluster of two or more has another member within the radius."""

    name = "neighbour rule"

    def violating_rows(self, entry: int, clustering: Clustering, expired: Expired = never) -> Ints:
        rows = np.flatnonzero(self.metric[entry].isolated(clustering, self.radius[entry], expired))
        return rows[clustering.sizes[clustering.labels[rows]] > 1]

    def restrict(self, region: Region) -> Self:
        return replace(self, metric=restricted(self.metric, region.rows))


class SoftSeparation(Neighbourhoods):
    """A row has no row of another cluster within the radius. A hard separation is lowered to must-links instead."""

    name = "soft separation"

    def violating_rows(self, entry: int, clustering: Clustering, expired: Expired = never) -> Ints:
        return np.flatnonzero(self.metric[entry].near_another_cluster(clustering, self.radius[entry]))

    @property
    def closed_under(self) -> Closure:
        return Closure.MERGE
