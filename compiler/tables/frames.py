"""The one way from a path, a frame, a dict or an array to a table. The caller's object is never changed."""

import os
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from knowclust.compiler.tables.conversion import table_of_array, table_of_columns, table_of_matrix
from knowclust.compiler.tables.table import Table
from knowclust.support.forks import need_polars


def as_table(
    data: Any,
    wanted: Collection[str] = (),
    *,
    sheet: str | None = None,
    encoding: str | None = None,
    beside: Table | None = None,
) -> Table:
    """`wanted` are columns that a file's header is known to have. Pairs and labels go `beside` the data."""
    if isinstance(data, Table):
        return data
    if isinstance(data, str | os.PathLike):
        from knowclust.compiler.tables.files import read_table

        need_polars()
        return read_table(Path(data), wanted, sheet, encoding, beside)
    if hasattr(data, "tocsr"):
        return table_of_matrix(data.tocsr())
    if hasattr(data, "__dask_graph__"):
        return as_table(data.compute())
    if hasattr(data, "collect") and hasattr(data, "collect_schema"):
        need_polars()
        return as_table(data.collect())
    if hasattr(data, "iloc") and hasattr(data, "columns"):
        table = table_of_columns(list(data.columns), [data.iloc[:, at] for at in range(data.shape[1])])
        return replace(table, index=data.index, library="pandas")
    if hasattr(data, "__arrow_c_stream__") and hasattr(data, "columns"):
        import polars as pl

        frame = pl.DataFrame(data)
        library = "pyarrow" if type(data).__module__.startswith("pyarrow") else "polars"
        return replace(table_of_columns(frame.columns, frame.get_columns()), library=library)
    if isinstance(data, Mapping):
        return table_of_columns(list(data), list(data.values()))
    return table_of_array(data)
