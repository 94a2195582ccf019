"""Narrows a conflict from its statements to the links and rows that matter, and finds its shape."""

from dataclasses import dataclass, replace

import numpy as np

from knowclust.backends.answer import Refutation
from knowclust.backends.conflict.judge import itemised, judge, only_links, share
from knowclust.backends.conflict.shrink import Core, cited, shrink
from knowclust.compiler import graph, views
from knowclust.compiler.normal import DERIVED, NormalForm
from knowclust.compiler.parts import Links
from knowclust.support.arrays import Ints, Sets, components, distinct, no_ints
from knowclust.support.budget import Budget

_ALL_ROWS = 300  # With no more rows than this, implied pairs may be listed among them all.
_MOST_ROWS = 1500
_MOST_COUNTED_ITEMS = 200  # An argument by counting tends to need every link, so only a few are questioned.
_MOST_EDGES = 100_000
_MOST_DRAWN_CLIQUE = 8  # A larger set that must be apart is clearer as arithmetic.

Edge = tuple[int, int, bool, int]


@dataclass(frozen=True, eq=False)
class Figure:
    """What is left of a conflict: a form with the statements' origins, and its proof."""

    form: NormalForm
    refutation: Refutation
    kind: str
    rows: Ints
    edges: list[Edge]  # In order along a chain or a cycle.

    def rows_of(self, statements: Ints) -> list[Ints]:
        """For each statement, the rows that matter."""
        is_local = self.kind in ("counting", "reach") and len(self.refutation.rows)
        origins, rows = _named_rows(self.form, self.refutation.rows if is_local else None)
        limits = [rule.origin for rule in self.form.count_rules]
        unnamed = np.setdiff1d(np.setdiff1d(statements, origins), limits)
        proof = self.refutation.rows if len(unnamed) else no_ints()
        origins, rows = np.r_[origins, unnamed.repeat(len(proof))], np.r_[rows, np.tile(proof, len(unnamed))]
        sets = Sets.from_pairs(len(statements), statements.searchsorted(np.asarray(origins)), rows)
        return [sets[i] for i in range(len(sets))]


def narrow(form: NormalForm, core: Core, about_sets: Ints, budget: Budget) -> Figure:
    """`about_sets` are the statements whose must-links only span sets that stay together."""
    form, refutation = form.hard(core.units), core.refutation
    form = form.at(form.k) if form.pending and len(form.counts) == 1 else form
    alone = len(form.cliques) == len(form.cluster_rules) == 1 and not len(form.must) and len(form.counts)
    if alone and form.cliques.rows.sizes[0] > (most := form.counts[-1]) and most < _MOST_DRAWN_CLIQUE:
        refutation = Refutation(rows=form.cliques.rows[0][: most + 1], kind="clique")
    if len(form.counts) and not (len(refutation.rows) and _listed(form, refutation)[1]):
        form, refutation = _needed_parts(form, refutation, budget)
    listed, settled = _listed(form, refutation)
    if settled:
        form = listed
    elif listed is not form and (answer := judge(listed, share(budget, 0.5))).refutation:
        form, refutation = _needed_parts(listed, answer.refutation, budget)
    if _shape(form) and (shape := _shape(form := _without_hubs(form, about_sets))):
        return Figure(form, refutation, *shape)
    kind = refutation.kind if refutation.words else "search"
    if kind == "search" and only_links(form) and len(form.cannot) and len(form.counts):
        kind = "graph"
    rows = refutation.rows if refutation.words and len(refutation.rows) else _named_rows(form)[1]
    return Figure(form, refutation, kind, distinct(rows), _edges(form))


def _needed_parts(form: NormalForm, refutation: Refutation, budget: Budget) -> tuple[NormalForm, Refutation]:
    """The form with only the links, clauses and formulas that the conflict needs."""
    statements = form.origins()
    items, origin = itemised(form, statements[statements >= 0])
    single = len(distinct(origin)) == len(origin)
    if single or _shape(form) or (refutation.kind == "counting" and len(form.must) > _MOST_COUNTED_ITEMS):
        return form, refutation
    core = Core(np.arange(len(origin)), refutation)
    if (proof := judge(items, share(budget, 0.5)).refutation) is not None:
        core = Core(cited(core.units, proof), proof)
    if not _shape(items.hard(core.units)):
        core = shrink(items, core, budget)
    kept = np.zeros(len(origin), np.bool_)
    kept[core.units] = True
    narrowed = replace(
        form,
        must=form.must.take(kept[items.must.origin]),
        cannot=form.cannot.take(kept[items.cannot.origin]),
        clauses=form.clauses.take(kept[items.clauses.formulas.origin]),
        cluster_rules=form.cluster_rules.take(kept[items.cluster_rules.formulas.origin]),
        spreads=form.spreads.take(kept[items.spreads.origin]),
    )
    return narrowed, core.refutation


