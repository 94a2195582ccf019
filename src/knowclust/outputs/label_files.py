"""Files of labels, alone or beside the user's own columns: writing them, and reading them back."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from knowclust.compiler.tables.columns import Column, TextColumn
from knowclust.compiler.tables.frames import as_table
from knowclust.compiler.tables.labels import id_column, match_labels
from knowclust.compiler.tables.shapes import ShapeColumn
from knowclust.compiler.tables.table import Dialect, Table
from knowclust.labels import UNCLUSTERED
from knowclust.outcome import Outcome
from knowclust.outputs.table_files import TableFile, is_typed, keeps_shapes, own_table

_EXACT_DIGITS = 15  # That a float, and so a spreadsheet, keeps.


def id_heading(table: Table) -> str:
    """What the rows' ids are called in a file of labels."""
    column = table.id_column
    return "id" if column is None or column.name.lower() == "cluster" else column.name


def labels_file(path: str | os.PathLike[str], table: Table, ids: Any = None) -> TableFile:
    """The rows' ids, waiting for their clusters. `ids` stand in where the table has no id column."""
    if (column := table.id_column) is not None:
        is_text = (
            isinstance(column, TextColumn) and str(getattr(column.stored, "dtype", "String")) == "String"
        )
        ids = column.stored if is_typed(path) and not is_text else column.cells
    elif ids is None:
        ids = table.row_names() if table.has_ids else np.arange(table.n)
    # Where the encoding is only assumed, the ids' own bytes are all that is certain.
    is_assumed = table.dialect is not None and table.dialect.is_assumed
    dialect = Dialect(",", table.dialect.encoding, True) if table.dialect and is_assumed else Dialect()
    return TableFile.of(path, [(id_heading(table), ids)], dialect)


def table_file(path: str | os.PathLike[str], table: Table) -> TableFile:
    """The user's own table, waiting for its clusters. A column called `cluster` is kept under a longer name."""
    if table.load is None:
        return labels_file(path, table)
    columns, shapes = [], None
    for at, name in enumerate(table.names):
        column, heading = table.load(at), (table.headings or table.names)[at]
        if not name and column.empty.all():  # Left by separators at the ends of the rows.
            continue
        if isinstance(column, ShapeColumn) and name == table.shape_column and keeps_shapes(path):
            # A shape that could not be read would be lost, so that is an error.
            shapes = (
                table.shapes() if column.is_unreadable is not None and column.is_unreadable.any() else column
            )
            continue
        if name.lower() == "cluster":
            heading = f"{name}_before"
            while heading in table.names:
                heading += "_before"
        may_be_numbers = table.dialect and is_typed(path) and name != getattr(table.id_column, "name", None)
        columns.append((heading, _as_numbers_if_exact(column) if may_be_numbers else column.stored))
    return TableFile.of(path, columns, table.dialect or Dialect(), shapes)


def _as_numbers_if_exact(column: Column) -> Any:
    """A text file has no types. Its column becomes one of numbers only if they print just as the cells are."""
    if not isinstance(column.numbers, np.ndarray) or column.empty.all():
        return column.stored
    cells = column.cells.str.replace(",", ".", literal=True)
    places = min(len(cells.drop_nulls()[0].partition(".")[2]), _EXACT_DIGITS)
    for dtype in (pl.Int64(), pl.Float64(), pl.Decimal(2 * _EXACT_DIGITS, places)):
        numbers = cells.cast(dtype, strict=False)
        printed = numbers.cast(pl.String)
        is_same = printed.eq_missing(cells) | printed.str.strip_suffix(".0").eq_missing(cells)
        values = numbers.cast(pl.Float64).to_numpy()
        if is_same.all() and np.allclose(values, column.numbers, rtol=1e-12, atol=0, equal_nan=True):
            return numbers
    return column.stored


def cluster_cells(labels: Any, names: Sequence[str] | None) -> Any:
    """The `cluster` column of a file: names, if the clusters have them. A row that is in none has -1."""
    return (
        labels if names is None else pl.Series([*names, str(UNCLUSTERED)]).gather(labels % (len(names) + 1))
    )


def write_labels(path: str | os.PathLike[str], result: Outcome) -> None:
    """Each row's id and cluster, in the table's order."""
    cells = cluster_cells(result.labels, result.names)
    labels_file(path, result.program.table.given).with_column("cluster", cells).write()


def write_summary(path: str | os.PathLike[str], result: Outcome) -> None:
    """A row for each cluster: its size, and whatever else the rules bound."""
    own_table(path, result.summary).write()


def read_labels(path: Path, table: Table) -> Any:
    """The `cluster` column of a file, in the table's order: by id where the file has ids, else line by line."""
    earlier = match_labels(path, table, allows_retired=False)
    column = earlier.cells
    if isinstance(column.numbers, np.ndarray):
        return np.r_[column.numbers, np.nan][earlier.line]
    return np.array([*column.texts(), ""], object)[earlier.line]


def holds_only_labels(path: Path, table: Table) -> bool:
    """Whether writing labels over this file loses nothing else. A workbook may have other sheets."""
    given = as_table(path, ["cluster"], beside=table)
    needed = 1 + (id_column(given, table.given) is not None)
    return len(given.names) <= needed and given.first_column is None
