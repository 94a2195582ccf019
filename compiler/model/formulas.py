"""Many and/or formulas at once, as flat arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from knowclust.support.arrays import Bools, Floats, Ints, no_floats, no_ints, offsets, runs

ALL, ANY = -1, -2
HARD = np.inf


@dataclass(frozen=True, eq=False)
class Formulas:
    """A forest without negation. Formula f is the nodes `starts[f] : starts[f + 1]`, root first.

    A parent comes before its children, so one backward pass evaluates a formula: the violation of ALL is the
    sum of its children's, and that of ANY the least. A root is a leaf or an ANY, because top-level
    conjunctions are split; ALL and ANY alternate, and each has two children or more.
    """

    starts: Ints = field(default_factory=lambda: np.zeros(1, np.int64))
    node: Ints = field(default_factory=no_ints)  # ALL, ANY, or the index of a leaf in the owner's leaves.
    parent: Ints = field(default_factory=no_ints)  # A position in `node`; -1 for a root.
    # For each formula: HARD, or the weight of a unit of violation.
    weight: Floats = field(default_factory=no_floats)
    origin: Ints = field(default_factory=no_ints)  # For each formula: its statement.

    @classmethod
    def of_leaves(cls, weight: Floats, origin: Ints) -> "Formulas":
        """Formula i is just leaf i."""
        count = len(origin)
        return cls(np.arange(count + 1), np.arange(count), np.full(count, -1), weight, origin)

    @classmethod
    def join(cls, parts: Sequence["Formulas"], leaf_counts: Sequence[int]) -> "Formulas":
        """One forest, over the parts' leaves put end to end."""
        first_leaf = offsets(np.array(leaf_counts, np.int64))
        first_node = offsets(np.array([len(part.node) for part in parts], np.int64))
        nodes = [np.where(p.node < 0, p.node, p.node + first_leaf[i]) for i, p in enumerate(parts)]
        parents = [np.where(p.parent < 0, -1, p.parent + first_node[i]) for i, p in enumerate(parts)]
        return cls(
            offsets(np.concatenate([no_ints(), *(part.sizes for part in parts)])),
            np.concatenate([no_ints(), *nodes]),
            np.concatenate([no_ints(), *parents]),
            np.concatenate([no_floats(), *(part.weight for part in parts)]),
            np.concatenate([no_ints(), *(part.origin for part in parts)]),
        )

    def __len__(self) -> int:
        return len(self.origin)

    @cached_property
    def sizes(self) -> Ints:
        return np.diff(self.starts)

    @property
    def is_flat(self) -> Bools:
        """Which formulas are one leaf, or one ANY over leaves."""
        return np.bincount(self.owners[self.node < 0], minlength=len(self)) <= 1

    @property
    def owners(self) -> Ints:
        """For each node, its formula."""
        return np.repeat(np.arange(len(self)), self.sizes)

    @property
    def leaves(self) -> tuple[Ints, Ints]:
        """For each node that is a leaf: its formula, and its index among the owner's leaves."""
        is_leaf = self.node >= 0
        return self.owners[is_leaf], self.node[is_leaf]

    def with_leaves(self, numbers: Ints) -> "Formulas":
        """The same shapes over other leaves, given in the order of `leaves`."""
        node = self.node.copy()
        node[node >= 0] = numbers
        return replace(self, node=node)

    def any_leaf(self, flags: Bools) -> Bools:
        """For each formula, whether any of its leaves has a flag."""
        owners, leaves = self.leaves
        return np.bincount(owners, flags[leaves], len(self)) > 0

    def take(self, which: NDArray[Any]) -> tuple["Formulas", Ints]:
        """These formulas with their leaves renumbered from 0, and the leaves' old numbers."""
        which = np.flatnonzero(which) if which.dtype == np.bool_ else which
        sizes = self.sizes[which]
        old = runs(self.starts[which], sizes)
        parent = np.where(self.parent[old] < 0, -1, self.parent[old] + np.arange(len(old)) - old)
        node = self.node[old]
        leaves = node[node >= 0]
        node[node >= 0] = np.arange(len(leaves))
        return Formulas(offsets(sizes), node, parent, self.weight[which], self.origin[which]), leaves


class OverFormulas:
    """Base of the terms whose entries are formulas."""

    formulas: Formulas

    @property
    def origin(self) -> Ints:
        return self.formulas.origin

    @property
    def weight(self) -> Floats:
        return self.formulas.weight

    def __len__(self) -> int:
        return len(self.formulas)


class Evaluator:
    """Turns the violations of leaves into those of formulas, a level of the forest at a time."""

    def __init__(self, formulas: Formulas, join_all: np.ufunc = np.add) -> None:
        self._formulas = formulas
        self._levels = []
        parent = formulas.parent
        level = (parent < 0) & (formulas.node < 0)
        while level.any():
            children = np.flatnonzero(level[parent] & (parent >= 0))
            children = children[np.argsort(parent[children], kind="stable")]
            firsts = np.flatnonzero(np.diff(parent[children], prepend=-1))
            join = np.minimum if formulas.node[level.argmax()] == ANY else join_all
            self._levels.append((join, children, firsts, parent[children[firsts]]))
            level = np.zeros_like(level)
            level[children] = formulas.node[children] < 0

    def __call__(self, leaves: Floats) -> Floats:
        """`leaves` has one entry for each leaf along its first axis, and the result one for each formula."""
        values = leaves[np.maximum(self._formulas.node, 0)]
        for join, children, firsts, parents in reversed(self._levels):
            values[parents] = join.reduceat(values[children], firsts)
        return values[self._formulas.starts[:-1]] if self._levels else values
