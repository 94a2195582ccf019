"""The rules of an annealing, as the general search's kernels price them: soft ones at their costs, hard ones at one weight."""

from typing import Any

import numpy as np

from knowclust.backends.search import terms
from knowclust.backends.search.annealing.moves import IDLE, Stage, propose_step
from knowclust.backends.search.featureless import featureless_run
from knowclust.backends.search.moves import exact_delta
from knowclust.backends.search.terms import State
from knowclust.compiler.model.clustering import Clustering
from knowclust.compiler.model.model import Model
from knowclust.support.arrays import Ints
from knowclust.support.budget import Budget
from knowclust.support.jit import kernel
from knowclust.support.reference import Box, borrowed

_ROUNDING = 1e-4  # A violation is at least `HARD_STEP`, so a total under this is none.


class Rules:
    """For `slots` clusters, of which the start may leave the last ones empty."""

    def __init__(self, model: Model, start: Clustering, slots: int, budget: Budget) -> None:
        self.run = featureless_run(model.at(slots), Clustering(start.labels, slots), budget.seed, budget)
        self.has_hard = any(term.is_hard.any() for term in model.terms if not len(term.must_links[0]))
        self.dearest = max(float(prices.max(initial=0.0)) for prices in self.run.level.soft_prices)
        self.weight, self._empty = 0.0, np.zeros(2)  # The violation and the soft cost of an empty cluster.
        if start.k < slots:
            tight = featureless_run(model.at(start.k), start, budget.seed, budget)
            self._empty = np.subtract(self.run.score(), tight.score()) / (slots - start.k)

    @property
    def empty_cost(self) -> float:
        return float(self._empty @ [self.weight, 1.0])

    def measure(self, labels: Ints) -> tuple[float, float]:
        """Go to these labels of the items. Returns their violation and their soft cost."""
        self.run.move_to(labels)
        empty = np.count_nonzero(self.run.state.partition.sizes == 0)
        violation, cost = self.run.score() - empty * self._empty
        return float(violation) * (violation > _ROUNDING), float(cost)

    def charge(self, weight: float) -> None:
        """So much for a violation of 1. It takes effect from the next `measure`."""
        self.weight, penalties = weight, self.run.penalties
        penalties.make_exact(weight)
        for weights in penalties.weights.values():
            np.copyto(weights.current, weights.price, where=np.isfinite(weights.price))

    def take_steps(self, box: Box, stage: Stage) -> None:
        _take_steps(box, self.run.box, stage)


@kernel
def _price(s: State, i: int, b: int) -> float:
    objective, penalty = exact_delta(s, i, b)
    return objective + penalty


@kernel
def _take_steps(box: Box, rules_box: Box, stage: Stage) -> None:
    s: Any = borrowed(box)
    rules = borrowed(rules_box)
    work, rules_work = s.partition.work, rules.partition.work
    while work[0] < stage.most_work and s.totals[IDLE] < stage.patience:
        before = rules_work[0]
        propose_step(s, rules, _price, terms.apply, stage, True)
        work[0] += rules_work[0] - before
