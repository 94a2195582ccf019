"""Distances in many dimensions, where boxes rule out few pairs: a tile of rows against another, by a matrix product.

A product rounds otherwise than a sum in order of axis, so it settles only the pairs that are clear of a bound.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from knowclust.support.arrays import Floats, Ints, offsets
from knowclust.support.interrupt import Expired, poll

_TILE_ROWS = 400
_SAMPLE_ROWS = 200
_SLACK = 1e-9


class TilePair(NamedTuple):
    points: Floats
    first: int  # Where each of the two tiles starts.
    other_first: int
    rough: Floats  # Their squared distances, each within `error`.
    error: float


class Tiles:
    """A reordered copy of the points, whose point i is the caller's `rows[i]`, in `runs` that each fit a small ball."""

    def __init__(self, points: Floats, expired: Expired) -> None:
        tiles = list(_compact_tiles(points, expired))
        self.rows, self.starts = np.concatenate(tiles), offsets(np.array([len(tile) for tile in tiles]))
        self.points, self.runs = points[self.rows], [slice(*ends) for ends in pairwise(self.starts.tolist())]
        self._expired, self._centres = expired, np.array([self.points[run].mean(axis=0) for run in self.runs])
        centred = (self.points[run] - centre for run, centre in zip(self.runs, self._centres, strict=True))
        self._radii = np.array([np.linalg.norm(tile, axis=1).max() for tile in centred])

    def bounds(self, tile: int) -> tuple[Floats, Floats]:
        """The least and the greatest squared distance from this tile to each one up to itself."""
        apart = np.linalg.norm(self._centres[: tile + 1] - self._centres[tile], axis=1)
        extent = (self._radii[: tile + 1] + self._radii[tile]) * (1 + _SLACK) + _SLACK * apart + 1e-150
        return np.square(np.maximum(apart - extent, 0)), np.square(apart + extent)

    def measure(self, one: int, other: int) -> TilePair:
        poll(self._expired)
        these, those = self.runs[one], self.runs[other]
        return TilePair(
            self.points, these.start, those.start, *_rough_squares(self.points[these], self.points[those])
        )


def may_be_farthest(points: Floats, radius: Floats, best: float, expired: Expired) -> Ints:
    """Of points in order of falling `radius`, those that may end the farthest pair, if its square passes `best`."""
    most = np.full(len(points), -np.inf)
    tiles = [slice(first, first + _TILE_ROWS) for first in range(0, len(points), _TILE_ROWS)]
    for place, these in enumerate(tiles):
        for those in tiles[place:]:
            if (radius[these.start] + radius[those.start]) ** 2 < best:
                break
            poll(expired)
            rough, error = _rough_squares(points[these], points[those])
            most[these] = np.maximum(most[these], rough.max(axis=1) + error)
            most[those] = np.maximum(most[those], rough.max(axis=0) + error)
            best = max(best, float(rough.max()) - error)
    return np.flatnonzero(most >= best)


def _compact_tiles(points: Floats, expired: Expired) -> Iterator[Ints]:
    """Rows are cut midway between two far groups of them, so that a tile seldom straddles a gap."""
    waiting = [np.arange(len(points))]
    while waiting:
        poll(expired)
        if len(rows := waiting.pop()) <= _TILE_ROWS:
            yield rows
            continue
        sample = points[rows[:: len(rows) // _SAMPLE_ROWS]] - points[rows[0]]
        axis = sample[np.square(sample).sum(axis=1).argmax()]
        for _ in range(3):
            along = np.einsum("ij,j->i", sample, axis)
            if (beyond := along > (along.min() + along.max()) / 2).any():
                axis = sample[beyond].mean(axis=0) - sample[~beyond].mean(axis=0)
        parts = np.array_split(rows, 1 + len(rows) // _TILE_ROWS)
        along = np.concatenate([np.einsum("ij,j->i", points[part], axis) for part in parts])
        least, order = len(rows) // 16, np.argsort(along, kind="stable")
        inner = along[order[least:-least]]
        cut = least + int(np.searchsorted(inner, (inner[0] + inner[-1]) / 2))
        waiting += [rows[order[:cut]], rows[order[cut:]]]


def _rough_squares(these: Floats, those: Floats) -> tuple[Floats, float]:
    """Squared distances, and more than any of them can differ from its sum in order of axis."""
    these, those = these - these[0], those - these[0]
    own, other = np.einsum("ij,ij->i", these, these), np.einsum("ij,ij->i", those, those)
    squares = (-2 * these) @ those.T
    squares += own[:, None]
    squares += other
    return squares, 1e-15 * (these.shape[1] + 8) * float(own.max() + other.max()) + 1e-300
