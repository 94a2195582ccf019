"""Statements as bound rules."""

from collections.abc import Iterator, Sequence

import numpy as np

from knowclust.compiler.bind import blocks
from knowclust.compiler.bind.atoms import arguments_of, call_of
from knowclust.compiler.bind.empty_links import refuse_deciding_empty_links
from knowclust.compiler.bind.formulas import as_formula, bounded
from knowclust.compiler.bind.scope import Scope
from knowclust.compiler.bind.values import as_constant, counted_rows
from knowclust.compiler.bound import Body, Link, Nearest, OnClusters, OnPairs, Rule, Separation, Spread
from knowclust.compiler.tables.table import MAX_ROWS
from knowclust.grammar import tree as t
from knowclust.grammar.errors import Error
from knowclust.support.arrays import Floats, Ints


def bind(statement: t.Statement, scope: Scope, origin: Ints) -> list[Rule]:
    """`origin` has an entry for each turn of `scope`."""
    found = _bodies([statement], scope, None)
    return [
        Rule(body, inner.turns, inner.bring(origin, scope), weight)
        for body, inner, weight in found
        if inner.turns
    ]


def _bodies(
    statements: Sequence[t.Statement], scope: Scope, weight: Floats | None
) -> Iterator[tuple[Body, Scope, Floats | None]]:
    for statement in statements:
        match statement:
            case t.Soft(weight=given, rule=rule):
                factor = np.ones(1) if given is None else as_constant(given, scope)
                if (factor < 0).any():
                    raise Error("the weight of a soft rule cannot be negative", statement.span)
                yield from _bodies([rule], scope, factor if weight is None else weight * factor)
            case t.For(loop=loop, body=body):
                for inner in blocks.turns_of_loop(loop, scope):
                    inner_weight = None if weight is None else inner.bring(weight, scope)
                    yield from _bodies(*blocks.with_lets(body, inner), inner_weight)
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
        case t.Comprehension(name=name, body=body, loops=loops) if name.text.lower() == "all":
            statement: t.Statement = t.Holds(body.span, body)
            for loop in reversed(loops):
                statement = t.For(loop.span, loop, (statement,))
            yield from _bodies([statement], scope, weight)
        case t.Call() if not call_of(expression, "ml", "cl"):
            with blocks.called(expression, scope) as (statements, inner):
                yield from _bodies(statements, inner, weight)
        case _:
            yield _across_clusters(expression, scope) or _on_pairs(expression, scope), scope, weight


def _on_pairs(expression: t.Expression, scope: Scope) -> OnPairs:
    formula = as_formula(expression, scope, in_cluster=False)
    if scope.context.mentioned is None and not isinstance(formula, Link):
        refuse_deciding_empty_links(formula, np.ones(scope.turns, np.bool_))
    return OnPairs(formula)


def _cluster_numbers(expression: t.Expression, scope: Scope) -> np.ndarray:
    numbers = as_constant(expression, scope)
    if ((numbers < 0) | (numbers != np.round(numbers))).any():
        raise Error("clusters are numbered 0, 1, 2 and so on", scope.follow(expression)[0].span)
    return np.minimum(numbers, MAX_ROWS).astype(np.int64)


def _sides(expression: t.Expression) -> dict | None:
    if isinstance(expression, t.Comparison) and len(expression.operators) == 1:
        return {
            "left": expression.operands[0],
            "operator": expression.operators[0],
            "right": expression.operands[1],
        }
    return None


def _across_clusters(expression: t.Expression, scope: Scope) -> Body | None:
    if (sides := _sides(expression)) is None:
        return None
    if found := bounded("separation", **sides, scope=scope, above=False):
        return Separation(scope.context.features(expression.span), *found[2:])
    if found := bounded("spread", **sides, scope=scope):
        quantity, home = found[:2]
        if not isinstance(quantity, t.Call):
            raise Error("`spread` needs a set", quantity.span, "write `spread(SET) <= N`")
        return Spread(
            scope.bring(counted_rows(arguments_of(quantity, "spread(SET)", 1)[0], home), home), *found[2:]
        )
    return None


def _nearest(expression: t.Expression, scope: Scope) -> Nearest:
    sides = _sides(expression)
    if sides is None or (found := bounded("nearest", **sides, scope=scope)) is None:
        raise Error(
            "`each row:` takes only a bound on `nearest`", expression.span, "write `each row: nearest <= E`"
        )
    return Nearest(scope.context.features(expression.span), *found[2:])
