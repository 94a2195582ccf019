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
from knowclust.distributed.measured import Measured, Tally
from knowclust.distributed.parts import POSITION, Part, Reading, together
from knowclust.grammar.errors import Error
from knowclust.grammar.source import Span
from knowclust.support.arrays import Bools, Floats, Ints, no_ints

MOST_ANCHORS = 200_000  # That loops and small sets may ask for. Rows named by links are as many as are given.
MOST_SETS = 256  # A loop over more sets is taken to be about small groups, whose rows become anchors.
_PENALTY_CELLS = 200_000  # In the sample that the default penalty is worked out from.


def refusal(span: Span | None, why: str, help: str | None = None) -> Error:
    what = "this program" if span is None else f"`{span.text.splitlines()[0].strip()}`"
    return Error(f"{what} cannot be distributed: {why}", span, help or "run it in one process, without Dask")


def too_many_anchors(span: Span | None) -> Error:
    return refusal(span, f"it takes rows or values one by one, and there are more than {MOST_ANCHORS:,}")


@dataclass(eq=False)
class PartitionExtent(Extent):
    """Gives the binder the totals of all the data, as far as they are known, and notes this table's share of each."""

    known: Sequence[Floats]
    anchors: int
    first: int  # The first row that counts towards the share.
    shares: list[Floats] = field(default_factory=list)
    wanted: list[tuple[Ints, Span | None]] = field(default_factory=list)  # Rows that should be anchors.
    is_provisional: bool = (
        False  # Binding asked about rows that this table may lack, so a mistake may be none.
    )

    def count(self, family: Family) -> Floats:
        counted = np.r_[0, np.cumsum(family.sets.members >= self.first)][family.sets.starts]
        return self._total(np.diff(counted)[family.of_iteration], family.sizes)

    def sum(self, cells: Floats) -> float:
        return float(self._total(cells[self.first :].sum(keepdims=True), cells.sum(keepdims=True))[0])

    def _total(self, share: np.ndarray, guess: np.ndarray) -> Floats:
        at, self.is_provisional = len(self.shares), True
        self.shares.append(share.astype(np.float64))
        return self.known[at] if at < len(self.known) and len(self.known[at]) == len(share) else guess

    def looped(self, rows: Ints, statement: Span | None) -> Ints:
        self.need(rows, statement)
        return np.flatnonzero(rows < self.anchors)

    def need(self, rows: Ints, statement: Span | None) -> None:
        self.is_provisional = True
        if len(others := rows[rows >= self.anchors]):
            self.wanted.append((others, statement))


@dataclass(frozen=True, eq=False)
class Setup:
    """All that a worker needs to bind the program."""

    inputs: Inputs
    reading: Reading
    anchors: pl.DataFrame
    totals: Sequence[Floats] = ()  # In the order that binding asks for them.

    def own_rows(self, rows: pl.DataFrame) -> Bools:
        """Which of a partition's rows are clustered, and are not anchors."""
        own = self.reading.kept(rows)
        own[self.anchors_in(int(rows[POSITION][0]), len(rows))[1]] = False
        return own

    def anchors_in(self, first: int, length: int) -> tuple[slice, Ints]:
        """Which anchors are in a partition, and where."""
        places = self.anchors[POSITION].to_numpy()
        which = slice(*np.searchsorted(places, [first, first + length]))
        return which, places[which] - first

    def table(self, own: pl.DataFrame | None = None) -> Part:
        rows = self.anchors if own is None else pl.concat([self.anchors, own], how="vertical_relaxed")
        return self.reading.table(rows, len(self.anchors))

    def bind(self, table: Part, share: PartitionExtent | None = None) -> Program:
        features, span = self.reading.features, self.reading.span
        cells, gaps = features.read(table, span)
        dataset = Dataset(table, features, cells if gaps is None else features.filled(cells), span)
        return build(
            replace(self.inputs, extent=share or PartitionExtent(self.totals, table.anchors, 0)), dataset
        )

    def on_partition(self, frame: Any, first: int, stamp: int | None) -> tuple[Program, Bools]:
        rows = self.reading.rows(frame, first, stamp)
        own = self.own_rows(rows)
        return self.bind(self.table(rows.filter(own))), own


