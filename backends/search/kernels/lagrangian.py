"""Linear constraints on many rows, by an augmented Lagrangian (the method of multipliers of Hestenes and Powell).

Each constraint has a multiplier and a penalty parameter in each cluster. A soft constraint's multiplier is capped at
its price. In an exact phase the quadratic penalty gives way to the true cost, or to a steep one if the rule is hard.
"""

import math
from typing import NamedTuple

import numpy as np

from knowclust.backends.search.activity import SHORTAGE, SURPLUS, Activity, wake_cluster
from knowclust.backends.search.layout import Layout
from knowclust.backends.search.linear_constraints import Bounds, LinearConstraints
from knowclust.backends.search.partition import Deltas, Partition, covers_all
from knowclust.backends.search.schedule import Iteration
from knowclust.backends.search.weights import HEAVIEST, Totals
from knowclust.support.arrays import Floats, Ints, Sparse, offsets
from knowclust.support.jit import inline, unsigned

MUTABLE = ("low", "high", "tolerance", "sums", "duals")


class Duals(NamedTuple):
    """Tables of constraints by clusters."""

    parameter: Floats  # The penalty is `parameter / 2 * excess ** 2`, where the excess is of `sum + shift`.
    shift: Floats  # So the multiplier is `parameter * shift`.
    cap: Floats  # Past this excess, a soft constraint's penalty is a straight line.
    # Smoothed. It counts as part of the objective, in judging which moves are worth trying.
    multiplier: Floats
    refund: Floats  # Taken back out of the penalty: the multiplier, unless that stands in for a bound.
    excess: Floats  # At the last update.
    slope: Floats  # Of the penalty, at the last update.


class Lagrangian(NamedTuple):
    starts: Ints  # For each item, its constraints and its coefficient in each.
    constraint: Ints
    coefficient: Floats
    bounds: Bounds
    unit: Floats  # For each constraint: a typical row's coefficient,
    rows_a_cluster: Floats  # how many rows of it an average cluster holds,
    leverage: Floats  # the coefficient of a unit of weight, or 0 if its items are volatile,
    most_shift: Floats  # and the shift beyond which it would go on pulling once it held.
    carrier_starts: Ints  # For each count of a few rows, the items that have just one of them.
    carrier: Ints
    sums: Floats
    duals: Duals


def build(constraints: LinearConstraints, layout: Layout) -> Lagrangian:
    items, rows, unit, tuning = layout.items, constraints.rows, constraints.unit, layout.tuning
    lists, is_rare, rows_a_cluster = (
        layout.by_item(rows),
        layout.is_rare(rows.sizes),
        constraints.rows_a_cluster,
    )
    rare = rows.take(np.flatnonzero(is_rare))
    layout.is_volatile[items.of_row[rare.members]] = True
    held = Sparse.summing(
        len(rows), np.flatnonzero(is_rare)[rare.owners], items.of_row[rare.members], rare.values
    )
    is_carrier = (held.values == 1) & (rows_a_cluster < tuning.few_rows_a_cluster)[held.owners]
    bounds = constraints.bounds
    return Lagrangian(
        starts=lists.starts,
        constraint=lists.members,
        coefficient=lists.values,
        bounds=bounds._replace(tolerance=_coarse_tolerance(constraints, layout))
        if layout.is_coarse
        else bounds,
        unit=unit,
        rows_a_cluster=rows_a_cluster,
        leverage=np.where(is_rare, 0.0, unit * layout.row_count / items.weights.sum()),
        most_shift=tuning.most_shift * unit * np.maximum(rows_a_cluster - 1, 1.0),
        carrier_starts=offsets(is_carrier)[held.starts],
        carrier=held.members[is_carrier],
        sums=np.zeros(bounds.low.shape),
        duals=Duals(*np.zeros((len(Duals._fields), *bounds.low.shape))),
    )


