"""Expressions as sets of rows and as numbers. Each can hold the other: `count(x > total(rows) / 2)`."""

from collections.abc import Callable
from functools import partial, reduce
from itertools import pairwise
from typing import Any

import numpy as np

from knowclust.compiler.bind import conditions, rowsets
from knowclust.compiler.bind.arithmetic import FUNCTIONS, OPERATORS
from knowclust.compiler.bind.atoms import (
    arguments_of,
    as_cells,
    as_keys,
    as_rows,
    call_of,
    cell_numbers,
    column_name,
    filled_numbers,
    function_call,
    is_row,
    quotes_hint,
    refuse_let_that_is_an_id,
)
from knowclust.compiler.bind.quantities import quantity_of
from knowclust.compiler.bind.rowsets import RowSet
from knowclust.compiler.bind.scope import Deferred, Rest, Scope
from knowclust.compiler.bind.vocabulary import AGGREGATES, BOUNDED_ALONE
from knowclust.compiler.bound import CLUSTER_SIZE, Aggregate, Amount, Family, LinearExpression, UndefinedError
from knowclust.compiler.tables.table import MAX_ROWS
from knowclust.grammar import tree as t
from knowclust.grammar.errors import Error, did_you_mean
from knowclust.grammar.layout import MAX_NESTING
from knowclust.grammar.parser import SOFT_KEYWORDS, USAGE
from knowclust.grammar.source import Span
from knowclust.support.arrays import Floats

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
            parts = [conditions.comparison(a, operator, b, scope, as_constant) for (a, b), operator in sides]
            return parts[0] if len(parts) == 1 else rowsets.intersection(parts, scope, span)
        case t.In(item=item, among=among, negated=negated):
            parts = [
                conditions.comparison(item, "=", *each, as_constant) for each in each_listed(among, scope)
            ]
            found_in = rowsets.union(parts, scope, span)
            if not negated:
                return found_in
            return rowsets.intersection([_filled(item, scope), rowsets.complement(found_in, n)], scope, span)
        case t.Call() if call_of(expression, "filled"):
            return _filled(arguments_of(expression, "filled(COLUMN)", 1)[0], scope)
    help = quotes_hint(expression)
    raise Error(f"expected a row or a set of rows, not `{span.text}`", span, help)


def _filled(column: t.Expression, scope: Scope) -> Family:
    return Family.one(np.flatnonzero(as_keys(column, scope).codes >= 0))


def listed_values(among: t.Expression, scope: Scope) -> list[Deferred]:
    """The items of `{a, b}`, or of a `rest` list."""
    written, home = scope.follow(among)
    return home.flattened(written.items if isinstance(written, t.SetOf) else [written])


def each_listed(among: t.Expression, scope: Scope) -> list[tuple[t.Word, Scope]]:
    """Each item of a list as a name, with a scope that has the iterations here and in which it means that item."""
    named = t.Word(among.span, " value")  # No user can write this name.
    return [(named, scope.inner({named.text: value})) for value in listed_values(among, scope)]


def as_constant(expression: t.Expression, scope: Scope) -> Floats:
    """A number for each iteration that is known before k is."""
    amount = as_amount(expression, scope)
    if amount.uses_k:
        raise Error("`k` cannot be used here", scope.follow(expression)[0].span)
    return amount.at(None)


def as_amount(expression: t.Expression, scope: Scope) -> Amount:
    linear = as_linear(expression, scope)
    if linear.terms:
        label = scope.wording(expression)
        help = "it is about one cluster, and only a constant can stand here; `total(...)` is over all rows"
        raise Error(f"`{label}` cannot be used here", scope.follow(expression)[0].span, help)
    return linear.constant


def combine(function: Callable[..., Any], span: Span, *amounts: Amount) -> Amount:
    def at(k: Any) -> Floats:
        with np.errstate(all="ignore"):
            values = np.asarray(function(*(amount.at(k) for amount in amounts)), np.float64)
        if np.ndim(k):  # Many ks are tried at once, and those with no value then meet no comparison.
            return np.where(np.isfinite(values), values, np.nan)
        if not np.isfinite(values).all():
            raise UndefinedError("this divides by zero, or is too large a number", span)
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
            raise Error(
                f"empty cell: {scope.table.place(int(cells.rows[np.isnan(numbers)][0]), cells.column)}", span
            )
        return LinearExpression((), Amount.of(numbers))
    if (found := scope.find(expression)) and isinstance(found[0], Deferred):
        linear = found[0].bound_by(as_linear)
        if found[0].is_top_level and not linear.terms and not linear.uses_k:
            scope.context.numbers[span] = float(linear.constant.at(None)[0])
        terms = tuple(
            (scope.broadcast(factor, found[1]), scope.broadcast(m, found[1])) for factor, m in linear.terms
        )
        return LinearExpression(terms, scope.broadcast(linear.constant, found[1]))
    match expression:
        case t.Number() if placeholder := scope.context.placeholders.get(expression):
            return LinearExpression((), _finite(scope.broadcast(placeholder.values, placeholder.scope), span))
        case t.Number(value=value):
            scope.context.numbers[span] = value
            return LinearExpression((), _finite(value, span))
        case t.Word(text=text) if not found:
            return _built_in_word(text, span, scope)
        case t.Minus(operand=operand):
            return _apply(LinearExpression((), ZERO), ("-", as_linear(operand, scope)), span)
        case t.Arithmetic(operands=operands, operators=operators):
            first, *others = (as_linear(operand, scope) for operand in operands)
            return reduce(lambda a, step: _apply(a, step, span), zip(operators, others, strict=True), first)
        case t.Call() if call_of(expression, *AGGREGATES):
            return LinearExpression(((ONE, _aggregate(expression, scope)),), ZERO)
        case t.Call():
            return LinearExpression((), _function(expression, scope))
    raise Error(f"expected a number, not `{span.text}`", span)


