"""Learners for separated clusters, which are nodes of a linkage tree.

The two on the single-linkage tree are Awasthi and Zadeh's, and the local edits are Awasthi, Balcan and Voevodski's.
"""

from typing import Any

import numpy as np

from knowclust.feedback.learners.protocol import as_points, checked_overlap, ruled_out, share_of
from knowclust.grammar.errors import Error
from knowclust.support.arrays import Bools, Floats, Ints, connected_components, offsets
from knowclust.support.geometry.spanning import minimum_spanning_tree

MOST_SINGLE_LINKAGE_ROWS = 50_000  # In many columns its time is quadratic,
MOST_AVERAGE_LINKAGE_ROWS = 10_000  # and so is this one's memory.


def _at_most(given: Any, most: int) -> Floats:
    if len(points := as_points(given)) > most:
        raise Error(f"this learner takes at most {most:,} rows, not {len(points):,}")
    return points


class _SpanningTree:
    """The minimum spanning tree, with its edges from the longest down. Cutting the first few gives single linkage."""

    def __init__(self, given: Any) -> None:
        points = _at_most(given, MOST_SINGLE_LINKAGE_ROWS)
        self.a, self.b = (ends[::-1] for ends in minimum_spanning_tree(points)[:2])

    def __len__(self) -> int:
        return len(self.a)

    def labels(self, kept: Bools | slice) -> Ints:
        return connected_components(len(self) + 1, self.a[kept], self.b[kept])[1]


class ThresholdSeparation:
    """Where every distance within a cluster is less than every distance between two. At most floor(log2 m) requests."""

    def __init__(self, points: Any) -> None:
        self._tree = _SpanningTree(points)
        self._fewest, self._most = 0, len(self._tree)  # Cuts.

    @property
    def _cuts(self) -> int:
        return (self._fewest + self._most) // 2

    def propose(self) -> Ints:
        return self._tree.labels(slice(self._cuts, None))

    def split(self, rows: Bools) -> None:
        self._narrow(self._cuts + 1, self._most)

    def merge(self, one: Bools, other: Bools) -> None:
        self._narrow(self._fewest, self._cuts - 1)

    def _narrow(self, fewest: int, most: int) -> None:
        if fewest > most:
            raise ruled_out("one distance separates the pairs within clusters from the others")
        self._fewest, self._most = fewest, most


class StrictSeparation:
    """Where each row is nearer to all of its own cluster than to any other row. Exactly k - 1 requests, all splits."""

    _ASSUMPTION = "each row is nearer to all of its cluster than to any other row"

    def __init__(self, points: Any) -> None:
        self._tree = _SpanningTree(points)
        self._is_kept = np.ones(len(self._tree), np.bool_)

    def propose(self) -> Ints:
        return self._tree.labels(self._is_kept)

    def split(self, rows: Bools) -> None:
        """At the cluster's longest edge."""
        if not (inside := self._is_kept & rows[self._tree.a]).any():
            raise ruled_out(self._ASSUMPTION)
        self._is_kept[inside.argmax()] = False

    def merge(self, one: Bools, other: Bools) -> None:
        raise ruled_out(self._ASSUMPTION)


class LocalEdits:
    """From any clustering, changing only the clusters that a request names, by way of the average-linkage tree.

    A merge says that one true cluster holds the fraction `overlap`, which is over a half, of each side.
    """

    def __init__(self, points: Any, labels: Any, overlap: float = 1.0) -> None:
        from scipy.cluster.hierarchy import leaves_list, linkage

        points, given = _at_most(points, MOST_AVERAGE_LINKAGE_ROWS), as_points(labels, "labels")
        if given.shape != (len(points), 1) or len(points) < 2:
            raise Error("there must be two rows or more, and one label for each")
        self._labels = np.unique(given[:, 0], return_inverse=True)[1]
        self._overlap, self._is_pure = checked_overlap(overlap, 0.5), np.zeros(len(points), np.bool_)
        tree = linkage(points, "average")
        self._order = leaves_list(tree)
        self._place = np.argsort(self._order)
        # Each inner node as a run of places, and where its second child starts. Children come first.
        firsts, sizes = [*self._place], np.r_[np.ones(len(points)), tree[:, 3]].astype(np.int64)
        children = tree[:, :2].astype(np.int64)
        for left in children[:, 0].tolist():
            firsts.append(firsts[left])
        self._first, self._middle = np.array(firsts)[children.T]
        self._end = self._first + sizes[len(points) :]

    def propose(self) -> Ints:
        return self._labels.copy()

    def split(self, rows: Bools) -> None:
        """Between the children of the lowest node that holds the whole cluster."""
        if rows.sum() < 2:
            raise Error("a cluster of one row cannot be split")
        node = self._holding(rows, int(rows.sum())).argmax()
        self._labels[rows & (self._place >= self._middle[node])] = self._labels.max() + 1
        self._is_pure[rows] = False

    def merge(self, one: Bools, other: Bools) -> None:
        """Unite what lies in the lowest node that holds enough of both. The rest of each stays."""
        enough = [
            self._holding(rows, share_of(int(rows.sum()), 1 if self._is_pure[rows].all() else self._overlap))
            for rows in (one, other)
        ]
        node = (enough[0] & enough[1]).argmax()
        united = (one | other) & (self._place >= self._first[node]) & (self._place < self._end[node])
        self._labels[united], self._is_pure[united] = self._labels.max() + 1, True

    def _holding(self, rows: Bools, least: int) -> Bools:
        """The inner nodes with at least so many of these rows."""
        before = offsets(rows[self._order])
        return before[self._end] - before[self._first] >= least
