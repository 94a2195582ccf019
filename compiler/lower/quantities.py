"""Lowers the comparisons of a cluster formula that are no sums over its rows: one quantity against a constant."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from knowclust.compiler import bound
from knowclust.compiler.lower.entries import check_listing, values_of
from knowclust.compiler.model.site_metric import FINITE
from knowclust.compiler.model.table_metric import TableMetric
from knowclust.compiler.model.term import ClusterTerm, unplaced
from knowclust.compiler.terms.deviation import Deviation, Moments
from knowclust.compiler.terms.diameter import Diameter, GivenDiameter
from knowclust.compiler.terms.distinct import Distinct, Values
from knowclust.compiler.terms.linear import Bounds, Linear
from knowclust.compiler.terms.pieces import Pieces
from knowclust.compiler.terms.radius import Radius
from knowclust.compiler.terms.window import Intervals, Window
from knowclust.support.arrays import Bools, Floats, Ints, Sets


class Lowered(NamedTuple):
    term: ClusterTerm  # With an entry for each iteration.
    is_true: Bools  # Which entries every cluster meets.
    is_false: Bools  # Which have a violation of 1 in every cluster.


def lower_quantity(leaf: bound.Formula, iterations: Ints, k: int | None, is_hard: bool) -> Lowered:
    assert isinstance(leaf, bound.Bounded)
    return _LOWERINGS[leaf.quantity](leaf, iterations, k, is_hard)


def _limits(leaf: bound.Bounded, iterations: Ints, k: int | None) -> Floats:
    """The last values that meet the bounds, with rounding allowed for."""
    bounds, outwards = values_of(leaf.bound, iterations, k), 1.0 if leaf.operator in ("<", "<=") else -1.0
    if leaf.strict:
        return np.nextafter(bounds - outwards * leaf.slack(bounds), -outwards * np.inf)
    return bounds + outwards * leaf.slack(bounds)


def _diameter(leaf: bound.Bounded, iterations: Ints, k: int | None, is_hard: bool) -> Lowered:
    metric = leaf.data
    limits, which = np.unique(_limits(leaf, iterations, k), return_inverse=True)
    lines = np.array([metric.to_line(limit) for limit in limits.tolist()])[which]
    kind = GivenDiameter if isinstance(metric, TableMetric) else Diameter
    term = kind(np.full(len(iterations), metric), lines, **unplaced(len(iterations)))
    return Lowered(term, lines >= metric.extent, lines < 0)


def _distinct(leaf: bound.Bounded, iterations: Ints, k: int | None, is_hard: bool) -> Lowered:
    count, target = len(iterations), values_of(leaf.bound, iterations, k).copy()
    values = Values(Sets.grouping(leaf.data, int(leaf.data.max()) + 1))
    low, high = np.full(count, -np.inf), np.full(count, np.inf)
    if leaf.operator in ("<", "<="):
        high = np.floor(_limits(leaf, iterations, k))
    else:
        low = np.ceil(_limits(leaf, iterations, k))
    bounds = Bounds(low, high, target, np.ones(count), np.full(count, float(leaf.strict)))
    term = Distinct(np.full(count, values), bounds, **unplaced(count))
    return Lowered(term, (low <= 0) & (high >= len(values.rows)), np.zeros(count, np.bool_))


def _deviation(leaf: bound.Bounded, iterations: Ints, k: int | None, is_hard: bool) -> Lowered:
    count, limits, moments = len(iterations), _limits(leaf, iterations, k), Moments.of(leaf.data)
    endless = np.full(count, np.inf)
    low, high = (-endless, limits) if leaf.operator in ("<", "<=") else (limits, endless)
    # A hard bound's violation only steers the search. One row changes it by about half the column's deviation.
    unit = 1 / ((moments.overall_deviation / 2 if is_hard else float(np.abs(leaf.data).mean())) or 1.0)
    target, step = values_of(leaf.bound, iterations, k).copy(), np.full(count, float(leaf.strict))
    term = Deviation(
        np.full(count, moments), Bounds(low, high, target, np.full(count, unit), step), **unplaced(count)
    )
    return Lowered(term, (low <= 0) & (high >= np.ptp(leaf.data) / 2), np.zeros(count, np.bool_))


def _extreme(leaf: bound.Bounded, iterations: Ints, k: int | None, is_hard: bool) -> Lowered:
    """`max(x) <= c` counts no row over c, and `max(x) >= c` at least one from c up. `min` is `max` of the negatives."""
    sign, n = 1 if leaf.quantity == "max" else -1, len(leaf.data)
    cells, limits = sign * leaf.data, sign * _limits(leaf, iterations, k)
    wants_none, ordered = (leaf.operator in ("<", "<=")) == (sign > 0), np.sort(cells)
    sizes = n - np.searchsorted(ordered, limits, "right" if wants_none else "left")
    check_listing(sizes, n)
    different, which = np.unique(sizes, return_inverse=True)
    sets = Sets.join(
        [Sets.one(np.flatnonzero(cells >= (ordered[n - size] if size else np.inf))) for size in different]
    )
    term = Linear.counting(n, sets.take(which), *((-np.inf, 0) if wants_none else (1, np.inf)))
    if not is_hard:  # A cluster that breaks it has a violation of 1, however many rows are at fault.
        term = replace(term, bounds=replace(term.bounds, unit=np.zeros(len(term)), step=np.ones(len(term))))
    return Lowered(term, *((sizes == 0, sizes == n) if wants_none else (sizes == n, sizes == 0)))


def _window(leaf: bound.Bounded, iterations: Ints, k: int | None, is_hard: bool) -> Lowered:
    count, limits, intervals = len(iterations), _limits(leaf, iterations, k), Intervals(*leaf.data)
    whole = intervals.grouped(np.zeros(len(intervals.start), np.int64), 1)
    shortest = intervals.take((intervals.end - intervals.start).argmin(keepdims=True, axis=0))
    term = Window(np.full(count, intervals), limits, **unplaced(count))
    return Lowered(term, ~whole.longer_than(limits), shortest.longer_than(limits))


def _pieces(leaf: bound.Bounded, iterations: Ints, k: int | None, is_hard: bool) -> Lowered:
    count, high = len(iterations), np.floor(_limits(leaf, iterations, k))
    target, step = values_of(leaf.bound, iterations, k).copy(), np.full(count, float(leaf.strict))
    bounds = Bounds(np.full(count, -np.inf), high, target, np.ones(count), step)
    term = Pieces(np.full(count, leaf.data), bounds, **unplaced(count))
    return Lowered(term, high >= leaf.data.n, (high < 1) & is_hard)


def _radius(leaf: bound.Bounded, iterations: Ints, k: int | None, is_hard: bool) -> Lowered:
    count, limits = len(iterations), _limits(leaf, iterations, k).clip(max=FINITE)
    term = Radius(np.full(count, leaf.data), limits, **unplaced(count))
    return Lowered(term, np.zeros(count, np.bool_), (limits < 0) & is_hard)


_LOWERINGS = {
    "pieces": _pieces,
    "radius": _radius,
    "diameter": _diameter,
    "distinct": _distinct,
    "std": _deviation,
    "max": _extreme,
    "min": _extreme,
    "window": _window,
}
