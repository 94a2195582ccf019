"""The fewest clusters, by doubling and then bisection on k; and the most, by bisection."""

from dataclasses import replace

import numpy as np

from knowclust.backends.answer import Answer
from knowclust.backends.exact.counting import counts_left
from knowclust.backends.optima.bisection import Bisection, BisectionTuning, FiniteScale
from knowclust.backends.optima.soft_cost import Decide, decided
from knowclust.compiler.model.clustering import Clustering
from knowclust.compiler.model.model import CountRule, Model
from knowclust.compiler.model.objectives import ClusterCount, MostClusters
from knowclust.support.budget import Budget


def fewest_clusters(model: Model, objective: ClusterCount, budget: Budget, decide: Decide) -> Answer:
    model = model.hard()
    if not len(counts := counts_left(model, budget)):
        return decided(decide, model, budget)
    scale = _Counts(model, decide, counts.astype(np.float64))
    return Bisection(scale, float(counts[0]), float(counts[-1])).search(budget)


def most_clusters(model: Model, objective: MostClusters, budget: Budget, decide: Decide) -> Answer:
    model = model.hard()
    if not len(counts := counts_left(model, budget)):
        return decided(decide, model, budget)
    values = -counts[::-1].astype(np.float64)
    answer = Bisection(_NegatedCounts(model, decide, values), values[0], values[-1], values[0]).search(budget)
    return answer if answer.bound is None else replace(answer, bound=-float(answer.bound))


class _Counts(FiniteScale):
    def between(self, low: float, high: float) -> float:
        """No more than doubling, since a question costs more with more clusters."""
        return self.below(min((low + high) / 2, 2 * low + 1) + 0.5)

    def probe(self, low: float, limit: float, budget: Budget) -> Answer:
        is_large = self.model.components.count > budget.tuned(BisectionTuning).few_components
        if low == limit or is_large:  # One k is much easier to search than a range.
            answer = decided(self.decide, self.model.at(int(abs(limit))), budget)
            if low == limit or answer.status != "infeasible":
                return answer
        least, most = sorted((int(abs(low)), int(abs(limit))))
        return decided(self.decide, self.model.plus(CountRule(least, most)), budget)


class _NegatedCounts(_Counts):
    """So that less is better."""

    def between(self, low: float, high: float) -> float:
        return self.below((low + high) / 2 + 0.5)

    def value(self, clustering: Clustering) -> float:
        return -super().value(clustering)
