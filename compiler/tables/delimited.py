"""Tables from CSV and its kin, as people save them. One process and Dask's workers both read them here."""

import csv
import io
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import numpy as np
import polars as pl

from knowclust.compiler.tables.cells import PADDING
from knowclust.compiler.tables.conversion import table_of_columns
from knowclust.compiler.tables.layout import HEAD_ROWS, check_layout, header_position
from knowclust.compiler.tables.table import Dialect, Table, check_size
from knowclust.grammar.errors import Error
from knowclust.support.arrays import Ints

_SEPARATORS = ",;\t|"
_QUOTED = r'"[^"]*(?:""[^"]*)*"'
_QUOTED_CELL = rf"(?<![^{_SEPARATORS}\r\n]){_QUOTED}(?![^{_SEPARATORS}\r\n])"
_LINE_END = re.compile(r"\r\n|\r|\n")
_RECORD = re.compile(rf'(?:[^"\r\n]+|{_QUOTED_CELL}|")*+(?:{_LINE_END.pattern}|$)')
_LONGEST_SNIFFED_LINE = 2000
_LINE_FEED = ord("\n")
_PIECE = 2**18  # So many characters stay in the processor's cache.
_QUOTE_HELP = 'a cell that starts with a quote goes in quotes, with its own doubled, as in """Big"'


@dataclass(frozen=True)
class Header:
    line: int  # From 0.
    start: int  # Its first character's position in the text.
    separator: str


def head_lines(text: str) -> list[str]:
    """A line break in a quoted cell does not end one."""
    return [line[0] for line in islice(_RECORD.finditer(text), HEAD_ROWS)]


def find_header(text: str, name: str, wanted: Collection[str]) -> Header:
    head = head_lines(text)
    if not "".join(head).strip():
        raise Error(f"{name} is empty")
    lines = [_LINE_END.sub(" ", line.rstrip("\r\n")) for line in head]
    at = header_position(_rough_cells(lines), wanted)
    above = "".join(head[:at])
    return Header(len(_LINE_END.findall(above)), len(above), _separator(lines[at:]))


def _rough_cells(lines: Sequence[str]) -> list[list[str]]:
    """Before the header is known: cut at the separator that most lines hold, outside quotes and numbers like 1,5."""
    bare = [re.sub(_QUOTED, "_", line) for line in lines]
    mark = max(reversed(_SEPARATORS), key=lambda mark: sum(mark in line for line in bare))
    cut = r",(?!\d)|(?<!\d)," if mark == "," else re.escape(mark)
    ends = re.compile(f"{_QUOTED}|({cut})")
    return [ends.sub(lambda end: "\n" if end[1] else end[0], line).split("\n") for line in lines]


def _separator(lines: Sequence[str]) -> str:
    """`lines` start with the header, so the separator is one that it holds."""
    header = re.sub(_QUOTED, "_", lines[0])
    possible = "".join(sorted((s for s in _SEPARATORS if s in header), key=header.count, reverse=True))
    if len(possible) < 2:
        return possible or ","
    try:
        sample = "\n".join(line[:_LONGEST_SNIFFED_LINE] for line in lines[:10])
        return csv.Sniffer().sniff(sample, possible).delimiter
    except csv.Error:
        return possible[0]


def read_delimited(
    text: str, name: str, wanted: Collection[str], header: Header, dialect: Dialect, is_whole: bool = True
) -> Table:
    separator = header.separator
    text = _as_rfc_4180(text[header.start :], separator, name, header.line)
    grid = _cells(text, separator, name)
    lines = _line_numbers(grid, text) + header.line
    written = [cell or "" for cell in grid.row(0)]
    width = 1 + re.sub(_QUOTED, "", head_lines(text)[0]).count(separator)
    for spare in grid.get_columns()[width:]:
        if spare.null_count() < len(spare) and (beyond := ~_is_blank(spare)).any():
            help = f"put a cell that holds `{separator}` in quotes" + ", as a decimal comma does" * (
                separator == ","
            )
            line = lines[beyond.argmax()]
            raise Error(f"{name}, line {line}, has more cells than the header's {width}", help=help)
    if '"' in text:
        _refuse_swallowed_rows(grid[:, :width], separator, name, lines)
    kept, headers = _data_rows(grid[:, :width])
    grid = grid[1:, :width] if len(kept) == grid.height - 1 else grid[kept, :width]
    table = table_of_columns(written[:width], grid.get_columns(), separator)
    table = replace(table, label=name, lines=lines[kept], dialect=replace(dialect, separator=separator))
    table = replace(table, header_lines=lines[headers[1:]].tolist())
    check_layout(table, partial(_text_rows, grid), wanted, is_whole)
    return table


