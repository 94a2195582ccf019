"""Union-find forests, as an array of parents."""

from knowclust.support.arrays import Ints
from knowclust.support.jit import inline


@inline
def root_of(parent: Ints, i: int) -> int:
    """With path halving."""
    while parent[i] != i:
        parent[i] = parent[parent[i]]
        i = parent[i]
    return i


@inline
def unite(parent: Ints, links: Ints, one: int, other: int, i: int, j: int) -> int:
    """Join two roots because of the pair i, j, which goes in `links` at the root that ends. Returns the other."""
    under, root = max(one, other), min(one, other)
    parent[under], links[under, 0], links[under, 1] = root, i, j
    return root
