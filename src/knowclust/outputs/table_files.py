"""Writes tables as CSV, TSV, Parquet or xlsx, by the file's ending. No cell is altered, and none becomes a formula."""

from __future__ import annotations

import datetime
import io
import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from pathlib import Path
from typing import IO, Any

import numpy as np
import polars as pl

from knowclust.compiler.tables.cells import SheetError, text_of
from knowclust.compiler.tables.columns import MixedColumn, TextColumn
from knowclust.compiler.tables.shapes import ShapeColumn
from knowclust.compiler.tables.table import Dialect
from knowclust.grammar.errors import Error
from knowclust.outputs import geo_files
from knowclust.outputs.atomic import atomic
from knowclust.support.forks import need_polars

_TEXT_ENDINGS = ("", ".csv", ".tsv", ".tab", ".txt", ".dat", ".out", ".labels", ".pairs")
_TYPED_ENDINGS = (".parquet", ".xlsx", *geo_files.DRIVERS)
_FORMULA_START = r"^\s*[=+\-@]|^[\t\r]"
_SIGNED_NUMBER = r"^\s*[+-][\d.,\s]*([eE][+-]?\d+|%)?$"
_SHEET_ROWS, _SHEET_COLUMNS, _SHEET_CHARACTERS, _SHEET_DIGITS = 1_048_576, 16_384, 32_767, 15
_FIRST_SHEET_DAY = (1900, 3, 1)  # Before it, spreadsheets disagree on the calendar.
_TIME_FORMATS = {
    datetime.datetime: "yyyy-mm-dd hh:mm:ss",
    datetime.date: "yyyy-mm-dd",
    datetime.time: "hh:mm:ss",
    datetime.timedelta: "[h]:mm:ss",
}

Cells = Any  # A polars Series or, for a sheet, perhaps a list of values of several types.


def is_typed(path: str | os.PathLike[str]) -> bool:
    return Path(path).suffix.lower() in _TYPED_ENDINGS


def keeps_shapes(path: str | os.PathLike[str]) -> bool:
    return Path(path).suffix.lower() in (".parquet", *geo_files.DRIVERS)


def check_ending(path: str | os.PathLike[str], has_shapes: bool = False) -> str:
    suffix = Path(path).suffix.lower()
    if suffix in geo_files.DRIVERS and not has_shapes:
        help = "`--table` keeps the shapes of data that has them; otherwise end the name in .csv, .parquet or .xlsx"
        raise Error(f"cannot write {path}: there are no shapes to put in it", help=help)
    if suffix not in _TEXT_ENDINGS + _TYPED_ENDINGS:
        help = "end the name in .csv, .tsv, .parquet or .xlsx"
        raise Error(f"cannot write {path}: knowclust does not write {suffix} files", help=help)
    return suffix


def own_table(path: str | os.PathLike[str], columns: Mapping[str, Any]) -> TableFile:
    """Columns of our own, in which NaN is an empty cell."""
    need_polars()
    return TableFile.of(path, pl.DataFrame(dict(columns), nan_to_null=True).to_dict().items(), Dialect())


