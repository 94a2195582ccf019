"""Steps that keep the sizes within their bounds: the assignment step by minimum-cost flow, and exact swaps.

Only rows near a boundary take part, each with a short candidate list of clusters.
"""

from typing import NamedTuple

import numpy as np

from knowclust.backends.kmeans import flow
from knowclust.backends.kmeans.bounded import BoundedDescent, Sizes
from knowclust.backends.kmeans.momentum import Centres
from knowclust.backends.memetic import distances, tiles
from knowclust.backends.memetic.sse import exchange_delta, squared_distance
from knowclust.support.arrays import Floats, Ints, Sets, offsets, runs
from knowclust.support.jit import REORDER, kernel

OVERHEAD = 6e4  # The interpreter's work for one step.


class Reassignment:
    """The labels and duals of one descent, which it changes in place."""

    def __init__(self, descent: BoundedDescent, labels: Ints, centres: Floats, duals: Floats) -> None:
        self.descent, self.labels, self.duals = descent, labels, duals
        self._make_feasible(centres)
        self.sizes = Sizes(np.bincount(labels, minlength=descent.k), descent.low, descent.high)
        self.listed = min(12, 4 + descent.k // 8)  # The length of a candidate list.
        self.margins = np.empty(len(labels), np.float32)
        self.work = self.gain = 0.0
        self.stranded = False  # Whether a row stayed where its loss was capped.

    def _make_feasible(self, centres: Floats) -> None:
        """Greedily: some rows of clusters with too many go to the nearest with too few."""
        descent, labels = self.descent, self.labels
        groups = Sets.grouping(labels, descent.k)
        wanted = groups.sizes.clip(descent.low, descent.high)
        left = len(labels) - wanted.sum()
        room = descent.high - wanted if left > 0 else wanted - descent.low
        order = np.argsort(-room, kind="stable")
        wanted[order] += np.sign(left) * np.diff(np.minimum(room[order].cumsum(), abs(left)), prepend=0)
        spare = groups.members[runs(groups.starts[:-1], np.maximum(groups.sizes - wanted, 0))]
        room = np.maximum(wanted - groups.sizes, 0)
        for _ in range(descent.tuning.greedy_rounds):
            if len(short := np.flatnonzero(room)) <= 1:
                break
            asked, squares = distances.nearest(np.asarray(descent.points[spare], np.float64), centres[short])
            order, demand = np.lexsort((squares, asked)), np.bincount(asked, minlength=len(short))
            taken = order[runs(offsets(demand)[:-1], np.minimum(demand, room[short]))]
            labels[spare[taken]], room[short] = short[asked[taken]], np.maximum(room[short] - demand, 0)
            spare = np.delete(spare, taken)
        labels[spare] = np.repeat(np.arange(descent.k), room)

    def first_flows(self, centres: Floats, cost: float) -> None:
        """A few rows begin in quite the wrong cluster, and must leave it before they displace its centre.

        Where no listed choice crosses a gap between groups, duals would leap by all that such a row loses, and no
        list made at those duals is of use. So its loss is capped, and the cap rises until a way across shows.
        """
        if self.descent.k <= self.listed:
            self.flow(centres)
            return
        cap = 16 * cost / len(self.labels) or np.inf
        for _ in range(self.descent.tuning.capped_flows):
            self.flow(centres, cap=cap)
            if (self.gain <= 0.01 * cost and not self.stranded) or self.descent.budget.expired():
                break
            cap *= 3

    def flow(self, centres: Floats, full: bool = False, cap: float = np.inf) -> int:
        """Reassign the rows that would gain elsewhere, and those that could make room. Returns how many moved."""
        descent, margins, n, (counts, low, high) = self.descent, self.margins, len(self.labels), self.sizes
        points, weights, labels, duals = descent.points, descent.weights, self.labels, self.duals
        descent.pool.chunks(
            lambda a, b: tiles.margins(points[a:b], weights[a:b], centres, duals, labels[a:b], margins[a:b]),
            n,
            descent.pass_work / n,
        )
        self.work, self.gain, self.stranded = self.work + 1.5 * descent.pass_work + OVERHEAD, 0.0, False
        # A dual whose bound is no longer tight is a reason to move too.
        slack_duals = np.abs(duals[np.where(duals > 0, counts < high, counts > low)])
        rows = np.flatnonzero(margins < max(-2 * margins.min(), slack_duals.max(initial=0.0)))
        most = 12 * (np.count_nonzero(margins < 0) + descent.k)
        if len(rows) > most and not full:
            rows = np.sort(rows[np.argpartition(margins[rows], most)[:most]])
        batches = -(-len(rows) // descent.tuning.flow_batch)
        return sum(
            self._flow_of(rows[i::batches], centres, cap)
            for i in range(batches)
            if not i or not descent.budget.expired()
        )

    def _flow_of(self, rows: Ints, centres: Floats, cap: float) -> int:
        descent, before = self.descent, self.labels[rows]
        points, weights = np.asarray(descent.points.take(rows, axis=0), np.float64), descent.weights[rows]
        ids, squares = distances.shortlists(points, centres, self.listed, descent.pool, self.duals, weights)
        choices = np.concatenate([before[:, None], np.where(ids == before[:, None], -1, ids)], axis=1)
        own = distances.own_squares(points, centres, before)
        costs = np.concatenate([own[:, None], squares], axis=1) * weights[:, None]
        ceiling = costs[:, 1] + self.duals[ids[:, 0]] - self.duals[before] + cap
        capped = costs[:, 0] > ceiling
        costs[capped, 0] = ceiling[capped]
        after, work = flow.reassigned(choices, costs, self.duals, self.sizes, descent.budget)
        self.labels[rows] = after
        self.stranded |= bool((capped & (after == before)).any())
        self.gain += distances.weighted_sum(own - distances.own_squares(points, centres, after), weights)
        self.work += work + len(rows) * (30 + distances.pass_work(points.shape[1], descent.k, self.listed))
        return int(np.count_nonzero(after != before))

    def swap(self, centres: Centres) -> int:
        """Moves and swaps that gain only because the means shift with them. Returns how many were made."""
        descent, n = self.descent, len(self.labels)
        most, listed = min(n, 32 + 12 * descent.k), 8 if n < 8 * descent.k else 3
        rows = np.sort(np.argpartition(self.margins, most - 1)[:most])
        groups = Sets.grouping(self.labels[rows], descent.k)
        rows = rows[groups.members]
        points, weights = np.asarray(descent.points[rows], np.float64), descent.weights[rows]
        ids, _ = distances.shortlists(points, centres.means, listed, descent.pool, self.duals, weights)
        boundary = _Boundary(points, weights, self.labels[rows], ids, groups.starts)
        moves = _swap(boundary, centres.means.copy(), centres.masses.copy(), self.sizes)
        self.labels[rows] = boundary.labels
        self.work += OVERHEAD + most * 30 * (5 + 0.3 * points.shape[1])
        return moves


class _Boundary(NamedTuple):
    """The rows near a boundary, in order of the cluster that they began in."""

    points: Floats
    weights: Floats
    labels: Ints
    candidates: Ints  # Each row's list of clusters.
    starts: Ints  # Of each cluster's rows.


@kernel(fastmath=REORDER)
def _swap(boundary: _Boundary, means: Floats, masses: Floats, sizes: Sizes) -> int:
    """Move each point to a listed cluster, alone or for one of its points, wherever the exact change is a gain."""
    (points, weights, labels, candidates, starts), (counts, low, high), moves = boundary, sizes, 0
    for i in range(len(points)):
        for b in candidates[i]:
            a = labels[i]
            for other in range(starts[b] - 1, starts[b + 1] if a != b else starts[b] - 1):
                alone = other < starts[b]
                if (counts[a] <= low[a] or counts[b] >= high[b]) if alone else labels[other] != b:
                    continue
                partner, u, v = i if alone else other, weights[i], 0.0 if alone else weights[other]
                mass_a, mass_b = masses[a] - u + v, masses[b] + u - v
                if mass_a < 1e-13 * masses[a] or mass_b < 1e-13 * masses[b]:
                    continue
                delta = exchange_delta(points, (i, partner), (-u, v), means, a, masses[a])
                delta += exchange_delta(points, (i, partner), (u, -v), means, b, masses[b])
                if delta >= 0:
                    continue
                scale = u * squared_distance(points, i, means, a) + v * squared_distance(
                    points, partner, means, b
                )
                if delta < -2e-10 * scale - 1e-25:
                    for j in range(points.shape[1]):
                        x, y = points[i, j], points[partner, j]
                        means[a, j] += (v * (y - means[a, j]) - u * (x - means[a, j])) / mass_a
                        means[b, j] += (u * (x - means[b, j]) - v * (y - means[b, j])) / mass_b
                    masses[a], masses[b], moves = mass_a, mass_b, moves + 1
                    counts[a] -= alone
                    counts[b] += alone
                    labels[partner] = a
                    labels[i] = b
                    break
    return moves
