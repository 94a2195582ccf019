"""Tables from CSV, TSV, Parquet and xlsx files, as people save them."""

import csv
import io
import re
import zipfile
import zlib
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import polars as pl

from knowclust.compiler.tables.columns import Column, TextColumn, fold
from knowclust.compiler.tables.frames import as_column, as_table
from knowclust.compiler.tables.numbers import decimal_mark
from knowclust.compiler.tables.table import MAX_ROWS, Table
from knowclust.compiler.tables.text import MAX_FILE_BYTES, plain_text, read_bytes, read_text
from knowclust.grammar.errors import Error

MAX_CELLS = 2_000_000_000
SEPARATORS = ",;\t|"
_HEAD_LINES = 60  # The header is looked for among so many.
_QUOTED = re.compile(r'"[^"]*"')
_SPARE_COLUMNS = 2
_SHEET = re.compile(r"xl/worksheets/[^/]+\.xml")
_CLAIMED_CORNER = re.compile(rb'dimension ref="\w+:([A-Z]{1,3})(\d{1,9})"')
_FILLED_CELL = re.compile(rb'c r="([A-Z]{1,3})(\d{1,9})"[^>]*(?<!/)>')
_LARGE_SHEET = 30_000_000  # Cells.
_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt):?")


def read_table(path: Path, wanted: Collection[str], sheet: str | None, encoding: str | None) -> Table:
    """`wanted` are columns that the header is known to have."""
    suffix = path.suffix.lower()
    try:
        if suffix in (".parquet", ".pq"):
            scan = pl.scan_parquet(content := read_bytes(path))
            _check_size(path, scan.select(pl.len()).collect().item(), len(scan.collect_schema()), 8)
            return replace(as_table(pl.read_parquet(content)), label=path.name)
        if suffix in (".xlsx", ".xlsm", ".xls", ".ods"):
            return _of_workbook(path, wanted, sheet)
        return _of_text(path, wanted, encoding)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise Error(f"cannot read {path} as a table: {str(error).partition(chr(10))[0][:200]}") from None


def _check_size(path: Path, rows: int, columns: int, bytes_each: int) -> None:
    """A small file can stand for a vast table, and the readers abort the process where memory runs out."""
    if rows > MAX_ROWS + _HEAD_LINES or rows * columns > MAX_CELLS:
        limits = f"the limit is {MAX_ROWS:,} rows and {MAX_CELLS:,} cells"
        raise Error(f"{path} spans {rows:,} rows and {columns:,} columns, and {limits}")
    np.empty(rows * columns * bytes_each, np.uint8)  # Raises MemoryError, and touches no page.


def _header_position(rows: Sequence[Sequence[str]], wanted: Collection[str]) -> int:
    """The first row with the most of the wanted names; failing that, the first that is about as full as any."""
    names = {fold(name) for name in wanted}
    found = [len(names.intersection(fold(cell).strip('"') for cell in row)) for row in rows]
    if any(found):
        return found.index(max(found))
    # A frame's index is saved as a first column with no name.
    widths = [1 + _filled(row[1:]) if _filled(row) else 0 for row in rows]
    return next(at for at, width in enumerate(widths) if width >= max(widths) - (max(widths) > 3))


