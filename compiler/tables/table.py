"""A table: its rows' ids, and its columns by name."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import islice
from typing import Any

import numpy as np

from knowclust.compiler.tables.cells import BadCell, fold
from knowclust.compiler.tables.columns import Column, TextColumn
from knowclust.compiler.tables.dimensions import NUMBER, Dimension
from knowclust.compiler.tables.shapes import GEOMETRY, ShapeColumn
from knowclust.grammar.errors import Error, did_you_mean
from knowclust.grammar.source import Span
from knowclust.support.arrays import Floats, Ints

MAX_ROWS = 100_000_000
MAX_CELLS = 2_000_000_000
_MOST_TO_SUGGEST_FROM = 20_000
UNKNOWN = -1


def check_size(name: str, rows: int, columns: int, bytes_each: int) -> None:
    """A small file can stand for a vast table, and the readers abort the process where memory runs out."""
    if rows > MAX_ROWS or rows * columns > MAX_CELLS:
        limits = f"the limit is {MAX_ROWS:,} rows and {MAX_CELLS:,} cells"
        raise Error(f"{name} spans {rows:,} rows and {columns:,} columns, and {limits}")
    np.empty(rows * columns * bytes_each, np.uint8)  # Raises MemoryError, and touches no page.


@dataclass(frozen=True)
class Dialect:
    """How a table's file was written, so that it can be written in the same way."""

    separator: str = ","
    encoding: str = "utf_8"
    is_assumed: bool = False  # Whether the encoding is a code page that nothing states.


