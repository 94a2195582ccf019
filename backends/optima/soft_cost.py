"""The least soft cost under the hard rules, with k open or fixed: by branch and bound if tiny, else by CP-SAT."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from knowclust.backends import cpsat, heuristic
from knowclust.backends.answer import Answer, is_overruled
from knowclust.backends.mssc import branch_and_bound
from knowclust.compiler.encoding import by_count
from knowclust.compiler.model.clustering import Clustering
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.objectives import TOLERANCE, SumOfSquares
from knowclust.support.budget import Budget

Decide = Callable[[Model, Budget], Answer | None]


@dataclass(frozen=True)
class SoftCostTuning:
    branched_components: int = 14
    cpsat_terms: int = 300_000


def decided(decide: Decide, model: Model, budget: Budget) -> Answer:
    """`decide` on the hard rules. One that declines leaves the question open."""
    return decide(model.hard(), budget) or Answer("unknown", "poly", note="no polynomial algorithm is known")


def least_soft_cost(model: Model, budget: Budget, decide: Decide) -> Answer:
    """`optimal` or `feasible` with a `bound` on the soft cost alone; or what `decide` says if it has no labels."""
    witness, tuning = decided(decide, model, budget), budget.tuned(SoftCostTuning)
    if witness.labels is None or not model.has_soft:
        return witness
    model, best = model.optimising(SumOfSquares()), Clustering.of(witness.labels)
    floor = model.fixed_cost
    is_tiny = model.components.count <= tuning.branched_components
    is_tiny = is_tiny and branch_and_bound.suits(model.at(best.count), budget)
    if not is_tiny and model.soft_cost(best) > floor:
        best = Clustering.of(heuristic.improved(model.at(best.count), budget.share(0.5), best.labels))
    cost, bound = model.soft_cost(best), math.inf
    for part in by_count(model, one_at_a_time=is_tiny):
        if cost <= floor or budget.expired() or not (is_tiny or cpsat.fits(part, tuning.cpsat_terms)):
            bound = floor
            break
        start = best.labels if best.count in part.counts else None
        answer = (branch_and_bound.least_cost if is_tiny else cpsat.minimise)(part, budget, start, math.inf)
        if start is not None and is_overruled(answer, cost):
            bound = floor
        elif answer.status != "infeasible":
            bound = min(bound, answer.bound or floor)
        if answer.labels is not None and (found := model.soft_cost(Clustering.of(answer.labels))) < cost:
            best, cost = Clustering.of(answer.labels), found
    if bound >= cost * (1 - TOLERANCE):
        return Answer("optimal", witness.backend, best.labels, cost)
    return Answer("feasible", witness.backend, best.labels, bound)