def _filled(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _rough_cells(lines: Sequence[str]) -> list[list[str]]:
    """Before the header is known: cut at the separator that most lines hold, outside quotes and numbers like 1,5."""
    bare = [_QUOTED.sub("_", line) for line in lines]
    mark = max(reversed(SEPARATORS), key=lambda mark: sum(mark in line for line in bare))
    cut = r",(?!\d)|(?<!\d)," if mark == "," else re.escape(mark)
    ends = re.compile(f"{_QUOTED.pattern}|({cut})")
    return [ends.sub(lambda end: "\n" if end[1] else end[0], line).split("\n") for line in lines]


def _of_text(path: Path, wanted: Collection[str], encoding: str | None) -> Table:
    text = plain_text(read_bytes(path).decode(encoding)) if encoding else read_text(path)
    head = [line[0] for line in islice(re.finditer(r".*\n?", text), _HEAD_LINES)]
    if not "".join(head).strip():
        raise Error(f"{path} is empty")
    at = _header_position(_rough_cells(head), wanted)
    separator = _separator(head[at:])
    text = text[sum(map(len, head[:at])) :]
    try:
        names = next(csv.reader(head[at:], delimiter=separator, skipinitialspace=True))
    except csv.Error as error:
        raise Error(f"cannot read the header of {path}: {error}") from None
    _check_size(path, text.count("\n"), len(names), 16)
    # A first row with spare columns lets rows end in separators.
    widening = separator * (len(names) + _SPARE_COLUMNS - 1) + "\n"
    grid = None
    if '"' not in text or not re.search(f'[^\n"{separator}]"[^\n"{separator}]', text):
        with suppress(pl.exceptions.ComputeError):
            grid = pl.read_csv(
                (widening + text).encode(), has_header=False, infer_schema=False, separator=separator
            )[2:]
    if grid is None:
        grid = _read_leniently(text, separator, len(names) + _SPARE_COLUMNS, path)[1:]
    for spare in grid.get_columns()[len(names) :]:
        if spare.null_count() < len(spare) and (beyond := spare.str.strip_chars().str.len_bytes() > 0).any():
            line = at + 2 + beyond.arg_true()[0]
            help = f"put a cell that holds `{separator}` in quotes" + ", as a decimal comma does" * (
                separator == ","
            )
            raise Error(f"{path}, line {line}, has more cells than the header's {len(names)}", help=help)
    return _of_grid(path, names, grid[:, : len(names)], at + 2, wanted, separator)


def _separator(lines: Sequence[str]) -> str:
    """`lines` start with the header, so the separator is one that it holds."""
    possible = "".join(sorted((s for s in SEPARATORS if s in lines[0]), key=lines[0].count, reverse=True))
    try:
        return (
            csv.Sniffer().sniff("".join(line[:2000] for line in lines[:10]), possible).delimiter
            if possible[1:]
            else possible or ","
        )
    except csv.Error:
        return possible[0]


def _read_leniently(text: str, separator: str, width: int, path: Path) -> pl.DataFrame:
    """For a quote inside a cell, as in `5" pipe`, and for rows too long, so that their line can be named."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        rows = [[*row[: width - 1], "".join(row[width - 1 :]), *[""] * width][:width] for row in reader]
    except csv.Error as error:
        raise Error(f"cannot read {path}: {error}", help="look for a quote that is never closed") from None
    return pl.DataFrame(rows, schema={str(at): pl.String for at in range(width)}, orient="row")


def _check_sheets(path: Path, content: bytes) -> None:
    """The reader fills the whole rectangle around a sheet's cells, so one stray cell can ask for terabytes."""

    def corner(cells: list[tuple[bytes, bytes]]) -> tuple[int, int]:
        letters = max((column for column, _ in cells), key=lambda column: (len(column), column), default=b"")
        columns = sum((letter - ord("A") + 1) * 26**at for at, letter in enumerate(reversed(letters)))
        return max((int(row) for _, row in cells), default=0), columns

    # An .xls is no archive, and it is for the reader to say what is wrong with a damaged one.
    with (
        suppress(zipfile.BadZipFile, zlib.error, EOFError, RuntimeError),
        zipfile.ZipFile(io.BytesIO(content)) as book,
    ):
        if sum(part.file_size for part in book.infolist()) > MAX_FILE_BYTES:
            raise Error(f"{path} unpacks to more than the limit of {MAX_FILE_BYTES:,} bytes")
        for name in filter(_SHEET.fullmatch, book.namelist()):
            with book.open(name) as sheet:
                rows, columns = corner(_CLAIMED_CORNER.findall(sheet.read(10_000)))
            if rows * columns > _LARGE_SHEET:  # The claim counts cells that are only formatted.
                _check_size(path, *corner(_FILLED_CELL.findall(book.read(name))), 32)


def _of_workbook(path: Path, wanted: Collection[str], named: str | None) -> Table:
    """The first sheet that has a wanted column, or else the first that has anything."""
    import fastexcel

    names = {fold(name) for name in wanted}
    try:
        _check_sheets(path, content := read_bytes(path))
        book = fastexcel.read_excel(content)
        heads = {}
        for sheet in [named] if named else book.sheet_names:
            head = book.load_sheet(
                sheet, header_row=None, skip_rows=0, n_rows=_HEAD_LINES, dtypes="string"
            ).to_polars()
            if head.height:
                heads[sheet] = head.fill_null("").rows()
        if not heads:
            raise Error(f"{path} is empty")
        sheet = max(
            heads, key=lambda sheet: len(names & {fold(cell) for row in heads[sheet] for cell in row})
        )
        at = _header_position(heads[sheet], wanted)
        # Read again with the cells' own types, since numbers turned to text lose digits.
        grid = book.load_sheet(sheet, header_row=None, skip_rows=at + 1, schema_sample_rows=None).to_polars()
    except fastexcel.FastExcelError as error:
        raise Error(f"cannot read {path} as a workbook: {str(error).partition(chr(10))[0]}") from None
    return _of_grid(path, heads[sheet][at], grid, at + 2, wanted, ",")


def _of_grid(
    path: Path,
    header: Sequence[str],
    grid: pl.DataFrame,
    first_line: int,
    wanted: Collection[str],
    separator: str,
) -> Table:
    names = [name.strip() for name in header]
    _refuse_numbers_as_header(path, names, wanted)
    blank = np.arange(grid.height)
    for cells in grid.get_columns():
        if len(blank):
            some = cells if len(blank) == grid.height else cells.gather(blank)
            blank = blank[(some.cast(pl.String).str.strip_chars().fill_null("") == "").to_numpy()]
    kept = np.delete(np.arange(grid.height), blank)
    columns = (grid[kept] if len(blank) else grid).get_columns()
    found: list[str | None] = []  # Not `functools.cache`, which cannot be pickled here.

    def mark() -> str | None:
        found[:] = found or [decimal_mark(cells for cells in columns[:200] if cells.dtype == pl.String)]
        return found[0]

    def load(at: int) -> Column:
        if columns[at].dtype != pl.String:
            return as_column(names[at], columns[at])
        return TextColumn(names[at], columns[at], mark, commas_likely=separator == ";")

    table = Table(
        len(kept),
        names[: len(columns)] if len(kept) else names,
        load,
        path.name,
        kept + first_line,
        separator=separator,
    )
    if table.n > 2 and any(_TOTAL.fullmatch(fold(str(cells[-1]))) for cells in columns[:5]):
        for numbers in (load(at).numbers for at in range(len(columns))):
            if isinstance(numbers, np.ndarray) and np.isclose(
                np.nansum(numbers[:-1]), numbers[-1], rtol=1e-3
            ):
                raise Error(
                    f"{table.line(table.n - 1)}, is a row of totals",
                    help="remove it, or it would be clustered too",
                )
    return table


def _refuse_numbers_as_header(path: Path, names: list[str], wanted: Collection[str]) -> None:
    """Rising whole numbers, such as years, are names. Other numbers are a first row that would be lost."""
    numbers = pl.Series([name.replace(",", ".") for name in names if name], dtype=pl.String).cast(
        pl.Float64, strict=False
    )
    if len(numbers) and not numbers.null_count() and not set(wanted).intersection(names):
        values = numbers.to_numpy()
        if len(values) < 2 or (values % 1).any() or (np.diff(values) != 1).any():
            raise Error(
                f"{path} starts with numbers, not with the names of its columns", help="add a header row"
            )
