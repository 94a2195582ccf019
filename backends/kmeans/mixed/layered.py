"""The descent for many rows: search on coarse blocks, then refine and repair on the rows themselves."""

import math
from dataclasses import dataclass, replace

import numpy as np

from knowclust.backends.contract import Budget
from knowclust.backends.kmeans import distances
from knowclust.backends.kmeans.contract import Candidate, Descent
from knowclust.backends.kmeans.mixed.climb import coarse_search
from knowclust.backends.kmeans.items import Items
from knowclust.backends.kmeans.mixed.blocks import coarse_problem
from knowclust.backends.kmeans.mixed.flat import Flat, Found, rescored, usual_gap
from knowclust.backends.kmeans.mixed.limits import gather_limits
from knowclust.backends.kmeans.mixed.model import BOX_DIMENSIONS, FEW_A_CLUSTER, build_model
from knowclust.backends.kmeans.mixed.state import Model
from knowclust.backends.kmeans.mixed.votes import Poll, neighbour_poll, separation_poll, stated_poll
from knowclust.backends.kmeans.mixed.walk import Walk
from knowclust.backends.kmeans.pool import Pool
from knowclust.compiler import views
from knowclust.compiler.arrays import Floats, Ints, distinct, no_ints
from knowclust.compiler.formulas import HARD
from knowclust.compiler.normal import NormalForm

_COARSE_WORK = 2.5e9
_FIRM = 100.0  # Gaps: the weight of a formula that the blocks already meet.
_NEIGHBOUR_TURNS = 12


def coarse_size(k: int) -> int:
    return max(3000, 80 * k)


@dataclass(frozen=True, eq=False)
class Refined(Candidate):
    coarse: Found | None  # What it was refined from.


