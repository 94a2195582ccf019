"""Repetitive branch and bound (Brusco) for the least sum of squares plus soft cost of a small model, under any rules.

Must-link components take clusters in a fixed order, many partial assignments at a time. The sum of squares of a union
is at least that of its parts, so what the components still to come cost by themselves can be added to a partial
assignment's cost. Those least costs of the suffixes are found first, from the shortest up, by the same search.

Where rows are optional, a last column after the clusters holds those that are left out.
"""

import math
from dataclasses import dataclass

import numpy as np

from knowclust.backends.answer import Answer, Refutation
from knowclust.backends.mssc.means import ComponentMeans, is_mssc, product
from knowclust.backends.mssc.partial_bounds import PartialBounds, far_components, has_bound, set_up_cells
from knowclust.compiler.model.clustering import Clustering
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.objectives import TOLERANCE
from knowclust.compiler.model.term import EACH
from knowclust.compiler.terms.diameter import Diameter
from knowclust.compiler.terms.links import CannotLinks, MustLinks, SoftLinks, Ties
from knowclust.support.arrays import Floats, Ints
from knowclust.support.budget import Budget
from knowclust.support.geometry.seeds import farthest_first

NAME = "branch-and-bound"
_STEP_WORK = 100_000  # Work is counted in about a nanosecond each.
_LINKS = (MustLinks, Ties, CannotLinks, SoftLinks)  # These, and hard diameters, become tables of pairs.


@dataclass(frozen=True)
class BranchingTuning:
    components: int = 160
    table_cells: int = 5_000_000  # For one term's bound. The features may have ten times as many.
    batch_cells: int = 1 << 17  # So many numbers are worked out at a time.


def fits(model: Model, budget: Budget) -> bool:
    """Whether it has this objective, and setting the search up is cheap."""
    tuning = budget.tuned(BranchingTuning)
    count, (n, d) = model.components.count, (0, 0) if model.metric is None else model.metric.points.shape
    if (
        not is_mssc(model)
        or max(count, model.width) > tuning.components
        or (n + count**2) * d > 10 * tuning.table_cells
    ):
        return False
    return all(set_up_cells(term, model) <= tuning.table_cells for term in model.without(*_LINKS).terms)


def suits(model: Model, budget: Budget) -> bool:
    """Whether it also prunes by every rule, and so needs no sum of squares to guide it."""
    return fits(model, budget) and all(has_bound(term, model.k) for term in model.without(*_LINKS).terms)


def least_cost(model: Model, budget: Budget, start: Ints | None, work: float) -> Answer:
    """For a model that `fits`, with k fixed. If the work runs out, the best answer so far and a bound."""
    search = _Search(model := model.at(model.k), budget, work)
    if model.components.count < model.k or search.has_loop:
        return Answer("infeasible", NAME, refutation=Refutation())
    cost = math.inf if start is None else model.cost(Clustering(start, model.width))
    labels = start if cost < math.inf else None
    finished = search.bound_suffixes(cost)
    if finished:
        found, least, finished = search.depth_first(0, cost * (1 - TOLERANCE) - search.floor, whole=True)
        if found is not None:
            labels, cost = search.rules.row_labels(found), least + search.floor
    if labels is None and finished:
        return Answer("infeasible", NAME, refutation=Refutation())
    if labels is None:
        return Answer("unknown", NAME, note="the search was stopped before it had decided")
    if finished:
        return Answer("optimal", NAME, labels, cost)
    return Answer("feasible", NAME, labels, min(cost, search.floor + float(search.suffixes.max())))


def all_within(model: Model, budget: Budget, most: float, work: float) -> list[Ints] | None:
    """With k fixed: every clustering that costs at most so much, once each. None if they cannot all be listed."""
    if not fits(model, budget):
        return None
    search = _Search(model, budget, work)
    if model.components.count < model.k or search.has_loop:
        return []
    found: list[np.ndarray] = []
    cutoff = math.nextafter(most * (1 + TOLERANCE / 1000) - search.floor, math.inf)
    if not (search.bound_suffixes(cutoff) and search.depth_first(0, cutoff, whole=True, found=found)[2]):
        return None
    return [search.rules.row_labels(labels) for labels in found]


@dataclass(frozen=True, eq=False)
class _Nodes:
    """Partial assignments of one depth, in order of bound."""

    labels: np.ndarray
    squares: Floats  # For each cluster, the sum of `ComponentMeans.pair_costs` over its pairs.
    links: Floats  # The cost of the soft links that are violated.
    bound: Floats

    def part(self, which: np.ndarray | slice) -> "_Nodes":
        return _Nodes(self.labels[which], self.squares[which], self.links[which], self.bound[which])


