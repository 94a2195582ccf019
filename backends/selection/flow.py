"""Assignment problems, as a minimum-cost flow from rows to clusters of bounded size (OR-Tools' cost scaling).

A row has an arc only to the clusters that save it something. It reaches all the others that it may join through a hub, which
it shares with the rows that may join the same ones. Other rules are left out, so in general the flow is a relaxation.
"""

import math
from dataclasses import dataclass

import numpy as np

from knowclust.backends.answer import Answer, Refutation
from knowclust.backends.selection.costs import LinearCosts, hard_bounds
from knowclust.compiler.boolean.scaling import scales
from knowclust.compiler.model.clustering import UNASSIGNED
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.objectives import TOLERANCE, minimised
from knowclust.compiler.model.term import EACH
from knowclust.compiler.terms.linear import Linear
from knowclust.compiler.terms.named import InUse
from knowclust.support.arrays import Bools, Floats, Ints, Sets, signatures
from knowclust.support.budget import Budget
from knowclust.support.flows import minimum_cost_flow

NAME = "minimum-cost flow"


@dataclass(frozen=True)
class FlowTuning:
    arcs: int = 2_000_000  # The solver cannot be interrupted,
    arcs_a_second: int = 200_000  # so under a time limit it gets no more than this.
    allowed_cells: int = 20_000_000  # Hubs times clusters.


def least_cost(model: Model, budget: Budget) -> Answer | None:
    """For a model with one objective and no features: `optimal`, `infeasible`, or a bound with labels that may break rules.

    The bound is on the objective, minimised, with the soft costs. None if the model is of no such shape.
    """
    if (
        model.metric is not None
        or not len(model.counts)
        or (model.candidates is None and len(model.counts) > 1)
    ):
        return None
    if (costs := LinearCosts.of_model(model)) is None or not (
        len(costs.placed.members) or costs.left_out.any()
    ):
        return None
    if (found := _solved(model, costs, budget)) is None:
        return None
    labels, bound = found
    if labels is None:
        return Answer("infeasible", NAME, refutation=Refutation())
    clustering = model.clustering(labels)
    if not (clustering.count and model.is_met_by(clustering)):
        return Answer("unknown", NAME, labels, bound)
    value = minimised(model.objectives[0]).value(clustering) + model.soft_cost(clustering)
    is_best = value <= bound + TOLERANCE * abs(value)
    return Answer("optimal" if is_best else "feasible", NAME, labels, value if is_best else bound)


def _size_bounds(model: Model) -> tuple[Ints, Ints]:
    """For each cluster, and last for the rows that are left out."""
    n, width, needed = model.n, model.width, model[InUse]
    low, high = model[Linear].size_bounds(n, width)
    if model.chooses_clusters:
        low = low * np.isin(np.arange(width), needed.cluster[needed.is_hard])
    most = float(n)
    for form, limit in hard_bounds(model):
        if form.left_out.min() > 0 and not (len(form.placed.members) or form.in_use.any()):
            most = min(most, math.floor((limit - form.constant) / form.left_out.min() + TOLERANCE))
    return np.r_[low.clip(0, n + 1), 0].astype(np.int64), np.r_[high, most].clip(0, n).astype(np.int64)


def _pinned_and_barred(model: Model) -> tuple[Sets, Sets]:
    """For each cluster, the rows that must be in it, and those that must not."""
    linear, width, needed = model[Linear], model.width, model[InUse]
    is_plain = (
        linear.is_hard
        & linear.is_count
        & ~linear.is_size
        & (linear.cluster != EACH)
        & (linear.cluster < width)
    )
    is_in_use = np.isin(linear.cluster, needed.cluster[needed.is_hard]) | (not model.chooses_clusters)

    def rows_of(entries: Bools) -> Sets:
        rows = linear.counted_rows(entries)
        return Sets.from_pairs(width, linear.cluster[entries][rows.owners], rows.members)

    takes_all = linear.bounds.low >= linear.coefficients.sizes[linear.lone_sum]
    return rows_of(is_plain & is_in_use & takes_all), rows_of(is_plain & (linear.bounds.high < 1))


