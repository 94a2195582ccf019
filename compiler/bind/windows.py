"""Recognises `max(A) - min(B) <= C`, however its terms are spread over the two sides."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from knowclust.compiler.bind.atoms import built_in_name
from knowclust.compiler.bind.quantities import QUANTITIES, quantity_of, rounding_of
from knowclust.compiler.bind.scope import Deferred, Scope
from knowclust.compiler.bind.values import ZERO, as_amount, combine
from knowclust.compiler.bound import MIRRORED, Bounded
from knowclust.compiler.tables.dimensions import dimension_of
from knowclust.grammar import tree as t
from knowclust.grammar.errors import Error
from knowclust.grammar.source import Span


class _Summand(NamedTuple):
    sign: int
    expression: t.Expression
    scope: Scope


def _summands(expression: t.Expression, scope: Scope) -> list[_Summand]:
    if (found := scope.find(expression)) and isinstance(found[0], Deferred):
        parts = found[0].bound_by(_summands)
        # A name for a constant is kept, so that a conflict can offer another value for it.
        return parts if any(map(_extreme, parts)) else [_Summand(1, expression, scope)]
    match expression:
        case t.Minus(operand=operand):
            return _signed("-", operand, scope)
        case t.Arithmetic(operands=operands, operators=operators) if operators[0] in "+-":
            return [
                part
                for each in zip(("+", *operators), operands, strict=True)
                for part in _signed(*each, scope)
            ]
    return [_Summand(1, expression, scope)]


def _signed(sign: str, expression: t.Expression, scope: Scope) -> list[_Summand]:
    parts = _summands(expression, scope)
    return parts if sign == "+" else [part._replace(sign=-part.sign) for part in parts]


def _extreme(part: _Summand) -> str | None:
    name = built_in_name(part.expression, part.scope)
    return name if name in ("max", "min") and quantity_of(part.expression, part.scope) else None


def as_window(
    left: t.Expression, operator: str, right: t.Expression, span: Span, scope: Scope
) -> Bounded | None:
    """None unless the comparison has one `max` and one `min`, with opposite signs."""
    parts = _signed("+", left, scope) + _signed("-", right, scope)
    extremes = {_extreme(part): part for part in parts if _extreme(part)}
    constants = [part for part in parts if not _extreme(part)]
    if len(extremes) != 2 or len(constants) + 2 != len(parts) or extremes["max"].sign == extremes["min"].sign:
        return None
    last, first = extremes["max"], extremes["min"]
    label = " - ".join(part.scope.wording(part.expression) for part in (last, first))
    if (operator := operator if last.sign > 0 else MIRRORED[operator]) not in ("<", "<="):
        raise Error(f"`{label}` takes only an upper bound", span, f"write `{label} <= C`")
    ends, starts = (QUANTITIES[name].operand(*extremes[name][1:]) for name in ("max", "min"))
    dimension, bound = dimension_of("-", (ends.dimension, starts.dimension), span), ZERO
    for sign, expression, home in constants:
        amount = scope.broadcast(as_amount(expression, home, dimension), home)
        bound = combine(np.subtract if sign == last.sign else np.add, span, bound, amount)
    leaf = Bounded("window", (starts.data, ends.data), operator, bound, label, False, dimension)
    if starts.data is ends.data:
        return replace(leaf, quantity="diameter", data=QUANTITIES["span"].operand(*last[1:]).data)
    return replace(leaf, rounding=max(map(rounding_of, leaf.data)))
