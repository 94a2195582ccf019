"""The descent for items under no rules: Hartigan's moves with momentum, on the points near a boundary."""

import math
from dataclasses import dataclass, replace

import numpy as np

from knowclust.backends.kmeans import distances, regions, sampling, seeding, tiles
from knowclust.backends.kmeans.contract import Candidate
from knowclust.backends.kmeans.course import LOOK_WORK, SLACK, WORK, Course, Members
from knowclust.backends.kmeans.evolve import Evolution
from knowclust.backends.kmeans.items import Items
from knowclust.backends.kmeans.levels import GLANCE_EFFORT, Scalable
from knowclust.support.arrays import Floats, Ints
from knowclust.support.budget import Budget
from knowclust.support.threads import Pool

_SHARED_PASS = 1e6  # Nanoseconds. A pass that takes longer is split into chunks.
_POLL_WORK = 3e7


@dataclass(frozen=True, eq=False)
class Settled(Candidate):
    squares: Floats  # From each point to its centre.
    masses: Floats


class Plain(Scalable):
    is_free = True

    def __init__(self, items: Items, k: int, pool: Pool, budget: Budget) -> None:
        super().__init__(items, np.ones(k, np.int64), np.full(k, len(items)), pool, budget)
        n, d = self.points.shape
        self.look_work = distances.pass_work(d, k, 2)
        self.pass_work = n * self.look_work
        self.allowance = max(
            40 * self.pass_work + 5 * n * k, min(3e8, 2e7 + 4000 * self.pass_work) * min(1, 2e4 / n) ** 3
        )

    def samples(self, sizes: list[int], rng: np.random.Generator, guide: Candidate | None) -> list["Plain"]:
        *smaller, size = sizes
        if isinstance(guide, Settled):
            rough = sampling.Guide(guide.labels, guide.squares, guide.centres, guide.masses, guide.cost)
            rows, weights = sampling.drawn(self.points, self.weights, rough, size, rng)
            guide = replace(guide, labels=guide.labels[rows], squares=guide.squares[rows])
        if not isinstance(guide, Settled) or len(rows) < self.k:
            rows, guide = seeding.evenly(len(self.points), min(size, len(self.points)), rng), None
            weights = self.weights[rows]
        sample = Plain(self.items.sample(rows, weights), self.k, self.pool, self.budget)
        return [*(sample.samples(smaller, rng, guide) if smaller else []), sample]

    def part(self, items: Items, clusters: Ints) -> "Plain":
        return Plain(items, len(clusters), self.pool, self.budget)

    def polished(self, given: Candidate) -> Candidate:
        return self.descend(given.centres, given, 0)

    def glance(self) -> Candidate:
        """A short search on a sample, and one pass over everything."""
        n, k, budget = len(self.points), self.k, replace(self.budget, progress=lambda *_: None)
        (sample,) = self.samples(
            [min(n // 2, max(256 * k, n // 128))], np.random.default_rng(budget.seed), None
        )
        sample.allowance = 10 * sample.pass_work
        rough = Evolution(sample, k, self.pool, budget).run([], 0.4 * self.pass_work, 0.5)[0]
        if budget.effort > GLANCE_EFFORT:
            return self.refine(rough.centres, rough, 0.0)
        labels, course = self._settled(rough.centres, 0.0)
        # Its cost is not measured, since nothing will be compared with it.
        return Candidate(labels, course.means, math.inf, 0.0, self.pass_work)

    def refine(self, centres: Floats, near: Candidate | None, work: float) -> Candidate:
        (n, d), (labels, course) = self.points.shape, self._settled(centres, work)
        squares = distances.own_squares(self.points, course.means, labels, self.pool)
        cost, work = distances.weighed(squares, self.weights), course.dials[WORK] + n * (3 + 0.3 * d) + 2e4
        return Settled(labels, course.means, cost, 0.0, work, squares, course.masses)

    def _settled(self, centres: Floats, work: float) -> tuple[Ints, Course]:
        (n, d), k = self.points.shape, self.k
        members = Members(
            self.points, self.weights, np.empty(n, np.int64), np.empty(n, np.int32), np.empty(n, np.float32)
        )

        def part(a: int, b: int) -> tuple[Floats, Floats, Ints, float]:
            totals, masses, counts = np.zeros((k, d)), np.zeros(k), np.zeros(k, np.int64)
            return totals, masses, counts, tiles.assign(_part(members, a, b), centres, totals, masses, counts)

        shared = self.pass_work > _SHARED_PASS and n > 64 * k
        parts = self.pool.chunks(part, n, self.look_work) if shared else [part(0, n)]
        totals, masses, counts, cost = (sum(column[1:], column[0]) for column in zip(*parts, strict=True))
        course = Course.at(centres, masses, counts, 2e-6 * cost / d * (n > 200 * k))
        dials = course.dials
        dials[LOOK_WORK] = self.look_work
        if counts.all():
            np.divide(totals, masses[:, None], out=course.centres)
        else:
            self._refill(members, course)
        tiles.steer(course, 0, 1, 0)
        dials[WORK], looked = self.pass_work, n // 4
        while not tiles.may_stop(dials, work) and not self.budget.expired():
            if shared:
                looked = self._shared_sweep(members, course, n if dials[SLACK] else looked)
            else:
                tiles.settle(members, course, min(work, dials[WORK] + _POLL_WORK))
        return members.labels, course

    def _shared_sweep(self, members: Members, course: Course, expected: int) -> int:
        """Each chunk moves its own copy of the centres, and the changes are added up."""
        n, (centres, masses, counts) = len(self.points), course[:3]

        def part(a: int, b: int) -> tuple[Floats, Floats, Ints, int, int]:
            own = centres.copy(), masses.copy(), counts.copy()
            chunk = _part(members, a, a if self.budget.expired() else b)
            moves, looked = tiles.sweep(chunk, Course(*own, *course[3:]))
            return (own[0] - centres) * own[1][:, None], own[1] - masses, own[2] - counts, moves, looked

        parts = self.pool.chunks(part, n, 1 + self.look_work * expected / n)
        pull, mass, count, moves, looked = (sum(column) for column in zip(*parts, strict=True))
        masses += mass
        counts += count
        if counts.all() and (masses > 1e-6 * course.old_masses).all():
            centres += pull / masses[:, None]
        else:
            self._refill(members, course)
        tiles.steer(course, n, moves, looked)
        return int(looked)

    def _refill(self, members: Members, course: Course) -> None:
        """Leave no cluster empty, and add the clusters up afresh."""
        labels, k = members.labels, self.k
        distances.fill_empty(labels, distances.own_squares(self.points, course.centres, labels, self.pool), k)
        totals, course.masses[:] = distances.sums(self.points, self.weights, labels, k, self.pool)
        course.centres[:] = course.means[:] = totals / course.masses[:, None]
        course.counts[:], course.ahead[:], members.due[:] = np.bincount(labels), 0, -math.inf
        course.dials[WORK] += self.pass_work


def quick_centres(items: Items, k: int, pool: Pool, budget: Budget, seed: int) -> Floats:
    """Good centres for many items under no rules, from a search on a sample that takes a few passes' work."""
    whole = Plain(items, k, pool, replace(budget, seed=seed, effort=1.0, progress=lambda *_: None))
    if k > regions.MOST_AT_ONCE:
        return regions.by_regions(whole).centres
    # An even sample misses the far rows, which under heavy tails hold most of the cost.
    guide = whole.refine(whole.first_centres(k, seed), None, 0.0)
    small, large = whole.samples([max(2048, 64 * k), max(2048, 512 * k)], np.random.default_rng(seed), guide)
    best = Evolution(small, k, pool, whole.budget).run([], 5 * whole.pass_work, 1)[0]
    return large.refine(best.centres, best, 10 * large.pass_work).centres


def _part(members: Members, a: int, b: int) -> Members:
    points, weights, labels, rivals, due = members
    return Members(points[a:b], weights[a:b], labels[a:b], rivals[a:b], due[a:b])
