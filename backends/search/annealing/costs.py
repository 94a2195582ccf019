"""What moves and swaps do to the costs over pairs, in the four forms that those take.

A *matrix* has every pair of a few items, and a *graph* some pairs of many. *Distances* are worked out when they are
needed. For the first and last, a *table* keeps each item's cost in each cluster, so that a price is a look-up (Palubeckis).
The between-group *sum of squares* is kept as each cluster's sum of centred points. A form that is absent has empty arrays.
"""

import math
from typing import NamedTuple

import numpy as np

from knowclust.backends.search.partition import Partition
from knowclust.compiler.model.metric import great_circle
from knowclust.support.arrays import Floats, Ints
from knowclust.support.jit import REORDER, inline, kernel, signed

KINDS = ("euclidean", "geo", "cosine")
_CACHED_ITEMS = 40_000
_LEAST_SHARE = 1e-13  # Of an item's weight, what rounding may leave of its cluster's.


class Costs(NamedTuple):
    matrix: Floats
    table: Floats  # Clusters by items.
    narrow_matrix: np.ndarray  # In place of those two, where float32 adds the costs up exactly.
    narrow_table: np.ndarray
    starts: Ints
    other: Ints
    weight: Floats
    row_starts: Ints  # Each item's lines of `coordinates`.
    coordinates: Floats
    kind: int  # Of the metric, by its place in KINDS.
    distance_price: float
    points: Floats  # Centred, and each times its item's weight.
    weights: Floats
    sums: Floats
    mass: Floats
    squares: Floats  # Each cluster's part of the between-group sum of squares.
    square_price: float
    is_dense: int  # Whether there is nothing but a matrix. A borrowed tuple can hold no bool.


@kernel(fastmath=REORDER, forceinline=True)
def _square(points: Floats, r: int, s: int) -> float:
    total = 0.0
    for axis in range(points.shape[1]):
        total += (points[r, axis] - points[s, axis]) * (points[r, axis] - points[s, axis])
    return total


@kernel(fastmath=REORDER, forceinline=True)
def _square_with(sums: Floats, c: int, points: Floats, i: int, sign: float) -> float:
    total = 0.0
    for axis in range(points.shape[1]):
        total += (sums[c, axis] + sign * points[i, axis]) * (sums[c, axis] + sign * points[i, axis])
    return total


@kernel(fastmath=REORDER, forceinline=True)
def _squares_after_swap(sums: Floats, a: int, b: int, points: Floats, i: int, j: int) -> tuple[float, float]:
    own = other = 0.0
    for axis in range(points.shape[1]):
        step = points[j, axis] - points[i, axis]
        own += (sums[a, axis] + step) * (sums[a, axis] + step)
        other += (sums[b, axis] - step) * (sums[b, axis] - step)
    return own, other


@kernel
def _distance(t: Costs, i: int, j: int) -> float:
    """The cost of two different items' rows."""
    total = 0.0
    for r in range(t.row_starts[i], t.row_starts[i + 1]):
        for s in range(t.row_starts[j], t.row_starts[j + 1]):
            square = _square(t.coordinates, r, s)
            if t.kind == 1:
                total += great_circle(math.sqrt(square))
            else:
                total += square / 2 if t.kind == 2 else math.sqrt(square)
    return t.distance_price * total


@inline
def _distance_work(t: Costs) -> float:
    return 8 + 0.25 * t.coordinates.shape[1]


@kernel
def _with_members(t: Costs, p: Partition, i: int, c: int) -> float:
    """Item i's cost with the other members of cluster c, by the matrix or the distances."""
    if len(t.narrow_table):
        return t.narrow_table[c, i]
    if len(t.table):
        return t.table[c, i]
    total, j = 0.0, p.head[c] if len(t.row_starts) else -1
    while j >= 0:
        total, j = total + (_distance(t, i, j) if j != i else 0.0), p.successor[j]
        p.work[0] += _distance_work(t)
    return total


@inline
def _share(t: Costs, square: float, mass: float, i: int) -> float:
    return square / max(mass, _LEAST_SHARE * t.weights[i])


