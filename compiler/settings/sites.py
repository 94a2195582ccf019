"""Where the centres of `clusters at` are, and how far each row is from each."""

from dataclasses import replace
from typing import Any

import numpy as np

from knowclust.compiler.bind.scope import Scope
from knowclust.compiler.bound import Amount, Bounded, OnClusters, Rule
from knowclust.compiler.bound.source import ClusterSource
from knowclust.compiler.model.metric import Metric
from knowclust.compiler.model.site_metric import (
    ANY_DISTANCE,
    MAX_TABLE_CELLS,
    Coordinates,
    Norm,
    Paths,
    SiteMetric,
)
from knowclust.compiler.model.sites import Sites
from knowclust.compiler.model.table_metric import TableMetric
from knowclust.compiler.settings.dataset import Dataset
from knowclust.compiler.settings.distances import PAIR_COLUMNS, GivenDistances, mention_rows, read_distances
from knowclust.compiler.settings.outline import Outline
from knowclust.compiler.tables.frames import as_table
from knowclust.compiler.tables.table import UNKNOWN, Table
from knowclust.grammar import tree as t
from knowclust.grammar.errors import Error
from knowclust.grammar.source import Span
from knowclust.support.arrays import Ints
from knowclust.support.geometry.paths import weighted_graph


def with_sites(
    source: ClusterSource | None, outline: Outline, dataset: Dataset, scope: Scope
) -> ClusterSource | None:
    """The source with its sites, if its clusters are `at` them."""
    line, setting = outline.settings.get("clusters"), outline.settings.get("distances")
    centres = None if source is None or source.data_rows is not None else source.table
    if setting is not None and scope.context.mentioned is not None:
        with Error.pointing_at(setting.span):
            mention_rows(_listed(setting, dataset, scope), centres, scope.context)
    if source is None or line is None or line.option("from") is not None:
        return source
    rows, own = dataset.table.given_rows(np.arange(dataset.table.n)), source.data_rows
    has_positions = own is None and outline.meanless_line is None and dataset.features is not None
    if scope.context.mentioned is not None or not (dataset.table.n or has_positions):
        return replace(source, sites=Sites(Coordinates(np.zeros((len(rows), 1)), np.zeros((len(source), 1)))))
    if setting is not None:
        given = given_distances(setting, centres, dataset, scope)
        sites = Sites(given.between(rows, given.of_centre if own is None else rows[own], takes_larger=False))
    elif outline.metric == "path":
        vertices = _rows_of(source.table, dataset.table, line.span) if own is None else own
        sites = Sites(paths(scope, outline.settings["metric"].span, vertices))
    else:
        with Error.pointing_at(line.span):
            sites = _by_features(source, dataset, outline.metric == "manhattan", line.span)
    return replace(source, sites=replace(sites, rows=own))


def between_rows(outline: Outline, dataset: Dataset, scope: Scope, span: Span) -> Metric:
    """The distances that `diameter`, `separation`, `nearest` and `within` measure by."""
    if (line := outline.meanless_line) is None or scope.context.mentioned is not None or not dataset.table.n:
        return dataset.metric_for(span) if line is None else Metric(np.zeros((dataset.table.n, 1)))
    n, source = dataset.table.n, scope.context.source
    if (key := (line.span.text, *(each.span.text for each in outline.adjacent_lines))) in dataset.distances:
        return dataset.distances[key]
    centres = None if source is None or source.data_rows is not None or source.sites is None else source.table
    given = given_distances(line, centres, dataset, scope) if line.name == "distances" else None
    if n * n > max(MAX_TABLE_CELLS, 0 if given is None else 2 * given.lengths.size + n):
        message = f"under `{line.span.text}`, `{span.text}` needs every pair's distance, and {n:,} rows have too many"
        raise Error(message, span, "bound `radius`, the distance to the centre, which needs no such table")
    if given is not None:
        rows = dataset.table.given_rows(np.arange(n))
        cells = given.between(rows, rows, takes_larger=True).table().copy()
    elif outline.metric == "path":
        cells = paths(scope, line.span, np.arange(n)).table()
        cells = np.maximum(cells, cells.T)  # The two directions round differently.
    else:
        points = dataset.metric_for(span).coordinates
        cells = Coordinates(points, points, "manhattan").table()
    np.fill_diagonal(cells, 0.0)
    return dataset.distances.setdefault(key, TableMetric.of(cells))


