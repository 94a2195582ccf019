"""The descent for rows whose only rules bound the clusters' sizes: exact assignments under prices, with momentum."""

from dataclasses import dataclass

import numpy as np

from knowclust.backends.contract import Budget
from knowclust.backends.kmeans import distances, flow, seeding, tiles
from knowclust.backends.kmeans.contract import Candidate
from knowclust.backends.kmeans.items import Items
from knowclust.backends.kmeans.levels import Scalable
from knowclust.backends.kmeans.pool import Pool
from knowclust.backends.kmeans.tiles import ENOUGH, SLACK, WORK, Course
from knowclust.compiler.arrays import Floats, Ints, Sets, runs
from knowclust.compiler.jit import kernel

P = dict(m=4, cap=12, trade=1, allow=1.0, enough=1e-7, rounds=12, gap=0.01)
_BATCH = 50_000  # Items in one flow, which cannot be interrupted.
_ROUND_WORK = 6e4  # The interpreter's share of one assignment.


@dataclass(frozen=True, eq=False)
class Priced(Candidate):
    prices: Floats


class Sized(Scalable):
    """Each item is one row, and cluster c holds from `low[c]` to `high[c]` of them."""

    def __init__(self, items: Items, low: Ints, high: Ints, pool: Pool, budget: Budget) -> None:
        super().__init__(items, low, np.minimum(high, len(items) - low.sum() + low), pool, budget)
        (n, d), k = self.points.shape, self.k
        self.numbered = bool(np.ptp(low) or np.ptp(high))
        self.pass_work = n * (distances.pass_work(d, k) + 2 + 0.4 * d) + _ROUND_WORK
        self.allowance = P["allow"] * max(
            250 * self.pass_work, min(2e9, 600 * k * self.pass_work) * min(1, 3000 / n) ** 3
        )

    def samples(self, sizes: list[int], rng: np.random.Generator, guide: Candidate | None) -> list["Sized"]:
        return [self._sample(size, rng) for size in sizes]

    def _sample(self, size: int, rng: np.random.Generator) -> "Sized":
        n, k = len(self.points), self.k
        rows = seeding.evenly(n, size, rng)
        low, high = 1 + (self.low - 1) * (size - k) // (n - k), 1 - (1 - self.high) * (size - k) // (n - k)
        return Sized(self.items.sample(rows, self.weights[rows]), low, high, self.pool, self.budget)

    def refine(self, centres: Floats, near: Candidate | None, work: float) -> Candidate:
        points, weights, k, n = self.points, self.weights, self.k, len(self.points)
        if near is None and self.numbered:  # The centres that draw the most rows take the largest sizes.
            drawn = np.bincount(distances.nearest(points, centres, self.pool)[0], minlength=k)
            centres = centres[np.argsort(drawn)[np.argsort(np.argsort(self.low + self.high))]]
        prices = near.prices.copy() if isinstance(near, Priced) else np.zeros(k)
        warm = near is not None and len(near.labels) == n
        run = _Run(self, near.labels.copy() if near and warm else self._any_labels(centres, prices), prices)
        cost = distances.sum_of_squares(points, weights, run.labels, centres, self.pool)
        # Rows may begin in quite the wrong cluster, and short lists reach the right one only as prices settle.
        for _ in range(P["rounds"]):
            run.assign(centres, False)
            cost -= run.gain
            if run.gain <= P["gap"] * cost or k <= P["m"] or self.budget.expired():
                break
        course = Course.at(centres, *run.sums()[1:], P["enough"] * cost * (n > 500 * k))
        moves = n
        while True:
            totals, course.masses[:], _ = run.sums()
            np.add(totals / course.masses[:, None], course.ahead, out=course.centres)
            tiles.steer(course, 0, moves, 0)
            course.dials[WORK] = run.work
            if tiles.may_stop(course.dials, work) or self.budget.expired():
                break
            last_look = course.dials[SLACK] > 0
            moves = (
                run.trade(course)
                if last_look and not course.dials[ENOUGH]
                else run.assign(course.centres, last_look)
            )
        cost = distances.sum_of_squares(points, weights, run.labels, course.means, self.pool)
        return Priced(run.labels, course.means, cost, 0.0, run.work + self.pass_work, prices)

    def _any_labels(self, centres: Floats, prices: Floats) -> Ints:
        """Labels within the bounds: the cheapest at these prices, except for those that do not fit."""
        labels = distances.shortlists(self.points, centres, 1, self.pool, prices, self.weights)[0][:, 0]
        groups = Sets.grouping(labels, self.k)
        wanted = groups.sizes.clip(self.low, self.high)
        short = len(labels) - wanted.sum()
        room = self.high - wanted if short > 0 else wanted - self.low
        order = np.argsort(-room, kind="stable")
        wanted[order] += np.sign(short) * np.diff(np.minimum(room[order].cumsum(), abs(short)), prepend=0)
        spare = groups.members[runs(groups.starts[:-1], np.maximum(groups.sizes - wanted, 0))]
        labels[spare] = np.repeat(np.arange(self.k), np.maximum(wanted - groups.sizes, 0))
        return labels


