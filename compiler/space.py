"""Where rows lie, and what is to be minimised over them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from knowclust.grammar.errors import Error
from knowclust.grammar.source import Span
from knowclust.support.arrays import Floats

EARTH_RADIUS_KM = 6371.0088
MAX_DENSE_CELLS = 200_000_000

Metric = Literal["euclidean", "geo", "cosine"]
Goal = Literal["sse", "diameter", "separation", "clusters"]


@dataclass(frozen=True, eq=False)
class Space:
    """Rows as points between which the straight line orders pairs as the metric does.

    Backends therefore measure only Euclidean distance; `to_line` and `from_line` convert a user's distances.
    `points` is an (n, d) C-order float32 or float64 array, or a SciPy CSR matrix. It may be the caller's own
    array, so it is never written to.
    """

    points: Any
    metric: Metric = "euclidean"

    @property
    def is_sparse(self) -> bool:
        return not isinstance(self.points, np.ndarray)

    @cached_property
    def dense(self) -> Floats:
        """The points as a C-order float64 array, for rules and objectives about distances between rows."""
        if not self.is_sparse:
            return np.ascontiguousarray(self.points, np.float64)
        if math.prod(self.points.shape) > MAX_DENSE_CELLS:
            raise Error(
                f"distances between rows need dense features, and these have over {MAX_DENSE_CELLS:,} cells",
                help="name fewer columns in the rule",
            )
        return np.ascontiguousarray(self.points.toarray(), np.float64)

    def to_line(self, distance: float) -> float:
        if distance < 0 or self.metric == "euclidean":
            return distance
        if self.metric == "cosine":
            return math.sqrt(2 * distance)
        half_angle = distance / (2 * EARTH_RADIUS_KM)
        return math.inf if half_angle > math.pi / 2 else 2 * EARTH_RADIUS_KM * math.sin(half_angle)

    def from_line(self, length: float) -> float:
        if self.metric == "euclidean" or math.isinf(length):
            return length
        if self.metric == "cosine":
            return length * length / 2
        return 2 * EARTH_RADIUS_KM * math.asin(min(1.0, length / (2 * EARTH_RADIUS_KM)))


def on_sphere(latitude: Floats, longitude: Floats, place: Callable[[int], str], span: Span | None) -> Floats:
    """Degrees as points in kilometres from the Earth's centre. `place` names a row for a message."""
    for name, degrees, most in (("latitude", latitude, 90), ("longitude", longitude, 360)):
        if (beyond := np.abs(degrees) > most).any():
            row = int(beyond.argmax())
            help = "`geo` takes degrees, latitude first"
            raise Error(f"{degrees[row]:g} is not a {name}: {place(row)}", span, help)
    north, east = np.radians(latitude), np.radians(longitude)
    ring = np.cos(north)
    return EARTH_RADIUS_KM * np.column_stack([ring * np.cos(east), ring * np.sin(east), np.sin(north)])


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
