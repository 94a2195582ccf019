"""What a method gives back: a status, with the labels or the proof behind it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from knowclust.compiler.model.clustering import Clustering
from knowclust.support.arrays import Ints, no_ints
from knowclust.support.budget import Budget

Status = Literal["optimal", "feasible", "infeasible", "unknown"]

_ROUNDING = 1e-7  # Relative. Two ways to add up one objective may differ by this much.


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

    Labels are one for each row, and use every number from 0 to k - 1 unless the model is selective.
    They are verified before a user sees them.
    """

    status: Status
    backend: str
    labels: Ints | None = None
    bound: float | None = None  # Proved: no clustering has a better objective value.
    refutation: Refutation | None = None
    note: str = ""  # Why the search ended, or why it claims less than it might.
    details: Mapping[str, Any] = field(default_factory=dict)  # By-products, such as a linkage matrix.

    @property
    def k(self) -> int:
        """The number of clusters, of an answer that has labels."""
        assert self.labels is not None
        return Clustering.of(self.labels).count


def gave_up(backend: str, budget: Budget, reason: Exception | None = None) -> Answer:
    note = "interrupted" if budget.stop.is_set() else "the time limit ran out"
    return Answer("unknown", backend, note=str(reason) if isinstance(reason, ChildProcessError) else note)


def as_last_resort(witness: Answer) -> Answer:
    note = "the search ended too soon to improve on a clustering that just meets the rules"
    return replace(witness, note=note)


def is_overruled(claim: Answer, value: float) -> bool:
    """Whether a clustering that meets the hard rules, at this value of a minimised objective, disproves the claim.

    A clustering can be checked and a proof cannot, so wherever the two meet, the clustering wins.
    """
    if claim.status == "infeasible":
        return True
    return claim.bound is not None and value < claim.bound - _ROUNDING * abs(value)


def noting_unconfirmed(answer: Answer, budget: Budget) -> Answer:
    """An answer that falls short of a proof says so if one was withheld on the way."""
    if not budget.unconfirmed.is_set() or answer.status in ("optimal", "infeasible"):
        return answer
    note = "a solver reported a proof, but the run to confirm it ran out of time, so it is not claimed"
    return replace(answer, note=f"{answer.note}; {note}" if answer.note else note)
