"""Writes a table with its shapes: as GeoJSON, a GeoPackage or a shapefile through pyogrio, or as GeoParquet."""

import io
import json
import tempfile
import warnings
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from knowclust.compiler.tables.shapes import ShapeColumn, geo_module
from knowclust.grammar.errors import Error
from knowclust.outputs.atomic import atomic

DRIVERS = {".geojson": "GeoJSON", ".gpkg": "GPKG", ".shp": "ESRI Shapefile"}
_SHAPEFILE_NAME_BYTES, _SHAPEFILE_CELL_BYTES = 10, 254


def shapefile_refusal(name: str, cells: pl.Series) -> str | None:
    if len(name.encode()) > _SHAPEFILE_NAME_BYTES:
        return f"a shapefile would cut the name `{name}` short"
    if cells.dtype == pl.String and (cells.str.len_bytes() > _SHAPEFILE_CELL_BYTES).any():
        return f"a shapefile would cut some cells of `{name}` short"
    return None


def geoparquet(columns: Mapping[str, Any], shapes: ShapeColumn) -> bytes:
    name, system, content = shapes.name, shapes.reference_system, io.BytesIO()
    column = {"encoding": "WKB", "geometry_types": [], "crs": system and system.to_json_dict()}
    about = {"version": "1.0.0", "primary_column": name, "columns": {name: column}}
    wkb = pl.Series(geo_module("shapely").to_wkb(shapes.shapes).tolist(), dtype=pl.Binary)
    pl.DataFrame({**columns, name: wkb}).write_parquet(content, metadata={"geo": json.dumps(about)})
    return content.getvalue()


def write_layer(path: Path, columns: Mapping[str, pl.Series], shapes: ShapeColumn) -> None:
    """A shapefile is several files, and none takes its place until all are written."""
    pyogrio, shapely, suffix = geo_module("pyogrio"), geo_module("shapely"), path.suffix.lower()
    kinds = {shape.geom_type for shape in shapes.shapes[~shapes.empty]}
    kind = max(kinds, key=len) if len({kind.removeprefix("Multi") for kind in kinds}) == 1 else "Unknown"
    taken = {name.lower() for name in columns}
    options = {
        ".geojson": {"SIGNIFICANT_FIGURES": "17"},
        ".gpkg": {"FID": _unused("fid", taken), "GEOMETRY_NAME": _unused("geom", taken)},
    }
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(), ExitStack() as files:
        warnings.simplefilter("ignore")
        try:
            pyogrio.raw.write(
                str(Path(folder) / f"layer{suffix}"),
                shapely.to_wkb(shapes.shapes),
                [_field(cells, suffix) for cells in columns.values()],
                list(columns),
                field_mask=[cells.is_null().to_numpy() for cells in columns.values()],
                layer=None if suffix == ".shp" else path.stem,
                driver=DRIVERS[suffix],
                geometry_type=kind if len(kinds) == 1 or suffix == ".shp" else "Unknown",
                crs=shapes.reference_system and shapes.reference_system.to_wkt(),
                promote_to_multi=False,
                layer_options=options.get(suffix),
            )
        except (RuntimeError, ValueError) as error:
            raise Error(f"cannot write {path}: {error}", help="write .gpkg or .parquet") from None
        for part in Path(folder).iterdir():
            stream = files.enter_context(
                atomic(path if part.suffix == suffix else path.with_suffix(part.suffix))
            )
            stream.write(part.read_bytes())
            stream.flush()


def _unused(name: str, taken: set[str]) -> str:
    while name in taken:
        name += "_"
    return name


def _field(cells: pl.Series, suffix: str) -> np.ndarray:
    """What the format has no type for is written as text."""
    dtype = cells.dtype
    if dtype.is_float() or dtype == pl.Date or (dtype == pl.Datetime(time_zone=None) and suffix != ".shp"):
        return cells.to_numpy()
    if dtype == pl.Boolean or (dtype.is_integer() and dtype not in (pl.UInt64, pl.Int128)):
        return cells.fill_null(strategy="zero").to_numpy()
    return np.array([*cells.cast(pl.String).to_list(), None], np.object_)[:-1]
