"""One clustering on its way down: relax under prices, press until the hard rules hold, and polish within them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from knowclust.backends.kmeans.mixed.audit import recount
from knowclust.backends.kmeans.mixed.costs import NOISES
from knowclust.backends.kmeans.mixed.moves import PARTNERS
from knowclust.backends.kmeans.mixed.rounds import SHUFFLED_ITEMS, advance
from knowclust.backends.kmeans.mixed.state import SHELLS, Model, State
from knowclust.backends.kmeans.mixed.widths import fill_shells
from knowclust.backends.memetic import distances
from knowclust.support.arrays import Floats, Ints

_CALL_WORK = 3e7  # How long a kernel may keep Ctrl-C waiting.
_ROUND_WORK = 8e3  # The interpreter's share of a round.
THOROUGH_ITEMS = 30
_FEW_ITEMS = 150  # So few never sleep.
# A cluster a third over a limit is priced at the usual gap between an item's two best centres.
_STIFFNESS = 3.0
_WALL = 1e4
_UNSOFTENED = 3.0  # Widths keep their usual penalty up to so many items in a cluster for each row in an item.
_LONGEST_DRAG = 200_000
_MARGIN, _MOST_MARGIN = 0.003, 4  # As a part of a cluster, and in rows.
_SLOSHING = 0.01  # No sweep goes on gaining this part of the cost unless it undoes the one before.


@dataclass(frozen=True, eq=False)
class Prices:
    """What a walk learned of how hard each rule has to be pressed."""

    weight: Floats
    stiffness: Floats
    multiplier: Floats


@cache
def _noise(k: int) -> Floats:
    return np.random.default_rng(0).gumbel(size=NOISES + k)


class Walk:
    """`gap` is the scale of costs: about what a row pays to go to its second-best cluster."""

    def __init__(
        self, model: Model, labels: Ints, gap: float, rng: np.random.Generator, expired: Callable[[], bool]
    ) -> None:
        self.s = s = _blank_state(model)
        self.model, self.gap, self.expired = model, gap, expired
        self.most_work = self.ration = 1e9 + 40 * (
            s.n * (100 + s.k * (1 + 0.1 * s.d)) + 20 * (len(s.ballot) + len(s.brought))
        )
        self.hard = np.isinf(s.price)
        self.hard_cells = np.isinf(s.rate)
        s.labels, s.rival = labels.copy(), labels.copy()
        s.random, s.least_gain = int(rng.integers(2**40)), 1e-24 * gap
        s.touchy, s.thorough, s.decay = s.n <= PARTNERS * s.k, s.n <= THOROUGH_ITEMS, 1.0
        self.set_prices(self.opening_prices(model, gap))
        recount(s)
        self.squares = self.sum_of_squares()
        s.radius = math.sqrt(self.squares / s.mass.sum()) or 1.0
        s.seen_centres[:] = s.centres
        self.sleepless = s.n <= _FEW_ITEMS or self.squares == 0
        self.measured = not s.widths  # Whether `broken` takes in every rule.
        self._audit()

    @staticmethod
    def opening_prices(model: Model, gap: float) -> Prices:
        stiffness = np.repeat(_STIFFNESS * gap / np.maximum(model.crowd, 3.0) / model.grain**2, model.k)
        return Prices(
            np.where(np.isinf(model.price), gap / 2, model.price), stiffness, np.zeros(len(stiffness))
        )

    def firm_prices(self, gaps: float) -> Prices:
        """Under which a row that breaks a hard rule pays about so many gaps."""
        s = self.s
        stiffness = np.repeat(2 * gaps * self.gap / s.grain**2, s.k)
        return Prices(np.where(self.hard, gaps * self.gap, s.price), stiffness, np.zeros(len(stiffness)))

    def prices(self) -> Prices:
        s = self.s
        return Prices(
            s.weight.copy(), s.stiffness.copy(), s.stiffness * s.shift if s.thorough else s.pull.copy()
        )

    def set_prices(self, prices: Prices) -> None:
        s = self.s
        s.weight, s.stiffness = prices.weight.copy(), prices.stiffness.copy()
        s.shift, s.knee = prices.multiplier / prices.stiffness, s.rate / prices.stiffness
        s.seen_prices, s.strict = prices.multiplier.copy(), False
        s.pull = s.refund = prices.multiplier * (not s.thorough)

    def centres(self) -> Floats:
        return np.ascontiguousarray(self.s.centres.reshape(self.s.d, self.s.k).T)

    def sum_of_squares(self) -> float:
        s = self.s
        points = (s.narrow_points if s.is_narrow else s.points).reshape(s.n, s.d)
        s.work += s.n * (3 + 0.4 * s.d)
        return distances.sum_of_squares(points, s.masses, s.labels, self.centres())

    def cost(self) -> float:
        """As of the last audit. Where blocks have leeway, what it would take to meet the bound is added."""
        s, m = self.s, self.model
        cells = np.flatnonzero((m.leeway > 0) & np.isfinite(bounds := np.where(s.pull > 0, m.high, m.low)))
        excess = np.clip(s.load[cells] - bounds[cells], -m.leeway[cells], m.leeway[cells])
        return self.sum_of_squares() + s.soft + float((s.pull[cells] * excess).sum())

    def spent(self) -> bool:
        return self.s.work >= self.most_work or self.expired()

    def watch_widths(self, known_to_hold: bool = False) -> None:
        """Bring the widths into force. Until then clusters move freely, and cheaply."""
        s = self.s
        if s.widths:
            s.watched = s.widths
            s.stress[:] = s.strain[:] = 0
            self.measured = self._fill_shells(measure=not known_to_hold)
            self._audit()

    def soften_widths(self) -> None:
        """Lower the penalty of hard widths, the more so the more items a cluster has and the lighter they are.

        An item that is too far out clashes with a whole part of its cluster. In a large one the usual penalty would be
        a wall, and pin the cluster wherever it began.
        """
        s = self.s
        seats = slice(s.seat[s.formulas - s.wide], s.seat[s.formulas])
        s.weight[seats] *= np.where(self.hard[seats], min(1.0, _UNSOFTENED * s.k * s.rows / s.n**2), 1.0)

    def relax(self, rounds: int, tolerance: float) -> None:
        """Move items under gentle penalties, until a round gains less than this part of the cost."""
        s = self.s
        s.growth, s.stride, s.pressing, s.depth = 0.3, math.inf, False, 0
        s.smoothing = 0.0 if s.thorough else 0.5
        for turn in range(rounds):
            before = s.gain
            self._round()
            sloshing = s.gain > max(0.8 * before, _SLOSHING * (self.squares + s.soft))
            if sloshing and turn >= 2 and s.rows > PARTNERS * s.k:
                s.stiffness *= 2  # Prices and centres are chasing each other. The multipliers stay.
                s.shift /= 2
                s.knee /= 2
            if s.gain <= tolerance * (self.squares + s.soft) and (turn or not s.broken):
                break

    def anneal(self, rounds: int, hottest: float, coldest: float) -> None:
        """Wander, ever less. Penalties rise and fall so that each rule holds most of the time."""
        s = self.s
        s.growth, s.stride, s.pressing, s.decay = 0.3, math.inf, False, 0.97
        s.depth, s.smoothing = int(s.thorough), 0.0 if s.thorough else 0.2
        s.temperature, s.cooling = hottest, (coldest / hottest) ** (1 / rounds)
        self._round(everyone=True, rounds=rounds)
        s.temperature, s.decay = 0.0, 1.0

    def press(self, rounds: int, temperature: float = 0.0, hurried: bool = False) -> None:
        """Raise the penalty of whatever is broken until nothing is, or else go back to the nearest miss.

        It goes on past `rounds` only while it gets nearer. When `hurried`, penalties rise fast, limits are aimed at
        from inside, and centres that drift wake no items.
        """
        s = self.s
        s.stride, s.pressing = 4 * self._heaviest_gap(), True
        s.smoothing, s.blame[:], s.heedless = 0.0, 0.0, hurried
        draggable = s.tied.any()
        if hurried:
            self._aim_inside()
        nearest, least, idle, stalled = s.labels.copy(), s.broken, 0, 0
        for turn in range(4 * rounds):
            held = not s.broken and (not s.unsettled or turn >= 12)
            if held or (turn >= rounds and stalled >= 8) or self.spent():
                break
            idle = 0 if s.moves else idle + 1
            s.growth = 2.0 if idle >= 3 else 1.0 if hurried else 0.4
            s.stride *= 3.0 if idle >= 3 else 1.5 if hurried else 1.1
            s.depth, s.relaying, s.temperature = int(turn >= 4), turn >= 3, temperature
            s.longest_drag = int(min(2 ** (turn / 3), s.n, _LONGEST_DRAG)) if draggable and turn >= 6 else 0
            self._round(everyone=(stalled if hurried else turn) % 12 == 11)
            stalled = 0 if s.broken < 0.95 * least else stalled + 1
            if not stalled:  # Progress earns more work.
                self.most_work = max(self.most_work, s.work + self.ration / 4)
            elif stalled == 6:  # Between them, the limits may leave no room.
                self._aim_at_bounds()
            if s.broken <= least:
                nearest[:], least = s.labels, s.broken
        s.temperature, s.relaying, s.heedless, s.longest_drag = 0.0, False, False, 0
        self._aim_at_bounds()
        if least < s.broken:
            self._return_to(nearest)

    def polish(self, rounds: int, tolerance: float, depth: int) -> None:
        """Lower the true cost without breaking anything more."""
        s = self.s
        soft = np.r_[s.price[~self.hard], (s.rate * np.repeat(s.grain, s.k))[~self.hard_cells]]
        self._raise_walls(_WALL * (self._heaviest_gap() + soft.max(initial=0.0) * s.rows / s.n))
        if s.leeway.any():
            s.refund = np.where(s.leeway > 0, 0.0, s.pull)
            s.low, s.high, s.leeway = s.low - s.leeway, s.high + s.leeway, np.zeros(len(s.leeway))
        s.strict, s.guided, s.growth, s.decay, s.depth = True, False, 0.0, 1.0, depth
        self._audit()
        if s.n <= SHUFFLED_ITEMS:
            s.alarm[s.stirred > 0] = s.round
        s.wake_at[(s.tied > 0) & (s.reluctance < 0)] = -math.inf
        for _ in range(rounds):
            before, broken = s.labels.copy(), s.broken
            self._round()
            if s.broken > broken * (1 + 1e-9):  # An outlier found a wall worth climbing.
                self._return_to(before)
                self._raise_walls(s.wall * _WALL)
                s.alarm[:] = s.round
            elif s.gain <= tolerance * (self.squares + s.soft) and s.broken == broken:
                break

    def verdict(self) -> tuple[float, float]:
        """How far the hard rules are from holding, and the cost, both worked out afresh."""
        s = self.s
        s.guided = False
        recount(s)
        self._audit()
        return s.broken + (0.0 if self.measured else float(s.n)), self.cost()

    def _heaviest_gap(self) -> float:
        s = self.s
        return self.gap * float(s.masses.max() / s.masses.mean()) * s.rows / s.n

    def _aim_inside(self) -> None:
        """Price hard limits on very many rows from a little inside their bounds.

        Otherwise every cluster that is at a bound is exactly full, and a last surplus wanders among them.
        """
        s = self.s
        rows = np.minimum(_MARGIN * s.crowd, _MOST_MARGIN)
        rounded = np.ldexp(1.0, np.frexp(rows * s.grain)[1])  # Whole bounds stay exact beside a power of two.
        margin = np.repeat(np.where(rows >= 0.5, rounded, 0.0), s.k)
        loads, low, high = (
            table[: s.limits * s.k].reshape(s.limits, s.k) for table in (s.load, s.low, s.high)
        )
        with np.errstate(over="ignore"):
            room = np.minimum((high - loads).mean(axis=1), (loads - low).mean(axis=1))
            room = np.minimum(np.repeat(room, s.k), s.high - s.low)
        s.leeway = np.where(self.hard_cells & (4 * margin <= room), margin, 0.0)
        s.low, s.high = s.low + s.leeway, s.high - s.leeway

    def _aim_at_bounds(self) -> None:
        self.s.low, self.s.high, self.s.leeway = self.model.low, self.model.high, self.model.leeway

    def _raise_walls(self, height: float) -> None:
        s = self.s
        s.wall = height
        s.weight = np.where(self.hard, s.wall, s.price)
        s.stiffness = np.where(self.hard_cells, s.wall / np.repeat(s.grain, s.k), s.rate)

    def _audit(self) -> None:
        """Work every miss out again, but adapt nothing."""
        s = self.s
        growth, decay = s.growth, s.decay
        s.growth, s.decay, s.afresh, s.cursor, s.rounds_left = 0.0, 1.0, True, s.n, 1
        advance(s, 0.0)
        s.growth, s.decay, s.afresh = growth, decay, False

    def _return_to(self, labels: Ints) -> None:
        s = self.s
        s.wake_at[s.labels != labels] = -math.inf
        s.labels[:] = labels
        recount(s)
        if s.watched:
            self.watch_widths()
        else:
            self._audit()

    def _fill_shells(self, measure: bool) -> bool:
        s = self.s
        s.cursor = 0
        while True:
            fill_shells(s, int(measure), s.work + _CALL_WORK)
            if s.cursor == s.n:
                return True
            if measure and self.spent():
                s.watched = 0
                return False

    def _round(self, everyone: bool = False, rounds: int = 1) -> None:
        s = self.s
        s.cursor = s.moves = 0
        s.gain, s.everyone, s.rounds_left = 0.0, everyone or self.sleepless, rounds if s.k > 1 else 0
        while s.rounds_left and not self.spent():
            advance(s, s.work + _CALL_WORK)
        s.work += _ROUND_WORK
        if s.cursor:  # Cut short.
            self._audit()
        elif s.watched and s.round % 16 == 0:
            self._fill_shells(measure=False)


def _blank_state(model: Model) -> State:
    s = State(model)
    n, k, widths, seats, cells = s.n, s.k, s.widths, len(s.price), s.limits * s.k

    def ints(size: int) -> Ints:
        return np.zeros(size, np.int64)

    s.count, s.head, s.alarm, s.stirred = ints(k), ints(k), ints(k), ints(k)
    s.after, s.before, s.ayes = ints(n), ints(n), ints(s.votes)
    s.mass, s.drift, s.total, s.tally, s.cost = (*np.zeros((4, k)), np.zeros(2 * k))
    s.centres, s.sums, s.seen_centres = np.zeros((3, k * s.d))
    s.load, s.miss, s.excess = np.zeros(s.loads), np.zeros(min(seats, s.vote_seat)), np.zeros(cells)
    s.anchor, s.rim, s.strain = np.zeros(2 * k * s.columns), ints(widths * k), ints(widths * k)
    s.shell_head = ints(widths * k * SHELLS)
    s.shell_of, s.shell_after, s.shell_before, s.stress = ints(4 * widths * n).reshape(4, widths * n)
    s.wake_at, s.noise = np.full(n, -math.inf), _noise(k)
    s.x, s.brings, s.partial = np.zeros(s.d), np.zeros(s.tallies), np.zeros(s.largest_tree)
    s.partners, s.trail = ints(PARTNERS + 1), ints(2 * n)
    s.path_cost, s.path_item, s.path_from, s.path_done, s.muted = np.zeros(k), ints(k), ints(k), ints(k), -1
    s.blame = np.zeros(2 * k)
    s.held, s.reluctance = -1, np.zeros(n)
    return s
