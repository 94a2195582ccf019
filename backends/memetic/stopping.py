"""When a search ends: once a stretch of work has brought no real gain."""

import math
from dataclasses import dataclass

from knowclust.backends.memetic.descent import Candidate

LEAST_GAIN = 0.003  # Of the cost.


@dataclass(eq=False)
class Stopping:
    """It depends only on counted work, so more patience goes further along the same steps."""

    patience: float  # The work that may go by without a real gain.
    extension: float = 1.0  # Gains prolong the search to at most so many times that.
    infeasible_factor: float = 1.0  # Multiplies the patience while nothing meets the hard rules.
    _gained_at: float = 0.0
    _violation: float = math.inf
    _cost: float = math.inf

    def allowed(self, best: Candidate, work: float, least_patience: float = 0.0) -> float:
        """The work after which to stop, now that this much has led to `best`."""
        is_cheaper = not best.violation and best.cost < self._cost - LEAST_GAIN * abs(best.cost)
        if is_cheaper or best.violation < 0.9 * self._violation:
            self._gained_at, self._violation, self._cost = work, best.violation, best.cost
        patience = self.patience * (self.infeasible_factor if best.violation else 1)
        return min(self._gained_at + max(patience, least_patience), self.extension * patience)
