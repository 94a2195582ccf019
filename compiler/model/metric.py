"""Distances between rows."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from knowclust.compiler.model.clustering import Clustering
from knowclust.grammar.errors import Error
from knowclust.grammar.source import Span
from knowclust.support.arrays import Bools, Floats, Ints, Sets
from knowclust.support.geometry import neighbours, pairs, queries
from knowclust.support.geometry.spanning import minimum_spanning_tree
from knowclust.support.interrupt import Expired, never
from knowclust.support.jit import inline

EARTH_RADIUS_KM = 6371.0088
MAX_DENSE_CELLS = 200_000_000

MetricKind = Literal["euclidean", "geo", "cosine"]


@inline
def great_circle(chords: Any) -> Any:
    return 2 * EARTH_RADIUS_KM * np.arcsin(np.minimum(1.0, chords / (2 * EARTH_RADIUS_KM)))


def in_units(kind: str, lines: Any) -> Any:
    """Straight-line lengths as distances of this kind."""
    return great_circle(lines) if kind == "geo" else lines * lines / 2 if kind == "cosine" else lines


@dataclass(frozen=True, eq=False)
class Metric:
    """Rows as points whose Euclidean distances order the pairs as the user's metric does.

    So every length here is Euclidean, and `to_line` and `from_line` convert the user's. `points` is an (n, d) C-order
    float32 or float64 array, or a SciPy CSR matrix. It may be the caller's own array, so it is never written to.
    Terms ask their questions through the methods below, and read no coordinates.
    """

    points: Any
    kind: MetricKind = "euclidean"

    @property
    def is_sparse(self) -> bool:
        return not isinstance(self.points, np.ndarray)

    @cached_property
    def coordinates(self) -> Floats:
        """The points as a C-order float64 array."""
        if not self.is_sparse:
            return np.ascontiguousarray(self.points, np.float64)
        if math.prod(self.points.shape) > MAX_DENSE_CELLS:
            raise Error(
                f"distances between rows need dense features, and these have over {MAX_DENSE_CELLS:,} cells",
                help="name fewer columns in the rule",
            )
        return np.ascontiguousarray(self.points.toarray(), np.float64)

    def take(self, rows: Ints) -> "Metric":
        return replace(self, points=self.points[rows])

    def to_line(self, distance: float) -> float:
        if distance < 0 or self.kind == "euclidean":
            return distance
        if self.kind == "cosine":
            return math.sqrt(2 * distance)
        half_angle = distance / (2 * EARTH_RADIUS_KM)
        return math.inf if half_angle > math.pi / 2 else 2 * EARTH_RADIUS_KM * math.sin(half_angle)

    def from_line(self, length: float) -> float:
        return (
            length if self.kind == "euclidean" or math.isinf(length) else float(in_units(self.kind, length))
        )

    def from_lines(self, lengths: Floats) -> Floats:
        return in_units(self.kind, lengths)

    @cached_property
    def extent(self) -> float:
        """No two rows are farther apart than this: the diagonal of their bounding box."""
        points = self.coordinates
        is_narrow = points.shape[1] < 8  # NumPy reduces a few long columns sooner one by one.
        return float(np.linalg.norm([np.ptp(x) for x in points.T] if is_narrow else np.ptp(points, axis=0)))

    def between(self, a: Ints, b: Ints) -> Floats:
        return queries.distances(self.coordinates, a, b)

    def within(self, rows: Ints, radius: float, expired: Expired = never) -> Sets:
        """For each of these rows, the others at most `radius` from it."""
        return pairs.within_radius(self.coordinates, radius, rows, expired)

    def nearest(self, rows: Ints, count: int, tolerance: float) -> Ints:
        """For each of these rows, its `count` nearest others in order. Of two as near, the earlier row comes first."""
        return neighbours.nearest_in_order(self.coordinates, rows, count, tolerance)

    def near_pairs(self, radius: float, expired: Expired = never) -> tuple[Ints, Ints, Floats]:
        """All pairs a < b that are at most `radius` apart, and their lengths."""
        near = self.within(np.arange(self.points.shape[0]), radius, expired)
        a, b = (ends[near.owners < near.members] for ends in (near.owners, near.members))
        return a, b, self.between(a, b)

    def total_distance(self, rows: Ints) -> float:
        """Over the pairs of these rows, in the user's units."""
        return sum(
            float(self.from_lines(lengths).sum()) for lengths in pairs.all_lengths(self.coordinates[rows])
        )

    def least_distance(self, rows: Ints) -> float:
        """Between any two of these rows."""
        own = self.take(rows)
        every = np.arange(len(rows))
        return float(own.between(every, own.nearest(every, 1, 0.0)[:, 0]).min())

    def some_nearest(self, rows: Ints, count: int, expired: Expired = never) -> Ints:
        """Likewise, but sooner, with ties broken anyhow."""
        return neighbours.nearest_rows(self.coordinates, count, expired, rows=rows)[1]

    def spanning_tree(self, expired: Expired = never) -> tuple[Ints, Ints, Floats]:
        """The links of a minimum spanning tree and their lengths, shortest first."""
        return minimum_spanning_tree(self.coordinates, expired)

    def spanning_links(self, radius: float) -> tuple[Ints, Ints]:
        """A spanning forest of the pairs at most `radius` apart."""
        return queries.spanning_links(self.coordinates, radius)

    def far_pairs(self, limit: float, expired: Expired = never) -> tuple[Ints, Ints]:
        """All pairs a < b that are more than `limit` apart."""
        return pairs.far_pairs(self.coordinates, limit, expired)

    def far_pairs_between(
        self, these: Ints, those: Ints, limit: float, expired: Expired = never
    ) -> Iterator[tuple[Ints, Ints]]:
        """The pairs of one of these rows and one of those that are more than `limit` apart, in chunks."""
        points = self.coordinates
        for first, lengths in pairs.distance_chunks(points[these], points[those], expired):
            a, b = np.nonzero(lengths > limit)
            yield these[first + a], those[b]

    def farthest_pairs(
        self, rows: Ints, limit: float, most: int, expired: Expired = never
    ) -> tuple[Ints, Ints]:
        """Up to `most` pairs of these rows that are more than `limit` apart; none only if there is none."""
        return pairs.farthest_pairs(self.coordinates, limit, rows, most, expired)

    def estimate_far_pairs(self, limit: float) -> int:
        return pairs.estimate_far_pairs(self.coordinates, limit)

    def estimate_within(self, rows: Ints, radius: float) -> int:
        return pairs.estimate_near_pairs(self.coordinates, radius, rows)

    def _assigned(self, clustering: Clustering) -> tuple[Ints, Floats]:
        return clustering.labels[clustering.assigned], self.coordinates[clustering.assigned]

    def largest_diameter(self, clustering: Clustering) -> float:
        labels, points = self._assigned(clustering)
        return float(queries.diametral_pairs(points, labels, clustering.k)[2].max(initial=0))

    def least_separation(self, clustering: Clustering) -> float:
        """The closest pair across clusters is an edge of the minimum spanning tree."""
        labels, points = self._assigned(clustering)
        a, b, lengths = minimum_spanning_tree(points, never)
        return float(lengths[labels[a] != labels[b]].min(initial=math.inf))

    def wider_than(self, clustering: Clustering, limit: float) -> Bools:
        """Which clusters hold two rows that are more than `limit` apart."""
        labels, points = self._assigned(clustering)
        return pairs.labels_wider_than(points, limit, labels, clustering.k)

    def isolated(self, clustering: Clustering, radius: float, expired: Expired = never) -> Bools:
        """Which assigned rows have no other member of their cluster within `radius`."""
        rows, found = clustering.assigned, np.zeros(len(clustering.labels), np.bool_)
        found[rows] = queries.isolated(self.coordinates[rows], radius, clustering.labels[rows], expired)
        return found

    def near_another_cluster(self, clustering: Clustering, radius: float) -> Bools:
        """Which assigned rows have a row of another cluster within `radius`."""
        rows, found = clustering.assigned, np.zeros(len(clustering.labels), np.bool_)
        found[rows] = pairs.near_another_label(self.coordinates[rows], radius, clustering.labels[rows])
        return found


def on_sphere(latitude: Floats, longitude: Floats, place: Callable[[int], str], span: Span | None) -> Floats:
    """Degrees as points in kilometres from the Earth's centre. `place` names a row for a message."""
    for name, degrees, most in (("latitude", latitude, 90), ("longitude", longitude, 360)):
        if (beyond := np.abs(degrees) > most).any():
            row = int(beyond.argmax())
            help = "`geo` takes degrees, latitude first"
            raise Error(f"{degrees[row]:g} is not a {name}: {place(row)}", span, help)
    north, east = np.radians(latitude), np.radians(longitude)
    ring = np.cos(north)
    return EARTH_RADIUS_KM * np.column_stack([ring * np.cos(east), ring * np.sin(east), np.sin(north)])


def restricted(metrics: NDArray[Any], rows: Ints) -> NDArray[Any]:
    """An array of metrics on these rows only. Entries that shared a metric still do."""
    taken = {metric: metric.take(rows) for metric in set(metrics)}
    return np.array([taken[metric] for metric in metrics], np.object_)
