"""Distances in many dimensions, where boxes rule out few pairs: a tile of rows against another, by a matrix product.

A product rounds otherwise than a sum in order of axis, so it settles only the pairs that are clear of a bound.
"""

from collections.abc import Callable, Iterator

import numpy as np

from knowclust.compiler import geometry_kernels as kernels
from knowclust.compiler.arrays import Floats, Ints

Poll = Callable[[], None]  # Called often. It raises to stop the work.

_TILE_ROWS = 400
_SAMPLE_ROWS = 200
_SLACK = 1e-9


def link_rows(points: Floats, bound: float, far: bool, poll: Poll) -> Ints:
    """Pairs of rows that span those whose squared distance is within `bound`, or beyond it if `far`."""
    tiles = list(_compact_tiles(points, poll))
    rows, ends = np.concatenate(tiles), np.cumsum([len(tile) for tile in tiles]).tolist()
    points, runs = points[rows], [slice(*run) for run in zip([0, *ends], ends, strict=False)]
    centres = np.array([points[run].mean(axis=0) for run in runs])
    radii = np.array(
        [np.linalg.norm(points[run] - c, axis=1).max() for run, c in zip(runs, centres, strict=True)]
    )
    parent, links, length = np.arange(len(rows)), np.full((len(rows), 2), -1), np.sqrt(max(bound, 0.0))
    link = kernels.link_tile.sized(len(rows) ** 2)
    for turn, these in enumerate(runs):
        apart = np.linalg.norm(centres[: turn + 1] - centres[turn], axis=1)
        play = radii[: turn + 1] + radii[turn] + _SLACK * (apart + length) + 1e-150
        others = np.flatnonzero(apart + play > length if far else apart - play <= length)
        for other in others[np.argsort(-apart[others] if far else apart[others], kind="stable")]:
            those, root = runs[other], parent[parent[these.start]]
            if (parent[parent[these]] != root).any() or (parent[parent[those]] != root).any():
                poll()
                rough, error = _rough_squares(points[these], points[those])
                link(points, these.start, those.start, rough, error, bound, far, parent, links)
    return rows[links[links[:, 0] >= 0]]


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
