"""How long work that has no partial answer is cut short."""

from collections.abc import Callable

Expired = Callable[[], bool]


class Stopped(Exception):
    """The caller's `expired` said yes before the answer was known."""


def never() -> bool:
    return False


def poll(expired: Expired) -> None:
    if expired():
        raise Stopped
