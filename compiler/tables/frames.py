"""Tables from arrays, dicts and data frames. The caller's object is never changed."""

import os
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from knowclust.compiler.tables.columns import Column, NumberColumn, TextColumn
from knowclust.compiler.tables.table import Table
from knowclust.grammar.errors import Error
from knowclust.support.forks import need_polars


def as_table(
    data: Any, wanted: Collection[str] = (), *, sheet: str | None = None, encoding: str | None = None
) -> Table:
    """`wanted` are columns that a file's header is known to have."""
    if isinstance(data, Table):
        return data
    if isinstance(data, str | os.PathLike):
        from knowclust.compiler.tables.files import read_table

        need_polars()
        return read_table(Path(data), wanted, sheet, encoding)
    if hasattr(data, "tocsr"):
        return _of_matrix(data.tocsr())
    if hasattr(data, "__dask_graph__"):
        return as_table(data.compute())
    if hasattr(data, "collect") and hasattr(data, "collect_schema"):
        need_polars()
        return as_table(data.collect())
    if hasattr(data, "iloc") and hasattr(data, "columns"):
        table = _of_columns(list(data.columns), [data.iloc[:, at] for at in range(data.shape[1])])
        return replace(table, index=data.index)
    if hasattr(data, "__arrow_c_stream__") and hasattr(data, "columns"):
        import polars as pl

        frame = pl.DataFrame(data)
        return _of_columns(frame.columns, frame.get_columns())
    if isinstance(data, Mapping):
        return _of_columns(list(data), list(data.values()))
    try:
        array = np.asarray(_unmasked(data))
        if array.dtype.names:
            return _of_columns(list(array.dtype.names), [array[name] for name in array.dtype.names])
        if array.dtype.kind in "OUS":
            array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise Error(
            f"the data is not a path, a frame, a dict of columns or an array of numbers: {error}"
        ) from None
    return _of_matrix(array[:, None] if array.ndim == 1 else array)


def _of_matrix(matrix: Any) -> Table:
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
        raise Error(
            f"the data must be real numbers in rows and columns, not {matrix.dtype} of shape {matrix.shape}"
        )

    def load(at: int) -> Column:
        dense = isinstance(matrix, np.ndarray)
        return NumberColumn(f"x{at}", matrix[:, at] if dense else matrix[:, [at]].toarray().ravel())

    return Table(matrix.shape[0], [f"x{at}" for at in range(matrix.shape[1])], load, matrix=matrix)


def _of_columns(keys: list[Any], columns: list[Any]) -> Table:
    names = [str(key).strip() for key in keys]
    for name, column in zip(names, columns, strict=True):
        if isinstance(column, str) or not hasattr(column, "__len__"):
            raise Error(f"column `{name}` is a single value, not a list of cells")
        if len(column) != len(columns[0]):
            raise Error(f"column `{name}` has {len(column)} cells, but `{names[0]}` has {len(columns[0])}")
    return Table(len(columns[0]) if columns else 0, names, lambda at: as_column(names[at], columns[at]))


def as_column(name: str, cells: Any) -> Column:
    if type(cells).__module__.startswith("polars"):
        return _of_series(name, cells)
    cells = _unmasked(cells)
    try:
        array = np.asarray(cells, object if isinstance(cells, list | tuple) and _has_text(cells) else None)
    except ValueError:
        raise Error(f"column `{name}` must have one cell in each row, but holds lists") from None
    if array.ndim != 1:
        raise Error(f"column `{name}` must have one cell in each row, but has shape {array.shape}")
    if array.dtype.kind in "biuf":
        return NumberColumn(name, array)
    import polars as pl

    if array.dtype.kind in "UM":
        return _of_series(
            name, pl.Series(array.astype("datetime64[us]") if array.dtype.kind == "M" else array)
        )
    gaps = (
        np.asarray(cells.isna())
        if hasattr(cells, "isna")
        else [cell is None or cell != cell for cell in array]
    )
    return TextColumn(
        name,
        pl.Series(
            [None if gap else str(cell) for cell, gap in zip(array, gaps, strict=True)], dtype=pl.String
        ),
    )


def _unmasked(cells: Any) -> Any:
    """A masked cell is empty, whatever value lies under the mask."""
    if not (isinstance(cells, np.ndarray) and hasattr(cells, "mask")) or cells.dtype.names:
        return cells
    return np.where(cells.mask, np.nan if cells.dtype.kind in "biuf" else None, cells)  # type: ignore[arg-type]


def _has_text(cells: list[Any] | tuple[Any, ...]) -> bool:
    return any(isinstance(cell, str) for cell in cells)


def _of_series(name: str, series: Any) -> Column:
    import polars as pl

    is_whole = series.dtype.is_integer() or series.dtype == pl.Boolean
    if series.dtype.is_float() or (is_whole and not series.null_count()):
        return NumberColumn(name, series.to_numpy())
    need_polars()
    try:
        return TextColumn(name, series.cast(pl.String))
    except pl.exceptions.PolarsError:
        raise Error(f"column `{name}` holds {series.dtype}, which is neither numbers nor text") from None
