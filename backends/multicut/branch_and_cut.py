"""Branch and cut on the cycle inequalities (Chopra and Rao), for all the open components side by side.

A variable says that an edge is wrong: cut if it is positive, and uncut if it is negative. Every constraint is a covering
one. A conflicted cycle has a wrong edge, and so has a positive tree whose nodes are over a capacity; and the neighbours that
stay with a node fit into what it leaves of each. HiGHS only proposes multipliers. Each bound is worked out from them
here by weak duality (Neumaier and Shcherbina), so that no proof rests on the solver.
"""

import heapq
from dataclasses import dataclass, field

import numpy as np

from knowclust.backends.multicut.graph import (
    SignedGraph,
    add_demands,
    clear_demands,
    components,
    would_exceed,
)
from knowclust.backends.multicut.tuning import MulticutTuning
from knowclust.compiler.model.objectives import TOLERANCE
from knowclust.support.arrays import Bools, Floats, Ints, Sparse, offsets, renumbered
from knowclust.support.budget import Budget
from knowclust.support.jit import inline, kernel

_FRACTION = 1e-5  # A variable or a constraint that is off by less is not.
_HOP = 1e-9  # Added to each edge's length, so that of two shortest paths the one with fewer edges is found.


def is_closed(graph: SignedGraph, costs: Floats, bounds: Floats) -> Bools:
    """Whether each bound leaves no room for a lower cost. With whole weights, costs are whole too."""
    is_integral = bool((graph.weight == np.rint(graph.weight)).all())
    slack = TOLERANCE / 10 * costs
    return costs - bounds <= (np.maximum(slack, 0.999 - slack) if is_integral else slack)


@dataclass(frozen=True)
class _Node:
    bound: float
    fixed: dict[int, float] = field(default_factory=dict)  # By edge.


