"""A signed graph whose nodes use up capacities, and its contraction.

An edge of positive weight costs that weight if it is cut, and one of negative weight costs its size if it is not. A
cannot-link weighs minus infinity. The nodes of one cluster may use no more of each resource than its capacity.
"""

from typing import NamedTuple

import numpy as np

from knowclust.support.arrays import Bools, Floats, Ints, Sparse, offsets, renumbered
from knowclust.support.jit import inline, kernel
from knowclust.support.union_find import root_of


class SignedGraph(NamedTuple):
    a: Ints
    b: Ints
    weight: Floats
    starts: Ints  # Each node's entries of `other` and `edge`.
    other: Ints
    edge: Ints
    demand_starts: Ints  # Each node's entries of `resource` and `amount`.
    resource: Ints
    amount: Floats
    capacity: Floats

    @classmethod
    def of(cls, a: Ints, b: Ints, weight: Floats, demands: Sparse, capacity: Floats) -> "SignedGraph":
        """`demands` is nodes by resources."""
        starts = offsets(np.bincount(a, minlength=len(demands)) + np.bincount(b, minlength=len(demands)))
        other, edge = np.empty((2, 2 * len(a)), np.int64)
        _list_edges(a, b, starts[:-1].copy(), other, edge)
        return cls(
            a, b, weight, starts, other, edge, demands.starts, demands.members, demands.values, capacity
        )

    @property
    def node_count(self) -> int:
        return len(self.starts) - 1

    @property
    def demands(self) -> Sparse:
        return Sparse(self.demand_starts, self.resource, self.amount)

    def among(self, kept: Bools) -> "SignedGraph":
        """The subgraph of some whole components."""
        number, edges = offsets(kept), np.flatnonzero(kept[self.a])
        ends = number[self.a[edges]], number[self.b[edges]]
        return SignedGraph.of(
            *ends, self.weight[edges], self.demands.take(np.flatnonzero(kept)), self.capacity
        )

    def contracted(self, group: Ints) -> "SignedGraph":
        """With a node for each group, numbered from 0. Parallel edges add up, and loops are dropped."""
        a, b = np.empty((2, len(self.a)), np.int64)
        weight, amount = np.empty(len(self.a)), np.empty(len(self.amount))
        starts, resource = np.zeros(group.max() + 2, np.int64), np.empty(len(amount), np.int64)
        edges = _contract(self, group, a, b, weight, starts, resource, amount)
        demands = Sparse(starts, resource[: starts[-1]], amount[: starts[-1]])
        return SignedGraph.of(a[:edges], b[:edges], weight[:edges], demands, self.capacity)

    def costs(self, labels: Ints, part: Ints) -> Floats:
        """What each part of the nodes pays, by its number. An edge counts where its first end is."""
        is_wrong = (labels[self.a] == labels[self.b]) == (self.weight < 0)
        return np.bincount(part[self.a[is_wrong]], np.abs(self.weight[is_wrong]), part.max() + 1).astype(
            np.float64
        )

    def connected_parts(self, labels: Ints) -> Ints:
        """Each cluster in the parts that its positive edges connect."""
        is_inside = (labels[self.a] == labels[self.b]) & (self.weight > 0)
        return components(self.node_count, self.a[is_inside], self.b[is_inside])


def components(count: int, a: Ints, b: Ints) -> Ints:
    """Connected components by union-find, numbered in order of their first node."""
    parent = np.arange(count)
    _unite(parent, a, b)
    return renumbered(parent)


@kernel
def _unite(parent: Ints, a: Ints, b: Ints) -> None:
    for e in range(len(a)):
        one, other = root_of(parent, a[e]), root_of(parent, b[e])
        parent[max(one, other)] = min(one, other)
    for i in range(len(parent)):
        parent[i] = parent[parent[i]]


@inline
def member_lists(labels: Ints) -> tuple[Ints, Ints]:
    """Each label's first node, and each node's successor. Both end with -1, and no label passes the last node's number."""
    head, successor = np.empty(len(labels), np.int64), np.empty(len(labels), np.int64)
    for i in range(len(labels)):
        head[i] = -1
    for i in range(len(labels)):
        successor[i], head[labels[i]] = head[labels[i]], i
    return head, successor


@inline
def add_demands(g: SignedGraph, i: int, load: Floats) -> bool:
    """Returns whether that takes a resource past its capacity."""
    is_over = False
    for e in range(g.demand_starts[i], g.demand_starts[i + 1]):
        load[g.resource[e]] += g.amount[e]
        is_over |= load[g.resource[e]] > g.capacity[g.resource[e]]
    return is_over


@inline
def clear_demands(g: SignedGraph, i: int, load: Floats) -> None:
    for e in range(g.demand_starts[i], g.demand_starts[i + 1]):
        load[g.resource[e]] = 0.0


@inline
def would_exceed(g: SignedGraph, i: int, load: Floats) -> bool:
    is_over = False
    for e in range(g.demand_starts[i], g.demand_starts[i + 1]):
        is_over |= load[g.resource[e]] + g.amount[e] > g.capacity[g.resource[e]]
    return is_over


@kernel
def _list_edges(a: Ints, b: Ints, ends: Ints, other: Ints, edge: Ints) -> None:
    for e in range(len(a)):
        for i, j in ((a[e], b[e]), (b[e], a[e])):
            other[ends[i]], edge[ends[i]] = j, e
            ends[i] += 1


@kernel
def _contract(
    g: SignedGraph,
    group: Ints,
    a: Ints,
    b: Ints,
    weight: Floats,
    starts: Ints,
    resource: Ints,
    amount: Floats,
) -> int:
    """Returns the number of edges. `place` has where a neighbour or a resource was last written, plus one."""
    head, successor = member_lists(group)
    place, resource_place = np.zeros(len(starts), np.int64), np.zeros(len(g.capacity), np.int64)
    edges = demands = 0
    for c in range(len(starts) - 1):
        first, i = edges, head[c]
        while i >= 0:
            for e in range(g.starts[i], g.starts[i + 1]):
                d = group[g.other[e]]
                if d > c:
                    if place[d] <= first:
                        a[edges], b[edges], weight[edges] = c, d, 0.0
                        edges = place[d] = edges + 1
                    weight[place[d] - 1] += g.weight[g.edge[e]]
            for e in range(g.demand_starts[i], g.demand_starts[i + 1]):
                r = g.resource[e]
                if resource_place[r] <= starts[c]:
                    resource[demands], amount[demands] = r, 0.0
                    demands = resource_place[r] = demands + 1
                amount[resource_place[r] - 1] += g.amount[e]
            i = successor[i]
        starts[c + 1] = demands
    return edges
