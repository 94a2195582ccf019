"""What can be measured on one clustering."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

import numpy as np

from knowclust.compiler.bound import Aggregate, Family, at_iterations
from knowclust.compiler.model.metric import Metric
from knowclust.compiler.model.site_metric import SiteMetric
from knowclust.compiler.model.table_metric import TableMetric
from knowclust.compiler.verify.centres import measured_lengths
from knowclust.compiler.verify.distances import Distances, TableDistances
from knowclust.compiler.verify.tuning import DEFAULT_TUNING, VerifierTuning
from knowclust.support.arrays import Floats, Ints, Sets, distinct
from knowclust.support.budget import usable_cores


class Measurements:
    """`labels` use every number from 0 to k - 1, and -1 for a row that is left out."""

    # Where clusters come from a source: for each, its row there.
    source_rows: Ints | None = None
    is_complete = True
    # An index of the rows that have a cluster, which copies nothing if all do.
    placed: Ints | slice = slice(None)

    # For each cluster, the one of `previous` whose name it has, or -1. None leaves it to `Previous.is_pinned` to say.
    was: Ints | None = None

    def __init__(
        self, labels: Ints, threads: int | None = 1, tuning: VerifierTuning = DEFAULT_TUNING
    ) -> None:
        self.labels, self.threads, self.tuning = labels, threads, tuning
        if labels.min(initial=0) < 0:
            self.is_complete, self.placed = False, np.flatnonzero(labels >= 0)
        self.sizes = np.bincount(labels[self.placed])
        self.k = len(self.sizes)
        self._diameters: dict[tuple[Metric, float, float], Floats] = {}
        self._lengths: dict[SiteMetric, Floats] = {}
        self._sums: dict[tuple[int, int], tuple[Ints | None, Floats]] = {}

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {
            "_diameters": {},
            "_sums": {},
            "_lengths": {},
        }  # Their keys mean nothing in another process.

    @cached_property
    def rows(self) -> Sets:
        return Sets.grouping(self.labels, self.k)

    @property
    def source_labels(self) -> Ints:
        """The labels as `verify` takes them."""
        return self.labels if self.source_rows is None else np.r_[self.source_rows, -1][self.labels]

    def cells_of(self, sets: Sets) -> tuple[Ints, Ints]:
        """Set * k + cluster for each member that has a cluster, and those members."""
        labels = self.labels[sets.members]
        kept = slice(None) if self.is_complete else labels >= 0
        return (sets.owners * self.k + labels)[kept], sets.members[kept]

    def value(self, aggregate: Aggregate, iterations: Ints, clusters: Ints, blank: bool = False) -> Floats:
        """At each (iteration, cluster). Where `blank`, as if no set that changes with the iteration had a row there."""
        totals = self.total(aggregate, iterations, clusters, blank)
        if not aggregate.is_ratio:
            return totals
        counts = self.total(aggregate.divisor, iterations, clusters, blank)
        return np.divide(totals, counts, out=np.full(len(totals), np.nan), where=counts > 0)

    def total(self, aggregate: Aggregate, iterations: Ints, clusters: Ints, blank: bool = False) -> Floats:
        """As `value`, before any division."""
        family = aggregate.rows
        if blank and family is not None and not family.is_shared:
            return np.zeros(len(clusters))
        keys, sums = self._sums_of(None if family is None else family.sets, aggregate.cells)
        asked = (
            clusters if family is None else at_iterations(family.of_iteration, iterations) * self.k + clusters
        )
        if keys is None:
            return sums[asked]
        at = np.searchsorted(keys, asked)
        return np.where(keys[at] == asked, sums[at], 0.0)

    def _sums_of(self, sets: Sets | None, cells: Floats | None) -> tuple[Ints | None, Floats]:
        """By set * k + cluster: a full table, or the sorted keys that occur and their sums."""
        if sets is None and cells is None:
            return None, self.sizes.astype(np.float64)
        key = id(sets), id(cells)  # Both belong to the program, which outlives this object.
        if key not in self._sums:
            if sets is None:
                assert cells is not None
                sums = np.bincount(self.labels[self.placed], cells[self.placed], self.k)
                self._sums[key] = None, sums.astype(np.float64)
                return self._sums[key]
            cell, members = self.cells_of(sets)
            values = np.ones(len(cell)) if cells is None else cells[members]
            if len(sets) * self.k <= max(self.tuning.dense_cells, len(cell)):
                self._sums[key] = None, np.bincount(cell, values, len(sets) * self.k).astype(np.float64)
            else:
                keys, which = np.unique(cell, return_inverse=True)
                self._sums[key] = np.r_[keys, np.iinfo(np.int64).max], np.r_[np.bincount(which, values), 0.0]
        return self._sums[key]

    def largest(self, aggregate: Aggregate) -> int:
        """How many rows the largest of an aggregate's sets has."""
        return len(self.labels) if aggregate.rows is None else int(aggregate.rows.sizes.max())

    def to_centres(self, metric: SiteMetric) -> Floats:
        """Each row's distance to its centre, or 0 if it is left out."""
        if metric not in self._lengths:
            rows, self._lengths[metric] = np.arange(len(self.labels))[self.placed], np.zeros(len(self.labels))
            self._lengths[metric][rows] = measured_lengths(metric, rows, self.source_labels[rows])
        return self._lengths[metric]

    def total_to_centres(self, metric: SiteMetric, weights: Floats | None, power: int) -> float:
        amounts = self.to_centres(metric) ** power
        return float((amounts if weights is None else amounts[weights > 0] * weights[weights > 0]).sum())

    def spreads(self, family: Family) -> Ints:
        """How many clusters hold rows of each iteration's set."""
        sets = family.sets
        held = distinct(self.cells_of(sets)[0]) // self.k
        return np.bincount(held, minlength=len(sets))[family.of_iteration]

    def diameters(self, metric: Metric, low: float = 0.0, high: float = np.inf) -> Floats:
        """In the user's units; exact from `low` to `high`."""
        if (key := (metric, low, high)) not in self._diameters:
            with self._distances(metric) as distances:
                lines = distances.diameters(
                    _points(metric, slice(None)), self.rows, *map(metric.to_line, (low, high))
                )
            self._diameters[key] = in_units(metric, lines)
        return self._diameters[key]

    def farthest_pair(self, metric: Metric, cluster: int) -> tuple[float, Ints]:
        """A cluster's diameter, and the rows at its ends."""
        members = self.rows[cluster]
        with self._distances(metric) as distances:
            length, a, b = distances.farthest_pair(_points(metric, members))
        return metric.from_line(length), members[[a, b]]

    def separation(self, metric: Metric) -> float:
        """The least distance between rows of different clusters."""
        with self._distances(metric) as distances:
            return metric.from_line(distances.least_separation(*self._placed_points(metric)))

    def to_other_clusters(self, metric: Metric, radius: float) -> Floats:
        """Each row's distance to the nearest row of another cluster; beyond `radius`, perhaps infinity."""
        line = max(metric.to_line(radius), 0.0)
        with self._distances(metric) as distances:
            return self._for_rows(
                metric, distances.nearest_outside(*self._placed_points(metric), line), np.inf
            )

    def to_own_cluster(self, metric: Metric, radius: float, enough: float = 0.0) -> Floats:
        """Likewise to another row of its own cluster. Below `enough`, that need not be the nearest."""
        line, least = max(metric.to_line(radius), 0.0), max(metric.to_line(enough), 0.0) * (1 - 1e-6)
        with self._distances(metric) as distances:
            return self._for_rows(
                metric, distances.nearest_inside(*self._placed_points(metric), line, least), 0.0
            )

    def _placed_points(self, metric: Metric) -> tuple[Floats, Ints]:
        return _points(metric, self.placed), self.labels[self.placed]

    def _for_rows(self, metric: Metric, lines: Floats, left_out: float) -> Floats:
        lengths = np.full(len(self.labels), left_out)
        lengths[self.placed] = in_units(metric, lines)
        return lengths

    @contextmanager
    def _distances(self, metric: Metric) -> Iterator[Distances]:
        """With k-d trees and matrix products held to the threads that were asked for."""
        if isinstance(metric, TableMetric):
            yield TableDistances()
            return
        if metric.coordinates.size <= self.tuning.cells_worth_threads:
            yield Distances(self.tuning)
            return
        from threadpoolctl import threadpool_limits

        with threadpool_limits(self.threads, "blas"):
            yield Distances(self.tuning, self.threads or usable_cores())


def _points(metric: Metric, rows: Ints | slice) -> Floats:
    """Or the table of their distances, where that is all there is."""
    return metric.cells[rows][:, rows] if isinstance(metric, TableMetric) else metric.coordinates[rows]


def in_units(metric: Metric, lines: Floats) -> Floats:
    if metric.kind == "euclidean":
        return lines
    return np.array([metric.from_line(line) for line in lines.tolist()])
