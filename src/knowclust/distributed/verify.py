"""Verification across partitions. Like the verifier it extends, it knows nothing of blocks, lowering or the engine.

Each worker reads its partition afresh, binds the program, and measures its rows under the labels. The measures
merge, and the usual verifier judges them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from dask.delayed import Delayed

from knowclust.compiler.bound import Aggregate, Family
from knowclust.compiler.space import Space
from knowclust.compiler.verify import Verdict, distances, judge
from knowclust.compiler.verify.measurements import Measurements, in_units
from knowclust.compiler.verify.sse import cluster_means, sum_of_squares
from knowclust.distributed.binding import Setup
from knowclust.distributed.cluster import Runner, merged
from knowclust.distributed.compiled import Compiled
from knowclust.distributed.measured import Measured
from knowclust.grammar.errors import Error
from knowclust.support.arrays import Floats, Ints, Sets, no_ints

_FEW_POINTS = 16


@dataclass(frozen=True, eq=False)
class Scatter:
    """Rows as their clusters' means, and the sum of squares about those."""

    clusters: Ints
    means: Floats
    masses: Floats
    squares: float

    @classmethod
    def of(cls, points: Floats, weights: Floats | None, labels: Ints) -> "Scatter":
        clusters = np.flatnonzero(np.bincount(labels))
        labels, count = np.searchsorted(clusters, np.arange(labels.max(initial=0) + 1))[labels], len(clusters)
        if not count:
            return cls(clusters, points, np.zeros(0), 0.0)
        masses = np.bincount(labels, weights, count).astype(np.float64)
        means = cluster_means(points, weights, labels, count)
        return cls(clusters, means, masses, sum_of_squares(points, weights, labels, count))

    @classmethod
    def merge(cls, parts: Sequence["Scatter"]) -> "Scatter":
        means, masses, clusters = (
            np.concatenate([getattr(part, name) for part in parts])
            for name in ("means", "masses", "clusters")
        )
        between = cls.of(means, masses, clusters)
        return replace(between, squares=between.squares + sum(part.squares for part in parts))


@dataclass(frozen=True, eq=False)
class Outlines:
    """The corners of each cluster's convex hull, among which are its two farthest rows."""

    points: Floats
    labels: Ints
    on_sphere: bool

    @classmethod
    def of(cls, points: Floats, labels: Ints, on_sphere: bool) -> "Outlines":
        members = Sets.grouping(labels, int(labels.max(initial=0)) + 1)
        groups = (members[cluster] for cluster in np.flatnonzero(members.sizes).tolist())
        kept = np.concatenate([no_ints(), *(rows[_corners(points[rows], on_sphere)] for rows in groups)])
        return cls(points[kept], labels[kept], on_sphere)

    @classmethod
    def merge(cls, parts: Sequence["Outlines"]) -> "Outlines":
        points, labels = np.concatenate([p.points for p in parts]), np.concatenate([p.labels for p in parts])
        return cls.of(points, labels, parts[0].on_sphere)


def _corners(points: Floats, on_sphere: bool = False) -> Ints:
    from scipy.spatial import ConvexHull, QhullError

    if len(points) <= _FEW_POINTS:
        return np.arange(len(points))
    if on_sphere:  # Seen from the Earth's centre, great circles are straight, so the hull is a flat one.
        heights = points @ points[0]
        if heights.min() <= 1e-6 * heights[0]:  # A quarter of the globe apart: wider than any rule allows.
            return np.array([0, heights.argmin()])
        return _corners(points @ np.linalg.svd(points[:1])[2][1:].T * (heights[0] / heights)[:, None])
    if points.shape[1] == 1:
        return np.array([points.argmin(), points.argmax()])
    offsets = points - points[0]
    try:
        return np.sort(ConvexHull(offsets).vertices).astype(np.int64)
    except QhullError:  # They lie on a line or in a plane.
        return _corners(offsets @ np.linalg.eigh(offsets.T @ offsets)[1][:, 1:])


@dataclass(frozen=True, eq=False)
class Measures:
    """What some partitions show of a clustering."""

    of_anchor: Ints  # The labels of the anchors that are in them, in order.
    # For each tally, sets by clusters, without the anchors; None if nothing else is in it.
    sums: list[Floats | None]
    outlines: list[Outlines]
    scatter: Scatter

    @classmethod
    def merge(cls, parts: Sequence["Measures"]) -> "Measures":
        tables = (
            [table for table in each if table is not None]
            for each in zip(*(p.sums for p in parts), strict=True)
        )
        return cls(
            np.concatenate([part.of_anchor for part in parts]),
            [np.sum(each, axis=0) if each else None for each in tables],
            [Outlines.merge(each) for each in zip(*(part.outlines for part in parts), strict=True)],
            Scatter.merge([part.scatter for part in parts]),
        )


