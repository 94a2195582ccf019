"""Coarse to fine: with many points, search on a sample and carry the best candidates up through larger ones."""

import math
from abc import abstractmethod
from dataclasses import replace

import numpy as np

from knowclust.backends.contract import Budget
from knowclust.backends.kmeans import distances
from knowclust.backends.kmeans.contract import Candidate, Descent
from knowclust.backends.kmeans.evolve import Evolution, evolve, same
from knowclust.backends.kmeans.items import Items
from knowclust.backends.kmeans.pool import Pool
from knowclust.compiler.arrays import Floats, Ints

P = dict(search=0.2, level=0.15, polish=1.0, per=64, enough=1e-8, growth=4, quick=3)
_DESCENT_PASSES = 200  # The most work of one descent, in passes over its points.
_LEAST_SAMPLE = 2048


class Scalable(Descent):
    """A descent whose rules mean the same on a sample of its items."""

    pass_work: float  # Of one pass over all the items.
    numbered = False

    def __init__(self, items: Items, k: int, pool: Pool, budget: Budget) -> None:
        self.items, self.k, self.pool, self.budget = items, k, pool, budget
        self.points, self.weights = items.points, items.weights

    @abstractmethod
    def sampled(self, size: int, rng: np.random.Generator, guide: Candidate | None) -> "Scalable":
        """The same descent on about `size` items. `guide` is a candidate of this one, if there is any yet."""

    @abstractmethod
    def refine(self, centres: Floats, near: Candidate | None, work: float) -> Candidate:
        """Descend for about this much work, and one pass at least. `near` may come from a sample."""

    def descend(self, centres: Floats, near: Candidate | None, seed: int) -> Candidate:
        return self.refine(centres, near, _DESCENT_PASSES * self.pass_work)

    def row_labels(self, candidate: Candidate) -> Ints:
        return self.items.row_labels(candidate.labels)

    def adopt(self, row_labels: Ints, seed: int) -> Candidate:
        labels = self.items.item_labels(row_labels)
        centres = distances.means(self.points, self.weights, labels, self.k, self.pool)
        if not self.allows(np.bincount(labels, minlength=self.k)):
            return self.descend(centres, None, seed)
        cost = distances.sum_of_squares(self.points, self.weights, labels, centres, self.pool)
        given = Candidate(labels, centres, cost, 0.0, self.pass_work)
        return min(self.descend(centres, given, seed), given, key=lambda one: one.cost)

    def allows(self, counts: Ints) -> bool:
        return bool(counts.all())


def climb(whole: Scalable, first: Candidate | None = None) -> Candidate:
    """The best candidate found. More effort adds rounds to the same earlier ones, so it is never worse."""
    budget, k = whole.budget, whole.k
    base = max(_LEAST_SAMPLE, P["per"] * k)
    if len(whole.points) < 3 * base or whole.allowance > 300 * whole.pass_work or k == 1:
        return evolve(whole, k, whole.pool, budget, first, whole.numbered)
    best, done, effort = first or glance(whole), 0.0, 0.25
    while effort <= budget.effort and not budget.expired():
        budget.progress("searching", done / budget.effort)
        new = _round(whole, best, effort, (effort - done) * whole.allowance, int(base * math.sqrt(effort)))
        best = min(best, new, key=lambda one: one.cost)
        done, effort = effort, max(1.0, 2 * effort)
    return best


def glance(whole: Scalable) -> Candidate:
    """One short descent on a sample, and one pass over everything."""
    rng, k = np.random.default_rng(whole.budget.seed), whole.k
    sample = whole.sampled(min(len(whole.points) // 2, 256 * k), rng, None)
    rough = sample.refine(sample.first_centres(k, whole.budget.seed), None, 8 * sample.pass_work)
    return whole.refine(rough.centres, rough, 0.0)


def _round(whole: Scalable, best: Candidate, effort: float, work: float, size: int) -> Candidate:
    n, k, pool = len(whole.points), whole.k, whole.pool
    rng = np.random.default_rng([whole.budget.seed, int(4 * effort)])
    budget = replace(whole.budget, seed=int(rng.integers(2**31)), effort=effort, progress=lambda *_: None)
    level = whole.sampled(min(size, n // 2), rng, best)
    search = Evolution(level, k, pool, budget, whole.numbered)
    finalists = search.run([level.descend(best.centres, best, 0)], P["search"] * work)
    while (size := P["growth"] * size) < n / 2 and not budget.expired():
        level = whole.sampled(size, rng, best)
        finalists = _heat(level, finalists, P["level"] * work)
    return whole.refine(finalists[0].centres, finalists[0], P["polish"] * work)


def _heat(level: Scalable, entrants: list[Candidate], work: float) -> list[Candidate]:
    """As many of the entrants as the work allows, refined on a larger sample: the better half, best first."""
    entrants = entrants[: max(1, int(work / (10 * level.pass_work)))]
    each = work / len(entrants)
    refined = level.pool.map(lambda one: level.refine(one.centres, one, each), entrants, level.pass_work * 4)
    refined.sort(key=lambda one: one.cost)
    return [one for i, one in enumerate(refined) if not i or not same(one, refined[i - 1])]