@dataclass(frozen=True, eq=False)
class SetTotals:
    """One tally over some rows. `rows` and `sums` have an entry for each of its sets."""

    rows: Floats
    sums: Floats
    magnitude: float  # The sum of the column's absolute values, of which there are `filled`.
    filled: int
    least: float  # The least of them that is not 0.

    @classmethod
    def of(cls, tally: Tally, first: int, end: int) -> "SetTotals":
        cells = np.ones(end) if tally.cells is None else tally.cells
        if tally.rows is None:
            rows, sums = np.array([end - first], np.float64), cells[first:].sum(keepdims=True)
        else:
            sets = tally.sets
            counted = sets.members >= first
            owners = sets.owners[counted]
            rows = np.bincount(owners, minlength=len(sets)).astype(np.float64)
            sums = np.bincount(owners, cells[sets.members[counted]], len(sets))
        if tally.cells is None:
            return cls(rows, sums, 1.0, 1, 1.0)
        sizes = np.abs(cells[first:])
        least = float(sizes.min(where=sizes > 0, initial=np.inf))
        return cls(rows, sums, float(np.nansum(sizes)), int((sizes >= 0).sum()), least)

    def __add__(self, other: "SetTotals") -> "SetTotals":
        return SetTotals(
            self.rows + other.rows,
            self.sums + other.sums,
            self.magnitude + other.magnitude,
            self.filled + other.filled,
            min(self.least, other.least),
        )


@dataclass(frozen=True, eq=False)
class Aggregates:
    """What binding showed of some partitions' own rows."""

    totals: list[Floats]
    wanted: pl.DataFrame  # Rows that should be anchors, and the statement that asks for most.
    asker: tuple[int, Span | None]
    # While totals and anchors are unsettled, a mistake may be none. With one, what follows is empty.
    mistake: Error | None = None
    amounts: list[SetTotals] = field(default_factory=list)
    warnings: frozenset[str] = frozenset()  # Those that every partition gave.
    sample: Floats | None = None  # Of the points, and then the weights, for the default penalty.

    @classmethod
    def merge(cls, parts: Sequence["Aggregates"]) -> "Aggregates":
        wanted = together(part.wanted for part in parts)
        asker = max((part.asker for part in parts), key=lambda asker: asker[0])
        if len(wanted) > MOST_ANCHORS:
            raise too_many_anchors(asker[1])
        found = cls(added([part.totals for part in parts]), wanted, asker)
        if mistakes := [part.mistake for part in parts if part.mistake is not None]:
            return replace(found, mistake=mistakes[0])
        samples = [part.sample for part in parts if part.sample is not None]
        return replace(
            found,
            amounts=[sum(each[1:], each[0]) for each in zip(*(part.amounts for part in parts), strict=True)],
            warnings=frozenset.intersection(*(part.warnings for part in parts)),
            sample=np.concatenate(samples) if samples else None,
        )


def added(shares: Sequence[Sequence[Floats]]) -> list[Floats]:
    """The totals, up to the first that a mistake put out of step."""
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


def aggregates_of(frame: Any, first: int, stamp: int | None, setup: Setup, n: int) -> Aggregates:
    rows = setup.reading.rows(frame, first, stamp)
    rows = rows.filter(setup.own_rows(rows))
    table = setup.table(rows)
    share = PartitionExtent(setup.totals, table.anchors, table.anchors)
    found: dict[str, Any] = {}
    try:
        program = setup.bind(table, share)
    except Error as error:
        found["mistake"] = error
    else:
        measured = Measured(program)
        for tally, origin in zip(measured.tallies, measured.origins, strict=True):
            if tally.rows is not None and len(tally.rows.of_iteration) > MOST_SETS:
                share.need(tally.sets.members, span_of(program, origin))
        found["amounts"] = [SetTotals.of(tally, table.anchors, table.n) for tally in measured.tallies]
        found["warnings"] = frozenset(warning.message for warning in program.warnings)
        found["sample"] = penalty_sample(program, table.anchors, first, n)
    wanted = np.unique(np.concatenate([no_ints(), *(some for some, _ in share.wanted)]))
    asker = max(((len(some), span) for some, span in share.wanted), key=lambda one: one[0], default=(0, None))
    if len(wanted) > MOST_ANCHORS:
        raise too_many_anchors(asker[1])
    return Aggregates(share.shares, rows[wanted - table.anchors], asker, **found)


def penalty_sample(program: Program, start: int, seed: int, n: int) -> Floats:
    """From the program's rows after `start`, their part of a sample of all n."""
    space, weights = program.objective.space, program.objective.weights
    assert space is not None
    rows = start + sampled(seed, program.n - start, _PENALTY_CELLS / max(space.points.shape[1], 10) / n)
    return np.column_stack([space.points[rows], np.ones(len(rows)) if weights is None else weights[rows]])


def span_of(program: Program, origin: int) -> Span | None:
    syntax = program.statements[origin].syntax
    return None if syntax is None else syntax.span
