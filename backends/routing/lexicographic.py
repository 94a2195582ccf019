"""Lexicographic optimisation: objectives are solved in turn, and each is held at its value while the next breaks its ties.

A weighted sum is solved at one k at a time, as a sum of squares with its other parts as soft costs.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from knowclust.backends.answer import Answer
from knowclust.backends.featureless.refinement import refine
from knowclust.backends.mssc import branch_and_bound
from knowclust.backends.optima import dispersion
from knowclust.backends.routing import by_moves
from knowclust.backends.routing.choose_k import by_least_value
from knowclust.backends.routing.method import Method
from knowclust.backends.routing.tuning import RoutingTuning
from knowclust.backends.selection.relaxation import Relaxation
from knowclust.backends.selection.subproblems import presolved
from knowclust.compiler.model.clustering import Clustering
from knowclust.compiler.model.model import CountRule, Model
from knowclust.compiler.model.objectives import (
    TOLERANCE,
    ClusterCount,
    Largest,
    LargestDiameter,
    LeastSeparation,
    Objective,
    SumOfSquares,
    WeightedSum,
    minimised,
)
from knowclust.compiler.model.pair_costs import Dispersion, DistanceCost, ListedPairCost
from knowclust.compiler.model.sites import LargestRadius
from knowclust.compiler.model.term import DERIVED
from knowclust.compiler.terms.diameter import no_wider_than
from knowclust.compiler.terms.linear import Linear
from knowclust.compiler.terms.links import MustLinks, SoftLinks
from knowclust.compiler.terms.neighbourhoods import SoftSeparation
from knowclust.compiler.terms.objective_bounds import ObjectiveBounds, in_each_cluster
from knowclust.compiler.terms.radius import Radius
from knowclust.support.budget import Budget


def first_only(model: Model) -> Model:
    """With only its first objective, and without the soft rules unless that is also the last."""
    return model.hard().optimising(model.objectives[0]) if model.objectives[1:] else model


def signed_value(model: Model, answer: Answer) -> float:
    """Of the first objective, with the soft costs if they count against it. Less is better."""
    assert answer.labels is not None
    clustering, model = Clustering.of(answer.labels), first_only(model)
    return minimised(model.objectives[0]).value(clustering) + model.soft_cost(clustering)


def has_squares(objective: Objective) -> bool:
    return bool(minimised(objective).parts_of(SumOfSquares))


def _tolerance(goal: WeightedSum, value: float) -> float:
    return TOLERANCE * abs(value - goal.constant) + goal.rounding


def held(model: Model, clustering: Clustering) -> Model:
    """The model of the later objectives, with a rule that the first is no worse than it is in this clustering."""
    objective, rest = model.objectives[0], model.optimising(*model.objectives[1:])
    if isinstance(objective, ClusterCount) or (
        isinstance(objective, LeastSeparation) and clustering.count == 1
    ):
        return rest.at(clustering.count)
    if isinstance(objective, Dispersion):
        return rest.plus(dispersion.at_least(objective, objective.value(clustering), model.n))
    if isinstance(objective, LargestRadius):
        return rest.plus(
            Radius.of(objective.sites.metric, objective.value(clustering) * (1 + TOLERANCE / 10))
        )
    if isinstance(objective, LargestDiameter):
        limit = objective.metric.largest_diameter(clustering) * (1 + TOLERANCE)
        return rest.plus(no_wider_than(objective.metric, limit))
    if isinstance(objective, LeastSeparation) and model.optional is not None:
        return rest.plus(
            SoftSeparation.at_least(objective.metric, objective.metric.least_separation(clustering))
        )
    if isinstance(objective, LeastSeparation):
        a, b, lengths = objective.metric.spanning_tree()
        is_shorter = lengths < lengths[~clustering.together(a, b)].min() * (1 - TOLERANCE)
        return rest.plus(MustLinks.derived(a[is_shorter], b[is_shorter]))
    goal = minimised(objective)
    value = goal.value(clustering)
    # Only rounding is allowed for, so that a large sum of whole numbers cannot rise by one.
    high, ((factor, part), *others) = value + TOLERANCE / 1000 * abs(value) + goal.rounding, goal.parts
    if isinstance(part, Largest) and not others:
        return rest.plus(in_each_cluster(part, (high - goal.constant) / factor))
    return presolved(rest.plus(ObjectiveBounds.of(goal, high)))


@dataclass(frozen=True, eq=False)
class Priced:
    """A model of squares and soft costs. The objective, minimised, is `floor + scale * model.cost`."""

    model: Model
    floor: float
    scale: float

    @classmethod
    def of(cls, model: Model) -> "Priced":
        """Of a model with one objective. If k is open, each part's floor must be least at one end of its range."""
        goal, ends = minimised(model.objectives[0]), model.counts[[0, -1]].tolist()
        model = model if model.penalty else replace(model.hard(), penalty=1.0)
        squares = goal.parts_of(SumOfSquares)
        scale = sum(factor for factor, _ in squares) or 1.0
        parts, floor, rest_floor, links = list[tuple[float, Objective]](), goal.constant, 0.0, []
        for factor, part in goal.parts:
            if isinstance(part, DistanceCost) and model.n <= RoutingTuning.listed_rows:
                part = part.listed
            floor += (least := min(factor * part.floor(model.components, k) for k in set(ends)))
            if isinstance(part, ListedPairCost):
                links.append(_as_links(part, factor / model.penalty))
            elif not isinstance(part, SumOfSquares) and (
                ends[0] < ends[1] or part.constant_at(ends[0]) is None
            ):
                parts, rest_floor = [*parts, (factor, part)], rest_floor + least
        priced = replace(
            model.optimising(squares[0][1] if squares else SumOfSquares()), penalty=model.penalty / scale
        )
        if parts:
            rest = WeightedSum(tuple(parts), name=goal.name)
            priced = priced.plus(
                ObjectiveBounds.of(rest, rest_floor + rest.rounding, rest_floor, weight=1 / model.penalty)
            )
        return cls(priced.plus(*links), floor, scale)


