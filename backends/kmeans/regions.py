"""POPMUSIC (Taillard and Voss), for very many clusters: one region of neighbouring clusters at a time.

A region's rows are clustered again among its own clusters, so the bounds hold throughout, and a round takes time
in proportion to the rows, whatever k is. Each round draws the borders afresh.
"""

import math
from enum import Enum, auto
from functools import partial

import numpy as np
from numpy.random import Generator

from knowclust.backends.kmeans.bisection import bisection_order
from knowclust.backends.kmeans.bounded import BoundedDescent
from knowclust.backends.memetic import seeding
from knowclust.backends.memetic.descent import Candidate
from knowclust.support.arrays import Ints, Sets, offsets


class Stage(Enum):
    RESTART = auto()  # Each region starts from new centres.
    DISTANT = auto()  # The same, with regions of three distant parts, so that a spare cluster can go far.
    POLISH = auto()
    # Under no rules, a few passes over everything: with many columns, neighbours do not fit in a region.
    FINISH = auto()


_STAGES = (Stage.RESTART, Stage.POLISH, Stage.DISTANT, *[Stage.POLISH] * 4, Stage.FINISH)  # At effort 1.


def by_regions(whole: BoundedDescent, start: Ints | None = None) -> Candidate:
    """Within the bounds, and no worse than the items' labels in `start` if those are within them."""
    budget, tuning, rng = whole.budget, whole.tuning, np.random.default_rng(whole.budget.seed)
    best = whole.evaluate(_first_labels(whole, rng) if start is None or not whole.holds(start) else start)
    done, stages = 0, math.ceil(len(_STAGES) * budget.effort)
    for _ in range(tuning.rounds_per_stage * stages):
        if done == stages or best.cost == 0 or budget.expired():
            break
        budget.progress("searching", done / stages)
        found = _round(whole, best, _STAGES[done % len(_STAGES)], rng)
        done += found.cost >= (1 - tuning.repeat_gain) * best.cost
        best = min(best, found, key=lambda one: one.cost)
    return best


def _round(whole: BoundedDescent, best: Candidate, stage: Stage, rng: Generator) -> Candidate:
    if stage is Stage.FINISH and not whole.has_bounds and whole.pass_work < whole.tuning.longest_pass:
        return whole.refine(best.centres, best, 4 * whole.pass_work)
    count, pieces = whole.k // whole.tuning.region_clusters, 3 if stage is Stage.DISTANT else 1
    spans = _apportioned(whole.k, rng.uniform(0.5, 1.5, count * pieces), 1, whole.k)
    cells = Sets(offsets(spans), bisection_order(best.centres, spans, rng, whole.budget.expired))
    regions = [cells.take(some).members for some in rng.permutation(len(cells)).reshape(count, pieces)]
    seed = int(rng.integers(2**31)) if stage in (Stage.RESTART, Stage.DISTANT) else None
    labels = best.labels.copy()
    whole.pool.map(partial(_improve, whole, labels, Sets.grouping(labels, whole.k), seed), regions)
    return whole.evaluate(labels)


def _improve(whole: BoundedDescent, labels: Ints, members: Sets, seed: int | None, clusters: Ints) -> None:
    """Cluster one region's rows again, in place: from new centres if there is a seed, else from where they are."""
    if whole.budget.expired():
        return
    own = members.take(clusters)
    part = whole.subproblem(whole.items.sample(own.members, whole.weights[own.members]), clusters)
    given = part.evaluate(own.owners)
    found = part.polish(given) if seed is None else part.restart(seed)
    if found.cost < given.cost:
        labels[own.members] = clusters[found.labels]


def _first_labels(whole: BoundedDescent, rng: Generator) -> Ints:
    """Compact cells of allowed sizes. Where the bounds leave a choice, they are smaller where rows are sparse."""
    points, (n, k), expired = whole.points, (len(whole.points), whole.k), whole.budget.expired
    sizes = _apportioned(n, np.ones(k), whole.low, whole.high)
    count, most_seeds = k // whole.tuning.region_clusters, whole.tuning.region_seeds
    firsts = np.arange(count + 1) * k // count
    rows = np.add.reduceat(sizes, firsts[:-1])
    order = bisection_order(points, rows, rng, expired)
    if not whole.numbered:
        some = seeding.stratified(n, min(n, 8 * most_seeds), rng)
        sample = np.asarray(points[order[some]], np.float64)
        seeds = some[seeding.plus_plus_points(sample, whole.weights[order[some]], min(k, most_seeds), rng)]
        demand = np.bincount(rows.cumsum().searchsorted(seeds, "right"), minlength=len(rows))
        spans = _apportioned(k, demand + 0.5, -(-rows // whole.high[0]), rows // whole.low[0])
        firsts = offsets(spans)
        places = np.arange(k) - np.repeat(firsts[:-1], spans)
        sizes = (np.repeat(rows, spans) + places) // np.repeat(spans, spans)
    labels = np.empty(n, np.int64)
    labels[order[bisection_order(points[order], sizes, rng, expired, firsts)]] = np.repeat(
        np.arange(k), sizes
    )
    return labels


def _apportioned(total: int, shares: np.ndarray, low: Ints | int, high: Ints | int) -> Ints:
    """Whole numbers that add up to `total`, as nearly in proportion to the positive `shares` as the bounds allow."""
    under, over = 0.0, (total + 1) / shares.min()
    for _ in range(80):
        rate = (under + over) / 2
        under, over = (rate, over) if np.floor(rate * shares).clip(low, high).sum() < total else (under, rate)
    counts, more = (np.floor(rate * shares).clip(low, high).astype(np.int64) for rate in (under, over))
    tied = np.flatnonzero(more > counts)
    left = total - counts.sum()
    counts[tied[np.arange(left) * len(tied) // max(1, left)]] += 1
    return counts
