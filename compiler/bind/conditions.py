"""Comparisons that pick rows by their cells."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from knowclust.compiler.bind import rowsets
from knowclust.compiler.bind.arithmetic import FUNCTIONS, MIRRORED, OPERATORS, compare_numbers
from knowclust.compiler.bind.atoms import (
    arguments_of,
    as_cells,
    as_column,
    as_rows,
    call_of,
    cell_codes,
    cell_numbers,
    column_name,
    is_row_variable,
)
from knowclust.compiler.bind.rowsets import RowSet
from knowclust.compiler.bind.scope import Cells, Scope
from knowclust.compiler.bound import at_turns, compare
from knowclust.compiler.tables.columns import Column, fold
from knowclust.compiler.tables.table import UNKNOWN, Names
from knowclust.grammar import tree as t
from knowclust.grammar.errors import Error
from knowclust.support.arrays import Floats, Ints

Constant = Callable[[t.Expression, Scope], Floats]  # Binds a number that does not depend on the row.
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d+)?)?)?")
_CODE = re.compile(r"0\d|\d{16}")  # A number such as 007 is compared as it is written.


def comparison(
    left: t.Expression, operator: str, right: t.Expression, scope: Scope, constant: Constant
) -> RowSet:
    if not _mentions_column(left, scope) and _mentions_column(right, scope) and not _is_word(left, scope):
        left, operator, right = right, MIRRORED[operator], left
    if _is_word(left, scope) or isinstance(scope.follow(left)[0], t.Backticked | t.Quoted):
        column = as_column(left, scope)
        written = scope.follow(right)[0]
        against_column = isinstance(written, t.Backticked) or (
            column.is_numeric and _mentions_column(right, scope)
        )
        if isinstance(written, t.Backticked) and not column.is_numeric:
            other = as_column(right, scope)
            return _by_code(
                column, operator, codes_in(column, Cells(other, np.arange(scope.table.n))), written, scope
            )
        if not against_column:
            return _against_value(column, operator, right, scope, constant)
    elif not _mentions_column(left, scope):
        span = scope.follow(left)[0].span
        raise Error(f"expected a column on the left of `{operator}`, not `{span.text}`", span)
    (first, first_varies), (second, second_varies) = (
        _per_row(side, scope, constant) for side in (left, right)
    )
    return rowsets.where(
        lambda turns, rows: compare_numbers(first(turns, rows), operator, second(turns, rows)),
        first_varies or second_varies,
        scope.table.n,
    )


def _is_word(expression: t.Expression, scope: Scope) -> bool:
    written, home = scope.follow(expression)
    return isinstance(written, t.Word) and home.find(written) is None


def _mentions_column(expression: t.Expression, scope: Scope) -> bool:
    written, home = scope.follow(expression)
    match written:
        case t.Backticked():
            return True
        case t.Word(text=text):
            return home.find(written) is None and scope.table.has_column(text)
        case t.Minus(operand=operand):
            return _mentions_column(operand, home)
        case t.Arithmetic(operands=parts):
            return any(_mentions_column(part, home) for part in parts)
        case t.Call(arguments=parts) if call_of(written, *FUNCTIONS):
            return any(_mentions_column(part, home) for part in parts)
    return False


def _per_row(
    expression: t.Expression, scope: Scope, constant: Constant
) -> tuple[Callable[[Ints, Ints], Any], bool]:
    """Arithmetic over columns as a function of (turn, row), and whether it depends on the turn."""
    if not _mentions_column(expression, scope):
        values = constant(expression, scope)
        return (lambda turns, rows: at_turns(values, turns)), len(values) != 1
    written, home = scope.follow(expression)
    if column_name(written, home) is not None:
        numbers = scope.table.numbers(as_column(written, home), written.span)
        return (lambda turns, rows: numbers[rows]), False
    steps: list[Callable[..., Any]]
    parts: tuple[t.Expression, ...]
    match written:
        case t.Minus(operand=operand):
            parts, steps = (operand,), [np.negative]
        case t.Arithmetic(operands=parts, operators=operators):
            steps = [OPERATORS[operator] for operator in operators]
        case t.Call(name=name):
            function, arity = FUNCTIONS[name.text.lower()]
            parts, steps = arguments_of(written, f"{name.text}({', '.join('xy'[:arity])})", arity), [function]
    bound = [_per_row(part, home, constant) for part in parts]
    home_turns = scope.turns_of(home)

    def evaluate(turns: Ints, rows: Ints) -> Any:
        value, *others = (
            part(turns if home_turns is None or not varies else home_turns[turns], rows)
            for part, varies in bound
        )
        with np.errstate(all="ignore"):
            for step, other in zip(steps, others, strict=False):
                value = step(value, other)
        return value if others else steps[0](value)

    return evaluate, any(varies for _, varies in bound)


def _against_value(
    column: Column, operator: str, value: t.Expression, scope: Scope, constant: Constant
) -> RowSet:
    n = scope.table.n
    if operator in ("=", "!="):
        wanted = value_codes(column, value, scope, constant)
        if operator == "=":
            return (
                rowsets.chosen_groups(column.groups, wanted)
                if len(wanted) != 1
                else rowsets.where(
                    lambda turns, rows: (column.codes == wanted[0]) & (wanted[0] != UNKNOWN), False, n
                )
            )
        # An empty cell meets no comparison, on either side.
        cells = as_cells(value, scope)
        given = np.ones(1, np.bool_) if cells is None else cell_codes(cells) != UNKNOWN
        codes = column.codes
        return rowsets.where(
            lambda turns, rows: (
                (codes[rows] != at_turns(wanted, turns)) & (codes[rows] >= 0) & at_turns(given, turns)
            ),
            len(wanted) != 1,
            n,
        )
    cells_of_column, bounds = ordered(column, value, scope, constant)
    return rowsets.where(
        lambda turns, rows: compare_numbers(cells_of_column[rows], operator, at_turns(bounds, turns)),
        len(bounds) != 1,
        n,
    )


def _by_code(column: Column, operator: str, others: Ints, written: t.Expression, scope: Scope) -> RowSet:
    if operator not in ("=", "!="):
        raise Error(
            f"two columns of text can be compared only by `=` and `!=`, not `{operator}`", written.span
        )
    filled = (column.codes >= 0) & ~as_column(written, scope).empty
    return rowsets.where(
        lambda turns, rows: compare(column.codes, operator, others, 0) & filled, False, scope.table.n
    )


def ordered(column: Column, value: t.Expression, scope: Scope, constant: Constant) -> tuple[Floats, Floats]:
    """A column and the value that it is compared with by `<` or `>`, both as numbers. Dates count as times."""
    written, cells = scope.follow(value)[0], as_cells(value, scope)
    if isinstance(written, t.Quoted) and _ISO_DATE.fullmatch(written.text.strip()):
        return _times(column, scope, written), _as_times([written.text.strip()], written)
    if cells is not None and not column.is_numeric and _holds_dates(column):
        return _times(column, scope, written), np.r_[_times(cells.column, scope, written), np.nan][cells.rows]
    if not column.is_numeric and (isinstance(written, t.Arithmetic) or _holds_dates(column)):
        raise _arithmetic_on_text(column, written)
    numbers = scope.table.numbers(column, written.span)
    return numbers, constant(value, scope) if cells is None else cell_numbers(cells, scope, written.span)


def _arithmetic_on_text(column: Column, written: t.Expression) -> Error:
    help = 'text and dates go in quotes, as in "2024-01-05"'
    return Error(f"column `{column.name}` holds text or dates, and this is arithmetic", written.span, help)


def _holds_dates(column: Column) -> bool:
    return any(_ISO_DATE.fullmatch(text) for text in column.texts(column.examples[:1]))


def _times(column: Column, scope: Scope, written: t.Expression) -> Floats:
    texts = column.texts(column.examples)
    for text, row in zip(texts, column.examples, strict=True):
        if not _ISO_DATE.fullmatch(text):
            raise Error(
                f"`{text}` is not a date like 2024-01-05: {scope.table.place(int(row), column)}", written.span
            )
    return np.r_[_as_times(texts, written), np.nan][column.codes]


def _as_times(texts: list[str], written: t.Expression) -> Floats:
    try:
        return np.array(texts, "datetime64[us]").astype(np.float64)
    except ValueError as error:
        raise Error(f"not a date: {error}", written.span) from None


def codes_in(column: Column, cells: Cells) -> Ints:
    """The codes that another column's cells have as values of `column`."""
    if cells.column is column:
        return cell_codes(cells)
    texts = cells.column.texts(cells.column.examples)
    return np.array([*(_code_of_text(column, text) for text in texts), UNKNOWN])[cell_codes(cells)]


