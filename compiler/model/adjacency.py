"""Which rows are adjacent: an undirected graph with no loops or repeated edges."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from knowclust.support.arrays import Floats, Ints, Sets, distinct
from knowclust.support.graphs import from_edges, label_pieces


@dataclass(frozen=True, eq=False)
class Adjacency:
    """Each edge once, with `a < b`, in order."""

    n: int
    a: Ints
    b: Ints
    # In the user's units, and NaN where a file gives none. They differ only for polygons, where the length is that of
    # the shared border, and a step goes from one centroid to the other.
    lengths: Floats  # What `cut(length)` adds up.
    steps: Floats  # What a path adds up.

    @classmethod
    def of(
        cls, n: int, a: Ints, b: Ints, lengths: Floats | None = None, steps: Floats | None = None
    ) -> "Adjacency":
        """From edges in any order and direction. A repeated edge has the least of its lengths."""
        is_edge = a != b
        keys = (np.minimum(a, b) * n + np.maximum(a, b))[is_edge]
        if lengths is None:
            keys = distinct(keys)
            unknown = np.full(len(keys), np.nan)
            return cls(n, *np.divmod(keys, max(n, 1)), unknown, unknown)
        order = np.argsort(keys)
        keys = keys[order]
        firsts = np.flatnonzero(np.diff(keys, prepend=-1))

        def least(values: Floats) -> Floats:
            return np.fmin.reduceat(values[is_edge][order], firsts)

        lengths = least(lengths)
        a, b = np.divmod(keys[firsts], max(n, 1))
        return cls(n, a, b, lengths, lengths if steps is None else least(steps))

    @classmethod
    def union(cls, parts: Sequence["Adjacency"]) -> "Adjacency":
        if len(parts) == 1:
            return parts[0]
        columns = zip(*((part.a, part.b, part.lengths, part.steps) for part in parts), strict=True)
        return cls.of(parts[0].n, *map(np.concatenate, columns))

    @cached_property
    def neighbours(self) -> Sets:
        return from_edges(self.n, self.a, self.b)

    @cached_property
    def component(self) -> Ints:
        """For each row, its connected component, numbered in order of first row."""
        return self.pieces(np.zeros(self.n, np.int64))[0]

    @property
    def outside_largest_component(self) -> Ints:
        """The rows outside the largest component."""
        return np.flatnonzero(self.component != np.bincount(self.component).argmax())

    def pieces(self, labels: Ints) -> tuple[Ints, Ints]:
        """For each row, its connected component among the rows of its label; and each component's label."""
        return label_pieces(self.neighbours, labels)

    def renamed(self, number: Ints, n: int) -> "Adjacency":
        """With each row r as `number[r]`, or left out where that is negative. Rows of one number become one."""
        a, b = number[self.a], number[self.b]
        kept = (a >= 0) & (b >= 0)
        return Adjacency.of(n, a[kept], b[kept])
