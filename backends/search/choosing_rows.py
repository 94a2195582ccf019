"""Which optional rows to leave out. A first guess is searched as an ordinary problem on the other rows, and then improved.

The guess leaves out what the relaxation has no room for, and then the rows farthest from all others, as far as the bounds
allow or it pays. Where no other rule has a say, trimmed k-means (Cuesta-Albertos, Gordaliza and Matran) goes on from there.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from knowclust.backends.memetic import distances
from knowclust.backends.memetic.items import Items
from knowclust.backends.selection.costs import LinearCosts, hard_bounds, priced_entries
from knowclust.backends.selection.relaxation import Relaxation
from knowclust.backends.selection.subproblems import on_rows
from knowclust.compiler.model.clustering import UNASSIGNED
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.selection import Unassigned
from knowclust.compiler.terms.links import MustLinks, Ties
from knowclust.compiler.terms.objective_bounds import ObjectiveBounds
from knowclust.support.arrays import Bools, Floats, Ints
from knowclust.support.budget import Budget
from knowclust.support.threads import Pool

Search = Callable[[Model, Budget, Ints | None], Ints]  # Its labels may break rules.


@dataclass(frozen=True)
class TrimmingTuning:
    least_anchors: int = 64  # A row is first judged by its distance to a few of so many random rows,
    anchors_a_cluster: int = 6
    nearest_anchors: int = 3  # so that an outlier among them does not vouch for itself.
    steps: int = 30
    tolerance: float = 3e-4  # It ends with a step that gains less than this share of the cost.


class Incumbent:
    """The best labels that it has been offered, by the model's own terms. They are judged only once that is needed."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._labels: Ints | None = None
        self._rank: tuple[float, float] | None = (math.inf, math.inf)

    @property
    def labels(self) -> Ints:
        assert self._labels is not None
        return self._labels

    @property
    def rank(self) -> tuple[float, float]:
        """The violation of the hard rules, and the cost."""
        self._rank = self._rank or self._judged(self.labels)
        return self._rank

    @property
    def violation(self) -> float:
        return self.rank[0]

    def offer(self, labels: Ints) -> bool:
        rank = None if self._labels is None else self._judged(labels)
        if is_better := rank is None or rank < self.rank:
            self._labels, self._rank = labels, rank
        return is_better

    def _judged(self, labels: Ints) -> tuple[float, float]:
        model, clustering = self.model, self.model.clustering(labels)
        violation = sum(float(term.violation(clustering).sum()) for term in model.hard().terms)
        violation += abs(clustering.count - model.k)
        return violation, model.objectives[-1].value(clustering) + model.soft_cost(clustering)


