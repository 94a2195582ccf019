"""Lays a result's pictures out as a matplotlib figure."""

import io
import math
import warnings
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from knowclust.grammar.errors import Error
from knowclust.outcome import Outcome
from knowclust.outputs.atomic import atomic
from knowclust.outputs.report.marks import literal
from knowclust.outputs.report.panels import Panel, panels

_WIDTH, _LARGE_HEIGHT, _SMALL_HEIGHT, _ACROSS = 9.0, 6.2, 2.3, 3
# In inches, for a picture by itself. A page shows it at about 100 pixels to the inch, and a phone a large one at half that.
_LARGE_ALONE, _SMALL_ALONE, _DOTS_TO_THE_INCH = 7.0, (3.2, 2.2), 170


def lay_out(figure: Figure, shown: list[Panel]) -> Figure:
    large, small = ([panel for panel in shown if panel.is_large == is_large] for is_large in (True, False))
    heights = [min(_LARGE_HEIGHT, 0.8 + _WIDTH * panel.shape) for panel in large]
    heights += [_SMALL_HEIGHT] * math.ceil(len(small) / _ACROSS)
    figure.set_size_inches(_WIDTH, sum(heights))
    grid = figure.add_gridspec(len(heights), _ACROSS, height_ratios=heights)
    places = [grid[row, :] for row in range(len(large))]
    places += [grid[len(large) + at // _ACROSS, at % _ACROSS] for at in range(len(small))]
    for panel, place in zip(large + small, places, strict=True):
        draw_panel(panel, figure.add_subplot(place), has_title=True)
    return figure


def draw_panel(panel: Panel, axes: Axes, has_title: bool) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=8)
    panel.draw(axes)
    if has_title:
        axes.set_title(literal(panel.title, 36), loc="left", fontsize=10)


def _pictures(result: Outcome) -> list[Panel]:
    if not (shown := panels(result)):
        raise Error("there is nothing to draw: no clustering was found, and no conflict")
    return shown


def plot(result: Outcome) -> Figure:
    from matplotlib import pyplot

    shown = _pictures(result)
    return lay_out(pyplot.figure(layout="constrained"), shown)


def _saved(figure: Figure, kind: str) -> bytes:
    """Without pyplot, so it needs no display and may run in any thread."""
    with warnings.catch_warnings():
        # An id in a script that the font lacks; the page has it as text.
        warnings.filterwarnings("ignore", "Glyph")
        figure.savefig(content := io.BytesIO(), format=kind, dpi=_DOTS_TO_THE_INCH, bbox_inches="tight")
    return content.getvalue()


def as_png(panel: Panel) -> bytes:
    """One picture, cut to its content."""
    size = _SMALL_ALONE
    if panel.is_large:
        size = _LARGE_ALONE / max(1, panel.shape), _LARGE_ALONE * min(1, panel.shape)
    figure = Figure(size)
    draw_panel(panel, figure.add_axes((0.1, 0.12, 0.88, 0.8)), has_title=not panel.is_large)
    return _saved(figure, "png")


def save_figure(path: Path, result: Outcome) -> None:
    if (kind := path.suffix.lower().removeprefix(".")) not in ("png", "svg", "pdf"):
        raise Error(f"cannot draw into {path}", help="the name must end in .png, .svg, .pdf or .html")
    content = _saved(lay_out(Figure(layout="constrained"), _pictures(result)), kind)
    with atomic(path) as stream:
        stream.write(content)
