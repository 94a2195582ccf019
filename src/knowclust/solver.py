"""Solving, checking, verifying and repairing a program. Every answer becomes a result through the verifier."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from knowclust import carrying
from knowclust.backends.answer import Answer, Refutation
from knowclust.backends.classical.options import read_options
from knowclust.backends.routing import router
from knowclust.backends.routing.methods import known_backend
from knowclust.compiler.bound import Criterion
from knowclust.compiler.bound.objective import Goal, Moves, Previous
from knowclust.compiler.model.clustering import Clustering
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.objectives import SumOfSquares
from knowclust.compiler.program import Program
from knowclust.compiler.settings.goals import criteria_in
from knowclust.compiler.settings.previous import pinned
from knowclust.compiler.verify import Verdict, verify
from knowclust.grammar.errors import Diagnostic, Error
from knowclust.labels import UNCLUSTERED, GivenLabels, for_whole_table, given_selection, in_order_of_first_row
from knowclust.limits import Progress, budgeted, need_threads
from knowclust.outcome import Violation
from knowclust.result import Result
from knowclust.support.arrays import Ints
from knowclust.support.budget import Budget

if TYPE_CHECKING:
    from knowclust.backends.conflict import Conflict


def backend_for(name: str, options: Mapping[str, Any]) -> str:
    """The backend's own name, once it is known to take these options."""
    backend = known_backend(name)
    if options:
        read_options(backend, options)
    return backend


def _with_previous(result: Result) -> Result:
    """With the names of its source or those that it takes over from `previous`, and the rows that it has moved."""
    previous, source, verdict = result.program.objective.previous, result.program.source, result.verdict
    if source is not None and verdict is not None:
        result = replace(result, names=source.table.row_names(verdict.clustering.source_rows))
    if previous is None or verdict is None or (was := verdict.clustering.was) is None:
        return result
    moved = np.flatnonzero(
        (previous.of_row >= 0) & (np.r_[was, -1][verdict.clustering.labels] != previous.of_row)
    )
    names = result.names or carrying.carried_names(previous.names, was)
    details = {**result.details, "moved_from": np.array(previous.names, object)[previous.of_row[moved]]}
    return replace(result, names=names, moved_rows=result.program.table.given_rows(moved), details=details)


def _names_by_number(result: Result, given: GivenLabels, numbers: Ints) -> list[str] | None:
    """For labels that go by the user's own `numbers`: the names that came with them, or else those of `previous`."""
    if given.names:
        places = np.arange(max(len(given.names), numbers.max() + 1))
        return carrying.carried_names(given.names, np.where(places < len(given.names), places, -1))
    if not result.names or all(map(str.isdecimal, result.names)) or numbers.max() > result.program.n:
        return None
    name_of = dict(zip(numbers.tolist(), result.names, strict=True))
    return [name_of.get(number, str(number)) for number in range(numbers.max() + 1)]


