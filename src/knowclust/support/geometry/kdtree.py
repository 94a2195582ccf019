"""Loops over a balanced k-d tree.

Node 1 is the root and node i has children 2i and 2i + 1; the second half of the nodes are leaves. Node i holds the
points `span[i, 0] : span[i, 1]`, which lie in the box from `low[i]` to `high[i]`. Distances here are squared, and
always summed in order of axis, so that rounding never makes a box's bound disagree with its points.
"""

import numpy as np

from knowclust.support.arrays import Bools, Floats, Ints
from knowclust.support.jit import inline, kernel
from knowclust.support.kernel_helpers import root_of

_STACK = 128  # Above the depth of any tree.
_SAMPLE = 64


@inline
def _between(points: Floats, i: int, j: int) -> float:
    total = 0.0
    for axis in range(points.shape[1]):
        gap = points[i, axis] - points[j, axis]
        total += gap * gap
    return total


@inline
def _least(low: Floats, high: Floats, i: int, other_low: Floats, other_high: Floats, j: int) -> float:
    """The least distance between two boxes. A point is a box whose corners coincide."""
    total = 0.0
    for axis in range(low.shape[1]):
        gap = max(low[i, axis] - other_high[j, axis], other_low[j, axis] - high[i, axis], 0.0)
        total += gap * gap
    return total


@inline
def _most(low: Floats, high: Floats, i: int, other_low: Floats, other_high: Floats, j: int) -> float:
    total = 0.0
    for axis in range(low.shape[1]):
        gap = max(high[i, axis] - other_low[j, axis], other_high[j, axis] - low[i, axis])
        total += gap * gap
    return total


@kernel
def split_nodes(
    points: Floats, rows: Ints, span: Ints, low: Floats, high: Floats, first: int, last: int
) -> None:
    """Box these nodes, and halve each by reordering `points` and `rows`.

    The cut is across the axis of most variance. The longest side would be cut again and again where values tie,
    since a half keeps its length as long as it holds one row from beyond the tie.
    """
    width = points.shape[1]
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


@kernel
def link_leaves(
    points: Floats,
    span: Ints,
    low: Floats,
    high: Floats,
    bound: float,
    far: bool,
    parent: Ints,
    joined: Bools,
    links: Ints,
    leaf: int,
    steps: int,
) -> int:
    """Link each leaf from `leaf` on to itself and to earlier points within `bound`, or beyond it if `far`.

    `joined` marks nodes known to lie in one component, which are passed over whole. The link that put root r under
    another root is `links[r]`. Stops after about `steps`, and returns the next leaf.
    """
    stack = np.empty(_STACK, np.int64)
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
                if _most(low, high, leaf, low, high, node) <= bound:
                    continue
            elif _least(low, high, leaf, low, high, node) > bound:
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
                    if _most(low, high, leaf, points, points, j) <= bound:
                        continue
                elif _least(low, high, leaf, points, points, j) > bound:
                    continue
                steps -= end - start
                for i in range(max(start, j + 1), end):
                    if (_between(points, i, j) > bound) == far:
                        own = root_of(parent, i)
                        if own != other:
                            under, other = max(own, other), min(own, other)
                            parent[under] = other
                            links[under, 0], links[under, 1] = i, j
            for touched in (leaf, node):
                if not joined[touched]:
                    i, own = span[touched, 0] + 1, root_of(parent, span[touched, 0])
                    while i < span[touched, 1] and root_of(parent, i) == own:
                        i += 1
                    joined[touched] = i == span[touched, 1]
        leaf += 1
    return leaf


@kernel
def link_tile(
    points: Floats,
    first: int,
    other_first: int,
    rough: Floats,
    error: float,
    bound: float,
    far: bool,
    parent: Ints,
    links: Ints,
) -> None:
    """The same for two runs of points, whose distances are known within `error`. Flattens their `parent`."""
    for i in range(first, first + rough.shape[0]):
        for j in range(other_first, other_first + rough.shape[1]):
            excess = rough[i - first, j - other_first] - bound
            if excess < -error if far else excess > error:
                continue
            own, other = root_of(parent, i), root_of(parent, j)
            if own != other and (abs(excess) > error or (_between(points, i, j) > bound) == far):
                under = max(own, other)
                parent[under], links[under, 0], links[under, 1] = min(own, other), i, j
    for i in range(first, first + rough.shape[0]):
        parent[i] = root_of(parent, i)
    for j in range(other_first, other_first + rough.shape[1]):
        parent[j] = root_of(parent, j)


