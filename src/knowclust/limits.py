"""A call's seed, effort, threads and time limit as a budget, with Ctrl-C as one more way to end it."""

import math
import numbers
import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from knowclust.grammar.errors import Error
from knowclust.support import clock
from knowclust.support.budget import Budget

Progress = Callable[[str, float | None], None]

MAX_EFFORT = 1_000_000
MAX_THREADS = 1024


def need_number(name: str, value: Any, allowed: Callable[[Any], bool], wanted: str) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not allowed(value):
        raise Error(f"{name} must be {wanted}, not {value!r}")


def is_whole(value: object) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def need_whole(name: str, value: Any, least: int) -> None:
    need_number(name, value, lambda v: is_whole(v) and v >= least, f"a whole number from {least}")


def need_threads(threads: Any) -> None:
    if threads is not None:
        wanted = f"a whole number from 1 to {MAX_THREADS}"
        need_number("the number of threads", threads, lambda v: is_whole(v) and 0 < v <= MAX_THREADS, wanted)


class Countdown:
    """One time limit that is shared by several calls."""

    def __init__(self, seconds: float | None) -> None:
        self._seconds, self._start = seconds, clock.now()

    def left(self) -> float | None:
        """A limit that is not a positive number is passed on as it is, for `budgeted` to judge."""
        if not isinstance(self._seconds, numbers.Real) or not self._seconds > 0:
            return self._seconds
        return max(0.0, self._seconds - (clock.now() - self._start))


@contextmanager
def budgeted(
    seed: int = 0,
    effort: float = 1,
    time_limit: float | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
    options: Mapping[str, Any] | None = None,
) -> Iterator[Budget]:
    """Inside, a first Ctrl-C asks the search for its best answer so far, and a second raises as usual."""
    time_limit = math.inf if time_limit is None else time_limit
    need_number("the seed", seed, lambda v: is_whole(v) and 0 <= v < 2**63, "a whole number from 0")
    need_number("the effort", effort, lambda v: 0 < v <= MAX_EFFORT, f"above 0 and at most {MAX_EFFORT:,}")
    need_number("the time limit", time_limit, lambda v: v >= 0, "a number of seconds")
    need_threads(threads)
    budget = Budget(
        int(seed),
        float(effort),
        int(threads or 0),
        clock.now() + time_limit,
        progress=progress or (lambda stage, done: None),
        options=dict(options or {}),
    )

    def interrupt(number: int, frame: object) -> None:
        if budget.stop.is_set():
            raise KeyboardInterrupt
        budget.stop.set()

    # A program that handles or ignores the signal itself keeps its own way.
    is_ours = (
        threading.current_thread() is threading.main_thread()
        and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    )
    if is_ours:
        signal.signal(signal.SIGINT, interrupt)
    try:
        yield budget
    except BaseException:
        budget.stop.set()  # Whatever still runs for this call ends with it.
        raise
    finally:
        if is_ours:
            signal.signal(signal.SIGINT, signal.default_int_handler)
