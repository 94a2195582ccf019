"""Progressive sampling with racing (Maron and Moore), for many rows.

The population search runs on a small sample. Its best candidates are refined on ever larger ones, where those that
can no longer win are dropped, and the winner on all the rows.
"""

import math
from dataclasses import replace

import numpy as np

from knowclust.backends.kmeans.bounded import BoundedDescent
from knowclust.backends.memetic.descent import Candidate
from knowclust.backends.memetic.population import Population, evolve
from knowclust.backends.memetic.stopping import Stopping


def by_samples(whole: BoundedDescent, start: Candidate | None = None) -> Candidate:
    """The best candidate found. More effort goes further along the same steps, so it is never worse."""
    budget, tuning = whole.budget, whole.tuning
    if whole.allowance > tuning.passes_without_sampling * whole.pass_work or whole.k == 1:
        return evolve(whole, whole.pool, budget, start)
    # Too few rows for a sample, and too many for a long search.
    if len(whole.points) < 3 * _sample_size(whole, 1):
        population = Population(whole, whole.pool, budget)
        return population.run(
            [start] if start else [], Stopping(whole.allowance * budget.effort / 2), 2 * budget.effort
        )[0]
    best, done, effort = start or whole.warm_start(), 0.0, 1.0
    while best is None or (budget.effort > max(done, tuning.warm_start_effort) and not budget.expired()):
        budget.progress("searching", done / budget.effort)
        winner = _race(whole, best, effort, (effort - done) * whole.allowance)
        if best is None or not budget.expired():
            new = whole.refine(winner.centres, winner, (min(effort, budget.effort) - done) * whole.allowance)
            best = new if best is None or new.cost < best.cost else best
        done, effort = effort, 2 * effort
    return best


def _sample_size(whole: BoundedDescent, effort: float) -> int:
    return int(max(whole.tuning.least_sample, whole.tuning.sample_per_cluster * whole.k) * math.sqrt(effort))


def _race(whole: BoundedDescent, best: Candidate | None, effort: float, work: float) -> Candidate:
    rng, n = np.random.default_rng([whole.budget.seed, int(effort)]), len(whole.points)
    budget = replace(whole.budget, seed=int(rng.integers(2**31)), progress=lambda *_: None)
    sizes = [min(_sample_size(whole, effort), n // 2)]
    # Samples are copies, and with many columns they would add much to the memory in use.
    while (12 if whole.points.shape[1] < 32 else 24) * sizes[-1] < n:
        sizes.append(4 * sizes[-1])
    smallest, *larger = whole.samples(sizes, rng, best)
    for sample in (smallest, *larger):
        sample.precision = 1e-4
    starts = [smallest.from_centres(best.centres, best, 0)] if best else []
    candidates = Population(smallest, whole.pool, budget).run(starts, Stopping(0.3 * work), effort)
    for sample in larger:
        candidates = _survivors(sample, candidates, 0.1 * work)
    return candidates[0]


def _survivors(sample: BoundedDescent, candidates: list[Candidate], work: float) -> list[Candidate]:
    """Those that could still be the best, as many as the work allows, refined; best first."""
    # A sample of m items misjudges a cost by about 1 / sqrt(m) of itself.
    cutoff = candidates[0].cost + 0.5 * abs(candidates[0].cost) / math.sqrt(len(candidates[0].labels))
    kept = [one for one in candidates if one.cost <= cutoff][: max(1, int(work / (6 * sample.pass_work)))]
    each = work / len(kept)
    refined = sample.pool.map(lambda one: sample.refine(one.centres, one, each), kept, sample.pass_work * 4)
    refined.sort(key=lambda one: one.cost)
    return [one for i, one in enumerate(refined) if not i or not sample.same(one, refined[i - 1])]
