"""Distances in many dimensions, where boxes rule out few pairs: a tile of rows against another, by a matrix product.

A product rounds otherwise than a sum in order of axis, so it settles only the pairs that are clear of a bound.
"""

from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np

from knowclust.support.arrays import Floats, Ints, offsets
from knowclust.support.geometry import kdtree as kernels

Poll = Callable[[], None]  # Called often. It raises to stop the work.

_TILE_ROWS = 400
_SAMPLE_ROWS = 200
_SLACK = 1e-9


class Tiles:
    """A reordered copy of the points, whose point i is the caller's `rows[i]`, in `runs` that each fit a small ball."""

    def __init__(self, points: Floats, poll: Poll) -> None:
        tiles = list(_compact_tiles(points, poll))
        self.rows, self.starts = np.concatenate(tiles), offsets(np.array([len(tile) for tile in tiles]))
        self.points, self.runs = points[self.rows], [slice(*ends) for ends in pairwise(self.starts.tolist())]
        self._poll, self._centres = poll, np.array([self.points[run].mean(axis=0) for run in self.runs])
        centred = (self.points[run] - centre for run, centre in zip(self.runs, self._centres, strict=True))
        self._radii = np.array([np.linalg.norm(tile, axis=1).max() for tile in centred])

    def bounds(self, tile: int) -> tuple[Floats, Floats]:
        """The least and the greatest squared distance from this tile to each one up to itself."""
        apart = np.linalg.norm(self._centres[: tile + 1] - self._centres[tile], axis=1)
        play = (self._radii[: tile + 1] + self._radii[tile]) * (1 + _SLACK) + _SLACK * apart + 1e-150
        return np.square(np.maximum(apart - play, 0)), np.square(apart + play)

    def measure(self, one: int, other: int) -> tuple[Floats, int, int, Floats, float]:
        """A kernel's first arguments: the points, where these two tiles start, their rough squares and the error."""
        self._poll()
        these, those = self.runs[one], self.runs[other]
        return self.points, these.start, those.start, *_rough_squares(self.points[these], self.points[those])


def link_rows(points: Floats, bound: float, far: bool, poll: Poll) -> Ints:
    """Pairs of rows that span those whose squared distance is within `bound`, or beyond it if `far`."""
    tiles, parent, links = Tiles(points, poll), np.arange(len(points)), np.full((len(points), 2), -1)
    link = kernels.link_tile.sized(len(points) ** 2)
    for tile, these in enumerate(tiles.runs):
        least, most = tiles.bounds(tile)
        others = np.flatnonzero(most > bound if far else least <= bound)
        for other in others[np.argsort(-most[others] if far else most[others], kind="stable")].tolist():
            roots = parent[np.r_[parent[these], parent[tiles.runs[other]]]]
            if (roots != roots[0]).any():
                link(*tiles.measure(tile, other), bound, far, parent, links)
    return tiles.rows[links[links[:, 0] >= 0]]


def may_be_widest(points: Floats, radius: Floats, best: float, poll: Poll) -> Ints:
    """Of points in order of falling `radius`, those that may end the widest pair, if its square passes `best`."""
    most = np.full(len(points), -np.inf)
    tiles = [slice(first, first + _TILE_ROWS) for first in range(0, len(points), _TILE_ROWS)]
    for turn, these in enumerate(tiles):
        for those in tiles[turn:]:
            if (radius[these.start] + radius[those.start]) ** 2 < best:
                break
            poll()
            rough, error = _rough_squares(points[these], points[those])
            most[these] = np.maximum(most[these], rough.max(axis=1) + error)
            most[those] = np.maximum(most[those], rough.max(axis=0) + error)
            best = max(best, float(rough.max()) - error)
    return np.flatnonzero(most >= best)


def _compact_tiles(points: Floats, poll: Poll) -> Iterator[Ints]:
    """Rows are cut midway between two far groups of them, so that a tile seldom straddles a gap."""
    waiting = [np.arange(len(points))]
    while waiting:
        poll()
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
