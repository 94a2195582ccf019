"""The descent for rows whose only rules bound the clusters' sizes: exact assignments under prices, with momentum."""

from dataclasses import dataclass, replace

import numpy as np

from knowclust.backends.kmeans import distances, flow, sampling, seeding, tiles
from knowclust.backends.kmeans.contract import Candidate
from knowclust.backends.kmeans.course import SLACK, WORK, Course, Market
from knowclust.backends.kmeans.items import Items
from knowclust.backends.kmeans.levels import Scalable, climb
from knowclust.backends.kmeans.plain import Plain
from knowclust.support.arrays import Floats, Ints, Sets, offsets, runs
from knowclust.support.budget import Budget
from knowclust.support.jit import REORDER, kernel
from knowclust.support.threads import Pool

_BATCH = 50_000  # Items in one flow. Heaps of more would not stay in the cache.
_FINISHED_FULLY = 5000  # With no more rows, a descent goes on until no move or swap gains.
_MOST_HAGGLING = 2e9  # Work. It runs on one thread.
_PLACING_ROUNDS = 12
_HOMING_ROUNDS = 16
_ROUND_WORK = 6e4  # The interpreter's share of one assignment.


@dataclass(frozen=True, eq=False)
class Priced(Candidate):
    prices: Floats


class Sized(Scalable):
    """Each item is one row, and cluster c holds from `low[c]` to `high[c]` of them."""

    def __init__(
        self, items: Items, low: Ints, high: Ints, pool: Pool, budget: Budget, is_sample: bool = False
    ) -> None:
        super().__init__(items, low, np.minimum(high, len(items) - low.sum() + low), pool, budget)
        (n, d), k = self.points.shape, self.k
        self.is_sample = is_sample  # Its candidates are only compared, so sizes need not be exact.
        self.listed = min(12, 4 + k // 8)  # The clusters that a row chooses among in one flow.
        self.numbered = bool(np.ptp(low) or np.ptp(high))
        self.pass_work = n * (distances.pass_work(d, k) - 1) + 5e3
        self.allowance = max(
            400 * self.pass_work, min(1.5e9, 600 * min(k, 30) * self.pass_work) * min(1, 3000 / n) ** 3
        )

    def first_centres(self, k: int, seed: int) -> Floats:
        """Where the natural groups are far from the right sizes, prices would have to carry rows a long way."""
        rng, n = np.random.default_rng(seed), len(self.points)
        points, weights = seeding.sample_of(self.points, self.weights, max(2048, 32 * k), rng)
        natural = seeding.spread_centres(points, weights, k, rng)
        drawn = np.sort(np.bincount(distances.nearest(points, natural)[0], minlength=k)) * (n / len(points))
        misfit = np.abs(drawn - drawn.clip(np.sort(self.low), np.sort(self.high))).sum() / n
        if misfit < 0.25 or (k < 32 and seed % 2):
            return natural
        fullness = (n - self.low.sum()) / max(1, (self.high - self.low).sum())
        return seeding.bisected(points, self.low + (self.high - self.low) * fullness, rng)

    def samples(self, sizes: list[int], rng: np.random.Generator, guide: Candidate | None) -> list["Sized"]:
        """Spaced evenly through the natural groups, whose sizes a random sample would get wrong."""
        points, ones = self.points, np.ones(len(self.points))
        centres = seeding.scattered(points, self.weights, 2 * self.k, rng)
        labels, squares = distances.nearest(points, centres, self.pool)
        strata = sampling.Guide(labels, squares, centres, np.bincount(labels, ones, len(centres)) + 1e-9, 1.0)
        return [self._sample(sampling.drawn(points, ones, strata, size, rng, True)[0]) for size in sizes]

    def glance(self) -> Candidate | None:
        """Loose bounds may allow small, far clusters, which only the search under no rules is sure to sample."""
        if 4 * self.low.min() * self.k > len(self.points):
            return None
        free = climb(Plain(self.items, self.k, self.pool, replace(self.budget, effort=1.0)))
        return self.improved(free.labels, self.budget.seed)

    def _sample(self, rows: Ints) -> "Sized":
        n, k, size = len(self.points), self.k, len(rows)
        low, high = 1 + (self.low - 1) * (size - k) // (n - k), 1 - (1 - self.high) * (size - k) // (n - k)
        return Sized(self.items.sample(rows, self.weights[rows]), low, high, self.pool, self.budget, True)

    def refine(self, centres: Floats, near: Candidate | None, work: float) -> Candidate:
        if near is None and self.numbered:  # The centres that draw the most rows take the largest sizes.
            drawn = np.bincount(distances.nearest(self.points, centres, self.pool)[0], minlength=self.k)
            centres = centres[np.argsort(drawn)[np.argsort(np.argsort(self.low + self.high))]]
        prices = np.zeros(self.k)
        if isinstance(near, Priced):  # A price belongs to a place, unless the bounds differ.
            places = np.arange(self.k) if self.numbered else distances.nearest(centres, near.centres)[0]
            prices = near.prices[places]
        if not self.is_sample:
            return self._exact(
                self._haggled(centres, prices, min(_MOST_HAGGLING, 100 * self.pass_work)), work
            )
        rough = self._haggled(centres, prices, work)
        counts = np.bincount(rough.labels)
        if self._is_close(np.abs(counts - counts.clip(self.low, self.high)).sum()):
            return rough
        return self._exact(rough, 0.0)  # Far from the bounds, the cost is too low to be compared.

    def part(self, items: Items, clusters: Ints) -> "Sized":
        return Sized(items, self.low[clusters], self.high[clusters], self.pool, self.budget)

    def polished(self, given: Candidate) -> Candidate:
        rough = Priced(given.labels.copy(), given.centres, given.cost, 0.0, 0.0, np.zeros(self.k))
        return self._exact(rough, self.allowance)

    def _is_close(self, rows_off: float) -> bool:
        return rows_off <= 0.004 * len(self.points) + self.k

    def _haggled(self, centres: Floats, prices: Floats, allowed: float) -> Priced:
        """Sizes close to the bounds, and the cost that they would have within them."""
        points, weights, k, n = self.points, self.weights, self.k, len(self.points)
        ids, squares = distances.shortlists(points, centres, 1, self.pool, prices, weights)
        labels, cost = ids[:, 0], distances.weighed(squares[:, 0], weights)
        distances.fill_empty(labels, squares[:, 0], k)
        totals, masses = distances.sums(points, weights, labels, k, self.pool)
        course = Course.at(totals / masses[:, None], masses, np.bincount(labels), 0.0)
        # At first, a price changes by about a typical row's margin when a size is off by all of itself.
        some = slice(None, None, max(1, n // 128))
        two = distances.shortlists(np.array(points[some], np.float64), course.centres, 2)[1]
        margin = np.sort((two[:, -1] - two[:, 0]) * weights[some])[len(two) // 2]
        slopes = np.full(k, 3 * max(margin, 1e-3 * cost / n, 1e-60) * k / n)
        market = Market(prices, prices.copy(), slopes, np.zeros(k), self.low, self.high)
        work, calmest, since = 2 * self.pass_work + 2 * _ROUND_WORK, np.inf, 0
        while not self.budget.expired():
            moves, off = tiles.haggle(points, weights, labels, course, market)
            work += self.pass_work + moves * (60 + 2 * points.shape[1])
            near_bounds = self._is_close(off)
            tiles.steer(course, 0, moves if near_bounds else 1, 0)
            calmest, since = (moves + off, 0) if moves + off < 0.95 * calmest else (calmest, since + 1)
            if work >= allowed or since > 7 or (near_bounds and moves <= 0.002 * n + k):
                break
        cost = distances.sum_of_squares(points, weights, labels, course.means, self.pool)
        bounds = np.where(market.bases > 0, self.high, self.low)
        cost += distances.weighed(market.bases, course.counts - bounds)
        return Priced(labels, course.means, max(cost, 0.0), 0.0, work, market.bases)

    def _exact(self, rough: Priced, work: float) -> Priced:
        run, n = _Run(self, self._within_bounds(rough.labels, rough.centres), rough.prices), len(self.points)
        self._bring_home(run, rough)
        enough = 1e-5 * rough.cost / self.points.shape[1] if n > _FINISHED_FULLY else 0.0
        course, moves = Course.at(rough.centres, run.sums()[1], run.counts, enough), 1
        while True:
            totals, course.masses[:] = run.sums()
            np.add(totals / course.masses[:, None], course.ahead, out=course.centres)
            tiles.steer(course, 0, moves, 0)
            course.dials[WORK] = run.work
            if tiles.may_stop(course.dials, work) or self.budget.expired():
                break
            last_look = course.dials[SLACK] > 0
            moves = run.trade(course) if last_look and not enough else run.assign(course.centres, last_look)
        cost = distances.sum_of_squares(self.points, self.weights, run.labels, course.means, self.pool)
        return Priced(run.labels, course.means, cost, 0.0, rough.work + run.work, run.prices)

    def _bring_home(self, run: "_Run", rough: Priced) -> None:
        """A few rows begin in quite the wrong cluster, and must leave it before they pull at its centre.

        Where no listed choice crosses a gap between groups, prices would leap by all that such a row loses, and
        no list made at those prices is of use. So its loss is capped, and the cap rises until a way across shows.
        """
        if self.k <= self.listed:
            run.assign(rough.centres, False)
            return
        cap = 16 * rough.cost / len(self.points) or np.inf
        for _ in range(_HOMING_ROUNDS):
            run.assign(rough.centres, False, cap)
            if (run.gain <= 0.01 * rough.cost and not run.stranded) or self.budget.expired():
                break
            cap *= 3

    def _within_bounds(self, labels: Ints, centres: Floats) -> Ints:
        """The labels, changed in place: some rows of clusters with too many go to the nearest with too few."""
        groups = Sets.grouping(labels, self.k)
        wanted = groups.sizes.clip(self.low, self.high)
        left = len(labels) - wanted.sum()
        room = self.high - wanted if left > 0 else wanted - self.low
        order = np.argsort(-room, kind="stable")
        wanted[order] += np.sign(left) * np.diff(np.minimum(room[order].cumsum(), abs(left)), prepend=0)
        spare = groups.members[runs(groups.starts[:-1], np.maximum(groups.sizes - wanted, 0))]
        room = np.maximum(wanted - groups.sizes, 0)
        for _ in range(_PLACING_ROUNDS):
            if len(short := np.flatnonzero(room)) <= 1:
                break
            asked, squares = distances.nearest(np.asarray(self.points[spare], np.float64), centres[short])
            order, demand = np.lexsort((squares, asked)), np.bincount(asked, minlength=len(short))
            taken = order[runs(offsets(demand)[:-1], np.minimum(demand, room[short]))]
            labels[spare[taken]], room[short] = short[asked[taken]], np.maximum(room[short] - demand, 0)
            spare = np.delete(spare, taken)
        labels[spare] = np.repeat(np.arange(self.k), room)
        return labels


class _Run:
    """The labels and prices of one descent. The labels keep within the bounds throughout."""

    def __init__(self, sized: Sized, labels: Ints, prices: Floats) -> None:
        self.sized, self.labels, self.prices = sized, labels, prices
        self.counts = np.bincount(labels, minlength=sized.k)
        self.margins = np.empty(len(labels), np.float32)
        self.work = self.gain = 0.0
        self.stranded = False  # Whether a row stayed where its loss was capped.

    def sums(self) -> tuple[Floats, Floats]:
        sized = self.sized
        return distances.sums(sized.points, sized.weights, self.labels, sized.k, sized.pool)

    def assign(self, centres: Floats, thorough: bool, cap: float = np.inf) -> int:
        """Reassign the rows that would rather be elsewhere, and those that could make room. Returns how many moved."""
        sized, margins, n = self.sized, self.margins, len(self.labels)
        points, weights, labels, prices = sized.points, sized.weights, self.labels, self.prices
        sized.pool.chunks(
            lambda a, b: tiles.margins(points[a:b], weights[a:b], centres, prices, labels[a:b], margins[a:b]),
            n,
            sized.pass_work / n,
        )
        self.work, self.gain = self.work + 1.5 * sized.pass_work + _ROUND_WORK, 0.0
        self.stranded = False
        # A price that no bound calls for any more is a reason to move too.
        idle = np.abs(prices[np.where(prices > 0, self.counts < sized.high, self.counts > sized.low)])
        rows = np.flatnonzero(margins < max(-2 * margins.min(), idle.max(initial=0.0)))
        most = 12 * (np.count_nonzero(margins < 0) + sized.k)
        if len(rows) > most and not thorough:
            rows = np.sort(rows[np.argpartition(margins[rows], most)[:most]])
        batches = -(-len(rows) // _BATCH)
        return sum(
            self._reassign(rows[i::batches], centres, cap)
            for i in range(batches)
            if not i or not sized.budget.expired()
        )

    def _reassign(self, rows: Ints, centres: Floats, cap: float) -> int:
        sized, before = self.sized, self.labels[rows]
        points, weights = np.asarray(sized.points.take(rows, axis=0), np.float64), sized.weights[rows]
        ids, squares = distances.shortlists(points, centres, sized.listed, sized.pool, self.prices, weights)
        choices = np.concatenate([before[:, None], np.where(ids == before[:, None], -1, ids)], axis=1)
        own = distances.own_squares(points, centres, before)
        costs = np.concatenate([own[:, None], squares], axis=1) * weights[:, None]
        dearest = costs[:, 1] + self.prices[ids[:, 0]] - self.prices[before] + cap
        capped = costs[:, 0] > dearest
        costs[capped, 0] = dearest[capped]
        after, work = flow.reassigned(
            choices, costs, self.prices, self.counts, sized.low, sized.high, sized.budget
        )
        self.labels[rows] = after
        self.stranded |= bool((capped & (after == before)).any())
        self.gain += distances.weighed(own - distances.own_squares(points, centres, after), weights)
        self.work += work + len(rows) * (30 + distances.pass_work(points.shape[1], sized.k, sized.listed))
        return int(np.count_nonzero(after != before))

    def trade(self, course: Course) -> int:
        """Moves and swaps near the boundaries that gain only because the centres shift with them."""
        sized = self.sized
        most, listed = min(len(self.labels), 32 + 12 * sized.k), 8 if len(self.labels) < 8 * sized.k else 3
        rows = np.sort(np.argpartition(self.margins, most - 1)[:most])
        groups = Sets.grouping(self.labels[rows], sized.k)
        rows = rows[groups.members]
        points = np.asarray(sized.points[rows], np.float64)
        weights, labels = sized.weights[rows], self.labels[rows]
        ids, _ = distances.shortlists(points, course.means, listed, sized.pool, self.prices, weights)
        clusters = course.means.copy(), course.masses.copy(), self.counts, sized.low, sized.high
        moves = _trade(points, weights, labels, ids, groups.starts, *clusters)
        self.labels[rows] = labels
        self.work += _ROUND_WORK + most * 30 * (5 + 0.3 * points.shape[1])
        return moves


@kernel(fastmath=REORDER)
def _trade(
    points: Floats,
    weights: Floats,
    labels: Ints,
    ids: Ints,
    starts: Ints,
    centres: Floats,
    masses: Floats,
    counts: Ints,
    low: Ints,
    high: Ints,
) -> int:
    """Move each point to a listed cluster, alone or for one of its points, wherever the exact change is a gain."""
    moves = 0
    for i in range(len(points)):
        for place in range(ids.shape[1]):
            a, b = labels[i], ids[i, place]
            for other in range(starts[b] - 1, starts[b + 1] if a != b else starts[b] - 1):
                alone = other < starts[b]
                if (counts[a] <= low[a] or counts[b] >= high[b]) if alone else labels[other] != b:
                    continue
                partner, u, v = i if alone else other, weights[i], 0.0 if alone else weights[other]
                mass_a, mass_b = masses[a] - u + v, masses[b] + u - v
                if mass_a < 1e-13 * masses[a] or mass_b < 1e-13 * masses[b]:
                    continue
                before = after = pull_a = pull_b = 0.0
                for j in range(points.shape[1]):
                    xa, xb = points[i, j] - centres[a, j], points[i, j] - centres[b, j]
                    ya, yb = points[partner, j] - centres[a, j], points[partner, j] - centres[b, j]
                    before += u * xa * xa + v * yb * yb
                    after += u * xb * xb + v * ya * ya
                    pull_a += (v * ya - u * xa) * (v * ya - u * xa)
                    pull_b += (u * xb - v * yb) * (u * xb - v * yb)
                if after - before - pull_a / mass_a - pull_b / mass_b < -1e-10 * (before + after) - 1e-25:
                    for j in range(points.shape[1]):
                        x, y = points[i, j], points[partner, j]
                        centres[a, j] += (v * (y - centres[a, j]) - u * (x - centres[a, j])) / mass_a
                        centres[b, j] += (u * (x - centres[b, j]) - v * (y - centres[b, j])) / mass_b
                    masses[a], masses[b], moves = mass_a, mass_b, moves + 1
                    counts[a] -= alone
                    counts[b] += alone
                    labels[partner] = a
                    labels[i] = b
                    break
    return moves
