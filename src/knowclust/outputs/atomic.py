"""Writes a file whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from knowclust.grammar.errors import Error

# Other programs would take such a file for a table, a document or an archive.
_TABLE_ENDINGS = (
    ".csv",
    ".tsv",
    ".parquet",
    ".pq",
    ".xlsx",
    ".xlsm",
    ".xlsb",
    ".xls",
    ".ods",
    ".npy",
    ".gpkg",
    ".shp",
    ".geojson",
)
_OTHER_FORMATS = (*_TABLE_ENDINGS, ".pdf", ".docx", ".png", ".jpg", ".jpeg", ".svg", ".gz", ".zip")


def check_text_ending(path: str | os.PathLike[str]) -> None:
    """For a program, a model, a page or a formula, which may have any ending that does not mislead."""
    if (ending := Path(path).suffix.lower()) in _OTHER_FORMATS:
        raise Error(f"cannot write {path}: it would not be a {ending} file", help="give it another ending")


def same_file(first: Path, second: Path) -> bool:
    """Whatever links lead to it, and whether or not its file system ignores case."""
    if first.exists() and second.exists():
        return first.samefile(second)
    if first.exists() or second.exists():
        return False
    return str(first.resolve()).casefold() == str(second.resolve()).casefold()  # They may turn out to be one.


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
        draft = target.with_name(f".{target.name[:100]}.{os.urandom(4).hex()}.part")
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


@contextmanager
def accompanying(path: str | os.PathLike[str], text: str) -> Iterator[None]:
    """Text that goes with the file written inside. If either cannot be written, both stay as they were."""
    check_text_ending(path)
    with atomic(path) as stream:
        stream.write(text.encode())
        stream.flush()
        yield


def write_text(path: str | os.PathLike[str], text: str) -> None:
    with accompanying(path, text):
        pass
