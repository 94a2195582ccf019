"""The Euclidean minimum spanning tree: Boruvka's method on a k-d tree or on tiles, and Prim's on the sizes between."""

from functools import partial

import numpy as np

from knowclust.support.arrays import Floats, Ints, no_ints
from knowclust.support.geometry import queries as geometry
from knowclust.support.geometry.queries import Expired, never
from knowclust.support.geometry.tiles import Tiles
from knowclust.support.jit import kernel
from knowclust.support.kernel_helpers import next_node, root_of, squared_to_box

_TREE_DIMENSIONS = 8
_TILE_DIMENSIONS = 100
_TREE_ROWS = 3000
_STEPS_PER_CALL = 100_000_000


def shortest_tree(points: Floats, expired: Expired = never) -> tuple[Ints, Ints, Floats]:
    """The tree's links and their lengths, shortest first. Raises `geometry.Stopped` when `expired` says so."""
    kept, copies, originals = geometry.without_copies(points)
    method, width = _prim, points.shape[1]
    if len(kept) > _TREE_ROWS and not _TREE_DIMENSIONS < width <= _TILE_DIMENSIONS:
        method = _boruvka if width <= _TREE_DIMENSIONS else _boruvka_on_tiles
    a, b = method(points[kept] if len(copies) else points, expired)
    a, b = np.r_[kept[a], copies], np.r_[kept[b], originals]
    lengths = geometry.distances(points, a, b)
    order = np.argsort(lengths, kind="stable")
    return a[order], b[order], lengths[order]


def _prim(points: Floats, expired: Expired) -> tuple[Ints, Ints]:
    n = len(points)
    columns, rows = np.array(points.T, np.float64, order="C"), np.arange(n)
    gap, nearest, squares = np.full(n, np.inf), np.zeros(n, np.int64), np.zeros(n)
    step = 1 + _STEPS_PER_CALL // max(1, points.size)
    for done in range(0, n - 1, step):
        geometry.poll(expired)
        _grow.sized(n * points.size)(columns, rows, gap, nearest, squares, done, min(n - 1, done + step))
    return rows[1:], nearest[1:]


def _boruvka(points: Floats, expired: Expired) -> tuple[Ints, Ints]:
    n, tree = len(points), geometry.Tree(points, expired)
    part, alone = np.arange(n), np.zeros(len(tree.span), np.int64)
    clear, links = np.zeros(n), np.full((n, 2), -1)
    best, pairs = np.full(n, np.inf), np.zeros((n, 2), np.int64)
    while _merge.sized(tree.work)(tree.span, part, alone, best, pairs, links) > 1:
        tree.visit(_find_strangers, part, alone, clear, best, pairs)
    a, b = tree.rows[links[links[:, 0] >= 0]].T
    return a, b


def _boruvka_on_tiles(points: Floats, expired: Expired) -> tuple[Ints, Ints]:
    n, tiles = len(points), Tiles(points, partial(geometry.poll, expired))
    part, links, no_nodes = np.arange(n), np.full((n, 2), -1), np.zeros((0, 2), np.int64)
    best, pairs, find = np.full(n, np.inf), np.zeros((n, 2), np.int64), _find_in_tiles.sized(n * n)
    # A lower bound on each two tiles' distance. Each time they are measured, it comes closer.
    floors = [tiles.bounds(tile)[0] for tile in range(len(tiles.runs))]
    while _merge.sized(n * n)(no_nodes, part, no_ints(), best, pairs, links) > 1:
        ones, others = np.tril_indices(len(floors))
        for turn in np.argsort(np.concatenate(floors), kind="stable").tolist():
            one, other = ones[turn], others[turn]
            parts = np.r_[part[tiles.runs[one]], part[tiles.runs[other]]]
            if (parts != parts[0]).any() and floors[one][other] < best[parts].max():
                floors[one][other] = find(*tiles.measure(one, other), part, best, pairs)
    a, b = tiles.rows[links[links[:, 0] >= 0]].T
    return a, b


