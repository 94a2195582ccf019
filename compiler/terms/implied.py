"""The cannot-links that other hard rules stand for, listed on request."""

import numpy as np

from knowclust.compiler.model.model import Model
from knowclust.compiler.model.term import EACH
from knowclust.compiler.terms.diameter import Diameter
from knowclust.compiler.terms.disjunctions import Bicliques
from knowclust.compiler.terms.linear import Cliques
from knowclust.compiler.terms.links import CannotLinks
from knowclust.support.geometry.pairs import check_pair_count, estimate_far_pairs


def pairwise_diameters(model: Model) -> Diameter:
    """The diameter bounds that say no more than cannot-links do: the hard ones on every cluster."""
    bounds = model[Diameter]
    return bounds.take(bounds.is_hard & (bounds.cluster == EACH))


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
    far = sum(map(estimate_far_pairs, (metric.coordinates for metric in bounds.metric), bounds.limit))
    check_pair_count(listed_pair_count(model) + far, "cannot-links")
    parts = [listed_cannot_links(model)]
    for metric, limit, origin in zip(bounds.metric, bounds.limit, bounds.origin, strict=True):
        a, b = metric.far_pairs(limit)
        parts.append(CannotLinks(a, b, np.full(len(a), origin)))
    links = CannotLinks.join(parts)
    keys = np.minimum(links.a, links.b) * model.n + np.maximum(links.a, links.b)
    order = np.lexsort((links.origin, keys))  # A pair keeps the first statement that gave it.
    order = order[np.diff(keys[order], prepend=-1) != 0]
    return CannotLinks(keys[order] // model.n, keys[order] % model.n, links.origin[order])
