"""Each picture that a result can have, drawn on a matplotlib Axes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import MaxNLocator

from knowclust.compiler.tables.dimensions import NUMBER, time_text
from knowclust.compiler.verify.summary import SummaryColumn
from knowclust.outcome import Outcome
from knowclust.outputs.account import has_many_small_clusters
from knowclust.outputs.cluster_tables import size_classes
from knowclust.outputs.report.cluster_map import draw_map
from knowclust.outputs.report.marks import (
    APART,
    INK,
    MOST_NAMES_DRAWN,
    NEUTRAL,
    TOGETHER,
    colours,
    links,
    literal,
    scatter,
)
from knowclust.outputs.report.projection import Projection
from knowclust.outputs.wording import number

_HARD_LINKS = "must be together", "must be apart"
_MOST_ROWS_MARKED = 2000
_MOST_QUANTITIES_DRAWN = 9
_MOST_CLUSTERS_DRAWN = 300  # Beyond it, a quantity is drawn as a histogram.
_LEAVES_DRAWN = 40


@dataclass(frozen=True)
class Panel:
    title: str
    draw: Callable[[Axes], None]
    is_large: bool = False
    shape: float = 0.65  # Its height over its width.


def panels(result: Outcome) -> list[Panel]:
    projection = Projection.of(result.program, None if result.verdict is None else result.row_clusters)
    if result.explanation is not None:
        return _conflict_panels(result, projection)
    if result.verdict is None:
        return []
    found = (
        [Panel("Clusters", partial(draw_map, result, projection), True, projection.shape)]
        if projection
        else []
    )
    if result.linkage is not None:
        found.append(Panel("Dendrogram", partial(_dendrogram, result), True))
    if result.scores:
        found.append(Panel("Silhouette by number of clusters", partial(_scores, result)))
    k = result.clusters or 0  # Every row may be noise.
    names = result.shown_clusters if result.names and k <= MOST_NAMES_DRAWN else []
    for quantity in _worth_drawing(result)[:_MOST_QUANTITIES_DRAWN] if k else ():
        if k <= _MOST_CLUSTERS_DRAWN and not has_many_small_clusters(result):
            found.append(Panel(quantity.label, partial(_against_bounds, quantity, k, names)))
        else:
            found.append(Panel(quantity.label, partial(_histogram, quantity, k)))
    return found


def _worth_drawing(result: Outcome) -> list[SummaryColumn]:
    """Those that differ between clusters, and that a bound, a wish or an objective speaks of; or else the size."""
    soft = {int(rule.origin[0]) for rule in result.program.rules if rule.weight is not None}

    def matters(quantity: SummaryColumn) -> bool:
        is_bounded = np.isfinite(quantity.low).any() or np.isfinite(quantity.high).any()
        return bool(
            is_bounded or quantity.label == "size" or not quantity.origins or soft & {*quantity.origins}
        )

    varied = [each for each in result.quantities if (each.values != each.values[0]).any() and matters(each)]
    return varied or result.quantities[:1]


def _histogram(quantity: SummaryColumn, k: int, axes: Axes) -> None:
    values = quantity.values[:k]
    if quantity.label == "size":
        sizes, clusters, _ = zip(*size_classes(values.astype(np.int64)), strict=True)
        axes.bar([size.replace(" to ", "-") for size in sizes], clusters, color=INK)
        axes.tick_params("x", labelrotation=45 * (len(sizes) > 6))
    else:
        axes.hist(values[np.isfinite(values)], 20, color=INK)
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=not (values % 1).any()))
        axes.xaxis.set_major_formatter(lambda value, _: number(value, quantity.dimension))
        for limits in map(np.unique, (quantity.low[:k], quantity.high[:k])):
            if len(limits) == 1 and np.isfinite(limits[0]):
                axes.axvline(limits[0], color=APART, linewidth=1.2)
    axes.set(ylabel="clusters")


def _against_bounds(quantity: SummaryColumn, k: int, names: list[str], axes: Axes) -> None:
    clusters, edges = np.arange(k), np.arange(k + 1) - 0.5
    size = float(np.clip(2000 / k, 3, 50))
    axes.scatter(clusters, quantity.values[:k], s=size, c=colours(clusters), zorder=3, rasterized=True)
    for limits in (quantity.low[:k], quantity.high[:k]):
        if (is_set := np.isfinite(limits)).any():
            axes.stairs(np.where(is_set, limits, np.nan), edges, baseline=None, color=APART, linewidth=1.2)
    axes.set(xlabel="" if names else "cluster", xlim=(-0.5, k - 0.5))
    axes.margins(y=0.12)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if names:
        axes.set_xticks(
            clusters, [literal(name, 14) for name in names], rotation=45, ha="right", rotation_mode="anchor"
        )
    if quantity.dimension is not NUMBER:
        axes.yaxis.set_major_formatter(lambda seconds, _: time_text(round(seconds), quantity.dimension))
    elif quantity.label.startswith("share("):
        axes.yaxis.set_major_formatter(lambda value, _: f"{100 * value:.6g}%")
    else:
        axes.yaxis.set_major_formatter(lambda value, _: f"{value:,.10g}")
    if not (quantity.values % 1).any():
        axes.yaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))


def _scores(result: Outcome, axes: Axes) -> None:
    scores = result.scores
    axes.plot(list(scores), list(scores.values()), marker="o", color=INK)
    if result.clusters in scores:
        axes.plot(result.clusters, scores[result.clusters], marker="o", markersize=11, color=TOGETHER)
    axes.set(xlabel="k")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))


def _dendrogram(result: Outcome, axes: Axes) -> None:
    from scipy.cluster.hierarchy import dendrogram

    linkage, k = result.linkage, result.clusters or 1
    assert linkage is not None
    table, n = result.program.table, len(linkage) + 1

    def name(node: int) -> str:
        return literal(table.row_name(node), 14) if node < n else f"({linkage[node - n, 3]:,.0f})"

    dendrogram(
        linkage,
        _LEAVES_DRAWN,
        "lastp",
        ax=axes,
        leaf_label_func=name,
        link_color_func=lambda _: INK,
        leaf_rotation=90,
    )
    if 1 < k <= len(linkage):
        axes.axhline(linkage[-k:, 2][:2].mean(), color=APART, linestyle="dashed", linewidth=1)
    axes.set(ylabel="height", xlabel="" if n <= _LEAVES_DRAWN else "a row, or (how many rows)")


def _conflict_panels(result: Outcome, projection: Projection | None) -> list[Panel]:
    conflict = result.explanation
    assert conflict is not None
    found = []
    if conflict.edges and len(conflict.rows) <= MOST_NAMES_DRAWN:
        found.append(Panel("The links in conflict", partial(_conflict_ring, result), True))
    if projection is not None and len(conflict.rows):
        found.append(
            Panel("The rows in conflict", partial(_conflict_map, result, projection), True, projection.shape)
        )
    return found or [Panel("The statements in conflict", partial(_conflict_statements, result), True)]


def _ring(axes: Axes, names: list[str]) -> np.ndarray:
    angles = np.pi / 2 - 2 * np.pi * np.arange(len(names)) / len(names)
    places = np.column_stack([np.cos(angles), np.sin(angles)])
    box = {"boxstyle": "round,pad=0.4", "facecolor": "#f3f5f7", "edgecolor": INK}
    size = 11 if len(names) < 12 else 7
    for name, (x, y) in zip(names, places, strict=True):
        axes.text(x, y, name, ha="center", va="center", fontsize=size, bbox=box, zorder=3)
    axes.set(xlim=(-1.5, 1.5), ylim=(-1.2, 1.2), aspect="equal")
    axes.set_axis_off()
    return places


def _conflict_ring(result: Outcome, axes: Axes) -> None:
    assert result.explanation is not None
    a, b, same, _ = map(np.array, zip(*result.explanation.edges, strict=True))
    rows = list(dict.fromkeys([*result.explanation.rows.tolist(), *a.tolist(), *b.tolist()]))
    places = _ring(axes, [literal(name, 18) for name in result.program.table.row_names(np.array(rows))])
    starts, ends = (places[[rows.index(row) for row in side]] for side in (a, b))
    links(axes, starts, ends, same, _HARD_LINKS)


def _conflict_statements(result: Outcome, axes: Axes) -> None:
    places = _ring(axes, [literal(statement.text) for statement in result.conflict[:12]])
    if len(places) > 1:
        axes.add_collection(LineCollection([[(0, 0), place] for place in places], colors=APART))
    axes.plot(0, 0, marker="X", markersize=24, color=APART, markeredgecolor="white")


def _conflict_map(result: Outcome, projection: Projection, axes: Axes) -> None:
    conflict = result.explanation
    assert conflict is not None
    scatter(axes, projection, projection.sample(), NEUTRAL)
    rows = conflict.rows[:_MOST_ROWS_MARKED]
    x, y = projection.at(rows).T
    axes.scatter(x, y, s=36 if len(rows) < 200 else 8, c=APART, zorder=3)
    if 0 < len(conflict.edges) <= 200:
        a, b, same, _ = map(np.array, zip(*conflict.edges, strict=True))
        links(axes, projection.at(a), projection.at(b), same, _HARD_LINKS)
    if len(rows) <= MOST_NAMES_DRAWN:
        for name, place in zip(result.program.table.row_names(rows), projection.at(rows), strict=True):
            axes.annotate(literal(name, 18), place, xytext=(5, 5), textcoords="offset points", fontsize=8)
