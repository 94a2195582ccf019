"""Lowers the comparisons of a cluster formula that are not linear: one quantity against a constant."""

from typing import NamedTuple

import numpy as np

from knowclust.compiler import bound
from knowclust.compiler.lower.entries import greatest_allowed, values_of
from knowclust.compiler.model.term import ClusterTerm, unplaced
from knowclust.compiler.terms.diameter import Diameter
from knowclust.support.arrays import Bools, Ints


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


_LOWERINGS = {"diameter": _diameter}
