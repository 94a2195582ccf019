"""Cells of text as numbers."""

import numpy as np
import polars as pl

from knowclust.compiler.arrays import Floats
from knowclust.compiler.tables.columns import BadCell

_STANDS_FOR_EMPTY = ["na", "n/a", "#n/a", "nan", "null", "none"]
_PROBE_ROWS = 100


def read_numbers(cells: pl.Series) -> Floats | BadCell:
    """`cells` are trimmed, and null where empty."""
    if len(cells) > _PROBE_ROWS and isinstance(early := read_numbers(cells[:_PROBE_ROWS]), BadCell):
        return early  # Most text columns show what they are at once.
    numbers = cells.cast(pl.Float64, strict=False)
    if numbers.null_count() > cells.null_count():
        unread = numbers.is_null() & ~cells.str.to_lowercase().is_in(_STANDS_FOR_EMPTY).fill_null(True)
        if unread.any():
            return BadCell(int(unread.arg_true()[0]), "is not a number")
    values = numbers.to_numpy(writable=True)
    endless = np.isinf(values)
    return BadCell(int(endless.argmax()), "is not a finite number") if endless.any() else values