@inline
def _read_table(table: Floats, i: int, a: int, clusters: np.ndarray, deltas: Floats) -> None:
    own = table[np.uint64(a), np.uint64(i)]
    for place in range(len(clusters)):
        deltas[place] = table[clusters[place], np.uint64(i)] - own


@inline
def price_moves(t: Costs, p: Partition, i: int, clusters: np.ndarray, deltas: Floats, zeros: Floats) -> None:
    """What moving item i to each of these clusters adds. The entry for its own means nothing."""
    a = p.labels[i]
    p.work[0] += 25 + 2.5 * len(clusters)
    if len(t.narrow_table):
        _read_table(t.narrow_table, i, a, clusters, deltas)
    else:
        own = _with_members(t, p, i, a)
        for place in range(len(clusters)):
            deltas[place] = _with_members(t, p, i, signed(clusters[place])) - own
    if len(t.starts):
        for e in range(t.starts[i], t.starts[i + 1]):
            zeros[p.labels[t.other[e]]] += t.weight[e]
        for place in range(len(clusters)):
            deltas[place] += zeros[clusters[place]] - zeros[a]
        for e in range(t.starts[i], t.starts[i + 1]):
            zeros[p.labels[t.other[e]]] = 0.0
        p.work[0] += 30 + 4 * (t.starts[i + 1] - t.starts[i])
    if len(t.points):
        rest = _share(t, _square_with(t.sums, a, t.points, i, -1.0), t.mass[a] - t.weights[i], i)
        leaving = rest * (p.sizes[a] > 1) - t.squares[a]
        for place in range(len(clusters)):
            c = signed(clusters[place])
            joined = _share(t, _square_with(t.sums, c, t.points, i, 1.0), t.mass[c] + t.weights[i], i)
            deltas[place] += t.square_price * (leaving + joined - t.squares[c])
        p.work[0] += len(clusters) * (4 + 0.25 * t.points.shape[1])


@inline
def _links_moved(t: Costs, p: Partition, i: int, a: int, b: int, j: int) -> float:
    """What item i's links add if it goes from cluster a to b, which item j leaves."""
    delta = 0.0
    for e in range(t.starts[i], t.starts[i + 1]):
        c = p.labels[t.other[e]]
        delta += t.weight[e] * (int(c == b and t.other[e] != j) - int(c == a))
    p.work[0] += 10 + 2 * (t.starts[i + 1] - t.starts[i])
    return delta


@inline
def price_swap(t: Costs, p: Partition, i: int, j: int) -> float:
    """Of two items in different clusters."""
    a, b, delta = p.labels[i], p.labels[j], 0.0
    if len(t.narrow_table) or len(t.table) or len(t.row_starts):
        delta = _with_members(t, p, i, b) - _with_members(t, p, i, a)
        delta += _with_members(t, p, j, a) - _with_members(t, p, j, b)
        if len(t.row_starts):
            delta -= 2 * _distance(t, i, j)
            p.work[0] += 15 + _distance_work(t)
        else:
            delta -= 2 * (t.matrix[i, j] if len(t.matrix) else t.narrow_matrix[i, j])
    if len(t.starts):
        delta += _links_moved(t, p, i, a, b, j) + _links_moved(t, p, j, b, a, i)
    if len(t.points):
        own, other = _squares_after_swap(t.sums, a, b, t.points, i, j)
        shift = t.weights[j] - t.weights[i]
        after = _share(t, own, t.mass[a] + shift, j) + _share(t, other, t.mass[b] - shift, i)
        delta += t.square_price * (after - t.squares[a] - t.squares[b])
    return delta


@inline
def _scan_table(
    table: Floats, matrix: Floats, labels: Ints, i: int, first: int, end: int, limit: float
) -> int:
    a, own = np.uint64(labels[i]), np.uint64(i)
    limit += table[a, own]
    for j in range(np.uint64(first), np.uint64(end)):
        b = np.uint64(labels[j])
        if table[b, own] + table[a, j] - table[b, j] - (matrix[own, j] + matrix[own, j]) < limit and b != a:
            return signed(j)
    return end


