"""The seed, effort, threads and time that a call may use."""

import math
import os
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from knowclust.support import clock

EXACT_SECONDS = 60.0  # How long an exact search goes on when no limit is given.


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True)
class Budget:
    """How much a search may do. Work is counted from `effort`; the clock and Ctrl-C only cut it short.

    Ctrl-C does not raise inside a backend: it sets `stop`. So poll `expired` several times a second, and then
    return the best answer so far.
    """

    seed: int = 0
    effort: float = 1.0
    threads: int = field(default_factory=usable_cores)
    deadline: float = math.inf  # On `clock.now`.
    stop: threading.Event = field(default_factory=threading.Event)
    # Called with what is being done, and the fraction of it that is done where that is known.
    progress: Callable[[str, float | None], None] = lambda stage, done: None
    options: Mapping[str, Any] = field(default_factory=dict)  # A named method's own parameters.

    def expired(self) -> bool:
        return self.stop.is_set() or clock.now() >= self.deadline

    def remaining(self) -> float:
        return 0.0 if self.stop.is_set() else max(0.0, self.deadline - clock.now())

    def within(self, seconds: float) -> "Budget":
        return replace(self, deadline=min(self.deadline, clock.now() + seconds))

    def for_exact_search(self) -> "Budget":
        """This budget, with the default limit if it has none."""
        return self.within(EXACT_SECONDS) if math.isinf(self.deadline) else self
