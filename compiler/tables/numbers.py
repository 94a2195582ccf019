"""Cells of text as numbers, with a decimal point or a decimal comma. What could be either is never guessed."""

from collections.abc import Callable, Iterable

import numpy as np
import polars as pl

from knowclust.compiler.tables.columns import BadCell
from knowclust.support.arrays import Floats

_STANDS_FOR_EMPTY = ["na", "n/a", "#n/a", "nan", "null", "none"]
_PROBE_ROWS = 100
_NOT_A_NUMBER = "is not a number"
_GROUPING = {".": ",", ",": "."}
# For each decimal mark, the numbers that can be written with it.
_WRITTEN_WITH = {
    mark: rf"^[+-]?([1-9]\d{{0,2}}([{group} '’]\d{{3}})+|\d*)([{mark}]\d*)?([eE][+-]?\d+)?$"  # noqa: RUF001
    for mark, group in _GROUPING.items()
}


def _tidy(cells: pl.Series) -> pl.Series:
    cells = cells.str.normalize("NFKC").str.replace("\N{MINUS SIGN}", "-", literal=True)
    return cells.set(cells.str.to_lowercase().is_in(_STANDS_FOR_EMPTY).fill_null(False), None)


def _marks_that_fit(cells: pl.Series) -> list[str]:
    return [mark for mark, pattern in _WRITTEN_WITH.items() if cells.str.contains(pattern).all()]


def decimal_mark(columns: Iterable[pl.Series]) -> str | None:
    """The one mark that the first rows of these columns show, if they show one."""
    fits = (_marks_that_fit(_tidy(cells[: 10 * _PROBE_ROWS].str.strip_chars())) for cells in columns)
    shown = {marks[0] for marks in fits if len(marks) == 1}
    return shown.pop() if len(shown) == 1 else None


def read_numbers(
    cells: pl.Series, mark_of_file: Callable[[], str | None], commas_likely: bool
) -> Floats | BadCell:
    """`cells` are trimmed, and null where empty. Where `commas_likely`, even 1.234 may be a thousand."""
    probe = _tidy(cells[:_PROBE_ROWS])
    if (wordy := probe.str.contains(r"(?i)^[^\d]+$") & ~probe.str.contains("(?i)^[+-]?inf")).any():
        # Most text columns show what they are at once.
        return BadCell(int(wordy.arg_true()[0]), _NOT_A_NUMBER)
    numbers = cells.cast(pl.Float64, strict=False)
    if numbers.null_count() > cells.null_count() or (commas_likely and len(_marks_that_fit(probe)) == 2):
        tidy = _tidy(cells)
        if tidy.null_count() == len(tidy) > cells.null_count():
            return BadCell(int(cells.is_not_null().arg_true()[0]), _NOT_A_NUMBER)
        mark = _mark_of(tidy, mark_of_file, commas_likely)
        if isinstance(mark, BadCell):
            return mark
        plain = tidy.str.replace_all(f"[{_GROUPING[mark]} '’]", "").str.replace(mark, ".", literal=True)  # noqa: RUF001
        numbers = plain.cast(pl.Float64, strict=False)
        if (unread := numbers.is_null() & tidy.is_not_null()).any():
            return BadCell(int(unread.arg_true()[0]), _NOT_A_NUMBER)
    values = numbers.to_numpy(writable=True)
    endless = np.isinf(values)
    return BadCell(int(endless.argmax()), "is not a finite number") if endless.any() else values


def _mark_of(cells: pl.Series, mark_of_file: Callable[[], str | None], commas_likely: bool) -> str | BadCell:
    marks = _marks_that_fit(cells)
    if not marks:
        misfits = [~cells.str.contains(pattern).fill_null(True) for pattern in _WRITTEN_WITH.values()]
        if (neither := misfits[0] & misfits[1]).any():
            return BadCell(int(neither.arg_true()[0]), _NOT_A_NUMBER)
        rarer = min(misfits, key=lambda misfit: misfit.sum())
        help = "use a decimal point throughout the column, or a decimal comma throughout"
        return BadCell(int(rarer.arg_true()[0]), "has another decimal mark than the rest of its column", help)
    doubtful = cells.str.contains("[.,]" if commas_likely else ",").fill_null(False)
    if len(marks) == 1 or not doubtful.any():
        return marks[0]
    return mark_of_file() or BadCell(
        int(doubtful.arg_true()[0]),
        "could have a thousands separator or a decimal mark, and nothing else in the file says which",
        "save it without thousands separators; if it is a fraction, give one cell a fourth decimal",
    )
