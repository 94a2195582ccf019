"""Expressions as sets of rows and as numbers. Each can hold the other: `count(x > total(rows) / 2)`."""

from collections.abc import Callable
from functools import partial, reduce
from itertools import pairwise
from typing import Any

import numpy as np

from knowclust.compiler.bind import conditions, rowsets
from knowclust.compiler.bind.atoms import (
    arguments_of,
    as_cells,
    as_keys,
    as_rows,
    call_of,
    cell_numbers,
    column_name,
    filled_measures,
    function_arguments,
    is_computed,
    is_row,
    quotes_hint,
    refuse_let_that_is_an_id,
    wrong_length,
)
from knowclust.compiler.bind.parameters import Listed
from knowclust.compiler.bind.percentages import note_number
from knowclust.compiler.bind.quantities import quantity_of
from knowclust.compiler.bind.related import RELATED_SETS
from knowclust.compiler.bind.rowsets import RowSet
from knowclust.compiler.bind.scope import Deferred, Rest, Scope
from knowclust.compiler.bind.sources import reads_cluster
from knowclust.compiler.bind.vocabulary import AGGREGATES, BOUNDED_ALONE
from knowclust.compiler.bound import CLUSTER_SIZE, Aggregate, Amount, Family, LinearExpression, UndefinedError
from knowclust.compiler.tables.computed import DOMAINS, FUNCTIONS, OPERATIONS
from knowclust.compiler.tables.dimensions import (
    DATE,
    DAY,
    DURATION,
    NUMBER,
    Dimension,
    dimension_of,
    require,
    time_in_program,
)
from knowclust.compiler.tables.table import MAX_ROWS
from knowclust.grammar import tree as t
from knowclust.grammar.errors import Error, did_you_mean
from knowclust.grammar.layout import MAX_NESTING
from knowclust.grammar.parser import SOFT_KEYWORDS, USAGE
from knowclust.grammar.source import Span
from knowclust.support.arrays import Floats, Ints

ZERO, ONE = Amount.of(0), Amount.of(1)


def as_family(expression: t.Expression, scope: Scope) -> Family:
    return rowsets.listed(as_set(expression, scope), scope, scope.follow(expression)[0].span)


def as_set(expression: t.Expression, scope: Scope) -> RowSet:
    n, span = scope.table.n, expression.span
    if is_row(expression, scope):
        return rowsets.singletons(as_rows(expression, scope))
    if found := scope.find(expression):
        refuse_let_that_is_an_id(expression, scope)
        binding, home = found
        assert isinstance(binding, Deferred | Rest)
        if isinstance(binding, Deferred):
            return scope.broadcast(binding.bound_by(as_set), home)
        if binding.union is None:
            binding.union = rowsets.union(
                [home.broadcast(i.bound_by(as_set), i.scope) for i in binding.items], home, span
            )
        return scope.broadcast(binding.union, home)
    match expression:
        case t.Word():
            return Family.one(np.arange(n))
        case Listed():
            return Family.one(_listed_rows(expression, scope))
        case t.SetOf(items=items) | t.Logic(operator="or", operands=items):
            return rowsets.union([as_set(item, scope) for item in items], scope, span)
        case t.Logic(operator=operator, operands=operands):
            first, *others = (as_set(operand, scope) for operand in operands)
            others = others if operator == "and" else [rowsets.complement(other, n) for other in others]
            return rowsets.intersection([first, *others], scope, span)
        case t.Not(operand=operand):
            return rowsets.complement(as_set(operand, scope), n)
        case t.Comparison(operands=operands, operators=operators):
            sides = zip(pairwise(operands), operators, strict=True)
            parts = [conditions.comparison(a, operator, b, scope) for (a, b), operator in sides]
            return parts[0] if len(parts) == 1 else rowsets.intersection(parts, scope, span)
        case t.In(item=item, among=among, negated=negated):
            parts = [conditions.comparison(item, "=", *each) for each in each_listed(among, scope)]
            found_in = rowsets.union(parts, scope, span)
            if not negated:
                return found_in
            return rowsets.intersection([_filled(item, scope), rowsets.complement(found_in, n)], scope, span)
        case t.Call() if call_of(expression, "filled"):
            return _filled(arguments_of(expression, "filled(COLUMN)", 1)[0], scope)
        case t.Call() if call_of(expression, *RELATED_SETS):
            return RELATED_SETS[expression.name.text.lower()](expression, scope)
    help = quotes_hint(expression)
    raise Error(f"expected a row or a set of rows, not `{span.text}`", span, help)


