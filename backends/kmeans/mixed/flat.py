"""The descent over one set of items: the form's own blocks, or coarse ones."""

import math
from dataclasses import dataclass, replace

import numpy as np

from knowclust.backends.kmeans.mixed import starts
from knowclust.backends.kmeans.mixed.state import Model
from knowclust.backends.kmeans.mixed.walk import THOROUGH_ITEMS, Prices, Walk
from knowclust.backends.memetic import distances, seeding
from knowclust.backends.memetic.descent import Candidate, Descent
from knowclust.backends.memetic.items import Items
from knowclust.compiler.misses import find_misses
from knowclust.compiler.normal import NormalForm
from knowclust.support.arrays import Floats, Ints
from knowclust.support.budget import Budget

_SMALL_ITEMS = 1000
_ANNEALED_MOVES = 2_000_000
_TOLERANCE = 1e-4
_MENDINGS = 3
_INHERITED = 30  # A walk takes over penalties of at most so many times the opening ones.
_HOPELESS = 1.002
_SETUP_WORK = 2.5e5  # The interpreter's share of a descent.


@dataclass(frozen=True, eq=False)
class Found(Candidate):
    """A candidate, with what lets a descent near it leave most of it alone."""

    gap: float
    prices: Prices
    rival: Ints
    margin: Floats
    blame: Floats
    stress: Floats
    measured: bool  # Whether `stress` takes in every pair.


def usual_gap(model: Model, squares: Floats, weights: Floats) -> float:
    """About what a row pays to go to its second-best cluster, from a sample's two least squared distances."""
    geometry = float(((squares[:, -1] - squares[:, 0]) * weights).mean()) * model.n / model.rows
    return geometry + _soft_gap(model) or 1.0


def _soft_gap(model: Model) -> float:
    """The usual price of a soft rule, less if few rows are under one."""
    prices = model.price[np.isfinite(model.price)]
    pairs = model.price[model.seat[model.formulas] :]
    share = min(1.0, int(np.isfinite(pairs).sum()) / model.rows) or min(1.0, model.k / model.rows)
    rates = (model.rate * np.repeat(model.grain, model.k))[np.isfinite(model.rate) & (model.rate > 0)]
    prices = np.r_[prices, rates]
    return float(np.median(prices)) * share if len(prices) else 0.0


