"""Lowers what is special to rules about the clusters of a source by name: pins, and clusters that are not in use."""

import numpy as np

from knowclust.compiler import bound
from knowclust.compiler.bound import TOLERANCE, Rule, compare, for_iterations
from knowclust.compiler.lower.entries import check_listing, origins_of, values_of, weights_of
from knowclust.compiler.lower.forest import TRUE, truth_of, unroll
from knowclust.compiler.model.formulas import Evaluator
from knowclust.compiler.terms.named import InUse, SoftPins
from knowclust.support.arrays import Floats, Ints

# An empty cluster has no value of any other quantity, and so meets its bounds.
_ZERO_IF_EMPTY = ("distinct",)


def soft_pins(rule: Rule, body: bound.OnSource, n: int, k: int | None) -> SoftPins | None:
    """If the rule is soft, and says `count(S) >= total(S)`: each row of S that is elsewhere adds 1 to its violation."""
    formula = body.formula
    while isinstance(formula, bound.Junction) and len(formula.parts) == 1:
        (formula,) = formula.parts
    if rule.weight is None or not (isinstance(formula, bound.Compare) and formula.is_plain):
        return None
    count, iterations = formula.terms[0][1], np.flatnonzero(weights_of(rule, np.arange(rule.iterations)) > 0)
    if count.kind != "count" or count.rows is None or formula.operator not in (">=", "="):
        return None
    which = for_iterations(count.rows.of_iteration, iterations)
    if (count.rows.sets.sizes[which] != values_of(formula.right.constant, iterations, k)).any():
        return None
    check_listing(count.rows.sets.sizes[which], n)
    sets = count.rows.sets.take(which)
    each = iterations[sets.owners]
    clusters = for_iterations(body.number, each).copy()
    return SoftPins(sets.members, clusters, weights_of(rule, each), origins_of(rule, each))


def needed_clusters(rule: Rule, body: bound.OnSource, k: int | None) -> InUse:
    """An entry for each iteration of a rule by name that an empty cluster breaks, weighted by how far it does."""
    leaves = [np.ones(1)]

    def add_leaves(leaf: bound.Formula, iterations: Ints) -> Ints:
        if isinstance(leaf, bound.Fact):
            return truth_of(leaf, iterations, k)
        first = sum(map(len, leaves))
        leaves.append(_violation_if_empty(leaf, iterations, k))
        return np.where(leaves[-1] > 0, first + np.arange(len(iterations)), TRUE)

    forest = unroll(rule, body.formula, add_leaves, lambda: 0)
    amounts = np.r_[Evaluator(forest.formulas)(np.concatenate(leaves)), np.ones(len(forest.false_iterations))]
    violations = np.bincount(np.r_[forest.iteration, forest.false_iterations], amounts, rule.iterations)
    broken = np.flatnonzero(violations)
    weights = weights_of(rule, broken) * violations[broken]
    return InUse(for_iterations(body.number, broken).copy(), weights, origins_of(rule, broken))


def _violation_if_empty(leaf: bound.Formula, iterations: Ints, k: int | None) -> Floats:
    left = right = np.zeros(len(iterations))
    if isinstance(leaf, bound.Compare) and not leaf.terms[0][1].is_ratio:
        (left, right), unit = (
            (values_of(s.constant, iterations, k) for s in (leaf.left, leaf.right)),
            leaf.unit,
        )
    elif isinstance(leaf, bound.Bounded) and leaf.quantity in _ZERO_IF_EMPTY:
        right, unit = values_of(leaf.bound, iterations, k), 1.0
    else:
        return left
    holds = compare(left, leaf.operator, right, TOLERANCE * np.maximum(np.abs(left), np.abs(right)))
    return np.where(holds, 0.0, np.abs(left - right) * unit + (leaf.operator in ("<", ">")))
