"""Each picture that a result can have, drawn on a matplotlib Axes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import MaxNLocator

from knowclust.compiler.tables.dimensions import NUMBER, time_text
from knowclust.compiler.terms.links import SoftLinks
from knowclust.compiler.verify.summary import SummaryColumn
from knowclust.outcome import Outcome
from knowclust.outputs.report.projection import Projection
from knowclust.outputs.summary import one_line
from knowclust.support.arrays import Bools, Floats, Ints

TOGETHER, APART, NEUTRAL = "#1b7837", "#c51b2b", "#b8bec6"
_HARD_LINKS, _SOFT_LINKS = ("must be together", "must be apart"), ("broken soft ML", "broken soft CL")
_MOST_LINKS_DRAWN = 2000
_MOST_NAMES_DRAWN = 40
_MOST_QUANTITIES_DRAWN = 9
_LEAVES_DRAWN = 40


@dataclass(frozen=True)
class Panel:
    title: str
    draw: Callable[[Axes], None]
    is_large: bool = False


def literal(text: str, most: int = 44) -> str:
    """Matplotlib reads text between dollar signs as mathematics."""
    return one_line(text, most).replace("$", r"\$")


def panels(result: Outcome) -> list[Panel]:
    projection = Projection.of(result.program)
    if result.explanation is not None:
        return _conflict_panels(result, projection)
    if result.verdict is None:
        return []
    found = [Panel("Clusters", partial(_map, result, projection), True)] if projection else []
    if result.linkage is not None:
        found.append(Panel("Dendrogram", partial(_dendrogram, result), True))
    if result.scores:
        found.append(Panel("Silhouette by number of clusters", partial(_scores, result)))
    if k := result.clusters:  # Every row may be noise.
        shown = result.quantities[:_MOST_QUANTITIES_DRAWN]
        names = result.shown_clusters if result.names and k <= _MOST_NAMES_DRAWN else []
        found += [Panel(q.label, partial(_against_bounds, q, k, names)) for q in shown]
    return found


def colours(clusters: Ints) -> np.ndarray:
    """The strong colours first, and the paler ones where there are many clusters."""
    paired = np.array(colormaps["tab20"](np.r_[0:20:2, 1:20:2]))
    # Grey is for noise.
    palette = np.vstack([np.delete(paired, [7, 17], axis=0), colormaps["tab20b"](np.r_[0:20:2])])
    return palette[clusters % len(palette)]


def _scatter(axes: Axes, projection: Projection, rows: Ints, colour: Any) -> None:
    size = float(np.clip(25_000 / len(rows), 1.5, 45))
    x, y = projection.at(rows).T
    axes.scatter(x, y, s=size, c=colour, linewidths=0, rasterized=True)
    axes.set(xlabel=literal(projection.names[0]), ylabel=literal(projection.names[1]))
    if projection.aspect is not None:
        axes.set_aspect(projection.aspect, adjustable="datalim")


def _links(axes: Axes, starts: Floats, ends: Floats, same: Bools, names: tuple[str, str]) -> None:
    segments, width = np.stack([starts, ends], axis=1), 1.6 if len(same) < 60 else 0.5
    for kind, colour, style, name in ((same, TOGETHER, "-", names[0]), (~same, APART, "--", names[1])):
        if lines := list(segments[kind]):
            axes.add_collection(LineCollection(lines, color=colour, ls=style, linewidths=width, label=name))
    if len(same):
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.1), ncols=2, frameon=False)


def _map(result: Outcome, projection: Projection, axes: Axes) -> None:
    assert result.verdict is not None and result.clusters is not None
    labels, k = result.verdict.clustering.labels, result.clusters
    rows = projection.sample(labels)
    shades = np.where(labels[rows, None] < k, colours(labels[rows]), (0.75, 0.75, 0.75, 1))
    _scatter(axes, projection, rows, shades)
    links = result.program.model[SoftLinks]
    links = links.take(np.flatnonzero((labels[links.a] == labels[links.b]) != links.same)[:_MOST_LINKS_DRAWN])
    _links(axes, projection.at(links.a), projection.at(links.b), links.same, _SOFT_LINKS)
    box = {"boxstyle": "round,pad=0.15", "facecolor": "white", "alpha": 0.8, "linewidth": 0}
    for cluster, name in enumerate(result.shown_clusters if k <= _MOST_NAMES_DRAWN else ()):
        x, y = np.median(projection.at(rows[labels[rows] == cluster]), axis=0)
        axes.text(x, y, literal(str(name), 18), ha="center", va="center", fontsize=9, bbox=box)
    if len(rows) < len(labels):
        axes.set_xlabel(f"{axes.get_xlabel()}   ({len(rows):,} of {len(labels):,} rows drawn)")


def _against_bounds(quantity: SummaryColumn, k: int, names: list[str], axes: Axes) -> None:
    clusters, edges = np.arange(k), np.arange(k + 1) - 0.5
    size = float(np.clip(2000 / k, 3, 50))
    axes.scatter(clusters, quantity.values[:k], s=size, c=colours(clusters), zorder=3, rasterized=True)
    for limits in (quantity.low[:k], quantity.high[:k]):
        if (is_set := np.isfinite(limits)).any():
            axes.stairs(np.where(is_set, limits, np.nan), edges, baseline=None, color=APART, linewidth=1.2)
    axes.set(xlabel="cluster", xlim=(-0.5, k - 0.5))
    axes.margins(y=0.12)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if names:
        axes.set_xticks(clusters, [literal(name, 14) for name in names], rotation=90, fontsize=8)
    if quantity.dimension is not NUMBER:
        axes.yaxis.set_major_formatter(lambda seconds, _: time_text(round(seconds), quantity.dimension))
    if not (quantity.values % 1).any():
        axes.yaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))


def _scores(result: Outcome, axes: Axes) -> None:
    scores = result.scores
    axes.plot(list(scores), list(scores.values()), marker="o", color="#4a5560")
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
        link_color_func=lambda _: "#4a5560",
        leaf_rotation=90,
    )
    if 1 < k <= len(linkage):
        axes.axhline(linkage[-k:, 2][:2].mean(), color=APART, linestyle="dashed", linewidth=1)
    axes.set(ylabel="height", xlabel="" if n <= _LEAVES_DRAWN else "a row, or (how many rows)")


def _conflict_panels(result: Outcome, projection: Projection | None) -> list[Panel]:
    conflict = result.explanation
    assert conflict is not None
    found = []
    if conflict.edges and len(conflict.rows) <= _MOST_NAMES_DRAWN:
        found.append(Panel("The links in conflict", partial(_conflict_ring, result), True))
    if projection is not None and len(conflict.rows):
        found.append(Panel("The rows in conflict", partial(_conflict_map, result, projection), True))
    return found or [Panel("The statements in conflict", partial(_conflict_statements, result), True)]


def _ring(axes: Axes, names: list[str]) -> np.ndarray:
    angles = np.pi / 2 - 2 * np.pi * np.arange(len(names)) / len(names)
    places = np.column_stack([np.cos(angles), np.sin(angles)])
    box = {"boxstyle": "round,pad=0.4", "facecolor": "#f3f5f7", "edgecolor": "#4a5560"}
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
    _links(axes, starts, ends, same, _HARD_LINKS)


def _conflict_statements(result: Outcome, axes: Axes) -> None:
    places = _ring(axes, [literal(statement.text) for statement in result.conflict[:12]])
    if len(places) > 1:
        axes.add_collection(LineCollection([[(0, 0), place] for place in places], colors=APART))
    axes.plot(0, 0, marker="X", markersize=24, color=APART, markeredgecolor="white")


def _conflict_map(result: Outcome, projection: Projection, axes: Axes) -> None:
    conflict = result.explanation
    assert conflict is not None
    _scatter(axes, projection, projection.sample(), NEUTRAL)
    rows = conflict.rows[:_MOST_LINKS_DRAWN]
    x, y = projection.at(rows).T
    axes.scatter(x, y, s=36 if len(rows) < 200 else 8, c=APART, zorder=3)
    if 0 < len(conflict.edges) <= 200:
        a, b, same, _ = map(np.array, zip(*conflict.edges, strict=True))
        _links(axes, projection.at(a), projection.at(b), same, _HARD_LINKS)
    if len(rows) <= _MOST_NAMES_DRAWN:
        for name, place in zip(result.program.table.row_names(rows), projection.at(rows), strict=True):
            axes.annotate(literal(name, 18), place, xytext=(5, 5), textcoords="offset points", fontsize=8)
