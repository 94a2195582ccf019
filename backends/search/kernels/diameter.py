"""Diameter bounds as conditions of formulas, by keeping count of the pairs in a cluster that are too far apart.

Such a pair has an excess of 1, and more the farther apart it is. A cluster's items are bucketed in shells about an
anchor, so that by the triangle inequality only the outer ones are compared. An item of several rows is a box,
and so is a row's interval under a window bound. A bound by a table has no columns, and compares every pair.

Among many items the count can take quadratic time. So a cluster that a recomputation finds far beyond a bound that is
soft, or under an `or`, is given up until the next: the condition fails there, and its pairs are not counted.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from knowclust.backends.search.coarsening import boxes
from knowclust.backends.search.layout import Layout, Profile
from knowclust.backends.search.partition import Partition
from knowclust.backends.search.weights import HARD_STEP
from knowclust.backends.search.windows import IntervalMetric
from knowclust.compiler.model.clustering import Clustering
from knowclust.compiler.model.metric import Metric
from knowclust.compiler.model.table_metric import TableMetric
from knowclust.compiler.terms.diameter import Diameter
from knowclust.support.arrays import Bools, Floats, Ints, Sets, no_ints, offsets
from knowclust.support.jit import inline

MUTABLE = ("shells", "item_excess", "excess", "is_given_up")
_SHELLS = 32
_UNIT = 16  # The excess of two rows that are a quarter too far apart.
_LEAST_GIVEN_UP = 100_000  # In such pairs. Fewer are quick to count.
_BOX_COLUMNS = 3  # With more, the corners of a box are much farther out than its rows.


class Shells(NamedTuple):
    """By bound first. Each shell of a cluster is a doubly linked list of items."""

    anchor: Floats  # By cluster, in all the columns: the middle of its bounding box, whose corners follow.
    low: Floats
    high: Floats
    outermost: Ints  # No shell beyond this is in use.
    head: Ints
    shell: Ints
    successor: Ints
    predecessor: Ints
    moves: Ints  # One value: how many there have been since the anchors were set.


class Diameters(NamedTuple):
    bound: Ints  # For each entry: its bound, which entries may share.
    is_hard: Bools
    most_excess: Floats  # For each bound: a cluster that is found with more is given up.
    limit: Floats  # For each bound; and the range of columns that it measures in.
    first_column: Ints
    end_column: Ints
    low: Floats  # Each item's box.
    high: Floats
    is_too_wide: Ints  # For each bound and item: 1 if the item alone is.
    # For each item, its rows' coordinates, if boxes that are too far apart are compared by those.
    row_starts: Ints
    rows: Floats
    given: Floats  # Between every two items, for the bounds by a table.
    shells: Shells
    item_excess: Ints  # For each bound and item: of the pairs that it is in.
    excess: Ints  # For each bound and cluster.
    is_given_up: Bools


def profile(term: Diameter, layout: Layout) -> Profile:
    """An item that is too far out is so from a whole part of its cluster. In a large one, the usual weight would pin
    the cluster wherever it began."""
    softening = min(1.0, 3 * layout.k * layout.row_count / len(layout.items) ** 2)
    return Profile(
        np.full(len(term), layout.row_count), np.zeros(len(term), np.bool_), np.full(len(term), softening)
    )


def row_classes(term: Diameter) -> Iterator[Ints]:
    return iter(())


def _columns(metric: Metric) -> Floats:
    return metric.points if isinstance(metric, TableMetric) else metric.coordinates


def _corners(metrics: list[Metric], side: int) -> Floats:
    """The rows' low (0) or high (1) corners, in all the metrics' columns."""
    tables = [
        (each.intervals.start, each.intervals.end)[side][:, None]
        if isinstance(each, IntervalMetric)
        else _columns(each)
        for each in metrics
    ]
    return tables[0] if len(tables) == 1 else np.hstack(tables)


def build(term: Diameter, required: Diameter, layout: Layout) -> Diameters:
    """`required` has the hard bounds that stand alone."""
    bounds, count, k, of_row = list(term.distinct_bounds()), len(layout.items), layout.k, layout.items.of_row
    bound, metrics = np.zeros(len(term), np.int64), list(dict.fromkeys(metric for metric, _, _ in bounds))
    for place, (_, _, entries) in enumerate(bounds):
        bound[entries] = place
    edges = offsets(np.array([_columns(metric).shape[1] for metric in metrics]))
    which = np.array([metrics.index(metric) for metric, _, _ in bounds], np.int64)
    has_intervals = any(isinstance(metric, IntervalMetric) for metric in metrics)
    low = _corners(metrics, 0) if metrics else np.zeros((count, 0))
    high = _corners(metrics, 1) if has_intervals else low
    is_too_wide, row_starts, rows = np.zeros((len(bounds), count), np.int64), no_ints(), low[:0]
    if (count < len(low) or has_intervals) and not layout.is_coarse:
        is_too_wide[:] = [metric.wider_than(Clustering(of_row, count), limit) for metric, limit, _ in bounds]
    given = np.zeros((0, 0))
    for metric in metrics:  # A program has one table at most.
        if isinstance(metric, TableMetric):
            given = np.ascontiguousarray(metric.farthest_between(Sets.grouping(of_row, count)))
    if count < len(low) and not low.shape[1]:
        low = high = np.zeros((count, 0))
    elif count < len(low):
        points, item = (np.vstack([low, high]), np.tile(of_row, 2)) if has_intervals else (low, of_row)
        low, high = boxes(points, item, count)
        if layout.is_coarse:
            columns = np.repeat(np.diff(edges), np.diff(edges))
            trim = (high - low) / 2 * (1 - np.minimum(_BOX_COLUMNS / columns, 1.0) ** 0.7)
            low, high = low + trim, high - trim
        else:
            members = Sets.grouping(item, count)
            row_starts, rows = members.starts, points[members.members]

    def table(*shape: int) -> Ints:
        return np.zeros((len(bounds), *shape), np.int64)

    most_excess = np.full(len(bounds), math.inf)
    if not layout.is_coarse and count > 2 * layout.tuning.coarse_size(k):
        kept = {(metric, limit) for metric, limit, _ in required.distinct_bounds()}
        may_fail = [(metric, limit) not in kept for metric, limit, _ in bounds]
        most_excess[np.flatnonzero(may_fail)] = _UNIT * max(count / k, _LEAST_GIVEN_UP)
    anchor, lowest, highest = np.zeros((3, k, edges[-1]))
    lists = table(k), table(k, _SHELLS), table(count), table(count), table(count)
    return Diameters(
        *(bound, term.is_hard, most_excess),
        *(np.array([limit for _, limit, _ in bounds]), edges[which], edges[which + 1]),
        low=low,
        high=high,
        is_too_wide=is_too_wide,
        row_starts=row_starts,
        rows=rows,
        given=given,
        shells=Shells(anchor, lowest, highest, *lists, np.zeros(1, np.int64)),
        item_excess=table(count),
        excess=table(k),
        is_given_up=np.zeros((len(bounds), k), np.bool_),
    )


@inline
def _depth(t: Diameters, w: int, i: int, c: int) -> float:
    """How far item i extends from cluster c's anchor, in shells, rounded up a little."""
    square = 0.0 if t.first_column[w] < t.end_column[w] else math.inf
    for j in range(t.first_column[w], t.end_column[w]):
        gap = max(t.high[i, j] - t.shells.anchor[c, j], t.shells.anchor[c, j] - t.low[i, j])
        square += gap * gap
    return min(math.sqrt(square) / (t.limit[w] + 1e-300), 2.0) * _SHELLS + 1e-6


