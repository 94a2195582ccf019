"""Deciding a model by SAT with lazy clauses, and finding its least soft cost by core-guided MaxSAT."""

from contextlib import suppress

import numpy as np

from knowclust.backends.answer import Answer, Refutation, gave_up
from knowclust.backends.sat.solver import Outcome, SatTuning, Solver
from knowclust.compiler.boolean.cnf import MAX_CLAUSES, CnfFormula, CnfTuning
from knowclust.compiler.boolean.formula import TooLarge, values
from knowclust.compiler.encoding import Encoding, EncodingTuning, by_count
from knowclust.compiler.encoding.dimacs import soft_clauses
from knowclust.compiler.model.clustering import Clustering
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.objectives import TOLERANCE, SumOfSquares
from knowclust.support.arrays import Bools, Ints
from knowclust.support.budget import Budget
from knowclust.support.interrupt import Stopped


def decide(model: Model, budget: Budget, hint: Ints | None = None) -> Answer:
    """Whether the hard rules can be met, with k open or fixed. The search starts near `hint`."""
    budget = budget.for_exact_search()
    try:
        for part in by_count(model.hard()):
            answer = _search(part, budget, hint, brief=False)
            if answer.status != "infeasible":
                return answer
        return Answer("infeasible", "sat", refutation=Refutation())
    except TooLarge as error:
        return Answer("unknown", "sat", note=error.diagnostics[0].message)
    except (Stopped, ChildProcessError) as reason:
        return gave_up("sat", budget, reason)


def decide_briefly(model: Model, budget: Budget, hint: Ints | None = None) -> Answer | None:
    """The answer, if the formula is small and a short search in this process finds it."""
    with suppress(TooLarge):
        answer = _search(model, budget, hint, brief=True)
        return None if answer.status == "unknown" else answer
    return None


def solve(model: Model, budget: Budget) -> Answer:
    """With k fixed: labels that meet the hard rules at the least soft cost. Distances are not minimised."""
    budget = budget.for_exact_search()
    try:
        answer = _search(model, budget, None, brief=False)
    except (Stopped, ChildProcessError) as reason:
        return gave_up("sat", budget, reason)
    if answer.labels is None:
        return answer
    model = model.at(model.k)
    labels, violation = _least_violation(model, budget, answer.labels)
    if violation is None or model.metric is not None:
        return Answer("feasible", "sat", labels)
    bound = model.penalty * violation if isinstance(model.objectives[0], SumOfSquares) else None
    return Answer("optimal", "sat", labels, bound)


def _encoding(model: Model, budget: Budget, lazy: bool, limit: int = MAX_CLAUSES) -> Encoding:
    formula = CnfFormula(budget.expired, limit=limit, tuning=budget.tuned(CnfTuning))
    return Encoding(model, formula, lazy, tuning=budget.tuned(EncodingTuning))


def _search(model: Model, budget: Budget, hint: Ints | None, brief: bool) -> Answer:
    limit = budget.tuned(SatTuning).brief_clauses if brief else MAX_CLAUSES
    encoding = _encoding(model.hard(), budget, lazy=True, limit=limit)
    if hint is not None:
        encoding.refine_near(hint)
    with Solver(encoding.formula, budget, None if hint is None else encoding.phases(hint).tolist()) as solver:
        while True:
            truth = solver.solve_briefly() if brief else solver.solve()
            if truth is None:
                return Answer("unknown", "sat")
            if truth is False:
                return Answer("infeasible", "sat", refutation=Refutation())
            if not encoding.refine(truth):
                return Answer("feasible", "sat", encoding.clustering(truth).labels)


def _least_violation(model: Model, budget: Budget, labels: Ints) -> tuple[Ints, float | None]:
    """The best labels found, and their weighted violation if that is proved least."""
    if not model.has_soft:
        return labels, model.fixed_violation

    def soft_cost(labels: Ints) -> float:
        return model.soft_cost(Clustering.of(labels))

    with suppress(Stopped, ChildProcessError, TooLarge):
        encoding, step = _encoding(model, budget, lazy=False), budget.tuned(SatTuning).literals_a_call
        formula = encoding.formula
        preferred, weights, _, scale, lost = soft_clauses(formula)
        if not len(preferred):
            return labels, None if soft_cost(labels) else 0.0

        def holds(truth: Outcome) -> Bools | None:
            return truth if isinstance(truth, np.ndarray) and not encoding.refine(truth) else None

        with Solver(formula, budget, preferred.tolist()) as solver:
            # MaxSAT has no model until its last step, so first find a fair one to fall back on.
            heaviest, least, truth = preferred[np.argsort(-weights, kind="stable")], soft_cost(labels), None
            for first in range(0, len(preferred), step):
                if (truth := holds(solver.satisfy_greedily(heaviest[first : first + step]))) is None:
                    break
                if (cost := soft_cost(greedy := encoding.clustering(truth).labels)) < least:
                    labels, least = greedy, cost
            truth = truth if truth is not None and values(truth, preferred).all() else None
            while truth is None:
                if (truth := holds(solver.optimise(preferred, weights))) is not None:
                    labels = encoding.clustering(truth).labels  # Kept if the second solver is stopped.
                    other = solver.optimise_again(preferred, weights)
                    assert isinstance(other, np.ndarray)
                    if weights @ values(other, preferred) != weights @ values(truth, preferred):
                        found = [truth] if holds(other) is None else [truth, other]
                        return min((encoding.clustering(one).labels for one in found), key=soft_cost), None
            labels = encoding.clustering(truth).labels
            violation = float(weights[~values(truth, preferred)].sum()) / scale
            return labels, violation if lost <= TOLERANCE * violation or not soft_cost(labels) else None
    return labels, None
