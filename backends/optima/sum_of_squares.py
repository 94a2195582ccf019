"""The least sum of squares plus soft cost, by whichever exact method proves it with little work."""

from dataclasses import dataclass

import numpy as np

from knowclust.backends import cpsat
from knowclust.backends.answer import Answer
from knowclust.backends.mssc import branch_and_bound
from knowclust.backends.mssc.line import least_on_line
from knowclust.backends.mssc.means import is_mssc
from knowclust.compiler.model.clustering import Clustering
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.pair_costs import BetweenSquares
from knowclust.compiler.terms.objective_bounds import ObjectiveBounds
from knowclust.support.arrays import Ints
from knowclust.support.budget import Budget


@dataclass(frozen=True)
class ProofTuning:
    # Up to so many must-link components, branch and bound gets so much work.
    work_with_features: tuple[tuple[int, float], ...] = ((16, 3e9), (24, 5e8), (40, 1e8))
    work_without: tuple[tuple[int, float], ...] = ((16, 3e9), (60, 3e8))
    enumerated_components: int = 8  # With so few it needs neither features nor every rule to prune by.
    cpsat_terms: int = 20_000
    cpsat_work: float = 0.5


def least_sse(model: Model, budget: Budget, start: Ints | None) -> Answer | None:
    """For a model with k fixed, and the best labels so far that meet its hard rules, if there are any.

    None, at once, where no proof is within easy reach. A search that falls short of one gives `feasible`, with
    labels no worse than `start` and a bound.
    """
    if not is_mssc(model := model.at(model.k)):
        return None
    if start is not None and _is_plainly_best(model, start):
        return Answer("optimal", "kmeans", start)
    answer = least_on_line(model, budget, start) or _search(model, budget, start)
    return None if answer is None or answer.status == "unknown" else answer


def _search(model: Model, budget: Budget, start: Ints | None) -> Answer | None:
    tuning, answer = budget.tuned(ProofTuning), None
    allowances = tuning.work_without if model.metric is None else tuning.work_with_features
    size = model.components.count / max(1.0, budget.effort) ** 0.25
    work = next((work for components, work in allowances if size <= components), 0.0)
    is_encoded = not model[ObjectiveBounds].involves(BetweenSquares).any()
    # CP-SAT does better where some rule cannot prune, unless there are few enough components to enumerate.
    has_rival = model.metric is None and is_encoded and size > tuning.enumerated_components
    if work and (branch_and_bound.suits if has_rival else branch_and_bound.fits)(model, budget):
        answer = branch_and_bound.least_cost(model, budget, start, work * budget.effort)
    if model.metric is not None or start is None or (answer is not None and answer.status != "feasible"):
        return answer
    if (
        model.n > tuning.cpsat_terms
        or not is_encoded
        or not cpsat.fits(model, tuning.cpsat_terms * budget.effort)
    ):
        return answer
    answer = answer or Answer("feasible", "kmeans", start)
    other = cpsat.minimise(model, budget, answer.labels, tuning.cpsat_work * budget.effort)
    return cpsat.better(model, answer, other)


def _is_plainly_best(model: Model, labels: Ints) -> bool:
    """Whether this is the only clustering there is, or costs nothing that another could save."""
    if model.has_one_clustering:
        return True
    points = np.zeros((model.n, 0)) if model.metric is None else model.metric.points
    weights = np.ones(model.n) if model.weights is None else model.weights
    for count in (64 + model.k, model.n):  # The first few rows nearly always show a cluster with two points.
        rows = np.flatnonzero(weights[:count] * (labels[:count] >= 0))
        example = np.zeros(model.width + 1, np.int64)
        example[labels[rows]] = rows
        if len(rows) and (points[rows] != points[example[labels[rows]]]).sum():
            return False
    return model.soft_cost(Clustering(labels, model.width)) <= model.fixed_cost
