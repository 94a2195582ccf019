"""The links between must-link components, and a pass of iterated conditional modes (Besag) over the linked ones."""

from functools import cached_property

import numpy as np

from knowclust.backends.classical.call import Call
from knowclust.backends.classical.rules import cannot_pairs
from knowclust.compiler.terms.links import SoftLinks
from knowclust.support import graphs
from knowclust.support.arrays import Floats, Ints, Sets, distinct
from knowclust.support.jit import kernel


class LinkGraph:
    """Only the components in `linked` have links. Graphs, orders and labels here go by position in it."""

    def __init__(self, call: Call) -> None:
        component, soft, (a, b) = call.model.components.of_row, call.model[SoftLinks], cannot_pairs(call)
        self.is_contradictory = bool((a == b).any())
        # A soft link inside a component costs the same in every clustering.
        self.soft = soft = soft.take(component[soft.a] != component[soft.b])
        self.linked = distinct(np.concatenate([a, b, component[soft.a], component[soft.b]]))
        position = np.zeros(call.model.components.count, np.int64)
        position[self.linked] = np.arange(len(self.linked))
        self.hard = graphs.from_edges(len(self.linked), position[a], position[b])
        self._hard_ends = self.hard.owners, self.hard.members
        self._ends = position[component[soft.a]], position[component[soft.b]]
        entries = Sets.grouping(np.concatenate(self._ends), len(self.linked))
        self._partners = entries.starts, np.concatenate(self._ends[::-1])[entries.members]
        self._link_of_entry = entries.members % max(1, len(soft))
        self.set_costs(soft.weight)

    def set_costs(self, costs: Floats) -> None:
        """What violating each soft link costs."""
        self._costs = costs
        self._cost_of_sharing = np.where(self.soft.same, -costs, costs)[self._link_of_entry]

    @cached_property
    def inductive_order(self) -> Ints:
        """In this order each component has at most q earlier cannot-links, where q is the least that any order gives."""
        return graphs.peel(self.hard).order[::-1].copy()

    def sweep(self, costs: Floats, order: Ints, labels: Ints, sizes: Ints) -> int:
        """Give each component its cheapest cluster, among those that hold fewest of its cannot-links.

        One labelled -1 is in no cluster yet. `sizes` counts the components in each cluster, and a cluster's last
        one stays. Returns how many found no cluster free of their cannot-links.
        """
        hard = self.hard.starts, self.hard.members
        return _sweep(hard, (*self._partners, self._cost_of_sharing), costs, order, labels, sizes)

    def violations(self, labels: Ints) -> int:
        return int(np.count_nonzero(labels[self._hard_ends[0]] == labels[self._hard_ends[1]])) // 2

    def violated_soft(self, labels: Ints) -> Ints:
        return np.flatnonzero((labels[self._ends[0]] == labels[self._ends[1]]) != self.soft.same)

    def soft_cost(self, labels: Ints) -> float:
        return float(self._costs[self.violated_soft(labels)].sum()) if len(self.soft) else 0.0


@kernel
def _sweep(cannot: tuple, soft_links: tuple, costs: Floats, order: Ints, labels: Ints, sizes: Ints) -> int:
    """The links are adjacency lists. Each soft one has what it costs to share a cluster with its other end."""
    (hard_starts, hard), (soft_starts, soft, cost_of_sharing) = cannot, soft_links
    violations, total, stuck = np.empty(len(sizes), np.int64), np.empty(len(sizes)), 0
    for item in order:
        old = labels[item]
        for c in range(len(sizes)):
            violations[c], total[c] = 0, costs[item, c]
        for entry in range(hard_starts[item], hard_starts[item + 1]):
            if labels[hard[entry]] >= 0:
                violations[labels[hard[entry]]] += 1
        for entry in range(soft_starts[item], soft_starts[item + 1]):
            if labels[soft[entry]] >= 0:
                total[labels[soft[entry]]] += cost_of_sharing[entry]
        best = old if old >= 0 else 0  # Ties keep the old cluster, so that passes come to an end.
        if old < 0 or sizes[old] > 1:
            for c in range(len(sizes)):
                is_cheaper = violations[c] == violations[best] and total[c] < total[best]
                if violations[c] < violations[best] or is_cheaper:
                    best = c
        if old >= 0:
            sizes[old] -= 1
        sizes[best] += 1
        labels[item] = best
        stuck += violations[best] > 0
    return stuck
