"""Where partitions come from: a Dask frame, or a folder whose files are read just as one process reads them."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import dask
import polars as pl
from dask.delayed import Delayed
from dask.utils import natural_sort_key

from knowclust.compiler.tables.cells import fold
from knowclust.compiler.tables.conversion import as_column
from knowclust.compiler.tables.delimited import Header, find_header, read_delimited
from knowclust.compiler.tables.files import (
    DELIMITED,
    PARQUET,
    UNREADABLE,
    decode_table,
    format_of,
    read_table,
    unreadable,
)
from knowclust.compiler.tables.table import Dialect, Table
from knowclust.distributed.cluster import task
from knowclust.grammar.errors import Error

PARTITION_BYTES = 32_000_000
_HEAD_BYTES = 2**20  # The header is looked for among so many.
_IN_FOLDERS = (".csv", ".tsv", *PARQUET)
_OTHER_COMPRESSIONS = (".bz2", ".xz", ".zip", ".zst", ".lz4")


@dataclass(frozen=True, eq=False)
class Source:
    names: tuple[str, ...]
    partitions: Callable[[Sequence[str]], list[Delayed]]  # Frames of just these columns, in this order.
    dialect: Dialect | None = None


def source_of(data: Any, wanted: Collection[str]) -> Source:
    """`wanted` are columns that a file's header is known to have."""
    if isinstance(data, Folder):
        return data.opened(wanted)
    names = tuple(str(key).strip() for key in data.columns)

    def partitions(chosen: Sequence[str]) -> list[Delayed]:
        # Left to itself, Dask joins partitions when few of their columns are read, and memory here goes by the row.
        with dask.config.set({"optimization.tune.active": False}):
            return data[[data.columns[names.index(name)] for name in chosen]].to_delayed()

    return Source(names, partitions)


def frame_of(partition: Any, names: Sequence[str]) -> pl.DataFrame:
    """A pandas or polars partition, in types that the rows of several partitions can be joined in."""
    is_pandas = hasattr(partition, "iloc")
    columns = (partition.iloc[:, at] if is_pandas else partition[:, at] for at in range(len(names)))
    return pl.DataFrame(
        {name: _series(as_column(name, cells)) for name, cells in zip(names, columns, strict=True)}
    )


def _series(column: Any) -> pl.Series:
    cells = column.stored
    if isinstance(cells, list) or cells.dtype in (pl.Categorical, pl.Enum, pl.Null):
        return column.untrimmed()
    return cells


@dataclass(frozen=True, eq=False)
class Folder:
    """The files in order of name, with `part-2` before `part-10`. One file will do too."""

    path: Path
    files: list[Path]
    format: str  # In which labels are written.
    sheet: str | None
    encoding: str | None

    def __dask_graph__(self) -> None:
        """Marks this as data for Dask. It has no graph until the program says which columns to read."""

    @classmethod
    def of(cls, path: Path, sheet: str | None = None, encoding: str | None = None) -> "Folder":
        if not path.exists():
            raise Error(f"cannot read {path}: there is no such file or folder")
        found = _data_files(path) if path.is_dir() else [path]
        files = sorted(found, key=lambda file: natural_sort_key(str(file)))
        formats = {"parquet" if format_of(file) in PARQUET else "csv" for file in files}
        if len(formats) != 1:
            raise Error(
                f"{path} must hold either Parquet or CSV files, and it has {'both' if formats else 'neither'}"
            )
        return cls(path.absolute(), [file.absolute() for file in files], formats.pop(), sheet, encoding)

    def opened(self, wanted: Collection[str]) -> Source:
        readers: list[tuple[Path, Callable[[], Any]]] = []
        for file in self.files:
            try:
                readers += [(file, read) for read in self._readers(file, wanted)]
            except UNREADABLE as error:
                raise unreadable(file, error) from None
        first = readers[0][1]()
        names = tuple(_names(first))

        def partitions(chosen: Sequence[str]) -> list[Delayed]:
            return [task(partial(_read, file, read, chosen)) for file, read in readers]

        return Source(names, partitions, first.dialect if isinstance(first, Table) else None)

    def _readers(self, file: Path, wanted: Collection[str]) -> list[Callable[[], Any]]:
        """One for each partition of the file."""
        suffix = file.suffix.lower()
        if suffix in PARQUET:
            folders = file.relative_to(self.path).parts[:-1]
            keys = dict(folder.split("=", 1) for folder in folders if "=" in folder)
            return [partial(_parquet_rows, file, keys, *rows) for rows in pairwise(_row_group_bounds(file))]
        if suffix in DELIMITED and file.stat().st_size > PARTITION_BYTES:
            with file.open("rb") as stream:
                head = stream.read(_HEAD_BYTES) + stream.readline()
            if b"\0" not in head[:4]:  # UTF-16 cannot be cut at a byte.
                return _text_blocks(file, head, wanted, self.encoding)
        return [partial(read_table, file, wanted, self.sheet, self.encoding)]


