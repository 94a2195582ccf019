"""Bounds on a cluster's number of connected components in the adjacency graph. A bound of 1 is contiguity."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from knowclust.compiler.boolean.formula import FALSE
from knowclust.compiler.model.adjacency import Adjacency
from knowclust.compiler.model.clustering import Clustering, Region
from knowclust.compiler.model.encoder import Bound, Encoder
from knowclust.compiler.model.term import EACH, ClusterTerm, counted
from knowclust.compiler.terms.linear import Bounds
from knowclust.support.arrays import (
    Bools,
    Columns,
    Floats,
    Ints,
    Sparse,
    alike,
    no_floats,
    no_ints,
    no_objects,
)


@dataclass(frozen=True, eq=False)
class Pieces(Columns, ClusterTerm):
    """Each entry bounds a cluster's number of pieces from above. Its violation is how many are over."""

    name = "bound on pieces"
    # An `Adjacency` for each entry. A program has just one.
    graph: NDArray[Any] = field(default_factory=no_objects)
    bounds: Bounds = field(default_factory=Bounds)
    cluster: Ints = field(default_factory=no_ints)
    weight: Floats = field(default_factory=no_floats)
    origin: Ints = field(default_factory=no_ints)

    @property
    def is_contiguity(self) -> Bools:
        """Which entries say that every cluster must be connected."""
        return self.is_hard & (self.cluster == EACH) & (self.bounds.high == 1)

    def violation_by_cluster(self, clustering: Clustering) -> Sparse:
        counts = np.zeros((len(self), clustering.k))
        for (graph,), entries in alike(self.graph):
            owners = graph.pieces(clustering.labels)[1]
            counts[entries] = np.bincount(owners[owners >= 0], minlength=clustering.k)
        return self.in_scope(self.bounds.violation(np.arange(len(self))[:, None], counts), clustering)

    def encode_where(self, out: Encoder, clusters: Ints, active: Ints) -> None:
        """Every row is reached from a root along edges that are not cut, and a cluster's roots are counted."""
        formula, numbers = out.formula, (*self.bounds.columns, self.weight)
        for (graph, origin), entries in alike(self.graph, self.origin):
            formula.expect(3 * (len(graph.a) + graph.n) * len(out.used))
            member, is_uncut = out.of_rows(np.arange(graph.n)), out.together(origin, graph.a, graph.b)
            is_root, is_counted = formula.new(graph.n), formula.new(*member.shape)
            formula.add_reachability(origin, is_root, graph.a, graph.b, is_uncut)
            formula.add(origin, -is_root[:, None], -member, is_counted)
            for e in entries.tolist():
                bound, origins = Bound(*(each[e] for each in numbers)), np.full(clusters.shape[1], origin)
                roots = is_counted[:, clusters[e]]
                if bound.high == 1 and self.is_hard[e]:
                    _root_comes_first(out, origin, active[e], member[:, clusters[e]], roots)
                else:
                    out.bound(origins, active[e], roots, np.ones(graph.n), bound)

    def over_rows(self, region: Region) -> Self:
        inside = {graph: graph.renamed(region.position, len(region.rows)) for graph in set(self.graph)}
        return replace(self, graph=np.array([inside[graph] for graph in self.graph], np.object_))

    def describe(self) -> str:
        return f"{counted(len(self), 'bound')} on a cluster's pieces, over {counted(len(self.graph[0].a), 'edge')}"

    def limits(self) -> Iterator[tuple[Adjacency, int, int]]:
        """Of the hard entries about every cluster: the graph, the most pieces, and the origin."""
        for e in np.flatnonzero(self.is_hard & (self.cluster == EACH)).tolist():
            yield self.graph[e], int(self.bounds.high[e]), int(self.origin[e])


def _root_comes_first(out: Encoder, origin: int, active: Ints, member: Ints, roots: Ints) -> None:
    """Only a cluster's first row is a root. That allows just one, and breaks the symmetry of choosing it."""
    has_begun = out.formula.new(*member.shape)
    earlier = np.vstack([np.full(member.shape[1], FALSE), has_begun[:-1]])
    out.formula.add(origin, -member, has_begun)
    out.formula.add(origin, -earlier, has_begun)
    out.formula.add(origin, -active, -roots, -earlier)