class Layered(Descent):
    """One descent is a whole coarse search, so at the usual effort there is only one."""

    def __init__(self, form: NormalForm, items: Items, pool: Pool, budget: Budget) -> None:
        self.form, self.items, self.pool, self.budget = form, items, pool, budget
        self.points, self.weights, self.allowance = items.points, items.weights, 1.0
        self.limits = gather_limits(form.cluster_rules, form.n, form.k, items.penalty)
        # Rows are held to a rule on neighbours only once they are seen to break it, as few ever do.
        everyone = np.zeros(form.n, np.int64)
        self.isolated = [
            views.lonely_rows(rule.space.dense, rule.reach, everyone) if rule.weight == HARD else no_ints()
            for rule in form.neighbours
        ]
        self.poll = Poll.join([stated_poll(form), *map(separation_poll, form.separations)])

        alone = np.concatenate([no_ints(), *self.isolated])[: form.k]
        self.coarse = coarse = coarse_problem(form, items, alone, coarse_size(form.k), pool, budget.seed)
        limits = self.limits
        if coarse.form.cluster_rules is not form.cluster_rules:
            limits = gather_limits(coarse.form.cluster_rules, form.n, form.k, items.penalty)
        poll = Poll.join([stated_poll(coarse.form), *self._neighbour_polls(self.isolated)])
        blocks, self.model = pool.map(
            lambda build: build(),
            [
                lambda: build_model(coarse.form, coarse.items, limits, poll, False),
                lambda: self._model(self.isolated),
            ],
        )
        self.blocks = Flat(coarse.form, coarse.items, blocks, budget)
        self.blocks.allowance = min(_COARSE_WORK, 2e8 + 3e7 * form.k)

    def first_centres(self, k: int, seed: int) -> Floats:
        return np.zeros((k, self.points.shape[1]))  # The coarse search draws its own.

    def descend(self, centres: Floats, near: Candidate | None, seed: int) -> Refined:
        budget = replace(self.budget, seed=seed, effort=min(self.budget.effort, 1.0))
        first = near.coarse if isinstance(near, Refined) else None
        best = coarse_search(self.blocks, self.pool, budget, first)
        self.budget.progress("refining", None)
        labels = best.labels[self.coarse.of_item]
        boxed = all(width.space.dense.shape[1] <= BOX_DIMENSIONS for width in self.form.cluster_rules.widths)
        within = boxed and not best.broken and self.blocks.model.widths == self.model.widths

        walk = self._walk(self.model, labels, best.gap, seed, within)
        s, prices = walk.s, walk.prices()
        shared = int((s.crowd >= FEW_A_CLUSTER).sum()) * s.k  # These limits come first, in both models.
        if len(prices.stiffness) == len(best.prices.stiffness):
            shared = len(prices.stiffness)
        shared = min(shared, len(best.prices.stiffness))
        prices.multiplier[:shared], prices.stiffness[:shared] = (
            best.prices.multiplier[:shared],
            best.prices.stiffness[:shared],
        )
        firm = np.flatnonzero(walk.hard[: len(s.miss)] & (s.miss == 0))
        prices.weight[firm[firm < s.seat[s.formulas]]] = _FIRM * best.gap
        walk.set_prices(prices)
        held = not s.broken
        walk.relax(30, 1e-4)
        walk.press(100, 0.0)
        if s.broken and held:
            walk = self._walk(self.model, labels, best.gap, seed, within)
        return self._finish(walk, seed, best)

    def adopt(self, row_labels: Ints, seed: int) -> Refined:
        labels, k = self.items.item_labels(row_labels), self.form.k
        distances.fill_empty(labels, np.zeros(len(labels)), k)
        centres, sample = (
            distances.means(self.points, self.weights, labels, k),
            slice(0, None, 1 + len(labels) // 5000),
        )
        squares = distances.shortlists(np.ascontiguousarray(self.points[sample]), centres, 2)[1]
        walk = self._walk(
            self.model, labels, usual_gap(self.model, squares, self.weights[sample]), seed, False
        )
        given = self._refined(walk, None)
        walk.press(100)
        return min(self._finish(walk, seed, None), given, key=lambda one: one.rank)

    def row_labels(self, candidate: Candidate) -> Ints:
        return self.items.row_labels(candidate.labels)

    def _neighbour_polls(self, watched: list[Ints]) -> list[Poll]:
        return [neighbour_poll(rule, rows) for rule, rows in zip(self.form.neighbours, watched, strict=True)]

    def _model(self, watched: list[Ints]) -> Model:
        return build_model(
            self.form, self.items, self.limits, Poll.join([self.poll, *self._neighbour_polls(watched)])
        )

    def _walk(self, model: Model, labels: Ints, gap: float, seed: int, within_widths: bool) -> Walk:
        walk = Walk(model, labels, gap, np.random.default_rng(seed), self.budget.expired)
        walk.watch_widths(within_widths)
        return walk

    def _finish(self, walk: Walk, seed: int, coarse: Found | None) -> Refined:
        walk.polish(10, 2e-5, 1)
        watched = self.isolated
        for _ in range(_NEIGHBOUR_TURNS if self.form.neighbours else 0):
            labels = self.items.row_labels(walk.s.labels)
            lonely = [
                views.lonely_rows(rule.space.dense, rule.reach, labels) for rule in self.form.neighbours
            ]
            more = [distinct(np.r_[old, new]) for old, new in zip(watched, lonely, strict=True)]
            if sum(map(len, more)) == sum(map(len, watched)) or self.budget.expired():
                break
            watched, within = more, walk.measured and not walk.s.strain.any()
            walk = self._walk(self._model(watched), walk.s.labels, walk.gap, seed, within)
            walk.s.wake_at[:] = math.inf
            walk.s.wake_at[walk.s.voter[walk.s.voter_starts[walk.s.votes - walk.s.excuses] :]] = -math.inf
            walk.polish(10, 0.0, 1)
            walk.set_prices(walk.firm_prices(_FIRM))
            walk.press(60)
        return self._refined(walk, coarse)

    def _refined(self, walk: Walk, coarse: Found | None) -> Refined:
        broken, cost = walk.verdict()
        if self.form.neighbours or self.poll.rough:
            broken, cost = rescored(self.form, self.items, walk)
        return Refined(walk.s.labels.copy(), walk.centres(), cost, broken, 0.9, coarse)
