"""The smallest things that an expression can be: a column, perhaps computed, a row, a cell."""

import numpy as np

from knowclust.compiler.bind.parameters import Listed
from knowclust.compiler.bind.scope import Cells, Deferred, Rows, Scope
from knowclust.compiler.bound import Family
from knowclust.compiler.model.term import counted
from knowclust.compiler.tables.cells import fold
from knowclust.compiler.tables.columns import Column
from knowclust.compiler.tables.computed import FUNCTIONS, Computation, ComputedColumn
from knowclust.compiler.tables.dimensions import NUMBER, Dimension, require
from knowclust.compiler.tables.keys import Keys, Matching
from knowclust.compiler.tables.shapes import GEOMETRY, ShapeColumn
from knowclust.compiler.tables.table import UNKNOWN, Table
from knowclust.grammar import tree as t
from knowclust.grammar.errors import Error
from knowclust.grammar.source import Span
from knowclust.support.arrays import Floats, Ints, distinct

# What a scope calls the row of the source that a formula is about. No user can write it.
CLUSTER = " cluster"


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
        given = counted(len(call.arguments), "argument")
        raise Error(f"`{call.name.text}` is given {given}", call.span, f"write `{usage}`")
    return call.arguments


def function_arguments(call: t.Call) -> tuple[t.Expression, ...]:
    """Of a call to one of `FUNCTIONS`."""
    arity = FUNCTIONS[name := call.name.text.lower()].arity
    return arguments_of(call, f"{name}({', '.join('xy'[:arity])})", arity)


def operands_of(expression: t.Expression) -> tuple[t.Expression, ...]:
    """Those of an operation that is done row by row. Anything else has none."""
    match expression:
        case t.Minus(operand=operand):
            return (operand,)
        case t.Arithmetic(operands=operands):
            return operands
    call = call_of(expression, *FUNCTIONS, "onehot")
    return call.arguments if call else ()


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
    if isinstance(written, Listed):
        return written.column_name(scope.table)
    is_free_word = isinstance(written, t.Word | t.Number) and home.find(written) is None
    return written.text if is_free_word or isinstance(written, t.Backticked) else None  # type: ignore[attr-defined]


def is_marked_column(expression: t.Expression, scope: Scope) -> bool:
    """By backticks, `exact` or `loose`, or as an array in `params`, so that it cannot be a value."""
    written = scope.follow(expression)[0]
    if call_of(written, "exact", "loose") or isinstance(written, Listed):
        return column_name(expression, scope) is not None
    return isinstance(written, t.Backticked)


def mentions_column(expression: t.Expression, scope: Scope) -> bool:
    """Whether it is a column or arithmetic on one, and so has a value for each row."""
    if found := scope.find(expression):
        return isinstance(found[0], Deferred) and found[0].bound_by(mentions_column)
    if isinstance(expression, t.Word):
        return scope.table.has_column(expression.text)
    parts = operands_of(expression)
    return is_marked_column(expression, scope) or any(mentions_column(part, scope) for part in parts)


def is_computed(expression: t.Expression, scope: Scope) -> bool:
    inner, home, _ = unwrapped(expression, scope)
    return bool(operands_of(home.follow(inner)[0]))


def as_computation(expression: t.Expression, scope: Scope) -> Computation:
    """Arithmetic over columns and constants."""
    written, home = scope.follow(expression)
    if not mentions_column(expression, scope):
        values, dimension = scope.context.constant(expression, scope)
        return Computation((float(values[0]) if len(values) == 1 else values,), dimension)
    match written:
        case t.Minus(operand=operand):
            result = Computation.applying(
                "*", [Computation((-1.0,)), as_computation(operand, home)], written.span
            )
        case t.Arithmetic(operands=operands, operators=operators):
            result, *others = (as_computation(operand, home) for operand in operands)
            for operator, other in zip(operators, others, strict=True):
                result = Computation.applying(operator, [result, other], written.span)
        case t.Call() if call_of(written, *FUNCTIONS):
            arguments = [as_computation(argument, home) for argument in function_arguments(written)]
            result = Computation.applying(written.name.text.lower(), arguments, written.span)
        case t.Call() if call_of(written, "onehot"):
            help = f"write `features {written.span.text}`, perhaps times a constant"
            raise Error("`onehot` gives several columns, so it can only be a feature", written.span, help)
        case _:
            return Computation.of(as_column(expression, scope))
    return result.with_arrays(lambda values: scope.broadcast(values, home))


def _computed_column(expression: t.Expression, scope: Scope) -> ComputedColumn:
    """One expression gives one object, so that rules share its sums."""
    context, span = scope.context, scope.follow(expression)[0].span
    noted, context.numbers = context.numbers, {}  # A conflict offers to change bounds, and never a column.
    try:
        computation = as_computation(expression, scope)
    finally:
        context.numbers = noted
    if not computation.sources:
        raise Error(f"expected a column, not `{span.text}`", span)

    def only_value(values: Floats) -> float:
        if (values != values[:1]).any():
            help = "a computed column may hold constants, but no cell or value of a loop"
            raise Error("this column would change from one iteration of the loop to the next", span, help)
        return float(values[0]) if len(values) else 1.0

    if (computation := computation.with_arrays(only_value)) not in context.computed:
        context.computed[computation] = computation.column(scope.wording(expression), scope.table, span)
    return context.computed[computation]


