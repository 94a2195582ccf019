"""The area that each cluster covers on a map: its rows' polygons, their Voronoi cells, or their convex hull."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection, PolyCollection
from matplotlib.path import Path
from scipy.spatial import ConvexHull, KDTree, QhullError

from knowclust.outputs.report.marks import INK, colours
from knowclust.outputs.report.projection import Projection
from knowclust.support.arrays import Floats, Ints, Sets

_MOST_OUTLINES = 400
_MOST_OVERLAP = 1.6  # The hulls' area over that of all the rows. Beyond it they hide more than they show.
_MOST_POLYGONS_OUTLINED = 15_000
_PIXELS_ACROSS = 600
_NEIGHBOURS = 5  # A Voronoi cell is drawn out to the distance of this many neighbours.


def _paths(shapes: Any) -> tuple[list[Path], Ints]:
    """One for each polygon in these shapes, with its holes; and the shape that it is a part of."""
    import shapely

    polygons, owner = shapely.get_parts(shapely.normalize(shapes), return_index=True)
    rings, polygon = shapely.get_rings(polygons, return_index=True)
    corners, ring = shapely.get_coordinates(rings, return_index=True)
    codes = np.where(np.diff(ring, prepend=-1), Path.MOVETO, Path.LINETO)
    drawn, starts = np.unique(polygon[ring], return_index=True)
    parts = zip(np.split(corners, starts[1:]), np.split(codes, starts[1:]), strict=True)
    return [Path(*part) for part in parts] if len(drawn) else [], owner[drawn]


def polygons(axes: Axes, shapes: Any, labels: Ints, k: int) -> None:
    import shapely

    paths, owner = _paths(shapes)
    faces, width = 1 - 0.62 * (1 - colours(labels[owner])), min(0.5, 12 / np.sqrt(len(paths) + 1))
    axes.add_collection(
        PathCollection(paths, facecolors=faces, edgecolors="white", linewidths=width, zorder=1)
    )
    if k <= _MOST_OUTLINES and len(shapes) <= _MOST_POLYGONS_OUTLINED:
        members = Sets.grouping(labels, k)
        outlines, _ = _paths([shapely.union_all(shapes[members[cluster]]) for cluster in range(k)])
        axes.add_collection(
            PathCollection(outlines, facecolors="none", edgecolors=INK, linewidths=0.9, zorder=1.5)
        )
    axes.autoscale_view()


def voronoi_cells(axes: Axes, projection: Projection, rows: Ints, labels: Ints) -> None:
    """For connected clusters, which need not be convex. Each pixel takes the colour of its nearest row."""
    stretch = np.array([1, projection.aspect or 1])
    points = projection.at(rows) * stretch
    if len(points) <= _NEIGHBOURS or not (spans := np.ptp(points, axis=0)).all():
        return
    low, high = points.min(axis=0) - 0.02 * spans, points.max(axis=0) + 0.02 * spans
    counts = np.maximum(2, _PIXELS_ACROSS * spans / spans.max()).astype(int)
    pixels = np.stack(np.meshgrid(*map(np.linspace, low, high, counts)), axis=-1)
    tree = KDTree(points)
    lengths, nearest = tree.query(pixels.reshape(-1, 2))
    radii = tree.query(points, [_NEIGHBOURS + 1])[0].ravel()
    shades = colours(labels[nearest])
    shades[:, 3] = 0.3 * (lengths <= 0.7 * np.maximum(radii[nearest], np.quantile(radii, 0.9)))
    (left, bottom), (right, top) = low / stretch, high / stretch
    image = shades.reshape(*counts[::-1], 4)
    axes.imshow(image, extent=(left, right, bottom, top), origin="lower", aspect=axes.get_aspect(), zorder=1)


def _hull(points: Floats) -> tuple[Floats, float]:
    """Its corners and its area."""
    try:
        hull = ConvexHull(points - points[0])
    except QhullError:  # They lie on a line.
        return points[np.lexsort(points.T)[[0, -1]]], 0.0
    return points[hull.vertices], hull.volume


def convex_hulls(axes: Axes, points: Floats, labels: Ints, k: int) -> None:
    if k > _MOST_OUTLINES:
        return
    members, used = Sets.grouping(labels, k), np.unique(labels)
    corners, areas = zip(*(_hull(points[members[cluster]]) for cluster in used), strict=True)
    if sum(areas) <= _MOST_OVERLAP * _hull(points)[1]:
        shades = colours(used)
        faces, edges = shades * (1, 1, 1, 0.13), shades * (1, 1, 1, 0.8)
        axes.add_collection(
            PolyCollection(corners, facecolors=faces, edgecolors=edges, linewidths=0.8, zorder=1)
        )
