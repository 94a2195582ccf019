"""The rows that questions are chosen among. Their number is bounded, so that no question waits on a large table."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from knowclust.feedback.active.tuning import QuestionTuning
from knowclust.support.arrays import Floats, Ints, distinct
from knowclust.support.geometry.seeds import kmeans_plus_plus


def squared_distances(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Of centred points: far from the origin this formula loses its digits."""
    squares = points @ (-2 * others.T)
    squares += np.einsum("ij,ij->i", others, others)
    squares += np.einsum("ij,ij->i", points, points)[:, None]
    return np.maximum(squares, 0, out=squares)


def principal_axes(points: Any, mean: Floats, count: int, rng: np.random.Generator) -> Floats:
    """The leading principal axes, by randomised subspace iteration (Halko et al.). `points` may be sparse."""
    axes = rng.standard_normal((points.shape[1], count))
    for _ in range(2):
        along = points @ axes - mean @ axes
        axes = points.T @ along - np.outer(mean, along.sum(axis=0))
        axes /= np.abs(axes).max() or 1.0  # Their products would overflow or vanish at extreme scales.
        # Orthonormal by way of the small Gram matrix, which is much quicker than QR on a tall one.
        squares, rotation = np.linalg.eigh(axes.T @ axes)
        axes = axes @ (rotation / np.sqrt(np.maximum(squares, 1e-14 * squares[-1] + 1e-300)))
    along = points @ axes - mean @ axes
    return axes @ np.linalg.eigh(along.T @ along)[1][:, ::-1]


class Sample:
    """Some rows of a space, `wanted` first among them, as centred points of unit spread on few axes."""

    def __init__(self, space: Any, wanted: Ints, rng: np.random.Generator, tuning: QuestionTuning) -> None:
        self._space, n = space, space.shape[0]
        most_rows, most_axes = tuning.sample_rows, tuning.sample_axes
        if n <= most_rows:
            self.rows = np.arange(n)
        else:
            kept = rng.choice(wanted, min(len(wanted), most_rows // 4), replace=False)
            self.rows = distinct(np.r_[kept, rng.choice(n, most_rows - len(kept), replace=False)])
        given = space[self.rows].astype(np.float64)
        self._mean = np.asarray(given.mean(axis=0)).ravel()
        self._axes = principal_axes(given, self._mean, most_axes, rng) if given.shape[1] > most_axes else None
        self._unit = 1.0
        points = self.points_of(self.rows)
        self._unit = float(np.sqrt((points**2).sum(axis=1).mean())) or 1.0
        self.points = points / self._unit

    def __len__(self) -> int:
        return len(self.rows)

    def points_of(self, rows: Ints) -> Floats:
        """Any rows of the space, placed as the sample's are."""
        given = self._space[rows]
        if self._axes is not None:
            return (given @ self._axes - self._mean @ self._axes) / self._unit
        return ((given if isinstance(given, np.ndarray) else given.toarray()) - self._mean) / self._unit

    @cached_property
    def standardiser(self) -> Floats:
        """Factors that put the axes on one scale. Principal axes, and nearly constant ones, are not blown up."""
        if self._axes is not None:
            return np.ones(self.points.shape[1])
        spread = self.points.std(axis=0)
        spread = np.maximum(spread, np.ptp(self.points, axis=0) / 8)
        factors = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 1e-12)
        return factors / (np.sqrt(((self.points * factors) ** 2).sum(axis=1).mean()) or 1.0)

    def distances_from(self, member: int) -> Floats:
        """Squared."""
        offsets = self.points - self.points[member]
        return np.einsum("ij,ij->i", offsets, offsets)


class Cells(NamedTuple):
    """A rough k-means of the sample. The search's is better, but its kernels take longer to load than a question may."""

    of_member: Ints
    offsets: Floats  # Each member's squared distance to its cell's centre.

    @classmethod
    def of(cls, points: Floats, count: int, rng: np.random.Generator) -> "Cells":
        centres = _lloyd(points, _ward(points, _seeds(points, 3 * count, rng), count), 6)
        squares = squared_distances(points, centres)
        return cls(squares.argmin(axis=1), squares.min(axis=1))


def _seeds(points: Floats, count: int, rng: np.random.Generator) -> Floats:
    def squares_to(chosen: Ints) -> Floats:
        return squared_distances(points, points[chosen]).min(axis=1)

    return points[kmeans_plus_plus(squares_to, np.ones(len(points)), count, rng)]


def _means(points: Floats, centres: Floats) -> tuple[Floats, Floats]:
    """Of the points nearest to each centre that has any; and how many those are."""
    inside = squared_distances(points, centres).argmin(axis=1) == np.arange(len(centres))[:, None]
    inside = inside[inside.any(axis=1)]
    sizes = inside.sum(axis=1)
    return inside @ points / sizes[:, None], sizes


def _lloyd(points: Floats, centres: Floats, iterations: int) -> Floats:
    for _ in range(iterations):
        centres = _means(points, centres)[0]
    return centres


def _ward(points: Floats, centres: Floats, count: int) -> Floats:
    """Too many centres, brought down to `count` by Ward's method: they seldom miss a group."""
    centres, sizes = _means(points, _lloyd(points, centres, 2))
    while len(centres) > count:
        costs = squared_distances(centres, centres) / np.add.outer(1 / sizes, 1 / sizes)
        np.fill_diagonal(costs, np.inf)
        pair = list(divmod(int(costs.argmin()), len(costs)))
        centres[pair[0]], sizes[pair[0]] = sizes[pair] @ centres[pair] / sizes[pair].sum(), sizes[pair].sum()
        centres, sizes = np.delete(centres, pair[1], axis=0), np.delete(sizes, pair[1])
    return centres
