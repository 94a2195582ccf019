"""One clustering as the kernels hold it: making it, measuring it, and running a schedule of sweeps on it."""

import math
from functools import cache

import numpy as np

from knowclust.backends.memetic import distances
from knowclust.backends.search import terms
from knowclust.backends.search.activity import Activity
from knowclust.backends.search.kernels.assignment import first_price
from knowclust.backends.search.level import Level, Scale
from knowclust.backends.search.partition import NOISE_STARTS, Deltas, Partition, Workspace
from knowclust.backends.search.penalties import Penalties
from knowclust.backends.search.schedule import Iteration, schedule
from knowclust.backends.search.sweep import Progress, boxed, iterate, recompute, site_cost
from knowclust.backends.search.weights import Totals
from knowclust.compiler.model.clustering import Clustering
from knowclust.compiler.model.objectives import Moved
from knowclust.support.arrays import Floats, Ints

_MEASURE = schedule(Iteration(measures=True))
_RENEWALS = 20  # The neighbouring clusters are found again after so many times the work that this takes.


@cache
def _gumbel_noise(k: int) -> Floats:
    return np.random.default_rng(0).gumbel(size=NOISE_STARTS + k)


class Solution:
    """`nearest` has each item's nearest centres in order, if the caller has them at hand."""

    def __init__(
        self, level: Level, scale: Scale, labels: Ints, seed: int, nearest: Ints | None = None
    ) -> None:
        self.level, self.scale, self.tuning, self.expired = level, scale, level.tuning, level.layout.expired
        tuning, count, k, length = level.tuning, len(labels), level.k, level.shortlist_length
        self.activity = Activity.blank(level.layout, length, scale.radius)
        self.state = terms.State(
            Partition.blank(count, k, seed, level.layout.may_leave),
            Deltas.blank(k),
            self.activity,
            Workspace.blank(count, k, tuning, length, _gumbel_noise(k), scale.margin),
            **level.fresh_terms(),
        )
        self.box, self.labels = boxed(self.state), self.state.partition.labels
        self.penalties = Penalties(self.state, level, scale)
        self.phase_work = self.most_work = tuning.least_phase_work + tuning.phase_sweeps * level.sweep_work
        self.progress, self.totals, self.hard_weight = Progress(), Totals(0.0, 0.0, 0), 0.0
        self._neighbours_due = 0.0
        self.move_to(labels)
        self.state.squares.earlier[:] = self.centres
        self.opening_cost = self.sum_of_squares() + self.totals.soft_cost * (not level.has("assignment"))
        if length:
            if nearest is None:
                nearest = distances.shortlists(level.items.points, self.centres, length)[0]
            self.activity.shortlist[:] = nearest[:, :length]
            # An item that is not at its nearest centre has other reasons, which only a wider look can weigh.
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

    def allow_work(self, share: float = 1.0) -> None:
        """Allow at least this share of one phase's work, from now on."""
        self.most_work = max(self.most_work, self.work + share * self.phase_work)

    def is_spent(self) -> bool:
        return not self._is_measured or self.work >= self.most_work or self.expired()

    def sum_of_squares(self) -> float:
        """Or the cost of the sites, where that takes its place."""
        if self.state.sites.is_priced:
            return site_cost(self.box)
        items = self.level.items
        self.add_work(len(items) * (3 + 0.4 * items.points.shape[1]))
        outside = self.level.layout.outside
        weights = items.weights if outside < 0 else items.weights * (self.labels != outside)
        return distances.sum_of_squares(items.points, weights, self.labels, self.centres)

    def cost(self) -> float:
        """With the soft rules at their surrogates, unless the penalties are exact."""
        self.measure()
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
        first = model.objectives[0]
        moved = first_price(self.level.layout) * first.value(clustering) if isinstance(first, Moved) else 0.0
        self.add_work(1500 * model.n)
        return hard, self.sum_of_squares() + items.penalty * soft + moved

    def move_to(self, labels: Ints) -> None:
        self.activity.wake_at[self.labels != labels] = -math.inf
        self.labels[:], reached = labels, 0
        while reached < len(labels) and not (reached and self.expired()):
            reached = recompute(self.box, reached, self.work + self.tuning.slice_work)
        self._is_measured = reached == len(labels)
        self.measure()

    def make_exact(self) -> None:
        """From here on soft rules cost their prices, and hard ones more than a move can gain."""
        if self.hard_weight:
            return
        dearest = max(float(prices.max(initial=0.0)) for prices in self.level.soft_prices)
        dearest = max(dearest, float(self.state.assignment.weights.price.sum()))
        rows_an_item = self.level.layout.row_count / len(self.labels)
        self.hard_weight = self.tuning.exact_weight * (self.heaviest_gap() + dearest * rows_an_item)
        self.penalties.make_exact(self.hard_weight)
        self.state.partition.is_exact[0] = True
        if self.level.has("formulas", "spread", "lagrangian"):
            recompute(self.box, len(self.labels), 0.0)
            self.measure()
        active = self.activity
        if self.level.has_cluster_rules and len(self.labels) <= self.tuning.shuffled_items:
            active.woken[active.changed] = 1
        has_risen = self.state.assignment.weights.price.any() or (active.degree > 0) & (dearest > 0)
        active.wake_at[((active.degree > 0) & (active.reluctance < 0)) | has_risen] = -math.inf

    def reopen(self) -> None:
        """Back to the opening penalties, from any phase."""
        self.hard_weight, self.state.partition.is_exact[0] = 0.0, False
        self.penalties.aim_at_bounds()
        self.penalties.reopen()
        self.move_to(self.labels)

    def heaviest_gap(self) -> float:
        weights = self.level.items.weights
        return self.scale.gap * float(weights.max() / weights.sum()) * self.level.layout.row_count

    def measure(self) -> None:
        """Find every violation, and change no penalty."""
        if self._is_measured:
            self.totals = iterate(self.box, _MEASURE, Progress(position=len(self.labels)), math.inf).totals
        else:
            self.totals = Totals(float(len(self.labels)), 0.0, 0)

    def follow(self, iterations: np.ndarray) -> None:
        """Run a schedule, in slices between which the budget is polled."""
        progress = Progress()
        while progress.iteration < len(iterations) and self.level.k > 1 and not self.is_spent():
            self._renew_neighbours()
            progress = iterate(self.box, iterations, progress, self.work + self.tuning.slice_work)
            self.add_work(self.tuning.call_work)
        self.progress, self.totals = progress, progress.totals
        if progress.iteration < len(iterations):
            self.measure()

    def _renew_neighbours(self) -> None:
        neighbours, centres = self.activity.neighbours, self.centres
        (k, length), d = neighbours.shape, centres.shape[1]
        if length and self.work >= self._neighbours_due:
            neighbours[:] = distances.shortlists(centres, centres, length)[0]
            self.add_work(work := k * distances.pass_work(d, k, length))
            self._neighbours_due = self.work + _RENEWALS * work
