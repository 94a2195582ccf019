"""What it costs to leave rows out, and to take clusters of a source into use."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from knowclust.compiler.model.clustering import UNASSIGNED, Clustering, Components, Region
from knowclust.compiler.model.encoder import Encoder, LinearForm
from knowclust.compiler.model.objectives import AssignmentCost, Objective
from knowclust.support.arrays import Floats, Ints, Sparse, no_floats, no_ints, offsets


@dataclass(frozen=True, eq=False)
class Unassigned(AssignmentCost):
    """The sum of `amounts` over the rows that are left out."""

    name = "unassigned"
    allows_unassigned = True
    amounts: Floats  # For each row. None is negative.
    label: int = UNASSIGNED  # Of those rows. The search keeps them in a cluster after the others.

    def value(self, clustering: Clustering) -> float:
        return float(self.amounts[clustering.labels == self.label].sum())

    def costs(self, k: int) -> tuple[float, Sparse]:
        rows = no_ints() if self.label == UNASSIGNED else np.flatnonzero(self.amounts)
        return 0.0, Sparse(offsets(len(rows) * (np.arange(k) == self.label)), rows, self.amounts[rows])

    def encode(self, out: Encoder) -> LinearForm:
        if out.left_out is None:
            return LinearForm(no_ints(), no_floats())
        return LinearForm(out.left_out, np.bincount(out.component, self.amounts).astype(np.float64))

    def restrict(self, region: Region) -> Self | None:
        return replace(self, amounts=self.amounts[region.rows]) if self.label == UNASSIGNED else None


@dataclass(frozen=True, eq=False)
class FixedCosts(Objective):
    """The sum of `costs` over the clusters that hold a row."""

    name = "total"
    allows_unassigned = True
    costs: Floats  # For each cluster of the source.

    def value(self, clustering: Clustering) -> float:
        return float(self.costs[clustering.used].sum())

    def floor(self, components: Components, k: int) -> float:
        return float(np.sort(self.costs)[:k].sum())

    def constant_at(self, k: int) -> float | None:
        return float(self.costs[:k].sum()) if k == len(self.costs) or not np.ptp(self.costs) else None

    def times(self, factor: float) -> tuple[float, Self]:
        return (factor, self) if factor > 0 else (-factor, replace(self, costs=-self.costs))

    def encode(self, out: Encoder) -> LinearForm:
        return LinearForm(out.used, self.costs[: len(out.used)])

    @property
    def numbered_clusters(self) -> Ints:
        return np.arange(len(self.costs) if np.ptp(self.costs) else 0)

    @property
    def rounding(self) -> float:
        return 1e-15 * len(self.costs) ** 0.5 * float(np.abs(self.costs).sum()) * bool((self.costs % 1).any())

    def restrict(self, region: Region) -> Self:
        return replace(self, costs=self.costs[region.clusters])
