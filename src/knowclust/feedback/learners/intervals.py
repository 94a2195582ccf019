"""Learners for intervals of a line: bisection (Balcan and Blum), and its noisy and dynamic forms (Awasthi and Zadeh).

With m points, L stands for ceil(log2 m).
"""

from typing import Any

import numpy as np

from knowclust.feedback.learners.protocol import as_points, checked_overlap, ruled_out, share_of
from knowclust.grammar.errors import Error
from knowclust.support.arrays import Bools, Ints, offsets

_ASSUMPTION = "clusters are intervals"


def _ranks(values: Any) -> Ints:
    """Equal values share a rank. Gap g lies between the ranks g and g + 1."""
    if (points := as_points(values, "values")).shape[1] != 1:
        raise Error(f"intervals need one value for each row, not {points.shape[1]}")
    return np.unique(points[:, 0], return_inverse=True)[1]


class Intervals:
    """At most (k - 1)(2L - 1) requests.

    With an `overlap` below 1 the teacher is noisy: a merge says only that one true cluster holds that fraction
    of each side.
    """

    def __init__(self, values: Any, overlap: float = 1.0) -> None:
        self._rank, self._overlap = _ranks(values), checked_overlap(overlap, 0)
        self._is_cut = np.zeros(self._rank.max(), np.bool_)
        self._is_pure = np.zeros(self._rank.max() + 1, np.bool_)

    def propose(self) -> Ints:
        return offsets(self._is_cut)[self._rank]

    def split(self, rows: Bools) -> None:
        low, high = self._rank[rows].min(), self._rank[rows].max()
        if low == high:
            raise ruled_out(_ASSUMPTION)
        self._is_cut[(low + high) // 2] = True
        self._is_pure[low : high + 1] = False

    def merge(self, one: Bools, other: Bools) -> None:
        """What is sure to be in the true cluster: the part of each side that faces the other, and all between."""
        left, right = sorted((np.sort(self._rank[rows]) for rows in (one, other)), key=lambda ranks: ranks[0])
        low, high = left[-self._sure(left)], right[self._sure(right) - 1]
        self._is_cut[max(0, low - 1) : high + 1] = True
        self._is_cut[low:high] = False
        self._is_pure[low : high + 1] = True

    def _sure(self, ranks: Ints) -> int:
        return len(ranks) if self._is_pure[ranks[0]] else share_of(len(ranks), self._overlap)


class DynamicIntervals:
    """The teacher sees only the rows last passed to `show`. At most 2(k - 1)L requests over all rounds.

    Each gap has a weight, which doubles when it may be a border, and drops to 0 when it cannot be.
    """

    def __init__(self, values: Any) -> None:
        self._rank = self._shown = _ranks(values)
        self._weights = np.ones(self._rank.max(), np.int64)

    def show(self, rows: Any) -> None:
        """Proposals will label these positions, in this order."""
        rows, count = as_points(rows, "rows"), len(self._rank)
        if rows.shape[1] != 1 or ((rows < 0) | (rows >= count) | (rows % 1 != 0)).any():
            raise Error(f"the rows to show must be a list of positions from 0 to {count - 1}")
        self._shown = self._rank[rows[:, 0].astype(np.int64)]

    def propose(self) -> Ints:
        """From the left, a cluster grows while the gaps that it spans weigh less than the number of values."""
        along = offsets(self._weights)[self._shown]
        ordered, starts, first = np.sort(along), [], 0
        while first < len(ordered):
            starts.append(ordered[first])
            first = int(np.searchsorted(ordered, ordered[first] + len(self._weights) + 1))
        return np.searchsorted(starts, along, "right") - 1

    def split(self, rows: Bools) -> None:
        if not self._weights[gaps := self._spanned(rows)].any():
            raise ruled_out(_ASSUMPTION)
        self._weights[gaps] *= 2

    def merge(self, one: Bools, other: Bools) -> None:
        self._weights[self._spanned(one | other)] = 0

    def _spanned(self, rows: Bools) -> slice:
        return slice(self._shown[rows].min(), self._shown[rows].max())
