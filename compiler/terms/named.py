"""Rules about the clusters of a source by name, which also speak of a cluster that is not in use."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from knowclust.compiler.model.clustering import Clustering, Region
from knowclust.compiler.model.encoder import Encoder
from knowclust.compiler.model.term import Term, counted
from knowclust.support.arrays import Columns, Floats, Ints, Sets, Sparse, no_floats, no_ints


@dataclass(frozen=True, eq=False)
class InUse(Columns, Term):
    """The cluster holds a row, or the violation is 1. It is what a rule by name comes to where its cluster is empty."""

    name = "cluster that is needed"
    allows_unassigned = is_about_use = True
    cluster: Ints = field(default_factory=no_ints)
    weight: Floats = field(default_factory=no_floats)
    origin: Ints = field(default_factory=no_ints)

    def violation(self, clustering: Clustering) -> Floats:
        return np.isin(self.cluster, clustering.used, invert=True).astype(np.float64)

    def encode(self, out: Encoder) -> None:
        active = out.unless_paid(self.origin, np.full(len(self), out.guard), self.weight)
        out.formula.add(self.origin, -active, out.used[self.cluster])

    @property
    def numbered_clusters(self) -> Ints:
        return self.cluster

    def describe(self) -> str:
        return f"{counted(len(self), 'rule')} that a cluster is in use"


@dataclass(frozen=True, eq=False)
class SoftPins(Columns, Term):
    """The row is in the cluster, or the violation is 1. Together they are a cost for each row and cluster."""

    name = "soft pin"
    allows_unassigned = True
    row: Ints = field(default_factory=no_ints)
    cluster: Ints = field(default_factory=no_ints)
    weight: Floats = field(default_factory=no_floats)  # Never HARD.
    origin: Ints = field(default_factory=no_ints)

    def violation(self, clustering: Clustering) -> Floats:
        return (clustering.labels[self.row] != self.cluster).astype(np.float64)

    def encode(self, out: Encoder) -> None:
        active = out.unless_paid(self.origin, np.full(len(self), out.guard), self.weight)
        out.formula.add(self.origin, -active, out.member[out.component[self.row], self.cluster])

    def savings(self, k: int) -> Sparse:
        """Clusters by rows: the weight of the pins that a row meets there."""
        return Sparse.summing(k, self.cluster, self.row, self.weight)

    @property
    def numbered_clusters(self) -> Ints:
        return self.cluster

    @property
    def scope(self) -> Sets:
        return Sets(np.arange(len(self) + 1), self.row)

    def restrict(self, region: Region) -> Self:
        inside = replace(self, row=region.position[self.row], cluster=region.cluster_numbers(self.cluster))
        return inside.take((inside.row >= 0) & (inside.cluster >= 0))

    def contract(self, group: Ints) -> Self:
        return replace(self, row=group[self.row])
