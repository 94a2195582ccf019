"""Statements as bound rules."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from knowclust.compiler.bind import calls, loops, sources
from knowclust.compiler.bind.atoms import arguments_of, built_in_name, call_of
from knowclust.compiler.bind.comparisons import Sides
from knowclust.compiler.bind.criteria import as_criterion, kind_of
from knowclust.compiler.bind.empty_links import refuse_deciding_empty_links
from knowclust.compiler.bind.formulas import as_formula
from knowclust.compiler.bind.percentages import percentage_bound, refuse_row_fractions
from knowclust.compiler.bind.scope import Scope
from knowclust.compiler.bind.values import as_amount, as_constant, counted_rows
from knowclust.compiler.bound import (
    Body,
    CriterionBound,
    Dispersion,
    Link,
    Nearest,
    OnClusters,
    OnPairs,
    OnSource,
    Rule,
    Separation,
    Spread,
)
from knowclust.compiler.tables.table import MAX_ROWS, UNKNOWN
from knowclust.grammar import tree as t
from knowclust.grammar.errors import Error
from knowclust.support.arrays import Floats, Ints


def bind(statement: t.Statement, scope: Scope, origin: Ints) -> list[Rule]:
    """`origin` has an entry for each iteration of `scope`."""
    scope.context.row_fractions.clear()
    found = [(*each, scope.context.inner_statement) for each in _bodies([statement], scope, None)]
    refuse_row_fractions(scope.context.row_fractions)
    return [
        Rule(body, inner.iterations, inner.broadcast(origin, scope), weight, span, inner.subjects)
        for body, inner, weight, span in found
        if inner.iterations
    ]


def _bodies(
    statements: Sequence[t.Statement], scope: Scope, weight: Floats | None
) -> Iterator[tuple[Body, Scope, Floats | None]]:
    for statement in statements:
        if not scope.context.calling:
            scope.context.inner_statement = statement.span
        match statement:
            case t.Soft(weight=given, rule=rule):
                factor = np.ones(1) if given is None else as_constant(given, scope)
                if (factor < 0).any():
                    raise Error("the weight of a soft rule cannot be negative", statement.span)
                yield from _bodies([rule], scope, factor if weight is None else weight * factor)
            case t.For(loop=loop, body=body):
                for inner in loops.iterations_of_loop(loop, scope):
                    inner_weight = None if weight is None else inner.broadcast(weight, scope)
                    yield from _bodies(*calls.with_lets(body, inner), inner_weight)
            case t.OnClusters(number=number, formula=formula) if found := _on_source(number, formula, scope):
                on_source, inner = found
                yield on_source, inner, None if weight is None else inner.broadcast(weight, scope)
            case t.OnClusters(number=number, formula=formula):
                numbers = None if number is None else _cluster_numbers(number, scope)
                yield OnClusters(as_formula(formula, scope, in_cluster=True), numbers), scope, weight
            case t.OnRows(formula=formula):
                yield _nearest(formula, scope), scope, weight
            case t.Holds(formula=formula):
                yield from _holding(formula, scope, weight)


def _holding(
    expression: t.Expression, scope: Scope, weight: Floats | None
) -> Iterator[tuple[Body, Scope, Floats | None]]:
    """`and` and `all` at the top are just more statements, so they may join rules of any kind."""
    match expression:
        case t.Logic(operator="and", operands=operands):
            yield from _bodies([t.Holds(part.span, part) for part in operands], scope, weight)
        case t.Comprehension(name=name, body=body, loops=nested) if name.text.lower() == "all":
            statement: t.Statement = t.Holds(body.span, body)
            for loop in reversed(nested):
                statement = t.For(loop.span, loop, (statement,))
            yield from _bodies([statement], scope, weight)
        case t.Call() if not call_of(expression, "ml", "cl"):
            with calls.called(expression, scope) as (statements, inner):
                yield from _bodies(statements, inner, weight)
        case _:
            yield _across_clusters(expression, scope) or _on_pairs(expression, scope), scope, weight


def _on_pairs(expression: t.Expression, scope: Scope) -> OnPairs:
    formula = as_formula(expression, scope, in_cluster=False)
    if scope.context.mentioned is None and not isinstance(formula, Link):
        refuse_deciding_empty_links(formula, np.ones(scope.iterations, np.bool_))
    return OnPairs(formula)


def _on_source(
    name: t.Expression | None, formula: t.Expression, scope: Scope
) -> tuple[OnSource, Scope] | None:
    """If the formula is about a cluster of the source by name, or reads the cells of each."""
    if (source := scope.context.source) is None or (
        name is None and not sources.reads_cluster(formula, scope)
    ):
        return None
    if name is None:
        inner, clusters = sources.over_clusters(formula, scope, source)
    else:
        clusters = sources.named_clusters(name, scope, source)
        named = np.flatnonzero(clusters != UNKNOWN)
        is_all = len(named) == len(clusters) or scope.context.mentioned is not None
        clusters = clusters if is_all else clusters[named]
        inner = sources.about(formula, scope, None if is_all else named, clusters)
    return OnSource(as_formula(formula, inner, in_cluster=True), clusters, name is not None), inner


def _cluster_numbers(expression: t.Expression, scope: Scope) -> np.ndarray:
    numbers = as_constant(expression, scope)
    if ((numbers < 0) | (numbers != np.round(numbers))).any():
        raise Error("clusters are numbered 0, 1, 2 and so on", scope.follow(expression)[0].span)
    return np.minimum(numbers, MAX_ROWS).astype(np.int64)


def _bound_on(name: str, expression: t.Expression, scope: Scope) -> Sides | None:
    """If the expression is one comparison of the named quantity: its sides, with that on the left."""
    return _comparison_led_by(lambda side: built_in_name(side, scope) == name, expression)


def _comparison_led_by(test: Callable[[t.Expression], object], expression: t.Expression) -> Sides | None:
    if not isinstance(expression, t.Comparison) or len(expression.operators) != 1:
        return None
    (left, right), (operator,) = expression.operands, expression.operators
    return Sides.of(left, operator, right).led_by(test)


def _across_clusters(expression: t.Expression, scope: Scope) -> Body | None:
    for name, body in (("separation", Separation), ("dispersion", Dispersion)):
        if sides := _bound_on(name, expression, scope):
            bound, strict = sides.only_bound(scope, is_upper=False, is_distance=True)
            return body(scope.context.features(expression.span), bound, strict)
    if sides := _bound_on("spread", expression, scope):
        (bound, strict), (call, home) = sides.only_bound(scope), scope.follow(sides.left)
        if not isinstance(call, t.Call):
            raise Error("`spread` needs a set", call.span, "write `spread(SET) <= N`")
        rows = counted_rows(arguments_of(call, "spread(SET)", 1)[0], home)
        return Spread(scope.broadcast(rows, home), bound, strict)
    if sides := _comparison_led_by(lambda side: kind_of(side, scope), expression):
        return _criterion_bound(sides, scope)
    return None


def _criterion_bound(sides: Sides, scope: Scope) -> CriterionBound | None:
    kind, name = kind_of(sides.left, scope), built_in_name(sides.left, scope)
    if name in ("largest", "smallest"):
        call, operator = scope.follow(sides.left)[0], "<=" if name == "largest" else ">="
        quantity = call.arguments[0].span.text if isinstance(call, t.Call) and call.arguments else "size"
        help = f"write `each cluster: {quantity} {operator} {sides.right.span.text}`"
        raise Error(f"`{name}` is an objective, and takes no bound", sides.span, help)
    if name == "sse":
        help = "write `minimize sse`, or bound the clusters' widths with `Diameter(D)`"
        raise Error("`sse` is an objective, and takes no bound", sides.span, help)
    if kind is None or not kind.takes_bound:
        return None
    criterion = as_criterion(kind, sides.left, scope)
    if sides.operator not in ("<", "<="):
        help = f"write `{sides.left.span.text} <= {sides.right.span.text}`"
        raise Error(f"`{name}` takes only an upper bound", sides.span, help)
    share = None
    if (total := criterion.total) is not None:
        share = percentage_bound(sides.right, scope, lambda: total, criterion.counts_rows)
    bound = share or as_amount(sides.right, scope, criterion.dimension)
    return CriterionBound(criterion, bound, sides.operator == "<")


def _nearest(expression: t.Expression, scope: Scope) -> Nearest:
    if (sides := _bound_on("nearest", expression, scope)) is None:
        raise Error(
            "`each row:` takes only a bound on `nearest`", expression.span, "write `each row: nearest <= E`"
        )
    bound, strict = sides.only_bound(scope, is_distance=True)
    return Nearest(scope.context.features(expression.span), bound, strict)
