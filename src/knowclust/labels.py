"""Between the labels that users give and get, and those of the rows that are clustered."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from knowclust.compiler.bound import Rule
from knowclust.compiler.bound.objective import Previous
from knowclust.compiler.program import Program
from knowclust.compiler.settings.previous import as_previous
from knowclust.compiler.tables.alignment import in_row_order, index_of
from knowclust.compiler.tables.columns import Column
from knowclust.compiler.tables.conversion import as_column
from knowclust.compiler.tables.keys import Keys
from knowclust.compiler.tables.labels import EarlierLabels, match_ids, match_labels
from knowclust.compiler.tables.table import Table
from knowclust.grammar.errors import Error
from knowclust.support.arrays import Bools, Ints, distinct

UNCLUSTERED = -1


def in_order_of_first_row(labels: Ints) -> Ints:
    """UNCLUSTERED stays."""
    first = np.full(int(labels.max()) + 2, len(labels))
    for prefix in (labels[: 64 * len(first)], labels):  # A short one nearly always holds every cluster.
        np.minimum.at(first, prefix, np.arange(len(prefix)))
        if first[:-1].max() < len(labels):
            break
    return np.r_[np.argsort(np.argsort(first[:-1])), UNCLUSTERED][labels]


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


def _matched(table: Table, given: Any, allows_changes: bool) -> EarlierLabels:
    """Where the table may have changed, labels may also be a file, a dict by id, or a Series with the ids as its index."""
    whole, index = table.given, index_of(given)
    if allows_changes and isinstance(given, str | PathLike):
        return match_labels(Path(given), whole)
    is_by_id = index is not None and whole.id_column is not None and index.name == whole.id_column.name
    if allows_changes and (is_by_id or isinstance(given, Mapping)):
        ids, cells = (index, given) if is_by_id else (given, list(given.values()))
        return match_ids(label_column(cells, "labels"), list(map(str, ids)), whole, lambda at: "the labels")
    cells = label_column(in_row_order(table, given, "the labels"), "labels", whole.n)
    return EarlierLabels(cells, np.arange(whole.n))


def given_selection(program: Program, given: Any, allows_changes: bool = False) -> Previous:
    """Labels for a program with a source or optional rows, where -1 is a row that is left out.

    Clusters of a source go by name. An array of integers that numbers them all from 0, as `labels` does, goes by place.
    """
    table, source = program.table, program.source
    if source is not None and isinstance(given, np.ndarray) and given.dtype.kind in "iu":
        used = distinct(given[given >= 0])
        if np.array_equal(used, np.arange(len(source))):
            given = named(given, source.table.row_names())
        elif np.array_equal(used, np.arange(len(used))) or (source.find(list(map(str, used))) < 0).any():
            raise Error(
                "these numbers do not say which clusters are in use",
                help="give names, as `result.named_labels` has",
            )
    earlier = _matched(table, given, allows_changes)
    earlier = replace(earlier, line=table.kept(earlier.line))
    if not allows_changes and (is_new := np.r_[earlier.cells.empty, True][earlier.line]).any():
        raise Error(
            f"there is no label for {table.place(int(is_new.argmax()))}", help="write -1 if it is left out"
        )
    selection = as_previous(earlier, source)
    if source is not None and not allows_changes and (gone := selection.names[len(source) :]):
        raise Error(f"no cluster is called `{gone[0]}`", help=source.hint(gone[0]))
    return selection


def named(labels: Ints, names: Sequence[str]) -> np.ndarray:
    return np.array([*names, str(UNCLUSTERED)], object)[labels]


@dataclass(frozen=True, eq=False)
class GivenLabels:
    """Another tool's labels, as 0 to k - 1. A row that it left unclustered is a cluster of its own."""

    labels: Ints
    numbers: Ints  # For each of the k, the number that it was given under.
    # For each of those numbers, where the clusters came with names. They are numbered in the order of those.
    names: list[str] | None = None
    first_singleton: int | None = None  # The number made up for the first unclustered row.
    retired: int = 0  # How many labels were for rows that the table does not have.

    @classmethod
    def of(cls, table: Table, given: Any, allows_changes: bool = False) -> "GivenLabels":
        """With `allows_changes`, a row that has no label is new and gets -1, and labels for unknown ids are ignored."""
        earlier = _matched(table, given, allows_changes)
        if not table.given.n:
            raise Error("there are no rows yet")
        column, line = earlier.cells, table.kept(earlier.line)
        is_new = np.r_[column.empty, True][line]
        if is_new.all() or (is_new.any() and not allows_changes):
            raise Error(f"there is no label for {table.place(int(is_new.argmax()))}")
        column, labels = column.take(line[~is_new]), np.full(table.n, -1)
        numbers = column.numbers if isinstance(column.numbers, np.ndarray) else np.array([np.nan])
        is_whole = ((numbers % 1 == 0) & (numbers >= -1) & (numbers < 2**53)).all()
        values = numbers.astype(np.int64) if is_whole else Keys(column).codes
        names = None if is_whole else column.texts(np.unique(values, return_index=True)[1])
        alone = values == UNCLUSTERED
        values[alone] = values.max() + 1 + np.arange(alone.sum())
        singleton = int(values[alone][0]) if alone.any() else None
        if values.max() < len(values) and np.bincount(values).all():
            used, labels[~is_new] = np.arange(values.max() + 1), values
        else:
            used, labels[~is_new] = np.unique(values, return_inverse=True)
        return cls(labels, used, names, singleton, len(earlier.retired))

    @property
    def unclustered(self) -> Bools | None:
        return None if self.first_singleton is None else self.numbers[self.labels] >= self.first_singleton

    @property
    def cluster_names(self) -> list[str]:
        """What each of the k was called."""
        return [self.names[number] if self.names else str(number) for number in self.numbers.tolist()]

    def reordered(self, place: Ints) -> "GivenLabels":
        """With each of the k in another place."""
        return replace(self, labels=np.r_[place, -1][self.labels], numbers=self.numbers[np.argsort(place)])

    def first_gap(self, rules: Iterable[Rule]) -> int | None:
        """Where rules speak of clusters by number: the lowest number that should be in use and is not."""
        if not (numbered := numbered_clusters(rules)):
            return None
        if self.names:
            return 0
        if len(gaps := np.flatnonzero(self.numbers != np.arange(len(self.numbers)))):
            return int(gaps[0])
        singleton = self.first_singleton
        return singleton if singleton is not None and singleton < numbered else None

    def renumbered(self, labels: Ints) -> Ints:
        """Labels that came from these, under the given numbers. New clusters take the lowest free ones."""
        spare = np.setdiff1d(np.arange(int(labels.max()) + 1 + len(self.numbers)), self.numbers)
        return np.r_[self.numbers, spare][labels]
