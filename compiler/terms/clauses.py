"""And/or formulas over must-links and cannot-links."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from knowclust.compiler.model.clustering import Clustering, Region
from knowclust.compiler.model.encoder import Encoder
from knowclust.compiler.model.formulas import Evaluator, Formulas, OverFormulas
from knowclust.compiler.model.term import Closure, Term
from knowclust.compiler.terms.links import closure_of_pairs
from knowclust.support.arrays import Bools, Columns, Floats, Ints, Sets, no_bools, no_ints


@dataclass(frozen=True, eq=False)
class Pairs(Columns):
    """ML(a, b) where `same`, else CL(a, b). With a == b it is a constant: ML(a, a) is true, and CL(a, a) false."""

    a: Ints = field(default_factory=no_ints)
    b: Ints = field(default_factory=no_ints)
    same: Bools = field(default_factory=no_bools)


@dataclass(frozen=True, eq=False)
class Clauses(OverFormulas, Term):
    """Each formula has an ANY at its root, and `pairs` as its leaves. A false leaf has a violation of 1."""

    name = "clause"
    allows_unassigned = True
    formulas: Formulas = field(default_factory=Formulas)
    pairs: Pairs = field(default_factory=Pairs)

    def with_origin(self, origin: Ints) -> Self:
        return replace(self, formulas=replace(self.formulas, origin=origin))

    def take(self, which: NDArray[Any]) -> Self:
        formulas, leaves = self.formulas.take(which)
        return type(self)(formulas, self.pairs.take(leaves))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        formulas = Formulas.join([part.formulas for part in parts], [len(part.pairs) for part in parts])
        return cls(formulas, Pairs.join([part.pairs for part in parts]))

    def violation(self, clustering: Clustering) -> Floats:
        is_false = clustering.together(self.pairs.a, self.pairs.b) != self.pairs.same
        return Evaluator(self.formulas)(is_false.astype(np.float64))

    def encode(self, out: Encoder) -> None:
        active = out.branches(self.formulas, np.full((len(self), 1), out.guard))
        owners, leaves = self.formulas.leaves
        pairs = self.pairs.take(leaves)
        out.pairs(pairs.a, pairs.b, pairs.same, self.origin[owners], active[:, 0], self.weight[owners])

    @property
    def closed_under(self) -> Closure:
        return closure_of_pairs(self.pairs.same)

    @property
    def scope(self) -> Sets:
        owners, leaves = self.formulas.leaves
        rows = np.r_[self.pairs.a[leaves], self.pairs.b[leaves]]
        return Sets.from_pairs(len(self), np.r_[owners, owners], rows)

    def restrict(self, region: Region) -> Self:
        """A leaf with a row outside the region becomes a constant."""
        pairs = self.pairs
        a, b = region.position[pairs.a], region.position[pairs.b]
        is_free, holds = (a >= 0) & (b >= 0), region.fixed.together(pairs.a, pairs.b) == pairs.same
        leaves = Pairs(a * is_free, b * is_free, np.where(is_free, pairs.same, holds))
        return replace(self, pairs=leaves).take(self.formulas.any_leaf(is_free))

    def contract(self, group: Ints) -> Self:
        return replace(self, pairs=replace(self.pairs, a=group[self.pairs.a], b=group[self.pairs.b]))

    def describe(self) -> str:
        return f"{super().describe()} over pairs"
