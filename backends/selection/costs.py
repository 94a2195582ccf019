"""The costs of a model that are linear in where each row is, and in which clusters are in use."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from knowclust.compiler.model.model import Model
from knowclust.compiler.model.objectives import ClusterCount, Moved, SumOfSquares, WeightedSum, minimised
from knowclust.compiler.model.selection import FixedCosts, Unassigned
from knowclust.compiler.model.sites import SiteCost
from knowclust.compiler.terms.named import InUse, SoftPins
from knowclust.compiler.terms.objective_bounds import ObjectiveBounds
from knowclust.support.arrays import Floats, Ints, Sparse, offsets


@dataclass(frozen=True, eq=False)
class LinearCosts:
    """A lower bound on some quantity, in every clustering."""

    constant: float
    placed: Sparse  # Clusters by rows: what a row adds in that cluster.
    left_out: Floats  # For each row.
    in_use: Floats  # For each cluster.

    @classmethod
    def zero(cls, model: Model) -> Self:
        nothing = Sparse(offsets(np.zeros(model.width, np.int64)))
        return cls(0.0, nothing, np.zeros(model.n), np.zeros(model.width))

    def plus(self, factor: float, other: Self) -> Self:
        placed = self.placed
        if len(other.placed.members):
            both = Sparse.stack([placed, replace(other.placed, values=factor * other.placed.values)])
            placed = Sparse.summing(len(placed), both.owners % len(placed), both.members, both.values)
        sums = self.left_out + factor * other.left_out, self.in_use + factor * other.in_use
        return type(self)(self.constant + factor * other.constant, placed, *sums)

    @property
    def is_integral(self) -> bool:
        """Whether its values differ by whole numbers."""
        return not any((values % 1).any() for values in (self.placed.values, self.left_out, self.in_use))

    @property
    def is_non_negative(self) -> bool:
        """Whether it is never below its constant."""
        return not any((values < 0).any() for values in (self.placed.values, self.left_out, self.in_use))

    @classmethod
    def of_sum(cls, goal: WeightedSum, model: Model) -> Self | None:
        """Parts that are not linear count at their floors. None if one has no floor that holds at every k allowed."""
        zero = cls.zero(model)
        total = replace(zero, constant=goal.constant)
        for factor, part in goal.parts:
            if isinstance(part, Unassigned):
                own = replace(zero, left_out=part.amounts)
            elif isinstance(part, FixedCosts | ClusterCount):
                own = replace(
                    zero, in_use=part.costs if isinstance(part, FixedCosts) else np.ones(model.width)
                )
            elif isinstance(part, Moved) and part.is_pinned_at(int(model.counts[0])):
                constant, table = part.costs(model.width)
                own = replace(zero, constant=constant, placed=table)
            elif factor > 0 and isinstance(part, Moved | SumOfSquares | SiteCost):
                continue
            elif factor > 0 and len(model.counts) == 1:
                own = replace(zero, constant=part.floor(model.components, model.k))
            else:
                return None
            total = total.plus(factor, own)
        return total

    @classmethod
    def of_model(cls, model: Model) -> Self | None:
        """Of its one objective, minimised, with the soft costs."""
        if (total := cls.of_sum(minimised(model.objectives[0]), model)) is None:
            return None
        zero, pins, needed, term = cls.zero(model), model[SoftPins], model[InUse], model[ObjectiveBounds]
        needed = needed.take(~needed.is_hard)
        soft = cls(
            model.fixed_violation + float(pins.weight.sum() + needed.weight.sum()),
            replace(savings := pins.savings(model.width), values=-savings.values),
            zero.left_out,
            -np.bincount(needed.cluster, needed.weight, model.width).astype(np.float64),
        )
        for entry in priced_entries(model).tolist():
            if (own := cls.of_sum(term.objective[entry], model)) is not None:
                excess = replace(own, constant=own.constant - term.bounds.high[entry])
                soft = soft.plus(term.weight[entry] * term.bounds.unit[entry], excess)
        return total.plus(model.penalty, soft)


def priced_entries(model: Model) -> Ints:
    """The soft overall bounds that lie at their floors, so that every unit is paid for."""
    term, counts = model[ObjectiveBounds], {int(model.counts[0]), int(model.counts[-1])}
    return np.array(
        [
            entry
            for entry in np.flatnonzero(~term.is_hard).tolist()
            if all(
                term.bounds.target[entry] <= term.objective[entry].floor(model.components, k) for k in counts
            )
        ],
        np.int64,
    )


def hard_bounds(model: Model) -> list[tuple[LinearCosts, float]]:
    """Of the hard overall bounds that have a linear relaxation: that, and the most that it may be."""
    term = model[ObjectiveBounds]
    pairs = zip(term.objective[term.is_hard], term.bounds.high[term.is_hard].tolist(), strict=True)
    forms = ((LinearCosts.of_sum(goal, model), high) for goal, high in pairs if high < np.inf)
    return [(form, high) for form, high in forms if form is not None]
