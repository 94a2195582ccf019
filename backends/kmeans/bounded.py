"""What the two fast paths share. Their only rules bound each cluster's number of items, which means the same on a
sample of the items and on a region of the clusters."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from knowclust.backends.kmeans.tuning import FastPathTuning
from knowclust.backends.memetic import distances
from knowclust.backends.memetic.descent import Candidate, Descent
from knowclust.backends.memetic.items import Items
from knowclust.support.arrays import Floats, Ints
from knowclust.support.budget import Budget
from knowclust.support.threads import Pool


class Sizes(NamedTuple):
    """Each cluster's number of items, and its bounds."""

    counts: Ints
    low: Ints
    high: Ints


class BoundedDescent(Descent):
    pass_work: float  # Of one pass over all the items.
    has_bounds: bool  # Other than that no cluster is empty.

    def __init__(self, items: Items, low: Ints, high: Ints, pool: Pool, budget: Budget) -> None:
        super().__init__(items, len(low))
        self.low, self.high = self.size_bounds = low, high
        self.pool, self.budget, self.tuning = pool, budget, budget.tuned(FastPathTuning)
        self.loosen_if_large()

    @abstractmethod
    def refine(self, centres: Floats, parent: Candidate | None, work: float) -> Candidate:
        """Descend for about this much work, and one pass at least. `parent` may come from a sample."""

    @abstractmethod
    def polish(self, given: Candidate) -> Candidate:
        """Descend from a candidate that keeps the bounds and is near a local optimum."""

    @abstractmethod
    def warm_start(self) -> Candidate | None:
        """A candidate that is quickly had, and the same whatever the effort."""

    @abstractmethod
    def samples(
        self, sizes: list[int], rng: np.random.Generator, best: Candidate | None
    ) -> Sequence["BoundedDescent"]:
        """The same descent on samples of about these rising sizes. `best` is the best candidate so far."""

    @abstractmethod
    def subproblem(self, items: Items, clusters: Ints) -> "BoundedDescent":
        """The same descent for some of the clusters, and the items in them."""

    def from_centres(self, centres: Floats, parent: Candidate | None, seed: int) -> Candidate:
        return self.refine(centres, parent, self.allowance)

    def improve(self, labels: Ints, seed: int) -> Candidate:
        given = self.evaluate(labels)
        if not self.holds(labels):
            return self.from_centres(given.centres, None, seed)
        return min(self.from_centres(given.centres, given, seed), given, key=lambda one: one.cost)

    def holds(self, labels: Ints) -> bool:
        counts = np.bincount(labels, minlength=self.k)
        return bool(((self.low <= counts) & (counts <= self.high)).all())

    def evaluate(self, labels: Ints) -> Candidate:
        centres = distances.means(self.points, self.weights, labels, self.k, self.pool)
        return Candidate(labels, centres, self.cost(labels, centres), 0.0, self.pass_work)

    def cost(self, labels: Ints, centres: Floats) -> float:
        return distances.sum_of_squares(self.points, self.weights, labels, centres, self.pool)
