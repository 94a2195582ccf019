"""The halving algorithm, over any list of candidate clusterings (Awasthi and Zadeh)."""

from typing import Any

import numpy as np

from knowclust.feedback.learners.protocol import as_points, ruled_out
from knowclust.grammar.errors import Error
from knowclust.support.arrays import Bools, Ints


class VersionSpace:
    """Each request rules out at least half of the V candidates, so there are at most floor(log2 V)."""

    def __init__(self, candidates: Any) -> None:
        """`candidates` has a row of labels for each clustering."""
        table = as_points(candidates, "candidates")
        if np.ndim(candidates) != 2:
            raise Error("the candidates must be a table, with one row of labels for each")
        self._by_point = np.ascontiguousarray(table.T)

    def propose(self) -> Ints:
        """Each cluster grows while at least half of the candidates keep it together."""
        table = self._by_point
        labels = np.full(len(table), -1)
        for first in range(len(table)):
            if labels[first] < 0:
                labels[first], agreeing = first, np.ones(table.shape[1], np.bool_)
                for point in np.flatnonzero(labels < 0).tolist():
                    still = agreeing & (table[point] == table[first])
                    if 2 * np.count_nonzero(still) >= len(still):
                        labels[point], agreeing = first, still
        return labels

    def split(self, rows: Bools) -> None:
        self._keep(~self._together(rows))

    def merge(self, one: Bools, other: Bools) -> None:
        self._keep(self._together(one | other))

    def _together(self, rows: Bools) -> Bools:
        return np.ptp(self._by_point[rows], axis=0) == 0

    def _keep(self, candidates: Bools) -> None:
        if not candidates.any():
            raise ruled_out("it is one of the candidates")
        self._by_point = np.ascontiguousarray(self._by_point[:, candidates])