def _as_links(pairs: ListedPairCost, weight: float) -> SoftLinks:
    """Soft links whose weighted violation is so many times the cost above its floor."""
    kept = slice(None) if pairs.costs.all() else pairs.costs != 0
    costs = pairs.costs[kept]
    return SoftLinks(
        pairs.a[kept], pairs.b[kept], np.full(len(costs), DERIVED), costs < 0, np.abs(costs) * weight
    )


def _only_sizes(model: Model) -> bool:
    """The search always meets those, so it gains nothing from a start that took no notice of the features."""
    return model.metric is not None and model.only(Linear) and bool(model[Linear].is_size.all())


def least_sum(method: Method, model: Model, budget: Budget, known: Answer | None, is_start: bool) -> Answer:
    """By the first objective, which is a weighted sum or `sse`. `known` meets the hard rules, and may be the start."""
    stage, sign = first_only(model), model.objectives[0].direction
    goal = minimised(stage.objectives[0])
    if by_moves.suits(method, stage):
        priced = Priced.of(stage)
        answer = by_moves.least_cost(method, priced.model, budget, known)
        return replace(
            answer,
            bound=None if answer.bound is None else sign * (priced.floor + priced.scale * answer.bound) + 0.0,
        )
    if known is None and len(stage.counts) > 1:
        known = method.witness(model.hard(), budget.for_exact_search())
        if known.labels is None:
            return known

    solved: dict[int, Answer] = {}
    relaxed, suggested = -math.inf, None
    is_tiny = stage.components.count <= (tuning := budget.tuned(RoutingTuning)).exact_first_components
    if relaxation := Relaxation.of(stage, budget) if stage.is_selective and not is_tiny else None:
        selection = relaxation.solve()
        relaxed, suggested = selection.bound if selection.bound < math.inf else -math.inf, selection.clusters

    def solve_at(k: int, budget: Budget) -> Answer:
        if k not in solved:
            solved[k] = solve_afresh(k, budget)
        return solved[k]

    def solve_afresh(k: int, budget: Budget) -> Answer:
        if not len((at_k := stage.at(k)).counts) or k > at_k.components.count:
            return Answer("infeasible", method.name)
        priced, fallback = Priced.of(at_k), known if known and known.k == k else None
        if known and not fallback and stage.components.count > tuning.tied_components:
            budget = budget.lessened(*tuning.other_k_for_ties if is_start else tuning.other_k)
        if fallback and stage.is_selective and (value := signed_value(stage, fallback)) <= floor_at(k):
            return replace(fallback, status="optimal", bound=value)
        start = fallback.labels if fallback and is_start and not _only_sizes(priced.model) else None
        answer = method.solve(priced.model, budget, start, fallback)
        value = math.inf if answer.labels is None else signed_value(stage, answer)
        bound = max(priced.floor + priced.scale * (answer.bound or 0.0), relaxed)
        if fallback and (known_value := signed_value(stage, fallback)) < value - _tolerance(
            goal, known_value
        ):
            # A clustering outweighs any proof that it contradicts.
            answer, value = replace(fallback, status="feasible"), known_value
            bound = bound if bound <= value else priced.floor
        if answer.labels is None:
            return answer
        if answer.status == "optimal" or value <= bound + _tolerance(goal, value):
            return replace(answer, status="optimal", bound=value)
        return replace(answer, bound=bound)

    def floor_at(k: int) -> float:
        return max(goal.floor(stage.components, k) + stage.fixed_cost, relaxed)

    if known is None or len(stage.counts) == 1:
        answer = solve_at(stage.k, budget)
    else:
        narrowed = stage
        if relaxation and suggested is not None:  # Its own k goes first, and then it rules others out.
            first = solve_at(known.k if is_start else len(suggested), budget.share(0.7))
            if first.labels is not None and signed_value(stage, first) <= signed_value(stage, known):
                known = first
            value = signed_value(stage, known)
            least, most = (known.k, known.k) if value <= relaxed else relaxation.counts_within(value)
            narrowed = stage.plus(
                CountRule(int(max(1, min(least, known.k))), int(min(stage.n, max(most, known.k))))
            )
        is_score = (
            not model.is_selective
            and len(goal.parts_of(ListedPairCost)) == len(goal.parts)
            and not model.objectives[1:]
        )
        value_of = partial(signed_value, stage)
        answer = by_least_value(method, narrowed, budget, known, solve_at, floor_at, value_of, is_score)
        if is_score and answer.labels is not None:
            answer = replace(answer, labels=refine(Priced.of(stage).model, answer.labels, budget))
    return answer if answer.bound is None else replace(answer, bound=sign * answer.bound + 0.0)


