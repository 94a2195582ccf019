"""A result's tables as frames of the library that the data came from, or else of polars."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from knowclust.compiler.tables.conversion import ColumnLoader
from knowclust.compiler.tables.table import Table
from knowclust.grammar.errors import Error
from knowclust.outcome import Outcome
from knowclust.outputs.label_files import cluster_cells, id_heading
from knowclust.support.forks import need_polars

_LIBRARIES = ("pandas", "polars", "pyarrow")


def as_frame(columns: Mapping[str, Any], table: Table, library: str | None = None, index: Any = None) -> Any:
    """A column is a list, an array or a polars Series."""
    library = library or table.given.library or "polars"
    if library not in _LIBRARIES:
        raise Error(f"there are no frames of `{library}`", help=f"choose from {', '.join(_LIBRARIES)}")
    need_polars()
    if library == "pandas":
        import pandas as pd

        plain = {name: c.to_numpy() if isinstance(c, pl.Series) else c for name, c in columns.items()}
        return pd.DataFrame(plain, index=index)
    frame = pl.DataFrame(dict(columns), nan_to_null=True, strict=False)
    return frame if library == "polars" else frame.to_arrow()


def labels_frame(result: Outcome, library: str | None) -> Any:
    """The ids and `cluster`. A pandas index is kept, and stands for the ids unless they are a column."""
    if result.labels is None:
        raise Error(f"there are no labels: the status is `{result.status}`")
    table = result.program.table.given
    column, index = table.id_column, table.index if library in (None, "pandas") else None
    ids: Any = None
    if index is None:
        ids = column.stored if column else table.row_names() if table.has_ids else np.arange(table.n)
    elif column is not None and table.has_column(column.name) and isinstance(table.load, ColumnLoader):
        ids = table.load.columns[table.headers.find(column.name)].array  # In its own type.
    columns = {} if ids is None else {id_heading(table): ids}
    return as_frame(columns | {"cluster": cluster_cells(result.labels, result.names)}, table, library, index)
