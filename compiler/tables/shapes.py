"""A column of shapes, with their centroids and shared borders. Shapely and pyproj come with the `geo` extra."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from knowclust.compiler.tables.cells import BadCell
from knowclust.compiler.tables.columns import Column, NumberColumn
from knowclust.grammar.errors import Error
from knowclust.support.arrays import Bools, Floats, Ints
from knowclust.support.forks import need_polars

GEOMETRY = "geometry"
_POLYGONS = (3, 6)  # Shapely's numbers for a polygon and a multipolygon.
MAX_NEAR_SHAPES = 20_000_000  # Pairs.
_SHAPES_AT_ONCE = 100


def geo_module(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise Error(
            "shapes need the `geo` extra", help='install it with: pip install "knowclust[geo]"'
        ) from None


def holds_shapes(cells: Any) -> bool:
    """Of a column as it is given: ours, or GeoPandas'."""
    return isinstance(cells, ShapeColumn) or getattr(getattr(cells, "dtype", None), "name", "") == GEOMETRY


@dataclass(frozen=True, eq=False)
class ShapeColumn(Column):
    """As text, a shape is its WKT."""

    name: str
    shapes: np.ndarray  # Of Shapely's geometries, or None.
    crs: Any = None  # Whatever pyproj takes.
    is_unreadable: Bools | None = None

    @classmethod
    def of_wkb(cls, name: str, wkb: np.ndarray, crs: Any) -> ShapeColumn:
        shapely = geo_module("shapely")
        shapes = shapely.from_wkb(wkb, on_invalid="ignore")
        return cls(
            name,
            shapes,
            crs,
            shapely.is_missing(shapes) & np.array([one is not None for one in wkb], np.bool_),
        )

    def __len__(self) -> int:
        return len(self.shapes)

    @cached_property
    def reference_system(self) -> Any:
        pyproj = geo_module("pyproj")
        try:
            return None if self.crs is None else pyproj.CRS.from_user_input(self.crs)
        except pyproj.exceptions.CRSError:
            raise Error(f"the coordinate system of `{self.name}` is unknown: {str(self.crs)[:60]}") from None

    @cached_property
    def is_in_degrees(self) -> bool:
        """GeoJSON always says that it is, so the coordinates must bear that out."""
        if self.reference_system is None or not self.reference_system.is_geographic:
            return False
        return not (np.abs(geo_module("shapely").bounds(self.shapes)) > [360, 90.001, 360, 90.001]).any()

    @property
    def are_polygons(self) -> Bools:
        return np.isin(geo_module("shapely").get_type_id(self.shapes), _POLYGONS) & ~self.empty

    @property
    def stored(self) -> Any:
        return self.cells

    @property
    def cells(self) -> Any:
        import polars as pl

        need_polars()
        return pl.Series(self.name, [text or None for text in self.texts()], pl.String)

    @cached_property
    def empty(self) -> Bools:
        shapely = geo_module("shapely")
        return shapely.is_missing(self.shapes) | shapely.is_empty(self.shapes)

    @property
    def numbers(self) -> BadCell:
        return BadCell(int(self.empty.argmin()), "is a shape, not a number")

    @cached_property
    def flaw(self) -> BadCell | None:
        shapely, help = (
            geo_module("shapely"),
            "repair it, as with Fix Geometries in QGIS or `make_valid` in GeoPandas",
        )
        if self.is_unreadable is not None and self.is_unreadable.any():
            return BadCell(
                int(self.is_unreadable.argmax()),
                "is a broken shape, such as a ring that does not close",
                help,
            )
        for row in np.flatnonzero(~shapely.is_valid(self.shapes) & ~self.empty)[:1].tolist():
            return BadCell(row, f"is a broken shape ({shapely.is_valid_reason(self.shapes[row])})", help)
        return None

    def texts(self, rows: Ints | None = None) -> list[str]:
        shapes = self.shapes if rows is None else self.shapes[rows]
        return [text or "" for text in geo_module("shapely").to_wkt(shapes, rounding_precision=-1)]

    def take(self, rows: Ints) -> ShapeColumn:
        unreadable = None if self.is_unreadable is None else self.is_unreadable[rows]
        return replace(self, shapes=self.shapes[rows], is_unreadable=unreadable)

    def blanked(self, rows: Bools) -> Column:
        return replace(self, shapes=np.where(rows, np.array(None), self.shapes))

    @cached_property
    def centroids(self) -> tuple[NumberColumn, NumberColumn]:
        """`geometry.lat` and `geometry.lon`, or else `geometry.x` and `geometry.y`."""
        shapely, shapes = geo_module("shapely"), np.where(self.empty, np.array(None), self.shapes)
        if self.is_in_degrees:
            west, _, east, _ = shapely.bounds(shapes).T
            across = east - west > 180  # The date line.
            shapes[across] = shapely.transform(shapes[across], lambda xy: xy + (xy < 0) * [360, 0])
        points = shapely.centroid(shapes)
        x, y = shapely.get_x(points), shapely.get_y(points)
        if self.is_in_degrees:
            return NumberColumn(f"{GEOMETRY}.lat", y), NumberColumn(
                f"{GEOMETRY}.lon", np.where(x > 180, x - 360, x)
            )
        return NumberColumn(f"{GEOMETRY}.x", x), NumberColumn(f"{GEOMETRY}.y", y)

    def contacts(self, distances: Callable[[Floats, Floats], Floats]) -> tuple[Ints, Ints, Floats]:
        """The pairs that share a point, and the length of their border. Where two overlap, it is half the overlap's rim.

        `distances` is between two lists of coordinates.
        """
        shapely = geo_module("shapely")
        tree, near = shapely.STRtree(self.shapes), 0
        for first in range(0, len(self.shapes), _SHAPES_AT_ONCE):
            near += tree.query(self.shapes[first : first + _SHAPES_AT_ONCE]).shape[1]
            if near > 2 * MAX_NEAR_SHAPES:
                message = f"over {MAX_NEAR_SHAPES:,} pairs of shapes have bounding boxes that meet"
                raise Error(message, help="use shapes that do not overlap, or write `adjacent voronoi`")
        a, b = tree.query(self.shapes, predicate="intersects").astype(np.int64)
        a, b = a[a < b], b[a < b]
        parts, pair = shapely.get_parts(
            shapely.intersection(self.shapes[a], self.shapes[b]), return_index=True
        )
        is_area = shapely.get_dimensions(parts) == 2
        parts[is_area] = shapely.get_exterior_ring(parts[is_area])
        corners, part = shapely.get_coordinates(parts, return_index=True)
        sides = np.flatnonzero(part[1:] == part[:-1])
        lengths = distances(corners[sides], corners[sides + 1]) / (1 + is_area[part[sides]])
        return a, b, np.bincount(pair[part[sides]], lengths, len(a)).astype(np.float64)
