"""Tables from files, by the ending of their names."""

import gzip
import io
import json
import zipfile
import zlib
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from knowclust.compiler.tables.conversion import table_of_array, table_of_columns
from knowclust.compiler.tables.delimited import Header, find_header, head_lines, read_delimited
from knowclust.compiler.tables.geo_files import is_geographic, read_shapes, with_parquet_shapes
from knowclust.compiler.tables.layout import names_found
from knowclust.compiler.tables.table import Dialect, Table, check_size
from knowclust.compiler.tables.text import DEFAULT_CODE_PAGE, MAX_FILE_BYTES, decode, read_bytes
from knowclust.grammar.errors import Error

DELIMITED = (".csv", ".tsv", ".tab", ".txt")
PARQUET = (".parquet", ".pq")
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_JSON = (".json", ".jsonl", ".ndjson")
_FORMATS = "CSV, TSV, Parquet, JSON, JSON Lines, .npy, a workbook, GeoJSON, a GeoPackage or a shapefile"
_CHUNK_BYTES = 2**24
UNREADABLE = (
    pl.exceptions.PolarsError,
    pl.exceptions.PanicException,
    OSError,
    EOFError,
    zlib.error,
    zipfile.BadZipFile,
)


def format_of(path: Path) -> str:
    """The ending in lower case, before any `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def unreadable(path: Path, error: BaseException) -> Error:
    return Error(f"cannot read {path} as a table: {str(error).partition(chr(10))[0][:200]}")


def read_table(
    path: Path,
    wanted: Collection[str],
    sheet: str | None = None,
    encoding: str | None = None,
    beside: Table | None = None,
) -> Table:
    """`wanted` are columns that the header is known to have. A file `beside` a table may share its code page."""
    suffix = format_of(path)
    if sheet is not None and suffix not in (*_WORKBOOKS, ".gpkg"):
        raise Error(f"{path} is not a workbook, so it has no sheets", help="remove `sheet`")
    try:
        content = read_bytes(path)
        if path.suffix.lower() == ".gz":
            content = _unpacked(content, path)
        if is_geographic(content, suffix):
            return read_shapes(content, path, suffix, sheet)
        if suffix in _WORKBOOKS:
            from knowclust.compiler.tables.workbooks import read_workbook

            return read_workbook(content, path.name, suffix, wanted, sheet)
        if suffix in PARQUET:
            return replace(_of_parquet(content, path), label=path.name)
        if suffix == ".npy":
            return replace(_of_npy(content, path), label=path.name)
        if suffix not in DELIMITED + _JSON and encoding is None and _is_binary(content):
            raise _unknown_format(path)
        text, dialect = decode_table(content, path.name, encoding, beside)
        del content  # It is as large as the table.
        if suffix in _JSON:
            return replace(_of_json(text, path, suffix != ".json"), label=path.name)
        header = find_header(text, path.name, wanted)
        _check_delimited(text, path, header, wanted)
        return read_delimited(text, path.name, wanted, header, dialect)
    except UNREADABLE as error:
        raise unreadable(path, error) from None


def decode_table(
    content: bytes, name: str, encoding: str | None, beside: Table | None = None
) -> tuple[str, Dialect]:
    known = beside.given.dialect if beside else None
    code_page = (
        known.encoding if known and not known.encoding.lower().startswith("utf") else DEFAULT_CODE_PAGE
    )
    text, found = decode(content, name, encoding, code_page)
    return text, Dialect(encoding=found, is_assumed=encoding is None and not found.startswith("utf"))


def _unknown_format(path: Path) -> Error:
    return Error(f"{path} is not a format that knowclust reads", help=f"save it as {_FORMATS}")


def _is_binary(content: bytes) -> bool:
    return b"\0" in content[:1000] and not content.startswith((b"\xff\xfe", b"\xfe\xff"))


def _check_delimited(text: str, path: Path, header: Header, wanted: Collection[str]) -> None:
    """Under an unknown ending, the header must be the one that is wanted, or all the first lines like it."""
    lines = [line for line in head_lines(text) if line.strip()]
    first = head_lines(text[header.start : header.start + 100_000])[0]
    if "\0" in first:
        help = 'if it is text, name its encoding on the `data` line, as in: encoding "utf-16-le"'
        raise Error(f"{path} does not hold text, and is not a format that knowclust reads", help=help)
    if format_of(path) in ("", *DELIMITED) or names_found(first.split(header.separator), wanted):
        return
    counts = {line.count(header.separator) for line in lines}
    if len(counts) > 1 or (counts == {0} and " " in first.strip()) or first.lstrip()[0] in "<{[@%":
        raise _unknown_format(path)


def _unpacked(content: bytes, path: Path) -> bytes:
    unpacked = io.BytesIO()
    with gzip.open(io.BytesIO(content)) as stream:
        while unpacked.write(stream.read(_CHUNK_BYTES)):
            if unpacked.tell() > MAX_FILE_BYTES:
                raise Error(f"{path} unpacks to more than the limit of {MAX_FILE_BYTES:,} bytes")
    return unpacked.getvalue()


def _of_parquet(content: bytes, path: Path) -> Table:
    scan = pl.scan_parquet(content)
    check_size(str(path), scan.select(pl.len()).collect().item(), len(scan.collect_schema()), 8)
    frame = scan.collect()
    return table_of_columns(frame.columns, with_parquet_shapes(content, frame))


def _of_npy(content: bytes, path: Path) -> Table:
    try:
        array = np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)
    except ValueError as error:
        raise unreadable(path, error) from None
    return table_of_array(array)


def _of_json(text: str, path: Path, has_lines: bool) -> Table:
    """A list of records or of rows of numbers, or a column under each key."""
    lines = (
        [(at, line) for at, line in enumerate(text.split("\n")) if line.strip()] if has_lines else [(0, text)]
    )
    values: list[Any] = []
    for at, line in lines:
        try:
            values.append(json.loads(line))
        except (ValueError, RecursionError) as error:
            place = f"{path}, line {at + getattr(error, 'lineno', 1)}"
            raise Error(f"{place}, is not JSON: {getattr(error, 'msg', error)}") from None
    data = values if has_lines else values[0]
    if isinstance(data, dict) and len(data) == 1 and _are_all(records := next(iter(data.values())), dict):
        data = records
    if _are_all(data, dict):
        keys = list(dict.fromkeys(key for record in data for key in record))
        return table_of_columns(keys, [[record.get(key) for record in data] for key in keys])
    if _are_all(data, list):
        return table_of_array(data)
    columns = list(data.values()) if isinstance(data, dict) else []
    if _are_all(columns, dict) and all(key.isdecimal() for key in columns[0]):  # As pandas writes a frame.
        columns = [[column.get(key) for key in columns[0]] for column in columns]
    if not _are_all(columns, list):
        raise Error(
            f"{path} holds no table", help="write a list of records, or a list under each column's name"
        )
    return table_of_columns(list(data), columns)


def _are_all(values: Any, kind: type) -> bool:
    return isinstance(values, list) and bool(values) and all(isinstance(value, kind) for value in values)
