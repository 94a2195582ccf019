"""Constraint weighting: a violated constraint grows dearer until it holds (Morris's breakout method).

Constraints on pairs rise in small steps and leak back to a floor, as in Thornton's PAWS, so that each ends near the
least weight that keeps it. A soft one stops at its price. Hard constraints on clusters grow by a factor.
"""

import math
from typing import NamedTuple

import numpy as np

from knowclust.backends.search.schedule import Iteration
from knowclust.support.arrays import Floats
from knowclust.support.jit import inline

HARD_STEP = 0.1  # The least violation of a broken hard rule, so that a hair's breadth still counts.
HEAVIEST = 1e150


class Weights(NamedTuple):
    price: Floats  # What a unit of violation truly costs: infinite for a hard constraint.
    current: Floats  # What the search charges for it.

    @classmethod
    def of(cls, weight: Floats, penalty: float) -> "Weights":
        price = np.multiply(weight, penalty, out=np.array(weight, np.float64), where=np.isfinite(weight))
        return cls(price, np.zeros(len(price)))


class Totals(NamedTuple):
    """What an update of the penalties found."""

    violation: float  # Of the hard rules, by the measures that the search steers by.
    soft_cost: float  # Complete only after an iteration that `measures`.
    unsettled: int  # Violated soft constraints that are not yet charged in full.


@inline
def counted(totals: Totals, weights: Weights, index: int, violation: float) -> Totals:
    price = weights.price[index]
    if price == math.inf:
        return Totals(totals.violation + violation, totals.soft_cost, totals.unsettled)
    unsettled = int(violation > 0 and weights.current[index] < price)
    return Totals(totals.violation, totals.soft_cost + price * violation, totals.unsettled + unsettled)


@inline
def raise_pair_weight(weights: Weights, index: int, step: Iteration, scale: float) -> bool:
    """Of a violated constraint. Returns whether it was short of its price."""
    weight, price = weights.current[index], weights.price[index]
    rise = scale * step.increment + min(weight * step.pair_growth, step.most_growth)
    weights.current[index] = min(weight + rise, price, HEAVIEST)
    return weight < price


@inline
def leak_pair_weights(weights: Weights, step: Iteration) -> None:
    hard_floor, soft_floor, kept = step.hard_floor, step.soft_floor, 1 - step.leak
    for index in range(len(weights.price) if kept < 1 else 0):
        weight, price = weights.current[index], weights.price[index]
        floor = hard_floor if price == math.inf else min(price, soft_floor)
        weights.current[index] = price if weight == price else floor + max(weight - floor, 0.0) * kept


@inline
def adapt_cluster_weight(weights: Weights, index: int, violation: float, step: Iteration) -> bool:
    """Returns whether it is a hard constraint that is violated."""
    if weights.price[index] < math.inf:
        return False
    weight = weights.current[index]
    grown = min(weight + min(weight * step.growth, step.most_growth), HEAVIEST)
    weights.current[index] = grown if violation > 0 else weight * step.decay
    return violation > 0
