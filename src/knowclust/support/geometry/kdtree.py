"""A balanced k-d tree (Bentley), and the bounds that kernels prune it by.

Distances here are squared, and always summed in order of axis, so that rounding never makes a box's bound disagree
with its points.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from knowclust.support.arrays import Floats, Ints
from knowclust.support.interrupt import Expired, poll
from knowclust.support.jit import Kernel, inline, kernel

STACK = 128  # Above the depth of any tree.
_LEAF_ROWS = 24
_SAMPLE = 64
_STEPS_PER_CALL = 20_000_000


class KDTree(NamedTuple):
    """Node 1 is the root and node i has children 2i and 2i + 1; the second half of the nodes are leaves."""

    points: Floats  # A reordered copy: point i is the caller's `rows[i]`.
    rows: Ints
    span: Ints  # Node i holds the points `span[i, 0] : span[i, 1]`,
    low: Floats  # which lie in the box from `low[i]` to `high[i]`.
    high: Floats

    @classmethod
    def of(cls, points: Floats, expired: Expired) -> "KDTree":
        n, depth = len(points), max(0, math.ceil(math.log2(len(points) / _LEAF_ROWS)))
        points = np.array(points, np.float64, order="C") if points.shape[1] else np.zeros((n, 1))
        span = np.zeros((2 << depth, 2), np.int64)
        span[1, 1] = n
        tree = cls(points, np.arange(n), span, *np.zeros((2, len(span), points.shape[1])))
        for level in range(depth + 1):
            poll(expired)
            _split_nodes.sized(tree.work)(tree, 1 << level, 2 << level)
        return tree

    @property
    def work(self) -> int:
        return self.points.size * min(len(self.points), 100)

    def visit(self, visitor: Kernel[..., int], *arguments: Any, expired: Expired) -> None:
        """Run `visitor(tree, *arguments, leaf, steps)` over every leaf."""
        leaves = range(len(self.span) // 2, len(self.span))
        in_short_calls(visitor.sized(self.work), (self, *arguments), leaves, self.points.shape[1], expired)


def in_short_calls(
    function: Callable[..., int], arguments: tuple[Any, ...], todo: range, dimensions: int, expired: Expired
) -> None:
    """The function also takes where to begin and about how many distances to measure, and returns where it ended."""
    first = todo.start
    while first < todo.stop:
        poll(expired)
        first = function(*arguments, first, _STEPS_PER_CALL // max(1, dimensions))


@inline
def between(points: Floats, i: int, j: int) -> float:
    total = 0.0
    for axis in range(points.shape[1]):
        gap = points[i, axis] - points[j, axis]
        total += gap * gap
    return total


@inline
def least_between(low: Floats, high: Floats, i: int, other_low: Floats, other_high: Floats, j: int) -> float:
    """The least distance between two boxes. A point is a box whose corners coincide."""
    total = 0.0
    for axis in range(low.shape[1]):
        gap = max(low[i, axis] - other_high[j, axis], other_low[j, axis] - high[i, axis], 0.0)
        total += gap * gap
    return total


@inline
def most_between(low: Floats, high: Floats, i: int, other_low: Floats, other_high: Floats, j: int) -> float:
    total = 0.0
    for axis in range(low.shape[1]):
        gap = max(high[i, axis] - other_low[j, axis], other_high[j, axis] - low[i, axis])
        total += gap * gap
    return total


@inline
def to_box(tree: KDTree, i: int, node: int) -> float:
    """The least distance from a point to a node's box."""
    return least_between(tree.points, tree.points, i, tree.low, tree.high, node)


@inline
def next_node(stack: Ints, depth: int, above: int) -> tuple[int, int, int]:
    """A bottom-up search from a leaf: what is on the stack, or else the sibling of `above`. Also their new values."""
    if depth:
        return stack[depth - 1], depth - 1, above
    return above ^ 1, 0, above // 2


@kernel
def _split_nodes(tree: KDTree, first: int, last: int) -> None:
    """Box these nodes, and halve each by reordering its points.

    The cut is across the axis of most variance. The longest side would be cut again and again where values tie,
    since a half keeps its length as long as it holds one row from beyond the tie.
    """
    (points, rows, span, low, high), width = tree, tree.points.shape[1]
    sums, squares = np.empty(width), np.empty(width)
    for node in range(first, last):
        start, end = span[node, 0], span[node, 1]
        for axis in range(width):
            low[node, axis], high[node, axis], sums[axis], squares[axis] = np.inf, -np.inf, 0.0, 0.0
        for i in range(start, end):
            for axis in range(width):
                low[node, axis] = min(low[node, axis], points[i, axis])
                high[node, axis] = max(high[node, axis], points[i, axis])
        for i in range(start, end, 1 + (end - start) // _SAMPLE):
            for axis in range(width):
                gap = points[i, axis] - points[start, axis]
                sums[axis] += gap
                squares[axis] += gap * gap
        cut, most, count = 0, -1.0, 1 + (end - start - 1) // (1 + (end - start) // _SAMPLE)
        for axis in range(width):
            side = (high[node, axis] - low[node, axis]) ** 2  # Stands in for a row that the sample lacks.
            scatter = squares[axis] - sums[axis] * sums[axis] / count + side
            if scatter > most:
                cut, most = axis, scatter
        if 2 * node >= len(span):
            continue
        middle = (start + end) // 2
        span[2 * node, 0], span[2 * node, 1] = start, middle
        span[2 * node + 1, 0], span[2 * node + 1, 1] = middle, end
        left, right, draw = start, end - 1, node % 65521
        while left < right:  # Quickselect, with scattered pivots so that sorted input is no worse.
            draw = (draw * 48271 + 11) % 2147483647
            pivot = points[left + draw % (right - left + 1), cut]
            i, j = left, right
            while i <= j:
                while points[i, cut] < pivot:
                    i += 1
                while points[j, cut] > pivot:
                    j -= 1
                if i <= j:
                    for axis in range(width):
                        points[i, axis], points[j, axis] = points[j, axis], points[i, axis]
                    rows[i], rows[j] = rows[j], rows[i]
                    i, j = i + 1, j - 1
            if middle >= i:
                left = i
            elif middle <= j:
                right = j
            else:
                break
