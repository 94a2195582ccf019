"""The settings that say which rows there are, and where they lie."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from knowclust.compiler.bind.atoms import as_column, column_name
from knowclust.compiler.bind.conditions import CODE
from knowclust.compiler.bind.scope import KeyCache, Scope
from knowclust.compiler.bind.values import as_constant, listed_values
from knowclust.compiler.bound.objective import Scores
from knowclust.compiler.features.pipeline import Features
from knowclust.compiler.model.adjacency import Adjacency
from knowclust.compiler.model.metric import Metric
from knowclust.compiler.settings.features import column_words, named_features
from knowclust.compiler.settings.outline import FEATURE_SETTINGS, MISSING_POLICIES, Outline, path_of
from knowclust.compiler.tables.alignment import in_row_order
from knowclust.compiler.tables.columns import NumberColumn
from knowclust.compiler.tables.conversion import as_column as column_of
from knowclust.compiler.tables.dimensions import NUMBER, require
from knowclust.compiler.tables.empty import EmptyCells, with_empty_cells
from knowclust.compiler.tables.frames import as_table
from knowclust.compiler.tables.table import MAX_ROWS, Table
from knowclust.grammar import tree as t
from knowclust.grammar.errors import Error
from knowclust.grammar.quoting import column_word
from knowclust.grammar.source import Span
from knowclust.support.arrays import Floats, Ints, no_ints
from knowclust.support.budget import usable_cores

NewScope = Callable[[Table], Scope]  # The program's top-level names, over a table.


def whole_number(expression: t.Expression, scope: Scope, what: str) -> int:
    (value,) = as_constant(expression, scope)
    if value != round(value) or value < 0:
        raise Error(f"{what} must be a whole number, not {value:g}", expression.span)
    return int(value)


def open_table(outline: Outline, data: Any, new_scope: NewScope) -> Table | None:
    """None where the rows are just the names that the rules mention."""
    setting, scope = outline.settings.get("data"), new_scope(Table(0))
    if data is None and setting is None:
        return None
    if setting is not None and setting.name == "points":
        table = _points(setting, scope)
        table = table if data is None else _named_by_points(as_table(data), table, setting)
    else:
        with Error.pointing_at(setting.span if setting and data is None else None):
            source = path_of(setting) if setting and data is None else data
            table = as_table(source, columns_in_settings(outline, scope), **file_options(setting, source))
        table = with_declared_ids(table, setting)
    if not 0 < table.n <= MAX_ROWS:
        problem = "no rows" if not table.n else f"more than {MAX_ROWS:,} rows"
        raise Error(f"{table.label} has {problem}", setting.span if setting else None)
    return table


def file_options(setting: t.Setting | None, source: Any) -> dict[str, Any]:
    """`sheet` and `encoding`. They also speak of another file that is given in its place, if it is of the same kind."""
    suffix = Path(source).suffix.lower() if isinstance(source, str | Path) else None
    if setting is None or suffix != path_of(setting).suffix.lower():
        return {}
    options = {name: setting.option(name) for name in ("sheet", "encoding")}
    return {name: getattr(value, "text", "") for name, value in options.items() if value is not None}


def with_declared_ids(table: Table, setting: t.Setting | None) -> Table:
    word = None if setting is None else setting.option("id")
    if word is None or (
        isinstance(word, t.Word) and word.text.lower() == "none" and not table.has_column("none")
    ):
        return table
    name = getattr(word, "text", "")
    if not table.has_column(name) and name in getattr(table.index, "names", ()):
        is_known = table.id_column is not None
        return (
            table
            if is_known
            else table.with_ids(column_of(name, table.index.get_level_values(name)), word.span)
        )
    return table.with_ids(table.column(name, word.span), word.span)


def empty_cells(outline: Outline, scope: Scope) -> EmptyCells:
    """What the `empty` lines say, added up for each column."""
    declared: dict[str, list[str | float]] = {}
    for line in outline.empty_lines:
        written, columns = line.values
        items = (
            item for word in listed_values(written, scope) for item in listed_values(word.expression, scope)
        )
        cells = [_cell(item.expression, item.scope) for item in items]
        for column in listed_values(columns, scope):
            declared.setdefault(_header(column.expression, column.scope), []).extend(cells)
    return declared


def _header(expression: t.Expression, scope: Scope) -> str:
    """A column's name as the table spells it. Its cells are not read, since some may be yet to be declared empty."""
    name, table = column_name(expression, scope), scope.table
    if name is None or not table.has_column(name) or name in table.parameters:
        return as_column(expression, scope).name
    return table.names[table.headers.find(name)]