@kernel
def find_partner(t: Costs, p: Partition, i: int, items: Ints, first: int, end: int, limit: float) -> int:
    """The first place in this range of `items` whose swap with item i adds less than `limit`, or else `end`.

    Where there is only a matrix, each item must be at its own place.
    """
    if t.is_dense:
        if len(t.table):
            place = _scan_table(t.table, t.matrix, p.labels, i, first, end, limit)
        else:
            place = _scan_table(t.narrow_table, t.narrow_matrix, p.labels, i, first, end, limit)
        p.work[0] += 20 + 1.3 * (place - first)
        return place
    place, a = first, p.labels[i]
    while place < end and (p.labels[items[place]] == a or price_swap(t, p, i, items[place]) >= limit):
        place += 1
    is_cached = len(items) - first < _CACHED_ITEMS
    p.work[0] += 20 + (place + 1 - first) * (9 + 0.3 * t.points.shape[1] + 40 * (not is_cached))
    return place


@inline
def _shift(table: Floats, matrix: Floats, i: int, a: int, b: int) -> None:
    for j in range(table.shape[1]):
        table[a, j] -= matrix[i, j]
    for j in range(table.shape[1]):
        table[b, j] += matrix[i, j]


@kernel
def apply(t: Costs, p: Partition, i: int, a: int, b: int) -> None:
    """After item i has gone from cluster a to b in the partition."""
    count = len(p.labels)
    if len(t.narrow_table):
        _shift(t.narrow_table, t.narrow_matrix, i, a, b)
        p.work[0] += 0.28 * count
    elif len(t.matrix):
        _shift(t.table, t.matrix, i, a, b)
        p.work[0] += 0.5 * count
    elif len(t.table):
        for j in range(count):
            cost = _distance(t, i, j) if j != i else 0.0
            t.table[a, j] -= cost
            t.table[b, j] += cost
        p.work[0] += count * _distance_work(t)
    if len(t.points):
        for axis in range(t.points.shape[1]):
            t.sums[a, axis] = t.sums[a, axis] - t.points[i, axis] if p.sizes[a] else 0.0
            t.sums[b, axis] += t.points[i, axis]
        t.mass[a], t.mass[b] = t.mass[a] - t.weights[i] if p.sizes[a] else 0.0, t.mass[b] + t.weights[i]
        for c in (a, b):
            t.squares[c] = _share(t, _square_with(t.sums, c, t.points, i, 0.0), t.mass[c], i)
        p.work[0] += 30 + 2 * t.points.shape[1]


@kernel
def add_items(t: Costs, p: Partition, first: int, most_work: float) -> tuple[int, float]:
    """Into tables and sums that began at zero, until the end or `most_work`. Returns the next item, and the cost added."""
    count, cost = len(p.labels), 0.0
    for i in range(first, count):
        if p.work[0] > most_work:
            return i, cost
        c = p.labels[i]
        if len(t.narrow_table) or len(t.matrix):
            cost += _with_members(t, p, i, c)
            for j in range(len(t.narrow_matrix)):
                t.narrow_table[c, j] += t.narrow_matrix[i, j]
            for j in range(len(t.matrix)):
                t.table[c, j] += t.matrix[i, j]
            p.work[0] += 0.3 * count
        elif len(t.table):
            for j in range(i):
                distance = _distance(t, i, j)
                t.table[c, j] += distance
                t.table[p.labels[j], i] += distance
            cost += t.table[c, i]
            p.work[0] += i * _distance_work(t)
        elif len(t.row_starts):
            cost += _with_members(t, p, i, c) / 2
        if len(t.starts):
            cost += _links_moved(t, p, i, -1, c, -1) / 2
        if len(t.points):
            for axis in range(t.points.shape[1]):
                t.sums[c, axis] += t.points[i, axis]
            t.mass[c] += t.weights[i]
            p.work[0] += 3 + t.points.shape[1]
    for c in range(len(t.mass)):
        t.squares[c] = _square_with(t.sums, c, t.points, 0, 0.0) / t.mass[c] if p.sizes[c] else 0.0
        cost += t.square_price * t.squares[c]
    return count, cost