class _Run:
    """The labels and prices of one descent. The labels keep within the bounds throughout."""

    def __init__(self, sized: Sized, labels: Ints, prices: Floats) -> None:
        self.sized, self.labels, self.prices = sized, labels, prices
        self.counts = np.bincount(labels, minlength=sized.k)
        self.margins = np.empty(len(labels), np.float32)
        self.work = self.gain = 0.0

    def sums(self) -> tuple[Floats, Floats, Ints]:
        sized = self.sized
        return *distances.sums(sized.points, sized.weights, self.labels, sized.k, sized.pool), self.counts

    def assign(self, centres: Floats, thorough: bool) -> int:
        """Reassign the rows that would rather be elsewhere, and those that could make room. Returns how many moved."""
        sized, margins, n = self.sized, self.margins, len(self.labels)
        points, weights, labels, prices = sized.points, sized.weights, self.labels, self.prices
        sized.pool.chunks(
            lambda a, b: tiles.margins(points[a:b], weights[a:b], centres, prices, labels[a:b], margins[a:b]),
            n,
            sized.pass_work / n,
        )
        self.work, self.gain = self.work + sized.pass_work, 0.0
        # A price that no bound calls for any more is a reason to move too.
        idle = np.abs(prices[np.where(prices > 0, self.counts < sized.high, self.counts > sized.low)])
        rows = np.flatnonzero(margins < max(-2 * margins.min(), idle.max(initial=0.0)))
        most = P["cap"] * (np.count_nonzero(margins < 0) + sized.k)
        if len(rows) > most and not thorough:
            rows = np.sort(rows[np.argpartition(margins[rows], most)[:most]])
        batches = -(-len(rows) // _BATCH)
        return sum(
            self._reassign(rows[i::batches], centres)
            for i in range(batches)
            if not i or not sized.budget.expired()
        )

    def _reassign(self, rows: Ints, centres: Floats) -> int:
        sized, before = self.sized, self.labels[rows]
        points, weights = np.asarray(sized.points.take(rows, axis=0), np.float64), sized.weights[rows]
        ids, squares = distances.shortlists(points, centres, P["m"], sized.pool, self.prices, weights)
        choices = np.concatenate([before[:, None], np.where(ids == before[:, None], -1, ids)], axis=1)
        own = distances.own_squares(points, centres, before)
        costs = np.concatenate([own[:, None], squares], axis=1) * weights[:, None]
        after, work = flow.reassigned(choices, costs, self.prices, self.counts, sized.low, sized.high)
        self.labels[rows] = after
        self.gain += distances.weighed(own - distances.own_squares(points, centres, after), weights)
        self.work += work + len(rows) * (30 + distances.pass_work(points.shape[1], sized.k, P["m"]))
        return int(np.count_nonzero(after != before))

    def trade(self, course: Course) -> int:
        """Moves and swaps near the boundaries that gain only because the centres shift with them."""
        sized = self.sized
        if not P["trade"]:
            return 0
        most = min(len(self.labels), 32 + 12 * sized.k)
        rows = np.sort(np.argpartition(self.margins, most - 1)[:most])
        groups = Sets.grouping(self.labels[rows], sized.k)
        rows = rows[groups.members]
        points, weights, labels = (
            np.asarray(sized.points[rows], np.float64),
            sized.weights[rows],
            self.labels[rows],
        )
        ids, _ = distances.shortlists(points, course.means, 3, sized.pool, self.prices, weights)
        clusters = course.means.copy(), course.masses.copy(), self.counts, sized.low, sized.high
        moves = _trade(points, weights, labels, ids, groups.starts, *clusters)
        self.labels[rows] = labels
        self.work += _ROUND_WORK + most * 30 * (5 + 0.3 * points.shape[1])
        return moves


@kernel(_nrt=False, fastmath=distances.REORDER)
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
