"""Labels from a file or a column, matched to the rows of a table that may have changed since."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from knowclust.compiler.tables.columns import Column
from knowclust.compiler.tables.frames import as_table
from knowclust.compiler.tables.keys import Keys
from knowclust.compiler.tables.table import UNKNOWN, Table
from knowclust.grammar.errors import Error
from knowclust.support.arrays import Ints, distinct

_MOST_ID_CANDIDATES = 5


@dataclass(frozen=True, eq=False)
class EarlierLabels:
    cells: Column
    line: Ints  # For each row of the table, the position of its cell; UNKNOWN for a new row.
    retired: Sequence[str] = ()  # The ids that the table does not have.


def match_labels(file: Any, table: Table, allows_retired: bool = True) -> EarlierLabels:
    """The `cluster` column of a file, or of a table in its place: by id where the file has ids, else line by line."""
    table, given = table.given, as_table(file, ["cluster"], beside=table)
    cells = given.column("cluster")
    if (ids := id_column(given, table)) is not None:
        return match_ids(cells, given.with_ids(ids).row_names(), table, given.line, allows_retired)
    if given.n != table.n:
        help = "give both an id column, so that rows can be matched"
        raise Error(f"there are {given.n:,} labels for {table.n:,} rows", help=help)
    return EarlierLabels(cells, np.arange(table.n))


def find_written_rows(table: Table, ids: Sequence[str]) -> Ints:
    """As `Table.find_rows`, also behind the apostrophe that keeps a spreadsheet from taking an id for a formula."""
    rows = table.find_rows(ids)
    unknown = np.flatnonzero(rows == UNKNOWN)
    rows[unknown] = table.find_rows(ids[at].removeprefix("'") for at in unknown.tolist())
    return rows


def match_ids(
    cells: Column, ids: Sequence[str], table: Table, place: Callable[[int], str], allows_retired: bool = True
) -> EarlierLabels:
    """`place` says where a cell is, for a message."""
    rows = find_written_rows(table, ids)
    known, unknown = np.flatnonzero(rows != UNKNOWN), np.flatnonzero(rows == UNKNOWN)
    if len(unknown) and not (allows_retired and len(known)):
        raise table.unknown_row(ids[int(unknown[0])], None, f", named in {place(int(unknown[0]))}")
    if (twice := np.bincount(rows[known]) > 1).any():
        second = int(np.flatnonzero(rows == twice.argmax())[1])
        raise Error(f"there are two labels for {table.place(int(twice.argmax()))}, one in {place(second)}")
    line = np.full(table.n, UNKNOWN)
    line[rows[known]] = known
    return EarlierLabels(cells, line, [ids[at] for at in unknown.tolist()])


def cluster_codes(earlier: EarlierLabels) -> tuple[Ints, tuple[str, ...]]:
    """Each row's cluster, counted from 0 in the order of the names; and those names. An empty cell or -1 gives -1."""
    cells, is_whole = earlier.cells, False
    if isinstance(numbers := cells.numbers, np.ndarray) and Keys(cells).by_number:
        numbers = np.where(cells.empty, -1, numbers)
        is_whole = bool(((numbers % 1 == 0) & (numbers >= -1)).all())
    if is_whole:
        codes = np.asarray(numbers).astype(np.int64)
    else:
        codes = Keys(cells).codes.copy()
        firsts = np.unique(codes, return_index=True)[1]
        codes[np.isin(codes, codes[firsts[np.array(cells.texts(firsts)) == "-1"]])] = -1
    codes = np.r_[codes, -1][earlier.line]
    used = distinct(codes[codes >= 0])
    of_row = np.searchsorted(used, codes, "right") - 1
    if is_whole:
        return of_row, tuple(map(str, used.tolist()))
    examples = np.zeros(len(used) + 1, np.int64)
    examples[of_row[::-1]] = earlier.line[::-1]
    return of_row, tuple(cells.texts(examples[:-1]))


def id_column(given: Table, table: Table) -> Column | None:
    """The column of a labels file that says which row each line is about."""
    own = (
        [] if table.id_column is None or table.id_column.name.lower() == "cluster" else [table.id_column.name]
    )
    is_data = not table.has_ids and table.has_column("id") and len(given.names) > 2
    for name in own + ["id"] * (not is_data):
        if given.has_column(name):
            return given.column(name)
    for at, name in enumerate(given.names[:_MOST_ID_CANDIDATES]):
        if name.lower() == "cluster" or table.has_column(name) or given.n != table.n or given.load is None:
            continue
        rows = table.find_rows((column := given.load(at)).texts())
        if (np.sort(rows) == np.arange(table.n)).all() and (np.diff(rows) < 0).any():
            if table.has_ids and not column.is_numeric:
                return column
            if name or not table.has_ids:  # Numbers may name the rows or count the lines, so ask.
                message = f"column {at + 1} of {given.label} seems to name the rows, in another order"
                raise Error(message, help="call it `id` to match rows by it, or remove it to go line by line")
    return None
