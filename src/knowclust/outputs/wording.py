"""Numbers, lists and places as people read them."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from knowclust.compiler.tables.dimensions import DATE, DAY, NUMBER, Dimension, time_text
from knowclust.grammar.errors import printable
from knowclust.support.arrays import Floats

MOST_ITEMS_SHOWN = 12


def number(value: float, dimension: Dimension = NUMBER) -> str:
    if math.isnan(value):  # A mean over no rows.
        return "none"
    if dimension is not NUMBER:
        return time_text(value, dimension)
    if not math.isfinite(value) or abs(value) >= 1e12 or 0 < abs(value) < 1e-4:
        return f"{value:.5g}"
    return f"{value:,.0f}" if abs(value) >= 1e4 or value == round(value) else f"{value:,.5g}"


def numbers(values: Floats, dimension: Dimension = NUMBER, scale: float | None = None) -> list[str]:
    """A column, with enough decimals to show three digits of `scale`: by default, to tell its values apart."""
    finite = values[np.isfinite(values)]
    if dimension is not NUMBER:
        step = DAY if dimension is DATE and (scale or 0) > 7 * DAY else 1 if scale else 1e-3
        return [number(float(np.round(value / step)) * step, dimension) for value in values]
    largest = float(np.abs(finite).max(initial=0))
    scale = scale or min(largest, max(10 * float(np.ptp(finite)), largest / 100) if len(finite) else 0)
    if not 1e-4 <= scale < 1e12 or not (finite % 1).any():
        return list(map(number, values.tolist()))
    decimals = max(0, 2 - math.floor(math.log10(scale)))
    return [f"{value:z,.{decimals}f}" if math.isfinite(value) else number(value) for value in values.tolist()]


def quantity_cells(label: str, values: Floats, dimension: Dimension) -> list[str]:
    """As `numbers`, but a share is a percentage."""
    if not label.startswith("share("):
        return numbers(values, dimension)
    return [f"{cell}%" for cell in numbers(np.round(100 * values, 9), scale=10)]


def rounded(value: float) -> str:
    """To three digits, for a sentence."""
    return f"{value:,.0f}" if 100 <= abs(value) < 1e12 else number(float(f"{value:.3g}"))


def percent(share: float, upwards: bool = False) -> str:
    """To two digits. `upwards` is for a claim such as "within 4.8%", which must stay true."""
    value = 100 * share
    step = 10.0 ** min(0, max(-3, math.floor(math.log10(abs(value) or 1)) - 1))
    return f"{(math.ceil(value / step - 1e-9) if upwards else round(value / step)) * step:g}%"


def some(items: Sequence[object], most: int = MOST_ITEMS_SHOWN) -> str:
    return ", ".join(map(str, items[:most])) + (", ..." if len(items) > most else "")


def one_line(words: str, most: int) -> str:
    """A user's text, cut to fit a label or a cell."""
    words = printable(" ".join(words[: 4 * most].split()))
    return words if len(words) <= most else words[: most - 3] + "..."


def short_place(file: str, line: int) -> str:
    """A report gets passed around, and the folder is private."""
    return f"{Path(file).name}:{line}" if line else file
