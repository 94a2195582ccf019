"""The least sum of squares plus soft cost of a small form, under any rules, by branch and bound.

Blocks take clusters in a fixed order, many prefixes at a time. The sum of squares of a union is at least that of its
parts, so what the blocks still to come cost by themselves can be added to a prefix's cost. Those least costs of the
tails are found first, from the shortest up, by the same search: Brusco's repetitive branch and bound.
"""

import math
from dataclasses import dataclass

import numpy as np

from knowclust.backends.answer import Answer, Refutation
from knowclust.backends.optima.means import BlockMeans, product
from knowclust.backends.optima.prefixes import PrefixRules, far_blocks
from knowclust.compiler.misses import TOLERANCE, total_cost
from knowclust.compiler.normal import NormalForm
from knowclust.support.arrays import Floats, Ints
from knowclust.support.budget import Budget

NAME = "branch-and-bound"
MAX_BLOCKS = 160
_MAX_MEASURED_ROWS = 2000  # Under a rule about distance, every two rows are compared.
_MAX_CELLS = 5_000_000  # Of features, and of rules times blocks.
_BATCH_CELLS = 1 << 17
_STEP_WORK = 100_000  # Work is counted in about a nanosecond each.


def fits(form: NormalForm) -> bool:
    """Whether setting the search up is cheap."""
    count, rules, space = form.blocks.count, form.cluster_rules, form.objective.space
    measured = rules.widths or form.neighbours or form.separations
    return (
        count <= MAX_BLOCKS
        and not (measured and form.n > _MAX_MEASURED_ROWS)
        and (len(rules.atoms) + len(form.spreads) + len(form.clauses.pairs)) * count <= _MAX_CELLS
        and (
            space is None
            or math.prod(space.points.shape) + count**2 * space.points.shape[1] <= 10 * _MAX_CELLS
        )
    )


def least_cost(form: NormalForm, budget: Budget, start: Ints | None, work: float) -> Answer:
    """For a form that `fits`, with k fixed. If the work runs out, the best answer so far and a bound."""
    search = _Search(form, budget, work)
    if form.blocks.count < form.k or search.is_torn:
        return Answer("infeasible", NAME, refutation=Refutation())
    cost = math.inf if start is None else total_cost(form, start)
    labels = start if cost < math.inf else None
    finished = search.bound_tails(cost)
    if finished:
        found, least, finished = search.descend(0, cost * (1 - TOLERANCE) - search.floor, whole=True)
        if found is not None:
            labels, cost = found.astype(np.int64)[search.rules.of_row], least + search.floor
    if labels is None and finished:
        return Answer("infeasible", NAME, refutation=Refutation())
    if labels is None:
        return Answer("unknown", NAME, note="the search was stopped before it had decided")
    if finished:
        return Answer("optimal", NAME, labels, cost)
    return Answer("feasible", NAME, labels, min(cost, search.floor + float(search.tails.max())))


@dataclass(frozen=True, eq=False)
class _Prefixes:
    labels: np.ndarray
    squares: Floats  # For each cluster, the sum of `BlockMeans.pair_costs` over its pairs.
    links: Floats  # The price of the soft links that are broken.
    bound: Floats

    def part(self, which: np.ndarray | slice) -> "_Prefixes":
        columns = (self.labels, self.squares, self.links, self.bound)
        return _Prefixes(*(column[which] for column in columns))


