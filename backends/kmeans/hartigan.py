"""Hartigan's method for k-means, with momentum: the descent for items under no rules."""

import math
from dataclasses import dataclass, replace

import numpy as np

from knowclust.backends.kmeans import sampling
from knowclust.backends.kmeans.bounded import BoundedDescent
from knowclust.backends.kmeans.hartigan_kernels import Assignment, assign, converge, sweep
from knowclust.backends.kmeans.momentum import Centres, extrapolate, may_stop
from knowclust.backends.kmeans.regions import by_regions
from knowclust.backends.memetic import distances, seeding
from knowclust.backends.memetic.descent import Candidate
from knowclust.backends.memetic.items import Items
from knowclust.backends.memetic.population import Population
from knowclust.backends.memetic.stopping import Stopping
from knowclust.support.arrays import Floats, Ints
from knowclust.support.budget import Budget
from knowclust.support.threads import Pool


@dataclass(frozen=True, eq=False)
class _WithDistances(Candidate):
    squares: Floats  # From each point to its centre.
    masses: Floats


class Hartigan(BoundedDescent):
    has_bounds = False

    def __init__(self, items: Items, k: int, pool: Pool, budget: Budget) -> None:
        super().__init__(items, np.ones(k, np.int64), np.full(k, len(items)), pool, budget)
        n, d = self.points.shape
        self.visit_work = distances.pass_work(d, k, 2)
        self.pass_work = n * self.visit_work
        self.allowance = max(
            40 * self.pass_work + 5 * n * k, min(3e8, 2e7 + 4000 * self.pass_work) * min(1, 2e4 / n) ** 3
        )

    def samples(self, sizes: list[int], rng: np.random.Generator, best: Candidate | None) -> list["Hartigan"]:
        *smaller, size = sizes
        if isinstance(best, _WithDistances):
            rough = sampling.RoughClustering(best.labels, best.squares, best.centres, best.masses, best.cost)
            rows, weights = sampling.coreset(self.points, self.weights, rough, size, rng)
            best = replace(best, labels=best.labels[rows], squares=best.squares[rows])
        if not isinstance(best, _WithDistances) or len(rows) < self.k:
            rows, best = seeding.stratified(len(self.points), min(size, len(self.points)), rng), None
            weights = self.weights[rows]
        sample = self.subproblem(self.items.sample(rows, weights), np.arange(self.k))
        return [*(sample.samples(smaller, rng, best) if smaller else []), sample]

    def subproblem(self, items: Items, clusters: Ints) -> "Hartigan":
        return Hartigan(items, len(clusters), self.pool, self.budget)

    def polish(self, given: Candidate) -> Candidate:
        return self.from_centres(given.centres, given, 0)

    def warm_start(self) -> Candidate:
        """A short search on a sample, and one pass over everything."""
        n, k, budget = len(self.points), self.k, replace(self.budget, progress=lambda *_: None)
        size = min(n // 2, max(2 * self.tuning.sample_per_cluster * k, n // 128))
        (sample,) = self.samples([size], np.random.default_rng(budget.seed), None)
        sample.allowance = 10 * sample.pass_work
        rough = Population(sample, self.pool, budget).run([], Stopping(0.4 * self.pass_work), 0.5)[0]
        if budget.effort > self.tuning.warm_start_effort:
            return self.refine(rough.centres, rough, 0.0)
        labels, centres = self._descend(rough.centres, 0.0)
        # Its cost is not measured, since nothing will be compared with it.
        return Candidate(labels, centres.means, math.inf, 0.0, self.pass_work)

    def refine(self, centres: Floats, parent: Candidate | None, work: float) -> Candidate:
        (n, d), (labels, end) = self.points.shape, self._descend(centres, work)
        squares = distances.own_squares(self.points, end.means, labels, self.pool)
        cost, work = (
            distances.weighted_sum(squares, self.weights),
            end.status["work"] + n * (3 + 0.3 * d) + 2e4,
        )
        return _WithDistances(labels, end.means, cost, 0.0, work, squares, end.masses)

    def _descend(self, start: Floats, work: float) -> tuple[Ints, Centres]:
        (n, d), k = self.points.shape, self.k
        assignment = Assignment(
            self.points, self.weights, np.empty(n, np.int64), np.empty(n, np.int32), np.empty(n, np.float32)
        )

        def part(a: int, b: int) -> tuple[Floats, Floats, Ints, float]:
            totals, masses, counts = np.zeros((k, d)), np.zeros(k), np.zeros(k, np.int64)
            return totals, masses, counts, assign(assignment.part(a, b), start, totals, masses, counts)

        in_chunks = self.pass_work > self.tuning.parallel_pass and n > 64 * k
        parts = self.pool.chunks(part, n, self.visit_work) if in_chunks else [part(0, n)]
        totals, masses, counts, cost = (sum(column[1:], column[0]) for column in zip(*parts, strict=True))
        centres = Centres.at(start, masses, counts, 2e-6 * cost / d * (n > self.tuning.exact_per_cluster * k))
        if counts.all():
            np.divide(totals, masses[:, None], out=centres.positions)
        else:
            self._fill_empty(assignment, centres)
        extrapolate(centres, 0, 1, 0)
        status, visits = centres.status, n // 4
        status["work"], status["visit_work"] = self.pass_work, self.visit_work
        while not may_stop(status, work) and not self.budget.expired():
            if in_chunks:
                visits = self._sweep_in_chunks(assignment, centres, n if status["slack"] else visits)
            else:
                converge(assignment, centres, min(work, status["work"] + self.tuning.poll_work))
        return assignment.labels, centres

    def _sweep_in_chunks(self, assignment: Assignment, centres: Centres, expected_visits: int) -> int:
        """Each chunk moves its own copy of the centres, and the changes are added up."""
        n, (positions, masses, counts) = len(self.points), centres[:3]

        def part(a: int, b: int) -> tuple[Floats, Floats, Ints, int, int]:
            own = Centres(positions.copy(), masses.copy(), counts.copy(), *centres[3:])
            moves, visits = sweep(assignment.part(a, a if self.budget.expired() else b), own)
            shift = (own.positions - positions) * own.masses[:, None]
            return shift, own.masses - masses, own.counts - counts, moves, visits

        parts = self.pool.chunks(part, n, 1 + self.visit_work * expected_visits / n)
        shift, mass, count, moves, visits = (sum(column) for column in zip(*parts, strict=True))
        masses += mass
        counts += count
        if counts.all() and (masses > 1e-6 * centres.old_masses).all():
            positions += shift / masses[:, None]
        else:
            self._fill_empty(assignment, centres)
        extrapolate(centres, n, moves, visits)
        return int(visits)

    def _fill_empty(self, assignment: Assignment, centres: Centres) -> None:
        """Leave no cluster empty, and add the clusters up afresh."""
        labels, k = assignment.labels, self.k
        distances.fill_empty(
            labels, distances.own_squares(self.points, centres.positions, labels, self.pool), k
        )
        totals, centres.masses[:] = distances.sums(self.points, self.weights, labels, k, self.pool)
        centres.positions[:] = centres.means[:] = totals / centres.masses[:, None]
        centres.counts[:], centres.lead[:], assignment.safe_drift[:] = np.bincount(labels), 0, -math.inf
        centres.status["work"] += self.pass_work


def quick_centres(items: Items, k: int, pool: Pool, budget: Budget, seed: int) -> Floats:
    """Good centres for many items under no rules, from a search on a sample that takes a few passes' work."""
    whole = Hartigan(items, k, pool, replace(budget, seed=seed, effort=1.0, progress=lambda *_: None))
    if k > whole.tuning.most_clusters:
        return by_regions(whole).centres
    # A uniform sample misses the far rows, which under heavy tails hold most of the cost.
    rough = whole.refine(whole.initial_centres(seed), None, 0.0)
    sizes = [max(whole.tuning.least_sample, each * k) for each in (64, 512)]
    small, large = whole.samples(sizes, np.random.default_rng(seed), rough)
    best = Population(small, pool, whole.budget).run([], Stopping(5 * whole.pass_work), 1)[0]
    return large.refine(best.centres, best, 10 * large.pass_work).centres
