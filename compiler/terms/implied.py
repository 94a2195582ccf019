"""The links that other hard rules stand for, listed on request."""

from typing import TypeVar

import numpy as np

from knowclust.compiler.model.clustering import UNASSIGNED, Clustering, Region
from knowclust.compiler.model.metric import Metric
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.term import EACH, ClusterTerm
from knowclust.compiler.terms.diameter import Diameter
from knowclust.compiler.terms.disjunctions import Bicliques
from knowclust.compiler.terms.linear import Cliques
from knowclust.compiler.terms.links import CannotLinks, MustLinks, SoftLinks
from knowclust.support.arrays import Bools, Ints, Sets, connected_components, no_ints
from knowclust.support.geometry.pairs import check_pair_count
from knowclust.support.graphs import clique_edge_count, clique_edges

L = TypeVar("L", MustLinks, CannotLinks)


def _is_pairwise(bounds: Diameter) -> Bools:
    return bounds.is_hard & (bounds.cluster == EACH)


def pairwise_diameters(model: Model) -> Diameter:
    """The diameter bounds that say no more than cannot-links do: the hard ones on every cluster."""
    bounds = model[Diameter]
    return bounds.take(_is_pairwise(bounds))


def _sets(model: Model) -> list[Cliques | Bicliques]:
    terms: list[Cliques | Bicliques] = [model[Cliques], model[Bicliques]]
    return [term for term in terms if len(term)]


def listed_pair_count(model: Model) -> int:
    return len(model[CannotLinks]) + sum(term.pair_count for term in _sets(model))


def listed_cannot_links(model: Model) -> CannotLinks:
    """The cannot-links, with those of cliques and bicliques, but not of diameter bounds. A pair may repeat."""
    return CannotLinks.join(
        [model[CannotLinks], *(CannotLinks(*term.cannot_links()) for term in _sets(model))]
    )


def all_cannot_links(model: Model) -> CannotLinks:
    """Every pair that some one hard statement keeps apart, once, with a <= b and in order."""
    bounds = pairwise_diameters(model)
    far = sum(map(Metric.estimate_far_pairs, bounds.metric, bounds.limit))
    check_pair_count(listed_pair_count(model) + far, "cannot-links")
    parts = [listed_cannot_links(model)]
    for metric, limit, origin in zip(bounds.metric, bounds.limit, bounds.origin, strict=True):
        a, b = metric.far_pairs(limit)
        parts.append(CannotLinks(a, b, np.full(len(a), origin)))
    return each_pair_once(CannotLinks.join(parts), model.n)


def implied_among(model: Model, rows: Ints) -> CannotLinks:
    """The cannot-links between these rows that rules of other kinds stand for."""
    region = Region(rows, no_ints(), Clustering(np.full(model.n, UNASSIGNED), 0))
    implying: list[ClusterTerm] = [*_sets(model), pairwise_diameters(model)]
    inside = tuple(filter(None, (term.over_rows(region) for term in implying)))
    return all_cannot_links(Model(len(rows), inside)).contract(rows)


def all_must_links(model: Model) -> MustLinks:
    """Every pair that some one hard statement puts together, once, with a < b and in order."""
    must, n = model[MustLinks], model.n
    # A vertex is a statement and a row, so that the closure stays within each statement.
    vertices, ends = np.unique(np.tile(must.origin + 1, 2) * n + np.r_[must.a, must.b], return_inverse=True)
    count, component = connected_components(len(vertices), ends[: len(must)], ends[len(must) :])
    sets = Sets.grouping(component, count)
    check_pair_count(clique_edge_count(sets), "must-links")
    a, b = clique_edges(sets)
    return each_pair_once(MustLinks(vertices[a] % n, vertices[b] % n, vertices[a] // n - 1), n)


def each_pair_once(links: L, n: int) -> L:
    """With a <= b and in order. A pair keeps the first statement that gave it."""
    keys = np.minimum(links.a, links.b) * n + np.maximum(links.a, links.b)
    order = np.lexsort((links.origin, keys))
    order = order[np.diff(keys[order], prepend=-1) != 0]
    return type(links)(keys[order] // n, keys[order] % n, links.origin[order])


def beyond_links(model: Model) -> Model:
    """The rules that say something which no list of links, hard or soft, does."""
    bounds = model[Diameter]
    rest = model.without(MustLinks, CannotLinks, SoftLinks, Cliques, Bicliques, Diameter)
    return rest.plus(bounds.take(~_is_pairwise(bounds)))
