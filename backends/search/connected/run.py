"""One clustering under annealing on its borders: the phases of a descent, and the scale of their temperatures."""

import math
from dataclasses import dataclass

import numpy as np

from knowclust.backends.search.connected import annealing
from knowclust.backends.search.connected.annealing import LEAST, SAMPLED, SAMPLES, Border, Cooling
from knowclust.backends.search.connected.tuning import ConnectedTuning
from knowclust.backends.search.kernels.pieces import Graph, Searches
from knowclust.backends.search.level import PAIR_TERMS, Level, Scale
from knowclust.backends.search.partition import exponential_variates
from knowclust.backends.search.schedule import Iteration, schedule
from knowclust.backends.search.solution import Solution
from knowclust.support.arrays import Bools, Ints, Sets

_BRIDGE_ITEMS = 1000  # What bridges may have added to a stray piece.


@dataclass(frozen=True)
class MoveCosts:
    """Of the moves on the borders of a local optimum."""

    mean: float
    low: float


def log_uniform(limits: tuple[float, float], rng: np.random.Generator) -> float:
    return float(limits[0] * (limits[1] / limits[0]) ** rng.random())


def _read_only(array: Ints) -> Ints:
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


class BorderRun(Solution):
    """The level has no rule on pieces, and each of its items is connected."""

    def __init__(
        self,
        level: Level,
        scale: Scale,
        neighbours: Sets,
        labels: Ints,
        seed: int,
        costs: MoveCosts | None = None,
    ) -> None:
        super().__init__(level, scale, labels, seed, labels[:, None])
        self.own_tuning, count, t = (
            level.layout.budget.tuned(ConnectedTuning),
            len(labels),
            self.state.lagrangian,
        )
        self.costs = costs or MoveCosts(scale.gap, scale.gap)
        self.rng = np.random.default_rng(seed)
        self.make_exact()
        is_tracked = np.zeros((0, level.k), np.bool_)
        if level.has("lagrangian"):
            is_tracked = np.isinf(t.bounds.price) & (level.constraints.rows.sizes > 0)[:, None]
        graph = Graph(_read_only(neighbours.starts), _read_only(neighbours.members))
        listed, best, changed, path = np.zeros((4, count), np.int64)
        is_listed, is_changed = np.zeros((2, count), np.bool_)
        is_seeker = level.layout.is_volatile | self._has_hard_pair()
        lists = (
            graph,
            Searches.blank(graph),
            np.ones(level.k, np.bool_),
            listed,
            is_listed,
            best,
            changed,
            is_changed,
        )
        tracked = is_tracked, np.zeros(len(is_tracked)), np.zeros((2, *is_tracked.shape))
        seekers = np.flatnonzero(is_seeker), is_seeker
        self.border = Border(
            *(
                *lists,
                *tracked,
                *seekers,
                path,
                exponential_variates(),
                np.zeros(SAMPLES),
                np.zeros(6, np.int64),
                np.zeros(6),
            )
        )
        self._border_box, self._steps = annealing.boxed(self.border), schedule(Iteration())

    def _has_hard_pair(self) -> Bools:
        is_hard = any(np.isinf(getattr(self.state, field).weights.price).any() for field in PAIR_TERMS)
        return (self.level.layout.degree > 0) & is_hard

    def measured_costs(self, work: float) -> MoveCosts:
        """It descends a little first."""
        self._set_weights(self.own_tuning.opening * self.scale.gap, self.scale.gap)
        self._follow(work, (0.0, 0.0), (1.0, 1.0), (0.0, 0.0))
        samples = np.abs(self.border.samples[: self.border.counts[SAMPLED]])
        if not len(samples := samples[samples > 1e-9 * samples.max(initial=0)]):
            return self.costs
        return MoveCosts(float(samples.mean()), float(np.quantile(samples, self.own_tuning.low_quantile)))

    def reconnect(self, strays: Ints, sizes: Ints) -> None:
        """Pieces that are cut off, each by one of its items and its number of them."""
        self._set_weights(self.own_tuning.opening * self.scale.gap, self.hard_weight)
        for item, size in zip(strays.tolist(), sizes.tolist(), strict=True):
            if not self.expired():
                annealing.reconnect(self.box, self._border_box, item, 2 * size + _BRIDGE_ITEMS, self._steps)

    def violating_clusters(self) -> Bools:
        """As far as the rules on clusters tell."""
        self.activity.recent_violations[:] = 0.0
        self.measure()
        return np.asarray(self.activity.recent_violations.any(axis=0))

    def descend(
        self,
        work: float,
        temperature: float,
        is_open: Bools | bool = True,
        is_firm: bool = False,
        first_feasible: bool = False,
    ) -> None:
        """Anneal from `temperature` times the mean cost, go on until the hard rules hold, and polish within them.

        Only the clusters that are open change. With `is_firm`, rules on few rows are dear from the start.
        """
        tuning, costs, border = self.own_tuning, self.costs, self.border
        border.is_open[:] = is_open
        opening, hot = tuning.opening * costs.mean * max(temperature, 1.0), temperature * costs.mean
        cold = max(tuning.cold * min(costs.low, hot), hot / log_uniform(tuning.cooling, self.rng))
        growth = log_uniform(tuning.least_growth, self.rng), tuning.most_growth
        pricing = tuning.pricing * (self.rng.random() < tuning.priced)
        self._set_weights(opening, max(tuning.firm * self.scale.gap, opening) if is_firm else opening)
        odds = tuning.violated, min(tuning.violated, tuning.last_violated / int(border.is_open.sum()))
        self._follow(work, (hot, cold), odds, growth, pricing, first_feasible)
        # The last state is often near a better one than any feasible state on the way.
        recorded = border.best.copy() if border.values[LEAST] < math.inf else None
        if not (first_feasible and recorded is not None):
            self._follow(work / 2, (cold, cold), (odds[1] / 4, 0.01 * odds[1]), growth, stops=True)
        if border.values[LEAST] < math.inf and recorded is None:
            self.move_to(border.best)
        elif recorded is not None:
            later = border.best.copy() if border.values[LEAST] < math.inf else recorded
            self.move_to(recorded)
            if not np.array_equal(later, recorded):
                rank = self.rank()
                self.move_to(later)
                if self.rank() > rank:
                    self.move_to(recorded)
        else:
            return
        if not first_feasible:
            self.polish(work / 10, cold)

    def polish(self, work: float, temperature: float) -> None:
        """From a feasible state, at the true costs."""
        self._set_weights(self.hard_weight, self.hard_weight)
        last = 0.01 * min(self.own_tuning.cold * self.costs.low, temperature)
        self._follow(work, (temperature, last), (1.0, 1.0), (0.0, 0.0))
        if self.border.values[LEAST] < math.inf:
            self.move_to(self.border.best)

    def rank(self) -> tuple[float, float]:
        self.add_work(8 * self.tuning.call_work)
        return self.score()

    def _set_weights(self, on_many: float, on_few: float) -> None:
        """Of the hard rules, for a typical row."""
        for price, current in self.penalties.weights.values():
            current[np.isinf(price)] = on_few
        if self.level.has("lagrangian"):
            t, border = self.state.lagrangian, self.border
            border.opening[:] = np.where(t.leverage > 0, on_many, on_few) / t.unit
            np.copyto(t.duals.parameter, border.opening[:, None], where=np.isinf(t.bounds.price))
            t.duals.multiplier[:] = t.duals.refund[:] = border.lately[:] = 0.0

    def _follow(
        self,
        work: float,
        temperatures: tuple[float, float],
        odds: tuple[float, float],
        growth: tuple[float, float],
        pricing: float = 0.0,
        stops: bool = False,
    ) -> None:
        tuning, is_new, begin = self.own_tuning, True, self.work + 8 * len(self.labels)
        numbers = (
            begin,
            begin + work,
            *temperatures,
            *odds,
            *growth,
            tuning.whole_growth,
            pricing,
            tuning.bridge_share,
        )
        cooling = Cooling._make((*map(float, numbers), stops))
        while is_new or not self.expired():
            self.add_work(2 * self.tuning.call_work)
            most_work = self.work + self.tuning.slice_work
            if annealing.anneal(self.box, self._border_box, cooling, self._steps, is_new, most_work):
                break
            is_new = False
