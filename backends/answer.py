"""What a method gives back: a status, with the labels or the proof behind it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from knowclust.support.arrays import Ints, no_ints

Status = Literal["optimal", "feasible", "infeasible", "unknown"]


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
