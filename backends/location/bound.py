"""A lower bound for the p-median and facility location problems: the Lagrangian relaxation of "each row is served once".

It is maximised by the subgradient method (Narula, Ogbu and Samuelsson; Beasley), with deflected directions (Camerini,
Fratta and Maffioli). A multiplier stays within its row's cap, so the pairs that are not listed count for nothing, and
the bound holds for them all.
"""

import math

import numpy as np

from knowclust.backends.location.swaps import Lists
from knowclust.support.arrays import Floats, Ints
from knowclust.support.jit import kernel

_DEFLECTION = 0.7
_LEAST_STEP = 1e-4


class LagrangianBound:
    def __init__(self, multipliers: Floats, opening: Floats, counts: tuple[int, int], patience: int) -> None:
        self.opening, self.counts, self.patience = opening, counts, patience
        self.multipliers, self.best_multipliers = multipliers.copy(), multipliers.copy()
        self.direction = np.zeros(len(multipliers))
        self.value, self.step, self.stalled = -math.inf, 1.0, 0

    @property
    def has_converged(self) -> bool:
        return self.step < _LEAST_STEP

    def iterate(self, lists: Lists, target: float, iterations: int) -> Ints:
        """Steps towards a value that some solution has. Returns the sites that the last relaxation opens."""
        reduced, (least, most) = np.empty(len(self.opening)), self.counts
        for _ in range(iterations):
            np.clip(self.multipliers, 0.0, lists.cap, out=self.multipliers)
            _reduced_costs(lists, self.multipliers, self.opening, reduced)
            count = min(max(int(np.count_nonzero(reduced < 0)), least), most)
            sites = np.argpartition(reduced, count - 1)[:count]
            paid, saved = float(self.multipliers.sum()), float(reduced[sites].sum())
            value = paid + saved - 1e-13 * (paid + abs(saved))  # Less what rounding may have added.
            self.stalled = 0 if value > self.value + 1e-3 * (target - self.value) else self.stalled + 1
            if value > self.value:
                self.value, self.best_multipliers[:] = value, self.multipliers
            if self.stalled >= self.patience:
                self.step, self.stalled = self.step / 2, 0
            _step(lists, sites, self.multipliers, self.direction, self.step * max(target - value, 0.0))
        return sites


@kernel(fastmath={"reassoc", "nnan", "nsz"})
def _reduced_costs(lists: Lists, multipliers: Floats, opening: Floats, reduced: Floats) -> None:
    for j in range(len(reduced)):
        total = opening[j]
        for entry in range(lists.starts[j], lists.starts[j + 1]):
            total += min(lists.values[entry] - multipliers[lists.rows[entry]], 0.0)
        reduced[j] = total


@kernel
def _step(lists: Lists, sites: Ints, multipliers: Floats, direction: Floats, length: float) -> None:
    """Polyak's step."""
    for i in range(len(direction)):
        direction[i] = _DEFLECTION * direction[i] + 1
    for j in sites:
        for entry in range(lists.starts[j], lists.starts[j + 1]):
            direction[lists.rows[entry]] -= lists.values[entry] < multipliers[lists.rows[entry]]
    norm = 0.0
    for i in range(len(direction)):
        direction[i] = 0.0 if direction[i] > 0 and multipliers[i] >= lists.cap[i] else direction[i]
        norm += direction[i] * direction[i]
    for i in range(len(direction)):
        multipliers[i] += length * direction[i] / max(norm, 1.0)
