"""Matches a pandas Series of labels or weights to a table's rows by its index. Anything else goes by position."""

from typing import Any

import numpy as np

from knowclust.compiler.tables.table import Table
from knowclust.grammar.errors import Error

_BY_POSITION = "`.to_numpy()` goes by position"


def index_of(values: Any) -> Any:
    """The index of a pandas Series or frame, and None for anything else."""
    return values.index if hasattr(values, "iloc") and hasattr(values.index, "get_indexer") else None


def counts_rows(index: Any) -> bool:
    """Whether this is the index that pandas gives when it is told none, or several of those after `concat`."""
    if index.name is not None or index.dtype.kind not in "iu":
        return False
    numbers = index.to_numpy()
    return bool(((numbers == 0) | (np.diff(numbers, prepend=-1) == 1)).all())


def by_index(index: Any, values: Any, what: str) -> Any:
    """The values in the order of a frame's index, where there are two indexes to match."""
    own = index_of(values)
    if index is None or own is None or own.equals(index):
        return values
    is_comparable = own.is_unique and own.nlevels == index.nlevels
    places = own.get_indexer(index) if is_comparable else np.full(len(index), -1)
    if (places >= 0).all():
        return values.iloc[places]
    if counts_rows(own) and len(own) == len(index):
        return values
    fault = f"lacks `{index[int(places.argmin())]}`" if own.is_unique else "repeats itself"
    raise Error(f"the index of {what} {fault}, so it cannot be matched to the rows", help=_BY_POSITION)


def in_row_order(table: Table, values: Any, what: str) -> Any:
    """A Series' index may be that of the table's frame, or hold the rows' ids, or else their positions."""
    table, own = table.given, index_of(values)
    if own is None:
        return values
    is_ids = table.id_column is not None and own.name == table.id_column.name
    if table.index is not None and not is_ids and table.index.isin(own).all():
        return by_index(table.index, values, what)
    if counts_rows(own) or len(own) != table.n:
        return values
    if table.has_ids and (order := _inverse(table.find_rows(map(str, own)))) is not None:
        return values.iloc[order]
    if table.index is not None and not is_ids:
        return by_index(table.index, values, what)
    if own.dtype.kind in "iu" and not is_ids and (order := _inverse(own.to_numpy())) is not None:
        if table.matrix is not None and not own.is_monotonic_increasing:
            # The array may have come from the same shuffled frame.
            message = f"the index of {what} is shuffled, and the data is an array with no index to match"
            raise Error(message, help=f"`.sort_index()` goes by the index, and {_BY_POSITION}")
        return values.iloc[order]
    if table.has_ids:
        raise Error(f"the index of {what} does not hold each row's id once", help=_BY_POSITION)
    return values


def _inverse(rows: Any) -> Any:
    """The inverse of a permutation, or None if this is not one."""
    order = np.argsort(rows)
    return order if np.array_equal(rows[order], np.arange(len(rows))) else None