def as_column(expression: t.Expression, scope: Scope, rows: Family | None = None) -> Column:
    """A computed one must be finite in `rows` (None for all)."""
    expression, scope, _ = unwrapped(expression, scope)
    name, (written, _) = column_name(expression, scope), scope.follow(expression)
    if operands_of(written):
        computed = _computed_column(expression, scope)
        if len(computed.undefined):
            computed.require_finite(scope.table, written.span, None if rows is None else _rows_in(rows))
        return computed
    if name is None and isinstance(written, Listed):
        raise wrong_length(written, scope, "a column")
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


def wrong_length(listed: Listed, scope: Scope, what: str) -> Error:
    scope.context.extent.require_whole(listed.span)
    count, n = len(listed.values), scope.table.given.n
    return Error(f"`{listed.name}` has {count:,} values, and {what} needs one for each of the {n:,} rows")


def as_shapes(expression: t.Expression, scope: Scope) -> ShapeColumn | None:
    """The table's shapes, if the expression is their column's name, or `geometry` and no other column's."""
    table, name = scope.table, column_name(expression, scope)
    if table.shape_column is None or name is None:
        return None
    is_named = fold(name) == (fold(table.shape_column) if table.has_column(name) else GEOMETRY)
    return table.shapes(expression.span) if is_named else None


def as_keys(expression: t.Expression, scope: Scope) -> Keys:
    """A column whose cells are compared with values."""
    return scope.context.keys(as_column(expression, scope), unwrapped(expression, scope)[2])


def _rows_in(family: Family) -> Ints:
    return family.sets.take(distinct(family.of_iteration)).members


def filled_numbers(expression: t.Expression, scope: Scope, rows: Family | None = None) -> Floats:
    """A column that must have a number in each of `rows` (None for all)."""
    numbers, dimension = filled_measures(expression, scope, rows)
    require(NUMBER, dimension, scope.follow(expression)[0].span)
    return numbers


def filled_measures(
    expression: t.Expression, scope: Scope, rows: Family | None = None
) -> tuple[Floats, Dimension]:
    """Likewise a number, a date or a length of time."""
    column, span = as_column(expression, scope, rows), scope.follow(expression)[0].span
    numbers = scope.table.measures(column, span)
    gaps = np.flatnonzero(np.isnan(numbers))
    if len(gaps) and rows is not None:
        gaps = np.intersect1d(gaps, _rows_in(rows))
    if len(gaps):
        raise Error(
            f"empty cell: {scope.table.place(int(gaps[0]), column)}", span, "this rule needs a number there"
        )
    return numbers, column.dimension


def as_cells(expression: t.Expression, scope: Scope) -> Cells | None:
    """The cell for each iteration, if the expression is `p.COLUMN` or the variable of a loop over values."""
    inner, home, matching = unwrapped(expression, scope)
    written, home = home.follow(inner)
    if isinstance(written, t.Cell) and is_cluster_cell(written, home):
        if (cluster := home.find(t.Word(written.span, CLUSTER))) is None:
            raise _no_cluster(written, home)
        table, column = source_column(written, home)
        assert isinstance(cluster[0], Rows)
        return Cells(
            scope.context.keys(column, matching), scope.broadcast(cluster[0].rows, cluster[1]), table
        )
    if isinstance(written, t.Cell):
        keys, rows = as_keys(written.column, home), scope.broadcast(as_rows(written.row, home), home)
    elif (found := home.find(written)) and isinstance(found[0], Cells):
        keys, rows = found[0].keys, scope.broadcast(found[0].rows, found[1])
    else:
        return None
    return Cells(keys if matching == "default" else scope.context.keys(keys.column, matching), rows)


def is_cluster_cell(expression: t.Expression, scope: Scope) -> bool:
    """Whether it is `cluster.COLUMN`. A name of the user's hides that word, and with no source so does a row's id."""
    if not isinstance(expression, t.Cell) or not isinstance(word := expression.row, t.Word):
        return False
    if word.text.lower() != "cluster" or scope.find(word) is not None:
        return False
    return scope.context.source is not None or scope.table.find_rows([word.text])[0] == UNKNOWN


def source_column(cell: t.Cell, scope: Scope) -> tuple[Table, Column]:
    """Of `cluster.COLUMN`."""
    if (source := scope.context.source) is None:
        raise _no_cluster(cell, scope)
    name = column_name(cell.column, scope) or getattr(cell.column, "text", "")
    return source.table, source.table.column(name, cell.column.span)


def _no_cluster(cell: t.Cell, scope: Scope) -> Error:
    if scope.context.source is None:
        help = 'write `clusters any from "FILE" id COLUMN`, with a row for each cluster'
        return Error(f"`{cell.span.text}` needs clusters that come from a table", cell.span, help)
    help = f"put `each cluster:` before the formula, or write `total({cell.span.text})` for those in use"
    return Error(f"`{cell.span.text}` is about one cluster, but this does not say which", cell.span, help)


def cell_numbers(cells: Cells, scope: Scope, span: Span) -> Floats:
    numbers = (cells.table or scope.table).measures(cells.column, span)
    return np.where(cells.rows == UNKNOWN, np.nan, numbers[cells.rows])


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
        return f", named in {(cells.table or scope.table).place(int(holders[at]), cells.column)}"

    # The last entry serves rows that are UNKNOWN.
    named = np.full(int(cells.rows.max(initial=0)) + 2, UNKNOWN)
    named[holders] = scope.context.find_rows(cells.column.texts(holders), span, source)
    return named[cells.rows]
