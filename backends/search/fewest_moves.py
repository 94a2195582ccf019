"""The descent for the objective `Moved`: an iterated local search about the previous clustering."""

from dataclasses import replace

import numpy as np

from knowclust.backends.memetic import distances
from knowclust.backends.memetic.descent import Candidate
from knowclust.backends.search.descent import LocalOptimum, SingleLevel
from knowclust.backends.search.level import Level
from knowclust.backends.search.run import Run
from knowclust.support.arrays import Floats, Ints
from knowclust.support.budget import Budget
from knowclust.support.threads import Pool


class FewestMoves(SingleLevel):
    """Centres say little here, so a child is its parent with the items of some clusters sent back where they were."""

    def __init__(
        self, level: Level, previous: Ints, pool: Pool, budget: Budget, first_feasible: bool = False
    ) -> None:
        super().__init__(level, pool, budget, first_feasible)
        self.precision, rows = type(self).precision, np.flatnonzero((previous >= 0) & (previous < self.k))
        self.home = np.full(len(self.items), -1)
        self.home[self.items.of_row[rows]] = previous[rows]

    def initial_centres(self, seed: int) -> Floats:
        """The means of the previous clusters. One that has no rows starts at any item."""
        has_home, rng = self.home >= 0, np.random.default_rng(seed)
        centres = distances.means(self.points, self.weights * has_home, self.home * has_home, self.k)
        is_empty = np.bincount(self.home[has_home], minlength=self.k) == 0
        centres[is_empty] = self.points[rng.integers(len(self.points), size=is_empty.sum())]
        return centres

    def from_centres(self, centres: Floats, parent: Candidate | None, seed: int) -> LocalOptimum:
        rng = np.random.default_rng(seed)
        if parent is None:
            labels, goes_home = distances.nearest(self.points, self.initial_centres(seed))[0], self.home >= 0
        else:
            is_reset = rng.random(self.k) < (2 / self.k) ** rng.random()
            labels, goes_home = (
                parent.labels,
                (self.home >= 0) & (is_reset[self.home] | is_reset[parent.labels]),
            )
        labels = np.where(goes_home, self.home, labels)
        self._make_room(labels, centres, rng.random(len(labels)) + (labels != self.home))
        # Until the exact phase a move costs only about a gap, so that the sum of squares can choose which items move.
        steering = self.scale.gap * 100 ** rng.uniform(-1, 1)
        run = Run(self.level, replace(self.scale, gap=steering, margin=steering), labels, seed)
        if self.level.is_small and rng.random() < 0.5:
            run.anneal(int(rng.integers(4, 40)), rng.uniform(0.1, 0.6))
        elif rng.random() < 0.5:
            run.descend_greedily(12, self.tuning.tolerance)
        return self.result(run, self.strategy.repair_and_polish(run, parent))
