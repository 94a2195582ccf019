"""Sends a model to the bisection on its first objective."""

from collections.abc import Callable
from typing import Any

from knowclust.backends import exact
from knowclust.backends.answer import Answer, Refutation
from knowclust.backends.optima.cluster_count import fewest_clusters, most_clusters
from knowclust.backends.optima.diameter import least_diameter
from knowclust.backends.optima.dispersion import greatest_dispersion
from knowclust.backends.optima.radius import least_radius
from knowclust.backends.optima.separation import widest_separation
from knowclust.backends.optima.soft_cost import Decide
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.objectives import (
    ClusterCount,
    LargestDiameter,
    LeastSeparation,
    MostClusters,
    Objective,
)
from knowclust.compiler.model.pair_costs import Dispersion
from knowclust.compiler.model.sites import LargestRadius
from knowclust.support.budget import Budget

METHODS: dict[type[Objective], Callable[[Model, Any, Budget, Decide], Answer]] = {
    ClusterCount: fewest_clusters,
    MostClusters: most_clusters,
    LargestDiameter: least_diameter,
    LargestRadius: least_radius,
    LeastSeparation: widest_separation,
    Dispersion: greatest_dispersion,
}


def optimise(model: Model, budget: Budget, decide: Decide | None = None) -> Answer:
    """The best clustering by the first objective, which is one in `METHODS`: `optimal`, or `feasible` with a `bound`.

    `decide` answers the feasibility questions, and is `exact.decide` unless given. For the number of clusters the
    labels are any at the least k: the sum of squares and soft costs there are left to the caller.
    """
    model, objective = model.lowered(), model.objectives[0]
    if not len(model.counts):
        return Answer("infeasible", "poly", refutation=Refutation())
    return METHODS[type(objective)](model, objective, budget.for_exact_search(), decide or exact.decide)
