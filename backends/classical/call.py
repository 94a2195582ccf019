"""One call of a method: what it was given, and how it answers or refuses."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from knowclust.backends.answer import Answer
from knowclust.backends.classical import memory
from knowclust.backends.classical.tuning import ClassicalTuning
from knowclust.compiler.model.metric import Metric
from knowclust.compiler.model.model import Model
from knowclust.compiler.program import Program
from knowclust.grammar.errors import Error
from knowclust.support.arrays import Floats, Ints
from knowclust.support.budget import Budget
from knowclust.support.geometry.neighbours import TREE_COLUMNS
from knowclust.support.interrupt import poll
from knowclust.support.threads import Pool

MOST_ROWS_BY_PAIRS = 200_000
_QUOTED_LETTERS = 80
_LEAST_WEIGHT = 1e-9  # What a row of weight 0 weighs, beside the mean.

ChooseK = Callable[[Callable[[int], Answer]], Answer]  # Given the answer at any k, the best of them.


@dataclass(frozen=True, eq=False)
class Call:
    name: str
    program: Program
    model: Model
    budget: Budget
    options: dict[str, Any]
    choose_k: ChooseK | None
    pool: Pool

    @property
    def tuning(self) -> ClassicalTuning:
        return self.budget.tuned(ClassicalTuning)

    @property
    def metric(self) -> Metric:
        if (metric := self.model.metric) is None:
            message = f"`{self.name}` needs distances, but the program names no features"
            raise Error(message, help=self.program.dataset.features_hint())
        return metric

    @property
    def row_weights(self) -> Floats:
        """All positive, so that every cluster has a mean."""
        if (weights := self.model.weights) is None:
            return np.ones(self.model.n)
        return np.maximum(weights, _LEAST_WEIGHT * weights.mean())

    def dense_rows(self) -> Floats:
        """A copy of the features, less the first row so that sums keep their digits."""
        self.need_dense_rows()
        rows = self.metric.points.toarray() if self.metric.is_sparse else self.metric.points
        return np.subtract(rows, rows[0], dtype=np.float64)

    def need_dense_rows(self) -> None:
        """For a method that works on dense copies of the features."""
        if (metric := self.model.metric) is not None and metric.is_sparse:
            n, d = metric.points.shape
            purpose = f"dense copies of {n:,} rows of {d:,} features"
            memory.require(24.0 * n * d, self.name, purpose, "add a line such as `reduce 100`")

    @property
    def has_few_columns(self) -> bool:
        return not self.metric.is_sparse and self.metric.points.shape[1] <= TREE_COLUMNS

    def need_neighbours(self) -> None:
        """For a method that looks for each row's neighbours, which in many columns takes measuring every pair."""
        if self.model.n > MOST_ROWS_BY_PAIRS and not self.has_few_columns:
            raise Error(
                f"`{self.name}` measures every pair of rows where features are sparse or more than {TREE_COLUMNS}, "
                f"so it takes at most {MOST_ROWS_BY_PAIRS:,} such rows, not {self.model.n:,}",
                help="add a line such as `reduce 8`, or use `auto`",
            )

    def poll(self, stage: str, done: float | None = None) -> None:
        """For the stages that have no clustering to give yet."""
        poll(self.budget.expired)
        self.budget.progress(stage, done)

    def found(self, labels: Ints, note: str = "", **details: Any) -> Answer:
        return Answer("feasible", self.name, labels, note=note, details=details)


def refusal(
    name: str, program: Program, origin: int, reason: str, help: str = "the default backend, `auto`, can"
) -> Error:
    if origin < 0:
        return Error(f"`{name}` cannot honour a rule that the objective implies: {reason}", help=help)
    statement = program.statements[origin]
    text = " ".join(statement.text.split())
    text = text if len(text) <= _QUOTED_LETTERS else text[:_QUOTED_LETTERS] + "..."
    span = statement.syntax.span if statement.syntax else None
    return Error(f"`{name}` cannot honour `{text}`: {reason}", span, help)
