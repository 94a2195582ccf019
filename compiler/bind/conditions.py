"""Comparisons that pick rows by their cells."""

import re
from decimal import Decimal

import numpy as np

from knowclust.compiler.bind import rowsets
from knowclust.compiler.bind.arithmetic import compare_long_numbers, compare_numbers
from knowclust.compiler.bind.atoms import (
    as_cells,
    as_computation,
    as_keys,
    as_rows,
    cell_numbers,
    column_name,
    is_computed,
    is_marked_column,
    is_row_variable,
    mentions_column,
)
from knowclust.compiler.bind.grouping import refuse_ambiguous_groups
from knowclust.compiler.bind.rowsets import RowSet, RowTest
from knowclust.compiler.bind.scope import Cells, Scope
from knowclust.compiler.bound import MIRRORED, Family, at_iterations
from knowclust.compiler.tables.cells import LARGEST_EXACT
from knowclust.compiler.tables.columns import Column
from knowclust.compiler.tables.computed import DOMAINS, ComputedColumn
from knowclust.compiler.tables.dimensions import DATE, ISO_DATE, NUMBER, Dimension, require, time_in_program
from knowclust.compiler.tables.keys import Keys
from knowclust.compiler.tables.table import UNKNOWN, Names
from knowclust.grammar import tree as t
from knowclust.grammar.errors import Error
from knowclust.grammar.source import Span
from knowclust.support.arrays import Bools, Floats, Ints

CODE = re.compile(r"0\d|\d{16}")  # A number such as 007 is compared as it is written.


def comparison(left: t.Expression, operator: str, right: t.Expression, scope: Scope) -> RowSet:
    if not mentions_column(left, scope) and mentions_column(right, scope) and not _is_word(left, scope):
        left, operator, right = right, MIRRORED[operator], left
    if _is_word(left, scope) or is_marked_column(left, scope) or isinstance(scope.follow(left)[0], t.Quoted):
        keys = as_keys(left, scope)
        if _are_times(keys.column, operator, right, scope):
            return _computed(left, operator, right, scope)
        if not (is_marked_column(right, scope) or (mentions_column(right, scope) and keys.column.is_numeric)):
            return _against_value(keys, operator, right, scope)
        if column_name(right, scope) is not None:
            other = as_keys(right, scope)
            is_exact = "exact" in (keys.matching, other.matching) or (keys.are_long and other.are_long)
            if (is_exact and operator in ("=", "!=")) or not keys.column.is_numeric:
                return _between_columns(keys, operator, other, scope.follow(right)[0].span, scope)
            if keys.are_long and other.are_long:
                ours, theirs = ((each.column.numbers, each.remainders) for each in (keys, other))
                return Family.one(np.flatnonzero(compare_long_numbers(ours, operator, theirs)))
    elif is_computed(left, scope) and (cells := as_cells(right, scope)) and _is_grouping(cells, operator):
        return _against_value(as_keys(left, scope), operator, right, scope)
    elif not mentions_column(left, scope):
        span = scope.follow(left)[0].span
        raise Error(f"expected a column on the left of `{operator}`, not `{span.text}`", span)
    return _computed(left, operator, right, scope)


def _is_word(expression: t.Expression, scope: Scope) -> bool:
    written, home = scope.follow(expression)
    return isinstance(written, t.Word) and home.find(written) is None


def _are_times(column: Column, operator: str, other: t.Expression, scope: Scope) -> bool:
    """Whether a column of dates or times is compared with another, and not by their texts."""
    if not mentions_column(other, scope) or column.dimension is NUMBER:
        return False
    if is_marked_column(other, scope):
        return operator not in ("=", "!=")
    return not _is_word(other, scope) or as_keys(other, scope).column.dimension is not NUMBER


def _is_grouping(cells: Cells, operator: str) -> bool:
    """As in `for v in values(floor(age / 10))`, where each value's rows are looked up, and not tested for."""
    return operator == "=" and isinstance(cells.column, ComputedColumn)


def _computed(left: t.Expression, operator: str, right: t.Expression, scope: Scope) -> RowSet:
    """Arithmetic on either side. A division by zero gives an infinity, which is compared like any number."""
    table, sides = scope.table, [(as_computation(side, scope), side) for side in (left, right)]
    (first, _), (second, _) = sides
    require(first.dimension, second.dimension, scope.follow(right)[0].span)
    columns = [computation.cells(table, scope.follow(side)[0].span) for computation, side in sides]

    def holds(iterations: Ints, rows: Ints) -> Bools:
        results = []
        for (computation, side), cells in zip(sides, columns, strict=True):
            here = computation.with_arrays(lambda values: at_iterations(values, iterations))
            values, undefined = here.evaluate({source: cells[source][rows] for source in cells})
            if len(undefined) and computation.operations & (DOMAINS.keys() - {"/"}):
                span = scope.follow(side)[0].span
                raise computation.not_finite(scope.wording(side), table, int(rows[undefined[0]]), span)
            results.append(values)
        return compare_numbers(results[0], operator, results[1], first.dimension)

    return rowsets.where(holds, first.varies or second.varies, table.n)


