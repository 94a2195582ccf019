"""The descent for items under no rules: Hartigan's moves with momentum, on the points near a boundary."""

import math
from dataclasses import dataclass, replace

import numpy as np

from knowclust.backends.contract import Budget
from knowclust.backends.kmeans import distances, seeding, tiles
from knowclust.backends.kmeans.contract import Candidate
from knowclust.backends.kmeans.evolve import Evolution
from knowclust.backends.kmeans.items import Items
from knowclust.backends.kmeans.levels import Scalable, P
from knowclust.backends.kmeans.pool import Pool
from knowclust.backends.kmeans.tiles import DONE, LOOK_WORK, SLACK, WORK, Course, Members
from knowclust.compiler.arrays import Floats, Ints
from knowclust.compiler.jit import kernel

_SHARED_PASS = 1e6  # Nanoseconds. A pass that takes longer is split into chunks.
_POLL_WORK = 3e7


@dataclass(frozen=True, eq=False)
class Settled(Candidate):
    squares: Floats  # From each point to its centre.
    masses: Floats


class Plain(Scalable):
    def __init__(self, items: Items, k: int, pool: Pool, budget: Budget) -> None:
        super().__init__(items, k, pool, budget)
        n, d = self.points.shape
        self.look_work = distances.pass_work(d, k, 2)
        self.pass_work = n * self.look_work
        self.allowance = max(40 * self.pass_work, min(3e8, 4000 * self.pass_work) * min(1, 2e4 / n) ** 3)

    def sampled(self, size: int, rng: np.random.Generator, guide: Candidate | None) -> "Plain":
        """Points that are far from the guide's centres, or in its light clusters, are drawn more and weigh less."""
        if isinstance(guide, Settled):
            rows, weights = np.empty(2 * size + 1, np.int64), np.empty(2 * size + 1)
            rates = 0.6 * size / self.k / guide.masses, 0.4 * size / max(guide.cost, 1e-300)
            count = _draw(
                self.weights, guide.labels, guide.squares, *rates, rng.integers(2**63), rows, weights
            )
            rows, weights = rows[:count], weights[:count] * (count / weights[:count].sum())
        else:
            rows = seeding.evenly(len(self.points), size, rng)
            weights = self.weights[rows]
        return Plain(self.items.sample(rows, weights), self.k, self.pool, self.budget)

    def refine(self, centres: Floats, near: Candidate | None, work: float) -> Candidate:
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
        course = Course.at(centres, masses, counts, P["enough"] * cost * (n > 1000 * k))
        dials = course.dials
        dials[LOOK_WORK] = self.look_work
        if counts.all():
            np.divide(totals, masses[:, None], out=course.centres)
        else:
            self._refill(members, course)
        tiles.steer(course, 0, 1, 0)
        dials[WORK], looked = self.pass_work, n // 4
        while not dials[DONE] and dials[WORK] < work and not self.budget.expired():
            if shared:
                looked = self._shared_sweep(members, course, n if dials[SLACK] else looked)
            else:
                tiles.settle(members, course, min(work, dials[WORK] + _POLL_WORK))
        squares = distances.own_squares(self.points, course.means, members.labels, self.pool)
        cost, work = distances.weighed(squares, self.weights), dials[WORK] + n * (3 + 0.3 * d) + 2e4
        return Settled(members.labels, course.means, cost, 0.0, work, squares, masses)

    def _shared_sweep(self, members: Members, course: Course, expected: int) -> int:
        """Each chunk moves its own copy of the centres, and the changes are added up."""
        n, (centres, masses, counts) = len(self.points), course[:3]

        def part(a: int, b: int) -> tuple[Floats, Floats, Ints, int, int]:
            own = centres.copy(), masses.copy(), counts.copy()
            moves, looked = tiles.sweep(_part(members, a, b), Course(*own, *course[3:]))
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
    rng, n = np.random.default_rng(seed), len(items)
    small, large = (whole.sampled(min(n, max(2048, each * k)), rng, None) for each in (64, 512))
    best = Evolution(small, k, pool, whole.budget).run([], 5 * whole.pass_work)[0]
    return large.refine(best.centres, best, 10 * large.pass_work).centres


def _part(members: Members, a: int, b: int) -> Members:
    return members if b - a == len(members.points) else Members(*(column[a:b] for column in members))


@kernel(_nrt=False)
def _draw(
    weights: Floats,
    labels: Ints,
    squares: Floats,
    by_cluster: Floats,
    by_cost: float,
    state: int,
    rows: Ints,
    new_weights: Floats,
) -> int:
    """Take each point by its own chance, with its weight over that chance. Returns how many were taken."""
    count = 0
    for i in range(len(weights)):
        chance = weights[i] * (by_cluster[np.uint64(labels[i])] + by_cost * squares[i])
        state = state * 6364136223846793005 + 1442695040888963407
        if (state >> 11) * 2.0**-53 + 0.5 < chance and count < len(rows):
            rows[count], new_weights[count] = i, weights[i] / chance if chance < 1 else weights[i]
            count += 1
    return count
