"""From bound rules to the model."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from knowclust.compiler import bound
from knowclust.compiler.bound import Rule
from knowclust.compiler.bound.objective import Moves, StatedObjective
from knowclust.compiler.lower import clusters, neighbourhoods, objectives, pairs, recognise, spread
from knowclust.compiler.lower.entries import never
from knowclust.compiler.lower.linear import with_sizes
from knowclust.compiler.model.model import CountRule, Model, Pending
from knowclust.support.arrays import Bools


def lower(
    n: int,
    rules: Sequence[Rule],
    count: CountRule | None,
    objective: StatedObjective,
    candidates: int | None = None,
    optional: Bools | None = None,
) -> Model:
    count_rules, may_omit = () if count is None else (count,), optional is not None
    if not n:
        return Model(n, count_rules=count_rules)
    goals = tuple(objectives.lower_goal(goal, objective, n) for goal in objective.goals)
    previous = objectives.lower_moves(Moves(objective.previous, None)) if objective.previous else None
    base = Model(
        n,
        (),
        count_rules,
        goals,
        objective.penalty,
        previous=previous,
        candidates=candidates,
        optional=optional,
        sites=objective.sites,
    )
    base = base.plus(
        *(need for rule in rules for need in _numbered_clusters_exist(rule, n)),
        *(pairs.lower_count(rule, n) for rule in rules if pairs.is_about_k(rule)),
    )
    k = base.k if len(base.counts) == 1 else None
    parts = []
    for rule in rules:
        if pairs.is_about_k(rule):
            continue
        if rule.uses_k and k is None:
            pending = Pending(
                partial(_lower_if_defined, rule, n, may_omit), int(rule.origin[0]), rule.weight is None
            )
            parts.append(Model(n, pending=(pending,)))
        else:
            parts.append(_lower_rule(rule, n, may_omit, k))
    return with_sizes(recognise.partial_labels(base.plus(*parts)))


def _numbered_clusters_exist(rule: Rule, n: int) -> list[CountRule]:
    if rule.cluster_numbers is None:
        return []
    numbers, origins = np.broadcast_arrays(rule.cluster_numbers, rule.origin)
    needs = set(zip(numbers.tolist(), origins.tolist(), strict=True))
    highest = {origin: number for number, origin in sorted(needs)}
    return [CountRule(number + 1, n, origin) for origin, number in highest.items()]


def _lower_if_defined(rule: Rule, n: int, may_omit: bool, k: int) -> Model:
    """Where k is open, a hard rule rules out any k at which it divides by zero."""
    try:
        return with_sizes(_lower_rule(rule, n, may_omit, k))
    except bound.UndefinedError:
        if rule.weight is not None:
            raise
        return Model(n, count_rules=never(rule.origin))


def _lower_rule(rule: Rule, n: int, may_omit: bool, k: int | None) -> Model:
    """`may_omit` says whether any row may be left out."""
    match rule.body:
        case bound.OnPairs(formula=formula):
            return pairs.lower(rule, formula, n, k)
        case bound.OnClusters() as body:
            model = clusters.lower(rule, body, n, k)
            return recognise.with_ties(model) if may_omit else model
        case bound.Spread() as body:
            return spread.lower(rule, body, n, k, may_omit)
        case bound.CriterionBound() as body:
            return objectives.lower_criterion_bound(rule, body, n, k)
        case bound.Nearest() as body:
            return neighbourhoods.lower_nearest(rule, body, n, k)
        case bound.Dispersion() as body:
            return neighbourhoods.lower_dispersion(rule, body, n, k)
        case bound.Separation() as body:
            return neighbourhoods.lower_separation(rule, body, n, k, may_omit)
    raise AssertionError(f"no lowering for {type(rule.body).__name__}")
