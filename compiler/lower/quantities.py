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


def lower_quantity(leaf: bound.Formula, turns: Ints, k: int | None) -> Lowered:
    assert isinstance(leaf, bound.Within)
    return _diameter(leaf, turns, k)


def _diameter(leaf: bound.Within, turns: Ints, k: int | None) -> Lowered:
    metric = leaf.space
    limits, which = np.unique(
        greatest_allowed(values_of(leaf.bound, turns, k), leaf.strict), return_inverse=True
    )
    lines = np.array([metric.to_line(limit) for limit in limits.tolist()])[which]
    term = Diameter(np.full(len(turns), metric), lines, **unplaced(len(turns)))
    return Lowered(term, lines >= metric.extent, lines < 0)
