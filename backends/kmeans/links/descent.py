"""Anneal while broken links grow dearer, until no hard one is left; then polish at the true prices."""

import numpy as np

from knowclust.backends.kmeans.hartigan import quick_centres
from knowclust.backends.kmeans.links.network import Network
from knowclust.backends.kmeans.links.run import Ground, Run, gumbel_noise
from knowclust.backends.kmeans.links.schedules import Schedules
from knowclust.backends.memetic import distances
from knowclust.backends.memetic.descent import Candidate, Descent
from knowclust.backends.memetic.items import Items
from knowclust.compiler.normal import NormalForm
from knowclust.compiler.parts import Shape
from knowclust.compiler.views import listed_pair_count
from knowclust.support.arrays import Floats, Ints
from knowclust.support.budget import Budget
from knowclust.support.threads import Pool

_LISTED_PAIRS = 500_000  # Cliques are listed as pairs up to this many, or `_LISTED_PER_ROW` for each row.
_LISTED_PER_ROW = 8
_SWEEPS = 80
_LARGE_SWEEP = 1e7  # Nanoseconds. About here, the search shrinks to one descent with no annealing.
_MANY_ITEMS = 5000
_RIPPLES = 5
_POLISHES = 20
_STEP_WORK = 1.5e5  # The interpreter's share of a descent.
_ENOUGH = 1e-5  # Many items are left as they are once a pass gains less than this share of their cost.


def handles(form: NormalForm) -> bool:
    """Whether the form's rules are all links, or cliques and bicliques that stand for few of them."""
    if len(form.clauses) or len(form.spreads) or form.neighbours or form.separations:
        return False
    if not len(form.cluster_rules):
        return True
    if not np.isin(form.cluster_rules.shape, (Shape.CLIQUE, Shape.BICLIQUE)).all():
        return False
    return listed_pair_count(form) - len(form.cannot) <= max(_LISTED_PAIRS, _LISTED_PER_ROW * form.n)


def descent(form: NormalForm, items: Items, pool: Pool, budget: Budget) -> Descent:
    return Linked(items, Network.of(form, items.penalty), form.k, pool, budget)


class Linked(Descent):
    """Annealing forgets where a parent had each item, so a descent takes only its centres."""

    def __init__(self, items: Items, network: Network, k: int, pool: Pool, budget: Budget) -> None:
        self.items, self.network, self.k, self.pool, self.budget = items, network, k, pool, budget
        super().__init__(items, k)
        (count, d), points, graph = items.points.shape, items.points, network.graph
        self.loosen_if_large()
        # With no features, or all rows alike, centres say nothing.
        self.flat = bool((points[0] == points[-1]).all() and (points == points[0]).all())
        self.sides = network.sides if k == 2 and network.hard_count else None
        self.hopeless = network.hopeless or (k <= 2 and network.hard_count > 0 and self.sides is None)

        look, linked = 30 + d * (0.5 + 0.025 * k), max(1, int(np.count_nonzero(np.diff(graph.starts))))
        self.sweep_work = work = count * look + len(graph.other)
        # It is the linked items that make a long search pay. Among many, one descent's luck evens out.
        most = 2e9 * min(1, max(0.3, _MANY_ITEMS / count))
        plenty = min(max(2e8, 6000 * (linked * look + len(graph.other))), most)
        plenty *= min(1, _LARGE_SWEEP / 2 / work) ** 2
        self.allowance = 0.0 if self.hopeless else max(plenty, 5 * work)
        # With fewer links than clusters an item mostly has somewhere to go, so that haste does little harm.
        loose = len(graph.other) < k * linked
        barely_linked = count > max(2000, 100 * linked)
        self.hasty = (work > _LARGE_SWEEP or barely_linked) and (loose or self.hopeless or k == 2)

        share = _ENOUGH * min(1, work / _LARGE_SWEEP) if count > _MANY_ITEMS else 0.0
        plans = Schedules.of(items, super().initial_centres(0), network.soft_prices, share)
        self.schedules = plans
        self.ground = Ground(items, k, graph, gumbel_noise(k), plans.margin, plans.enough, pool, budget)

    def initial_centres(self, seed: int) -> Floats:
        k = self.k
        if self.flat or (self.sweep_work < _LARGE_SWEEP / 5 and not self.hasty):
            return super().initial_centres(seed)
        return quick_centres(self.items, k, self.pool, self.budget, seed)

    def from_centres(self, centres: Floats, near: Candidate | None, seed: int) -> Candidate:
        rng = np.random.default_rng(seed)
        labels, squares = distances.nearest(self.points, centres, self.pool)
        labels = rng.integers(self.k, size=len(labels)) if self.flat else labels
        distances.fill_empty(labels, squares, self.k)
        run, work = Run(self.ground, labels), 0.0
        if not self.hasty:  # No one heat or length suits all data, so each descent draws its own.
            heat, length = np.exp(rng.uniform(-1, 1, 2))
            run.sweep(self.schedules.annealing(int(_SWEEPS * length), heat), seed)
        if self.sides is not None:
            labels = self.sides.most_like(run.labels, self.weights)
            run, work = Run(self.ground, labels, run.prices), run.work
        else:
            is_stuck = near is not None and near.violation > 0
            self._mend(run, self.hasty or (is_stuck and rng.random() < 0.5), seed)
        if self.network.misses(run.labels)[0]:
            return self._candidate(run, work)
        rover = None if self.hasty else Run(self.ground, run.labels, run.prices)
        run.charge_in_full(look_again=not self.hasty or len(self.network.soft_prices) > 0)
        if rover is not None:  # It roams nearby, and the run takes from it every local change that pays.
            for _ in range(_RIPPLES):
                rover.sweep(self.schedules.ripple, int(rng.integers(2**31)))
                run.chains(rover.labels)
            work += rover.work
        return self._polished(run, work)

    def improve(self, labels: Ints, seed: int) -> Candidate:
        labels = labels.copy()
        if self.network.misses(labels)[0] or not np.bincount(labels, minlength=self.k).all():
            return self.from_centres(distances.means(self.points, self.weights, labels, self.k), None, seed)
        return self._polished(Run(self.ground, labels, self.ground.graph.limits), 0.0)

    def _mend(self, run: Run, leap: bool, seed: int) -> None:
        """Raise prices until each link holds or costs its limit."""
        if not leap and run.sweep(self.schedules.cold):
            return
        # Among many items a few links always need a high price, and forcing would stir up all the others.
        if leap or len(self.points) > _MANY_ITEMS:
            if run.sweep(self.schedules.leaping):
                return
            run.prices[:] = 0
        if not self.hopeless:
            run.sweep(self.schedules.forcing, seed)

    def _polished(self, run: Run, other_work: float) -> Candidate:
        run.sweep(self.schedules.cold)
        for _ in range(1 if self.hasty else _POLISHES):
            if not run.chains():
                break
            run.sweep(self.schedules.cold)
        return self._candidate(run, other_work)

    def _candidate(self, run: Run, other_work: float) -> Candidate:
        labels = run.labels.astype(np.int64)
        centres = distances.means(self.points, self.weights, labels, self.k, self.pool)
        broken, soft_cost = self.network.misses(labels)
        cost = distances.sum_of_squares(self.points, self.weights, labels, centres, self.pool) + soft_cost
        return Candidate(labels, centres, cost, broken, run.work + other_work + self.sweep_work + _STEP_WORK)
