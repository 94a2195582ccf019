"""The colours and marks that the pictures share."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from knowclust.outputs.report.projection import Projection
from knowclust.outputs.wording import one_line
from knowclust.support.arrays import Bools, Floats, Ints

TOGETHER, APART, NEUTRAL, INK = "#1b7837", "#c51b2b", "#b8bec6", "#38424c"
MOST_NAMES_DRAWN = 40


def literal(text: str, most: int = 44) -> str:
    """Matplotlib reads text between dollar signs as mathematics."""
    return one_line(text, most).replace("$", r"\$")


def colours(clusters: Ints) -> np.ndarray:
    """The strong colours first, and the paler ones where there are many clusters. Grey is for rows in none."""
    paired = np.array(colormaps["tab20"](np.r_[0:20:2, 1:20:2]))
    palette = np.vstack([np.delete(paired, [7, 17], axis=0), colormaps["tab20b"](np.r_[0:20:2])])
    return np.where(clusters[:, None] < 0, (0.75, 0.75, 0.75, 1), palette[clusters % len(palette)])


def dot_area(count: int) -> float:
    return float(np.clip(14_000 / max(1, count), 1.2, 36))


def scatter(axes: Axes, projection: Projection, rows: Ints, colour: Any) -> None:
    x, y = projection.at(rows).T
    axes.scatter(x, y, s=dot_area(len(rows)), c=colour, linewidths=0, rasterized=True, zorder=2)
    frame(axes, projection)


def frame(axes: Axes, projection: Projection) -> None:
    axes.set_xlabel(literal(projection.names[0]), fontsize=9, color=INK)
    axes.set_ylabel(literal(projection.names[1]), fontsize=9, color=INK)
    axes.margins(0.025)
    if projection.aspect is not None:
        axes.set_aspect(projection.aspect, adjustable="box")


def links(axes: Axes, starts: Floats, ends: Floats, same: Bools, names: tuple[str, str]) -> None:
    segments, width = np.stack([starts, ends], axis=1), 1.6 if len(same) < 60 else 0.5
    for kind, colour, style, name in ((same, TOGETHER, "-", names[0]), (~same, APART, "--", names[1])):
        if lines := list(segments[kind]):
            axes.add_collection(LineCollection(lines, color=colour, ls=style, linewidths=width, label=name))
    legend(axes)


def legend(axes: Axes) -> None:
    """Above the picture, so that it hides nothing."""
    if axes.get_legend_handles_labels()[0]:
        place: dict[str, Any] = {"loc": "lower right", "bbox_to_anchor": (1, 1), "borderaxespad": 0.2}
        axes.legend(**place, ncols=3, frameon=False, fontsize=9, handletextpad=0.2, columnspacing=1)