def _measure(frame: Any, first: int, stamp: int | None, setup: Setup, labels: np.ndarray, k: int) -> Measures:
    program, own = setup.on_partition(frame, first, stamp)
    measured, objective, start = Measured(program), program.objective, len(setup.anchors)
    assert objective.space is not None
    which, places = setup.anchors_in(first, len(own))
    rows = np.r_[np.arange(start)[which], start : program.n]
    given = np.r_[labels[places], labels[own]].astype(np.int64)
    if len(labels) != len(own) or (given >= k).any():
        raise AssertionError("these are not labels for the partition's rows")
    if (given < 0).any():
        raise Error(f"{program.table.place(int(rows[given.argmin()]))} is in no cluster")
    # The coordinator adds the anchors to the tallies. Here they are set aside, in one more cluster.
    clustering, sums = Measurements(np.r_[np.full(start, k), given[len(places) :]]), list[Floats | None]()
    for family, cells in measured.tallies:
        if family is not None and family.sets.members.max(initial=0) < start:
            sums.append(None)
            continue
        iterations, clusters = np.divmod(
            np.arange((1 if family is None else len(family.of_iteration)) * k), k
        )
        table = clustering.value(Aggregate("sum", family, cells, str), iterations, clusters).reshape(-1, k)
        sums.append(table if table.any() else None)
    weights = None if objective.weights is None else objective.weights[rows]
    return Measures(
        given[: len(places)],
        sums,
        [Outlines.of(ruler.dense[rows], given, ruler.metric == "geo") for ruler in measured.rulers],
        Scatter.of(objective.space.dense[rows], weights, given),
    )


class MergedMeasurements(Measurements):
    """`labels` are the anchors'. Every measure is of all the rows."""

    def __init__(self, compiled: Compiled, measures: Measures, k: int) -> None:
        super().__init__(measures.of_anchor)
        self.measured, self.whole, self.measures, self.k = compiled.measured, compiled.whole, measures, k
        others = np.zeros(k) if measures.sums[0] is None else measures.sums[0][0]
        self.sizes = np.bincount(self.labels, minlength=k) + others.astype(np.int64)

    def value(self, measure: Aggregate, iterations: Ints, clusters: Ints, blank: bool = False) -> Floats:
        values, family = super().value(measure, iterations, clusters, blank), measure.rows
        at = self.measured.place(family, measure.cells)
        table, varies = self.measures.sums[at], family is not None and not family.is_shared
        if table is None or at == 0:  # The size is whole already.
            return values
        assert not (blank and varies), "sets that reach beyond the anchors are too few to be judged by kind"
        more = table[iterations if varies else 0, clusters]
        return values + (more / self.sizes[clusters] if measure.kind in ("mean", "share") else more)

    def largest(self, measure: Aggregate) -> int:
        return int(self.whole[self.measured.place(measure.rows, measure.cells)].rows.max())

    def spreads(self, family: Family) -> Ints:
        if (table := self.measures.sums[self.measured.place(family)]) is None:
            return super().spreads(family)
        sets, held = family.sets.take(family.of_iteration), table > 0
        held[sets.owners, self.labels[sets.members]] = True
        return held.sum(axis=1)

    def diameters(self, space: Space, low: float = 0.0, high: float = np.inf) -> Floats:
        outlines = self.measures.outlines[self.measured.rulers.index(space)]
        clusters = Sets.grouping(outlines.labels, self.k)
        return in_units(
            space, distances.diameters(outlines.points, clusters, space.to_line(low), space.to_line(high))
        )

    def farthest_pair(self, space: Space, cluster: int) -> tuple[float, Ints]:
        outlines = self.measures.outlines[self.measured.rulers.index(space)]
        length = distances.farthest_pair(outlines.points[outlines.labels == cluster])[0]
        return space.from_line(length), no_ints()


def verify(compiled: Compiled, labels: list[Delayed], k: int) -> Verdict:
    """`labels` has an array for each partition, and must use every number from 0 to k - 1."""
    parts = compiled.on_partitions(_measure, k, each=labels)
    measures: Measures = Runner(compiled.runner).result(merged(Measures.merge, parts))
    clustering = MergedMeasurements(compiled, measures, k)
    if not clustering.sizes.all() or clustering.sizes.sum() != compiled.n:
        raise AssertionError("a cluster is empty, or a row was not counted")
    return judge(compiled.program, clustering, measures.scatter.squares)