def _cell(expression: t.Expression, scope: Scope) -> str | float:
    written, home = scope.follow(expression)
    if isinstance(written, t.Word | t.Quoted) or (isinstance(written, t.Number) and CODE.match(written.text)):
        return written.text.strip()
    return float(as_constant(written, home)[0])


def _points(setting: t.Setting, scope: Scope) -> Table:
    first = scope.follow(setting.values[0])[0]
    if len(setting.values) == 1 and isinstance(first, t.Number | t.Arithmetic):
        return Table(whole_number(first, scope, "the number of points"), label="`points`")
    names: dict[str, None] = {}
    for word in setting.values:
        if (name := getattr(word, "text", "").strip()) in names:
            raise Error(f"duplicate id `{name}`", word.span)
        names[name] = None
    return Table(len(names), point_names=list(names))


def _named_by_points(table: Table, points: Table, setting: t.Setting) -> Table:
    if table.n != points.n:
        raise Error(f"this gives {points.n} rows, but the data has {table.n}", setting.span)
    return replace(table, point_names=points.point_names)


def columns_in_settings(outline: Outline, scope: Scope) -> list[str]:
    words: list[t.Expression] = []
    for name, setting in outline.settings.items():
        if name == "data" and (identity := setting.option("id")) and identity.span.text.lower() != "none":
            words.append(identity)
        elif name in ("features", "weight"):
            for value in setting.values:
                words += column_words(value, scope) or [value]
    names = (
        getattr(word, "text", None) if isinstance(word, t.Quoted) else column_name(word, scope)
        for word in words
    )
    return [name for name in names if name is not None]


@dataclass(frozen=True, eq=False)
class Dataset:
    """The rows that are clustered. `table.positions` places them in `table.whole` if some were dropped."""

    table: Table
    features: Features | None = None
    cells: Any = None
    span: Span | None = None
    keys: KeyCache = field(default_factory=dict, init=False)  # Kept from one binding to the next.
    adjacencies: dict[Any, Adjacency] = field(default_factory=dict, init=False)  # Likewise.
    distances: dict[Any, Any] = field(default_factory=dict, init=False)
    scores: dict[t.Setting, Scores] = field(default_factory=dict, init=False)

    @cached_property
    def own_metric(self) -> Metric:
        """The features in the table's own units, in which rules speak."""
        assert self.features is not None
        cells = self.cells
        if self._is_narrow:  # A rule reads each as the decimal that it prints as.
            cells = self.table.numbers(NumberColumn("", cells.ravel())).reshape(cells.shape)
        return self.features.in_own_units(cells, self.table, self.span)

    @property
    def _is_narrow(self) -> bool:
        """Whether the cells are an array of 32-bit floats, which the search reads in place."""
        return isinstance(self.cells, np.ndarray) and self.cells.dtype == np.float32

    @cached_property
    def objective_metric(self) -> Metric | None:
        if self.features is None:
            return None
        if not (self.features.reshapes or self._is_narrow):
            return self.own_metric
        return self.features.objective_metric(self.cells, self.table, self.span)

    def metric_for(self, span: Span) -> Metric:
        if self.features is None:
            raise Error("this needs distances, but the program names no features", span, self.features_hint())
        return self.own_metric

    def features_hint(self) -> str:
        table = self.table
        if table.load is None:
            return 'add `data "FILE"` and a line such as `features x, y`'
        identity = table.given.id_column
        columns = (
            table.unchecked_column(name) for name in table.names[:30] if name and table.names.count(name) == 1
        )
        names = [c.name for c in columns if c.is_numeric and (identity is None or c.name != identity.name)]
        return f"add a line such as `features {', '.join(map(column_word, names[:6])) or 'x, y'}`"

    def only(self, rows: Ints) -> Dataset:
        kept = self.table.given.take(self.table.given_rows(rows))
        return replace(self, table=kept, cells=self.cells[rows])


