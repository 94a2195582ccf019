"""Saved sessions: a program that runs by itself, whose first line names the format and the labels beside it."""

import re
from pathlib import Path

from knowclust.cli.repl.document import Document
from knowclust.compiler.outline import read_source
from knowclust.files import accompanying, write_labels
from knowclust.grammar.errors import Error
from knowclust.grammar.parser import parse
from knowclust.result import Result

FORMAT = 1
_HEADER = re.compile(r"# knowclust session, format (\d+)(, with labels)?\n")


def labels_beside(path: Path) -> Path:
    return path.with_suffix(".labels.csv")


def read(path: Path) -> tuple[Document, Path | None]:
    """Any program, and the file of its labels if it is a session that was saved with some."""
    source = read_source(path)
    parse(source)  # So that a mistake is reported against the file.
    header = _HEADER.match(source.text)
    if header and int(header[1]) > FORMAT:
        raise Error(
            f"{path} was saved in format {header[1]} by a newer knowclust; this one reads up to {FORMAT}"
        )
    text = source.text[header.end() if header else 0 :].rstrip("\n")
    document = Document(text + "\n" if text else "").moved(path.parent, Path())
    return document, labels_beside(path) if header and header[2] else None


def write(path: Path, document: Document, result: Result | None) -> list[Path]:
    header = f"# knowclust session, format {FORMAT}{'' if result is None else ', with labels'}\n"
    with accompanying(path, header + document.moved(Path(), path.parent).text):
        if result is not None:
            write_labels(labels_beside(path), result)
    return [path] if result is None else [path, labels_beside(path)]
