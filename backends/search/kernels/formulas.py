"""And/or formulas about one cluster at a time, by constraint weighting. A condition that stands alone is one too.

It knows no kind of condition. It is handed `violation`, the function in `terms` that evaluates a formula by asking the
conditions' kernels, and the search's state `s` to pass on to that. Joining is priced lazily: `add_deltas` gives a
lower bound for many clusters, and `remaining_delta` the rest for one.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from knowclust.backends.search.activity import SHORTAGE, SURPLUS, Activity, wake_cluster
from knowclust.backends.search.layout import Layout, Profile
from knowclust.backends.search.partition import Deltas, Partition
from knowclust.backends.search.schedule import Iteration
from knowclust.backends.search.trees import Trees
from knowclust.backends.search.weights import Totals, Weights, adapt_cluster_weight, counted
from knowclust.compiler.model import formulas as forests
from knowclust.compiler.model.term import EACH, ClusterTerm
from knowclust.compiler.terms.disjunctions import Disjunctions
from knowclust.support.arrays import Bools, Floats, Ints, Sets, no_bools, no_floats, no_ints, offsets
from knowclust.support.jit import inline

MUTABLE = ("partial", "violation")
_LOCAL = -2  # In place of EACH, for a formula on so few rows that it has one weight, and keeps no violations.
_SHARED_GROWTH = 0.4

Evaluate = Callable[[Any, int, int, int, int, float], float]  # As `terms.formula_violation`.


class Formulas(NamedTuple):
    """A *constraint* is a formula in one cluster, or a local formula in all."""

    trees: Trees
    kind: Ints  # For each leaf: its place in the list of conditions, and its entry there.
    entry: Ints
    cluster: Ints  # For each formula.
    can_ease: Bools
    first: Ints  # Its first constraint.
    member_starts: Ints  # Its items, if it is local.
    member: Ints
    starts: Ints  # For each item, its formulas;
    formula: Ints
    common: Ints  # and those that concern every item, the dearest to evaluate last.
    weights: Weights  # For each constraint.
    softening: Floats
    violation: Floats


def joined(disjunctions: Sequence[Disjunctions], alone: Sequence[ClusterTerm]) -> Disjunctions:
    """All as one forest, in which each entry of a term that stands alone is a tree of one leaf."""
    leaves = [
        Disjunctions.of(forests.Formulas.of_leaves(term.weight, term.origin), [term], term.cluster)
        for term in alone
        if len(term)
    ]
    parts = [part for part in (*disjunctions, *leaves) if len(part)]
    return Disjunctions.join(parts) if parts[1:] else parts[0] if parts else Disjunctions()


@dataclass(frozen=True, eq=False)
class Forest:
    """Formulas, with what their conditions' kernel modules say of them."""

    term: Disjunctions
    kind: Ints  # For each leaf: its place in the list of conditions.
    profile: Profile  # Of each formula.

    @classmethod
    def of(
        cls, term: Disjunctions, conditions: Mapping[type[ClusterTerm], ModuleType], layout: Layout
    ) -> "Forest":
        parts = [Profile(no_ints(), no_bools(), no_floats())]
        parts += [conditions[type(part)].profile(part, layout) for part in term.conditions]
        kinds = [np.full(len(part), list(conditions).index(type(part))) for part in term.conditions]
        (owners, leaves), softest = term.formulas.leaves, np.ones(len(term))
        support, can_ease, softening = (np.concatenate(column)[leaves] for column in zip(*parts, strict=True))
        np.minimum.at(softest, owners, softening)
        profile = Profile(
            np.bincount(owners, support).astype(np.int64), np.bincount(owners, can_ease) > 0, softest
        )
        return cls(term, np.concatenate([no_ints(), *kinds]), profile)

    def __len__(self) -> int:
        return len(self.term)


def build(forest: Forest, layout: Layout) -> Formulas:
    term, kind, (support, can_ease, softening) = forest.term, forest.kind, forest.profile
    (owners, leaves), dearness = term.formulas.leaves, np.zeros(len(term), np.int64)
    np.maximum.at(dearness, owners, kind[leaves])
    is_common, common = support >= layout.row_count, np.flatnonzero(support >= layout.row_count)
    is_local = (term.cluster == EACH) & ~is_common & ~layout.is_large(support)

    rows, sizes = Sets() if is_common.all() else term.take(~is_common).scope, np.zeros(len(term), np.int64)
    assert rows is not None
    sizes[~is_common] = rows.sizes
    scopes = Sets(offsets(sizes), rows.members)
    lists, members = layout.by_item(scopes), layout.items.of_row[scopes.members]
    layout.is_volatile[members[np.repeat(layout.is_rare(sizes), sizes)]] = True
    constraints = np.where((term.cluster == EACH) & ~is_local, layout.k, 1)
    return Formulas(
        trees=Trees.of(term.formulas),
        kind=kind,
        entry=np.concatenate([no_ints(), *(np.arange(len(part)) for part in term.conditions)]),
        cluster=np.where(is_local, _LOCAL, term.cluster),
        can_ease=can_ease,
        first=offsets(constraints),
        member_starts=offsets(sizes * is_local),
        member=members[np.repeat(is_local, sizes)],
        starts=lists.starts,
        formula=lists.members,
        common=common[np.argsort(dearness[common], kind="stable")],
        weights=Weights.of(np.repeat(term.weight, constraints), layout.items.penalty),
        softening=np.repeat(softening, constraints),
        violation=np.zeros(constraints.sum()),
    )


