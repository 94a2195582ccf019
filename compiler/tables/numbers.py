"""Cells of text as numbers, with a decimal point or a decimal comma. What could be either is never guessed."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from knowclust.compiler.tables.cells import PADDING, BadCell
from knowclust.support.arrays import Floats

_WORDS_FOR_EMPTY = ["na", "n/a", "nan", "null", "none"]
_TRUTH_VALUES = {"false": 0.0, "true": 1.0}
_PROBE_ROWS = 100
_THOUSANDS = {".": ", '\N{RIGHT SINGLE QUOTATION MARK}", ",": ". '\N{RIGHT SINGLE QUOTATION MARK}"}
# For each decimal mark, the numbers that can be written with it.
_WRITTEN_WITH = {
    mark: rf"^[+-]?([1-9]\d{{0,2}}([{thousands}]\d{{3}})+|\d*)([{mark}]\d*)?([eE][+-]?\d+| ?%)?$"
    for mark, thousands in _THOUSANDS.items()
}
_PERHAPS_THOUSANDS = r"^[+-]?[1-9]\d{0,2}\.\d{3}$"


@dataclass(frozen=True, eq=False)
class Notation:
    """What a table shows of how its numbers are written, for a column whose own cells do not."""

    columns: Iterable[pl.Series] = ()  # Its text, or at least the `telling_numbers` of each column.
    separator: str = ","  # Semicolons go with decimal commas, so among them even 1.234 may be a thousand.

    @cached_property
    def marks(self) -> set[str]:
        """The decimal marks that columns of numbers show."""
        columns = [cells for cells in self.columns if not _is_text(_tidy(cells[:_PROBE_ROWS]))]
        if self.separator == "," and not any(cells.str.contains(",").any() for cells in columns):
            return {"."}
        tidy = map(_tidy, columns)
        return {mark for cells in tidy if not _is_text(cells) for mark in _rows_by_mark(cells)}


def telling_numbers(cells: pl.Series) -> pl.Series:
    """A few cells from which the column's notation follows just as it does from all of them."""
    tidy = _tidy(cells[:_PROBE_ROWS])
    if not _is_text(tidy):
        are_words = not tidy.str.contains(r"\d").any()  # Those repeat.
        tidy = _tidy(cells.unique(maintain_order=True) if are_words else cells)
    point, comma = (tidy.str.contains(pattern) for pattern in _WRITTEN_WITH.values())
    traits = (tidy.str.contains(pattern) for pattern in (r"\d", r"\d[.,]", r"^\d+$", r"\.\d\d0$", r"\d ?%$"))
    kinds = [point & ~comma, comma & ~point, ~point & ~comma & tidy.str.contains(r"\d"), *traits]
    return tidy.gather(sorted({_first(kind) for kind in kinds if kind.any()}))


def needs_other_columns(cells: pl.Series) -> bool:
    """Whether these are numbers with a mark that could be of either kind."""
    tidy = _tidy(cells)
    return tidy.str.contains(r"\d[.,]").any() and not _is_text(tidy) and not _rows_by_mark(tidy)


def read_numbers(
    cells: pl.Series, whole: pl.Series, notation: Notation, words_are_empty: bool
) -> Floats | BadCell:
    """`cells` are trimmed, and null where empty. `whole` is the column that they are part of."""
    probe = _tidy(cells[:_PROBE_ROWS], words_are_empty)
    if (is_word := probe.str.contains(r"^[^\d]+$") & ~probe.str.contains("(?i)^[+-]?inf")).any():
        is_truth = probe[_first(is_word)].lower() in _TRUTH_VALUES
        return _truth_values(_tidy(cells, words_are_empty)) if is_truth else _word(is_word)
    numbers = cells.cast(pl.Float64, strict=False)
    is_plain = numbers.null_count() == cells.null_count() and (words_are_empty or not numbers.is_nan().any())
    if not is_plain or _points_may_be_thousands(cells, probe):
        if isinstance(read := _formatted(_tidy(cells, words_are_empty), _tidy(whole), notation), BadCell):
            return read
        numbers = read
    if numbers.null_count() == len(numbers) > cells.null_count() and not whole.str.contains(r"\d").any():
        return _word(cells.is_not_null())
    values = numbers.to_numpy(writable=True)
    endless = np.isinf(values)
    return BadCell(int(endless.argmax()), "is not a finite number") if endless.any() else values


def _first(rows: pl.Series) -> int:
    return int(rows.arg_true()[0])


def _word(rows: pl.Series) -> BadCell:
    return BadCell(_first(rows), "is not a number")


