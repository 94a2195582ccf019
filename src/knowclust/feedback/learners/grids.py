"""Learners that propose the occupied cells of a grid, for boxes and for a margin (Awasthi and Zadeh)."""

import math
from typing import Any

import numpy as np

from knowclust.feedback.learners.protocol import as_points, ruled_out
from knowclust.grammar.errors import Error
from knowclust.limits import need_number
from knowclust.support.arrays import Bools, Ints, offsets


def _cells(slabs: list[Ints]) -> Ints:
    """One number for each combination of slabs that occurs."""
    cells = np.zeros(len(slabs[0]), np.int64)
    for slab in slabs:
        cells = np.unique(cells * (slab.max() + 1) + slab, return_inverse=True)[1]
    return cells


class Boxes:
    """For k boxes with sides along d axes: at most 2kd ceil(log2 m) splits, and a merge for each spare cell.

    With `normals`, the clusters are convex regions whose faces each have one of those normals, and d is their number.
    """

    def __init__(self, points: Any, normals: Any = None) -> None:
        points = as_points(points)
        if normals is not None:
            if (normals := as_points(normals, "normals")).shape[1] != points.shape[1]:
                raise Error(f"each normal must be a row of {points.shape[1]} numbers, as each point is")
            points = np.einsum("ij,kj->ik", points, normals)  # Unlike BLAS, it rounds equal rows alike.
        self._ranks = [np.unique(column, return_inverse=True)[1] for column in points.T]
        self._is_cut = [np.zeros(rank.max(), np.bool_) for rank in self._ranks]
        self._cells = np.zeros(len(points), np.int64)
        # Rows known to belong together, which later cuts leave alone.
        self._merged = np.full(len(points), -1)

    def propose(self) -> Ints:
        return np.where(self._merged < 0, self._cells, len(self._cells) + self._merged)

    def split(self, rows: Bools) -> None:
        """Halve the cell's slab on every axis, across the whole grid."""
        row = int(rows.argmax())
        if self._merged[row] >= 0 or not any(np.ptp(rank[rows]) for rank in self._ranks):
            raise ruled_out("clusters are boxes")
        slabs = []
        for rank, is_cut in zip(self._ranks, self._is_cut, strict=True):
            slab = offsets(is_cut)
            low, high = np.flatnonzero(slab == slab[rank[row]])[[0, -1]]
            if low < high:
                is_cut[(low + high) // 2] = True
            slabs.append(offsets(is_cut)[rank])
        self._cells = _cells(slabs)

    def merge(self, one: Bools, other: Bools) -> None:
        self._merged[one | other] = (one | other).argmax()


class Margin:
    """For clusters more than `margin` apart. Cells too small to hold rows of two leave only merges to make."""

    def __init__(self, points: Any, margin: float) -> None:
        points = as_points(points)
        need_number("the margin", margin, lambda v: 0 < v < math.inf, "a positive number")
        steps = (points - points.min(axis=0)) * math.sqrt(points.shape[1]) / margin
        slabs = np.minimum(np.floor(steps), np.maximum(np.ceil(steps.max(axis=0)) - 1, 0))
        self._labels: Ints = _cells([np.unique(slab, return_inverse=True)[1] for slab in slabs.T])

    def propose(self) -> Ints:
        return self._labels.copy()

    def split(self, rows: Bools) -> None:
        raise ruled_out("clusters are more than the margin apart")

    def merge(self, one: Bools, other: Bools) -> None:
        self._labels[other] = self._labels[one.argmax()]
