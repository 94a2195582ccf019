"""A partition as a table that the binder can read.

The few rows that must be known everywhere are *replicated*: those that rules name or loop over, and an example of
each value that they mention. The coordinator's table is just those, and each worker's is those and then its
partition's other rows. So a program binds to rules of one shape, with the same links, wherever it is bound.
"""

import gc
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import polars as pl
from dask.delayed import Delayed

from knowclust.compiler.features.pipeline import Features
from knowclust.compiler.tables.columns import Column, TextColumn
from knowclust.compiler.tables.conversion import as_column
from knowclust.compiler.tables.empty import EmptyCells, with_empty_cells
from knowclust.compiler.tables.numbers import Notation
from knowclust.compiler.tables.table import UNKNOWN, Dialect, Names, Table
from knowclust.distributed.cluster import shared, task
from knowclust.distributed.sources import frame_of
from knowclust.grammar.errors import Error
from knowclust.grammar.source import Span
from knowclust.support.arrays import Bools, Ints, no_ints

POSITION = " position"  # Names of columns are trimmed, so no user's is called this.
_ROWS_A_COLLECTION = 250_000


@dataclass(frozen=True, eq=False)
class Partition:
    frame: Delayed
    first: int
    length: int
    checksum: int | None = None  # Of its cells in order, as first read.


@dataclass(frozen=True, eq=False)
class PartitionTable(Table):
    """Some rows of the data. Only the first `replicated` of them can be found by id."""

    places: Ints = field(default_factory=no_ints)  # Each row's position in the data.
    replicated: int = 0
    missed: set[str] = field(default_factory=set)  # Ids that were asked for in vain.
    may_drop: bool = False

    @property
    def has_ids(self) -> bool:
        return True  # With no id column, a row's id is its position in the data.

    def row_names(self, rows: Ints | None = None) -> list[str]:
        if self.id_column is not None:
            return self.id_column.texts(rows)
        return list(map(str, (self.places if rows is None else self.places[rows]).tolist()))

    @cached_property
    def ids(self) -> Names:
        return Names(self.row_names(np.arange(self.replicated)))

    def line(self, row: int) -> str:
        return f"position {self.places[row]}"

    def find_rows(self, names: Iterable[str]) -> Ints:
        names = list(names)
        rows = super().find_rows(names)
        self.missed.update(names[at] for at in np.flatnonzero(rows == UNKNOWN))
        return rows

    def unknown_row(self, name: str, span: Span | None, where: str = "") -> Error:
        help = "a named row cannot be one that `missing drop` leaves out" if self.may_drop else None
        kind = "position" if self.id_column is None else "id"
        return Error(f"no row has the {kind} `{name}`{where}", span, help)


@dataclass(frozen=True, eq=False)
class Reading:
    """How every partition is read."""

    names: tuple[str, ...]
    used: tuple[str, ...]  # The only columns that are loaded.
    id_name: str | None
    features: Features
    span: Span | None  # Of the `features` line.
    missing: str
    empty: EmptyCells
    # What all the rows show of how numbers and dates are written, so that no partition decides by itself.
    telling_cells: Mapping[str, pl.Series] = field(default_factory=dict)
    notation: Notation = field(default_factory=Notation)
    dialect: Dialect | None = None

    def table(self, rows: pl.DataFrame, replicated: int = 0) -> PartitionTable:
        def load(at: int) -> Column:
            name = self.names[at]
            if name in self.telling_cells:
                return TextColumn(name, rows[name], self.notation, self.telling_cells[name])
            return as_column(name, rows[name])

        places = rows[POSITION].to_numpy()
        table = PartitionTable(
            len(rows),
            self.names,
            load,
            places=places,
            replicated=replicated,
            may_drop=self.missing == "drop",
            dialect=self.dialect,
        )
        if self.id_name is not None:
            table = replace(table, id_column=table.column(self.id_name))
        return cast(PartitionTable, with_empty_cells(table, self.empty))

    def kept(self, rows: pl.DataFrame) -> Bools:
        """The rows that are clustered."""
        gaps = self.features.read(self.table(rows), self.span)[1] if self.missing == "drop" else None
        return np.ones(len(rows), np.bool_) if gaps is None else ~gaps


def on_rows(
    function: Callable[..., Any],
    partitions: Sequence[Partition],
    reading: Reading,
    *arguments: Any,
    each: Sequence[Any] | None = None,
) -> list[Delayed]:
    """Tasks that read a partition, and pass on its rows, the arguments, and its entry of `each` if there is one."""
    common = [shared(value) for value in (function, reading, *arguments)]
    own = [()] * len(partitions) if each is None else [(entry,) for entry in each]
    return [
        task(_on_rows, p.frame, p.first, p.checksum, *common, *more)
        for p, more in zip(partitions, own, strict=True)
    ]


def _on_rows(
    frame: Any, first: int, checksum: int | None, function: Any, reading: Reading, *more: Any
) -> Any:
    positions = pl.int_range(first, first + len(frame), dtype=pl.Int64).alias(POSITION)
    rows = frame_of(frame, reading.used).with_columns(positions)
    if checksum is not None and checksum != checksum_of(rows):
        help = "if the frame is shuffled or sampled at random, write it to Parquet first"
        raise Error(f"the rows from position {first:,} changed between two readings", help=help)
    promotions = _promotions()
    found = function(rows, *more)
    # The binder's scopes refer to each other and to the table. Python's collector counts objects and not bytes, so
    # by itself it would let the tables of many partitions pile up.
    if _promotions() == promotions:
        gc.collect(1)
    elif (first + len(rows)) // _ROWS_A_COLLECTION > first // _ROWS_A_COLLECTION:
        gc.collect()
    return found


def _promotions() -> int:
    """How often the collector has moved objects to its oldest generation, which is slow to search."""
    return sum(generation["collections"] for generation in gc.get_stats()[1:])


def first_position(rows: pl.DataFrame) -> int:
    return int(rows[POSITION][0])


def checksum_of(rows: pl.DataFrame) -> int:
    return int(rows.hash_rows().to_numpy().sum(dtype=np.uint64))


def together(frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """Their rows, once each and in the data's order."""
    return pl.concat(frames, how="vertical_relaxed").unique(POSITION).sort(POSITION)