def prepare(table: Table, outline: Outline, new_scope: NewScope, features: Features | None = None) -> Dataset:
    """Read the features, by default those that the program names; fill their empty cells, and learn their scaling."""
    settings = outline.settings
    table = with_empty_cells(table, empty_cells(outline, new_scope(table)))
    span = settings["features"].span if "features" in settings else None
    features = features or named_features(outline, new_scope(table))
    if features is None:
        for name in settings.keys() & set(FEATURE_SETTINGS) - (
            {"metric"} if outline.metric == "path" else set()
        ):
            message = f"`{name}` is about features, but the program names none"
            raise Error(message, settings[name].span, Dataset(table).features_hint())
        return Dataset(table)
    cells, gaps = features.read(table, span)
    policy = outline.choice("missing", MISSING_POLICIES, "error")
    if policy in ("mean", "median") and features.kind != "text":
        features = features.with_fill(cells, policy, settings["missing"].span)
        cells = cells if gaps is None else features.filled(cells)
    elif gaps is not None and (policy != "drop" or gaps.all()):
        raise features.empty_cell(table, cells, gaps, span)
    dataset = Dataset(table, features, cells, span)
    if gaps is not None and policy == "drop":
        dataset = dataset.only(np.flatnonzero(~gaps))
    if scale := outline.choice("scale", ("standard", "minmax"), ""):
        if features.kind == "geo":
            raise Error(
                "positions from `geo` are already in one unit, and cannot be scaled", settings["scale"].span
            )
        features = features.with_scale(dataset.cells, scale)
    if reduce := settings.get("reduce"):
        count = whole_number(reduce.values[0], new_scope(dataset.table), "the number of components")
        features = features.with_projection(
            features.scaled(dataset.cells, dataset.table, span), count, reduce.span
        )
    return replace(dataset, features=features)


def without_outliers(dataset: Dataset, setting: t.Setting, scope: Scope, threads: int | None) -> Dataset:
    """Drop the rows of highest local outlier factor (Breunig et al.), but none that were named in `scope`."""
    from threadpoolctl import threadpool_limits

    from knowclust.support.geometry.neighbours import local_outlier_factor

    (share,) = as_constant(setting.values[0], scope)
    if not 0 <= share < 1:
        help = "write it as in `outliers 20%`"
        raise Error("the share of outliers must be from 0% to below 100%", setting.span, help)
    assert dataset.objective_metric is not None
    n = dataset.table.n
    candidates = np.delete(np.arange(n), np.concatenate([no_ints(), *scope.context.named_rows]))
    threads = usable_cores() if threads is None else min(max(threads, 1), usable_cores())
    with threadpool_limits(threads):
        scores = local_outlier_factor(dataset.objective_metric.points, threads=threads)[candidates]
    worst = candidates[np.argsort(-scores, kind="stable")[: min(int(share * n + 0.5), n - 1)]]
    return dataset.only(np.delete(np.arange(n), worst)) if len(worst) else dataset


def row_weights(outline: Outline, scope: Scope, given: Any) -> Floats | None:
    table, setting = scope.table, outline.settings.get("weight")
    span = setting.span if setting else None
    if given is not None:
        if setting is not None:
            raise Error("weights are given both here and in the call", span)
        n, given = table.given.n, in_row_order(table, given, "the weights")
        try:
            weights = np.array(given, np.float64)
        except (TypeError, ValueError):
            raise Error("the weights must be numbers") from None
        if weights.shape != (n,):
            raise Error(
                f"there must be one weight for each of the {n} rows, but their shape is {weights.shape}"
            )
        weights = table.kept(weights)
    elif setting is not None:
        column = as_column(setting.values[0], scope)
        require(NUMBER, column.dimension, setting.values[0].span)
        weights = table.numbers(column, span)
        if column_name(setting.values[0], scope) is None:  # So that no part of the table has only zeros.
            scope.context.extent.need(np.flatnonzero(weights > 0)[:1], span)
    else:
        return None
    if (wrong := ~((weights >= 0) & (weights <= 1e100))).any():
        raise Error(f"a weight is empty, negative or too large: {table.place(int(wrong.argmax()))}", span)
    if not weights.any():
        raise Error("every weight is zero", span)
    return weights
