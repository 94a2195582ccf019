"""An upper bound on a cluster's diameter."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from knowclust.compiler.model.clustering import Clustering, Region
from knowclust.compiler.model.formulas import HARD
from knowclust.compiler.model.metric import Metric, restricted
from knowclust.compiler.model.term import DERIVED, EACH, Closure, ClusterTerm
from knowclust.support.arrays import Columns, Floats, Ints, Sparse, no_floats, no_ints, no_objects


@dataclass(frozen=True, eq=False)
class Diameter(Columns, ClusterTerm):
    """No two rows of the cluster are more than `limit` apart. A cluster that breaks it has a violation of 1."""

    name = "diameter bound"
    metric: NDArray[Any] = field(default_factory=no_objects)  # A Metric for each entry.
    limit: Floats = field(default_factory=no_floats)  # Euclidean, and never negative.
    cluster: Ints = field(default_factory=no_ints)
    weight: Floats = field(default_factory=no_floats)
    origin: Ints = field(default_factory=no_ints)

    @classmethod
    def of(cls, metric: Metric, limit: float, origin: int = DERIVED) -> Self:
        """One hard bound on every cluster."""
        return cls(
            np.array([metric]), np.array([limit]), np.array([EACH]), np.array([HARD]), np.array([origin])
        )

    def distinct_bounds(self) -> Iterator[tuple[Metric, float, Ints]]:
        """Each different bound once, with the entries that have it."""
        entries: dict[tuple[Metric, float], list[int]] = {}
        for entry, bound in enumerate(zip(self.metric, self.limit.tolist(), strict=True)):
            entries.setdefault(bound, []).append(entry)
        return ((metric, limit, np.array(which)) for (metric, limit), which in entries.items())

    def violation_by_cluster(self, clustering: Clustering) -> Sparse:
        violations = np.zeros((len(self), clustering.k))
        for metric, limit, entries in self.distinct_bounds():
            violations[entries] = metric.wider_than(clustering, limit)
        return self.in_scope(violations, clustering)

    @property
    def closed_under(self) -> Closure:
        return Closure.NONE if len(self.numbered_clusters) else Closure.SPLIT

    def over_rows(self, region: Region) -> Self:
        return replace(self, metric=restricted(self.metric, region.rows))

    def describe(self) -> str:
        return f"{super().describe()}: cannot-links between rows too far apart, never listed"
