"""The proofs of infeasibility that are cheap enough to try before every solve.

Each refutes a relaxation: it reads the kinds of rule that it knows, and more rules can only remove clusterings.
"""

from contextlib import suppress

import numpy as np

from knowclust.backends.answer import Answer
from knowclust.backends.argument import ONE_ROW
from knowclust.backends.exact.as_colouring import refute_by_greedy_clique
from knowclust.backends.exact.counting import refute_by_counting
from knowclust.backends.exact.islands import refute_by_islands
from knowclust.backends.exact.packing import refute_by_distance
from knowclust.backends.exact.proofs import count_origins, figure, must_origins, refuted
from knowclust.backends.exact.reach import refute_by_reach
from knowclust.backends.exact.samuelson import refute_by_outlier
from knowclust.backends.exact.sum_bounds import SumBounds
from knowclust.backends.poly.links import apart_inside_component
from knowclust.compiler.complexity.profile import Profile
from knowclust.compiler.model.model import CountRule, Model
from knowclust.compiler.model.term import ClusterTerm, counted
from knowclust.compiler.terms.objective_bounds import ObjectiveBounds
from knowclust.support.arrays import distinct
from knowclust.support.budget import Budget
from knowclust.support.interrupt import Stopped


def refute_quickly(model: Model, budget: Budget) -> Answer | None:
    """An `infeasible` answer, or None, which says nothing."""
    model = model.lowered().hard()
    if not len(model.counts):
        return _no_count(model)
    if answer := refute_by_reach(model):
        return answer
    if model.optional is None and model.chooses_clusters:
        return refute_quickly(_anonymous(model), budget)
    if not model.terms or model.is_selective:
        return None
    sums = SumBounds(model)
    with suppress(Stopped):
        return (
            _together_and_apart(model, budget)
            or _too_heavy(sums)
            or _fits_nowhere(sums)
            or refute_by_counting(sums, budget)
            or refute_by_islands(sums, budget)
            or _under_the_floor(model)
            or refute_by_outlier(sums)
            or refute_by_greedy_clique(model, budget)
            or refute_by_distance(sums, budget)
        )
    return None


def _anonymous(model: Model) -> Model:
    """Of a source: without the rules that tell its clusters apart, so that any k of them are as good as the first."""
    each = (term.for_each_cluster if isinstance(term, ClusterTerm) else term for term in model.terms)
    terms = tuple(term for term in each if not len(term.numbered_clusters))
    return Model(model.n, terms, (*model.count_rules, CountRule(1, model.width)))


def _no_count(model: Model) -> Answer:
    for rule in model.count_rules:
        if rule.low > rule.high:
            return refuted("counting", [rule.origin], words="no clustering meets this rule")
        if rule.low > model.n:
            words = f"{counted(model.n, 'row')}, {counted(rule.low, 'cluster')}, at least 1 each"
            return refuted("counting", [rule.origin], words=words)
        if model.candidates is not None and rule.low > model.candidates:
            words = f"{counted(rule.low, 'cluster')} asked for, {model.candidates:,} to choose from"
            return refuted("counting", [rule.origin], words=words)
    return refuted("counting", count_origins(model), words="no number of clusters is allowed")


def _together_and_apart(model: Model, budget: Budget) -> Answer | None:
    profile = Profile(model.relaxed(), budget.expired)
    if (chain := apart_inside_component(profile)) is None:
        return None
    return refuted(chain.kind, [*(chain.statements or ()), *profile.pins.origins], chain.rows)


def _under_the_floor(model: Model) -> Answer | None:
    """A bound on a quantity of the whole clustering that is below what averaging shows it to reach."""
    term, components = model[ObjectiveBounds], model.components
    if not len(term) or len(model.counts) > 1 or model.k > components.count:
        return None
    for objective, high, origin in zip(term.objective, term.bounds.high, term.origin, strict=True):
        if (floor := objective.floor(components, model.k)) - objective.rounding > high:
            words = f"with {counted(model.k, 'cluster')}, `{objective.name}` is at least {figure(floor)}"
            joining = must_origins(model) if components.count < model.n else []
            return refuted("counting", [origin, *count_origins(model), *joining], words=words)
    return None


def _too_heavy(sums: SumBounds) -> Answer | None:
    """A must-link component that passes an upper bound by itself."""
    is_over = sums.is_increasing & sums.is_for_each & (sums.heaviest - sums.slack > sums.high)
    for entry in np.flatnonzero(is_over & (sums.heaviest > 0))[:1].tolist():
        component = sums.model.components.of_row[sums.rows(entry)]
        rows = sums.rows(entry)[component == np.bincount(component, sums.coefficients(entry)).argmax()]
        whole = "in one row" if len(rows) == 1 else "that must stay together"
        words = (
            f"{sums.amount(entry, sums.heaviest[entry])} {whole}, "
            f"at most {sums.shown(entry, sums.high[entry])} in a cluster"
        )
        joining = must_origins(sums.model, rows) if len(rows) > 1 else []
        return refuted("counting", [sums.origin[entry], *joining], rows, words)
    return None


def _fits_nowhere(sums: SumBounds) -> Answer | None:
    """A must-link component that violates a bound of every numbered cluster, whichever rows join it."""
    model, cluster, k = sums.model, sums.linear.cluster, int(sums.model.counts[-1])
    numbered, components = np.flatnonzero(~sums.is_for_each & (cluster < k)), model.components
    if len(distinct(cluster[numbered])) < k:
        return None
    values = sums.linear.take(numbered).contract(components.of_row).row_values()
    entry, is_barred = numbered[values.owners], np.zeros(len(values.values), np.bool_)
    for sign, bound in ((1, sums.high), (-1, -sums.low)):
        signed = sign * values.values
        relief = values.totals(np.minimum(signed, 0))[values.owners]
        is_barred |= (signed > 0) & (signed + relief - sums.slack[entry] > bound[entry])
    component, entry = values.members[is_barred], entry[is_barred]
    _, first = np.unique(component * k + cluster[entry], return_index=True)
    component, entry = component[first], entry[first]  # One bound for each component and cluster.
    barred = np.flatnonzero(np.bincount(component) == k)
    if not len(barred):
        return None
    chosen = barred[components.sizes[barred].argmin()]
    rows = components.rows[chosen]
    who = f"{ONE_ROW} fits" if len(rows) == 1 else f"{len(rows):,} rows that must stay together fit"
    origins = [*sums.origin[entry[component == chosen]], *must_origins(model, rows), *count_origins(model)]
    return refuted("reach", origins, rows, f"{who} in no cluster: each has a rule against it")
