"""Between the labels that users give and get, and those of the rows that are clustered."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from typing import Any

import numpy as np

from knowclust.compiler.bound import Rule
from knowclust.compiler.tables.alignment import in_row_order
from knowclust.compiler.tables.columns import Column
from knowclust.compiler.tables.conversion import as_column
from knowclust.compiler.tables.keys import Keys
from knowclust.compiler.tables.table import Table
from knowclust.grammar.errors import Error
from knowclust.support.arrays import Bools, Ints

UNCLUSTERED = -1


def in_order_of_first_row(labels: Ints) -> Ints:
    first = np.full(int(labels.max()) + 1, len(labels))
    for prefix in (labels[: 64 * len(first)], labels):  # A short one nearly always holds every cluster.
        np.minimum.at(first, prefix, np.arange(len(prefix)))
        if first.max() < len(labels):
            break
    return np.argsort(np.argsort(first))[labels]


def label_column(values: Any, what: str, n: int | None = None) -> Column:
    """Labels from the user, one for each of `n` rows. `what` names them in messages."""
    # A list has no shape, but its first entry shows whether it is nested.
    is_list = isinstance(values, list | tuple)
    dimensions = np.array(values[:1], object).ndim if is_list else len(getattr(values, "shape", [0]))
    if isinstance(values, str | Mapping | Set) or not hasattr(values, "__len__") or dimensions != 1:
        help = "give one column of it" if dimensions == 2 else None
        raise Error(f"the {what} must be a list or an array, with one for each row", help=help)
    if n is not None and len(values) != n:
        raise Error(f"there are {len(values):,} {what} for {n:,} rows")
    return as_column(what, values)


def numbered_clusters(rules: Iterable[Rule]) -> int:
    """One more than the highest cluster number that these rules speak of, or 0 if they speak of none."""
    return max((int(r.cluster_numbers.max()) + 1 for r in rules if r.cluster_numbers is not None), default=0)


def for_whole_table(table: Table, labels: Ints) -> Ints:
    """With UNCLUSTERED for the rows that were dropped."""
    if table.whole is None:
        return labels
    every = np.full(table.whole.n, UNCLUSTERED)
    every[table.positions] = labels
    return every


@dataclass(frozen=True, eq=False)
class GivenLabels:
    """Another tool's labels, as 0 to k - 1. A row that it left unclustered is a cluster of its own."""

    labels: Ints
    numbers: Ints  # For each of the k, the number that it was given under.
    are_names: bool = False  # The clusters came with names, and are numbered in the order of those.
    first_singleton: int | None = None  # The number made up for the first unclustered row.

    @classmethod
    def of(cls, table: Table, given: Any) -> "GivenLabels":
        column = table.kept(label_column(in_row_order(table, given, "the labels"), "labels", table.given.n))
        if not table.given.n:
            raise Error("there are no rows yet")
        if column.empty.any():
            raise Error(f"there is no label for {table.place(int(column.empty.argmax()))}")
        numbers = column.numbers if isinstance(column.numbers, np.ndarray) else np.array([np.nan])
        is_whole = ((numbers % 1 == 0) & (numbers >= -1) & (numbers < 2**53)).all()
        values = numbers.astype(np.int64) if is_whole else Keys(column).codes
        alone = values == UNCLUSTERED
        values[alone] = values.max() + 1 + np.arange(alone.sum())
        singleton = int(values[alone][0]) if alone.any() else None
        if values.max() < len(values) and np.bincount(values).all():
            return cls(values, np.arange(values.max() + 1), not is_whole, singleton)
        used, labels = np.unique(values, return_inverse=True)
        return cls(labels, used, first_singleton=singleton)

    @property
    def unclustered(self) -> Bools | None:
        return None if self.first_singleton is None else self.numbers[self.labels] >= self.first_singleton

    def first_gap(self, rules: Iterable[Rule]) -> int | None:
        """Where rules speak of clusters by number: the lowest number that should be in use and is not."""
        if not (numbered := numbered_clusters(rules)):
            return None
        if self.are_names:
            return 0
        if len(gaps := np.flatnonzero(self.numbers != np.arange(len(self.numbers)))):
            return int(gaps[0])
        singleton = self.first_singleton
        return singleton if singleton is not None and singleton < numbered else None

    def renumbered(self, labels: Ints) -> Ints:
        """Labels that came from these, under the given numbers. New clusters take the lowest free ones."""
        spare = np.setdiff1d(np.arange(int(labels.max()) + 1 + len(self.numbers)), self.numbers)
        return np.r_[self.numbers, spare][labels]
