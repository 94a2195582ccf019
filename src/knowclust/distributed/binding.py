"""Binding the program on one partition, and the aggregates by which the partitions settle what is global."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from knowclust.compiler.bind.scope import Extent
from knowclust.compiler.bound import Family
from knowclust.compiler.program import Inputs, Program, build
from knowclust.compiler.settings.dataset import Dataset
from knowclust.distributed.accepted import refusal, span_of
from knowclust.distributed.partitions import POSITION, PartitionTable, Reading, first_position, together
from knowclust.distributed.quantities import Quantities, RowSum
from knowclust.grammar.errors import Error
from knowclust.grammar.source import Span
from knowclust.support.arrays import Bools, Floats, Ints, no_ints

MOST_REPLICATED = 200_000  # That loops and small sets may ask for. Links may name any number of rows.
MOST_SETS = 256  # A loop over more sets is taken to be about small groups, whose rows are replicated.
MOST_ROUNDS = 12  # Of binding again, with the totals that the last round found.
_PENALTY_CELLS = 200_000  # In the sample that the default penalty is worked out from.


def too_many_replicated(span: Span | None) -> Error:
    return refusal(span, f"it takes rows or values one by one, and there are more than {MOST_REPLICATED:,}")


@dataclass(eq=False)
class PartitionExtent(Extent):
    """Gives the binder the totals of all the data, as far as they are known, and notes this table's share of each."""

    known: Sequence[Floats]
    replicated: int
    first: int  # The first row that counts towards the share.
    shares: list[Floats] = field(default_factory=list)
    wanted: list[tuple[Ints, Span | None]] = field(default_factory=list)  # Rows that should be replicated.
    # Binding asked about rows that this table may lack, so an error may be spurious.
    is_provisional: bool = False

    def count(self, family: Family) -> Floats:
        counted = np.r_[0, np.cumsum(family.sets.members >= self.first)][family.sets.starts]
        return self._total(np.diff(counted)[family.of_iteration], family.sizes)

    def sum(self, cells: Floats) -> float:
        return float(self._total(cells[self.first :].sum(keepdims=True), cells.sum(keepdims=True))[0])

    def sums(self, family: Family, cells: Floats) -> Floats:
        own = np.where(np.arange(len(cells)) >= self.first, cells, 0.0)
        return self._total(super().sums(family, own), super().sums(family, cells))

    def _total(self, share: np.ndarray, guess: np.ndarray) -> Floats:
        at, self.is_provisional = len(self.shares), True
        self.shares.append(share.astype(np.float64))
        return self.known[at] if at < len(self.known) and len(self.known[at]) == len(share) else guess

    def looped(self, rows: Ints, statement: Span | None) -> Ints:
        self.need(rows, statement)
        return np.flatnonzero(rows < self.replicated)

    def need(self, rows: Ints, statement: Span | None) -> None:
        self.is_provisional = True
        if len(others := rows[rows >= self.replicated]):
            self.wanted.append((others, statement))


@dataclass(frozen=True, eq=False)
class Setup:
    """All that a worker needs to bind the program."""

    inputs: Inputs
    reading: Reading
    replicated: pl.DataFrame
    totals: Sequence[Floats] = ()  # In the order that binding asks for them.

    def own_rows(self, rows: pl.DataFrame) -> Bools:
        """Which of a partition's rows are clustered, and are not replicated."""
        own = self.reading.kept(rows)
        own[self.replicated_in(rows)[1]] = False
        return own

    def replicated_in(self, rows: pl.DataFrame) -> tuple[slice, Ints]:
        """Which replicated rows are in a partition, and where."""
        places, first = self.replicated[POSITION].to_numpy(), first_position(rows)
        which = slice(*np.searchsorted(places, [first, first + len(rows)]))
        return which, places[which] - first

    def table(self, own: pl.DataFrame | None = None) -> PartitionTable:
        rows = self.replicated if own is None else pl.concat([self.replicated, own], how="vertical_relaxed")
        return self.reading.table(rows, len(self.replicated))

    def bind(self, table: PartitionTable, share: PartitionExtent | None = None) -> Program:
        features, span = self.reading.features, self.reading.span
        cells, gaps = features.read(table, span)
        dataset = Dataset(table, features, cells if gaps is None else features.filled(cells), span)
        extent = share or PartitionExtent(self.totals, table.replicated, 0)
        return build(replace(self.inputs, extent=extent), dataset)

    def on_partition(self, rows: pl.DataFrame) -> tuple[Program, Bools]:
        own = self.own_rows(rows)
        return self.bind(self.table(rows.filter(own))), own


