"""A warm start by contraction: must-links replace the rules that keep rows together, and that model is searched first.

A *group* is a set of rows that is so contracted. Moved one by one, its rows would violate their rule on the way, so they
would stay in the cluster where they first met.
"""

import numpy as np

from knowclust.backends.memetic import distances
from knowclust.backends.memetic.items import Items
from knowclust.compiler.model.clustering import Clustering
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.term import Term
from knowclust.compiler.terms.links import MustLinks
from knowclust.compiler.terms.spread import Spread
from knowclust.support.arrays import Bools, Ints, Sets, connected_components

_MOST_PARTS = 16
_MOST_BATCHES = 8
_LARGEST_GROUP = 0.5  # Of an average cluster's rows.


def with_groups_merged(model: Model, items: Items) -> Model | None:
    """With must-links in place of soft rules that ask for rows together and of hard bounds on spread, or else None."""
    links, terms = model[MustLinks], []
    for term in model.terms:
        if isinstance(term, Spread):
            term, links = _divided(term, links, model, items)
        is_merged = np.zeros(len(term), np.bool_)
        for entries in _batches(term):
            is_merged[entries], links = _merged(term.take(entries), links, model, items)
        terms.append(term.take(~is_merged) if is_merged.any() else term)
    if len(links) == len(model[MustLinks]):
        return None
    return model.with_terms(terms).without(MustLinks).plus(links)


def _batches(term: Term) -> list[Ints]:
    """The soft entries, by statement, since each may or may not ask for rows together. Many statements make one batch."""
    soft = np.flatnonzero(~term.is_hard)
    origins = np.unique(term.origin[soft])
    return [soft] if len(origins) > _MOST_BATCHES else [soft[term.origin[soft] == one] for one in origins]


def _merged(term: Term, links: MustLinks, model: Model, items: Items) -> tuple[Bools, MustLinks]:
    """Which of a batch's entries are merged, and the must-links with theirs."""
    none, largest = np.zeros(len(term), np.bool_), _LARGEST_GROUP * model.n / model.k
    if (scope := term.scope) is None or scope.sizes.max() > largest:
        return none, links
    members = items.of_row[scope.members]
    points, weights = items.points[members], (items.weights / items.sizes)[members]
    centres = distances.means(points, weights, scope.owners, len(term))
    scatter = np.bincount(
        scope.owners, distances.own_squares(points, centres, scope.owners) * weights, len(term)
    )
    is_cheap = scatter <= items.penalty * term.weight * scope.sizes
    more = MustLinks.join([links, MustLinks.derived(*_chains(scope.take(np.flatnonzero(is_cheap))))])
    group = connected_components(model.n, more.a, more.b)[1]
    if np.bincount(group).max() > largest:
        return none, links
    # A rule that wants its rows together holds wherever the groups go.
    if term.take(is_cheap).violation(Clustering(group % model.k, model.k)).any():
        return none, links
    return is_cheap, more


def _divided(term: Spread, links: MustLinks, model: Model, items: Items) -> tuple[Spread, MustLinks]:
    """A set that may spread over m clusters becomes m groups, by farthest-first traversal. Returns what is left."""
    is_small = (
        term.is_hard & (term.most > 0) & (term.rows.sizes <= _LARGEST_GROUP * term.most * model.n / model.k)
    )
    sets, most = term.rows.take(np.flatnonzero(is_small)), term.most[is_small]
    if not len(sets) or model.metric is None or most.max() > _MOST_PARTS:
        return term, links
    points, owners = items.points[items.of_row[sets.members]], sets.owners
    squares = distances.own_squares(
        points, distances.means(points, np.ones(len(points)), owners, len(sets)), owners
    )
    leaders = np.empty(len(points), np.int64)
    for part in range(most.max()):
        farthest = np.lexsort((squares, owners))[sets.starts[1:] - 1][owners]
        new = np.square(points - points[farthest]).sum(axis=1)
        is_nearer = (new < squares) & (part < most[owners]) if part else np.ones(len(points), np.bool_)
        leaders[is_nearer], squares[is_nearer] = sets.members[farthest[is_nearer]], new[is_nearer]
    more = MustLinks.join([links, MustLinks.derived(sets.members, leaders)])
    if np.bincount(connected_components(model.n, more.a, more.b)[1]).max() > model.n / model.k:
        return term, links
    return term.take(~is_small), more


def _chains(sets: Sets) -> tuple[Ints, Ints]:
    is_inside = np.diff(sets.owners) == 0
    return sets.members[:-1][is_inside], sets.members[1:][is_inside]
