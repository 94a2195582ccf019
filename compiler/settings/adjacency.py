"""The `adjacent` lines: edges from a file, from polygons, from Voronoi cells or from nearest neighbours."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from knowclust.compiler.bind.atoms import built_in_name
from knowclust.compiler.bind.pair_tables import check_pair_count, read_pairs
from knowclust.compiler.bind.quantities import QUANTITIES, centroid_metric
from knowclust.compiler.bind.scope import Deferred, Scope
from knowclust.compiler.bound import TOLERANCE
from knowclust.compiler.model.adjacency import Adjacency
from knowclust.compiler.model.metric import Metric, on_sphere
from knowclust.compiler.settings.dataset import Dataset, whole_number
from knowclust.compiler.settings.outline import path_of
from knowclust.compiler.tables.table import Table
from knowclust.grammar import tree as t
from knowclust.grammar.errors import Error, did_you_mean
from knowclust.grammar.source import Span
from knowclust.support.arrays import Floats, Ints, Sets, no_ints
from knowclust.support.graphs import biclique_edges, clique_edge_count, clique_edges

_EDGES = "pairs of rows adjacent"
_FORMS = ("borders", "touching", "voronoi", "nearest")
_USAGE = 'write `adjacent "FILE"`, `adjacent borders`, `adjacent voronoi(x, y)` or `adjacent nearest(8)`'

# What decides a line's edges, by which they are kept from one binding to the next; and how to find them.
_Source = tuple[Any, Callable[[], Adjacency]]


def adjacency_of(lines: Sequence[t.Setting], dataset: Dataset, scope: Scope, span: Span) -> Adjacency:
    """The union of the lines' edges, or the default. `span` is what needs them."""
    context, n = scope.context, scope.table.n
    context.extent.require_whole(span)
    if context.mentioned is not None:
        return Adjacency.of(n, no_ints(), no_ints())
    sources = [_source(line, scope) for line in lines] or [_default(dataset, scope, span)]
    known, key = dataset.adjacencies, tuple(key for key, _ in sources)
    if key not in known:
        for each, find in sources:
            known[each,] = known.get((each,)) or find()
        known[key] = Adjacency.union([known[each,] for each in key])
    return known[key]


def check_lines(lines: Sequence[t.Setting], scope: Scope) -> None:
    """Mistakes are reported even in a line that nothing uses, and a file's ids count as mentioned."""
    for line in lines:
        scope.context.extent.require_whole(line.span)
        is_file = isinstance(line.values[0], t.Quoted)
        if scope.context.mentioned is None:
            _source(line, scope)
            if is_file:
                scope.context.adjacency(line.span)
        elif is_file:
            _of_file(line, scope)


def _default(dataset: Dataset, scope: Scope, span: Span) -> _Source:
    features, shapes = dataset.features, scope.table.shapes(span)
    if shapes is not None and shapes.are_polygons.any():
        return ("borders",), lambda: _of_polygons(scope.table, span, needs_border=True)
    if features is None or features.kind == "text" or len(features.names) != 2 or features.cosine:
        raise Error("this needs to know which rows are adjacent", span, _USAGE)
    return ("voronoi",), lambda: _voronoi(dataset.own_metric, span)


def _source(line: t.Setting, scope: Scope) -> _Source:
    (written,), span = line.values, line.span
    if isinstance(written, t.Quoted):
        return ("file", path_of(line)), lambda: _of_file(line, scope)
    written, home = scope.follow(written)
    name = built_in_name(written, home)
    arguments = home.flattened(written.arguments) if isinstance(written, t.Call) else []
    if name in ("borders", "touching") and not isinstance(written, t.Call):
        if scope.table.shape_column is None:
            help = "read the data from GeoJSON, a shapefile, a GeoPackage or GeoParquet, or write `adjacent voronoi`"
            raise Error(f"`{name}` is about polygons, and {scope.table.label} has no shapes", span, help)
        return (name,), lambda: _of_polygons(scope.table, span, needs_border=name == "borders")
    if name == "voronoi":
        metric, key = _positions(arguments, scope, span)
        if metric.kind != "geo" and metric.points.shape[1] != 2:
            help = "name two columns, as in `voronoi(x, y)`, or write `adjacent nearest(8)`"
            raise Error(f"Voronoi cells need two coordinates, not {metric.points.shape[1]}", span, help)
        return ("voronoi", *key), lambda: _voronoi(metric, span)
    if name == "nearest" and arguments:
        count = whole_number(arguments[0].expression, arguments[0].scope, "the number of nearest rows")
        metric, key = _positions(arguments[1:], scope, span)
        return ("nearest", count, *key), lambda: _nearest(metric, count, span)
    near = did_you_mean(name, _FORMS) if name and name not in _FORMS else None
    raise Error(f"`{written.span.text}` cannot follow `adjacent`", written.span, near or _USAGE)


