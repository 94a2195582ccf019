"""Cliques of cannot-links, with one weight for each. The violation is the number of pairs that share a cluster."""

from typing import NamedTuple

import numpy as np

from knowclust.backends.search.activity import Activity, wake
from knowclust.backends.search.layout import Layout, transposed
from knowclust.backends.search.partition import Deltas, Partition, is_shared
from knowclust.backends.search.schedule import Iteration
from knowclust.backends.search.weights import Totals, Weights, counted, leak_pair_weights, raise_pair_weight
from knowclust.compiler.terms import linear
from knowclust.support.arrays import Bools, Ints, Sets
from knowclust.support.jit import inline

MUTABLE = ()


class Cliques(NamedTuple):
    member_starts: Ints  # For each clique, its items.
    member: Ints
    starts: Ints  # For each item, its cliques.
    clique: Ints
    weights: Weights
    fixed_violation: float  # Of the pairs inside items.


def is_large(term: linear.Cliques, layout: Layout) -> Bools:
    """Which have a row in most clusters. Those are better kept as counts, with a multiplier in each cluster."""
    sizes = term.rows.sizes
    is_large = (sizes >= layout.tuning.few_rows_a_cluster) & (2 * sizes > layout.k)
    return is_large & (is_large.sum() <= layout.tuning.most_constraints // 2)


def build(term: linear.Cliques, layout: Layout) -> Cliques:
    members = layout.contracted(term).rows
    lists = transposed(Sets(members.starts, members.members), len(layout.items))
    layout.degree += lists.totals(members.sizes[lists.members] - 1).astype(np.int64)
    inside = float((members.values - 1).sum())
    return Cliques(
        members.starts, members.members, lists.starts, lists.members, Weights.of(term.weight, 1), inside
    )


@inline
def _members(t: Cliques, clique: int) -> Ints:
    return t.member[t.member_starts[clique] : t.member_starts[clique + 1]]


@inline
def add_deltas(t: Cliques, p: Partition, i: int, out: Deltas) -> float:
    leaving = 0.0
    for clique in t.clique[t.starts[i] : t.starts[i + 1]]:
        weight, mates = t.weights.current[clique], 0
        for j in _members(t, clique):
            if j != i and p.labels[j] != p.outside:
                out.penalty[p.labels[j]] += weight
                mates += p.labels[j] == p.labels[i]
        leaving -= weight * mates
        p.work[0] += 5 + len(_members(t, clique))
    return leaving


@inline
def conflict(t: Cliques, p: Partition, i: int) -> int:
    for clique in t.clique[t.starts[i] : t.starts[i + 1]]:
        p.work[0] += 5 + 0.5 * len(_members(t, clique))
        for j in _members(t, clique):
            if is_shared(p, p.labels[j], p.labels[i]) and j != i and not p.locked[j]:
                return j
    return -1


@inline
def notify(t: Cliques, p: Partition, active: Activity, i: int, a: int) -> None:
    for clique in t.clique[t.starts[i] : t.starts[i + 1]]:
        p.work[0] += 5 + 2 * len(_members(t, clique))
        for j in _members(t, clique):
            if p.labels[j] == p.labels[i] or active.preferred[j] == a or active.watched[j] == a:
                wake(active, j)


@inline
def update(
    t: Cliques, p: Partition, active: Activity, step: Iteration, counts: np.ndarray, totals: Totals
) -> Totals:
    """`counts` is zero for every cluster, and is left so."""
    leak_pair_weights(t.weights, step)
    for clique in range(len(t.member_starts) - 1):
        pairs = 0.0
        for j in _members(t, clique):
            pairs += counts[p.labels[j]]
            counts[p.labels[j]] += p.labels[j] != p.outside
        if pairs:
            raise_pair_weight(t.weights, clique, step, 1.0)
            totals = counted(totals, t.weights, clique, pairs)
            for j in _members(t, clique):
                if counts[p.labels[j]] > 1:
                    wake(active, j)
        for j in _members(t, clique):
            counts[p.labels[j]] = 0.0
    p.work[0] += 4 * len(t.member)
    return Totals(totals.violation + t.fixed_violation, totals.soft_cost, totals.unsettled)
