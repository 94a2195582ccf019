"""The map of a clustering: outlines, rows, centres and names, and the rows that rules single out."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patheffects import withStroke

from knowclust.compiler import bound
from knowclust.compiler.terms.links import SoftLinks
from knowclust.compiler.verify.sse import cluster_means
from knowclust.outcome import Outcome
from knowclust.outputs.account import is_connected
from knowclust.outputs.report import areas, marks
from knowclust.outputs.report.marks import MOST_NAMES_DRAWN, colours, literal
from knowclust.outputs.report.projection import Projection
from knowclust.support.arrays import Floats, Ints

_SOFT_LINKS = "wished together", "wished apart"
_MOST_LINKS_DRAWN = 2000
_MOST_ROWS_SINGLED_OUT = 100
_MOST_ROWS_NAMED = 30
_MARKERS = "Ps^D"
_HALO = [withStroke(linewidth=3, foreground="white")]


def draw_map(result: Outcome, projection: Projection, axes: Axes) -> None:
    labels, k = result.row_clusters, result.clusters or 0
    rows = projection.sample(labels)
    placed = rows[labels[rows] >= 0]
    if projection.polygons is not None:
        areas.polygons(axes, projection.polygons, labels, k)
        marks.frame(axes, projection)
    elif len(placed):
        marks.scatter(axes, projection, placed, colours(labels[placed]))
        if projection.aspect is not None and is_connected(result):
            areas.voronoi_cells(axes, projection, rows, labels[rows])
        elif projection.axes is None:
            areas.convex_hulls(axes, projection.at(placed), labels[placed], k)
    if len(out := rows[labels[rows] < 0]):
        area = marks.dot_area(len(rows))
        _mark(
            axes, projection.at(out), s=area, c="#7a838c", marker="x", linewidths=0.9, label="in no cluster"
        )
        marks.frame(axes, projection)
    _moved(result, projection, axes, marks.dot_area(len(rows)))
    for marker, (label, members) in zip(_MARKERS, _singled_out(result), strict=False):
        style = {
            "marker": marker,
            "s": 44 if len(members) < 40 else 24,
            "edgecolors": "black",
            "linewidths": 0.8,
        }
        _mark(axes, projection.at(members), c=colours(labels[members]), zorder=4, **style)
        _mark(axes, np.zeros((0, 2)), c="white", label=literal(label, 30), **style)
    if k <= MOST_NAMES_DRAWN and len(placed):
        _centres(result, projection, axes, placed)
    _unmet_links(result, projection, axes)
    if len(rows) < len(labels) and projection.polygons is None:
        axes.xaxis.label.set_text(f"{axes.get_xlabel()}   ({len(rows):,} of {len(labels):,} rows drawn)")


def _mark(axes: Axes, places: Floats, **style: Any) -> None:
    axes.scatter(places[:, 0], places[:, 1], **style)


def _moved(result: Outcome, projection: Projection, axes: Axes, area: float) -> None:
    table = result.program.table
    if result.moved_rows is not None and 0 < len(rows := result.moved_rows) <= _MOST_LINKS_DRAWN:
        rows = rows if table.positions is None else np.searchsorted(table.positions, rows)
        style = {"facecolors": "none", "edgecolors": "black", "linewidths": 0.8, "zorder": 3}
        _mark(axes, projection.at(rows), s=max(12, 1.5 * area), label="moved", **style)


def _singled_out(result: Outcome) -> Iterator[tuple[str, Ints]]:
    """The small sets that rules count, such as the hospitals, smallest first."""
    program, found = result.program, dict[str, Ints]()
    most = min(_MOST_ROWS_SINGLED_OUT, program.n // 5)
    formulas = (rule.body.formula for rule in program.rules[:200] if isinstance(rule.body, bound.OnClusters))
    leaves = (
        leaf for formula in formulas for leaf in bound.leaves(formula) if isinstance(leaf, bound.Compare)
    )
    for aggregate in (aggregate for leaf in leaves for _, aggregate in leaf.terms):
        if aggregate.cells is None and aggregate.rows is not None and aggregate.rows.is_shared:
            rows = aggregate.rows.sets[aggregate.rows.of_iteration[0]]
            if 0 < len(rows) <= most:
                found[aggregate.label(0).partition("(")[2].removesuffix(")")] = rows
    yield from sorted(found.items(), key=lambda each: len(each[1]))


def _centres(result: Outcome, projection: Projection, axes: Axes, rows: Ints) -> None:
    weights, (used, labels) = (
        result.program.objective.weights,
        np.unique(result.row_clusters[rows], return_inverse=True),
    )
    assert result.verdict is not None
    source_rows = result.verdict.clustering.source_rows
    if source_rows is None or (centres := projection.sites(source_rows[used])) is None:
        centres = cluster_means(
            projection.at(rows), None if weights is None else weights[rows], labels, len(used)
        )
    style = {"s": 130, "marker": "*", "edgecolors": "black", "linewidths": 0.8}
    _mark(axes, centres, c=colours(used), zorder=5, **style)
    _mark(axes, centres[:0], c="white", label="centre", **style)
    names = result.shown_clusters
    for cluster, centre in zip(used, centres, strict=True):
        _name(
            axes,
            literal(str(names[cluster]), 18),
            centre,
            fontsize=11 if len(used) <= 16 else 9,
            weight="bold",
        )


def _name(axes: Axes, name: str, place: Floats, **style: Any) -> None:
    offset: dict[str, Any] = {"xytext": (0, 7), "textcoords": "offset points", "ha": "center"}
    axes.annotate(name, tuple(place), zorder=6, path_effects=_HALO, **offset, **style)


def _unmet_links(result: Outcome, projection: Projection, axes: Axes) -> None:
    assert result.verdict is not None
    labels, links = result.verdict.clustering.labels, result.program.model[SoftLinks]
    is_together = (labels[links.a] == labels[links.b]) & (labels[links.a] >= 0)
    links = links.take(np.flatnonzero(is_together != links.same)[:_MOST_LINKS_DRAWN])
    marks.links(axes, projection.at(links.a), projection.at(links.b), links.same, _SOFT_LINKS)
    if len(ends := np.unique(np.r_[links.a, links.b])) <= _MOST_ROWS_NAMED:
        for name, place in zip(result.program.table.row_names(ends), projection.at(ends), strict=True):
            _name(axes, literal(name, 18), place, fontsize=8)
