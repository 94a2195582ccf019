"""Which optional rows to leave out. A first guess is searched as an ordinary problem on the other rows, and then improved.

The guess leaves out what the relaxation has no room for, and then the rows farthest from all others, as far as the bounds
allow or it pays. Where no other rule has a say, trimmed k-means (Cuesta-Albertos, Gordaliza and Matran) goes on from there,
and otherwise the general search of `leaving_out`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from knowclust.backends.memetic import distances
from knowclust.backends.memetic.items import Items
from knowclust.backends.memetic.population import evolve
from knowclust.backends.search.windows import with_windows_as_diameters
from knowclust.backends.selection.costs import LinearCosts, hard_bounds, priced_entries
from knowclust.backends.selection.relaxation import Relaxation
from knowclust.backends.selection.subproblems import on_rows, with_all_placed
from knowclust.compiler.model.clustering import UNASSIGNED, Clustering
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.objectives import TOLERANCE, AssignmentCost, SumOfSquares
from knowclust.compiler.model.selection import Unassigned
from knowclust.compiler.terms.diameter import Diameter
from knowclust.compiler.terms.links import MustLinks, Ties
from knowclust.compiler.terms.neighbourhoods import Nearest, SoftSeparation
from knowclust.compiler.terms.objective_bounds import ObjectiveBounds
from knowclust.compiler.terms.pieces import Pieces
from knowclust.compiler.terms.spread import Spread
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
    mean_shifts: int = 4
    tolerance: float = 3e-4  # It ends with a step that gains less than this share of the cost.
    guess_effort: float = 0.15  # Of the search on the guess, where the general search follows.
    evolved_items: int = 30_000  # With more, the general search is one descent from the guess.
    # With no squares in the objective, all those of a bounded diameter cost so much of a unit.
    guidance: float = 1e-3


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
    best, tuning, kernel_model = Incumbent(model), budget.tuned(TrimmingTuning), for_kernels(model)
    is_whole = sum(map(len, kernel_model.terms)) == sum(map(len, model.terms))
    if start is not None:
        best.offer(start)
    with Pool(budget.threads) as pool:
        items = Items.of(model, pool, budget)
        trimming = Trimming(model, items, pool, budget)
        is_trimmed = model.metric is not None and not first_feasible
        floor, out = _without_room(model, items, budget)
        out = out if start is None else items.item_labels(start) < 0
        if is_trimmed and (start is None or trimming.is_all or not is_whole or not out.any()):
            out = trimming.chosen(trimming.remoteness(), None if trimming.is_all else out)
        is_followed = is_whole and not trimming.is_all and len(items) <= tuning.evolved_items
        first = (
            replace(budget.share(0.3), effort=budget.effort * tuning.guess_effort)
            if is_followed
            else budget.share(0.7)
        )
        labels = (
            None if start is not None or model.metric is not None else _in_balls(model, first, search, pool)
        )
        if labels is not None:
            best.offer(labels)
        if labels is None or best.violation or len(items) <= tuning.evolved_items:
            labels = _on_the_others(model, out[items.of_row], start, first, search)
        if trimming.is_all and is_trimmed:
            labels = items.row_labels(trimming.iterated(items.item_labels(labels)))
        best.offer(labels)
        if (trimming.is_all and is_trimmed) or budget.expired():
            return best.labels
        violation, cost = best.rank
        if not violation and (first_feasible or cost <= floor + TOLERANCE * abs(cost)):
            return best.labels
        general = budget if is_whole else budget.share(0.5)
        labels = _generally(kernel_model, items, best.labels, floor, pool, general, first_feasible)
    if not is_whole and not budget.expired() and ((labels < 0) != (best.labels < 0)).any():
        best.offer(_on_the_others(model, labels < 0, labels, budget, search))
    best.offer(labels)
    return best.labels


def for_kernels(model: Model) -> Model:
    """Without the rules that the general search cannot take while it leaves rows out."""
    term = model[ObjectiveBounds]
    is_kept = np.array(
        [all(isinstance(part, AssignmentCost) for _, part in goal.parts) for goal in term.objective], np.bool_
    )
    return model.without(Nearest, SoftSeparation, Spread, Pieces, ObjectiveBounds).plus(term.take(is_kept))


def _generally(
    model: Model, items: Items, start: Ints, floor: float, pool: Pool, budget: Budget, first_feasible: bool
) -> Ints:
    from knowclust.backends.search.leaving_out import LeavingOut  # It loads the general kernels.

    tuning, diameters = budget.tuned(TrimmingTuning), with_windows_as_diameters(model)[Diameter]
    is_featureless = model.metric is None and isinstance(model.objectives[0], SumOfSquares)
    if is_featureless and len(diameters):  # Compact clusters hold the most rows.
        items = Items.of(model.optimising(SumOfSquares(diameters.metric[0])), pool, budget)
        squares = float(np.square(items.points).sum(axis=1) @ items.weights)
        items = replace(items, penalty=(squares or 1.0) / tuning.guidance)
    descent = LeavingOut(model, items, budget, first_feasible)
    if is_featureless and model.penalty:
        slack = tuning.guidance if len(diameters) else TOLERANCE * abs(floor)
        descent.lower_bound = items.penalty * (max(floor, 0.0) / model.penalty + slack)
    found = descent.improve(items.item_labels(start), budget.seed)
    if len(items) <= tuning.evolved_items or found.violation:
        found = evolve(descent, pool, budget, found, first_feasible=first_feasible)
    return items.row_labels(found.labels)


def _without_room(model: Model, items: Items, budget: Budget) -> tuple[float, Bools]:
    """About the least cost, and the items that the relaxation leaves out or that have no neighbour."""
    floor, out, relaxation = 0.0, np.zeros(len(items), np.bool_), Relaxation.of(model, budget)
    if relaxation is not None and (selection := relaxation.suggest()).left_out is not None:
        floor, out[items.of_row[selection.left_out]] = max(selection.bound, 0.0) * relaxation.is_exact, True
    near, together = model[Nearest], Clustering(np.zeros(model.n, np.int64), 1)
    for entry in np.flatnonzero(near.is_hard).tolist():
        out[items.of_row[near.violating_rows(entry, together)]] = True
    assert model.components.is_optional is not None
    out &= model.components.is_optional
    return floor, out if len(out) - out.sum() >= model.k else np.zeros_like(out)


def _in_balls(model: Model, budget: Budget, search: Search, pool: Pool) -> Ints | None:
    """Under a diameter bound: k-means, and then mean shift, with the optional rows beyond half the bound left out."""
    term, components = with_windows_as_diameters(model.hard())[Diameter].for_each_cluster, model.components
    if not len(term) or components.is_optional is None:
        return None
    metric, radius = term.metric[0], term.limit[0] / 2
    linked = with_all_placed(model.with_terms([model[MustLinks], model[Ties]]))
    labels = search(linked.optimising(SumOfSquares(metric)), budget, None)
    points, is_inside = metric.coordinates, np.ones(model.n, np.bool_)
    for _ in range(budget.tuned(TrimmingTuning).mean_shifts):
        centres = distances.means(points, is_inside.astype(np.float64), labels, model.k, pool)
        is_far = distances.own_squares(points, centres, labels) > radius**2
        inside = ~(components.is_optional & (np.bincount(components.of_row, is_far) > 0))[components.of_row]
        if not np.bincount(labels[inside], minlength=model.k).all():
            break
        is_inside = inside
    return np.where(is_inside, labels, UNASSIGNED)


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