@dataclass(frozen=True, eq=False)
class TableFile:
    """Columns that the file's format is known to hold without loss."""

    path: Path
    names: tuple[str, ...]
    columns: tuple[Cells, ...]
    dialect: Dialect
    # Where the format has a place for them. In the others they are a column of WKT.
    shapes: ShapeColumn | None = None

    @classmethod
    def of(
        cls,
        path: str | os.PathLike[str],
        columns: Iterable[tuple[str, Any]],
        dialect: Dialect,
        shapes: ShapeColumn | None = None,
    ) -> TableFile:
        check_ending(path, shapes is not None)
        file = cls(Path(path), (), (), dialect, shapes)
        for name, cells in columns:
            file = file.with_column(name, cells)
        return file

    def with_column(self, name: str, cells: Any) -> TableFile:
        need_polars()
        suffix = self.path.suffix.lower()
        if isinstance(cells, np.ndarray) or (isinstance(cells, list) and set(map(type, cells)) <= {str}):
            cells = pl.Series(cells)
        if self.dialect.is_assumed and suffix in _TYPED_ENDINGS:
            self._check_ascii(pl.concat([pl.Series([name]), cells.cast(pl.String)]))
        if suffix == ".parquet":
            if name in self.names:
                self._refuse(f"two columns are called `{name}`", "rename one, or write .csv or .xlsx")
            cells = _of_one_type(cells) if isinstance(cells, list) else cells
        else:
            self._check_single_values(name, cells)
        if suffix in geo_files.DRIVERS:
            cells = _of_one_type(cells) if isinstance(cells, list) else cells
            if name.lower() in map(str.lower, self.names):
                self._refuse(f"two columns are called `{name}`", "rename one")
            if suffix == ".shp" and (why := geo_files.shapefile_refusal(name, cells)):
                self._refuse(why, "write .gpkg, .geojson or .parquet")
        if suffix == ".xlsx":
            self._check_sheet(name, cells)
        return replace(self, names=(*self.names, name), columns=(*self.columns, cells))

    def _refuse(self, why: str, help: str) -> None:
        raise Error(f"cannot write {self.path}: {why}", help=help)

    def _check_ascii(self, texts: Cells) -> None:
        """A text file gets the bytes that were read, but these formats need to know which letters they are."""
        if len(others := texts.filter(texts.str.contains(r"[^\x00-\x7f]"))):
            help = f'if it is right, add to the `data` line: encoding "{self.dialect.encoding}"; if not, name the right one'
            self._refuse(f"the data does not say its encoding, so `{others[0][:40]}` is a guess", help)

    def _check_single_values(self, name: str, cells: Cells) -> None:
        if isinstance(cells, list):
            is_compound = any(isinstance(cell, list | dict | bytes) for cell in cells)
        else:
            is_compound = cells.dtype.is_nested() or cells.dtype == pl.Binary
        if is_compound:
            self._refuse(f"column `{name}` holds lists, records or bytes", "write .parquet")

    def _check_sheet(self, name: str, cells: Cells) -> None:
        if len(cells) >= _SHEET_ROWS or len(self.columns) >= _SHEET_COLUMNS - (name != "cluster"):
            self._refuse("the table is too large for a sheet", "write .csv or .parquet")
        if isinstance(cells, list) or not cells.dtype.is_numeric():
            is_long = _as_text(cells).str.len_chars() > _SHEET_CHARACTERS
            if is_long.any():
                why = f"position {is_long.arg_true()[0]} of column `{name}` has more characters than a sheet's cell holds"
                self._refuse(why, "write .csv or .parquet")

    def write(self) -> None:
        if self.shapes is not None and self.path.suffix.lower() in geo_files.DRIVERS:
            geo_files.write_layer(self.path, dict(zip(self.names, self.columns, strict=True)), self.shapes)
            return
        content = self.content()  # Given the file itself, some versions of polars pass over a failed write.
        with atomic(self.path) as stream:
            stream.write(content)

    def content(self) -> bytes:
        content = io.BytesIO()
        match self.path.suffix.lower():
            case ".parquet" if self.shapes is not None:
                return geo_files.geoparquet(dict(zip(self.names, self.columns, strict=True)), self.shapes)
            case ".parquet":
                pl.DataFrame(dict(zip(self.names, self.columns, strict=True))).write_parquet(content)
            case ".xlsx":
                _write_sheet(self.names, self.columns, content)
            case suffix:
                separator = "\t" if suffix in (".tsv", ".tab") else self.dialect.separator
                header = [disarmed(pl.Series([name or None], dtype=pl.String)) for name in self.names]
                for columns in (header, map(_for_text_file, self.columns)):
                    frame = pl.DataFrame({str(at): cells for at, cells in enumerate(columns)})
                    frame.write_csv(content, include_header=False, separator=separator)
                if self.dialect.encoding not in ("utf_8", "ascii"):
                    return content.getvalue().decode().encode(self.dialect.encoding)
        return content.getvalue()


