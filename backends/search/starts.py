"""Construction heuristics and a perturbation, for the labels that a run starts from. `descent.py` chooses among them.

`cluster_shares` and `strata` give the loads and the classes for a balanced recursive bisection (`kmeans/bisection.py`).
`renumbering` matches clusters to their numbers by pairwise swaps. `split_and_dissolve` is a split-and-merge move.
"""

from collections.abc import Iterable

import numpy as np
from numpy.random import Generator

from knowclust.backends.memetic import distances, seeding
from knowclust.backends.memetic.items import Items
from knowclust.backends.search.linear_constraints import LinearConstraints
from knowclust.compiler.model.clustering import Clustering
from knowclust.compiler.model.metric import Metric
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.table_metric import TableMetric
from knowclust.compiler.model.term import EACH, ClusterTerm, Term
from knowclust.compiler.terms.deviation import Deviation
from knowclust.compiler.terms.diameter import Diameter
from knowclust.compiler.terms.named import SoftPins
from knowclust.support.arrays import Floats, Ints

_MOST_LOADS = 12
_MOST_RENUMBERED = 4_000_000  # Entries by clusters.
_TIGHT_DEVIATION = 0.9  # Of the whole column's.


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


def widths(terms: Iterable[Term]) -> Diameter:
    """The bounds on diameters; and for each tight cap on a standard deviation, the width of evenly spread cells with it."""
    found = []
    for term in terms:
        if isinstance(term, Diameter):
            found.append(
                term.take(np.array([not isinstance(each, TableMetric) for each in term.metric], np.bool_))
            )
        elif isinstance(term, Deviation):
            for moments, high in zip(term.moments, term.bounds.high, strict=True):
                if 0 <= high < _TIGHT_DEVIATION * moments.overall_deviation:
                    found.append(Diameter.of(Metric(moments.mean[:, None]), 12**0.5 * high))
    return Diameter.join(found)


def other_diameters(model: Model, items: Items) -> list[tuple[Floats, float]]:
    """The bounds on diameters in other columns than the features, each with the items' coordinates in those."""
    bounds = [
        (metric, limit)
        for metric, limit, _ in widths(model.terms).distinct_bounds()
        if not _is_same(metric, model.metric)
    ]
    row = items.item_labels(np.arange(len(items.of_row))) if bounds else None
    return [
        (metric.coordinates[row] - metric.coordinates[row].mean(axis=0), limit) for metric, limit in bounds
    ]


def _is_same(metric: Metric, other: Metric | None) -> bool:
    """By value, since a region has its own copy of each."""
    if metric is other or other is None or other.is_sparse:
        return metric is other
    return np.array_equal(metric.coordinates, other.coordinates)


def compact_in_diameters(
    diameters: list[tuple[Floats, float]], items: Items, radius: float, k: int, rng: Generator
) -> Ints:
    """Clusters that are compact in the columns of `other_diameters` too. `radius` is that of a cluster in the features."""
    parts = [items.points]
    for points, limit in diameters:
        parts.append(
            points * (radius * rng.uniform(1.5, 6) / max(limit, 1e-6 * np.abs(points).max(), 1e-100))
        )
    points = np.hstack(parts)
    return distances.nearest(points, seeding.oversampled(points, items.weights, k, rng))[0].copy()


def cluster_shares(constraints: LinearConstraints, items: Items, labels: Ints, k: int) -> Floats:
    """How much of a cluster each item should get, by water-filling.

    Each cluster of `labels` counts the same, except that its rows need some number of clusters under their upper
    bounds, and can fill only some number to their lower ones.
    """
    rows, bounds = constraints.rows, constraints.bounds
    needed, allowed, loads = np.zeros(k), np.full(k, np.inf), np.zeros(len(items))
    for q in np.flatnonzero(rows.totals(rows.values < 0) == 0)[:_MOST_LOADS].tolist():
        amounts = np.bincount(items.of_row[rows[q]], rows.values_of(q), len(items))
        low, high, total = bounds.low[q].clip(0).mean(), bounds.high[q].mean(), amounts.sum()
        if rows.sizes[q] < 2 * k or not high > 0:
            continue
        held = np.bincount(labels, amounts, k)
        needed = np.maximum(needed, held / high)
        allowed = np.minimum(allowed, held / low) if low > 0 else allowed
        loads += amounts / total * max(total / (k * high), k * low / total) ** 8
    allowed, loads = np.maximum(allowed, needed), loads + 1e-9 * items.sizes / len(items.of_row)
    under, over = 0.0, float(k)
    for _ in range(20):
        level = (under + over) / 2
        under, over = (level, over) if np.clip(level, needed, allowed).sum() < k else (under, level)
    return loads * (np.clip(over, needed, allowed) / (np.bincount(labels, loads, k) + 1e-300))[labels]


def strata(constraints: LinearConstraints, items: Items, k: int) -> Ints | None:
    """Classes of items that every cluster must hold an exact number of, if there are any."""
    bounds, keys = constraints.bounds, np.zeros(len(items), np.int64)
    is_exact = (np.ceil(bounds.low) == np.floor(bounds.high)).all(axis=1) & np.isinf(bounds.price).all(axis=1)
    for q in np.flatnonzero(
        is_exact & constraints.is_count & (constraints.rows.sizes < len(items.of_row))
    ).tolist():
        keys[items.of_row[constraints.rows[q]]] += np.random.default_rng(q).integers(2**40)
    values, classes = np.unique(keys, return_inverse=True)
    return classes if 1 < len(values) <= 2 * len(items) / k else None


def renumbering(model: Model, clustering: Clustering, rng: Generator) -> Ints:
    """New numbers under which the clusters are about nearest to meeting the rules on numbered clusters, by 2-opt."""
    k = clustering.k
    costs = np.zeros((k, k))  # Numbers by clusters.
    for term in model.terms:
        if (
            isinstance(term, ClusterTerm)
            and 0 < len(numbers := term.cluster[term.cluster != EACH]) * k <= _MOST_RENUMBERED
        ):
            numbered = term.take(term.cluster != EACH)
            violations = numbered.about(np.full(len(numbers), EACH)).violation_by_cluster(clustering).dense(k)
            # A lone row counts for much in a rule on few rows, and squares match the largest with the largest.
            violations = np.square(violations / (violations.max(axis=1, keepdims=True) + 1e-300))
            np.add.at(costs, numbers, violations * np.where(numbered.is_hard, 1.0, 0.1)[:, None])
    if len(pins := model[SoftPins]):
        pins = pins.take(clustering.labels[pins.row] >= 0)
        shares = pins.weight / np.bincount(pins.cluster, pins.weight).max(initial=1e-300)
        np.subtract.at(costs, (pins.cluster, clustering.labels[pins.row]), 0.1 * shares)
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
    items: Items, labels: Ints, centres: Floats, recent_violations: Floats, count: int, rng: Generator
) -> Ints:
    """The labels with `count` clusters that held too much split, or that held too little dissolved.

    `recent_violations` is as in `Activity`. To keep k, each split is paired with a dissolving, in a cluster that is chosen by the
    sum of squares and its recent_violations.
    """
    k, labels = len(centres), labels.copy()
    over, under = recent_violations / recent_violations.max()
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
