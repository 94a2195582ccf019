"""Disjoint sets that refuse any union which would put the ends of a cannot-link together."""

import numpy as np

from knowclust.compiler.graph import from_edges
from knowclust.support.arrays import Bools, Ints, no_bools, no_ints
from knowclust.support.jit import kernel
from knowclust.support.kernel_helpers import root_of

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

    def join(self, a: Ints, b: Ints, is_loose: Bools | None = None) -> Bools:
        """Unite each pair in turn, and say which did. Given `is_loose`, only an `a[i]` that it marks, and just once."""
        state = self._above, self._ring, self._links, self._apart.starts, self._apart.members, self._refused
        united = np.zeros(len(a), np.bool_)
        _join.sized(20 * len(a))(a, b, united, no_bools() if is_loose is None else is_loose, *state)
        return united


@kernel
def link_cores(rows: Ints, sizes: Ints, others: Ints, is_core: Bools, above: Ints, links: Ints) -> None:
    """Unite each core row with its core neighbours. The pair that put root r under another is `links[r]`."""
    end = 0
    for i in range(len(rows)):
        end += sizes[i]
        if is_core[rows[i]]:
            own = root_of(above, rows[i])
            for entry in range(end - sizes[i], end):
                other = root_of(above, others[entry]) if is_core[others[entry]] else own
                if other != own:
                    under, own = max(own, other), min(own, other)
                    above[under], links[under, 0], links[under, 1] = own, rows[i], others[entry]


@kernel
def _join(
    a: Ints,
    b: Ints,
    united: Bools,
    is_loose: Bools,
    above: Ints,
    ring: Ints,
    links: Ints,
    starts: Ints,
    apart: Ints,
    refused: Ints,
) -> None:
    for i in range(len(a)):
        small, large = root_of(above, a[i]), root_of(above, b[i])
        if links[small] > links[large]:
            small, large = large, small
        key = small * len(above) + large
        if small == large or refused[key % len(refused)] == key or (len(is_loose) and not is_loose[a[i]]):
            continue
        member, is_allowed = small, True
        while is_allowed:
            for entry in range(starts[member], starts[member + 1]):
                is_allowed = is_allowed and root_of(above, apart[entry]) != large
            member = ring[member]
            if member == small:
                break
        if not is_allowed:
            refused[key % len(refused)] = key
            continue
        above[small], united[i] = large, True
        if links[small]:
            ring[small], ring[large], links[large] = ring[large], ring[small], links[large] + links[small]
        if len(is_loose):
            is_loose[a[i]] = False
