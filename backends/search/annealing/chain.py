"""One Markov chain: its state, its cooling schedule, and the weight of its hard rules.

The temperature is steered by feedback, so that the rate of uphill steps falls geometrically (after Lam and Delosme).
So the costs' units and spread do not matter. The weight rises while the rules are violated, and falls while they hold.
"""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from knowclust.backends.search.annealing import moves
from knowclust.backends.search.annealing.moves import Annealer, Stage
from knowclust.backends.search.annealing.problem import Problem
from knowclust.backends.search.partition import Deltas, Partition, exponential_variates
from knowclust.compiler.model.clustering import Clustering
from knowclust.compiler.model.model import Model
from knowclust.support.arrays import Ints

if TYPE_CHECKING:
    from knowclust.backends.search.annealing.rules import Rules

_ROUNDING = 1e-13  # Of the most that a step can change the cost by.
_PROHIBITIVE = 1e3  # Times that, a weight at which no step pays for a violation.


@dataclass(frozen=True, eq=False)
class Found:
    labels: Ints  # Of the items. Where k is open, they may leave gaps.
    violation: float
    cost: float  # Less a constant.

    @property
    def rank(self) -> tuple[float, float]:
        return self.violation, self.cost


@dataclass(frozen=True, eq=False)
class Shape:
    """What all the chains of a search have in common."""

    slots: int  # The most clusters.
    low: Ints  # The sizes that are kept without the rules.
    high: Ints
    rules: Model | None
    order: Ints

    @property
    def has_bounds(self) -> bool:
        return bool((self.low > 1).any() or (self.high < len(self.order)).any())


