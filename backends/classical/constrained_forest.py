"""Union-find that refuses any union which would put the ends of a cannot-link together."""

from typing import NamedTuple

import numpy as np

from knowclust.support.arrays import Bools, Ints, no_bools, no_ints, roots
from knowclust.support.graphs import from_edges
from knowclust.support.jit import kernel
from knowclust.support.union_find import root_of

_REMEMBERED = 65_521


class ConstrainedForest(NamedTuple):
    parent: Ints
    ring: Ints  # The members of a set that have cannot-links form a ring through its root.
    degree: Ints  # Of each set.
    starts: Ints  # The cannot-links, as adjacency lists.
    apart: Ints
    refused: Ints  # Unions, by a hash of the two roots. The same two are asked about many times.

    @classmethod
    def of(cls, count: int, a: Ints | None = None, b: Ints | None = None) -> "ConstrainedForest":
        """`a[i]` and `b[i]` stay apart."""
        apart = from_edges(count, no_ints() if a is None else a, no_ints() if b is None else b)
        refused = np.full(_REMEMBERED if len(apart.members) else 1, -1)
        parent, ring = np.arange(count), np.arange(count)
        return cls(parent, ring, apart.sizes.copy(), apart.starts, apart.members, refused)

    def roots(self) -> Ints:
        return roots(self.parent)

    def join(self, a: Ints, b: Ints, is_free: Bools | None = None) -> Bools:
        """Unite each pair in order, and say which did. Given `is_free`, only an `a[i]` that it marks, and just once."""
        united = np.zeros(len(a), np.bool_)
        _join.sized(20 * len(a))(self, a, b, united, no_bools() if is_free is None else is_free)
        return united


@kernel
def _join(forest: ConstrainedForest, a: Ints, b: Ints, united: Bools, is_free: Bools) -> None:
    parent, ring, degree, starts, apart, refused = forest
    for i in range(len(a)):
        small, large = root_of(parent, a[i]), root_of(parent, b[i])
        if degree[small] > degree[large]:
            small, large = large, small
        key = small * len(parent) + large
        if small == large or refused[key % len(refused)] == key or (len(is_free) and not is_free[a[i]]):
            continue
        member, is_allowed = small, True
        while is_allowed:
            for entry in range(starts[member], starts[member + 1]):
                is_allowed = is_allowed and root_of(parent, apart[entry]) != large
            member = ring[member]
            if member == small:
                break
        if not is_allowed:
            refused[key % len(refused)] = key
            continue
        parent[small], united[i] = large, True
        if degree[small]:
            ring[small], ring[large], degree[large] = ring[large], ring[small], degree[large] + degree[small]
        if len(is_free):
            is_free[a[i]] = False
