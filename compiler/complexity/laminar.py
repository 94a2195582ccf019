"""Recognises a laminar family: sets that are disjoint or nested."""

from dataclasses import dataclass

import numpy as np

from knowclust.support.arrays import Floats, Ints, Sets, no_ints


@dataclass(frozen=True, eq=False)
class LaminarCounts:
    """Bounds on the counts of a laminar family. The first set is all the rows."""

    sizes: Ints
    low: Floats
    high: Floats
    place: Ints  # For each row: sorting by this makes every set contiguous. Empty if there is only the first set.


def laminar_order(sets: Sets, n: int) -> Ints | None:
    """A key for each row, by which every set is contiguous; None if two sets overlap and neither holds the other."""
    if not len(sets):
        return no_ints()
    sets = sets.take(np.argsort(-sets.sizes, kind="stable"))
    sizes = np.r_[n, sets.sizes]
    # Each row's sets, largest first. They nest if all rows of a set agree on the set before it.
    rows, inner = np.divmod(np.sort(sets.members * len(sizes) + sets.owners + 1), len(sizes))
    outer = np.where(np.diff(rows, prepend=-1) == 0, np.r_[0, inner[:-1]], 0)
    parent = np.zeros(len(sizes), np.int64)
    parent[inner] = outer
    if (parent[inner] != outer).any():
        return None
    siblings = 1 + np.argsort(parent[1:], kind="stable")
    before = np.cumsum(sizes[siblings]) - sizes[siblings]
    start = np.zeros(len(sizes), np.int64)
    start[siblings] = before - before[np.searchsorted(parent[siblings], parent[siblings])]
    while parent.any():
        start, parent = start + start[parent], parent[parent]
    innermost = np.zeros(n, np.int64)
    np.maximum.at(innermost, rows, inner)
    return (start + sizes)[innermost]
