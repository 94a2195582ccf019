"""How hot each sweep is and how fast prices rise, on the scale of the data."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from knowclust.backends.kmeans import distances
from knowclust.backends.kmeans.items import Items
from knowclust.backends.kmeans.links.moves import FIRM, HASTE, HEAT, KEEP, STEP, STEP_BY_WEIGHT
from knowclust.compiler.arrays import Floats

# Heats, steps and floors are in margins. A price that leaps stirs its neighbours as heat would, so steps
# are small.
_HEAT = 0.4
_STEP = 0.1
_LEAKS = (0.03, 0.003)  # The share of its price that a link loses in the first warm sweep, and in the last.
_HARD_FLOOR = 0.1
_SOFT_FLOOR = 2.0  # A soft link that costs less than this is always charged in full.
_HASTE = 0.15
_RIPPLE_HEATS = (0.15, 0.15, 0.15, 0.15, 1e-6, 1e-6)
_COLD_SWEEPS = 1000
_RSTEP = 0.2


@dataclass(frozen=True, eq=False)
class Schedules:
    margin: float  # What it costs a typical item to take its second choice.
    reach: float  # How much further away that choice is.
    weight: float  # A typical item's.
    cost: float  # A typical item's share of the sum of squares, or the margin if that is less.
    pace: float  # The share by which the step grows in each cold sweep.

    @classmethod
    def of(cls, items: Items, centres: Floats, soft_prices: Floats, pace: float) -> "Schedules":
        stride = max(1, len(items) // 1024)
        weights = items.weights[::stride]
        first, second = distances.shortlists(items.points[::stride].copy(), centres, 2)[1][:, [0, -1]].T
        counted = weights > 1e-6 * weights.mean()  # Rows of weight 0 set no scale.
        margin = _typical(((second - first) * weights)[counted]) or _typical(np.abs(soft_prices)) or 1.0
        weight = _typical(weights[counted])
        reach = _typical(np.sqrt(second) - np.sqrt(first)) or (margin / weight) ** 0.5
        cost = min(margin, _typical((first * weights)[counted]) or margin)
        return cls(min(max(margin, 1e-25), 1e20), reach, weight, cost, pace)

    def floors(self, limits: np.ndarray) -> np.ndarray:
        """The prices that links start at, and sink back to."""
        floors = limits.clip(-_SOFT_FLOOR * self.margin, _SOFT_FLOOR * self.margin)
        floors[limits > FIRM / 2] = _HARD_FLOOR * self.margin
        return floors

    def annealing(self, sweeps: int, boost: float) -> Floats:
        done = np.arange(sweeps) / max(sweeps, 1)
        first, last = _LEAKS
        return self._rows(boost * _HEAT * (1 - done), _STEP, first * (last / first) ** done)

    @cached_property
    def ripple(self) -> Floats:
        """A few mild sweeps, which leave the clustering near where it was."""
        return self._rows(np.array(_RIPPLE_HEATS), _RSTEP, 0.02)

    @cached_property
    def cold(self) -> Floats:
        """Prices only rise, ever faster."""
        sweeps = min(_COLD_SWEEPS, int(50 / self.pace))
        return self._rows(
            np.zeros(sweeps), _STEP * np.exp(np.minimum(self.pace * np.arange(sweeps), 20)), 0.0
        )

    def _rows(self, heats: Floats, steps: Floats | float, leaks: Floats | float) -> Floats:
        rows = np.empty((len(heats), 5))
        rows[:, HEAT], rows[:, KEEP] = heats * self.margin, 1 - leaks
        rows[:, STEP], rows[:, STEP_BY_WEIGHT] = steps * self.margin, steps * self.margin / self.weight
        # Noise does not move centres far, but it is a reason to look at an item again.
        rows[:, HASTE] = _HASTE * self.reach * (heats + 0.05) * (heats > 0)
        return rows


def _typical(values: Floats) -> float:
    """The middle one of the positive values; 0 if there is none."""
    positive = values[values > 0]
    return float(np.partition(positive, len(positive) // 2)[len(positive) // 2]) if len(positive) else 0.0
