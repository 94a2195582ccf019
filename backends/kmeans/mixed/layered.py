"""The descent for many rows: search on coarse blocks, then refine and repair on the rows themselves."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from knowclust.backends.kmeans.mixed.blocks import coarse_problem, leeway
from knowclust.backends.kmeans.mixed.climb import coarse_search
from knowclust.backends.kmeans.mixed.company import Company
from knowclust.backends.kmeans.mixed.flat import Flat, Found, rescored, usual_gap
from knowclust.backends.kmeans.mixed.limits import gather_limits
from knowclust.backends.kmeans.mixed.model import BOX_DIMENSIONS, FEW_A_CLUSTER, build_model
from knowclust.backends.kmeans.mixed.state import Model
from knowclust.backends.kmeans.mixed.votes import Nearby, Poll, stated_poll
from knowclust.backends.kmeans.mixed.walk import Prices, Walk
from knowclust.backends.memetic import distances
from knowclust.backends.memetic.descent import Candidate, Descent
from knowclust.backends.memetic.items import Items
from knowclust.compiler.normal import NormalForm
from knowclust.support.arrays import Floats, Ints, Sets, distinct, no_ints
from knowclust.support.budget import Budget
from knowclust.support.threads import Pool

_FIRM = 100.0  # Gaps: what a row pays to break a rule that the blocks have settled.
_NEIGHBOUR_TURNS = 10
_PRESSING_ROUNDS = 100
_SAMPLE = 5000


def coarse_size(k: int) -> int:
    return max(3000, 80 * k)


@dataclass(frozen=True, eq=False)
class Refined(Candidate):
    coarse: Found | None  # What it was refined from.


class Layered(Descent):
    """One descent is a whole coarse search, and counts as the whole allowance. More effort buys more of them."""

    allowance = 1.0

    def __init__(self, form: NormalForm, items: Items, pool: Pool, budget: Budget) -> None:
        self.form, self.items, self.pool, self.budget = form, items, pool, budget
        super().__init__(items, form.k)
        self.numbered = form.is_numbered
        self.limits = gather_limits(form.cluster_rules, form.n, form.k, items.penalty)
        separations = [Nearby(rule, budget.expired).separation() for rule in form.separations]
        self.poll = Poll.join([stated_poll(form), *separations])

        coarse = coarse_problem(form, items, coarse_size(form.k), pool, budget.seed)
        order = (
            Sets.grouping(coarse.items.of_row, len(coarse.items)).members if form.neighbours else no_ints()
        )
        self.companies = [Company(rule, order, pool, budget.expired) for rule in form.neighbours]
        self.isolated = [company.isolated(form.k) for company in self.companies]
        hermits = distinct(np.concatenate([no_ints(), *self.isolated]))
        if len(hermits) >= form.k:  # Each needs a cluster to itself, so there is nothing to search for.
            self.budget = budget = budget.within(0.0)
        self.coarse = coarse = coarse.without(hermits, items, pool)
        self.searched: dict[int, Refined] = {}  # By seed: what `adopt` found afresh.

        self.coarse_limits = self.limits
        if coarse.form.cluster_rules is not form.cluster_rules:
            self.coarse_limits = gather_limits(coarse.form.cluster_rules, form.n, form.k, items.penalty)
        poll = Poll.join([stated_poll(coarse.form), *map(Company.poll, self.companies, self.isolated)])
        builds = [
            partial(build_model, coarse.form, coarse.items, self.coarse_limits, poll, False),
            partial(self._model, self.isolated),
        ]
        blocks, self.model = pool.map(lambda build: build(), builds)
        blocks.leeway = leeway(self.coarse_limits, coarse.items.sizes)
        self.blocks = Flat(coarse.form, coarse.items, blocks, budget)
        self.blocks.allowance = min(1.2e9, 2e8 + 2e7 * form.k)

    def initial_centres(self, seed: int) -> Floats:
        k = self.k
        return np.zeros((k, self.points.shape[1]))  # The coarse search draws its own.

    def from_centres(self, centres: Floats, near: Candidate | None, seed: int) -> Refined:
        if near is None and seed in self.searched:
            return self.searched[seed]
        budget = replace(self.budget, seed=seed, effort=min(self.budget.effort, 1.0))
        best = coarse_search(
            self.blocks, self.pool, budget, near.coarse if isinstance(near, Refined) else None
        )
        self.budget.progress("refining", None)
        labels = best.labels[self.coarse.of_item]
        # Boxes that are near enough hold rows that are, unless they were trimmed.
        boxed = all(width.space.dense.shape[1] <= BOX_DIMENSIONS for width in self.form.cluster_rules.widths)
        within = boxed and not best.stress.any() and self.blocks.model.widths == self.model.widths
        walk = self._walk(self.model, labels, best.gap, seed, within and best.measured)
        held = walk.measured and not walk.s.broken
        walk.set_prices(self._handed_down(walk, best.prices))
        if not self.budget.options.get("first_valid"):
            # The last rounds gain least, so only further effort spends them on very many rows.
            walk.relax(30, 1e-4 if near else min(max(1e-4, 6e-10 * len(labels)), 6e-4))
        walk.press(_PRESSING_ROUNDS, hurried=True)
        if walk.s.broken and held:
            walk = self._walk(self.model, labels, best.gap, seed, within)
        return self._finish(walk, seed, best)

    def improve(self, labels: Ints, seed: int) -> Refined:
        """The labels are improved where they stand, and a search of its own is made as well."""
        labels, k = labels.copy(), self.form.k
        distances.fill_empty(labels, np.zeros(len(labels)), k)
        centres = distances.means(self.points, self.weights, labels, k)
        sample = np.arange(0, len(labels), 1 + len(labels) // _SAMPLE)
        squares = distances.shortlists(self.points[sample], centres, 2)[1]
        gap = usual_gap(self.model, squares, self.weights[sample])
        walk = self._walk(self.model, labels, gap, seed, False)
        given = self._refined(walk, None, exactly=bool(self.companies))
        if self.budget.expired():
            return given
        fresh = self.searched[seed] = self.from_centres(centres, None, seed)
        if not fresh.violation and fresh.cost < 0.99 * given.cost:
            return fresh
        walk.press(_PRESSING_ROUNDS, hurried=True)
        return min(self._finish(walk, seed, None), fresh, given, key=lambda one: one.rank)

    def _model(self, watched: list[Ints]) -> Model:
        poll = Poll.join([self.poll, *map(Company.poll, self.companies, watched)])
        return build_model(self.form, self.items, self.limits, poll)

    def _walk(self, model: Model, labels: Ints, gap: float, seed: int, within_widths: bool) -> Walk:
        walk = Walk(model, labels, gap, np.random.default_rng(seed), self.budget.expired)
        walk.watch_widths(within_widths)
        return walk

    def _handed_down(self, walk: Walk, coarse: Prices) -> Prices:
        """Limits on many rows keep their prices. Whatever else the blocks have settled is held firmly."""
        s, prices, firm = walk.s, walk.prices(), walk.firm_prices(_FIRM)
        settled = np.flatnonzero(walk.hard[: s.seat[s.formulas]] & (s.miss[: s.seat[s.formulas]] == 0))
        prices.weight[settled] = firm.weight[settled]
        places = {key: place for place, key in enumerate(self.coarse_limits.keys)}
        for limit, key in enumerate(self.limits.keys):
            cells = slice(limit * s.k, (limit + 1) * s.k)
            if key in places and s.leverage[limit] == 0 and s.crowd[limit] < FEW_A_CLUSTER:
                prices.stiffness[cells] = firm.stiffness[cells]
            elif key in places:
                theirs = slice(places[key] * s.k, (places[key] + 1) * s.k)
                prices.multiplier[cells], prices.stiffness[cells] = (
                    coarse.multiplier[theirs],
                    coarse.stiffness[theirs],
                )
        return prices

    def _finish(self, walk: Walk, seed: int, coarse: Found | None) -> Refined:
        if not self.budget.options.get("first_valid"):
            walk.polish(10, min(1e-4, 1e-10 * len(self.items)), 1)
        watched, sure = self.isolated, not self.companies
        for _ in range(0 if sure or self.budget.expired() else _NEIGHBOUR_TURNS):
            labels = self.items.row_labels(walk.s.labels)
            more = [
                distinct(np.r_[old, c.suspects(labels)])
                for c, old in zip(self.companies, watched, strict=True)
            ]
            sure = sum(map(len, more)) == sum(map(len, watched))
            if sure or self.budget.expired():
                break
            watched, within = more, walk.measured and not walk.s.strain.any()
            walk = self._walk(self._model(watched), walk.s.labels, walk.gap, seed, within)
            walk.s.wake_at[:] = math.inf
            walk.s.wake_at[self.items.of_row[np.concatenate(watched)]] = -math.inf
            walk.set_prices(walk.firm_prices(_FIRM))
            walk.press(_PRESSING_ROUNDS, hurried=True)
            walk.polish(3, 0.0, 1)
        soft = any(np.isfinite(rule.weight) for rule in self.form.neighbours)
        return self._refined(walk, coarse, exactly=soft or not sure)

    def _refined(self, walk: Walk, coarse: Found | None, exactly: bool) -> Refined:
        """`exactly` says that the model may not know of every row that breaks a rule on neighbours."""
        broken, cost = walk.verdict()
        if exactly and coarse and self.budget.expired():
            broken += any(np.isinf(rule.weight) for rule in self.form.neighbours)
        elif exactly or (self.poll.rough and not self.budget.expired()):
            broken, cost = rescored(self.form, self.items, walk)
        # A failure has had its patience in the coarse search, and so uses up that of the outer one.
        return Refined(walk.s.labels.copy(), walk.centres(), cost, broken, 3.0 if broken else 0.9, coarse)
