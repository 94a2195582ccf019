"""A clustering drawn in characters."""

import string

import numpy as np
from rich.text import Text

from knowclust.grammar.errors import Error, printable
from knowclust.labels import UNCLUSTERED
from knowclust.outcome import Outcome
from knowclust.outputs.report.projection import Projection

_MARKS = string.digits + string.ascii_letters
_COLOURS = (33, 208, 34, 160, 135, 130, 205, 44, 142, 244, 69, 214)
_HEIGHT = 22
_BLANK = UNCLUSTERED - 1


def terminal_plot(result: Outcome, width: int) -> Text:
    projection = Projection.of(result.program)
    if projection is None or result.labels is None:
        raise Error("with no features there is no map to draw", help="`:show` lists the clusters")
    labels = result.program.table.kept(result.labels)
    rows = projection.sample(labels)
    places = projection.at(rows)
    spans = np.ptp(places, axis=0)
    shares = (places - places.min(axis=0)) / np.where(spans > 0, spans, 1)
    x, y = (shares * [width - 2, _HEIGHT - 1]).round().astype(int).T
    grid = np.full((_HEIGHT, width - 1), _BLANK)
    grid[_HEIGHT - 1 - y, x] = labels[rows]
    picture = Text(no_wrap=True)
    for line in grid:
        for cluster in line:
            if cluster < 0:
                picture.append("." if cluster == UNCLUSTERED else " ")
            else:
                picture.append(_MARKS[cluster % len(_MARKS)], f"color({_COLOURS[cluster % len(_COLOURS)]})")
        picture.append("\n")
    key = "each mark is a cluster's number"
    if labels.max() > 9:
        key += ", with a for 10, b for 11 and so on"
    if labels.min() == UNCLUSTERED:
        key += "; a dot is noise"
    across, up = projection.names
    return picture.append(printable(f"across: {across}; up: {up}; {key}"), "dim")
