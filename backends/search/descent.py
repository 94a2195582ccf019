"""The descent on one level: explore under gentle penalties, repair until the hard rules hold, and polish within them."""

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
from knowclust.backends.search.penalties import Learned
from knowclust.backends.search.run import Run
from knowclust.compiler.model.clustering import Clustering
from knowclust.support.arrays import Floats, Ints
from knowclust.support.budget import Budget
from knowclust.support.threads import Pool


@dataclass(frozen=True, eq=False)
class LocalOptimum(Candidate):
    """With what lets a descent from near it leave most of it alone."""

    learned: Learned
    rival: Ints
    margin: Floats  # How far the centres may drift before each item wakes.
    blame: Floats


class SingleLevel(Descent):
    """With `first_feasible`, a descent ends as soon as the hard rules hold."""

    def __init__(self, level: Level, pool: Pool, budget: Budget, first_feasible: bool = False) -> None:
        super().__init__(level.items, level.k)
        self.level, self.tuning, self.pool, self.budget = level, level.tuning, pool, budget
        self.first_feasible, self.numbered = first_feasible, level.model.is_numbered
        self.singletons, self.is_hasty = level.layout.singletons[: self.k - 1], False
        self.scale = Scale.of(level, centres := super().initial_centres(0))
        count, tuning, self.is_frustrated = len(self.items), self.tuning, False
        self.is_small, self.is_tiny = count <= tuning.small_items, count <= tuning.tiny_items
        if level.has_cluster_rules:
            patience = tuning.patience * min(1, 0.1 + count / 200) + tuning.patience_an_item * count
            self.allowance = min(tuning.most_allowance / 3, patience * (1 if level.has_features else 3))
            self.extension, self.least_descents = tuning.extension, tuning.least_descents * self.is_small
            self.precision = self.precision if self.is_small else tuning.tolerance
            if not self.is_tiny and level.has("links", "cliques", "cardinality", "clauses", "spread"):
                rng = np.random.default_rng(0)
                self.is_frustrated = self._begun(centres, rng).frustration() > tuning.least_frustration
        else:
            self._allow_for_pairs()

    @property
    def has_regions(self) -> bool:
        """Whether there are so many clusters that a few at a time are better searched than all at once."""
        size = self.tuning.region_size(len(self.items), self.k)
        return (
            self.level.has_cluster_rules
            and self.level.has_features
            and self.k >= self.tuning.region_from * size
        )

    def _allow_for_pairs(self) -> None:
        """It is the constrained items that make a long search pay. Among many, one descent's luck evens out."""
        level, tuning, count, work = self.level, self.tuning, len(self.items), self.level.sweep_work
        linked, ends = max(1, int(np.count_nonzero(level.layout.degree))), float(level.layout.degree.sum())
        most = tuning.most_allowance * min(1, max(0.3, 5000 / count))
        plenty = min(max(2e8, 6000 * ((work - ends) * linked / count + ends)), most)
        self.allowance = max(plenty * min(1, tuning.long_sweep / 2 / work) ** 2, 5 * work)
        # With fewer pairs than clusters an item mostly has somewhere to go, so that haste does little harm.
        is_loose = ends < self.k * linked or self.k == 2
        self.is_hasty = is_loose and (work > tuning.long_sweep or count > max(2000, 100 * linked))
        self.loosen_if_large()

    # ---- Where a descent starts.

    def initial_centres(self, seed: int) -> Floats:
        level, rng = self.level, np.random.default_rng(seed)
        is_long = self.is_hasty or level.sweep_work > self.tuning.long_sweep / 5
        if is_long and level.has_features and not level.has_cluster_rules and not len(self.singletons):
            return quick_centres(self.items, self.k, self.pool, self.budget, seed)
        # Under a diameter bound, thin regions need more centres than their weight would bring them.
        points, weights = (
            self.points,
            self.weights ** rng.uniform(0.4, 1) if level.has("diameter") else self.weights,
        )
        if len(self.singletons):
            points, weights = np.delete(points, self.singletons, axis=0), np.delete(weights, self.singletons)
        others = seeding.oversampled(points, weights, self.k - len(self.singletons), rng)
        return np.vstack([others, self.points[self.singletons]])

    def restart(self, seed: int) -> LocalOptimum:
        """Where the natural groups are far from what the linear constraints allow, it starts from a recursive bisection."""
        level, centres, rng = self.level, self.initial_centres(seed), np.random.default_rng(seed)
        if (
            level.has("lagrangian")
            and level.has_features
            and not (self.numbered or self.is_tiny or len(self.singletons))
        ):
            natural = distances.nearest(self.points, centres, self.pool)[0]
            shares = starts.cluster_shares(level.limits, self.items, natural, self.k)
            misfit = np.abs(np.bincount(natural, shares) - 1).mean()
            strata = starts.strata(level.limits, self.items, self.k) if seed % 2 == 0 else None
            is_needed = misfit > 0.25 or strata is not None
            if is_needed and (seed % 2 == 0 or (self.k > 32 and not level.has("diameter"))):
                diameters = starts.other_diameters(level.model, self.items)
                labels = bisection_labels(self.points, shares, self.k, rng, diameters, strata)
                run = Run(level, self.scale, labels, seed)
                if strata is None:
                    return self._descend(run, None, rng)
                run.exchange(3)
                return self._repair_and_polish(run, None, rng)
        return self.from_centres(centres, None, seed)

    def adopted(self, labels: Ints) -> LocalOptimum:
        """The labels, as they are."""
        run = Run(self.level, self.scale, labels, 0)
        return self.result(run, run.penalties.learned())

    def from_centres(self, centres: Floats, parent: Candidate | None, seed: int) -> LocalOptimum:
        """While nothing nearby meets the hard rules, clusters are also split and dissolved where those are violated."""
        rng = np.random.default_rng(seed)
        if isinstance(parent, LocalOptimum) and self._can_resplit(parent) and rng.random() < 0.7:
            best, work = parent, 0.0
        else:
            # Annealing forgets where a parent had each item.
            if isinstance(parent, LocalOptimum) and self.level.has_cluster_rules:
                run = self._resumed(self._shifted(centres, parent, rng), parent, rng)
            else:
                run = self._begun(centres, rng)
            best = self._descend(run, parent, rng)
            work = best.work
        for _ in range(self.tuning.resplits if parent is None or parent.violation else 0):
            if self._can_resplit(best) and not self.budget.expired():
                count = 1 + int(rng.random() * min(best.violation, 1 + self.k / 20))
                labels = starts.split_and_dissolve(
                    self.items, best.labels, best.centres, best.blame, count, rng
                )
                child = self._descend(self._resumed(labels, best, rng), best, rng)
                best, work = min(child, best, key=lambda one: one.rank), work + child.work
        return replace(best, work=work)

    def improve(self, labels: Ints, seed: int) -> LocalOptimum:
        labels = labels.copy()
        distances.fill_empty(labels, np.zeros(len(labels)), self.k)
        run = Run(self.level, self.scale, labels, seed)
        run.repair(80 if run.violation else 0)
        learned = run.penalties.learned()
        given = self.result(run, learned)
        run.polish(50, 1e-6, 2)
        return min(self.result(run, learned), given, key=lambda one: one.rank)

    def _can_resplit(self, optimum: LocalOptimum) -> bool:
        has_room = self.level.has_features and not self.is_tiny and self.k > 2
        return bool(has_room and optimum.violation and optimum.blame.any())

    def _begun(self, centres: Floats, rng: Generator) -> Run:
        model, k, count = self.level.model, self.k, len(self.items)
        nearest, squares = distances.shortlists(
            self.points, centres, max(1, self.level.shortlist_length), self.pool
        )
        labels, is_by_centres = nearest[:, 0].copy(), False
        if not self.level.has_features:
            labels = rng.permutation(count) % k
        elif self.is_tiny and rng.random() < 0.3:  # So few can be far from any nearest centre.
            labels = rng.integers(k, size=count)
        elif starts.other_diameters(model, self.items) and rng.random() < 0.7:
            labels = starts.compact_in_diameters(model, self.items, self.scale.radius, k, rng)
        else:
            is_by_centres = not self.numbered
        self._make_room(labels, centres, squares[:, 0])
        if self.numbered and (not self.is_tiny or rng.random() < 0.5):
            labels = starts.renumbering(model, Clustering(self.items.row_labels(labels), k), rng)[labels]
        return Run(
            self.level, self.scale, labels, int(rng.integers(2**40)), nearest if is_by_centres else None
        )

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
        run.penalties.inherit(parent.learned, moved, not parent.violation)
        is_disturbed = (
            (labels != parent.labels) | moved[nearest[:, 0]] | moved[nearest[:, min(1, self.k - 1)]]
        )
        active.wake_at[:] = np.where(is_disturbed, -math.inf, parent.margin)
        active.rival[:] = active.watched[:] = parent.rival
        active.changed[:] = active.drift > 1e-9 * active.radius
        run.add_work(len(labels) * (20 + 3 * distances.pass_work(self.points.shape[1], self.k, 2)))
        return run

    def _make_room(self, labels: Ints, centres: Floats, squares: Floats) -> None:
        if len(self.singletons):
            starts.isolate(labels, self.singletons, self.points, centres)
        distances.fill_empty(labels, squares, self.k)

    # ---- The descent.

    def _descend(self, run: Run, parent: Candidate | None, rng: Generator) -> LocalOptimum:
        if not self.is_hasty:
            self._explore(run, parent is not None, rng)
        return self._repair_and_polish(run, parent, rng)

    def _explore(self, run: Run, is_warm: bool, rng: Generator) -> None:
        """Pair constraints and soft rules make the landscape rugged, and there heat pays. Each run draws its own."""
        count, tuning = len(self.items), self.tuning
        if not self.level.has_cluster_rules:
            heat, length = np.exp(rng.uniform(-1, 1, 2))
            run.anneal(int(tuning.sweeps * length), tuning.heat * heat)
        elif self.is_frustrated and (not self.is_small or rng.random() < (0.15 if is_warm else 0.5)):
            run.anneal_evenly(rng.uniform(0.2, 0.8) if is_warm else 1.0, rng.uniform(0, 0.5) * is_warm)
        elif rng.random() < self.scale.soft_share:
            sweeps = min(50 + 6 * count, max(30, tuning.annealed_looks // count))
            run.anneal(
                int(sweeps * rng.uniform(0.1, 1)) + 1, rng.uniform(0.3, 0.65) * (0.7 if is_warm else 1.0)
            )
        elif self.is_small and rng.random() < 0.7:
            heat = (
                0.5 if self.is_tiny else 0.3 if self.is_frustrated or not is_warm else 0.15
            ) * 0.2 ** rng.random()
            run.anneal(int(rng.integers(4, 8 + min(count, 120) // 2)), heat)
        else:
            run.relax(12 if is_warm else 30, tuning.tolerance)

    def _repair_and_polish(self, run: Run, parent: Candidate | None, rng: Generator) -> LocalOptimum:
        level, tuning, is_pairwise = self.level, self.tuning, not self.level.has_cluster_rules
        learned = run.penalties.learned()
        can_judge = (
            parent and not parent.violation and level.has_features and not (self.is_tiny or is_pairwise)
        )
        bar = parent.cost * tuning.hopeless if parent and can_judge else math.inf
        if can_judge and run.cost() > bar:
            return self.result(run, learned)  # Meeting the rules would only cost more.
        heat = 0.02 if self.is_small or not level.has_features else 0.0
        patience, iterations = (
            (30, 20 + min(len(self.items), 60))
            if self.is_small
            else (6, 20)
            if self.has_regions
            else (15, 50)
        )
        if run.violation and self.is_frustrated and not is_pairwise and not (self.is_small and parent):
            run.force(4.0)
        if is_exact := self._suits_exact_penalties(run, rng):
            run.repair_exactly(patience, bar * 1.1)
        else:
            run.repair(iterations, heat, self.is_hasty, bar * 1.1)
        learned = replace(learned, weights=learned.weights if is_exact else run.penalties.learned().weights)
        if can_judge and run.cost() > bar * 1.1:
            return self.result(run, learned)
        if run.violation and (is_pairwise or (self.is_small and run.frustration() > 0 and not can_judge)):
            run.force(0.3 if is_pairwise else 2.0)
        if run.violation and not (is_pairwise or level.layout.is_coarse or (is_exact and run.hard_weight)):
            run.repair_exactly(patience, bar * 1.1)
        if (self.is_small or run.violation < 1) and (run.violation or not self.first_feasible):
            if is_pairwise and not self.is_hasty and not run.violation:
                self._relink(run, learned, rng)
            tolerance = 0.0 if self.is_small else tuning.tolerance / 10
            ejections = 0 if is_pairwise else tuning.ejections if self.is_small else 1
            run.polish(30, tolerance, ejections)
            if level.pools and run.exchange(1 if parent else 3):
                run.polish(10, tolerance, ejections)
        return self.result(run, learned)

    def _suits_exact_penalties(self, run: Run, rng: Generator) -> bool:
        """They suit counts of a few rows. For other sums the augmented Lagrangian does better, if it has the time."""
        level, limits = self.level, self.level.limits
        is_tight_count = limits.is_count & (limits.rows.sizes <= self.tuning.exact_count * self.k)
        is_dense = 2 * limits.rows.sizes[is_tight_count].sum() > len(self.items)
        if self.is_tiny or not (level.has_small_clusters or is_dense):
            return False
        is_violated = run.penalties.excess()[is_tight_count].any() or (
            is_dense and not run.penalties.excess().any()
        )
        return rng.random() < (
            (0.9 if self.is_small else 1) if is_violated else 0.1 if self.is_small else 0.5
        )

    def _relink(self, run: Run, learned: Learned, rng: Generator) -> None:
        """A copy roams nearby at a low heat, and the run takes from it every local change that pays."""
        rover = Run(self.level, self.scale, run.labels, int(rng.integers(2**40)), run.activity.shortlist)
        rover.penalties.set(learned)
        for _ in range(self.tuning.relinkings):
            rover.roam()
            run.relink(rover.labels)
        run.add_work(rover.work)

    def result(self, run: Run, learned: Learned) -> LocalOptimum:
        (violation, cost), active = run.score(), run.activity
        if (
            self.level.layout.is_approximate
            and not self.level.layout.is_coarse
            and (violation or self.level.model.has_soft)
        ):
            violation, cost = run.score_on_model()
        margin = active.wake_at - active.drift[run.labels] - active.drift[active.watched]
        state = learned, active.watched.copy(), margin, active.blame.copy()
        work = run.work + self.tuning.setup_work
        return LocalOptimum(run.labels.copy(), run.centres.copy(), cost, violation, work, *state)
