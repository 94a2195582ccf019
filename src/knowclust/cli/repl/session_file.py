"""Saved sessions: a program that runs by itself, whose first line names the format and the labels beside it."""

import re
from pathlib import Path
from typing import NamedTuple

from knowclust.cli.repl.document import Document
from knowclust.compiler.settings.outline import read_source
from knowclust.grammar.errors import Error
from knowclust.grammar.parser import parse
from knowclust.outputs.atomic import accompanying
from knowclust.outputs.label_files import write_labels
from knowclust.result import Result

# Format 1 named the labels after all but the last ending, so `plan-0.05` and `plan-0.10` shared them.
FORMAT = 2
_HEADER = re.compile(r"# knowclust session, format (\d+)(, with labels)?\n")


class SessionFile(NamedTuple):
    document: Document
    is_session: bool = False  # Else a plain program.
    labels_file: Path | None = None


def labels_beside(path: Path, format: int = FORMAT) -> Path:
    stem = path.stem if format == 1 or path.suffix.lower() == ".kc" else path.name
    return path.with_name(f"{stem}.labels.csv")


def read(path: Path) -> SessionFile:
    """A session, or any other program."""
    source = read_source(path)
    header = _HEADER.match(source.text)
    format = int(header[1]) if header else FORMAT
    if format > FORMAT:
        raise Error(
            f"{path} was saved in format {format} by a newer knowclust; this one reads up to {FORMAT}"
        )
    text = source.text[header.end() if header else 0 :].rstrip("\n")
    try:
        document = Document(text + "\n" if text else "").moved(path.parent, Path())
    except Error:
        parse(source)  # Reports the mistake against the file.
        raise
    return SessionFile(document, bool(header), labels_beside(path, format) if header and header[2] else None)


def write(path: Path, document: Document, result: Result | None) -> list[Path]:
    """In the oldest format that holds it, which the most releases open."""
    format = 1 if labels_beside(path, 1) == labels_beside(path) else FORMAT
    header = f"# knowclust session, format {format}{'' if result is None else ', with labels'}\n"
    with accompanying(path, header + document.moved(Path(), path.parent).text):
        if result is not None:
            write_labels(labels_beside(path), result)
    return [path] if result is None else [path, labels_beside(path)]
