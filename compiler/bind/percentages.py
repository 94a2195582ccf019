"""A percentage that is the whole bound on a count is that share of all there is to count."""

from collections.abc import Callable, Mapping

import numpy as np

from knowclust.compiler.bind.scope import Scope
from knowclust.compiler.bound import Amount
from knowclust.compiler.tables.computed import nearly_whole
from knowclust.grammar import tree as t
from knowclust.grammar.errors import Error
from knowclust.grammar.source import Span
from knowclust.support.arrays import Floats, Ints


def percentage_bound(
    bound: t.Expression, scope: Scope, total: Callable[[], Floats | Ints], counts_rows: bool = True
) -> Amount | None:
    """That share of `total()`, if the bound is written as a percentage, here or through names.

    Where rows are counted, a literal such as 0.15 could only be a share that lacks its sign. It is noted
    for `refuse_row_fractions`.
    """
    written = scope.follow(bound)[0]
    if not isinstance(written, t.Number):
        return None
    if placeholder := scope.context.placeholders.get(written):
        values = scope.broadcast(placeholder.values, placeholder.scope)
        is_percentage = scope.broadcast(np.char.endswith(np.array(placeholder.words), "%"), placeholder.scope)
    else:
        values, is_percentage = np.array([written.value]), np.array([written.text.endswith("%")])
    if counts_rows and (is_fraction := (values > 0) & (values < 1) & ~is_percentage).any():
        scope.context.row_fractions[written.span] = float(values[is_fraction][0])
    if not is_percentage.any():
        return None
    if not np.isfinite(values).all():
        raise Error("this is too large a number", written.span)
    bounds = np.where(is_percentage, nearly_whole(values * total()), values)
    if not placeholder:
        _note_numbers(bound, written, scope, bounds)
    return Amount.of(bounds)


def refuse_row_fractions(fractions: Mapping[Span, float]) -> None:
    """Those of one statement at once, so that the line which is shown mends all that stand on it."""
    for span, value in fractions.items():
        line = span.line_with({each: f"{100 * fractions[each]:.12g}%" for each in fractions})
        help = f"for a share of the rows, write `{line}`"
        raise Error(f"this bounds a number of rows by {value:g}", span, help)


def note_number(written: t.Number, scope: Scope) -> None:
    """A conflict suggests other values by rewriting the numbers that are noted. A percentage keeps its sign."""
    span, value = written.span, written.value
    if written.text.endswith("%"):
        span, value = Span(span.source, span.start, span.end - 1, span.line), round(100 * value, 12)
    scope.context.numbers[span] = value


def _note_numbers(bound: t.Expression, written: t.Number, scope: Scope, bounds: Floats) -> None:
    """A name for a percentage is rewritten as a count."""
    note_number(written, scope)
    if len(bounds) == 1:
        scope.context.numbers.update((name.span, float(bounds[0])) for name in scope.top_level_names(bound))
