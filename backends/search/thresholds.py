"""Bounds and objectives on the largest or smallest cluster, by the epigraph form: a search over thresholds.

`largest(Q)` is the least t that no cluster's Q passes. With t fixed, that is a linear constraint, which the search takes.
Under a hard bound the thresholds share out its slack. Under a soft one a cluster over a threshold pays for its excess,
which is an exact penalty at the right t, and a pattern search looks for that.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from knowclust.backends.search.balancing import factors_of, longest_first, rebalanced
from knowclust.backends.search.previous import counted_moves
from knowclust.compiler.model.clustering import Clustering
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.objectives import AssignmentCost, Largest, Moved, Objective, WeightedSum
from knowclust.compiler.model.term import Term
from knowclust.compiler.terms.links import MustLinks
from knowclust.compiler.terms.objective_bounds import ObjectiveBounds, in_each_cluster
from knowclust.support.arrays import Floats, Ints
from knowclust.support.budget import Budget

Search = Callable[[Model, Budget, Ints | None], Ints]  # Its labels may break rules.


@dataclass(frozen=True)
class ThresholdTuning:
    rounds: int = 6  # Of the pattern search,
    searched_rows: int = 150_000  # which looks through no more rows than this in all.
    effort: float = 0.2  # Of each.
    # A tight threshold is first relaxed, and then met by exchanges. It is to leave room for this share of a cluster's rows,
    least_share: float = 0.002
    least_room: float = 0.5  # and for so many typical rows,
    few_grains: float = 8.0  # unless one is worth no more than so many of the least steps of the sum.
    # Those exchanges move about so many rows for each cluster, which a bound on moves
    spared_moves: float = 4.0
    spared_share: float = 0.5  # keeps back for them, up to this share of it.
    compact_tries: int = 16  # At those exchanges,
    tried_rows: int = 5000  # with no more rows than this in all.


def at_thresholds(model: Model, labels: Ints) -> Model:
    """The model with linear constraints that these labels meet, in place of the hard bounds that they meet."""
    if not model[ObjectiveBounds].involves(Largest).any():
        return model
    return _Thresholds(model, Budget()).relaxed(Clustering(labels, model.k))


def search_thresholds(
    model: Model, budget: Budget, start: Ints | None, first_feasible: bool, search: Search
) -> Ints:
    """No worse than `start`. The labels may break rules."""
    state = _Thresholds(model, budget)
    if start is not None:
        state.offer(start)
    if (model.metric is None or first_feasible) and (start is not None or state.plain.only(MustLinks)):
        for labels in state.starts() if start is None else [start]:
            if start is not None or not state.is_done(first_feasible):
                state.offer_balanced(labels, is_compact=False)
        if (state.is_partitioning and not state.rank[0]) or state.is_done(first_feasible):
            return state.best.labels
    given = start if start is not None and model.metric is None else None
    state.offer_balanced(search(state.relaxed(None, is_loose=True), budget, given), is_compact=True)
    if state.rank[0] and not budget.expired():
        state.offer_balanced(search(state.relaxed(state.best), budget, state.best.labels), True)
    elif start is not None and state.best.labels is start and not state.is_done(first_feasible):
        state.offer(search(state.relaxed(state.best), budget, start))
    if not (state.term.is_hard.all() or state.rank[0] or state.is_done(first_feasible)):
        state.pattern_search(search)
    return state.best.labels


class _Thresholds:
    """Keeps the best clustering that it is offered."""

    def __init__(self, model: Model, budget: Budget) -> None:
        self.model, self.k, self.budget, self.tuning = model, model.k, budget, budget.tuned(ThresholdTuning)
        has_largest = model[ObjectiveBounds].involves(Largest)
        self.term = model[ObjectiveBounds].take(has_largest)
        self.plain = model.without(ObjectiveBounds).plus(model[ObjectiveBounds].take(~has_largest))
        self.can_balance = np.array([factors_of(goal) is not None for goal in self.term.objective])
        # Whether exchanges can do all that a search could.
        self.is_partitioning = self.plain.only(MustLinks) and list(
            self.can_balance & ~self.term.involves(AssignmentCost)
        ) == [True]
        self.floors = [
            np.array([part.floor(model.components, self.k) for _, part in goal.parts])
            for goal in self.term.objective
        ]
        self.best, self.rank = Clustering(model.components.of_row % self.k, self.k), (math.inf, math.inf)

    def offer(self, labels: Ints) -> bool:
        """Whether they are the best so far."""
        clustering, hard = Clustering(labels, self.k), self.model.hard()
        violation = sum(float(term.violation(clustering).sum()) for term in hard.terms)
        cost = self.model.objectives[-1].value(clustering) + self.model.soft_cost(clustering)
        if is_better := (violation, cost) < self.rank:
            self.best, self.rank = clustering, (violation, cost)
        return is_better

    def is_done(self, first_feasible: bool) -> bool:
        return not self.rank[0] and (first_feasible or self.rank[1] <= self.model.fixed_cost)

    # ---- By exchanges between two clusters at a time.

    def starts(self) -> Iterator[Ints]:
        """The previous clustering with its new rows dealt out, if there is one; and all the rows dealt out."""
        _, first = self.term.objective[int(self.term.is_hard.argmax())].parts_of(Largest)[0]
        components, dealt = self.model.components, longest_first(first, self.model.components, self.k)
        if (previous := counted_moves(self.model) or self.model.previous) is not None:
            home = previous.pinned(self.k).previous[components.first_rows][components.of_row]
            if np.bincount(
                labels := np.where((home >= 0) & (home < self.k), home, dealt), minlength=self.k
            ).all():
                yield labels
        yield dealt

    def offer_balanced(self, labels: Ints, is_compact: bool, effort: float = 1.0) -> bool:
        """The labels, and what evening out each violated entry makes of them."""
        is_better = self.offer(labels)
        for entry in np.argsort(~self.term.is_hard, kind="stable").tolist():
            own, clustering = self.term.take(np.array([entry])), Clustering(labels, self.k)
            is_worthwhile = self.can_balance[entry] and (own.is_hard[0] or self.model.metric is None)
            if is_worthwhile and own.violation(clustering)[0]:
                others = self.term.take(
                    (np.arange(len(self.term)) != entry) & ~self.term.violation(clustering).astype(bool)
                )
                rules = self.plain.plus(others).hard()
                is_many = is_compact and self.model.metric is not None
                tries = max(
                    1, min(self.tuning.compact_tries, self.tuning.tried_rows // self.model.n) * is_many
                )
                for attempt in range(tries if rules.is_met_by(clustering) else 0):
                    budget = replace(
                        self.budget,
                        seed=self.budget.seed + attempt,
                        effort=effort * self.budget.effort / tries**0.5,
                    )
                    labels = rebalanced(own, rules, clustering, budget, is_compact)
                    is_better |= self.offer(labels)
        return is_better

    # ---- By linear constraints.

    def relaxed(
        self,
        near: Clustering | None,
        far: Clustering | None = None,
        share: float = 0.0,
        is_loose: bool = False,
    ) -> Model:
        """The model with thresholds in place of the entries.

        Those of hard entries lie about the values that `near` has, or else about their floors. Those of soft entries are
        `share` of the way from their floors to the values that `far` has; at an infinite share there are none.
        """
        terms: list[Term] = []
        for entry, goal in enumerate(self.term.objective):
            floors, is_hard = self.floors[entry], self.term.is_hard[entry]
            guide = near if is_hard else far
            reached = floors if guide is None else np.array([part.value(guide) for _, part in goal.parts])
            limits = self._shared_out(goal, reached if is_hard else floors, floors, entry)
            weight = self.term.weight[entry] * self.term.bounds.unit[entry]
            for (factor, part), limit, floor, value in zip(goal.parts, limits, floors, reached, strict=True):
                if isinstance(part, Largest) and not is_hard and math.isinf(share):
                    continue
                if isinstance(part, Largest):
                    limit = (
                        max(limit, floor + self._least_room(part))
                        if is_loose and is_hard and self.can_balance[entry]
                        else limit
                    )
                    limit += 0.0 if is_hard else share * max(value - limit, 0.0)
                    terms.append(in_each_cluster(part, limit, weight * factor, self.k))
                elif part.constant_at(self.k) is None:
                    alone = WeightedSum(((1.0, part),), name=goal.name)
                    terms.append(ObjectiveBounds.of(alone, limit, weight=weight * factor))
        return (self._sparing_moves() if is_loose else self.plain).plus(*terms)

    def _sparing_moves(self) -> Model:
        """The other rules, with a part of any hard bound on moves kept back for the exchanges."""
        bounds, tuning = self.plain[ObjectiveBounds], self.tuning
        entries = zip(self.term.objective, self.term.is_hard & self.can_balance, strict=True)
        is_relaxed = any(
            is_exchanged and self._least_room(goal.parts_of(Largest)[0][1]) for goal, is_exchanged in entries
        )
        high = bounds.bounds.high.copy()
        for entry in np.flatnonzero(bounds.is_hard & is_relaxed).tolist():
            for factor, moved in bounds.objective[entry].parts_of(Moved):
                wanted = factor * moved.amounts.mean() * tuning.spared_moves * (self.k - 1)
                high[entry] -= min(
                    wanted, tuning.spared_share * (high[entry] - bounds.objective[entry].constant)
                )
        return self.plain.without(ObjectiveBounds).plus(
            replace(bounds, bounds=replace(bounds.bounds, high=high))
        )

    def _shared_out(self, goal: WeightedSum, bases: Floats, floors: Floats, entry: int) -> Floats:
        """A threshold for each part: its base, with a share of what the bound leaves, or less what it lacks."""
        factors, limits = np.array([factor for factor, _ in goal.parts]), bases.copy()
        free = [at for at, (_, part) in enumerate(goal.parts) if part.constant_at(self.k) is None]
        for done, at in enumerate(free):
            slack, rest = self.term.bounds.high[entry] - goal.constant - factors @ limits, free[done:]
            limits[at] = max(limits[at] + slack / factors[rest].sum(), floors[at])
            if (grain := _grain(goal.parts[at][1])) and rest[1:]:
                limits[at] = math.floor(limits[at] / grain + 1e-9) * grain + goal.parts[at][1].rounding
        return limits

    def _least_room(self, part: Largest) -> float:
        """A count needs none: the search meets it exactly."""
        tuning, size = self.tuning, self.model.n / self.k
        typical = float(np.abs(part.values - part.is_mean * part.values.mean()).mean())
        if part.is_mean:
            return typical * max(tuning.least_room / size, tuning.least_share)
        if np.abs(part.values).max() <= part.grain:
            return 0.0
        return typical * max(
            tuning.least_room * (typical > tuning.few_grains * part.grain), tuning.least_share * size
        )

    def pattern_search(self, search: Search) -> None:
        """Over how far the soft thresholds are from their floors, towards where a search that ignores them ends."""
        budget, tuning = replace(self.budget, effort=self.budget.effort * self.tuning.effort), self.tuning
        rounds = int(min(tuning.rounds, tuning.searched_rows / self.model.n) * max(1.0, self.budget.effort))
        far, share, step, way = self.best, 1.0, 0.5, -1
        if self.model.metric is not None and rounds:
            far = Clustering(search(self.relaxed(far, share=math.inf), budget, far.labels), self.k)
            share = float(self.offer(far.labels))
        for _ in range(rounds):
            if self.budget.expired() or self.is_done(False):
                break
            way = way if 0 <= share + way * step <= 1 else -way
            tried = self.relaxed(self.best, far, share + way * step)
            if self.offer_balanced(search(tried, budget, self.best.labels), False, tuning.effort):
                share, step = share + way * step, step / 2
            else:
                way, step = -way, step / 2 if way > 0 or not 0 < share < 1 else step


def _grain(part: Objective) -> float:
    return part.grain if isinstance(part, Largest) and not part.is_mean else 0.0