def _coarse_tolerance(constraints: LinearConstraints, layout: Layout) -> Floats:
    """How far coarse nodes may overstep each hard bound on many rows. So little is easily repaired on the rows."""
    bounds, unit, sizes, tuning = (
        constraints.bounds,
        constraints.unit[:, None],
        layout.items.sizes,
        layout.tuning,
    )
    rows_a_cluster, bound = (
        constraints.rows.sizes[:, None] / layout.k,
        np.minimum(np.abs(bounds.low), np.abs(bounds.high)),
    )
    usual = np.where(bound > unit, bound, rows_a_cluster * unit)
    most = np.minimum(2 * np.average(sizes, weights=sizes) * unit, tuning.coarse_tolerance * usual)
    return np.where((rows_a_cluster >= tuning.few_rows_a_cluster) & np.isinf(bounds.price), most, 0.0)


@inline
def _true_cost(t: Lagrangian, q: int, c: int, value: float) -> float:
    over, under = value - t.bounds.high[q, c], t.bounds.low[q, c] - value
    step = (t.bounds.step_over[q, c] if over > 0 else 0.0) + (t.bounds.step_under[q, c] if under > 0 else 0.0)
    return t.duals.parameter[q, c] * (max(max(over, under), 0.0) + step)


@inline
def _penalty(t: Lagrangian, q: int, c: int, value: float) -> float:
    shifted = value + t.duals.shift[q, c]
    excess = max(max(shifted - t.bounds.high[q, c], t.bounds.low[q, c] - shifted), 0.0)
    capped = min(excess, t.duals.cap[q, c])
    return t.duals.parameter[q, c] * capped * (excess - 0.5 * capped)


@inline
def rise(t: Lagrangian, q: int, c: int, amount: float, is_exact: bool) -> float:
    """What cluster c's penalty grows by with this amount more, beyond the multiplier's share."""
    value = t.sums[q, c]
    if is_exact:
        rise = _true_cost(t, q, c, value + amount) - _true_cost(t, q, c, value)
    else:
        rise = _penalty(t, q, c, value + amount) - _penalty(t, q, c, value)
    return rise - amount * t.duals.refund[q, c]


@inline
def _add_everywhere(t: Lagrangian, q: int, a: int, amount: float, is_exact: bool, out: Deltas) -> None:
    """Each loop counts from 0, writes one array and has no branch, so that it vectorises."""
    k, own = len(out.objective), t.duals.multiplier[q, a]
    for c in range(k):
        out.objective[c] += amount * (t.duals.multiplier[q, c] - own)
    for c in range(k if is_exact else 0):
        out.penalty[c] += rise(t, q, c, amount, True)
    for c in range(0 if is_exact else k):
        out.penalty[c] += rise(t, q, c, amount, False)


@inline
def add_deltas(t: Lagrangian, p: Partition, i: int, clusters: Ints, out: Deltas) -> float:
    a, k, is_exact, leaving = p.labels[i], len(p.sizes), p.is_exact[0], 0.0
    is_dense = covers_all(out, clusters)
    for e in range(t.starts[i], t.starts[i + 1]):
        q, amount = unsigned(t.constraint[e]), t.coefficient[e]
        if is_dense:
            _add_everywhere(t, q, a, amount, is_exact, out)
        else:
            own = t.duals.multiplier[q, a]
            for c in clusters:
                out.objective[c] += amount * (t.duals.multiplier[q, c] - own)
                out.penalty[c] += rise(t, q, c, amount, is_exact)
        leaving += rise(t, q, a, -amount, is_exact)
    p.work[0] += (t.starts[i + 1] - t.starts[i]) * (16 + 0.5 * k if is_dense else 6 + 2.5 * len(clusters))
    return leaving


@inline
def apply(t: Lagrangian, p: Partition, i: int, a: int, b: int) -> None:
    for e in range(t.starts[i], t.starts[i + 1]):
        t.sums[t.constraint[e], a] -= t.coefficient[e]
        t.sums[t.constraint[e], b] += t.coefficient[e]
    p.work[0] += 2 * (t.starts[i + 1] - t.starts[i])


