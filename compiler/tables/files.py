"""Tables from CSV, TSV, Parquet and xlsx files."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from knowclust.compiler.tables.columns import TextColumn
from knowclust.compiler.tables.frames import as_table
from knowclust.compiler.tables.table import Table
from knowclust.compiler.tables.text import read_bytes, read_text
from knowclust.grammar.errors import Error


def read_table(path: Path, wanted: Collection[str] = ()) -> Table:
    """`wanted` are columns that the header is known to have."""
    suffix = path.suffix.lower()
    try:
        if suffix == ".parquet":
            return replace(as_table(pl.read_parquet(read_bytes(path))), label=path.name)
        if suffix == ".xlsx":
            grid = pl.read_excel(read_bytes(path), has_header=False, infer_schema_length=0)
        else:
            separator = "\t" if suffix == ".tsv" else ","
            grid = pl.read_csv(
                read_text(path).encode(), has_header=False, infer_schema=False, separator=separator
            )
    except pl.exceptions.PolarsError as error:
        raise Error(f"cannot read {path} as a table: {str(error).splitlines()[0]}") from None
    names = [(cell or "").strip() for cell in grid.row(0)]
    body = grid[1:]
    lines = np.arange(body.height) + 2
    return Table(body.height, names, lambda at: TextColumn(names[at], body.to_series(at)), path.name, lines)