class _Search:
    def __init__(self, form: NormalForm, budget: Budget, work: float) -> None:
        self.k, self.count, self.budget, self.work = form.k, form.blocks.count, budget, work
        means, of_row = BlockMeans.of(form), form.blocks.of_row
        gaps = means.squared_distances(means.points)
        apart, if_same, if_not = np.zeros((3, self.count, self.count))
        apart[of_row[form.cannot.a], of_row[form.cannot.b]] = 1
        for width, _ in form.diameters:
            apart += far_blocks(width, of_row, self.count)
        soft = form.soft_links
        for table, which in ((if_same, ~soft.same), (if_not, soft.same)):
            prices = soft.weight[which] * form.objective.penalty
            np.add.at(table, (of_row[soft.a[which]], of_row[soft.b[which]]), prices)
        self.is_torn = bool(apart.diagonal().any())
        self.floor = means.floor + float(if_same.trace())
        np.fill_diagonal(if_same, 0)
        apart, if_same, if_not = (table + table.T for table in (apart, if_same, if_not))

        order = _spread_out(gaps, means.weights) if gaps.any() else _most_linked(apart, if_same + if_not)
        self.rules = PrefixRules(form, np.argsort(order))
        squares, shares = means.pair_costs()
        self.weights = shares[order]
        # What each earlier block adds to a cluster that a block joins: see `_extend`.
        tables = (squares, np.tile(shares, (self.count, 1)), np.ones_like(gaps), apart, if_same, if_not)
        self.pairs = np.stack(tables, axis=2)[order][:, order]
        self.named = np.isin(np.arange(self.k), form.cluster_rules.cluster)
        self.tails = np.zeros(self.count + 1)

    def bound_tails(self, ceiling: float) -> bool:
        """Find what each tail costs alone, under the rules about pairs. False if the work ran out."""
        labels = np.zeros(0, np.int16)
        for first in range(self.count - 1, 0, -1):
            self.tails[first] = self.tails[first + 1]
            guess, cost = self._with_one_more(first, labels)
            if cost > self.tails[first + 1] * (1 + TOLERANCE / 1000):
                found, least, finished = self.descend(first, min(cost, ceiling), whole=False)
                if not finished:
                    return False
                self.tails[first] = least
                if found is None and cost >= ceiling:  # So this tail, and every longer one, is too dear.
                    self.tails[:first] = least
                    break
                guess = guess if found is None else found
            labels = guess
        return True

    def descend(self, first: int, ceiling: float, whole: bool) -> tuple[np.ndarray | None, float, bool]:
        """The cheapest labels under `ceiling` from block `first` on, their cost, and whether that is proved."""
        best, zero = None, np.zeros(1)
        stack = [_Prefixes(np.zeros((1, 0), np.int16), np.zeros((1, self.k)), zero, zero)]
        while stack:
            if self.work < 0 or self.budget.expired():
                return best, ceiling, False
            prefixes = stack.pop()
            depth = prefixes.labels.shape[1]
            cells = self.k * (depth + 8) + (self.k * self.rules.cells // 4 if whole else 0)
            # Until there is an answer to prune by, a narrow dive finds one soonest.
            room = 1 + (_BATCH_CELLS if ceiling < math.inf else _BATCH_CELLS // 16) // cells
            if len(prefixes.bound) > room:
                stack.append(prefixes.part(slice(room, None)))
                prefixes = prefixes.part(slice(room))
            if prefixes.bound[0] >= ceiling:
                continue
            prefixes = self._extend(prefixes, first, ceiling, whole)
            if len(prefixes.bound) and first + depth + 1 < self.count:
                stack.append(prefixes)
            elif len(prefixes.bound):
                best, least = prefixes.labels[0], float(prefixes.bound[0])
                ceiling = least * (1 - TOLERANCE / 1000)
        return best, ceiling, True

    def _joining(self, labels: np.ndarray, block: int, others: slice) -> Floats:
        """Each table of `pairs`, summed over each cluster of each row of labels."""
        inside = (labels[:, None, :] == np.arange(self.k, dtype=np.int16)[:, None]).astype(np.float64)
        sums = product(inside.reshape(len(labels) * self.k, -1), self.pairs[block, others])
        self.work -= _STEP_WORK + 2 * inside.size + 12 * sums.size
        return np.ascontiguousarray(sums.T).reshape(-1, len(labels), self.k)

    def _extend(self, prefixes: _Prefixes, first: int, ceiling: float, whole: bool) -> _Prefixes:
        """Put the next block in each cluster that could still pay, the most promising first."""
        block = first + prefixes.labels.shape[1]
        squares, mass, sizes, apart, if_same, if_not = self._joining(
            prefixes.labels, block, slice(first, block)
        )
        squares += prefixes.squares
        links = prefixes.links[:, None] + if_same + np.maximum(if_not.sum(axis=1)[:, None] - if_not, 0)
        before = _ratio(prefixes.squares, mass)
        cost = before.sum(axis=1)[:, None] - before + _ratio(squares, mass + self.weights[block]) + links
        empty = sizes == 0
        spare = empty & ~self.named if whole else empty  # Of interchangeable empty clusters, try the first.
        open_ = (
            (apart == 0) & (cost + self.tails[block + 1] < ceiling) & ~(spare & (spare.cumsum(axis=1) > 1))
        )
        if whole:
            open_ &= empty.sum(axis=1)[:, None] - empty < self.count - block
        parents, clusters = np.nonzero(open_)
        labels = np.column_stack([prefixes.labels[parents], clusters.astype(np.int16)])
        grown = prefixes.squares[parents]
        grown[np.arange(len(parents)), clusters] = squares[open_]
        bound = cost[open_] + self.tails[block + 1]
        if whole and self.rules.cells and len(labels):
            bound += self.rules.least_cost(labels)
            self.work -= 2 * _STEP_WORK + len(labels) * (20 * self.rules.cells + 4 * self.k * block)
        order = np.argsort(bound, kind="stable")[: np.count_nonzero(bound < ceiling)]
        return _Prefixes(labels, grown, links[open_], bound).part(order)

    def _with_one_more(self, block: int, labels: np.ndarray) -> tuple[np.ndarray, float]:
        """The best labels of the next tail with this block added where it costs least, and their cost."""
        tail = slice(block + 1, None)
        added, mass, _, apart, if_same, if_not = self._joining(labels[None], block, tail)[:, 0]
        same = labels[:, None] == labels
        pairs = self.pairs[tail, tail]
        squares = np.bincount(labels, (pairs[:, :, 0] * same).sum(axis=1), self.k) / 2
        before = _ratio(squares, mass)
        cost = before.sum() - before + _ratio(squares + added, mass + self.weights[block])
        cost += np.where(same, pairs[:, :, 4], pairs[:, :, 5]).sum() / 2 + if_same + (if_not.sum() - if_not)
        cost[apart > 0] = np.inf
        return np.r_[cost.argmin(), labels].astype(np.int16), float(cost.min())


def _ratio(squares: Floats, mass: Floats) -> Floats:
    return squares / np.maximum(mass, 1e-300)


def _spread_out(gaps: Floats, weights: Floats) -> Ints:
    """Farthest first, so that a short prefix already costs much."""
    nearest, order = gaps.max(axis=1), list[int]()
    for turn in range(len(gaps)):
        score = nearest * weights
        score[order] = -1
        order.append(int(score.argmax()))
        nearest = np.minimum(nearest, gaps[order[-1]]) if turn else gaps[order[-1]]
    return np.array(order)


def _most_linked(apart: Floats, prices: Floats) -> Ints:
    """Each block is the one most tied to those before it."""
    ties = prices + (apart > 0) * (prices.max() or 1.0)
    score, order = ties.sum(axis=1) / (4 * len(ties)), []
    for _ in range(len(ties)):
        order.append(int(score.argmax()))
        score += ties[order[-1]]
        score[order[-1]] = -np.inf
    return np.array(order)
