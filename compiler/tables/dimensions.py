"""Numbers, dates and lengths of time: which arithmetic makes sense on each, and how one is written.

Dates are held as seconds since 1970 and lengths of time as seconds, so that the usual ones are whole. A time of day is
the length of time since midnight.
"""

import re
from collections.abc import Sequence
from enum import Enum
from typing import Any

import numpy as np

from knowclust.grammar.errors import Error
from knowclust.grammar.source import Span


class Dimension(Enum):
    NUMBER = "number"
    DATE = "date"
    DURATION = "length of time"


NUMBER, DATE, DURATION = Dimension.NUMBER, Dimension.DATE, Dimension.DURATION
SECONDS_IN = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86400}
DAY = SECONDS_IN["days"]
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d+)?)?)?")

_AMOUNT = r"(\d{1,12}(?:[.,]\d+)?)"
_CLOCK = re.compile(
    r"(?:(-?\d{1,9}) days?,? ?)?(?:([+-]?)(\d{1,9}):([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?))? ?([ap]m)?)?"
)
_ISO_DURATION = re.compile(
    rf"(-?)p(?=t?\d)(?:{_AMOUNT}d)?(?:t(?:{_AMOUNT}h)?(?:{_AMOUNT}m)?(?:{_AMOUNT}s)?)?"
)
_ALIKE = {(DATE, DATE): DATE, (DURATION, DURATION): DURATION}
# What each operation gives, where not all its operands are numbers.
_RESULTS: dict[str, Any] = {
    "+": {(DATE, DURATION): DATE, (DURATION, DATE): DATE, (DURATION, DURATION): DURATION},
    "-": {(DATE, DURATION): DATE, (DATE, DATE): DURATION, (DURATION, DURATION): DURATION},
    "*": {(DURATION, NUMBER): DURATION, (NUMBER, DURATION): DURATION},
    "/": {(DURATION, NUMBER): DURATION, (DURATION, DURATION): NUMBER},
    "abs": {(DURATION,): DURATION},
    "min": _ALIKE,
    "max": _ALIKE,
}


def dimension_of(operation: str, operands: Sequence[Dimension], span: Span | None) -> Dimension:
    if all(operand is NUMBER for operand in operands):
        return DURATION if operation in SECONDS_IN else NUMBER
    if (result := _RESULTS.get(operation, {}).get(tuple(operands))) is None:
        help = (
            "divide a length of time, such as a difference of dates, by `days(1)` or `hours(1)` for a number"
        )
        if NUMBER in operands and operation in ("+", "-", "min", "max"):
            help = _how_to_write(DATE if DATE in operands and operation in ("min", "max") else DURATION)
        given = " and ".join(f"a {operand.value}" for operand in operands)
        raise Error(f"`{operation}` cannot take {given}", span, help)
    return result


def require(wanted: Dimension, found: Dimension, span: Span) -> None:
    """`span` is the value that was found."""
    if found is not wanted:
        help = _how_to_write(wanted, span.text if re.fullmatch(r"[\d._]+", span.text) else "N")
        raise Error(f"expected a {wanted.value}, but `{span.text}` is a {found.value}", span, help)


def _how_to_write(dimension: Dimension, amount: str = "N") -> str:
    if dimension is DURATION:
        return f"write `seconds({amount})`, `minutes({amount})`, `hours({amount})` or `days({amount})`"
    if dimension is DATE:
        return 'a date goes in quotes, as in "2024-01-05" or "2024-01-05 09:30"'
    return "a number of hours is a length of time once it is written `hours(...)`, and a number again after `/ hours(1)`"


def comparable(values: Any, dimension: Dimension) -> Any:
    """Times as whole microseconds, which compare exactly. A relative tolerance on a date would be over a second."""
    return values if dimension is NUMBER else np.round(values * 1e6)


def in_days(values: Any, dimension: Dimension) -> Any:
    """As a coordinate."""
    return values if dimension is NUMBER else values / DAY


def seconds_of(text: str) -> float | None:
    """Of a time of day or a length of time, such as `9:30`, `2:15 pm`, `1 day, 2:00:00` or `PT1H30M`."""

    def total(*parts: str | None) -> float:
        amounts = (float((part or "0").replace(",", ".")) for part in reversed(parts))
        return sum(amount * unit for amount, unit in zip(amounts, SECONDS_IN.values(), strict=False))

    if match := _ISO_DURATION.fullmatch(text := text.lower()):
        return total(*match.groups()[1:]) * (-1 if match[1] else 1)
    if not text or not (match := _CLOCK.fullmatch(text)):
        return None
    days, sign, hours, minutes, seconds, half = match.groups()
    if half:
        if not 1 <= int(hours) <= 12:
            return None
        hours = str(int(hours) % 12 + 12 * (half == "pm"))
    return int(days or 0) * DAY + total(hours, minutes, seconds) * (-1 if sign == "-" else 1)


def time_in_program(text: str, span: Span) -> tuple[float, Dimension] | None:
    """A quoted date, time of day or length of time."""
    if not ISO_DATE.fullmatch(text := text.strip()):
        return None if (seconds := seconds_of(text)) is None else (seconds, DURATION)
    try:
        return float(np.datetime64(text, "us").astype(np.float64)) / 1e6, DATE
    except ValueError as error:
        raise Error(f"not a date: {error}", span) from None


def time_text(seconds: float, dimension: Dimension) -> str:
    """To the millisecond, as it could be read back."""
    if not abs(seconds) < 1e15:
        return f"{seconds:g} seconds"
    milliseconds = round(seconds * 1000)
    if dimension is DATE:
        text = str(np.datetime64(milliseconds, "ms")).replace("T", " ")
        return text.removesuffix(".000").removesuffix(" 00:00:00")
    minutes, rest = divmod(abs(milliseconds), 60_000)
    days = minutes // 1440 if milliseconds >= 2000 * DAY else 0
    hours, minutes = divmod(minutes - 1440 * days, 60)
    clock = f"{'-' * (milliseconds < 0)}{hours}:{minutes:02}:{rest / 1000:06.3f}".removesuffix(".000")
    return f"{days} days {clock}".removesuffix(" 0:00:00") if days else clock
