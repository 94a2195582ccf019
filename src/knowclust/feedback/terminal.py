"""A person at a terminal as the oracle, or as the teacher."""

from collections.abc import Callable, Sequence
from itertools import count

import numpy as np

from knowclust.compiler.tables.table import Table
from knowclust.feedback.answers import Oracle, Stop
from knowclust.feedback.learners.protocol import Merge, Split, Teacher
from knowclust.grammar.errors import printable
from knowclust.outputs.wording import one_line
from knowclust.solver import Solver
from knowclust.support.arrays import Ints, Sets

_MOST_COLUMNS = 20
_CELL_WIDTH = 40
_MOST_NAMES = 12
_REQUEST_PROMPT = "split C, merge C D, ok, quit: "
_PROMPT = "[s]ame, [d]ifferent, don't know [?], [q]uit: "
_MEANINGS: dict[str, bool | None] = {
    **dict.fromkeys(("s", "same", "y", "yes"), True),
    **dict.fromkeys(("d", "different", "n", "no"), False),
    **dict.fromkeys(("?", "don't know", "dont know", "skip"), None),
}

ReadLine = Callable[[str], str | None]  # As `input`, or giving None at the end.
Write = Callable[[str], object]  # As `print`.


def _read_choice(prompt: str, choices: Callable[[str], bool], read_line: ReadLine, write: Write) -> str:
    """A line, in lower case, that `choices` accepts. Quitting and the end of input raise `Stop`."""
    while (line := read_line(prompt)) is not None:
        if (words := " ".join(line.lower().split())) in ("q", "quit", ":quit"):
            break
        if choices(words):
            return words
        if words:
            write(printable(f"`{line.strip()[:_CELL_WIDTH]}` is not one of the answers"))
    raise Stop


def terminal_oracle(problem: Solver, read_line: ReadLine = input, write: Write = print) -> Oracle:
    """Shows the two rows side by side, and reads an answer."""
    table, numbers = problem.program.table, count(1)

    def oracle(a: int, b: int) -> bool | None:
        write(f"\nQuestion {next(numbers)}: do these belong in the same cluster?")
        write(_side_by_side(table.given, a, b))
        return _MEANINGS[_read_choice(_PROMPT, _MEANINGS.__contains__, read_line, write)]

    return oracle


def terminal_teacher(names: Sequence[object], read_line: ReadLine = input, write: Write = print) -> Teacher:
    """Lists each proposal's clusters by their rows' `names`, and reads a request."""

    def teacher(labels: Ints) -> Split | Merge | None:
        clusters = Sets.grouping(labels, int(labels.max()) + 1)
        for number in range(len(clusters)):
            rows = clusters[number]
            shown = rows[np.linspace(0, len(rows) - 1, min(len(rows), _MOST_NAMES)).round().astype(np.int64)]
            more = f" and {len(rows) - len(shown):,} more" if len(shown) < len(rows) else ""
            listed = ", ".join(one_line(str(names[row]), _CELL_WIDTH) for row in shown.tolist())
            write(f"{number:4}: {listed}{more}")
        known = set(map(str, range(len(clusters))))

        def is_request(words: str) -> bool:
            verb, *named = words.split() or [""]
            return len(named) == len(known.intersection(named)) == {"ok": 0, "split": 1, "merge": 2}.get(verb)

        verb, *named = _read_choice(_REQUEST_PROMPT, is_request, read_line, write).split()
        return None if verb == "ok" else (Split if verb == "split" else Merge)(*map(int, named))

    return teacher


def _side_by_side(table: Table, a: int, b: int) -> str:
    rows, identity = np.array([a, b]), table.id_column
    names = [name for name in table.names if identity is None or name != identity.name]
    shown = [name for name in names[:_MOST_COLUMNS] if name and names.count(name) == 1]
    lines = [["row" if identity is None else identity.name, *table.row_names(rows)]]
    lines += [[name, *table.unchecked_column(name).texts(rows)] for name in shown]
    lines = [[one_line(cell, _CELL_WIDTH) for cell in line] for line in lines]
    widths = [max(len(line[side]) for line in lines) for side in range(3)]
    text = ["  " + "   ".join(map(str.ljust, line, widths)).rstrip() for line in lines]
    return "\n".join(text + [f"  and {len(names) - len(shown):,} more columns"] * (len(names) > len(shown)))
