"""The least soft cost under the hard rules, with k open or fixed."""

import math
from collections.abc import Callable
from dataclasses import replace

from knowclust.backends.answer import Answer, is_overruled
from knowclust.backends.optima import branch
from knowclust.backends.ranges import by_count
from knowclust.compiler.misses import TOLERANCE, soft_cost
from knowclust.compiler.normal import NormalForm
from knowclust.compiler.penalty import default_penalty
from knowclust.compiler.space import Objective
from knowclust.support.arrays import Ints
from knowclust.support.budget import Budget

Decide = Callable[[NormalForm, Budget], Answer | None]

_BRANCH_BLOCKS = 14
_MODEL_TERMS = 300_000


def decided(decide: Decide, form: NormalForm, budget: Budget) -> Answer:
    """`decide` on the hard rules. One that declines leaves the question open."""
    return decide(form.hard(), budget) or Answer("unknown", "poly", note="no polynomial algorithm is known")


def least_soft_cost(form: NormalForm, budget: Budget, decide: Decide) -> Answer:
    """`optimal` or `feasible` with a `bound` on the soft cost alone; or what `decide` says if it has no labels."""
    witness = decided(decide, form, budget)
    if witness.labels is None or not form.has_soft:
        return witness
    from knowclust.backends.cpsat import api

    labels, floor = witness.labels, form.fixed_miss * form.objective.penalty
    is_tiny = form.blocks.count <= _BRANCH_BLOCKS and branch.fits(form)
    if not is_tiny and soft_cost(form, labels) > floor:
        labels = _improved(form, budget, labels)
    cost, bound = soft_cost(form, labels), math.inf
    bare = replace(form, objective=Objective(penalty=form.objective.penalty))
    for part in by_count(bare.model, one_at_a_time=is_tiny):
        if cost <= floor or budget.expired() or not api.fits(part, _MODEL_TERMS):
            bound = floor
            break
        start = labels if labels.max() + 1 in part.counts else None
        if is_tiny:
            answer = branch.least_cost(NormalForm.of(part), budget, start, math.inf)
        else:
            answer = api.minimise(part, budget, start, math.inf)
        if start is not None and is_overruled(answer, cost):
            bound = floor
        elif answer.status != "infeasible":
            bound = min(bound, answer.bound or floor)
        if answer.labels is not None and (found := soft_cost(form, answer.labels)) < cost:
            labels, cost = answer.labels, found
    if bound >= cost * (1 - TOLERANCE):
        return Answer("optimal", witness.backend, labels, cost)
    return Answer("feasible", witness.backend, labels, bound)


def _improved(form: NormalForm, budget: Budget, labels: Ints) -> Ints:
    """The engine's try, at a penalty so high that the sum of squares only guides it."""
    from knowclust.backends.kmeans.search import search

    penalty = 100 * form.n * default_penalty("sse", form.objective.space, None)
    steered = replace(
        form.at(int(labels.max()) + 1), objective=Objective("sse", form.objective.space, None, penalty)
    )
    attempt = search(steered, budget.within(budget.remaining() / 2), labels)
    is_better = attempt.feasible and soft_cost(form, attempt.labels) < soft_cost(form, labels)
    return attempt.labels if is_better else labels
