"""POPMUSIC (Taillard and Voss), for many clusters: a few neighbouring ones are solved again at a time, on every core.

A round takes time in proportion to the rows, whatever k is, and each round draws the borders afresh. A region has its
own scale of costs, so that dense and sparse parts of the data are searched equally well.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from knowclust.backends.kmeans.bisection import bisection_labels
from knowclust.backends.memetic.descent import Candidate
from knowclust.backends.memetic.items import Items
from knowclust.backends.memetic.population import Population, PopulationTuning
from knowclust.backends.memetic.stopping import Stopping
from knowclust.backends.search.descent import SingleLevel
from knowclust.backends.search.exchange import try_moves
from knowclust.backends.search.layout import Layout
from knowclust.backends.search.level import Level
from knowclust.backends.search.run import Run
from knowclust.compiler.model.clustering import Clustering, Region
from knowclust.compiler.model.model import Model
from knowclust.support.arrays import Bools, Floats, Ints, Sets, no_ints, offsets
from knowclust.support.budget import Budget
from knowclust.support.threads import INLINE

_BRANCHES = 12  # Restricting a model reads all of it, so many regions are reached in several steps.


@dataclass(frozen=True, eq=False)
class _Part:
    """Some of the clusters, as a model of their own."""

    model: Model
    labels: Ints
    rows: Ints  # Their numbers in the whole,
    clusters: Ints  # and the clusters'.

    def within(self, clusters: Ints) -> "_Part | None":
        region = Region.of(Clustering(self.labels, len(self.clusters)), clusters)
        if (model := self.model.restrict(region)) is None:
            return None
        labels = region.cluster_numbers(self.labels[region.rows])
        return _Part(model, labels, self.rows[region.rows], self.clusters[region.clusters])


def by_regions(whole: SingleLevel, start: Candidate | None, is_searched: bool) -> Candidate:
    """No worse than `start`. Unless that `is_searched`, descents on the whole give other starts."""
    level, budget, tuning = whole.level, whole.budget, whole.tuning
    rng, found = np.random.default_rng([budget.seed, 1]), [start] if start else []
    # A time limit may end before those descents do.
    is_long = level.has_small_clusters and level.sweep_work > tuning.long_sweep
    if is_long and not start and (quick := whole.quick_start(budget.seed)):
        found.append(_repaired(whole, quick, rng))
    if not (start and is_searched) and not (found and budget.expired()):
        descents = whole.pool.map(whole.restart, [2 * budget.seed, 2 * budget.seed + 1])
        found.append(_repaired(whole, min(descents, key=lambda one: one.rank), rng))
    best, spent = min(found, key=lambda one: one.rank), 0.0
    if budget.expired():
        return best
    run = _exact_run(whole, best)
    longer = budget.tuned(PopulationTuning).infeasible_factor
    stopping = Stopping(whole.allowance * budget.effort, whole.extension, longer)
    while spent < (allowed := stopping.allowed(best, spent)) and not budget.expired():
        if whole.strategy.first_feasible and not best.violation:
            break
        budget.progress("searching", spent / allowed)
        before = run.work
        spent += _round(whole, run, np.ones(level.k, np.bool_), rng)
        if run.violation:
            run.repair_with_exact_penalties(6)
        run.polish(2, tuning.tolerance, 1)
        run.exchange(2)
        best = min(best, whole.result(run, run.penalties.snapshot()), key=lambda one: one.rank)
        spent += run.work - before
    return best


def _exact_run(whole: SingleLevel, start: Candidate) -> Run:
    run = Run(whole.level, whole.scale, start.labels, whole.budget.seed)
    run.make_exact()
    run.most_work = np.inf
    return run


def _repaired(whole: SingleLevel, start: Candidate, rng: Generator) -> Candidate:
    """While only a few clusters violate hard rules, search the regions round those alone."""
    if not start.violation or whole.budget.expired():
        return start
    run, tuning = _exact_run(whole, start), whole.tuning
    for _ in range(tuning.repair_rounds):
        run.activity.recent_violations[:] = 0.0
        run.measure()
        is_violated = np.asarray(run.activity.recent_violations.any(axis=0))
        if not 0 < is_violated.mean() <= tuning.few_violated or whole.budget.expired():
            break
        _round(whole, run, is_violated, rng)
    return min(start, whole.result(run, run.penalties.snapshot()), key=lambda one: one.rank)


def _round(whole: SingleLevel, run: Run, is_wanted: Bools, rng: Generator) -> float:
    """Cut the clusters into regions, and search each that has a wanted cluster.

    It keeps the changes that gain on the whole, and returns the work.
    """
    level, items, budget = whole.level, whole.items, whole.budget.silent()
    everything = _Part(
        level.model, items.row_labels(run.labels), np.arange(level.model.n), np.arange(level.k)
    )
    size = whole.tuning.region_size(len(items), level.k) * rng.uniform(0.7, 1.4)
    centres = run.centres.copy() if level.has_features else rng.random((level.k, 1))

    def solve_all(task: tuple[Ints, int]) -> list[tuple[Ints, Ints, float]]:
        own = np.random.default_rng(task[1])
        parts = _regions(everything, task[0], is_wanted, centres, size, own)
        return [
            _solved(part, replace(budget, seed=int(own.integers(2**31))))
            for part in parts
            if not budget.expired()
        ]

    tasks = [(clusters, int(rng.integers(2**31))) for clusters in _groups(centres, size, rng)]
    found = [one for part in whole.pool.map(solve_all, tasks) for one in part]
    # A rule with rows in two regions may break only when both change, so each change is tried on the whole.
    moves = [np.unique(items.of_row[rows], return_index=True) for rows, _, _ in found]
    moved = np.concatenate([no_ints(), *(which for which, _ in moves)])
    targets = np.concatenate(
        [no_ints(), *(labels[at] for (_, labels, _), (_, at) in zip(found, moves, strict=True))]
    )
    try_moves(run, offsets(np.array([len(which) for which, _ in moves], np.int64)), moved, targets)
    run.measure()
    return sum(work for _, _, work in found)


def _groups(centres: Floats, size: float, rng: Generator) -> list[Ints]:
    """Compact groups of these clusters. Unequal loads put the borders somewhere new each time."""
    count = int(np.clip(round(len(centres) / size), 2, _BRANCHES))
    # Regions of two distant parts let a spare cluster go far.
    pieces = 2 * count if rng.random() < 0.25 else count
    height = centres @ rng.standard_normal(centres.shape[1])
    loads = 1 + 0.6 * np.sin(rng.uniform(0, 7) + np.argsort(np.argsort(height)) * 5 / len(centres))
    groups = Sets.grouping(
        rng.permutation(pieces)[bisection_labels(centres, loads, pieces, rng)] % count, count
    )
    return [groups[index] for index in np.argsort(-groups.sizes, kind="stable")]


def _regions(
    outer: _Part, clusters: Ints, is_wanted: Bools, centres: Floats, size: float, rng: Generator
) -> Iterator[_Part]:
    """Those that these clusters of a part are cut into."""
    part = outer.within(clusters) if is_wanted[outer.clusters[clusters]].any() else None
    if part is not None and len(part.clusters) < 1.7 * size:
        yield part
    elif part is not None:
        for inner in _groups(centres[part.clusters], size, rng):
            yield from _regions(part, inner, is_wanted, centres, size, rng)


def _solved(part: _Part, budget: Budget) -> tuple[Ints, Ints, float]:
    """The rows that a short search moves, their new clusters, and its work."""
    items, k = Items.of(part.model), len(part.clusters)
    if not 1 < k < len(items):
        return no_ints(), no_ints(), 0.0
    descent = SingleLevel(Level(part.model, Layout(items, k, budget)), INLINE, budget)
    descent.least_descents = 0
    given, tuning = descent.adopted(items.item_labels(part.labels)), descent.tuning
    population = Population(descent, INLINE, budget)
    stopping = Stopping(
        tuning.region_work * max(1, len(items) / tuning.region_items[1]), extension=2, infeasible_factor=2
    )
    labels = items.row_labels(population.run([given], stopping, np.inf)[0].labels)
    is_moved = labels != part.labels
    return part.rows[is_moved], part.clusters[labels[is_moved]], population.work + tuning.region_setup_work
