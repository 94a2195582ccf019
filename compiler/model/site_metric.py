"""Distances from rows to sites, the places where a centre may be. They are in the user's units, and may be infinite."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from knowclust.compiler.model.metric import in_units
from knowclust.support.arrays import Floats, Ints, Sets, Sparse, offsets

Norm = Literal["euclidean", "geo", "cosine", "manhattan"]
Index = Ints | slice
ALL = slice(None)
FINITE = float(np.finfo(np.float64).max)  # As a limit, it bars only what is infinitely far.
ANY_DISTANCE = 1e300  # The same in a bound rule, which has to leave room for its tolerance.
MAX_TABLE_CELLS = 2**25  # No larger table of rows by sites is made.
_CHUNK_CELLS = 2**21
_CELLS_WORTH_SCIPY = 200_000
_TREE_COLUMNS, _TREE_SITES = 8, 32


class SiteMetric(ABC):
    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]:
        """How many rows and sites there are."""

    @abstractmethod
    def between(self, rows: Ints, sites: Ints) -> Floats:
        """Pair by pair."""

    @abstractmethod
    def table(self) -> Floats:
        """Rows by sites. It is never to be written to."""

    @abstractmethod
    def take(self, rows: Index = ALL, sites: Index = ALL) -> "SiteMetric": ...

    @property
    def has_gaps(self) -> bool:
        """Whether some distance may be infinite."""
        return False

    def chunks(self) -> Iterator[tuple[slice, slice, Floats]]:
        """The table in pieces, each with its rows and sites."""
        n, m = self.shape
        step = max(1, _CHUNK_CELLS // m)
        for first in range(0, n, step):
            rows = slice(first, min(first + step, n))
            yield rows, slice(0, m), (self if step >= n else self.take(rows)).table()

    def nearest(self) -> tuple[Ints, Floats]:
        """For each row, its nearest site and the distance."""
        found, least = np.zeros(self.shape[0], np.int64), np.full(self.shape[0], np.inf)
        for rows, sites, table in self.chunks():
            best = table.argmin(axis=1)
            lengths = table[np.arange(len(table)), best]
            found[rows] = np.where(lengths < least[rows], best + sites.start, found[rows])
            least[rows] = np.minimum(lengths, least[rows])
        return found, least


@dataclass(frozen=True, eq=False)
class Coordinates(SiteMetric):
    """For "geo" and "cosine", points and positions lie on a sphere, as in `Metric`."""

    points: np.ndarray
    positions: np.ndarray
    norm: Norm = "euclidean"

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.points), len(self.positions)

    def between(self, rows: Ints, sites: Ints) -> Floats:
        lengths, step = np.empty(len(rows)), max(1, _CHUNK_CELLS // self.points.shape[1])
        for part in (slice(first, first + step) for first in range(0, len(rows), step)):
            ends = self.points.take(rows[part], axis=0), self.positions.take(sites[part], axis=0)
            lengths[part] = self._lengths(np.subtract(*ends, dtype=np.float64))
        return in_units(self.norm, lengths)

    def table(self) -> Floats:
        if self.points.size * len(self.positions) <= _CELLS_WORTH_SCIPY:
            return in_units(
                self.norm, self._lengths(np.subtract(self.points[:, None], self.positions, dtype=np.float64))
            )
        from scipy.spatial.distance import cdist

        name = "cityblock" if self.norm == "manhattan" else "euclidean"
        return in_units(self.norm, cdist(self.points, self.positions, name))

    def take(self, rows: Index = ALL, sites: Index = ALL) -> "Coordinates":
        return replace(self, points=self.points[rows], positions=self.positions[sites])

    def nearest(self) -> tuple[Ints, Floats]:
        (n, m), d = self.shape, self.points.shape[1]
        if d > _TREE_COLUMNS or m < _TREE_SITES or n * m <= _CELLS_WORTH_SCIPY:
            return super().nearest()
        from scipy.spatial import KDTree

        lengths, found = KDTree(self.positions).query(self.points, p=1 if self.norm == "manhattan" else 2)
        return found.astype(np.int64), in_units(self.norm, lengths)

    def _lengths(self, offsets: Floats) -> Floats:
        if self.norm == "manhattan":
            return np.abs(offsets).sum(axis=-1)
        return np.sqrt(np.einsum("...j,...j->...", offsets, offsets))


@dataclass(frozen=True, eq=False)
class Matrix(SiteMetric):
    cells: Floats  # Rows by sites.

    @property
    def shape(self) -> tuple[int, int]:
        return self.cells.shape[0], self.cells.shape[1]

    @cached_property
    def has_gaps(self) -> bool:
        return bool(self.cells.max(initial=0.0) == np.inf)

    def between(self, rows: Ints, sites: Ints) -> Floats:
        return self.cells[rows, sites]

    def table(self) -> Floats:
        return self.cells

    def take(self, rows: Index = ALL, sites: Index = ALL) -> "Matrix":
        if isinstance(rows, slice) or isinstance(sites, slice):
            return Matrix(self.cells[rows, sites])
        return Matrix(self.cells[np.ix_(rows, sites)])


@dataclass(frozen=True, eq=False)
class SparseDistances(SiteMetric):
    """A pair that is not listed is infinitely far apart."""

    pairs: Sparse  # Rows by sites, each row's in order.
    site_count: int

    @classmethod
    def of(cls, shape: tuple[int, int], rows: Ints, sites: Ints, lengths: Floats) -> SiteMetric:
        """From pairs that do not repeat. Where most are listed, a matrix takes less room."""
        if shape[0] * shape[1] <= 2 * len(rows):
            cells = np.full(shape, np.inf)
            cells[rows, sites] = lengths
            return Matrix(cells)
        order = np.argsort(rows * shape[1] + sites)
        starts = offsets(np.bincount(rows, minlength=shape[0]))
        return cls(Sparse(starts, sites[order], lengths[order]), shape[1])

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.pairs), self.site_count

    @property
    def has_gaps(self) -> bool:
        return True

    @cached_property
    def _keys(self) -> Ints:
        return np.r_[self.pairs.owners * self.site_count + self.pairs.members, np.iinfo(np.int64).max]

    def between(self, rows: Ints, sites: Ints) -> Floats:
        at = np.searchsorted(self._keys, wanted := rows * self.site_count + sites)
        lengths, is_listed = np.full(len(rows), np.inf), self._keys[at] == wanted
        lengths[is_listed] = self.pairs.values[at[is_listed]]
        return lengths

    def table(self) -> Floats:
        cells = np.full(self.shape, np.inf)
        cells[self.pairs.owners, self.pairs.members] = self.pairs.values
        return cells

    def take(self, rows: Index = ALL, sites: Index = ALL) -> SiteMetric:
        pairs, kept = self.pairs.take(np.arange(len(self.pairs))[rows]), np.arange(self.site_count)[sites]
        places = Sets.grouping(kept, self.site_count).take(pairs.members)
        entry = places.owners
        return SparseDistances.of(
            (len(pairs), len(kept)), pairs.owners[entry], places.members, pairs.values[entry]
        )

    def nearest(self) -> tuple[Ints, Floats]:
        pairs, (found, least) = (
            self.pairs,
            (np.zeros(self.shape[0], np.int64), np.full(self.shape[0], np.inf)),
        )
        np.minimum.at(least, owners := pairs.owners, pairs.values)
        is_least = pairs.values == least[owners]
        found[owners[is_least]] = pairs.members[is_least]
        return found, least


@dataclass(frozen=True, eq=False)
class Paths(SiteMetric):
    """Shortest paths in an undirected graph. They are kept once found, if there are few enough."""

    graph: Sparse
    row_vertices: Ints
    site_vertices: Ints
    has_gaps: bool = True

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_matrix"}

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.row_vertices), len(self.site_vertices)

    @property
    def is_small(self) -> bool:
        return len(self.graph) * min(self.shape) <= MAX_TABLE_CELLS

    @cached_property
    def _matrix(self) -> Matrix:
        from knowclust.support.geometry.paths import path_lengths

        rows, sites = self.row_vertices, self.site_vertices
        sources, others = (rows, sites) if len(rows) <= len(sites) else (sites, rows)
        lengths = path_lengths(self.graph, sources)
        lengths = lengths if np.array_equal(others, np.arange(len(self.graph))) else lengths[:, others]
        return Matrix(np.ascontiguousarray(lengths if sources is rows else lengths.T))

    def table(self) -> Floats:
        if self.is_small:
            return self._matrix.cells
        return np.hstack([table for _, _, table in self.chunks()])

    def take(self, rows: Index = ALL, sites: Index = ALL) -> SiteMetric:
        if self.is_small:
            return self._matrix.take(rows, sites)
        return replace(self, row_vertices=self.row_vertices[rows], site_vertices=self.site_vertices[sites])

    def chunks(self) -> Iterator[tuple[slice, slice, Floats]]:
        (n, m), step = self.shape, max(1, MAX_TABLE_CELLS // 4 // len(self.graph))
        if self.is_small:
            yield slice(0, n), slice(0, m), self._matrix.cells
            return
        for first in range(0, m, step):
            sites = slice(first, min(first + step, m))
            yield slice(0, n), sites, self.take(ALL, sites)._matrix.cells  # type: ignore[attr-defined]

    def between(self, rows: Ints, sites: Ints) -> Floats:
        if self.is_small:
            return self._matrix.between(rows, sites)
        (used, place), lengths = np.unique(sites, return_inverse=True), np.empty(len(rows))
        for _, part, table in self.take(ALL, used).chunks():
            here = (part.start <= place) & (place < part.stop)
            lengths[here] = table[rows[here], place[here] - part.start]
        return lengths
