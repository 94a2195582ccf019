"""An upper bound on `max(A) - min(B)` in a cluster: its rows' intervals, from B to A, fit in one window."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from knowclust.compiler.model.clustering import Clustering, Region
from knowclust.compiler.model.encoder import Encoder
from knowclust.compiler.model.term import Closure, ClusterTerm, CountBound, counted
from knowclust.support.arrays import (
    Bools,
    Columns,
    Floats,
    Ints,
    Sparse,
    alike,
    no_floats,
    no_ints,
    no_objects,
)


@dataclass(frozen=True, eq=False)
class Intervals:
    """One for each row or group of rows. It may end before it starts."""

    start: Floats
    end: Floats

    def take(self, which: Ints) -> "Intervals":
        return Intervals(self.start[which], self.end[which])

    def grouped(self, group: Ints, groups: int) -> "Intervals":
        """Each group's first start and last end. Those of group -1 are left out."""
        start, end = np.full(groups + 1, np.inf), np.full(groups + 1, -np.inf)
        np.minimum.at(start, group, self.start)
        np.maximum.at(end, group, self.end)
        return Intervals(start[:-1], end[:-1])

    def longer_than(self, limit: Floats | float) -> Bools:
        return self.start < self.end - limit


@dataclass(frozen=True, eq=False)
class Window(Columns, ClusterTerm):
    """No row of the cluster ends more than `limit` after one starts. A cluster that breaks it has a violation of 1."""

    name = "window bound"
    intervals: NDArray[Any] = field(default_factory=no_objects)  # `Intervals` for each entry.
    limit: Floats = field(default_factory=no_floats)
    cluster: Ints = field(default_factory=no_ints)
    weight: Floats = field(default_factory=no_floats)
    origin: Ints = field(default_factory=no_ints)

    def violation_by_cluster(self, clustering: Clustering) -> Sparse:
        violations = np.zeros((len(self), clustering.k))
        for (intervals,), entries in alike(self.intervals):
            clusters = intervals.grouped(clustering.labels, clustering.k)
            violations[entries] = clusters.longer_than(self.limit[entries, None])
        return self.in_scope(violations, clustering)

    def encode_where(self, out: Encoder, clusters: Ints, active: Ints) -> None:
        """The order encoding of each cluster's first start (Tamura et al.), which lists no pairs."""
        formula = out.formula
        for (intervals, origin), entries in alike(self.intervals, self.origin):
            each = intervals.grouped(out.component, len(out.member))
            starts, rank = np.unique(each.start, return_inverse=True)
            has_started = formula.new(len(starts), len(out.used))  # By each of these times.
            formula.add(origin, -out.member, has_started[rank])
            formula.add(origin, -has_started[:-1], has_started[1:])
            for entry in entries.tolist():
                these, count = clusters[entry], clusters.shape[1]
                in_force = out.unless_paid(
                    np.full(count, origin), active[entry], np.full(count, self.weight[entry])
                )
                too_early = np.searchsorted(starts, each.end - self.limit[entry]) - 1
                late = np.flatnonzero(too_early >= 0)
                formula.add(
                    origin, -in_force, -out.member[late][:, these], -has_started[too_early[late]][:, these]
                )

    @property
    def closed_under(self) -> Closure:
        return Closure.NONE if len(self.numbered_clusters) else Closure.SPLIT

    def count_bounds(self, n: int) -> Iterator[CountBound]:
        """Rows of which no two fit in one window. The greedy algorithm for interval scheduling finds the most."""
        each = self.for_each_cluster
        for intervals, limit, origin in zip(each.intervals, each.limit, each.origin.tolist(), strict=True):
            if len(rows := np.flatnonzero(intervals.longer_than(limit))):
                need = f"too long even {'alone' if len(rows) == 1 else 'one by one'}"
                yield CountBound(1, 0, [origin], counted(len(rows), "row"), need, rows, names_k=False)
                continue
            order = np.argsort(intervals.start, kind="stable")
            # The first row that does not fit with each. It comes later, since every row fits by itself.
            following = np.searchsorted(
                np.maximum.accumulate(intervals.end[order]) - limit, intervals.start[order], "right"
            )
            chosen = [0]
            while (place := int(following[chosen[-1]])) < len(order):
                chosen.append(place)
            if len(chosen) > 1:
                have = f"{counted(len(chosen), 'row')} of which no two fit in one window"
                yield CountBound(len(chosen), np.inf, [origin], have, "at most 1 each", order[chosen])

    def over_rows(self, region: Region) -> Self:
        return self._with({intervals: intervals.take(region.rows) for intervals in set(self.intervals)})

    def contract(self, group: Ints) -> Self:
        return self._with({each: each.grouped(group, int(group.max()) + 1) for each in set(self.intervals)})

    def _with(self, changed: dict[Intervals, Intervals]) -> Self:
        return replace(self, intervals=np.array([changed[each] for each in self.intervals], np.object_))

    def describe(self) -> str:
        return f"{super().describe()} on a cluster's first start and last end"
