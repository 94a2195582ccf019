"""The objectives as a program states them. Lowering turns them into the model's."""

from dataclasses import dataclass

from knowclust.compiler.bound import Criterion
from knowclust.compiler.model.metric import Metric
from knowclust.compiler.model.sites import Sites
from knowclust.support.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class Previous:
    """An earlier clustering. Its clusters are numbered from 0, in the order of their names."""

    of_row: Ints  # -1 for a new row.
    names: tuple[str, ...]
    retired: int = 0  # How many of its rows the table no longer has.
    # Whether each cluster is the one of its own number, as it is where rules speak of clusters by number. If not, that
    # holds only where there are at least as many clusters as before. Fewer may take any of the names.
    is_pinned: bool = False
    # Whether its first clusters are those of the source, any of which may go out of use.
    is_of_source: bool = False


@dataclass(frozen=True, eq=False)
class Moves:
    """What `moved` is taken over."""

    previous: Previous
    cells: Floats | None  # What each row counts for. None stands for all ones.


@dataclass(frozen=True, eq=False)
class Scores:
    """What `score` is taken over: pairs of different rows, each once, with any threshold taken off."""

    a: Ints
    b: Ints
    values: Floats


@dataclass(frozen=True, eq=False)
class Goal:
    """One objective: a constant, plus criteria that each have a factor."""

    parts: tuple[tuple[float, Criterion], ...]
    label: str  # As the user wrote it.
    is_maximised: bool = False
    constant: float = 0.0
    needs_proof: bool = True  # Whether `optimal` speaks of it.

    def has(self, *names: str) -> bool:
        return any(criterion.name in names for _, criterion in self.parts)

    @property
    def scale(self) -> str:
        """The criterion that sets the default penalty."""
        return next(filter(self.has, ("sse", "distance", "diversity")), self.parts[0][1].name)

    def is_just(self, name: str) -> bool:
        return [(factor, part.name) for factor, part in self.parts] == [(1, name)] and not self.constant


LEAST_SQUARES = Goal(((1.0, Criterion("sse", None, "sse")),), "sse")
FEWEST_UNASSIGNED = Goal(((1.0, Criterion("unassigned", None, "unassigned")),), "unassigned")


@dataclass(frozen=True, eq=False)
class StatedObjective:
    """What makes one clustering better than another. Each goal breaks the ties of those before it.

    Soft cost is `penalty` times the weighted violations. It is added to the last goal, or taken from it if that is
    maximised. `sse` is measured by `metric`, and is 0 without one.
    """

    goals: tuple[Goal, ...] = (LEAST_SQUARES,)
    metric: Metric | None = None
    weights: Floats | None = None  # Non-negative, one for each row. None stands for all ones.
    penalty: float = 1.0
    previous: Previous | None = None
    sites: Sites | None = None  # With these, `sse` is measured from them and not from the means.
