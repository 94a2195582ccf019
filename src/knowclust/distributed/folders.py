"""A folder of labels, with a file for each partition, which appears whole or not at all."""

import re
import secrets
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from knowclust.distributed.binding import Setup
from knowclust.distributed.cluster import Runner, task
from knowclust.distributed.compiled import Compiled
from knowclust.grammar.errors import Error
from knowclust.outputs.label_files import labels_file

FORMATS = {".parquet": "parquet", ".csv": "csv"}
_OURS = re.compile(r"labels-\d+\.(parquet|csv)")


def check_folder(folder: Path) -> None:
    """Labels take the place only of earlier labels."""
    if not folder.absolute().parent.is_dir():
        raise Error(f"cannot write {folder}: there is no folder {folder.parent}")
    if folder.exists() and not (
        folder.is_dir() and all(_OURS.fullmatch(file.name) for file in folder.iterdir())
    ):
        raise Error(f"cannot write {folder}: it is there already, and is not a folder of labels")


def write_labels(
    folder: Path, format: str, compiled: Compiled, labels: list[Any], names: list[str] | None = None
) -> None:
    if format not in FORMATS.values():
        raise Error(f"labels are written as `parquet` or `csv`, not `{format}`")
    check_folder(folder)
    target = folder.resolve()
    draft, old = (target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.part") for _ in range(2))
    files = [draft / f"labels-{at:05}.{format}" for at in range(len(labels))]
    writing = compiled.on_partitions(
        _write,
        None if names is None else np.array([*names, "-1"], object),
        each=list(zip(labels, files, strict=True)),
    )
    try:
        draft.mkdir()
        Runner(compiled.runner).result(task(len, writing))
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
    rows: pl.DataFrame, setup: Setup, names: np.ndarray | None, labels_and_file: tuple[np.ndarray, Path]
) -> None:
    table, (labels, file) = setup.reading.table(rows), labels_and_file
    labels_file(file, table, table.places).with_column(
        "cluster", labels.astype(np.int64) if names is None else names[labels]
    ).write()
