"""One clustering under local search, and the phases that a descent is made of.

Hard rules are relaxed into penalties. `relax` and `anneal` explore under gentle ones, `repair` and `force` raise them
until the rules hold, and `polish` and `relink` lower the true cost without violating anything more.
"""

import math
from functools import cache

import numpy as np

from knowclust.backends.memetic import distances
from knowclust.backends.search import terms
from knowclust.backends.search.activity import Activity
from knowclust.backends.search.level import Level, Scale
from knowclust.backends.search.partition import NOISE_STARTS, Deltas, Partition, Workspace
from knowclust.backends.search.penalties import Penalties
from knowclust.backends.search.reference import boxed
from knowclust.backends.search.schedule import Iteration, schedule
from knowclust.backends.search.sweep import Progress, iterate, recompute
from knowclust.backends.search.weights import Totals
from knowclust.compiler.model.clustering import Clustering
from knowclust.support.arrays import Floats, Ints

_MEASURE = schedule(Iteration(measures=True))


@cache
def _gumbel_noise(k: int) -> Floats:
    return np.random.default_rng(0).gumbel(size=NOISE_STARTS + k)


def shortlist_length(level: Level) -> int:
    """0 where shortlists would not pay, or no geometry ranks the clusters."""
    length = level.tuning.shortlist
    return length if level.k > level.tuning.shortlist_clusters and level.has_features else 0


