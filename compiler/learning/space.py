"""A learned space: a function from points to class probabilities, by a logarithmic pool of experts' opinions.

It is plain arrays, so that it can be saved. Rows that were learned from and new rows go through the same function.
"""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from knowclust.compiler.learning.numerics import (
    Array,
    nearest_anchors,
    softmax,
    squared_distances,
    transposed,
)
from knowclust.support.arrays import Floats
from knowclust.support.threads import INLINE, Pool

Basis = Literal["linear", "quadratic", "radial", "neighbours"]

_ROWS_AT_ONCE = 2048
_FARTHEST = 1e12  # In units of the sample's spread. Beyond it, 32-bit products could overflow.
_FARTHEST_POSITION = 0.1  # So that no outlier's position outweighs its class.


@dataclass(frozen=True, eq=False)
class View:
    """Points as experts see them: `(point - mean) @ axes`, which has unit spread on the sample."""

    mean: Floats
    axes: Floats
    anchors: Array | None = None  # The sample in this view, where an expert has a score for each of its rows.

    def of(self, points: Any, farthest: float = _FARTHEST) -> Floats:
        if isinstance(points, np.ndarray):
            return ((points - self.mean) @ self.axes).clip(-farthest, farthest)
        return (points @ self.axes - self.mean @ self.axes).clip(-farthest, farthest)


@dataclass(frozen=True, eq=False)
class Expert:
    """A classifier whose scores are `coefficients` times some basis functions of a point, plus `offsets`.

    The functions are of the point in its view, times `axes` if there are any: its coordinates; those and their
    products; a Gaussian round each of `centres`; or its weights on the view's nearest anchors.
    """

    basis: Basis
    view: int
    coefficients: Array  # Classes by functions.
    offsets: Array
    axes: Array | None = None
    centres: Array | None = None
    weight: float = 1.0

    def scores(self, points: Floats, on_anchors: Any) -> Floats:
        points = points if self.axes is None else points @ self.axes
        if self.basis == "quadratic":
            points = with_products(points)
        elif self.basis == "radial":
            assert self.centres is not None
            points = radial(points, self.centres.astype(np.float64))
        elif self.basis == "neighbours":
            points = on_anchors
        return (points @ self.coefficients.T + self.offsets).T


def with_products(points: Array) -> Array:
    one, other = np.triu_indices(points.shape[1])
    return np.hstack([points, points[:, one] * points[:, other]])


def radial(points: Array, centres: Array) -> Array:
    squares = squared_distances(points, centres)
    return np.exp(np.negative(np.minimum(squares, 30, out=squares), out=squares), out=squares)


def opinion(scores: Array, floor: float) -> Array:
    return np.log(softmax(scores) + floor)


@dataclass(frozen=True, eq=False)
class Space:
    """A point's coordinates are its sharpened class probabilities, and then a faint copy of its position.

    So least squares puts each row with its likeliest class, and a rule moves the least certain rows first. The position
    decides where rules split a class. The last coordinate is 0 here, and the learner marks some named rows in it.
    """

    views: tuple[View, ...]
    experts: tuple[Expert, ...]
    position: Array  # Axes in the first view.
    neighbours: int
    floor: float
    sharpness: float

    @property
    def width(self) -> int:
        return len(self.experts[0].offsets) + self.position.shape[1] + 1

    def place(self, points: Any, pool: Pool = INLINE) -> Floats:
        """`points` may be sparse."""
        placed = np.zeros((points.shape[0], self.width))

        def fill(first: int) -> None:
            part = points[first : first + _ROWS_AT_ONCE]
            seen = [view.of(part) for view in self.views]
            shares = softmax(self.sharpness * self._pooled(seen))
            position = (seen[0] @ self.position).clip(-_FARTHEST_POSITION, _FARTHEST_POSITION)
            placed[first : first + _ROWS_AT_ONCE, :-1] = np.hstack([shares.T, position])

        pool.map(fill, range(0, len(placed), _ROWS_AT_ONCE))
        return placed

    def probabilities(self, placed: Floats) -> Floats:
        """Before they were sharpened; classes by rows."""
        shares = transposed(placed[:, : len(self.experts[0].offsets)]) ** (1 / self.sharpness)
        return shares / shares.sum(axis=0)

    def _pooled(self, seen: list[Floats]) -> Floats:
        weights = [
            self._on_anchors(points, view.anchors) for points, view in zip(seen, self.views, strict=True)
        ]
        opinions = (
            expert.weight * opinion(expert.scores(seen[expert.view], weights[expert.view]), self.floor)
            for expert in self.experts
        )
        return sum(opinions, np.zeros(1))

    def _on_anchors(self, points: Floats, anchors: Array | None) -> Any:
        """Weights that fall to nothing at the farthest neighbour, so that a tie for that place changes nothing."""
        if anchors is None:
            return None
        from scipy.sparse import csr_array

        count = min(self.neighbours + 1, len(anchors))
        near, squares = nearest_anchors(points, anchors, count)
        weights = squares.max(axis=1, keepdims=True) * (1 + 1e-9) + 1e-300 - squares
        weights /= weights.sum(axis=1, keepdims=True)
        starts = np.arange(0, near.size + 1, count)
        return csr_array((weights.ravel(), near.ravel(), starts), (len(points), len(anchors)))
