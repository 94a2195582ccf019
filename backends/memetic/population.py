"""A memetic algorithm over cluster centres, after HG-means (Gribel and Vidal).

An operator makes new centres from one or two parents, and the descent takes them to a local optimum. Operators are
chosen by probability matching: each gets work in proportion to what it has lately gained.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from knowclust.backends.memetic import distances, seeding
from knowclust.backends.memetic.descent import Candidate, Descent
from knowclust.backends.memetic.stopping import Stopping
from knowclust.support.arrays import Floats
from knowclust.support.budget import Budget
from knowclust.support.threads import Pool


@dataclass(frozen=True)
class PopulationTuning:
    size: int = 8
    first_restarts: int = 4
    infeasible_factor: float = 4  # Multiplies the allowance while nothing meets the hard rules.
    # The search ends once its best has been found again this often, plus so often for each cluster.
    repeats: float = 6
    repeats_per_cluster: float = 1.5
    reward_decay: float = 0.99
    overhead: float = 8e4  # The interpreter's work for one child.


class Operator(IntEnum):
    RESTART = 0  # The descent's own initial centres.
    RANDOM = 1  # Plain k-means++ or random points, which reach other basins.
    RELOCATE = 2  # Random swap (Fränti): any centres go to badly served points.
    MERGE_AND_SPLIT = 3  # The same, with the centres that are cheapest to merge.
    CROSSOVER = 4  # The parents' centres are matched, and one of each pair is kept.
    UNION = 5  # Both parents' centres, merged down to k.


# How much finding the best again counts. Falling back to the parent says much less than arriving from elsewhere.
_REPEAT_WEIGHT = dict.fromkeys(Operator, 0.1) | {Operator.RANDOM: 1.0, Operator.RESTART: 0.5}


class _Mating(NamedTuple):
    number: int
    operator: Operator
    parent: Candidate
    mate: Candidate


def evolve(
    descent: Descent,
    pool: Pool,
    budget: Budget,
    start: Candidate | None = None,
    *,
    first_feasible: bool = False,
) -> Candidate:
    """The best candidate found. The steps do not depend on the effort, which only says where they stop."""
    starts, repeats, tuning = [start] if start else [], 0.0, budget.tuned(PopulationTuning)
    if not first_feasible:
        repeats = (tuning.repeats + tuning.repeats_per_cluster * descent.k) * descent.repeats_factor
        # A start that is merely feasible may be far from any good clustering.
        if start and not budget.expired():
            starts.append(descent.restart(budget.seed))
    population = Population(descent, pool, budget)
    stopping = Stopping(descent.allowance * budget.effort, descent.extension, tuning.infeasible_factor)
    return population.run(starts, stopping, repeats * budget.effort)[0]


class Population:
    def __init__(self, descent: Descent, pool: Pool, budget: Budget) -> None:
        self.descent, self.pool, self.budget, self.tuning = (
            descent,
            pool,
            budget,
            budget.tuned(PopulationTuning),
        )
        self.rng = np.random.default_rng([budget.seed, 0])
        self.members: list[Candidate] = []  # Best first.
        self.descents, self.work, self.repeats = 0, 0.0, 0.0
        self.rewards, self.spent = np.zeros((2, len(Operator)))
        self.operator_work = _operator_work(len(descent.points), descent.points.shape[1], descent.k)

    def run(self, starts: Sequence[Candidate], stopping: Stopping, repeats: float) -> list[Candidate]:
        """The members, best first, once `stopping` says so or the best has been found again `repeats` times."""
        budget, descent = self.budget, self.descent
        self.members = sorted(starts or [descent.restart(budget.seed)], key=lambda one: one.rank)
        self.descents, self.work = len(self.members), sum(one.work for one in self.members)
        while descent.k > 1 and not budget.expired():
            best, each = self.members[0], self.work / self.descents
            allowed = stopping.allowed(best, self.work, each * descent.least_descents * budget.effort)
            converged = not best.violation and (self.repeats >= repeats or best.cost <= descent.lower_bound)
            if converged or self.work + each > allowed:
                break
            budget.progress("searching", self.work / allowed)
            descent.begin_generation(self.descents)
            # A generation's size must not depend on the threads. It starts small, for searches that end soon.
            matings = [self._select(self.descents + i) for i in range(2 if self.descents < 32 else 4)]
            for mating, child in zip(matings, self.pool.map(self._child, matings, each / 4), strict=True):
                self._admit(mating, child)
        return self.members

    def _select(self, number: int) -> _Mating:
        rng, size = self.rng, len(self.members)
        parent, mate = (self.members[int(size * draw)] for draw in rng.random(2) ** 2)
        if parent is mate:
            mate = self.members[rng.integers(size)]
        if number < self.tuning.first_restarts:
            return _Mating(number, Operator.RESTART, parent, mate)
        # Every operator starts with some credit, and the past decays, so none is ever shut out.
        merit = (self.rewards + 0.3) / (self.spent / (self.work / self.descents) + 2)
        if self.descent.k > seeding.MOST_MERGED:
            merit[Operator.MERGE_AND_SPLIT :] = 0
        if parent is mate:
            merit[Operator.CROSSOVER :] = 0
        running = merit.cumsum()
        return _Mating(number, Operator(int(running.searchsorted(rng.random() * running[-1]))), parent, mate)

    def _child(self, mating: _Mating) -> Candidate:
        rng = np.random.default_rng([self.budget.seed, mating.number])
        seed = int(rng.integers(2**31))
        if mating.operator == Operator.RESTART:
            return self.descent.restart(seed)
        parent = None if mating.operator == Operator.RANDOM else mating.parent
        return self.descent.from_centres(self._centres(mating, rng), parent, seed)

    def _centres(self, mating: _Mating, rng: Generator) -> Floats:
        points, weights, k = self.descent.points, self.descent.weights, self.descent.k
        operator, centres = mating.operator, mating.parent.centres
        if operator == Operator.RANDOM:
            if rng.random() < 0.5 or len(points) < k:
                return seeding.plus_plus_centres(points, weights, k, rng)
            return points[rng.choice(len(points), k, replace=False)].astype(np.float64)
        if operator == Operator.UNION:
            return seeding.merged_down(points, weights, np.r_[centres, mating.mate.centres], k, rng)
        if operator == Operator.CROSSOVER:
            return seeding.crossover(centres, mating.mate.centres, rng)
        if self.descent.numbered and rng.random() < 0.5:  # Two clusters exchange their numbers.
            centres, pair = centres.copy(), rng.choice(k, 2, replace=False)
            centres[pair] = centres[pair[::-1]]
            return centres
        by_merging = operator == Operator.MERGE_AND_SPLIT
        count = int((1 + k / (8 if by_merging else 16)) ** rng.random())
        return seeding.relocated(points, weights, centres, count, by_merging, rng)

    def _admit(self, mating: _Mating, child: Candidate) -> None:
        members, best, operator = self.members, self.members[0], mating.operator
        work = child.work + self.operator_work[operator] + self.tuning.overhead
        self.descents, self.work = self.descents + 1, self.work + work
        self.rewards *= self.tuning.reward_decay
        self.spent *= self.tuning.reward_decay
        self.spent[operator] += work
        if self.descent.same(child, best):
            self.repeats += _REPEAT_WEIGHT[operator]
        elif child.rank < best.rank:
            self.repeats = 0
            self.rewards[operator] += 1
        # Crowding: a child competes with its duplicate or its parent, so that no one family takes over.
        duplicate = next((other for other in members if self.descent.same(child, other)), None)
        rival = duplicate or (mating.parent if operator > Operator.RANDOM else None)
        if rival in members:
            if child.rank >= rival.rank:
                return
            members.remove(rival)
        members.append(child)
        members.sort(key=lambda one: one.rank)
        del members[self.tuning.size :]
        self.rewards[operator] += 0.3 * (not duplicate and child in members[:2])


def _operator_work(n: int, d: int, k: int) -> dict[Operator, float]:
    """About the nanoseconds that each operator takes to make its centres."""
    assign, merge = distances.pass_work(d, k) + 10, k * k * (3 + 0.3 * d)
    seeds = min(n, max(seeding.SAMPLE, 16 * k)) * (assign + 2 * math.log2(2 * k) * (8 + 0.3 * d))
    return {
        Operator.RESTART: 1e5 + 3 * seeds + 4 * merge,
        Operator.RANDOM: 5e4 + seeds,
        Operator.RELOCATE: 0.0,
        Operator.MERGE_AND_SPLIT: min(n, 32 * k) * assign + merge,
        Operator.CROSSOVER: 3 * merge,
        Operator.UNION: 2 * min(n, max(16 * seeding.SAMPLE, 64 * k)) * assign + 4 * merge,
    }
