"""Which k clusters of a source to use: those that the relaxation suggests, and then an interchange search (Teitz and Bart).

Each choice is judged by a short search of its own, unless the relaxation shows that it cannot gain.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from knowclust.backends.search.choosing_rows import Incumbent, Search
from knowclust.backends.selection import flow
from knowclust.backends.selection.costs import LinearCosts
from knowclust.backends.selection.relaxation import Relaxation
from knowclust.backends.selection.subproblems import on_clusters
from knowclust.compiler.model.clustering import UNASSIGNED
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.objectives import TOLERANCE
from knowclust.compiler.terms.linear import Linear
from knowclust.compiler.terms.named import InUse
from knowclust.support.arrays import Floats, Ints
from knowclust.support.budget import Budget


@dataclass(frozen=True)
class ChoiceTuning:
    # Of the bounds, for suggestions that leave ever more room.
    margins: tuple[float, ...] = (0.0, 0.02, 0.1, 0.3)
    trials: int = 10  # So many choices in a row may fail to gain,
    tried_rows: int = 60_000  # and no more rows than this are searched in all the trials.
    looks: int = 6  # For each trial, so many choices may be looked at.
    effort: float = 0.08  # Of a trial.


def search_clusters(
    model: Model, budget: Budget, start: Ints | None, first_feasible: bool, search: Search
) -> Ints:
    """For a model with k fixed. No worse than `start`, and the labels may break rules."""
    return _Interchange(model, budget, first_feasible, search).run(start)


class _Interchange:
    def __init__(self, model: Model, budget: Budget, first_feasible: bool, search: Search) -> None:
        self.model, self.budget, self.first_feasible, self.search = model, budget, first_feasible, search
        self.tuning, self.best = budget.tuned(ChoiceTuning), Incumbent(model)
        self.relaxation, needed = Relaxation.of(model, budget), model[InUse]
        self.is_needed = np.isin(np.arange(model.width), needed.cluster[needed.is_hard])
        self.type_of = np.arange(model.width) if self.relaxation is None else self.relaxation.type_of
        if self.relaxation is not None:  # It knows only the linear rules.
            others = [term.numbered_clusters for term in model.terms if not self.relaxation.knows(term)]
            for clusters in others:
                self.type_of = np.where(
                    np.isin(np.arange(model.width), clusters), -1 - np.arange(model.width), self.type_of
                )
        self.seen: set[bytes] = set()
        self.floor = -math.inf

    def run(self, start: Ints | None) -> Ints:
        budget, tuning, best = self.budget, self.tuning, self.best
        allowed = int(tuning.tried_rows / self.model.n * budget.effort)
        given = [] if start is None or self.model.clustering(start).count != self.model.k else [start]
        choices = self._first_choices(given)
        first = next(choices)
        if given:
            best.offer(given[0])
        self._try(first, given[0] if given else None, budget.share(0.6) if allowed else budget)
        searched, idle, looks = best.labels, 0, tuning.looks * tuning.trials * max(1.0, budget.effort)
        briefly = replace(budget.share(0.5), effort=budget.effort * tuning.effort)
        while (
            (allowed > 0 or best.violation)
            and idle < tuning.trials
            and not (self._is_done or briefly.expired())
        ):
            clusters, near = next(choices, None), None
            if clusters is None and (swap := next(self._swaps(), None)) is not None:
                clusters, near = swap
            if clusters is None or (looks := looks - 1) < 0:
                break
            if self._may_gain(clusters):
                allowed, idle = allowed - 1, 0 if self._try(clusters, near, briefly) else idle + 1
        if best.labels is not searched and not (self._is_done or budget.expired()):
            self._try(self.model.clustering(best.labels).used, best.labels, budget)
        return best.labels

    @property
    def _is_done(self) -> bool:
        violation, cost = self.best.rank
        return not violation and (self.first_feasible or cost <= self.floor + TOLERANCE * abs(cost))

    def _is_new(self, clusters: Ints) -> bool:
        key, count = np.sort(self.type_of[clusters]).tobytes(), len(self.seen)
        self.seen.add(key)
        return len(self.seen) > count

    def _may_gain(self, clusters: Ints) -> bool:
        if self.relaxation is None:
            return True
        bound, (violation, cost) = self.relaxation.suggest(clusters=clusters).bound, self.best.rank
        return bound < (math.inf if violation else cost - TOLERANCE * abs(cost))

    def _try(self, clusters: Ints, near: Ints | None, budget: Budget) -> bool:
        """Whether a search on these clusters, from labels that use just them, finds the best so far."""
        if (inside := on_clusters(self.model, clusters)) is None:
            return self.best.offer(clusters[self.model.components.of_row % len(clusters)])
        start = None if near is None else np.where(near < 0, UNASSIGNED, np.searchsorted(clusters, near))
        return self.best.offer(np.r_[clusters, UNASSIGNED][self.search(inside, budget, start)])

    # ---- The choices.

    def _first_choices(self, given: list[Ints]) -> Iterator[Ints]:
        """At least one."""

        def suggested() -> Iterator[Ints | None]:
            yield from (self.model.clustering(labels).used for labels in given)
            # Where no choice costs more than another, the one with the most room leaves the search the freest.
            is_free = self.relaxation is not None and self.relaxation.is_indifferent
            for margin in sorted(self.tuning.margins, reverse=is_free) if self.relaxation else ():
                assert self.relaxation is not None
                selection = self.relaxation.suggest(margin)
                self.floor = self.floor if margin else selection.bound
                yield selection.clusters
            yield np.sort(np.argsort(-self._attraction(), kind="stable")[: self.model.k])

        return (clusters for clusters in suggested() if clusters is not None and self._is_new(clusters))

    def _attraction(self) -> Floats:
        """The clusters that are needed come first, and then those that the rows prefer, that are cheap, and that are roomy."""
        model = self.model
        costs = LinearCosts.of_model(model) or LinearCosts.zero(model)
        savings = -costs.placed.totals()
        if (relaxed := flow.least_cost(model, self.budget)) is not None and relaxed.labels is not None:
            is_kept = relaxed.labels[costs.placed.members] == costs.placed.owners
            savings = -costs.placed.totals(costs.placed.values * is_kept) + 1e-3 * savings
        rank = np.lexsort(
            [model[Linear].size_bounds(model.n, model.width)[1], savings - costs.in_use, self.is_needed]
        )
        return np.argsort(rank).astype(np.float64)

    def _swaps(self) -> Iterator[tuple[Ints, Ints]]:
        """New choices with one cluster in the place of another, at random; each with the best labels to match."""
        labels, rng = self.best.labels, np.random.default_rng([self.budget.seed, len(self.seen)])
        used = self.model.clustering(labels).used
        leaving, joining = used[~self.is_needed[used]], np.setdiff1d(np.arange(self.model.width), used)
        leaving, joining = (
            some[np.unique(self.type_of[some], return_index=True)[1]] for some in (leaving, joining)
        )
        pairs = len(leaving) * len(joining)
        for pair in rng.choice(pairs, min(pairs, len(self.seen) + 1), replace=False).tolist():
            old, new = leaving[pair // len(joining)], joining[pair % len(joining)]
            if self._is_new(clusters := np.sort(np.where(used == old, new, used))):
                yield clusters, np.where(labels == old, new, labels)
