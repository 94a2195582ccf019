"""The `features` line."""

from dataclasses import replace
from typing import Literal

import numpy as np

from knowclust.compiler.bind.atoms import (
    arguments_of,
    as_column,
    as_keys,
    as_shapes,
    call_of,
    column_name,
    mentions_column,
    operands_of,
)
from knowclust.compiler.bind.scope import Context, Deferred, Scope
from knowclust.compiler.features.computed import ComputedFeature
from knowclust.compiler.features.pipeline import Features
from knowclust.compiler.model.metric import MAX_DENSE_CELLS
from knowclust.compiler.settings.outline import Outline
from knowclust.compiler.tables.columns import Column
from knowclust.compiler.tables.computed import Computation, ComputedColumn
from knowclust.compiler.tables.dimensions import DATE, NUMBER, require
from knowclust.compiler.tables.table import Table
from knowclust.grammar import tree as t
from knowclust.grammar.errors import Error
from knowclust.grammar.source import Span

_LARGEST_FACTOR = 1e30


def named_features(outline: Outline, scope: Scope) -> Features | None:
    if (features := _chosen_features(outline, scope)) is None:
        return None
    declared = scope.context.empty_cells
    return replace(features, empty={name: declared[name] for name in declared if name in features.columns})


def column_words(expression: t.Expression, scope: Scope) -> list[t.Expression]:
    """The words that must be columns in a feature or a weight, as far as can be told without the table."""
    if (found := scope.find(expression)) and isinstance(found[0], Deferred):
        return found[0].bound_by(column_words)
    if isinstance(expression, t.Word | t.Backticked):
        return [expression]
    call = call_of(expression, "geo", "text", "exact", "loose")
    parts = call.arguments if call else operands_of(expression)
    return [word for part in parts for word in column_words(part, scope)]


def _chosen_features(outline: Outline, scope: Scope) -> Features | None:
    table, setting = scope.table, outline.settings.get("features")
    cosine = outline.metric == "cosine"
    if setting is None:
        return None if table.matrix is None else _all_columns(table, set(), cosine, None)
    if setting.name == "features_all":
        left_out = {_named_column(word, scope).name for word in setting.values}
        _refuse_id_as_feature(scope.context, left_out, setting.span)
        return _all_columns(table, left_out, cosine, setting.span)
    if (shapes := as_shapes(setting.values[0], scope)) is not None and not setting.values[1:]:
        kind: Literal["geo", "columns"] = "geo" if shapes.is_in_degrees else "columns"
        return Features(
            kind, tuple(coordinate.name for coordinate in shapes.centroids), cosine and kind != "geo"
        )
    if (call := call_of(setting.values[0], "geo", "text")) is None or len(setting.values) > 1:
        return _listed(setting, scope, cosine)
    is_geo = call.name.text.lower() == "geo"
    if outline.metric not in ("", "path", "learned", "euclidean" if is_geo else "cosine"):
        raise Error(f"`{call.name.text}` has its own metric", outline.settings["metric"].span)
    if is_geo:
        angles = [_feature(as_column(angle, scope)) for angle in arguments_of(call, "geo(LAT, LON)", 2)]
        for angle, written in zip(angles, call.arguments, strict=True):
            require(NUMBER, angle.computation.dimension, written.span)
        return Features.of("geo", angles)
    column = _named_column(arguments_of(call, "text(COLUMN)", 1)[0], scope)
    return Features("text", (column.name,), cosine=True).with_vocabulary(table, setting.span)


def _named_column(expression: t.Expression, scope: Scope) -> Column:
    column = as_column(expression, scope)
    if column_name(expression, scope) is None:
        raise Error(f"expected a column of the table, and `{column.name}` is computed", expression.span)
    return column


