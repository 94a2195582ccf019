"""How the verifier measures each quantity of a cluster that is compared alone with a constant.

A subclass of `ClusterQuantity` and its entry in `QUANTITIES` are all that a new one needs here. Violations, slack,
summaries and messages follow from them.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from knowclust.compiler.verify.measurements import Measurements
from knowclust.support.arrays import Floats, Ints, distinct, no_ints


@dataclass(frozen=True, eq=False)
class ClusterQuantity(ABC):
    measured: Measurements
    data: Any  # What the binder read from its arguments.

    @abstractmethod
    def values(self) -> Floats:
        """One for each cluster."""

    def values_between(self, low: float, high: float) -> Floats:
        """Exact from `low` to `high`, and otherwise only on the right side of them, where that saves work."""
        return self.values()

    def violation(self, excess: Floats, clusters: Ints, strict: bool) -> Floats:
        """Of clusters that break a bound, and lie `excess` beyond it. By default as for a count."""
        return excess + strict

    def evidence(self, cluster: int) -> tuple[float, Ints]:
        """One cluster's value, and any rows that show it."""
        return float(self.values()[cluster]), no_ints()


class Diameter(ClusterQuantity):
    """`data` is the metric."""

    def values(self) -> Floats:
        return self.measured.diameters(self.data)

    def values_between(self, low: float, high: float) -> Floats:
        return self.measured.diameters(self.data, max(low, 0) * (1 - 1e-6), max(high, 0) * (1 + 1e-6))

    def violation(self, excess: Floats, clusters: Ints, strict: bool) -> Floats:
        return np.ones(len(clusters))

    def evidence(self, cluster: int) -> tuple[float, Ints]:
        return self.measured.farthest_pair(self.data, cluster)


class Distinct(ClusterQuantity):
    """`data` is each row's value as a number, or -1 for none."""

    def values(self) -> Floats:
        k, is_filled = self.measured.k, self.data >= 0
        held = distinct(self.data[is_filled] * k + self.measured.labels[is_filled])
        return np.bincount(held % k, minlength=k).astype(np.float64)


QUANTITIES: dict[str, type[ClusterQuantity]] = {"diameter": Diameter, "distinct": Distinct}
