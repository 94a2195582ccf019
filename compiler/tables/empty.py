"""Cells that a program's `empty` lines declare to be empty."""

from collections.abc import Mapping, Sequence

import numpy as np

from knowclust.compiler.tables.columns import Column, TextColumn
from knowclust.compiler.tables.keys import Keys
from knowclust.compiler.tables.table import Table

# By column: texts, which match whatever their case, and numbers, which match however they are spelled.
EmptyCells = Mapping[str, Sequence[str | float]]


def with_empty_cells(table: Table, declared: EmptyCells) -> Table:
    for name, cells in declared.items():
        table = table.with_column(_blanked(table.unchecked_column(name), cells))
    return table


def _blanked(column: Column, cells: Sequence[str | float]) -> Column:
    if texts := [cell for cell in cells if isinstance(cell, str)]:
        column = _without(column, _holding_texts(column, texts), "" in texts)
    if numbers := [cell for cell in cells if not isinstance(cell, str)]:
        column = _without(column, np.isin(_numbers_among_text(column), numbers), "" in texts)
    return column


def _without(column: Column, rows: np.ndarray, only_these: bool) -> Column:
    """Among numbers, `NA` and its like stay empty unless the program says that only blank cells are."""
    if not only_these and isinstance(column.numbers, np.ndarray):
        rows = rows | np.isnan(column.numbers)
    return column.blanked(rows) if only_these or rows.any() else column


def _holding_texts(column: Column, texts: Sequence[str]) -> np.ndarray:
    if isinstance(column, TextColumn):
        wanted = [Keys(column).key(text) for text in texts]
        return column.cells.str.normalize("NFKC").str.to_lowercase().is_in(wanted).fill_null(False).to_numpy()
    keys = Keys(column)
    return np.isin(keys.codes, [keys.code_of(text.removesuffix(".0")) for text in texts])


def _numbers_among_text(column: Column) -> np.ndarray:
    if isinstance(column.numbers, np.ndarray):
        return column.numbers
    if isinstance(column, TextColumn):
        return column.cells.cast(float, strict=False).to_numpy()
    return np.asarray(getattr(column, "values", ()))
