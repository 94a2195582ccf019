"""Writes outputs whole or not at all, and reads labels back."""

import io
import os
import re
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from knowclust.compiler.tables.columns import Column, NumberColumn, TextColumn
from knowclust.compiler.tables.frames import as_table
from knowclust.compiler.tables.table import UNKNOWN, Table
from knowclust.grammar.errors import Error
from knowclust.outcome import Outcome
from knowclust.support.forks import need_polars

_FORMULA_START = r"^\s*[=+\-@]|^[\t\r]"
_SHEET_ROWS, _SHEET_COLUMNS = 1_048_576, 16_384
_MOST_ID_CANDIDATES = 5


@contextmanager
def atomic(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is complete."""
    target = Path(path)
    try:
        if target.exists() and not target.is_file():  # Such as /dev/stdout, which must not be replaced.
            with target.open("wb") as stream:
                yield stream
            return
        target = target.resolve()
        draft = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.part")
        try:
            with draft.open("xb") as stream:
                if target.exists():
                    draft.chmod(target.stat().st_mode)
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror or error}") from None


@contextmanager
def accompanying(path: str | os.PathLike[str], text: str) -> Iterator[None]:
    """Text that goes with the file written inside. If either cannot be written, both stay as they were."""
    with atomic(path) as stream:
        stream.write(text.encode())
        stream.flush()
        yield


def write_text(path: str | os.PathLike[str], text: str) -> None:
    with accompanying(path, text):
        pass


def write_table(path: str | os.PathLike[str], columns: Mapping[str, Any], separator: str = ",") -> None:
    """CSV, TSV, Parquet or xlsx, by the file's ending. No text becomes a formula when a spreadsheet opens it."""
    import polars as pl

    need_polars()
    frame, suffix = pl.DataFrame(dict(columns), nan_to_null=True), Path(path).suffix.lower()
    if suffix == ".xlsx" and (frame.height >= _SHEET_ROWS or frame.width > _SHEET_COLUMNS):
        raise Error(f"cannot write {path}: the table is too large for a sheet", help="write .csv or .parquet")
    content = io.BytesIO()  # Given the file itself, some versions of polars pass over a failed write.
    if suffix == ".parquet":
        frame.write_parquet(content)
    elif suffix == ".xlsx":
        _write_sheet(frame, content)
    else:
        _disarmed(frame).write_csv(content, separator="\t" if suffix == ".tsv" else separator)
    with atomic(path) as stream:
        stream.write(content.getbuffer())


def _disarmed(frame: Any) -> Any:
    """A leading apostrophe keeps a cell as text. Numbers such as -1,5 need none."""
    import polars as pl

    cells = pl.col(pl.String)
    armed = cells.str.contains(_FORMULA_START) & ~cells.str.contains(r"^\s*[+-][\d.,\s]*([eE][+-]?\d+)?$")
    frame = frame.with_columns(pl.when(armed).then("'" + cells).otherwise(cells).name.keep())
    return frame.rename({name: f"'{name}" for name in frame.columns if re.match(_FORMULA_START, name)})


def _write_sheet(frame: Any, stream: IO[bytes]) -> None:
    import polars as pl
    import xlsxwriter

    with xlsxwriter.Workbook(stream, {"in_memory": True, "nan_inf_to_errors": True}) as book:
        sheet = book.add_worksheet()
        for at, cells in enumerate(frame.get_columns()):
            write = sheet.write_string if cells.dtype == pl.String else sheet.write
            sheet.write_string(0, at, cells.name)
            for row, cell in enumerate(cells, 1):
                if cell is not None:
                    write(row, at, cell)


def id_heading(table: Table) -> str:
    """What the rows' ids are called in a file of labels."""
    column = table.id_column
    return "id" if column is None or column.name.lower() == "cluster" else column.name


def write_labels(path: str | os.PathLike[str], result: Outcome) -> None:
    """Each row's id and cluster, in the table's order."""
    table = result.program.table.given
    ids = getattr(table.id_column, "cells", None) if table.has_ids else np.arange(table.n)
    write_table(
        path, {id_heading(table): table.row_names() if ids is None else ids, "cluster": result.labels}
    )


def write_with_clusters(path: str | os.PathLike[str], result: Outcome) -> None:
    """The user's own table with a `cluster` column. A column that had that name is kept, under a longer one."""
    table, columns = result.program.table.given, dict[str, Any]()
    if table.load is None:
        return write_labels(path, result)
    is_typed = Path(path).suffix.lower() in (".xlsx", ".parquet")
    for at, name in enumerate(table.names):
        column = table.load(at)
        while name.lower() == "cluster" or name in columns:
            name += "_before"
        if isinstance(column, NumberColumn):
            columns[name] = column.values
        elif isinstance(column, TextColumn) and (name or not column.empty.all()):
            as_numbers = (
                is_typed and column.holds_quantities and name != getattr(table.id_column, "name", None)
            )
            columns[name] = column.numbers if as_numbers else column.written
    return write_table(path, columns | {"cluster": result.labels}, table.separator)


def write_summary(path: str | os.PathLike[str], result: Outcome) -> None:
    """A row for each cluster: its size, and whatever else the rules bound."""
    write_table(path, result.summary)


def read_labels(path: Path, table: Table) -> Any:
    """The `cluster` column of a file, in the table's order: by id where the file has ids, else line by line."""
    table, given = table.given, as_table(path, ["cluster"])
    column = given.column("cluster")
    clusters = column.numbers if column.is_numeric else np.array(column.texts(), object)
    if (ids := _id_column(given, table)) is None:
        return clusters
    names = given.with_ids(ids).row_names()
    rows = table.find_rows(names)
    unknown = np.flatnonzero(rows == UNKNOWN)
    rows[unknown] = table.find_rows(names[at].removeprefix("'") for at in unknown)
    if (rows == UNKNOWN).any():
        at = int((rows == UNKNOWN).argmax())
        raise table.unknown_row(names[at], None, f", named in {given.line(at)}")
    if (twice := np.bincount(rows) > 1).any():
        raise Error(f"{given.label} has two labels for {table.place(int(twice.argmax()))}")
    ordered = np.full(table.n, np.nan if column.is_numeric else "", np.asarray(clusters).dtype)
    ordered[rows] = clusters
    return ordered


def holds_only_labels(path: Path, table: Table) -> bool:
    """Whether writing labels over this file loses nothing else. A workbook may have other sheets."""
    given = as_table(path, ["cluster"])
    needed = 1 + (_id_column(given, table.given) is not None)
    return len(given.names) <= needed and path.suffix.lower() != ".xlsx"


def _id_column(given: Table, table: Table) -> Column | None:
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