def _listed_rows(listed: Listed, scope: Scope) -> Ints:
    """Those where a mask is true, or those whose ids a list holds."""
    table, name = scope.table, listed.column_name(scope.table)
    if listed.is_mask:
        if name is None:
            raise wrong_length(listed, scope, "a mask")
        return np.flatnonzero(table.numbers(table.column(name)) == 1)
    texts = listed.texts
    if name is not None and len(set(texts)) < len(texts):
        help = f"give True and False, or the rows' ids, or compare it, as in `{listed.name} = {texts[0]}`"
        raise Error(f"`{listed.name}` has a value for each row, but is no mask", help=help)
    rows = scope.context.find_rows(texts, listed.span)
    return np.unique(rows[rows >= 0])


def _filled(column: t.Expression, scope: Scope) -> Family:
    return Family.one(np.flatnonzero(as_keys(column, scope).codes >= 0))


def listed_values(among: t.Expression, scope: Scope) -> list[Deferred]:
    """The items of `{a, b}`, or of a `rest` list."""
    written, home = scope.follow(among)
    return home.list_items(written.items if isinstance(written, t.SetOf) else [written])


def each_listed(among: t.Expression, scope: Scope) -> list[tuple[t.Word, Scope]]:
    """Each item of a list as a name, with a scope that has the iterations here and in which it means that item."""
    named = t.Word(among.span, " value")  # No user can write this name.
    return [(named, scope.inner({named.text: value})) for value in listed_values(among, scope)]


def as_constant(expression: t.Expression, scope: Scope) -> Floats:
    """A number for each iteration that is known before k is."""
    values, dimension = as_measure(expression, scope)
    require(NUMBER, dimension, scope.follow(expression)[0].span)
    return values


def as_measure(expression: t.Expression, scope: Scope) -> tuple[Floats, Dimension]:
    """Likewise a number, a date or a length of time."""
    linear = _without_terms(expression, scope)
    if linear.uses_k:
        raise Error("`k` cannot be used here", scope.follow(expression)[0].span)
    return linear.constant.at(None), linear.dimension


def as_amount(
    expression: t.Expression, scope: Scope, dimension: Dimension = NUMBER, is_in_days: bool = False
) -> Amount:
    """Where the number that is expected counts days, a length of time will do too."""
    linear, span = _without_terms(expression, scope), scope.follow(expression)[0].span
    if is_in_days and linear.dimension is DURATION:
        return combine(np.divide, span, linear.constant, Amount.of(DAY))
    require(dimension, linear.dimension, span)
    return linear.constant


def _without_terms(expression: t.Expression, scope: Scope) -> LinearExpression:
    linear = as_linear(expression, scope)
    if linear.terms:
        label = scope.wording(expression)
        help = "it is about one cluster, and only a constant can stand here; `overall(...)` is over all rows"
        raise Error(f"`{label}` cannot be used here", scope.follow(expression)[0].span, help)
    return linear


def combine(function: Callable[..., Any], span: Span, *amounts: Amount, operation: str = "/") -> Amount:
    def at(k: Any) -> Floats:
        with np.errstate(all="ignore"):
            values = np.asarray(function(*(amount.at(k) for amount in amounts)), np.float64)
        if np.ndim(k):  # Many ks are tried at once, and those with no value then meet no comparison.
            return np.where(np.isfinite(values), values, np.nan)
        if not np.isfinite(values).all():
            if operation == "/" or operation not in DOMAINS:
                raise UndefinedError("this divides by zero, or is too large a number", span)
            raise UndefinedError("this is not a finite number", span, DOMAINS[operation].format("x"))
        return values

    if not any(amount.uses_k for amount in amounts):
        return Amount.of(at(None))
    if (depth := 1 + max(amount.depth for amount in amounts)) > MAX_NESTING:
        raise Error(f"this takes more than {MAX_NESTING} steps of arithmetic on `k`", span)
    return Amount(at, True, depth)


def _finite(values: Floats | float, span: Span) -> Amount:
    return combine(np.positive, span, Amount.of(values))


