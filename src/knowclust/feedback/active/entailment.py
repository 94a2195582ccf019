"""Entailment: what the hard rules and the answers so far imply about a pair of rows.

The transitive closure of the links, and the terms that plainly keep rows apart, settle most pairs. On a small table
the exact side is then asked whether the rules can be met with the pair together, and with it apart.
"""

import numpy as np

from knowclust.backends import exact, poly
from knowclust.backends.answer import Answer
from knowclust.compiler.model.model import Model
from knowclust.compiler.terms.diameter import Diameter
from knowclust.compiler.terms.disjunctions import Bicliques
from knowclust.compiler.terms.linear import Cliques, Linear
from knowclust.compiler.terms.links import CannotLinks, MustLinks
from knowclust.feedback.active.tuning import QuestionTuning
from knowclust.support.arrays import Bools, Floats, Ints, Sets, Sparse
from knowclust.support.budget import Budget


class Contradiction(Exception):
    """The rules and the answers cannot all hold."""


class Entailment:
    def __init__(self, model: Model, budget: Budget, tuning: QuestionTuning) -> None:
        hard = model.hard()
        self.model = model = hard.at(hard.k) if len(hard.counts) == 1 else hard
        self.component = model.components.of_row.copy()  # Rows that must be together share a number.
        self._component_count, self._budget, self._tuning = model.components.count, budget, tuning
        self._must, self._cannot = MustLinks(), CannotLinks()  # The answers, and what followed from them.
        self._demands, self._capacities = _capacities(model)
        self._witnesses: list[Ints] = []
        # Whether anything can follow beyond the closure of the links and the number of groups that all differ.
        self.needs_proofs = not model.only(MustLinks)

    def add(self, row: int, others: Ints, same: bool) -> None:
        rows = np.full(len(others), row)
        if same:
            self._must = MustLinks.join([self._must, MustLinks.derived(rows, others)])
            joined = np.setdiff1d(self.component[others], self.component[row])
            self.component[np.isin(self.component, joined)] = self.component[row]
            self._component_count -= len(joined)
        else:
            self._cannot = CannotLinks.join([self._cannot, CannotLinks.derived(rows, others)])
        self._witnesses = [w for w in self._witnesses if ((w[others] == w[row]) == same).all()]

    def degrees(self) -> Ints:
        """For each row, roughly how many cannot-links its component has."""
        ends = [side for links in (self.model[CannotLinks], self._cannot) for side in (links.a, links.b)]
        ends = self.component[np.concatenate([*ends, self.model[Cliques].rows.members])]
        return np.bincount(ends, minlength=self.model.n)[self.component]

    def apart(self, row: int, others: Ints) -> Bools:
        """Which of `others` a link, a capacity or a diameter bound keeps out of the row's cluster."""
        model, component = self.model, self.component
        inside, excluded = component == component[row], np.zeros(model.n, np.bool_)
        for links in (model[CannotLinks], self._cannot):
            excluded[component[links.b[inside[links.a]]]] = True
            excluded[component[links.a[inside[links.b]]]] = True
        if excluded[component[row]]:
            raise Contradiction
        if len(sides := model[Bicliques]):
            for near, far in ((sides.left, sides.right), (sides.right, sides.left)):
                excluded[component[far.members[far.entries(_touched(near, inside))]]] = True
        if len(demands := self._demands):
            room = self._capacities - demands.totals(demands.values * inside[demands.members])
            excluded[component[demands.members[demands.values > np.repeat(room, demands.sizes)]]] = True
        for metric, limit, _ in model[Diameter].for_each_cluster.distinct_bounds():
            for member in np.flatnonzero(inside)[: self._tuning.measured_members]:
                is_far = metric.between(np.full(len(others), member), others) > limit
                excluded[component[others[is_far]]] = True
        return (excluded[component[others]] | (self._component_count <= model.counts[0])) & ~inside[others]

    def implied(self, a: int, b: int) -> bool | None:
        """True or False where the two rows can only be together, or only apart."""
        if self.component[a] == self.component[b] or self.model.counts[-1] == 1:
            return True
        if self.apart(a, np.array([b]))[0]:
            return False
        if not self.needs_proofs or self.model.n > self._tuning.refuted_rows:
            return None
        together, apart = self._may_be(a, b, True), self._may_be(a, b, False)
        if not (together or apart):
            raise Contradiction
        return None if together and apart else together

    def _may_be(self, a: int, b: int, same: bool) -> bool:
        if any((witness[a] == witness[b]) == same for witness in self._witnesses):
            return True
        link = (MustLinks if same else CannotLinks).derived(np.array([a]), np.array([b]))
        answer = self._decided(self.model.plus(self._must, self._cannot, link))
        if answer is not None and answer.labels is not None:
            self._witnesses = [answer.labels, *self._witnesses][: self._tuning.kept_witnesses]
        return answer is None or answer.status != "infeasible"

    def _decided(self, model: Model) -> Answer | None:
        budget = self._budget.within(self._tuning.seconds_for_a_pair)
        if model.n <= self._tuning.decided_rows:
            return exact.decide(model, budget)
        return poly.decide(model, budget) or exact.refute_quickly(model, budget)


def _touched(sets: Sets, inside: Bools) -> Ints:
    return np.flatnonzero(np.bincount(sets.owners[inside[sets.members]], minlength=len(sets)))


def _capacities(model: Model) -> tuple[Sparse, Floats]:
    """The sums with no negative coefficient that every cluster must keep under a bound; and the bounds."""
    limits = Linear.join([model[Linear], model[Cliques]]).for_each_cluster
    bounded = np.flatnonzero((limits.lone_sum >= 0) & np.isfinite(limits.bounds.high))
    demands = limits.counted_rows(bounded)
    growing = np.flatnonzero(demands.totals(demands.values < 0) == 0)
    high = limits.bounds.high[bounded[growing]]
    return demands.take(growing), high + 1e-9 * np.abs(high)
