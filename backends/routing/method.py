"""The interface that every backend meets."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from knowclust.backends import exact
from knowclust.backends.answer import Answer
from knowclust.backends.optima import dispatch
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.objectives import Objective, SumOfSquares, WeightedSum, minimised
from knowclust.compiler.program import Program
from knowclust.compiler.terms.objective_bounds import ObjectiveBounds
from knowclust.grammar.errors import Error
from knowclust.support.arrays import Ints
from knowclust.support.budget import Budget


@dataclass(frozen=True, eq=False)
class Method(ABC):
    """What `--backend` names. Its package loads any heavy library only when it runs."""

    name: str
    program: Program  # For quoting statements. What is solved is always the model that a call is given.

    objectives: ClassVar[tuple[type[Objective], ...]] = SumOfSquares, WeightedSum, *dispatch.METHODS
    is_complete: ClassVar[bool] = True  # Given time, it finds a clustering or proves that there is none.
    has_own_objective: ClassVar[bool] = False  # It runs even where the program has nothing to minimise.
    decides_cheaply_first: ClassVar[bool] = False
    repairs: ClassVar[bool] = False  # Whether it finds the fewest moves as `kc repair` does.
    selects: ClassVar[bool] = True  # Whether it can leave out rows, or clusters of a source.
    tries_flow: ClassVar[bool] = False
    searches: ClassVar[bool] = False  # Whether it has the local search, whose moves can choose k.
    locates: ClassVar[bool] = False  # Whether it solves a facility location problem by the methods for those.
    at_one_k: ClassVar[str]  # What `solve` does, as `kc explain` says it.

    def refuses(self, model: Model) -> Error | None:
        """The error that names an objective or a rule that it does not take, if the model has one."""
        for objective in model.objectives:
            if type(objective) not in self.objectives:
                what = (
                    f"`{objective.name}`" if isinstance(objective, WeightedSum) else f"the {objective.name}"
                )
                message = f"`{self.name}` cannot optimise {what}"
                return Error(message, help="`auto`, `sat` and `cpsat` can")
        return None

    def refuses_selection(self, model: Model) -> Error | None:
        """Likewise if it cannot choose rows or clusters, or some rule or objective has no meaning for a row left out."""
        if not model.is_selective:
            return None
        kind = "clusters" if model.optional is None else "optional"
        line = next(statement for statement in self.program.statements if statement.kind == kind)
        span = line.syntax.span if line.syntax else None
        if not self.selects:
            what = "choose among the clusters" if model.optional is None else "leave rows out"
            return Error(f"`{self.name}` cannot {what}, as `{line.text}` asks", span, "use `auto`")
        goals = *model.objectives, *model[ObjectiveBounds].objective
        parts: tuple[Any, ...] = *model.terms, *(part for goal in goals for _, part in minimised(goal).parts)
        for part in parts if model.optional is not None else ():
            if not part.allows_unassigned:
                return Error(
                    f"`{line.text}` cannot be combined with `{part.name}`",
                    span,
                    "take the rows out of the table",
                )
        return None

    def takes_open_k(self, model: Model) -> bool:
        """Whether `solve` settles k by itself."""
        return False

    @abstractmethod
    def solve(self, model: Model, budget: Budget, start: Ints | None, known: Answer | None) -> Answer:
        """The least sum of squares plus soft cost that it finds at the model's one k.

        `start` and `known` meet the hard rules. The first is to search from, and the second to fall back on.
        """

    def decide(self, model: Model, budget: Budget) -> Answer:
        """Whether the hard rules can be met, with k open or fixed. A heuristic leaves this to the exact methods."""
        return exact.decide(model, budget)

    def try_to_decide(self, model: Model, budget: Budget) -> Answer:
        """For a question that the caller can do without: `unknown` where `decide` would refuse."""
        return self.decide(model, budget)

    def witness(self, model: Model, budget: Budget) -> Answer:
        """Any clustering that meets the hard rules."""
        return self.decide(model, budget)