def _as_rfc_4180(text: str, separator: str, name: str, lines_above: int) -> str:
    """Quotes as the standard has them, for padding around quotes and cells such as `5" pipe`; and no bare CR."""
    if '"' not in text:
        return re.sub("\r(?!\n)", "\n", text) if "\r" in text else text
    end = f"[{separator}\r\n]"
    cell = f'(?:{_QUOTED}|[^"{separator}\r\n]*)'
    if pl.Series([text]).str.contains(rf"\A(?:{cell}(?:[{separator}]|\r?\n))*{cell}\z").item():
        return text

    def requoted(match: re.Match[str]) -> str:
        if match["quoted"] or match[0] == "\r":
            return match["quoted"] or "\n"
        if match[0].lstrip(" ").startswith('"') and match[0].count('"') % 2:
            line = lines_above + 1 + text.count("\n", 0, match.start())
            raise Error(f"{name}, line {line}, has a quote that is never closed", help=_QUOTE_HELP)
        return '"' + match[0].replace('"', '""') + '"'

    with_quotes = f' *(?P<quoted>{_QUOTED}) *(?={end}|\\Z)|[^"{separator}\r\n]*+"[^{separator}\r\n]*'
    return re.sub(f"(?:\\A|(?<={end}))(?:{with_quotes})|\r(?!\n)", requoted, text)


def _cells(text: str, separator: str, name: str) -> pl.DataFrame:
    """Every row, the header too, and as many columns as the longest row has or more."""
    width = head_lines(text)[0].count(separator) + 3
    while True:
        content = _encoded(separator * (width - 1) + "\n", text)  # The first line sets the number of columns.
        check_size(name, _line_feeds(content) - 1, width, 16)
        try:
            return pl.read_csv(content, has_header=False, infer_schema=False, separator=separator)[1:]
        except pl.exceptions.ComputeError:
            if width > text.count(separator):
                raise
            width *= 2


def _encoded(first_line: str, text: str) -> bytes:
    """In pieces, so that the text is not copied whole before it is encoded."""
    buffer = io.BytesIO()
    buffer.write(first_line.encode())
    for at in range(0, len(text), _PIECE):
        buffer.write(text[at : at + _PIECE].encode())
    return buffer.getvalue()


def _line_feeds(content: bytes) -> int:
    """Several times quicker than `bytes.count`."""
    codes = np.frombuffer(content, np.uint8)
    return sum(
        int(np.count_nonzero(codes[at : at + _PIECE] == _LINE_FEED)) for at in range(0, len(codes), _PIECE)
    )


def _line_numbers(grid: pl.DataFrame, text: str) -> Ints:
    lines = np.arange(1, grid.height + 1)
    if '"' in text and text.count("\n") + (not text.endswith("\n")) > grid.height:
        breaks = grid.select(pl.sum_horizontal(pl.all().str.count_matches("\n", literal=True))).to_series()
        lines[1:] += np.cumsum(breaks.to_numpy().astype(np.int64))[:-1]
    return lines


def _refuse_swallowed_rows(grid: pl.DataFrame, separator: str, name: str, lines: Ints) -> None:
    """Two stray quotes make one cell of all between them. Each of its lines then has a full row's separators."""
    if lines[-1] - lines[0] < grid.height and not any("\n" in (cell or "") for cell in grid.row(-1)):
        return
    bare = re.compile(f"[{separator}](?! )")  # In a sentence, a space follows.
    for at, cells in enumerate(grid.get_columns()):
        for row in cells.str.contains(f"(?s)\n.*[{separator}]|[{separator}].*\n").arg_true():
            first, *middle, last = (len(bare.findall(line)) for line in cells[row].split("\n"))
            if (
                grid.width > 1
                and (first, last) == (grid.width - 1 - at, at)
                and set(middle) <= {0, grid.width - 1}
            ):
                message = f"{name}, line {lines[row]}, has a quote that takes in the next lines as one cell"
                raise Error(message, help=_QUOTE_HELP)


def _is_blank(cells: pl.Series) -> np.ndarray:
    # A cell that starts with a visible ASCII character is not, and comparing is far quicker than trimming.
    blank = ((cells < "!") | (cells > "~")).fill_null(True).to_numpy(writable=True)
    blank[blank] = (cells.filter(pl.Series(blank)).str.strip_chars(PADDING).fill_null("") == "").to_numpy()
    return blank


def _data_rows(grid: pl.DataFrame) -> tuple[Ints, Ints]:
    """All but blank rows and the header, which comes again where files were joined; and those headers."""
    blank = headers = np.arange(grid.height)
    for cells in grid.get_columns():
        if len(blank):
            blank = blank[_is_blank(cells if len(blank) == grid.height else cells.gather(blank))]
        if len(headers) > 1:
            some = cells if len(headers) == grid.height else cells.gather(headers)
            headers = headers[some.eq_missing(cells[0]).to_numpy()]
    headers = headers if grid.width > 1 else headers[:1]
    return np.delete(np.arange(grid.height), np.r_[blank, headers]), headers


def _text_rows(grid: pl.DataFrame, rows: Ints) -> list[list[str]]:
    return [[(cell or "").strip(PADDING) for cell in row] for row in grid[rows].rows()]
