"""The general search with one more cluster, which holds the rows that are left out.

No rule counts that cluster and its rows add no squares, so `unassigned` is an assignment cost like any other. The population
search sees only the centres of the real clusters.
"""

from dataclasses import replace

import numpy as np

from knowclust.backends.memetic import distances, seeding
from knowclust.backends.memetic.descent import Candidate, Descent
from knowclust.backends.memetic.items import Items
from knowclust.backends.search import starts
from knowclust.backends.search.layout import Layout
from knowclust.backends.search.level import Level, Scale
from knowclust.backends.search.run import Run
from knowclust.backends.search.strategy import Strategy
from knowclust.backends.search.windows import with_windows_as_diameters
from knowclust.compiler.model.clustering import UNASSIGNED, Clustering
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.objectives import Moved, Objective
from knowclust.compiler.model.selection import Unassigned
from knowclust.compiler.terms.objective_bounds import ObjectiveBounds
from knowclust.support.arrays import Floats, Ints
from knowclust.support.budget import Budget

_RESUMED = 0.8  # The share of children that keep their parent's rows left out, and the others where they can.


def _with_outside(model: Model) -> Model:
    """With its costs as they are where label k stands for no cluster."""
    k, term = model.k, model[ObjectiveBounds]

    def relabelled(part: Objective) -> Objective:
        if isinstance(part, Moved):
            previous = part.pinned(k).previous
            return Moved(previous + (previous >= k), part.cells)
        return replace(part, label=k) if isinstance(part, Unassigned) else part

    sums = [
        replace(goal, parts=tuple((f, relabelled(part)) for f, part in goal.parts)) for goal in term.objective
    ]
    model = model.without(ObjectiveBounds).plus(replace(term, objective=np.array(sums, np.object_)))
    return with_windows_as_diameters(model.optimising(*map(relabelled, model.objectives)))


class LeavingOut(Descent):
    """Its candidates have label -1 for an item that is left out."""

    def __init__(self, model: Model, items: Items, budget: Budget, first_feasible: bool) -> None:
        super().__init__(items, model.k)
        self.model, self.may_leave, self.numbered = model, model.components.is_optional, model.is_numbered
        self.level = level = Level(
            _with_outside(model), Layout(items, self.k + 1, budget, may_leave=self.may_leave)
        )
        self.scale = Scale.of(level, self.initial_centres(0))
        self.strategy, tuning, count = Strategy(level, first_feasible), level.tuning, len(items)
        patience = tuning.patience * min(1, 0.1 + count / 200) + tuning.patience_an_item * count
        self.allowance, self.extension = min(tuning.most_allowance / 3, 2 * patience), tuning.extension
        self.precision = self.precision if level.is_small else tuning.tolerance
        self.price = float(level.terms["assignment"].weights.price.sum())  # Of a typical row.

    def improve(self, labels: Ints, seed: int) -> Candidate:
        run = self._run(labels, self._steered(1.0), seed)
        given = self._result(run)
        run.reopen()
        if given.violation:
            self.strategy.repair_and_polish(run, None)
        else:
            run.polish(30, self.level.tuning.tolerance * (not self.level.is_small), 2)
        return min(self._result(run), given, key=lambda one: one.rank)

    def from_centres(self, centres: Floats, parent: Candidate | None, seed: int) -> Candidate:
        rng, k = np.random.default_rng(seed), self.k
        labels, squares = distances.nearest(self.points, centres)
        is_resumed = parent is not None and rng.random() < _RESUMED
        if parent is not None and is_resumed:
            labels = self._shifted(parent, centres, labels, squares)
        elif not self.level.has_features:
            labels = rng.permutation(len(labels)) % k
        labels = self._filled(labels, squares)
        if self.numbered and not is_resumed:
            numbers = starts.renumbering(self.model, Clustering(self.items.row_labels(labels), k), rng)
            labels = numbers[labels]
        run = self._run(labels, self._steered(rng.random()), seed)
        self.strategy.descend(run, parent if is_resumed else None)
        return self._result(run)

    def initial_centres(self, seed: int) -> Floats:
        """Every other time from random rows, since seeding by distance finds the outliers."""
        rng = np.random.default_rng(seed)
        if seed % 2:
            return seeding.oversampled(self.points, self.weights, self.k, rng)
        return self.points[rng.choice(len(self.points), self.k, replace=False)].astype(np.float64)

    def _shifted(self, parent: Candidate, centres: Floats, nearest: Ints, squares: Floats) -> Ints:
        """Items stay where they were, unless a centre has come much nearer or their own has gone."""
        own = parent.labels.clip(0)
        least = distances.nearest(self.points, parent.centres)[1]
        regret = distances.own_squares(self.points, centres, own) - squares
        before = distances.own_squares(self.points, parent.centres, own) - least
        is_moved = np.where(parent.labels < 0, 2 * squares < least, regret > 2 * before + 1e-6 * squares)
        return np.where(is_moved, nearest, parent.labels)

    def _filled(self, labels: Ints, squares: Floats) -> Ints:
        """With no real cluster empty."""
        placed = np.flatnonzero(labels >= 0)
        placed = placed if len(placed) >= self.k else np.arange(len(labels))
        own, labels = labels[placed].clip(0), labels.copy()
        distances.fill_empty(own, squares[placed], self.k)
        labels[placed] = own
        return labels

    def _steered(self, share: float) -> Scale:
        """Penalties have to outgrow a row's price before it is left out, so they start this far on the way to it."""
        scale = self.scale
        if not self.level.has_features:
            factor = (self.price or scale.gap) / scale.gap
        else:
            factor = min(max(1.0, self.price / scale.gap), self.level.tuning.most_steering) ** share
        return replace(scale, gap=factor * scale.gap, margin=factor * scale.margin)

    def _run(self, labels: Ints, scale: Scale, seed: int) -> Run:
        return Run(self.level, scale, np.where(labels < 0, self.k, labels), seed)

    def _result(self, run: Run) -> Candidate:
        violation, cost = run.score()
        labels = np.where(run.labels == self.k, UNASSIGNED, run.labels)
        return Candidate(
            labels, run.centres[: self.k].copy(), cost, violation, run.work + self.level.tuning.setup_work
        )
