"""The smallest things that an expression can be: a column, a row, a cell."""

from collections.abc import Callable
from typing import Any

import numpy as np

from knowclust.compiler.bind.arithmetic import FUNCTIONS
from knowclust.compiler.bind.scope import Cells, Rows, Scope
from knowclust.compiler.bound import Family
from knowclust.compiler.tables.columns import Column
from knowclust.compiler.tables.keys import Keys, Matching
from knowclust.compiler.tables.table import UNKNOWN
from knowclust.grammar import tree as t
from knowclust.grammar.errors import Error
from knowclust.grammar.source import Span
from knowclust.support.arrays import Floats, Ints, distinct


def call_of(expression: t.Expression, *names: str) -> t.Call | None:
    """The expression, if it calls one of these built-in functions."""
    return expression if isinstance(expression, t.Call) and expression.name.text.lower() in names else None


def built_in_name(expression: t.Expression, scope: Scope) -> str | None:
    """In lower case: the function that is called, or a bare word that no name of the user's hides."""
    written, home = scope.follow(expression)
    if isinstance(written, t.Word) and home.find(written) is None:
        return written.text.lower()
    return written.name.text.lower() if isinstance(written, t.Call) else None


def arguments_of(call: t.Call, usage: str, least: int, most: int | None = None) -> tuple[t.Expression, ...]:
    if not least <= len(call.arguments) <= (most or least):
        raise Error(
            f"`{call.name.text}` is given {len(call.arguments)} arguments", call.span, f"write `{usage}`"
        )
    return call.arguments


def function_call(call: t.Call) -> tuple[Callable[..., Any], tuple[t.Expression, ...]]:
    """Of a call to one of `FUNCTIONS`: the function, and its arguments."""
    function, arity = FUNCTIONS[name := call.name.text.lower()]
    return function, arguments_of(call, f"{name}({', '.join('xy'[:arity])})", arity)


def unwrapped(expression: t.Expression, scope: Scope) -> tuple[t.Expression, Scope, Matching]:
    """What stands inside `exact( )` or `loose( )`, its scope, and how it is matched. The outermost call decides."""
    written, home = scope.follow(expression)
    if (call := call_of(written, "exact", "loose")) is None:
        return expression, scope, "default"
    (argument,) = arguments_of(call, f"{call.name.text}(COLUMN)", 1)
    inner, inner_scope, _ = unwrapped(argument, home)
    return inner, inner_scope, "exact" if call_of(call, "exact") else "loose"


def column_name(expression: t.Expression, scope: Scope) -> str | None:
    expression, scope, _ = unwrapped(expression, scope)
    written, home = scope.follow(expression)
    is_free_word = isinstance(written, t.Word | t.Number) and home.find(written) is None
    return written.text if is_free_word or isinstance(written, t.Backticked) else None  # type: ignore[attr-defined]


def as_column(expression: t.Expression, scope: Scope) -> Column:
    expression, scope, _ = unwrapped(expression, scope)
    name, (written, _) = column_name(expression, scope), scope.follow(expression)
    is_hidden = isinstance(expression, t.Word) and scope.table.has_column(expression.text)
    if name is None or (is_hidden and isinstance(written, t.Number) and not scope.table.has_column(name)):
        quoted = isinstance(written, t.Quoted)
        help = "quotes make text; a column with spaces in its name goes in `backticks`" if quoted else None
        if is_hidden:
            help = f"`{expression.span.text}` is also a name in this program: put the column in backticks"
        raise Error(f"expected a column, not `{written.span.text}`", written.span, help)
    column = scope.table.column(name, written.span)
    scope.context.named_columns.add(column.name)
    return column


def as_keys(expression: t.Expression, scope: Scope) -> Keys:
    """A column whose cells are compared with values."""
    return scope.context.keys(as_column(expression, scope), unwrapped(expression, scope)[2])


