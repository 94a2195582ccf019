"""The kinds of rule that classical methods accept. All go on holding when a cluster is split between components."""

from dataclasses import dataclass

import numpy as np

from knowclust.backends.classical.call import Call
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.term import EACH, Term
from knowclust.compiler.terms.diameter import Diameter
from knowclust.compiler.terms.disjunctions import Bicliques
from knowclust.compiler.terms.implied import all_cannot_links
from knowclust.compiler.terms.linear import Cliques, Linear
from knowclust.compiler.terms.links import CannotLinks, MustLinks, SoftLinks
from knowclust.grammar.errors import Error
from knowclust.support.arrays import Bools, Floats, Ints, Sparse, no_ints

_IMPLYING_LINKS = Cliques, Bicliques, Diameter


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


def _refused(model: Model, soft_links: bool, upper_bounds: bool) -> Ints:
    """The statements that are more than hard links (listed or implied) and the other kinds allowed here."""

    def accepted(term: Term) -> Bools:
        if type(term) is Linear:
            bounds = UpperBounds.of(term, model.n)
            return bounds.is_upper if upper_bounds else bounds.is_redundant
        if type(term) is Diameter:
            return term.is_hard & (term.cluster == EACH)
        kinds = MustLinks, CannotLinks, Cliques, Bicliques, *[SoftLinks] * soft_links
        return np.full(len(term), type(term) in kinds)

    pending = np.array([rule.origin for rule in model.pending], np.int64)
    return np.concatenate([pending, *(term.origin[~accepted(term)] for term in model.terms)])


def accept_only_links(call: Call, soft_links: bool = False, upper_bounds: bool = False) -> None:
    if len(origins := _refused(call.model, soft_links, upper_bounds)):
        kinds = f"{'hard and soft' if soft_links else 'hard'} links, diameter"
        kinds += (
            ", separation and upper bounds on every cluster's counts and sums"
            if upper_bounds
            else " and separation"
        )
        if not len(_refused(call.model, soft_links=True, upper_bounds=False)):
            raise call.refusal(
                int(origins.min()), f"it keeps only {kinds}", "`pck-means` and `auto` take soft links"
            )
        raise call.refusal(int(origins.min()), f"it keeps only {kinds}")


def cannot_pairs(call: Call) -> tuple[Ints, Ints]:
    """Every pair of must-link components that a hard rule keeps apart, for the methods that go by pairs."""
    model, links = call.model, call.model[CannotLinks]
    if len(implying := np.concatenate([no_ints(), *(model[kind].origin for kind in _IMPLYING_LINKS)])):
        try:
            links = all_cannot_links(model)
        except Error as error:
            reason = f"it goes by listed pairs, but {error.diagnostics[0].message}"
            raise call.refusal(int(implying.min()), reason, "`auto` and `divisive` never list them") from None
    return model.components.of_row[links.a], model.components.of_row[links.b]