def best_of_ties(model: Model, budget: Budget, answer: Answer) -> Answer | None:
    """By all the objectives, of which the first has `sse` in it; None if there are too many clusterings to look through.

    No method can hold a sum of squares at its value, so branch and bound lists the clusterings that reach it.
    """
    stage, tuning, value = first_only(model), budget.tuned(RoutingTuning), signed_value(model, answer)
    if model.components.count > tuning.tied_components:
        return None
    # An idle rule, so that clusters are told apart wherever a later objective does so.
    later = WeightedSum.of(part for goal in model.objectives[1:] for part in minimised(goal).parts)
    later = WeightedSum(tuple(part for part in later.parts if len(part[1].numbered_clusters)))
    stage = stage.plus(ObjectiveBounds.of(later, math.inf, 0.0)) if later.parts else stage
    limit, tied = value + _tolerance(minimised(stage.objectives[0]), value), []
    for k in stage.counts.tolist():
        if len((at_k := stage.at(k)).counts) and limit >= (priced := Priced.of(at_k)).floor:
            most, work = (limit - priced.floor) / priced.scale, tuning.tied_work * budget.effort
            if (found := branch_and_bound.all_within(priced.model, budget, most, work)) is None:
                return None
            tied += [Clustering.of(labels) for labels in found]
    assert answer.labels is not None
    return replace(answer, labels=_lexicographic_least(model, [Clustering.of(answer.labels), *tied]).labels)


def _lexicographic_least(model: Model, candidates: Sequence[Clustering]) -> Clustering:
    for place, objective in enumerate(model.objectives, 1):
        goal, is_last = minimised(objective), place == len(model.objectives)
        values = np.array(
            [goal.value(one) + (model.soft_cost(one) if is_last else 0.0) for one in candidates]
        )
        most = least + _tolerance(goal, least) if math.isfinite(least := values.min()) else least
        candidates = [candidates[at] for at in np.flatnonzero(values <= most).tolist()]
    return candidates[0]
