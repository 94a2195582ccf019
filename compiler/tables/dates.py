"""Cells of text as dates and times. The order of day and month is never guessed."""

import datetime
import re
from contextlib import suppress

import numpy as np
import polars as pl

from knowclust.compiler.tables.cells import BadCell
from knowclust.support.arrays import Floats

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_DAY = r"(?P<day>\d{1,2})(?:st|nd|rd|th)?"
_CLOCK = (
    r"(?:(?:t|,? +)(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?"
    r" ?(?P<half>am|pm)? ?(?:z|utc|[+-]\d\d(?::?\d\d)?)?)?"
)
_YEAR_LAST = r"(?P<day>\d{1,2})[-/.] ?(?P<month>\d{1,2})[-/.] ?(?P<year>\d{4})"  # Or the month comes first.
_SPELLINGS = {
    spelling: re.compile(spelling + _CLOCK)
    for spelling in (
        r"(?P<year>\d{4})[-/.](?P<month>\d{1,2})[-/.](?P<day>\d{1,2})",
        _DAY + r"\.?[- /](?P<month>[a-z]{3,9})\.?,?[- /](?P<year>\d{4})",
        r"(?P<month>[a-z]{3,9})\.? " + _DAY + r",? (?P<year>\d{4})",
        _YEAR_LAST,
    )
}
_ISO = r"^\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d+)?)?)?$"
_OVER_TWELVE = r"(1[3-9]|2\d|3[01])"
_SHOWS_DAY_FIRST = rf"^\s*{_OVER_TWELVE}[-/.] ?\d{{1,2}}[-/.] ?\d{{4}}"
_SHOWS_MONTH_FIRST = rf"^\s*\d{{1,2}}[-/.] ?{_OVER_TWELVE}[-/.] ?\d{{4}}"
_EPOCH = datetime.datetime(1970, 1, 1)


def looks_like_date(text: str) -> bool:
    return any(spelling.fullmatch(text.lower()) for spelling in _SPELLINGS.values())


def telling_dates(cells: pl.Series) -> pl.Series:
    """The first cell that shows the day to come first, and the first that shows the month to."""
    shows = (cells.str.contains(order).arg_true()[:1] for order in (_SHOWS_DAY_FIRST, _SHOWS_MONTH_FIRST))
    return cells.gather(pl.concat(shows))


def read_times(cells: pl.Series, whole: pl.Series) -> Floats | BadCell:
    """Microseconds since 1970 by the clock that each cell is written in. `whole` is the column they are part of."""
    if cells.str.contains(_ISO).all():  # The usual spelling needs no loop.
        with suppress(ValueError):
            exact = np.array(cells.to_list(), "datetime64[us]")
            return np.where(np.isnat(exact), np.nan, exact.astype(np.float64))
    day_first, month_first = (whole.str.contains(o).any() for o in (_SHOWS_DAY_FIRST, _SHOWS_MONTH_FIRST))
    spellings, times = cells.drop_nulls().unique(maintain_order=True), []
    for text in spellings:
        try:
            times.append((_parsed(text.lower(), day_first, month_first) - _EPOCH) / _EPOCH.resolution)
        except ValueError as error:
            row = int((cells == text).arg_true()[0])
            problem = str(error) if isinstance(error, _UnknownOrder) else "is not a date like 2024-01-05"
            return BadCell(row, problem, "write the year first, as in 2024-01-05")
    read = cells.replace_strict(spellings, pl.Series(times, dtype=pl.Float64), default=np.nan)
    return read.cast(pl.Float64).to_numpy()


class _UnknownOrder(ValueError):
    pass


def _parsed(text: str, day_first: bool, month_first: bool) -> datetime.datetime:
    match = next(filter(None, (spelling.fullmatch(text) for spelling in _SPELLINGS.values())), None)
    if match is None:
        raise ValueError(text)
    day, month = int(match["day"]), _month(match["month"])
    if match.re is _SPELLINGS[_YEAR_LAST] and day != month:
        if day_first == month_first:
            shown = "both orders" if day_first else "neither order"
            raise _UnknownOrder(f"could have the day or the month first, and its column shows {shown}")
        day, month = (day, month) if day_first else (month, day)
    hour, minute, second = (int(match[part] or 0) for part in ("hour", "minute", "second"))
    if match["half"]:
        hour = hour % 12 + 12 * (match["half"] == "pm")
    microsecond = int((match["fraction"] or "")[:6].ljust(6, "0"))
    return datetime.datetime(int(match["year"]), month, day, hour, minute, second, microsecond)


def _month(text: str) -> int:
    return int(text) if text.isdigit() else 1 + [name.startswith(text) for name in _MONTHS].index(True)