def _code_of_text(column: Column, text: str) -> int:
    code = column.code_of.get(fold(text), UNKNOWN)
    if code == UNKNOWN and column.is_numeric and re.fullmatch(r"\s*-?\d+(\.\d+)?\s*", text):
        return int(_codes_of_numbers(column, np.array([float(text)]))[0])
    return code


def _codes_of_numbers(column: Column, numbers: Floats) -> Ints:
    assert isinstance(column.numbers, np.ndarray)
    values = np.r_[column.numbers[column.examples], np.nan]
    order = np.argsort(values)
    after = np.minimum(np.searchsorted(values[order], numbers), len(order) - 1)
    codes = np.full(len(numbers), UNKNOWN)
    for near in (order[after - 1], order[after]):
        codes = np.where(compare_numbers(values[near], "=", numbers), near, codes)
    return codes


def value_codes(column: Column, value: t.Expression, scope: Scope, constant: Constant) -> Ints:
    """For each turn, the code in `column` of a value; UNKNOWN where no cell holds it."""
    for word in scope.top_level_names(value):
        if not column.is_numeric and (slot := scope.context.slots.get(word)):
            slot.scope.sets_aside([name.lower() in column.code_of for name in slot.words])
        if not column.is_numeric and word.text.lower() in column.code_of:
            help = f'rename the `let`, or write "{word.text}" for the value'
            raise Error(
                f"`{word.text}` could be the `let` name or a value of `{column.name}`", word.span, help
            )
    if (cells := as_cells(value, scope)) is not None:
        return codes_in(column, cells)
    if is_row_variable(value, scope):
        names = scope.table.row_names(as_rows(value, scope))
        return np.array([_code_of_text(column, name) for name in names], np.int64)
    written = scope.follow(value)[0]
    if slot := scope.context.slots.get(written):
        if isinstance(written, t.Number) and column.is_numeric:
            slot.scope.sets_aside([bool(_CODE.match(word)) for word in slot.words])
            return _codes_of_numbers(column, constant(value, scope))
        codes = np.array([_code_of_text(column, text) for text in slot.texts])
        slot.scope.sets_aside(codes == UNKNOWN)
        scope.context.warn_of_twins(column, written.span)
        return scope.bring(codes, slot.scope)
    if isinstance(written, t.Word | t.Quoted) or (
        isinstance(written, t.Number) and (not column.is_numeric or _CODE.match(written.text))
    ):
        code = _code_of_text(column, written.text)
        if (
            code == UNKNOWN
            and isinstance(written, t.Quoted)
            and _ISO_DATE.fullmatch(written.text)
            and _holds_dates(column)
        ):
            same = _times(column, scope, written) == _as_times([written.text], written)
            code = int(column.codes[same.argmax()]) if same.any() else UNKNOWN
        whole = scope.table.whole  # A value that only dropped rows hold is no typo.
        if code == UNKNOWN and not (whole and fold(written.text) in whole.column(column.name).code_of):
            message = f"no cell of `{column.name}` holds `{written.text}`"
            values = column.texts(column.examples)
            hint = Names(values).hint(written.text) or f"its values include {', '.join(values[:8])}"
            if isinstance(written, t.Word):
                raise Error(message, written.span, hint)
            scope.context.warn(message, written.span, hint)
        scope.context.warn_of_twins(column, written.span)
        return np.array([code])
    if not column.is_numeric:
        raise _arithmetic_on_text(column, written)
    return _codes_of_numbers(column, constant(value, scope))