class Names:
    """Finds a name's position: an exact match wins, else a single one that differs in case or padding."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names

    @cached_property
    def _exact(self) -> dict[str, int]:
        return dict(zip(self.names, range(len(self.names)), strict=True))

    @cached_property
    def _loose(self) -> dict[str, int]:
        loose: dict[str, int] = {}
        for position, name in enumerate(self.names):
            key = fold(name)
            loose[key] = UNKNOWN if key in loose else position
        return loose

    def __contains__(self, name: str) -> bool:
        return name in self._exact

    def find(self, name: str) -> int:
        position = self._exact.get(name)
        return self._loose.get(fold(name), UNKNOWN) if position is None else position

    def hint(self, name: str) -> str | None:
        """For a name that was not found."""
        key = fold(name)
        if key in self._loose:
            twins = [f"`{other}`" for other in self.names if fold(other) == key]
            return f"it could be {' or '.join(twins[:5])}: write it exactly"
        is_few = len(self.names) <= _MOST_TO_SUGGEST_FROM
        alike = (other for other in self.names if is_few or other[:3].lower() == key[:3])
        return did_you_mean(name, islice(alike, _MOST_TO_SUGGEST_FROM))


@dataclass(frozen=True, eq=False)
class Table:
    n: int
    names: Sequence[str] = ()
    load: Callable[[int], Column] | None = None  # The column at a position in `names`.
    label: str = "the table"  # What messages call it.
    lines: Ints | None = None  # Each row's line in its file.
    matrix: Any = None  # The array or sparse matrix that the table was given as, if it was.
    id_column: Column | None = None
    point_names: Sequence[str] | None = None  # The ids of rows that have no table.
    positions: Ints | None = None  # Where rows have been dropped: each row's position in `whole`.
    whole: Table | None = None
    dialect: Dialect | None = None  # Of the text file that it was read from.
    first_column: int | None = None  # From 0, in the sheet that it was read from.
    headings: Sequence[str] = ()  # `names` as they were written, padding and all.
    index: Any = None  # The pandas index of the frame that it was given as, if it was.
    library: str | None = None  # That of the frame that it was given as: pandas, polars or pyarrow.
    # Columns that came in `params`. Rules and settings read them by name, but they are not among `names`.
    parameters: Mapping[str, Column] = field(default_factory=dict)
    header_lines: Sequence[int] = ()  # Where its file had the header again, as joined files do.
    shape_column: str | None = None  # The name of its shapes, if it has any.
    _loaded: dict[int, Column] = field(default_factory=dict)

    @cached_property
    def headers(self) -> Names:
        return Names(self.names)

    def has_column(self, name: str) -> bool:
        return name in self.parameters or self.headers.find(name) != UNKNOWN

    def column(self, name: str, span: Span | None = None) -> Column:
        column = self.unchecked_column(name, span)
        if column.flaw is not None:
            raise self._bad_cell(column, column.flaw, span)
        return column

    def unchecked_column(self, name: str, span: Span | None = None) -> Column:
        """It may have a flaw."""
        if name in self.parameters:
            return self.parameters[name]
        position = self.headers.find(name)
        if self.load is None:
            raise Error(f"there is no table to hold a column `{name}`", span, 'add `data "FILE"`')
        if (
            position == UNKNOWN
            and name.startswith(f"{GEOMETRY}.")
            and (shapes := self.shapes(span)) is not None
        ):
            for coordinate in shapes.centroids:
                if coordinate.name == name:
                    return coordinate
        if position == UNKNOWN:
            listed = ", ".join(self.names[:12]) + (", ..." if len(self.names) > 12 else "")
            raise Error(
                f"{self.label} has no column `{name}`",
                span,
                self.headers.hint(name) or f"its columns are {listed}",
            )
        if position not in self._loaded:
            if self.names[position] in self._repeated_names:
                raise Error(f"{self.label} has two columns called `{name}`", span, "rename one")
            self._loaded[position] = self.load(position)
        return self._loaded[position]

    def shapes(self, span: Span | None = None) -> ShapeColumn | None:
        column = None if self.shape_column is None else self.column(self.shape_column, span)
        return column if isinstance(column, ShapeColumn) else None

    @cached_property
    def _repeated_names(self) -> set[str]:
        return {name for position, name in enumerate(self.names) if self.headers.find(name) != position}

    def numbers(self, column: Column, span: Span | None = None) -> Floats:
        """A column's numbers, with NaN for its empty cells."""
        return self.measures(column, span, NUMBER)

    def measures(
        self, column: Column, span: Span | None = None, dimension: Dimension | None = None
    ) -> Floats:
        """Likewise, with dates and lengths of time in seconds. `dimension` is by default the column's own."""
        if isinstance(values := column.measures(dimension or column.dimension), BadCell):
            raise self._bad_cell(column, values, span)
        return values

    def _bad_cell(self, column: Column, bad: BadCell, span: Span | None) -> Error:
        cell = column.texts(np.array([bad.row]))[0]
        cell = cell.partition("(")[0].strip() or column.name if isinstance(column, ShapeColumn) else cell
        return Error(f"`{cell[:60]}` {bad.problem}: {self.place(bad.row, column)}", span, bad.help)

    def place(self, row: int, column: Column | None = None) -> str:
        """Where a row or cell is, for a message."""
        where = f"row `{self.row_name(row)}`" + ("" if column is None else f", column `{column.name}`")
        if self.lines is None:
            return where
        if column is not None and self.first_column is not None and column.name in self.headers:
            from xlsxwriter.utility import xl_col_to_name

            letters = xl_col_to_name(self.first_column + self.headers.find(column.name))
            return f"{where} ({self.label}, cell {letters}{self.lines[row]})"
        return f"{where} ({self.line(row)})"

    def line(self, row: int) -> str:
        return f"position {row}" if self.lines is None else f"{self.label}, line {self.lines[row]}"

    def with_ids(self, column: Column, span: Span | None = None) -> Table:
        if column is self.id_column:
            return self
        if column.empty.any():
            raise Error(
                f"the id column `{column.name}` is empty at {self.line(int(column.empty.argmax()))}", span
            )
        if repeat := column.first_repeat():
            name, (first, second) = column.texts(np.array(repeat))[0], map(self.line, repeat)
            raise Error(f"duplicate id `{name}` in column `{column.name}`: at {first} and at {second}", span)
        return replace(self, id_column=column)

    def with_column(self, column: Column) -> Table:
        """With this in the place of the column of its name. `load` still gives the cells as they were read."""
        if column.name in self.parameters:
            return replace(self, parameters={**self.parameters, column.name: column})
        return replace(self, _loaded=self._loaded | {self.headers.find(column.name): column})

    def take(self, rows: Ints) -> Table:
        """Only these rows, under the ids that they have here."""
        return Table(
            len(rows),
            self.names,
            partial(self._rows_of_column, rows),
            self.label,
            None if self.lines is None else self.lines[rows],
            positions=rows,
            whole=self,
            first_column=self.first_column,
            shape_column=self.shape_column,
            parameters={name: column.take(rows) for name, column in self.parameters.items()},
        )

    def _rows_of_column(self, rows: Ints, position: int) -> Column:
        return self.unchecked_column(self.names[position]).take(rows)

    @property
    def given(self) -> Table:
        """The table with all its rows, the dropped ones too. Users' positions and labels speak of that one."""
        return self.whole or self

    def given_rows(self, rows: Ints) -> Ints:
        return rows if self.positions is None else self.positions[rows]

    def kept(self, values: Any) -> Any:
        """Of an array or a column with an entry for each given row, those of the rows that are here."""
        return values if self.positions is None else values.take(self.positions)

    @property
    def has_ids(self) -> bool:
        return self.whole.has_ids if self.whole else not (self.id_column is None and self.point_names is None)

    def row_names(self, rows: Ints | None = None) -> list[str]:
        if self.whole is not None and self.positions is not None:
            return self.whole.row_names(self.positions if rows is None else self.positions[rows])
        if self.id_column is not None:
            return self.id_column.texts(rows)
        chosen = range(self.n) if rows is None else rows.tolist()
        return [str(row) if self.point_names is None else self.point_names[row] for row in chosen]

    def row_name(self, row: int) -> str:
        return self.row_names(np.array([row]))[0]

    @cached_property
    def ids(self) -> Names:
        return Names(self.row_names())

    def has_id(self, name: str) -> bool:
        """Exactly this one. A single look down the column is far cheaper than indexing a million ids."""
        column = self.given.id_column
        if isinstance(column, TextColumn) and "ids" not in self.__dict__:
            return bool((column.cells == name).any())
        return self.has_ids and name in self.ids

    def find_rows(self, names: Iterable[str]) -> Ints:
        """The rows with these ids, or UNKNOWN."""
        if self.has_ids or self.whole is not None:
            return np.fromiter(map(self.ids.find, names), np.int64)
        digits = (name.strip() for name in names)
        rows = np.fromiter((int(d) if d.isdecimal() and len(d) < 18 else UNKNOWN for d in digits), np.int64)
        return np.where(rows < self.n, rows, UNKNOWN)

    def unknown_row(self, name: str, span: Span | None, where: str = "") -> Error:
        if self.whole is not None and self.whole.find_rows([name])[0] != UNKNOWN:
            help = "fill the cell in, or use `missing mean`"
            return Error(
                f"row `{name}`{where} has an empty feature cell, but a named row cannot be dropped",
                span,
                help,
            )
        if self.has_ids:
            return Error(f"no row has the id `{name}`{where}", span, self.ids.hint(name))
        hint = f"with no id column, rows go by position, from 0 to {self.given.n - 1}"
        return Error(
            f"there is no row `{name}`{where}",
            span,
            hint + ("; to name one, write `id COLUMN` after the data file" if self.lines is not None else ""),
        )