def _solved(model: Model, costs: LinearCosts, budget: Budget) -> tuple[Ints | None, float] | None:
    """The best labels, or None if there are none; and a lower bound on their cost. None if the network is too large."""
    n, width, tuning = model.n, model.width, budget.tuned(FlowTuning)
    (pinned, barred), placed, components = _pinned_and_barred(model), costs.placed, model.components
    may_leave = (
        np.zeros(n, np.bool_) if components.is_optional is None else components.is_optional[components.of_row]
    )
    keys = signatures(n, pinned.members, pinned.owners, 0) + signatures(n, barred.members, barred.owners, 1)
    _, hub_rows, hub_of = np.unique(keys, return_index=True, return_inverse=True)
    if len(hub_rows) * width > tuning.allowed_cells or (placed.values > 0).any():
        return None
    is_pinned, is_barred = (np.zeros((len(hub_rows), width), np.bool_) for _ in range(2))
    for table, sets in ((is_pinned, pinned), (is_barred, barred)):
        table[hub_of[sets.members], sets.owners] = True
    allowed = ~is_barred & (is_pinned.sum(axis=1, keepdims=True) == is_pinned)
    may_leave &= is_pinned.sum(axis=1)[hub_of] == 0

    # Rows that are alike in all this are one node.
    keys += signatures(n, placed.members, placed.owners, placed.values)
    keys += signatures(n, np.arange(n), may_leave, costs.left_out)
    _, rows, node_of, supply = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    is_arc = (rows[node_of[placed.members]] == placed.members) & allowed[
        hub_of[placed.members], placed.owners
    ]
    leaving, nodes = np.flatnonzero(may_leave[rows]), np.arange(len(rows))
    tails = np.r_[node_of[placed.members[is_arc]], leaving, nodes]
    heads = np.r_[placed.owners[is_arc], np.full(len(leaving), width), width + 1 + hub_of[rows]]
    prices = np.r_[placed.values[is_arc], costs.left_out[rows[leaving]], np.zeros(len(rows))]
    if len(tails) + allowed.sum() > min(tuning.arcs, tuning.arcs_a_second * budget.remaining()):
        return None
    whole, error = _as_integers(prices)
    hubs, clusters = np.nonzero(allowed)
    flows = _flows(supply, (tails, heads, whole), (hubs, clusters), *_size_bounds(model))
    if flows is None:
        return None, math.inf
    direct, through = flows[: len(tails)], flows[len(tails) :]
    order, labels = np.argsort(tails, kind="stable"), np.empty(n, np.int64)
    labels[np.argsort(node_of, kind="stable")] = np.repeat(heads[order], direct[order])
    at_hubs = np.flatnonzero(labels > width)
    labels[at_hubs[np.argsort(labels[at_hubs], kind="stable")]] = np.repeat(clusters, through)
    cheapest = np.cumsum(np.sort(costs.in_use))[model.counts - 1].min()
    return np.where(labels == width, UNASSIGNED, labels), costs.constant + cheapest + float(
        prices @ direct
    ) - n * error


def _as_integers(prices: Floats) -> tuple[Ints, float]:
    """And how much rounding can make one row's best choice dearer than it need be."""
    sizes, which = np.unique(prices, return_inverse=True)
    # Cost scaling multiplies by the nodes.
    scale = min(next(scales(sizes)), 2.0**36 / (float(np.abs(sizes).max()) or 1.0))
    whole = np.rint(sizes * scale)
    errors = np.where(np.abs(whole - sizes * scale) <= 1e-14 * np.abs(whole), 0.0, whole / scale - sizes)
    return whole.astype(np.int64)[which], float(np.ptp(errors))


def _flows(
    supply: Ints, direct: tuple[Ints, Ints, Ints], through: tuple[Ints, Ints], low: Ints, high: Ints
) -> Ints | None:
    """On the direct arcs, and then on those from hubs. Heads number the clusters, the rows left out, and then the hubs."""
    (tails, heads, prices), (hubs, clusters), total = direct, through, int(supply.sum())
    if (low > high).any() or low.sum() > total:
        return None
    # The number of the rows' first node. The sink comes last.
    first = int(max(heads.max(), len(low) + hubs.max(initial=0))) + 1
    flows = minimum_cost_flow(
        np.r_[first + tails, len(low) + hubs, np.arange(len(low))],
        np.r_[heads, clusters, np.full(len(low), first + len(supply))],
        np.r_[supply[tails], np.full(len(hubs), total), high - low],
        np.r_[prices, np.zeros(len(hubs) + len(low), np.int64)],
        np.r_[-low, np.zeros(first - len(low), np.int64), supply, low.sum() - total],
    )
    return None if flows is None else flows[: -len(low)]
