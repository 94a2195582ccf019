"""Narrows a conflict from its statements to the entries and rows that matter, and recognises its shape.

It takes a second minimal unsatisfiable subset, of the entries of those statements. Among links, the shapes are a
chain of must-links closed by a cannot-link, an odd cycle, and a clique with more vertices than there are clusters.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from knowclust.backends.answer import Refutation
from knowclust.backends.conflict.mus import Core, shrink
from knowclust.backends.conflict.subsets import Edge, HardLinks, decide, itemised, only_links
from knowclust.backends.conflict.tuning import ConflictTuning
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.term import DERIVED, ClusterTerm
from knowclust.compiler.terms.implied import beyond_links, implied_among
from knowclust.compiler.terms.linear import Cliques
from knowclust.compiler.terms.links import CannotLinks, Links, MustLinks
from knowclust.grammar.errors import Error
from knowclust.support import graphs
from knowclust.support.arrays import Bools, Ints, Sets, connected_components, distinct, no_ints
from knowclust.support.budget import Budget

_MOST_EDGES = 100_000
_MOST_DRAWN_CLIQUE = 8  # A larger set that must be apart is clearer as arithmetic.
_ARITHMETIC = "counting", "reach"  # The kinds of proof that are about sums, and not about links.


class Shape(NamedTuple):
    kind: str
    rows: Ints
    edges: list[Edge]  # In order along a chain or a cycle, as the rows are.


@dataclass(frozen=True, eq=False)
class Narrowed:
    """What is left of a conflict: a model whose entries have their statements' origins, and its proof."""

    model: Model
    refutation: Refutation
    shape: Shape

    def rows_of(self, statements: Ints) -> list[Ints]:
        """For each statement, the rows that matter. One that names none gets those of the proof."""
        proof = self.refutation.rows
        origins, rows = _named_rows(
            self.model, proof if self.shape.kind in _ARITHMETIC and len(proof) else None
        )
        unnamed = np.setdiff1d(np.setdiff1d(statements, origins), [r.origin for r in self.model.count_rules])
        origins, rows = np.r_[origins, unnamed.repeat(len(proof))], np.r_[rows, np.tile(proof, len(unnamed))]
        sets = Sets.from_pairs(len(statements), statements.searchsorted(np.asarray(origins)), rows)
        return [sets[i] for i in range(len(sets))]


def narrow(model: Model, core: Core, about_sets: Ints, budget: Budget) -> Narrowed:
    """`about_sets` are the statements whose must-links only span sets that stay together."""
    model, refutation = model.hard(core.origins), core.refutation
    model = model.at(model.k) if len(model.counts) == 1 else model
    if model.only(Cliques) and len(model[Cliques]) == 1 and len(model.counts):
        clique, most = model[Cliques].rows[0], model.counts[-1]
        if len(clique) > most and most < _MOST_DRAWN_CLIQUE:
            refutation = Refutation(rows=clique[: most + 1], kind="clique")
    if len(model.counts) and not (len(refutation.rows) and _as_links(model, refutation, budget)[1]):
        model, refutation = _needed_entries(model, refutation, budget)
    listed, has_shape = _as_links(model, refutation, budget)
    if has_shape:
        model = listed
    elif listed is not model and (proof := decide(listed, budget.share(0.5)).refutation):
        model, refutation = _needed_entries(listed, proof, budget)
    if _shape(model) and (shape := _shape(model := _without_hubs(model, about_sets))):
        return Narrowed(model, refutation, shape)
    kind = refutation.kind if refutation.words else "search"
    if kind == "search" and _is_graph(model):
        kind = "graph"
    rows = refutation.rows if refutation.words and len(refutation.rows) else _named_rows(model)[1]
    edges = HardLinks.of(model).edges(_MOST_EDGES)
    return Narrowed(model, refutation, Shape(kind, distinct(rows), edges))


def _needed_entries(model: Model, refutation: Refutation, budget: Budget) -> tuple[Model, Refutation]:
    statements = model.origins()
    items, origin = itemised(model, statements[statements >= 0])
    too_many = len(model[MustLinks]) > budget.tuned(ConflictTuning).counted_links
    if len(distinct(origin)) == len(origin) or _shape(model) or (refutation.kind == "counting" and too_many):
        return model, refutation
    core = Core(np.arange(len(origin)), refutation)
    if (proof := decide(items, budget.share(0.5)).refutation) is not None:
        core = Core.cited(items, core.origins, proof)
    if not _shape(items.hard(core.origins)):
        core = shrink(items, core, budget)
    needed = (np.isin(term.origin, np.r_[DERIVED, core.origins]) for term in items.terms)
    return model.with_terms(
        term.take(kept) for term, kept in zip(model.terms, needed, strict=True)
    ), core.refutation


