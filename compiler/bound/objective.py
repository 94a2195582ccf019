"""The objective as a program states it. Lowering turns it into the model's objectives."""

from dataclasses import dataclass
from typing import Literal

from knowclust.compiler.model.metric import Metric
from knowclust.support.arrays import Floats

Goal = Literal["sse", "diameter", "separation", "clusters"]


@dataclass(frozen=True, eq=False)
class StatedObjective:
    """What makes one clustering better than another. Soft cost is `penalty` times the weighted violations.

    | goal         | value                                                                       |
    | `sse`        | weighted sum of squares (0 with no `metric`) + soft cost; least is best     |
    | `diameter`   | widest cluster, by `metric.from_line`, + soft cost; least is best           |
    | `separation` | narrowest gap (infinite for one cluster) - soft cost; greatest is best      |
    | `clusters`   | k; least is best, and ties go to the least sum of squares + soft cost       |
    """

    goal: Goal = "sse"
    metric: Metric | None = None
    weights: Floats | None = None  # Non-negative, one for each row. None stands for all ones.
    penalty: float = 1.0
