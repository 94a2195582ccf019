"""Spanning forests of the pairs within a distance, or beyond it, by union-find over a dual-tree traversal."""

from typing import NamedTuple

import numpy as np

from knowclust.support.arrays import Bools, Ints
from knowclust.support.geometry.kdtree import STACK, KDTree, between, least_between, most_between
from knowclust.support.geometry.tiles import TilePair, Tiles
from knowclust.support.interrupt import Expired
from knowclust.support.jit import kernel
from knowclust.support.union_find import root_of, unite


class ThresholdForest(NamedTuple):
    bound: float  # Squared. Pairs within it are linked, or those beyond it if `far`.
    far: bool
    parent: Ints
    links: Ints  # The pair that put root r under another root is `links[r]`.

    @classmethod
    def of(cls, n: int, bound: float, far: bool = False) -> "ThresholdForest":
        return cls(bound, far, np.arange(n), np.full((n, 2), -1))

    @property
    def pairs(self) -> Ints:
        return self.links[self.links[:, 0] >= 0]


def links_by_tree(tree: KDTree, bound: float, far: bool, expired: Expired) -> Ints:
    """The forest's links, as an (m, 2) array of the caller's rows."""
    forest = ThresholdForest.of(len(tree.rows), bound, far)
    tree.visit(_link_leaves, forest, np.zeros(len(tree.span), np.bool_), expired=expired)
    return tree.rows[forest.pairs]


def links_by_tiles(tiles: Tiles, bound: float, far: bool) -> Ints:
    forest = ThresholdForest.of(len(tiles.rows), bound, far)
    link, parent = _link_tiles.sized(len(tiles.rows) ** 2), forest.parent
    for tile, these in enumerate(tiles.runs):
        least, most = tiles.bounds(tile)
        others = np.flatnonzero(most > bound if far else least <= bound)
        for other in others[np.argsort(-most[others] if far else most[others], kind="stable")].tolist():
            roots = parent[np.r_[parent[these], parent[tiles.runs[other]]]]
            if (roots != roots[0]).any():
                link(tiles.measure(tile, other), forest)
    return tiles.rows[forest.pairs]


@kernel
def _link_leaves(tree: KDTree, forest: ThresholdForest, joined: Bools, leaf: int, steps: int) -> int:
    """Link each leaf from `leaf` on to itself and to earlier points. Returns the next leaf, after about `steps`.

    `joined` marks nodes known to lie in one component, which are passed over whole.
    """
    (points, _, span, low, high), (bound, far, parent, links) = tree, forest
    stack = np.empty(STACK, np.int64)
    while leaf < len(span) and steps > 0:
        start, end = span[leaf, 0], span[leaf, 1]
        stack[0], depth = 1, 1
        while depth:
            depth -= 1
            steps -= 1
            node = stack[depth]
            first = span[node, 0]
            if first >= end:
                continue
            if far:
                if most_between(low, high, leaf, low, high, node) <= bound:
                    continue
            elif least_between(low, high, leaf, low, high, node) > bound:
                continue
            is_leaf = 2 * node >= len(span)
            if not is_leaf and not joined[node] and joined[2 * node] and joined[2 * node + 1]:
                joined[node] = root_of(parent, first) == root_of(parent, span[2 * node + 1, 0])
            if joined[leaf] and joined[node] and root_of(parent, start) == root_of(parent, first):
                continue
            if not is_leaf:
                stack[depth], stack[depth + 1] = 2 * node, 2 * node + 1
                depth += 2
                continue
            for j in range(first, span[node, 1]):
                other = root_of(parent, j)
                if joined[leaf] and other == root_of(parent, start):
                    continue
                if far:
                    if most_between(low, high, leaf, points, points, j) <= bound:
                        continue
                elif least_between(low, high, leaf, points, points, j) > bound:
                    continue
                steps -= end - start
                for i in range(max(start, j + 1), end):
                    if (between(points, i, j) > bound) == far:
                        own = root_of(parent, i)
                        if own != other:
                            other = unite(parent, links, own, other, i, j)
            for touched in (leaf, node):
                if not joined[touched]:
                    i, own = span[touched, 0] + 1, root_of(parent, span[touched, 0])
                    while i < span[touched, 1] and root_of(parent, i) == own:
                        i += 1
                    joined[touched] = i == span[touched, 1]
        leaf += 1
    return leaf


@kernel
def _link_tiles(pair: TilePair, forest: ThresholdForest) -> None:
    """The same for two tiles. Leaves each of their points directly under its root."""
    (points, first, other_first, rough, error), (bound, far, parent, links) = pair, forest
    for i in range(first, first + rough.shape[0]):
        for j in range(other_first, other_first + rough.shape[1]):
            excess = rough[i - first, j - other_first] - bound
            if excess < -error if far else excess > error:
                continue
            own, other = root_of(parent, i), root_of(parent, j)
            if own != other and (abs(excess) > error or (between(points, i, j) > bound) == far):
                unite(parent, links, own, other, i, j)
    for i in range(first, first + rough.shape[0]):
        parent[i] = root_of(parent, i)
    for j in range(other_first, other_first + rough.shape[1]):
        parent[j] = root_of(parent, j)
