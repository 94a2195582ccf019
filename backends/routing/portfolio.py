"""What `auto` does at one k: a sequential portfolio of the local search and the exact methods."""

from dataclasses import replace

from knowclust.backends import exact, heuristic, optima
from knowclust.backends.answer import Answer, Refutation, as_last_resort
from knowclust.backends.routing.tuning import RoutingTuning, leaving_time
from knowclust.compiler.model.clustering import Clustering
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.objectives import TOLERANCE, Moved
from knowclust.compiler.terms.links import MustLinks
from knowclust.compiler.terms.objective_bounds import ObjectiveBounds
from knowclust.support.arrays import Ints
from knowclust.support.budget import Budget


def search(model: Model, budget: Budget, start: Ints | None) -> tuple[Answer, Ints | None]:
    """The local search's answer and, if it has no clustering, the labels that came nearest to one."""
    attempt = heuristic.attempt(model, budget, start) if model.components.count >= model.k else None
    if attempt is not None and attempt.feasible:
        return Answer("feasible", "kmeans", attempt.labels), None
    note = "the engine found no clustering that meets every rule, which does not show that there is none"
    return Answer("unknown", "kmeans", note=note), None if attempt is None else attempt.labels


def fewest_moves(model: Model, moved: Moved, budget: Budget) -> Answer:
    """A repair, with the fewest rows as its `bound`. It leaves out the model's bounds on moves, and may break them."""
    from knowclust.backends.repair import repair

    bounds = model[ObjectiveBounds]
    relaxed = model.without(ObjectiveBounds).plus(bounds.take(~bounds.involves(Moved)))
    answer = repair(relaxed, moved.previous, budget, keeps_numbers=moved.free_names is None)
    return replace(answer, bound=answer.details.get("at_least"), details={})


def decide(model: Model, budget: Budget, hint: Ints | None = None) -> Answer:
    """As `exact.decide`. Under a bound on moves a repair goes first, since it meets any such bound that can be met."""
    bounds = model.lowered().hard()[ObjectiveBounds]
    is_tiny = model.components.count <= budget.tuned(RoutingTuning).exact_first_components
    for goal, high in zip(bounds.objective, bounds.bounds.high, strict=True):
        (factor, moved), *others = goal.parts
        if isinstance(moved, Moved) and not others and not is_tiny:
            answer = exact.refute_quickly(model, budget) or fewest_moves(
                model.hard(), moved, leaving_time(budget)
            )
            if answer.status == "infeasible":
                return answer
            if answer.labels is not None and model.is_met_by(Clustering.of(answer.labels)):
                return replace(answer, bound=None)
            if goal.constant + factor * (answer.bound or 0) * moved.amounts[moved.previous >= 0].min() > high:
                return Answer("infeasible", answer.backend, refutation=Refutation())
            break
    return exact.decide(model, budget, hint)


def search_and_prove(
    model: Model, budget: Budget, start: Ints | None = None, known: Answer | None = None
) -> Answer:
    """Search from `start`, if there is one, and then prove the answer optimal where that is cheap."""
    if model.components.count <= budget.tuned(RoutingTuning).exact_first_components:
        if start is None:
            decided = known or exact.decide(model.hard(), budget.for_exact_search())
            if (start := decided.labels) is None:
                return decided
        if proved := optima.least_sse(model, budget, start):
            return proved
    if start is None and known is None and (refuted := exact.refute_quickly(model.hard(), budget)):
        return refuted
    answer = _search_or_decide(model, budget, start, known)
    if answer.labels is None:
        return answer
    return optima.least_sse(model, budget, answer.labels) or answer


def _search_or_decide(model: Model, budget: Budget, start: Ints | None, known: Answer | None) -> Answer:
    """A search that finds nothing starts again from the `known` clustering, or from an exact method's."""
    hard = model.hard()
    share = leaving_time(budget) if start is None and not hard.only(MustLinks) else budget
    answer, nearest = search(model, share, start)
    if answer.labels is None:
        hint = None if share.expired() else nearest  # Labels from a search that was cut short would mislead.
        answer = known or decide(hard, budget.for_exact_search(), hint)
    elif not share.expired():
        return answer
    if answer.labels is None:
        return answer
    if not budget.expired() and (resumed := search(model, budget, answer.labels)[0]).labels is not None:
        return resumed
    return answer if answer.backend == "kmeans" else as_last_resort(answer)


def placing_weightless_rows(answer: Answer, model: Model, budget: Budget) -> Answer:
    """A row of weight 0 costs nothing anywhere, so a proof leaves it anywhere. The local search takes the nearest."""
    is_searched = answer.backend == "kmeans" and answer.status != "optimal"
    if answer.labels is None or model.weights is None or model.weights.all() or is_searched:
        return answer
    if (placed := search(model, budget, answer.labels)[0].labels) is None:
        return answer
    before, after = (model.cost(Clustering(labels, model.k)) for labels in (answer.labels, placed))
    return replace(answer, labels=placed) if after <= before * (1 + TOLERANCE) else answer
