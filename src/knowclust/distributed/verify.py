"""Verification across partitions. Like the verifier it extends, it knows nothing of nodes, lowering or the search.

Each worker reads its partition afresh, binds the program, and measures its rows under the labels. The measurements
merge, and the usual verifier judges them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from dask.delayed import Delayed

from knowclust.compiler.bound import Aggregate, Family
from knowclust.compiler.model.metric import Metric
from knowclust.compiler.model.site_metric import SiteMetric
from knowclust.compiler.verify import Verdict, judge
from knowclust.compiler.verify.centres import measured_lengths
from knowclust.compiler.verify.distances import Distances
from knowclust.compiler.verify.measurements import Measurements, in_units
from knowclust.compiler.verify.sse import cluster_means, sum_of_squares
from knowclust.distributed.binding import Setup
from knowclust.distributed.cluster import Runner, merged
from knowclust.distributed.compiled import Compiled
from knowclust.distributed.quantities import Quantities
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
        means, masses = np.concatenate([p.means for p in parts]), np.concatenate([p.masses for p in parts])
        clusters = np.concatenate([p.clusters for p in parts])
        between = cls.of(means, masses, clusters)
        return replace(between, squares=between.squares + sum(part.squares for part in parts))


@dataclass(frozen=True, eq=False)
class Hulls:
    """The corners of each cluster's convex hull, among which are its two farthest rows."""

    points: Floats
    labels: Ints
    on_sphere: bool

    @classmethod
    def of(cls, points: Floats, labels: Ints, on_sphere: bool) -> "Hulls":
        members = Sets.grouping(labels, int(labels.max(initial=0)) + 1)
        groups = (members[cluster] for cluster in np.flatnonzero(members.sizes).tolist())
        kept = np.concatenate([no_ints(), *(rows[_corners(points[rows], on_sphere)] for rows in groups)])
        return cls(points[kept], labels[kept], on_sphere)

    @classmethod
    def merge(cls, parts: Sequence["Hulls"]) -> "Hulls":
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
class PartialMeasurements:
    """What some partitions show of a clustering."""

    of_replicated: Ints  # The labels of the replicated rows that are in them, in order.
    # For each sum, sets by clusters, without the replicated rows; None if nothing else is in it.
    sums: list[Floats | None]
    hulls: list[Hulls]
    scatter: Scatter
    to_centres: Floats  # Under `clusters at`: the weighted sums of the distances, and of their squares.

    @classmethod
    def merge(cls, parts: Sequence["PartialMeasurements"]) -> "PartialMeasurements":
        by_sum = zip(*(part.sums for part in parts), strict=True)
        tables = ([table for table in each if table is not None] for each in by_sum)
        return cls(
            np.concatenate([part.of_replicated for part in parts]),
            [np.sum(each, axis=0) if each else None for each in tables],
            [Hulls.merge(each) for each in zip(*(part.hulls for part in parts), strict=True)],
            Scatter.merge([part.scatter for part in parts]),
            np.sum([part.to_centres for part in parts], axis=0),
        )


def _measure(partition: pl.DataFrame, setup: Setup, k: int, labels: np.ndarray) -> PartialMeasurements:
    program, own = setup.on_partition(partition)
    quantities, objective, start = Quantities(program), program.objective, len(setup.replicated)
    assert objective.metric is not None
    which, places = setup.replicated_in(partition)
    rows = np.r_[np.arange(start)[which], start : program.n]
    given = np.r_[labels[places], labels[own]].astype(np.int64)
    if len(labels) != len(own) or (given >= k).any():
        raise AssertionError("these are not labels for the partition's rows")
    if (given < 0).any():
        raise Error(f"{program.table.place(int(rows[given.argmin()]))} is in no cluster")
    # The coordinator adds the replicated rows to the sums. Here they are set aside, in one more cluster.
    clustering, sums = Measurements(np.r_[np.full(start, k), given[len(places) :]]), list[Floats | None]()
    for family, cells in quantities.row_sums:
        if family is not None and family.sets.members.max(initial=0) < start:
            sums.append(None)
            continue
        count = 1 if family is None else len(family.of_iteration)
        iterations, clusters = np.divmod(np.arange(count * k), k)
        table = clustering.value(Aggregate("sum", family, cells, str), iterations, clusters).reshape(-1, k)
        sums.append(table if table.any() else None)
    weights = None if objective.weights is None else objective.weights[rows]
    to_centres = np.zeros(2)
    if (sites := objective.sites) is not None:
        for at, metric in enumerate((sites.metric, sites.shaped or sites.metric)):
            to_centres[at] = np.sum(
                measured_lengths(metric, rows, given) ** (at + 1) * (1.0 if weights is None else weights)
            )
    return PartialMeasurements(
        given[: len(places)],
        sums,
        [Hulls.of(metric.coordinates[rows], given, metric.kind == "geo") for metric in quantities.metrics],
        Scatter.of(objective.metric.coordinates[rows], weights, given),
        to_centres,
    )


