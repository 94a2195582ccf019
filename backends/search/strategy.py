"""Which phases a descent goes through, and for how long: explore, repair until the hard rules hold, and polish.

It is a penalty method. Exploring is greedy descent or simulated annealing, repairing raises the penalties, and
polishing is a descent at the true costs. A descent is *warm* if it starts from a parent in the population.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from knowclust.backends.memetic.descent import Candidate
from knowclust.backends.search.level import Level
from knowclust.backends.search.penalties import PenaltyState
from knowclust.backends.search.run import Run

_GIVEN_UP = 1.1  # A repair ends once it costs so many times what the child has to beat.


@dataclass(frozen=True, eq=False)
class Strategy:
    level: Level
    first_feasible: bool = False  # Whether a descent ends as soon as the hard rules hold.
    is_hasty: bool = False  # Whether it leaves out annealing and path relinking.
    is_frustrated: bool = False  # Whether the nearest centres violate many constraints on a few rows each.

    def descend(self, run: Run, parent: Candidate | None) -> PenaltyState:
        """Returns the penalties for a child to inherit."""
        if not self.is_hasty:
            self._explore(run, is_warm=parent is not None)
        return self.repair_and_polish(run, parent)

    def repair_and_polish(self, run: Run, parent: Candidate | None) -> PenaltyState:
        level, penalties, to_beat = self.level, run.penalties.snapshot(), math.inf
        if (
            parent
            and not parent.violation
            and level.has_features
            and level.has_cluster_rules
            and not level.is_tiny
        ):
            to_beat = parent.cost * level.tuning.hopeless
            if run.cost() > to_beat:
                return penalties  # Meeting the rules would only cost more.
        if not level.has_cluster_rules:
            penalties = self._repair_pairs(run, penalties)
        else:
            penalties = self._repair(run, penalties, _GIVEN_UP * to_beat, is_warm=parent is not None)
            if run.violation and to_beat < math.inf:
                return penalties
        if (level.is_small or level.has_regions or run.violation < 1) and (
            run.violation or not self.first_feasible
        ):
            self._polish(run, penalties, is_warm=parent is not None)
        return penalties

    def _explore(self, run: Run, is_warm: bool) -> None:
        """Pair constraints and soft rules make the landscape rugged, so anneal there, at a random temperature."""
        level, tuning, rng, count = self.level, self.level.tuning, run.rng, len(run.labels)
        if not level.has_cluster_rules:
            temperature, length = np.exp(rng.uniform(-1, 1, 2))
            sweeps = np.clip(tuning.annealed_looks / count, *tuning.sweeps)
            run.anneal(int(sweeps * length), tuning.temperature * temperature)
        elif self.is_frustrated and (not level.is_small or rng.random() < (0.15 if is_warm else 0.5)):
            run.anneal_evenly(rng.uniform(0.2, 0.8) if is_warm else 1.0, rng.uniform(0, 0.5) * is_warm)
        elif rng.random() < run.scale.soft_share:
            sweeps = min(50 + 6 * count, max(30, tuning.annealed_looks // count))
            temperature = rng.uniform(0.3, 0.65) * (0.7 if is_warm else 1.0)
            run.anneal(int(sweeps * rng.uniform(0.1, 1)) + 1, temperature)
        elif level.is_small and rng.random() < 0.7:
            hottest = 0.5 if level.is_tiny else 0.15 if is_warm and not self.is_frustrated else 0.3
            run.anneal(int(rng.integers(4, 8 + min(count, 120) // 2)), hottest * 0.2 ** rng.random())
        else:
            run.descend_greedily(12 if is_warm else 30, tuning.tolerance)

    @property
    def _iterations(self) -> int:
        """Of a repair. Regions finish one in less time than the whole would."""
        level = self.level
        return 20 + min(len(level.items), 60) if level.is_small else 20 if level.has_regions else 50

    @property
    def _repair_temperature(self) -> float:
        return 0.02 if self.level.is_small or not self.level.has_features else 0.0

    def _repair_pairs(self, run: Run, penalties: PenaltyState) -> PenaltyState:
        run.repair(self._iterations, self._repair_temperature, self.is_hasty)
        if run.violation:
            run.raise_all_penalties(0.3)
        return replace(penalties, weights=run.penalties.snapshot().weights)

    def _repair(self, run: Run, penalties: PenaltyState, most_cost: float, is_warm: bool) -> PenaltyState:
        level, patience = self.level, self._iterations // 3
        if run.violation and self.is_frustrated and not (level.is_small and is_warm):
            run.raise_all_penalties(4.0)
        if is_exact := self._suits_exact_penalties(run):
            run.repair_with_exact_penalties(patience, most_cost)
        else:
            run.repair(self._iterations, self._repair_temperature, most_cost=most_cost)
            penalties = replace(penalties, weights=run.penalties.snapshot().weights)
        if run.violation and level.is_small and most_cost == math.inf and run.frustration() > 0:
            run.raise_all_penalties(2.0)
            is_exact = False
        # To the rows, or to regions.
        is_left = level.layout.is_coarse or (level.has_regions and not level.is_small)
        if run.violation and not (is_exact or is_left) and run.cost() < most_cost:
            run.repair_with_exact_penalties(patience, most_cost)
        return penalties

    def _suits_exact_penalties(self, run: Run) -> bool:
        """They suit counts of a few rows. For other sums the augmented Lagrangian does better, if it has the time."""
        level, constraints, excess = self.level, self.level.constraints, run.penalties.excess()
        is_few = constraints.is_count & (constraints.rows.sizes <= level.tuning.exact_count * level.k)
        counts_most_items = 2 * constraints.rows.sizes[is_few].sum() > len(level.items)
        if level.is_tiny or not (level.has_small_clusters or counts_most_items):
            return False
        if excess[is_few].any() or (counts_most_items and not excess.any()):
            return not level.is_small or run.rng.random() < 0.9
        return level.is_small and run.rng.random() < 0.1

    def _polish(self, run: Run, penalties: PenaltyState, is_warm: bool) -> None:
        level, tuning = self.level, self.level.tuning
        if not (level.has_cluster_rules or self.is_hasty or run.violation):
            self._relink(run, penalties)
        tolerance = 0.0 if level.is_small else tuning.tolerance / 10
        ejections = level.has_cluster_rules * (tuning.ejections if level.is_small else 1)
        run.polish(30, tolerance, ejections)
        if level.exchange_items and run.exchange(1 if is_warm else 3):
            run.polish(10, tolerance, ejections)

    def _relink(self, run: Run, penalties: PenaltyState) -> None:
        """Path relinking: a copy is perturbed at a low temperature, and the run takes from it each change that gains."""
        guide = Run(self.level, run.scale, run.labels, int(run.rng.integers(2**40)), run.activity.shortlist)
        guide.penalties.set(penalties)
        for _ in range(self.level.tuning.relinkings):
            guide.perturb()
            run.relink(guide.labels)
        run.add_work(guide.work)
