"""A model as annealing sees it: costs over pairs, bounds on sizes, and the other rules."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from knowclust.backends.memetic.items import Items
from knowclust.backends.search.annealing.costs import KINDS, Costs
from knowclust.backends.search.annealing.tuning import AnnealingTuning
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.objectives import ClusterCount, Objective, SumOfSquares, WeightedSum
from knowclust.compiler.model.pair_costs import BetweenSquares, DistanceCost, ListedPairCost, Pairwise
from knowclust.compiler.terms.linear import Linear
from knowclust.compiler.terms.links import MustLinks, SoftLinks
from knowclust.compiler.terms.objective_bounds import ObjectiveBounds
from knowclust.support.arrays import Floats, Ints, Sparse, no_floats, no_ints
from knowclust.support.budget import Budget

_HELD_PRICE = 1e7  # An objective that is held at its value outweighs the later ones so many times.


@dataclass(frozen=True, eq=False)
class Problem:
    model: Model
    parts: list[tuple[float, Objective]]  # Each with its price.
    others: Model  # The rules that are not among those.
    scale: float  # About the most that a step can change the cost by, apart from objectives that are held.
    budget: Budget

    @classmethod
    def of(cls, model: Model, budget: Budget) -> "Problem":
        """Its objective is a sum of squares, which may have no features."""
        links, bounds = model[SoftLinks], model[ObjectiveBounds]
        parts: list[tuple[float, Objective]] = []
        if len(links):
            costs = np.where(links.same, -links.weight, links.weight)
            parts.append((model.penalty, ListedPairCost(model.n, links.a, links.b, costs)))
        if model.metric is not None:
            parts.append((-1.0, BetweenSquares(SumOfSquares(model.metric, model.weights))))
        is_priced = bounds.involves(Pairwise) | (bounds.involves(ClusterCount) & (len(model.counts) > 1))
        prices = np.where(bounds.is_hard, 0.0, bounds.weight) * bounds.bounds.unit * model.penalty
        scale = _scale(parts) + sum(
            p * _scale(g.parts) for p, g in zip(prices, bounds.objective, strict=True)
        )
        scale = scale or model.penalty or 1.0
        others = model.without(SoftLinks, ObjectiveBounds).plus(bounds.take(~is_priced))
        for entry in np.flatnonzero(is_priced).tolist():
            goal = bounds.objective[entry]
            price = (
                _HELD_PRICE * scale / (_scale(goal.parts) or 1.0) if bounds.is_hard[entry] else prices[entry]
            )
            own = goal.parts_of(Pairwise, ClusterCount)
            parts += [(price * factor, part) for factor, part in own]
            if (rest := WeightedSum(tuple(part for part in goal.parts if part not in own))).parts:
                floor = rest.floor(model.components, int(model.counts[-1]))
                others = others.plus(ObjectiveBounds.of(rest, floor, weight=price / (model.penalty or 1.0)))
        return cls(model, parts, others.optimising(SumOfSquares()), float(scale), budget)

    @cached_property
    def tuning(self) -> AnnealingTuning:
        return self.budget.tuned(AnnealingTuning)

    @property
    def count(self) -> int:
        """Of items."""
        return self.model.components.count

    @property
    def cluster_price(self) -> float:
        return float(sum(price for price, part in self.parts if isinstance(part, ClusterCount)))

    def size_bounds(self, k: int) -> tuple[Ints, Ints]:
        low, high = self.others[Linear].size_bounds(self.model.n, k)
        return low.astype(np.int64), high.astype(np.int64)

    def beside_sizes(self, keeps_sizes: bool) -> Model | None:
        """The rules that need the general search's kernels, if there are any."""
        sums, rules = self.others[Linear], self.others
        if keeps_sizes:
            rules = rules.without(Linear).plus(sums.take(~(sums.is_size & sums.is_hard)))
        return None if rules.only(MustLinks) else rules

    @cached_property
    def _squares(self) -> tuple[Floats, Floats, float]:
        """The items' points and weights as `Costs` has them, and the price of their sum of squares."""
        priced = [(price, part) for price, part in self.parts if isinstance(part, BetweenSquares)]
        return (
            (np.zeros((0, 0)), no_floats(), 0.0)
            if not priced
            else self._points(priced[0][1].squares, sum(p for p, _ in priced))
        )

    def _points(self, squares: SumOfSquares, price: float) -> tuple[Floats, Floats, float]:
        items = Items.of(replace(self.model.optimising(squares), penalty=1.0), budget=self.budget)
        points = items.points - (items.weights @ items.points) / items.weights.sum()
        points *= items.weights[:, None]
        return points, items.weights.copy(), price / items.penalty

    @cached_property
    def alike_points(self) -> Floats | None:
        """Points whose sums are to be alike in all clusters, if the costs ask for that."""
        points, _, price = self._squares
        for factor, part in self.parts:
            if (
                not len(points)
                and isinstance(part, DistanceCost)
                and factor * part.sign < 0
                and part.has_points
            ):
                return self._points(SumOfSquares(part.metric), 1.0)[0]
        return points if price > 0 else None

    def costs(self, slots: int) -> Costs:
        """With tables of its own, for so many clusters."""
        t, count, tuning = self._shared, self.count, self.tuning
        # A table pays once clusters are larger than the number of steps that one proposal is worth.
        is_tabled = (
            slots * count <= tuning.table_cells and count * count * 8 < tuning.work * self.budget.effort / 2
        )
        has_table = len(t.matrix) or (len(t.row_starts) and is_tabled and count > slots * tuning.local_window)
        clusters = slots * (len(t.points) > 0)
        return t._replace(
            table=np.zeros((slots, count) if has_table else (0, 0)),
            narrow_table=np.zeros((slots, count) if len(t.narrow_matrix) else (0, 0), np.float32),
            sums=np.zeros((clusters, t.points.shape[1])),
            mass=np.zeros(clusters),
            squares=np.zeros(clusters),
        )

    @cached_property
    def _shared(self) -> Costs:
        count, components, tuning = self.count, self.model.components, self.tuning
        distances = [(price, part) for price, part in self.parts if isinstance(part, DistanceCost)]
        listed = [(price, part) for price, part in self.parts if isinstance(part, ListedPairCost)]
        if self.model.n <= tuning.matrix_items or not all(part.has_points for _, part in distances):
            listed, distances = listed + [(price, part.listed) for price, part in distances], []
        a, b = (
            components.of_row[np.concatenate([no_ints(), *(getattr(part, end) for _, part in listed)])]
            for end in "ab"
        )
        values = np.concatenate([no_floats(), *(price * part.costs for price, part in listed)]) * (a != b)
        matrix, narrow, graph = np.zeros((0, 0)), np.zeros((0, 0), np.float32), Sparse(no_ints())
        if count <= tuning.matrix_items and 2 * len(a) > tuning.matrix_density * count**2 and not distances:
            matrix = (
                np.bincount(a * count + b, values, count * count).astype(np.float64).reshape(count, count)
            )
            matrix = matrix + matrix.T
            if (matrix == np.rint(matrix)).all() and np.abs(matrix).sum(axis=1).max() < 2**21:
                matrix, narrow = np.zeros((0, 0)), matrix.astype(np.float32)
        elif len(a):
            graph = Sparse.summing(count, np.r_[a, b], np.r_[b, a], np.r_[values, values])
        computed = no_ints(), np.zeros((0, 0)), 0, 0.0
        if distances:
            metric, price = distances[0][1].metric, sum(price * part.sign for price, part in distances)
            rows = components.rows
            computed = rows.starts, metric.coordinates[rows.members], KINDS.index(metric.kind), float(price)
        points, weights, square_price = self._squares
        pairs = (matrix, matrix, narrow, narrow, graph.starts, graph.members, graph.values, *computed)
        return Costs(
            *pairs,
            points,
            weights,
            points,
            weights,
            weights,
            float(square_price),
            is_dense=int(len(matrix) + len(narrow) > 0 and not len(points)),
        )


def _scale(parts: list[tuple[float, Objective]]) -> float:
    return sum(abs(price) * (part.row_scale if isinstance(part, Pairwise) else 1.0) for price, part in parts)
