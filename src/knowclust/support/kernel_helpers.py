"""Steps that kernels of several files share."""

from knowclust.support.arrays import Floats, Ints
from knowclust.support.jit import inline


@inline
def root_of(parent: Ints, i: int) -> int:
    """In a union-find forest, halving the path on the way."""
    while parent[i] != i:
        parent[i] = parent[parent[i]]
        i = parent[i]
    return i


@inline
def squared_to_box(points: Floats, i: int, low: Floats, high: Floats, box: int) -> float:
    """A point is a box whose corners coincide."""
    total = 0.0
    for axis in range(points.shape[1]):
        gap = max(low[box, axis] - points[i, axis], points[i, axis] - high[box, axis], 0.0)
        total += gap * gap
    return total


@inline
def next_node(stack: Ints, depth: int, above: int) -> tuple[int, int, int]:
    """A walk outwards from a leaf: what is on the stack, or else the sibling of `above`. Also their new values."""
    if depth:
        return stack[depth - 1], depth - 1, above
    return above ^ 1, 0, above // 2
