"""Multiway number partitioning: evening out the clusters' sums of one quantity.

A start is dealt by the longest-processing-time rule (Graham). It is improved two clusters at a time, each by a subset-sum
problem over a few of their items, which is solved exactly by meeting in the middle (Horowitz and Sahni). Where no pair
gains, a few random exchanges perturb the clustering, as in iterated local search.
"""

import heapq
from dataclasses import dataclass

import numpy as np

from knowclust.backends.mssc.means import cluster_means
from knowclust.compiler.model.clustering import Clustering, Components
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.objectives import Largest, WeightedSum
from knowclust.compiler.terms.links import MustLinks
from knowclust.compiler.terms.objective_bounds import ObjectiveBounds
from knowclust.support.arrays import Bools, Floats, Ints, Sets
from knowclust.support.budget import Budget


@dataclass(frozen=True)
class BalancingTuning:
    dealt_singly: int = 20_000  # The smaller items are dealt in rounds.
    most_moves: int = 26  # In one subset-sum problem.
    sampled_items: int = 4000  # Of a cluster, from which those moves are chosen.
    work: float = 6e8  # In about a nanosecond each,
    step_work: float = 1.2e5  # of which a step takes at least so much.
    pair_work: float = 1e5  # For each pair of items, on so few that this is less.
    compact_share: float = 0.5  # Of that work, where the clusters are to stay compact.


def longest_first(quantity: Largest, components: Components, k: int) -> Ints:
    """Labels for the rows. For a mean, the sorted values are dealt back and forth, which also evens out the sizes."""
    values = np.bincount(components.of_row, quantity.values)
    order = np.argsort(-(values if quantity.is_mean else np.abs(values)), kind="stable")
    turns = np.arange(len(order)) % (2 * k)
    labels = np.empty(len(order), np.int64)
    labels[order] = np.minimum(turns, 2 * k - 1 - turns)
    if not quantity.is_mean:
        singly, sizes = order[: max(k, BalancingTuning.dealt_singly)], np.abs(values)
        loads = [(0.0, 0, cluster) for cluster in range(k)]
        for item, size in zip(singly.tolist(), sizes[singly].tolist(), strict=True):
            load, count, labels[item] = loads[0]
            heapq.heapreplace(loads, (load + size, count + 1, loads[0][2]))
    return labels[components.of_row]


def factors_of(goal: WeightedSum) -> list[float] | None:
    """Those of the largest of one quantity and of its negation; None if the sum speaks of other quantities too."""
    (_, first), *_ = parts = goal.parts_of(Largest)
    factors = [0.0, 0.0]
    for factor, part in parts:
        is_same = part is first or np.array_equal(part.values, first.values)
        if part.is_mean != first.is_mean or not (is_same or np.array_equal(part.values, -first.values)):
            return None
        factors[not is_same] += factor
    return factors


def rebalanced(
    bound: ObjectiveBounds, rules: Model, start: Clustering, budget: Budget, is_compact: bool
) -> Ints:
    """Labels that meet `rules`, as `start` does, and come nearer to the one entry of `bound`.

    With `is_compact`, rows move to neighbouring clusters where they can, and the cheapest move first.
    """
    (goal,), (high,) = bound.objective, bound.bounds.high
    quantity, factors = goal.parts_of(Largest)[0][1], factors_of(goal)
    assert factors is not None
    loads = quantity.by_cluster(start)
    # The entry's other parts are taken to stay as they are.
    most = high - goal.value(start) + factors[0] * loads.max() - factors[1] * loads.min()
    if start.k == 1:
        return start.labels
    return _Balancer(quantity, factors, rules, start, budget, is_compact).run(most)


