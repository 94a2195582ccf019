"""Kernels for the farthest pair: a double sweep for a lower bound, then branch and bound on boxes or on radii."""

import numpy as np

from knowclust.support.arrays import Bools, Floats, Ints
from knowclust.support.geometry.kdtree import STACK, KDTree, between, most_between
from knowclust.support.jit import kernel


@kernel
def farthest_by_tree(tree: KDTree, best: Floats, pair: Ints, leaf: int, steps: int) -> int:
    """Raise `best[0]` to the farthest `pair` that has a point in a leaf from `leaf` on."""
    (points, _, span, low, high), stack = tree, np.empty(STACK, np.int64)
    while leaf < len(span) and steps > 0:
        stack[0], depth = 1, 1
        while depth:
            depth -= 1
            steps -= 1
            node = stack[depth]
            if span[node, 1] <= span[leaf, 0] or most_between(low, high, leaf, low, high, node) <= best[0]:
                continue
            if 2 * node < len(span):
                stack[depth], stack[depth + 1] = 2 * node, 2 * node + 1
                depth += 2
                continue
            for j in range(span[node, 0], span[node, 1]):
                if most_between(low, high, leaf, points, points, j) > best[0]:
                    steps -= span[leaf, 1] - span[leaf, 0]
                    for i in range(span[leaf, 0], span[leaf, 1]):
                        distance = between(points, i, j)
                        if distance > best[0]:
                            best[0], pair[0], pair[1] = distance, i, j
        leaf += 1
    return leaf


@kernel
def farthest_by_radius(points: Floats, radius: Floats, best: Floats, pair: Ints, i: int, steps: int) -> int:
    """The same for points in order of falling distance from a centre, from point i on. Boxes fail in many dimensions."""
    while i < len(points) and steps > 0:
        needed = np.sqrt(max(best[0], 0.0)) - radius[i]
        j = i + 1
        while j < len(points) and radius[j] >= needed:
            distance = between(points, i, j)
            if distance > best[0]:
                best[0], pair[0], pair[1] = distance, i, j
            j += 1
        steps -= j - i
        i += 1
    return i


@kernel
def double_sweep(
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
    greatest, end = np.full(k, -1.0), np.zeros(k, np.int64)
    for i in range(len(points)):
        c, total = labels[i], 0.0
        for axis in range(width):
            gap = points[i, axis] - (low[c, axis] + high[c, axis]) / 2
            total += gap * gap
        radius[i] = np.sqrt(total) * (1 + 1e-12)
        if radius[i] > greatest[c]:
            greatest[c], end[c] = radius[i], i
    for _ in range(2):
        origin, farthest = end.copy(), np.full(k, -1.0)
        for i in range(len(points)):
            c = labels[i]
            distance = between(points, i, origin[c])
            if distance > farthest[c]:
                farthest[c], end[c] = distance, i
                if distance > best[c]:
                    best[c], pairs[c, 0], pairs[c, 1] = distance, origin[c], i
    for i in range(len(points)):
        c, corner = labels[i], 0.0
        for axis in range(width):
            gap = max(points[i, axis] - low[c, axis], high[c, axis] - points[i, axis])
            corner += gap * gap
        outer[i] = corner > best[c] and (radius[i] + greatest[c]) ** 2 > best[c]
