"""Split one cluster, or merge two, leaving the others as they are and the hard rules whole."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from knowclust.backends import exact
from knowclust.backends.answer import Answer, Refutation
from knowclust.backends.routing.portfolio import search_and_prove
from knowclust.compiler.model.clustering import Clustering, Region
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.objectives import SumOfSquares
from knowclust.compiler.program import Program
from knowclust.compiler.verify import verify
from knowclust.grammar.errors import Error
from knowclust.labels import GivenLabels
from knowclust.limits import budgeted, is_whole
from knowclust.result import Result
from knowclust.solver import Solver
from knowclust.support.arrays import Ints
from knowclust.support.budget import Budget

BACKEND = "edit"


def split(
    problem: Solver, labels: Any, cluster: int, names: Sequence[str] | None = None, **limits: Any
) -> Result:
    """Divide a cluster in two by least squares. One part keeps its number, and the other takes the next free one.

    `limits` are `seed`, `effort`, `time_limit`, `threads` and `progress`, as for `Problem.solve`. Errors call the
    clusters by their `names`, if those are given.
    """
    name = names[cluster] if names else cluster
    edit = _Edit(problem, labels, f"cluster {name} cannot be split")
    old, new = edit.index_of(cluster), edit.count
    labels = edit.labels + (edit.labels >= new)
    if np.count_nonzero(labels == old) < 2:
        raise Error(f"{edit.refusal}: it has only one row")
    program = edit.program_at(edit.total + 1)
    with budgeted(**limits) as budget:
        model = program.model.at(k := edit.total + 1)
        if not len(model.counts):
            rules = (rule for rule in model.count_rules if not rule.low <= k <= rule.high or k in rule.banned)
            raise edit.forbidden(program, [rule.origin for rule in rules])
        region = Region.of(Clustering(labels, k), np.array([old, new]))
        if (part := _subproblem(model, region)) is None:
            raise Error(f"{edit.refusal}: one of the rules cannot be applied to one cluster alone")
        halves = _halves(part, budget)
        if halves.status == "infeasible":
            raise edit.forbidden(program, _culprits(part, budget))
        if halves.labels is None:
            raise Error(
                f"no way to split cluster {name} within the rules was found, nor ruled out, in the time"
            )
        leaving = halves.labels == 1
        if not part.is_numbered and 2 * leaving.sum() > len(leaving):
            leaving = ~leaving
        labels[region.rows[leaving]] = new
        return edit.result(program, labels, budget)


def merge(problem: Solver, labels: Any, one: int, other: int, names: Sequence[str] | None = None) -> Result:
    """Unite two clusters under the lower number. The last cluster takes the number that falls free."""
    first, second = (names[one], names[other]) if names else (one, other)
    edit = _Edit(problem, labels, f"clusters {first} and {second} cannot be merged")
    kept, freed = sorted((edit.index_of(one), edit.index_of(other)))
    if kept == freed:
        raise Error(f"cluster {first} cannot be merged with itself")
    renumbered = np.arange(edit.total)
    renumbered[edit.count :] -= 1
    renumbered[edit.count - 1] = freed
    renumbered[freed] = kept
    with budgeted() as budget:
        return edit.result(edit.program_at(edit.total - 1), renumbered[edit.labels], budget)


class _Edit:
    """The given labels as 0 to `count` - 1, and after those one cluster for each row that is noise."""

    def __init__(self, problem: Solver, labels: Any, refusal: str) -> None:
        self._program, self.refusal, table = problem.program, refusal, problem.program.table
        if problem.program.selects:
            help = "change the number on the `clusters` line, and repair the clustering"
            raise Error(f"{refusal} where clusters come from a table or rows are optional", help=help)
        given = GivenLabels.of(table, labels)
        self._noise = np.zeros(table.n, np.bool_) if given.unclustered is None else given.unclustered
        self.labels, self.total = given.labels, len(given.numbers)
        self.count = self.total - int(self._noise.sum())
        self._numbers = given.numbers[: self.count].tolist()

    def index_of(self, cluster: int) -> int:
        if not is_whole(cluster) or cluster not in self._numbers:
            ends = " to ".join(map(str, self._numbers[:1] + self._numbers[-1:]))
            help = f"the clusters are numbered from {ends}" if self.count else None
            raise Error(f"there is no cluster {cluster!r}", help=help)
        return self._numbers.index(cluster)

    def program_at(self, k: int) -> Program:
        program, line = self._program, self._program.clusters
        return program if line is None else program.rewritten(line.origin, f"clusters {k}")

    def forbidden(self, program: Program, origins: Iterable[int], detail: str = "") -> Error:
        statements = [program.statements[origin] for origin in sorted(set(origins)) if origin >= 0]
        rules = " and ".join(f"`{statement.text}`" for statement in statements[:5]) or "the rules"
        span = next((statement.syntax.span for statement in statements if statement.syntax), None)
        message = f"{self.refusal} without breaking {rules}" + (f": {detail}" if detail else "")
        return Error(message, span, "drop the rule, or make it `soft`")

    def result(self, program: Program, labels: Ints, budget: Budget) -> Result:
        details = {"noise": self._noise} if self._noise.any() else {}
        answer = Answer("feasible", BACKEND, labels, details=details)
        result = Solver(program).answered(lambda _: answer, budget, keep_numbers=True)
        if result.labels is None:
            violation = verify(program, labels).violations[0]
            rows = ", ".join(program.table.row_names(violation.rows[:4]))
            raise self.forbidden(
                program, [violation.origin], violation.words or (rows and f"see rows {rows}")
            )
        return result


def _subproblem(model: Model, region: Region) -> Model | None:
    """Least squares on the region. A soft rule that has no restriction plays no part."""
    has_weight = model.weights is not None and model.weights[region.rows].any()
    model = model.optimising(SumOfSquares(model.metric, model.weights if has_weight else None))
    if (part := model.restrict(region)) is not None:
        return part
    kept = (term.take(term.is_hard) if term.restrict(region) is None else term for term in model.terms)
    return model.with_terms(kept).restrict(region)


def _halves(model: Model, budget: Budget) -> Answer:
    if not model.has_cost:
        return exact.decide(model, budget.for_exact_search())
    return search_and_prove(model, budget)


def _culprits(model: Model, budget: Budget) -> list[int]:
    """Statements that forbid every split, with those left out that are not needed for it."""
    from knowclust.backends.conflict.mus import Core, shrink

    origins = model.hard().origins()
    core = Core(origins[origins >= 0], Refutation())
    return shrink(model, core, budget.for_exact_search()).origins.tolist()