def as_linear(expression: t.Expression, scope: Scope) -> LinearExpression:
    """A number that may depend on the cluster."""
    span = expression.span
    if (cells := as_cells(expression, scope)) is not None:
        span = scope.follow(expression)[0].span
        numbers = cell_numbers(cells, scope, span)
        if np.isnan(numbers).any():
            row = int(cells.rows[np.isnan(numbers)][0])
            raise Error(f"empty cell: {(cells.table or scope.table).place(row, cells.column)}", span)
        return LinearExpression((), Amount.of(numbers), cells.column.dimension)
    if (found := scope.find(expression)) and isinstance(found[0], Deferred):
        linear = found[0].bound_by(as_linear)
        if found[0].is_top_level and not (linear.terms or linear.uses_k) and linear.dimension is NUMBER:
            scope.context.numbers[span] = float(linear.constant.at(None)[0])
        terms = tuple(
            (scope.broadcast(factor, found[1]), scope.broadcast(m, found[1])) for factor, m in linear.terms
        )
        return LinearExpression(terms, scope.broadcast(linear.constant, found[1]), linear.dimension)
    match expression:
        case t.Number() if placeholder := scope.context.placeholders.get(expression):
            return LinearExpression((), _finite(scope.broadcast(placeholder.values, placeholder.scope), span))
        case t.Number(value=value):
            note_number(expression, scope)
            return LinearExpression((), _finite(value, span))
        case t.Quoted(text=text) | t.Word(text=text) if not text.isidentifier() and (
            time := time_in_program(text, span)
        ):
            return LinearExpression((), Amount.of(time[0]), time[1])
        case t.Word(text=text) if not found:
            return _built_in_word(text, span, scope)
        case t.Minus(operand=operand):
            linear = as_linear(operand, scope)
            return _apply(LinearExpression((), ZERO, linear.dimension), ("-", linear), span)
        case t.Arithmetic(operands=operands, operators=operators):
            first, *others = (as_linear(operand, scope) for operand in operands)
            return reduce(lambda a, step: _apply(a, step, span), zip(operators, others, strict=True), first)
        case t.Call() if call_of(expression, *AGGREGATES):
            aggregate = _aggregate(expression, scope)
            return LinearExpression(((ONE, aggregate),), ZERO, aggregate.dimension)
        case t.Call():
            return LinearExpression((), *_function(expression, scope))
    raise Error(f"expected a number, not `{span.text}`", span)


def _built_in_word(text: str, span: Span, scope: Scope) -> LinearExpression:
    if text.lower() == "k":
        return LinearExpression((), Amount(lambda k: np.atleast_1d(np.asarray(k, np.float64)), True))
    if text.lower() == "size":
        return LinearExpression(((ONE, CLUSTER_SIZE),), ZERO)
    if text.lower() in BOUNDED_ALONE:
        raise _stands_alone(text, span)
    help = did_you_mean(text, [*scope.known_names(), "size", *BOUNDED_ALONE, *scope.table.names[:1000]])
    if text.lower() in SOFT_KEYWORDS:
        help = f"it is written `{USAGE[text.lower()]}`"
    if scope.table.has_column(text):
        help = f"`{text}` is a column: a cluster has `sum({text})`, `mean({text})` and `span({text})`"
    raise Error(f"expected a number, but nothing is called `{text}`", span, help)


def _stands_alone(name: str, span: Span) -> Error:
    if name.lower() in ("moved", "unassigned", "range", "total"):
        return Error(
            f"`{name}` is about the whole clustering", span, f"write `{span.text} <= N` as a rule of its own"
        )
    help = "or write `max(A) - min(B) <= C`" if name in ("max", "min") else None
    return Error(f"`{name}` must stand alone on one side of a comparison with a constant", span, help)


def _apply(left: LinearExpression, step: tuple[str, LinearExpression], span: Span) -> LinearExpression:
    operator, right = step
    function = OPERATIONS[operator].function
    dimension = dimension_of(operator, (left.dimension, right.dimension), span)
    if operator == "*" and not left.terms:
        left, right = right, left
    if operator in "+-":
        terms = left.terms + tuple(
            (combine(function, span, ZERO, factor), each) for factor, each in right.terms
        )
    elif right.terms or (operator == "^" and left.terms):
        help = "for a ratio, use `share(SET)` or `mean(COLUMN)`, or multiply both sides out"
        raise Error("a cluster's quantities can be multiplied and divided only by constants", span, help)
    else:
        terms = tuple((combine(function, span, factor, right.constant), each) for factor, each in left.terms)
    constant = combine(function, span, left.constant, right.constant, operation=operator)
    return LinearExpression(terms, constant, dimension)


def _aggregate(call: t.Call, scope: Scope) -> Aggregate:
    kind, label = call.name.text.lower(), partial(scope.wording, call)
    if kind in ("mean", "sum"):
        column, *among = arguments_of(call, f"{kind}(COLUMN)` or `{kind}(COLUMN, SET)", 1, 2)
        rows = counted_rows(among[0], scope) if among else None
        cells, dimension = (_summed if kind == "sum" else filled_measures)(column, scope, rows)
        return Aggregate("sum" if kind == "sum" else "mean", rows, cells, label, dimension)
    rows = counted_rows(arguments_of(call, f"{kind}(SET)", 1)[0], scope)
    return Aggregate("count" if kind == "count" else "share", rows, None, label)