@inline
def recompute(t: Lagrangian, p: Partition) -> None:
    for q in range(len(t.sums)):
        for c in range(len(p.sizes)):
            t.sums[q, c] = 0.0
    for i in range(len(p.labels)):
        for e in range(t.starts[i], t.starts[i + 1]):
            t.sums[t.constraint[e], p.labels[i]] += t.coefficient[e]
    p.work[0] += 2 * len(t.constraint)


@inline
def _excess(t: Lagrangian, q: int, c: int, value: float) -> float:
    """Positive over the upper bound, and negative under the lower."""
    return value - min(max(value, t.bounds.low[q, c]), t.bounds.high[q, c])


@inline
def _dual_update(t: Lagrangian, q: int, c: int, value: float, factor: float, smoothing: float) -> float:
    """Move the multiplier by the excess, and scale the penalty parameter. Returns how much the slope has changed."""
    duals = t.duals
    shift = _excess(t, q, c, value + duals.shift[q, c]) / max(factor, 1.0)
    duals.parameter[q, c] *= factor
    duals.cap[q, c] /= factor
    cap, most = duals.cap[q, c], min(t.most_shift[q], duals.cap[q, c])
    duals.shift[q, c] = min(max(shift, -most), most)
    duals.multiplier[q, c] += smoothing * (duals.parameter[q, c] * duals.shift[q, c] - duals.multiplier[q, c])
    duals.refund[q, c] = duals.multiplier[q, c]
    before = duals.slope[q, c]
    duals.slope[q, c] = duals.parameter[q, c] * min(
        max(_excess(t, q, c, value + duals.shift[q, c]), -cap), cap
    )
    return abs(duals.slope[q, c] - before)


@inline
def update(t: Lagrangian, p: Partition, active: Activity, step: Iteration, totals: Totals) -> Totals:
    """So far `totals` holds only the constraints on pairs."""
    (violation, soft_cost, unsettled), bounds, duals, k = totals, t.bounds, t.duals, len(p.sizes)
    for q in range(len(t.sums)):
        for c in range(k):
            value, is_hard = t.sums[q, c], bounds.price[q, c] == math.inf
            excess = (
                value - bounds.high[q, c] if value > bounds.high[q, c] else min(value - bounds.low[q, c], 0.0)
            )
            if abs(excess) <= bounds.tolerance[q, c]:
                value, excess = value - excess if step.insists else value, 0.0
            if excess:
                amount = abs(excess) + (bounds.step_over[q, c] if excess > 0 else bounds.step_under[q, c])
                violation += amount / t.unit[q] if is_hard else 0.0
                soft_cost += 0.0 if is_hard else amount * bounds.price[q, c]
                active.recent_violations[SURPLUS if excess > 0 else SHORTAGE, c] += is_hard
                if (p.is_exact[0] and is_hard) or (step.insists and step.wakes_clusters):
                    wake_cluster(active, c)
            if not step.updates_duals:
                continue
            factor = 1.0 if excess else step.decay
            if excess and abs(_excess(t, q, c, value + duals.shift[q, c])) < duals.cap[q, c]:
                unsettled += not is_hard
                is_stuck = excess * duals.excess[q, c] > 0.5 * duals.excess[q, c] ** 2 > 0
                # Growing while many more pairs are violated would stop the moves that repair those.
                is_due = step.wakes_clusters or abs(excess) * k >= (totals.violation - k) * t.unit[q]
                if is_due and (step.insists or is_stuck) and duals.parameter[q, c] < HEAVIEST:
                    factor += step.growth
            duals.excess[q, c] = excess
            change = _dual_update(t, q, c, value, factor, step.smoothing)
            active.drift[c] += min(change * t.leverage[q] / (2 * active.radius), active.radius)
    p.work[0] += 12 * t.sums.size
    return Totals(violation, soft_cost, unsettled)