def filled_numbers(expression: t.Expression, scope: Scope, rows: Family | None = None) -> Floats:
    """A column that must have a number in each of `rows` (None for all)."""
    column, span = as_column(expression, scope), scope.follow(expression)[0].span
    numbers = scope.table.numbers(column, span)
    gaps = np.flatnonzero(np.isnan(numbers))
    if len(gaps) and rows is not None:
        gaps = np.intersect1d(gaps, rows.sets.take(distinct(rows.of_iteration)).members)
    if len(gaps):
        raise Error(
            f"empty cell: {scope.table.place(int(gaps[0]), column)}", span, "this rule needs a number there"
        )
    return numbers


def as_cells(expression: t.Expression, scope: Scope) -> Cells | None:
    """The cell for each iteration, if the expression is `p.COLUMN` or the variable of a loop over values."""
    inner, home, matching = unwrapped(expression, scope)
    written, home = home.follow(inner)
    if isinstance(written, t.Cell):
        keys, rows = as_keys(written.column, home), scope.broadcast(as_rows(written.row, home), home)
    elif (found := home.find(written)) and isinstance(found[0], Cells):
        keys, rows = found[0].keys, scope.broadcast(found[0].rows, found[1])
    else:
        return None
    return Cells(keys if matching == "default" else scope.context.keys(keys.column, matching), rows)


def cell_numbers(cells: Cells, scope: Scope, span: Span) -> Floats:
    return np.where(cells.rows == UNKNOWN, np.nan, scope.table.numbers(cells.column, span)[cells.rows])


def is_row(expression: t.Expression, scope: Scope) -> bool:
    """Whether the expression can only be one row (or none), rather than a set."""
    written, home = scope.follow(expression)
    if found := home.find(written):
        return isinstance(found[0], Rows | Cells)
    if isinstance(written, t.Word):
        return written.text.lower() != "rows"
    return isinstance(written, t.Number | t.Quoted | t.Cell)


def is_row_variable(expression: t.Expression, scope: Scope) -> bool:
    written, home = scope.follow(expression)
    found = home.find(written)
    return found is not None and isinstance(found[0], Rows)


def refuse_let_that_is_an_id(expression: t.Expression, scope: Scope) -> None:
    for word in scope.top_level_names(expression):
        if scope.table.has_id(word.text):
            raise Error(
                f"`{word.text}` could be the `let` name or the row with that id",
                word.span,
                f'rename the `let`, or write "{word.text}" for the row',
            )


def as_rows(expression: t.Expression, scope: Scope) -> Ints:
    """The row for each iteration; UNKNOWN where an empty cell names none."""
    refuse_let_that_is_an_id(expression, scope)
    written, home = scope.follow(expression)
    if (cells := as_cells(expression, scope)) is not None:
        return _rows_named_by(cells, scope, written.span)
    if found := home.find(written):
        if isinstance(found[0], Rows):
            return scope.broadcast(found[0].rows, found[1])
    elif placeholder := scope.context.placeholders.get(written):
        rows = scope.context.find_rows(placeholder.texts, written.span)
        return scope.broadcast(rows, placeholder.scope)
    elif is_row(written, home) and isinstance(written, t.Literal):
        return scope.context.find_rows([written.text], written.span)
    help = quotes_hint(written) or "for sets of rows, use Together, Apart or FeaturesApart"
    raise Error(f"expected one row, not `{written.span.text}`", written.span, help)


def quotes_hint(written: t.Expression) -> str | None:
    has_signs = isinstance(written, t.Arithmetic | t.Minus)
    return f'an id with signs in it goes in quotes: "{written.span.text}"' if has_signs else None


def _rows_named_by(cells: Cells, scope: Scope, span: Span) -> Ints:
    holders = distinct(cells.rows[cells.rows != UNKNOWN])
    holders = holders[~cells.column.empty[holders]]

    def source(at: int) -> str:
        return f", named in {scope.table.place(int(holders[at]), cells.column)}"

    # The last entry serves rows that are UNKNOWN.
    named = np.full(int(cells.rows.max(initial=0)) + 2, UNKNOWN)
    named[holders] = scope.context.find_rows(cells.column.texts(holders), span, source)
    return named[cells.rows]
