"""The rows that are learned from. Their number and width are bounded, so that fitting takes no longer on a large table."""

from typing import Any

import numpy as np

from knowclust.compiler.learning.numerics import Array, principal_axes
from knowclust.compiler.learning.space import View
from knowclust.support.arrays import Floats, Ints


class Sample:
    """Some rows of a table of points, which may be sparse. A `member` is a position among them.

    There is a view of them as they are, and one with standardised columns if their spreads differ.
    """

    def __init__(self, table: Any, rows: Ints, most_axes: int, rng: np.random.Generator, leading=0) -> None:
        self.rows = rows
        given = table[rows].astype(np.float64)
        if not isinstance(given, np.ndarray) and given.shape[1] <= most_axes:
            given = given.toarray()
        mean, scales = np.asarray(given.mean(axis=0)).ravel(), [np.ones(given.shape[1])]
        if isinstance(given, np.ndarray):
            factors = _standardising_factors(given)
            least = factors.min(where=factors > 0, initial=np.inf)
            scales += [factors] * bool(factors.max() > 2 * least if len(mean) <= most_axes else np.median(factors) > 4 * least)
        self.views: list[View] = []
        self.seen: list[Array] = []  # The members in each view.
        for scale in scales:
            axes = _axes(given, mean, scale, most_axes, rng)
            points = (given - mean) @ axes if isinstance(given, np.ndarray) else given @ axes - mean @ axes
            unit = float(np.sqrt((points**2).sum(axis=1).mean())) or 1.0
            self.views.append(View(mean, axes / unit))
            self.seen.append((points / unit).astype(np.float32))
        self.standard = len(scales) - 1
        if len(mean) > most_axes and 0 < leading < most_axes:
            unit = float(np.sqrt((self.seen[-1][:, :leading] ** 2).sum(axis=1).mean())) or 1.0
            self.views.append(View(mean, self.views[-1].axes[:, :leading] / unit))
            self.seen.append(self.seen[-1][:, :leading] / unit)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def points(self) -> Array:
        return self.seen[0]

    def distances_from(self, member: int) -> Array:
        """Squared."""
        offsets = self.points - self.points[member]
        return np.einsum("ij,ij->i", offsets, offsets)


def _standardising_factors(points: Floats) -> Floats:
    """A column that is nearly constant is not blown up."""
    spread = np.maximum(points.std(axis=0), np.ptp(points, axis=0) / 8)
    is_varied = np.ptp(points, axis=0) > 1e-12 * np.abs(points).max(axis=0)
    return np.divide(1, spread, out=np.zeros_like(spread), where=is_varied)


def _axes(points: Any, mean: Floats, scale: Floats, most: int, rng: np.random.Generator) -> Floats:
    if len(scale) <= most:
        return np.diag(scale)
    if isinstance(points, np.ndarray):
        points, mean = (points - mean) * scale, np.zeros(len(mean))
    return scale[:, None] * principal_axes(points, mean, min(most, points.shape[0]), rng)
