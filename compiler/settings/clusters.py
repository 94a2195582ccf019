"""The `clusters` line, with its source, and the `optional` line."""

from dataclasses import replace
from typing import Any

import numpy as np

from knowclust.compiler.bind.atoms import as_column
from knowclust.compiler.bind.scope import Scope
from knowclust.compiler.bind.values import ONE, ZERO, as_family, counted_rows
from knowclust.compiler.bound import Aggregate, Compare, Family, LinearExpression, OnSource, Rule
from knowclust.compiler.bound.source import ClusterSource
from knowclust.compiler.model.model import CountRule
from knowclust.compiler.settings.dataset import whole_number
from knowclust.compiler.settings.outline import file_of, source_of
from knowclust.compiler.tables.frames import as_table
from knowclust.compiler.tables.table import MAX_ROWS, Table
from knowclust.grammar import tree as t
from knowclust.grammar.errors import Error
from knowclust.support.arrays import Bools, Sets

MAX_LISTED_CLUSTERS = 1_000_000


def cluster_count(setting: t.Setting, scope: Scope, origin: int) -> list[CountRule]:
    """There is none for a plain `clusters any`."""
    source, written = scope.context.source, [v for v in setting.values if not isinstance(v, t.Option)]
    if scope.context.mentioned is not None or not setting.values:
        return []
    if source is not None and not written:
        return [CountRule(len(source), len(source), origin)]
    if isinstance(word := written[0], t.Word) and word.text.lower() == "any" and not written[1:]:
        return [] if source is None else [CountRule(1, len(source), origin)]
    counts = [min(whole_number(value, scope, "the number of clusters"), 1000 * MAX_ROWS) for value in written]
    if counts[0] < 1:
        raise Error("there must be at least one cluster", setting.span)
    if counts[0] > counts[-1]:
        raise Error("this range is empty", setting.span, "put the smaller number first")
    return [CountRule(counts[0], counts[-1], origin)]


def read_cluster_source(
    setting: t.Setting, scope: Scope, file: Any, has_means: bool = True
) -> ClusterSource | None:
    """`file` is the path or the table in memory, if the line names a file. Without means, centres are at rows by default."""
    if (written := source_of(setting)) is None:
        return None if has_means else ClusterSource(scope.table, np.arange(scope.table.n))
    name = file_of(setting)
    for option in ("named",) if name else ("id", "sheet", "encoding"):
        if (value := setting.option(option)) is not None:
            help = 'write `from "FILE" id COLUMN`, or `from SET named COLUMN`'
            raise Error(
                f"`{option}` does not go with {'a file' if name else 'a set of rows'}", value.span, help
            )
    with Error.pointing_at(setting.span):
        source = _of_file(setting, file, scope) if name else _of_rows(written, setting, scope)
        if not len(source) and scope.context.mentioned is None:
            raise Error("this gives no cluster", written.span)
        if source.table.has_ids and source.table.has_id("-1"):
            raise Error("a cluster cannot be called `-1`, which marks a row that is in none")
    return source


def _of_file(setting: t.Setting, file: Any, scope: Scope) -> ClusterSource:
    given = {name: setting.option(name) for name in ("id", "sheet", "encoding")}
    options: dict[str, Any] = {name: getattr(value, "text", "") for name, value in given.items() if value}
    identity = options.pop("id", None)
    table = as_table(file, [identity] if identity else [], beside=scope.table, **options)
    if table.n > MAX_LISTED_CLUSTERS:
        raise Error(f"this offers {table.n:,} clusters, and the limit is {MAX_LISTED_CLUSTERS:,}")
    is_by_position = identity is None or (identity.lower() == "none" and not table.has_column("none"))
    return ClusterSource(table if is_by_position else table.with_ids(table.column(identity or "")))


def _of_rows(written: t.Expression, setting: t.Setting, scope: Scope) -> ClusterSource:
    family = as_family(written, scope)
    rows = family.sets[family.of_iteration[0]]
    if len(rows) < scope.table.n:
        scope.context.named_rows.append(rows)  # So that they are not dropped as outliers.
    table: Table = scope.table.take(rows)
    if (named := setting.option("named")) is not None:
        table = replace(table, whole=None, positions=None).with_ids(as_column(named, scope).take(rows))
    return ClusterSource(table, rows)


def own_rows(source: ClusterSource | None, origin: int) -> list[Rule]:
    """The rule that a row which stands for a cluster in use is in that cluster."""
    if source is None or source.data_rows is None or not len(source):
        return []
    clusters = np.arange(len(source))
    family = Family(Sets(np.arange(len(source) + 1), source.data_rows), clusters)
    count = Aggregate("count", family, None, lambda at: "the count of its own row")
    holds = Compare(LinearExpression(((ONE, count),), ZERO), ">=", LinearExpression((), ONE))
    return [Rule(OnSource(holds, clusters, is_by_name=False), len(source), np.array([origin]), None)]


def optional_rows(setting: t.Setting, scope: Scope) -> Bools:
    family, optional = counted_rows(setting.values[0], scope), np.zeros(scope.table.n, np.bool_)
    optional[family.sets[family.of_iteration[0]]] = True
    return optional
