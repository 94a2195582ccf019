"""The descent on one level, as the outer searches call it: where each run starts, and how long they go on.

The *natural groups* are the clusters that the nearest centres make, with no regard to the rules.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from knowclust.backends.kmeans.bisection import bisection_labels
from knowclust.backends.kmeans.hartigan import quick_centres
from knowclust.backends.memetic import distances, seeding
from knowclust.backends.memetic.descent import Candidate, Descent
from knowclust.backends.search import starts
from knowclust.backends.search.level import Level, Scale
from knowclust.backends.search.penalties import PenaltyState
from knowclust.backends.search.run import Run
from knowclust.backends.search.strategy import Strategy
from knowclust.compiler.model.clustering import Clustering
from knowclust.support.arrays import Floats, Ints
from knowclust.support.budget import Budget
from knowclust.support.threads import Pool

_MISFIT = 0.25  # How far the natural groups may be, on average, from one cluster's worth each.


@dataclass(frozen=True, eq=False)
class LocalOptimum(Candidate):
    """With its penalties and don't-look state, so that a child's descent looks only at what has changed."""

    penalties: PenaltyState
    watched: Ints  # As in `Activity`.
    margin: Floats  # How far the centres may drift before each item wakes.
    recent_violations: Floats  # As in `Activity`.


class SingleLevel(Descent):
    """With `first_feasible`, a descent ends as soon as the hard rules hold."""

    def __init__(self, level: Level, pool: Pool, budget: Budget, first_feasible: bool = False) -> None:
        super().__init__(level.items, level.k)
        self.level, self.tuning, self.pool, self.budget = level, level.tuning, pool, budget
        self.numbered, self.singletons = level.model.is_numbered, level.layout.singletons[: self.k - 1]
        self.fixed = level.fixed_centres
        self.numbered |= self.fixed is not None
        self.scale = Scale.of(
            level, centres := super().initial_centres(0) if self.fixed is None else self.fixed
        )
        self.strategy = Strategy(level, first_feasible)
        self.other_diameters = starts.other_diameters(level.model, self.items)
        if level.has_cluster_rules:
            self._allow_for_cluster_rules(centres)
        else:
            self._allow_for_pairs()

    def _allow_for_cluster_rules(self, centres: Floats) -> None:
        level, tuning, count = self.level, self.tuning, len(self.items)
        patience = tuning.patience * min(1, 0.1 + count / 200) + tuning.patience_an_item * count
        self.allowance = min(tuning.most_allowance / 3, patience * (1 if level.has_features else 3))
        self.extension, self.least_descents = tuning.extension, tuning.least_descents * level.is_small
        self.precision = self.precision if level.is_small else tuning.tolerance
        # A row escapes a cannot-link by any move, but there may be just one that meets these.
        if (level.has("cardinality", "clauses", "spread") or len(level.soft_prices[0])) and not level.is_tiny:
            frustration = self._begun(centres, np.random.default_rng(0)).frustration()
            self.strategy = replace(self.strategy, is_frustrated=frustration > tuning.least_frustration)

    def _allow_for_pairs(self) -> None:
        """It is the constrained items that make a long search pay. Among many, one descent's luck evens out."""
        level, tuning, count, work = self.level, self.tuning, len(self.items), self.level.sweep_work
        linked, ends = max(1, int(np.count_nonzero(level.layout.degree))), float(level.layout.degree.sum())
        most = tuning.most_allowance * min(1, max(0.3, 5000 / count))
        plenty = min(max(2e8, 6000 * ((work - ends) * linked / count + ends)), most)
        self.allowance = max(
            tuning.pair_patience * plenty * min(1, tuning.long_sweep / 2 / work) ** 2, 5 * work
        )
        # With fewer pairs than clusters an item mostly has somewhere to go, so that haste does little harm.
        is_loose = ends < self.k * linked or self.k == 2
        is_hasty = is_loose and (work > tuning.long_sweep or count > max(2000, 100 * linked))
        self.strategy = replace(self.strategy, is_hasty=is_hasty)
        self.repeats_factor = tuning.pair_repeats
        self.loosen_if_large()

    # ---- Where a descent starts.

    def initial_centres(self, seed: int) -> Floats:
        level, rng = self.level, np.random.default_rng(seed)
        if self.fixed is not None:
            return self.fixed
        is_long = self.strategy.is_hasty or level.sweep_work > self.tuning.long_sweep / 5
        if is_long and level.has_features and not level.has_cluster_rules and not len(self.singletons):
            return quick_centres(self.items, self.k, self.pool, self.budget, seed)
        # Under a diameter bound, thin regions need more centres than their weight would bring them.
        points, weights = self.points, self.weights
        weights = weights ** rng.uniform(0.4, 1) if level.has("diameter") else weights
        if len(self.singletons):
            points, weights = np.delete(points, self.singletons, axis=0), np.delete(weights, self.singletons)
        others = seeding.oversampled(points, weights, self.k - len(self.singletons), rng)
        return np.vstack([others, self.points[self.singletons]])

    def restart(self, seed: int) -> LocalOptimum:
        """Where the natural groups are far from what the linear constraints allow, from a recursive bisection.

        Even seeds always take that, and cut each class of an exact count by itself. Odd ones try the other ways.
        """
        level, centres, is_even = self.level, self.initial_centres(seed), seed % 2 == 0
        if self._can_bisect and (is_even or (self.k > 32 and not level.has("diameter"))):
            natural = distances.nearest(self.points, centres, self.pool)[0]
            shares = starts.cluster_shares(level.constraints, self.items, natural, self.k)
            strata = starts.strata(level.constraints, self.items, self.k) if is_even else None
            if strata is not None or np.abs(np.bincount(natural, shares) - 1).mean() > _MISFIT:
                return self._bisected(shares, strata, seed)
        return self.from_centres(centres, None, seed)

    @property
    def _can_bisect(self) -> bool:
        level = self.level
        is_free = not (self.numbered or level.is_tiny or len(self.singletons))
        return is_free and level.has("lagrangian") and level.has_features

    def quick_start(self, seed: int) -> LocalOptimum | None:
        """A recursive bisection, polished at the true costs. Its loads never drift apart, so few stay violated."""
        if not self._can_bisect:
            return None
        natural = distances.nearest(self.points, self.initial_centres(seed), self.pool)[0]
        shares = starts.cluster_shares(self.level.constraints, self.items, natural, self.k)
        labels = bisection_labels(
            self.points, shares, self.k, np.random.default_rng(seed), self.other_diameters
        )
        run = Run(self.level, self.scale, labels, seed)
        opening = run.penalties.snapshot()
        run.polish(10, self.tuning.tolerance, 1)
        return self.result(run, opening)

    def _bisected(self, shares: Floats, strata: Ints | None, seed: int) -> LocalOptimum:
        diameters = self.other_diameters
        labels = bisection_labels(self.points, shares, self.k, np.random.default_rng(seed), diameters, strata)
        run = Run(self.level, self.scale, labels, seed)
        if strata is None:
            return self._descend(run, None)
        opening = run.penalties.snapshot()
        run.exchange(3)  # Gentle penalties would give up the exact counts, which are hard to win back.
        self.strategy.repair_and_polish(run, None)
        return self.result(run, opening)

    def adopted(self, labels: Ints) -> LocalOptimum:
        """The labels, as they are."""
        run = Run(self.level, self.scale, labels, 0)
        return self.result(run, run.penalties.snapshot())

    def from_centres(self, centres: Floats, parent: Candidate | None, seed: int) -> LocalOptimum:
        """While nothing nearby meets the hard rules, clusters are also split and dissolved where those are violated."""
        rng = np.random.default_rng(seed)
        if self.fixed is not None:
            return self._descend(self._at_sites(self.fixed, parent, rng), parent)
        if isinstance(parent, LocalOptimum) and self._can_resplit(parent) and rng.random() < 0.7:
            best, work = parent, 0.0
        else:
            # Annealing forgets where a parent had each item.
            if isinstance(parent, LocalOptimum) and self.level.has_cluster_rules:
                run = self._resumed(self._shifted(centres, parent, rng), parent, rng)
            else:
                run = self._begun(centres, rng)
            best = self._descend(run, parent)
            work = best.work
        # Regions do it sooner.
        is_long = self.level.has_regions and self.level.sweep_work > self.tuning.long_sweep
        for _ in range(self.tuning.resplits if (parent is None or parent.violation) and not is_long else 0):
            if self._can_resplit(best) and not self.budget.expired():
                count = 1 + int(rng.random() * min(best.violation, 1 + self.k / 20))
                labels = starts.split_and_dissolve(
                    self.items, best.labels, best.centres, best.recent_violations, count, rng
                )
                child = self._descend(self._resumed(labels, best, rng), best)
                best, work = min(child, best, key=lambda one: one.rank), work + child.work
        return replace(best, work=work)

    def improve(self, labels: Ints, seed: int) -> LocalOptimum:
        labels = labels.copy()
        distances.fill_empty(labels, np.zeros(len(labels)), self.k)
        run = Run(self.level, self.scale, labels, seed)
        run.repair(80 if run.violation else 0)
        penalties = run.penalties.snapshot()
        given = self.result(run, penalties)
        run.polish(50, 1e-6, 2)
        if self.level.exchange_items and not self.strategy.first_feasible:
            run.exchange(3)
        return min(self.result(run, penalties), given, key=lambda one: one.rank)

    def _can_resplit(self, optimum: LocalOptimum) -> bool:
        has_room = self.level.has_features and not self.level.is_tiny and self.k > 2
        return bool(has_room and optimum.violation and optimum.recent_violations.any())

    def _begun(self, centres: Floats, rng: Generator) -> Run:
        model, k, count = self.level.model, self.k, len(self.items)
        nearest, squares = distances.shortlists(
            self.points, centres, max(1, self.level.shortlist_length), self.pool
        )
        labels, is_by_centres = nearest[:, 0].copy(), False
        if not self.level.has_features:
            labels = rng.permutation(count) % k
        elif self.level.is_tiny and rng.random() < 0.3:  # So few can be far from any nearest centre.
            labels = rng.integers(k, size=count)
        elif self.other_diameters and rng.random() < 0.7:
            labels = starts.compact_in_diameters(self.other_diameters, self.items, self.scale.radius, k, rng)
        else:
            is_by_centres = not self.numbered
        self._make_room(labels, centres, squares[:, 0])
        if self.numbered and not self.level.has("sites") and (not self.level.is_tiny or rng.random() < 0.5):
            labels = starts.renumbering(model, Clustering(self.items.row_labels(labels), k), rng)[labels]
        return Run(
            self.level, self.scale, labels, int(rng.integers(2**40)), nearest if is_by_centres else None
        )

    def _at_sites(self, sites: Floats, parent: Candidate | None, rng: Generator) -> Run:
        """The items of a few neighbouring clusters go to the nearest site, once those clusters' sites are shaken."""
        if not (isinstance(parent, LocalOptimum) and self.level.has_cluster_rules):
            return self._begun(sites, rng)
        near = np.argsort(np.square(sites - sites[rng.integers(self.k)]).sum(axis=1))[: rng.integers(2, 7)]
        shaken = sites.copy()
        shaken[near] += rng.normal(0, 0.5 * self.scale.radius / sites.shape[1] ** 0.5, shaken[near].shape)
        labels, is_reset = parent.labels.copy(), np.isin(parent.labels, near)
        labels[is_reset] = distances.nearest(self.points[is_reset], shaken)[0]
        self._make_room(labels, sites, rng.random(len(labels)) + is_reset)
        return self._resumed(labels, parent, rng)

    def _shifted(self, centres: Floats, parent: LocalOptimum, rng: Generator) -> Ints:
        """Items that the rules kept from their nearest centre stay put, unless that has become much dearer."""
        nearest, squares = distances.nearest(self.points, centres)
        regret = distances.own_squares(self.points, centres, parent.labels) - squares
        before = distances.own_squares(self.points, parent.centres, parent.labels)
        before -= distances.nearest(self.points, parent.centres)[1]
        labels = np.where(regret > 2 * before + 1e-6 * squares, nearest, parent.labels)
        if not self.level.has_features:
            shaken = rng.integers(len(labels), size=2 + len(labels) // 50)
            labels[shaken] = labels[rng.permutation(shaken)]
        self._make_room(labels, centres, squares)
        return labels

    def _resumed(self, labels: Ints, parent: LocalOptimum, rng: Generator) -> Run:
        """A run that inherits its penalties, and wakes only the items near where things changed."""
        centres = distances.means(self.points, self.weights, labels, self.k)
        nearest = distances.shortlists(self.points, centres, max(2, self.level.shortlist_length))[0]
        run = Run(self.level, self.scale, labels, int(rng.integers(2**40)), nearest)
        active = run.activity
        active.drift[:] = np.sqrt(np.square(centres - parent.centres).sum(axis=1))
        moved = active.drift > 0.5 * active.radius
        run.penalties.inherit(parent.penalties, moved, not parent.violation)
        is_disturbed = (
            (labels != parent.labels) | moved[nearest[:, 0]] | moved[nearest[:, min(1, self.k - 1)]]
        )
        active.wake_at[:] = np.where(is_disturbed, -math.inf, parent.margin)
        active.preferred[:] = active.watched[:] = parent.watched
        active.changed[:] = active.drift > 1e-9 * active.radius
        run.add_work(len(labels) * (20 + 3 * distances.pass_work(self.points.shape[1], self.k, 2)))
        return run

    def _make_room(self, labels: Ints, centres: Floats, squares: Floats) -> None:
        if len(self.singletons):
            starts.isolate(labels, self.singletons, self.points, centres)
        distances.fill_empty(labels, squares, self.k)

    # ---- Where it ends.

    def _descend(self, run: Run, parent: Candidate | None) -> LocalOptimum:
        return self.result(run, self.strategy.descend(run, parent))

    def result(self, run: Run, penalties: PenaltyState) -> LocalOptimum:
        (violation, cost), active = run.score(), run.activity
        layout = self.level.layout
        if layout.is_approximate and not layout.is_coarse and (violation or self.level.model.has_soft):
            violation, cost = run.score_on_model()
        margin = active.wake_at - active.drift[run.labels] - active.drift[active.watched]
        state = penalties, active.watched.copy(), margin, active.recent_violations.copy()
        work = run.work + self.tuning.setup_work
        return LocalOptimum(run.labels.copy(), run.centres.copy(), cost, violation, work, *state)