class Solvable(ABC):
    """What problems share, whether their rows are in one process or on Dask."""

    program: Program

    @property
    def warnings(self) -> list[Diagnostic]:
        return list(self.program.warnings)

    def solve(
        self,
        /,
        backend: str = "auto",
        seed: int = 0,
        effort: float = 1,
        time_limit: float | None = None,
        *,
        threads: int | None = None,
        progress: Progress | None = None,
        **options: Any,
    ) -> Result:
        """Find the best clustering that the backend can. `options` are a classical method's own parameters."""
        backend = backend_for(backend, options)
        with budgeted(seed, effort, time_limit, threads, progress, options) as budget:
            return self.answered(partial(self._solve, backend), budget)

    def answered(
        self, find: Callable[[Budget], Answer], budget: Budget, keep_numbers: bool = False
    ) -> Result:
        """The one way from a backend's answer to a result: through the verifier."""
        self._need_rows()
        start, program = time.perf_counter(), self.program
        answer = find(budget)
        labels = verdict = explain = None
        if answer.labels is not None:
            budget.progress("verifying", None)
            labels, verdict = self._verified(answer, keep_numbers, budget.asked_threads)
            if verdict.violations:
                violated = program.statements[verdict.violations[0].origin]
                note = f"`{answer.backend}` offered a clustering that breaks `{violated.text}`, and the verifier refused it"
                budget.failed_attempts.append(answer.labels)
                answer, labels, verdict = Answer("unknown", answer.backend, note=note), None, None
        if answer.status == "infeasible":
            explain = _Explainer.of(self, answer.refutation or Refutation(), budget)
        bound = answer.bound
        if verdict and answer.status == "optimal" and not keep_numbers:
            bound = verdict.objective
        seconds, stopped = time.perf_counter() - start, budget.stop.is_set()
        result = Result(answer.status, program, answer.backend, seconds, labels, verdict, bound, answer.note)
        if answer.status == "unknown":
            result = replace(result, attempt=self._closest_attempt(budget))
        return _with_previous(replace(result, interrupted=stopped, details=answer.details, explain=explain))

    def _closest_attempt(self, budget: Budget) -> Result | None:
        """Some of the attempts may have been at a part of the problem, or under other bounds."""
        program, attempts = self.program, []
        for labels in budget.failed_attempts:
            is_whole = isinstance(labels, np.ndarray) and len(labels) == program.table.n == program.n
            if not is_whole or labels.max() < 0 or (labels.min() < 0 and program.optional is None):
                continue
            if program.source is not None or np.bincount(labels[labels >= 0]).all():
                attempts.append(self._verified(Answer("unknown", "", labels), False, budget.asked_threads))
        attempts = [(labels, verdict) for labels, verdict in attempts if verdict.violations]
        if not attempts:
            return None
        labels, verdict = min(attempts, key=lambda each: sum(found.amount for found in each[1].violations))
        return _with_previous(
            Result("unknown", program, "verifier", 0.0, None, verdict, details={"labels": labels})
        )

    @abstractmethod
    def _solve(self, backend: str, budget: Budget) -> Answer: ...

    @abstractmethod
    def _verified(self, answer: Answer, keep_numbers: bool, threads: int | None) -> tuple[Any, Verdict]:
        """The answer's labels as users get them, and the verifier's word on them."""

    def _conflict(self, refutation: Refutation, budget: Budget, with_ways_out: bool) -> Conflict:
        from knowclust.backends.conflict import explain

        return explain(self.program, refutation, budget, with_ways_out)

    def _numbered_statements(self) -> list[int]:
        numbered = (rule for rule in self.program.rules if rule.cluster_numbers is not None)
        return sorted({origin for rule in numbered for origin in rule.origin.tolist()})

    def _need_rows(self) -> None:
        if not self.program.n:
            help = 'add `data "FILE"`, `points a, b, c`, or a rule that names rows'
            raise Error("there are no rows yet", help=help)


@dataclass(frozen=True, eq=False)
class _Explainer:
    """Works a conflict out when it is first asked for, in the time that the call had left."""

    solver: Solvable
    refutation: Refutation
    limits: dict[str, Any]

    @classmethod
    def of(cls, solver: Solvable, refutation: Refutation, spent: Budget) -> _Explainer:
        limits = {"seed": spent.seed, "effort": spent.effort, "threads": spent.asked_threads}
        return cls(solver, refutation, limits | {"time_limit": spent.remaining(), "progress": spent.progress})

    def __call__(self, with_ways_out: bool = True) -> Conflict:
        with budgeted(**self.limits) as budget:
            return self.solver._conflict(self.refutation, budget.for_exact_search(), with_ways_out)

    def __getstate__(self) -> dict[str, Any]:
        """A callback stays in its own process."""
        return vars(self) | {"limits": self.limits | {"progress": None}}