class MergedMeasurements(Measurements):
    """`labels` are the replicated rows'. Every measure is of all the rows."""

    def __init__(self, compiled: Compiled, measures: PartialMeasurements, k: int) -> None:
        super().__init__(measures.of_replicated)
        self.quantities, self.whole, self.measures, self.k = compiled.quantities, compiled.whole, measures, k
        others = np.zeros(k) if measures.sums[0] is None else measures.sums[0][0]
        self.sizes = np.bincount(self.labels, minlength=k) + others.astype(np.int64)
        self.source_rows = None if compiled.program.source is None else np.arange(k)

    def total_to_centres(self, metric: SiteMetric, weights: Floats | None, power: int) -> float:
        return float(self.measures.to_centres[power - 1])

    def total(self, measure: Aggregate, iterations: Ints, clusters: Ints, blank: bool = False) -> Floats:
        values, family = super().total(measure, iterations, clusters, blank), measure.rows
        at = self.quantities.place(family, measure.cells)
        table, varies = self.measures.sums[at], family is not None and not family.is_shared
        if table is None or at == 0:  # The size is whole already.
            return values
        assert not (blank and varies), "sets beyond the replicated rows are too few to be judged by kind"
        return values + table[iterations if varies else 0, clusters]

    def largest(self, measure: Aggregate) -> int:
        return int(self.whole[self.quantities.place(measure.rows, measure.cells)].rows.max())

    def spreads(self, family: Family) -> Ints:
        if (table := self.measures.sums[self.quantities.place(family)]) is None:
            return super().spreads(family)
        sets, held = family.sets.take(family.of_iteration), table > 0
        held[sets.owners, self.labels[sets.members]] = True
        return held.sum(axis=1)

    def diameters(self, metric: Metric, low: float = 0.0, high: float = np.inf) -> Floats:
        hulls = self.measures.hulls[self.quantities.metrics.index(metric)]
        clusters = Sets.grouping(hulls.labels, self.k)
        return in_units(
            metric, Distances().diameters(hulls.points, clusters, metric.to_line(low), metric.to_line(high))
        )

    def farthest_pair(self, metric: Metric, cluster: int) -> tuple[float, Ints]:
        hulls = self.measures.hulls[self.quantities.metrics.index(metric)]
        length = Distances().farthest_pair(hulls.points[hulls.labels == cluster])[0]
        return metric.from_line(length), no_ints()


def verify(compiled: Compiled, labels: list[Delayed], k: int) -> Verdict:
    """`labels` has an array for each partition, and must use every number from 0 to k - 1."""
    parts = compiled.on_partitions(_measure, k, each=labels)
    measures: PartialMeasurements = Runner(compiled.runner).result(merged(PartialMeasurements.merge, parts))
    clustering = MergedMeasurements(compiled, measures, k)
    if not clustering.sizes.all() or clustering.sizes.sum() != compiled.n:
        raise AssertionError("a cluster is empty, or a row was not counted")
    squares = measures.scatter.squares if compiled.program.source is None else float(measures.to_centres[1])
    return judge(compiled.program, clustering, squares)
