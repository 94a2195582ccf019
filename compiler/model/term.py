"""The interface that every kind of rule meets.

Rows are positions from 0. Rounding tolerance and strictness are already folded into every bound, so methods compare
plainly and inclusively.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Flag, auto
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from knowclust.compiler.model.clustering import Clustering, Region
from knowclust.compiler.model.encoder import Encoder
from knowclust.support.arrays import Bools, Floats, Ints, Sets, Sparse, no_ints

T = TypeVar("T")

DERIVED = -1  # The origin of a rule that a method added, and no statement made.
EACH = -1  # In place of a cluster's number: every cluster.
LEAST_VIOLATION = 1e-300  # A rule that is broken never has a violation of 0, whatever its unit.


class Closure(Flag):
    """The changes to a clustering that cannot break a rule which it meets."""

    NONE = 0
    SPLIT = auto()  # Dividing a cluster in two.
    MERGE = auto()  # Joining two clusters.

    @classmethod
    def of(cls, split: bool | np.bool_, merge: bool | np.bool_) -> "Closure":
        return (cls.SPLIT if split else cls.NONE) | (cls.MERGE if merge else cls.NONE)


@dataclass(frozen=True, eq=False)
class CountBound:
    """A proof that k is from `least` to `most`. It reads "`have`, k clusters, `need`"."""

    least: float
    most: float
    origins: list[int]
    have: str
    need: str
    rows: Ints | None = None
    names_k: bool = True

    def words(self, k: int) -> str:
        return ", ".join([self.have, *[counted(k, "cluster")] * self.names_k, self.need])


class Term(ABC):
    """One kind of rule, in bulk: any number of entries, hard or soft. `Kind()` has none.

    A term opts in to closure, restriction, contraction and bounds on k. Nothing is assumed of one that does not.
    """

    name: ClassVar[str]  # For one entry, as messages say it: "cannot-link".
    # Whether `violation` and `encode` are right where rows are left out.
    allows_unassigned: ClassVar[bool] = False
    is_about_use: ClassVar[bool] = False  # Whether it holds wherever every cluster of a source is in use.

    if TYPE_CHECKING:  # Either fields or properties will do.

        @property
        def origin(self) -> Ints:
            """For each entry, the statement that made it."""

        @property
        def weight(self) -> Floats:
            """For each entry: HARD, or what a unit of violation counts before the model's penalty."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def take(self, which: NDArray[Any]) -> Self:
        """The entries at these positions, or under this mask."""

    @classmethod
    @abstractmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """The entries of all, end to end."""

    @abstractmethod
    def violation(self, clustering: Clustering) -> Floats:
        """For each entry, how far the clustering is from meeting it: 0 exactly where it holds."""

    @abstractmethod
    def encode(self, out: Encoder) -> None:
        """State the hard entries and charge for the soft ones, for SAT and CP-SAT alike."""

    @property
    def closed_under(self) -> Closure:
        """What holds for every entry."""
        return Closure.NONE

    def restrict(self, region: Region) -> Self | None:
        """The term on a region, with the other rows held still.

        Where the whole can meet an entry at all, its violation differs from that of the restriction by a constant,
        which is 0 if the whole meets it. Entries that the region cannot affect may be left out.
        """
        return None

    def contract(self, group: Ints) -> Self | None:
        """The same entries over groups of rows: row i goes wherever group `group[i]` does."""
        return None

    def count_bounds(self, n: int) -> Iterator[CountBound]:
        """Of a term with only hard entries, over n rows: pigeonhole arguments, which SAT solvers are slow to find."""
        return iter(())

    @property
    def scope(self) -> Sets | None:
        """For each entry, the only rows whose clusters it depends on. None: they may be any."""
        return None

    @property
    def named_rows(self) -> Sets:
        """For each entry, the rows that a conflict lists beside its statement. A rule about all rows names none."""
        return _no_rows(len(self)) if (scope := self.scope) is None else scope

    def with_origin(self, origin: Ints) -> Self:
        return replace(self, origin=origin)  # type: ignore[type-var]

    @property
    def is_hard(self) -> Bools:
        return np.isinf(self.weight)

    @property
    def numbered_clusters(self) -> Ints:
        """The clusters that it speaks of by number, perhaps with repeats. All others are interchangeable."""
        return no_ints()

    @property
    def must_links(self) -> tuple[Ints, Ints]:
        """Pairs of rows that every method may merge before it starts."""
        return no_ints(), no_ints()

    @property
    def placed_rows(self) -> Ints:
        """Rows that it does not let be left out."""
        return no_ints()

    def describe(self) -> str:
        """What it holds, as `kc explain` lists it."""
        return counted(len(self), self.name)