def _listed(form: NormalForm, refutation: Refutation) -> tuple[NormalForm, bool]:
    """The form with cliques, bicliques and widths as cannot-links among the proof's rows, if they are few.

    Also whether the links among those rows are plainly a conflict by their shape, in which case only they are kept.
    """
    rules, rows = form.cluster_rules, distinct(refutation.rows)
    rows = rows if len(rows) or form.n > _ALL_ROWS else np.arange(form.n)
    implied = views.stand_for_pairs(rules)
    if not 0 < len(rows) <= _MOST_ROWS or refutation.kind in ("counting", "reach"):
        return form, False
    inside = np.zeros(form.n, np.bool_)
    inside[rows] = True

    def among(sets: Sets) -> Sets:
        kept = inside[sets.members]
        return Sets.from_pairs(len(sets), sets.owners[kept], sets.members[kept])

    cliques, sides = form.cliques, form.bicliques
    cliques = replace(cliques, rows=among(cliques.rows))
    sides = replace(sides, left=among(sides.left), right=among(sides.right))
    parts = [form.cannot, views.links_of_sets(cliques, sides)]
    for width, origin in form.diameters:
        a, b = views.far_pairs(width.space.dense[rows], width.limit)
        parts.append(Links(rows[a], rows[b], np.full(len(a), origin)))
    listed = replace(form, cannot=Links.join(parts), cluster_rules=rules.take(~implied))
    must, cannot = (
        _once(links.take(inside[links.a] & inside[links.b]), form.n) for links in (form.must, listed.cannot)
    )
    if _shape(small := replace(listed, must=must, cannot=cannot)):
        return small, True
    return (listed if implied.any() else form), False


def _without_hubs(form: NormalForm, about_sets: Ints) -> NormalForm:
    """A set stays together by links to its first row, which need not matter. Link the two that do directly."""
    must = form.must
    degree = np.bincount(np.r_[must.a, must.b, form.cannot.a, form.cannot.b])
    spokes = np.flatnonzero(np.isin(must.origin, about_sets) & (degree[must.a] == 2))
    spokes = spokes[np.argsort(must.a[spokes], kind="stable")]
    twins = (np.diff(must.a[spokes]) == 0) & (np.diff(must.origin[spokes]) == 0)
    first, second, a = spokes[:-1][twins], spokes[1:][twins], must.a.copy()
    a[first] = must.b[second]
    return replace(form, must=replace(must, a=a).take(np.delete(np.arange(len(must)), second)))


def _once(links: Links, n: int) -> Links:
    keys = np.minimum(links.a, links.b) * n + np.maximum(links.a, links.b)
    return links.take(np.sort(np.unique(keys, return_index=True)[1]))


def _shape(form: NormalForm) -> tuple[str, Ints, list[Edge]] | None:
    """If the form is just a chain, an odd cycle or a clique that it has too few clusters for."""
    must, cannot = form.must, form.cannot
    if not (only_links(form) and len(cannot) and len(form.counts)):
        return None
    rows, ends = np.unique(np.r_[must.a, cannot.a, must.b, cannot.b], return_inverse=True)
    (a, b), most = ends.reshape(2, -1), int(form.counts[-1])
    odd = len(cannot) == 1 or (len(cannot) % 2 == 1 and most <= 2)
    if odd and (np.bincount(ends) == 2).all() and components(len(rows), a, b)[0] == 1:
        path = graph.shortest_path(graph.from_edges(len(rows), a[:-1], b[:-1]), a[-1], b[-1])
        assert path is not None
        place = np.argsort(path)
        order = np.r_[np.argsort(np.minimum(place[a], place[b])[:-1]), len(a) - 1]
        origins = np.r_[must.origin, cannot.origin][order]
        columns = rows[path], np.roll(rows[path], -1), order < len(must), origins
        edges = list(zip(*(column.tolist() for column in columns), strict=True))
        return "chain" if len(cannot) == 1 else "cycle", rows[path], edges
    count, block = components(len(rows), a[: len(must)], b[: len(must)])
    degrees = graph.from_edges(count, block[a[len(must) :]], block[b[len(must) :]]).sizes
    bare = len(cannot) == count * most // 2 and len(must) == len(rows) - count and np.bincount(ends).min() > 1
    if count == most + 1 and bare and (degrees == most).all():
        return "clique", rows, _edges(form)
    return None


def _edges(form: NormalForm) -> list[Edge]:
    links = Links.join([form.must, form.cannot])
    columns = links.a, links.b, np.arange(len(links)) < len(form.must), links.origin
    return list(zip(*(column[:_MOST_EDGES].tolist() for column in columns), strict=True))


def _named_rows(form: NormalForm, among: Ints | None = None) -> tuple[Ints, Ints]:
    """Origins, and beside each a row that one of its rules names. A rule about all rows names none.

    Of the rows that a sum counts, only those `among` the given ones are named.
    """
    links, pairs, rules = Links.join([form.must, form.cannot]), form.clauses.pairs, form.cluster_rules
    origins, rows = [links.origin, links.origin], [links.a, links.b]
    formulas = form.clauses.formulas
    leaves = formulas.node >= 0
    origins += [formulas.origin[formulas.owners[leaves]]] * 2
    rows += [pairs.a[formulas.node[leaves]], pairs.b[formulas.node[leaves]]]
    leaves = rules.formulas.node >= 0
    terms = rules.atoms.terms.take(rules.formulas.node[leaves])
    partial = rules.tallies.sizes[terms.members] < form.n
    counted = rules.tallies.take(terms.members[partial])
    named = slice(None) if among is None else np.isin(counted.members, among)
    origins.append(
        rules.formulas.origin[rules.formulas.owners[leaves]][terms.owners[partial]][counted.owners[named]]
    )
    origins.append(form.spreads.origin[form.spreads.rows.owners])
    every_origin, every_row = (
        np.concatenate(origins),
        np.concatenate([*rows, counted.members[named], form.spreads.rows.members]),
    )
    return every_origin[every_origin != DERIVED], every_row[every_origin != DERIVED]
