"""Clusters whose centres are sites: the cost of each item at each, and the bounds on its distance.

Each item has a weight of its own for being out of reach. Sites stay fixed, or else each follows its cluster: after a
sweep it moves to the best of those near the cluster's mean (Maranzana's location step).
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from knowclust.backends.location.costs import LISTED, Costs, longest, measure, soft_cost
from knowclust.backends.memetic import distances
from knowclust.backends.search import partition
from knowclust.backends.search.activity import SURPLUS, Activity, wake, wake_cluster
from knowclust.backends.search.kernels.squares import Squares
from knowclust.backends.search.layout import Layout
from knowclust.backends.search.partition import Deltas, Partition, draw
from knowclust.backends.search.schedule import Iteration
from knowclust.backends.search.serving import Serving
from knowclust.backends.search.weights import Totals, Weights, leak_pair_weights, raise_pair_weight
from knowclust.compiler.model.site_metric import FINITE, Matrix
from knowclust.compiler.model.sites import SiteCost, Sites
from knowclust.compiler.terms.radius import Radius
from knowclust.support.arrays import Floats, Ints, Sets
from knowclust.support.jit import inline, kernel, signed

MUTABLE = ("site", "cluster", "sited_at", "tried", "keys")
_MOST_TRIED, _USUALLY_TRIED, _LEAST_TRIED = 48, 10, 5  # Sites for one cluster,
_PAIRS_TRIED = 20_000  # and pairs of a site and an item.
_SMALL_CLUSTER = 300  # A larger one keeps its site until it has drifted by
_LEAST_DRIFT = 0.02  # this share of a cluster's radius.
_CURRENT = -math.inf


class SiteState(NamedTuple):
    costs: Costs
    longest: float  # Stands in for an infinite distance.
    is_priced: int  # Whether the costs take the place of the sum of squares.
    is_bounded: int  # Whether any row may be out of reach.
    starts: Ints  # For each item, its rows; for a coarse node, one that stands for them all.
    rows: Ints
    site: Ints  # For each cluster,
    cluster: Ints  # and for each site its cluster, or -1.
    weights: Weights  # One for each item, and then any soft price.
    # The rest is for sites that follow their clusters.
    positions: Floats  # On the scale of the items' points. It has no rows where sites are fixed.
    own_starts: Ints  # For each item, the sites that are its rows. It is empty where sites are not rows.
    own: Ints
    sited_at: Floats  # Each cluster's drift when it last chose its site; minus infinity once it has changed.
    tried: Ints
    keys: Floats  # For each that is tried: how near it is, its cost, and its weighted violation.


def build(objective: list[Serving], radius: Radius, layout: Layout) -> SiteState:
    items, k, serving = layout.items, layout.k, objective[0] if objective else None
    radius = radius if serving is None or serving.is_fixed else serving.radius
    if serving is None:
        metric = radius.metric[0] if len(radius) else Matrix(np.zeros((layout.row_count, k)))
        cost = SiteCost(Sites(metric), np.zeros(layout.row_count))
    else:
        factor = items.penalty / serving.penalty  # From the model's units to the items'.
        cost = replace(
            serving.cost, linear=factor * serving.cost.linear, squared=factor * serving.cost.squared
        )
    costs, rows, m = (
        Costs.of(cost, radius, items.penalty),
        Sets.grouping(items.of_row, len(items)),
        len(cost.sites),
    )
    if layout.is_coarse:
        rows = Sets(np.arange(len(items) + 1), _typical_rows(serving, rows, items.of_row))
        weights, sizes = costs.weights.copy(), costs.sizes.copy()
        weights[rows.members], sizes[rows.members] = np.bincount(items.of_row, costs.weights), items.sizes
        costs = costs._replace(weights=weights, sizes=sizes)
    positions, own = np.zeros((0, items.points.shape[1])), Sets(np.zeros(0, np.int64))
    if serving is not None and not serving.is_fixed:
        positions = serving.site_positions(items)
        own = (
            own
            if cost.sites.rows is None
            else _own_sites(cost.sites.rows, rows, items.of_row, layout.is_coarse)
        )
    is_bounded = bool(radius.is_hard.any())
    prices = np.r_[np.full(len(items) * is_bounded, np.inf), np.unique(costs.prices[costs.prices > 0])[-1:]]
    flags = longest(costs.lookup), int(serving is not None), int(is_bounded)
    places = np.arange(k), np.where(np.arange(m) < k, np.arange(m), -1), Weights.of(prices, 1.0)
    buffers = np.zeros(k), np.zeros(_MOST_TRIED, np.int64), np.zeros((3, _MOST_TRIED))
    return SiteState(
        costs, *flags, rows.starts, rows.members, *places, positions, own.starts, own.members, *buffers
    )


def _typical_rows(serving: Serving | None, rows: Sets, of_row: Ints) -> Ints:
    """For each node, the row nearest its mean."""
    typical = rows.members[rows.starts[:-1]]
    if serving is not None:
        points = serving.positions.rows
        squares = distances.own_squares(
            points, distances.means(points, serving.weights, of_row, len(rows)), of_row
        )
        least = np.minimum.reduceat(squares[rows.members], rows.starts[:-1])
        nearest = np.flatnonzero(squares == least[of_row])
        typical[of_row[nearest]] = nearest
    return typical


def _own_sites(own_rows: Ints, rows: Sets, of_row: Ints, is_coarse: bool) -> Sets:
    """A coarse node offers just one, which is its typical row if that is a site."""
    item = of_row[own_rows]
    if is_coarse:
        offered, is_typical = np.zeros(len(rows), np.int64), rows.members[item] == own_rows
        offered[item] = np.arange(len(item))
        offered[item[is_typical]] = np.flatnonzero(is_typical)
        item = np.where(offered[item] == np.arange(len(item)), item, -1)
    return Sets.grouping(item, len(rows))


@inline
def _measured(t: SiteState, i: int, j: int) -> tuple[float, float, float]:
    """Of item i at site j: its cost, its soft cost, and how many of its rows are out of reach."""
    costs, cost, soft, beyond = t.costs, 0.0, 0.0, 0.0
    for entry in range(t.starts[i], t.starts[i + 1]):
        row = t.rows[entry]
        length, square = measure(costs.lookup, row, j)
        beyond += costs.sizes[row] if length > costs.reach[j] else 0.0
        soft += soft_cost(costs, row, j, length)
        length, square = (length, square) if length <= FINITE else (t.longest, t.longest * t.longest)
        cost += costs.weights[row] * (costs.linear * length + costs.squared * square)
    return cost, soft, beyond


@inline
def propose(t: SiteState, i: int, out: Deltas, count: int) -> int:
    """Where few distances are listed, points say little about which sites are in reach."""
    lookup, row = t.costs.lookup, t.rows[t.starts[i]]
    if lookup.kind == LISTED:
        for entry in range(lookup.starts[row], lookup.starts[row + 1]):
            if t.cluster[lookup.members[entry]] >= 0:
                count = partition.propose(out, count, t.cluster[lookup.members[entry]])
    return count


@kernel
def add_deltas(t: SiteState, squares: Squares, p: Partition, i: int, clusters: Ints, out: Deltas) -> float:
    a, weight, per_mass = p.labels[i], t.weights.current[i] if t.is_bounded else 0.0, 1 / squares.weights[i]
    own, own_soft, own_beyond = _measured(t, i, t.site[a])
    out.squares[a] = own * per_mass
    for c in clusters:
        cost, soft, beyond = _measured(t, i, t.site[c])
        out.objective[c] += (cost - own) + (soft - own_soft)
        out.penalty[c] += weight * beyond
        out.squares[c] = cost * per_mass
    p.work[0] += 5 * (1 + len(clusters)) * (t.starts[i + 1] - t.starts[i])
    return -weight * own_beyond


@inline
def apply(t: SiteState, p: Partition, a: int, b: int) -> None:
    if p.sizes[a] <= _SMALL_CLUSTER:
        t.sited_at[a] = -math.inf
    if p.sizes[b] <= _SMALL_CLUSTER:
        t.sited_at[b] = -math.inf


@inline
def _offer(t: SiteState, j: int, key: float, count: int, most: int) -> int:
    """Keep site j among the `most` of least key. Returns how many are kept."""
    if count == most and key >= t.keys[0, count - 1]:
        return count
    place = min(count, most - 1)
    while place and t.keys[0, place - 1] > key:
        t.keys[0, place], t.tried[place], place = t.keys[0, place - 1], t.tried[place - 1], place - 1
    t.keys[0, place], t.tried[place] = key, j
    return min(count + 1, most)


@inline
def _key(t: SiteState, squares: Squares, j: int, c: int, lucky: int) -> float:
    total = 0.0
    for axis in range(t.positions.shape[1]):
        total += (t.positions[j, axis] - squares.centres[c, axis]) ** 2
    return _CURRENT if j == t.site[c] else 0.0 if j % 61 == lucky else total


@kernel
def _choose_site(t: SiteState, squares: Squares, p: Partition, c: int, most: int) -> bool:
    """The least violation comes first. Returns whether the site of cluster c has changed."""
    most, count = min(most, max(_LEAST_TRIED, _PAIRS_TRIED // max(p.sizes[c], 1))), 0
    # A site far from the mean may be the one that reaches every row, so in a small cluster some are tried by chance.
    lucky, i = draw(p) % 61 if p.sizes[c] <= _SMALL_CLUSTER and len(t.own_starts) else -1, p.head[c]
    while i >= 0 and len(t.own_starts):
        for j in t.own[t.own_starts[i] : t.own_starts[i + 1]]:
            count = _offer(t, j, _key(t, squares, j, c, lucky), count, most)
        i = p.successor[i]
    for j in range(0 if len(t.own_starts) else len(t.cluster)):
        if t.cluster[j] < 0 or t.cluster[j] == c:
            count = _offer(t, j, _key(t, squares, j, c, lucky), count, most)
    for place in range(count):
        t.keys[1, place] = t.keys[2, place] = 0.0
    i, best = p.head[c], 0
    while i >= 0:
        for place in range(count):
            cost, soft, beyond = _measured(t, i, t.tried[place])
            t.keys[1, place] += cost + soft
            t.keys[2, place] += beyond * (t.weights.current[i] + 1e-300) if t.is_bounded else 0.0
        i = p.successor[i]
    for place in range(count):
        is_cheaper = t.keys[1, place] < t.keys[1, best] * (1 - 1e-12)
        if t.keys[2, place] < t.keys[2, best] or (t.keys[2, place] == t.keys[2, best] and is_cheaper):
            best = place
    p.work[0] += p.sizes[c] * (15 + 5 * count) + (0 if len(t.own_starts) else 3 * len(t.cluster))
    if not count or t.tried[best] == t.site[c]:
        return False
    t.cluster[t.site[c]] = -1 if t.cluster[t.site[c]] == c else t.cluster[t.site[c]]
    t.site[c], t.cluster[t.tried[best]] = t.tried[best], c
    return True


@inline
def recompute(t: SiteState, squares: Squares, p: Partition) -> None:
    """A cluster may get a site only once another has given it up, so a change may call for a second pass."""
    for _ in range(0 if not len(t.positions) else 1 if len(t.own_starts) else 3):
        has_changed = False
        for c in range(len(t.site)):
            has_changed |= _choose_site(t, squares, p, c, signed(_MOST_TRIED))
        if not has_changed:
            break


@kernel
def update(
    t: SiteState, squares: Squares, p: Partition, active: Activity, step: Iteration, totals: Totals
) -> Totals:
    for c in range(len(t.site) if len(t.positions) else 0):
        is_violated = t.is_bounded and active.recent_violations[SURPLUS, c] > 0.5
        if active.drift[c] - t.sited_at[c] > _LEAST_DRIFT * active.radius or is_violated:
            t.sited_at[c] = active.drift[c]
            if _choose_site(t, squares, p, c, _MOST_TRIED if is_violated else _USUALLY_TRIED):
                wake_cluster(active, c)
    violation, soft_total = 0.0, 0.0
    if t.is_bounded or (step.measures and len(t.costs.limits)):
        for i in range(len(p.labels)):
            _, soft, beyond = _measured(t, i, t.site[p.labels[i]])
            violation, soft_total = violation + beyond, soft_total + soft
            if beyond:
                raise_pair_weight(t.weights, i, step, 1.0)
                wake(active, i)
                active.recent_violations[SURPLUS, p.labels[i]] = max(
                    active.recent_violations[SURPLUS, p.labels[i]], 1.0
                )
        leak_pair_weights(t.weights, step)
        p.work[0] += 7 * len(t.rows)
    return Totals(totals.violation + violation, totals.soft_cost + soft_total, totals.unsettled)


@inline
def total_cost(t: SiteState, p: Partition) -> float:
    total = 0.0
    for i in range(len(p.labels)):
        total += _measured(t, i, t.site[p.labels[i]])[0]
    p.work[0] += 6 * len(t.rows)
    return total
