"""Constrained k-means (Bradley, Bennett and Demiriz): the descent for rows whose only rules bound the sizes.

An augmented Lagrangian brings the sizes close to their bounds. Then minimum-cost flows, which meet them exactly,
alternate with new means.
"""

from dataclasses import dataclass, replace

import numpy as np

from knowclust.backends.kmeans import sampling
from knowclust.backends.kmeans.bisection import bisection_centres
from knowclust.backends.kmeans.bounded import BoundedDescent
from knowclust.backends.kmeans.hartigan import Hartigan
from knowclust.backends.kmeans.lagrangian import Lagrangian, lagrangian_pass
from knowclust.backends.kmeans.momentum import Centres, extrapolate, may_stop
from knowclust.backends.kmeans.progressive import by_samples
from knowclust.backends.kmeans.reassignment import OVERHEAD, Reassignment
from knowclust.backends.memetic import distances, seeding
from knowclust.backends.memetic.descent import Candidate
from knowclust.backends.memetic.items import Items
from knowclust.support.arrays import Floats, Ints
from knowclust.support.budget import Budget
from knowclust.support.threads import Pool


@dataclass(frozen=True, eq=False)
class _WithDuals(Candidate):
    duals: Floats


class SizeConstrained(BoundedDescent):
    """Each item is one row, and cluster c holds from `low[c]` to `high[c]` of them."""

    has_bounds = True
    is_sample = False  # A sample's candidates are only compared, so their sizes need not be exact.

    def __init__(self, items: Items, low: Ints, high: Ints, pool: Pool, budget: Budget) -> None:
        super().__init__(items, low, np.minimum(high, len(items) - low.sum() + low), pool, budget)
        (n, d), k = self.points.shape, self.k
        self.numbered = bool(np.ptp(low) or np.ptp(high))
        self.pass_work = n * (distances.pass_work(d, k) - 1) + 5e3
        self.allowance = max(
            400 * self.pass_work, min(1.5e9, 600 * min(k, 30) * self.pass_work) * min(1, 3000 / n) ** 3
        )

    def initial_centres(self, seed: int) -> Floats:
        """Where the natural groups are far from the right sizes, duals would have to carry rows a long way."""
        rng, n, k = np.random.default_rng(seed), len(self.points), self.k
        points, weights = seeding.sample_of(self.points, self.weights, max(seeding.SAMPLE, 32 * k), rng)
        natural = seeding.oversampled(points, weights, k, rng)
        sizes = np.sort(np.bincount(distances.nearest(points, natural)[0], minlength=k)) * (n / len(points))
        misfit = np.abs(sizes - sizes.clip(np.sort(self.low), np.sort(self.high))).sum() / n
        if misfit < 0.25 or (k < 32 and seed % 2):
            return natural
        fullness = (n - self.low.sum()) / max(1, (self.high - self.low).sum())
        return bisection_centres(points, self.low + (self.high - self.low) * fullness, rng)

    def samples(
        self, sizes: list[int], rng: np.random.Generator, best: Candidate | None
    ) -> list["SizeConstrained"]:
        """Stratified by the natural groups, whose sizes a random sample would get wrong."""
        points, ones = self.points, np.ones(len(self.points))
        centres = seeding.plus_plus_centres(points, self.weights, 2 * self.k, rng)
        labels, squares = distances.nearest(points, centres, self.pool)
        masses = np.bincount(labels, ones, len(centres)) + 1e-9
        strata = sampling.RoughClustering(labels, squares, centres, masses, 1.0)
        return [
            self._sample(sampling.coreset(points, ones, strata, size, rng, uniform=True)[0]) for size in sizes
        ]

    def _sample(self, rows: Ints) -> "SizeConstrained":
        n, k, size = len(self.points), self.k, len(rows)
        low, high = 1 + (self.low - 1) * (size - k) // (n - k), 1 - (1 - self.high) * (size - k) // (n - k)
        items = self.items.sample(rows, self.weights[rows])
        sample = SizeConstrained(items, low, high, self.pool, self.budget)
        sample.is_sample = True
        return sample

    def subproblem(self, items: Items, clusters: Ints) -> "SizeConstrained":
        return SizeConstrained(items, self.low[clusters], self.high[clusters], self.pool, self.budget)

    def warm_start(self) -> Candidate | None:
        """Loose bounds may allow small, far clusters, which only the search under no rules is sure to sample."""
        n = len(self.points)
        least = np.maximum(self.low, n - self.high.sum() + self.high)  # What the others cannot hold.
        if 4 * least.min() * self.k > n:
            return None
        free = Hartigan(self.items, self.k, self.pool, replace(self.budget, effort=1.0))
        return self.improve(by_samples(free).labels, self.budget.seed)

    def refine(self, centres: Floats, parent: Candidate | None, work: float) -> Candidate:
        if parent is None and self.numbered:  # The centres that attract the most rows take the largest sizes.
            sizes = np.bincount(distances.nearest(self.points, centres, self.pool)[0], minlength=self.k)
            centres = centres[np.argsort(sizes)[np.argsort(np.argsort(self.low + self.high))]]
        duals = np.zeros(self.k)
        if isinstance(parent, _WithDuals):  # A dual belongs to a place, unless the bounds differ.
            duals = parent.duals[
                np.arange(self.k) if self.numbered else distances.nearest(centres, parent.centres)[0]
            ]
        if not self.is_sample:
            allowed = min(self.tuning.lagrangian_work, 100 * self.pass_work)
            return self._by_flows(self._relaxed(centres, duals, allowed), work)
        relaxed = self._relaxed(centres, duals, work)
        counts = np.bincount(relaxed.labels)
        if self._is_close(np.abs(counts - counts.clip(self.low, self.high)).sum()):
            return relaxed
        return self._by_flows(relaxed, 0.0)  # Far from the bounds, the cost is too low to be compared.

    def polish(self, given: Candidate) -> Candidate:
        start = _WithDuals(given.labels.copy(), given.centres, given.cost, 0.0, 0.0, np.zeros(self.k))
        return self._by_flows(start, self.allowance)

    def _is_close(self, rows_off: float) -> bool:
        return rows_off <= 0.004 * len(self.points) + self.k

    def _relaxed(self, start: Floats, duals: Floats, allowed: float) -> _WithDuals:
        """Sizes close to the bounds. Its cost is the Lagrangian's: about what it would be within them."""
        points, weights, k, n = self.points, self.weights, self.k, len(self.points)
        ids, squares = distances.shortlists(points, start, 1, self.pool, duals, weights)
        labels, cost = ids[:, 0], distances.weighted_sum(squares[:, 0], weights)
        distances.fill_empty(labels, squares[:, 0], k)
        totals, masses = distances.sums(points, weights, labels, k, self.pool)
        centres = Centres.at(totals / masses[:, None], masses, np.bincount(labels), 0.0)
        # At first, a dual changes by about a typical row's margin when a size is off by all of itself.
        some = slice(None, None, max(1, n // 128))
        two = distances.shortlists(np.array(points[some], np.float64), centres.positions, 2)[1]
        margin = np.sort((two[:, -1] - two[:, 0]) * weights[some])[len(two) // 2]
        penalties = np.full(k, 3 * max(margin, 1e-3 * cost / n, 1e-60) * k / n)
        lagrangian = Lagrangian(duals, duals.copy(), penalties, np.zeros(k), self.low, self.high)
        work, least, stalled = 2 * self.pass_work + 2 * OVERHEAD, np.inf, 0
        while not self.budget.expired():
            moves, off = lagrangian_pass(points, weights, labels, centres, lagrangian)
            work += self.pass_work + moves * (60 + 2 * points.shape[1])
            is_close = self._is_close(off)
            extrapolate(centres, 0, moves if is_close else 1, 0)
            least, stalled = (moves + off, 0) if moves + off < 0.95 * least else (least, stalled + 1)
            if work >= allowed or stalled > 7 or (is_close and moves <= 0.002 * n + k):
                break
        multipliers = lagrangian.multipliers
        excess = centres.counts - np.where(multipliers > 0, self.high, self.low)
        cost = self.cost(labels, centres.means) + distances.weighted_sum(multipliers, excess)
        return _WithDuals(labels, centres.means, max(cost, 0.0), 0.0, work, multipliers)

    def _by_flows(self, start: _WithDuals, work: float) -> _WithDuals:
        (n, d), labels = self.points.shape, start.labels
        steps = Reassignment(self, labels, start.centres, start.duals)
        steps.first_flows(start.centres, start.cost)
        tolerance = 1e-5 * start.cost / d if n > self.tuning.swap_rows else 0.0
        masses = np.bincount(labels, self.weights, self.k).astype(np.float64)
        centres, moves = Centres.at(start.centres, masses, steps.sizes.counts, tolerance), 1
        while True:
            totals, centres.masses[:] = distances.sums(self.points, self.weights, labels, self.k, self.pool)
            np.add(totals / centres.masses[:, None], centres.lead, out=centres.positions)
            extrapolate(centres, 0, moves, 0)
            centres.status["work"] = steps.work
            if may_stop(centres.status, work) or self.budget.expired():
                break
            is_full = centres.status["slack"] > 0
            moves = (
                steps.swap(centres) if is_full and not tolerance else steps.flow(centres.positions, is_full)
            )
        cost = self.cost(labels, centres.means)
        return _WithDuals(labels, centres.means, cost, 0.0, start.work + steps.work, steps.duals)
