"""Bounds on a cluster's number of different values, as conditions of formulas.

That number is flat until a value's last row leaves. So over an upper bound m the search steers by a surrogate: the rows
outside the cluster's m commonest values. If `depth[j]` values have more than j rows in the cluster (the conjugate
partition), that is the sum of `max(depth[j] - m, 0)`, so a row is counted in constant time and nothing is sorted.
A value's first rows count more than its later ones, so that a value which is outside everywhere gathers in one cluster.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from knowclust.backends.search.layout import Layout, Profile
from knowclust.backends.search.partition import Partition
from knowclust.compiler.terms.distinct import Distinct
from knowclust.support.arrays import Floats, Ints, Sets, Sparse, alike, offsets
from knowclust.support.jit import inline, kernel

MUTABLE = ("held", "depth", "outside")


class Counts(NamedTuple):
    """Entries with the same column and upper bound share a *counter*. The values of all counters are numbered together."""

    low: Floats  # For each entry, as in `Bounds`.
    target: Floats
    step: Floats
    weight: Floats
    counter: Ints
    high: Floats  # For each counter; and about how many rows a cluster has of one value.
    typical: Floats
    depth: Ints  # By counter, cluster and j. It ends at a few times the mean size of a cluster.
    outside: Floats  # By counter and cluster: the surrogate.
    # For each value: its counter; and its line of `held`, or -1 if it is counted from its members when needed.
    counter_of: Ints
    line: Ints
    held: Ints  # The rows of a value in each cluster. The last line is scratch space.
    member_starts: Ints  # For each value, its items and how many rows of it each has.
    member: Ints
    member_rows: Ints
    starts: Ints  # For each item, its values and how many rows of each it has.
    value: Ints
    rows: Ints


def profile(term: Distinct, layout: Layout) -> Profile:
    return Profile(np.full(len(term), layout.row_count), term.bounds.low > 0, np.ones(len(term)))


def row_classes(term: Distinct) -> Iterator[Ints]:
    """Under an upper bound no node may mix values. One set for each bit of a value's number tells them all apart."""
    for values in dict.fromkeys(term.values[np.isfinite(term.bounds.high)]):
        numbers = values.rows.owners + 1
        for bit in range(len(values.rows).bit_length()):
            yield values.rows.members[numbers >> bit & 1 > 0]


def build(term: Distinct, layout: Layout) -> Counts:
    bounds, k = term.bounds, layout.k
    counters, counter = list(alike(term.values, bounds.high)), np.zeros(len(term), np.int64)
    for place, (_, entries) in enumerate(counters):
        counter[entries] = place
    columns = [values.rows for (values, _), _ in counters]
    sets = Sets.join(columns)
    rows = Sparse(sets.starts, sets.members, np.ones(len(sets.members)))
    members, lists, is_kept = (
        rows.renamed(layout.items.of_row),
        layout.by_item(rows),
        layout.is_large(rows.sizes),
    )
    deepest = min(rows.sizes.max(initial=1), 4 * layout.row_count // k)
    return Counts(
        *(bounds.low, bounds.target, bounds.step, term.weight, counter),
        high=np.array([high for (_, high), _ in counters]),
        typical=np.array([max(len(column.members) / max(len(column), 1) / k, 1.0) for column in columns]),
        depth=np.zeros((len(counters), k, deepest), np.int64),
        outside=np.zeros((len(counters), k)),
        counter_of=np.repeat(np.arange(len(counters)), [len(column) for column in columns]),
        line=np.where(is_kept, offsets(is_kept)[:-1], -1),
        held=np.zeros((is_kept.sum() + 1, k), np.int64),
        member_starts=members.starts,
        member=members.members,
        member_rows=members.values.astype(np.int64),
        starts=lists.starts,
        value=lists.members,
        rows=lists.values.astype(np.int64),
    )


@inline
def _stack(t: Counts, counter: int, c: int, base: int, rows: int, sign: int) -> None:
    """A value's rows in cluster c go from `base` to `base + rows` (1), or back (-1)."""
    depth, high, change = t.depth[counter, c], t.high[counter], 0.0
    for j in range(base, min(base + rows, len(depth))):
        change += 0.5 + 1 / (j + 2) if depth[j] + (sign > 0) > high else 0.0
        depth[j] += sign
    t.outside[counter, c] += sign * change


@kernel
def _count(t: Counts, p: Partition, counter: int, c: int, i: int, sign: int) -> None:
    """Add item i to a counter of cluster c (1), or take it out (-1), wherever the labels have it."""
    for e in range(t.starts[i], t.starts[i + 1]):
        value, others = t.value[e], 0
        if t.counter_of[value] != counter:
            continue
        if t.line[value] >= 0:
            others = t.held[t.line[value], c] - t.rows[e] * (p.labels[i] == c)
        else:
            for m in range(t.member_starts[value], t.member_starts[value + 1]):
                others += t.member_rows[m] * (t.member[m] != i and p.labels[t.member[m]] == c)
            p.work[0] += t.member_starts[value + 1] - t.member_starts[value]
        _stack(t, counter, c, others, t.rows[e], sign)
        p.work[0] += 8 + 0.5 * t.rows[e]


@inline
def violation(t: Counts, p: Partition, entry: int, c: int, i: int, sign: int) -> float:
    counter = t.counter[entry]
    if sign:
        _count(t, p, counter, c, i, sign)
    count, outside = t.depth[counter, c, 0], t.outside[counter, c]
    if sign:
        _count(t, p, counter, c, i, -sign)
    if t.low[entry] <= count <= t.high[counter]:
        return 0.0
    if t.weight[entry] == math.inf:
        return max(t.low[entry] - count, count - t.high[counter], outside)
    true = abs(count - t.target[entry]) + t.step[entry]
    # A value costs the same however many rows it has, so the surrogate is scaled to about that cost.
    is_surrogate = count > t.high[counter] and not p.is_exact[0]
    return math.sqrt(true * max(outside, 1.0) / t.typical[counter]) if is_surrogate else true


@inline
def apply(t: Counts, p: Partition, i: int, a: int, b: int) -> None:
    for e in range(t.starts[i], t.starts[i + 1]):
        if t.line[t.value[e]] >= 0:
            t.held[t.line[t.value[e]], a] -= t.rows[e]
            t.held[t.line[t.value[e]], b] += t.rows[e]
    for counter in range(len(t.high)):
        _count(t, p, counter, a, i, -1)
        _count(t, p, counter, b, i, 1)


@inline
def recompute(t: Counts, p: Partition) -> None:
    t.depth.fill(0)
    t.outside.fill(0)
    t.held.fill(0)
    for value in range(len(t.line)):
        held, members = t.held[t.line[value]], range(t.member_starts[value], t.member_starts[value + 1])
        for m in members:
            c = p.labels[t.member[m]]
            _stack(t, t.counter_of[value], c, held[c], t.member_rows[m], 1)
            held[c] += t.member_rows[m]
        for m in members:
            t.held[-1, p.labels[t.member[m]]] = 0
    p.work[0] += t.depth.size + 10 * len(t.member)
