"""The outer search that every descent shares: restarts, relocated centres, and a population that is crossed."""

import math
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from knowclust.backends.kmeans import distances, seeding
from knowclust.backends.kmeans.contract import Candidate, Descent
from knowclust.support.budget import Budget
from knowclust.support.threads import Pool

_POPULATION = 8
_FIRST_RESTARTS = 4
_PATIENCE = 4  # How many times as long the search goes on while nothing meets the hard rules.
_STEP_WORK = 8e4  # The interpreter's share of one step.


class Move(IntEnum):
    RESTART = 0  # From the descent's own first centres.
    SCATTER = 1  # From careless ones, which reach other basins.
    RELOCATE = 2
    REBALANCE = 3  # Relocate centres that are likely to be spare.
    CROSS = 4
    POOL = 5  # Both parents' centres, merged.


class Step(NamedTuple):
    number: int
    move: Move
    mother: Candidate
    father: Candidate


def evolve(
    descent: Descent,
    k: int,
    pool: Pool,
    budget: Budget,
    first: Candidate | None = None,
    numbered: bool = False,
) -> Candidate:
    """The best candidate found. The steps do not depend on the effort, which only says where they stop."""
    search, allowance = Evolution(descent, k, pool, budget, numbered), descent.allowance * budget.effort
    if budget.options.get("first_valid"):
        return search.run([first] if first else [], allowance, 0)[0]
    # A start that was only made to be valid may be far from any good clustering.
    starts = [search.opening()] if first is None or not budget.expired() else []
    agreements = (6 + 1.5 * k) * descent.doubt * budget.effort
    return search.run([first, *starts] if first else starts, allowance, agreements)[0]


class Evolution:
    """A small population. Each kind of move gets work in proportion to what it has lately achieved."""

    def __init__(self, descent: Descent, k: int, pool: Pool, budget: Budget, numbered: bool = False) -> None:
        self.descent, self.k, self.pool, self.budget, self.numbered = descent, k, pool, budget, numbered
        self.rng = np.random.default_rng([budget.seed, 0])
        self.population: list[Candidate] = []
        self.steps, self.work, self.agreed = 0, 0.0, 0.0
        self.rewards, self.spent = np.zeros((2, len(Move)))
        self.move_work = _move_work(len(descent.points), descent.points.shape[1], k)

    def opening(self) -> Candidate:
        return self.descent.restarted(self.k, self.budget.seed)

    def run(self, starts: Sequence[Candidate], allowance: float, agreements: float) -> list[Candidate]:
        """The population, best first, once the allowance is spent or the same best keeps turning up."""
        budget, starts = self.budget, starts or [self.opening()]
        self.population = sorted(starts, key=lambda one: one.rank)
        self.steps, self.work = len(starts), sum(one.work for one in starts)
        while self.k > 1 and not budget.expired():
            best, each = self.population[0], self.work / self.steps
            allowed = allowance * (_PATIENCE if best.broken else 1)
            settled = not best.broken and (self.agreed >= agreements or best.cost == 0)
            if settled or self.work + each > allowed:
                break
            budget.progress("searching", self.work / allowed)
            brood = [self._plan(self.steps + i) for i in range(2 if self.steps < 32 else 4)]
            for step, child in zip(brood, self.pool.map(self._child, brood, each / 4), strict=True):
                self._admit(step, child)
        return self.population

    def _plan(self, number: int) -> Step:
        rng, size = self.rng, len(self.population)
        mother, father = (self.population[int(size * draw)] for draw in rng.random(2) ** 2)
        if mother is father:
            father = self.population[rng.integers(size)]
        if number < _FIRST_RESTARTS:
            return Step(number, Move.RESTART, mother, father)
        each = self.work / self.steps
        # Every move starts with some credit, and the past fades, so none is ever shut out.
        merit = (self.rewards + 0.3) / (self.spent / each + 2)
        if self.k > seeding.MOST_MERGED:
            merit[Move.REBALANCE :] = 0
        if mother is father:
            merit[Move.CROSS :] = 0
        running = merit.cumsum()
        return Step(number, Move(int(running.searchsorted(rng.random() * running[-1]))), mother, father)

    def _child(self, step: Step) -> Candidate:
        rng = np.random.default_rng([self.budget.seed, step.number])
        seed = int(rng.integers(2**31))
        if step.move == Move.RESTART:
            return self.descent.restarted(self.k, seed)
        if step.move == Move.SCATTER:
            points, weights = self.descent.points, self.descent.weights
            if rng.random() < 0.5 or len(points) < self.k:
                centres = seeding.scattered(points, weights, self.k, rng)
            else:
                centres = points[rng.choice(len(points), self.k, replace=False)].astype(np.float64)
            return self.descent.descend(centres, None, seed)
        return self.descent.descend(self._changed(step, rng), step.mother, seed)

    def _changed(self, step: Step, rng: Generator) -> np.ndarray:
        points, weights, k, centres = self.descent.points, self.descent.weights, self.k, step.mother.centres
        if step.move == Move.POOL:
            return seeding.pooled(points, weights, np.concatenate([centres, step.father.centres]), k, rng)
        if step.move == Move.CROSS:
            return seeding.crossed(centres, step.father.centres, rng)
        if self.numbered and rng.random() < 0.5:
            centres, pair = centres.copy(), rng.choice(k, 2, replace=False)
            centres[pair] = centres[pair[::-1]]
            return centres
        wisely = step.move == Move.REBALANCE
        count = int((1 + k / (8 if wisely else 16)) ** rng.random())
        return seeding.relocated(points, weights, centres, count, wisely, rng)

    def _admit(self, step: Step, child: Candidate) -> None:
        population, best = self.population, self.population[0]
        work = child.work + self.move_work[step.move] + _STEP_WORK
        fresh = step.move <= Move.SCATTER
        self.steps, self.work = self.steps + 1, self.work + work
        self.rewards *= 0.99
        self.spent *= 0.99
        self.spent[step.move] += work
        if self.descent.same(child, best):
            # Falling back to where it began says much less than arriving from elsewhere.
            self.agreed += {Move.SCATTER: 1.0, Move.RESTART: 0.5}.get(step.move, 0.1)
        elif child.rank < best.rank:
            self.agreed = 0
            self.rewards[step.move] += 1
        if twin := next((other for other in population if self.descent.same(child, other)), None):
            if child.rank < twin.rank:
                population[population.index(twin)] = child
                population.sort(key=lambda one: one.rank)
            return
        # A child competes with its mother, so that no one family takes over.
        if not fresh and step.mother in population:
            if child.rank >= step.mother.rank:
                return
            population.remove(step.mother)
        population.append(child)
        population.sort(key=lambda one: one.rank)
        del population[_POPULATION:]
        self.rewards[step.move] += 0.3 * (child in population[:2])


def _move_work(n: int, d: int, k: int) -> dict[Move, float]:
    """About the nanoseconds that each move takes to make its centres."""
    look, merge = distances.pass_work(d, k) + 10, k * k * (3 + 0.3 * d)
    seeds = min(n, max(2048, 16 * k)) * (look + 2 * math.log2(2 * k) * (8 + 0.3 * d))
    return {
        Move.RESTART: 1e5 + 3 * seeds + 4 * merge,
        Move.SCATTER: 5e4 + seeds,
        Move.RELOCATE: 0.0,
        Move.REBALANCE: min(n, 32 * k) * look + merge,
        Move.CROSS: 3 * merge,
        Move.POOL: 2 * min(n, max(32768, 64 * k)) * look + 4 * merge,
    }
