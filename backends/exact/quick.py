"""The proofs that are cheap enough to try before every solve."""

from contextlib import suppress

import numpy as np

from knowclust.backends.contract import Answer, Budget
from knowclust.backends.exact.cliques import greedy_clique
from knowclust.backends.exact.counting import amount, refute_by_counting, shown_bound
from knowclust.backends.exact.graphs import refuted_on
from knowclust.backends.exact.limits import Limits
from knowclust.backends.exact.packing import refute_by_distance
from knowclust.backends.exact.proofs import count_origins, counted, must_origins, refuted
from knowclust.compiler.arrays import Ints, distinct
from knowclust.compiler.geometry import Stopped, widest_pairs
from knowclust.compiler.graph import cannot_graph, from_edges, shortest_path
from knowclust.compiler.normal import NormalForm

_CLIQUE_LINKS = 200_000


def refute_quickly(form: NormalForm, budget: Budget) -> Answer | None:
    """An `infeasible` answer, or None, which says nothing."""
    if form.pending and len(form.counts) == 1:
        form = form.at(form.k)
    if not len(form.counts):
        return _no_count(form)
    if not (len(form.must) or len(form.cannot) or len(form.cluster_rules)):
        return None
    limits = Limits.of(form) if len(form.cluster_rules) else None
    with suppress(Stopped):
        return (
            _inside_a_block(form, budget)
            or (_too_heavy(limits) if limits else None)
            or refute_by_counting(form, limits)
            or _clique(form)
            or (refute_by_distance(form, limits) if limits else None)
        )
    return None


def _no_count(form: NormalForm) -> Answer:
    for rule in form.count_rules:
        if rule.low > rule.high:
            return refuted("counting", [rule.origin], words="no clustering meets this rule")
        if rule.low > form.n:
            words = f"{counted(form.n, 'row')}, {counted(rule.low, 'cluster')}, at least 1 each"
            return refuted("counting", [rule.origin], words=words)
    return refuted("counting", count_origins(form), words="no number of clusters is allowed")


def _inside_a_block(form: NormalForm, budget: Budget) -> Answer | None:
    """Two rows that must be both together and apart."""
    blocks, cannot = form.blocks, form.cannot
    of_row = blocks.of_row
    for link in np.flatnonzero(of_row[cannot.a] == of_row[cannot.b])[:1]:
        return _chain(form, cannot.a[link], cannot.b[link], cannot.origin[link])
    if not len(form.cluster_rules):
        return None
    sides = form.bicliques
    if len(sides):
        left, right = (side.owners * blocks.count + of_row[side.members] for side in (sides.left, sides.right))
        for entry in np.flatnonzero(np.isin(left, right))[:1]:
            other = sides.right.members[np.argmax(right == left[entry])]
            return _chain(form, sides.left.members[entry], other, sides.origin[left[entry] // blocks.count])
    if len(form.must) and form.diameters:
        rows = np.flatnonzero(blocks.sizes[of_row] > 1)
        for width, origin in form.diameters:
            a, b, _ = widest_pairs(width.space.dense[rows], of_row[rows], blocks.count, width.limit, budget.expired)
            if len(a):
                return _chain(form, rows[a[0]], rows[b[0]], origin)
    return None


def _chain(form: NormalForm, a: int, b: int, origin: int) -> Answer:
    must = form.must.take(form.blocks.of_row[form.must.a] == form.blocks.of_row[a])
    path = shortest_path(from_edges(form.n, must.a, must.b), int(a), int(b))
    assert path is not None
    step = np.full(form.n, -2)
    step[path] = np.arange(len(path))
    on_path = np.flatnonzero((np.abs(step[must.a] - step[must.b]) == 1) & (step[must.a] + step[must.b] > 0))
    _, once = np.unique(np.minimum(step[must.a], step[must.b])[on_path], return_index=True)
    return refuted("chain", [origin, *distinct(must.origin[on_path[once]])], path)


def _too_heavy(limits: Limits) -> Answer | None:
    """A block that passes a cap by itself."""
    form = limits.form
    over = limits.additive & (limits.cluster < 0) & (limits.heaviest - limits.slack > limits.high)
    for limit in np.flatnonzero(over & (limits.heaviest > 0))[:1].tolist():
        members = limits.rows(limit)
        block = form.blocks.of_row[members]
        rows: Ints = members[block == np.bincount(block, limits.row_values(limit)).argmax()]
        if limits.of_rows[limit] and limits.high[limit] == 1:
            return _chain(form, rows[0], rows[1], limits.origin[limit])
        whole = "in one row" if len(rows) == 1 else "that must stay together"
        words = (
            f"{amount(limits, limit, limits.heaviest[limit])} {whole}, "
            f"at most {shown_bound(limits, limit, limits.high[limit])} in a cluster"
        )
        joining = must_origins(form, rows) if len(rows) > 1 else []
        return refuted("counting", [limits.origin[limit], *joining], rows, words)
    return None


def _clique(form: NormalForm) -> Answer | None:
    k = int(form.counts[-1])
    if not k * (k + 1) // 2 <= len(form.cannot) <= _CLIQUE_LINKS:
        return None
    clique = greedy_clique(cannot_graph(form), k + 1)
    return refuted_on(form, clique, "clique") if len(clique) > k else None
