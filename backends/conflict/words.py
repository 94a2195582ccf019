"""Rows, statements and lists in the user's own names."""

from collections.abc import Callable, Sequence
from pathlib import PurePath
from typing import Any

from knowclust.compiler.model.term import counted
from knowclust.compiler.program import Program
from knowclust.support.arrays import Ints

_LONGEST_QUOTE = 70


def listing(items: Sequence[Any] | Ints, word: Callable[[Any], str], most: int = 8) -> str:
    """As in "a, b and c", or "a, b and 12 more"."""
    words = [word(item) for item in items[: most if len(items) > most + 1 else len(items)]]
    words += [f"{len(items) - most:,} more"] * (len(items) > most + 1)
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def quoted(text: str) -> str:
    text = " ".join(text.split())
    return f"`{text if len(text) <= _LONGEST_QUOTE else text[: _LONGEST_QUOTE - 3] + '...'}`"


def place(program: Program, origin: int) -> str:
    """The line of a statement, with its file where the program's statements are in several."""
    statement = program.statements[origin]
    if statement.syntax is None:
        return f"`{statement.text}`"
    files = {program.statements[0].file, statement.file}
    files |= {last.file for last in program.statements[-3:] if last.syntax is not None}
    return f"line {statement.line}" + (f" of {PurePath(statement.file).name}" if len(files) > 1 else "")


def citing(program: Program, origins: Sequence[int], most: int = 3) -> str:
    """Statements by their text and line."""

    def cited(origin: int) -> str:
        statement, line = program.statements[origin], place(program, origin)
        return line if statement.syntax is None else f"{quoted(statement.text)} ({line})"

    return listing(origins, cited, most)


def link(program: Program, a: int, b: int, same: bool) -> str:
    return f"{'ML' if same else 'CL'}({program.row_name(a)}, {program.row_name(b)})"


def at_most(counts: Ints) -> str:
    """The greatest of the allowed numbers of clusters."""
    return ("at most " if len(counts) > 1 else "") + counted(int(counts[-1]), "cluster")
