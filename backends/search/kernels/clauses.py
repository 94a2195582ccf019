"""Clauses with an `and` inside an `or`, which are evaluated afresh each time. Flat ones are cardinality constraints."""

import math
from typing import NamedTuple

from knowclust.backends.search import partition
from knowclust.backends.search.layout import Layout, transposed
from knowclust.backends.search.partition import Deltas, Partition
from knowclust.backends.search.schedule import Iteration
from knowclust.backends.search.trees import Trees, fold, neutral
from knowclust.backends.search.weights import Totals, Weights, counted, leak_pair_weights, raise_pair_weight
from knowclust.compiler.terms.clauses import Clauses
from knowclust.support.arrays import Bools, Ints
from knowclust.support.jit import inline

MUTABLE = ("partial",)


class NestedClauses(NamedTuple):
    trees: Trees
    a: Ints
    b: Ints
    same: Bools
    starts: Ints  # For each item, its clauses.
    clause: Ints
    weights: Weights


def build(term: Clauses, layout: Layout) -> NestedClauses:
    term = layout.contracted(term)
    pairs, lists = term.pairs, transposed(term.scope, len(layout.items))
    layout.degree += lists.sizes
    layout.is_volatile |= lists.sizes > 0
    weights = Weights.of(term.weight, layout.items.penalty)
    return NestedClauses(
        Trees.of(term.formulas), pairs.a, pairs.b, pairs.same, lists.starts, lists.members, weights
    )


@inline
def _violation(t: NestedClauses, p: Partition, f: int, i: int, c: int) -> float:
    """Were item i in cluster c."""
    first, end = t.trees.starts[f], t.trees.starts[f + 1]
    for at in range(first, end):
        pair = t.trees.node[at]
        violation = neutral(pair)
        if pair >= 0:
            a, b = t.a[pair], t.b[pair]
            is_together = a == b or partition.is_shared(
                p, c if a == i else p.labels[a], c if b == i else p.labels[b]
            )
            violation = 0.0 if is_together == t.same[pair] else 1.0
        t.trees.partial[at - first] = violation
    p.work[0] += 5 * (end - first)
    return fold(t.trees, f)


@inline
def _partner(t: NestedClauses, at: int, i: int) -> int:
    """The item that node `at` pairs item i with; i itself if there is none."""
    pair = t.trees.node[at]
    return t.a[pair] + t.b[pair] - i if pair >= 0 and (t.a[pair] == i or t.b[pair] == i) else i


@inline
def propose(t: NestedClauses, p: Partition, i: int, out: Deltas, count: int) -> int:
    for f in t.clause[t.starts[i] : t.starts[i + 1]]:
        for at in range(t.trees.starts[f], t.trees.starts[f + 1]):
            count = partition.propose(out, count, p.labels[_partner(t, at, i)])
    return count


@inline
def add_deltas(t: NestedClauses, p: Partition, i: int, clusters: Ints, out: Deltas) -> None:
    has_partner = out.scratch  # All other clusters are alike.
    for f in t.clause[t.starts[i] : t.starts[i + 1]]:
        deltas = out.penalty if t.weights.price[f] == math.inf else out.objective
        now, elsewhere = _violation(t, p, f, i, p.labels[i]), _violation(t, p, f, i, -1)
        nodes = range(t.trees.starts[f], t.trees.starts[f + 1])
        for at in nodes:
            has_partner[p.labels[_partner(t, at, i)]] = 1.0
        for c in clusters:
            deltas[c] += t.weights.current[f] * (
                (_violation(t, p, f, i, c) if has_partner[c] else elsewhere) - now
            )
        for at in nodes:
            has_partner[p.labels[_partner(t, at, i)]] = 0.0


@inline
def update(t: NestedClauses, p: Partition, step: Iteration, totals: Totals) -> Totals:
    leak_pair_weights(t.weights, step)
    for f in range(len(t.trees.starts) - 1):
        violation = _violation(t, p, f, -1, -1)
        if violation:
            raise_pair_weight(t.weights, f, step, 1.0)
            totals = counted(totals, t.weights, f, violation)
    return totals
