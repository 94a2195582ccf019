"""The kinds of rule that classical methods accept. All go on holding when a cluster is split between components."""

from dataclasses import dataclass

import numpy as np

from knowclust.backends.classical.call import Call, refusal
from knowclust.backends.classical.options import HIERARCHIES
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.term import EACH, Term
from knowclust.compiler.program import Program
from knowclust.compiler.terms.diameter import Diameter
from knowclust.compiler.terms.disjunctions import Bicliques
from knowclust.compiler.terms.implied import all_cannot_links
from knowclust.compiler.terms.linear import Cliques, Linear
from knowclust.compiler.terms.links import CannotLinks, MustLinks, SoftLinks
from knowclust.grammar.errors import Error
from knowclust.support.arrays import Bools, Floats, Ints, Sparse, no_ints

_IMPLYING_LINKS = Cliques, Bicliques, Diameter
# LOFIWKM and ILOFIWKM are not here: they take what the local search does.
_BESIDES_HARD_LINKS: dict[str, type[Term] | None] = {
    **dict.fromkeys(("cop-kmeans", "dbscan")),
    **dict.fromkeys(("pck-means", "mpck-means"), SoftLinks),
    **dict.fromkeys(HIERARCHIES, Linear),
}
_IN_WORDS: dict[type[Term] | None, str] = {
    None: "hard links, diameter and separation",
    SoftLinks: "hard and soft links, diameter and separation",
    Linear: "hard links, diameter, separation and upper bounds on every cluster's counts and sums",
}


@dataclass(frozen=True, eq=False)
class UpperBounds:
    """Linear entries, each read as: the sum of `coefficients` over a cluster is at most `most`."""

    coefficients: Sparse  # Entries by rows, never negative.
    most: Floats
    is_upper: Bools  # False for an entry that a part of a cluster could break while the whole keeps it.
    is_redundant: Bools  # True for one that no cluster can break.

    @classmethod
    def of(cls, linear: Linear, n: int) -> "UpperBounds":
        signed, bounds = linear.row_values().without_zeros(), linear.bounds
        falls, rises = signed.totals(signed.values < 0) > 0, signed.totals(signed.values > 0) > 0
        low, most = np.where(falls, -bounds.high, bounds.low), np.where(falls, -bounds.low, bounds.high)
        coefficients = Sparse(signed.starts, signed.members, np.abs(signed.values))
        least = np.where(coefficients.sizes == n, np.inf, 0.0)  # That any cluster holds.
        np.minimum.at(least, coefficients.owners, coefficients.values)
        is_upper = ~(falls & rises) & (low <= least) & linear.is_hard & (linear.cluster == EACH)
        return cls(coefficients, most, is_upper, is_upper & (coefficients.totals() <= most))


def _refused(model: Model, also: type[Term] | None) -> Ints:
    """The statements that are more than hard links, listed or implied, and this one other kind."""

    def accepted(term: Term) -> Bools:
        if type(term) is Linear:
            bounds = UpperBounds.of(term, model.n)
            return bounds.is_upper if also is Linear else bounds.is_redundant
        if type(term) is Diameter:
            return term.is_hard & (term.cluster == EACH)
        return np.full(len(term), type(term) in (MustLinks, CannotLinks, Cliques, Bicliques, also))

    pending = np.array([rule.origin for rule in model.pending], np.int64)
    return np.concatenate([pending, *(term.origin[~accepted(term)] for term in model.terms)])


def refuses(name: str, program: Program, model: Model) -> Error | None:
    """Why a method cannot take a model's rules, at the first statement that it cannot."""
    if name not in _BESIDES_HARD_LINKS or not len(origins := _refused(model, _BESIDES_HARD_LINKS[name])):
        return None
    reason = f"it keeps only {_IN_WORDS[_BESIDES_HARD_LINKS[name]]}"
    if not len(_refused(model, SoftLinks)):
        return refusal(name, program, int(origins.min()), reason, "`pck-means` and `auto` take soft links")
    return refusal(name, program, int(origins.min()), reason)


def cannot_pairs(call: Call) -> tuple[Ints, Ints]:
    """Every pair of must-link components that a hard rule keeps apart, for the methods that go by pairs."""
    model, links = call.model, call.model[CannotLinks]
    if len(implying := np.concatenate([no_ints(), *(model[kind].origin for kind in _IMPLYING_LINKS)])):
        try:
            links = all_cannot_links(model)
        except Error as error:
            reason = f"it goes by listed pairs, but {error.diagnostics[0].message}"
            help = "`auto` and `divisive` never list them"
            raise refusal(call.name, call.program, int(implying.min()), reason, help) from None
    return model.components.of_row[links.a], model.components.of_row[links.b]
