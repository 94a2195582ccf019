"""Agglomerative clustering by Müllner's generic algorithm, with the updates of Lance and Williams.

`linkages` holds the linkage of each two clusters a < b, in SciPy's condensed order. A set sign bit forbids the pair, and a
merged cluster inherits its parts' marks. Read as unsigned integers, linkages keep their order and forbidden ones come last.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from knowclust.support.arrays import Floats, Ints
from knowclust.support.jit import inline, kernel

METHODS = ("single", "complete", "average", "centroid", "ward")
SINGLE, COMPLETE, AVERAGE, CENTROID, WARD = range(5)
_FORBIDDEN = np.uint64(1 << 63)


class MergeState(NamedTuple):
    linkages: Floats
    keys: NDArray[np.uint64]  # The same memory as `linkages`.
    masses: Floats  # 0 for a cluster that has been merged away.
    least: NDArray[np.uint64]  # No later cluster is closer than this,
    partner: Ints  # and this one was that close when it was last looked at; -1 if it never was.
    pairs: Ints
    heights: Floats

    @classmethod
    def of(cls, linkages: Floats, masses: Floats) -> "MergeState":
        n = len(masses)
        least, partner = np.zeros(n, np.uint64), np.full(n, -1)
        pairs, heights = np.zeros((n - 1, 2), np.int64), np.zeros(n - 1)
        return cls(linkages, linkages.view(np.uint64), masses, least, partner, pairs, heights)


@inline
def _row(a: int, n: int) -> int:
    """The pair a < b is at `_row(a, n) + b`."""
    return a * (2 * n - a - 3) // 2 - 1


@inline
def _at(a: int, b: int, n: int) -> int:
    return _row(a, n) + b if a < b else _row(b, n) + a


@inline
def _forbid(linkages: Floats, at: int) -> None:
    linkages[at] = math.copysign(linkages[at], -1.0)


@kernel
def fold(linkages: Floats, lengths: Floats, owners: Ints, shares: Floats, method: int, n: int) -> None:
    """Take in the lengths between rows, which are in order of their `owners`."""
    for i in range(len(lengths)):
        row, first = _row(owners[i], n), i
        while first < len(owners) and owners[first] == owners[i]:
            first += 1
        for j in range(first, len(owners)):
            at, length = row + owners[j], lengths[i, j]
            if method == AVERAGE:
                linkages[at] += length * shares[i] * shares[j]
            elif method == SINGLE:
                linkages[at] = min(linkages[at], length)
            elif method == WARD:
                linkages[at] = 2 * length * shares[i] * (shares[j] / (shares[i] + shares[j]))
            else:
                linkages[at] = max(linkages[at], length)


@kernel
def forbid_across(
    linkages: Floats, left_starts: Ints, left: Ints, right_starts: Ints, right: Ints, n: int
) -> None:
    for rule in range(len(left_starts) - 1):
        for a in left[left_starts[rule] : left_starts[rule + 1]]:
            for b in right[right_starts[rule] : right_starts[rule + 1]]:
                if a != b:
                    _forbid(linkages, _at(a, b, n))


@kernel
def forbid_far(linkages: Floats, squares: Floats, owners: Ints, limit: float, n: int) -> None:
    for i in range(len(squares)):
        row = _row(owners[i], n)
        for j in range(i + 1, len(owners)):
            if squares[i, j] > limit and owners[j] != owners[i]:
                _forbid(linkages, row + owners[j])


@kernel
def forbid_over_bounds(
    linkages: Floats, starts: Ints, components: Ints, coefficients: Floats, most: Floats, n: int
) -> None:
    for bound in range(len(most)):
        for i in range(starts[bound], starts[bound + 1]):
            if 2 * coefficients[i] > most[bound]:  # Of two that are too much together, one is over half.
                for j in range(starts[bound], starts[bound + 1]):
                    if j != i and coefficients[i] + coefficients[j] > most[bound]:
                        _forbid(linkages, _at(components[i], components[j], n))


@kernel
def forbid_between_groups(linkages: Floats, groups: Ints) -> None:
    for a in range(len(groups)):
        row = _row(a, len(groups))
        for b in range(a + 1, len(groups)):
            linkages[row + b] = math.copysign(linkages[row + b], 1.0 if groups[a] == groups[b] else -1.0)


@kernel
def copy_linkages(linkages: Floats, n: int, clusters: Ints, copy: Floats) -> None:
    """Those among these clusters, which are in order."""
    for a in range(len(clusters)):
        for b in range(a + 1, len(clusters)):
            copy[_row(a, len(clusters)) + b] = linkages[_row(clusters[a], n) + clusters[b]]


@kernel
def allow_all(state: MergeState) -> None:
    linkages, masses, n = state.linkages, state.masses, len(state.masses)
    for a in range(n):
        if masses[a] > 0:
            state.least[a], state.partner[a] = 0, -1
            for b in range(a + 1, n):
                if masses[b] > 0:
                    linkages[_row(a, n) + b] = abs(linkages[_row(a, n) + b])


@inline
def _first_least(keys: NDArray[np.uint64]) -> int:
    """-1 if all are forbidden. Two passes, because the first then vectorises."""
    least = _FORBIDDEN
    for i in range(len(keys)):
        least = min(least, keys[i])
    if least < _FORBIDDEN:
        for i in range(len(keys)):
            if keys[i] == least:
                return i
    return -1


@inline
def _joined(method: int, ac: float, bc: float, ab: float, a: float, b: float, c: float) -> float:
    """Lance and Williams: the linkage from the union of clusters of weights a and b to one of weight c."""
    if method == SINGLE:
        return min(ac, bc)
    if method == COMPLETE:
        return max(ac, bc)
    if method == AVERAGE:
        return (a * ac + b * bc) / (a + b)
    if method == CENTROID:
        return max((a * ac + b * bc - a / (a + b) * b * ab) / (a + b), 0.0)
    share = 1 / (a + b + c)  # First, since Ward's linkages hold the weights already, and could overflow.
    return max((a + c) * share * ac + (b + c) * share * bc - c * share * ab, 0.0)


@kernel
def merge(
    state: MergeState, method: int, sums: Floats, most: Floats, made: int, wanted: int, steps: int
) -> tuple[int, bool]:
    """Go on for about so many steps. Returns the merges made by now, and whether no allowed pair is left."""
    linkages, keys, masses, least, partner, pairs, heights = state
    n = len(masses)
    while steps > 0 and made < wanted:
        a = _first_least(least)
        if a < 0:
            return made, True
        b, row = partner[a], _row(a, n)
        if b < 0 or keys[row + b] != least[a]:
            found = _first_least(keys[row + a + 1 : row + n])
            partner[a], least[a] = a + 1 + found, _FORBIDDEN if found < 0 else keys[row + a + 1 + found]
            steps -= n // 8 + 1
            continue
        height = linkages[row + b]
        pairs[made, 0], pairs[made, 1], heights[made] = a, b, height
        for c in range(n):  # The union takes the later number, b.
            if masses[c] > 0 and c != a and c != b:
                from_a, from_b = _at(a, c, n), _at(b, c, n)
                ac, bc = abs(linkages[from_a]), abs(linkages[from_b])
                linkage = _joined(method, ac, bc, height, masses[a], masses[b], masses[c])
                is_forbidden = (keys[from_a] | keys[from_b]) >= _FORBIDDEN
                linkages[from_b] = math.copysign(linkage, -1.0 if is_forbidden else 1.0)
                keys[from_a] = _FORBIDDEN
                if c < b and keys[from_b] < least[c]:
                    least[c], partner[c] = keys[from_b], b
        masses[a], masses[b] = 0.0, masses[a] + masses[b]
        least[a], least[b], partner[b] = _FORBIDDEN, 0, -1
        for bound in range(len(most)):
            # Unless both parts count towards a bound, the inherited marks are all there is.
            both = sums[bound, a] > 0 and sums[bound, b] > 0
            sums[bound, b] += sums[bound, a]
            if both:
                for c in range(n):
                    if sums[bound, b] + sums[bound, c] > most[bound] and masses[c] > 0 and c != b:
                        keys[_at(b, c, n)] |= _FORBIDDEN
                steps -= n // 4
        made, steps = made + 1, steps - n - len(most)
    return made, False
