"""A cost for each item and cluster, kept as the savings that a few clusters offer. `Moved` is one."""

from typing import NamedTuple

import numpy as np

from knowclust.backends.search import partition
from knowclust.backends.search.layout import Layout
from knowclust.backends.search.partition import Deltas, Partition
from knowclust.backends.search.weights import Totals, Weights, counted
from knowclust.support.arrays import Floats, Ints, Sets, Sparse
from knowclust.support.jit import inline

MUTABLE = ()


class Assignment(NamedTuple):
    """An item costs the sum of its savings, less that of its own cluster."""

    starts: Ints
    cluster: Ints
    saving: Floats
    weights: Weights  # Just one, for the whole cost.


def build(previous: Ints, layout: Layout) -> Assignment:
    """A row's cost is 1 outside its previous cluster. Its price outweighs any sum of squares, so that it comes first."""
    homes = Sets.grouping(np.where(previous < layout.k, previous, -1), layout.k)
    savings = layout.by_item(Sparse(homes.starts, homes.members, np.ones(len(homes.members))))
    points, weights = layout.items.points, layout.items.weights
    total_squares = float(np.square(points - np.average(points, 0, weights)).sum(axis=1) @ weights)
    return Assignment(
        savings.starts, savings.members, savings.values, Weights.of(np.ones(1), 1 + total_squares)
    )


@inline
def propose(t: Assignment, i: int, out: Deltas, count: int) -> int:
    for e in range(t.starts[i], t.starts[i + 1]):
        count = partition.propose(out, count, t.cluster[e])
    return count


@inline
def add_deltas(t: Assignment, p: Partition, i: int, clusters: Ints, out: Deltas) -> None:
    weight, forgone = t.weights.current[0], 0.0
    for e in range(t.starts[i], t.starts[i + 1]):
        out.objective[t.cluster[e]] -= weight * t.saving[e]
        forgone += weight * t.saving[e] if t.cluster[e] == p.labels[i] else 0.0
    for c in clusters:
        out.objective[c] += forgone


@inline
def measure(t: Assignment, p: Partition, totals: Totals) -> Totals:
    cost = 0.0
    for i in range(len(p.labels)):
        for e in range(t.starts[i], t.starts[i + 1]):
            cost += t.saving[e] if t.cluster[e] != p.labels[i] else 0.0
    return counted(totals, t.weights, 0, cost)
