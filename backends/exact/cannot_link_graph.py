"""The graph of the rows that may not share a cluster, with its edges worked out on demand and never listed."""

import math
from typing import NamedTuple

import numpy as np

from knowclust.compiler.complexity.profile import APART
from knowclust.compiler.model.clustering import UNASSIGNED, Clustering, Region
from knowclust.compiler.model.model import Model
from knowclust.compiler.terms.disjunctions import Bicliques
from knowclust.compiler.terms.implied import pairwise_diameters
from knowclust.compiler.terms.linear import Cliques
from knowclust.compiler.terms.links import CannotLinks
from knowclust.support.arrays import Bools, Floats, Ints, Sets, distinct, no_ints
from knowclust.support.geometry.pairs import distance_chunks, distance_matrix
from knowclust.support.geometry.queries import diametral_pairs
from knowclust.support.graphs import from_edges
from knowclust.support.interrupt import Expired, never


class DiameterBound(NamedTuple):
    points: Floats
    limit: float
    origin: int

    def excess(self, lengths: Floats) -> Floats:
        """How far past the limit, relatively: from -1, and above 0 for just the lengths that break it."""
        with np.errstate(over="ignore"):
            return (lengths - self.limit) / (self.limit or 1.0)


def diameter_bounds(model: Model) -> list[DiameterBound]:
    """The hard, finite bounds that every cluster must keep."""
    term = pairwise_diameters(model)
    entries = np.flatnonzero(term.limit < math.inf)
    return [DiameterBound(term.metric[i].coordinates, float(term.limit[i]), term.origin[i]) for i in entries]


class CannotLinkGraph:
    """Of a hard model's cannot-links, cliques, bicliques and diameters. Vertex i is `rows[i]`."""

    def __init__(self, model: Model, rows: Ints, expired: Expired = never) -> None:
        region = Region(rows, no_ints(), Clustering(np.full(model.n, UNASSIGNED), 0))
        terms = [term.restrict(region) for term in model.terms if type(term) in APART]
        self._model = model = Model(len(rows), tuple(term for term in terms if term is not None))
        self._expired, self._links = expired, from_edges(model.n, model[CannotLinks].a, model[CannotLinks].b)
        self._diameters = [d._replace(points=np.asfortranarray(d.points)) for d in diameter_bounds(model)]
        # Each set's rows are adjacent to those of its opposite: itself for a clique, the other side for a biclique.
        cliques, bicliques = model[Cliques], model[Bicliques]
        self._sets = Sets.join([cliques.rows, bicliques.left, bicliques.right])
        self._sets_of_row = Sets.from_pairs(model.n, self._sets.members, self._sets.owners)
        left = len(cliques) + np.arange(len(bicliques))
        self._opposite = np.r_[np.arange(len(cliques)), left + len(bicliques), left]

    def excess(self, these: Ints) -> Floats:
        """For each vertex, how near it is to having a neighbour among these: from -1, and above 0 if it has."""
        excess = np.full(self._model.n, -1.0)
        for bound in self._diameters:
            for _, lengths in distance_chunks(bound.points[these], bound.points, self._expired):
                np.maximum(excess, bound.excess(lengths.max(axis=0)), out=excess)
        if len(self._links.members) or len(self._sets.members):
            opposite = distinct(self._opposite[self._sets_of_row.take(these).members])
            neighbours = np.r_[self._links.take(these).members, self._sets.take(opposite).members]
            excess[neighbours] = np.maximum(excess[neighbours], 1.0)
        excess[these] = -1.0
        return excess

    def conflicting(self, clustering: Clustering) -> Ints:
        """Vertices with a neighbour in their own cluster: some, if there are any, and both ends of one edge."""
        links, labels, found = self._model[CannotLinks], clustering.labels, [no_ints()]
        if len(links):
            found.append(links.scope.take(np.flatnonzero(links.violation(clustering))).members)
        cliques, sides = self._model[Cliques], self._model[Bicliques]
        for term, sets in ((cliques, cliques.rows), (sides, sides.left), (sides, sides.right)):
            if len(term):
                violations = term.violation_by_cluster(clustering).at(sets.owners, labels[sets.members])
                found.append(sets.members[violations > 0])
        # A double sweep finds a far pair for less than it takes to rule one out.
        for points, limit, _ in self._diameters:
            for cluster in np.flatnonzero(clustering.sizes > 1).tolist():
                rows = clustering.clusters[cluster]
                end = rows[distance_matrix(points[rows[:1]], points[rows]).argmax()]
                if (lengths := distance_matrix(points[[end]], points[rows])).max() > limit:
                    found.append(np.array([end, rows[lengths.argmax()]]))
        for points, limit, _ in self._diameters if not sum(map(len, found)) else ():
            found += diametral_pairs(points, labels, clustering.k, limit, self._expired)[:2]
        return np.concatenate(found)

    def adjacency(self) -> Bools:
        adjacent = np.zeros((self._model.n, self._model.n), np.bool_)
        for points, limit, _ in self._diameters:
            for first, lengths in distance_chunks(points, points, self._expired):
                adjacent[first : first + len(lengths)] |= lengths > limit
        adjacent[self._links.owners, self._links.members] = True
        for index in np.flatnonzero(self._sets.sizes * self._sets.sizes[self._opposite]).tolist():
            adjacent[np.ix_(self._sets[index], self._sets[self._opposite[index]])] = True
        np.fill_diagonal(adjacent, False)
        return adjacent

    def origins(self) -> list[int]:
        """The statements that make an edge: those that one cluster of all the vertices would violate."""
        one = Clustering(np.zeros(self._model.n, np.int64), 1)
        origins = [term.origin[term.violation(one) > 0] for term in self._model.terms]
        return distinct(np.concatenate([no_ints(), *origins])).tolist()