def _is_by_value(keys: Keys, operator: str, value: t.Expression, scope: Scope) -> bool:
    """Whether cells are matched with a value, and not measured against it."""
    if operator not in ("=", "!="):
        return False
    is_worked_out = is_computed(value, scope) or isinstance(scope.follow(value)[0], t.Call)
    if not (is_worked_out or isinstance(keys.column, ComputedColumn)) or keys.column.dimension is NUMBER:
        return True
    return as_cells(value, scope) is not None


def _against_value(keys: Keys, operator: str, value: t.Expression, scope: Scope) -> RowSet:
    if operator == "=" and _is_by_value(keys, operator, value, scope):
        keys = _matched_with(keys, value, scope)
        wanted = _value_codes(keys, value, scope)
        if len(wanted) != 1:
            return rowsets.chosen_groups(keys.groups, wanted)
        return Family.one(np.flatnonzero((keys.codes == wanted[0]) & (wanted[0] != UNKNOWN)))
    return rowsets.where(*cell_test(keys, operator, value, scope), scope.table.n)


def cell_test(keys: Keys, operator: str, value: t.Expression, scope: Scope) -> tuple[RowTest, bool]:
    """A column against a value, and whether that depends on the iteration. An empty cell meets no comparison."""
    if not _is_by_value(keys, operator, value, scope):
        numbers, bounds, dimension = _ordered(keys.column, value, scope)
        remainders = _remainders(value, scope) if dimension is NUMBER and keys.are_long else None

        def compares(iterations: Ints, rows: Ints) -> Bools:
            bound = at_iterations(bounds, iterations)
            if remainders is None:
                return compare_numbers(numbers[rows], operator, bound, dimension)
            cells = numbers[rows], keys.remainders[rows]
            return compare_long_numbers(cells, operator, (bound, at_iterations(remainders, iterations)))

        return compares, len(bounds) != 1
    keys, cells = _matched_with(keys, value, scope), as_cells(value, scope)
    wanted = _value_codes(keys, value, scope)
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


def _ordered(column: Column, value: t.Expression, scope: Scope) -> tuple[Floats, Floats, Dimension]:
    """A column and the value that it is measured against, both as numbers."""
    written, cells, dimension = scope.follow(value)[0], as_cells(value, scope), column.dimension
    if isinstance(written, t.Quoted) and ISO_DATE.fullmatch(written.text.strip()) and dimension is NUMBER:
        scope.table.measures(column, written.span, DATE)  # This names a cell that is no date.
    if dimension is NUMBER and not column.is_numeric and isinstance(written, t.Arithmetic):
        raise _arithmetic_on_text(column, written)
    numbers = scope.table.measures(column, written.span)
    if cells is None:
        bounds, found = scope.context.constant(value, scope)
    else:
        bounds, found = cell_numbers(cells, scope, written.span), cells.column.dimension
    if (dimension, found) == (DATE, NUMBER) and isinstance(written, t.Arithmetic):
        raise _arithmetic_on_text(column, written)
    if not (np.isnan(bounds).all() or np.isnan(numbers).all()):  # An empty column could be of anything.
        require(dimension, found, written.span)
    return numbers, bounds, dimension


def _number(value: t.Expression, scope: Scope) -> Floats:
    numbers, dimension = scope.context.constant(value, scope)
    require(NUMBER, dimension, scope.follow(value)[0].span)
    return numbers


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


def _value_codes(keys: Keys, value: t.Expression, scope: Scope) -> Ints:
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
            return _codes_of_numbers(keys, _number(value, scope))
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
    return _codes_of_numbers(keys, _number(value, scope))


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
    if code == UNKNOWN and isinstance(written, t.Quoted) and column.dimension is not NUMBER:
        seconds, dimension = time_in_program(text, written.span) or (0.0, NUMBER)
        if dimension is column.dimension:
            same = compare_numbers(scope.table.measures(column, written.span), "=", seconds, dimension)
            code = int(keys.codes[same.argmax()]) if same.any() else UNKNOWN
    # A value that only dropped rows hold is no typo.
    if code == UNKNOWN and not (
        whole
        and whole.has_column(column.name)
        and scope.context.keys(whole.column(column.name), keys.matching).code_of(text) != UNKNOWN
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
