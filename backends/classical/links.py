"""Links between must-link blocks, and the pass that assigns linked blocks one at a time."""

from functools import cached_property

import numpy as np

from knowclust.backends.classical.call import Call
from knowclust.backends.classical.rules import cannot_pairs
from knowclust.compiler import graph
from knowclust.support.arrays import Floats, Ints, Sets, distinct, offsets
from knowclust.support.jit import kernel


class BlockLinks:
    """Only the blocks in `linked` have links. Graphs, orders and labels here go by position in it."""

    def __init__(self, call: Call) -> None:
        block, soft = call.form.blocks.of_row, call.form.soft_links
        a, b = (block[rows] for rows in cannot_pairs(call))
        self.is_contradictory = bool((a == b).any())
        self.soft = soft = soft.take(block[soft.a] != block[soft.b])  # Nothing changes the others' cost.
        self.linked = distinct(np.concatenate([a, b, block[soft.a], block[soft.b]]))
        position = np.zeros(call.form.blocks.count, np.int64)
        position[self.linked] = np.arange(len(self.linked))
        self.hard = graph.from_edges(len(self.linked), position[a], position[b])
        self._hard_ends = self.hard.owners, self.hard.members
        self._ends = position[block[soft.a]], position[block[soft.b]]
        entries = Sets.grouping(np.concatenate(self._ends), len(self.linked))
        self._partners = Sets(entries.starts, np.concatenate(self._ends[::-1])[entries.members])
        self._link_of_entry = entries.members % max(1, len(soft))
        self.charge(soft.weight)

    def charge(self, prices: Floats) -> None:
        """Set what breaking each soft link costs."""
        self._prices = prices
        self._price_of_sharing = np.where(self.soft.same, -prices, prices)[self._link_of_entry]

    @cached_property
    def inductive_order(self) -> Ints:
        """In this order each block has at most q earlier cannot-links, where q is the least that any order gives."""
        degree = self.hard.sizes.copy()
        order = np.argsort(degree, kind="stable")
        first = offsets(np.bincount(degree))
        _least_degree_first(self.hard.starts, self.hard.members, degree, order, np.argsort(order), first)
        return order[::-1].copy()

    def sweep(self, costs: Floats, order: Ints, labels: Ints, sizes: Ints) -> int:
        """Give each block in turn its cheapest cluster, among those that hold fewest of its cannot-links.

        A block labelled -1 is in no cluster yet. `sizes` counts the blocks in each cluster, and a cluster's last
        block stays. Returns how many blocks found no cluster free of their cannot-links.
        """
        hard, soft, k = self.hard, self._partners, len(sizes)
        links = hard.starts, hard.members, soft.starts, soft.members, self._price_of_sharing
        return _sweep(costs, order, labels, sizes, *links, np.zeros(k, np.int64), np.zeros(k))

    def clashes(self, labels: Ints) -> int:
        return int(np.count_nonzero(labels[self._hard_ends[0]] == labels[self._hard_ends[1]])) // 2

    def broken_soft(self, labels: Ints) -> Ints:
        return np.flatnonzero((labels[self._ends[0]] == labels[self._ends[1]]) != self.soft.same)

    def soft_cost(self, labels: Ints) -> float:
        return float(self._prices[self.broken_soft(labels)].sum()) if len(self.soft) else 0.0


@kernel
def _least_degree_first(
    starts: Ints, members: Ints, degree: Ints, order: Ints, position: Ints, first: Ints
) -> None:
    """Delete a vertex of least degree, again and again. The rest of `order` stays sorted, with degree d from `first[d]`.

    `graph.peel` leaves the innermost core in any order, which on dense links gets stuck far more often.
    """
    for turn in range(len(order)):
        for other in members[starts[order[turn]] : starts[order[turn] + 1]]:
            if position[other] > turn:
                front = max(first[degree[other]], turn + 1)
                displaced = order[front]
                order[front], order[position[other]] = other, displaced
                position[displaced], position[other] = position[other], front
                first[degree[other]] = front + 1
                degree[other] -= 1


@kernel
def _sweep(
    costs: Floats,
    order: Ints,
    labels: Ints,
    sizes: Ints,
    hard_starts: Ints,
    hard: Ints,
    soft_starts: Ints,
    soft: Ints,
    prices: Floats,
    clashes: Ints,
    total: Floats,
) -> int:
    stuck = 0
    for block in order:
        old = labels[block]
        for c in range(len(sizes)):
            clashes[c], total[c] = 0, costs[block, c]
        for entry in range(hard_starts[block], hard_starts[block + 1]):
            if labels[hard[entry]] >= 0:
                clashes[labels[hard[entry]]] += 1
        for entry in range(soft_starts[block], soft_starts[block + 1]):
            if labels[soft[entry]] >= 0:
                total[labels[soft[entry]]] += prices[entry]
        best = old if old >= 0 else 0  # Ties keep the old cluster, so that passes come to an end.
        if old < 0 or sizes[old] > 1:
            for c in range(len(sizes)):
                if clashes[c] < clashes[best] or (clashes[c] == clashes[best] and total[c] < total[best]):
                    best = c
        if old >= 0:
            sizes[old] -= 1
        sizes[best] += 1
        labels[block] = best
        stuck += clashes[best] > 0
    return stuck
