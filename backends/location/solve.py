"""Facility location: p-median by swaps, or ruin and recreate under capacities. Many rows are first made coarse nodes."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from knowclust.backends.kmeans.bisection import bisection_labels
from knowclust.backends.location.capacitated import Nearby, least_capacitated
from knowclust.backends.location.costs import LISTED, MATRIX, Costs, cheapest, paired
from knowclust.backends.location.loads import Loads
from knowclust.backends.location.median import least_median, spread_sites
from knowclust.backends.location.positions import Positions, anchors, positions_of, positive
from knowclust.backends.location.problem import Location, with_own_rows
from knowclust.backends.location.siting import best_sites
from knowclust.backends.location.tuning import LocationTuning
from knowclust.backends.memetic import distances
from knowclust.compiler.model.clustering import UNASSIGNED, Clustering
from knowclust.compiler.model.metric import Metric
from knowclust.compiler.model.site_metric import ALL, MAX_TABLE_CELLS, Coordinates, Matrix, Paths
from knowclust.support.arrays import Floats, Ints
from knowclust.support.budget import Budget


class Located(NamedTuple):
    labels: Ints  # Each row's site. They may break the bounds on loads, and those on the radius.
    bound: float | None = None  # Proved, on the problem's cost.


def solve(problem: Location, budget: Budget, start: Ints | None = None) -> Located:
    """`start` has sites to begin with."""
    tuning, (n, m), least = budget.tuned(LocationTuning), problem.sites.metric.shape, problem.counts[0]
    if least == m:
        labels, total = assigned(problem, np.arange(m))
        return Located(labels, total)
    nodes, metric = max(tuning.rows, tuning.rows_a_cluster * least), problem.sites.metric
    is_heavy = isinstance(metric, Paths) and not metric.is_small
    if n <= 2 * nodes and n * m <= max(tuning.pairs, 2 * n * least) and not is_heavy:
        return _directly(problem, costs_of(problem), budget, start)
    positions = positions_of(problem.cost)
    coarse, costs, pool = _coarsened(problem, positions, min(n, nodes), start, budget)
    briefly = replace(budget, effort=budget.effort * tuning.coarse_share).retuned(
        LocationTuning, bound_effort=np.inf
    )
    given = None if start is None else np.searchsorted(pool, start)
    labels = _directly(coarse, costs, briefly, given).labels
    sites = pool[Clustering.of(labels).used]
    return Located(
        assigned(problem, sites)[0] if problem.loads else _refined(problem, positions, sites, budget)
    )


def costs_of(problem: Location, sites: Ints | slice = ALL) -> Costs:
    cost, radius = problem.cost, problem.radius
    if not isinstance(sites, slice):
        cost, radius = cost.on_clusters(sites), radius.on_clusters(sites)
    fallback = problem.fallback
    besides = float(np.abs(problem.opening).sum()) + (
        0.0 if fallback is None else float(fallback.sum(where=fallback < np.inf))
    )
    costs = Costs.of(cost, radius, problem.penalty, besides)
    return costs if fallback is None else costs._replace(fallback=np.minimum(fallback, costs.far))


def assigned(problem: Location, sites: Ints) -> tuple[Ints, float]:
    """Each row at the cheapest of these sites, which are in order; but none stays empty. And the cost, had some."""
    cost, rows = problem.cost, np.arange(len(problem.cost.row_weights))
    # Where it costs nothing, a row still takes the nearest.
    breaking_ties = replace(
        cost, row_weights=positive(cost.row_weights), linear=cost.linear or (0.0 if cost.squared else 1e-30)
    )
    unbiased = costs_of(replace(problem, cost=breaking_ties, fallback=None), sites)
    costs, places = costs_of(problem, sites), cheapest(unbiased, np.arange(len(sites)))[0]
    paid = paired(costs, rows, places)
    total = float(paid.sum() + problem.opening[sites].sum())
    labels = sites[places]
    if problem.fallback is not None:
        labels[
            paired(costs._replace(fallback=np.full(len(rows), costs.far)), rows, places) > problem.fallback
        ] = UNASSIGNED
    labels = with_own_rows(labels, problem.sites, sites)
    empty = np.flatnonzero(np.bincount(labels + 1, minlength=sites[-1] + 2)[sites + 1] == 0)
    spare = len(sites) - problem.counts[0]
    for place in [*empty[spare:].tolist()]:
        regrets = paired(unbiased, rows, np.full(len(rows), place)) - paid
        is_free = (labels < 0) | (np.bincount(labels + 1)[labels + 1] > 1)
        labels[np.where(is_free, regrets, np.inf).argmin()] = sites[place]
    return labels, total * (1 - 1e-13 * np.sign(total))


def _directly(problem: Location, costs: Costs, budget: Budget, start: Ints | None) -> Located:
    tuning, rng, (least, most) = (
        budget.tuned(LocationTuning),
        np.random.default_rng(budget.seed),
        problem.counts,
    )
    anchor = anchors(problem.sites)
    if start is None or not least <= len(start) <= most:
        start = spread_sites(costs, anchor, min(max(_fewest(problem), tuning.first_sites), most), rng)
    if problem.loads is None:
        grain = float(_is_integral(costs, problem.opening)) if budget.effort >= tuning.bound_effort else None
        opened = least_median(costs, problem.opening, problem.counts, start, budget, grain)
        return Located(assigned(problem, np.sort(opened.sites))[0], opened.bound)
    briefly = replace(budget, effort=min(budget.effort, 1.0) * tuning.median_effort)
    sites = least_median(
        costs, problem.opening, (min(_fewest(problem), most), most), start, briefly, None
    ).sites
    labels, near = assigned(problem, np.sort(sites))[0], _nearby(problem, anchor, tuning.neighbours)
    return Located(
        least_capacitated(costs, problem.loads, problem.opening, near, problem.counts, labels, budget)
    )


def _fewest(problem: Location) -> int:
    """So many sites are needed at the least, for their capacities to add up."""
    if (loads := problem.loads) is None:
        return problem.counts[0]
    room = np.cumsum(-np.sort(-loads.high.clip(0), axis=0), axis=0)
    return max(problem.counts[0], 1 + int((room < loads.amounts.sum(axis=0)).sum(axis=0).max()))


def _is_integral(costs: Costs, opening: Floats) -> bool:
    """Whether every cost is a whole number that floating point adds up exactly."""
    lookup, factors = costs.lookup, np.array([costs.linear, costs.squared])
    numbers = [costs.weights, factors, costs.prices, opening, costs.fallback[costs.fallback < costs.far]]
    if factors.any():
        if lookup.kind not in (MATRIX, LISTED):
            return False
        numbers.append(lookup.points if lookup.kind == MATRIX else lookup.values)
    return costs.far < 2**50 and all((values == np.rint(values)).all() for values in numbers)


def _nearby(problem: Location, anchor: Ints, count: int) -> Nearby:
    def nearest_others(points: np.ndarray) -> Ints:
        most = min(count, len(points) - 1)
        return (
            Metric(points).nearest(np.arange(len(points)), most, 0.0) if most else np.zeros((1, 1), np.int64)
        )

    (rows, sites), own, metric = positions_of(problem.cost), problem.sites.rows, problem.sites.metric
    if own is None or len(own) < len(rows):
        lists = nearest_others(rows), metric.nearest()[0], nearest_others(sites), anchor
    elif isinstance(metric, Matrix | Paths) and len(rows) > count + 1:
        others = np.argpartition(metric.table(), count, axis=1)[:, : count + 1]
        others = np.take_along_axis(others, np.take_along_axis(metric.table(), others, 1).argsort(axis=1), 1)[
            :, 1:
        ]
        lists = own[others], np.argsort(own), others[own], own
    else:
        others, site = nearest_others(rows), np.argsort(own)
        lists = others, site, site[others[own]], own
    near_rows, site, near_sites, anchor = (np.require(each, np.int64, ["C", "W"]) for each in lists)
    return Nearby(near_rows, site, near_sites, anchor, int(own is not None))


def _coarsened(
    problem: Location, positions: Positions, count: int, start: Ints | None, budget: Budget
) -> tuple[Location, Costs, Ints]:
    """On typical rows of about equal cells, and a pool of the sites, in order. There, sites need not hold their own rows."""
    tuning, rng, cost = budget.tuned(LocationTuning), np.random.default_rng(budget.seed), problem.cost
    (n, m), weights = cost.sites.metric.shape, positive(cost.row_weights)
    sample = np.sort(rng.choice(n, min(n, tuning.sample_a_node * count), replace=False))
    points = np.ascontiguousarray(positions.rows[sample], np.float64)
    node = (
        bisection_labels(points, np.ones(len(sample)), count, rng)
        if count < len(sample)
        else np.arange(count)
    )
    squares = distances.own_squares(points, distances.means(points, weights[sample], node, count), node)
    typical = sample[np.lexsort((squares, node))[np.cumsum(sizes := np.bincount(node)) - sizes]]

    def summed(amounts: Floats) -> Floats:
        sums = np.bincount(node, amounts[sample], count).astype(np.float64)
        return sums * (amounts.sum() / sums.sum() if amounts.min() >= 0 and sums.any() else n / len(sample))

    metric, pool = cost.sites.metric, np.arange(m)
    most = tuning.pairs / count if not isinstance(metric, Paths) else MAX_TABLE_CELLS / len(metric.graph)
    if m > (most := int(max(most, 4 * problem.counts[0]))):
        nearest = np.unique(Coordinates(positions.rows[typical], positions.sites).nearest()[0])
        pool = np.union1d(rng.permutation(nearest)[:most], rng.choice(m, problem.counts[0], replace=False))
        pool = pool if start is None else np.union1d(pool, start)
    sites = replace(cost.sites.take(ALL, pool).take(typical), rows=None)
    radius, loads = problem.radius.on_clusters(pool), problem.loads
    coarse = replace(
        problem,
        cost=replace(cost, sites=sites, row_weights=summed(cost.row_weights)),
        radius=replace(radius, metric=np.full(len(radius), sites.metric), weight=radius.weight * n / count),
        opening=problem.opening[pool],
        fallback=None
        if problem.fallback is None
        else np.bincount(node, problem.fallback[sample]) * n / len(sample),
        loads=loads
        and Loads(np.column_stack(list(map(summed, loads.amounts.T))), loads.low[pool], loads.high[pool]),
        counts=(problem.counts[0], min(problem.counts[1], len(pool), count)),
    )
    return coarse, costs_of(coarse), pool


def _refined(problem: Location, positions: Positions, sites: Ints, budget: Budget) -> Ints:
    """On all the rows, by Maranzana's alternating method. Sites that cost different amounts to open stay as they are."""
    tuning, metric, (labels, total) = (
        budget.tuned(LocationTuning),
        problem.sites.metric,
        assigned(problem, sites),
    )
    if np.ptp(problem.opening) or labels.min() < 0:
        return labels
    rounds = min(
        tuning.refinements, tuning.refinement_work * budget.effort / (len(labels) * (3 * len(sites) + 200))
    )
    for _ in range(int(rounds) + (budget.effort >= 1)):
        if budget.expired():
            break
        sites, places = np.unique(labels, return_inverse=True)
        clustering, pool = Clustering(places, len(sites)), np.arange(metric.shape[1])
        if isinstance(metric, Paths) and not metric.is_small:
            means = distances.means(positions.rows, positive(problem.cost.row_weights), places, len(sites))
            tried = max(2, MAX_TABLE_CELLS // 4 // len(metric.graph) // len(sites))
            pool = np.union1d(sites, distances.shortlists(means, positions.sites, min(tried, len(pool)))[0])
        own = None if problem.sites.rows is None else problem.sites.rows[pool]
        inside = Positions(positions.rows, positions.sites[pool])
        costs = costs_of(problem, ALL if len(pool) == metric.shape[1] else pool)
        found = best_sites(costs, inside, own, clustering, tuning.siting_pairs, np.searchsorted(pool, sites))
        if found is None or np.array_equal(moved := np.sort(pool[found[0]]), sites):
            break
        if (better := assigned(problem, moved))[1] >= total:
            break
        labels, total = better
    return labels
