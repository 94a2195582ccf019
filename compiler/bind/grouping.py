"""The two doubts that stop a rule from grouping rows by a column, each with the lines that settle it."""

import numpy as np

from knowclust.compiler.bind.scope import Scope
from knowclust.compiler.tables.computed import ComputedColumn
from knowclust.compiler.tables.keys import Keys
from knowclust.grammar.errors import Diagnostic, Error
from knowclust.grammar.quoting import column_word, quoted
from knowclust.grammar.source import Span
from knowclust.support.arrays import Ints


def refuse_ambiguous_groups(keys: Keys, scope: Scope, span: Span) -> None:
    """`span` is the column or the cell as the user wrote it."""
    if isinstance(keys.column, ComputedColumn):
        return
    context, doubts = scope.context, []
    if keys.column.name not in context.empty_cells:
        context.extent.need(np.r_[keys.perhaps_empty[:2], keys.unlike_labels], context.statement)
        if len(keys.perhaps_empty) >= 2:
            doubts.append(_perhaps_empty(keys, scope, span))
    if len(keys.perhaps_different):
        doubts.append(_perhaps_different(keys, scope, span))
    if doubts:
        raise Error.of(doubts)
    context.warn_of_twins(keys, span)


def _places(keys: Keys, rows: Ints, scope: Scope) -> str:
    return " and ".join(scope.table.place(row, keys.column) for row in rows[:2].tolist())


def _perhaps_empty(keys: Keys, scope: Scope, span: Span) -> Diagnostic:
    rows, name = keys.perhaps_empty, keys.column.name
    column = f"`{name}`" if "`" in span.text else column_word(name)  # A `let` may hide the bare word.
    texts = keys.column.texts(np.sort(keys.examples[np.unique(keys.codes[rows])]))
    listed = ", ".join(dict.fromkeys("-1" if "1" in text else quoted(text) for text in texts))
    words = " and ".join(f"`{text}`" for text in texts)
    return Diagnostic(
        f"{words} may stand for no value, or be a value that rows share: {_places(keys, rows, scope)}",
        span,
        f'add `empty {listed} in {column}` if such cells are empty, or `empty "" in {column}` if only blank ones are',
    )


def _perhaps_different(keys: Keys, scope: Scope, span: Span) -> Diagnostic:
    rows = keys.perhaps_different
    first, second = keys.column.texts(rows)
    exact, loose = (span.line_with({span: f"{name}({span.text})"}) for name in ("exact", "loose"))
    return Diagnostic(
        f"`{first}` and `{second}` may be one value or two: {_places(keys, rows, scope)}",
        span,
        f"write `{exact}` if they differ, or `{loose}` if they are the same",
    )