class Trimming:
    """Leaves out the items that save the most, as far as that pays and the bounds on `unassigned` allow."""

    def __init__(self, model: Model, items: Items, pool: Pool, budget: Budget) -> None:
        self.model, self.items, self.pool, self.budget = model, items, pool, budget
        self.tuning = budget.tuned(TrimmingTuning)
        assert model.components.is_optional is not None
        self.may_leave = model.components.is_optional
        costs = LinearCosts.of_model(model) or LinearCosts.zero(model)
        self.prices = self._by_item(costs.left_out) * (
            items.penalty / model.penalty if model.penalty else 0.0
        )
        term = model[ObjectiveBounds]
        unpriced = np.setdiff1d(np.flatnonzero(~term.is_hard), priced_entries(model))
        soft = [
            (LinearCosts.of_sum(term.objective[entry], model), term.bounds.high[entry]) for entry in unpriced
        ]
        self.limits = [
            (
                self._by_item(form.left_out),
                high - form.constant - form.in_use.sum() - form.placed.values.sum(),
            )
            for form, high in (*hard_bounds(model), *soft)
            if form is not None and form.left_out.any()
        ]

    def _by_item(self, amounts: Floats) -> Floats:
        items = self.items
        return (
            amounts if len(items) == len(amounts) else np.bincount(items.of_row, amounts).astype(np.float64)
        )

    @cached_property
    def is_all(self) -> bool:
        """Whether nothing but distance and a price or one hard bound decides which rows are left out."""
        term = self.model[ObjectiveBounds]
        is_plain = all(isinstance(part, Unassigned) for goal in term.objective for _, part in goal.parts)
        is_plain &= len(term) - len(priced_entries(self.model)) == term.is_hard.sum() <= 1
        return is_plain and all(type(term) in (MustLinks, Ties, ObjectiveBounds) for term in self.model.terms)

    def chosen(self, squares: Floats, given: Bools | None = None) -> Bools:
        """Given each item's squared distance to its centre, and those that are left out anyway."""
        gains, out = squares * self.items.weights - self.prices, np.zeros(len(squares), np.bool_)
        out = out if given is None else given.copy()
        wanted = np.flatnonzero((gains > 0) & self.may_leave & ~out)
        for amounts, most in self.limits:
            wanted = _best_within(wanted, gains[wanted], amounts[wanted], most - amounts[out].sum())
        spare = len(out) - int(out.sum()) - self.model.k
        out[_best_within(wanted, gains[wanted], np.ones(len(wanted)), spare)] = True
        return out

    def remoteness(self) -> Floats:
        """In place of the squared distances to centres, before there are any."""
        points, tuning, rng = self.items.points, self.tuning, np.random.default_rng(self.budget.seed)
        count = min(len(points), max(tuning.least_anchors, tuning.anchors_a_cluster * self.model.k))
        anchors = points[rng.choice(len(points), count, replace=False)]
        return distances.shortlists(points, anchors, tuning.nearest_anchors, self.pool)[1][:, -1]

    def iterated(self, labels: Ints) -> Ints:
        """Lloyd's steps over the items, with those that are left out chosen afresh in each."""
        points, weights, k, cost = self.items.points, self.items.weights, self.model.k, math.inf
        for _ in range(self.tuning.steps):
            is_placed = labels >= 0
            centres = distances.means(points, weights * is_placed, labels * is_placed, k, self.pool)
            nearest, squares = distances.nearest(points, centres, self.pool)
            if cost == math.inf:
                cost = self._cost(squares, ~is_placed)
            out = self.chosen(squares)
            if (
                not np.bincount(nearest[~out], minlength=k).all()
                or (after := self._cost(squares, out)) > cost
            ):
                break
            labels, gain, cost = np.where(out, UNASSIGNED, nearest), cost - after, after
            if gain <= self.tuning.tolerance * cost or self.budget.expired():
                break
        return labels

    def _cost(self, squares: Floats, out: Bools) -> float:
        return distances.weighted_sum(squares * ~out, self.items.weights) + float(self.prices[out].sum())


def _best_within(items: Ints, gains: Floats, amounts: Floats, most: float) -> Ints:
    """Dantzig's greedy rule for a knapsack."""
    if amounts.sum() <= most:
        return items
    with np.errstate(divide="ignore"):
        worth = -gains / amounts
    room = int(
        min(
            len(items) - 1,
            (amounts == 0).sum() + max(most, 0) / amounts.min(where=amounts > 0, initial=np.inf),
        )
    )
    best = np.argpartition(worth, room)[: room + 1] if len(items) else items
    best = best[np.argsort(worth[best], kind="stable")]
    return items[best[np.cumsum(amounts[best]) <= most]]


def search_rows(
    model: Model, budget: Budget, start: Ints | None, first_feasible: bool, search: Search
) -> Ints:
    """For a model with k fixed and no clusters to choose. No worse than `start`, and the labels may break rules."""
    best = Incumbent(model)
    if start is not None:
        best.offer(start)
    with Pool(budget.threads) as pool:
        items = Items.of(model, pool, budget)
        trimming = Trimming(model, items, pool, budget)
        out = _without_room(model, items, budget) if start is None else items.item_labels(start) < 0
        if model.metric is not None and not first_feasible:
            out = trimming.chosen(trimming.remoteness(), None if trimming.is_all else out)
        labels = _on_the_others(model, out[items.of_row], start, budget, search)
        if trimming.is_all and model.metric is not None and not first_feasible:
            labels = items.row_labels(trimming.iterated(items.item_labels(labels)))
        best.offer(labels)
    return best.labels


def _without_room(model: Model, items: Items, budget: Budget) -> Bools:
    """The items that the relaxation leaves out."""
    out, relaxation = np.zeros(len(items), np.bool_), Relaxation.of(model, budget)
    if relaxation is not None and (rows := relaxation.suggest().left_out) is not None:
        out[items.of_row[rows]] = True
    return out if len(out) - out.sum() >= model.k else np.zeros_like(out)


def _on_the_others(model: Model, out: Bools, start: Ints | None, budget: Budget, search: Search) -> Ints:
    rows, labels = np.flatnonzero(~out), np.full(model.n, UNASSIGNED)
    if (inside := on_rows(model, rows)) is None:
        rows, inside = np.arange(model.n), on_rows(model, np.arange(model.n))
    assert inside is not None
    is_start = (
        start is not None and start[rows].min() >= 0 and np.bincount(start[rows], minlength=model.k).all()
    )
    labels[rows] = search(inside, budget, start[rows] if start is not None and is_start else None)
    return labels
