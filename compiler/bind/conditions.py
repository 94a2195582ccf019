"""Comparisons that pick rows by their cells."""

import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import numpy as np

from knowclust.compiler.bind import rowsets
from knowclust.compiler.bind.arithmetic import FUNCTIONS, OPERATORS, compare_long_numbers, compare_numbers
from knowclust.compiler.bind.atoms import (
    as_cells,
    as_column,
    as_keys,
    as_rows,
    call_of,
    cell_numbers,
    column_name,
    function_call,
    is_row_variable,
)
from knowclust.compiler.bind.grouping import refuse_ambiguous_groups
from knowclust.compiler.bind.rowsets import RowSet, RowTest
from knowclust.compiler.bind.scope import Cells, Scope
from knowclust.compiler.bound import MIRRORED, Family, at_iterations
from knowclust.compiler.tables.cells import LARGEST_EXACT
from knowclust.compiler.tables.columns import Column
from knowclust.compiler.tables.keys import Keys
from knowclust.compiler.tables.table import UNKNOWN, Names
from knowclust.grammar import tree as t
from knowclust.grammar.errors import Error
from knowclust.grammar.source import Span
from knowclust.support.arrays import Bools, Floats, Ints

ConstantBinder = Callable[[t.Expression, Scope], Floats]  # Binds a number that does not depend on the row.
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d+)?)?)?")
CODE = re.compile(r"0\d|\d{16}")  # A number such as 007 is compared as it is written.


def comparison(
    left: t.Expression, operator: str, right: t.Expression, scope: Scope, constant: ConstantBinder
) -> RowSet:
    if not _mentions_column(left, scope) and _mentions_column(right, scope) and not _is_word(left, scope):
        left, operator, right = right, MIRRORED[operator], left
    if _is_word(left, scope) or _is_marked_column(left, scope) or isinstance(scope.follow(left)[0], t.Quoted):
        keys = as_keys(left, scope)
        if not (
            _is_marked_column(right, scope) or (keys.column.is_numeric and _mentions_column(right, scope))
        ):
            return _against_value(keys, operator, right, scope, constant)
        if column_name(right, scope) is not None:
            other = as_keys(right, scope)
            is_exact = "exact" in (keys.matching, other.matching) or (keys.are_long and other.are_long)
            if (is_exact and operator in ("=", "!=")) or not keys.column.is_numeric:
                return _between_columns(keys, operator, other, scope.follow(right)[0].span, scope)
            if keys.are_long and other.are_long:
                ours, theirs = ((each.column.numbers, each.remainders) for each in (keys, other))
                return Family.one(np.flatnonzero(compare_long_numbers(ours, operator, theirs)))
    elif not _mentions_column(left, scope):
        span = scope.follow(left)[0].span
        raise Error(f"expected a column on the left of `{operator}`, not `{span.text}`", span)
    (first, first_varies), (second, second_varies) = (
        _per_row(side, scope, constant) for side in (left, right)
    )
    return rowsets.where(
        lambda iterations, rows: compare_numbers(first(iterations, rows), operator, second(iterations, rows)),
        first_varies or second_varies,
        scope.table.n,
    )


def _is_word(expression: t.Expression, scope: Scope) -> bool:
    written, home = scope.follow(expression)
    return isinstance(written, t.Word) and home.find(written) is None


def _is_marked_column(expression: t.Expression, scope: Scope) -> bool:
    """By backticks, `exact` or `loose`, so that it cannot be a value."""
    written = scope.follow(expression)[0]
    if call_of(written, "exact", "loose"):
        return column_name(expression, scope) is not None
    return isinstance(written, t.Backticked)


def _mentions_column(expression: t.Expression, scope: Scope) -> bool:
    if _is_marked_column(expression, scope):
        return True
    written, home = scope.follow(expression)
    match written:
        case t.Word(text=text):
            return home.find(written) is None and scope.table.has_column(text)
        case t.Minus(operand=operand):
            return _mentions_column(operand, home)
        case t.Arithmetic(operands=parts) | t.Call(arguments=parts):
            is_arithmetic = isinstance(written, t.Arithmetic) or call_of(written, *FUNCTIONS) is not None
            return is_arithmetic and any(_mentions_column(part, home) for part in parts)
    return False


