"""A percentage that is the whole bound on a count is that share of all there is to count."""

from collections.abc import Callable

import numpy as np

from knowclust.compiler.bind.arithmetic import nearly_whole
from knowclust.compiler.bind.scope import Scope
from knowclust.compiler.bound import Amount
from knowclust.grammar import tree as t
from knowclust.grammar.builder import number_value
from knowclust.grammar.errors import Error
from knowclust.grammar.source import Span
from knowclust.support.arrays import Floats, Ints


def percentage_bound(
    bound: t.Expression, scope: Scope, total: Callable[[], Floats | Ints], counts_rows: bool = True
) -> Amount | None:
    """That share of `total()`, if the bound is written as a percentage, here or through names.

    Where rows are counted, a literal such as 0.15 could only be a share that lacks its sign, and is refused.
    """
    written = scope.follow(bound)[0]
    if not isinstance(written, t.Number):
        return None
    if placeholder := scope.context.placeholders.get(written):
        values = scope.broadcast(np.array(list(map(number_value, placeholder.words))), placeholder.scope)
        is_percentage = scope.broadcast(np.char.endswith(np.array(placeholder.words), "%"), placeholder.scope)
    else:
        values, is_percentage = np.array([written.value]), np.array([written.text.endswith("%")])
    if counts_rows and (is_fraction := (values > 0) & (values < 1) & ~is_percentage).any():
        raise _fraction_of_a_row(float(values[is_fraction][0]), written.span)
    if not is_percentage.any():
        return None
    if not np.isfinite(values).all():
        raise Error("this is too large a number", written.span)
    bounds = np.where(is_percentage, nearly_whole(values * total()), values)
    if not placeholder:
        _note_numbers(bound, written, scope, bounds)
    return Amount.of(bounds)


def _fraction_of_a_row(value: float, span: Span) -> Error:
    line = span.line_with(f"{100 * value:.12g}%")
    return Error(
        f"this bounds a number of rows by {value:g}", span, f"for a share of the rows, write `{line}`"
    )


def _note_numbers(bound: t.Expression, written: t.Number, scope: Scope, bounds: Floats) -> None:
    """A conflict suggests other values by rewriting these. A percentage keeps its sign; a name becomes a count."""
    span, numbers = written.span, scope.context.numbers
    numbers[Span(span.source, span.start, span.end - 1, span.line)] = round(100 * written.value, 12)
    if len(bounds) == 1:
        numbers.update((name.span, float(bounds[0])) for name in scope.top_level_names(bound))
