"""Lowers the comparisons of a cluster formula that are not linear: one quantity against a constant."""

from typing import NamedTuple

import numpy as np

from knowclust.compiler import bound
from knowclust.compiler.lower.entries import greatest_allowed, values_of
from knowclust.compiler.model.term import ClusterTerm, unplaced
from knowclust.compiler.terms.diameter import Diameter
from knowclust.compiler.terms.distinct import Distinct, Values
from knowclust.compiler.terms.linear import Bounds
from knowclust.support.arrays import Bools, Ints, Sets


class Lowered(NamedTuple):
    term: ClusterTerm  # With an entry for each iteration.
    is_true: Bools  # Which entries every cluster meets.
    is_false: Bools  # Which have a violation of 1 in every cluster.


def lower_quantity(leaf: bound.Formula, iterations: Ints, k: int | None) -> Lowered:
    assert isinstance(leaf, bound.Bounded)
    return _LOWERINGS[leaf.quantity](leaf, iterations, k)


def _diameter(leaf: bound.Bounded, iterations: Ints, k: int | None) -> Lowered:
    metric = leaf.data
    limits, which = np.unique(
        greatest_allowed(values_of(leaf.bound, iterations, k), leaf.strict), return_inverse=True
    )
    lines = np.array([metric.to_line(limit) for limit in limits.tolist()])[which]
    term = Diameter(np.full(len(iterations), metric), lines, **unplaced(len(iterations)))
    return Lowered(term, lines >= metric.extent, lines < 0)


def _distinct(leaf: bound.Bounded, iterations: Ints, k: int | None) -> Lowered:
    count, target = len(iterations), values_of(leaf.bound, iterations, k).copy()
    values = Values(Sets.grouping(leaf.data, int(leaf.data.max()) + 1))
    low, high = np.full(count, -np.inf), np.full(count, np.inf)
    if leaf.operator in ("<", "<="):
        high = np.floor(greatest_allowed(target, leaf.strict))
    else:
        low = np.ceil(-greatest_allowed(-target, leaf.strict))
    bounds = Bounds(low, high, target, np.ones(count), np.full(count, float(leaf.strict)))
    term = Distinct(np.full(count, values), bounds, **unplaced(count))
    return Lowered(term, (low <= 0) & (high >= len(values.rows)), np.zeros(count, np.bool_))


_LOWERINGS = {"diameter": _diameter, "distinct": _distinct}