def _summed(column: t.Expression, scope: Scope, rows: Family | None = None) -> tuple[Floats, Dimension]:
    cells, dimension = filled_measures(column, scope, rows)
    if dimension is DATE:
        span, help = scope.follow(column)[0].span, "add up lengths of time, as in `sum(finish - start)`"
        raise Error(f"`{span.text}` holds dates, which have no sum", span, help)
    return cells, dimension


def counted_rows(expression: t.Expression, scope: Scope) -> Family:
    """The set that a rule is about, with a warning if it leaves a top-level rule nothing to do."""
    family = as_family(expression, scope)
    is_judged = not scope.in_loop and scope.context.mentioned is None
    is_empty = family.sizes == 0
    if is_judged and is_empty.any() and not scope.unbatch(is_empty & scope.context.extent.is_whole):
        scope.context.warn(f"no row is in `{scope.wording(expression)}`", scope.follow(expression)[0].span)
    return family


def _function(call: t.Call, scope: Scope) -> tuple[Amount, Dimension]:
    name = call.name.text.lower()
    if name in FUNCTIONS and not quantity_of(call, scope):
        arguments = [_without_terms(argument, scope) for argument in function_arguments(call)]
        dimension = dimension_of(name, [argument.dimension for argument in arguments], call.span)
        amounts = (argument.constant for argument in arguments)
        return combine(FUNCTIONS[name].function, call.span, *amounts, operation=name), dimension
    if name == "length":
        return Amount.of(len(scope.list_items(call.arguments))), NUMBER
    if name == "total":
        if reads_cluster(call.arguments, scope):
            raise _stands_alone(name, call.span)
        return _total(arguments_of(call, "total(SET)` or `total(COLUMN)", 1)[0], scope)
    if name == "overall":
        return _overall(arguments_of(call, "overall(mean(COLUMN))", 1)[0], scope)
    if name in BOUNDED_ALONE:
        raise _stands_alone(name, call.span)
    known = [*FUNCTIONS, *AGGREGATES, *BOUNDED_ALONE, "total", "overall", "length"]
    raise Error(
        f"`{call.name.text}` is not a function that gives a number", call.name.span, did_you_mean(name, known)
    )


def _total(argument: t.Expression, scope: Scope) -> tuple[Amount, Dimension]:
    name, table = column_name(argument, scope), scope.table
    written, is_column = scope.follow(argument)[0], is_computed(argument, scope)
    if name is not None and name.lower() != "rows" and not isinstance(written, t.Number):
        is_id = scope.context.mentioned is not None or table.find_rows([name])[0] >= 0
        is_column = table.has_column(name) or not is_id or isinstance(written, t.Backticked)
        is_column &= not isinstance(written, Listed) or table.column(name).is_numeric
    if is_column:
        cells, dimension = _summed(argument, scope)
        return _finite(_column_total(cells, scope), written.span), dimension
    return Amount.of(_set_total(as_family(argument, scope), scope)), NUMBER


def _column_total(cells: Floats, scope: Scope) -> float:
    add = scope.context.extent.sum
    total, size, fractions = add(cells), add(np.abs(cells)), add(cells != np.floor(cells))
    # What a centred column adds up to is only rounding.
    return 0.0 if fractions and abs(total) <= 1e-13 * size else total


def _set_total(rows: Family | None, scope: Scope) -> Floats | Ints:
    counts = scope.context.extent.count(rows or Family.one(np.arange(scope.table.n)))
    # A dry run has no rows to count, and must not stop at a division by zero.
    return counts if scope.context.mentioned is None else counts + MAX_ROWS


def _overall(argument: t.Expression, scope: Scope) -> tuple[Amount, Dimension]:
    """A cluster's quantity, as if the whole table were one cluster."""
    written, home = scope.follow(argument)
    if quantity := quantity_of(argument, scope):
        operand = quantity.operand(written, home)
        return _finite(quantity.overall(operand.data, scope, written.span), written.span), operand.dimension
    if not (linear := as_linear(argument, scope)).terms:
        raise Error("`overall` takes a quantity of a cluster", written.span, "write `overall(mean(COLUMN))`")
    total = linear.constant
    for factor, aggregate in linear.terms:
        value = Amount.of(_overall_sum(aggregate, scope))
        if aggregate.is_ratio:
            value = combine(np.divide, written.span, value, Amount.of(_overall_sum(aggregate.divisor, scope)))
        total = combine(lambda before, times, more: before + times * more, written.span, total, factor, value)
    return total, linear.dimension


def _overall_sum(aggregate: Aggregate, scope: Scope) -> Floats | Ints | float:
    rows, cells = aggregate.rows, aggregate.cells
    if cells is None:
        return _set_total(rows, scope)
    return _column_total(cells, scope) if rows is None else scope.context.extent.sums(rows, cells)
