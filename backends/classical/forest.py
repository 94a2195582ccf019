"""Disjoint sets that refuse any union which would put the ends of a cannot-link together."""

import numpy as np

from knowclust.compiler.arrays import Bools, Ints, no_bools, no_ints
from knowclust.compiler.graph import from_edges
from knowclust.compiler.jit import plain_kernel

_REMEMBERED = 65_521  # Refused unions, by a hash of the two roots. The same two are asked about many times.


class Forest:
    def __init__(self, count: int, a: Ints | None = None, b: Ints | None = None) -> None:
        """`a[i]` and `b[i]` stay apart."""
        self._above = np.arange(count)
        self._apart = from_edges(count, no_ints() if a is None else a, no_ints() if b is None else b)
        # The members of a set that have cannot-links form a ring through its root.
        self._ring, self._links = np.arange(count), self._apart.sizes.copy()
        self._refused = np.full(_REMEMBERED if len(self._apart.members) else 1, -1)

    def roots(self) -> Ints:
        roots = self._above
        while not np.array_equal(above := roots[roots], roots):
            roots = above
        return roots.copy()

    def join(self, a: Ints, b: Ints, is_loose: Bools | None = None) -> None:
        """Unite each pair in turn. Given `is_loose`, only an `a[i]` that it marks, and each just once."""
        state = self._above, self._ring, self._links, self._apart.starts, self._apart.members, self._refused
        _join.sized(20 * len(a))(a, b, no_bools() if is_loose is None else is_loose, *state)

    def join_cores(self, rows: Ints, sizes: Ints, others: Ints, is_core: Bools, block: Ints) -> None:
        """Unite the block of each core row with those of its core neighbours, with no look at cannot-links."""
        _join_cores.sized(10 * len(others))(rows, sizes, others, is_core, block, self._above)


def _root(above: Ints, node: int) -> int:
    while above[node] != node:
        above[node] = above[above[node]]
        node = above[node]
    return node


@plain_kernel(_root)
def _join_cores(rows: Ints, sizes: Ints, others: Ints, is_core: Bools, block: Ints, above: Ints) -> None:
    end = 0
    for i in range(len(rows)):
        end += sizes[i]
        if is_core[rows[i]]:
            own = _root(above, block[rows[i]])
            for entry in range(end - sizes[i], end):
                if is_core[others[entry]]:
                    other = _root(above, block[others[entry]])
                    above[max(own, other)] = min(own, other)
                    own = min(own, other)


@plain_kernel(_root)
def _join(
    a: Ints,
    b: Ints,
    is_loose: Bools,
    above: Ints,
    ring: Ints,
    links: Ints,
    starts: Ints,
    apart: Ints,
    refused: Ints,
) -> None:
    for i in range(len(a)):
        small, large = _root(above, a[i]), _root(above, b[i])
        if links[small] > links[large]:
            small, large = large, small
        key = small * len(above) + large
        if small == large or refused[key % len(refused)] == key or (len(is_loose) and not is_loose[a[i]]):
            continue
        member, is_allowed = small, True
        while is_allowed:
            for entry in range(starts[member], starts[member + 1]):
                is_allowed = is_allowed and _root(above, apart[entry]) != large
            member = ring[member]
            if member == small:
                break
        if not is_allowed:
            refused[key % len(refused)] = key
            continue
        above[small] = large
        if links[small]:
            ring[small], ring[large], links[large] = ring[large], ring[small], links[large] + links[small]
        if len(is_loose):
            is_loose[a[i]] = False
