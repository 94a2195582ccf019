"""Tables of pairs of rows, in columns `a, b` and perhaps a value: edges, scores and given distances."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from knowclust.compiler.bind.scope import Context
from knowclust.compiler.tables.columns import Column, NumberColumn, TextColumn
from knowclust.compiler.tables.conversion import table_of_columns
from knowclust.compiler.tables.frames import as_table
from knowclust.compiler.tables.labels import find_written_rows
from knowclust.compiler.tables.table import UNKNOWN, Table
from knowclust.grammar.errors import Error, did_you_mean
from knowclust.grammar.source import Span
from knowclust.support.arrays import Bools, Floats, Ints

MAX_PAIRS = 100_000_000  # Of edges, scores or distances.


def check_pair_count(count: int, what: str, help: str, span: Span | None = None) -> None:
    if count > MAX_PAIRS:
        raise Error(f"this makes {count:,} {what}, and the limit is {MAX_PAIRS:,}", span, help)


@dataclass(frozen=True, eq=False)
class Pairs:
    """As they are listed, with any repeats and loops. Pairs that name a dropped row are left out."""

    a: Ints
    b: Ints
    values: Floats | None  # Finite. None where the table has no such column.
    place: Callable[[int], str]  # Where a pair stands, for a message.

    def refuse(self, wrong: Bools, problem: str, help: str | None = None) -> None:
        if wrong.any():
            raise Error(f"{problem}: {self.place(int(wrong.argmax()))}", help=help)


def read_pairs(source: Any, value: str, context: Context, needs_value: bool = True) -> Pairs:
    """`source` is a path, or whatever `as_table` takes. `value` names the third column.

    A square matrix has a row and a column for each row of the data, and lists its entries that are not zero. Any other
    array has the columns a, b and perhaps the value, by position.
    """
    listed = as_table(source, ("a", "b", value), beside=context.table)
    listed = _with_pair_like_header(listed, context)
    if listed.matrix is not None:
        pairs = _of_matrix(listed.matrix, value, context.table.given.n, needs_value)
    else:
        check_pair_count(listed.n, "pairs", "keep the pairs that matter")
        _require_columns(listed, ("a", "b", value) if needs_value else ("a", "b"))
        a, b = (listed_rows(listed, listed.column(side), context) for side in "ab")
        pairs = Pairs(a, b, _values(listed, value, needs_value), listed.line)
    if pairs.values is not None:
        pairs.refuse(~np.isfinite(pairs.values), f"a {value} is missing", "fill it in, or remove the pair")
    return _among_kept_rows(pairs, context.table)


def _require_columns(listed: Table, names: tuple[str, ...]) -> None:
    if missing := [name for name in names if not listed.has_column(name)]:
        wanted = f"a table of pairs needs the columns {', '.join(f'`{name}`' for name in names)}"
        found = listed.headers.hint(missing[0]) or f"its columns are {', '.join(listed.names[:12])}"
        raise Error(f"{listed.label} has no column `{missing[0]}`", help=f"{wanted}; {found}")


def _with_pair_like_header(listed: Table, context: Context) -> Table:
    """Where rows are called `a` and `b`, a line that repeats the header is their pair."""
    names, table = listed.names, context.table.given
    if not listed.header_lines or len(names) != 2 or listed.lines is None:
        return listed
    if context.mentioned is None and (not table.has_ids or (table.find_rows(names) == UNKNOWN).any()):
        return listed
    columns = [[name, *listed.column(name).texts()] for name in names]
    return replace(
        table_of_columns(names, columns),
        label=listed.label,
        lines=np.r_[listed.header_lines[0], listed.lines],
    )


def listed_rows(listed: Table, column: Column, context: Context) -> Ints:
    """The rows that a column of `listed` names, as positions in the data as it was given."""
    if column.empty.any():
        raise Error(f"column `{column.name}` is empty at {listed.line(int(column.empty.argmax()))}")
    if context.mentioned is not None:
        context.mentioned.update(dict.fromkeys(column.cells.unique(maintain_order=True)))
        return np.full(listed.n, UNKNOWN)
    table = context.table.given
    if context.misleading_ids:
        context.refuse_ids_as_positions(column.cells.unique(maintain_order=True))
    rows = rows_named(column, table)
    if (rows == UNKNOWN).any():
        at = int((rows == UNKNOWN).argmax())
        raise table.unknown_row(column.texts(np.array([at]))[0], None, f", named in {listed.line(at)}")
    return rows


def rows_named(column: Column, table: Table) -> Ints:
    """As `Table.find_rows`, with no step in Python for each cell. The column has no empty cell."""
    if not table.has_ids and isinstance(numbers := column.numbers, np.ndarray):
        positions = np.nan_to_num(numbers, nan=UNKNOWN).clip(0, table.n - 1).astype(np.int64)
        return np.where(positions == numbers, positions, UNKNOWN)
    import polars as pl

    def looked_up(cells: pl.Series, keys: pl.Series, rows: Ints) -> Ints:
        found = cells.replace_strict(keys, pl.Series(rows), default=UNKNOWN, return_dtype=pl.Int64)
        return found.to_numpy(writable=True)

    cells = column.stored if isinstance(column, NumberColumn) else column.cells
    rows, ids = np.full(len(cells), UNKNOWN), table.id_column
    if table.whole is None and isinstance(ids, TextColumn) and isinstance(column, TextColumn):
        rows = looked_up(cells, ids.cells, np.arange(table.n))
    if len(rest := np.flatnonzero(rows == UNKNOWN)):  # These may differ from an id in case, or be numbers.
        firsts = rest[(cells := cells.gather(rest)).arg_unique().to_numpy()]
        found = find_written_rows(table, column.take(firsts).texts())
        rows[rest] = looked_up(cells, cells.unique(maintain_order=True), found)
    return rows


def _values(listed: Table, value: str, is_needed: bool) -> Floats | None:
    if is_needed or listed.has_column(value):
        return listed.numbers(listed.column(value))
    for name in listed.names:
        if did_you_mean(name, [value]) and name.lower()[:3] == value[:3]:
            raise Error(f"`{name}` in {listed.label} would not be read", help=f"call the column `{value}`")
    return None


def _of_matrix(matrix: Any, value: str, n: int, needs_value: bool) -> Pairs:
    if matrix.shape == (n, n):
        count = np.count_nonzero(matrix) if isinstance(matrix, np.ndarray) else matrix.nnz
        check_pair_count(int(count), "pairs", "keep the pairs that matter, and make the others 0")
        a, b = (side.astype(np.int64) for side in matrix.nonzero())
        values = np.asarray(matrix[a, b], np.float64).ravel() if len(a) else np.zeros(0)
        return Pairs(a, b, values, lambda at: f"row {a[at]}, column {b[at]} of the matrix")
    if not isinstance(matrix, np.ndarray) or not 2 + needs_value <= matrix.shape[1] <= 3:
        help = f"give a {n} by {n} matrix, or a line of a, b and the {value} for each pair"
        raise Error(f"there are {n} rows, but the array of pairs has shape {matrix.shape}", help=help)
    ends = matrix[:, :2]
    if (wrong := ~((ends >= 0) & (ends < n) & (ends == np.round(ends)))).any():
        place = f"position {int(wrong.any(axis=1).argmax())} of the pairs"
        raise Error(
            f"there is no row {ends[wrong][0]:g}, named at {place}", help=f"the rows are 0 to {n - 1}"
        )
    third = matrix[:, 2].astype(np.float64) if matrix.shape[1] == 3 else None
    return Pairs(ends[:, 0].astype(np.int64), ends[:, 1].astype(np.int64), third, "position {}".format)


def _among_kept_rows(pairs: Pairs, table: Table) -> Pairs:
    a, b = pairs.a, pairs.b
    if table.positions is not None:
        number = np.full(table.given.n, UNKNOWN)
        number[table.positions] = np.arange(table.n)
        a, b = number[a], number[b]
    if (is_kept := (a != UNKNOWN) & (b != UNKNOWN)).all():
        return Pairs(a, b, pairs.values, pairs.place)
    kept = np.flatnonzero(is_kept)
    values = None if pairs.values is None else pairs.values[kept]
    return Pairs(a[kept], b[kept], values, lambda at: pairs.place(int(kept[at])))