def _tidy(cells: pl.Series, words_are_empty: bool = True) -> pl.Series:
    cells = cells.str.strip_chars(PADDING)
    if cells.str.len_bytes().sum() != cells.str.len_chars().sum():
        cells = cells.str.normalize("NFKC").str.replace("\N{MINUS SIGN}", "-", literal=True)
    if cells.str.starts_with("(").any():  # As accountants write a negative number.
        cells = cells.str.replace(r"^\((\d.*)\)$", "-$1")
    is_empty = cells.str.contains(f"(?i)^({'|'.join(_WORDS_FOR_EMPTY) * words_are_empty})$")
    return cells.set(is_empty.fill_null(False), None) if is_empty.any() else cells


def _truth_values(cells: pl.Series) -> Floats | BadCell:
    numbers = cells.str.to_lowercase().replace_strict(_TRUTH_VALUES, default=None, return_dtype=pl.Float64)
    others = numbers.is_null() & cells.is_not_null()
    return _word(others) if others.any() else numbers.to_numpy(writable=True)


def _points_may_be_thousands(cells: pl.Series, probe: pl.Series) -> bool:
    return (
        probe.str.contains(_WRITTEN_WITH[","]).all()
        and (cells.str.len_bytes() >= len("1.234")).any()
        and cells.str.contains(_PERHAPS_THOUSANDS).any()
    )


def _is_text(cells: pl.Series) -> bool:
    """Whether some cell has a digit and is no number. Words may yet be declared empty."""
    return (~cells.str.contains("|".join(_WRITTEN_WITH.values())) & cells.str.contains(r"\d")).any()


def _rows_by_mark(cells: pl.Series) -> dict[str, pl.Series]:
    """The marks that some cells can only be written with, and those cells."""
    point, comma = (cells.str.contains(pattern) for pattern in _WRITTEN_WITH.values())
    return {mark: rows for mark, rows in {".": point & ~comma, ",": comma & ~point}.items() if rows.any()}


def _formatted(cells: pl.Series, whole: pl.Series, notation: Notation) -> pl.Series | BadCell:
    """Numbers with thousands separators, a decimal comma or a percent sign."""
    if (neither := ~cells.str.contains("|".join(_WRITTEN_WITH.values()))).any():
        return _word(neither)
    if isinstance(mark := _decimal_mark(cells, whole, notation), BadCell):
        return mark
    plain = cells.str.replace_all(f"[{_THOUSANDS[mark]}]", "").str.replace(mark, ".", literal=True)
    numbers = plain.str.replace("%", "e-2", literal=True).cast(pl.Float64, strict=False)
    if (unread := numbers.is_null() & cells.is_not_null()).any():
        return _word(unread)
    return numbers


def _decimal_mark(cells: pl.Series, whole: pl.Series, notation: Notation) -> str | BadCell:
    own, shown = _rows_by_mark(cells), set(_rows_by_mark(whole))
    if own and len(shown | set(own)) == 2:
        help = "use a decimal point throughout the column, or a decimal comma throughout"
        rarer = min(own.values(), key=lambda rows: rows.sum())
        return BadCell(_first(rarer), "has another decimal mark than the rest of its column", help)
    marked = cells.str.contains("[.,]")
    if own or len(shown) == 1 or not marked.any():
        return next(iter(own or shown), ".")
    if cells.str.contains(",").any():
        notation = Notation(notation.columns, ";")
    if len(notation.marks) == 1:
        return next(iter(notation.marks))
    # Whatever writes 300 without decimals would write a fraction as 1.2, not as 1.200.
    is_uneven = whole.str.contains(r"^\d+$").any() and whole.str.contains(r"\.\d\d0$").any()
    if notation.separator == "," or not (notation.separator == ";" or notation.marks or is_uneven):
        return "."
    return BadCell(
        _first(marked),
        "could have a thousands separator or a decimal mark, and nothing else in the file says which",
        "save it without thousands separators; if it is a fraction, give one cell a fourth decimal",
    )


def beside_percentages(numbers: Floats, cells: pl.Series, whole: pl.Series) -> BadCell | None:
    """Among percentages, a bare 80 may be 80% or 80."""
    if not whole.str.ends_with("%").any():
        return None
    bare = (np.abs(numbers) > 1) & ~cells.str.ends_with("%").fill_null(True).to_numpy()
    help = "write every cell of the column with the sign, or none"
    return BadCell(int(bare.argmax()), "stands among percentages without a `%`", help) if bare.any() else None
