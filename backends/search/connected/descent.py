"""The descent for connected clusters, as the memetic algorithm calls it."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from knowclust.backends.memetic import distances
from knowclust.backends.memetic.descent import Candidate, Descent
from knowclust.backends.search import starts
from knowclust.backends.search.connected.agglomeration import agglomerate
from knowclust.backends.search.connected.contiguity import Contiguity
from knowclust.backends.search.connected.run import BorderRun, MoveCosts, log_uniform
from knowclust.backends.search.connected.tuning import ConnectedTuning
from knowclust.backends.search.level import Level, Scale
from knowclust.compiler.model.clustering import Clustering
from knowclust.support.arrays import Bools, Ints, Sets

_WORK_A_NODE = 600  # Of an agglomeration; and of a split, for each of its items.
_SETUP_WORK = 4e5  # The interpreter's share of either.


@dataclass(frozen=True, eq=False)
class Annealed(Candidate):
    temperature: float  # Its children inherit it, so that the temperatures that suit the model survive.


class Connected(Descent):
    """Restarts begin from `guide` if it is given, and otherwise from an agglomeration. Costs are measured near `sample`."""

    def __init__(
        self,
        level: Level,
        contiguity: Contiguity,
        sample: Ints | None,
        guide: Ints | None = None,
        is_map: bool = False,
        first_feasible: bool = False,
    ) -> None:
        super().__init__(level.items, level.k)
        self.level, self.contiguity, self.neighbours = level, contiguity, contiguity.neighbours
        self.guide, self.is_map, self.first_feasible = guide, is_map, first_feasible
        self.budget, self.numbered = level.layout.budget, level.model.is_numbered
        tuning = self.tuning = self.budget.tuned(ConnectedTuning)
        self.allowance = float(np.clip(tuning.allowance_an_item * len(self.items), *tuning.allowance))
        self.extension, self.precision = tuning.extension, 1e-9
        self.length = tuning.longest**0.3  # Multiplies the work of a schedule.
        self.hot = tuning.hot_on_a_map if is_map else tuning.hot
        rng = np.random.default_rng(0)
        labels = self._agglomerated(rng) if sample is None else contiguity.repaired(sample, rng)
        self.scale = Scale.of(level, distances.means(self.points, self.weights, labels, self.k))
        self.costs: MoveCosts | None = None
        self.costs = self.run(labels, 0).measured_costs(min(1000 * len(labels), 1e7))

    def run(self, labels: Ints, seed: int) -> BorderRun:
        return BorderRun(self.level, self.scale, self.neighbours, labels, seed, self.costs)

    def result(self, run: BorderRun, temperature: float) -> Candidate:
        violation, cost = run.rank()
        if self.level.layout.is_approximate and not self.level.layout.is_coarse:
            violation, cost = run.score_on_model()
        violation += self.contiguity.extra_pieces(run.labels)
        return Annealed(
            run.labels.copy(), run.centres.copy(), cost, violation, run.work + _SETUP_WORK, temperature
        )

    def repaired(self, labels: Ints, rng: Generator) -> Ints:
        """From any labels. Where there are few stray pieces, the rules say which of them get a bridge."""
        run = None
        for _ in range(3 if np.bincount(labels, minlength=self.k).all() else 0):
            strays, sizes = self.contiguity.strays(labels)
            if not 0 < len(strays) <= self.tuning.reconnected * self.k:
                break
            run = run or self.run(labels, int(rng.integers(2**40)))
            run.reconnect(strays, sizes)
            labels = run.labels
        return self.contiguity.repaired(labels, rng)

    def improve(self, labels: Ints, seed: int, work: float | None = None) -> Candidate:
        """From repaired labels, at a low temperature."""
        run, temperature = self.run(labels, seed), self.hot[0] ** 0.5 * self.hot[1] ** 0.5
        given = self.result(run, temperature)
        if self.first_feasible and not given.violation:
            return given
        work = work or self._work(len(labels))
        run.descend(work, self.tuning.mild, is_firm=True, first_feasible=self.first_feasible)
        found = self.result(run, temperature)
        return found if found.rank <= given.rank else replace(given, work=found.work)

    def restart(self, seed: int) -> Candidate:
        rng = np.random.default_rng(seed)
        if self.guide is None and self.is_map and seed % 2:
            return self.from_centres(self.initial_centres(seed), None, seed)
        temperature = log_uniform(self.hot, rng)
        return self._annealed(
            self._agglomerated(rng) if self.guide is None else self.guide, temperature, temperature, rng
        )

    def from_centres(self, centres: np.ndarray, parent: Candidate | None, seed: int) -> Candidate:
        """Centres say where clusters are only on a map. Otherwise the parent is recombined, or annealed again."""
        rng, tuning, has_centres = (
            np.random.default_rng(seed),
            self.tuning,
            self.is_map and self.guide is None,
        )
        if parent is None and not has_centres:
            return self.restart(seed)
        temperature = (
            parent.temperature * rng.lognormal(0, 0.3)
            if isinstance(parent, Annealed)
            else log_uniform(self.hot, rng)
        )
        if parent is not None and rng.random() < tuning.recombining:
            return self._recombined(parent, temperature, rng)
        if parent is not None and (not has_centres or rng.random() < 0.5):
            labels = parent.labels
        else:
            labels = self.contiguity.repaired(
                distances.nearest(self.points, centres)[0].astype(np.int64), rng
            )
        return self._annealed(labels, temperature * log_uniform(tuning.warm, rng), temperature, rng)

    def begin_generation(self, number: int) -> None:
        self.length = self.tuning.longest ** np.random.default_rng([self.budget.seed, number]).random()

    def _work(self, count: int) -> float:
        tuning = self.tuning
        work = np.clip(tuning.work_an_item * count * self.length, *tuning.schedule_work)
        return float(work) * min(1.0, max(self.budget.effort, 0.01) ** 0.5)

    def _annealed(
        self, labels: Ints, first_temperature: float, temperature: float, rng: Generator
    ) -> Candidate:
        run = self.run(labels, int(rng.integers(2**40)))
        run.add_work(_WORK_A_NODE * len(labels))
        run.descend(self._work(len(labels)), first_temperature, first_feasible=self.first_feasible)
        return self.result(run, temperature)

    def _agglomerated(self, rng: Generator) -> Ints:
        """By Ward's criterion; or, with no features and now and then under bounds, into groups of like load."""
        amounts, points, weights = self.contiguity.loads[0], self.points, self.weights
        if not self.level.has_features or (amounts.size and rng.random() < 0.5):
            weights = np.abs(amounts[:, 0]) + 0.05 if amounts.size else self.items.sizes.astype(np.float64)
            points = points[:, :0]
        group = agglomerate(self.neighbours, points, weights, self.k, 0.3, rng, rng.uniform(0.1, 0.6))[0]
        labels = self.contiguity.repaired(group % self.k, rng) if group.max() >= self.k else group
        if self.numbered:
            labels = starts.renumbering(
                self.level.model, Clustering(self.items.row_labels(labels), self.k), rng
            )[labels]
        return labels

    def _recombined(self, parent: Candidate, temperature: float, rng: Generator) -> Candidate:
        """An iterated local search: each kick is annealed among the clusters round it, and kept if it pays."""
        run, tuning = self.run(parent.labels, int(rng.integers(2**40))), self.tuning
        labels, rank, work = parent.labels, run.rank(), self._work(len(parent.labels))
        while run.work < work and not self.budget.expired() and (rank[0] or not self.first_feasible):
            kicked, is_open = self._kicked(labels, run, rng)
            count = int(is_open[kicked].sum())
            run.move_to(kicked)
            run.add_work(_SETUP_WORK + 30 * len(labels))
            first_temperature = temperature * log_uniform(tuning.warm, rng)
            run.descend(
                tuning.kick_work * self._work(count),
                first_temperature,
                is_open,
                first_feasible=self.first_feasible,
            )
            if (found := run.rank()) <= rank:
                labels, rank = run.labels.copy(), found
            else:
                run.move_to(labels)
        return self.result(run, temperature)

    def _kicked(self, labels: Ints, run: BorderRun, rng: Generator) -> tuple[Ints, Bools]:
        """Two adjacent clusters are merged, and that one or another is split. Also the clusters round them."""
        k, labels = self.k, labels.copy()
        ends = np.repeat(labels, self.neighbours.sizes), labels[self.neighbours.members]
        is_cut = ends[0] != ends[1]
        touching = Sets.from_pairs(k, ends[0][is_cut], ends[1][is_cut])
        fullness = self.contiguity.fullness(labels) + 1e-9
        is_violated = run.violating_clusters()
        if not is_cut.any():
            return labels, np.ones(k, np.bool_)
        # The pairs that are cheap to merge come up more often, and so do the clusters that are costly to keep whole.
        a, b, mass = touching.owners, touching.members, run.state.squares.mass
        chances, splitting = (1 + k * is_violated[a]) / (fullness[a] + fullness[b]) ** 2, fullness**4
        if self.level.has_features and rng.random() < (0.2 if self.contiguity.loads[0].size else 0.8):
            ward = (
                np.square(run.centres[a] - run.centres[b]).sum(axis=1)
                * mass[a]
                * mass[b]
                / (mass[a] + mass[b])
            )
            chances = 1 / (ward + 0.05 * ward.mean() + 1e-300)
            squares = distances.own_squares(self.points, run.centres, labels) * self.weights
            splitting = np.bincount(labels, squares).astype(np.float64) + 1e-300
        pair = _chosen(chances, rng)
        first, second = int(a[pair]), int(b[pair])
        labels[labels == second] = first
        can_split = np.bincount(labels, minlength=k) > 1
        third = first if rng.random() < 0.4 else _chosen(can_split * splitting * (1 + k * is_violated), rng)
        self.contiguity.split(labels, third, second, rng)
        is_open, changed = np.zeros(k, np.bool_), np.array([first, second, third])
        is_open[changed] = is_open[touching.take(changed).members] = True
        if rng.random() < 0.3:
            is_open[touching.take(np.flatnonzero(is_open)).members] = True
        return labels, is_open | is_violated


def _chosen(chances: np.ndarray, rng: Generator) -> int:
    running = np.cumsum(chances)
    return int(running.searchsorted(rng.random() * running[-1], "right"))