def _as_text(cells: Cells) -> Cells:
    return (MixedColumn if isinstance(cells, list) else TextColumn)("", cells).untrimmed()


def _of_one_type(values: list[Any]) -> Cells:
    """Text, if the values have no type in common."""
    types = set(map(type, values)) - {type(None)}
    if types == {datetime.date, datetime.datetime}:  # A sheet gives midnight as a date.
        midnight = datetime.time()
        values = [datetime.datetime.combine(v, midnight) if type(v) is datetime.date else v for v in values]
    elif len(types) > 1 or any(issubclass(kind, str) for kind in types):
        return _as_text(values)
    try:
        return pl.Series(values)
    except (TypeError, OverflowError):
        return _as_text(values)


def _for_text_file(cells: Cells) -> Cells:
    return cells if not isinstance(cells, list) and cells.dtype.is_numeric() else disarmed(_as_text(cells))


def disarmed(texts: Cells) -> Cells:
    """A leading apostrophe keeps a cell as text. Numbers such as -1,5 need none."""
    is_armed = texts.str.contains(_FORMULA_START) & ~texts.str.contains(_SIGNED_NUMBER)
    return ("'" + texts).zip_with(is_armed.fill_null(False), texts) if is_armed.any() else texts


class _AllDigits(float):
    """XlsxWriter prints 16 digits, and a float may need 17."""

    def __format__(self, _: str) -> str:
        return float.__repr__(self)


def _write_sheet(names: Sequence[str], columns: Sequence[Cells], stream: IO[bytes]) -> None:
    import xlsxwriter

    with xlsxwriter.Workbook(stream, {"in_memory": True}) as book:
        sheet = book.add_worksheet()
        formats = {kind: book.add_format({"num_format": shown}) for kind, shown in _TIME_FORMATS.items()}
        for at, (name, cells) in enumerate(zip(names, columns, strict=True)):
            sheet.write_string(0, at, name)
            dtype = getattr(cells, "dtype", None)
            places = dtype.scale if isinstance(dtype, pl.Decimal) else 0
            number_format = book.add_format({"num_format": "0." + "0" * places}) if places else None
            for row, cell in enumerate(_sheet_values(cells), 1):
                if isinstance(cell, SheetError) and re.fullmatch(r"#[A-Z/0]+[!?]?", cell):
                    sheet.write_formula(row, at, cell, None, cell)
                elif isinstance(cell, str):
                    sheet.write_string(row, at, cell)
                elif isinstance(cell, bool):
                    sheet.write_boolean(row, at, cell)
                elif type(cell) in formats:
                    sheet.write_datetime(row, at, cell, formats[type(cell)])
                elif cell is not None:
                    sheet.write_number(row, at, _AllDigits(cell), number_format)


def _sheet_values(cells: Cells) -> list[Any]:
    """Text stands in for what a sheet cannot hold: in a typed column, for all its cells, so that they stay alike."""
    if isinstance(cells, list):
        return [cell if _fits_sheet(cell) else text_of(cell) for cell in cells]
    if cells.dtype.is_float():
        values = cells.cast(str).cast(float).to_list()
        return [value if _fits_sheet(value) else str(value) for value in values]
    values = cells.to_list()
    return values if all(map(_fits_sheet, values)) else _as_text(cells).to_list()


def _fits_sheet(value: Any) -> bool:
    if value is None or isinstance(value, str | bool):
        return True
    if isinstance(value, float):
        return math.isfinite(value)
    if isinstance(value, int | Decimal):
        return len(Decimal(value).as_tuple().digits) <= _SHEET_DIGITS
    if isinstance(value, datetime.timedelta):
        return value.days >= 0 and not value.microseconds % 1000
    if (
        type(value) not in _TIME_FORMATS
        or getattr(value, "tzinfo", None)
        or getattr(value, "microsecond", 0) % 1000
    ):
        return False
    return isinstance(value, datetime.time) or value.timetuple()[:3] >= _FIRST_SHEET_DAY
