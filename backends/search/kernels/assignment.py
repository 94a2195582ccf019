"""Costs for each item and cluster, kept as the savings that a few clusters offer. `Moved` is one, and soft pins another.

What has a fixed price is added up into one cost. A cost that is bounded is a constraint of `lagrangian.py`, with its total
and its one multiplier in the place of cluster 0. A bounded `Cut` is one too: an edge offers a saving in the cluster of its
other end.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from knowclust.backends.search import partition
from knowclust.backends.search.activity import Activity, wake_cluster
from knowclust.backends.search.kernels.lagrangian import Lagrangian, rise
from knowclust.backends.search.layout import Layout
from knowclust.backends.search.linear_constraints import LinearConstraints, with_total
from knowclust.backends.search.partition import Deltas, Partition
from knowclust.backends.search.schedule import Iteration
from knowclust.backends.search.weights import Totals, Weights, counted
from knowclust.compiler.model.cut import Cut
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.objectives import AssignmentCost, Moved, WeightedSum
from knowclust.compiler.terms.named import SoftPins
from knowclust.compiler.terms.objective_bounds import ObjectiveBounds
from knowclust.support.arrays import Floats, Ints, Sparse, no_floats, no_ints
from knowclust.support.jit import inline

MUTABLE = ("slope",)
PRICED = -1  # In place of a constraint.


class Assignment(NamedTuple):
    """Each cost is its base, less the savings of the items' own clusters."""

    starts: Ints  # For each item, its savings, in order of cost.
    cost: Ints
    cluster: Ints  # From k on: the cluster that item `cluster - k` is in.
    saving: Floats
    base: Floats  # For each cost.
    constraint: Ints
    slope: Floats  # Of its penalty, at the last update.
    leverage: float  # Rows for each unit of weight.
    weights: Weights  # Just one, for all that is priced.


@dataclass(frozen=True, eq=False)
class Cost:
    base: float
    savings: Sparse  # Clusters by rows.
    constraint: int = PRICED
    price: float = 0.0
    cuts: tuple[Cut, ...] = ()  # With their factors multiplied in.

    @classmethod
    def of(cls, objective: WeightedSum, k: int) -> "Cost | None":
        """In the objective's units; None unless each part is an assignment cost, a cut or a constant."""
        base, tables, cuts = objective.constant, [], []
        for factor, part in objective.parts:
            if isinstance(part, AssignmentCost):
                constant, table = part.costs(k)
                tables.append(replace(table, values=-factor * table.values))
            elif isinstance(part, Cut):
                constant = 0.0
                cuts.append(replace(part, amounts=factor * part.amounts))
            elif (constant := part.constant_at(k)) is None:  # type: ignore[assignment]
                return None
            base += factor * constant
        if len(tables) == 1:
            return cls(base, tables[0], cuts=tuple(cuts))
        stacked = Sparse.stack(tables)
        return cls(
            base, Sparse.summing(k, stacked.owners % k, stacked.members, stacked.values), cuts=tuple(cuts)
        )

    @property
    def typical(self) -> float:
        values = np.concatenate([self.savings.values, *(cut.amounts for cut in self.cuts)])
        return float(np.abs(values).sum()) / max(1, int(np.count_nonzero(values))) or 1.0

    def with_cuts_as_savings(self, of_row: Ints, count: int) -> "Cost":
        """With a further line of savings for each of `count` items: for the rows that are adjacent to it."""
        edges = [(no_ints(), no_ints(), no_floats()), *((cut.a, cut.b, cut.amounts) for cut in self.cuts)]
        a, b, amounts = map(np.concatenate, zip(*edges, strict=True))
        amounts = amounts * (of_row[a] != of_row[b])
        lines = Sparse.summing(count, of_row[np.r_[a, b]], np.r_[b, a], np.r_[amounts, amounts])
        return replace(
            self, base=self.base + float(amounts.sum()), savings=Sparse.stack([self.savings, lines])
        )


def first_price(layout: Layout) -> float:
    """Of a row moved, where that comes before the sum of squares: more than all of that."""
    points, weights = layout.items.points, layout.items.weights
    return 1 + float(np.square(points - np.average(points, 0, weights)).sum(axis=1) @ weights)


def gather(
    model: Model, constraints: LinearConstraints, layout: Layout
) -> tuple[list[Cost], LinearConstraints]:
    """The model's costs, and the constraints with those added that bound them."""
    costs, term, k = [], model[ObjectiveBounds], layout.k
    if isinstance(first := model.objectives[0], Moved) and (cost := Cost.of(WeightedSum(((1.0, first),)), k)):
        costs.append(replace(cost, price=first_price(layout)))
    if len(pins := model[SoftPins]):
        costs.append(Cost(float(pins.weight.sum()), pins.savings(k), price=layout.items.penalty))
    for entry, objective in enumerate(term.objective):
        if (cost := Cost.of(objective, k)) is None:
            raise ValueError(f"the local search has no kernel for `{objective.name}`")
        bounds, is_soft = term.bounds.take(np.array([entry])), not term.is_hard[entry]
        price = term.weight[entry] * (layout.items.penalty * bounds.unit[0] if is_soft else 1.0)
        if term.is_priced(entry, model.components, k):
            costs.append(replace(cost, base=cost.base - bounds.target[0], price=price))
        else:
            costs.append(replace(cost, constraint=len(constraints)))
            constraints = with_total(constraints, bounds, price, cost.typical, int(term.origin[entry]))
    return costs, constraints