def _per_row(
    expression: t.Expression, scope: Scope, constant: ConstantBinder
) -> tuple[Callable[[Ints, Ints], Any], bool]:
    """Arithmetic over columns as a function of (iteration, row), and whether it depends on the iteration."""
    if not _mentions_column(expression, scope):
        values = constant(expression, scope)
        return (lambda iterations, rows: at_iterations(values, iterations)), len(values) != 1
    written, home = scope.follow(expression)
    if column_name(written, home) is not None:
        numbers = scope.table.numbers(as_column(written, home), written.span)
        return (lambda iterations, rows: numbers[rows]), False
    steps: list[Callable[..., Any]]
    parts: tuple[t.Expression, ...]
    match written:
        case t.Minus(operand=operand):
            parts, steps = (operand,), [np.negative]
        case t.Arithmetic(operands=parts, operators=operators):
            steps = [OPERATORS[operator] for operator in operators]
        case t.Call():
            function, parts = function_call(written)
            steps = [function]
    bound = [_per_row(part, home, constant) for part in parts]
    home_iterations = scope.iterations_of(home)

    def evaluate(iterations: Ints, rows: Ints) -> Any:
        value, *others = (
            part(iterations if home_iterations is None or not varies else home_iterations[iterations], rows)
            for part, varies in bound
        )
        with np.errstate(all="ignore"):
            for step, other in zip(steps, others, strict=False):
                value = step(value, other)
        return value if others else steps[0](value)

    return evaluate, any(varies for _, varies in bound)


def _against_value(
    keys: Keys, operator: str, value: t.Expression, scope: Scope, constant: ConstantBinder
) -> RowSet:
    if operator == "=":
        keys = _matched_with(keys, value, scope)
        wanted = _value_codes(keys, value, scope, constant)
        if len(wanted) != 1:
            return rowsets.chosen_groups(keys.groups, wanted)
        return Family.one(np.flatnonzero((keys.codes == wanted[0]) & (wanted[0] != UNKNOWN)))
    return rowsets.where(*cell_test(keys, operator, value, scope, constant), scope.table.n)


def cell_test(
    keys: Keys, operator: str, value: t.Expression, scope: Scope, constant: ConstantBinder
) -> tuple[RowTest, bool]:
    """A column against a value, and whether that depends on the iteration. An empty cell meets no comparison."""
    if operator not in ("=", "!="):
        numbers, bounds = _ordered(keys.column, value, scope, constant)
        remainders = _remainders(value, scope) if keys.are_long else None

        def compares(iterations: Ints, rows: Ints) -> Bools:
            bound = at_iterations(bounds, iterations)
            if remainders is None:
                return compare_numbers(numbers[rows], operator, bound)
            cells = numbers[rows], keys.remainders[rows]
            return compare_long_numbers(cells, operator, (bound, at_iterations(remainders, iterations)))

        return compares, len(bounds) != 1
    keys, cells = _matched_with(keys, value, scope), as_cells(value, scope)
    wanted = _value_codes(keys, value, scope, constant)
    is_given = np.ones(1, np.bool_) if cells is None else cells.codes != UNKNOWN

    def matches(iterations: Ints, rows: Ints) -> Bools:
        codes = keys.codes[rows]
        is_equal = codes == at_iterations(wanted, iterations)
        return (is_equal == (operator == "=")) & (codes != UNKNOWN) & at_iterations(is_given, iterations)

    return matches, len(wanted) != 1


def _matched_with(keys: Keys, value: t.Expression, scope: Scope) -> Keys:
    """`exact` or `loose` on either side of `=` speaks for both."""
    cells = as_cells(value, scope)
    if cells is None or keys.matching != "default":
        return keys
    return scope.context.keys(keys.column, cells.keys.matching)


