"""Multilevel refinement (Walshaw), for many rows: search on coarse nodes, and then refine and repair on the items.

Rules on neighbours come in by constraint generation: a row is held to one only once it has violated it, as few do.
"""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from knowclust.backends.memetic import distances, seeding
from knowclust.backends.memetic.descent import Candidate, Descent
from knowclust.backends.memetic.population import evolve
from knowclust.backends.search.coarse_problem import Contraction
from knowclust.backends.search.descent import LocalOptimum, SingleLevel
from knowclust.backends.search.layout import Layout
from knowclust.backends.search.level import Level
from knowclust.backends.search.run import Run
from knowclust.compiler.model.clustering import Clustering
from knowclust.compiler.model.model import Model
from knowclust.compiler.terms.neighbourhoods import Nearest, SoftSeparation
from knowclust.support.arrays import Floats, Ints, distinct, no_ints
from knowclust.support.budget import Budget
from knowclust.support.threads import Pool

_CHILDREN = 4
_DESCENTS_A_CLUSTER = 8  # A population pays only where the allowance holds this many fresh descents.
_INFEASIBLE_FACTOR = 15  # Multiplies the allowance while nothing meets the hard rules.
_COARSE_TIME = 0.6  # Of what a time limit leaves. A coarse clustering is worth nothing until it is refined.
_GENERATIONS = 10  # Of constraints.
_MOST_GENERATED = 0.01  # Of the rows. With more, one repair would break others without end.
_REPAIR_ITERATIONS = 100


@dataclass(frozen=True, eq=False)
class Refined(Candidate):
    coarse: LocalOptimum | None  # What it was refined from.


def isolated_rows(model: Model, layout: Layout) -> Ints:
    """At most k of those that have no neighbour at all under a hard rule."""
    return _without_neighbour(model.hard()[Nearest], Clustering(np.zeros(model.n, np.int64), 1), layout)[
        : layout.k
    ]


def _without_neighbour(term: Nearest, clustering: Clustering, layout: Layout) -> Ints:
    rows = (term.violating_rows(entry, clustering, layout.expired) for entry in range(len(term)))
    return distinct(np.concatenate([no_ints(), *rows]))


