"""The labels that a walk starts from."""

import numpy as np
from numpy.random import Generator

from knowclust.backends.kmeans.mixed.state import Model
from knowclust.backends.memetic import distances, seeding
from knowclust.backends.memetic.items import Items
from knowclust.compiler.misses import Folding, atom_misses, atom_values
from knowclust.compiler.parts import ClusterRules
from knowclust.support.arrays import Floats, Ints, Sets

_MOST_RENUMBERED = 4_000_000  # Atoms by clusters.


def seclude(labels: Ints, alone: Ints, points: np.ndarray, centres: Floats) -> None:
    """Give each of these items a cluster, and send its other items on."""
    taken = np.zeros(len(centres), np.bool_)
    counts = np.bincount(labels, minlength=len(taken))
    for item in alone[np.argsort(counts[labels[alone]], kind="stable")]:
        labels[item] = np.where(taken, np.inf, counts).argmin() if taken[labels[item]] else labels[item]
        taken[labels[item]] = True
    others = taken[labels]
    others[alone] = False
    labels[others] = np.flatnonzero(~taken)[distances.nearest(points[others], centres[~taken])[0]]


def across_widths(items: Items, model: Model, squares: Floats, rng: Generator) -> Ints:
    """Clusters that are compact in the widths' columns too. `squares` tells how large clusters are in the features."""
    spots = (model.box_low + model.box_high).reshape(model.n, model.columns) / 2
    spots -= spots.mean(axis=0)
    scales = np.zeros(model.columns)
    radius = np.sqrt(np.average(squares, weights=items.weights)) or 1.0
    for first, end, limit in zip(model.column_starts, model.column_ends, model.width_limit, strict=True):
        extent = np.abs(spots[:, first:end]).max()
        scales[first:end] = radius * rng.uniform(1.5, 6) / max(limit, 1e-6 * extent, 1e-100)
    points = np.hstack([items.points, spots * scales])
    return distances.nearest(points, seeding.oversampled(points, items.weights, model.k, rng))[0].copy()


def renumbering(rules: ClusterRules, row_labels: Ints, k: int, rng: Generator) -> Ints:
    """New numbers under which the clusters are about nearest to meeting `rules`, which are all numbered."""
    if len(rules.atoms) * k > _MOST_RENUMBERED:
        return np.arange(k)
    values = atom_values(rules, row_labels, k)
    leaves = atom_misses(rules.atoms, np.arange(len(rules.atoms))[:, None], values)
    leaves[rules.atoms.width >= 0] = 0.0
    misses = Folding(rules.formulas)(leaves)
    # A lone row counts for much in a rule on few rows, and squares match the largest with the largest.
    misses = np.square(misses / (misses.max(axis=1, keepdims=True) + 1e-300))
    costs = np.zeros((k, k))  # Numbers by clusters.
    np.add.at(costs, rules.cluster, misses * np.where(rules.formulas.hard, 1.0, 0.1)[:, None])
    number = rng.permutation(k)
    named = np.flatnonzero(Sets.grouping(rules.cluster, k).sizes)
    for _ in range(8):
        swapped = False
        for name in named:
            a, clusters = int((number == name).argmax()), np.arange(k)
            change = costs[name] + costs[number, a] - costs[name, a] - costs[number, clusters]
            b = int(change.argmin())
            if change[b] < -1e-12:
                number[a], number[b], swapped = number[b], number[a], True
        if not swapped:
            break
    return number


def mended(
    items: Items, labels: Ints, centres: Floats, blame: Floats, stress: Floats, count: int, rng: Generator
) -> Ints:
    """The labels with `count` clusters that held too much split, or that held too little dissolved.

    Each split goes with a dissolving, done where the sum of squares suffers least if no blame says where.
    A cut takes off the item under most `stress`, if any is.
    """
    k, labels = len(centres), labels.copy()
    over, under = blame.reshape(2, k) / blame.max()
    ids, squares = distances.shortlists(items.points, centres, 2)
    own = distances.own_squares(items.points, centres, labels)
    other = (ids[:, 0] == labels).astype(np.int64)[:, None]
    refuge, there = np.take_along_axis(ids, other, 1)[:, 0], np.take_along_axis(squares, other, 1)[:, 0]
    floor, bias = 0.1 * (own * items.weights).sum() / k + 1e-300, np.exp(6 * (over - under))
    loss = (np.bincount(labels, np.abs(there - own) * items.weights, k) + floor) * bias
    gain = (np.bincount(labels, own * items.weights, k) + floor) * bias
    chances, free = np.array([over, under]) ** 8, np.ones(k, np.bool_)
    for _ in range(min(count, k // 2)):
        if not (running := (chances * free).cumsum())[-1]:
            break
        lacking, culprit = divmod(int(running.searchsorted((1 - rng.random()) * running[-1])), k)
        free[culprit] = False
        partner = int(np.where(free, (gain if lacking else 1 / loss) * rng.lognormal(0, 0.5, k), -1).argmax())
        free[partner] = False
        split, spare = (partner, culprit) if lacking else (culprit, partner)
        members, evicted = np.flatnonzero(labels == split), labels == spare
        labels[evicted] = refuge[evicted]
        if len(members):
            keys = stress[members] if stress[members].any() else own[members]
            far = members[(keys * rng.random(len(members))).argmax()]
            along = ((items.points[members] - centres[split]) * (items.points[far] - centres[split])).sum(
                axis=1
            )
            labels[members[along > 0]] = spare
    distances.fill_empty(labels, own, k)
    return labels
