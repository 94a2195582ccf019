"""Tables with shapes, from GeoJSON, shapefiles and GeoPackages (through pyogrio) and from GeoParquet."""

import importlib.util
import io
import json
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from knowclust.compiler.tables.conversion import table_of_columns
from knowclust.compiler.tables.shapes import GEOMETRY, ShapeColumn, geo_module
from knowclust.compiler.tables.table import Table
from knowclust.grammar.errors import Error

# GDAL goes by a file's content, and some of its formats point at other files and hosts. So that is checked first.
_OPENINGS = {".geojson": b"{", ".json": b"{", ".gpkg": b"SQLite format 3", ".shp": b"\0\0\x27\x0a"}
_SNIFFED_BYTES = 1000


def is_geographic(content: bytes, suffix: str) -> bool:
    return suffix in _OPENINGS and (suffix != ".json" or b'"FeatureCollection"' in content[:_SNIFFED_BYTES])


def read_shapes(content: bytes, path: Path, suffix: str, layer: str | None) -> Table:
    pyogrio = geo_module("pyogrio")
    if not content[:_SNIFFED_BYTES].removeprefix(b"\xef\xbb\xbf").lstrip().startswith(_OPENINGS[suffix]):
        raise Error(f"{path} is not a {suffix} file")
    source = str(path.resolve()) if suffix == ".shp" else content  # A shapefile has others beside it.
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # A broken shape is reported with its row, where it is used.
            layers = [name for name, _ in pyogrio.list_layers(source)] if suffix == ".gpkg" else []
            if layers and (layer not in layers if layer is not None else layers[1:]):
                help = f'name one of {", ".join(layers[:12])}, as in: sheet "{layers[0]}"'
                raise Error(
                    f"{path} has " + (f"no layer `{layer}`" if layer else "several layers"), help=help
                )
            meta, _, wkb, fields = pyogrio.raw.read(source, layer=layer)
    except (RuntimeError, UnicodeError) as error:
        reason = str(error).partition("\n")[0][:200]
        raise Error(
            f"cannot read {path} as shapes" + (f": {reason}" if "/vsimem/" not in reason else "")
        ) from None
    names, columns = list(meta["fields"]), list(map(_typed, fields, meta["dtypes"]))
    if wkb is not None:
        names, columns = [*names, GEOMETRY], [*columns, ShapeColumn.of_wkb(GEOMETRY, wkb, meta["crs"])]
    return replace(table_of_columns(names, columns), label=path.name)


def _typed(cells: np.ndarray, dtype: str) -> Any:
    """Whole numbers and truth values come as floats where some are missing, and dates as times."""
    if cells.dtype.kind == "f" and dtype.startswith(("int", "bool")):
        return np.ma.masked_array(np.nan_to_num(cells).astype(dtype), np.isnan(cells))
    return pl.Series(cells) if cells.dtype == "datetime64[D]" else cells


def with_parquet_shapes(content: bytes, frame: pl.DataFrame) -> list[Any]:
    """The frame's columns, with GeoParquet's primary one as shapes if the `geo` extra is there."""
    columns: list[Any] = frame.get_columns()
    try:
        about = json.loads(pl.read_parquet_metadata(io.BytesIO(content))["geo"])
        name = about["primary_column"]
        crs = about["columns"][name].get("crs", "OGC:CRS84")
    except (KeyError, TypeError, ValueError, AttributeError):
        return columns
    if name in frame.columns and frame[name].dtype != pl.String and importlib.util.find_spec("shapely"):
        wkb = np.array([*frame[name].to_list(), None], np.object_)[:-1]
        if all(isinstance(one, bytes | None) for one in wkb):
            columns[frame.columns.index(name)] = ShapeColumn.of_wkb(name, wkb, crs)
    return columns
