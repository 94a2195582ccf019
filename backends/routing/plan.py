"""The steps that a method takes on a model. This is the only place where the route is decided."""

from dataclasses import dataclass, replace

from knowclust.backends.optima import connected_count, dispatch
from knowclust.backends.routing import by_moves, steps
from knowclust.backends.routing.lexicographic import first_only, has_squares
from knowclust.backends.routing.method import Method
from knowclust.backends.routing.steps import Step
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.objectives import (
    ClusterCount,
    LargestDiameter,
    LeastSeparation,
    Moved,
    Objective,
    SumOfSquares,
    WeightedSum,
    minimised,
)
from knowclust.compiler.model.pair_costs import Dispersion, Pairwise
from knowclust.compiler.model.selection import Unassigned
from knowclust.compiler.model.sites import LargestRadius, SiteCost
from knowclust.compiler.terms.named import SoftPins
from knowclust.grammar.errors import Error


@dataclass(frozen=True, eq=False)
class Plan:
    method: Method
    model: Model
    steps: tuple[Step, ...] = ()
    refusal: Error | None = None  # Why the method does not take the model. Then there are no steps.


def _cheap_methods(method: Method) -> list[Step]:
    """For a route that does not itself begin by deciding the rules."""
    return [steps.decide_cheaply] if method.decides_cheaply_first else []


def _least_cost(method: Method, model: Model) -> list[Step]:
    if not (model.has_cost or method.has_own_objective):
        return [steps.draw_at_random]
    if len(model.counts) == 1 or method.takes_open_k(model):
        route = [steps.minimise]
    elif by_moves.suits(method, model):
        route = [steps.choose_k_by_moves]
    elif model.metric is not None:
        route = [steps.choose_k_by_silhouette]
    else:
        is_split = not (method.has_own_objective or model.is_selective)
        route = [steps.choose_k_by_soft_cost, *[steps.split_at_no_cost] * is_split]
    route[0] = _with_flow(route[0], method, model, model.objectives[0])
    return [*_cheap_methods(method), *route]


def _with_flow(step: Step, method: Method, model: Model, objective: Objective) -> Step:
    """Where rows are assigned to the clusters of a source by preference, and no distance counts."""
    parts = [part for _, part in minimised(objective).parts]
    is_linear = all(isinstance(part, Moved | Unassigned | SumOfSquares) for part in parts)
    has_pins = len(model[SoftPins]) and objective is model.objectives[-1]
    is_wanted = model.candidates is not None and is_linear and (has_pins or not has_squares(objective))
    return (
        steps.trying_flow(step)
        if method.tries_flow and is_wanted and not getattr(objective, "metric", None)
        else step
    )


def _step_for(method: Method, model: Model, place: int) -> Step:
    """For one objective of a chain, or for any but `sse` alone."""
    objective, is_last = model.objectives[place], place == len(model.objectives) - 1
    kinds = [type(part) for _, part in minimised(objective).parts]
    holds_pairs = any(minimised(earlier).parts_of(Pairwise) for earlier in model.objectives[:place])
    if isinstance(objective, LeastSeparation) and model.counts[0] == 1 < model.counts[-1]:
        step = steps.tighten_bound_from_two
    elif isinstance(objective, ClusterCount) and method.repairs and connected_count.suits(model):
        step = steps.step_through_k
    elif type(objective) is ClusterCount:
        step = steps.find_least_k
    elif type(objective) in dispatch.METHODS:
        step = steps.tighten_bound
    elif is_last and isinstance(objective, SumOfSquares) and _is_k_held(model.objectives[:place]):
        step = steps.break_ties
    elif method.repairs and kinds == [Moved] and not (model.is_selective or holds_pairs):
        step = steps.repair
    elif not place and by_moves.suits(method, first_only(model)):
        step = steps.optimise_sum_by_moves
    else:
        step = steps.optimise_sum
    step = _with_flow(step, method, model, objective) if step is steps.optimise_sum else step
    if model.sites is not None and isinstance(objective, WeightedSum) and step is not steps.repair:
        step = steps.trying_location(step) if method.locates else step
        is_distance = [type(part) for _, part in objective.parts] == [SiteCost]
        if is_distance and len(model.objectives) == 1 and len(model.counts) > 1:
            step = steps.at_each_k_for_silhouette(step)
    step = steps.breaking_ties(step) if place else step
    # `find_least_k` leaves time by itself.
    step = step if is_last or type(objective) is ClusterCount else steps.leaving_time_for_ties(step)
    name = f"`{objective.name}`" if isinstance(objective, WeightedSum) else objective.name
    return replace(step, words=step.words.replace("{objective}", name.replace("{", "{{").replace("}", "}}")))


def _is_k_held(earlier: tuple[Objective, ...]) -> bool:
    return bool(earlier) and all(isinstance(objective, ClusterCount) for objective in earlier)


def _chain(method: Method, model: Model) -> list[Step]:
    """A last objective that is the same for all is left out, unless a heuristic has yet to give its own clustering."""
    objectives = model.objectives
    is_bottleneck = isinstance(objectives[0], LargestDiameter | LeastSeparation | LargestRadius | Dispersion)
    planned = [] if is_bottleneck else _cheap_methods(method)
    is_idle = isinstance(objectives[-1], SumOfSquares) and not model.has_cost
    is_idle = is_idle and (method.is_complete or not _is_k_held(objectives[:-1]))
    for place in range(len(objectives) - is_idle):
        if place and has_squares(objectives[place - 1]):
            return [*planned, steps.choose_among_ties]
        if place:
            planned.append(steps.hold_k if isinstance(objectives[place - 1], ClusterCount) else steps.hold)
        planned.append(_step_for(method, model, place))
    return planned


def plan_to_solve(method: Method, model: Model) -> Plan:
    model = model.at(model.k) if len(model.counts) == 1 else model
    if not len(model.counts):
        return Plan(method, model, (steps.refute_counts,))
    if refusal := method.refuses_selection(model) or method.refuses(model):
        return Plan(method, model, refusal=refusal)
    is_plain = [type(objective) for objective in model.objectives] == [SumOfSquares]
    return Plan(method, model, tuple((_least_cost if is_plain else _chain)(method, model)))


def plan_to_check(method: Method, model: Model) -> Plan:
    """A heuristic has no way to check but to solve."""
    if method.is_complete and len(model.counts) and not method.refuses_selection(model):
        return Plan(method, model, (steps.decide,))
    plan = plan_to_solve(method, model)
    return plan if plan.refusal else Plan(method, model, (*plan.steps, steps.take_as_witness))
