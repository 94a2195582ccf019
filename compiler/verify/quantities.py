"""How the verifier measures each quantity of a cluster that is compared alone with a constant.

A subclass of `ClusterQuantity` and its entry in `QUANTITIES` are all that a new one needs here. Violations, slack,
summaries and messages follow from them.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from knowclust.compiler.verify.measurements import Measurements
from knowclust.support.arrays import Floats, Ints, connected_components, distinct, no_ints


@dataclass(frozen=True, eq=False)
class ClusterQuantity(ABC):
    measured: Measurements
    data: Any  # What the binder read from its arguments.

    # Its value in an empty cluster. With none, every bound holds there.
    if_empty: ClassVar[float | None] = None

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


class _HoldsOrFails(ClusterQuantity):
    def violation(self, excess: Floats, clusters: Ints, strict: bool) -> Floats:
        return np.ones(len(clusters))


class Diameter(_HoldsOrFails):
    """`data` is the metric."""

    def values(self) -> Floats:
        return self.measured.diameters(self.data)

    def values_between(self, low: float, high: float) -> Floats:
        return self.measured.diameters(self.data, max(low, 0) * (1 - 1e-6), max(high, 0) * (1 + 1e-6))

    def evidence(self, cluster: int) -> tuple[float, Ints]:
        return self.measured.farthest_pair(self.data, cluster)


class Distinct(ClusterQuantity):
    """`data` is each row's value as a number, or -1 for none."""

    if_empty = 0.0

    def values(self) -> Floats:
        k, is_filled = self.measured.k, (self.data >= 0) & (self.measured.labels >= 0)
        held = distinct(self.data[is_filled] * k + self.measured.labels[is_filled])
        return np.bincount(held % k, minlength=k).astype(np.float64)


class StandardDeviation(ClusterQuantity):
    """`data` is the column."""

    def values(self) -> Floats:
        placed, sizes = self.measured.placed, np.maximum(self.measured.sizes, 1)
        labels, lowest = self.measured.labels[placed], _extremes(np.minimum, self.data, self.measured)
        above = self.data[placed] - lowest[labels]  # So equal cells give just 0.
        centred = above - (np.bincount(labels, above, len(sizes)) / sizes)[labels]
        return np.sqrt(np.bincount(labels, centred**2, len(sizes)) / sizes)

    def violation(self, excess: Floats, clusters: Ints, strict: bool) -> Floats:
        return excess * self.measured.sizes[clusters] / (np.abs(self.data).mean() or 1.0) + strict


def _extremes(choose: np.ufunc, cells: Floats, measured: Measurements) -> Floats:
    extremes, labels, cells = np.zeros(measured.k), measured.labels[measured.placed], cells[measured.placed]
    extremes[labels] = cells
    choose.at(extremes, labels, cells)
    return extremes


class Maximum(_HoldsOrFails):
    """`data` is the column."""

    def values(self) -> Floats:
        return _extremes(np.maximum, self.data, self.measured)

    def evidence(self, cluster: int) -> tuple[float, Ints]:
        value, members = self.values()[cluster], self.measured.rows[cluster]
        return float(value), members[self.data[members] == value][:1]


class Minimum(Maximum):
    def values(self) -> Floats:
        return _extremes(np.minimum, self.data, self.measured)


class Window(_HoldsOrFails):
    """`data` is the column of `min`, and that of `max`."""

    def values(self) -> Floats:
        return Maximum(self.measured, self.data[1]).values() - Minimum(self.measured, self.data[0]).values()

    def evidence(self, cluster: int) -> tuple[float, Ints]:
        start, first = Minimum(self.measured, self.data[0]).evidence(cluster)
        end, last = Maximum(self.measured, self.data[1]).evidence(cluster)
        return end - start, np.r_[first, last]


class Pieces(ClusterQuantity):
    """`data` is the adjacency, of which only the edges are read."""

    def piece_of_row(self) -> Ints:
        labels, a, b = self.measured.labels, self.data.a, self.data.b
        inside = labels[a] == labels[b]
        return connected_components(len(labels), a[inside], b[inside])[1]

    def values(self) -> Floats:
        piece = self.piece_of_row()
        cluster = np.full(int(piece.max()) + 1, -1)
        cluster[piece] = self.measured.labels
        return np.bincount(cluster[cluster >= 0], minlength=self.measured.k).astype(np.float64)

    def evidence(self, cluster: int) -> tuple[float, Ints]:
        """The rows outside its largest piece."""
        rows = np.flatnonzero(self.measured.labels == cluster)
        piece = self.piece_of_row()[rows]
        return float(len(distinct(piece))), rows[piece != np.bincount(piece, minlength=1).argmax()]


class Radius(ClusterQuantity):
    """`data` is the metric from rows to sites."""

    def values(self) -> Floats:
        return _extremes(np.maximum, self.measured.to_centres(self.data), self.measured)

    def evidence(self, cluster: int) -> tuple[float, Ints]:
        return Maximum(self.measured, self.measured.to_centres(self.data)).evidence(cluster)


QUANTITIES: dict[str, type[ClusterQuantity]] = {
    "pieces": Pieces,
    "radius": Radius,
    "diameter": Diameter,
    "distinct": Distinct,
    "std": StandardDeviation,
    "max": Maximum,
    "min": Minimum,
    "window": Window,
}
