"""What single cells hold, and the text that stands for each kind of value in every format."""

import datetime
import unicodedata
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np

LARGEST_EXACT = 2**53  # Floats hold every whole number up to here.
PADDING = " \t\n\r\0\x1a\xa0\u2009\u200b\u202f\u3000\ufeff"


def fold(text: str) -> str:
    """What texts share that differ only in case, padding, or how their accents are encoded."""
    return unicodedata.normalize("NFKC", text).strip().lower()


@dataclass(frozen=True)
class BadCell:
    """Why a column cannot be read."""

    row: int
    problem: str  # Follows the cell's text, as in "`abc` is not a number".
    help: str | None = None


class SheetError(str):
    """A workbook's error value, such as #REF!."""


class Uncalculated(str):
    """A formula whose result the workbook does not hold."""


def text_of(value: Any) -> str | None:
    """None for an empty cell."""
    if value is None or isinstance(value, str):
        return value and str(value)
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, float | np.floating):
        # A frame holds whole numbers as floats once one is missing, and 17.0 is still the id 17.
        return None if value != value else str(value).removesuffix(".0")
    if isinstance(value, Decimal):
        return None if value.is_nan() else f"{value:f}"
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    return str(value)