def build(costs: list[Cost], layout: Layout) -> Assignment:
    """Priced costs are scaled so that a typical row of the dearest is one unit."""
    unit = max((cost.price * cost.typical for cost in costs), default=0.0)
    width = layout.k
    if any(cost.cuts for cost in costs):
        width += len(layout.items)
        costs = [cost.with_cuts_as_savings(layout.items.of_row, len(layout.items)) for cost in costs]
    scales = [cost.price / (unit or 1.0) if cost.constraint == PRICED else 1.0 for cost in costs]
    tables = [
        replace(cost.savings, values=scale * cost.savings.values)
        for cost, scale in zip(costs, scales, strict=True)
    ]
    savings = layout.by_item(Sparse.stack(tables))
    return Assignment(
        savings.starts,
        *np.divmod(savings.members, width),
        saving=savings.values,
        base=np.array([cost.base for cost in costs]) * scales,
        constraint=np.array([cost.constraint for cost in costs], np.int64),
        slope=np.zeros(len(costs)),
        leverage=layout.row_count / float(layout.items.weights.sum()),
        weights=Weights.of(np.ones(1), unit),
    )


@inline
def _cluster(t: Assignment, p: Partition, e: int) -> int:
    c, k = t.cluster[e], len(p.sizes)
    return c if c < k else p.labels[c - k]


@inline
def propose(t: Assignment, p: Partition, i: int, out: Deltas, count: int) -> int:
    for e in range(t.starts[i], t.starts[i + 1]):
        count = partition.propose(out, count, _cluster(t, p, e))
    return count


@inline
def add_deltas(t: Assignment, bounded: Lagrangian, p: Partition, i: int, clusters: Ints, out: Deltas) -> None:
    a, first, is_exact = p.labels[i], t.starts[i], p.is_exact[0]
    while first < t.starts[i + 1]:
        q, end = t.constraint[t.cost[first]], first
        while end < t.starts[i + 1] and t.cost[end] == t.cost[first]:
            out.scratch[_cluster(t, p, end)] += t.saving[end]
            end += 1
        forgone = out.scratch[a]
        price = t.weights.current[0] if q == PRICED else bounded.duals.multiplier[q, 0]
        penalty = 0.0 if q == PRICED else rise(bounded, q, 0, forgone, is_exact)
        for e in range(first, end):
            c = _cluster(t, p, e)
            saving, out.scratch[c] = out.scratch[c], 0.0
            out.objective[c] -= price * saving
            if q != PRICED and c != a:
                out.penalty[c] += rise(bounded, q, 0, forgone - saving, is_exact) - penalty
        if forgone:
            for c in clusters:
                out.objective[c] += price * forgone
                out.penalty[c] += penalty
        first = end


@inline
def apply(t: Assignment, bounded: Lagrangian, p: Partition, i: int, a: int, b: int) -> None:
    for e in range(t.starts[i], t.starts[i + 1]):
        q = t.constraint[t.cost[e]]
        if q != PRICED:
            bounded.sums[q, 0] += t.saving[e] * (int(_cluster(t, p, e) == a) - int(_cluster(t, p, e) == b))


@inline
def recompute(t: Assignment, bounded: Lagrangian, p: Partition) -> None:
    for cost in range(len(t.base)):
        if t.constraint[cost] != PRICED:
            bounded.sums[t.constraint[cost], 0] = _total(t, p, cost)


@inline
def _total(t: Assignment, p: Partition, cost: int) -> float:
    saved = 0.0
    for i in range(len(p.labels)):
        for e in range(t.starts[i], t.starts[i + 1]):
            if t.cost[e] == cost and _cluster(t, p, e) == p.labels[i]:
                # An edge has two ends.
                saved += t.saving[e] if t.cluster[e] < len(p.sizes) else t.saving[e] / 2
    return t.base[cost] - saved


@inline
def update(
    t: Assignment, bounded: Lagrangian, p: Partition, active: Activity, step: Iteration, totals: Totals
) -> Totals:
    """After the Lagrangian's own. What it does for cluster 0 concerns every cluster."""
    for cost in range(len(t.base)):
        q = t.constraint[cost]
        if q == PRICED:
            if step.measures:
                totals = counted(totals, t.weights, 0, max(_total(t, p, cost), 0.0))
            continue
        change = abs(bounded.duals.slope[q, 0] - t.slope[cost]) * bounded.unit[q] * t.leverage
        t.slope[cost] = bounded.duals.slope[q, 0]
        is_urgent = (p.is_exact[0] or (step.insists and step.wakes_clusters)) and bounded.sums[
            q, 0
        ] > bounded.bounds.high[q, 0]
        for c in range(len(p.sizes)):
            active.drift[c] += min(change / (2 * active.radius), active.radius)
            if is_urgent:
                wake_cluster(active, c)
    return totals
