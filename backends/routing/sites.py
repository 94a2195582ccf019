"""What `auto` does with a model that is all a facility location problem, at any number of clusters."""

import math
from dataclasses import replace

import numpy as np

from knowclust.backends.answer import Answer
from knowclust.backends.location.problem import Location
from knowclust.backends.routing import lexicographic, portfolio
from knowclust.backends.routing.tuning import RoutingTuning, leaving_time
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.objectives import TOLERANCE
from knowclust.compiler.terms.radius import Radius
from knowclust.support.arrays import Floats, Ints
from knowclust.support.budget import Budget

_WEIGHTLESS_WORK = 5_000_000  # Rows that are measured again, in all.


def is_provable(model: Model, budget: Budget) -> bool:
    return model.n * model.width <= budget.tuned(RoutingTuning).provable_pairs


def least_cost(model: Model, budget: Budget, known: Answer | None) -> Answer | None:
    """Of a model with one objective, minimised. None if it is no such problem, or no clustering is found."""
    if (
        model.n <= budget.tuned(RoutingTuning).exact_first_components
        or not (problem := Location.of(model)).is_equivalent
    ):
        return None
    if problem.loads is not None and not model.chooses_clusters:
        return None
    from knowclust.backends.location.solve import solve  # It loads Numba.

    # A witness is no good start, unless it has had to reach every row.
    start = (
        None
        if known is None or known.labels is None or not model[Radius].is_hard.any()
        else model.clustering(known.labels).used
    )
    labels, bound = solve(problem, budget if problem.loads is None else leaving_time(budget), start)
    answer, clustering = (
        Answer("feasible", "kmeans" if model.chooses_clusters else "poly", labels),
        model.clustering(labels),
    )
    if not model.is_met_by(clustering):
        if not len((at_k := model.at(clustering.count)).counts):
            return None
        answer = portfolio.search(lexicographic.Priced.of(at_k).model, leaving_time(budget), labels)[0]
    found = [each for each in (answer, known) if each is not None and each.labels is not None]
    if answer.labels is None:
        return None
    value, answer = min(
        ((lexicographic.signed_value(model, each), each) for each in found), key=lambda pair: pair[0]
    )
    bound = -math.inf if bound is None else bound + problem.constant
    if value <= bound + TOLERANCE * abs(value - problem.constant):
        return replace(answer, status="optimal", bound=value)
    return replace(answer, status="feasible", bound=bound if bound > problem.constant else None)


def placing_weightless_rows(answer: Answer, model: Model, weights: Floats | None, budget: Budget) -> Answer:
    """A row of weight 0 costs nothing anywhere, so a proof leaves it anywhere. It takes the nearest site, if no worse."""
    if answer.labels is None or model.sites is None or weights is None or weights.all():
        return answer
    labels, metric, model = answer.labels, model.sites.metric, model.at(model.clustering(answer.labels).count)
    rows, used = np.flatnonzero((weights == 0) & (labels >= 0)), model.clustering(labels).used
    nearest = used[metric.take(rows, used).nearest()[0]]

    def values(labels: Ints) -> Floats:
        clustering = model.clustering(labels)
        signed = [goal.value(clustering) * goal.direction for goal in model.objectives]
        return np.array(
            [
                clustering.count != len(used) or not model.is_met_by(clustering),
                model.soft_cost(clustering),
                *signed,
            ]
        )

    pending, most = [np.flatnonzero(nearest != labels[rows])], values(labels)
    for _ in range(_WEIGHTLESS_WORK // (model.n + 10_000) + 1):
        if not pending or budget.expired():
            break
        trial, some = labels.copy(), pending.pop()
        trial[rows[some]] = nearest[some]
        if (values(trial) <= most).all():
            labels = trial
        elif len(some) > 1:
            pending += np.array_split(some, 2)
    return replace(answer, labels=labels)
