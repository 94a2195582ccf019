"""The kinds of rule that the normal form is made of.

Rows are positions from 0. An `origin` is an index into the program's statements. A `weight` is HARD (infinite) or
what one unit of miss counts before the objective's penalty. Rounding tolerance and strictness are already folded
into every bound, so backends compare plainly and inclusively.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from knowclust.compiler.formulas import Formulas
from knowclust.compiler.model.model import CountRule as CountRule
from knowclust.compiler.space import Space
from knowclust.support.arrays import (
    Bools,
    Columns,
    Floats,
    Ints,
    Sets,
    Sparse,
    distinct,
    no_bools,
    no_floats,
    no_ints,
)

SIZE = 0  # The tally that counts every row.


@dataclass(frozen=True, eq=False)
class Links(Columns):
    """Hard links of one kind. A pair may repeat; a cannot-link from a row to itself can never hold."""

    a: Ints = field(default_factory=no_ints)
    b: Ints = field(default_factory=no_ints)
    origin: Ints = field(default_factory=no_ints)


@dataclass(frozen=True, eq=False)
class SoftLinks(Columns):
    """Preferred links between two different rows. Each misses by 1 when broken."""

    a: Ints = field(default_factory=no_ints)
    b: Ints = field(default_factory=no_ints)
    same: Bools = field(default_factory=no_bools)
    weight: Floats = field(default_factory=no_floats)
    origin: Ints = field(default_factory=no_ints)


@dataclass(frozen=True, eq=False)
class Pairs(Columns):
    """Leaves of clauses: ML(a, b) where `same`, else CL(a, b). Only a soft clause has leaves with a == b."""

    a: Ints = field(default_factory=no_ints)
    b: Ints = field(default_factory=no_ints)
    same: Bools = field(default_factory=no_bools)


@dataclass(frozen=True, eq=False)
class Clauses:
    """Formulas over pairs, hard or soft, each with an ANY at its root."""

    formulas: Formulas = field(default_factory=Formulas)
    pairs: Pairs = field(default_factory=Pairs)

    def __len__(self) -> int:
        return len(self.formulas)

    def take(self, which: NDArray[Any]) -> "Clauses":
        formulas, leaves = self.formulas.take(which)
        return Clauses(formulas, self.pairs.take(leaves))

    @classmethod
    def join(cls, parts: Sequence["Clauses"]) -> "Clauses":
        parts = [part for part in parts if len(part)]
        formulas = Formulas.join([part.formulas for part in parts], [len(part.pairs) for part in parts])
        return cls(formulas, Pairs.join([part.pairs for part in parts]))


@dataclass(frozen=True, eq=False)
class Width:
    """No two rows of the cluster are more than `limit` (never negative) apart in `space.dense`."""

    space: Space
    limit: float


@dataclass(frozen=True, eq=False)
class Atoms(Columns):
    """Leaves of cluster rules, each a statement about one cluster.

    Where `width` is -1, the atom's value is its row of `terms` times the cluster's tallies. It holds when
    `low <= value <= high` (either may be infinite), and otherwise misses by `|value - target| * unit + step`.
    A lone term has coefficient 1. Where the value is always whole, so are `low` and `high`.

    Elsewhere the atom is that entry of the rules' `widths`, has no terms, and misses by 1.
    """

    low: Floats = field(default_factory=no_floats)
    high: Floats = field(default_factory=no_floats)
    target: Floats = field(default_factory=no_floats)
    unit: Floats = field(default_factory=no_floats)
    step: Floats = field(default_factory=no_floats)
    width: Ints = field(default_factory=no_ints)
    terms: Sparse = field(default_factory=Sparse)  # Atoms by tallies.


class Shape(IntEnum):
    """What a cluster rule was recognised as. Its formula says the same, so a backend may ignore this."""

    OTHER = 0
    LIMIT = 1  # One atom over tallies: hard or soft, for each cluster or for one.
    CLIQUE = 2  # Hard, each cluster: count(S) <= 1, with three rows or more in S.
    BICLIQUE = 3  # Hard, each cluster: count(A) <= 0 or count(B) <= 0, with neither set empty.
    DIAMETER = 4  # Hard, each cluster: one width.


@dataclass(frozen=True, eq=False)
class ClusterRules:
    """Formulas that each cluster, or one numbered cluster, must meet. The miss adds up over clusters.

    A tally is a number that each row brings to its cluster: 1 for the rows of a counted set, or a column's cell.
    Tally SIZE is there whenever a formula is. There may be 100,000 small tallies, so a dense array of tallies by
    rows or by clusters is safe only for the large ones.
    """

    formulas: Formulas = field(default_factory=Formulas)
    cluster: Ints = field(default_factory=no_ints)  # For each formula: its cluster's number, or -1 for each.
    shape: Ints = field(default_factory=no_ints)  # For each formula: a Shape.
    atoms: Atoms = field(default_factory=Atoms)
    tallies: Sparse = field(default_factory=Sparse)  # Tallies by rows, each in order of row.
    widths: tuple[Width, ...] = ()

    def __len__(self) -> int:
        return len(self.formulas)

    def take(self, which: NDArray[Any]) -> "ClusterRules":
        """These formulas, with only the atoms, tallies and widths that they use."""
        formulas, leaves = self.formulas.take(which)
        if not len(formulas):
            return ClusterRules()
        atoms = self.atoms.take(leaves)
        tallies = distinct(np.r_[SIZE, atoms.terms.members])
        widths = distinct(atoms.width[atoms.width >= 0])
        atoms = replace(
            atoms,
            terms=replace(atoms.terms, members=np.searchsorted(tallies, atoms.terms.members)),
            width=np.where(atoms.width < 0, -1, np.searchsorted(widths, atoms.width)),
        )
        kept = self.tallies if len(tallies) == len(self.tallies) else self.tallies.take(tallies)
        return ClusterRules(
            formulas,
            self.cluster[which],
            self.shape[which],
            atoms,
            kept,
            tuple(self.widths[w] for w in widths),
        )

    @classmethod
    def join(cls, parts: Sequence["ClusterRules"]) -> "ClusterRules":
        parts = [part for part in parts if len(part)]
        if len(parts) <= 1:
            return parts[0] if parts else cls()
        tallies = [max(parts, key=lambda part: part.tallies.sizes[SIZE]).tallies.take(np.array([SIZE]))]
        tally_count, atoms = 1, []
        widths: list[Width] = []
        for part in parts:
            terms, width = part.atoms.terms, part.atoms.width
            members = np.where(terms.members == SIZE, SIZE, terms.members + tally_count - 1)
            width = np.where(width < 0, -1, width + len(widths))
            atoms.append(replace(part.atoms, terms=replace(terms, members=members), width=width))
            tallies.append(part.tallies.take(np.arange(1, len(part.tallies))))
            tally_count += len(part.tallies) - 1
            widths += part.widths
        return cls(
            Formulas.join([part.formulas for part in parts], [len(part.atoms) for part in parts]),
            np.concatenate([part.cluster for part in parts]),
            np.concatenate([part.shape for part in parts]),
            Atoms.join(atoms),
            Sparse.stack(tallies),
            tuple(widths),
        )

    def counted(self, atoms: Ints) -> Sets:
        """The rows behind these atoms, each of which has one term."""
        terms = self.atoms.terms
        return self.tallies.take(terms.members[terms.starts[atoms]])


@dataclass(frozen=True, eq=False)
class Cliques(Columns):
    """No two rows of a set share a cluster."""

    rows: Sets = field(default_factory=Sets)
    origin: Ints = field(default_factory=no_ints)


@dataclass(frozen=True, eq=False)
class Bicliques(Columns):
    """No row of `left` shares a cluster with a row of `right`. A row in both makes that impossible."""

    left: Sets = field(default_factory=Sets)
    right: Sets = field(default_factory=Sets)
    origin: Ints = field(default_factory=no_ints)


@dataclass(frozen=True, eq=False)
class Spreads(Columns):
    """At most `most` clusters hold rows of a set. Over that, the miss is the number that do, less `target`."""

    rows: Sets = field(default_factory=Sets)
    most: Ints = field(default_factory=no_ints)
    target: Floats = field(default_factory=no_floats)
    weight: Floats = field(default_factory=no_floats)
    origin: Ints = field(default_factory=no_ints)


@dataclass(frozen=True, eq=False)
class Reach:
    """A rule about the rows within `reach` of a row (inclusive, in `space.dense`). Each row misses by 0 or 1."""

    space: Space
    reach: float
    weight: float
    origin: int
