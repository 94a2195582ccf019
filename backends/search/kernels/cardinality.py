"""Cardinality constraints over pairs: at least `bound` of some must-links and cannot-links hold, or the violation is 1.

A flat clause is one, and so is each row's part of a rule on neighbours or of a soft separation. As in a local search
for SAT, each constraint keeps its count of true literals, and each item has an occurrence list.
"""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from knowclust.backends.search import partition
from knowclust.backends.search.activity import Activity, wake
from knowclust.backends.search.layout import Layout, transposed
from knowclust.backends.search.partition import BARRED, Deltas, Partition, draw, is_shared
from knowclust.backends.search.schedule import Iteration
from knowclust.backends.search.weights import Totals, Weights, counted, leak_pair_weights, raise_pair_weight
from knowclust.compiler.terms.clauses import Clauses, Pairs
from knowclust.compiler.terms.neighbourhoods import Nearest, Neighbourhoods, SoftSeparation
from knowclust.support.arrays import Bools, Columns, Floats, Ints, Sets, no_floats, no_ints, offsets
from knowclust.support.jit import inline

MUTABLE = ("true_count",)


class Cardinality(NamedTuple):
    bound: Ints
    true_count: Ints
    weights: Weights
    exempt: Ints  # For each constraint: the item that need not meet it while alone in its cluster, or -1.
    member_starts: Ints  # For each constraint, the items of its pairs.
    member: Ints
    starts: Ints  # For each item, its literals in order of constraint.
    constraint: Ints
    other: Ints
    sign: Ints  # 1 for a must-link, and -1 for a cannot-link.
    exemption_starts: Ints  # For each item, the constraints that exempt it. No entries if none has any.
    exemption: Ints
    is_singleton: Bools  # Whether it can meet a hard constraint only by its exemption.


@dataclass(frozen=True, eq=False)
class _Constraints(Columns):
    """Over rows. Their pairs are kept beside them, end to end."""

    size: Ints = field(default_factory=no_ints)
    bound: Ints = field(default_factory=no_ints)
    weight: Floats = field(default_factory=no_floats)
    exempt: Ints = field(default_factory=no_ints)


def build(flat: Clauses, nearest: Nearest, separation: SoftSeparation, layout: Layout) -> Cardinality:
    owners, leaves = flat.formulas.leaves
    ones = np.ones(len(flat), np.int64)
    parts = [(_Constraints(np.bincount(owners), ones, flat.weight, -ones), flat.pairs.take(leaves))]
    parts += [_of_radius(term, entry, layout) for term in (nearest, separation) for entry in range(len(term))]
    rules, pairs = _contracted(
        _Constraints.join([c for c, _ in parts]), Pairs.join([p for _, p in parts]), layout
    )

    count, ends = len(layout.items), np.column_stack([pairs.a, pairs.b]).ravel()
    literals = transposed(Sets(np.arange(0, len(ends) + 1, 2), ends), count)
    layout.degree += literals.sizes
    exemptions = Sets.grouping(rules.exempt, count if rules.exempt.max(initial=-1) >= 0 else 0)
    is_singleton = np.zeros(count, np.bool_)
    is_singleton[rules.exempt[(rules.exempt >= 0) & (rules.size == 0) & np.isinf(rules.weight)]] = True
    layout.singletons = np.flatnonzero(is_singleton)
    return Cardinality(
        bound=rules.bound,
        true_count=np.zeros(len(rules), np.int64),
        weights=Weights.of(rules.weight, layout.items.penalty),
        exempt=rules.exempt,
        member_starts=2 * offsets(rules.size),
        member=ends,
        starts=literals.starts,
        constraint=np.repeat(np.arange(len(rules)), rules.size)[literals.members],
        other=(pairs.a + pairs.b)[literals.members] - literals.owners,
        sign=np.where(pairs.same, 1, -1)[literals.members],
        exemption_starts=exemptions.starts,
        exemption=exemptions.members,
        is_singleton=is_singleton,
    )


