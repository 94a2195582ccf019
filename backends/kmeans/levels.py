"""Coarse to fine: with many points, search on a sample and carry the best candidates up through larger ones."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from knowclust.backends.kmeans import distances
from knowclust.backends.kmeans.contract import Candidate, Descent
from knowclust.backends.kmeans.evolve import Evolution, evolve
from knowclust.backends.kmeans.items import Items
from knowclust.support.arrays import Floats, Ints
from knowclust.support.budget import Budget
from knowclust.support.threads import Pool

GLANCE_EFFORT = 0.4  # Up to this effort, a glance is all there is.


class Scalable(Descent):
    """A descent that only keeps `low[c]` to `high[c]` items in cluster c, which means the same on a sample."""

    pass_work: float  # Of one pass over all the items.
    numbered = False
    is_free = False  # Whether the bounds are only that no cluster is empty.

    def __init__(self, items: Items, low: Ints, high: Ints, pool: Pool, budget: Budget) -> None:
        self.items, self.low, self.high, self.pool, self.budget = items, low, high, pool, budget
        self.k = len(low)
        self.points, self.weights = items.points, items.weights
        self.loosen_if_large(self.k)

    @abstractmethod
    def samples(
        self, sizes: list[int], rng: np.random.Generator, guide: Candidate | None
    ) -> Sequence["Scalable"]:
        """The same descent on samples of about these rising sizes. `guide` is the best candidate so far."""

    @abstractmethod
    def glance(self) -> Candidate | None:
        """A candidate that is quickly had, and the same whatever the effort."""

    @abstractmethod
    def refine(self, centres: Floats, near: Candidate | None, work: float) -> Candidate:
        """Descend for about this much work, and one pass at least. `near` may come from a sample."""

    @abstractmethod
    def part(self, items: Items, clusters: Ints) -> "Scalable":
        """The same descent for some of the clusters, and the items in them."""

    @abstractmethod
    def polished(self, given: Candidate) -> Candidate:
        """A descent from a candidate that keeps the bounds and is nearly settled."""

    def descend(self, centres: Floats, near: Candidate | None, seed: int) -> Candidate:
        return self.refine(centres, near, self.allowance)

    def row_labels(self, candidate: Candidate) -> Ints:
        return self.items.row_labels(candidate.labels)

    def adopt(self, row_labels: Ints, seed: int) -> Candidate:
        return self.improved(self.items.item_labels(row_labels), seed)

    def improved(self, labels: Ints, seed: int) -> Candidate:
        """A descent from these labels, and no worse than they are if they keep the bounds."""
        given = self.given(labels)
        if not self.holds(labels):
            return self.descend(given.centres, None, seed)
        return min(self.descend(given.centres, given, seed), given, key=lambda one: one.cost)

    def holds(self, labels: Ints) -> bool:
        counts = np.bincount(labels, minlength=self.k)
        return bool(((self.low <= counts) & (counts <= self.high)).all())

    def given(self, labels: Ints) -> Candidate:
        centres = distances.means(self.points, self.weights, labels, self.k, self.pool)
        cost = distances.sum_of_squares(self.points, self.weights, labels, centres, self.pool)
        return Candidate(labels, centres, cost, 0.0, self.pass_work)


def climb(whole: Scalable, first: Candidate | None = None) -> Candidate:
    """The best candidate found. More effort goes further along the same steps, so it is never worse."""
    budget = whole.budget
    if whole.allowance > 500 * whole.pass_work or whole.k == 1:
        return evolve(whole, whole.k, whole.pool, budget, first, whole.numbered)
    if len(whole.points) < 3 * _sample_size(whole.k, 1):
        search = Evolution(whole, whole.k, whole.pool, budget, whole.numbered)
        return search.run([first] if first else [], whole.allowance * budget.effort / 2, 2 * budget.effort)[0]
    best, done, effort = first or whole.glance(), 0.0, 1.0
    while best is None or (budget.effort > max(done, GLANCE_EFFORT) and not budget.expired()):
        budget.progress("searching", done / budget.effort)
        winner = _tournament(whole, best, effort, (effort - done) * whole.allowance)
        if best is None or not budget.expired():
            new = whole.refine(winner.centres, winner, (min(effort, budget.effort) - done) * whole.allowance)
            best = new if best is None or new.cost < best.cost else best
        done, effort = effort, 2 * effort
    return best


def _sample_size(k: int, effort: float) -> int:
    return int(max(2048, 128 * k) * math.sqrt(effort))


def _tournament(whole: Scalable, best: Candidate | None, effort: float, work: float) -> Candidate:
    """Search on the smallest sample, then judge the best candidates on ever larger ones."""
    rng, n = np.random.default_rng([whole.budget.seed, int(effort)]), len(whole.points)
    budget = replace(whole.budget, seed=int(rng.integers(2**31)), progress=lambda *_: None)
    sizes = [min(_sample_size(whole.k, effort), n // 2)]
    # Samples are copies, and with many columns they would add much to the memory in use.
    while (12 if whole.points.shape[1] < 32 else 24) * sizes[-1] < n:
        sizes.append(4 * sizes[-1])
    smallest, *larger = whole.samples(sizes, rng, best)
    for level in (smallest, *larger):
        level.precision = 1e-4
    search = Evolution(smallest, whole.k, whole.pool, budget, whole.numbered)
    starts = [smallest.descend(best.centres, best, 0)] if best else []
    entrants = search.run(starts, 0.3 * work, effort)
    for level in larger:
        entrants = _heat(level, entrants, 0.1 * work)
    return entrants[0]


def _heat(level: Scalable, entrants: list[Candidate], work: float) -> list[Candidate]:
    """Those entrants that could still be the best, as many as the work allows, refined; best first."""
    # A sample of m items misjudges a cost by about 1 / sqrt(m) of itself.
    bar = entrants[0].cost + 0.5 * abs(entrants[0].cost) / math.sqrt(len(entrants[0].labels))
    entrants = [one for one in entrants if one.cost <= bar][: max(1, int(work / (6 * level.pass_work)))]
    each = work / len(entrants)
    refined = level.pool.map(lambda one: level.refine(one.centres, one, each), entrants, level.pass_work * 4)
    refined.sort(key=lambda one: one.cost)
    return [one for i, one in enumerate(refined) if not i or not level.same(one, refined[i - 1])]