class Multilevel(Descent):
    """One descent is a whole coarse search, and counts as the whole allowance. More effort buys more of them."""

    allowance = 1.0

    def __init__(
        self,
        model: Model,
        layout: Layout,
        coarse: Contraction,
        isolated: Ints,
        pool: Pool,
        budget: Budget,
        first_feasible: bool = False,
    ) -> None:
        super().__init__(layout.items, layout.k)
        self.model, self.layout, self.pool, self.first_feasible = model, layout, pool, first_feasible
        self.contraction, self.isolated = coarse, isolated
        # Each isolated row needs a cluster to itself. With k of them, there is nothing to search for.
        self.budget = budget if len(self.isolated) < self.k else budget.within(0.0)
        builds = [
            partial(
                Level,
                coarse.model,
                replace(layout, items=coarse.items, is_coarse=True, watched_rows=self.isolated),
            ),
            partial(self._level, self.isolated),
        ]
        coarse_level, self.level = pool.map(lambda build: build(), builds)
        self.coarse = SingleLevel(coarse_level, pool, self.budget, first_feasible)
        self.coarse.allowance, self.coarse.extension = min(1.2e9, 2e8 + 2e7 * self.k), 1.0
        self._searched: dict[int, Refined] = {}  # By seed: what `improve` found afresh.

    def initial_centres(self, seed: int) -> Floats:
        return np.zeros((self.k, self.points.shape[1]))  # The coarse search draws its own.

    def from_centres(self, centres: Floats, parent: Candidate | None, seed: int) -> Refined:
        if parent is None and seed in self._searched:
            return self._searched[seed]
        best = self._coarse_search(parent.coarse if isinstance(parent, Refined) else None, seed)
        self.budget.progress("refining", None)
        labels = best.labels[self.contraction.of_item]
        run = Run(self.level, self.coarse.scale, labels, seed)
        was_feasible = not run.violation
        run.penalties.hand_down(best.penalties, self.coarse.level)
        if not self.first_feasible:
            # The last sweeps gain least, so only further effort spends them on very many rows.
            tolerance = self.level.tuning.tolerance
            run.descend_greedily(30, tolerance * (1 if parent else min(max(1, 6e-6 * len(labels)), 6)))
        run.repair(_REPAIR_ITERATIONS, is_hurried=True)
        if run.violation:
            run.repair_with_exact_penalties(10)
        if run.violation and was_feasible:
            run = Run(self.level, self.coarse.scale, labels, seed)
        return self._finished(run, seed, best)

    def improve(self, labels: Ints, seed: int) -> Refined:
        """The labels are improved where they stand, and a search of its own is made as well."""
        labels = labels.copy()
        distances.fill_empty(labels, np.zeros(len(labels)), self.k)
        run = Run(self.level, self.coarse.scale, labels, seed)
        given = self._result(run, None, is_known=not len(self.model[Nearest]))
        if self.budget.expired():
            return given
        fresh = self._searched[seed] = self.restart(seed)  # type: ignore[assignment]
        if not fresh.violation and fresh.cost < 0.99 * given.cost:
            return self._searched[seed]
        run = Run(self.level, self.coarse.scale, labels, seed)
        run.repair(_REPAIR_ITERATIONS, is_hurried=True)
        return min(self._finished(run, seed, None), self._searched[seed], given, key=lambda one: one.rank)

    def _level(self, watched_rows: Ints) -> Level:
        return Level(self.model, replace(self.layout, watched_rows=watched_rows))

    def _coarse_search(self, start: LocalOptimum | None, seed: int) -> LocalOptimum:
        """With many clusters, work is better spent on one clustering than on a population: a (1 + 4) strategy."""
        coarse, k, rng = self.coarse, self.k, np.random.default_rng(seed)
        budget = replace(self.budget.share(_COARSE_TIME), seed=seed, effort=min(self.budget.effort, 1.0))
        coarse.budget = coarse.level.layout.budget = budget

        def relocated(seed: int) -> LocalOptimum:
            own = np.random.default_rng(seed)
            count = int((1 + k / 25) ** own.random())
            centres = seeding.relocated(
                coarse.points, coarse.weights, best.centres, count, own.random() < 0.8, own
            )
            return coarse.from_centres(centres, best, seed)

        children = [start] if start else self.pool.map(coarse.restart, [2 * seed, 2 * seed + 1])
        best, work = min(children, key=lambda one: one.rank), sum(one.work for one in children)
        if k < 3 or work / len(children) * _DESCENTS_A_CLUSTER * k < coarse.allowance:
            evolved = evolve(coarse, self.pool, budget, best, first_feasible=self.first_feasible)
            assert isinstance(evolved, LocalOptimum)
            return evolved
        while not budget.expired() and (best.violation or not self.first_feasible):
            allowed = coarse.allowance * budget.effort * (_INFEASIBLE_FACTOR if best.violation else 1)
            if work >= allowed:
                break
            budget.progress("searching", work / allowed)
            children = self.pool.map(relocated, rng.integers(2**31, size=_CHILDREN).tolist())
            best = min(best, *children, key=lambda one: one.rank)
            work += sum(one.work for one in children)
        return best

    def _finished(self, run: Run, seed: int, coarse: LocalOptimum | None) -> Refined:
        if not self.first_feasible:
            run.polish(10, min(self.level.tuning.tolerance, 1e-10 * len(self.items)), 1)
        term, watched = self.model[Nearest], self.isolated
        is_known = not len(term)
        for _ in range(_GENERATIONS):
            if is_known or self.budget.expired():
                break
            violating = _without_neighbour(
                term, Clustering(self.items.row_labels(run.labels), self.k), self.layout
            )
            is_known = bool(np.isin(violating, watched).all())
            if is_known or (term.is_hard.all() and len(violating) > _MOST_GENERATED * self.model.n):
                break
            watched = distinct(np.r_[watched, violating])
            run = Run(self._level(watched), run.scale, run.labels, seed)
            run.activity.wake_at[run.activity.degree == 0] = math.inf
            run.penalties.hold_firmly()
            run.repair(_REPAIR_ITERATIONS, is_hurried=True)
            run.polish(3, 0.0, 1)
        return self._result(run, coarse, is_known and bool(term.is_hard.all()))

    def _result(self, run: Run, coarse: LocalOptimum | None, is_known: bool) -> Refined:
        """`is_known` says that the level has every row that violates a rule on neighbours."""
        violation, cost = run.score()
        if not is_known and coarse and self.budget.expired():
            violation += self.model[Nearest].is_hard.any()
        elif not is_known or (len(self.model[SoftSeparation]) and not self.budget.expired()):
            violation, cost = run.score_on_model()
        # A failure has had its extra time in the coarse search, and so uses up that of the outer one.
        return Refined(
            run.labels.copy(), run.centres.copy(), cost, violation, 3.0 if violation else 0.9, coarse
        )
