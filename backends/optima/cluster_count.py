"""The fewest clusters, by doubling and then bisection on k."""

import numpy as np

from knowclust.backends.answer import Answer
from knowclust.backends.exact.counting import counts_left
from knowclust.backends.optima.bisection import Bisection, BisectionTuning, FiniteScale
from knowclust.backends.optima.soft_cost import Decide, decided
from knowclust.compiler.model.model import CountRule, Model
from knowclust.compiler.model.objectives import ClusterCount
from knowclust.support.budget import Budget


def fewest_clusters(model: Model, objective: ClusterCount, budget: Budget, decide: Decide) -> Answer:
    model = model.hard()
    if not len(counts := counts_left(model, budget)):
        return decided(decide, model, budget)
    scale = _Counts(model, decide, counts.astype(np.float64))
    return Bisection(scale, float(counts[0]), float(counts[-1])).search(budget)


class _Counts(FiniteScale):
    def between(self, low: float, high: float) -> float:
        """No more than doubling, since a question costs more with more clusters."""
        return self.below(min((low + high) / 2, 2 * low + 1) + 0.5)

    def probe(self, low: float, limit: float, budget: Budget) -> Answer:
        is_large = self.model.components.count > budget.tuned(BisectionTuning).few_components
        if low == limit or is_large:  # One k is much easier to search than a range.
            answer = decided(self.decide, self.model.at(int(limit)), budget)
            if low == limit or answer.status != "infeasible":
                return answer
        return decided(self.decide, self.model.plus(CountRule(int(low), int(limit))), budget)
