"""Deciding and solving a normal form by SAT."""

from collections.abc import Iterable
from contextlib import suppress
from functools import partial

import numpy as np

from knowclust.backends.answer import Answer, Refutation
from knowclust.backends.ranges import by_count
from knowclust.backends.sat.solver import Outcome, Solver
from knowclust.compiler.cnf.builder import Builder, TooLarge, values
from knowclust.compiler.cnf.encoder import Encoder
from knowclust.compiler.cnf.export import soft_clauses
from knowclust.compiler.misses import TOLERANCE, soft_cost
from knowclust.compiler.normal import NormalForm
from knowclust.support.arrays import Bools, Ints
from knowclust.support.budget import Budget
from knowclust.support.geometry.queries import Stopped

_BRIEF_CLAUSES = 60_000
_OPEN_CELLS = 100_000  # Blocks times clusters.
_WISHES_A_CALL = 200


def decide(form: NormalForm, budget: Budget, hint: Ints | None = None) -> Answer:
    """Whether the hard rules can be met, with k open or fixed. The search starts near `hint`."""
    budget = budget.for_exact_search()
    try:
        for part in _parts(form):
            answer = _search(part, Builder(budget.expired), budget, hint, brief=False)
            if answer.status != "infeasible":
                return answer
        return Answer("infeasible", "sat", refutation=Refutation())
    except TooLarge as error:
        return Answer("unknown", "sat", note=error.diagnostics[0].message)
    except (Stopped, ChildProcessError) as reason:
        return gave_up("sat", budget, reason)


def decide_briefly(form: NormalForm, budget: Budget, hint: Ints | None = None) -> Answer | None:
    """The answer, if the formula is small and a short search in this process finds it."""
    with suppress(TooLarge):
        answer = _search(form, Builder(budget.expired, limit=_BRIEF_CLAUSES), budget, hint, brief=True)
        return None if answer.status == "unknown" else answer
    return None


def solve(form: NormalForm, budget: Budget) -> Answer:
    """With k fixed: labels that meet the hard rules at the least soft cost. Distances are not minimised."""
    budget = budget.for_exact_search()
    try:
        answer = _search(form, Builder(budget.expired), budget, None, brief=False)
    except (Stopped, ChildProcessError) as reason:
        return gave_up("sat", budget, reason)
    if answer.labels is None:
        return answer
    form = form.at(form.k)
    labels, miss = (
        _least_miss(form, budget, answer.labels) if form.has_soft else (answer.labels, form.fixed_miss)
    )
    if miss is None or form.objective.space is not None:
        return Answer("feasible", "sat", labels)
    bound = form.objective.penalty * miss if form.objective.goal == "sse" else None
    return Answer("optimal", "sat", labels, bound)


def gave_up(backend: str, budget: Budget, reason: Exception | None = None) -> Answer:
    if isinstance(reason, ChildProcessError):
        return Answer("unknown", backend, note=str(reason))
    return Answer(
        "unknown", backend, note="interrupted" if budget.stop.is_set() else "the time limit ran out"
    )


def _parts(form: NormalForm) -> Iterable[NormalForm]:
    """The form whole, or over growing ranges of k if a formula for them all would be large."""
    copies = len(form.counts) if form.pending else 1
    if len(form.counts) <= 1 or form.blocks.count * int(form.counts[-1]) * copies <= _OPEN_CELLS:
        return [form]
    return by_count(form.hard())


def _search(form: NormalForm, formula: Builder, budget: Budget, hint: Ints | None, brief: bool) -> Answer:
    encoder = Encoder(form, formula, lazy=True)
    with Solver(formula, budget, None if hint is None else encoder.start_near(hint)) as solver:
        while True:
            truth = solver.solve_briefly() if brief else solver.solve()
            if truth is None:
                return Answer("unknown", "sat")
            if truth is False:
                return Answer("infeasible", "sat", refutation=Refutation())
            if not encoder.refine(truth):
                return Answer("feasible", "sat", encoder.labels(truth))


def _least_miss(form: NormalForm, budget: Budget, labels: Ints) -> tuple[Ints, float | None]:
    """The best labels found, and their weighted miss if that is proved least."""
    with suppress(Stopped, ChildProcessError, TooLarge):
        formula = Builder(budget.expired)
        encoder = Encoder(form, formula, soft=True)
        wishes, weights, _, scale, lost = soft_clauses(formula)
        if not len(wishes):
            return labels, 0.0

        def holds(truth: Outcome) -> Bools | None:
            return truth if isinstance(truth, np.ndarray) and not encoder.refine(truth) else None

        with Solver(formula, budget, wishes.tolist()) as solver:
            if (truth := holds(solver.optimise_briefly(wishes, weights))) is None:
                # MaxSAT has no model until its last step, so first find a fair one to fall back on.
                heaviest, least = wishes[np.argsort(-weights, kind="stable")], soft_cost(form, labels)
                for first in range(0, len(wishes), _WISHES_A_CALL):
                    if (truth := holds(solver.grant(heaviest[first : first + _WISHES_A_CALL]))) is None:
                        break
                    if (cost := soft_cost(form, granted := encoder.labels(truth))) < least:
                        labels, least = granted, cost
                truth = truth if truth is not None and values(truth, wishes).all() else None
            while truth is None:
                if (truth := holds(solver.optimise(wishes, weights))) is not None:
                    labels, other = encoder.labels(truth), solver.optimise_again(wishes, weights)
                    assert isinstance(other, np.ndarray)
                    if weights @ values(other, wishes) != weights @ values(truth, wishes):
                        found = [labels] if holds(other) is None else [labels, encoder.labels(other)]
                        return min(found, key=partial(soft_cost, form)), None
            labels, miss = encoder.labels(truth), float(weights[~values(truth, wishes)].sum()) / scale
            return labels, miss if lost <= TOLERANCE * miss or not soft_cost(form, labels) else None
    return labels, None