@inline
def _farthest_rows(t: Diameters, p: Partition, w: int, i: int, other: int) -> float:
    """The squared distance between two items' farthest rows, if that is over the limit."""
    columns, farthest = range(t.first_column[w], t.end_column[w]), t.limit[w] * t.limit[w]
    for row in range(t.row_starts[i], t.row_starts[i + 1]):
        most = 0.0
        for j in columns:
            most += max(t.high[other, j] - t.rows[row, j], t.rows[row, j] - t.low[other, j]) ** 2
        if most > farthest:
            p.work[0] += (t.row_starts[other + 1] - t.row_starts[other]) * (2 + 0.3 * len(columns))
            for other_row in range(t.row_starts[other], t.row_starts[other + 1]):
                square = 0.0
                for j in columns:
                    square += (t.rows[row, j] - t.rows[other_row, j]) ** 2
                farthest = max(farthest, square)
    return farthest


@inline
def _excess_with(t: Diameters, p: Partition, w: int, i: int, c: int, sign: int, enough: float) -> int:
    """Between item i and cluster c, which it is not in. `sign` times each pair's is added to its other item."""
    if c == p.parking[0]:  # Or parking a bundle from each cluster would take time in the square of k.
        return 0
    if t.is_given_up[w, c]:
        return 0
    columns, limit, shells = range(t.first_column[w], t.end_column[w]), t.limit[w], t.shells
    innermost = max(0, int(_SHELLS - _depth(t, w, i, c)))
    excess, compared, shell = t.is_too_wide[w, i], 0, shells.outermost[w, c]
    while shell >= innermost and excess <= enough:
        other = shells.head[w, c, shell]
        while other >= 0 and excess <= enough:
            square = 0.0 if len(columns) else t.given[i, other] ** 2
            for j in columns:
                gap = max(t.high[i, j] - t.low[other, j], t.high[other, j] - t.low[i, j])
                square += gap * gap
            if square > limit * limit and len(t.rows) and len(columns):
                square = _farthest_rows(t, p, w, i, other)
            if square > limit * limit:
                part = 1 + int(4 * _UNIT * min(math.sqrt(square) / (limit + 1e-300) - 1, 4.0))
                excess += part
                t.item_excess[w, other] += sign * part
            other, compared = shells.successor[w, other], compared + 1
        shell -= 1
    p.work[0] += 15 + compared * (4 + 0.3 * len(columns))
    return excess


