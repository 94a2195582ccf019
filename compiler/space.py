"""Superseded by `model.metric` and `model.objectives`."""

from dataclasses import dataclass
from typing import Literal

from knowclust.compiler.model.metric import EARTH_RADIUS_KM, MAX_DENSE_CELLS, on_sphere
from knowclust.compiler.model.metric import Metric as Space
from knowclust.compiler.model.metric import MetricKind as Metric
from knowclust.support.arrays import Floats

__all__ = ["EARTH_RADIUS_KM", "MAX_DENSE_CELLS", "Goal", "Metric", "Objective", "Space", "on_sphere"]

Goal = Literal["sse", "diameter", "separation", "clusters"]


@dataclass(frozen=True, eq=False)
class Objective:
    """What makes one clustering better than another. Soft cost is `penalty` times the weighted misses.

    | goal         | value                                                                       |
    | `sse`        | weighted sum of squares (0 with no `space`) + soft cost; least is best      |
    | `diameter`   | widest cluster, by `space.from_line`, + soft cost; least is best            |
    | `separation` | narrowest gap (infinite for one cluster) - soft cost; greatest is best      |
    | `clusters`   | k; least is best, and ties go to the least sum of squares + soft cost       |
    """

    goal: Goal = "sse"
    space: Space | None = None
    weights: Floats | None = None  # Non-negative, one for each row. None stands for all ones.
    penalty: float = 1.0
