"""Costs over pairs with k open: moves open and close clusters, so that there is no loop over k.

Correlation clustering goes first, under those rules that survive a split. That is a relaxation, so it gives a bound, and
often the answer. Simulated annealing under all the rules goes on from it where it does not.
"""

from dataclasses import replace

import numpy as np

from knowclust.backends.answer import Answer
from knowclust.backends.featureless.refinement import loosest, refine
from knowclust.backends.routing.method import Method
from knowclust.backends.routing.tuning import RoutingTuning, leaving_time
from knowclust.compiler.model.clustering import Clustering
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.objectives import TOLERANCE, ClusterCount, SumOfSquares, minimised
from knowclust.compiler.model.pair_costs import Pairwise
from knowclust.compiler.terms.links import SoftLinks
from knowclust.compiler.terms.objective_bounds import ObjectiveBounds
from knowclust.support.arrays import Ints
from knowclust.support.budget import Budget


def suits(method: Method, model: Model) -> bool:
    """Of a model with one objective. Very few rows are left to the exact methods, which take one k at a time."""
    counts, goal = model.counts, minimised(model.objectives[0])
    if not method.searches or model.pending or model.is_selective:
        return False
    if not 1 < len(counts) == counts[-1] - counts[0] + 1:
        return False
    parts = [part for each in (goal, *model[ObjectiveBounds].objective) for _, part in each.parts]
    if not all(isinstance(part, Pairwise | ClusterCount | SumOfSquares) for part in parts):
        return False
    soft_count = sum(int(np.count_nonzero(~term.is_hard)) for term in model.terms)
    is_linked = model.metric is None and 0 < soft_count <= 2 * len(model[SoftLinks])
    has_pairs = is_linked or any(isinstance(part, Pairwise) for part in parts)
    return has_pairs and model.components.count > RoutingTuning.exact_first_components


def least_cost(method: Method, model: Model, budget: Budget, known: Answer | None) -> Answer:
    """The least sum of squares plus soft cost, with a bound on that. It is no worse than `known`."""
    from knowclust.backends.multicut import solve as multicut  # These load Numba.
    from knowclust.backends.search.annealing.solve import anneal

    tuning, relaxed, bound = budget.tuned(RoutingTuning), multicut.relaxation(model), model.fixed_cost
    is_plain = model.metric is None and not len(model[ObjectiveBounds])
    is_equivalent = is_plain and sum(map(len, relaxed.terms)) == sum(map(len, model.terms))
    found: list[tuple[float, Ints]] = []

    def offer(labels: Ints) -> bool:
        if (cost := model.cost(Clustering.of(labels))) < np.inf:
            found.append((cost, labels))
        return cost < np.inf

    def answer(labels: Ints, cost: float) -> Answer:
        is_proved = cost <= bound + TOLERANCE / 10 * abs(cost)
        return Answer("optimal" if is_proved else "feasible", "kmeans", labels, cost if is_proved else bound)

    start = None
    if is_plain and not is_equivalent and (labels := loosest(model)) is not None:
        return answer(labels, bound)
    if len(model[SoftLinks]):
        cut = multicut.solve(relaxed, budget.share(0.5))
        is_met, clustering = offer(cut.labels), Clustering.of(cut.labels)
        own = found[0][0] if is_met and is_equivalent else relaxed.soft_cost(clustering)
        bound = max(bound, own - cut.gap)
        is_many = len(model[SoftLinks]) > tuning.annealed_links * budget.effort
        is_close = len(model[SoftLinks]) > tuning.few_links and cut.gap <= tuning.close_gap * cut.positive
        if is_met and found[0][0] <= own and (not cut.gap or is_close or is_many):
            return answer(cut.labels, own)
        start = cut.labels if clustering.k in model.counts else None
    if known is not None and known.labels is not None:
        offer(known.labels)
    # An objective that is held leaves little hope of a way back from anywhere else.
    is_held = model[ObjectiveBounds].is_hard.any()
    if (
        start is None
        or is_held
        or not offer(anneal(model, leaving_time(budget) if not found else budget, start))
    ):
        known = known or method.witness(model.hard(), budget.for_exact_search())
        if known.labels is None:
            return known
        offer(known.labels)
        offer(anneal(model, budget, known.labels))
    cost, labels = min(found, key=lambda one: one[0])
    if is_equivalent and offer(multicut.solve(relaxed, replace(budget, effort=0.0), labels).labels):
        cost, labels = found[-1]
    elif is_plain:
        labels = refine(model, labels, budget)
        cost = model.soft_cost(Clustering.of(labels))
    return answer(labels, cost)