def _between_columns(keys: Keys, operator: str, other: Keys, span: Span, scope: Scope) -> RowSet:
    if operator not in ("=", "!="):
        raise Error(f"two columns of text can be compared only by `=` and `!=`, not `{operator}`", span)
    keys = scope.context.keys(keys.column, other.matching) if keys.matching == "default" else keys
    others = _codes_in(keys, Cells(other, np.arange(scope.table.n)))
    filled = (keys.codes >= 0) & ~other.column.empty
    return Family.one(np.flatnonzero(((keys.codes == others) == (operator == "=")) & filled))


def _ordered(
    column: Column, value: t.Expression, scope: Scope, constant: ConstantBinder
) -> tuple[Floats, Floats]:
    """A column and the value that it is compared with by `<` or `>`, both as numbers. Dates count as times."""
    written, cells = scope.follow(value)[0], as_cells(value, scope)
    if isinstance(written, t.Quoted) and _ISO_DATE.fullmatch(written.text.strip()):
        return scope.table.times(column, written.span), _as_times([written.text.strip()], written)
    if cells is not None and not column.is_numeric and column.holds_dates:
        times, others = (scope.table.times(each, written.span) for each in (column, cells.column))
        return times, np.r_[others, np.nan][cells.rows]
    if not column.is_numeric and (isinstance(written, t.Arithmetic) or column.holds_dates):
        raise _arithmetic_on_text(column, written)
    numbers = scope.table.numbers(column, written.span)
    return numbers, constant(value, scope) if cells is None else cell_numbers(cells, scope, written.span)


def _remainders(value: t.Expression, scope: Scope) -> Floats:
    """What a value has beyond its float. NaN for the result of arithmetic, which is done in floats."""
    if (cells := as_cells(value, scope)) is not None and cells.keys.are_long:
        return np.r_[cells.keys.remainders, np.nan][cells.rows]
    written, home = scope.follow(value)
    if isinstance(written, t.Minus):
        return -scope.broadcast(_remainders(written.operand, home), home)
    if isinstance(written, t.Number):
        if placeholder := scope.context.placeholders.get(written):
            placeholder.scope.unbatch(np.abs(placeholder.values) >= LARGEST_EXACT)
        elif abs(written.value) >= LARGEST_EXACT and not written.text.endswith("%"):
            return np.array([float(Decimal(written.text) - Decimal(written.value))])
    return np.full(1, np.nan)


def _arithmetic_on_text(column: Column, written: t.Expression) -> Error:
    help = 'text and dates go in quotes, as in "2024-01-05"'
    return Error(f"column `{column.name}` holds text or dates, and this is arithmetic", written.span, help)


def _as_times(texts: list[str], written: t.Expression) -> Floats:
    try:
        return np.array(texts, "datetime64[us]").astype(np.float64)
    except ValueError as error:
        raise Error(f"not a date: {error}", written.span) from None


def _codes_in(keys: Keys, cells: Cells) -> Ints:
    """The codes that cells have as values of `keys`, which may be another column's."""
    if cells.column is keys.column:
        return Cells(keys, cells.rows).codes
    if keys.matching == "exact":  # Cells that their own column takes for one value may differ here.
        cells = Cells(Keys(cells.column, "exact"), cells.rows)
    return np.array([*(_code_of_text(keys, text) for text in cells.keys.texts), UNKNOWN])[cells.codes]


def _code_of_text(keys: Keys, text: str) -> int:
    code = keys.code_of(text)
    if code == UNKNOWN and keys.takes_numbers and re.fullmatch(r"\s*-?\d+(\.\d+)?\s*", text):
        code = int(_codes_of_numbers(keys, np.array([float(text)]))[0])
        # Long whole numbers may differ and yet be the same float.
        if code != UNKNOWN and keys.are_long and re.fullmatch(r"-?\d+", cell := keys.texts[code]):
            return code if Decimal(cell) == Decimal(text) else UNKNOWN
    return code