def _built_in_word(text: str, span: Span, scope: Scope) -> LinearExpression:
    if text.lower() == "k":
        return LinearExpression((), Amount(lambda k: np.atleast_1d(np.asarray(k, np.float64)), True))
    if text.lower() == "size":
        return LinearExpression(((ONE, CLUSTER_SIZE),), ZERO)
    if text.lower() in BOUNDED_ALONE:
        raise _stands_alone(text, span)
    help = did_you_mean(text, [*scope.known_names(), "size", *BOUNDED_ALONE])
    if text.lower() in SOFT_KEYWORDS:
        help = f"it is written `{USAGE[text.lower()]}`"
    if scope.table.has_column(text):
        help = f"`{text}` is a column: a cluster has `sum({text})`, `mean({text})` and `span({text})`"
    raise Error(f"expected a number, but nothing is called `{text}`", span, help)


def _stands_alone(name: str, span: Span) -> Error:
    return Error(f"`{name}` must stand alone on one side of a comparison with a constant", span)


def _apply(left: LinearExpression, step: tuple[str, LinearExpression], span: Span) -> LinearExpression:
    operator, right = step
    function = OPERATORS[operator]
    if operator in "+-":
        terms = tuple((combine(function, span, ZERO, factor), aggregate) for factor, aggregate in right.terms)
        return LinearExpression(left.terms + terms, combine(function, span, left.constant, right.constant))
    if operator == "*" and not left.terms:
        left, right = right, left
    if right.terms:
        help = "for a ratio, use `share(SET)` or `mean(COLUMN)`, or multiply both sides out"
        raise Error("a cluster's quantities can be multiplied and divided only by constants", span, help)
    terms = tuple(
        (combine(function, span, factor, right.constant), aggregate) for factor, aggregate in left.terms
    )
    return LinearExpression(terms, combine(function, span, left.constant, right.constant))


def _aggregate(call: t.Call, scope: Scope) -> Aggregate:
    kind, label = call.name.text.lower(), partial(scope.wording, call)
    if kind == "mean":
        return Aggregate("mean", None, filled_numbers(arguments_of(call, "mean(COLUMN)", 1)[0], scope), label)
    if kind == "sum":
        column, *among = arguments_of(call, "sum(COLUMN)` or `sum(COLUMN, SET)", 1, 2)
        rows = counted_rows(among[0], scope) if among else None
        return Aggregate("sum", rows, filled_numbers(column, scope, rows), label)
    rows = counted_rows(arguments_of(call, f"{kind}(SET)", 1)[0], scope)
    return Aggregate("count" if kind == "count" else "share", rows, None, label)


def counted_rows(expression: t.Expression, scope: Scope) -> Family:
    """The set that a rule is about, with a warning if it leaves a top-level rule nothing to do."""
    family = as_family(expression, scope)
    is_judged = not scope.in_loop and scope.context.mentioned is None
    is_empty = family.sizes == 0
    if is_judged and is_empty.any() and not scope.unbatch(is_empty & scope.context.extent.is_whole):
        scope.context.warn(f"no row is in `{scope.wording(expression)}`", scope.follow(expression)[0].span)
    return family


def _function(call: t.Call, scope: Scope) -> Amount:
    name = call.name.text.lower()
    if name in FUNCTIONS and not quantity_of(call, scope):
        function, arguments = function_call(call)
        return combine(function, call.span, *(as_amount(argument, scope) for argument in arguments))
    if name == "length":
        return Amount.of(len(scope.flattened(call.arguments)))
    if name == "total":
        return _total(arguments_of(call, "total(SET)` or `total(COLUMN)", 1)[0], scope)
    if name in BOUNDED_ALONE:
        raise _stands_alone(name, call.span)
    known = [*FUNCTIONS, *AGGREGATES, *BOUNDED_ALONE, "total", "length"]
    raise Error(
        f"`{call.name.text}` is not a function that gives a number", call.name.span, did_you_mean(name, known)
    )


def _total(argument: t.Expression, scope: Scope) -> Amount:
    name, table = column_name(argument, scope), scope.table
    written = scope.follow(argument)[0]
    if name is not None and name.lower() != "rows" and not isinstance(written, t.Number):
        is_id = scope.context.mentioned is not None or table.find_rows([name])[0] >= 0
        if table.has_column(name) or not is_id or isinstance(written, t.Backticked):
            cells, add = filled_numbers(argument, scope), scope.context.extent.sum
            total, size, fractions = add(cells), add(np.abs(cells)), add(cells % 1)
            if fractions and abs(total) <= 1e-13 * size:  # What a centred column adds up to is only rounding.
                total = 0.0
            return _finite(total, written.span)
    counts = scope.context.extent.count(as_family(argument, scope))
    # A dry run has no rows to count, and must not stop at a division by zero.
    return Amount.of(counts if scope.context.mentioned is None else counts + MAX_ROWS)
