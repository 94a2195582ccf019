"""What the engine's outer search and its descents agree on."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from knowclust.backends.kmeans.seeding import spread_centres
from knowclust.support.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class Candidate:
    """A clustering of a descent's own items (rows or blocks), with no cluster empty."""

    labels: np.ndarray
    centres: Floats  # (k, d), in the frame of the descent's `points`.
    cost: float  # Sum of squares plus soft cost, less a constant. Nothing is better than 0.
    broken: float  # How far the hard rules are from holding; 0 when they all do.
    work: float  # Counted effort that went into it, in about a nanosecond of one core each.

    @property
    def rank(self) -> tuple[float, float]:
        return self.broken, self.cost


class Descent(Protocol):
    """Turns centres into a locally best clustering under the rules. Safe to call from several threads at once.

    Subclass it to get the defaults. A long call polls the budget itself, and returns what it has.
    """

    points: np.ndarray  # One for each item; with `weights`, what centres are seeded and relocated on.
    weights: Floats
    # The work that the search may count at effort 1. It always makes one descent, stops sooner once it keeps
    # finding the same best, and goes on several times as long while nothing meets the hard rules.
    allowance: float = 2e8
    precision: float = 1e-11  # Costs that differ by a smaller share are taken for one clustering.
    doubt: float = 1.0  # Multiplies how often the same best must turn up.

    def loosen_if_large(self, k: int) -> None:
        """Large clusters have countless local optima that differ in a few rows, and few that differ in more."""
        if len(self.points) > 5000 + 100 * k:
            self.precision, self.doubt = 2e-5, 0.25

    def first_centres(self, k: int, seed: int) -> Floats:
        """Where a restart begins."""
        return spread_centres(self.points, self.weights, k, np.random.default_rng(seed))

    def restarted(self, k: int, seed: int) -> Candidate:
        return self.descend(self.first_centres(k, seed), None, seed)

    def same(self, a: Candidate, b: Candidate) -> bool:
        return a.broken == b.broken and abs(a.cost - b.cost) <= self.precision * abs(b.cost)

    def descend(self, centres: Floats, near: Candidate | None, seed: int) -> Candidate:
        """`near`, if given, is the candidate that `centres` was made from, cluster for cluster."""
        ...

    def adopt(self, row_labels: Ints, seed: int) -> Candidate:
        """Improve a clustering of the rows. If that met the hard rules, so does the result."""
        ...

    def row_labels(self, candidate: Candidate) -> Ints: ...


@dataclass(frozen=True, eq=False)
class Attempt:
    """The engine's best labels for the rows. A near miss is not an answer, but it guides the exact side."""

    labels: Ints
    feasible: bool
