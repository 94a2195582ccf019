"""What a backend is given besides the normal form, and what it gives back."""

import math
import os
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from knowclust.compiler import clock
from knowclust.compiler.arrays import Ints, no_ints

EXACT_SECONDS = 60.0  # How long an exact search goes on when no limit is given.

Status = Literal["optimal", "feasible", "infeasible", "unknown"]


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


@dataclass(frozen=True, eq=False)
class Refutation:
    """What a proof of infeasibility rested on: a head start for whoever explains it."""

    # Statements that are infeasible together at the allowed k, perhaps with some to spare. None: not tracked.
    statements: frozenset[int] | None = None
    # The rows that the proof used, where it used few: a chain or a cycle in order, a clique, a counted set.
    rows: Ints = field(default_factory=no_ints)
    # "chain", "cycle", "clique", "counting", "search" and so on.
    kind: str = "search"
    # The argument in words, where it is arithmetic: "81 rows, 40 clusters, at most 2 each". No row names.
    words: str = ""


@dataclass(frozen=True, eq=False)
class Answer:
    """A backend's claim. Only a proof says `infeasible` or `optimal`; labels come with `feasible` and `optimal`.

    Labels are one for each row, and use every number from 0 to k - 1. They are verified before a user sees them.
    """

    status: Status
    backend: str
    labels: Ints | None = None
    bound: float | None = None  # Proved: no clustering has a better objective value.
    refutation: Refutation | None = None
    note: str = ""  # For `unknown`: why the search ended.
    details: Mapping[str, Any] = field(default_factory=dict)  # By-products, such as a linkage matrix.
