"""Recognises the hard bounds on counts that are really links, cliques or bicliques."""

import numpy as np

from knowclust.compiler.lower.entries import check_listing, first_of_each, together
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.term import EACH, Term
from knowclust.compiler.terms.disjunctions import Bicliques, Disjunctions
from knowclust.compiler.terms.linear import Cliques, Linear
from knowclust.compiler.terms.links import CannotLinks, MustLinks, Ties
from knowclust.support.arrays import Bools, Ints, Sets, connected_components, distinct


class Counts:
    """Which entries are plain statements about how many rows of one set a cluster has."""

    def __init__(self, linear: Linear) -> None:
        low, high = linear.bounds.low, linear.bounds.high
        self.set, self.total = linear.lone_sum, linear.coefficients.sizes[linear.lone_sum]
        self.none = linear.is_count & np.isinf(low) & (high == 0)
        self.at_most_one = linear.is_count & np.isinf(low) & (high == 1)
        self.all = linear.is_count & np.isinf(high) & (low == self.total)


def links_in_counts(model: Model) -> Model:
    others = model.without(Linear, Disjunctions).terms
    return model.with_terms([*others, *_cliques(model[Linear]), *_two_counts(model[Disjunctions], model.n)])


def with_ties(model: Model) -> Model:
    """Of cluster formulas where rows may be left out: a set that stays together may also be left out together."""
    must = model[MustLinks]
    return model.without(MustLinks).plus(Ties(must.a, must.b, must.origin))


def _cliques(linear: Linear) -> list[Term]:
    """`count(S) <= 1` is a clique, or a cannot-link if S has two rows."""
    counts = Counts(linear)
    is_clique = linear.is_hard & (linear.cluster == EACH) & counts.at_most_one
    if not is_clique.any():
        return [linear]
    is_new = first_of_each(is_clique, linear.origin, counts.set)
    is_pair = is_new & (counts.total == 2)
    ends = linear.counted_rows(is_pair).members
    cannot = CannotLinks(ends[::2].copy(), ends[1::2].copy(), linear.origin[is_pair])
    return [linear.take(~is_clique), cannot, Cliques.join([linear.take(is_new & ~is_pair)])]


def _either_of_two(disjunctions: Disjunctions) -> tuple[Linear, Ints, Ints, Ints]:
    """The hard formulas for each cluster that are one linear entry or another: the term, the formulas, the entries."""
    formulas, (linear, first) = disjunctions.formulas, disjunctions.condition(Linear)
    which = np.flatnonzero(disjunctions.is_hard & (disjunctions.cluster == EACH) & (formulas.sizes == 3))
    left, right = (formulas.node[formulas.starts[which] + place] - first for place in (1, 2))
    is_linear = (np.minimum(left, right) >= 0) & (np.maximum(left, right) < len(linear))
    return linear, which[is_linear], left[is_linear], right[is_linear]


def _two_counts(disjunctions: Disjunctions, n: int) -> list[Term]:
    """`count(A) = 0 or count(B) = 0` is a biclique, and `count(S) = 0 or count(S) = total(S)` keeps S together."""
    linear, which, left, right = _either_of_two(disjunctions)
    if not len(which):
        return [disjunctions]
    counts, origin = Counts(linear), disjunctions.origin[which]
    is_biclique = counts.none[left] & counts.none[right]
    is_whole = (counts.none[left] & counts.all[right]) | (counts.all[left] & counts.none[right])
    is_whole &= counts.set[left] == counts.set[right]
    rest = np.delete(np.arange(len(disjunctions)), which[is_biclique | is_whole])

    is_biclique = first_of_each(is_biclique, origin, counts.set[left], counts.set[right])
    check_listing(counts.total[np.r_[left[is_biclique], right[is_biclique]]], n)
    is_link = is_biclique & (counts.total[left] == 1) & (counts.total[right] == 1)
    a, b = (linear.counted_rows(side[is_link]).members for side in (left, right))
    is_whole = first_of_each(is_whole, origin, counts.set[left])
    return [
        disjunctions.take(rest),
        Bicliques.join([disjunctions.take(which[is_biclique & ~is_link])]),
        CannotLinks(a, b, origin[is_link]),
        together(linear.counted_rows(left[is_whole]), origin[is_whole]),
    ]


def partial_labels(model: Model) -> Model:
    """Turn "each of these groups is apart from the rest of F" into one clique, where must-links hold each together.

    That is `count(A) = 0 or count(A) = count(F)` for groups A that partition F and that the same statement keeps
    together. It is how partial labels are said without listing pairs.
    """
    disjunctions, must = model[Disjunctions], model[Ties] or model[MustLinks]
    linear, which, left, right = _either_of_two(disjunctions)
    factors, bounds = linear.factors, linear.bounds
    is_difference = (factors.sizes == 2) & (bounds.target == 0) & (bounds.low == 0) & (bounds.high == 0)
    if not is_difference[right].any():
        return model
    counts = Counts(linear)
    chosen = is_difference[right] & counts.none[left]
    which, group, first = which[chosen], counts.set[left[chosen]], factors.starts[right[chosen]]
    one, other = factors.members[first], factors.members[first + 1]
    fits: Bools = ((one == group) | (other == group)) & (factors.values[first] == -factors.values[first + 1])
    whole = np.where(one == group, other, one)
    fits &= linear.counts_rows[whole]
    origins, kept, cliques = disjunctions.origin[which], np.ones(len(disjunctions), np.bool_), []
    for origin, labelled in sorted(set(zip(origins[fits].tolist(), whole[fits].tolist(), strict=True))):
        these = fits & (origins == origin) & (whole == labelled)
        groups, links = linear.coefficients.take(group[these]), must.take(must.origin == origin)
        component = connected_components(model.n, links.a, links.b)[1]
        leaders = groups.members[groups.starts[:-1]]
        is_partition = np.array_equal(np.sort(groups.members), linear.coefficients[labelled])
        if is_partition and (component[groups.members] == component[leaders][groups.owners]).all():
            kept[which[these]] = False
            cliques += _cliques(
                Linear.counting(model.n, Sets.one(distinct(leaders)), -np.inf, 1, origin=origin)
            )
    return model.without(Disjunctions).plus(disjunctions.take(kept), *cliques) if cliques else model
