"""Linear constraints as conditions of formulas. Those that stand alone on many rows go to the Lagrangian instead."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from knowclust.backends.search.layout import Layout, Profile
from knowclust.backends.search.linear_constraints import support
from knowclust.backends.search.partition import Partition
from knowclust.backends.search.weights import HARD_STEP
from knowclust.compiler.terms.linear import SIZE, Linear
from knowclust.support.arrays import Floats, Ints, Sparse, distinct, offsets
from knowclust.support.jit import inline

MUTABLE = ("table",)


class Sums(NamedTuple):
    """A sum over many rows is kept up to date in `table`. One over few is added up from its members when needed."""

    low: Floats  # For each entry, as in `Bounds`.
    high: Floats
    target: Floats
    unit: Floats
    step: Floats
    weight: Floats
    factor_starts: Ints  # For each entry, its sums and their factors.
    factor_sum: Ints
    factor: Floats
    line: Ints  # For each sum: its line of `table`, or -1.
    table: Floats
    starts: Ints  # For each item, its lines and its coefficient in each.
    item_line: Ints
    item_coefficient: Floats
    member_starts: Ints  # For each sum that has no line, its items and their coefficients.
    member: Ints
    member_coefficient: Floats


def profile(term: Linear, layout: Layout) -> Profile:
    factors, coefficients = term.factors, term.coefficients
    is_signed = coefficients.totals(coefficients.values < 0) > 0
    can_fall = factors.totals(is_signed[factors.members] | (factors.values < 0)) > 0
    return Profile(support(term, layout.row_count), can_fall | (term.bounds.low > 0), np.ones(len(term)))


def row_classes(term: Linear) -> Iterator[Ints]:
    """Where a sum has to be made up, and not only kept down, large values are of another class than small ones."""
    factors, coefficients = term.factors, term.coefficients
    made_up = set(distinct(factors.take(np.flatnonzero((factors.sizes > 1) | (term.bounds.low > 0))).members))
    for line in np.argsort(-coefficients.sizes, kind="stable"):
        rows, values = coefficients[line], coefficients.values_of(line)
        if line != SIZE:
            yield rows
        if line in made_up and len(values) and values.min() < values.max():
            yield rows[values > values.mean()]


def build(term: Linear, layout: Layout) -> Sums:
    bounds, factors, sums = term.bounds, term.factors, term.coefficients
    is_used = np.bincount(factors.members, minlength=len(sums)) > 0  # Sum SIZE is there, though seldom used.
    is_kept = is_used & layout.is_large(sums.sizes)
    lists = layout.by_item(sums.take(np.flatnonzero(is_kept)))
    short: Sparse = sums.take(np.flatnonzero(is_used & ~is_kept))
    return Sums(
        *(bounds.low, bounds.high, bounds.target, bounds.unit, bounds.step, term.weight),
        *(factors.starts, factors.members, factors.values),
        line=np.where(is_kept, np.cumsum(is_kept) - 1, -1),
        table=np.zeros((int(is_kept.sum()), layout.k)),
        starts=lists.starts,
        item_line=lists.members,
        item_coefficient=lists.values,
        member_starts=offsets(np.where(is_used & ~is_kept, sums.sizes, 0)),
        member=layout.items.of_row[short.members],
        member_coefficient=short.values,
    )


@inline
def violation(t: Sums, p: Partition, entry: int, c: int, i: int, sign: int) -> float:
    value = 0.0
    for e in range(t.factor_starts[entry], t.factor_starts[entry + 1]):
        which = t.factor_sum[e]
        line, total = t.line[which], 0.0
        if line >= 0:
            total = t.table[line, c]
            for own in range(t.starts[i], t.starts[i + 1]):
                total += sign * t.item_coefficient[own] if t.item_line[own] == line else 0.0
        for m in range(t.member_starts[which], t.member_starts[which + 1]):
            is_inside = sign > 0 if sign and t.member[m] == i else p.labels[t.member[m]] == c
            total += t.member_coefficient[m] if is_inside else 0.0
        p.work[0] += 5 + t.member_starts[which + 1] - t.member_starts[which]
        value += t.factor[e] * total
    excess = max(value - t.high[entry], t.low[entry] - value)
    if excess <= 0:
        return 0.0
    if t.weight[entry] == math.inf:
        return excess * t.unit[entry] + HARD_STEP
    if t.unit[entry] == 0 and not p.is_exact[0]:  # Its true cost is flat, and would not steer the search.
        return math.sqrt(excess) * t.step[entry]
    return abs(value - t.target[entry]) * t.unit[entry] + t.step[entry]


@inline
def apply(t: Sums, i: int, a: int, b: int) -> None:
    for e in range(t.starts[i], t.starts[i + 1]):
        t.table[t.item_line[e], a] -= t.item_coefficient[e]
        t.table[t.item_line[e], b] += t.item_coefficient[e]


@inline
def recompute(t: Sums, p: Partition) -> None:
    for line in range(len(t.table)):
        for c in range(len(p.sizes)):
            t.table[line, c] = 0.0
    for i in range(len(p.labels)):
        for e in range(t.starts[i], t.starts[i + 1]):
            t.table[t.item_line[e], p.labels[i]] += t.item_coefficient[e]
    p.work[0] += 2 * len(t.item_line)
