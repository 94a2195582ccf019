"""Writes outputs whole or not at all, and reads labels back."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np

from knowclust.compiler.tables.frames import as_table
from knowclust.compiler.tables.table import UNKNOWN, Table
from knowclust.grammar.errors import Error
from knowclust.result import Result


@contextmanager
def atomic(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is complete."""
    target = Path(path)
    try:
        if target.exists() and not target.is_file():  # Such as /dev/stdout, which must not be replaced.
            with target.open("wb") as stream:
                yield stream
            return
        target = target.resolve()
        draft = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.part")
        try:
            with draft.open("xb") as stream:
                if target.exists():
                    draft.chmod(target.stat().st_mode)
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror or error}") from None


def write_text(path: str | os.PathLike[str], text: str) -> None:
    with atomic(path) as stream:
        stream.write(text.encode())


def write_labels(path: Path, result: Result) -> None:
    """Each row's id and cluster, in the table's order."""
    import polars as pl

    table = result.program.table.whole or result.program.table
    name = (
        "id" if table.id_column is None or table.id_column.name.lower() == "cluster" else table.id_column.name
    )
    with atomic(path) as stream:
        pl.DataFrame({name: table.row_names(), "cluster": result.labels}).write_csv(stream)


def read_labels(path: Path, table: Table) -> list[str]:
    """The `cluster` column of a file, in the table's order: by id where the file has ids, else line by line."""
    table, given = table.whole or table, as_table(path, ["cluster"])
    clusters = given.column("cluster").texts()
    id_name = (
        "id"
        if table.id_column is None or not given.has_column(table.id_column.name)
        else table.id_column.name
    )
    if not given.has_column(id_name):
        return clusters
    names = given.with_ids(given.column(id_name)).row_names()
    rows = table.find_rows(names)
    if (rows == UNKNOWN).any():
        at = int((rows == UNKNOWN).argmax())
        raise table.unknown_row(names[at], None, f", named in {given.line(at)}")
    ordered = np.full(table.n, "", object)
    ordered[rows] = clusters
    return list(ordered)
