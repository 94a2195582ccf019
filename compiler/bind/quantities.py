"""The quantities of a cluster that are compared alone with a constant, and how their arguments are read.

An entry of `QUANTITIES` is all that the language needs for one: it is then parsed, bound, negated, coloured and
completed. `verify/quantities.py` says how it is measured.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from knowclust.compiler.bind.arithmetic import FUNCTIONS
from knowclust.compiler.bind.atoms import (
    arguments_of,
    as_column,
    as_keys,
    built_in_name,
    call_of,
    filled_numbers,
)
from knowclust.compiler.bind.grouping import refuse_ambiguous_groups
from knowclust.compiler.bind.scope import Deferred, Scope
from knowclust.compiler.model.metric import Metric, MetricKind, on_sphere
from knowclust.grammar import tree as t
from knowclust.grammar.errors import Error
from knowclust.grammar.source import Span
from knowclust.support.arrays import Ints


@dataclass(frozen=True)
class Quantity:
    measured_as: str  # The `quantity` of its bound leaf. Two names in the language may share one.
    columns: int | None  # How many it takes. None is any number, and with none it is written as a bare word.
    read: Callable[[Sequence[Deferred], Scope, Span], Any]  # From those arguments, the `data` of its leaf.
    is_two_sided: bool = False  # Otherwise it takes only an upper bound.

    def data(self, written: t.Expression, scope: Scope) -> Any:
        arguments = scope.flattened(written.arguments) if isinstance(written, t.Call) else []
        if self.columns not in (None, len(arguments)):
            name, columns = built_in_name(written, scope), ", ".join(["COLUMN"] * (self.columns or 0))
            message = (
                f"`{name}` is given {len(arguments)} arguments" if arguments else f"`{name}` needs a column"
            )
            raise Error(message, written.span, f"write `{name}({columns})`" if columns else f"write `{name}`")
        return self.read(arguments, scope, written.span)


def _metric(columns: Sequence[Deferred], scope: Scope, span: Span) -> Metric:
    """Distances over these columns, or with none over the features."""
    if not columns:
        return scope.context.features(span)
    axes = [_axes(column) for column in columns]
    key, known = tuple(names for names, _ in axes), scope.context.metrics
    if key not in known:
        # Beside other columns, a position counts by the straight line through the Earth.
        kind: MetricKind = "geo" if len(key) == 1 and len(key[0]) == 2 else "euclidean"
        known[key] = Metric(np.column_stack([points for _, points in axes]), kind)
    return known[key]


def _axes(item: Deferred) -> tuple[tuple[str, ...], np.ndarray]:
    written, home = item.scope.follow(item.expression)
    geo = call_of(written, "geo")
    columns = arguments_of(geo, "geo(LAT, LON)", 2) if geo else (written,)
    names = tuple(as_column(column, home).name for column in columns)
    numbers = [filled_numbers(column, home) for column in columns]
    return names, on_sphere(numbers[0], numbers[1], home.table.place, written.span) if geo else numbers[0]


def _codes(columns: Sequence[Deferred], scope: Scope, span: Span) -> Ints:
    """For each row, a number from 0 that equal values share; -1 for an empty cell."""
    written, home = columns[0].scope.follow(columns[0].expression)
    keys = as_keys(written, home)
    refuse_ambiguous_groups(keys, scope, written.span)
    return keys.codes


QUANTITIES = {
    "diameter": Quantity("diameter", None, _metric),
    "span": Quantity("diameter", 1, _metric),
    "distinct": Quantity("distinct", 1, _codes, is_two_sided=True),
}


def quantity_of(expression: t.Expression, scope: Scope) -> Quantity | None:
    written, home = scope.follow(expression)
    name = built_in_name(written, home) or ""
    if name in FUNCTIONS and isinstance(written, t.Call) and len(written.arguments) == FUNCTIONS[name][1]:
        return None  # A function on numbers may share its name, and takes another number of arguments.
    return QUANTITIES.get(name)