def _positions(columns: Sequence[Deferred], scope: Scope, span: Span) -> tuple[Metric, tuple[Any, ...]]:
    """Over these columns, as `diameter` reads them, or with none over the features."""
    metric = QUANTITIES["diameter"].read(columns, scope, span).data
    return metric, ((metric.kind, metric.points.shape, hash(metric.points.tobytes())) if columns else ())


def _of_file(line: t.Setting, scope: Scope) -> Adjacency:
    with Error.pointing_at(line.span):
        pairs = read_pairs(scope.context.file(line), "length", scope.context, needs_value=False)
        if pairs.values is not None:
            pairs.refuse(pairs.values < 0, "a length is negative")
    return Adjacency.of(scope.table.n, pairs.a, pairs.b, pairs.values)


def _of_polygons(table: Table, span: Span, needs_border: bool) -> Adjacency:
    shapes = table.shapes(span)
    assert shapes is not None
    metric = centroid_metric(shapes, table, span)
    if not shapes.are_polygons.all():
        place = table.place(int(shapes.are_polygons.argmin()))
        raise Error(f"a shape is not a polygon: {place}", span, "for points, write `adjacent voronoi`")

    def distances(these: Floats, those: Floats) -> Floats:
        if shapes.is_in_degrees:
            these, those = (on_sphere(xy[:, 1].clip(-90, 90), xy[:, 0], str, span) for xy in (these, those))
        return metric.from_lines(np.linalg.norm(these - those, axis=1))

    with Error.pointing_at(span):
        a, b, lengths = shapes.contacts(distances)
    if needs_border:
        a, b, lengths = a[lengths > 0], b[lengths > 0], lengths[lengths > 0]
    return Adjacency.of(table.n, a, b, lengths, metric.from_lines(metric.between(a, b)))


def _voronoi(metric: Metric, span: Span) -> Adjacency:
    from knowclust.support.geometry.voronoi import places_of

    place, (a, b) = places_of(metric.coordinates, metric.kind == "geo")
    if (place != np.arange(len(place))).any():
        rows = Sets.grouping(place, len(place))
        help = f"{rows.sizes.max():,} rows are at one position: make them one row, and give it their sums"
        check_pair_count(clique_edge_count(rows) + int(rows.sizes[a] @ rows.sizes[b]), _EDGES, help, span)
        edges = zip(clique_edges(rows), biclique_edges(rows.take(a), rows.take(b)), strict=True)
        a, b = map(np.concatenate, edges)
    return _measured(metric, a, b)


def _nearest(metric: Metric, count: int, span: Span) -> Adjacency:
    n = metric.points.shape[0]
    count = min(count, n - 1)
    check_pair_count(n * count, _EDGES, "ask for fewer neighbours", span)
    found = metric.nearest(np.arange(n), count, TOLERANCE).ravel() if count else no_ints()
    return _measured(metric, np.repeat(np.arange(n), count), found)


def _measured(metric: Metric, a: Ints, b: Ints) -> Adjacency:
    """Each edge is as long as the distance between its rows."""
    graph = Adjacency.of(metric.points.shape[0], a, b)
    lengths = metric.from_lines(metric.between(graph.a, graph.b))
    return replace(graph, lengths=lengths, steps=lengths)