class _Search:
    def __init__(self, model: Model, budget: Budget, work: float) -> None:
        self.count, self.budget, self.work = model.components.count, budget, work
        self.is_optional, self.unused = model.components.is_optional, model.width - model.k
        self.k = model.width + (self.is_optional is not None)
        self.batch_cells = budget.tuned(BranchingTuning).batch_cells
        means, of_row = ComponentMeans.of(model), model.components.of_row
        gaps = means.squared_distances(means.points)
        apart, if_same, if_not = np.zeros((3, self.count, self.count))
        cannot, soft, diameter = model[CannotLinks], model[SoftLinks], model[Diameter]
        apart[of_row[cannot.a], of_row[cannot.b]] = 1
        is_pairwise = diameter.is_hard & (diameter.cluster == EACH)
        for entry in np.flatnonzero(is_pairwise).tolist():
            apart += far_components(diameter, entry, of_row)
        for table, which in ((if_same, ~soft.same), (if_not, soft.same)):
            np.add.at(
                table, (of_row[soft.a[which]], of_row[soft.b[which]]), soft.weight[which] * model.penalty
            )
        may_leave = np.zeros(self.count, np.bool_) if self.is_optional is None else self.is_optional
        self.has_loop = bool(apart.diagonal()[~may_leave].any())
        self.floor = means.floor + float(if_same.diagonal()[~may_leave].sum())
        # What a component costs by itself in each column.
        alone = np.where(apart.diagonal() > 0, np.inf, if_same.diagonal() + means.if_placed)
        alone = np.repeat(np.where(may_leave, alone, 0.0)[:, None], self.k, axis=1)
        alone[:, model.width :] = np.where(may_leave, if_not.diagonal(), np.inf)[:, None]
        np.fill_diagonal(if_same, 0)
        apart, if_same, if_not = (table + table.T for table in (apart, if_same, if_not))

        order = (
            _farthest_first_order(gaps, means.weights)
            if gaps.any()
            else _most_linked(apart, if_same + if_not)
        )
        others = model.without(*_LINKS, Diameter).plus(diameter.take(~is_pairwise))
        self.rules = PartialBounds(others, np.argsort(order)[of_row])
        squares, shares = means.pair_costs()
        self.weights = shares[order]
        # What each earlier component adds to a cluster that a component joins: see `_extend`.
        tables = (squares, np.tile(shares, (self.count, 1)), np.ones_like(gaps), apart, if_same, if_not)
        self.pairs = np.stack(tables, axis=2)[order][:, order]
        self.alone = alone[order]
        self.is_numbered = np.isin(np.arange(self.k), model.numbered_clusters)
        self.suffixes = np.zeros(self.count + 1)

    def bound_suffixes(self, cutoff: float) -> bool:
        """Find what each suffix costs alone, under the rules about pairs. False if the work ran out."""
        labels = np.zeros(0, np.int16)
        for first in range(self.count - 1, 0, -1) if self.is_optional is None else ():
            self.suffixes[first] = self.suffixes[first + 1]
            guess, cost = self._with_one_more(first, labels)
            if cost > self.suffixes[first + 1] * (1 + TOLERANCE / 1000):
                found, least, finished = self.depth_first(first, min(cost, cutoff), whole=False)
                if not finished:
                    return False
                self.suffixes[first] = least
                if found is None and cost >= cutoff:  # So this suffix, and every longer one, costs too much.
                    self.suffixes[:first] = least
                    break
                guess = guess if found is None else found
            labels = guess
        return True

    def depth_first(
        self, first: int, cutoff: float, whole: bool, found: list[np.ndarray] | None = None
    ) -> tuple[np.ndarray | None, float, bool]:
        """The cheapest labels under `cutoff` from component `first` on, their cost, and whether that is proved.

        Given a list, it adds to that all the labels under `cutoff` instead.
        """
        best, zero = None, np.zeros(1)
        stack = [_Nodes(np.zeros((1, 0), np.int16), np.zeros((1, self.k)), zero, zero)]
        while stack:
            if self.work < 0 or self.budget.expired():
                return best, cutoff, False
            nodes = stack.pop()
            depth = nodes.labels.shape[1]
            cells = self.k * (depth + 8) + (self.k * self.rules.cells // 4 if whole else 0)
            # Until there is an answer to prune by, a narrow dive finds one soonest.
            room = 1 + (self.batch_cells if cutoff < math.inf else self.batch_cells // 16) // cells
            if len(nodes.bound) > room:
                stack.append(nodes.part(slice(room, None)))
                nodes = nodes.part(slice(room))
            if nodes.bound[0] >= cutoff:
                continue
            nodes = self._extend(nodes, first, cutoff, whole)
            if len(nodes.bound) and first + depth + 1 < self.count:
                stack.append(nodes)
                continue
            for labels, bound in zip(nodes.labels, nodes.bound.tolist(), strict=True):
                if bound >= cutoff:
                    break
                if whole and self.rules.unbounded:
                    if self.work < 0 or self.budget.expired():
                        return best, cutoff, False
                    bound += self.rules.other_cost(labels)
                    self.work -= _STEP_WORK * len(self.rules.unbounded)
                if bound < cutoff and found is not None:
                    found.append(labels)
                    self.work -= _STEP_WORK
                elif bound < cutoff:
                    best, cutoff = labels, bound * (1 - TOLERANCE / 1000)
        return best, cutoff, True

    def _joining(self, labels: np.ndarray, component: int, others: slice) -> Floats:
        """Each table of `pairs`, summed over each cluster of each row of labels."""
        inside = (labels[:, None, :] == np.arange(self.k, dtype=np.int16)[:, None]).astype(np.float64)
        sums = product(inside.reshape(len(labels) * self.k, -1), self.pairs[component, others])
        self.work -= _STEP_WORK + 2 * inside.size + 12 * sums.size
        return np.ascontiguousarray(sums.T).reshape(-1, len(labels), self.k)

    def _extend(self, nodes: _Nodes, first: int, cutoff: float, whole: bool) -> _Nodes:
        """Put the next component in each cluster that could still pay, the most promising first."""
        component = first + nodes.labels.shape[1]
        squares, mass, sizes, apart, if_same, if_not = self._joining(
            nodes.labels, component, slice(first, component)
        )
        if self.is_optional is not None:  # Rows that are left out are all apart.
            squares[:, -1] = apart[:, -1] = 0.0
            if_same[:, -1] = if_not[:, -1]
            if_same += self.alone[component]
        squares += nodes.squares
        links = nodes.links[:, None] + if_same + np.maximum(if_not.sum(axis=1)[:, None] - if_not, 0)
        before = _ratio(nodes.squares, mass)
        cost = before.sum(axis=1)[:, None] - before + _ratio(squares, mass + self.weights[component]) + links
        empty = sizes == 0
        empty[:, -1] &= self.is_optional is None
        # Of interchangeable empty clusters, try the first.
        spare = empty & ~self.is_numbered if whole else empty
        open_ = (
            (apart == 0)
            & (cost + self.suffixes[component + 1] < cutoff)
            & ~(spare & (spare.cumsum(axis=1) > 1))
        )
        if whole:
            unfilled = empty.sum(axis=1)[:, None] - empty - self.unused
            open_ &= (unfilled >= 0) & (unfilled < self.count - component)
        parents, clusters = np.nonzero(open_)
        labels = np.column_stack([nodes.labels[parents], clusters.astype(np.int16)])
        grown = nodes.squares[parents]
        grown[np.arange(len(parents)), clusters] = squares[open_]
        bound = cost[open_] + self.suffixes[component + 1]
        if whole and self.rules.cells and len(labels):
            bound += self.rules.least_cost(labels)
            self.work -= 2 * _STEP_WORK + len(labels) * (20 * self.rules.cells + 4 * self.k * component)
        order = np.argsort(bound, kind="stable")[: np.count_nonzero(bound < cutoff)]
        return _Nodes(labels, grown, links[open_], bound).part(order)

    def _with_one_more(self, component: int, labels: np.ndarray) -> tuple[np.ndarray, float]:
        """The best labels of the next suffix with this component added where it costs least, and their cost."""
        suffix = slice(component + 1, None)
        added, mass, _, apart, if_same, if_not = self._joining(labels[None], component, suffix)[:, 0]
        same = labels[:, None] == labels
        pairs = self.pairs[suffix, suffix]
        squares = np.bincount(labels, (pairs[:, :, 0] * same).sum(axis=1), self.k) / 2
        before = _ratio(squares, mass)
        cost = before.sum() - before + _ratio(squares + added, mass + self.weights[component])
        cost += np.where(same, pairs[:, :, 4], pairs[:, :, 5]).sum() / 2 + if_same + (if_not.sum() - if_not)
        cost[apart > 0] = np.inf
        return np.r_[cost.argmin(), labels].astype(np.int16), float(cost.min())


def _ratio(squares: Floats, mass: Floats) -> Floats:
    return squares / np.maximum(mass, 1e-300)


def _farthest_first_order(gaps: Floats, weights: Floats) -> Ints:
    """Farthest first, so that a few components already cost much."""
    traversal = farthest_first(gaps.__getitem__, int((gaps.max(axis=1) * weights).argmax()), weights)
    return np.array([component for component, _ in traversal])


def _most_linked(apart: Floats, costs: Floats) -> Ints:
    """Maximum adjacency order: each component is the one most tied to those before it."""
    ties = costs + (apart > 0) * (costs.max() or 1.0)
    score, order = ties.sum(axis=1) / (4 * len(ties)), []
    for _ in range(len(ties)):
        order.append(int(score.argmax()))
        score += ties[order[-1]]
        score[order[-1]] = -np.inf
    return np.array(order)
