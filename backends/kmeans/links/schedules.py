"""How hot each sweep is and how links are priced in it, on the scale of the data."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from knowclust.backends.kmeans.links import moves
from knowclust.backends.memetic import distances
from knowclust.backends.memetic.items import Items
from knowclust.support.arrays import Floats

# Heats, floors and steps are in margins. A price that leaps stirs its neighbours as heat would, so steps are
# small.
_HEAT = 0.3
_STEP = 0.1
_LEAKS = (0.03, 0.003)  # The share of its price that a link loses in the first warm sweep, and in the last.
_HARD_FLOOR = 0.1
_SOFT_FLOOR = 2.0  # A soft link that costs less than this is always charged in full.
_HASTE = 0.15
_RIPPLE_HEATS = (0.15, 0.15, 0.15, 0.15, 1e-6, 1e-6)
_COLD_SWEEPS = 100
_FORCING_SWEEPS = 600


@dataclass(frozen=True, eq=False)
class Schedules:
    k: int
    margin: float  # What it costs a typical item to take its second choice.
    reach: float  # How much further away that choice is.
    weight: float  # A typical item's.
    enough: float  # A cold sweep that gains no more than this is the last.

    @classmethod
    def of(cls, items: Items, centres: Floats, soft_prices: Floats, share: float) -> "Schedules":
        """`share` is the part of the cost that is not worth another sweep."""
        stride = max(1, len(items) // 1024)
        weights = items.weights[::stride]
        first, second = distances.shortlists(items.points[::stride].copy(), centres, 2)[1][:, [0, -1]].T
        counted = weights > 1e-6 * weights.mean()  # Rows of weight 0 set no scale.
        margin = _typical(((second - first) * weights)[counted]) or _typical(np.abs(soft_prices)) or 1.0
        weight = _typical(weights[counted])
        reach = _typical(np.sqrt(second) - np.sqrt(first)) or (margin / weight) ** 0.5
        cost = len(items) * min(margin, _typical((first * weights)[counted]) or margin)
        return cls(len(centres), min(max(margin, 1e-25), 1e15), reach, weight, share * cost)

    def annealing(self, sweeps: int, boost: float) -> Floats:
        """Cooling, while each link finds about the least price that keeps it."""
        done, (first, last) = np.arange(sweeps) / sweeps, _LEAKS
        return self._rows(boost * _HEAT * (1 - done), _HARD_FLOOR, _STEP, first * (last / first) ** done)

    @cached_property
    def ripple(self) -> Floats:
        """A few mild sweeps, which leave the clustering near where it was."""
        return self._rows(np.array(_RIPPLE_HEATS), _HARD_FLOOR, 2 * _STEP, 0.02)

    @cached_property
    def cold(self) -> Floats:
        """No heat, and prices only rise."""
        return self._rising(_STEP, 0.01)

    @cached_property
    def leaping(self) -> Floats:
        """The same, but prices soon outweigh anything: quick, and able to move an item with many links."""
        return self._rising(3 * _STEP, 0.3)

    @cached_property
    def forcing(self) -> Floats:
        """For links that are hard to meet at all: the geometry fades until they hold.

        Heat and step stay a fraction of the floor. Were only the broken links' prices to grow, they would
        outweigh all others, and each move would break more links than it mends.
        """
        floors = np.r_[np.geomspace(0.3, 100, _FORCING_SWEEPS), np.geomspace(100, 1e12, 100)]
        heats = floors * np.interp(np.arange(len(floors)), [0, _FORCING_SWEEPS], [0.25, 0.05])
        rows = self._rows(heats, floors, _STEP * (1 + floors), 0.015, np.inf)
        rows[:, moves.FEWEST] = self.k / 2
        return rows

    def _rising(self, step: float, pace: float) -> Floats:
        turns = np.arange(_COLD_SWEEPS)
        leaks = np.where(turns, 0.0, 1e-6)  # Just so that prices start from their floors.
        return self._rows(
            np.zeros(_COLD_SWEEPS), _HARD_FLOOR, step * np.exp(pace * turns), leaks, self.enough
        )

    def _rows(
        self,
        heats: Floats,
        floors: Floats | float,
        steps: Floats | float,
        leaks: Floats | float,
        enough: float = -np.inf,
    ) -> Floats:
        rows = np.zeros((len(heats), moves.ENOUGH + 1))
        rows[:, moves.HEAT], rows[:, moves.KEEP], rows[:, moves.ENOUGH] = (
            heats * self.margin,
            1 - leaks,
            enough,
        )
        rows[:, moves.HARD_FLOOR] = floors * self.margin
        rows[:, moves.SOFT_FLOOR] = np.maximum(floors, _SOFT_FLOOR) * self.margin
        rows[:, moves.STEP] = steps * self.margin
        rows[:, moves.STEP_BY_WEIGHT] = steps * self.margin / self.weight
        # Noise does not move centres far, but it is a reason to look at an item again.
        rows[:, moves.HASTE] = _HASTE * self.reach * (heats + 0.05) * (heats > 0)
        return rows


def _typical(values: Floats) -> float:
    """The middle one of the positive values; 0 if there is none."""
    positive = values[values > 0]
    return float(np.partition(positive, len(positive) // 2)[len(positive) // 2]) if len(positive) else 0.0