class Flat(Descent):
    """`rough` says that the model only approximates a rule of reach, so that results are scored apart from it."""

    def __init__(
        self, form: NormalForm, items: Items, model: Model, budget: Budget, rough: bool = False
    ) -> None:
        self.form, self.items, self.model, self.budget, self.rough = form, items, model, budget, rough
        super().__init__(items, form.k)
        self.numbered = form.is_numbered
        self.allowance = min(2e9, 3e7 + (2e7 if form.objective.space is None else 3e6) * len(items))
        if len(items) > _SMALL_ITEMS:  # So many are polished no more finely than this.
            self.precision = _TOLERANCE
        self.has_features = bool((items.points[0] != items.points[:: max(1, len(items) // 1000)]).any())
        self.numbered_rules = form.cluster_rules.take(form.cluster_rules.cluster >= 0)
        self.hermits = np.flatnonzero(model.hermit)[: model.k - 1]
        self.soft_gap = _soft_gap(model)
        self.crosswise = model.widths and any(w.space is not form.objective.space for w, _ in form.diameters)

    def initial_centres(self, seed: int) -> Floats:
        k = self.k
        """Under a width, thin regions need more centres than their weight would bring them."""
        rng = np.random.default_rng(seed)
        weights = self.weights ** rng.uniform(0.4, 1) if self.model.widths else self.weights
        if not len(self.hermits):
            return seeding.oversampled(self.points, weights, k, rng)
        points, weights = np.delete(self.points, self.hermits, axis=0), np.delete(weights, self.hermits)
        others = seeding.oversampled(points, weights, k - len(self.hermits), rng)
        return np.vstack([others, self.points[self.hermits]])

    def from_centres(self, centres: Floats, near: Candidate | None, seed: int) -> Found:
        """While nothing nearby meets the hard rules, centres are also moved to where those are broken."""
        rng = np.random.default_rng(seed)
        if isinstance(near, Found) and self._is_mendable(near) and rng.random() < 0.7:
            found, work = near, 0.0
        else:
            found = self._settle(
                self._begin(centres, rng)
                if not isinstance(near, Found)
                else self._resume(self._shifted(centres, near, rng), near, rng),
                near,
                rng,
            )
            work = found.work
        for _ in range(_MENDINGS if near is None or near.violation else 0):
            if self._is_mendable(found) and not self.budget.expired():
                count = 1 + int(rng.random() * min(found.violation, 1 + self.model.k / 20))
                labels = starts.mended(
                    self.items, found.labels, found.centres, found.blame, found.stress, count, rng
                )
                child = self._settle(self._resume(labels, found, rng), found, rng)
                found, work = min(child, found, key=lambda one: one.rank), work + child.work
        return replace(found, work=work)

    def _is_mendable(self, found: Found) -> bool:
        roomy = self.has_features and len(self.items) > THOROUGH_ITEMS and self.model.k > 2
        return bool(roomy and found.violation and found.blame.any())

    def _settle(self, walk: Walk, near: Candidate | None, rng: np.random.Generator) -> Found:
        n = len(self.items)
        small = n <= _SMALL_ITEMS
        if near is None:
            walk.relax(4 if self.model.widths else 0, _TOLERANCE)
            walk.soften_widths()
        walk.watch_widths()
        walk.s.guided = rng.random() < 0.5
        self._loosen(walk, near is not None, rng)
        relaxed = walk.prices()
        beatable = near.cost if near and not near.violation and self.has_features else math.inf
        if not walk.s.thorough and walk.cost() > beatable * _HOPELESS:
            return self._found(walk, relaxed)  # Meeting the rules would only cost more.
        walk.press(
            20 + min(n, 60) if small else 50, 0.02 * walk.gap if small or not self.has_features else 0.0
        )
        prices = replace(relaxed, weight=walk.s.weight.copy())
        if (small or walk.s.broken < 1) and (walk.s.broken or not self.budget.options.get("first_valid")):
            walk.polish(30, 0.0 if small else _TOLERANCE / 10, 3 if small else 1)
        return self._found(walk, prices)

    def _loosen(self, walk: Walk, warm: bool, rng: np.random.Generator) -> None:
        """The first stage. The more the cost is one of soft rules, which is rugged, the more heat pays."""
        n, ruggedness = len(self.items), self.soft_gap / walk.gap
        if rng.random() < ruggedness:
            rounds = min(50 + 6 * n, max(30, _ANNEALED_MOVES // n))
            heat = walk.gap * rng.uniform(0.3, 0.65) * (0.7 if warm else 1.0)
            walk.anneal(int(rounds * rng.uniform(0.1, 1)) + 1, heat, 0.1 * walk.gap)
        elif n <= _SMALL_ITEMS and rng.random() < 0.7:
            heat = walk.gap * (0.5 if walk.s.thorough else 0.15) * 0.2 ** rng.random()
            walk.anneal(int(rng.integers(4, 8 + min(n, 120) // 2)), heat, 0.01 * walk.gap)
        else:
            walk.relax(12 if warm else 30, _TOLERANCE)

    def improve(self, labels: Ints, seed: int) -> Found:
        labels = labels.copy()
        distances.fill_empty(labels, np.zeros(len(labels)), self.model.k)
        centres = distances.means(self.points, self.weights, labels, self.model.k)
        gap = usual_gap(self.model, distances.shortlists(self.points, centres, 2)[1], self.weights)
        walk = Walk(self.model, labels, gap, np.random.default_rng(seed), self.budget.expired)
        walk.watch_widths()
        prices = walk.prices()
        given = self._found(walk, prices)
        if given.violation:
            walk.press(80)
        walk.polish(50, 1e-6, 2)
        return min(self._found(walk, prices), given, key=lambda one: one.rank)

    def _begin(self, centres: Floats, rng: np.random.Generator) -> Walk:
        k, n = self.model.k, len(self.items)
        ids, squares = distances.shortlists(self.points, centres, 2)
        labels = ids[:, 0].copy() if self.has_features else rng.permutation(n) % k
        if self.crosswise and n > THOROUGH_ITEMS and rng.random() < 0.7:
            labels = starts.across_widths(self.items, self.model, squares[:, 0], rng)
        if (
            self.has_features and n <= THOROUGH_ITEMS and rng.random() < 0.3
        ):  # So few can be far from any nearest centre.
            labels = rng.integers(k, size=n)
        self._make_room(labels, centres, squares[:, 0] + 1e-30 * rng.random(n))
        if len(self.numbered_rules) and (n > THOROUGH_ITEMS or rng.random() < 0.5):
            labels = starts.renumbering(self.numbered_rules, self.items.row_labels(labels), k, rng)[labels]
        return Walk(
            self.model, labels, usual_gap(self.model, squares, self.weights), rng, self.budget.expired
        )

    def _shifted(self, centres: Floats, near: Found, rng: np.random.Generator) -> Ints:
        """Items that the rules kept from their nearest centre stay put, unless that has become much dearer."""
        old = near.labels
        nearest, squares = distances.nearest(self.points, centres)
        regret = distances.own_squares(self.points, centres, old) - squares
        before = distances.own_squares(self.points, near.centres, old)
        before -= distances.nearest(self.points, near.centres)[1]
        labels = np.where(regret > 2 * before + 1e-6 * squares, nearest, old)
        if not self.has_features:
            shaken = rng.integers(len(labels), size=2 + len(labels) // 50)
            labels[shaken] = labels[rng.permutation(shaken)]
        self._make_room(labels, centres, squares)
        return labels

    def _resume(self, labels: Ints, near: Found, rng: np.random.Generator) -> Walk:
        """A walk that inherits its prices, and wakes only the items near where things changed."""
        k, old = self.model.k, near.labels
        walk = Walk(self.model, labels, near.gap, rng, self.budget.expired)
        s, opening = walk.s, walk.prices()
        centres = walk.centres()
        s.drift[:] = np.sqrt(np.square(centres - near.centres).sum(axis=1))
        moved, ids = s.drift > 0.5 * s.radius, distances.shortlists(self.points, centres, 2)[0]
        fresh = np.tile(moved, s.limits)
        weight = np.where(
            walk.hard, np.clip(0.5 * near.prices.weight, opening.weight, _INHERITED * near.gap), s.price
        )
        for seat in s.seat[: s.formulas][np.diff(s.seat)[: s.formulas] == k][:100]:
            # A cluster that was split to mend a fault has to keep its kind. Any other may find a new one.
            seats = weight[seat : seat + k]
            seats[:] = np.median(seats) if near.violation else np.where(moved, opening.weight[seat], seats)
        stiffness = np.clip(0.5 * near.prices.stiffness, opening.stiffness, _INHERITED * opening.stiffness)
        walk.set_prices(
            Prices(
                weight,
                np.where(fresh, opening.stiffness, stiffness),
                np.where(fresh, 0.0, near.prices.multiplier),
            )
        )
        s.rival = near.rival.copy()
        s.wake_at = np.where((labels != old) | moved[ids[:, 0]] | moved[ids[:, -1]], -math.inf, near.margin)
        s.stirred[:] = s.drift > 1e-9 * s.radius
        s.work += s.n * (20 + 2 * distances.pass_work(s.d, k, 2))
        return walk

    def _make_room(self, labels: Ints, centres: Floats, unhappiness: Floats) -> None:
        if len(self.hermits):
            starts.seclude(labels, self.hermits, self.points, centres)
        distances.fill_empty(labels, unhappiness, self.model.k)

    def _found(self, walk: Walk, prices: Prices) -> Found:
        s = walk.s
        broken, cost = walk.verdict()
        if self.rough and (broken or self.form.has_soft):
            broken, cost = rescored(self.form, self.items, walk)
        margin = s.wake_at - s.drift[s.labels] - s.drift[s.rival]
        work = s.work + _SETUP_WORK
        return Found(
            s.labels.copy(),
            walk.centres(),
            cost,
            broken,
            work,
            walk.gap,
            prices,
            s.rival.copy(),
            margin,
            s.blame,
            s.stress.reshape(s.widths, s.n).sum(axis=0),
            walk.measured,
        )


def rescored(form: NormalForm, items: Items, walk: Walk) -> tuple[float, float]:
    """A walk's verdict, with the rules measured on the rows."""
    unit = replace(form, objective=replace(form.objective, penalty=items.penalty))
    misses = find_misses(unit, items.row_labels(walk.s.labels))
    walk.s.work += form.n * 1500 * (len(form.neighbours) + len(form.separations) * math.log2(2 * form.k))
    return float(misses.broken), walk.sum_of_squares() + misses.soft_cost