def _listed(setting: t.Setting, dataset: Dataset, scope: Scope) -> Table:
    file = scope.context.file(setting)
    if (key := setting.values[0].span.text) not in dataset.distances:
        dataset.distances[key] = as_table(file, PAIR_COLUMNS, beside=dataset.table)
    return dataset.distances[key]


def given_distances(
    setting: t.Setting, centres: Table | None, dataset: Dataset, scope: Scope
) -> GivenDistances:
    if (key := (setting.values[0].span.text, centres)) not in dataset.distances:
        with Error.pointing_at(setting.span):
            dataset.distances[key] = read_distances(_listed(setting, dataset, scope), centres, scope.context)
    return dataset.distances[key]


def paths(scope: Scope, span: Span, vertices: Ints) -> Paths:
    """From each row to these."""
    graph = scope.context.adjacency(span)
    if (is_missing := np.isnan(graph.steps)).any():
        a, b = (scope.table.row_name(int(end[is_missing.argmax()])) for end in (graph.a, graph.b))
        help = "give the file of `adjacent` a column `length`; write 1 in it to count the steps"
        raise Error(f"`metric path` adds up lengths, and the edge from {a} to {b} has none", span, help)
    edges = weighted_graph(graph.n, graph.a, graph.b, graph.steps)
    return Paths(edges, np.arange(graph.n), vertices, has_gaps=bool(graph.component.any()))


def _rows_of(centres: Table, table: Table, span: Span) -> Ints:
    rows = table.find_rows(names := centres.row_names())
    if not centres.has_ids or (rows == UNKNOWN).any():
        at = int((rows == UNKNOWN).argmax())
        help = "under `metric path`, give each centre the id of the row where it stands"
        raise Error(f"the centre `{names[at]}` is at no row: {centres.line(at)}", span, help)
    return rows


def _by_features(source: ClusterSource, dataset: Dataset, is_manhattan: bool, span: Span) -> Sites:
    own, shaped, features = dataset.metric_for(span), dataset.objective_metric, dataset.features
    assert shaped is not None and features is not None
    if (rows := source.data_rows) is not None:
        at: Any = (own, shaped) if len(rows) == dataset.table.n else (own.take(rows), shaped.take(rows))
    else:
        table = source.table
        for name in features.columns if table.matrix is None else ():
            if not table.has_column(name):
                help = "give each centre the feature columns, or write `from` for centres that are means"
                raise Error(
                    f"{table.label} has no column `{name}`, so its centres have no position", span, help
                )
        cells, gaps = features.read(table, span)
        if gaps is not None:
            message = features.empty_cell(table, cells, gaps, span).diagnostics[0].message
            raise Error(message, span, "a centre needs every feature, whatever `missing` says")
        at = features.in_own_units(cells, table, span), features.objective_metric(cells, table, span)

    def between(rows: Metric, centres: Metric, norm: Norm) -> SiteMetric:
        return Coordinates(rows.coordinates, centres.coordinates, "manhattan" if is_manhattan else norm)

    if not features.reshapes:  # On a sphere, `sse` squares the chord.
        return Sites(
            between(own, at[0], own.kind),
            None if own.kind == "euclidean" else between(own, at[0], "euclidean"),
        )
    return Sites(between(own, at[0], own.kind), between(shaped, at[1], "euclidean"))


def within_reach(source: ClusterSource | None, origin: int) -> list[Rule]:
    """The rule that no row is infinitely far from its centre."""
    if source is None or source.sites is None or not source.sites.metric.has_gaps:
        return []
    leaf = Bounded("radius", source.sites.metric, "<=", Amount.of(np.array([ANY_DISTANCE])), "radius", False)
    return [Rule(OnClusters(leaf, None), 1, np.array([origin]), None)]
