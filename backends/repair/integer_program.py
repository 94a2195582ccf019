"""Repair of a small table by CP-SAT, on the encoding that every term gives: the fewest moves, and then the least cost."""

import math

import numpy as np

from knowclust.backends import cpsat
from knowclust.backends.cpsat.search import CpSatSearch
from knowclust.backends.cpsat.squares import sum_of_squares
from knowclust.backends.mssc.means import ComponentMeans
from knowclust.backends.repair.instance import Finding, Instance
from knowclust.compiler.boolean.formula import TRUE, TooLarge
from knowclust.compiler.model.clustering import Clustering
from knowclust.compiler.model.model import Model
from knowclust.support.arrays import Ints


def fewest_moves(instance: Instance, hint: Ints, bound: float) -> Finding:
    """The hint may break rules. `bound` is one that is known already."""
    first_rows = instance.components.first_rows

    def moved(rows: Ints) -> float:
        is_valid = instance.hard.is_met_by(Clustering(rows, instance.k))
        return instance.moved(rows[first_rows]) if is_valid else math.inf

    if (search := _with_moves(instance, instance.hard, bound, instance.model.n)) is None:
        return Finding(None, bound)
    costs = search.assignment_costs(instance.extra_moves(np.arange(len(hint))))
    answer = search.minimise(costs, moved, instance.clustering(hint).labels, instance.forced)
    proved = math.inf if answer.status == "infeasible" else math.ceil((answer.bound or 0) - 1e-6)
    return Finding(None if answer.labels is None else answer.labels[first_rows], max(bound, proved))


def least_cost(instance: Instance, labels: Ints) -> Ints:
    """Of the repairs that move no more rows than this one, a cheap one; with few components, the cheapest."""
    model, rows = instance.model, instance.clustering(labels).labels

    def cost(rows: Ints) -> float:
        return model.cost(Clustering(rows, instance.k))

    if (search := _with_moves(instance, model, 0, instance.moved(labels))) is None:
        return labels
    found = search.improve(search.assignment_costs(instance.squares(np.arange(len(labels)))), rows).labels
    rows = found if found is not None and cost(found) < cost(rows) else rows
    if len(labels) <= instance.tuning.exact_components and not instance.budget.expired():
        means = ComponentMeans.of(model)
        found = search.minimise(
            sum_of_squares(search, means, cost(rows) - means.floor), cost, rows, means.floor
        ).labels
        rows = rows if found is None else found
    return rows[instance.components.first_rows]


def _with_moves(instance: Instance, model: Model, least: float, most: float) -> CpSatSearch | None:
    count, work = instance.components.count, instance.tuning.cpsat_work * instance.budget.effort
    allowed = np.ones((count, instance.k), np.bool_)  # Clusters are not interchangeable here.
    try:
        search = cpsat.build(model, instance.budget, allowed=allowed, work=work)
    except TooLarge:
        return None
    if search is not None:
        variables, moves = search.assignment_costs(instance.extra_moves(np.arange(count)))
        low, high = int(least) - instance.forced, int(most) - instance.forced
        search.formula.linear(TRUE, variables[:, None], moves.astype(np.int64), low, high)
    return search
