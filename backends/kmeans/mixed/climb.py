"""The search on coarse blocks. With many clusters, work is better spent on one clustering than on a population."""

import numpy as np

from knowclust.backends.kmeans.mixed.flat import Flat, Found
from knowclust.backends.memetic import seeding
from knowclust.backends.memetic.population import evolve
from knowclust.support.budget import Budget
from knowclust.support.threads import Pool

_BROOD = 4
_DESCENTS_A_CLUSTER = 8  # A population pays only where the allowance holds this many fresh descents.
_PATIENCE = 15  # How many times as long it goes on while nothing meets the hard rules.


def coarse_search(blocks: Flat, pool: Pool, budget: Budget, first: Found | None) -> Found:
    k, rng = blocks.model.k, np.random.default_rng(budget.seed)

    def fresh(seed: int) -> Found:
        return blocks.from_centres(blocks.initial_centres(seed), None, seed)

    def relocated(seed: int) -> Found:
        own = np.random.default_rng(seed)
        count = int((1 + k / 25) ** own.random())
        centres = seeding.relocated(
            blocks.points, blocks.weights, best.centres, count, own.random() < 0.8, own
        )
        return blocks.from_centres(centres, best, seed)

    brood = [first] if first else pool.map(fresh, rng.integers(2**31, size=2).tolist())
    best, work = min(brood, key=lambda one: one.rank), sum(one.work for one in brood)
    if k < 3 or work / len(brood) * _DESCENTS_A_CLUSTER * k < blocks.allowance:
        evolved = evolve(blocks, pool, budget, best, first_feasible=bool(budget.options.get("first_valid")))
        assert isinstance(evolved, Found)
        return evolved
    while not budget.expired() and (best.violation or not budget.options.get("first_valid")):
        allowed = blocks.allowance * budget.effort * (_PATIENCE if best.violation else 1)
        if work >= allowed:
            break
        budget.progress("searching", work / allowed)
        brood = pool.map(relocated, rng.integers(2**31, size=_BROOD).tolist())
        best = min(best, *brood, key=lambda one: one.rank)
        work += sum(one.work for one in brood)
    return best
