"""From bound rules to the normal form."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from knowclust.compiler import bound
from knowclust.compiler.bound import Rule
from knowclust.compiler.lower import across, clusters, pairs
from knowclust.compiler.normal import NormalForm, Pending
from knowclust.compiler.parts import CountRule
from knowclust.compiler.space import Objective


def lower(n: int, rules: Sequence[Rule], count: CountRule | None, objective: Objective) -> NormalForm:
    base = NormalForm(n, objective, () if count is None else (count,))
    if not n:
        return base
    parts = [_existing_clusters(rule, n) for rule in rules if isinstance(rule.body, bound.OnClusters)]
    parts += [pairs.lower_count(rule, base) for rule in rules if pairs.is_about_k(rule)]
    base = base.plus(parts)
    k = base.k if len(base.counts) == 1 else None
    parts = []
    for rule in rules:
        if pairs.is_about_k(rule):
            continue
        if rule.uses_k and k is None:
            pending = Pending(partial(_lower_if_defined, rule, n), int(rule.origin[0]), rule.weight is None)
            parts.append(NormalForm(n, pending=(pending,)))
        else:
            parts.append(_lower_rule(rule, n, k))
    return clusters.recognise_labels(base.plus(parts))


def _existing_clusters(rule: Rule, n: int) -> NormalForm:
    assert isinstance(rule.body, bound.OnClusters)
    if rule.body.number is None:
        return NormalForm(n)
    numbers, origins = np.broadcast_arrays(rule.body.number, rule.origin)
    needs = set(zip(numbers.tolist(), origins.tolist(), strict=True))
    highest = {origin: number for number, origin in sorted(needs)}
    return NormalForm(
        n, count_rules=tuple(CountRule(number + 1, n, origin) for origin, number in highest.items())
    )


def _lower_if_defined(rule: Rule, n: int, k: int) -> NormalForm:
    """Where k is open, a hard rule rules out any k at which it divides by zero."""
    try:
        return _lower_rule(rule, n, k)
    except bound.UndefinedError:
        if rule.weight is not None:
            raise
        return NormalForm(n, count_rules=pairs.never(rule.origin))


def _lower_rule(rule: Rule, n: int, k: int | None) -> NormalForm:
    match rule.body:
        case bound.OnPairs(formula=formula):
            return pairs.lower(rule, formula, n, k)
        case bound.OnClusters() as body:
            return clusters.lower(rule, body, n, k)
        case bound.Spread() as body:
            return across.lower_spread(rule, body, n, k)
    return across.lower_reach(rule, rule.body, n, k)
