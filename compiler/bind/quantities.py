"""The quantities of a cluster that are compared alone with a constant, and how their arguments are read.

An entry of `QUANTITIES` is all that the language needs for one: it is then parsed, bound, negated, coloured and
completed. `verify/quantities.py` says how it is measured.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from knowclust.compiler.bind.atoms import (
    arguments_of,
    as_column,
    as_keys,
    as_shapes,
    built_in_name,
    call_of,
    filled_measures,
    filled_numbers,
)
from knowclust.compiler.bind.grouping import refuse_ambiguous_groups
from knowclust.compiler.bind.scope import Deferred, Scope
from knowclust.compiler.model.adjacency import Adjacency
from knowclust.compiler.model.clustering import Clustering
from knowclust.compiler.model.metric import Metric, MetricKind, on_sphere
from knowclust.compiler.tables.columns import Column
from knowclust.compiler.tables.computed import FUNCTIONS
from knowclust.compiler.tables.dimensions import DATE, DURATION, NUMBER, Dimension, in_days
from knowclust.compiler.tables.shapes import ShapeColumn
from knowclust.compiler.tables.table import Table
from knowclust.grammar import tree as t
from knowclust.grammar.errors import Error
from knowclust.grammar.source import Span
from knowclust.support.arrays import Floats, Ints


class Operand(NamedTuple):
    """What a quantity is taken over."""

    data: Any  # That of its bound leaf.
    dimension: Dimension = NUMBER  # The quantity's own.
    is_in_days: bool = False  # Whether it is a number that counts days.
    rounding: float = 0.0  # As in `Bounded`.


@dataclass(frozen=True)
class Quantity:
    measured_as: str  # The `quantity` of its bound leaf. Two names in the language may share one.
    columns: int | None  # How many it takes. None is any number, and with none it is written as a bare word.
    read: Callable[[Sequence[Deferred], Scope, Span], Operand]  # From those arguments.
    overall: Callable[[Any, Scope, Span], float]  # From the operand's data, its value on the whole table.
    is_two_sided: bool = False  # Otherwise it takes only an upper bound.

    def operand(self, written: t.Expression, scope: Scope) -> Operand:
        arguments = scope.list_items(written.arguments, True) if isinstance(written, t.Call) else []
        if self.columns not in (None, len(arguments)):
            name, columns = built_in_name(written, scope), ", ".join(["COLUMN"] * (self.columns or 0))
            message = (
                f"`{name}` is given {len(arguments)} arguments" if arguments else f"`{name}` needs a column"
            )
            raise Error(message, written.span, f"write `{name}({columns})`" if columns else f"write `{name}`")
        return self.read(arguments, scope, written.span)


def _metric(columns: Sequence[Deferred], scope: Scope, span: Span) -> Operand:
    """Distances over these columns, or with none over the features. Beside numbers, times count in days."""
    if not columns:
        return Operand(scope.context.features(span), is_in_days=scope.context.features_in_days)
    key, axes, dimensions = zip(*map(_axes, columns), strict=True)
    has_times, only_times = set(dimensions) != {NUMBER}, NUMBER not in dimensions
    if key not in (known := scope.context.metrics):
        # Beside other columns, a position counts by the straight line through the Earth.
        kind: MetricKind = "geo" if len(key) == 1 and len(key[0]) == 2 else "euclidean"
        known[key] = Metric(
            np.column_stack(axes if only_times else list(map(in_days, axes, dimensions))), kind
        )
    return Operand(known[key], DURATION) if only_times else Operand(known[key], is_in_days=has_times)


def centroid_metric(shapes: ShapeColumn, table: Table, span: Span) -> Metric:
    if shapes.empty.any():
        raise Error(
            f"a shape is missing: {table.place(int(shapes.empty.argmax()))}",
            span,
            "draw it, or remove the row",
        )
    first, second = (coordinate.values for coordinate in shapes.centroids)
    if shapes.is_in_degrees:
        return Metric(on_sphere(first, second, table.place, span), "geo")
    return Metric(np.column_stack([first, second]))


def _axes(item: Deferred) -> tuple[tuple[Column, ...], Floats, Dimension]:
    written, home = item.scope.follow(item.expression)
    if (shapes := as_shapes(written, home)) is not None:
        return (
            (shapes,) * (1 + shapes.is_in_degrees),
            centroid_metric(shapes, home.table, written.span).points,
            NUMBER,
        )
    if (geo := call_of(written, "geo")) is None:
        return (as_column(written, home),), *filled_measures(written, home)
    angles = arguments_of(geo, "geo(LAT, LON)", 2)
    latitude, longitude = (filled_numbers(angle, home) for angle in angles)
    points = on_sphere(latitude, longitude, home.table.place, written.span)
    return tuple(as_column(angle, home) for angle in angles), points, NUMBER


def _overall_diameter(metric: Metric, scope: Scope, span: Span) -> float:
    scope.context.extent.require_whole(span)
    return metric.from_line(metric.largest_diameter(Clustering(np.zeros(scope.table.n, np.int64), 1)))


def _codes(columns: Sequence[Deferred], scope: Scope, span: Span) -> Operand:
    """For each row, a number from 0 that equal values share; -1 for an empty cell."""
    written, home = columns[0].scope.follow(columns[0].expression)
    keys = as_keys(written, home)
    refuse_ambiguous_groups(keys, scope, written.span)
    return Operand(keys.codes)


def _overall_distinct(codes: Ints, scope: Scope, span: Span) -> float:
    scope.context.extent.require_whole(span)
    return float(codes.max() + 1)


def rounding_of(cells: Floats) -> float:
    """How far floating point can move a difference of these."""
    return 16 * float(np.finfo(np.float64).eps * np.abs(cells).max(initial=0))


def _cells(columns: Sequence[Deferred], scope: Scope, span: Span) -> Operand:
    cells, dimension = filled_measures(columns[0].expression, columns[0].scope)
    return Operand(cells, dimension, rounding=rounding_of(cells) / 16 if dimension is DATE else 0.0)


def _overall_extreme(extreme: Callable[[Floats], float], cells: Floats, scope: Scope, span: Span) -> float:
    scope.context.extent.require_whole(span)
    return extreme(cells)


def _spread_cells(columns: Sequence[Deferred], scope: Scope, span: Span) -> Operand:
    cells, dimension = filled_measures(columns[0].expression, columns[0].scope)
    return Operand(cells, NUMBER if dimension is NUMBER else DURATION)


def _overall_deviation(cells: Floats, scope: Scope, span: Span) -> float:
    add = scope.context.extent.sum
    count = max(add(np.ones(len(cells))), 1)
    mean = add(cells) / count
    deviation = math.sqrt(add(np.square(cells - mean)) / count)
    # Equal cells differ from their mean by its rounding.
    return deviation if deviation > 1e-14 * abs(mean) else 0.0


def _graph(columns: Sequence[Deferred], scope: Scope, span: Span) -> Operand:
    return Operand(scope.context.adjacency(span))


def _overall_pieces(graph: Adjacency, scope: Scope, span: Span) -> float:
    return float(graph.component.max(initial=-1) + 1)


def _to_centres(columns: Sequence[Deferred], scope: Scope, span: Span) -> Operand:
    return Operand(scope.context.sites(span).metric, is_in_days=scope.context.features_in_days)


def _no_overall(data: Any, scope: Scope, span: Span) -> float:
    raise Error("the whole table has no centre, and so no `radius`", span, "write `overall(diameter)`")


QUANTITIES = {
    "pieces": Quantity("pieces", 0, _graph, _overall_pieces),
    "radius": Quantity("radius", 0, _to_centres, _no_overall),
    "diameter": Quantity("diameter", None, _metric, _overall_diameter),
    "span": Quantity("diameter", 1, _metric, _overall_diameter),
    "distinct": Quantity("distinct", 1, _codes, _overall_distinct, is_two_sided=True),
    "std": Quantity("std", 1, _spread_cells, _overall_deviation, is_two_sided=True),
    "max": Quantity("max", 1, _cells, partial(_overall_extreme, np.max), is_two_sided=True),
    "min": Quantity("min", 1, _cells, partial(_overall_extreme, np.min), is_two_sided=True),
}


def quantity_of(expression: t.Expression, scope: Scope) -> Quantity | None:
    written, home = scope.follow(expression)
    name = built_in_name(written, home) or ""
    if name in FUNCTIONS and not (isinstance(written, t.Call) and len(written.arguments) == 1):
        return None  # A function on numbers may share its name, and takes another number of arguments.
    return QUANTITIES.get(name)