@inline
def _count(t: Formulas, i: int) -> int:
    return t.starts[i + 1] - t.starts[i] + len(t.common)


@inline
def _formula(t: Formulas, i: int, place: int) -> int:
    """Item i's own formulas, and then the common ones."""
    beyond = t.starts[i] + place - t.starts[i + 1]
    return t.formula[t.starts[i] + place] if beyond < 0 else t.common[beyond]


@inline
def _constraint(t: Formulas, f: int, c: int) -> int:
    """Formula f's constraint in cluster c, or -1 if it is about another."""
    if t.cluster[f] == EACH:
        return t.first[f] + c
    return t.first[f] if t.cluster[f] == c or t.cluster[f] == _LOCAL else -1


@inline
def _current(t: Formulas, s: Any, violation: Evaluate, f: int, c: int) -> float:
    return violation(s, f, c, 0, 0, math.inf) if t.cluster[f] == _LOCAL else t.violation[_constraint(t, f, c)]


@inline
def add_deltas(
    t: Formulas, s: Any, violation: Evaluate, i: int, a: int, clusters: Ints, out: Deltas
) -> float:
    """Leaving is exact. For joining, it counts only the most that could be gained."""
    leaving = 0.0
    for place in range(_count(t, i)):
        f = _formula(t, i, place)
        own = _constraint(t, f, a)
        if own >= 0:
            now = _current(t, s, violation, f, a)
            if now > 0 or t.can_ease[f]:
                leaving += t.weights.current[own] * (violation(s, f, a, i, -1, math.inf) - now)
        if t.can_ease[f]:
            for c in clusters:
                there = _constraint(t, f, c)
                if there >= 0:
                    out.penalty[c] -= t.weights.current[there] * _current(t, s, violation, f, c)
    return leaving


@inline
def remaining_delta(t: Formulas, s: Any, violation: Evaluate, i: int, c: int, enough: float) -> float:
    """What `add_deltas` left out of the penalty on joining cluster c: never negative, and exact if under `enough`."""
    penalty = 0.0
    for place in range(_count(t, i)):
        f = _formula(t, i, place)
        there = _constraint(t, f, c)
        if there >= 0 and penalty < enough:
            weight, before = (
                t.weights.current[there],
                0.0 if t.can_ease[f] else _current(t, s, violation, f, c),
            )
            penalty += weight * (
                violation(s, f, c, i, 1, before + (enough - penalty) / (weight + 1e-300)) - before
            )
    return penalty


@inline
def apply(t: Formulas, s: Any, violation: Evaluate, i: int, a: int, b: int) -> None:
    """After the conditions have."""
    for place in range(_count(t, i)):
        f = _formula(t, i, place)
        for c in (a, b):
            there = _constraint(t, f, c)
            if t.cluster[f] != _LOCAL and there >= 0:
                t.violation[there] = violation(s, f, c, 0, 0, math.inf)


@inline
def recompute(t: Formulas, s: Any, violation: Evaluate) -> None:
    """After the conditions have."""
    for f in range(len(t.cluster)):
        for place in range(t.first[f + 1] - t.first[f] if t.cluster[f] != _LOCAL else 0):
            t.violation[t.first[f] + place] = violation(s, f, max(t.cluster[f], place), 0, 0, math.inf)


@inline
def _local_violation(
    t: Formulas, s: Any, violation: Evaluate, p: Partition, f: int, is_seen: Floats
) -> float:
    """Over all clusters. Those that hold none of the formula's rows are alike."""
    total, others, members = 0.0, len(p.sizes), t.member[t.member_starts[f] : t.member_starts[f + 1]]
    others -= p.outside >= 0
    for i in members:
        if not is_seen[p.labels[i]] and p.labels[i] != p.outside:
            total, others = total + violation(s, f, p.labels[i], 0, 0, math.inf), others - 1
            is_seen[p.labels[i]] = 1.0
    other = 0
    while is_seen[other]:  # A local formula has fewer rows than there are clusters.
        other += 1
    for i in members:
        is_seen[p.labels[i]] = 0.0
    return total + others * violation(s, f, other, 0, 0, math.inf)


@inline
def update(
    t: Formulas,
    s: Any,
    violation: Evaluate,
    p: Partition,
    active: Activity,
    step: Iteration,
    zeros: Floats,
    totals: Totals,
) -> Totals:
    for f in range(len(t.cluster)):
        constraints, is_violated = range(t.first[f], t.first[f + 1]), False
        if t.cluster[f] == _LOCAL:
            t.violation[t.first[f]] = _local_violation(t, s, violation, p, f, zeros)
        for index in constraints:
            totals = counted(totals, t.weights, index, t.violation[index])
            if adapt_cluster_weight(t.weights, index, t.violation[index], step) and t.cluster[f] != _LOCAL:
                c, is_violated = max(t.cluster[f], index - t.first[f]), True
                wake_cluster(active, c)
                active.recent_violations[SHORTAGE if t.can_ease[f] else SURPLUS, c] += 1
        if is_violated:  # Every cluster learns a little, or a row that fits nowhere would visit each in turn.
            for index in constraints:
                weight = t.weights.current[index]
                t.weights.current[index] += _SHARED_GROWTH * min(weight * step.growth, step.most_growth)
    p.work[0] += 3 * len(t.violation)
    return totals
