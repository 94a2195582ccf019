"""The least sum of squares plus soft cost with CP-SAT: Lloyd's iteration with exact assignment, and then a proof."""

import math
from functools import partial
from typing import Any

import numpy as np

from knowclust.backends.answer import Answer, is_overruled
from knowclust.backends.cpsat import squares
from knowclust.backends.cpsat.feasibility import build, decide
from knowclust.backends.cpsat.search import INFEASIBLE, NO_COSTS, STOPPED, CpSatTuning
from knowclust.backends.mssc import branch_and_bound
from knowclust.backends.mssc.means import ComponentMeans, cluster_means
from knowclust.compiler.model.clustering import Clustering
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.objectives import TOLERANCE
from knowclust.support.arrays import Floats, Ints
from knowclust.support.budget import Budget
from knowclust.support.geometry.seeds import kmeans_plus_plus


def _cost(model: Model, labels: Ints) -> float:
    return model.cost(Clustering.of(labels))


def solve(model: Model, budget: Budget, start: Ints | None = None) -> Answer:
    """The least sum of squares plus soft cost, with k fixed: proved if the model is small, else with a bound.

    CP-SAT finds a clustering, and improves it by assigning components exactly to fixed centres. Its own bounds on a
    sum of squares are weak, so branch and bound tries for the proof first.
    """
    budget = budget.for_exact_search()
    if not len(model.counts) or model.k > model.components.count:
        return INFEASIBLE
    model = model.at(model.k)
    tuning = budget.tuned(CpSatTuning)
    build(model, budget)  # A model that is too large is refused, whatever else might solve it.
    if start is None or _cost(model, start) == math.inf:
        answer = decide(model, budget, start)
        if answer.labels is None:
            return answer
        start = answer.labels
    means = ComponentMeans.of(model)
    best = Answer("feasible", "cpsat", start, means.bound(model.k) if model.optional is None else means.floor)

    def by_branching(best: Answer, work: float) -> Answer:
        if best.status == "optimal" or not branch_and_bound.fits(model, budget):
            return best
        return better(model, best, branch_and_bound.least_cost(model, budget, best.labels, work))

    best = by_branching(best, tuning.branch_steps / 50)
    if best.status != "optimal" and means.has_squares:
        best = best if model.is_selective else better(model, best, _lloyd(model, budget, means, best.labels))
        best = by_branching(best, tuning.branch_steps * budget.effort)
    if best.status != "optimal":
        work = tuning.proof_work * budget.effort if means.has_squares else math.inf
        best = better(model, best, minimise(model, budget, best.labels, work))
    return best


def minimise(model: Model, budget: Budget, start: Ints | None, work: float) -> Answer:
    """The whole objective as one model, with k open or fixed. `unknown` if it has squares and over 64 components."""
    means = ComponentMeans.of(model)
    if means.has_squares and model.components.count > squares.MAX_COMPONENTS:
        return STOPPED
    if (search := build(model, budget, work=work)) is None:
        return STOPPED
    ceiling = math.inf if start is None else _cost(model, start) - means.floor
    costs = squares.sum_of_squares(search, means, ceiling) if means.has_squares else NO_COSTS
    return search.minimise(costs, partial(_cost, model), start, means.floor)


def better(model: Model, best: Answer, other: Answer) -> Answer:
    """The cheaper labels of two answers, the first of which has some, with the stronger bound."""
    found = [(_cost(model, a.labels), a.labels) for a in (best, other) if a.labels is not None]
    cost, labels = min(found, key=lambda pair: pair[0])
    standing = [answer for answer in (best, other) if not is_overruled(answer, cost)]
    bound = max((answer.bound or 0.0 for answer in standing), default=0.0)
    if any(answer.status == "optimal" for answer in standing) or bound >= cost * (1 - TOLERANCE):
        return Answer("optimal", "cpsat", labels, cost)
    return Answer("feasible", "cpsat", labels, bound)


def _lloyd(model: Model, budget: Budget, means: ComponentMeans, start: Any) -> Answer:
    """Lloyd's iteration with an exact assignment step: from `start`, and then from fresh centres."""
    tuning = budget.tuned(CpSatTuning)
    allowed = np.ones((model.components.count, model.k), np.bool_)
    if (search := build(model, budget, allowed=allowed, work=tuning.assignment_work * budget.effort)) is None:
        return STOPPED
    firsts = model.components.first_rows
    rng, best, least = np.random.default_rng(budget.seed), start, _cost(model, start)
    for attempt in range(math.ceil(tuning.restarts * budget.effort)):
        budget.progress("assigning with CP-SAT", None)
        labels, last = best, math.inf
        centres = _fresh_centres(means, model.k, rng)
        if attempt == 1:
            centres = cluster_means(means.points, means.weights, start[firsts], model.k)[0]
        while True:
            costs = means.squared_distances(centres) * means.weights[:, None]
            hint = costs.argmin(axis=1)[model.components.of_row] if last == math.inf else labels
            labels = search.improve(search.assignment_costs(costs), hint).labels
            if labels is None:
                return Answer("feasible", "cpsat", best)
            if (cost := _cost(model, labels)) < least:
                best, least = labels, cost
            if cost >= last * (1 - 1e-6):
                break
            last, centres = cost, cluster_means(means.points, means.weights, labels[firsts], model.k)[0]
    return Answer("feasible", "cpsat", best)


def _fresh_centres(means: ComponentMeans, k: int, rng: np.random.Generator) -> Floats:
    """k-means++ and a few of Lloyd's steps, with no regard to the rules."""

    def squares_to(chosen: Ints) -> Floats:
        return means.squared_distances(means.points[chosen]).min(axis=1)

    centres = means.points[kmeans_plus_plus(squares_to, means.weights, k, rng)]
    for _ in range(10):
        moved, mass = cluster_means(
            means.points, means.weights, means.squared_distances(centres).argmin(axis=1), k
        )
        centres[mass > 0] = moved[mass > 0]
    return centres
