"""Must-links and cannot-links (Wagstaff and Cardie), hard and soft. A broken link has a violation of 1."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from knowclust.compiler.model.clustering import Clustering, Region
from knowclust.compiler.model.encoder import Encoder
from knowclust.compiler.model.formulas import HARD
from knowclust.compiler.model.term import DERIVED, Closure, Term
from knowclust.support.arrays import Bools, Columns, Floats, Ints, Sets, no_bools, no_floats, no_ints


@dataclass(frozen=True, eq=False)
class Links(Columns, Term):
    """What the kinds share. A pair may repeat, and may join a row to itself."""

    allows_unassigned = True
    a: Ints = field(default_factory=no_ints)
    b: Ints = field(default_factory=no_ints)
    origin: Ints = field(default_factory=no_ints)

    @classmethod
    def derived(cls, a: Ints, b: Ints) -> Self:
        """Hard links that no statement made."""
        return cls(a, b, np.full(len(a), DERIVED))

    @cached_property
    def same(self) -> Bools:
        """For each link, whether its rows are to share a cluster."""
        return np.broadcast_to(isinstance(self, MustLinks | Ties), len(self))

    @cached_property
    def weight(self) -> Floats:
        return np.broadcast_to(HARD, len(self))

    def violation(self, clustering: Clustering) -> Floats:
        return (clustering.together(self.a, self.b) != self.same).astype(np.float64)

    def encode(self, out: Encoder) -> None:
        out.pairs(self.a, self.b, self.same, self.origin, np.full(len(self), out.guard), self.weight)

    @property
    def closed_under(self) -> Closure:
        return closure_of_pairs(self.same)

    @property
    def scope(self) -> Sets:
        return Sets(np.arange(0, 2 * len(self) + 1, 2), np.column_stack([self.a, self.b]).ravel())

    def restrict(self, region: Region) -> Self:
        position = region.position
        return self.take((position[self.a] >= 0) & (position[self.b] >= 0)).contract(position)

    def contract(self, group: Ints) -> Self:
        return replace(self, a=group[self.a], b=group[self.b])


class MustLinks(Links):
    """A set that stays together, and a hard separation, are here as a spanning forest of their pairs."""

    name = "must-link"

    @property
    def must_links(self) -> tuple[Ints, Ints]:
        return self.a, self.b

    @property
    def placed_rows(self) -> Ints:
        return self.a[self.a != self.b]


class Ties(Links):
    """Two rows share a cluster, or are both left out. A set that stays together is here, if rows are optional."""

    name = "tie"

    def violation(self, clustering: Clustering) -> Floats:
        return (clustering.labels[self.a] != clustering.labels[self.b]).astype(np.float64)

    def encode(self, out: Encoder) -> None:
        is_open = out.component[self.a] != out.component[self.b]
        first, second = out.of_rows(self.a[is_open]), out.of_rows(self.b[is_open])
        for one, other in ((first, second), (second, first)):
            out.formula.add(self.origin[is_open, None], -out.guard, -one, other)

    @property
    def must_links(self) -> tuple[Ints, Ints]:
        return self.a, self.b

    def describe(self) -> str:
        return f"{super().describe()} between rows that are placed together or left out together"


class CannotLinks(Links):
    name = "cannot-link"


@dataclass(frozen=True, eq=False)
class SoftLinks(Links):
    name = "soft link"
    same: Bools = field(default_factory=no_bools)
    weight: Floats = field(default_factory=no_floats)


def closure_of_pairs(same: Bools) -> Closure:
    """Of any formula without negation over such links."""
    return Closure.of(split=not same.any(), merge=same.all())
