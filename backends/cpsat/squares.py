"""The sum of squares in whole numbers.

A cluster's is the sum over its pairs of both weights times the squared distance, divided by its weight. Numerators
are rounded down and denominators up, so the model never overstates it.
"""

import itertools

import numpy as np

from knowclust.backends.cpsat.assignment import Assignment
from knowclust.backends.cpsat.linear import add_at_most, weighted_sum
from knowclust.backends.cpsat.model import Costs
from knowclust.backends.optima.means import BlockMeans
from knowclust.compiler.whole import whole_weights

MAX_BLOCKS = 64
_COST_STEPS = 2**33
_WEIGHT_STEPS = 2**15


def sum_of_squares(cells: Assignment, means: BlockMeans, ceiling: float) -> Costs:
    """Each cluster's cost, as a price and a variable. Clusters that cost over `ceiling` alone may be ruled out."""
    squares, shares = means.pair_costs()
    if not squares.any() or ceiling <= 0:
        return []
    price = min(ceiling, float(squares.sum()) / 2 / float(shares.sum())) / _COST_STEPS
    weights, scale, _ = whole_weights(shares)
    if weights.sum() > _WEIGHT_STEPS or not np.allclose(weights, shares * scale, rtol=1e-12, atol=0):
        scale = _WEIGHT_STEPS / float(shares.sum())
        weights = np.ceil(shares * scale).astype(np.int64)
    total, model = int(weights.sum()), cells.model
    whole = np.minimum(squares * scale / price, 2.0 * _COST_STEPS * total).astype(np.int64)
    costs = []
    for cluster in range(cells.k):
        blocks = [block for block, choices in enumerate(cells.holds) if cluster in choices]
        pairs = [pair for pair in itertools.combinations(blocks, 2) if whole[pair]]
        both = [cells.flag() for _ in pairs]
        for (a, b), flag in zip(pairs, both, strict=True):
            cells.clause(~cells.at(a, cluster), ~cells.at(b, cluster), flag)
        mass, cost = model.new_int_var(0, total, ""), model.new_int_var(0, _COST_STEPS, "")
        product = model.new_int_var(0, total * _COST_STEPS, "")
        model.add(mass == weighted_sum(cells.terms(cluster, blocks, weights[blocks].tolist())))
        model.add_multiplication_equality(product, [mass, cost])
        numerator = [(int(whole[pair]), flag) for pair, flag in zip(pairs, both, strict=True)]
        add_at_most(model, [*numerator, (-1, product), (-1, mass)], 0)
        costs.append((price, cost))
    return costs