def _data_files(folder: Path) -> Iterator[Path]:
    """Names that start with `.` or `_` are other programs' own, whether of files or of folders."""
    for path in folder.iterdir():
        if path.name[0] in "._":
            continue
        if path.is_dir():
            yield from _data_files(path)
        elif format_of(path) in _IN_FOLDERS:
            yield path
        elif path.suffix.lower() in _OTHER_COMPRESSIONS and format_of(Path(path.stem)) in _IN_FOLDERS:
            raise Error(
                f"{path} is not a format that knowclust reads", help="unpack it, or pack it with gzip"
            )


def _row_group_bounds(file: Path) -> list[int]:
    """Row positions that part the file into whole row groups, of about a partition's bytes together."""
    import pyarrow.parquet as pq

    try:
        metadata = pq.read_metadata(file)
    except ValueError as error:
        raise unreadable(file, error) from None
    bounds, rows, size = [0], 0, 0
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        if size and size + group.total_byte_size > PARTITION_BYTES:
            bounds, size = [*bounds, rows], 0
        rows, size = rows + group.num_rows, size + group.total_byte_size
    return [*bounds, rows]


def _parquet_rows(file: Path, keys: dict[str, str], first: int, end: int) -> pl.LazyFrame:
    """`keys` are columns that the folders' names give, as in `year=2024`."""
    rows = pl.scan_parquet(file, glob=False, hive_partitioning=False).slice(first, end - first)
    values = {
        key: None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for key, value in keys.items()
    }
    own = rows.collect_schema()
    return rows.with_columns(
        pl.lit(value, pl.String).alias(key) for key, value in values.items() if key not in own
    )


def _text_blocks(
    file: Path, head: bytes, wanted: Collection[str], encoding: str | None
) -> list[Callable[[], Any]]:
    header = find_header(decode_table(head, file.name, encoding)[0], file.name, wanted)
    lines = head.splitlines(keepends=True)
    bounds, size = [sum(map(len, lines[: header.line + 1]))], file.stat().st_size
    with file.open("rb") as stream:
        while bounds[-1] < size:
            stream.seek(bounds[-1] + PARTITION_BYTES)
            stream.readline()
            bounds.append(min(stream.tell(), size))
    read = partial(_text_block, file, lines[header.line], replace(header, start=0), wanted, encoding)
    return [partial(read, *block) for block in pairwise(bounds)]


def _text_block(
    file: Path,
    names: bytes,
    header: Header,
    wanted: Collection[str],
    encoding: str | None,
    start: int,
    end: int,
) -> Table:
    with file.open("rb") as stream:
        stream.seek(start)
        content = names + stream.read(end - start)
    name = f"{file.name} from byte {start:,}"
    text, dialect = decode_table(content, name, encoding)
    return read_delimited(text, name, wanted, header, dialect, is_whole=False)


def _names(rows: Table | pl.LazyFrame) -> Sequence[str]:
    return rows.names if isinstance(rows, Table) else [name.strip() for name in rows.collect_schema()]


def _read(file: Path, read: Callable[[], Any], chosen: Sequence[str]) -> pl.DataFrame:
    """Columns go by name, in whatever order this file has them."""
    try:
        own = _names(rows := read())
        position = {key(name): at for key in (fold, str) for at, name in enumerate(own)}
        found = [position.get(name, position.get(fold(name), -1)) for name in chosen]
        if -1 in found:
            raise Error(f"{file} has no column `{chosen[found.index(-1)]}`, which the first file has")
        if isinstance(rows, Table):
            assert rows.load is not None
            return pl.DataFrame(
                {name: _series(rows.load(at)) for name, at in zip(chosen, found, strict=True)}
            )
        return rows.select(pl.nth(at).alias(name) for name, at in zip(chosen, found, strict=True)).collect()
    except UNREADABLE as error:
        raise unreadable(file, error) from None