class ClusterTerm(Term):
    """A rule that looks at one cluster at a time. It may stand alone, or be a leaf of a disjunction.

    It speaks only of clusters that hold a row, and its violation adds up over them.
    """

    allows_unassigned = True
    cluster: Ints  # For each entry: the number of the cluster that it is about, or EACH.

    @abstractmethod
    def violation_by_cluster(self, clustering: Clustering) -> Sparse:
        """Entries by clusters, with only the violations that are not 0."""

    @abstractmethod
    def encode_where(self, out: Encoder, clusters: Ints, active: Ints) -> None:
        """Put entry e in force on cluster `clusters[e, i]` when the literal `active[e, i]` is true."""

    def over_rows(self, region: Region) -> Self | None:
        """The same entries, for clusters that hold only rows of the region."""
        return None

    def violation(self, clustering: Clustering) -> Floats:
        return self.violation_by_cluster(clustering).totals()

    def encode(self, out: Encoder) -> None:
        k, is_each = len(out.used), self.cluster == EACH
        if is_each.any():
            clusters = np.broadcast_to(np.arange(k), (int(is_each.sum()), k))
            self.for_each_cluster.encode_where(out, clusters, out.used[clusters])
        if (is_numbered := ~is_each & (self.cluster < k)).any():
            clusters = self.cluster[is_numbered, None]
            self.take(is_numbered).encode_where(out, clusters, out.used[clusters])

    def restrict(self, region: Region) -> Self | None:
        number = region.cluster_numbers(self.cluster)
        kept = (self.cluster == EACH) | (number >= 0)
        inside = (self if kept.all() else self.take(kept)).over_rows(region)
        return None if inside is None else inside.about(number[kept])

    @property
    def named_rows(self) -> Sets:
        return _no_rows(len(self))

    @property
    def for_each_cluster(self) -> Self:
        """The entries that are not about a numbered cluster."""
        return self.take(self.cluster == EACH) if len(self.numbered_clusters) else self

    def on_clusters(self, clusters: Ints) -> Self:
        """With only these clusters, which are in order, each numbered by its place."""
        number = np.where(np.isin(self.cluster, clusters), np.searchsorted(clusters, self.cluster), EACH)
        kept = (self.cluster == EACH) | (number >= 0)
        return self.take(kept).about(number[kept]).at_sites(clusters)

    def at_sites(self, sites: Ints) -> Self:
        """For a term that measures from the clusters' sites: with these as the sites of clusters 0, 1 and so on."""
        return self

    def about(self, cluster: Ints) -> Self:
        """The same entries, about these clusters."""
        return replace(self, cluster=cluster)  # type: ignore[type-var]

    @property
    def numbered_clusters(self) -> Ints:
        return self.cluster[self.cluster != EACH]

    def in_scope(self, violations: Floats, clustering: Clustering) -> Sparse:
        """From a dense array of entries by clusters: the violations in the clusters that each entry is about."""
        scope = self.cluster[:, None]
        applies = ((scope == EACH) | (scope == np.arange(clustering.k))) & (clustering.sizes > 0)
        return Sparse.of_dense(np.where(applies, violations, 0.0))


def unplaced(count: int) -> dict[str, NDArray[Any]]:
    """The cluster, weight and origin of a cluster term's entries, until their formulas say otherwise."""
    return {
        "cluster": np.full(count, EACH),
        "weight": np.full(count, np.inf),
        "origin": np.full(count, DERIVED),
    }


def _no_rows(count: int) -> Sets:
    return Sets(np.zeros(count + 1, np.int64))


def all_or_none(parts: Sequence[T | None]) -> tuple[T, ...] | None:
    present = tuple(part for part in parts if part is not None)
    return present if len(present) == len(parts) else None


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
