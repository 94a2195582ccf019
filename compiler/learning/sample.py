"""The rows that are learned from. Their number and width are bounded, so that fitting takes no longer on a large table."""

from typing import Any

import numpy as np

from knowclust.compiler.learning.numerics import Array, principal_axes
from knowclust.compiler.learning.space import View
from knowclust.support.arrays import Floats, Ints


class Sample:
    """Some rows of a table of points, which may be sparse. A `member` is a position among them.

    The first view has them as they are. Another has standardised columns, if their spreads differ: `standard` is its
    number, or 0. A table wider than `most_axes` is projected, and gets a last view on its `leading` axes only.
    """

    def __init__(
        self, table: Any, rows: Ints, most_axes: int, rng: np.random.Generator, leading: int = 0
    ) -> None:
        self.rows, is_wide = rows, table.shape[1] > most_axes
        self.views: list[View] = []
        self.seen: list[Array] = []  # The members in each view.
        given = table[rows].astype(np.float64)
        given = given if is_wide or isinstance(given, np.ndarray) else given.toarray()
        mean = np.asarray(given.mean(axis=0)).ravel()
        self._add(given, View(mean, _axes(given, mean, np.ones(len(mean)), most_axes, rng)))
        if isinstance(given, np.ndarray):
            factors = _standardising_factors(given)
            least = factors.min(where=factors > 0, initial=np.inf)
            # Among very many columns, some are always faint.
            if np.median(factors) > 4 * least if is_wide else factors.max() > 2 * least:
                self._add(given, View(mean, _axes(given, mean, factors, most_axes, rng)))
        self.standard = len(self.views) - 1
        if is_wide and 0 < leading < self.points.shape[1]:
            self._add(given, View(mean, self.views[-1].axes[:, :leading]))

    def _add(self, given: Any, view: View) -> None:
        points = view.of(given, np.inf)
        unit = float(np.sqrt(np.square(points).sum(axis=1).mean())) or 1.0
        self.views.append(View(view.mean, view.axes / unit))
        self.seen.append((points / unit).astype(np.float32))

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
