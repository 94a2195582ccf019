"""Decides a model with a hard bound on moves. A repair of its other rules meets any such bound that can be met."""

from dataclasses import replace

import numpy as np

from knowclust.backends import exact
from knowclust.backends.answer import Answer, Refutation
from knowclust.backends.repair.cluster_count import repair
from knowclust.backends.repair.tuning import RepairTuning
from knowclust.compiler.model.clustering import Clustering
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.objectives import Moved
from knowclust.compiler.model.term import counted
from knowclust.compiler.terms.objective_bounds import ObjectiveBounds
from knowclust.support.arrays import Ints
from knowclust.support.budget import Budget


def fewest_moves(model: Model, moved: Moved, budget: Budget) -> Answer:
    """A repair, with the fewest rows as its `bound`. It leaves out the model's bounds on moves, and may break them."""
    bounds = model[ObjectiveBounds]
    relaxed = model.without(ObjectiveBounds).plus(bounds.take(~bounds.involves(Moved)))
    answer = repair(relaxed, moved.previous, budget, keeps_numbers=moved.free_names is None)
    return replace(answer, bound=answer.details.get("at_least"), details={})


def least_amount(moved: Moved, repaired: Answer) -> float:
    """What the fewest rows that must move count for, at the least."""
    return float(np.sort(moved.amounts[moved.previous >= 0])[: int(repaired.bound or 0)].sum())


def bounded_moves(model: Model) -> list[tuple[Moved, float]]:
    """The hard bounds on moves alone, each with the most that it allows. A repair chooses no clusters or rows."""
    bounds = model.lowered().hard()[ObjectiveBounds]
    return [
        (moved, (high - goal.constant) / factor)
        for goal, high in zip(bounds.objective, bounds.bounds.high, strict=True)
        for factor, moved in goal.parts
        if isinstance(moved, Moved) and len(goal.parts) == 1 and not model.is_selective
    ]


def settled_by(repaired: Answer, model: Model) -> Answer:
    """What the answer of `fewest_moves` shows of a model that differs at most in its bounds on moves."""
    if repaired.status == "infeasible":
        return repaired
    if repaired.labels is not None and model.is_met_by(Clustering.of(repaired.labels)):
        return replace(repaired, bound=None)
    if any(least_amount(moved, repaired) > most for moved, most in bounded_moves(model)):
        words = (
            f"at least {counted(int(repaired.bound or 0), 'row')} must move, which is more than is allowed"
        )
        return Answer("infeasible", repaired.backend, refutation=Refutation(words=words))
    return Answer("unknown", repaired.backend)


def decide(model: Model, budget: Budget, hint: Ints | None = None) -> Answer:
    """As `exact.decide`, but under a bound on moves a repair goes first."""
    tuning = budget.tuned(RepairTuning)
    if model.components.count > tuning.decided_components and (bounds := bounded_moves(model)):
        if refuted := exact.refute_quickly(model, budget):
            return refuted
        repaired = fewest_moves(model.hard(), bounds[0][0], budget.share(tuning.deciding_share))
        if (answer := settled_by(repaired, model)).status != "unknown":
            return answer
    return exact.decide(model, budget, hint)
