"""The rules that classical methods can keep: those that go on holding when a cluster is split between blocks."""

from dataclasses import dataclass

import numpy as np

from knowclust.backends.classical.call import Call
from knowclust.compiler import views
from knowclust.compiler.normal import NormalForm
from knowclust.compiler.parts import Links, Shape
from knowclust.grammar.errors import Error
from knowclust.support.arrays import Bools, Floats, Ints, Sparse

_LINK_SHAPES = (Shape.CLIQUE, Shape.BICLIQUE, Shape.DIAMETER)


@dataclass(frozen=True, eq=False)
class Caps:
    """The form's hard bounds on every cluster's tallies, each as: a sum of `amounts` is at most `most`."""

    rules: Ints  # Which of the form's cluster rules.
    amounts: Sparse  # Caps by rows.
    most: Floats
    is_cap: Bools  # False for a bound that a part of a cluster could break while the whole keeps it.
    is_idle: Bools  # True for one that no cluster can break.

    @classmethod
    def of(cls, form: NormalForm) -> "Caps":
        rules = form.cluster_rules
        which = np.flatnonzero((rules.shape == Shape.LIMIT) & rules.formulas.hard & (rules.cluster < 0))
        atoms = rules.atoms.take(rules.formulas.roots[which])
        parts = rules.tallies.take(atoms.terms.members)
        values = parts.values * atoms.terms.values[parts.owners]
        signed = Sparse.summing(len(which), atoms.terms.owners[parts.owners], parts.members, values)
        falls, rises = signed.totals(signed.values < 0) > 0, signed.totals(signed.values > 0) > 0
        low, most = np.where(falls, -atoms.high, atoms.low), np.where(falls, -atoms.low, atoms.high)
        amounts = Sparse(signed.starts, signed.members, np.abs(signed.values))
        least = np.where(amounts.sizes == form.n, np.inf, 0.0)  # That any cluster holds.
        np.minimum.at(least, amounts.owners, amounts.values)
        is_cap = ~(falls & rises) & (low <= least)
        return cls(which, amounts, most, is_cap, is_cap & (amounts.totals() <= most))


def beyond(form: NormalForm, soft_links: bool = False, caps: bool = False) -> Ints:
    """The statements that are more than hard links (listed or implied), and the kinds that are allowed here."""
    rules, bounds = form.cluster_rules, Caps.of(form) if len(form.cluster_rules) else None
    kept = np.isin(rules.shape, _LINK_SHAPES)
    if bounds is not None:
        kept[bounds.rules] = bounds.is_cap if caps else bounds.is_idle
    singles = [rule.origin for kind in (form.neighbours, form.separations, form.pending) for rule in kind]
    others = (form.clauses.formulas.origin, form.spreads.origin, np.array(singles, np.int64))
    soft = () if soft_links else (form.soft_links.origin,)
    return np.concatenate([rules.formulas.origin[~kept], *others, *soft])


def refuse_beyond(call: Call, soft_links: bool = False, caps: bool = False) -> None:
    if len(origins := beyond(call.form, soft_links, caps)):
        kinds = f"{'hard and soft' if soft_links else 'hard'} links, diameter"
        kinds += (
            ", separation and upper bounds on every cluster's counts and sums" if caps else " and separation"
        )
        origin = int(origins.min())
        if origin in call.form.soft_links.origin and not len(beyond(call.form, soft_links=True)):
            raise call.refusal(origin, f"it keeps only {kinds}", "`pck-means` and `auto` take soft links")
        raise call.refusal(origin, f"it keeps only {kinds}")


def cannot_pairs(call: Call) -> tuple[Ints, Ints]:
    """Every pair of rows that a hard rule keeps apart, for the methods that go by pairs."""
    form = call.form
    rules = form.cluster_rules
    if not len(implying := rules.formulas.origin[np.isin(rules.shape, _LINK_SHAPES)]):
        return form.cannot.a, form.cannot.b
    try:
        links: Links = views.cannot_links(form)
    except Error as error:
        reason = f"it goes by listed pairs, but {error.diagnostics[0].message}"
        raise call.refusal(int(implying.min()), reason, "`auto` and `divisive` never list them") from None
    return links.a, links.b