class BranchAndCut:
    """`labels` and `bounds` are improved as it runs. Each component has a stack of nodes, of which it works on the last."""

    def __init__(
        self, graph: SignedGraph, component: Ints, labels: Ints, bounds: Floats, budget: Budget
    ) -> None:
        self.graph, self.component, self.labels, self.budget = graph, component, labels, budget
        self.tuning, self.rng = budget.tuned(MulticutTuning), np.random.default_rng(budget.seed)
        self.work, self.owner = self.tuning.proof_work * budget.effort, component[graph.a]
        self.costs, self.stacks = (
            graph.costs(labels, component),
            [[_Node(bound)] for bound in bounds.tolist()],
        )
        self.prices = np.where(np.isinf(graph.weight), 0.0, np.abs(graph.weight))
        self.rows, self.least = _stars(graph)

    @property
    def bounds(self) -> Floats:
        return np.minimum(self.costs, [min([np.inf, *(node.bound for node in one)]) for one in self.stacks])

    def run(self) -> None:
        while any(self.stacks) and self.work > 0 and not self.budget.expired():
            is_open = np.array([bool(stack) for stack in self.stacks])
            low, high = np.zeros(len(self.prices)), (is_open[self.owner] & (self.prices > 0)) * 1.0
            for stack in filter(None, self.stacks):
                for edge, value in stack[-1].fixed.items():
                    low[edge] = high[edge] = value
            owner = self.owner[self.rows.members[self.rows.starts[:-1]]]
            is_unmet = is_open[owner] & (
                self.rows.totals(self.rows.values * high[self.rows.members]) < self.least
            )
            for c in np.unique(owner[is_unmet]).tolist():
                self.stacks[c].pop()
            if is_unmet.any():
                continue
            if (solved := self._relax(np.flatnonzero(is_open[owner]), owner, low, high)) is None:
                return
            self._round(solved[0])
            self._advance(*solved, is_open)

    def _relax(self, which: Ints, owner: Ints, low: Floats, high: Floats) -> tuple[Floats, Floats] | None:
        """The linear program's solution, and each component's bound. None if it is not solved within the work."""
        from scipy.optimize import linprog
        from scipy.sparse import csr_array

        rows, least, count = self.rows.take(which), self.least[which], len(self.stacks)
        values, duals, tuning = low.copy(), np.zeros(len(which)), self.tuning
        self.work -= tuning.program_work + tuning.entry_work * len(rows.members)
        if len(which):
            used, columns = np.unique(rows.members, return_inverse=True)
            unit = (self.costs / np.bincount(self.owner, minlength=count).clip(1)).clip(1e-300)
            pivot_work = tuning.pivot_work * (100 + len(which))
            result = linprog(
                self.prices[used] / unit[self.owner[used]],
                csr_array((-rows.values, columns, rows.starts), (len(which), len(used))),
                -least,
                bounds=np.column_stack([low[used], high[used]]),
                method="highs-ds",
                options={
                    "maxiter": int(min(max(self.work / pivot_work, 1), 1e9)),
                    "time_limit": self.budget.remaining(),
                    "presolve": False,
                },
            )
            if result.status:
                return None
            self.work -= result.nit * pivot_work
            values[used], duals = (
                result.x.clip(0, 1),
                (-result.ineqlin.marginals).clip(0) * unit[owner[which]],
            )
        reduced = self.prices - np.bincount(rows.members, rows.values * duals[rows.owners], len(low))
        paid = np.bincount(self.owner, reduced * np.where(reduced > 0, low, high), count)
        return values, (paid + np.bincount(owner[which], duals * least, count)).astype(np.float64)

    def _round(self, values: Floats) -> None:
        """Take the clusters that the uncut positive edges connect, in each component where they are valid and better."""
        g, is_uncut = self.graph, (self.graph.weight > 0) & (values < 0.5 - _FRACTION)
        labels = components(g.node_count, g.a[is_uncut], g.b[is_uncut])
        costs, loads = g.costs(labels, self.component), g.contracted(labels).demands
        is_over = np.bincount(loads.owners, loads.values > g.capacity[loads.members], len(loads)) > 0
        costs[self.component[is_over[labels]]] = np.inf
        self.labels = renumbered(
            np.where((costs < self.costs)[self.component], len(labels) + labels, self.labels)
        )
        self.costs = np.minimum(costs, self.costs)

    def _advance(self, values: Floats, bounds: Floats, is_open: Bools) -> None:
        """Each open node is pruned, or gets more cuts, or else is branched on."""
        is_done = is_closed(self.graph, self.costs, bounds)
        has_cuts = self._separate(values, is_open & ~is_done)
        doubt = np.minimum(values, 1 - values)
        doubt = (doubt > _FRACTION) * doubt * self.prices
        for c in np.flatnonzero(is_open).tolist():
            stack, edge = self.stacks[c], int(np.where(self.owner == c, doubt, -1).argmax())
            node = stack.pop()
            bound = max(node.bound, float(bounds[c]))
            if is_done[c]:
                continue
            if has_cuts[c] or not doubt[edge]:
                stack.append(_Node(bound, node.fixed))
                self.work -= 0 if has_cuts[c] else self.tuning.proof_work / 10  # Rounding is in the way.
            else:
                first = float(values[edge] >= 0.5)
                stack += [_Node(bound, node.fixed | {edge: value}) for value in (1 - first, first)]

    def _separate(self, values: Floats, is_asked: Bools) -> Bools:
        """Add violated constraints for these components. Returns which of them got any."""
        g = self.graph
        edges, sizes = np.empty(20 * len(values), np.int64), np.zeros(2 * len(values), np.int64)
        lengths = values + _HOP * self.rng.uniform(1, 1.5, len(values))
        count, work = _violated(g, lengths, np.flatnonzero(is_asked[self.component]), edges, sizes, self.work)
        self.work -= work
        starts = offsets(sizes[:count])
        found = Sparse(starts, edges[: starts[-1]], np.ones(starts[-1]))
        self.rows, self.least = Sparse.stack([self.rows, found]), np.r_[self.least, np.ones(count)]
        return np.bincount(self.owner[edges[starts[:-1]]], minlength=len(is_asked)) > 0


