"""What can be measured on one clustering."""

from functools import cached_property

import numpy as np

from knowclust.compiler.bound import Family, Measure, at_turns
from knowclust.compiler.space import Space
from knowclust.compiler.verify import distances
from knowclust.support.arrays import Floats, Ints, Sets, distinct

DENSE_CELLS = 2_000_000


class Clustering:
    """`labels` use every number from 0 to k - 1."""

    def __init__(self, labels: Ints) -> None:
        self.labels = labels
        self.sizes = np.bincount(labels)
        self.k = len(self.sizes)
        self._diameters: dict[tuple[Space, float, float], Floats] = {}
        self._sums: dict[tuple[int, int], tuple[Ints | None, Floats]] = {}

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_diameters": {}, "_sums": {}}  # Their keys mean nothing in another process.

    @cached_property
    def rows(self) -> Sets:
        return Sets.grouping(self.labels, self.k)

    def value(self, measure: Measure, turns: Ints, clusters: Ints, blank: bool = False) -> Floats:
        """At each (turn, cluster). Where `blank`, as if no set that changes with the turn had a row there."""
        family = measure.rows
        if blank and family is not None and not family.is_shared:
            return np.zeros(len(clusters))
        keys, sums = self._sums_of(None if family is None else family.sets, measure.cells)
        asked = clusters if family is None else at_turns(family.of_turn, turns) * self.k + clusters
        if keys is None:
            values = sums[asked]
        else:
            at = np.searchsorted(keys, asked)
            values = np.where(keys[at] == asked, sums[at], 0.0)
        return values / self.sizes[clusters] if measure.kind in ("mean", "share") else values

    def _sums_of(self, sets: Sets | None, cells: Floats | None) -> tuple[Ints | None, Floats]:
        """By set * k + cluster: a full table, or the sorted keys that occur and their sums."""
        if sets is None and cells is None:
            return None, self.sizes.astype(np.float64)
        key = id(sets), id(cells)  # Both belong to the program, which outlives this object.
        if key not in self._sums:
            if sets is None:
                self._sums[key] = None, np.bincount(self.labels, cells, self.k).astype(np.float64)
                return self._sums[key]
            cell = sets.owners * self.k + self.labels[sets.members]
            values = np.ones(len(cell)) if cells is None else cells[sets.members]
            if len(sets) * self.k <= max(DENSE_CELLS, len(cell)):
                self._sums[key] = None, np.bincount(cell, values, len(sets) * self.k).astype(np.float64)
            else:
                keys, which = np.unique(cell, return_inverse=True)
                self._sums[key] = np.r_[keys, np.iinfo(np.int64).max], np.r_[np.bincount(which, values), 0.0]
        return self._sums[key]

    def largest(self, measure: Measure) -> int:
        """How many rows the largest of a measure's sets has."""
        return len(self.labels) if measure.rows is None else int(measure.rows.sizes.max())

    def spreads(self, family: Family) -> Ints:
        """How many clusters hold rows of each turn's set."""
        sets = family.sets
        held = distinct(sets.owners * self.k + self.labels[sets.members]) // self.k
        return np.bincount(held, minlength=len(sets))[family.of_turn]

    def diameters(self, space: Space, low: float = 0.0, high: float = np.inf) -> Floats:
        """In the user's units; exact from `low` to `high`."""
        if (key := (space, low, high)) not in self._diameters:
            lines = distances.diameters(space.dense, self.rows, space.to_line(low), space.to_line(high))
            self._diameters[key] = in_units(space, lines)
        return self._diameters[key]

    def widest(self, space: Space, cluster: int) -> tuple[float, Ints]:
        """A cluster's longest straight line, and the rows at its ends."""
        members = self.rows[cluster]
        length, a, b = distances.farthest_pair(space.dense[members])
        return length, members[[a, b]]


def in_units(space: Space, lines: Floats) -> Floats:
    return (
        lines if space.metric == "euclidean" else np.array([space.from_line(line) for line in lines.tolist()])
    )
