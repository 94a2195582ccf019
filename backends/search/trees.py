"""And/or trees inside kernels, as `model.formulas` lays them out."""

import math
from typing import NamedTuple

import numpy as np

from knowclust.compiler.model.formulas import ALL, ANY, Formulas
from knowclust.support.arrays import Floats, Ints
from knowclust.support.jit import inline


class Trees(NamedTuple):
    starts: Ints
    node: Ints
    parent: Ints
    partial: Floats  # Scratch: a violation for each node of one tree.

    @classmethod
    def of(cls, formulas: Formulas) -> "Trees":
        return cls(formulas.starts, formulas.node, formulas.parent, np.zeros(formulas.sizes.max(initial=0)))


@inline
def neutral(node: int) -> float:
    """What an inner node's entry of `partial` starts from."""
    return math.inf if node == ANY else 0.0


@inline
def fold(trees: Trees, f: int) -> float:
    """Tree f's violation, from those of its leaves in `partial`."""
    first, partial = trees.starts[f], trees.partial
    for at in range(trees.starts[f + 1] - 1, first, -1):
        above, violation = trees.parent[at] - first, partial[at - first]
        is_sum = trees.node[trees.parent[at]] == ALL
        partial[above] = partial[above] + violation if is_sum else min(partial[above], violation)
    return partial[0]
