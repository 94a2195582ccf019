"""Tables from workbooks. Calamine reads each cell in its own type.

It shows neither formulas nor the merged cells of an OpenDocument sheet, so openpyxl and odfdo are asked for those.
"""

import io
import warnings
import zipfile
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from knowclust.compiler.tables.cells import LARGEST_EXACT, PADDING, SheetError, Uncalculated, text_of
from knowclust.compiler.tables.columns import Column, MixedColumn
from knowclust.compiler.tables.conversion import ColumnLoader
from knowclust.compiler.tables.layout import HEAD_ROWS, check_layout, header_position, names_found
from knowclust.compiler.tables.table import UNKNOWN, Names, Table
from knowclust.compiler.tables.text import MAX_FILE_BYTES
from knowclust.grammar.errors import Error
from knowclust.support.arrays import Ints

# Libraries that write formulas without results give an older version as theirs.
_FIRST_EXCEL_NOT_IMITATED = 14
_AS_IN_A_FILE_OF = ";"  # A spreadsheet leaves a number as text where its marks are foreign to it.

Rows = list[list[Any]]
Range = tuple[int, int, int, int]  # Top, left, bottom and right, from 0 and inclusive.


def read_workbook(
    content: bytes, name: str, suffix: str, wanted: Collection[str], sheet_name: str | None
) -> Table:
    if zipfile.is_zipfile(io.BytesIO(content)):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if sum(part.file_size for part in archive.infolist()) > MAX_FILE_BYTES:
                raise Error(f"{name} unpacks to more than the limit of {MAX_FILE_BYTES:,} bytes")
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheet = _chosen_sheet(book, name, wanted, sheet_name, has_merges=suffix != ".ods")
        rows: Rows = sheet.to_python(preserve_errors=True, empty_as_none=True)
        merged = _merged_in_ods(content, sheet) if suffix == ".ods" else sheet.merged_cell_ranges
        placeholders = _placeholders(book) if suffix in (".xlsx", ".xlsm") else set()
    except Error:
        raise
    except (CalamineError, KeyError, ValueError, SyntaxError) as error:
        raise Error(f"cannot read {name} as a workbook: {str(error).partition(chr(10))[0]}") from None
    top, left = sheet.start or (0, 0)
    ranges = [(a - top, b - left, c - top, d - left) for (a, b), (c, d) in merged if a >= top and b >= left]
    ranges = [cells for cells in ranges if cells[0] < len(rows) and cells[1] < sheet.width]
    # Across only at the end, so that a merged title or note is not taken for a full row.
    _fill(rows, [(a, b, c, b) for a, b, c, _ in ranges])
    at = header_position([_texts(row) for row in rows[:HEAD_ROWS]], wanted)
    at = min(len(rows) - 1, max([at] + [bottom for first, _, bottom, _ in ranges if first <= at]))
    headings = [cell if isinstance(cell, str) else _text(cell) for cell in rows[at]]
    names = _texts(rows[at])
    kept = [row for row in range(at + 1, len(rows)) if any(map(_text, rows[row])) and rows[row] != rows[at]]
    lines, body = np.array(kept, np.int64) + top + 1, [rows[row] for row in kept]
    label = name if len(book.sheet_names) == 1 else f'{name}, sheet "{sheet.name}"'
    loader = _loader(names, body)
    table = Table(len(body), names, loader, label, lines, first_column=left, headings=headings)
    check_layout(table, partial(_text_rows, body), wanted)
    if ranges:
        _fill(rows, ranges)
        loader = _loader(names, body)
    return replace(table, load=_FormulaCheck(loader, placeholders, content, sheet.name, lines, left + 1))


def _chosen_sheet(
    book: CalamineWorkbook, name: str, wanted: Collection[str], sheet_name: str | None, has_merges: bool
) -> CalamineSheet:
    """The one that is named, or else the first visible one with the most of the wanted columns."""
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    names = Names([sheet.name for sheet in sheets])
    visible = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    if sheet_name is not None:
        if (at := names.find(sheet_name)) == UNKNOWN:
            help = names.hint(sheet_name) or f"its sheets are {', '.join(names.names[:12])}"
            raise Error(f"{name} has no sheet `{sheet_name}`", help=help)
        visible = [names.names[at]]

    def scored(title: str) -> tuple[int, CalamineSheet]:
        sheet = book.get_sheet_by_name(title, load_merged_cells=has_merges)
        head = sheet.to_python(nrows=HEAD_ROWS)
        return max((names_found(_texts(row), wanted) for row in head if any(_texts(row))), default=-1), sheet

    most, best = -1, None
    for found, sheet in map(scored, visible):
        if found > most:
            most, best = found, sheet
        if most == len(set(wanted)):
            break
    for title in names.names if most <= 0 and sheet_name is None else ():
        if title not in visible and scored(title)[0] > most:
            help = f'to read it, add to the `data` line: sheet "{title}"'
            raise Error(f"the table in {name} is on the hidden sheet `{title}`", help=help)
    if best is None:
        raise Error(f"{name} is empty" if sheet_name is None else f"sheet `{sheet_name}` of {name} is empty")
    return best


