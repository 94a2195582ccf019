"""What `auto` does at one k: a sequential portfolio of the local search and the exact methods."""

from dataclasses import replace

from knowclust.backends import exact, heuristic, optima, repair
from knowclust.backends.answer import Answer, as_last_resort
from knowclust.backends.routing.tuning import RoutingTuning, leaving_time
from knowclust.compiler.model.clustering import Clustering
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.objectives import TOLERANCE
from knowclust.compiler.terms.links import MustLinks
from knowclust.support.arrays import Ints
from knowclust.support.budget import Budget


def search(model: Model, budget: Budget, start: Ints | None) -> tuple[Answer, Ints | None]:
    """The local search's answer and, if it has no clustering, the labels that came nearest to one."""
    attempt = heuristic.attempt(model, budget, start) if model.components.count >= model.k else None
    if attempt is not None and attempt.feasible:
        return Answer("feasible", "kmeans", attempt.labels), None
    note = "the engine found no clustering that meets every rule, which does not show that there is none"
    return Answer("unknown", "kmeans", note=note), None if attempt is None else attempt.labels


def search_and_prove(
    model: Model, budget: Budget, start: Ints | None = None, known: Answer | None = None
) -> Answer:
    """Search from `start`, if there is one, and then prove the answer optimal where that is cheap."""
    if model.components.count <= budget.tuned(RoutingTuning).exact_first_components:
        if start is None:
            decided = known or exact.decide(model.hard(), budget.for_exact_search())
            if (start := decided.labels) is None:
                return decided
        proved = optima.least_sse(model, budget, start)
        if proved and (proved.status != "feasible" or not model.is_selective):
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
        answer = known or repair.decide(hard, budget.for_exact_search(), hint)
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
    before, after = (model.cost(Clustering(labels, model.width)) for labels in (answer.labels, placed))
    return replace(answer, labels=placed) if after <= before * (1 + TOLERANCE) else answer
