"""The seed, effort, threads and time that a call may use."""

import math
import threading
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, TypeVar

from knowclust.support import clock

T = TypeVar("T")

EXACT_SECONDS = 60.0  # How long an exact search goes on when no limit is given.


@cache
def usable_cores() -> int:
    """The cores that this process may run on, within a container's CPU quota."""
    from joblib import cpu_count

    return int(cpu_count())


class _Threads:
    """A field that counts the cores only when it is read, since importing joblib takes longer than a small check."""

    def __get__(self, budget: "Budget | None", owner: type) -> int:
        return 0 if budget is None else budget.asked_threads or usable_cores()

    def __set__(self, budget: "Budget", threads: int) -> None:
        vars(budget)["threads"] = threads


@dataclass(frozen=True)
class Budget:
    """How much a search may do. Work is counted from `effort`; the clock and Ctrl-C only cut it short.

    Ctrl-C does not raise inside a backend: it sets `stop`. So poll `expired` several times a second, and then
    return the best answer so far.
    """

    seed: int = 0
    effort: float = 1.0
    threads: _Threads = _Threads()  # 0 is one for each core.
    deadline: float = math.inf  # On `clock.now`.
    stop: threading.Event = field(default_factory=threading.Event)
    # Set when a solver's proof is withheld, because the run that was to confirm it did not finish.
    unconfirmed: threading.Event = field(default_factory=threading.Event, kw_only=True)
    # The labels of the last few searches that ended with a hard rule broken, to tell the user after `unknown`.
    failed_attempts: deque[Any] = field(default_factory=lambda: deque(maxlen=3), kw_only=True)
    # Called with what is being done, and the fraction of it that is done where that is known.
    progress: Callable[[str, float | None], None] = lambda stage, done: None
    exact_seconds: float = field(default=EXACT_SECONDS, kw_only=True)
    options: Mapping[str, Any] = field(default_factory=dict)  # A named method's own parameters.
    tunings: tuple[object, ...] = ()  # Methods' tuning constants, where they are not to be the defaults.

    def tuned(self, kind: type[T]) -> T:
        return next((tuning for tuning in self.tunings if isinstance(tuning, kind)), None) or kind()

    def retuned(self, kind: type[Any], **changes: Any) -> "Budget":
        return self._with(tunings=(replace(self.tuned(kind), **changes), *self.tunings))

    @property
    def asked_threads(self) -> int | None:
        return vars(self)["threads"] or None

    def expired(self) -> bool:
        return self.stop.is_set() or clock.now() >= self.deadline

    def remaining(self) -> float:
        return 0.0 if self.stop.is_set() else max(0.0, self.deadline - clock.now())

    def within(self, seconds: float) -> "Budget":
        return self._with(deadline=min(self.deadline, clock.now() + seconds))

    def share(self, fraction: float) -> "Budget":
        """With this fraction of the time that is left."""
        return self.within(fraction * self.remaining())

    def lessened(self, share: float, exact_seconds: float) -> "Budget":
        """For a search that the caller can do without: with this share of the effort, and a shorter default limit."""
        return self._with(effort=self.effort * share, exact_seconds=exact_seconds * max(self.effort, 1.0))

    def silent(self) -> "Budget":
        """For a search inside another, whose progress would mislead."""
        return self._with(progress=lambda stage, done: None)

    def _with(self, **changes: Any) -> "Budget":
        return Budget(**vars(self) | changes)  # Unlike `replace`, this leaves the cores uncounted.

    def for_exact_search(self) -> "Budget":
        """This budget, with the default limit if it has none."""
        return self.within(self.exact_seconds) if math.isinf(self.deadline) else self
