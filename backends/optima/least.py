"""The least sum of squares plus soft cost, where proving it takes little work."""

import numpy as np

from knowclust.backends.answer import Answer
from knowclust.backends.optima import branch
from knowclust.compiler.misses import soft_cost
from knowclust.compiler.normal import NormalForm
from knowclust.support.arrays import Ints
from knowclust.support.budget import Budget

# Up to so many blocks, branch and bound gets so much work.
_WORK_WITH_SQUARES = ((16, 3e9), (24, 5e8), (40, 1e8))
_WORK_WITHOUT = ((16, 3e9), (60, 3e8))
_CPSAT_TERMS = 20_000
_CPSAT_WORK = 0.5
_GLANCE_ROWS = 64


def least_sse(form: NormalForm, budget: Budget, start: Ints | None) -> Answer | None:
    """For a form with k fixed, and the best labels so far that meet its hard rules, if there are any.

    None, at once, where no proof is within easy reach. A search that falls short of one gives `feasible`, with
    labels no worse than `start` and a bound.
    """
    if start is not None and _is_plainly_best(form, start):
        return Answer("optimal", "kmeans", start)
    space, answer = form.objective.space, None
    if space is not None and space.points.shape[1] == 1:
        from knowclust.backends.optima.line import least_on_line

        answer = least_on_line(form, budget, start)
    if answer is None:
        answer = _search(form, budget, start)
    return None if answer is None or answer.status == "unknown" else answer


def _search(form: NormalForm, budget: Budget, start: Ints | None) -> Answer | None:
    space, answer = form.objective.space, None
    allowances = _WORK_WITHOUT if space is None else _WORK_WITH_SQUARES
    reach = form.blocks.count / max(1.0, budget.effort) ** 0.25
    work = next((work for blocks, work in allowances if reach <= blocks), 0.0)
    if work and branch.fits(form):
        answer = branch.least_cost(form, budget, start, work * budget.effort)
    if space is not None or start is None or (answer is not None and answer.status != "feasible"):
        return answer
    from knowclust.backends.cpsat import api

    if form.n > _CPSAT_TERMS or not api.fits(form.model, _CPSAT_TERMS * budget.effort):
        return answer
    answer = answer or Answer("feasible", "kmeans", start)
    return api.better(
        form.model, answer, api.minimise(form.model, budget, answer.labels, _CPSAT_WORK * budget.effort)
    )


def _is_plainly_best(form: NormalForm, labels: Ints) -> bool:
    """Whether this is the only clustering there is, or costs nothing that another could save."""
    if form.k == 1 or (form.k == form.blocks.count and not form.is_numbered):
        return True
    space, weights = form.objective.space, form.objective.weights
    points = np.zeros((form.n, 0)) if space is None else space.points
    for count in (_GLANCE_ROWS + form.k, form.n):
        rows = np.arange(min(count, form.n)) if weights is None else np.flatnonzero(weights[:count])
        example = np.zeros(form.k, np.int64)
        example[labels[rows]] = rows
        if len(rows) and (points[rows] != points[example[labels[rows]]]).sum():
            return False
    return soft_cost(form, labels) <= form.fixed_miss * form.objective.penalty