@kernel
def widen_by_tree(
    points: Floats, span: Ints, low: Floats, high: Floats, best: Floats, pair: Ints, leaf: int, steps: int
) -> int:
    """Raise `best[0]` to the widest `pair` that has a point in a leaf from `leaf` on."""
    stack = np.empty(_STACK, np.int64)
    while leaf < len(span) and steps > 0:
        stack[0], depth = 1, 1
        while depth:
            depth -= 1
            steps -= 1
            node = stack[depth]
            if span[node, 1] <= span[leaf, 0] or _most(low, high, leaf, low, high, node) <= best[0]:
                continue
            if 2 * node < len(span):
                stack[depth], stack[depth + 1] = 2 * node, 2 * node + 1
                depth += 2
                continue
            for j in range(span[node, 0], span[node, 1]):
                if _most(low, high, leaf, points, points, j) > best[0]:
                    steps -= span[leaf, 1] - span[leaf, 0]
                    for i in range(span[leaf, 0], span[leaf, 1]):
                        distance = _between(points, i, j)
                        if distance > best[0]:
                            best[0], pair[0], pair[1] = distance, i, j
        leaf += 1
    return leaf


@kernel
def widen_by_radius(points: Floats, radius: Floats, best: Floats, pair: Ints, i: int, steps: int) -> int:
    """The same for points in order of falling distance from a centre, from point i on. Boxes fail in many dimensions."""
    while i < len(points) and steps > 0:
        needed = np.sqrt(max(best[0], 0.0)) - radius[i]
        j = i + 1
        while j < len(points) and radius[j] >= needed:
            distance = _between(points, i, j)
            if distance > best[0]:
                best[0], pair[0], pair[1] = distance, i, j
            j += 1
        steps -= j - i
        i += 1
    return i


@kernel
def sweep_clusters(
    points: Floats, labels: Ints, best: Floats, pairs: Ints, radius: Floats, outer: Bools
) -> None:
    """Find a wide pair in each cluster, and mark as `outer` the rows that could be in a wider one.

    Only a pair beyond the value that `best` starts at is recorded. `radius` is from the middle of the
    cluster's box, rounded up.
    """
    k, width = len(best), points.shape[1]
    low, high = np.full((k, width), np.inf), np.full((k, width), -np.inf)
    for i in range(len(points)):
        for axis in range(width):
            low[labels[i], axis] = min(low[labels[i], axis], points[i, axis])
            high[labels[i], axis] = max(high[labels[i], axis], points[i, axis])
    reach, end = np.full(k, -1.0), np.zeros(k, np.int64)
    for i in range(len(points)):
        c, total = labels[i], 0.0
        for axis in range(width):
            gap = points[i, axis] - (low[c, axis] + high[c, axis]) / 2
            total += gap * gap
        radius[i] = np.sqrt(total) * (1 + 1e-12)
        if radius[i] > reach[c]:
            reach[c], end[c] = radius[i], i
    for _ in range(2):
        origin, farthest = end.copy(), np.full(k, -1.0)
        for i in range(len(points)):
            c = labels[i]
            distance = _between(points, i, origin[c])
            if distance > farthest[c]:
                farthest[c], end[c] = distance, i
                if distance > best[c]:
                    best[c], pairs[c, 0], pairs[c, 1] = distance, origin[c], i
    for i in range(len(points)):
        c, corner = labels[i], 0.0
        for axis in range(width):
            gap = max(points[i, axis] - low[c, axis], high[c, axis] - points[i, axis])
            corner += gap * gap
        outer[i] = corner > best[c] and (radius[i] + reach[c]) ** 2 > best[c]
