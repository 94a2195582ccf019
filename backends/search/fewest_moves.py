"""The descent for a model in which moving a row counts: an iterated local search about the previous clustering."""

from dataclasses import replace

import numpy as np

from knowclust.backends.memetic.descent import Candidate
from knowclust.backends.search.descent import LocalOptimum, SingleLevel
from knowclust.backends.search.level import Level
from knowclust.backends.search.previous import carried_over, homes
from knowclust.backends.search.run import Run
from knowclust.compiler.model.objectives import Moved
from knowclust.support.arrays import Floats, Ints
from knowclust.support.budget import Budget
from knowclust.support.threads import Pool


class FewestMoves(SingleLevel):
    """Centres say little here, so a child is mostly its parent with the items of some clusters sent back where they were."""

    def __init__(
        self, level: Level, previous: Ints, pool: Pool, budget: Budget, first_feasible: bool = False
    ) -> None:
        super().__init__(level, pool, budget, first_feasible)
        # Whether moves come before all other costs.
        self.is_first = isinstance(level.model.objectives[0], Moved)
        self.precision = type(self).precision if self.is_first else self.precision
        self.home = homes(self.items, previous, self.k)

    def restart(self, seed: int) -> LocalOptimum:
        return self.from_centres(np.zeros((0, 0)), None, seed)

    def from_centres(self, centres: Floats, parent: Candidate | None, seed: int) -> LocalOptimum:
        rng = np.random.default_rng(seed)
        if parent is not None and not self.is_first and rng.random() < 0.5:
            return super().from_centres(centres, parent, seed)
        if parent is None:
            labels, centres = carried_over(self.items, self.home, self.k, rng)
        else:
            is_reset = rng.random(self.k) < (2 / self.k) ** rng.random()
            goes_home = (self.home >= 0) & (is_reset[self.home] | is_reset[parent.labels])
            labels = np.where(goes_home, self.home, parent.labels)
        self._make_room(labels, centres, rng.random(len(labels)) + (labels != self.home))
        if not self.is_first and self.level.has_features:
            return self._descend(Run(self.level, self.scale, labels, seed), parent)
        # Until the exact phase a move costs only about a gap, so that the sum of squares can choose which items move.
        steering = self.scale.gap * 100 ** rng.uniform(-1, 1)
        run = Run(self.level, replace(self.scale, gap=steering, margin=steering), labels, seed)
        if self.level.is_small and rng.random() < 0.5:
            run.anneal(int(rng.integers(4, 40)), rng.uniform(0.1, 0.6))
        elif rng.random() < 0.5:
            run.descend_greedily(12, self.tuning.tolerance)
        return self.result(run, self.strategy.repair_and_polish(run, parent))
