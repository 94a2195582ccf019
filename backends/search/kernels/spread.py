"""Bounds on how many clusters hold rows of a set.

That number is flat until a cluster's last such row leaves. So the search steers by a surrogate, which is 0 in the same
places: the number of rows outside the fullest clusters that the bound allows.
"""

import math
from typing import NamedTuple

import numpy as np

from knowclust.backends.search import partition
from knowclust.backends.search.layout import Layout
from knowclust.backends.search.partition import Deltas, Partition
from knowclust.backends.search.schedule import Iteration
from knowclust.backends.search.weights import Totals, Weights, adapt_cluster_weight, counted
from knowclust.compiler.terms.spread import Spread
from knowclust.support.arrays import Floats, Ints, Sparse, offsets
from knowclust.support.jit import inline

MUTABLE = ("used", "cluster", "held")


class Spreads(NamedTuple):
    starts: Ints  # For each item, its sets, and how many rows of each it has.
    entry: Ints
    rows: Floats
    most: Ints
    target: Floats
    weights: Weights
    first: Ints  # For each set, from `first`: the `used` clusters that hold its rows, the fullest first.
    used: Ints
    cluster: Ints
    held: Floats


def build(term: Spread, layout: Layout) -> Spreads:
    lists = layout.by_item(Sparse(term.rows.starts, term.rows.members, np.ones(len(term.rows.members))))
    layout.is_volatile |= lists.sizes > 0
    first, weights = (
        offsets(np.minimum(term.rows.sizes, layout.k)),
        Weights.of(term.weight, layout.items.penalty),
    )
    tables = np.zeros(len(term), np.int64), np.zeros(first[-1], np.int64), np.zeros(first[-1])
    return Spreads(lists.starts, lists.members, lists.values, term.most, term.target, weights, first, *tables)


@inline
def _places(t: Spreads, entry: int) -> range:
    return range(t.first[entry], t.first[entry] + t.used[entry])


@inline
def _add(t: Spreads, entry: int, c: int, rows: float) -> None:
    """Change cluster c's count, and keep the order by a step of insertion sort."""
    first = at = t.first[entry]
    end = first + t.used[entry]
    while at < end and t.cluster[at] != c:
        at += 1
    count = rows + (t.held[at] if at < end else 0.0)
    t.used[entry] += int(at == end) - int(count == 0)
    while at > first and t.held[at - 1] < count:
        t.cluster[at], t.held[at], at = t.cluster[at - 1], t.held[at - 1], at - 1
    while at + 1 < end and t.held[at + 1] > count:
        t.cluster[at], t.held[at], at = t.cluster[at + 1], t.held[at + 1], at + 1
    t.cluster[at], t.held[at] = c, count


@inline
def _true_violation(t: Spreads, entry: int, used: int) -> float:
    return used - t.target[entry] if used > t.most[entry] else 0.0


@inline
def _is_surrogate(t: Spreads, p: Partition, entry: int) -> bool:
    return t.weights.price[entry] == math.inf or not p.is_exact[0]


@inline
def propose(t: Spreads, i: int, out: Deltas, count: int) -> int:
    for entry in t.entry[t.starts[i] : t.starts[i + 1]]:
        for at in _places(t, entry):
            count = partition.propose(out, count, t.cluster[at])
    return count


@inline
def add_deltas(t: Spreads, p: Partition, i: int, clusters: Ints, out: Deltas) -> float:
    a, leaving, held = p.labels[i], 0.0, out.scratch
    for e in range(t.starts[i], t.starts[i + 1]):
        entry, rows = t.entry[e], t.rows[e]
        _add(t, entry, a, -rows)
        used, most, weight = t.used[entry], t.most[entry], t.weights.current[entry]
        for at in _places(t, entry):
            held[t.cluster[at]] = t.held[at]
        if used >= most > 0 and _is_surrogate(t, p, entry):
            cutoff = t.held[t.first[entry] + most - 1]
            for c in clusters:
                out.penalty[c] += weight * min(rows, max(cutoff - held[c], 0.0))
            leaving -= weight * min(rows, max(cutoff - held[a], 0.0))
        elif not _is_surrogate(t, p, entry):
            opening = weight * (_true_violation(t, entry, used + 1) - _true_violation(t, entry, used))
            for c in clusters:
                out.penalty[c] += 0.0 if held[c] else opening
            leaving -= 0.0 if held[a] else opening
        for at in _places(t, entry):
            held[t.cluster[at]] = 0.0
        _add(t, entry, a, rows)
        p.work[0] += 25 + 3 * used + len(clusters)
    return leaving


@inline
def apply(t: Spreads, p: Partition, i: int, a: int, b: int) -> None:
    for e in range(t.starts[i], t.starts[i + 1]):
        _add(t, t.entry[e], a, -t.rows[e])
        _add(t, t.entry[e], b, t.rows[e])
        p.work[0] += 15 + t.used[t.entry[e]]


@inline
def recompute(t: Spreads, p: Partition) -> None:
    for entry in range(len(t.used)):
        t.used[entry] = 0
    for i in range(len(p.labels)):
        for e in range(t.starts[i], t.starts[i + 1]):
            _add(t, t.entry[e], p.labels[i], t.rows[e])
    p.work[0] += 10 * len(t.entry)


@inline
def update(t: Spreads, p: Partition, step: Iteration, totals: Totals) -> Totals:
    for entry in range(len(t.used)):
        violation = _true_violation(t, entry, t.used[entry])
        if _is_surrogate(t, p, entry):
            violation = 0.0
            for at in range(t.first[entry] + max(t.most[entry], 0), t.first[entry] + t.used[entry]):
                violation += t.held[at]
        adapt_cluster_weight(t.weights, entry, violation, step)
        totals = counted(totals, t.weights, entry, violation)
    p.work[0] += 8 * len(t.used)
    return totals
