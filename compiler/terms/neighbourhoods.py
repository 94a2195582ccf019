"""Rules about the rows within a radius of each row: the epsilon and delta constraints of Davidson and Ravi."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from knowclust.compiler.boolean.formula import FALSE, Literals, values
from knowclust.compiler.model.clustering import Clustering, Region
from knowclust.compiler.model.encoder import Encoder
from knowclust.compiler.model.formulas import HARD
from knowclust.compiler.model.metric import Metric, restricted
from knowclust.compiler.model.term import DERIVED, Closure, Term
from knowclust.support.arrays import Bools, Columns, Floats, Ints, Sets, no_floats, no_ints, no_objects
from knowclust.support.interrupt import Expired, never

_ROWS_A_ROUND = 2000

# Adds the clauses of some rows, given the components within the radius of each and the literal that enforces each.
_AddRows = Callable[[Ints, Sets, Ints], None]


@dataclass(frozen=True, eq=False)
class Neighbourhoods(Columns, Term):
    """What the two kinds share. An entry's violation is the number of rows that break it."""

    allows_unassigned = True
    metric: NDArray[Any] = field(default_factory=no_objects)  # A Metric for each entry.
    radius: Floats = field(default_factory=no_floats)  # Euclidean and inclusive.
    weight: Floats = field(default_factory=no_floats)
    origin: Ints = field(default_factory=no_ints)

    @abstractmethod
    def violating_rows(self, entry: int, clustering: Clustering, expired: Expired = never) -> Ints: ...

    @abstractmethod
    def _clauses(self, out: Encoder, origin: int) -> _AddRows: ...

    def encode(self, out: Encoder) -> None:
        n = len(out.component)
        for entry, origin in enumerate(self.origin.tolist()):
            active = out.unless_paid(
                np.full(n, origin), np.full(n, out.guard), np.full(n, self.weight[entry])
            )
            out.lazily(_RowByRow(out, self, entry, active, self._clauses(out, origin), np.zeros(n, np.bool_)))

    def violation(self, clustering: Clustering) -> Floats:
        return np.array([len(self.violating_rows(entry, clustering)) for entry in range(len(self))], float)


class Nearest(Neighbourhoods):
    """A row in a cluster of two or more has another member within the radius."""

    name = "neighbour rule"

    def violating_rows(self, entry: int, clustering: Clustering, expired: Expired = never) -> Ints:
        rows = np.flatnonzero(self.metric[entry].isolated(clustering, self.radius[entry], expired))
        return rows[clustering.sizes[clustering.labels[rows]] > 1]

    def _clauses(self, out: Encoder, origin: int) -> _AddRows:
        has_one_component = out.formula.new(len(out.used))
        out.formula.at_most_one(origin, has_one_component, out.member)
        is_single_row = np.bincount(out.component) == 1

        def add(rows: Ints, near: Sets, active: Ints) -> None:
            is_alone = np.where(is_single_row[out.component[rows], None], has_one_component, FALSE)
            heads: list[Literals] = [-active[:, None], is_alone, -out.of_rows(rows)]
            out.formula.add_runs(origin, heads, near.sizes, out.member[near.members])

        return add

    def restrict(self, region: Region) -> Self:
        return replace(self, metric=restricted(self.metric, region.rows))


class SoftSeparation(Neighbourhoods):
    """A row has no row of another cluster within the radius. A hard one is must-links, unless rows are optional."""

    name = "soft separation"

    @classmethod
    def at_least(cls, metric: Metric, length: float) -> Self:
        """One hard entry, that no statement made: rows of different clusters are at least so far apart."""
        term = cls(
            np.array([metric]), np.array([length * (1 - 1e-12)]), np.array([HARD]), np.array([DERIVED])
        )
        return term.take(term.radius > 0)

    def violating_rows(self, entry: int, clustering: Clustering, expired: Expired = never) -> Ints:
        return np.flatnonzero(self.metric[entry].near_another_cluster(clustering, self.radius[entry]))

    def _clauses(self, out: Encoder, origin: int) -> _AddRows:
        def add(rows: Ints, near: Sets, active: Ints) -> None:
            owners = near.owners
            away = [] if out.left_out is None else [out.left_out[near.members, None]]
            out.formula.add(
                origin, -active[owners, None], -out.of_rows(rows[owners]), out.member[near.members], *away
            )

        return add

    @property
    def closed_under(self) -> Closure:
        return Closure.MERGE

    def restrict(self, region: Region) -> Self | None:
        """Only where the rows outside the region are in no cluster."""
        return None if region.fixed.count else replace(self, metric=restricted(self.metric, region.rows))


@dataclass(frozen=True, eq=False)
class _RowByRow:
    """One entry, whose clauses for row r are in force when `active[r]` is true."""

    out: Encoder
    term: Neighbourhoods
    entry: int
    active: Ints
    add_rows: _AddRows
    is_stated: Bools

    def add_all(self) -> None:
        self._add(np.arange(len(self.active)))

    def add_violated(self, clustering: Clustering, truth: Bools | None) -> bool:
        rows = self.term.violating_rows(self.entry, clustering, self.out.formula.expired)
        rows = rows[~self.is_stated[rows] & (truth is None or values(truth, self.active[rows]))]
        self._add(rows[:: 1 + len(rows) // _ROWS_A_ROUND])
        return len(rows) > 0

    def _add(self, rows: Ints) -> None:
        out, metric, radius = self.out, self.term.metric[self.entry], self.term.radius[self.entry]
        entries = min(metric.estimate_within(rows, radius), len(rows) * len(out.member))
        out.formula.expect(0, entries * len(out.used))
        self.is_stated[rows] = True
        near = metric.within(rows, radius, out.formula.expired).renamed(out.component)
        self.add_rows(rows, near, self.active[rows])
