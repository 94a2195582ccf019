"""Feasibility where clusters of a source may stay out of use, or rows be left out.

The arguments about partitions do not hold here. What is left is the aggregated relaxation, the local search, and the solvers.
"""

import math

import numpy as np

from knowclust.backends.answer import Answer, Refutation
from knowclust.backends.exact.proofs import BACKEND
from knowclust.backends.location.problem import with_own_rows
from knowclust.backends.selection.relaxation import Relaxation, Selection
from knowclust.compiler.model.clustering import UNASSIGNED
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.objectives import SumOfSquares
from knowclust.compiler.terms.named import InUse
from knowclust.support.budget import Budget


def by_construction(model: Model) -> Answer | None:
    """Two clusterings that often do: every row dealt out in turn, and as few rows as can be."""
    components, needed = model.components, model[InUse]
    k = int(
        model.counts[min(int(np.searchsorted(model.counts, len(set(needed.cluster)))), len(model.counts) - 1)]
    )
    clusters = np.argsort(~np.isin(np.arange(model.width), needed.cluster), kind="stable")[:k]
    tried = [clusters[np.arange(components.count) % k]]
    if components.is_optional is not None:
        order, fewest = (
            np.argsort(components.is_optional, kind="stable"),
            np.full(components.count, UNASSIGNED),
        )
        kept = order[: max(k, np.count_nonzero(~components.is_optional))]
        fewest[kept] = clusters[np.arange(len(kept)) % k]
        tried.append(fewest)
    for labels in (each[components.of_row] for each in tried):
        labels = labels if model.sites is None else with_own_rows(labels, model.sites, clusters)
        if model.is_met_by(model.clustering(labels)):
            return Answer("feasible", BACKEND, labels)
    return None


def relaxed(model: Model, budget: Budget) -> tuple[Answer | None, Selection | None]:
    """A refutation by the relaxation, or else what that suggests."""
    if (relaxation := Relaxation.of(model.optimising(SumOfSquares()), budget)) is None:
        return None, None
    if (selection := relaxation.solve()).bound < math.inf:
        return None, selection
    return Answer("infeasible", BACKEND, refutation=Refutation()), None