@kernel
def _grow(
    columns: Floats, rows: Ints, gap: Floats, nearest: Ints, squares: Floats, done: int, last: int
) -> None:
    """The points up to position `done` are in the tree. Add more, swapping each into the next position."""
    for i in range(done, last):
        later = squares[i + 1 :]
        later[:] = 0.0
        for axis in range(len(columns)):
            column, here = columns[axis, i + 1 :], columns[axis, i]
            for j in range(len(later)):
                later[j] += (column[j] - here) * (column[j] - here)
        pick = i + 1
        for j in range(i + 1, len(rows)):
            if squares[j] < gap[j]:
                gap[j], nearest[j] = squares[j], rows[i]
            if gap[j] < gap[pick]:
                pick = j
        for axis in range(len(columns)):
            columns[axis, i + 1], columns[axis, pick] = columns[axis, pick], columns[axis, i + 1]
        rows[i + 1], rows[pick] = rows[pick], rows[i + 1]
        gap[i + 1], gap[pick] = gap[pick], gap[i + 1]
        nearest[i + 1], nearest[pick] = nearest[pick], nearest[i + 1]


@kernel
def _merge(span: Ints, part: Ints, alone: Ints, best: Floats, pairs: Ints, links: Ints) -> int:
    """Join each part along its best pair, note in `alone` the nodes within one part, and count the parts."""
    for i in range(len(part)):
        if best[i] < np.inf:
            one, other = root_of(part, pairs[i, 0]), root_of(part, pairs[i, 1])
            if one != other:
                part[one], links[one, 0], links[one, 1] = other, pairs[i, 0], pairs[i, 1]
            best[i] = np.inf
    count = 0
    for i in range(len(part)):
        part[i] = root_of(part, i)
        count += part[i] == i
    for node in range(len(span) - 1, 0, -1):
        if 2 * node < len(span):
            alone[node] = alone[2 * node] if alone[2 * node] == alone[2 * node + 1] else -1
            continue
        alone[node] = part[span[node, 0]]
        for i in range(span[node, 0], span[node, 1]):
            if part[i] != alone[node]:
                alone[node] = -1
    return count


@kernel
def _find_strangers(
    points: Floats,
    span: Ints,
    low: Floats,
    high: Floats,
    part: Ints,
    alone: Ints,
    clear: Floats,
    best: Floats,
    pairs: Ints,
    leaf: int,
    steps: int,
) -> int:
    """Lower each part's `best` squared distance to another. No other part is nearer to point i than `clear[i]`."""
    stack = np.empty(128, np.int64)
    while leaf < len(span) and steps > 0:
        for i in range(span[leaf, 0], span[leaf, 1]):
            own = part[i]
            if clear[i] >= best[own]:
                continue
            stack[0], depth, above = leaf, 1, leaf
            while depth or above > 1:
                node, depth, above = next_node(stack, depth, above)
                steps -= 1
                if alone[node] == own or squared_to_box(points, i, low, high, node) >= best[own]:
                    continue
                if 2 * node < len(span):
                    left = squared_to_box(points, i, low, high, 2 * node)
                    near = 2 * node + (left > squared_to_box(points, i, low, high, 2 * node + 1))
                    stack[depth], stack[depth + 1] = near ^ 1, near
                    depth += 2
                    continue
                steps -= span[node, 1] - span[node, 0]
                for j in range(span[node, 0], span[node, 1]):
                    if part[j] != own:
                        square = squared_to_box(points, i, points, points, j)
                        if square < best[own]:
                            best[own], pairs[own, 0], pairs[own, 1] = square, i, j
            clear[i] = best[own]
        leaf += 1
    return leaf


@kernel
def _find_in_tiles(
    points: Floats,
    first: int,
    other_first: int,
    rough: Floats,
    error: float,
    part: Ints,
    best: Floats,
    pairs: Ints,
) -> float:
    """The same for two tiles. Returns a lower bound on the squared distances between their different parts."""
    floor = np.inf
    for i in range(first, first + rough.shape[0]):
        for j in range(other_first, other_first + rough.shape[1]):
            if part[i] != part[j]:
                least = rough[i - first, j - other_first] - error
                floor = min(floor, least)
                if least < best[part[i]] or least < best[part[j]]:
                    square = squared_to_box(points, i, points, points, j)
                    for own in (part[i], part[j]):
                        if square < best[own]:
                            best[own], pairs[own, 0], pairs[own, 1] = square, i, j
    return floor