@inline
def violation(t: Diameters, p: Partition, entry: int, c: int, i: int, sign: int, enough: float) -> float:
    w, is_hard = t.bound[entry], t.is_hard[entry]
    excess = t.excess[w, c]
    if sign > 0:
        most = _UNIT * enough if is_hard else 0.0 if p.is_exact[0] else enough * enough
        excess += _excess_with(t, p, w, i, c, 0, most)
    elif sign < 0 and not t.is_given_up[w, c]:
        excess -= t.item_excess[w, i]
    if not excess:
        return 0.0
    return excess / _UNIT + HARD_STEP if is_hard else 1.0 if p.is_exact[0] else math.sqrt(excess)


@inline
def _enter(t: Diameters, w: int, i: int, c: int) -> None:
    shells = t.shells
    shell = shells.shell[w, i] = min(_SHELLS - 1, int(_depth(t, w, i, c)))
    shells.outermost[w, c] = max(shells.outermost[w, c], shell)
    first = shells.head[w, c, shell]
    shells.predecessor[w, i], shells.successor[w, i], shells.head[w, c, shell] = -1, first, i
    if first >= 0:
        shells.predecessor[w, first] = i


@inline
def _join(t: Diameters, p: Partition, w: int, i: int, c: int) -> None:
    t.item_excess[w, i] = _excess_with(t, p, w, i, c, 1, math.inf)
    t.excess[w, c] += t.item_excess[w, i]
    _enter(t, w, i, c)


@inline
def apply(t: Diameters, p: Partition, i: int, a: int, b: int) -> None:
    shells = t.shells
    shells.moves[0] += 1
    for w in range(len(t.limit)):
        before, after = shells.predecessor[w, i], shells.successor[w, i]
        if before >= 0:
            shells.successor[w, before] = after
        else:
            shells.head[w, a, shells.shell[w, i]] = after
        if after >= 0:
            shells.predecessor[w, after] = before
        if t.item_excess[w, i]:
            t.excess[w, a] -= _excess_with(t, p, w, i, a, -1, math.inf)
        _join(t, p, w, i, b)


@inline
def _empty_shells(t: Diameters, p: Partition) -> None:
    """And anchor each cluster in its middle: that of its bounding box in few columns, and otherwise its mean."""
    shells, (k, columns) = t.shells, t.shells.anchor.shape
    shells.moves[0] = 0
    for c in range(k):
        for j in range(columns):
            shells.anchor[c, j], shells.low[c, j], shells.high[c, j] = 0.0, math.inf, -math.inf
        for w in range(len(t.limit)):
            shells.outermost[w, c] = -1
            for shell in range(_SHELLS):
                shells.head[w, c, shell] = -1
    for i in range(len(p.labels)):
        c = p.labels[i]
        for j in range(columns):
            low = shells.low[c, j] = min(shells.low[c, j], t.low[i, j])
            high = shells.high[c, j] = max(shells.high[c, j], t.high[i, j])
            if columns <= _BOX_COLUMNS + 1:
                shells.anchor[c, j] = (low + high) / 2
            else:
                shells.anchor[c, j] += (t.low[i, j] + t.high[i, j]) / (2 * p.sizes[c])
    p.work[0] += len(p.labels) * len(t.limit) * (10 + 3 * columns)


@inline
def recompute(t: Diameters, p: Partition, first: int, most_work: float) -> int:
    """This can take quadratic time, so it works from item `first` until `most_work`, and returns where it got to."""
    if first == 0:
        _empty_shells(t, p)
        for w in range(len(t.limit)):
            for c in range(len(p.sizes)):
                t.excess[w, c], t.is_given_up[w, c] = 0, False
    for i in range(first, len(p.labels)):
        c = p.labels[i]
        for w in range(len(t.limit)):
            _join(t, p, w, i, c)
            t.is_given_up[w, c] = t.excess[w, c] > t.most_excess[w]
        if p.work[0] > most_work:
            return i + 1
    return len(p.labels)


@inline
def update(t: Diameters, p: Partition) -> None:
    """Set the anchors again once many items have moved: shells about a point that a cluster has left prune little."""
    if 2 * t.shells.moves[0] < len(p.labels):
        return
    _empty_shells(t, p)
    for i in range(len(p.labels)):
        for w in range(len(t.limit)):
            _enter(t, w, i, p.labels[i])