class _Balancer:
    """It lowers `factors[0] * greatest load - factors[1] * least load`."""

    def __init__(
        self,
        quantity: Largest,
        factors: list[float],
        rules: Model,
        start: Clustering,
        budget: Budget,
        is_compact: bool,
    ) -> None:
        self.quantity, self.factors, self.rules, self.k, self.budget = (
            quantity,
            factors,
            rules,
            start.k,
            budget,
        )
        self.tuning, self.rng, components = (
            budget.tuned(BalancingTuning),
            np.random.default_rng(budget.seed),
            rules.components,
        )
        self.of_row, self.sizes = components.of_row, components.sizes
        self.values, self.labels = (
            np.bincount(self.of_row, quantity.values).astype(np.float64),
            start.labels[components.first_rows],
        )
        self.is_free = rules.only(MustLinks)
        self.points = self.centres = None
        if is_compact and rules.metric is not None and not rules.metric.is_sparse:
            self.points = rules.metric.coordinates[components.first_rows]
            self.centres = cluster_means(self.points, self.sizes.astype(np.float64), self.labels, self.k)[0]
        self.work = (
            min(self.tuning.work, self.tuning.pair_work * len(self.values) ** 2)
            * budget.effort
            * (1 if self.points is None else self.tuning.compact_share)
        )
        self._adopt(self.labels)

    def _adopt(self, labels: Ints) -> None:
        clusters = Sets.grouping(labels, self.k)
        self.labels, self.members = labels.copy(), [clusters[cluster] for cluster in range(self.k)]
        self.sums = np.bincount(labels, self.values, self.k)
        self.divisors = np.bincount(labels, self.sizes, self.k) if self.quantity.is_mean else np.ones(self.k)

    @property
    def loads(self) -> Floats:
        return self.sums / self.divisors

    @property
    def cost(self) -> float:
        return self.factors[0] * self.loads.max() - self.factors[1] * self.loads.min()

    def run(self, enough: float) -> Ints:
        best, least, idle, rng = self.labels.copy(), self.cost, 0, self.rng
        even = (self.factors[0] - self.factors[1]) * self.sums.sum() / self.divisors.sum()
        self._settle_in_turn((enough - even) / sum(self.factors))
        while True:
            if self.cost < least:
                best, least = self.labels.copy(), self.cost
            if least <= enough or self.work <= 0 or self.budget.expired():
                return best[self.of_row]
            loads = self.loads
            sign = 1 if rng.random() * sum(self.factors) < self.factors[0] else -1
            a, b = int((sign * loads).argmax()), int(rng.integers(self.k))
            if idle % 3 == 0:
                b = int((sign * loads).argmin())
            elif idle % 3 == 2:  # Evening out the others makes room.
                a = int(rng.integers(self.k))
            if a != b and self._even_out(a, b):
                idle = 0
            elif (idle := idle + 1) > 6 + 2 * min(self.k, 30) and self.points is None:
                self._perturb(best, least)
                idle = 0
            self.work -= self.tuning.step_work / 4

    def _settle_in_turn(self, tolerance: float) -> None:
        """Each cluster but one is brought to the average of those that are left, by an exchange with one of them."""
        left = np.ones(self.k, np.bool_)
        # Along a spanning tree, from its leaves; otherwise the farthest from the average with the farthest the other way.
        tree = None if self.centres is None else _leaves_first(self.centres)
        for turn in range(self.k - 1):
            if self.budget.expired():
                return
            average = self.sums[left].sum() / self.divisors[left].sum()
            excess = self.sums - average * self.divisors
            a = int(np.where(left, np.abs(excess), -1).argmax()) if tree is None else tree[turn][0]
            left[a] = False
            b = (
                int(np.where(left, excess * np.sign(excess[a]), np.inf).argmin())
                if tree is None
                else tree[turn][1]
            )
            for _ in range(3):
                wanted = self.sums[a] - average * self.divisors[a]
                if abs(wanted) > (allowed := max(tolerance * self.divisors[a] / 2, self.quantity.grain / 2)):
                    self._transfer(a, b, wanted, allowed)

    def _even_out(self, a: int, b: int) -> bool:
        (p, q), loads = self.divisors[[a, b]], self.loads
        wanted = (loads[a] - loads[b]) * p * q / (p + q)
        return abs(wanted) > self.quantity.grain * 0.51 and self._transfer(a, b, wanted, abs(wanted) / 8)

    def _perturb(self, best: Ints, least: float) -> None:
        """Go back to the best if it is far better, and swap an item of an extreme cluster and a few others."""
        even = (self.factors[0] - self.factors[1]) * self.loads.mean()
        if self.cost - least > self.rng.exponential() * (least - even) / 4:
            self._adopt(best)
        a = int(
            (self.loads if self.rng.random() * sum(self.factors) < self.factors[0] else -self.loads).argmax()
        )
        for b in self.rng.integers(self.k, size=2).tolist():
            if a != b:
                self._make(
                    a, b, np.array([self.rng.choice(self.members[a]), self.rng.choice(self.members[b])])
                )
            a = b

    def _transfer(self, a: int, b: int, wanted: float, tolerance: float) -> bool:
        """Move items both ways, so that about so much goes from a to b. Returns whether that came nearer than none."""
        rng, most = self.rng, self.tuning.most_moves
        (own, own_costs), (other, other_costs) = self._candidates(a, b), self._candidates(b, a)
        # Each move is an item from a, an item from b, or one of each. Swaps keep the sizes, as a mean needs and rules may.
        if self.quantity.is_mean or not (self.is_free or rng.random() < 0.3):
            count = min(len(own), len(other))
            items, costs = (
                np.column_stack([own[:count], other[:count]]),
                own_costs[:count] + other_costs[:count],
            )
            amounts = self.values[items[:, 0]] - self.values[items[:, 1]]
        else:
            order = np.argsort(costs := np.r_[own_costs, other_costs], kind="stable")
            items, costs = np.r_[own, other][order, None], costs[order]
            amounts = np.r_[self.values[own], -self.values[other]][order]
        if not self.is_free:  # The fewer rows move, the likelier the rules are to hold.
            most = int(rng.integers(2, most + 1))
        # The bulk is moved greedily, and the subset-sum problem takes what is left.
        helpful = np.flatnonzero((amounts * wanted > 0) & (np.abs(amounts) <= abs(wanted)))
        bulk = (
            helpful[np.cumsum(np.abs(amounts[helpful])) <= abs(wanted)]
            if len(amounts) > most
            else helpful[:0]
        )
        is_left = np.ones(len(amounts), np.bool_)
        is_left[bulk] = False
        ways = [np.flatnonzero(is_left & ((amounts > 0) == way))[:most] for way in (True, False)]
        turns = np.concatenate([np.arange(len(moves)) for moves in ways])  # It needs moves both ways.
        few, rest = (
            np.concatenate(ways)[np.argsort(turns, kind="stable")[:most]],
            wanted - amounts[bulk].sum(),
        )
        for count in (len(few) // 2, len(few)) if len(few) > 16 else (len(few),):
            chosen = few[:count][_nearest_subset(amounts[few[:count]], costs[few[:count]], rest, tolerance)]
            self.work -= self.tuning.step_work / 2 + 200 * 2 ** (count / 2) + 30 * len(amounts)
            if abs(rest - amounts[chosen].sum()) <= tolerance:
                break
        is_nearer = abs(rest - amounts[chosen].sum()) < abs(wanted) * (1 - 1e-9) - self.quantity.rounding
        return is_nearer and self._make(a, b, items[np.r_[bulk, chosen]].ravel())

    def _candidates(self, source: int, target: int) -> tuple[Ints, Floats]:
        """Some items of a cluster, and what it costs to move each, from the cheapest up."""
        items, most = self.members[source], self.tuning.sampled_items
        if self.points is None or self.centres is None:
            items = self.rng.permutation(items) if len(items) <= most else self.rng.choice(items, most, False)
            return items, np.arange(1.0, len(items) + 1)
        here, there = self.centres[source], self.centres[target]
        costs = (2 * self.points[items] - here - there) @ (here - there) * self.sizes[items]
        cheapest = np.argpartition(costs, min(most, len(items) - 1))[:most]
        # From the cheapest, since the rules have shifted the border between the two.
        costs = costs[cheapest] - costs.min()
        costs = (costs + np.sort(costs)[:4].mean()) * (1 + self.rng.random(len(costs)) / 2)
        self.work -= 20 * len(items)
        return items[cheapest[np.argsort(costs)]], np.sort(costs)

    def _make(self, a: int, b: int, items: Ints) -> bool:
        """Each of these items changes from one cluster to the other, unless that breaks a rule."""
        labels, both = self.labels, np.concatenate([self.members[a], self.members[b]])
        labels[items] = a + b - labels[items]
        own, other = both[labels[both] == a], both[labels[both] == b]
        self.work -= 10 * len(both) + (
            0 if self.is_free else (1e5 + 30 * self.rules.n) * len(self.rules.terms)
        )
        if not (
            len(own)
            and len(other)
            and (self.is_free or self.rules.is_met_by(Clustering(labels[self.of_row], self.k)))
        ):
            labels[items] = a + b - labels[items]
            return False
        for cluster, members in ((a, own), (b, other)):
            self.members[cluster], self.sums[cluster] = members, self.values[members].sum()
            self.divisors[cluster] = self.sizes[members].sum() if self.quantity.is_mean else 1.0
        return True


def _nearest_subset(amounts: Floats, costs: Floats, wanted: float, tolerance: float) -> Bools:
    """A subset whose sum is nearest to `wanted`; or a cheap one of those within the tolerance."""
    half = len(amounts) // 2
    (left, left_costs), (right, right_costs) = (
        _subset_sums(np.stack([amounts[part], costs[part]])) for part in (slice(half), slice(half, None))
    )
    order = np.argsort(right)
    ordered = right[order]
    partner = order[np.searchsorted((ordered[1:] + ordered[:-1]) / 2, wanted - left)]
    misses = np.abs(wanted - left - right[partner])
    best = int(
        np.where(misses <= max(tolerance, misses.min()), left_costs + right_costs[partner], np.inf).argmin()
    )
    return (best + (int(partner[best]) << half)) >> np.arange(len(amounts)) & 1 == 1


def _subset_sums(lines: Floats) -> Floats:
    """For each line, the sum of each subset, at the place whose binary digits say which it is."""
    sums = np.zeros((len(lines), 1 << lines.shape[1]))
    for place in range(lines.shape[1]):
        np.add(sums[:, : 1 << place], lines[:, place, None], out=sums[:, 1 << place : 2 << place])
    return sums


def _leaves_first(centres: Floats) -> list[tuple[int, int]]:
    """The edges of the minimum spanning tree as (child, parent), by Prim's algorithm, in reverse order of joining."""
    nearest, parent, edges, last = np.full(len(centres), np.inf), np.zeros(len(centres), np.int64), [], 0
    is_outside = np.ones(len(centres), np.bool_)
    for _ in range(len(centres) - 1):
        is_outside[last] = False
        squares = np.square(centres - centres[last]).sum(axis=1)
        parent[squares < nearest], nearest = last, np.minimum(nearest, squares)
        last = int(np.where(is_outside, nearest, np.inf).argmin())
        edges.append((last, int(parent[last])))
    return edges[::-1]
