"""Grouping keys: which cells of a column are the same value, and where that is open to doubt."""

import re
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np

from knowclust.compiler.tables.cells import LARGEST_EXACT, fold
from knowclust.compiler.tables.columns import Column, TextColumn
from knowclust.compiler.tables.dimensions import DATE
from knowclust.support.arrays import Floats, Ints, Sets, no_ints

if TYPE_CHECKING:
    import polars as pl

Matching = Literal["default", "exact", "loose"]

_WORD_FOR_NONE = r"(?i)^(na|n/a|n\.a\.?|nan|none|null|\p{Dash}+|\?+)$"
_SHORTEST_CASED_CODE = 8  # Characters. Shorter ones, such as `4b` and `4B`, are typed by hand.
_MOST_VALUES_COMPARED = 10_000
_DECIMAL = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]{1,3})?")


@dataclass(frozen=True, eq=False)
class Keys:
    """A column's cells as values.

    Dates are compared as times. By default letter case is ignored, and so is the spelling of numbers, unless some
    cell shows the column to hold codes or text: 1 and 1.0 are one quantity, but 007 and 7 are two codes. `exact`
    ignores neither, and `loose` both.
    """

    column: Column
    matching: Matching = "default"

    @cached_property
    def by_number(self) -> bool:
        """Whether cells are the same value just where they are the same number."""
        column = self.column
        if not isinstance(column, TextColumn):
            return True
        if self.matching == "exact" or not isinstance(column.numbers, np.ndarray):
            return False
        is_padded = self.matching == "default" and column.cells.str.contains(r"^0\d").any()
        return not (is_padded or self.are_long)

    @cached_property
    def are_long(self) -> bool:
        """Whether these are numbers, of which some have more digits than a float tells apart."""
        numbers = self.column.numbers
        return isinstance(numbers, np.ndarray) and bool((np.abs(numbers) >= LARGEST_EXACT).any())

    @cached_property
    def remainders(self) -> Floats:
        """What each whole number has beyond its float. NaN for a cell that is not written out in digits."""
        import polars as pl

        numbers = self.column.numbers
        assert isinstance(numbers, np.ndarray)
        digits = self.column.cells.str.replace(r"[.,]00?$", "").str.replace_all(r"[^\deE-]", "")
        exact, rounded = (each.cast(pl.Int128, strict=False) for each in (digits, pl.Series(numbers)))
        remainders = (exact - rounded).cast(pl.Float64).to_numpy()
        # More than rounding can lose shows that the digits held a fraction.
        return np.where(np.abs(remainders) <= np.spacing(np.abs(numbers)), remainders, np.nan)

    @property
    def takes_numbers(self) -> bool:
        """Whether a number in the program finds a cell by its value, however either is spelled."""
        return self.column.is_numeric and (self.by_number or self.matching != "exact")

    def key(self, text: str) -> str | Decimal:
        if self.matching == "exact":
            return text.strip()
        text = fold(text)
        return Decimal(text) if self.matching == "loose" and _DECIMAL.fullmatch(text) else text

    @cached_property
    def _spellings(self) -> "pl.Series":
        assert isinstance(self.column, TextColumn)
        return self.column.cells.drop_nulls().unique()

    @cached_property
    def codes(self) -> Ints:
        """For each row, a number from 0 that equal values share; -1 for an empty cell."""
        column = self.column
        if self.by_number:
            # Whole numbers keep their own type, which may have more digits than a float.
            values = np.asarray(getattr(column, "values", column.numbers))
            codes, filled = np.full(len(values), -1), ~column.empty & ~np.isnan(values)
            codes[filled] = np.unique(values[filled], return_inverse=True)[1]
            return codes
        import polars as pl

        assert isinstance(column, TextColumn)
        holds_dates = self.matching != "exact" and column.dimension is DATE
        if holds_dates and isinstance(times := column.measures(DATE), np.ndarray):
            return np.where(column.empty, -1, np.unique(times, return_inverse=True)[1])
        spellings = self._spellings
        if self.matching == "loose":
            spellings, numbered = spellings.sort(), dict[str | Decimal, int]()
            ranks = pl.Series([numbered.setdefault(self.key(text), len(numbered)) for text in spellings])
        else:
            keys = (
                spellings if self.matching == "exact" else spellings.str.normalize("NFKC").str.to_lowercase()
            )
            ranks = keys.rank("dense").cast(pl.Int64) - 1
        ranked = column.cells.replace_strict(spellings, ranks, default=-1, return_dtype=pl.Int64)
        return ranked.to_numpy(writable=True)

    @cached_property
    def groups(self) -> Sets:
        """The rows of each value."""
        return Sets.grouping(self.codes, int(self.codes.max(initial=-1)) + 1)

    @cached_property
    def examples(self) -> Ints:
        """The first row of each value."""
        codes = self.codes
        firsts = np.full(codes.max(initial=-1) + 2, len(codes))  # The last is for the empty cells.
        np.minimum.at(firsts, codes, np.arange(len(codes)))
        return firsts[:-1]

    @cached_property
    def texts(self) -> list[str]:
        """Each value as its first row has it."""
        return self.column.texts(self.examples)

    @cached_property
    def _code_of(self) -> dict[str | Decimal, int]:
        return {self.key(text): code for code, text in enumerate(self.texts)}

    def code_of(self, text: str) -> int:
        """-1 where no cell holds the text."""
        return self._code_of.get(self.key(text), -1)

    # ---- What may not be meant

    @cached_property
    def near_twins(self) -> list[str]:
        """Values that differ from another only by a final stop or comma, which is most likely a slip."""
        if self.matching == "exact" or len(self.examples) > _MOST_VALUES_COMPARED or self.column.is_numeric:
            return []
        return [text for text in self.texts if text[-1] in ".,;" and self.code_of(text[:-1]) >= 0]

    @cached_property
    def _words_and_numbers(self) -> tuple[np.ndarray, Floats]:
        """For each value: whether it is a word for none, and its number or NaN."""
        column = self.column
        if self.by_number or not isinstance(column, TextColumn):
            numbers = column.numbers[self.examples] if isinstance(column.numbers, np.ndarray) else np.nan
            return np.zeros(len(self.examples), np.bool_), np.broadcast_to(numbers, len(self.examples))
        texts = column.cells.gather(self.examples)
        is_word = texts.str.contains(_WORD_FOR_NONE)
        return is_word.to_numpy(), texts.cast(float, strict=False).to_numpy()

    @cached_property
    def unlike_labels(self) -> Ints:
        """The first row, if any, that shows -1 to be a number like the others: a fraction, a text or a negative."""
        is_word, numbers = self._words_and_numbers
        is_label = is_word | ((numbers >= -1) & (numbers == np.round(numbers)))
        return np.sort(self.examples[~is_label])[:1]

    @cached_property
    def perhaps_empty(self) -> Ints:
        """The rows that hold a usual word for none, or -1 among whole numbers that are otherwise not negative."""
        is_word, numbers = self._words_and_numbers
        suspects = is_word | ((numbers == -1) & (not len(self.unlike_labels)))
        return np.sort(self.groups.take(np.flatnonzero(suspects)).members)

    @cached_property
    def perhaps_different(self) -> Ints:
        """Two rows, if any, that are one value by default but may hold different codes."""
        column = self.column
        if self.matching != "default" or not isinstance(column, TextColumn):
            return no_ints()
        if len(self._spellings) == len(self.examples):
            return no_ints()
        rows = column.cells.arg_unique().to_numpy().astype(np.int64)
        rows = rows[self.codes[rows] >= 0]
        firsts = self.examples[self.codes[rows]]
        pairs = np.column_stack([firsts, rows])[firsts != rows]
        first, other = (column.cells.gather(side).str.normalize("NFKC") for side in pairs.T)
        if self.by_number:
            differ = first.str.replace(r"[.,]0$", "") != other.str.replace(r"[.,]0$", "")
        else:
            differ = (first != other) & (first.str.len_chars() >= _SHORTEST_CASED_CODE)
        has_digits = first.str.contains(r"\d") & other.str.contains(r"\d")  # Truth values are no codes.
        return pairs[(differ & has_digits).to_numpy()][:1].ravel()