def _codes_of_numbers(keys: Keys, numbers: Floats) -> Ints:
    assert isinstance(keys.column.numbers, np.ndarray)
    values = np.r_[keys.column.numbers[keys.examples], np.nan]
    order = np.argsort(values)
    after = np.minimum(np.searchsorted(values[order], numbers), len(order) - 1)
    codes = np.full(len(numbers), UNKNOWN)
    for near in (order[after - 1], order[after]):
        codes = np.where(compare_numbers(values[near], "=", numbers), near, codes)
    return codes


def _value_codes(keys: Keys, value: t.Expression, scope: Scope, constant: ConstantBinder) -> Ints:
    """For each iteration, the code of a value; UNKNOWN where no cell holds it."""
    if not keys.column.is_numeric:
        _refuse_let_that_is_a_value(keys, value, scope)
    written = scope.follow(value)[0]
    if (cells := as_cells(value, scope)) is not None:
        if cells.column is keys.column and scope.in_loop and isinstance(written, t.Cell):
            refuse_ambiguous_groups(keys, scope, written.span)  # As in `for p in rows { Together(g = p.g) }`.
        return _codes_in(keys, cells)
    if is_row_variable(value, scope):
        names = scope.table.row_names(as_rows(value, scope))
        if scope.context.misleading_ids and keys.column is not scope.table.column("id"):
            scope.context.refuse_ids_as_positions(keys.texts)
        return np.array([_code_of_text(keys, name) for name in names], np.int64)
    if placeholder := scope.context.placeholders.get(written):
        if isinstance(written, t.Number) and keys.takes_numbers:
            placeholder.scope.unbatch([bool(CODE.match(word)) for word in placeholder.words])
            return _codes_of_numbers(keys, constant(value, scope))
        codes = np.array([_code_of_text(keys, text) for text in placeholder.texts])
        placeholder.scope.unbatch(codes == UNKNOWN)
        scope.context.warn_of_twins(keys, written.span)
        return scope.broadcast(codes, placeholder.scope)
    if isinstance(written, t.Word | t.Quoted) or (
        isinstance(written, t.Number) and (not keys.takes_numbers or CODE.match(written.text))
    ):
        return np.array([_code_of_literal(keys, written, scope)])
    if not keys.takes_numbers:
        raise _arithmetic_on_text(keys.column, written)
    return _codes_of_numbers(keys, constant(value, scope))


def _refuse_let_that_is_a_value(keys: Keys, value: t.Expression, scope: Scope) -> None:
    for word in scope.top_level_names(value):
        if placeholder := scope.context.placeholders.get(word):
            placeholder.scope.unbatch([keys.code_of(name) != UNKNOWN for name in placeholder.words])
        if keys.code_of(word.text) != UNKNOWN:
            message = f"`{word.text}` could be the `let` name or a value of `{keys.column.name}`"
            raise Error(message, word.span, f'rename the `let`, or write "{word.text}" for the value')


def _code_of_literal(keys: Keys, written: t.Literal, scope: Scope) -> int:
    column, text, whole = keys.column, written.text, scope.table.whole
    code = _code_of_text(keys, text)
    if code == UNKNOWN and isinstance(written, t.Quoted) and _ISO_DATE.fullmatch(text) and column.holds_dates:
        same = scope.table.times(column, written.span) == _as_times([text], written)
        code = int(keys.codes[same.argmax()]) if same.any() else UNKNOWN
    # A value that only dropped rows hold is no typo.
    if code == UNKNOWN and not (
        whole and scope.context.keys(whole.column(column.name), keys.matching).code_of(text) != UNKNOWN
    ):
        message = f"no cell of `{column.name}` holds `{text}`"
        values = (
            f"its values include {', '.join(keys.texts[:8])}" if keys.texts else "all its cells are empty"
        )
        hint = Names(keys.texts).hint(text) or values
        if isinstance(written, t.Word):
            raise Error(message, written.span, hint)
        scope.context.warn(message, written.span, hint)
    scope.context.warn_of_twins(keys, written.span)
    return code