class Chain:
    def __init__(self, problem: Problem, shape: Shape, start: Clustering, seed: int) -> None:
        """`start` labels the rows."""
        model, tuning, count, slots = problem.model, problem.tuning, problem.count, shape.slots
        self.problem, self.tuning, self.expired, costs = (
            problem,
            tuning,
            problem.budget.expired,
            problem.costs(slots),
        )
        is_sparse = not (len(costs.table) or len(costs.narrow_table) or len(costs.points))
        self.state = s = Annealer(
            Partition.blank(count, slots, seed),
            Deltas.blank(slots),
            costs,
            np.arange(slots, dtype=np.uint32),
            np.arange(slots),
            int(model.counts[0]),
            int(model.numbered_clusters.max(initial=-1)) + 1,
            problem.cluster_price,
            int(len(costs.starts) > 0 and slots > tuning.local_clusters),
            model.components.sizes,
            np.zeros(slots, np.int64),
            shape.low,
            shape.high,
            shape.order,
            np.zeros(tuning.local_window * is_sparse, np.int64),
            exponential_variates(),
            np.zeros(count, np.int64),
            np.zeros(count, np.int64),
            np.zeros(count, np.bool_),
            np.zeros(3, np.int64),
            np.zeros(7),
        )
        self.box, self.labels = moves.boxed(s), s.partition.labels
        self.rules: Rules | None = None
        if shape.rules is not None:
            from knowclust.backends.search.annealing import rules  # It loads the general kernels.

            self.rules = rules.Rules(shape.rules, start, slots, problem.budget)
        has_singletons = 2 * s.least_count > count  # Only a swap can move one.
        has_swaps = self.rules is not None or shape.has_bounds or len(costs.points) or has_singletons
        self.window = min(len(s.members) or tuning.window, count) if has_swaps else 0
        self.scale = problem.scale + (self.rules.dearest if self.rules else 0.0)
        self.temperatures: list[tuple[float, float]] = []  # Of the last whole run, by how far it had got.
        self.pair_cost, self.is_loaded = 0.0, False

    @property
    def work(self) -> float:
        return float(self.state.partition.work[0])

    def load(self, labels: Ints) -> Found:
        """Go to these labels of the items, free of the rounding that steps leave."""
        s, t = self.state, self.state.costs
        self.labels[:], self.pair_cost, reached = labels, 0.0, 0
        for array in (t.table, t.narrow_table, t.sums, t.mass):
            array.fill(0)
        while reached < len(labels) and not (reached and self.expired()):
            reached, cost = moves.add_items(self.box, reached, self.work + self.tuning.slice_work)
            self.pair_cost += cost
        s.load[:] = np.bincount(labels, s.size, len(s.load))
        s.slots[:], s.counts[moves.USED] = np.argsort(s.load == 0, kind="stable"), np.count_nonzero(s.load)
        s.slot_of[s.slots] = np.arange(len(s.slots))
        self.pair_cost += s.cluster_price * s.counts[moves.USED]
        self.is_loaded = reached == len(labels)
        s.partition.work[0] += 0.3 * (t.table.size + t.narrow_table.size) + self.tuning.call_work
        violation, soft_cost = self.rules.measure(labels) if self.rules else (0.0, 0.0)
        return Found(labels, violation, self.pair_cost + soft_cost if self.is_loaded else math.inf)

    def stage(
        self, temperature: float, work: float, weight: float, first: int = 0, patience: float = math.inf
    ) -> tuple[Found, float]:
        """Returns the best clustering on the way by its penalised cost, and the violation at the end."""
        s, rules, totals, by_rules = self.state, self.rules, self.state.totals, 0.0
        if rules:
            rules.charge(weight)
            violation, soft_cost = rules.measure(self.labels)
            by_rules = weight * violation + soft_cost
            s.partition.work[0] += self.tuning.rules_work + 100 * len(self.labels)
        totals[:], totals[moves.RULES] = 0.0, by_rules
        changed = s.changed[: s.counts[moves.CHANGED]]
        s.best[:], s.is_changed[changed], s.counts[moves.CHANGED] = self.labels, False, 0
        slack = _ROUNDING * (self.scale + 10 * weight) + 1e-15 * abs(self.pair_cost)
        end, settings = (
            self.work + work,
            (first, self.window, self.tuning.tries, rules.empty_cost if rules else 0.0),
        )
        while self.work < end and totals[moves.IDLE] < patience and self.is_loaded and not self.expired():
            stage = Stage(
                temperature, slack, *settings, float(patience), min(end, self.work + self.tuning.slice_work)
            )
            (rules.take_steps if rules else moves.take_steps)(self.box, stage)
        s.partition.work[0] += self.tuning.call_work + len(self.labels)
        best, before = s.best.copy(), self.pair_cost
        self.pair_cost += totals[moves.COST] - (totals[moves.RULES] - by_rules)
        if not rules:
            return Found(best, 0.0, before + totals[moves.LEAST]), 0.0
        violation, soft_cost = rules.measure(best)
        cost = before + by_rules + totals[moves.LEAST] - weight * violation
        return Found(best, violation, cost), rules.measure(self.labels)[0] if rules.has_hard else 0.0

    def descend(self, work: float, first: int = 0) -> Found:
        """Only downhill, until no item has a step left, with the hard rules at a prohibitive weight."""
        count = len(self.labels) - first
        patience = count * (2 * max(1.0, count / (self.window or count)) + 4 * bool(self.rules))
        return self.stage(0.0, work, _PROHIBITIVE * self.scale * bool(self.rules), first, patience)[0]

    def anneal(self, start: Ints, work: float, skipped: float) -> Found:
        """One run, which leaves out this share of the schedule."""
        tuning, best = self.tuning, self.load(start)
        # So that a fresh run is a fresh opinion.
        best = best if skipped else Found(start, math.inf, math.inf)
        stages = int(
            np.clip(
                work / (tuning.least_stage_work + 3 * tuning.rules_work * bool(self.rules)), 10, tuning.stages
            )
        )
        if self.temperatures:
            temperature = next(found for done, found in self.temperatures if done >= skipped)
        else:
            temperature = self._first_temperature(work / stages / 4)
        weight, trace = 8 * temperature, []
        for done in np.linspace(skipped, 1, stages).tolist():
            found, violation = self.stage(temperature, work / stages, weight)
            best = min(best, found, key=lambda one: one.rank)
            factor = 2.0 if found.violation else 1.2 if violation else 0.85
            weight = min(max(weight * factor, temperature), _PROHIBITIVE * self.scale)
            temperature = self._steered(temperature, done, tuning.gain * (tuning.stages / stages) ** 0.3)
            trace.append((done, temperature))
            if self.expired():
                return best
        self.temperatures = self.temperatures if skipped else trace
        if best.violation < math.inf:
            self.load(best.labels)
        return self.load(self.descend(work / 10).labels)

    def _first_temperature(self, work: float) -> float:
        temperature = self.scale / 100
        for _ in range(16):
            self.stage(temperature, work, 20 * temperature)
            temperature = self._steered(temperature, 0.0, 0.35)
        return temperature

    def _steered(self, temperature: float, done: float, gain: float) -> float:
        """The next, from the last stage's rate of uphill steps."""
        totals, tuning = self.state.totals, self.tuning
        windows = totals[moves.OFFERS] / max(self.window, 1)
        rates = tuning.move_rates, tuning.swap_rates
        by_moves, by_swaps = (first * (last / first) ** done**tuning.lingering for first, last in rates)
        wanted = max(
            by_moves * totals[moves.PROPOSALS] * (not self.window or 4 * windows < totals[moves.PROPOSALS]),
            by_swaps * windows,
        )
        error = (min(wanted, 0.42 * totals[moves.PROPOSALS]) + 1) / (totals[moves.UPHILL] + 1)
        return float(
            np.clip(temperature * np.clip(error, 0.02, 50) ** gain, _ROUNDING * self.scale, self.scale)
        )
