"""Columns and tables from NumPy, pandas, Arrow, polars and plain Python. No cell changes its type on the way."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from knowclust.compiler.tables.cells import LARGEST_EXACT
from knowclust.compiler.tables.columns import Column, MixedColumn, NumberColumn, TextColumn
from knowclust.compiler.tables.shapes import GEOMETRY, ShapeColumn, holds_shapes
from knowclust.compiler.tables.table import Table
from knowclust.grammar.errors import Error
from knowclust.support.forks import need_polars

if TYPE_CHECKING:
    from knowclust.compiler.tables.numbers import Notation

_GAP_TYPES = {"NoneType", "NAType", "NaTType", "MaskedConstant"}


def table_of_matrix(matrix: Any) -> Table:
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
        raise Error(
            f"the data must be real numbers in rows and columns, not {matrix.dtype} of shape {matrix.shape}"
        )
    names = [f"x{at}" for at in range(matrix.shape[1])]
    return Table(matrix.shape[0], names, partial(_matrix_column, matrix), matrix=matrix)


def _matrix_column(matrix: Any, at: int) -> Column:
    is_dense = isinstance(matrix, np.ndarray)
    return NumberColumn(f"x{at}", matrix[:, at] if is_dense else matrix[:, [at]].toarray().ravel())


def table_of_array(data: Any) -> Table:
    try:
        array = np.asarray(data)
        if array.dtype.names:
            return table_of_columns(array.dtype.names, [array[name] for name in array.dtype.names])
        if array.dtype.kind in "OUS":
            array = array.astype(np.float64)
        if isinstance(data, np.ndarray) and hasattr(data, "mask"):
            array = np.where(data.mask, np.nan, array)
    except (TypeError, ValueError) as error:
        raise Error(
            f"the data is not a path, a frame, a dict of columns or an array of numbers: {error}"
        ) from None
    return table_of_matrix(array[:, None] if array.ndim == 1 else array)


def table_of_columns(keys: Sequence[Any], columns: Sequence[Any], separator: str = ",") -> Table:
    names = [str(key).strip() for key in keys]
    for name, column in zip(names, columns, strict=True):
        if isinstance(column, str) or not hasattr(column, "__len__"):
            raise Error(f"column `{name}` is a single value, not a list of cells")
        if len(column) != len(columns[0]):
            raise Error(f"column `{name}` has {len(column)} cells, but `{names[0]}` has {len(columns[0])}")
    loader = ColumnLoader(names, columns, separator)
    shaped = [name for name, column in zip(names, columns, strict=True) if holds_shapes(column)]
    shape_column = GEOMETRY if GEOMETRY in shaped else next(iter(shaped), None)
    n = len(columns[0]) if columns else 0
    return Table(n, names, loader, headings=list(map(str, keys)), shape_column=shape_column)


@dataclass(frozen=True, eq=False)
class ColumnLoader:
    """Converts a table's columns as they are asked for, each once."""

    names: Sequence[str]
    columns: Sequence[Any]
    separator: str
    _converted: dict[int, Column] = field(default_factory=dict, init=False)

    def __call__(self, at: int) -> Column:
        if at not in self._converted:
            self._converted[at] = self._convert(at)
        return self._converted[at]

    def _convert(self, at: int) -> Column:
        column = as_column(self.names[at], self.columns[at])
        if isinstance(column, TextColumn):
            return type(column)(column.name, column.stored, self.notation)
        return column

    @cached_property
    def notation(self) -> Notation:
        from knowclust.compiler.tables.numbers import Notation

        return Notation(_TextOfColumns(self.columns), self.separator)


@dataclass(frozen=True, eq=False)
class _TextOfColumns:
    """The cells that are text. They are converted only if a column's notation is in doubt."""

    columns: Sequence[Any]

    def __iter__(self) -> Any:
        import polars as pl

        for cells in self.columns:
            is_plain = getattr(cells, "ndim", 1) == 1 and not holds_shapes(cells)
            stored = as_column("", cells).stored if is_plain else []
            if isinstance(stored, list):
                yield pl.Series([value for value in stored if isinstance(value, str)], dtype=pl.String)
            elif stored.dtype in (pl.String, pl.Categorical, pl.Enum):
                yield stored.cast(pl.String)


