"""Put same-or-different questions to an oracle, and cluster by its answers."""

import numbers
import os
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from knowclust.backends.answer import Answer
from knowclust.backends.routing import router
from knowclust.compiler.program import Program
from knowclust.compiler.terms.links import CannotLinks, MustLinks
from knowclust.feedback.active.cells import sample_of
from knowclust.feedback.active.entailment import Contradiction, Entailment
from knowclust.feedback.active.groups import Groups
from knowclust.feedback.active.labelling import label_all_rows
from knowclust.feedback.active.presumed_groups import PresumedGroups, should_presume
from knowclust.feedback.active.selection import Selection
from knowclust.feedback.active.tuning import DEFAULT, QuestionTuning
from knowclust.feedback.answers import Oracle, PairsFile, Reply, Stop, with_answers
from knowclust.grammar.errors import Error, did_you_mean
from knowclust.limits import Progress, budgeted, need_whole
from knowclust.result import Result
from knowclust.solver import Solver, backend_for
from knowclust.support.arrays import distinct
from knowclust.support.budget import Budget

STRATEGIES = ("auto", "explore", "minmax", "random")


def ask(
    problem: Solver,
    oracle: Oracle,
    budget: int = 50,
    strategy: str = "auto",
    seed: int = 0,
    *,
    backend: str = "auto",
    pairs: str | os.PathLike[str] | None = None,
    effort: float = 1,
    time_limit: float | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
    tuning: QuestionTuning = DEFAULT,
    **options: Any,
) -> Result:
    """Ask at most `budget` questions. `backend`, its `options` and the limits are for the clustering at the end."""
    _check(problem.program, oracle, budget, strategy)
    backend = backend_for(backend, options)
    # A wrong limit is refused before any question.
    with budgeted(seed, effort, time_limit, threads) as limits:
        unlimited = Budget(limits.seed, limits.effort, limits.threads)
    file = None if pairs is None else PairsFile(pairs, problem.program)
    program = problem.program if file is None else file.continuing(problem.program)
    asker = _Asker(program, oracle, budget, file)
    try:
        learned = _put_questions(program, asker, strategy, unlimited, tuning)
    except KeyboardInterrupt:
        # Between questions it may leave a step half done, so start again from the answers.
        asker.budget = len(asker.replies)
        learned = _put_questions(with_answers(program, asker.replies), asker, strategy, unlimited, tuning)
    program = with_answers(program, asker.replies)

    def find(limits: Budget) -> Answer:
        if learned is None or backend != "auto":
            return router.solve(program, backend, limits)
        return label_all_rows(program, *learned, limits)

    with budgeted(seed, effort, time_limit, threads, progress, options) as limits:
        result = Solver(program).answered(find, limits)
    return replace(result, details={**result.details, "answers": asker.replies})


def _check(program: Program, oracle: Oracle, budget: int, strategy: str) -> None:
    if not callable(oracle):
        raise Error("the oracle must be a function of two row positions that returns True, False or None")
    need_whole("the budget of questions", budget, 0)
    if not isinstance(strategy, str) or strategy not in STRATEGIES:
        help = did_you_mean(str(strategy), STRATEGIES) or f"the strategies are {', '.join(STRATEGIES)}"
        raise Error(f"there is no strategy `{strategy}`", help=help)
    if program.selects:
        raise Error("questions cannot be asked where clusters come from a table or rows are optional")
    if program.model.metric is None:
        help = program.dataset.features_hint()
        raise Error("questions are chosen by distance, but the program names no features", help=help)


class _Asker:
    """The oracle, by the program's rows, within its budget, and with each answer kept."""

    def __init__(self, program: Program, oracle: Oracle, budget: int, file: PairsFile | None) -> None:
        self._table, self._oracle, self.budget, self._file = program.table, oracle, budget, file
        self.replies: list[Reply] = []

    def __call__(self, a: int, b: int) -> bool | None:
        if len(self.replies) >= self.budget:
            raise Stop
        a, b = self._table.given_rows(np.array([a, b])).tolist()
        try:
            same = self._oracle(a, b)
        except (KeyboardInterrupt, EOFError):
            raise Stop from None
        if same is not None and not (isinstance(same, numbers.Integral | np.bool_) and same in (0, 1)):
            raise Error(f"the oracle must return True, False or None, not {same!r}")
        self.replies.append(reply := Reply(a, b, None if same is None else bool(same)))
        if self._file is not None and same is not None:
            self._file.append(reply)
        return reply.same


def _put_questions(
    program: Program, asker: _Asker, strategy: str, limits: Budget, tuning: QuestionTuning
) -> tuple[Groups, Selection] | None:
    """None where there is nothing to learn from, or a conflict, which is left to the exact side to prove."""
    model, rng = program.model, np.random.default_rng(limits.seed)
    entailment = Entailment(model, limits, tuning)
    if not len(entailment.model.counts):
        return None
    linked = distinct(np.r_[model[CannotLinks].scope.members, model[MustLinks].scope.members])
    groups = Groups(sample_of(program.plain_points, linked, rng, tuning), entailment, asker, tuning)
    try:
        groups.deduce()
        if presumes := strategy == "auto" and should_presume(groups, linked, asker.budget):
            groups = PresumedGroups(groups.sample, entailment, asker, tuning)
        selection = Selection(groups, rng)
        with suppress(Stop):
            asked = idle = 0
            for _ in getattr(selection, strategy)():
                if strategy != "random":
                    groups.deduce()
                asked, idle = len(asker.replies), idle + 1 if len(asker.replies) == asked else 0
                if idle > tuning.most_idle_iterations:
                    break
        if presumes and not len(linked) and all(reply.same is None for reply in asker.replies):
            return None
        selection.conclude()
    except Contradiction:
        return None
    return groups, selection
