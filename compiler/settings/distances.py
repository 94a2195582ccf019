"""The `distances` line: a table of pairs or a matrix, between rows and perhaps the centres of a file."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from knowclust.compiler.bind.pair_tables import check_pair_count, rows_named
from knowclust.compiler.bind.scope import Context
from knowclust.compiler.model.site_metric import Matrix, SiteMetric, SparseDistances
from knowclust.compiler.tables.columns import Column
from knowclust.compiler.tables.table import UNKNOWN, Table
from knowclust.grammar.errors import Error
from knowclust.support.arrays import Floats, Ints

PAIR_COLUMNS = ("a", "b", "distance")
_FORMS = "give the columns a, b and distance, or a matrix with ids in its header and first column"
_MISSING = "fill it in; a pair that is infinitely far apart is left out of a list, and is `inf` in a matrix"


@dataclass(frozen=True, eq=False)
class GivenDistances:
    """As they are listed, between *places*: the rows of the data as it was given, and then any centres that are no rows."""

    starts: Ints  # For a matrix, the place of each line; otherwise where each pair starts.
    ends: Ints  # Likewise of each column, or where each pair ends.
    lengths: Floats  # In a matrix, NaN where the other direction stands for this one.
    places: int
    of_centre: Ints  # The place of each centre of a file.

    def between(self, these: Ints, those: Ints, takes_larger: bool) -> SiteMetric:
        """Where both directions are listed, the one from `these` counts, or else the larger."""
        if self.lengths.ndim == 2:
            there, back = self._cells(these, those), self._cells(those, these).T
            cells = np.fmax(there, back) if takes_larger else np.where(np.isnan(there), back, there)
            unlisted = np.where(these[:, None] == those, 0.0, np.inf)
            return Matrix(np.where(np.isnan(cells), unlisted, cells))
        rows, sites, same = self._numbers(these), self._numbers(those), np.intersect1d(these, those)
        a, b = rows[np.r_[self.starts, self.ends, same]], sites[np.r_[self.ends, self.starts, same]]
        lengths, kept = (
            np.r_[self.lengths, self.lengths, np.zeros(len(same))],
            np.flatnonzero((a >= 0) & (b >= 0)),
        )
        kept = kept[np.argsort(-lengths[kept], kind="stable")] if takes_larger else kept
        kept = kept[np.unique(a[kept] * len(those) + b[kept], return_index=True)[1]]
        return SparseDistances.of((len(these), len(those)), a[kept], b[kept], lengths[kept])

    def _numbers(self, places: Ints) -> Ints:
        number = np.full(self.places, -1)
        number[places] = np.arange(len(places))
        return number

    def _cells(self, these: Ints, those: Ints) -> Floats:
        lines, columns = self._numbers(self.starts)[these], self._numbers(self.ends)[those]
        cells = self.lengths[np.ix_(lines, columns)]
        cells[lines < 0], cells[:, columns < 0] = np.nan, np.nan
        return cells


def mention_rows(listed: Table, centres: Table | None, context: Context) -> None:
    """For a program with no data, whose rows are the ids that it names."""
    assert context.mentioned is not None
    if listed.matrix is not None:
        context.mentioned.update(dict.fromkeys(map(str, range(listed.n))))
        return
    for name in ("a", "b") if _is_list(listed) else listed.names[:1]:
        ids = (text for text in listed.unchecked_column(name).texts() if text)
        is_row = centres is None or name != "b"
        context.mentioned.update(
            (text, None) for text in dict.fromkeys(ids) if is_row or not _has(centres, text)
        )


def _has(centres: Table | None, name: str) -> bool:
    return centres is not None and centres.find_rows([name])[0] != UNKNOWN


def read_distances(listed: Table, centres: Table | None, context: Context) -> GivenDistances:
    """`centres` is the file of the `clusters` line, if it has one."""
    reader = _Reader(listed, context.table.given, centres)
    is_dense = isinstance(listed.matrix, np.ndarray) or (listed.matrix is None and not _is_list(listed))
    count = (
        listed.n * (len(listed.names) - (listed.matrix is None))
        if is_dense
        else getattr(listed.matrix, "nnz", listed.n)
    )
    check_pair_count(count, "distances", "list only the pairs that are near, or each row with each centre")
    if listed.matrix is not None:
        return reader.array(listed.matrix)
    if context.misleading_ids:
        context.refuse_ids_as_positions(listed.column("a").texts() if _is_list(listed) else listed.names[1:])
    return reader.pairs() if _is_list(listed) else reader.matrix()


def _is_list(listed: Table) -> bool:
    """A matrix of rows that are called a and b has those columns too, after its first."""
    has_ends = all(map(listed.has_column, "ab"))
    return has_ends and (listed.has_column("distance") or listed.names[0].lower() in ("a", "b"))


class _Reader:
    def __init__(self, listed: Table, rows: Table, centres: Table | None) -> None:
        self.listed, self.rows, self.centres = listed, rows, centres
        self.count = 0 if centres is None else centres.n

    def pairs(self) -> GivenDistances:
        listed = self.listed
        (a, a_centre), (b, b_centre) = (self._named(listed.column(side)) for side in "ab")
        lengths = listed.numbers(listed.column("distance"))
        self._check(lengths, listed.line)
        of_centre = self._centre_places(bool(((a == b) & (b_centre >= 0) & (a >= 0) & (lengths > 0)).any()))
        starts, ends = (
            np.where(a >= 0, a, of_centre[a_centre]),
            np.where(b_centre >= 0, of_centre[b_centre], b),
        )
        return self._without_repeats(
            GivenDistances(starts, ends, lengths, self.rows.n + self.count, of_centre[:-1]), listed.line
        )

    def matrix(self) -> GivenDistances:
        listed, header = self.listed, list(self.listed.names[1:])
        first = listed.unchecked_column(listed.names[0])
        b = self.rows.find_rows(header)
        b_centre = np.full(len(header), UNKNOWN) if self.centres is None else self.centres.find_rows(header)
        if not header or (is_unknown := (b < 0) & (b_centre < 0)).all():
            raise Error(f"{listed.label} holds no distances that can be read", help=_FORMS)
        if is_unknown.any():
            raise self.rows.unknown_row(
                header[int(is_unknown.argmax())], None, f", named in the header of {listed.label}"
            )
        a, a_centre = self._named(first)
        cells = np.column_stack([listed.numbers(listed.column(name)) for name in header])
        is_other = ((a[:, None] == b) & (a >= 0)[:, None] & (b_centre >= 0) & (cells > 0)).any()
        of_centre = self._centre_places(bool(is_other))
        starts, ends = (
            np.where(a >= 0, a, of_centre[a_centre]),
            np.where(b_centre >= 0, of_centre[b_centre], b),
        )
        if (repeat := first.first_repeat()) is not None:
            raise Error(f"`{first.texts(np.array(repeat))[0]}` has two lines: {listed.line(max(repeat))}")
        is_to_centres = self.count and np.array_equal(np.sort(ends), np.sort(of_centre[:-1]))
        is_from_centres = self.count and np.array_equal(np.sort(starts), np.sort(of_centre[:-1]))
        if not (is_to_centres or is_from_centres):
            for at in np.flatnonzero(~np.isin(starts, ends))[:1].tolist():
                name = first.texts(np.array([at]))[0]
                raise Error(
                    f"the matrix is not square: `{name}` has no column, at {listed.line(at)}", help=_FORMS
                )
            for at in np.flatnonzero(~np.isin(ends, starts))[:1].tolist():
                message = (
                    f"the matrix is not square: `{header[at]}`, in the header of {listed.label}, has no line"
                )
                raise Error(message, help=_FORMS)
        given = GivenDistances(starts, ends, cells, self.rows.n + self.count, of_centre[:-1])
        return self._checked(given, lambda line, column: f"{listed.line(line)}, column `{header[column]}`")

    def array(self, matrix: Any) -> GivenDistances:
        """By position: rows by rows, or rows by centres. A sparse one lists its stored entries."""
        n, shape = self.rows.n, matrix.shape
        if shape != (n, self.count or n):
            other = f"{self.count:,} centres" if self.count else "the same"
            help = (
                f"give a matrix of the {n:,} rows by {other}, or a table with the columns a, b and distance"
            )
            raise Error(f"the matrix of distances is {shape[0]:,} by {shape[1]:,}", help=help)
        of_centre, first = n + np.arange(self.count), n * bool(self.count)
        if isinstance(matrix, np.ndarray):
            given = GivenDistances(
                np.arange(n),
                first + np.arange(shape[1]),
                matrix.astype(np.float64),
                n + self.count,
                of_centre,
            )
            return self._checked(given, "row {}, column {} of the matrix".format)
        entries = matrix.tocoo()
        a, b, lengths = (
            entries.row.astype(np.int64),
            entries.col.astype(np.int64),
            entries.data.astype(np.float64),
        )

        def place(at: int) -> str:
            return f"row {a[at]}, column {b[at]} of the matrix"

        self._check(lengths, place)
        return self._without_repeats(GivenDistances(a, first + b, lengths, n + self.count, of_centre), place)

    def _named(self, column: Column) -> tuple[Ints, Ints]:
        """For each cell, the row and the centre of that name. One of the two may be UNKNOWN."""
        if column.empty.any():
            raise Error(f"an id is missing at {self.listed.line(int(column.empty.argmax()))}")
        rows = rows_named(column, self.rows)
        centres = np.full(len(rows), UNKNOWN) if self.centres is None else rows_named(column, self.centres)
        if (is_unknown := (rows < 0) & (centres < 0)).any():
            at = int(is_unknown.argmax())
            raise self.rows.unknown_row(
                column.texts(np.array([at]))[0], None, f", named in {self.listed.line(at)}"
            )
        return rows, centres

    def _centre_places(self, has_other_ids: bool) -> Ints:
        """With one more entry, for UNKNOWN. A centre with a row's id is at that row, unless some such pair is listed as apart."""
        places = self.rows.n + np.arange(self.count + 1)
        if self.centres is not None and self.centres.has_ids and self.rows.has_ids and not has_other_ids:
            same = self.rows.find_rows(self.centres.row_names())
            places[:-1] = np.where(same >= 0, same, places[:-1])
        return places

    @staticmethod
    def _check(lengths: Floats, place: Any) -> None:
        if (is_missing := np.isnan(lengths)).any():
            raise Error(f"a distance is missing: {place(int(is_missing.argmax()))}", help=_MISSING)
        if (is_wrong := (lengths < 0) | ((lengths > 1e100) & (lengths < np.inf))).any():
            at = int(is_wrong.argmax())
            raise Error(f"a distance is {'negative' if lengths[at] < 0 else 'over 1e100'}: {place(at)}")

    def _checked(self, given: GivenDistances, place: Any) -> GivenDistances:
        """Of a matrix, in which a cell may be empty on the diagonal, or where the other direction is filled."""
        cells, width = given.lengths, given.lengths.shape[1]
        if np.isnan(cells).any():
            cells = np.where(np.isnan(cells), given._cells(given.ends, given.starts).T, cells)
            cells[np.isnan(cells) & (given.starts[:, None] == given.ends)] = 0.0
            self._check(
                np.fmax(given.lengths, 0.0 * cells.clip(0, 1)).ravel(), lambda at: place(*divmod(at, width))
            )
        own = np.nan_to_num(given.lengths, nan=0.0, posinf=np.inf, neginf=-np.inf)
        self._check(own.ravel(), lambda at: place(*divmod(at, width)))
        return given

    @staticmethod
    def _without_repeats(given: GivenDistances, place: Any) -> GivenDistances:
        keys = given.starts * given.places + given.ends
        order = np.argsort(keys, kind="stable")
        lengths = given.lengths[order]
        if (differs := (np.diff(keys[order]) == 0) & (lengths[1:] != lengths[:-1])).any():
            first, second = order[int(differs.argmax()) :][:2].tolist()
            raise Error(
                f"a pair has two distances: {place(first)}, and {place(second)}", help="keep one of them"
            )
        return given
