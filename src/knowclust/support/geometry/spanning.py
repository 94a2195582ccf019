"""The Euclidean minimum spanning tree: Boruvka's method on a k-d tree or on tiles, and Prim's on the sizes between."""

from typing import NamedTuple

import numpy as np

from knowclust.support.arrays import Floats, Ints, no_ints
from knowclust.support.geometry import queries
from knowclust.support.geometry.kdtree import STACK, KDTree, between, next_node, to_box
from knowclust.support.geometry.tiles import TilePair, Tiles
from knowclust.support.geometry.tuning import DEFAULT, GeometryTuning
from knowclust.support.interrupt import Expired, never, poll
from knowclust.support.jit import kernel
from knowclust.support.union_find import root_of, unite

_STEPS_PER_CALL = 100_000_000


class _Forest(NamedTuple):
    part: Ints  # Each point's component.
    best: Floats  # For each component, the least squared distance to another that is known,
    pairs: Ints  # and the pair that has it.
    links: Ints  # The pair that put root r under another root.

    @classmethod
    def of(cls, n: int) -> "_Forest":
        return cls(np.arange(n), np.full(n, np.inf), np.zeros((n, 2), np.int64), np.full((n, 2), -1))


def minimum_spanning_tree(
    points: Floats, expired: Expired = never, tuning: GeometryTuning = DEFAULT
) -> tuple[Ints, Ints, Floats]:
    """The tree's links and their lengths, shortest first. Raises `Stopped` when `expired` says so."""
    kept, copies, originals = queries.without_copies(points, tuning)
    method, (least, most) = _prim, tuning.prim_dimensions
    if len(kept) > tuning.boruvka_rows and not least <= points.shape[1] <= most:
        method = _boruvka if points.shape[1] < least else _boruvka_on_tiles
    a, b = method(points[kept] if len(copies) else points, expired)
    a, b = np.r_[kept[a], copies], np.r_[kept[b], originals]
    lengths = queries.distances(points, a, b)
    order = np.argsort(lengths, kind="stable")
    return a[order], b[order], lengths[order]


def _prim(points: Floats, expired: Expired) -> tuple[Ints, Ints]:
    n = len(points)
    columns, rows = np.array(points.T, np.float64, order="C"), np.arange(n)
    gap, nearest, squares = np.full(n, np.inf), np.zeros(n, np.int64), np.zeros(n)
    step = 1 + _STEPS_PER_CALL // max(1, points.size)
    for done in range(0, n - 1, step):
        poll(expired)
        _grow.sized(n * points.size)(columns, rows, gap, nearest, squares, done, min(n - 1, done + step))
    return rows[1:], nearest[1:]


def _boruvka(points: Floats, expired: Expired) -> tuple[Ints, Ints]:
    tree, forest, lower = KDTree.of(points, expired), _Forest.of(len(points)), np.zeros(len(points))
    sole_part = np.zeros(len(tree.span), np.int64)
    while _merge.sized(tree.work)(forest, tree.span, sole_part) > 1:
        tree.visit(_find_in_tree, forest, sole_part, lower, expired=expired)
    a, b = tree.rows[forest.links[forest.links[:, 0] >= 0]].T
    return a, b


def _boruvka_on_tiles(points: Floats, expired: Expired) -> tuple[Ints, Ints]:
    n, tiles, no_nodes = len(points), Tiles(points, expired), np.zeros((0, 2), np.int64)
    part, best, _, links = forest = _Forest.of(n)
    # A lower bound on each two tiles' distance. Each time they are measured, it comes closer.
    floors = [tiles.bounds(tile)[0] for tile in range(len(tiles.runs))]
    while _merge.sized(n * n)(forest, no_nodes, no_ints()) > 1:
        ones, others = np.tril_indices(len(floors))
        for place in np.argsort(np.concatenate(floors), kind="stable").tolist():
            one, other = ones[place], others[place]
            parts = np.r_[part[tiles.runs[one]], part[tiles.runs[other]]]
            if (parts != parts[0]).any() and floors[one][other] < best[parts].max():
                floors[one][other] = _find_in_tiles.sized(n * n)(tiles.measure(one, other), forest)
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
def _merge(forest: _Forest, span: Ints, sole_part: Ints) -> int:
    """Join each part along its best pair, note in `sole_part` the nodes within one part, and count the parts."""
    part, best, pairs, links = forest
    for i in range(len(part)):
        if best[i] < np.inf:
            one, other = root_of(part, pairs[i, 0]), root_of(part, pairs[i, 1])
            if one != other:
                unite(part, links, one, other, pairs[i, 0], pairs[i, 1])
            best[i] = np.inf
    count = 0
    for i in range(len(part)):
        part[i] = root_of(part, i)
        count += part[i] == i
    for node in range(len(span) - 1, 0, -1):
        if 2 * node < len(span):
            sole_part[node] = sole_part[2 * node] if sole_part[2 * node] == sole_part[2 * node + 1] else -1
            continue
        sole_part[node] = part[span[node, 0]]
        for i in range(span[node, 0], span[node, 1]):
            if part[i] != sole_part[node]:
                sole_part[node] = -1
    return count


@kernel
def _find_in_tree(
    tree: KDTree, forest: _Forest, sole_part: Ints, lower: Floats, leaf: int, steps: int
) -> int:
    """Lower each part's `best` squared distance to another. No other part is nearer to point i than `lower[i]`."""
    points, span, (part, best, pairs, _), stack = tree.points, tree.span, forest, np.empty(STACK, np.int64)
    while leaf < len(span) and steps > 0:
        for i in range(span[leaf, 0], span[leaf, 1]):
            own = part[i]
            if lower[i] >= best[own]:
                continue
            stack[0], depth, above = leaf, 1, leaf
            while depth or above > 1:
                node, depth, above = next_node(stack, depth, above)
                steps -= 1
                if sole_part[node] == own or to_box(tree, i, node) >= best[own]:
                    continue
                if 2 * node < len(span):
                    left = to_box(tree, i, 2 * node)
                    near = 2 * node + (left > to_box(tree, i, 2 * node + 1))
                    stack[depth], stack[depth + 1] = near ^ 1, near
                    depth += 2
                    continue
                steps -= span[node, 1] - span[node, 0]
                for j in range(span[node, 0], span[node, 1]):
                    if part[j] != own:
                        square = between(points, i, j)
                        if square < best[own]:
                            best[own], pairs[own, 0], pairs[own, 1] = square, i, j
            lower[i] = best[own]
        leaf += 1
    return leaf


@kernel
def _find_in_tiles(pair: TilePair, forest: _Forest) -> float:
    """The same for two tiles. Returns a lower bound on the squared distances between their different parts."""
    (points, first, other_first, rough, error), (part, best, pairs, _), floor = pair, forest, np.inf
    for i in range(first, first + rough.shape[0]):
        for j in range(other_first, other_first + rough.shape[1]):
            if part[i] != part[j]:
                least = rough[i - first, j - other_first] - error
                floor = min(floor, least)
                if least < best[part[i]] or least < best[part[j]]:
                    square = between(points, i, j)
                    for own in (part[i], part[j]):
                        if square < best[own]:
                            best[own], pairs[own, 0], pairs[own, 1] = square, i, j
    return floor