def _stars(g: SignedGraph) -> tuple[Sparse, Floats]:
    """For a node and a resource: its cut positive edges must lead to at least the demand that does not fit."""
    is_positive = g.weight[g.edge] > 0
    node = np.repeat(np.arange(g.node_count), np.diff(g.starts))[is_positive]
    theirs, width = g.demands.take(g.other[is_positive]), max(1, len(g.capacity))
    stars, which = np.unique(node[theirs.owners] * width + theirs.members, return_inverse=True)
    rows = Sparse.summing(len(stars), which, g.edge[is_positive][theirs.owners], theirs.values)
    own = Sparse.summing(g.node_count, g.demands.owners, g.resource, g.amount).at(*np.divmod(stars, width))
    least = rows.totals() * (1 - 1e-14) + own - g.capacity[stars % width]
    binding = np.flatnonzero(least > 0)
    return rows.take(binding), least[binding]


@inline
def _write_path(v: int, source: int, parent: Ints, through: Ints, edges: Ints, end: int) -> int:
    while v != source:
        edges[end], end, v = through[v], end + 1, parent[v]
    return end


@kernel
def _violated(
    g: SignedGraph, lengths: Floats, sources: Ints, edges: Ints, sizes: Ints, most_work: float
) -> tuple[int, float]:
    """Sets of edges that must have a wrong one, but have lengths under 1 in all. By Dijkstra's algorithm from each source."""
    n, count, end, work = len(g.starts) - 1, 0, 0, 0.0
    distance, seen, settled = np.empty(n), np.zeros(n, np.int64), np.empty(n, np.int64)
    parent, through = np.empty(n, np.int64), np.empty(n, np.int64)
    negative, is_negative = np.empty(n, np.int64), np.zeros(n, np.int64)
    own, load = np.zeros(len(g.capacity)), np.zeros(len(g.capacity))
    for source in sources:
        mark, reached, tree, is_growing = source + 1, 0, 0.0, len(g.resource) > 0
        for e in range(g.starts[source], g.starts[source + 1]):
            if g.weight[g.edge[e]] < 0 and g.other[e] > source:
                negative[g.other[e]], is_negative[g.other[e]] = g.edge[e], mark
        add_demands(g, source, own)
        distance[source], seen[source], heap = 0.0, mark, [(0.0, source)]
        while heap and work < most_work and count < len(sizes) and end + reached + 2 < len(edges):
            length, v = heapq.heappop(heap)
            if length > distance[v]:
                continue
            settled[reached], reached, first = v, reached + 1, end
            tree += lengths[through[v]] if v != source else 0.0
            is_over = is_growing and add_demands(g, v, load)
            if v != source and would_exceed(g, v, own):
                end = _write_path(v, source, parent, through, edges, end) if v > source or is_over else end
            elif is_over and tree < 1 - _FRACTION:
                for u in settled[1:reached]:
                    edges[end], end = through[u], end + 1
            elif is_negative[v] == mark and length + lengths[negative[v]] < 1 - _FRACTION:
                edges[end] = negative[v]
                end = _write_path(v, source, parent, through, edges, end + 1)
            is_growing &= not is_over
            sizes[count] = end - first
            count += end > first
            for e in range(g.starts[v], g.starts[v + 1]):
                u, further = g.other[e], length + lengths[g.edge[e]]
                if g.weight[g.edge[e]] > 0 and further < (distance[u] if seen[u] == mark else 1 - _FRACTION):
                    distance[u], seen[u], parent[u], through[u] = further, mark, v, g.edge[e]
                    heapq.heappush(heap, (further, u))
            work += 150 + 4 * (g.starts[v + 1] - g.starts[v])
        clear_demands(g, source, own)
        for v in settled[:reached]:
            clear_demands(g, v, load)
    return count, work
