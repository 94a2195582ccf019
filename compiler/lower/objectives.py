"""Lowers goals to the model's objectives, and bounds on criteria to entries of `ObjectiveBounds`."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from knowclust.compiler.bound import Criterion, CriterionBound, LinearExpression, Rule
from knowclust.compiler.bound.objective import Goal, Moves, StatedObjective
from knowclust.compiler.lower import entries
from knowclust.compiler.model.cut import Cut
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.objectives import (
    ClusterCount,
    Largest,
    LargestDiameter,
    LeastSeparation,
    MostClusters,
    Moved,
    Objective,
    SumOfSquares,
    WeightedSum,
)
from knowclust.compiler.model.pair_costs import BetweenSquares, Dispersion, DistanceCost, ListedPairCost
from knowclust.compiler.model.selection import FixedCosts, Unassigned
from knowclust.compiler.model.sites import LargestRadius, SiteCost
from knowclust.compiler.terms.objective_bounds import ObjectiveBounds


def lower_moves(moves: Moves) -> Moved:
    previous = moves.previous
    free_names = None if previous.is_pinned else len(previous.names)
    return Moved(previous.of_row, moves.cells, free_names, previous.is_of_source)


def _extremes(quantity: LinearExpression, n: int, largest: float, smallest: float) -> WeightedSum:
    """So many times the largest and the smallest. The smallest is minus the largest of the negation."""
    values = np.zeros(n)
    for factor, aggregate in quantity.terms:
        family = aggregate.rows
        rows = slice(None) if family is None else family.sets[family.of_iteration[0]]
        values[rows] += factor.at(None)[0] * (1.0 if aggregate.cells is None else aggregate.cells[rows])
    is_mean = quantity.terms[0][1].is_ratio
    sides = ((largest, values), (-smallest, -values))
    parts = tuple((factor, Largest(signed, is_mean)) for factor, signed in sides if factor)
    return WeightedSum(parts, (largest + smallest) * float(quantity.constant.at(None)[0]))


LOWERINGS: dict[str, Callable[[Any, int], Objective]] = {  # From a criterion's data and the number of rows.
    "clusters": lambda data, n: ClusterCount(),
    "moved": lambda data, n: lower_moves(data),
    "cut": lambda data, n: Cut(data[0].a, data[0].b, data[1]),
    "unassigned": lambda data, n: Unassigned(np.ones(n) if data is None else data),
    "total": lambda data, n: FixedCosts(data),
    "largest": lambda data, n: _extremes(data, n, 1, 0),
    "smallest": lambda data, n: _extremes(data, n, 0, 1),
    "range": lambda data, n: _extremes(data, n, 1, -1),
}


def lower_goal(goal: Goal, stated: StatedObjective, n: int) -> Objective:
    squares = SumOfSquares(stated.metric, stated.weights, goal.needs_proof)
    if (sites := stated.sites) is not None and goal.has("radius"):
        return LargestRadius(sites)
    if sites is None and goal.is_just("sse") and not goal.is_maximised:
        return squares
    if goal.has("dispersion"):
        return Dispersion(goal.parts[0][1].data)
    if goal.is_just("clusters"):
        return MostClusters() if goal.is_maximised else ClusterCount()
    if goal.has("diameter", "separation"):
        return (LeastSeparation if goal.is_maximised else LargestDiameter)(goal.parts[0][1].data)
    direction, parts = -1.0 if goal.is_maximised else 1.0, list[tuple[float, Objective]]()
    if sites is None and (factor := sum(factor for factor, part in goal.parts if part.name == "sse")):
        parts.append((factor, squares if factor * direction > 0 else _from_the_total(squares)))
    for factor, part in goal.parts:
        # A pair's cost carries the sign, so that the part is one to minimise.
        sign = math.copysign(1.0, factor * direction)
        if part.name == "score":
            parts.append(
                (factor * sign, ListedPairCost(n, part.data.a, part.data.b, sign * part.data.values))
            )
        elif part.name == "diversity":
            parts.append((factor * sign, DistanceCost(n, part.data, sign)))
        elif sites is not None and part.name in ("sse", "distance"):
            weights, is_squared = np.ones(n) if stated.weights is None else stated.weights, part.name == "sse"
            parts.append((factor, SiteCost(sites, weights, float(not is_squared), float(is_squared))))
        elif part.name != "sse":
            parts.append((factor, _lowered(part, n)))
    total = WeightedSum.of(
        parts or [(direction, SumOfSquares())], goal.constant, goal.label, goal.is_maximised
    )
    return replace(total, needs_proof=goal.needs_proof)


def _from_the_total(squares: SumOfSquares) -> WeightedSum:
    between = BetweenSquares(squares)
    return WeightedSum(((-1.0, between),), between.total)


def _lowered(criterion: Criterion, n: int) -> Objective:
    return LOWERINGS[criterion.name](criterion.data, n)


def lower_criterion_bound(rule: Rule, body: CriterionBound, n: int, k: int | None) -> Model:
    iterations = np.arange(rule.iterations)
    entries.check_listing(np.full(rule.iterations, n), n)
    limits, weights = entries.values_of(body.bound, iterations, k), entries.weights_of(rule, iterations)
    highs, origins = entries.greatest_allowed(limits, body.strict), entries.origins_of(rule, iterations)
    terms = []
    for at in np.flatnonzero(weights > 0).tolist():
        criterion = body.criterion.take(np.array([at]))
        objective = WeightedSum.of([(1.0, _lowered(criterion, n))], name=criterion.label)
        high = highs[at] + criterion.cancellation_error(n) * (-1 if body.strict else 1)
        terms.append(
            ObjectiveBounds.of(
                objective, high, limits[at], criterion.unit, body.strict, weights[at], origins[at]
            )
        )
    return Model(n, tuple(terms))
