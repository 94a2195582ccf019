"""The rows in two dimensions: the map where there is one, and otherwise two combinations of the features."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from knowclust.compiler.model.site_metric import Coordinates
from knowclust.compiler.program import Program
from knowclust.compiler.tables.shapes import ShapeColumn
from knowclust.compiler.verify.sse import cluster_means
from knowclust.support.arrays import Floats, Ints

MOST_ROWS_DRAWN = 60_000
_ROWS_TO_FIT = 2000
_ROWS_FOR_EACH_FEATURE = 5  # With fewer, discriminants would separate any labels.


@dataclass(frozen=True, eq=False)
class Projection:
    program: Program
    names: tuple[str, ...]
    points: Any
    axes: Floats | None = None  # For principal components and discriminants.
    aspect: float | None = None  # How much longer a unit of y is than one of x, where they can be compared.
    polygons: Any = None  # Each row's own, in the coordinates of `points`, where the table has them.

    @classmethod
    def _of_shapes(cls, program: Program) -> "Projection | None":
        """A table with shapes is drawn as a map, whatever the features are."""
        if (name := program.table.given.shape_column) is None:
            return None
        shapes = program.table.unchecked_column(name)
        if not isinstance(shapes, ShapeColumn) or shapes.flaw is not None or shapes.empty.any():
            return None
        import shapely

        first, second = (coordinate.values for coordinate in shapes.centroids)
        if shapes.is_in_degrees:
            found = cls._on_globe(program, ("longitude", "latitude"), first, second)
        else:
            found = cls(program, ("x", "y"), np.column_stack([first, second]), aspect=1.0)
        if not shapes.are_polygons.all() or program.n > MOST_ROWS_DRAWN:
            return found
        wraps = shapes.is_in_degrees and found.points[:, 0].max() > 180
        polygons = (
            shapely.transform(shapes.shapes, lambda xy: xy + (xy < 0) * [360, 0]) if wraps else shapes.shapes
        )
        return replace(found, polygons=polygons)

    @classmethod
    def _on_globe(cls, program: Program, names: tuple[str, ...], north: Floats, east: Floats) -> "Projection":
        east = east % 360 if np.ptp(east % 360) < np.ptp(east) - 1 else east  # Across the date line.
        aspect = 1 / max(0.1, np.cos(np.radians(north.mean())))
        return cls(program, names, np.column_stack([east, north]), aspect=aspect)

    @classmethod
    def of(cls, program: Program, labels: Ints | None = None) -> "Projection | None":
        features, cells = program.dataset.features, program.dataset.cells
        # A learned space's coordinates are probabilities, which put the rows on a few points.
        metric = program.dataset.objective_metric if program.learned else program.objective.metric
        if (of_shapes := cls._of_shapes(program)) or features is None or metric is None:
            return of_shapes
        if features.kind == "geo":
            return cls._on_globe(program, features.names[::-1], *np.asarray(cells, np.float64).T)
        if len(features.names) <= 2 and isinstance(cells, np.ndarray):
            if len(features.names) == 1:
                return cls(program, (*features.names, "row"), np.c_[cells, np.arange(len(cells))])
            is_square = 0.2 < (np.ptp(cells[:, 0]) + 1e-300) / (np.ptp(cells[:, 1]) + 1e-300) < 5
            is_to_scale = is_square and not features.reshapes
            return cls(program, features.names, cells, aspect=1.0 if is_to_scale else None)
        from sklearn.decomposition import PCA

        step = max(1, program.n // _ROWS_TO_FIT)
        sample, names = metric.points[::step], ["first principal component", "second principal component"]
        axes = np.eye(2, sample.shape[1])
        if min(sample.shape) > 2:
            with np.errstate(all="ignore"):
                axes = PCA(2, random_state=0).fit(sample).components_
        # A metric is learned where what varies most is not what tells the clusters apart.
        if program.learned and labels is not None and isinstance(sample, np.ndarray):
            found = _discriminants(sample, labels[::step])
            axes = np.vstack([found, axes])[:2]
            names = [*(f"{place} discriminant" for place in ("first", "second")[: len(found)]), *names][:2]
        return cls(program, tuple(names), metric.points, axes)

    @property
    def shape(self) -> float:
        """The height of the rows' bounding box over its width, as they are drawn."""
        if self.aspect is None:
            return 0.65
        width, height = (np.ptp(self.points[:, axis]) for axis in (0, 1))
        return float(np.clip(self.aspect * (height + 1e-300) / (width + 1e-300), 0.25, 2))

    def at(self, rows: Ints) -> Floats:
        points = self.points[rows]
        return np.asarray(points if self.axes is None else points @ self.axes.T, np.float64)

    def sites(self, clusters: Ints) -> Floats | None:
        """Where these clusters of the source have their given centres, if the picture has a place for that."""
        sites, features = self.program.objective.sites, self.program.dataset.features
        if sites is not None and sites.rows is not None:
            return self.at(sites.rows[clusters])
        metric = sites and (sites.metric if self.axes is None else sites.shaped or sites.metric)
        if not isinstance(metric, Coordinates) or features is None:
            return None
        positions = np.asarray(metric.positions[clusters], np.float64)
        if self.axes is not None:
            return positions @ self.axes.T
        if metric.norm == "geo":
            x, y, z = positions.T
            east, north = np.degrees([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))])
            return np.c_[east % 360 if self.points[:, 0].max() > 180 else east, north]
        return positions if np.array_equal(metric.points[:9], self.points[:9]) else None

    def sample(self, labels: Ints | None = None) -> Ints:
        """All the rows if they are few; else a random few, and one of each cluster."""
        n = self.program.n
        if n <= MOST_ROWS_DRAWN:
            return np.arange(n)
        rows = np.random.default_rng(0).choice(n, MOST_ROWS_DRAWN, replace=False)
        firsts = rows[:0] if labels is None else np.unique(labels, return_index=True)[1]
        return np.r_[rows, firsts[:MOST_ROWS_DRAWN]]


def _discriminants(points: Floats, labels: Ints) -> Floats:
    """The directions, at most two, in which the clusters differ most against their own spread."""
    from scipy.linalg import eigh

    points, width = np.asarray(points[labels >= 0], np.float64), points.shape[1]
    used, labels = np.unique(labels[labels >= 0], return_inverse=True)
    if len(used) < 2 or len(points) < _ROWS_FOR_EACH_FEATURE * width:
        return np.zeros((0, width))
    deviations = np.where(np.ptp(points, axis=0) > 0, points.std(axis=0), 1)
    points = (points - points.mean(axis=0)) / deviations
    means = cluster_means(points, None, labels, len(used))[labels]
    within = (points - means).T @ (points - means) / len(points) + 1e-4 * np.eye(width)
    return eigh(means.T @ means, within)[1].T[::-1][: min(2, len(used) - 1)] / deviations