class Run:
    """`nearest` has each item's nearest centres in order, if the caller has them at hand."""

    def __init__(
        self, level: Level, scale: Scale, labels: Ints, seed: int, nearest: Ints | None = None
    ) -> None:
        self.level, self.scale, self.tuning, self.expired = level, scale, level.tuning, level.layout.expired
        layout, tuning, count, k, length = (
            level.layout,
            level.tuning,
            len(labels),
            level.k,
            shortlist_length(level),
        )
        trail, sources, tried, guide = np.empty((4, count), np.int64)
        self.state = state = terms.State(
            Partition.blank(count, k, seed),
            Deltas.blank(k),
            Activity.blank(
                k, np.zeros((count, length), np.uint32), layout.degree, layout.is_volatile, scale.radius
            ),
            Workspace(
                *(
                    trail,
                    sources,
                    tried,
                    guide,
                    np.zeros(tuning.partners, np.int64),
                    np.zeros(length),
                    _gumbel_noise(k),
                ),
                *(
                    np.zeros(1),
                    np.zeros((3, k), np.int64),
                    np.zeros((2, k)),
                    scale.margin,
                    tuning.shortlist_penalty * scale.margin,
                ),
            ),
            **level.fresh_terms(),
        )
        self.box, self.labels, self.activity = (
            boxed(state),
            state.partition.labels,
            state.activity,
        )
        self.penalties, self.is_tiny = Penalties(state, level, scale), count <= tuning.tiny_items
        has_small_clusters = level.has_cluster_rules and count <= tuning.partners * k
        self._usual = Iteration(
            wakes_all=self.is_tiny or (level.has_cluster_rules and not level.has_features),
            shuffles=level.has_cluster_rules and count <= tuning.shuffled_items,
            shortlist_looks=tuning.shortlist_looks,
            wakes_clusters=has_small_clusters,
            tries_all=self.is_tiny,
            chain_work=math.inf
            if has_small_clusters
            else level.has_cluster_rules * (2e5 + 5 * min(count, 100_000)),
        )
        self._ration = self._most_work = 1e9 + 40 * level.sweep_work
        self.progress, self.totals, self.hard_weight = Progress(), Totals(0.0, 0.0, 0), 0.0
        self.move_to(labels)
        state.squares.earlier[:] = self.centres
        self._cost = self.sum_of_squares() + self.totals.soft_cost * (not level.has("assignment"))
        if length:
            nearest = (
                distances.shortlists(level.items.points, self.centres, length)[0]
                if nearest is None
                else nearest
            )
            self.activity.shortlist[:] = nearest[:, :length]
            # An item that is not at its nearest centre has other reasons, which only a full look can weigh.
            ages = np.arange(count) % tuning.shortlist_looks if level.has_cluster_rules else 0
            self.activity.age[:] = np.where(nearest[:, 0] == labels, ages, tuning.shortlist_looks)

    @property
    def centres(self) -> Floats:
        return self.state.squares.centres

    @property
    def work(self) -> float:
        return float(self.state.partition.work[0])

    @property
    def violation(self) -> float:
        return self.totals.violation

    def add_work(self, work: float) -> None:
        self.state.partition.work[0] += work

    def is_spent(self) -> bool:
        return not self._is_measured or self.work >= self._most_work or self.expired()

    def sum_of_squares(self) -> float:
        items = self.level.items
        self.add_work(len(items) * (3 + 0.4 * items.points.shape[1]))
        return distances.sum_of_squares(items.points, items.weights, self.labels, self.centres)

    def cost(self) -> float:
        """With the soft rules at their surrogates, unless the penalties are exact."""
        self._measure()
        tolerated = self.penalties.cost_of_tolerance() if self.level.layout.is_coarse else 0.0
        return self.sum_of_squares() + self.totals.soft_cost + tolerated

    def score(self) -> tuple[float, float]:
        """The violation and the true cost, both worked out afresh. It ends the phases that are not exact."""
        self.state.partition.is_exact[0] = True
        recompute(self.box, len(self.labels), 0.0)
        cost = self.cost()
        return self.violation, cost

    def score_on_model(self) -> tuple[float, float]:
        """As `score`, by the terms themselves: for a level that only approximates some."""
        model, items = self.level.model, self.level.items
        clustering = Clustering(items.row_labels(self.labels), self.level.k)
        violations = [(term, term.violation(clustering)) for term in model.terms]
        hard = sum(float(found[term.is_hard].sum()) for term, found in violations)
        soft = sum(float(found[~term.is_hard] @ term.weight[~term.is_hard]) for term, found in violations)
        moved = (
            self.state.assignment.weights.price.sum() * model.objectives[0].value(clustering)
            if self.level.has("assignment")
            else 0.0
        )
        self.add_work(1500 * model.n)
        return hard, self.sum_of_squares() + items.penalty * soft + moved

    def move_to(self, labels: Ints) -> None:
        self.activity.wake_at[self.labels != labels] = -math.inf
        self.labels[:], reached = labels, 0
        while reached < len(labels) and not (reached and self.expired()):
            reached = recompute(self.box, reached, self.work + self.tuning.slice_work)
        self._is_measured = reached == len(labels)
        self._measure()

    # ---- Exploring.

    def relax(self, iterations: int, tolerance: float) -> None:
        """Greedy sweeps under gentle penalties, until one gains less than this share of the cost."""
        smoothing, gain = 0.5 * self.penalties.smooths, math.inf
        step = schedule(self._usual._replace(growth=0.3, pair_growth=0.3, smoothing=smoothing))
        for iteration in range(iterations):
            self._iterate(step)
            before, gain = gain, self.progress.gain
            # No sweep goes on gaining so much unless it undoes the last: multipliers and centres are chasing each other.
            is_oscillating = iteration >= 2 and gain > max(0.8 * before, 0.01 * self._cost)
            if is_oscillating and self.level.layout.row_count > self.tuning.partners * self.level.k:
                self.penalties.stiffen()
            if gain <= tolerance * self._cost and (iteration or not self.violation):
                break

    def anneal(self, sweeps: int, heat: float) -> None:
        """Simulated annealing by the heat bath, from `heat` margins. Weights rise and fall, so that rules mostly hold."""
        done, (first, last) = np.arange(sweeps) / sweeps, self.tuning.leaks
        self._iterate(self._heated(heat * (1 - done), first * (last / first) ** done))

    def _heated(self, heats: Floats, leaks: Floats | float, increment: float = 1.0) -> np.ndarray:
        tuning, margin = self.tuning, self.scale.margin
        step = self._usual._replace(
            wakes_all=self._usual.wakes_all or self.level.has_cluster_rules,
            ejections=int(self.is_tiny),
            increment=increment * tuning.increment * margin,
            hard_floor=tuning.hard_floor * margin,
            soft_floor=tuning.soft_floor * margin,
            growth=0.3,
            decay=0.97,
            smoothing=0.2 * self.penalties.smooths,
        )
        drift = tuning.extra_drift * self.scale.reach * (heats + 0.05)
        return schedule(step, len(heats), temperature=heats * margin, leak=leaks, extra_drift=drift)

    # ---- Meeting the hard rules.

    def repair(self, iterations: int, heat: float = 0.0, is_hurried: bool = False) -> None:
        """Raise the penalty of whatever is violated until nothing is, or else go back to the least violation seen.

        It goes on past `iterations` only while it gets nearer. In a hurry, penalties rise fast, bounds are aimed at
        from inside, and centres that drift wake no items.
        """
        most_growth, count = 4 * self._heaviest_gap(), len(self.labels)
        usual = self._usual._replace(
            temperature=heat * self.scale.margin,
            tracks_centres=not is_hurried,
            increment=self.tuning.increment * self.scale.margin,
            insists=True,
        )
        self.activity.blame[:] = 0.0
        if is_hurried:
            self.penalties.aim_inside()
        nearest, least, idle, stalled = self.labels.copy(), self.violation, 0, 0
        for iteration in range(4 * iterations):
            holds = not self.violation and (not self.totals.unsettled or iteration >= 12)
            if holds or (iteration >= iterations and stalled >= 8) or self.is_spent():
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
                shortlist_looks=self.tuning.shortlist_looks >> min(stalled, 8),
                pair_growth=growth,
                growth=growth,
                most_growth=most_growth,
            )
            self._iterate(schedule(step))
            stalled = 0 if self.violation < 0.95 * least else stalled + 1
            if not stalled:  # Progress earns more work.
                self._most_work = max(self._most_work, self.work + self._ration / 4)
            elif stalled == 6:  # Between them, the bounds may leave no room.
                self.penalties.aim_at_bounds()
            if self.violation <= least:
                nearest[:], least = self.labels, self.violation
        self.penalties.aim_at_bounds()
        if least < self.violation:
            self.move_to(nearest)

    def force(self) -> None:
        """For pair constraints that are hard to meet at all: raise all weights and the heat together, until they hold.

        So the objective fades, and graph colouring remains. Were only the violated constraints to grow, they would
        outweigh all others, and each move would violate more than it repairs.
        """
        sweeps, margin = self.tuning.forcing_sweeps, self.scale.margin
        nearest, least = self.labels.copy(), self.violation
        floors = margin * np.r_[np.geomspace(0.3, 100, sweeps), np.geomspace(100, 1e12, sweeps // 6)]
        step = self._usual._replace(
            wakes_all=True, least_degree=self.level.k / 2, leak=0.015, stops_if_feasible=True
        )
        self.penalties.reopen()
        self._iterate(
            schedule(
                step,
                len(floors),
                temperature=floors * np.interp(np.arange(len(floors)), [0, sweeps], [0.25, 0.05]),
                hard_floor=floors,
                soft_floor=np.maximum(floors, self.tuning.soft_floor * margin),
                increment=self.tuning.increment * (margin + floors),
            )
        )
        if least < self.violation:
            self.move_to(nearest)

    # ---- Within the hard rules.

    def make_exact(self) -> None:
        """From here on soft rules cost their prices, and hard ones more than a move can gain."""
        if self.hard_weight:
            return
        dearest = max(float(prices.max(initial=0.0)) for prices in self.level.soft_prices)
        dearest = max(dearest, float(self.state.assignment.weights.price.sum()))
        rows_an_item = self.level.layout.row_count / len(self.labels)
        self.hard_weight = self.tuning.exact_weight * (self._heaviest_gap() + dearest * rows_an_item)
        self.penalties.make_exact(self.hard_weight)
        self.state.partition.is_exact[0] = True
        if self.level.has("formulas", "spread", "lagrangian"):
            recompute(self.box, len(self.labels), 0.0)
            self._measure()
        active = self.activity
        if self.level.has_cluster_rules and len(self.labels) <= self.tuning.shuffled_items:
            active.woken[active.changed] = 1
        has_risen = self.level.has("assignment") or (active.degree > 0) & (dearest > 0)
        active.wake_at[((active.degree > 0) & (active.reluctance < 0)) | has_risen] = -math.inf

    def polish(self, iterations: int, tolerance: float, ejections: int) -> None:
        """Single moves, ejection chains and Kempe chains, until a sweep gains less than this share of the cost."""
        self.make_exact()
        step = schedule(self._usual._replace(ejections=ejections, kempe_length=self._kempe_length()))
        for _ in range(iterations):
            before, violation = self.labels.copy(), self.violation
            self._iterate(step)
            if self.violation > violation * (1 + 1e-9):  # An outlier found a hard rule worth violating.
                self.move_to(before)
                self.hard_weight *= self.tuning.exact_weight
                self.penalties.make_exact(self.hard_weight)
                self.activity.woken[:] = 1
            elif self.progress.gain <= tolerance * self._cost and self.violation == violation:
                break

    def sample(self, temperatures: Floats) -> None:
        """A heat-bath sweep of the constrained items at each temperature, under the true costs."""
        self.make_exact()
        step = Iteration(wakes_all=True, least_degree=1.0)
        self._most_work = math.inf
        self._iterate(schedule(step, len(temperatures), temperature=temperatures))

    def roam(self) -> None:
        """A few mild sweeps, which leave the clustering near where it was."""
        self._iterate(self._heated(np.array([0.15, 0.15, 0.15, 0.15, 0.0, 0.0]), 0.02, increment=2.0))

    def relink(self, guide: Ints) -> None:
        """Path relinking: take over each of the guide's labels that pays, with those that it forces."""
        self.make_exact()
        self.state.workspace.guide[:] = guide
        self._iterate(schedule(Iteration(relinks=True, kempe_length=self._kempe_length())))

    def _kempe_length(self) -> int:
        """With two clusters a chain is a whole component, and no item is in two of them."""
        return (
            len(self.labels)
            if self.level.k == 2 and not self.level.has_cluster_rules
            else self.tuning.kempe_length
        )

    def _heaviest_gap(self) -> float:
        weights = self.level.items.weights
        return self.scale.gap * float(weights.max() / weights.sum()) * self.level.layout.row_count

    def _measure(self) -> None:
        """Find every violation, and change no penalty."""
        if self._is_measured:
            self.totals = iterate(self.box, _MEASURE, Progress(position=len(self.labels)), math.inf).totals
        else:
            self.totals = Totals(float(len(self.labels)), 0.0, 0)

    def _iterate(self, iterations: np.ndarray) -> None:
        progress = Progress()
        while progress.iteration < len(iterations) and self.level.k > 1 and not self.is_spent():
            progress = iterate(self.box, iterations, progress, self.work + self.tuning.slice_work)
            self.add_work(self.tuning.call_work)
        self.progress, self.totals = progress, progress.totals
        if progress.iteration < len(iterations):
            self._measure()
