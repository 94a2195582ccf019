"""One column, kept as it was read. It becomes text, numbers or seconds on demand, so an unused one is never an error."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from knowclust.compiler.tables.cells import PADDING, BadCell, Uncalculated, text_of
from knowclust.compiler.tables.dimensions import DATE, DURATION, NUMBER, Dimension, seconds_of
from knowclust.grammar.quoting import column_word
from knowclust.support.arrays import Bools, Floats, Ints
from knowclust.support.forks import need_polars

if TYPE_CHECKING:
    import polars as pl

    from knowclust.compiler.tables.numbers import Notation

_SHEET_ERRORS = r"^#(REF!|DIV/0!|NAME\?|VALUE!|N/A|NUM!|NULL!|SPILL!|CALC!|GETTING_DATA)$"
_NOT_SINGLE = "is neither a number nor text, and a column must have one cell in each row"


class Column:
    name: str

    @property
    def stored(self) -> Any:
        """The cells in their own type, to be written back: a polars Series, or a list if their types differ."""
        raise NotImplementedError

    @property
    def cells(self) -> pl.Series:
        """As text: trimmed, and null where empty."""
        raise NotImplementedError

    @property
    def empty(self) -> Bools:
        raise NotImplementedError

    @property
    def numbers(self) -> Floats | BadCell:
        """NaN stands for an empty cell."""
        raise NotImplementedError

    @property
    def whole(self) -> pl.Series:
        """The text, or the telling cells, of the column that these rows are a part of."""
        return self.cells

    @property
    def dimension(self) -> Dimension:
        """What its first filled cell is. Text counts as a number that cannot be read."""
        return NUMBER

    def measures(self, dimension: Dimension) -> Floats | BadCell:
        """Its numbers, or its dates or lengths of time in seconds."""
        return self.numbers if dimension is NUMBER else self._dates if dimension is DATE else self._durations

    @cached_property
    def _dates(self) -> Floats | BadCell:
        from knowclust.compiler.tables.dates import read_dates

        return read_dates(self.cells, self.whole)

    @cached_property
    def _durations(self) -> Floats | BadCell:
        from knowclust.compiler.tables.dates import read_durations

        return read_durations(self.cells)

    @property
    def flaw(self) -> BadCell | None:
        """A cell that has no value, and yet is not empty."""
        return None

    def texts(self, rows: Ints | None = None) -> list[str]:
        """The cells as written, trimmed; an empty one is the empty string."""
        raise NotImplementedError

    def take(self, rows: Ints) -> Column:
        raise NotImplementedError

    def blanked(self, rows: Bools) -> Column:
        """With the cells of these rows empty. No word, such as `NA` among numbers, is empty any more."""
        raise NotImplementedError

    def first_repeat(self) -> tuple[int, int] | None:
        """Two rows with just the same text, if there are any."""
        seen: dict[str, int] = {}
        for row, text in enumerate(self.texts()):
            if seen.setdefault(text, row) != row:
                return seen[text], row
        return None

    @property
    def is_numeric(self) -> bool:
        return not isinstance(self.numbers, BadCell)


@dataclass(frozen=True, eq=False)
class NumberColumn(Column):
    """Integers, floats or truth values, which count as 1 and 0 and are written `true` and `false`."""

    name: str
    values: NDArray[Any]
    gaps: Bools | None = None  # Empty cells, whatever `values` has there. A NaN is empty too.

    @property
    def stored(self) -> pl.Series:
        import polars as pl

        need_polars()
        series = pl.Series(self.name, self.values)
        return series if self.gaps is None else series.set(pl.Series(self.gaps), None)

    @cached_property
    def cells(self) -> pl.Series:
        return self.stored.cast(str).str.strip_suffix(".0").replace("NaN", None)

    @property
    def empty(self) -> Bools:
        return np.isnan(self.values) if self.gaps is None else self.gaps | np.isnan(self.values)

    @cached_property
    def numbers(self) -> Floats | BadCell:
        values = self.values
        # A narrow float means the decimal that it prints as: 0.7, and not 0.699999988.
        if values.dtype == np.float32:
            values = self.stored.cast(str).cast(float).to_numpy(writable=True)
        elif values.dtype == np.float16:
            values = values.astype(str)
        numbers = np.ascontiguousarray(values, np.float64)
        if self.gaps is not None:
            numbers = np.where(self.gaps, np.nan, numbers)
        endless = np.isinf(numbers)
        return BadCell(int(endless.argmax()), "is not a finite number") if endless.any() else numbers

    def texts(self, rows: Ints | None = None) -> list[str]:
        column = self if rows is None else self.take(rows)
        values = column.values
        is_integer = values.dtype.kind in "iu"
        texts = list(map(str, values.tolist())) if is_integer else [text_of(v) or "" for v in values]
        for row in np.flatnonzero(column.empty):
            texts[row] = ""
        return texts

    def take(self, rows: Ints) -> NumberColumn:
        return NumberColumn(self.name, self.values[rows], None if self.gaps is None else self.gaps[rows])

    def blanked(self, rows: Bools) -> Column:
        return replace(self, gaps=rows | self.empty)


class TextColumn(Column):
    """Text, or another type that is read by its text: dates, decimals, categories, very long integers."""

    def __init__(
        self, name: str, stored: Any, notation: Notation | None = None, whole: pl.Series | None = None
    ) -> None:
        self.name, self._stored, self._notation, self._whole = name, stored, notation, whole
        self._words_are_empty = True

    @property
    def stored(self) -> Any:
        return self._stored

    @property
    def cells(self) -> pl.Series:
        need_polars()
        return self._cells

    @cached_property
    def _cells(self) -> pl.Series:
        need_polars()
        trimmed = self.untrimmed().str.strip_chars(PADDING)
        return trimmed.set(trimmed == "", None) if (trimmed == "").any() else trimmed

    def untrimmed(self) -> pl.Series:
        import polars as pl

        series, dtype = self._stored, self._stored.dtype
        if dtype == pl.Datetime:  # As `text_of` writes them, and faster.
            text = series.dt.to_string("%Y-%m-%d %H:%M:%S%.6f" + "%:z" * bool(dtype.time_zone))
            return text.str.replace(".000000", "", literal=True).str.strip_suffix(" 00:00:00")
        if dtype.is_nested() or dtype in (pl.Duration, pl.Time, pl.Binary, pl.Object):
            return pl.Series(map(text_of, series.to_list()), dtype=pl.String)
        return series.cast(pl.String)

    @property
    def whole(self) -> pl.Series:
        return self.cells if self._whole is None else self._whole

    @property
    def _has_time_type(self) -> bool:
        """Then its cells need not become text, which is slow."""
        return not isinstance(self._stored, list) and self._stored.dtype.is_temporal()

    @cached_property
    def empty(self) -> Bools:
        return (self._stored if self._has_time_type else self.cells).is_null().to_numpy()

    @property
    def dimension(self) -> Dimension:
        return self._dimension

    @cached_property
    def _dimension(self) -> Dimension:
        from knowclust.compiler.tables.dates import dimension_of_type, looks_like_date

        if self._has_time_type:
            return dimension_of_type(self._stored)
        (first,) = self.texts(np.array([self.empty.argmin()])) if len(self.empty) else [""]
        return DATE if looks_like_date(first) else NUMBER if seconds_of(first) is None else DURATION

    def measures(self, dimension: Dimension) -> Floats | BadCell:
        is_typed = self._has_time_type and dimension is self.dimension
        return self._typed_seconds if is_typed else super().measures(dimension)

    @cached_property
    def _typed_seconds(self) -> Floats:
        from knowclust.compiler.tables.dates import typed_seconds

        need_polars()
        return typed_seconds(self._stored)

    @cached_property
    def numbers(self) -> Floats | BadCell:
        from knowclust.compiler.tables.numbers import beside_percentages

        numbers = self._read_numbers()
        if isinstance(numbers, BadCell):
            return numbers
        return beside_percentages(numbers, self.cells, self.whole) or numbers

    def _read_numbers(self) -> Floats | BadCell:
        from knowclust.compiler.tables.numbers import Notation, read_numbers

        notation = self._notation if self._notation and not self._stored.dtype.is_numeric() else Notation()
        return read_numbers(self.cells, self.whole, notation, self._words_are_empty)

    @cached_property
    def flaw(self) -> BadCell | None:
        if self._has_time_type:
            return None
        if (row := self._first_compound_cell()) is not None:
            return BadCell(row, _NOT_SINGLE)
        if not self.cells.str.starts_with("#").any():
            return None
        if not len(rows := self.cells.str.contains(_SHEET_ERRORS).arg_true()):
            return None
        line = f'empty "{self.cells[rows[0]]}" in {column_word(self.name)}'
        help = f"correct the cell or, if it has no value, add: {line}"
        return BadCell(rows[0], "is a spreadsheet's error", help)

    def _first_compound_cell(self) -> int | None:
        dtype = self._stored.dtype
        return int(self.empty.argmin()) if dtype.is_nested() and not self.empty.all() else None

    def texts(self, rows: Ints | None = None) -> list[str]:
        """With no query, which costs far more than a few cells do, and which a forked child cannot run."""
        cells = self._cells
        if rows is not None and 20 * len(rows) < len(cells):
            return [cells.item(row) or "" for row in rows.tolist()]
        texts = [text or "" for text in cells.to_list()] if cells.null_count() else cells.to_list()
        return texts if rows is None else [texts[row] for row in rows.tolist()]

    def _with_cells(self, stored: Any, words_are_empty: bool) -> Self:
        column = type(self)(self.name, stored, self._notation, self.whole)
        column._words_are_empty = words_are_empty
        return column

    def take(self, rows: Ints) -> Column:
        need_polars()
        return self._with_cells(self._stored.gather(rows), self._words_are_empty)

    def blanked(self, rows: Bools) -> Column:
        import polars as pl

        return self._with_cells(pl.select(pl.when(pl.Series(~rows)).then(self._stored)).to_series(), False)

    def first_repeat(self) -> tuple[int, int] | None:
        # Sorting hashes is many times quicker than a hash table of the texts. Equal hashes only raise the question.
        hashes = np.sort(self.cells.hash().to_numpy())
        return super().first_repeat() if (hashes[1:] == hashes[:-1]).any() else None


class MixedColumn(TextColumn):
    """A list of Python values, each of its own type, as a sheet or a pandas column of objects holds."""

    def untrimmed(self) -> pl.Series:
        import polars as pl

        return pl.Series([text_of(value) for value in self._stored], dtype=pl.String)

    def _read_numbers(self) -> Floats | BadCell:
        """Only the text has a notation."""
        import polars as pl

        from knowclust.compiler.tables.numbers import Notation, read_numbers

        is_number = np.array([isinstance(value, int | float | np.number) for value in self._stored], np.bool_)
        texts = self.cells.set(pl.Series(is_number), None)
        # A digit keeps `NA` empty where it is the only text.
        whole = pl.concat([texts, pl.Series(["0"] * int(is_number.any()), dtype=pl.String)])
        numbers = read_numbers(texts, whole, self._notation or Notation(), self._words_are_empty)
        if isinstance(numbers, BadCell):
            return numbers
        typed = (self._stored[row] for row in np.flatnonzero(is_number))
        numbers[is_number] = [
            float(value if isinstance(value, float | bool) else str(value)) for value in typed
        ]
        return NumberColumn(self.name, numbers).numbers

    @cached_property
    def flaw(self) -> BadCell | None:
        for row, value in enumerate(self._stored):
            if isinstance(value, Uncalculated):
                help = "open the workbook in a spreadsheet program, recalculate it and save it"
                return BadCell(row, "is a formula that was never calculated", help)
        return super().flaw

    def _first_compound_cell(self) -> int | None:
        compound = (list, tuple, set, dict, np.ndarray)
        return next((row for row, value in enumerate(self._stored) if isinstance(value, compound)), None)

    def take(self, rows: Ints) -> Column:
        return self._with_cells([self._stored[row] for row in rows.tolist()], self._words_are_empty)

    def blanked(self, rows: Bools) -> Column:
        kept = [None if is_blank else value for value, is_blank in zip(self._stored, rows, strict=True)]
        return self._with_cells(kept, False)
