"""The most or the fewest connected clusters, by the local search: each answer is split or merged into the next start.

For the most above a floor, this is the max-p-regions problem (Duque, Anselin and Rey).
"""

from dataclasses import dataclass, replace

import numpy as np

from knowclust.backends import heuristic
from knowclust.backends.answer import Answer
from knowclust.backends.exact.counting import counts_left
from knowclust.compiler.model.clustering import Clustering
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.objectives import SumOfSquares
from knowclust.compiler.terms.pieces import Pieces
from knowclust.support.arrays import Ints
from knowclust.support.budget import Budget


@dataclass(frozen=True)
class ConnectedCountTuning:
    exact_components: int = 30  # With no more, bisection proves the best count.
    leap_effort: float = 0.01  # Of a search that is several counts from the best so far,
    step_effort: float = 0.08  # and of one at the next.


def suits(model: Model, tuning: ConnectedCountTuning | None = None) -> bool:
    is_large = model.components.count > (tuning or ConnectedCountTuning()).exact_components
    return is_large and not model.is_selective and bool(model[Pieces].is_contiguity.any())


def best_count(model: Model, budget: Budget, known: Ints | None) -> Answer | None:
    """By the first objective, which is the number of clusters. None if the search finds no clustering."""
    tuning, is_most = budget.tuned(ConnectedCountTuning), model.objectives[0].is_maximised
    model = model.hard().optimising(SumOfSquares())
    counts = counts_left(model, budget)[:: 1 if is_most else -1]  # The best is last.
    if not len(counts):
        return None

    def attempt(place: int, start: Ints | None, effort: float) -> Ints | None:
        k = int(counts[place])
        if not len((at_k := model.at(k)).counts) or budget.expired():
            return None
        budget.progress(f"trying {k} clusters", None)
        # The smallest clusters become strays, which are shared out.
        if start is not None and start.max() >= k:
            rank = np.argsort(np.argsort(-np.bincount(start), kind="stable"))[start]
            start = np.where(rank < k, rank, 0)
        found = heuristic.attempt(
            at_k, replace(budget, effort=budget.effort * effort), start, first_feasible=True
        )
        return found.labels if found and found.feasible else None

    labels, last = known, len(counts) - 1
    place = -1 if known is None else int(np.abs(counts - Clustering.of(known).k).argmin())
    for fraction in (0.6, 0.3, 0.9, 0.0, 1.0):
        if (
            place < (tried := round(fraction * last))
            and (found := attempt(tried, None, tuning.leap_effort)) is not None
        ):
            labels, place = found, tried
            break
    if labels is None:
        return None
    step = max(1, (last - place) // 4)
    while place < last:
        step = min(step, last - place)
        found = attempt(place + step, labels, tuning.leap_effort if step > 1 else tuning.step_effort)
        if found is not None:
            labels, place = found, place + step
        elif not (step := step // 2):
            break
    return Answer("optimal" if place == last else "feasible", "kmeans", labels, float(counts[-1]))
