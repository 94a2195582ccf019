"""Bounds on how many different values of a column a cluster holds: the NValue constraint."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from knowclust.compiler.model.clustering import Clustering, Region
from knowclust.compiler.model.encoder import Bound, Encoder
from knowclust.compiler.model.term import Closure, ClusterTerm, CountBound, counted
from knowclust.compiler.terms.linear import Bounds
from knowclust.support.arrays import (
    Columns,
    Floats,
    Ints,
    Sets,
    Sparse,
    alike,
    no_floats,
    no_ints,
    no_objects,
)


@dataclass(frozen=True, eq=False)
class Values:
    """The rows that hold each value of a column. After contraction, a row may hold several."""

    rows: Sets


@dataclass(frozen=True, eq=False)
class Distinct(Columns, ClusterTerm):
    """Each entry bounds a cluster's number of different values. Its violation is how many are over or under."""

    name = "distinct-value bound"
    values: NDArray[Any] = field(default_factory=no_objects)  # `Values` for each entry, which may share them.
    bounds: Bounds = field(default_factory=Bounds)
    cluster: Ints = field(default_factory=no_ints)
    weight: Floats = field(default_factory=no_floats)
    origin: Ints = field(default_factory=no_ints)

    def violation_by_cluster(self, clustering: Clustering) -> Sparse:
        counts = np.zeros((len(self), clustering.k))
        for (values,), entries in alike(self.values):
            counts[entries] = np.bincount(clustering.touched(values.rows).members, minlength=clustering.k)
        return self.in_scope(self.bounds.violation(np.arange(len(self))[:, None], counts), clustering)

    def encode_where(self, out: Encoder, clusters: Ints, active: Ints) -> None:
        formula, numbers = out.formula, (*self.bounds.columns, self.weight)
        for (values, origin), entries in alike(self.values, self.origin):
            holders = values.rows.renamed(out.component)
            formula.expect(len(holders.members) * len(out.used))
            is_present = formula.new(len(holders), len(out.used))
            formula.add(origin, -out.member[holders.members], is_present[holders.owners])
            formula.add_runs(origin, [-is_present], holders.sizes, out.member[holders.members])
            for e in entries.tolist():
                bound = Bound(*(each[e] for each in numbers))
                origins = np.full(clusters.shape[1], origin)
                out.bound(origins, active[e], is_present[:, clusters[e]], np.ones(len(holders)), bound)

    @property
    def closed_under(self) -> Closure:
        if len(self.numbered_clusters):
            return Closure.NONE
        return Closure.of(split=(self.bounds.low <= 0).all(), merge=np.isinf(self.bounds.high).all())

    def count_bounds(self, n: int) -> Iterator[CountBound]:
        """Every value is in some cluster, and in no more clusters than it has rows."""
        each, counts = self.for_each_cluster, np.arange(1, n + 1)
        for (values, origin), entries in alike(each.values, each.origin):
            sizes, bounds = values.rows.sizes[values.rows.sizes > 0], each.bounds.take(entries)
            have, low, high = (
                counted(len(sizes), "different value"),
                bounds.low.max(),
                float(bounds.high.min()),
            )
            if high < len(sizes):
                least = np.ceil(len(sizes) / high) if high > 0 else np.inf
                yield CountBound(least, np.inf, [origin], have, f"at most {high:,.0f} each", names_k=high > 0)
            if low > len(sizes):
                yield CountBound(1, 0, [origin], have, f"at least {low:,.0f} in each cluster", names_k=False)
            elif low > 0:
                supply = np.cumsum(len(sizes) - np.cumsum(np.bincount(sizes, minlength=n))[:n])  # By k.
                most = int((supply >= low * counts).sum())
                need = f"at least {low:,.0f} each, and enough to go round only {most:,}"
                yield CountBound(1, most, [origin], have, need)

    def over_rows(self, region: Region) -> Self:
        return self.contract(region.position)

    def contract(self, group: Ints) -> Self:
        renamed = {values: Values(values.rows.renamed(group)) for values in set(self.values)}
        return replace(self, values=np.array([renamed[values] for values in self.values], np.object_))

    def describe(self) -> str:
        return f"{super().describe()} on a cluster"
