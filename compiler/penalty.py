"""The default price of one unit of soft violation."""

import numpy as np

from knowclust.compiler.arrays import Floats
from knowclust.compiler.space import Goal, Space

_SAMPLE_ROWS = 20_000


def default_penalty(goal: Goal, space: Space | None, weights: Floats | None) -> float:
    """A price in the objective's units, so that rescaling the data leaves the answer as it was."""
    if space is None:
        return 1.0
    sample = space.points[:: max(1, space.points.shape[0] // _SAMPLE_ROWS)].astype(np.float64)
    if space.is_sparse:
        variance = sample.power(2).sum() / sample.shape[0] - np.square(sample.mean(axis=0)).sum()
    else:
        variance = sample.var(axis=0).sum()
    if not variance > 0:
        return 1.0
    if goal in ("diameter", "separation"):
        return space.from_line(float(np.sqrt(variance)))
    return float(variance) * (1.0 if weights is None else float(weights.mean()))