def as_column(name: str, cells: Any) -> Column:
    library, dtype = type(cells).__module__.partition(".")[0], getattr(cells, "dtype", None)
    if holds_shapes(cells):
        return (
            cells
            if isinstance(cells, ShapeColumn)
            else ShapeColumn(name, np.asarray(cells, np.object_), cells.crs)
        )
    if library in ("polars", "pyarrow"):
        return _of_series(name, cells)
    if isinstance(cells, list | tuple):
        return _of_values(name, list(cells))
    if library == "pandas" and not isinstance(dtype, np.dtype):
        if getattr(dtype, "storage", None) == "pyarrow":
            return _of_series(name, getattr(cells, "array", cells).__arrow_array__())
        if (plain := getattr(dtype, "numpy_dtype", None)) is not None:  # Nullable numbers or truth values.
            return NumberColumn(name, cells.to_numpy(plain, na_value=plain.type(0)), np.asarray(cells.isna()))
        if dtype == "category" and len(cells.dtype.categories):
            return _of_categories(name, getattr(cells, "array", cells))
        return _of_values(name, list(cells))
    array = np.asarray(cells)
    if array.ndim != 1:
        raise Error(f"column `{name}` must have one cell in each row, but has shape {array.shape}")
    gaps = np.ma.getmaskarray(cells) if isinstance(cells, np.ndarray) and hasattr(cells, "mask") else None
    if array.dtype.kind in "biuf":
        return NumberColumn(name, array, gaps)
    if array.dtype.kind in "Mm" and gaps is None:
        return _of_series(name, array.astype(f"{array.dtype.kind}8[us]"))
    return _of_values(name, (array if gaps is None else cells).tolist())


def _of_categories(name: str, categorical: Any) -> Column:
    """By code, since pandas would turn whole numbers into floats if one is missing."""
    codes = categorical.codes.astype(np.int64)
    column = as_column(name, categorical.categories).take(codes.clip(0))
    return column.blanked(codes < 0) if (codes < 0).any() else column


def _of_series(name: str, series: Any) -> Column:
    """From anything that polars takes without a change of type."""
    import polars as pl

    if not isinstance(series, pl.Series):
        need_polars()
        series = pl.Series(series)
    dtype = series.dtype
    if dtype == pl.Object:
        return _of_values(name, series.to_list())
    if not (dtype.is_float() or dtype == pl.Boolean or (dtype.is_integer() and "128" not in str(dtype))):
        return TextColumn(name, series)
    if not series.null_count():
        return NumberColumn(name, series.to_numpy())
    need_polars()
    return NumberColumn(name, series.fill_null(strategy="zero").to_numpy(), series.is_null().to_numpy())


def _of_values(name: str, values: list[Any]) -> Column:
    types = set(map(type, values))
    gap_types = {kind for kind in types if kind.__name__ in _GAP_TYPES}
    if gap_types or (len(types) > 1 and any(issubclass(kind, float) for kind in types)):
        values = [None if type(v) in gap_types or (isinstance(v, float) and v != v) else v for v in values]
        types = set(map(type, values))
    has_gaps = type(None) in types
    types.discard(type(None))
    if types and all(issubclass(kind, int | float | np.integer | np.floating | np.bool_) for kind in types):
        filled = np.array([value for value in values if value is not None] if has_gaps else values)
        has_integers = any(issubclass(kind, int | np.integer) for kind in types)
        is_rounded = filled.dtype.kind == "f" and has_integers and np.abs(filled).max() >= LARGEST_EXACT
        is_one_kind = len(types) == 1 or types.isdisjoint({bool, np.bool_, np.float32, np.float16})
        if filled.dtype.kind != "O" and is_one_kind and not is_rounded:
            if not has_gaps:
                return NumberColumn(name, filled)
            gaps, numbers = np.array([value is None for value in values]), np.zeros(len(values), filled.dtype)
            numbers[~gaps] = filled
            return NumberColumn(name, numbers, gaps)
    if not values:
        return NumberColumn(name, np.zeros(0))
    if types <= {str, np.str_}:
        import polars as pl

        try:
            return TextColumn(name, pl.Series(values, dtype=pl.String))
        except UnicodeError as error:
            raise Error(f"column `{name}` holds a cell that is not valid text: {error}") from None
    return MixedColumn(name, values)
