"""Cells as dates and lengths of time, in seconds. The order of day and month is never guessed."""

import re

import polars as pl

from knowclust.compiler.tables.cells import BadCell
from knowclust.compiler.tables.dimensions import DATE, DURATION, Dimension, seconds_of
from knowclust.support.arrays import Floats

_DAY = r"\d{1,2}(?:st|nd|rd|th)?"
_SPELLINGS = (
    r"\d{4}[-/.]\d{1,2}[-/.]\d{1,2}",
    _DAY + r"\.?[- /][a-z]{3,9}\.?,?[- /]\d{4}",
    r"[a-z]{3,9}\.? " + _DAY + r",? \d{4}",
    r"\d{1,2}[-/.] ?\d{1,2}[-/.] ?\d{4}",
)
_CLOCK = r"(?:t|,? +)(\d{1,2}:\d\d)(:\d\d(?:[.,]\d+)?)? ?([ap]m)? ?(?:z|utc|[+-]\d\d(?::?\d\d)?)?"
_DATE = f"^({'|'.join(_SPELLINGS)})(?:{_CLOCK})?$"
_OVER_TWELVE = r"(1[3-9]|2\d|3[01])"
# The formats with the year last, and the cells that can only be in each.
_SHOWN_BY = {
    "%d %m %Y": rf"^\s*{_OVER_TWELVE}[-/.] ?\d{{1,2}}[-/.] ?\d{{4}}",
    "%m %d %Y": rf"^\s*\d{{1,2}}[-/.] ?{_OVER_TWELVE}[-/.] ?\d{{4}}",
}
_TIME_FORMATS = ("%T%.f", "%I:%M:%S%.f%p", "%T%.f%p")
_OTHER_FORMATS = ("%Y %m %d", "%d %B %Y", "%B %d %Y")
# By their length. A column that is all in one of these is read many times sooner.
_ISO_FORMATS = {10: "%Y-%m-%d", 16: "%Y-%m-%d{}%H:%M", 19: "%Y-%m-%d{}%H:%M:%S"}


def looks_like_date(text: str) -> bool:
    return bool(re.match(_DATE, text.lower()))


def telling_dates(cells: pl.Series) -> pl.Series:
    """The first cell that shows the day to come first, and the first that shows the month to."""
    return cells.gather(pl.concat(cells.str.contains(order).arg_true()[:1] for order in _SHOWN_BY.values()))


def dimension_of_type(stored: pl.Series) -> Dimension:
    return DATE if stored.dtype in (pl.Date, pl.Datetime) else DURATION


def typed_seconds(stored: pl.Series) -> Floats:
    """Of a column whose type is a date, a time of day or a duration."""
    if stored.dtype == pl.Time:
        microseconds = stored.to_physical() // 1000
    elif stored.dtype == pl.Duration:
        microseconds = stored.dt.total_microseconds()
    else:
        microseconds = (stored if stored.dtype == pl.Date else stored.dt.replace_time_zone(None)).dt.epoch(
            "us"
        )
    return microseconds.cast(pl.Float64).to_numpy() / 1e6


def read_durations(cells: pl.Series) -> Floats | BadCell:
    texts = cells.drop_nulls().unique()
    known = pl.Series([seconds_of(text) for text in texts.to_list()], dtype=pl.Float64)
    seconds = cells.replace_strict(texts, known, default=None, return_dtype=pl.Float64)
    if not len(unread := (seconds.is_null() & cells.is_not_null()).arg_true()):
        return seconds.to_numpy()
    return BadCell(
        unread[0], "is not a time like 9:30", "write hours and minutes, and perhaps seconds: 09:30:00"
    )


def _iso_dates(cells: pl.Series) -> pl.Series | None:
    first = cells.drop_nulls()[:1].to_list()
    if not first or (length := len(first[0])) not in _ISO_FORMATS or first[0][10:11] not in " T":
        return None
    if not cells.str.contains(rf"^[0-9]{{4}}-[0-9]{{2}}-[0-9 T:]{{{length - 8}}}$").all():
        return None
    dates = cells.str.to_datetime(_ISO_FORMATS[length].format(first[0][10:11]), strict=False, cache=False)
    return dates if dates.null_count() == cells.null_count() else None


def read_dates(cells: pl.Series, whole: pl.Series) -> Floats | BadCell:
    """Seconds since 1970 by the clock that each cell is written in. `whole` is the column they are part of."""
    if (dates := _iso_dates(cells)) is not None:
        return typed_seconds(dates)
    date, minutes, seconds, half = cells.str.to_lowercase().str.extract_groups(_DATE).struct.unnest()
    clock = minutes.fill_null("0:00") + seconds.fill_null(":00").str.replace(",", ".") + half.fill_null("")
    time = pl.coalesce(clock.str.to_time(format, strict=False) for format in _TIME_FORMATS)
    spaced = date.str.replace_all(r"(\d)(?:st|nd|rd|th)?[-/., ]+|[-/., ]+", "$1 ").str.replace(
        "sept ", "sep "
    )
    days = {format: spaced.str.to_date(format, strict=False) for format in (*_OTHER_FORMATS, *_SHOWN_BY)}
    shown = [format for format, pattern in _SHOWN_BY.items() if whole.str.contains(pattern).any()]
    day_first, month_first = (days[format] for format in _SHOWN_BY)
    year_last = days[shown[0]] if len(shown) == 1 else pl.when(day_first == month_first).then(day_first)
    day = pl.coalesce(*(days[format] for format in _OTHER_FORMATS), year_last)
    times = pl.select(day.dt.combine(time, "us").dt.epoch("us")).to_series()
    if not len(unread := (times.is_null() & cells.is_not_null()).arg_true()):
        return times.cast(pl.Float64).to_numpy() / 1e6
    row, problem = unread[0], "is not a date like 2024-01-05"
    if len(shown) != 1 and day_first[row] != month_first[row]:
        orders = "both orders" if shown else "neither order"
        problem = f"could have the day or the month first, and its column shows {orders}"
    return BadCell(row, problem, "write the year first, as in 2024-01-05")
