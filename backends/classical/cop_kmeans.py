"""COP-k-means (Wagstaff, Cardie, Rogers and Schrödl): each must-link component, one after another, takes the
nearest centre that none of its cannot-links has taken."""

import math

import numpy as np

from knowclust.backends.answer import Answer
from knowclust.backends.classical.call import Call
from knowclust.backends.classical.lloyd import Lloyd, Run
from knowclust.support.arrays import Floats, Ints


class CopKMeans(Lloyd):
    def descend(self, centres: Floats, labels: Ints | None = None) -> Run:
        """A pass may raise the cost or get stuck, so the best one before any dead end is kept."""
        order, count = self.call.options["order"], len(self.links.linked)
        if order == "inductive":
            self._order = self.links.inductive_order
        else:
            self._order = self.rng.permutation(count) if order == "random" else np.arange(count)
        self._stuck, best = 0, None
        for assigned, means in self.passes(centres, None):
            if self._stuck:
                return best or Run(assigned, self._stuck, math.inf)
            run = self.evaluate(assigned, means)
            best = run if best is None or run.cost <= best.cost else best
        assert best is not None
        return best

    def place(self, costs: Floats, free: Ints, labels: Ints | None) -> Ints:
        labels = np.full(len(costs), -1)
        self._stuck = self.links.sweep(costs, self._order, labels, free)
        return labels


def solve(call: Call) -> Answer:
    method = CopKMeans(call)
    best = None if method.is_infeasible else method.best_run()
    if best is None or best.violations:
        note = "reached a dead end, which does not show that the rules conflict; `auto` decides that"
        return Answer("unknown", call.name, note=f"`{call.name}` {note}")
    return call.found(method.items.row_labels(best.labels))