def _listed(setting: t.Setting, scope: Scope, cosine: bool) -> Features:
    features: dict[tuple[Computation, bool], ComputedFeature] = {}
    factors: list[float] = []
    for value in setting.values:
        factor, rest, home = _without_factor(value, scope)
        if not abs(factor) <= _LARGEST_FACTOR:
            raise Error("this divides by zero, or its factor is too large", value.span)
        if whole := call_of(home.follow(rest)[0], "geo", "text"):
            message = f"`{whole.name.text}` must be the only feature, and takes no factor"
            raise Error(message, value.span, f"write `features {whole.span.text}`")
        call, shapes = call_of(home.follow(rest)[0], "onehot"), as_shapes(rest, home)
        if shapes is not None and shapes.is_in_degrees:
            help = "project the shapes first, or write `features geometry` alone"
            raise Error("positions in degrees cannot stand beside other features", value.span, help)
        columns = () if call else (as_column(rest, home),) if shapes is None else shapes.centroids
        for feature in [_one_hot(call, home.follow(rest)[1])] if call else map(_feature, columns):
            if features.setdefault((feature.computation, bool(call)), feature) is not feature:
                raise Error(f"the feature `{feature.label}` is given twice", setting.span)
            factors += [factor] * (len(feature.values) or 1)
    chosen = Features.of("columns", list(features.values()), cosine)
    return chosen if set(factors) == {1} else replace(chosen, factors=np.array(factors))


def _without_factor(expression: t.Expression, scope: Scope) -> tuple[float, t.Expression, Scope]:
    """The constant that multiplies a whole feature, and the rest. Dividing by `hours(1)` is a part of the rest."""
    written, home = scope.follow(expression)
    if not mentions_column(expression, scope):
        return 1.0, expression, scope
    if isinstance(written, t.Minus):
        factor, rest, home = _without_factor(written.operand, home)
        return -factor, rest, home
    if not isinstance(written, t.Arithmetic) or written.operators[0] not in "*/":
        return 1.0, expression, scope
    factor, kept = 1.0, []
    for sign, operand in zip(("*", *written.operators), written.operands, strict=True):
        constant = None if mentions_column(operand, home) else home.context.constant(operand, home)
        if constant is None or constant[1] is not NUMBER:
            kept.append((sign, operand))
        else:
            value = float(constant[0][0])
            factor *= value if sign == "*" else 1 / value if value else np.inf
    if kept[0][0] == "/":
        kept.insert(0, ("*", t.Number(written.span, "1", 1.0)))
    signs, operands = zip(*kept, strict=True)
    if len(operands) > 1:
        return factor, t.Arithmetic(written.span, operands, signs[1:]), home
    inner, rest, home = _without_factor(operands[0], home)
    return factor * inner, rest, home


def _feature(column: Column) -> ComputedFeature:
    computation = column.computation if isinstance(column, ComputedColumn) else Computation.of(column)
    return ComputedFeature(column.name, computation)


def _one_hot(call: t.Call, scope: Scope) -> ComputedFeature:
    keys = as_keys(arguments_of(call, "onehot(COLUMN)", 1)[0], scope)
    column, count = keys.column, len(keys.examples)
    scope.context.extent.need(keys.examples, call.span)
    if not count:
        raise Error(f"column `{column.name}` is empty", call.span)
    if count * scope.table.n > MAX_DENSE_CELLS:
        message = f"`{column.name}` has {count:,} values, which are too many for a feature each"
        raise Error(
            message, call.span, f"for free text, write `features text({call.arguments[0].span.text})`"
        )
    is_date = column.dimension is DATE and keys.matching != "exact"
    if is_date or (keys.by_number and not keys.are_long):
        values = scope.table.measures(column, call.span)[keys.examples].tolist()
    else:
        values = keys.texts
    return replace(_feature(column), values=tuple(values), matching=keys.matching)


def _refuse_id_as_feature(context: Context, left_out: set[str], span: Span) -> None:
    if (column := context.undeclared_id) is None or column in left_out or context.id_is_feature:
        return
    as_id, as_feature = map(context.data_line_with_id, (column, "none"))
    if context.data_line is None:
        as_id = f"`{span.text}{',' if left_out else ' except'} {column}`"
    help = f"write {as_id} if it names the rows, or {as_feature} if it is a feature"
    raise Error(f"`features all` would take the column `{column}` as a feature", span, help)


def _all_columns(table: Table, left_out: set[str], cosine: bool, span: Span | None) -> Features:
    if table.id_column is not None:
        left_out = left_out | {table.id_column.name}
    names = tuple(name for name in table.names if name and name not in {*left_out, table.shape_column})
    if not names:
        raise Error("there is no column to use as a feature", span)
    if table.matrix is not None:
        return Features("columns", names, cosine)
    return Features.of("columns", [_feature(table.column(name, span)) for name in names], cosine)
