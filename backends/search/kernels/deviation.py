"""Bounds on a cluster's standard deviation as conditions of formulas, from running sums of cells and their squares."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from knowclust.backends.search.layout import Layout, Profile
from knowclust.backends.search.partition import Partition
from knowclust.backends.search.weights import HARD_STEP
from knowclust.compiler.terms.deviation import Deviation
from knowclust.support.arrays import Floats, Ints
from knowclust.support.jit import inline

MUTABLE = ("size", "anchor", "first", "second")
_NOISE = 1e-14  # A variance below this share of the mean square is only rounding.


class Deviations(NamedTuple):
    low: Floats  # For each entry, as in `Bounds`.
    high: Floats
    target: Floats
    unit: Floats
    step: Floats
    weight: Floats
    column: Ints
    rows: Floats  # For each item; and by item and column, as in `Moments`.
    mean: Floats
    squares: Floats
    size: Floats  # For each cluster, in rows.
    anchor: Floats  # By cluster and column: a value near its cells, so that the sums lose no digits;
    first: Floats  # the sum of the cells' differences from that,
    second: Floats  # and of their squares.


def profile(term: Deviation, layout: Layout) -> Profile:
    return Profile(np.full(len(term), layout.row_count), np.ones(len(term), np.bool_), np.ones(len(term)))


def row_classes(term: Deviation) -> Iterator[Ints]:
    """A deviation can be adjusted only if the rows in each tail are in other nodes than those in the middle."""
    for moments in dict.fromkeys(term.moments):
        middle, spread = moments.mean.mean(), moments.overall_deviation
        yield from (np.flatnonzero(moments.mean > middle + side * spread) for side in (-1, 1))


def build(term: Deviation, layout: Layout) -> Deviations:
    bounds, over_items, count = term.bounds, layout.contracted(term).moments, len(layout.items)
    columns = {moments: place for place, moments in enumerate(dict.fromkeys(over_items))}
    return Deviations(
        *(bounds.low, bounds.high, bounds.target, bounds.unit, bounds.step, term.weight),
        np.array([columns[moments] for moments in over_items], np.int64),
        over_items[0].count if columns else np.zeros(count),
        np.array([moments.mean for moments in columns]).reshape(len(columns), count).T,
        np.array([moments.squares for moments in columns]).reshape(len(columns), count).T,
        np.zeros(layout.k),
        *np.zeros((3, layout.k, len(columns))),
    )


@inline
def violation(t: Deviations, p: Partition, entry: int, c: int, i: int, sign: int) -> float:
    j, rows = t.column[entry], sign * t.rows[i]
    size, offset = t.size[c] + rows, t.mean[i, j] - t.anchor[c, j]
    p.work[0] += 6
    if size < 0.5:
        return 0.0
    first, second = (
        t.first[c, j] + rows * offset,
        t.second[c, j] + sign * t.squares[i, j] + rows * offset * offset,
    )
    squares = second - first * first / size
    value = math.sqrt(squares / size) if squares > _NOISE * max(second, t.second[c, j], 0.0) else 0.0
    if t.low[entry] <= value <= t.high[entry]:
        return 0.0
    step = HARD_STEP if t.weight[entry] == math.inf else t.step[entry]
    return abs(value - t.target[entry]) * size * t.unit[entry] + step


@inline
def _add(t: Deviations, i: int, c: int, sign: int) -> None:
    is_first = t.size[c] < 0.5
    t.size[c] += sign * t.rows[i]
    for j in range(t.mean.shape[1]):
        if is_first:
            t.anchor[c, j], t.first[c, j], t.second[c, j] = t.mean[i, j], 0.0, 0.0
        offset = t.mean[i, j] - t.anchor[c, j]
        t.first[c, j] += sign * t.rows[i] * offset
        t.second[c, j] += sign * (t.squares[i, j] + t.rows[i] * offset * offset)


@inline
def apply(t: Deviations, p: Partition, i: int, a: int, b: int) -> None:
    _add(t, i, a, -1)
    _add(t, i, b, 1)
    p.work[0] += 4 * t.mean.shape[1]


@inline
def recompute(t: Deviations, p: Partition) -> None:
    for c in range(len(t.size)):
        t.size[c] = 0.0
    for i in range(len(p.labels)):
        _add(t, i, p.labels[i], 1)
    p.work[0] += 2 * t.mean.size
