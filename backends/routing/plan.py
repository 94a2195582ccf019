"""The steps that a method takes on a model. This is the only place where the route is decided."""

from collections.abc import Callable
from dataclasses import dataclass

from knowclust.backends.routing import steps
from knowclust.backends.routing.method import Method
from knowclust.backends.routing.steps import Step
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.objectives import (
    ClusterCount,
    LargestDiameter,
    LeastSeparation,
    Objective,
    SumOfSquares,
)
from knowclust.grammar.errors import Error


@dataclass(frozen=True, eq=False)
class Plan:
    method: Method
    model: Model
    steps: tuple[Step, ...] = ()
    refusal: Error | None = None  # Why the method does not take the model. Then there are no steps.


@dataclass(frozen=True)
class Route:
    """How one kind of objective is optimised. Objectives are lexicographic, so each has its steps in turn."""

    first: Callable[[Method, Model], list[Step]]  # As the first objective.
    later: Callable[[Method, Model], list[Step]] | None = None  # To break the ties of those before it.
    hold: Step | None = None  # Keeps its value while later objectives break its ties.


def _cheap_methods(method: Method) -> list[Step]:
    """For a route that does not itself begin by deciding the rules."""
    return [steps.decide_cheaply] if method.decides_cheaply_first else []


def _least_cost(method: Method, model: Model) -> list[Step]:
    if not (model.has_cost or method.has_own_objective):
        return [steps.draw_at_random]
    if len(model.counts) == 1 or method.takes_open_k(model):
        route = [steps.minimise]
    elif model.metric is not None:
        route = [steps.choose_k_by_silhouette]
    else:
        route = [steps.choose_k_by_soft_cost, *([] if method.has_own_objective else [steps.split_at_no_cost])]
    return [*_cheap_methods(method), *route]


def _least_cost_of_ties(method: Method, model: Model) -> list[Step]:
    """A heuristic always runs, so that the clustering is its own."""
    return [steps.break_ties] if model.has_cost or not method.is_complete else []


def _widest_separation(method: Method, model: Model) -> list[Step]:
    return [steps.tighten_bound_from_two if model.counts[0] == 1 < model.counts[-1] else steps.tighten_bound]


ROUTES: dict[type[Objective], Route] = {
    SumOfSquares: Route(_least_cost, later=_least_cost_of_ties),
    ClusterCount: Route(lambda method, _: [*_cheap_methods(method), steps.find_least_k], hold=steps.hold_k),
    LargestDiameter: Route(lambda method, model: [steps.tighten_bound]),
    LeastSeparation: Route(_widest_separation),
}


def plan_to_solve(method: Method, model: Model) -> Plan:
    model = model.at(model.k) if len(model.counts) == 1 else model
    if not len(model.counts):
        return Plan(method, model, (steps.refute_counts,))
    if refusal := method.refuses(model):
        return Plan(method, model, refusal=refusal)
    earlier, *others = model.objectives
    planned = ROUTES[type(earlier)].first(method, model)
    for objective in others:
        hold, later = ROUTES[type(earlier)].hold, ROUTES[type(objective)].later
        if hold is None or later is None:
            refusal = Error(f"the {objective.name} cannot break the ties of the {earlier.name}")
            return Plan(method, model, refusal=refusal)
        if tie_breaking := later(method, model):
            planned += [hold, *tie_breaking]
        earlier = objective
    return Plan(method, model, tuple(planned))


def plan_to_check(method: Method, model: Model) -> Plan:
    """A heuristic has no way to check but to solve."""
    if method.is_complete and len(model.counts):
        return Plan(method, model, (steps.decide,))
    plan = plan_to_solve(method, model)
    return plan if plan.refusal else Plan(method, model, (*plan.steps, steps.take_as_witness))