@dataclass(frozen=True, eq=False)
class SetTotals:
    """One sum over some rows. `rows` and `sums` have an entry for each of its sets."""

    rows: Floats
    sums: Floats
    magnitude: float  # The sum of the column's absolute values, of which there are `filled`.
    filled: int
    least: float  # The least of them that is not 0.
    negative: float  # The part of `magnitude` that is from negative cells.

    @classmethod
    def of(cls, row_sum: RowSum, first: int, end: int) -> "SetTotals":
        cells = np.ones(end) if row_sum.cells is None else row_sum.cells
        if row_sum.rows is None:
            rows, sums = np.array([end - first], np.float64), cells[first:].sum(keepdims=True)
        else:
            sets = row_sum.sets
            counted = sets.members >= first
            owners = sets.owners[counted]
            rows = np.bincount(owners, minlength=len(sets)).astype(np.float64)
            sums = np.bincount(owners, cells[sets.members[counted]], len(sets))
        if row_sum.cells is None:
            return cls(rows, sums, 1.0, 1, 1.0, 0.0)
        sizes = np.abs(cells[first:])
        least = float(sizes.min(where=sizes > 0, initial=np.inf))
        negative = float(sizes.sum(where=cells[first:] < 0))
        return cls(rows, sums, float(np.nansum(sizes)), int((sizes >= 0).sum()), least, negative)

    def __add__(self, other: "SetTotals") -> "SetTotals":
        return SetTotals(
            self.rows + other.rows,
            self.sums + other.sums,
            self.magnitude + other.magnitude,
            self.filled + other.filled,
            min(self.least, other.least),
            self.negative + other.negative,
        )


@dataclass(frozen=True, eq=False)
class GlobalAggregates:
    """What binding showed of some partitions' own rows."""

    totals: list[Floats]
    wanted: pl.DataFrame  # Rows that should be replicated, and the statement that asks for most.
    asker: tuple[int, Span | None]
    # While totals and replicated rows are unsettled, an error may be spurious. With one, what follows is empty.
    error: Error | None = None
    amounts: list[SetTotals] = field(default_factory=list)
    warnings: frozenset[str] = frozenset()  # Those that every partition gave.
    sample: Floats | None = None  # Of the points, and then the weights, for the default penalty.

    @classmethod
    def merge(cls, parts: Sequence["GlobalAggregates"]) -> "GlobalAggregates":
        wanted = together(part.wanted for part in parts)
        asker = max((part.asker for part in parts), key=lambda asker: asker[0])
        if len(wanted) > MOST_REPLICATED:
            raise too_many_replicated(asker[1])
        found = cls(added([part.totals for part in parts]), wanted, asker)
        if errors := [part.error for part in parts if part.error is not None]:
            return replace(found, error=errors[0])
        samples = [part.sample for part in parts if part.sample is not None]
        return replace(
            found,
            amounts=[sum(each[1:], each[0]) for each in zip(*(part.amounts for part in parts), strict=True)],
            warnings=frozenset.intersection(*(part.warnings for part in parts)),
            sample=np.concatenate(samples) if samples else None,
        )


def added(shares: Sequence[Sequence[Floats]]) -> list[Floats]:
    """The totals, up to the first that an error put out of step."""
    totals = []
    for each in zip(*shares, strict=False):
        if len(set(map(len, each))) > 1:
            break
        totals.append(np.sum(each, axis=0))
    return totals


def sampled(first: int, count: int, rate: float) -> Ints:
    """Some of a partition's rows, the same ones every time."""
    rng = np.random.default_rng(first)
    return np.sort(rng.choice(count, rng.binomial(count, min(rate, 1.0)), replace=False))


def aggregates_of(rows: pl.DataFrame, setup: Setup, n: int) -> GlobalAggregates:
    first, rows = first_position(rows), rows.filter(setup.own_rows(rows))
    table = setup.table(rows)
    share = PartitionExtent(setup.totals, table.replicated, table.replicated)
    found: dict[str, Any] = {}
    try:
        program = setup.bind(table, share)
    except Error as error:
        found["error"] = error
    else:
        quantities = Quantities(program)
        for row_sum, origin in zip(quantities.row_sums, quantities.origins, strict=True):
            if row_sum.rows is not None and len(row_sum.rows.of_iteration) > MOST_SETS:
                share.need(row_sum.sets.members, span_of(program, origin))
        found["amounts"] = [SetTotals.of(each, table.replicated, table.n) for each in quantities.row_sums]
        found["warnings"] = frozenset(warning.message for warning in program.warnings)
        found["sample"] = penalty_sample(program, table.replicated, first, n)
    wanted = np.unique(np.concatenate([no_ints(), *(some for some, _ in share.wanted)]))
    asker = max(((len(some), span) for some, span in share.wanted), key=lambda one: one[0], default=(0, None))
    if len(wanted) > MOST_REPLICATED:
        raise too_many_replicated(asker[1])
    return GlobalAggregates(share.shares, rows[wanted - table.replicated], asker, **found)


def penalty_sample(program: Program, start: int, seed: int, n: int) -> Floats:
    """From the program's rows after `start`, their part of a sample of all n."""
    metric, weights = program.objective.metric, program.objective.weights
    assert metric is not None
    rows = start + sampled(seed, program.n - start, _PENALTY_CELLS / max(metric.points.shape[1], 10) / n)
    return np.column_stack([metric.points[rows], np.ones(len(rows)) if weights is None else weights[rows]])