def _of_radius(term: Neighbourhoods, entry: int, layout: Layout) -> tuple[_Constraints, Pairs]:
    """A constraint for each row, over the rows within the radius: all where that is cheap, else the nearest few."""
    n, tuning, is_nearest = layout.row_count, layout.tuning, isinstance(term, Nearest)
    metric, radius = term.metric[entry], term.radius[entry]
    rows = layout.watched_rows if is_nearest and layout.watched_rows is not None else np.arange(n)
    if n <= tuning.all_pairs_rows or not len(rows):
        others = np.broadcast_to(np.arange(n), (len(rows), n))
    else:
        most = tuning.neighbours if is_nearest else max(4, tuning.near_pairs // n)
        others = metric.some_nearest(rows, min(most, n - 1), layout.expired)
    is_near = (metric.between(rows[:, None], others) <= radius) & (others != rows[:, None])
    layout.is_approximate |= len(rows) < n or (others.shape[1] < n - 1 and bool(is_near.all(axis=1).any()))
    size, weight = is_near.sum(axis=1), np.full(len(rows), term.weight[entry])
    pairs = Pairs(np.repeat(rows, size), others[is_near], np.ones(size.sum(), np.bool_))
    bound, exempt = (np.ones_like(size), rows) if is_nearest else (size, np.full(n, -1))
    return _Constraints(size, bound, weight, exempt), pairs


def _contracted(rules: _Constraints, pairs: Pairs, layout: Layout) -> tuple[_Constraints, Pairs]:
    """Pairs inside an item are decided, and the constraints that they meet are dropped."""
    of_row, owners = layout.items.of_row, np.repeat(np.arange(len(rules)), rules.size)
    pairs = replace(pairs, a=of_row[pairs.a], b=of_row[pairs.b])
    inside = pairs.a == pairs.b
    bound = rules.bound - np.bincount(owners[inside & pairs.same], minlength=len(rules))
    size = rules.size - np.bincount(owners[inside], minlength=len(rules))
    exempt = np.where(
        (rules.exempt >= 0) & (layout.items.sizes[of_row[rules.exempt]] == 1), of_row[rules.exempt], -1
    )
    is_open = bound > 0
    return _Constraints(size, bound, rules.weight, exempt).take(is_open), pairs.take(
        is_open[owners] & ~inside
    )


@inline
def propose(t: Cardinality, p: Partition, i: int, out: Deltas, count: int) -> int:
    for e in range(t.starts[i], t.starts[i + 1]):
        if t.sign[e] > 0:
            count = partition.propose(out, count, p.labels[t.other[e]])
    p.work[0] += 2 * (t.starts[i + 1] - t.starts[i])
    return count


@inline
def _exemption_weight(t: Cardinality, i: int) -> float:
    weight = 0.0
    for e in range(t.exemption_starts[i], t.exemption_starts[i + 1]):
        weight += t.weights.current[t.exemption[e]]
    return weight


@inline
def add_deltas(t: Cardinality, p: Partition, i: int, clusters: Ints, out: Deltas) -> float:
    a, first, last = p.labels[i], t.starts[i], t.starts[i + 1]
    gained = out.scratch  # How many more literals are true with the item in each cluster than in none.
    hard_leaving = soft_leaving = 0.0
    p.work[0] += 5 + 8 * (last - first)
    while first < last:
        rule, end = t.constraint[first], first
        while end < last and t.constraint[end] == rule:
            gained[p.labels[t.other[end]]] += t.sign[end] * (p.labels[t.other[end]] != p.outside)
            end += 1
        lacking = t.bound[rule] - t.true_count[rule] + gained[a]
        weight, is_hard = t.weights.current[rule], t.weights.price[rule] == math.inf
        elsewhere = weight if lacking > 0 else 0.0
        leaving = elsewhere - (weight if lacking > gained[a] else 0.0)
        hard_leaving += leaving if is_hard else 0.0
        soft_leaving += 0.0 if is_hard else leaving
        deltas = out.penalty if is_hard else out.objective
        for e in range(first, end):
            c = p.labels[t.other[e]]
            deltas[c] += (weight if lacking > gained[c] else 0.0) - elsewhere
            gained[c] = 0.0
        first = end
    for c in clusters:
        out.objective[c] += soft_leaving
    if len(t.exemption):
        for c in clusters:
            if p.sizes[c] == 1:
                out.penalty[c] += _exemption_weight(t, p.head[c])
                # For joining a forced singleton, a mere penalty would be paid once, and never undone.
                out.objective[c] += BARRED if t.is_singleton[p.head[c]] and not p.is_exact[0] else 0.0
        if p.sizes[a] == 2:
            hard_leaving -= _exemption_weight(t, p.successor[i] if p.head[a] == i else p.head[a])
    return hard_leaving


@inline
def apply(t: Cardinality, p: Partition, i: int, a: int, b: int) -> None:
    for e in range(t.starts[i], t.starts[i + 1]):
        c = p.labels[t.other[e]]
        t.true_count[t.constraint[e]] += t.sign[e] * (int(is_shared(p, c, b)) - int(is_shared(p, c, a)))
    p.work[0] += 3 * (t.starts[i + 1] - t.starts[i])


@inline
def _is_violated(t: Cardinality, p: Partition, rule: int) -> bool:
    return t.true_count[rule] < t.bound[rule] and (
        t.exempt[rule] < 0 or p.sizes[p.labels[t.exempt[rule]]] > 1
    )


@inline
def conflict(t: Cardinality, p: Partition, i: int, least_weight: float) -> int:
    """Of the false literals that would help, one at random."""
    found, choices = -1, 0
    for e in range(t.starts[i], t.starts[i + 1]):
        rule, j = t.constraint[e], t.other[e]
        if _is_violated(t, p, rule) and t.weights.price[rule] > least_weight and not p.locked[j]:
            is_false = is_shared(p, p.labels[j], p.labels[i]) != (t.sign[e] > 0)
            choices += is_false
            found = j if is_false and draw(p) % choices == 0 else found
    p.work[0] += 3 * (t.starts[i + 1] - t.starts[i])
    return found


@inline
def notify(t: Cardinality, active: Activity, i: int) -> None:
    for e in range(t.starts[i], t.starts[i + 1]):
        wake(active, t.other[e])


@inline
def recompute(t: Cardinality, p: Partition) -> None:
    for rule in range(len(t.bound)):
        t.true_count[rule] = 0
    for i in range(len(p.labels)):
        for e in range(t.starts[i], t.starts[i + 1]):
            if t.other[e] < i:
                t.true_count[t.constraint[e]] += is_shared(p, p.labels[t.other[e]], p.labels[i]) == (
                    t.sign[e] > 0
                )
    p.work[0] += 2 * len(t.other)


@inline
def update(t: Cardinality, p: Partition, active: Activity, step: Iteration, totals: Totals) -> Totals:
    leak_pair_weights(t.weights, step)
    for rule in range(len(t.bound)):
        if _is_violated(t, p, rule):
            if raise_pair_weight(t.weights, rule, step, 1.0):
                for e in range(t.member_starts[rule], t.member_starts[rule + 1]):
                    wake(active, t.member[e])
            totals = counted(totals, t.weights, rule, 1.0)
    p.work[0] += 3 * len(t.bound)
    return totals
