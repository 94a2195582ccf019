"""The descent for connected clusters, as the memetic algorithm calls it."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from knowclust.backends.memetic import distances
from knowclust.backends.memetic.descent import Candidate, Descent
from knowclust.backends.search import starts
from knowclust.backends.search.connected.agglomeration import agglomerate
from knowclust.backends.search.connected.mending import Mender
from knowclust.backends.search.connected.run import BorderRun, MoveCosts
from knowclust.backends.search.connected.tuning import ConnectedTuning
from knowclust.backends.search.level import Level, Scale
from knowclust.compiler.model.clustering import Clustering
from knowclust.support.arrays import Bools, Ints, Sets

_WORK_A_NODE = 600  # Of an agglomeration; and of a split, for each of its items.
_SETUP_WORK = 4e5  # The interpreter's share of either.


class Connected(Descent):
    """Restarts begin from `guide` if it is given, and otherwise from an agglomeration. `sample` has any mended labels."""

    def __init__(
        self,
        level: Level,
        mender: Mender,
        sample: Ints | None,
        guide: Ints | None = None,
        is_map: bool = False,
        first_feasible: bool = False,
    ) -> None:
        super().__init__(level.items, level.k)
        self.level, self.mender, self.neighbours = level, mender, mender.neighbours
        self.guide, self.is_map, self.first_feasible = guide, is_map, first_feasible
        self.budget, self.numbered = level.layout.budget, level.model.is_numbered
        tuning = self.tuning = self.budget.tuned(ConnectedTuning)
        self.allowance = float(np.clip(tuning.allowance_an_item * len(self.items), *tuning.allowance))
        self.extension, self.precision = tuning.extension, 1e-9
        labels = self._agglomerated(np.random.default_rng(0)) if sample is None else sample
        self.scale = Scale.of(level, distances.means(self.points, self.weights, labels, self.k))
        self.costs: MoveCosts | None = None
        self.costs = self.run(labels, 0).measured_costs(min(1000 * len(labels), 1e7))

    def run(self, labels: Ints, seed: int) -> BorderRun:
        return BorderRun(self.level, self.scale, self.neighbours, labels, seed, self.costs)

    def result(self, run: BorderRun) -> Candidate:
        violation, cost = run.rank()
        if self.level.layout.is_approximate and not self.level.layout.is_coarse:
            violation, cost = run.score_on_model()
        violation += self.mender.extra_pieces(run.labels)
        return Candidate(run.labels.copy(), run.centres.copy(), cost, violation, run.work + _SETUP_WORK)

    def improve(self, labels: Ints, seed: int, work: float | None = None) -> Candidate:
        """From mended labels, at a low temperature."""
        run = self.run(labels, seed)
        given = self.result(run)
        if self.first_feasible and not given.violation:
            return given
        work = work or self._work(len(labels), np.random.default_rng(seed))
        run.descend(work, self.tuning.warm[0], is_firm=True, first_feasible=self.first_feasible)
        found = self.result(run)
        return found if found.rank <= given.rank else replace(given, work=found.work)

    def restart(self, seed: int) -> Candidate:
        rng = np.random.default_rng(seed)
        if self.guide is not None:
            return self._annealed(self.guide, self.tuning.hot, rng)
        if self.is_map and seed % 2:
            return self.from_centres(self.initial_centres(seed), None, seed)
        return self._annealed(self._agglomerated(rng), self.tuning.hot, rng)

    def from_centres(self, centres: np.ndarray, parent: Candidate | None, seed: int) -> Candidate:
        """Centres say where clusters are only on a map. Otherwise the parent is recombined, or annealed again."""
        rng, tuning = np.random.default_rng(seed), self.tuning
        if parent is None and (self.guide is not None or not self.is_map):
            return self.restart(2 * seed)
        if parent is not None and rng.random() < tuning.recombining:
            return self._recombined(parent, rng)
        if parent is not None and (self.guide is not None or not self.is_map or rng.random() < 0.5):
            return self._annealed(parent.labels, tuning.warm, rng)
        labels = distances.nearest(self.points, centres)[0].astype(np.int64)
        return self._annealed(self.mender.mended(labels, rng)[0], tuning.warm, rng)

    def _work(self, count: int, rng: Generator) -> float:
        tuning = self.tuning
        work = np.clip(tuning.work_an_item * count * tuning.longest ** rng.random(), *tuning.schedule_work)
        return float(work) * min(1.0, max(self.budget.effort, 0.01) ** 0.5)

    def _annealed(self, labels: Ints, heats: tuple[float, float], rng: Generator) -> Candidate:
        run = self.run(labels, int(rng.integers(2**40)))
        run.add_work(_WORK_A_NODE * len(labels))
        run.descend(self._work(len(labels), rng), _between(heats, rng), first_feasible=self.first_feasible)
        return self.result(run)

    def _agglomerated(self, rng: Generator) -> Ints:
        """By Ward's criterion; or, with no features and now and then under bounds, into groups of like load."""
        amounts, points, weights = self.mender.loads[0], self.points, self.weights
        if not self.level.has_features or (amounts.size and rng.random() < 0.5):
            weights = np.abs(amounts[:, 0]) + 0.05 if amounts.size else self.items.sizes.astype(np.float64)
            points = points[:, :0]
        group = agglomerate(self.neighbours, points, weights, self.k, 0.3, rng, rng.uniform(0.1, 0.6))[0]
        labels = self.mender.mended(group % self.k, rng)[0] if group.max() >= self.k else group
        if self.numbered:
            labels = starts.renumbering(
                self.level.model, Clustering(self.items.row_labels(labels), self.k), rng
            )[labels]
        return labels

    def _recombined(self, parent: Candidate, rng: Generator) -> Candidate:
        """An iterated local search: each kick is annealed among the clusters round it, and kept if it pays."""
        run, tuning = self.run(parent.labels, int(rng.integers(2**40))), self.tuning
        labels, rank, work = parent.labels, run.rank(), self._work(len(parent.labels), rng)
        while run.work < work and not self.budget.expired() and (rank[0] or not self.first_feasible):
            kicked, is_open = self._kicked(labels, run, rng)
            count = int(is_open[kicked].sum())
            run.move_to(kicked)
            run.add_work(_SETUP_WORK + 30 * len(labels))
            heat = _between(tuning.warm, rng)
            run.descend(
                tuning.kick_work * self._work(count, rng), heat, is_open, first_feasible=self.first_feasible
            )
            if (found := run.rank()) <= rank:
                labels, rank = run.labels.copy(), found
            else:
                run.move_to(labels)
        return self.result(run)

    def _kicked(self, labels: Ints, run: BorderRun, rng: Generator) -> tuple[Ints, Bools]:
        """Two adjacent clusters are merged, and that one or another is split. Also the clusters round them."""
        k, labels = self.k, labels.copy()
        ends = np.repeat(labels, self.neighbours.sizes), labels[self.neighbours.members]
        is_cut = ends[0] != ends[1]
        touching = Sets.from_pairs(k, ends[0][is_cut], ends[1][is_cut])
        fullness = self.mender.fullness(labels) + 1e-9
        is_violated = (
            run.penalties.excess().any(axis=0) if self.level.has("lagrangian") else np.zeros(k, np.bool_)
        )
        if not is_cut.any():
            return labels, np.ones(k, np.bool_)
        first = _chosen((touching.sizes > 0) * (1 + k * is_violated), rng)
        second = int(touching[first][_chosen(1 / fullness[touching[first]], rng)])
        first, second = rng.permutation([first, second]).tolist()
        labels[labels == second] = first
        can_split = np.bincount(labels, minlength=k) > 1
        third = first if rng.random() < 0.5 else _chosen(can_split * fullness**4, rng)
        self.mender.split(labels, third, second, rng)
        is_open, changed = np.zeros(k, np.bool_), np.array([first, second, third])
        is_open[changed] = is_open[touching.take(changed).members] = True
        if rng.random() < 0.3:
            is_open[touching.take(np.flatnonzero(is_open)).members] = True
        return labels, is_open | is_violated


def _between(limits: tuple[float, float], rng: Generator) -> float:
    return float(limits[0] * (limits[1] / limits[0]) ** rng.random())


def _chosen(chances: np.ndarray, rng: Generator) -> int:
    running = np.cumsum(chances)
    return int(running.searchsorted(rng.random() * running[-1], "right"))
