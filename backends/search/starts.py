"""The labels that a run starts from."""

import numpy as np
from numpy.random import Generator

from knowclust.backends.memetic import distances, seeding
from knowclust.backends.memetic.items import Items
from knowclust.compiler.model.clustering import Clustering
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.term import EACH, ClusterTerm
from knowclust.compiler.terms.diameter import Diameter
from knowclust.support.arrays import Floats, Ints

_MOST_RENUMBERED = 4_000_000  # Entries by clusters.


def isolate(labels: Ints, singletons: Ints, points: np.ndarray, centres: Floats) -> None:
    """Give each of these items a cluster, and send that cluster's other items on."""
    taken = np.zeros(len(centres), np.bool_)
    counts = np.bincount(labels, minlength=len(taken))
    for item in singletons[np.argsort(counts[labels[singletons]], kind="stable")]:
        labels[item] = np.where(taken, np.inf, counts).argmin() if taken[labels[item]] else labels[item]
        taken[labels[item]] = True
    others = taken[labels]
    others[singletons] = False
    labels[others] = np.flatnonzero(~taken)[distances.nearest(points[others], centres[~taken])[0]]


def compact_in_diameters(term: Diameter, items: Items, radius: float, k: int, rng: Generator) -> Ints:
    """Clusters that are compact in the diameter bounds' columns too. `radius` is that of a cluster in the features."""
    parts, row = [items.points], items.item_labels(np.arange(len(items.of_row)))
    for metric, limit, _ in term.distinct_bounds():
        points = metric.coordinates[row] - metric.coordinates[row].mean(axis=0)
        parts.append(
            points * (radius * rng.uniform(1.5, 6) / max(limit, 1e-6 * np.abs(points).max(), 1e-100))
        )
    points = np.hstack(parts)
    return distances.nearest(points, seeding.oversampled(points, items.weights, k, rng))[0].copy()


def renumbering(model: Model, clustering: Clustering, rng: Generator) -> Ints:
    """New numbers under which the clusters are about nearest to meeting the rules on numbered clusters, by 2-opt."""
    k = clustering.k
    costs = np.zeros((k, k))  # Numbers by clusters.
    for term in model.terms:
        if (
            isinstance(term, ClusterTerm)
            and 0 < len(numbers := term.numbered_clusters) * k <= _MOST_RENUMBERED
        ):
            numbered = term.take(term.cluster != EACH)
            violations = numbered.about(np.full(len(numbers), EACH)).violation_by_cluster(clustering).dense(k)
            # A lone row counts for much in a rule on few rows, and squares match the largest with the largest.
            violations = np.square(violations / (violations.max(axis=1, keepdims=True) + 1e-300))
            np.add.at(costs, numbers, violations * np.where(numbered.is_hard, 1.0, 0.1)[:, None])
    number, clusters = rng.permutation(k), np.arange(k)
    for _ in range(8):
        before = number.copy()
        for name in model.numbered_clusters:
            a = int((number == name).argmax())
            change = costs[name] + costs[number, a] - costs[name, a] - costs[number, clusters]
            if change[b := int(change.argmin())] < -1e-12:
                number[a], number[b] = number[b], number[a]
        if np.array_equal(before, number):
            break
    return number


def split_and_dissolve(
    items: Items, labels: Ints, centres: Floats, blame: Floats, count: int, rng: Generator
) -> Ints:
    """The labels with `count` clusters that held too much split, or that held too little dissolved.

    Each split goes with a dissolving, done where the sum of squares suffers least if no blame says where.
    """
    k, labels = len(centres), labels.copy()
    over, under = blame / blame.max()
    ids, squares = distances.shortlists(items.points, centres, 2)
    own = distances.own_squares(items.points, centres, labels)
    other = (ids[:, 0] == labels).astype(np.int64)[:, None]
    refuge, there = np.take_along_axis(ids, other, 1)[:, 0], np.take_along_axis(squares, other, 1)[:, 0]
    floor, bias = 0.1 * (own * items.weights).sum() / k + 1e-300, np.exp(6 * (over - under))
    loss = (np.bincount(labels, np.abs(there - own) * items.weights, k) + floor) * bias
    gain = (np.bincount(labels, own * items.weights, k) + floor) * bias
    chances, is_free = np.array([over, under]) ** 8, np.ones(k, np.bool_)
    for _ in range(min(count, k // 2)):
        if not (running := (chances * is_free).cumsum())[-1]:
            break
        is_short, culprit = divmod(int(running.searchsorted((1 - rng.random()) * running[-1])), k)
        is_free[culprit] = False
        partner = int(
            np.where(is_free, (gain if is_short else 1 / loss) * rng.lognormal(0, 0.5, k), -1).argmax()
        )
        is_free[partner] = False
        split, spare = (partner, culprit) if is_short else (culprit, partner)
        members, evicted = np.flatnonzero(labels == split), labels == spare
        labels[evicted] = refuge[evicted]
        if len(members):
            offsets = items.points[members] - centres[split]
            far = (own[members] * rng.random(len(members))).argmax()
            labels[members[(offsets * offsets[far]).sum(axis=1) > 0]] = spare
    distances.fill_empty(labels, own, k)
    return labels
