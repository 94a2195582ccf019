"""One column, read as numbers or as values on demand, so that a column no rule uses can never be an error."""

from __future__ import annotations

import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from knowclust.support.arrays import Bools, Floats, Ints, Sets
from knowclust.support.forks import need_polars

if TYPE_CHECKING:
    import polars as pl

_PADDING = " \t\n\r\0\xa0\u2009\u200b\u202f\u3000\ufeff"
_MOST_VALUES_COMPARED = 10_000
_LARGEST_EXACT = 2.0**53


def fold(text: str) -> str:
    """What texts share that differ only in case, padding, or how their accents are encoded."""
    return unicodedata.normalize("NFKC", text).strip().lower()


@dataclass(frozen=True)
class BadCell:
    """Why a column cannot be read as numbers."""

    row: int
    problem: str  # Follows the cell's text, as in "`abc` is not a number".
    help: str | None = None


class Column:
    """Cells that are equal but for letter case and surrounding spaces are one value."""

    name: str

    @property
    def numbers(self) -> Floats | BadCell:
        """NaN stands for an empty cell."""
        raise NotImplementedError

    @property
    def codes(self) -> Ints:
        """For each row, a number from 0 that equal values share; -1 for an empty cell."""
        raise NotImplementedError

    def texts(self, rows: Ints | None = None) -> list[str]:
        """The cells as written, trimmed; an empty one is the empty string."""
        raise NotImplementedError

    def take(self, rows: Ints) -> Column:
        raise NotImplementedError

    def blanked(self, rows: Bools) -> Column:
        """With the cells of these rows empty."""
        import polars as pl

        return TextColumn(self.name, pl.Series(self.texts(), dtype=pl.String).set(pl.Series(rows), None))

    def first_repeat(self) -> tuple[int, int] | None:
        """Two rows with just the same text, if there are any."""
        seen: dict[str, int] = {}
        for row, text in enumerate(self.texts()):
            if seen.setdefault(text, row) != row:
                return seen[text], row
        return None

    @property
    def empty(self) -> Bools:
        return self.codes < 0

    @property
    def is_numeric(self) -> bool:
        return not isinstance(self.numbers, BadCell)

    @cached_property
    def groups(self) -> Sets:
        """The rows of each value."""
        return Sets.grouping(self.codes, int(self.codes.max(initial=-1)) + 1)

    @cached_property
    def examples(self) -> Ints:
        """The first row of each value."""
        return self.groups.members[self.groups.starts[:-1]]

    @cached_property
    def near_twins(self) -> list[str]:
        """Values that differ from another only by a final stop or comma, which is most likely a slip."""
        if len(self.examples) > _MOST_VALUES_COMPARED or self.is_numeric:
            return []
        texts = self.texts(self.examples)
        return [text for text in texts if text[-1] in ".,;" and fold(text[:-1]) in self.code_of]

    @cached_property
    def code_of(self) -> dict[str, int]:
        """From a folded value to its code."""
        return {fold(text): code for code, text in enumerate(self.texts(self.examples))}


def _codes_of(values: NDArray[Any], filled: Bools) -> Ints:
    codes = np.full(len(values), -1)
    codes[filled] = np.unique(values[filled], return_inverse=True)[1]
    return codes


class NumberColumn(Column):
    """Truth values count as 1 and 0, and are written `true` and `false`."""

    def __init__(self, name: str, values: NDArray[Any]) -> None:
        self.name, self.values = name, values

    @cached_property
    def numbers(self) -> Floats | BadCell:
        numbers = np.ascontiguousarray(self.values, np.float64)
        endless = np.isinf(numbers)
        return BadCell(int(endless.argmax()), "is not a finite number") if endless.any() else numbers

    @cached_property
    def codes(self) -> Ints:
        return _codes_of(self.values, ~self.empty)

    @property
    def empty(self) -> Bools:
        return np.isnan(self.values)

    def texts(self, rows: Ints | None = None) -> list[str]:
        values = self.values if rows is None else self.values[rows]
        if values.dtype.kind == "b":
            return ["true" if value else "false" for value in values.tolist()]
        if values.dtype.kind != "f":
            return list(map(str, values.tolist()))
        # A frame holds whole numbers as floats once one is missing, and 17.0 is still the id 17.
        return ["" if np.isnan(value) else str(value).removesuffix(".0") for value in values]

    def take(self, rows: Ints) -> Column:
        return NumberColumn(self.name, self.values[rows])


class TextColumn(Column):
    def __init__(
        self,
        name: str,
        cells: pl.Series,
        mark_of_file: Callable[[], str | None] = lambda: None,
        commas_likely: bool = False,
    ) -> None:
        self.name, self.written = name, cells
        self.mark_of_file, self.commas_likely = mark_of_file, commas_likely

    @property
    def cells(self) -> pl.Series:
        """Trimmed, and null where empty."""
        need_polars()
        return self._cells

    @cached_property
    def _cells(self) -> pl.Series:
        need_polars()
        trimmed = self.written.str.strip_chars(_PADDING)
        return trimmed.set(trimmed == "", None) if (trimmed == "").any() else trimmed

    @cached_property
    def numbers(self) -> Floats | BadCell:
        from knowclust.compiler.tables.numbers import read_numbers

        return read_numbers(self.cells, self.mark_of_file, self.commas_likely)

    @cached_property
    def holds_quantities(self) -> bool:
        """1 and 1.0 are one quantity, but 007 and 7 are two codes, as are ids too long for a float."""
        numbers = self.numbers
        if isinstance(numbers, BadCell):
            return False
        return not (self.cells.str.contains(r"^0\d").any() or (np.abs(numbers) >= _LARGEST_EXACT).any())

    @cached_property
    def codes(self) -> Ints:
        import polars as pl

        if self.holds_quantities and isinstance(self.numbers, np.ndarray):
            return _codes_of(self.numbers, ~np.isnan(self.numbers))
        spellings = self.cells.drop_nulls().unique()
        ranks = spellings.str.normalize("NFKC").str.to_lowercase().rank("dense").cast(pl.Int64) - 1
        return self.cells.replace_strict(spellings, ranks, default=-1, return_dtype=pl.Int64).to_numpy(
            writable=True
        )

    @property
    def empty(self) -> Bools:
        return self._empty

    @cached_property
    def _empty(self) -> Bools:
        return self.cells.is_null().to_numpy()

    def texts(self, rows: Ints | None = None) -> list[str]:
        """With no query, which costs far more than a few cells do, and which a forked child cannot run."""
        cells = self._cells
        if rows is not None and 20 * len(rows) < len(cells):
            return [cells.item(row) or "" for row in rows.tolist()]
        texts = [text or "" for text in cells.to_list()] if cells.null_count() else cells.to_list()
        return texts if rows is None else [texts[row] for row in rows.tolist()]

    def take(self, rows: Ints) -> Column:
        need_polars()
        return TextColumn(self.name, self.written.gather(rows), self.mark_of_file, self.commas_likely)

    def first_repeat(self) -> tuple[int, int] | None:
        return None if self.cells.n_unique() == len(self.cells) else super().first_repeat()
