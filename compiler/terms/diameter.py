"""An upper bound on a cluster's diameter."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from knowclust.compiler.boolean.formula import values
from knowclust.compiler.model.clustering import Clustering, Region
from knowclust.compiler.model.encoder import Encoder
from knowclust.compiler.model.formulas import HARD
from knowclust.compiler.model.metric import Metric, restricted
from knowclust.compiler.model.table_metric import TableMetric
from knowclust.compiler.model.term import DERIVED, EACH, Closure, ClusterTerm, Term
from knowclust.compiler.terms.links import CannotLinks
from knowclust.support.arrays import (
    Bools,
    Columns,
    Floats,
    Ints,
    Sparse,
    alike,
    distinct,
    no_floats,
    no_ints,
    no_objects,
)

_PAIRS_A_ROUND = 16  # From each cluster that a solution makes too wide.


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
        return ((metric, limit, entries) for (metric, limit), entries in alike(self.metric, self.limit))

    def violation_by_cluster(self, clustering: Clustering) -> Sparse:
        violations = np.zeros((len(self), clustering.k))
        for metric, limit, entries in self.distinct_bounds():
            violations[entries] = metric.wider_than(clustering, limit)
        return self.in_scope(violations, clustering)

    def encode_where(self, out: Encoder, clusters: Ints, active: Ints) -> None:
        for metric, limit, entries in self.distinct_bounds():
            repeated = np.repeat(entries, clusters.shape[1])
            origin, weight = self.origin[repeated], self.weight[repeated]
            in_force = out.unless_paid(origin, active[entries].ravel(), weight)
            out.lazily(_FarPairs(out, metric, limit, origin, clusters[entries].ravel(), in_force))

    @property
    def closed_under(self) -> Closure:
        return Closure.NONE if len(self.numbered_clusters) else Closure.SPLIT

    def over_rows(self, region: Region) -> Self:
        return replace(self, metric=restricted(self.metric, region.rows))

    def describe(self) -> str:
        return f"{super().describe()}: cannot-links between rows too far apart, never listed"


class GivenDiameter(Diameter):
    """By a `TableMetric`. It is a kind of its own, since the methods for diameters reason about coordinates."""

    name = "diameter bound by a table"

    def as_links(self) -> tuple[Self, CannotLinks]:
        """The other entries, and what the hard ones on every cluster come to."""
        is_pairwise, links = self.is_hard & (self.cluster == EACH), [CannotLinks()]
        for metric, limit, origin in zip(
            self.metric[is_pairwise], self.limit[is_pairwise], self.origin[is_pairwise], strict=True
        ):
            a, b = metric.far_pairs(limit)
            links.append(CannotLinks(a, b, np.full(len(a), origin)))
        return self.take(~is_pairwise), CannotLinks.join(links)


def no_wider_than(metric: Metric, limit: float) -> Term:
    """A hard bound on every cluster."""
    if isinstance(metric, TableMetric):
        return CannotLinks.derived(*metric.far_pairs(limit))
    return Diameter.of(metric, limit)


@dataclass(eq=False)
class _FarPairs:
    """A clause against each far pair in cluster `clusters[i]`, in force when `active[i]` is true."""

    out: Encoder
    metric: Metric
    limit: float
    origin: Ints
    clusters: Ints
    active: Ints
    stated: Ints = field(default_factory=no_ints)  # Every far pair of these rows has its clauses.

    def add_all(self) -> None:
        pairs = min(self.metric.estimate_far_pairs(self.limit), len(self.out.member) ** 2 // 2)
        self.out.formula.expect(pairs * len(self.clusters))
        self._add(*self.metric.far_pairs(self.limit, self.out.formula.expired))

    def add_violated(self, clustering: Clustering, truth: Bools | None) -> bool:
        ends, expired = [no_ints()], self.out.formula.expired
        in_force = self.clusters if truth is None else self.clusters[values(truth, self.active)]
        for cluster in distinct(in_force):
            rows = clustering.clusters[cluster]
            ends += self.metric.farthest_pairs(rows, self.limit, _PAIRS_A_ROUND, expired)
        fresh = np.setdiff1d(np.concatenate(ends), self.stated)
        self.stated = np.r_[self.stated, fresh]
        for a, b in self.metric.far_pairs_between(fresh, self.stated, self.limit, expired):
            self._add(a, b)
        return len(fresh) > 0

    def _add(self, a: Ints, b: Ints) -> None:
        out, count = self.out, len(self.out.member)
        a, b = out.component[a], out.component[b]
        a, b = np.divmod(distinct(np.minimum(a, b) * count + np.maximum(a, b)), count)
        out.formula.expect(len(a) * len(self.clusters))
        member = out.member[:, self.clusters]
        out.formula.add(self.origin, -self.active, -member[a], -member[b])
