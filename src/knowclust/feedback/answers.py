"""Answers, and the pairs file that keeps them."""

import csv
import io
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from knowclust.compiler.program import Program, build
from knowclust.compiler.settings.outline import path_of
from knowclust.compiler.tables.table import Table
from knowclust.grammar import tree as t
from knowclust.grammar.errors import Error
from knowclust.grammar.parser import parse
from knowclust.grammar.source import Source
from knowclust.outputs.atomic import same_file

_COLUMNS = ["a", "b", "kind"]

Oracle = Callable[[int, int], bool | None]  # Whether two rows belong together; None for "don't know".


class Stop(Exception):
    """Raised by an oracle to end the questions. The answers so far are used."""


class Reply(NamedTuple):
    """Two positions in the table, and whether they belong together: None where the oracle did not know."""

    a: int
    b: int
    same: bool | None


def with_answers(program: Program, replies: list[Reply]) -> Program:
    """The program with the answers as hard links."""
    links: dict[str, Any] = {}
    for name, same in (("must_link", True), ("cannot_link", False)):
        if new := [reply[:2] for reply in replies if reply.same is same]:
            old = getattr(program.inputs, name)
            old = np.asarray([] if old is None else old if hasattr(old, "__array__") else list(old), np.int64)
            links[name] = np.vstack([old.reshape(-1, 2), new])
    return _extended(program, **links) if links else program


def _extended(program: Program, **inputs: Any) -> Program:
    """Answers carry over by themselves, so nothing is suggested about them."""
    return replace(build(replace(program.inputs, **inputs), program.dataset), warnings=program.warnings)


class PairsFile:
    """A CSV file of links that only ever grows, by one line for each answer."""

    def __init__(self, path: str | os.PathLike[str], program: Program) -> None:
        if not isinstance(path, str | os.PathLike):
            raise Error(f"`pairs` must be the path of a file to keep the answers in, not {path!r}")
        self.path = path = Path(path)
        self._table: Table = program.table.given
        program.refuse_ambiguous_names()
        if path.suffix.lower() != ".csv":
            raise Error(f"answers are kept as CSV, so the name {path} must end in .csv")
        self._columns, self._has_links, self._opening = _COLUMNS, False, "a,b,kind\n"
        try:
            content = path.read_bytes() if path.exists() else b""
        except OSError as error:
            raise Error(f"cannot read {path}: {error.strerror}") from None
        if not (path.parent.is_dir() and os.access(path if path.exists() else path.parent, os.W_OK)):
            raise Error(f"cannot write {path}: its folder is missing, or writing is not allowed")
        text = content.decode("utf-8-sig", "replace")
        if "\N{REPLACEMENT CHARACTER}" in text and not all(map(str.isascii, self._table.row_names())):
            message = f"{path} is not in UTF-8, and answers added to it would mix two encodings"
            raise Error(message, help="save it as UTF-8, or keep the answers in another file")
        if text.strip():
            header, _, rest = text.strip().partition("\n")
            self._columns = [name.strip().strip('"').lower() for name in header.split(",")]
            if not set(_COLUMNS) <= set(self._columns):
                message = f"{path} is not a pairs file, and will not be written to"
                raise Error(message, help="it needs the columns a, b, kind")
            self._has_links, self._opening = bool(rest), "" if text.endswith("\n") else "\n"

    def is_named_by(self, program: Program) -> bool:
        named = (s for s in program.inputs.statements if isinstance(s, t.Setting) and s.name == "pairs")
        return any(same_file(path_of(setting), self.path) for setting in named)

    def continuing(self, program: Program) -> Program:
        """The program with the links that the file holds already."""
        if not self._has_links or self.is_named_by(program):
            return program
        # The name is put in afterwards, since a path may hold a quote.
        shown = self.path.name.replace('"', "").replace("\n", "").replace("\\", "")
        (line,) = parse(Source(str(self.path), f'pairs "{shown}"'))
        assert isinstance(line, t.Setting) and isinstance(line.values[0], t.Quoted)
        line = replace(line, values=(replace(line.values[0], text=self.path.name),))
        return _extended(program, statements=[*program.inputs.statements, line])

    def append(self, reply: Reply) -> None:
        import polars as pl

        from knowclust.outputs.table_files import disarmed

        a, b = disarmed(pl.Series(self._table.row_names(np.array(reply[:2]))))
        cells, line = {"a": a, "b": b, "kind": "ML" if reply.same else "CL"}, io.StringIO()
        csv.writer(line, lineterminator="\n").writerow(cells.get(name, "") for name in self._columns)
        try:
            with self.path.open("ab") as stream:
                stream.write((self._opening + line.getvalue()).encode())
        except OSError as error:
            raise Error(f"cannot write {self.path}: {error.strerror}") from None
        self._opening = ""
