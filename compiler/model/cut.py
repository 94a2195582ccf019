"""The cut of the adjacency graph, as an objective."""

from dataclasses import dataclass
from typing import Self

from knowclust.compiler.boolean.formula import UNTRACED
from knowclust.compiler.model.clustering import Clustering, Region
from knowclust.compiler.model.encoder import Encoder, LinearForm
from knowclust.compiler.model.objectives import Objective
from knowclust.support.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class Cut(Objective):
    """The sum of the weights of the edges whose rows are not in one cluster."""

    name = "cut"
    allows_unassigned = True
    a: Ints
    b: Ints
    amounts: Floats  # Non-negative.

    def value(self, clustering: Clustering) -> float:
        return float(self.amounts[~clustering.together(self.a, self.b)].sum())

    def encode(self, out: Encoder) -> LinearForm:
        return LinearForm(-out.together(UNTRACED, self.a, self.b), self.amounts)

    def restrict(self, region: Region) -> Self:
        """An edge that leaves the region is cut whatever happens in it."""
        a, b = region.position[self.a], region.position[self.b]
        inside = (a >= 0) & (b >= 0)
        return type(self)(a[inside], b[inside], self.amounts[inside])
