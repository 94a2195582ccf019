"""Folders of Parquet or CSV files: reading one as a Dask frame, and writing labels into one."""

import re
import secrets
import shutil
from pathlib import Path
from typing import Any

import numpy as np

from knowclust.compiler.tables.columns import TextColumn
from knowclust.compiler.tables.files import SEPARATORS
from knowclust.distributed.binding import Setup
from knowclust.distributed.cluster import Runner, shared, task
from knowclust.distributed.compiled import Compiled
from knowclust.files import write_table
from knowclust.grammar.errors import Error

FORMATS = {".parquet": "parquet", ".pq": "parquet", ".csv": "csv", ".tsv": "csv"}
_PARTITION_BYTES = "32MB"
_OURS = re.compile(r"labels-\d+\.(parquet|csv)")


def read_folder(path: Path) -> tuple[Any, str]:
    """The files in order of name, with `part-2` before `part-10`, and their format. One file will do too."""
    import dask.dataframe as dd
    from dask.utils import natural_sort_key

    if not path.exists():
        raise Error(f"cannot read {path}: there is no such file or folder")
    found = [
        file for file in (path.rglob("*") if path.is_dir() else [path]) if file.suffix.lower() in FORMATS
    ]
    files = [
        str(file.resolve()) for file in found if file.is_file() and (file == path or file.name[0] not in "._")
    ]
    files.sort(key=natural_sort_key)
    formats = {FORMATS[Path(file).suffix.lower()] for file in files}
    if len(formats) != 1:
        raise Error(
            f"{path} must hold either Parquet or CSV files, and it has {'both' if formats else 'neither'}"
        )
    try:
        if formats == {"parquet"}:
            return dd.read_parquet(files, index=False, blocksize=_PARTITION_BYTES), "parquet"
        with open(files[0], encoding="utf-8-sig") as stream:
            separator = max(SEPARATORS, key=stream.readline(1 << 20).count)
        # As text, so that 007 stays 007, and only the columns that the program uses are read as numbers.
        return dd.read_csv(
            files, sep=separator, dtype="string[pyarrow]", na_filter=False, blocksize=_PARTITION_BYTES
        ), "csv"
    except (OSError, ValueError) as error:
        raise Error(f"cannot read {path} as a table: {str(error).partition(chr(10))[0][:200]}") from None


def check_folder(folder: Path) -> None:
    """Labels take the place only of earlier labels."""
    if not folder.absolute().parent.is_dir():
        raise Error(f"cannot write {folder}: there is no folder {folder.parent}")
    if folder.exists() and not (
        folder.is_dir() and all(_OURS.fullmatch(file.name) for file in folder.iterdir())
    ):
        raise Error(f"cannot write {folder}: it is there already, and is not a folder of labels")


def write_labels(folder: Path, format: str, compiled: Compiled, labels: list[Any]) -> None:
    if format not in FORMATS.values():
        raise Error(f"labels are written as `parquet` or `csv`, not `{format}`")
    check_folder(folder)
    target, runner, setup = folder.resolve(), Runner(compiled.runner), shared(compiled.setup)
    draft, old = (target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.part") for _ in range(2))
    files = [draft / f"labels-{at:05}.{format}" for at in range(len(labels))]
    each = zip(compiled.partitions, labels, files, strict=True)
    try:
        draft.mkdir()
        runner.result(
            task(
                len, [task(_write, p.frame, p.first, p.checksum, setup, part, file) for p, part, file in each]
            )
        )
        if not all(file.exists() for file in files):
            raise Error(f"cannot write {folder}: the workers do not share this file system")
        for stray in set(draft.iterdir()) - set(files):  # Left by a worker that died while writing.
            stray.unlink()
        if target.exists():
            target.rename(old)
        draft.rename(target)
    except OSError as error:
        raise Error(f"cannot write {folder}: {error.strerror or error}") from None
    finally:
        if old.exists() and not target.exists():
            old.rename(target)
        for leftover in (draft, old):
            shutil.rmtree(leftover, ignore_errors=True)


def _write(
    frame: Any, first: int, checksum: int | None, setup: Setup, labels: np.ndarray, file: Path
) -> None:
    rows = setup.reading.rows(frame, first, checksum)
    table = setup.reading.table(rows)
    column = table.id_column
    name = "id" if column is None or column.name.lower() == "cluster" else column.name
    ids = (
        table.places
        if column is None
        else column.cells
        if isinstance(column, TextColumn)
        else rows[column.name]
    )
    write_table(file, {name: ids, "cluster": labels.astype(np.int64)})
