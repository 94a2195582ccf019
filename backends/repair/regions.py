"""Repair by the local search, with the objective "fewest moves, then cost", on the clusters that are concerned."""

from dataclasses import replace

import numpy as np

from knowclust.backends import heuristic
from knowclust.backends.repair.instance import Instance
from knowclust.compiler.model.clustering import Region
from knowclust.compiler.model.objectives import Moved, SumOfSquares
from knowclust.support.arrays import Ints
from knowclust.support.geometry.pairs import distance_matrix


def neighbouring_clusters(instance: Instance, labels: Ints) -> Ints:
    """Those that the violations of these labels concern, and the nearest to each and to its farthest row."""
    violated = instance.violated_at_start if labels is instance.start else instance.violated(labels)
    concerned, means = np.flatnonzero(instance.clusters_concerned(labels, violated)), instance.centres[0]
    if not means.size or len(concerned) == instance.k:
        return np.arange(instance.k)
    inside = np.flatnonzero(np.isin(labels, concerned))
    points = instance.points[instance.components.first_rows[inside]]
    outward = np.argsort(np.square(points - means[labels[inside]]).sum(axis=1))
    places = means.copy()
    places[labels[inside[outward]]] = points[outward]
    nearest = np.argsort(
        distance_matrix(np.r_[means[concerned], places[concerned]], means), axis=1, kind="stable"
    )
    return np.union1d(concerned, nearest[:, : 1 + instance.tuning.nearest_clusters])


def first_repair(instance: Instance, labels: Ints) -> Ints | None:
    """The first valid labels that a search from these finds. It has no features, so it tries every cluster."""
    model, budget = instance.hard.optimising(Moved(instance.previous), SumOfSquares()), instance.budget
    budget = replace(budget, effort=budget.effort * instance.tuning.first_effort)
    found = heuristic.attempt(model, budget, instance.clustering(labels).labels, first_feasible=True)
    return found.labels[instance.components.first_rows] if found and found.feasible else None


def improved(instance: Instance, labels: Ints, clusters: Ints) -> Ints:
    """These labels after a search of these clusters. They may still break rules, but not if they met them before."""
    model = instance.model.optimising(Moved(instance.previous), *instance.model.objectives)
    clustering, budget = instance.clustering(labels), instance.budget
    budget = replace(budget, effort=budget.effort * instance.tuning.search_effort)
    if 0 < len(clusters) < instance.k and (part := model.restrict(region := Region.of(clustering, clusters))):
        found = heuristic.attempt(part, budget, region.cluster_numbers(clustering.labels[region.rows]))
        rows = region.lift(found.labels).labels if found else None
    else:
        found = heuristic.attempt(model, budget, clustering.labels)
        rows = found.labels if found else None
    return labels if rows is None else rows[instance.components.first_rows]


def matched(instance: Instance, rows: Ints) -> Ints:
    """Labels of components for any clustering, with the clusters that no rule names numbered to move the fewest rows."""
    from scipy.optimize import linear_sum_assignment

    k, previous = instance.k, instance.previous
    unnamed = np.setdiff1d(np.arange(k), instance.model.numbered_clusters)
    shared = np.bincount((rows * k + previous)[previous >= 0], minlength=k * k).reshape(k, k)
    number = np.arange(k)
    number[unnamed] = unnamed[linear_sum_assignment(shared[np.ix_(unnamed, unnamed)], maximize=True)[1]]
    return number[rows[instance.components.first_rows]]
