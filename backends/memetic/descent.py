"""The interface between the population search and a local search, which is called a descent."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from knowclust.backends.memetic import distances, seeding
from knowclust.backends.memetic.items import Items
from knowclust.support.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class Candidate:
    """A clustering of a descent's items, with no cluster empty."""

    labels: Ints
    centres: Floats  # (k, d), on the scale of the items' points.
    cost: float  # The objective plus soft cost, less a constant.
    violation: float  # Of the hard rules; 0 when they all hold.
    work: float  # Counted effort that went into it, in about a nanosecond of one core each.

    @property
    def rank(self) -> tuple[float, float]:
        return self.violation, self.cost


class Descent(ABC):
    """Takes a clustering to a local optimum under the rules. Safe to call from several threads at once.

    A long call polls the budget itself, and returns what it has.
    """

    allowance: float = 2e8  # The work that the population search may count at effort 1.
    extension: float = 1.0  # While it gains, it may count up to so many times that.
    least_descents: int = 0  # Within that, it waits for a gain for at least so many descents.
    lower_bound: float = 0.0  # A feasible candidate of this cost ends the search.
    precision: float = 1e-11  # Costs that differ by a smaller share are taken for one clustering.
    repeats_factor: float = 1.0  # Multiplies how often the best must be found again before the search ends.
    numbered: bool = False  # Whether rules tell the clusters apart.
    # Each cluster's least and most items, if there is no other rule.
    size_bounds: tuple[Ints, Ints] | None = None

    def __init__(self, items: Items, k: int) -> None:
        self.items, self.k = items, k
        self.points, self.weights = items.points, items.weights

    @abstractmethod
    def improve(self, labels: Ints, seed: int) -> Candidate:
        """Descend from the items' labels. If they meet the hard rules, so does the result, at no greater cost."""

    def from_centres(self, centres: Floats, parent: Candidate | None, seed: int) -> Candidate:
        """Descend from centres. `parent`, if given, is the candidate that they were made from, cluster for cluster."""
        labels, squares = distances.nearest(self.points, centres)
        distances.fill_empty(labels, squares, self.k)
        return self.improve(labels, seed)

    def begin_generation(self, number: int) -> None:  # noqa: B027
        """Before children that run side by side, and so should take about as long as each other."""

    def initial_centres(self, seed: int) -> Floats:
        return seeding.oversampled(self.points, self.weights, self.k, np.random.default_rng(seed))

    def restart(self, seed: int) -> Candidate:
        return self.from_centres(self.initial_centres(seed), None, seed)

    def same(self, a: Candidate, b: Candidate) -> bool:
        return a.violation == b.violation and abs(a.cost - b.cost) <= self.precision * abs(b.cost)

    def loosen_if_large(self) -> None:
        """Large clusters have countless local optima that differ in a few rows, and few that differ in more."""
        if len(self.points) > 5000 + 100 * self.k:
            self.precision, self.repeats_factor = 2e-5, 0.25
