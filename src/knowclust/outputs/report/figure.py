"""Lays a result's pictures out as a matplotlib figure."""

import math
import warnings
from pathlib import Path
from typing import IO

from matplotlib.figure import Figure

from knowclust.grammar.errors import Error
from knowclust.outcome import Outcome
from knowclust.outputs.atomic import atomic
from knowclust.outputs.report.panels import Panel, literal, panels

_WIDTH, _LARGE_HEIGHT, _SMALL_HEIGHT, _ACROSS = 9.0, 6.2, 2.3, 3


def lay_out(figure: Figure, shown: list[Panel]) -> Figure:
    large, small = ([panel for panel in shown if panel.is_large == is_large] for is_large in (True, False))
    heights = [_LARGE_HEIGHT] * len(large) + [_SMALL_HEIGHT] * math.ceil(len(small) / _ACROSS)
    figure.set_size_inches(_WIDTH, sum(heights))
    grid = figure.add_gridspec(len(heights), _ACROSS, height_ratios=heights)
    places = [grid[row, :] for row in range(len(large))]
    places += [grid[len(large) + at // _ACROSS, at % _ACROSS] for at in range(len(small))]
    for panel, place in zip(large + small, places, strict=True):
        axes = figure.add_subplot(place)
        panel.draw(axes)
        axes.set_title(literal(panel.title, 36), loc="left", fontsize=11)
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=8)
    return figure


def _pictures(result: Outcome) -> list[Panel]:
    if not (shown := panels(result)):
        raise Error("there is nothing to draw: no clustering was found, and no conflict")
    return shown


def plot(result: Outcome) -> Figure:
    from matplotlib import pyplot

    shown = _pictures(result)
    return lay_out(pyplot.figure(layout="constrained"), shown)


def render(shown: list[Panel], stream: IO[bytes], kind: str) -> None:
    """Without pyplot, so it needs no display and may run in any thread."""
    with warnings.catch_warnings():
        # An id in a script that the font lacks; the page has it as text.
        warnings.filterwarnings("ignore", "Glyph")
        lay_out(Figure(layout="constrained"), shown).savefig(stream, format=kind, dpi=110)


def save_figure(path: Path, result: Outcome) -> None:
    if (kind := path.suffix.lower().removeprefix(".")) not in ("png", "svg", "pdf"):
        raise Error(f"cannot draw into {path}", help="the name must end in .png, .svg, .pdf or .html")
    with atomic(path) as stream:
        render(_pictures(result), stream, kind)
