"""The phases that a descent is made of.

A *run* is one clustering under local search, with its own penalties for the hard rules. `descend_greedily` and the two
kinds of simulated annealing explore under low penalties. `repair` (constraint weighting and the augmented Lagrangian),
`repair_with_exact_penalties` and `raise_all_penalties` (penalty continuation) raise them until the rules hold. `polish`,
`exchange` and `relink` lower the true cost, with each hard rule at a prohibitive weight.

Temperatures are in units of `Scale.margin`, unless they are in a schedule.
"""

import math
from itertools import cycle

import numpy as np

from knowclust.backends.search.exchange import exchange
from knowclust.backends.search.level import Level, Scale
from knowclust.backends.search.schedule import Iteration, schedule
from knowclust.backends.search.solution import Solution
from knowclust.backends.search.weights import HARD_STEP
from knowclust.support import clock
from knowclust.support.arrays import Floats, Ints


def _bundle_size(tried: int) -> int:
    """Mostly single items."""
    return (1, 2, 1, 1, 1, 3)[tried % 6]


class Run(Solution):
    def __init__(
        self, level: Level, scale: Scale, labels: Ints, seed: int, nearest: Ints | None = None
    ) -> None:
        super().__init__(level, scale, labels, seed, nearest)
        tuning, count = self.tuning, len(labels)
        self.rng = np.random.default_rng(seed)
        self._focuses = level.has_small_clusters and count > tuning.focused_items
        limited = level.has_cluster_rules * (2e5 + 5 * min(count, 100_000))
        self._usual = Iteration(
            wakes_all=level.is_tiny or (level.has_cluster_rules and not level.has_features),
            shuffles=level.has_cluster_rules and count <= tuning.shuffled_items,
            shortlist_looks=tuning.shortlist_looks,
            wakes_clusters=level.has_small_clusters,
            tries_all=level.is_tiny,
            chain_work=math.inf if level.has_small_clusters else limited,
        )

    # ---- Exploring.

    def descend_greedily(self, iterations: int, tolerance: float) -> None:
        """Greedy sweeps under gentle penalties, until one gains less than this share of the cost."""
        smoothing, gain = 0.5 * self.penalties.smooths, math.inf
        step = schedule(
            self._usual._replace(updates_duals=True, growth=0.3, pair_growth=0.3, smoothing=smoothing)
        )
        for iteration in range(iterations):
            self.follow(step)
            before, gain = gain, self.progress.gain
            # No sweep goes on gaining so much unless it undoes the last: multipliers and centres are chasing each other.
            is_oscillating = iteration >= 2 and gain > max(0.8 * before, 0.01 * self.opening_cost)
            if is_oscillating and self.level.layout.row_count > self.tuning.partners * self.level.k:
                self.penalties.stiffen()
            if gain <= tolerance * self.opening_cost and (iteration or not self.violation):
                break

    def anneal(self, sweeps: int, temperature: float) -> None:
        """Simulated annealing by the heat bath, from this temperature. Weights rise and fall, so that rules mostly hold."""
        done, (first, last) = np.arange(sweeps) / sweeps, self.tuning.leaks
        self.follow(self._annealing_schedule(temperature * (1 - done), first * (last / first) ** done))

    def frustration(self) -> float:
        """About how many constraints on a few rows each are now violated, for each item."""
        state, excess, count = self.state, self.penalties.excess(), len(self.labels)
        in_sums = np.abs(excess) / state.lagrangian.unit[:, None] + HARD_STEP * (excess != 0)
        in_formulas = state.formulas.violation[np.isinf(state.formulas.weights.price)]
        violated = round(self.violation - in_sums.sum() - in_formulas.sum(), 3)
        if len(self.level.soft_prices[0]) > self.tuning.least_frustration * count:
            violated += self.totals.soft_cost / np.median(np.concatenate(self.level.soft_prices))
        return float(violated) / count

    def anneal_evenly(self, length: float = 1.0, first: float = 0.0) -> None:
        """Simulated annealing under equal weights, which rise from about twice the temperature to twenty times it.

        It is for many constraints on a few rows each. Were the violated ones to grow dearer, they would freeze the
        rows before the groups that they describe had formed. `first` is the share of the schedule to leave out.
        """
        margin, stages, on_pairs = self.scale.margin, 12, self.level.soft_prices[0]
        last = np.clip(np.median(on_pairs) / margin, 1, 6) if len(on_pairs) else 6
        sweeps = length * self._affordable_sweeps(self.tuning.even_sweeps)
        self.most_work += 3 * sweeps * self.level.sweep_work
        began, done = clock.now(), 0
        for stage, share in enumerate(np.linspace(first, 1, stages)):
            weight = margin * last ** (share**2 - 0.15 * (1 - share))
            temperature = weight / (2.2 * 9 ** (share**2))
            self.penalties.hold_at(weight, share**2)
            step = self._usual._replace(
                wakes_all=True,
                temperature=temperature,
                hard_floor=weight,
                soft_floor=weight,
                leak=1.0,
                updates_duals=True,
                smoothing=0.2 * self.penalties.smooths,
            )
            # Stopping while hot would leave noise, so cool faster when time runs short.
            spare = 0.5 * self.level.layout.budget.remaining() / (stages - stage)
            affordable = spare * done / (clock.now() - began + 1e-9) if done else 4
            count = max(1, int(min(sweeps / stages, affordable)))
            self.follow(schedule(step, count))
            done += count

    def _affordable_sweeps(self, wanted: int) -> float:
        return min(wanted, self.tuning.even_work / self.level.sweep_work)

    def _annealing_schedule(
        self, temperatures: Floats, leaks: Floats | float, increment: float = 1.0
    ) -> np.ndarray:
        tuning, margin = self.tuning, self.scale.margin
        step = self._usual._replace(
            wakes_all=self._usual.wakes_all or self.level.has_cluster_rules,
            ejections=int(self.level.is_tiny),
            increment=increment * tuning.increment * margin,
            hard_floor=tuning.hard_floor * margin,
            soft_floor=tuning.soft_floor * margin,
            updates_duals=True,
            growth=0.3,
            decay=0.97,
            smoothing=0.2 * self.penalties.smooths,
        )
        drift = tuning.extra_drift * self.scale.reach * (temperatures + 0.05)
        return schedule(
            step, len(temperatures), temperature=temperatures * margin, leak=leaks, extra_drift=drift
        )

    # ---- Meeting the hard rules.

    def repair(
        self, iterations: int, temperature: float = 0.0, is_hurried: bool = False, most_cost: float = math.inf
    ) -> None:
        """Raise the penalty of whatever is violated until nothing is, or else go back to the least violation seen.

        It goes on past `iterations` only while it gets nearer. In a hurry, penalties rise fast, bounds are aimed at
        from inside, and centres that drift wake no items.
        """
        most_growth, count = 4 * self.heaviest_gap(), len(self.labels)
        usual = self._usual._replace(
            temperature=temperature * self.scale.margin,
            tracks_centres=not is_hurried,
            increment=self.tuning.increment * self.scale.margin,
            updates_duals=True,
            insists=True,
            focuses=self._focuses,
        )
        self.activity.recent_violations[:] = 0.0
        self.allow_work(0.5)
        is_inside = is_hurried and self.penalties.aim_inside()
        nearest, least, idle, stalled = self.labels.copy(), self.violation, 0, 0
        for iteration in range(4 * iterations):
            holds = not self.violation and (not self.totals.unsettled or iteration >= 12)
            if holds or (iteration >= iterations and stalled >= 8) or self._is_hopeless(iteration, most_cost):
                break
            idle = 0 if self.progress.moves else idle + 1
            growth = 2.0 if idle >= 3 else 1.0 if is_hurried else 0.4
            most_growth *= 3.0 if idle >= 3 else 1.5 if is_hurried else 1.1
            repairs_pairs = iteration >= 6 and iteration % 2 == 0
            step = usual._replace(
                wakes_all=usual.wakes_all or (stalled if is_hurried else iteration) % 12 == 11,
                ejections=int(iteration >= 4),
                kempe_length=int(min(2 ** (iteration / 3), count)) if repairs_pairs else 0,
                repairs_pairs=repairs_pairs,
                augments=iteration >= 3,
                shortlist_looks=max(
                    self.tuning.shortlist_looks >> min(stalled, 8), self.activity.neighbours.size > 0
                ),
                pair_growth=growth,
                growth=growth,
                most_growth=most_growth,
            )
            self.follow(schedule(step))
            stalled = 0 if self.violation < 0.95 * least else stalled + 1
            if is_inside and iteration < self.tuning.stiffenings:
                self.penalties.stiffen()  # Or a surplus would pass from one gently penalised cluster to the next.
            if not stalled:  # Progress earns more work.
                self.allow_work(0.25)
            elif stalled == 6:  # Between them, the bounds may leave no room.
                self.penalties.aim_at_bounds()
            if self.violation <= least:
                nearest[:], least = self.labels, self.violation
        self.penalties.aim_at_bounds()
        if least < self.violation:
            self.move_to(nearest)

    def repair_with_exact_penalties(self, patience: int, most_cost: float = math.inf) -> None:
        """As `repair`, with exact penalty functions in place of the augmented Lagrangian, and with cyclic exchanges.

        Where a cluster holds few items, the rules leave it no room to meet a bound by degrees.
        """
        self.make_exact()
        self.penalties.make_exact(self.tuning.opening_weight * self.scale.gap)
        growth, nearest, least = 0.5, self.labels.copy(), self.violation
        credit, tried, stalled, share, sweep_work = 0.0, 0, 0, 1.0, self.level.sweep_work
        self.allow_work()
        step = self._usual._replace(
            ejections=1,
            growth=growth,
            pair_growth=growth,
            increment=self.tuning.increment * self.scale.margin,
            kempe_length=8,
            focuses=self._focuses,
        )
        for iteration in range(5 * patience):
            if not self.violation or stalled >= patience or self._is_hopeless(iteration, most_cost):
                break
            # Exchanges get a share of the work that follows how often they have lately helped.
            credit = min(credit, 0.0) + share * sweep_work
            while credit > 0 and self.level.exchange_items:
                before, excess = self.work, np.abs(self.penalties.excess()).sum()
                gain = exchange(self, self.rng, _bundle_size(tried := tried + 1))
                has_helped = np.abs(self.penalties.excess()).sum() < excess if excess else gain > 0
                credit -= self.work - before
                share = min(share + 2, 12.0) if has_helped else max(0.8 * share, 0.2)
            before = self.work
            self.follow(schedule(step._replace(repairs_pairs=iteration >= 10 and iteration % 2 == 0)))
            sweep_work = self.work - before
            self.penalties.raise_violated(growth)
            stalled = 0 if self.violation < 0.95 * least else stalled + 1
            if not stalled:  # Progress earns more work.
                self.allow_work(0.25)
            if self.violation <= least:
                nearest[:], least = self.labels, self.violation
        self.penalties.make_exact(self.hard_weight)
        if least < self.violation:
            self.move_to(nearest)

    def _is_hopeless(self, iteration: int, most_cost: float) -> bool:
        return self.is_spent() or (
            iteration % 4 == 3 and most_cost < math.inf and self.sum_of_squares() > most_cost
        )

    def raise_all_penalties(self, first: float) -> None:
        """Penalty continuation, for rules that are hard to meet: raise all weights and the temperature until they hold.

        So the objective fades, and a satisfiability problem remains. Were only the violated constraints to grow, they
        would outweigh all others, and each move would violate more than it repairs. `first` is the first weight, in
        units of `Scale.margin`.
        """
        margin, is_pairwise, stages = self.scale.margin, not self.level.has_cluster_rules, 30
        nearest, least = self.labels.copy(), self.violation
        floors = margin * np.r_[np.geomspace(first, 100, stages), np.geomspace(100, 1e12, stages // 6)]
        temperatures = np.interp(np.arange(len(floors)), [0, stages], [0.25 if is_pairwise else 0.07, 0.05])
        usual = self._usual._replace(
            wakes_all=True,
            least_degree=is_pairwise * self.level.k / 2,
            leak=0.015,
            stops_if_feasible=True,
            updates_duals=True,
        )
        self.reopen()
        self.allow_work(3.0)
        sweeps = (
            self.tuning.forcing_sweeps if is_pairwise else self._affordable_sweeps(self.tuning.forcing_sweeps)
        )
        for floor, temperature in zip(floors, temperatures, strict=True):
            if not self.violation or self.is_spent():
                break
            step = usual._replace(
                temperature=floor * temperature,
                hard_floor=floor,
                soft_floor=max(floor, self.tuning.soft_floor * margin),
                increment=self.tuning.increment * (margin + floor if is_pairwise else 2 * floor),
            )
            self.penalties.hold_at(floor, 1.0)
            self.follow(schedule(step, max(1, int(sweeps / stages))))
            if self.violation <= least:
                nearest[:], least = self.labels, self.violation
        if least < self.violation:
            self.move_to(nearest)

    # ---- Within the hard rules.

    def polish(self, iterations: int, tolerance: float, ejections: int) -> None:
        """Single moves, ejection chains and Kempe chains, until a sweep gains less than this share of the cost."""
        self.make_exact()
        self.allow_work(0.25)
        step = schedule(self._usual._replace(ejections=ejections, kempe_length=self._kempe_length()))
        for _ in range(iterations):
            before, violation = self.labels.copy(), self.violation
            self.follow(step)
            if self.violation > violation * (1 + 1e-9):  # An outlier found a hard rule worth violating.
                self.move_to(before)
                self.hard_weight *= self.tuning.exact_weight
                self.penalties.make_exact(self.hard_weight)
                self.activity.woken[:] = 1
            elif self.progress.gain <= tolerance * self.opening_cost and self.violation == violation:
                break

    def exchange(self, patience: int) -> bool:
        """Cyclic exchanges, until so many in a row gain next to nothing. Returns whether any gained."""
        self.make_exact()
        self.allow_work()
        pools, left, has_gained = (
            self.rng.permutation(list(self.level.exchange_items)).tolist(),
            patience,
            False,
        )
        least_gain = self.tuning.exchange_tolerance * self.sum_of_squares() / max(1, len(pools) / 10)
        for tried, pool in enumerate(cycle(pools)):
            if not left or self.is_spent():
                break
            gain = exchange(self, self.rng, _bundle_size(tried) if self.level.has_small_clusters else 1, pool)
            left = min(left + 2 * patience, self.tuning.exchange_patience) if gain > least_gain else left - 1
            has_gained |= gain > 0
        self.measure()
        return has_gained

    def sample(self, temperatures: Floats) -> None:
        """A heat-bath sweep of the constrained items at each temperature, under the true costs."""
        self.make_exact()
        step = Iteration(wakes_all=True, least_degree=1.0)
        self.most_work = math.inf
        self.follow(schedule(step, len(temperatures), temperature=temperatures))

    def perturb(self) -> None:
        """A few mild sweeps, which leave the clustering near where it was."""
        self.follow(
            self._annealing_schedule(np.array([0.15, 0.15, 0.15, 0.15, 0.0, 0.0]), 0.02, increment=2.0)
        )

    def relink(self, guide: Ints) -> None:
        """Path relinking: take over each of the guide's labels that pays, with those that it forces."""
        self.make_exact()
        self.state.workspace.guide[:] = guide
        self.follow(schedule(Iteration(relinks=True, kempe_length=self._kempe_length())))

    def _kempe_length(self) -> int:
        """With two clusters a chain is a whole component, and no item is in two of them."""
        return (
            len(self.labels)
            if self.level.k == 2 and not self.level.has_cluster_rules
            else self.tuning.kempe_length
        )