class Solver(Solvable):
    """For a program whose rows are in one process."""

    def __init__(self, program: Program) -> None:
        self.program = program
        _ = program.model  # A mistake that lowering finds is reported on compiling.

    @property
    def model(self) -> Model:
        return self.program.model

    def _solve(self, backend: str, budget: Budget) -> Answer:
        dataset, model = self.program.dataset, self.model
        is_blank = not (self.program.rules or self.program.selects or model.has_cost) and list(
            map(type, model.objectives)
        ) == [SumOfSquares]
        if is_blank and dataset.table.load is not None:
            message = "there is nothing to minimise: the program names no features"
            raise Error(message, help=dataset.features_hint())
        return router.solve(self.program, backend, budget)

    def check(
        self,
        /,
        time_limit: float | None = None,
        *,
        backend: str = "auto",
        seed: int = 0,
        effort: float = 1,
        threads: int | None = None,
        progress: Progress | None = None,
        **options: Any,
    ) -> Result:
        """Decide whether any clustering meets the hard rules: a witness, or the conflict."""
        with budgeted(seed, effort, time_limit, threads, progress, options) as budget:
            return self.answered(partial(router.check, self.program, backend_for(backend, options)), budget)

    def feasible_counts(self, time_limit: float | None = None, *, progress: Progress | None = None) -> Any:
        """The numbers of clusters at which the hard rules can be met, whatever the `clusters` line says."""
        from knowclust.backends.exact import feasible_counts

        self._need_rows()
        program = self.program if self.program.clusters is None else replace(self.program, clusters=None)
        with budgeted(time_limit=time_limit, progress=progress) as budget:
            return feasible_counts(program.model, budget.for_exact_search())

    def verify(self, labels: Any, *, threads: int | None = None) -> Result:
        """List what any tool's clustering breaks."""
        start, program = time.perf_counter(), self.program
        need_threads(threads)
        if program.selects:
            return self._verify_selection(given_selection(program, labels), threads)
        given = GivenLabels.of(program.table, labels)
        verdict = verify(program, given.labels, threads, self._earlier_clusters(given))
        gaps: tuple[Violation, ...] = ()
        if (gap := given.first_gap(self.program.rules)) is not None:
            numbered = self._numbered_statements()
            message = f"clusters are numbered from 0, but no row is in cluster {gap}"
            statement = program.statements[numbered[0]]
            gaps = (Violation(statement.file, statement.line, statement.text, [], message, [], 1, 1.0),)
            verdict = replace(verdict, violations=[v for v in verdict.violations if v.origin not in numbered])
        holds = not verdict.violations and not gaps
        noise, labels = given.unclustered, given.numbers[given.labels]
        if noise is not None:
            labels[noise] = UNCLUSTERED
        result = Result(
            "feasible" if holds else "infeasible",
            program,
            "verifier",
            time.perf_counter() - start,
            for_whole_table(program.table, labels) if holds else None,
            verdict,
            details={} if noise is None else {"noise": noise},
            numbers=given.numbers,
            other_violations=gaps,
        )
        result = _with_previous(result)
        return replace(result, names=_names_by_number(result, given, given.numbers))

    def _verify_selection(self, given: Previous, threads: int | None) -> Result:
        start, program, was, numbers = time.perf_counter(), self.program, None, None
        if program.source is None:
            numbers, previous = carrying.old_numbers(given), program.objective.previous
            if self._numbered_statements() and given.names != tuple(map(str, range(len(given.names)))):
                raise Error(
                    "the rules speak of clusters by number",
                    help="number the clusters from 0, leaving none out",
                )
            if previous is not None:
                was = carrying.matched_by_name(program, previous, Clustering.of(given.of_row), given.names)
        verdict = verify(program, given.of_row, threads, was)
        labels = verdict.clustering.labels if numbers is None else np.r_[numbers, UNCLUSTERED][given.of_row]
        shown = None if verdict.violations else for_whole_table(program.table, labels)
        seconds = time.perf_counter() - start
        result = Result(
            "infeasible" if shown is None else "feasible",
            program,
            "verifier",
            seconds,
            shown,
            verdict,
            numbers=numbers,
        )
        return result if program.source is None else _with_previous(result)

    def _repair_selection(self, given: Previous, budget: Budget) -> Result:
        """As `previous` and `minimize moved`, before the program's own objectives."""
        program, stated = self.program, self.program.objective
        if program.source is None and any(
            each.name == "moved" for each in criteria_in(stated.goals, program.rules)
        ):
            help = "put the labels on the `previous` line, and write `minimize moved`"
            raise Error("with optional rows, moves cannot be counted from two clusterings at once", help=help)
        if program.source is None and self._numbered_statements():
            given = pinned(given, None)
        moves = Goal(((1.0, Criterion("moved", Moves(given, None), "moved")),), "moved")
        later = (replace(goal, needs_proof=False) for goal in stated.goals)
        solver = Solver(replace(program, objective=replace(stated, goals=(moves, *later), previous=given)))
        result = solver.answered(partial(solver._solve, "auto"), budget)
        if result.verdict is None:
            return result
        is_least = result.bound is not None and result.bound >= result.verdict.objective
        counts = dict(zip(("new", "retired"), result.changed_rows, strict=True))
        return replace(
            result,
            status="optimal" if is_least else "feasible",
            program=program,
            verdict=replace(result.verdict, objectives=result.verdict.objectives[1:]),
            bound=None,
            details={**result.details, "least": is_least, **counts},
        )

    def _earlier_clusters(self, given: GivenLabels) -> Ints | None:
        """For each given cluster, the one of `previous` that it stands for, or -1."""
        if (previous := self.program.objective.previous) is None:
            return None
        return carrying.matched_by_name(
            self.program, previous, Clustering.of(given.labels), given.cluster_names
        )

    def repair(
        self,
        labels: Any,
        time_limit: float | None = None,
        *,
        seed: int = 0,
        effort: float = 1,
        threads: int | None = None,
        progress: Progress | None = None,
    ) -> Result:
        """Meet the hard rules by moving the fewest rows of a clustering, and keep its clusters' numbers and names.

        A row with no label is new. A file, a dict or a Series gives labels by id, and ids that are gone are ignored.
        """
        from knowclust.backends.repair import repair

        table = self.program.table
        if self.program.selects:
            with budgeted(seed, effort, time_limit, threads, progress) as budget:
                return self._repair_selection(
                    given_selection(self.program, labels, allows_changes=True), budget
                )
        given = GivenLabels.of(table, labels, allows_changes=True)
        if (gap := given.first_gap(self.program.rules)) is not None:
            message = f"the rules speak of clusters by number, but no row is in cluster {gap}"
            raise Error(message, help="number the clusters from 0, leaving none out")
        previous, is_numbered = self.program.objective.previous, bool(self._numbered_statements())
        if previous and not is_numbered and (earlier := self._earlier_clusters(given)) is not None:
            # A rule on `moved` knows the clusters by their places in `previous`.
            given = given.reordered(carrying.keeping_numbers(np.arange(len(previous.names)), earlier))
        with budgeted(seed, effort, time_limit, threads, progress) as budget:
            find = partial(repair, self.program.model, given.labels, keeps_numbers=is_numbered)
            result = self.answered(find, budget, keep_numbers=True)
        if result.verdict is None:
            return result
        clustering = result.verdict.clustering
        # A dissolved cluster leaves a gap in the numbers, unless the rules speak of clusters by number.
        was = np.arange(clustering.k) if is_numbered else result.details["was"]
        moved = np.flatnonzero((given.labels >= 0) & (was[clustering.labels] != given.labels))
        numbers = given.renumbered(was)
        return replace(
            result,
            labels=for_whole_table(table, numbers[clustering.labels]),
            numbers=numbers,
            names=_names_by_number(result, given, numbers),
            moved_rows=table.given_rows(moved),
            details={
                **result.details,
                "new": int(np.count_nonzero(given.labels < 0)),
                "retired": given.retired,
                "moved_from": np.array(given.cluster_names, object)[given.labels[moved]],
            },
        )

    def _verified(self, answer: Answer, keep_numbers: bool, threads: int | None) -> tuple[Ints, Verdict]:
        labels, noise = answer.labels, answer.details.get("noise")
        assert labels is not None
        previous, was = self.program.objective.previous, None
        if self.program.source is not None:
            if noise is not None and noise.any():
                raise Error(
                    f"`{answer.backend}` found noise, which no cluster of the source can hold",
                    help="use `auto`",
                )
            verdict = verify(self.program, labels, threads)
            return for_whole_table(self.program.table, verdict.clustering.labels), verdict
        if previous and noise is None:
            was = carrying.matched(self.program, previous, Clustering.of(labels))
        if previous and was is not None and not keep_numbers:
            numbers = carrying.keeping_numbers(carrying.old_numbers(previous), was)
            labels, was = np.r_[numbers, UNCLUSTERED][labels], was[np.argsort(numbers)]
        elif not (keep_numbers or noise is not None or self._numbered_statements()):
            labels = in_order_of_first_row(labels)
        shown = labels if noise is None else np.where(noise, UNCLUSTERED, labels)
        return for_whole_table(self.program.table, shown), verify(self.program, labels, threads, was)
