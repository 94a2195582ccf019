"""Clustering with interactive feedback (Balcan and Blum): a learner proposes, and a teacher asks to split or merge."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import astuple, dataclass
from typing import Any, Protocol

import numpy as np

from knowclust.compiler.program import Inputs, build
from knowclust.feedback.answers import Stop
from knowclust.grammar.errors import Error
from knowclust.grammar.parser import parse
from knowclust.grammar.source import Source
from knowclust.labels import GivenLabels, in_order_of_first_row
from knowclust.limits import is_whole, need_number, need_whole
from knowclust.result import Result
from knowclust.solver import Solver
from knowclust.support.arrays import Bools, Floats, Ints


@dataclass(frozen=True)
class Split:
    """This cluster mixes rows that belong apart. The teacher does not say which."""

    cluster: int


@dataclass(frozen=True)
class Merge:
    """These two clusters belong together."""

    one: int
    other: int


Teacher = Callable[[Ints], Split | Merge | None]  # Given a label for each row; None accepts them.


class Learner(Protocol):
    """A cluster is passed as a mask of the proposal's rows. A request that cannot be met raises `Error`."""

    def propose(self) -> Ints:
        """A label for each row: any numbers from 0."""

    def split(self, rows: Bools) -> None: ...

    def merge(self, one: Bools, other: Bools) -> None: ...


@dataclass(frozen=True, eq=False)
class Lesson:
    result: Result  # The verifier's word on the last proposal.
    accepted: bool  # False if the teacher stopped, or the requests ran out.
    splits: int
    merges: int

    @property
    def labels(self) -> Ints | None:
        """The last proposal, unless it breaks a hard rule."""
        return self.result.labels

    @property
    def requests(self) -> int:
        return self.splits + self.merges


def teach(
    learner: Learner, teacher: Teacher, budget: int | None = None, problem: Solver | None = None
) -> Lesson:
    """Propose until the teacher accepts or raises `Stop`, or `budget` requests are met. A later call goes on.

    The last proposal is verified against `problem`, by default one with no rules.
    """
    if budget is not None:
        need_whole("the budget of requests", budget, 0)
    labels, splits, merges = _proposal(learner), 0, 0
    problem = problem or Solver(build(Inputs(parse(Source("<string>", f"points {len(labels)}")))))
    # Other rows than the learner's are refused before any request.
    GivenLabels.of(problem.program.table, labels)
    while True:
        request: Split | Merge | type[Stop] | None = Stop
        with suppress(Stop, KeyboardInterrupt, EOFError):
            request = Stop if splits + merges == budget else teacher(labels.copy())
        if request is None or request is Stop:
            return Lesson(problem.verify(labels), request is None, splits, merges)
        clusters = _named(request, labels)
        if isinstance(request, Split):
            learner.split(*clusters)
            splits += 1
        else:
            learner.merge(*clusters)
            merges += 1
        labels = _proposal(learner)


def _proposal(learner: Learner) -> Ints:
    return in_order_of_first_row(np.unique(learner.propose(), return_inverse=True)[1])


def _named(request: object, labels: Ints) -> list[Bools]:
    if not isinstance(request, Split | Merge):
        raise Error(f"the teacher must return a Split, a Merge or None, not {request!r}")
    for cluster in (clusters := astuple(request)):
        if not (is_whole(cluster) and 0 <= cluster <= labels.max()):
            help = f"they are numbered from 0 to {labels.max()}"
            raise Error(f"there is no cluster {cluster!r}", help=help)
    if len(set(clusters)) < len(clusters):
        raise Error(f"cluster {clusters[0]} cannot be merged with itself")
    return [labels == cluster for cluster in clusters]


def ruled_out(assumption: str) -> Error:
    help = "either a request was mistaken, or another learner suits this data"
    return Error(f"no clustering fits the requests if {assumption}", help=help)


def as_points(given: Any, name: str = "points") -> Floats:
    """One row for each point. A flat list is one column."""
    try:
        points = np.array(given, np.float64)
    except (TypeError, ValueError):
        raise Error(f"the {name} must be an array of numbers") from None
    if points.ndim not in (1, 2) or not points.size or not (np.abs(points) < 1e150).all():
        raise Error(f"the {name} must be a list or a table of finite numbers, and not empty")
    return points.reshape(len(points), -1)


def share_of(size: int, overlap: float) -> int:
    """The fewest rows that make up this fraction."""
    return max(1, int(np.ceil(overlap * size - 1e-9)))


def checked_overlap(overlap: float, above: float) -> float:
    need_number("the overlap", overlap, lambda v: above < v <= 1, f"above {above:g} and at most 1")
    return overlap
