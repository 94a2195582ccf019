"""The outer search that every descent shares: restarts, relocated centres, and a population crossed by matching."""

import numpy as np

from knowclust.backends.contract import Budget
from knowclust.backends.kmeans import seeding
from knowclust.backends.kmeans.contract import Candidate, Descent
from knowclust.backends.kmeans.pool import Pool

_POPULATION = 8
_BROOD = 2
_STEP_WORK = 6e4  # The interpreter's share of one step.
_PATIENCE = 4  # How many times as long the search goes on while nothing meets the hard rules.


def evolve(
    descent: Descent,
    k: int,
    pool: Pool,
    budget: Budget,
    first: Candidate | None = None,
    numbered: bool = False,
) -> Candidate:
    """The best candidate found. The steps do not depend on the effort, which only says where they stop."""
    best = first or descent.descend(descent.first_centres(k, budget.seed), None, budget.seed)
    population, work, steps, agreed = [best], best.work, 1, 0

    def child(step: int) -> Candidate:
        rng = np.random.default_rng([budget.seed, step])
        seed = int(rng.integers(2**31))
        if step < _POPULATION or step % 16 == 0:
            return descent.descend(descent.first_centres(k, seed), None, seed)
        mother, father = (population[rng.integers(len(population), size=2).min()] for _ in range(2))
        centres = mother.centres if mother is father else seeding.crossed(mother.centres, father.centres, rng)
        centres = seeding.relocated(descent.points, descent.weights, centres, rng)
        if numbered and rng.random() < 0.5:
            pair = rng.integers(k, size=2)
            centres[pair] = centres[pair[::-1]]
        return descent.descend(centres, mother, seed)

    while k > 1 and not budget.expired():
        allowed = descent.allowance * budget.effort * (_PATIENCE if best.broken else 1)
        if work + work / steps > allowed or (not best.broken and agreed > (20 + 4 * k) * budget.effort):
            break
        budget.progress("searching", work / allowed)
        for new in pool.map(child, range(steps, steps + _BROOD), work / steps):
            work, steps = work + new.work + _STEP_WORK, steps + 1
            if _same(new, best):
                agreed += 1
            elif new.rank < best.rank:
                best, agreed = new, 0
            if not any(_same(new, old) for old in population):
                population = sorted([*population, new], key=lambda one: one.rank)[:_POPULATION]
    return best


def _same(a: Candidate, b: Candidate) -> bool:
    return a.broken == b.broken and abs(a.cost - b.cost) <= 1e-12 * abs(b.cost)