def _as_links(model: Model, refutation: Refutation, budget: Budget) -> tuple[Model, bool]:
    """The model with the rules that imply cannot-links listed as those among the proof's rows, if these are few.

    Also whether the links among those rows have a shape that makes them a conflict. Then only they are kept.
    """
    tuning, rows = budget.tuned(ConflictTuning), distinct(refutation.rows)
    rows = rows if len(rows) or model.n > tuning.all_listed_rows else np.arange(model.n)
    if not 0 < len(rows) <= tuning.listed_rows or refutation.kind in _ARITHMETIC:
        return model, False
    try:
        implied = implied_among(model, rows)
    except Error:  # They are too many to list.
        return model, False
    others, inside = beyond_links(model), np.zeros(model.n, np.bool_)
    inside[rows] = True
    listed = others.plus(model[MustLinks], model[CannotLinks], implied)
    if _shape(small := others.plus(_among(listed[MustLinks], inside), _among(listed[CannotLinks], inside))):
        return small, True
    return (listed if len(implied) else model), False


def _among(links: Links, inside: Bools) -> Links:
    """The links between these rows, each once, as it was first written."""
    links = links.take(inside[links.a] & inside[links.b])
    keys = np.minimum(links.a, links.b) * len(inside) + np.maximum(links.a, links.b)
    return links.take(np.sort(np.unique(keys, return_index=True)[1]))


def _without_hubs(model: Model, about_sets: Ints) -> Model:
    """A set stays together by links to its first row, which need not matter. Link the two that do directly."""
    must, links = model[MustLinks], HardLinks.of(model)
    degree = np.bincount(np.r_[links.a, links.b])
    spokes = np.flatnonzero(np.isin(must.origin, about_sets) & (degree[must.a] == 2))
    spokes = spokes[np.argsort(must.a[spokes], kind="stable")]
    twins = (np.diff(must.a[spokes]) == 0) & (np.diff(must.origin[spokes]) == 0)
    first, second, a = spokes[:-1][twins], spokes[1:][twins], must.a.copy()
    a[first] = must.b[second]
    return model.without(MustLinks).plus(replace(must, a=a).take(np.delete(np.arange(len(must)), second)))


def _is_graph(model: Model) -> bool:
    return only_links(model) and len(model[CannotLinks]) > 0 and len(model.counts) > 0


def _shape(model: Model) -> Shape | None:
    """If the model is just a chain, an odd cycle or a clique that it has too few clusters for."""
    if not _is_graph(model):
        return None
    links, apart, most = HardLinks.of(model), len(model[CannotLinks]), int(model.counts[-1])
    rows, ends = np.unique(np.r_[links.a, links.b], return_inverse=True)
    (a, b), degrees, same = ends.reshape(2, -1), np.bincount(ends), links.same
    is_odd = apart == 1 or (apart % 2 == 1 and most <= 2)
    if is_odd and (degrees == 2).all() and connected_components(len(rows), a, b)[0] == 1:
        path = graphs.shortest_path(graphs.from_edges(len(rows), a[:-1], b[:-1]), a[-1], b[-1])
        assert path is not None
        place = np.argsort(path)
        in_order = links.take(np.r_[np.argsort(np.minimum(place[a], place[b])[:-1]), len(a) - 1])
        edges = replace(in_order, a=rows[path], b=np.roll(rows[path], -1)).edges()
        return Shape("chain" if apart == 1 else "cycle", rows[path], edges)
    count, component = connected_components(len(rows), a[same], b[same])
    is_complete = (graphs.from_edges(count, component[a[~same]], component[b[~same]]).sizes == most).all()
    has_no_spare = apart == count * most // 2 and same.sum() == len(rows) - count and degrees.min() > 1
    if count == most + 1 and is_complete and has_no_spare:
        return Shape("clique", rows, links.edges(_MOST_EDGES))
    return None


def _named_rows(model: Model, among: Ints | None = None) -> tuple[Ints, Ints]:
    """Origins, and beside each a row that it names. Of the rows that a cluster term counts, only those `among` these."""
    origins, rows = [no_ints()], [no_ints()]
    for term in model.terms:
        named = term.named_rows
        origin = term.origin[named.owners]
        kept = origin != DERIVED
        if among is not None and isinstance(term, ClusterTerm):
            kept &= np.isin(named.members, among)
        origins.append(origin[kept])
        rows.append(named.members[kept])
    return np.concatenate(origins), np.concatenate(rows)
