"""Summaries of blocks of rows. Those of two sets of rows merge into that of both."""

import numpy as np

from knowclust.compiler.arrays import Floats, Ints
from knowclust.compiler.jit import kernel


def boxes(points: Floats, of_row: Ints, count: int) -> tuple[Floats, Floats]:
    """Each block's least and greatest value in every column."""
    low, high = np.full((count, points.shape[1]), np.inf), np.full((count, points.shape[1]), -np.inf)
    _widen(np.require(points, np.float64, ["C", "W"]), of_row, low, high)
    return low, high


@kernel(_nrt=False)
def _widen(points: Floats, of_row: Ints, low: Floats, high: Floats) -> None:
    for row in range(len(points)):
        block = of_row[row]
        for j in range(points.shape[1]):
            low[block, j] = min(low[block, j], points[row, j])
            high[block, j] = max(high[block, j], points[row, j])