def _merged_in_ods(content: bytes, sheet: CalamineSheet) -> list[tuple[tuple[int, int], tuple[int, int]]]:
    """As calamine gives them for the other formats: the first and the last cell of each range."""
    from odfdo import Document

    table = Document(io.BytesIO(content)).body.get_table(name=sheet.name)
    if table is None or table.get_element("descendant::table:covered-table-cell") is None:
        return []
    (bottom, right), ranges = sheet.end or (0, 0), []
    for top, row in enumerate(table.iter_rows(0, bottom)):
        for left, cell in enumerate(row.iter_cells(0, right)):
            if cell.is_spanned(covered=False):
                width, height = (max(1, length) for length in cell.span_area())
                ranges.append(((top, left), (top + height - 1, left + width - 1)))
    return ranges


def _placeholders(book: CalamineWorkbook) -> set[int | None]:
    """What its writer may have stored in the place of a formula's result. A spreadsheet program stores the result."""
    properties = book.workbook_properties
    application, major = properties.application or "", (properties.app_version or "").partition(".")[0]
    if "LibreOffice" in application or (major.isdecimal() and int(major) >= _FIRST_EXCEL_NOT_IMITATED):
        return set()
    return {None} if "Openpyxl" in application else {None, 0}


def _fill(rows: Rows, ranges: Sequence[Range]) -> None:
    for top, left, bottom, right in ranges:
        for row in rows[top : bottom + 1]:
            row[left : right + 1] = [rows[top][left]] * len(row[left : right + 1])


def _text(value: Any) -> str:
    return value.value if isinstance(value, CellError) else (text_of(value) or "").strip(PADDING)


def _texts(row: Sequence[Any]) -> list[str]:
    return list(map(_text, row))


def _text_rows(body: Rows, rows: Ints) -> list[list[str]]:
    return [_texts(body[row]) for row in rows.tolist()]


def _loader(names: Sequence[str], body: Rows) -> ColumnLoader:
    columns = [_own_types(cells) for cells in zip(*body, strict=True)] if body else [[] for _ in names]
    return ColumnLoader(names, columns, _AS_IN_A_FILE_OF)


def _own_types(cells: Sequence[Any]) -> list[Any]:
    """A sheet has only floats. A column of whole ones holds integers."""
    types = set(map(type, cells))
    if CellError in types:
        cells = [SheetError(cell.value) if isinstance(cell, CellError) else cell for cell in cells]
    if float in types and all(c.is_integer() and abs(c) < LARGEST_EXACT for c in cells if type(c) is float):
        return [int(cell) if type(cell) is float else cell for cell in cells]
    return list(cells)


@dataclass(frozen=True, eq=False)
class _FormulaCheck:
    """Marks formulas that have no result, which read as a placeholder. Only such a cell costs the second reading."""

    loader: ColumnLoader
    placeholders: set[int | None]
    content: bytes
    sheet: str
    lines: Ints
    first_column: int  # From 1.

    def __call__(self, at: int) -> Column:
        cells = self.loader.columns[at]
        if self.placeholders.isdisjoint(cells) or not self._uncalculated.get(at):
            return self.loader(at)
        marked = [self._uncalculated[at].get(row, cell) for row, cell in enumerate(cells)]
        return MixedColumn(self.loader.names[at], marked)

    @cached_property
    def _uncalculated(self) -> dict[int, dict[int, Uncalculated]]:
        """By column and row. A result of 0 is a real one if any formula has another."""
        formulas, columns = self._formulas(), self.loader.columns
        has_results = any(
            columns[at][row] not in (None, 0) and not isinstance(columns[at][row], SheetError)
            for at, row in formulas
        )
        found: dict[int, dict[int, Uncalculated]] = {}
        for (at, row), formula in formulas.items():
            result = columns[at][row]
            if result is None or (result == 0 and result is not False and not has_results):
                found.setdefault(at, {})[row] = Uncalculated(formula)
        return found

    def _formulas(self) -> dict[tuple[int, int], str]:
        import openpyxl

        row_of = {line: row for row, line in enumerate(self.lines.tolist())}
        last_column = self.first_column + len(self.loader.names) - 1
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # They are about styles and extensions, which are not read.
            try:
                sheet = openpyxl.load_workbook(io.BytesIO(self.content), read_only=True)[self.sheet]
                return {
                    (cell.column - self.first_column, row_of[cell.row]): str(
                        getattr(cell.value, "text", cell.value)
                    )
                    for cells in sheet.iter_rows(1, max(row_of), self.first_column, last_column)
                    for cell in cells
                    if cell.data_type == "f" and cell.row in row_of
                }
            except (KeyError, TypeError, ValueError, OSError) as error:
                help = "open the workbook in a spreadsheet program and save it"
                raise Error(f"cannot read the formulas of sheet `{self.sheet}`: {error}", help=help) from None
