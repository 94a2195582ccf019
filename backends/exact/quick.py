"""The proofs that are cheap enough to try before every solve."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from knowclust.backends.answer import Answer
from knowclust.backends.argument import ONE_ROW
from knowclust.backends.exact.cliques import greedy_clique
from knowclust.backends.exact.counting import amount, refute_by_counting, shown_bound
from knowclust.backends.exact.graphs import refuted_on
from knowclust.backends.exact.limits import Limits, per_set
from knowclust.backends.exact.packing import refute_by_distance
from knowclust.backends.exact.proofs import count_origins, counted, must_origins, refuted
from knowclust.backends.poly.links import apart_inside_component
from knowclust.compiler.complexity.profile import Profile
from knowclust.compiler.graph import cannot_graph
from knowclust.compiler.normal import NormalForm
from knowclust.compiler.whole import block_values
from knowclust.support.arrays import Ints, distinct
from knowclust.support.budget import Budget
from knowclust.support.interrupt import Stopped

_CLIQUE_LINKS = 200_000


def refute_quickly(form: NormalForm, budget: Budget) -> Answer | None:
    """An `infeasible` answer, or None, which says nothing."""
    if form.pending and len(form.counts) == 1:
        form = form.at(form.k)
    if not len(form.counts):
        return _no_count(form)
    if not (len(form.must) or len(form.cannot) or len(form.cluster_rules) or len(form.spreads)):
        return None
    form = form.hard()
    limits = Limits.of(form) if len(form.cluster_rules) else None
    with suppress(Stopped):
        return (
            _inside_a_block(form, budget)
            or (_too_heavy(limits) if limits else None)
            or (_fits_nowhere(limits) if limits else None)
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
    profile = Profile(form.model, budget.expired)
    if (chain := apart_inside_component(profile)) is None:
        return None
    return refuted(chain.kind, [*(chain.statements or ()), *profile.pins.origins], chain.rows)


def _too_heavy(limits: Limits) -> Answer | None:
    """A block that passes a cap by itself."""
    form = limits.form
    over = limits.additive & (limits.cluster < 0) & (limits.heaviest - limits.slack > limits.high)
    for limit in np.flatnonzero(over & (limits.heaviest > 0))[:1].tolist():
        members = limits.rows(limit)
        block = form.blocks.of_row[members]
        rows: Ints = members[block == np.bincount(block, limits.row_values(limit)).argmax()]
        whole = "in one row" if len(rows) == 1 else "that must stay together"
        words = (
            f"{amount(limits, limit, limits.heaviest[limit])} {whole}, "
            f"at most {shown_bound(limits, limit, limits.high[limit])} in a cluster"
        )
        joining = must_origins(form, rows) if len(rows) > 1 else []
        return refuted("counting", [limits.origin[limit], *joining], rows, words)
    return None


def _fits_nowhere(limits: Limits) -> Answer | None:
    """A must-link component that violates a bound of every numbered cluster, whichever rows join it."""
    form, k = limits.form, int(limits.form.counts[-1])
    numbered = np.flatnonzero((limits.cluster >= 0) & (limits.cluster < k))
    if len(distinct(limits.cluster[numbered])) < k:
        return None
    values = block_values(form.cluster_rules, limits.atom[numbered], form.blocks)
    limit, is_barred = numbered[values.owners], np.zeros(len(values.values), np.bool_)
    for sign, bound in ((1, limits.high), (-1, -limits.low)):
        signed = sign * values.values
        relief = per_set(np.add, replace(values, values=np.minimum(signed, 0)))[values.owners]
        is_barred |= (signed > 0) & (signed + relief - limits.slack[limit] > bound[limit])
    block, limit = values.members[is_barred], limit[is_barred]
    _, first = np.unique(block * k + limits.cluster[limit], return_index=True)
    block, limit = block[first], limit[first]  # One bound for each component and cluster.
    homeless = np.flatnonzero(np.bincount(block) == k)
    if not len(homeless):
        return None
    chosen = homeless[form.blocks.sizes[homeless].argmin()]
    rows = form.blocks.rows[chosen]
    who = f"{ONE_ROW} fits" if len(rows) == 1 else f"{len(rows):,} rows that must stay together fit"
    origins = [*limits.origin[limit[block == chosen]], *must_origins(form, rows), *count_origins(form)]
    return refuted("reach", origins, rows, f"{who} in no cluster: each has a rule against it")


def _clique(form: NormalForm) -> Answer | None:
    k = int(form.counts[-1])
    if not k * (k + 1) // 2 <= len(form.cannot) <= _CLIQUE_LINKS:
        return None
    clique = greedy_clique(cannot_graph(form), k + 1)
    return refuted_on(form, clique, "clique") if len(clique) > k else None
