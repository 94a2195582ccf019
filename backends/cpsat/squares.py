"""The sum of squares in integers, by Huygens's formula.

A cluster's is the sum over its pairs of both weights times the squared distance, divided by its weight. Numerators
are rounded down and denominators up, so the formula never overstates it.
"""

import numpy as np

from knowclust.backends.cpsat.search import NO_COSTS, Costs, CpSatSearch
from knowclust.backends.mssc.means import ComponentMeans
from knowclust.compiler.boolean.formula import TRUE, UNTRACED
from knowclust.compiler.boolean.scaling import integer_weights

MAX_COMPONENTS = 64
_COST_STEPS = 2**33
_WEIGHT_STEPS = 2**15


def sum_of_squares(search: CpSatSearch, means: ComponentMeans, ceiling: float) -> Costs:
    """Each cluster's cost. Clusters that cost over `ceiling` alone may be ruled out."""
    squares, shares = means.pair_costs()
    if not squares.any() or ceiling <= 0:
        return NO_COSTS
    price = min(ceiling, float(squares.sum()) / 2 / float(shares.sum())) / _COST_STEPS
    weights, scale, _ = integer_weights(shares)
    if weights.sum() > _WEIGHT_STEPS or not np.allclose(weights, shares * scale, rtol=1e-12, atol=0):
        scale = _WEIGHT_STEPS / float(shares.sum())
        weights = np.ceil(shares * scale).astype(np.int64)
    formula, member, total = search.formula, search.encoding.member, int(weights.sum())
    numerators = np.minimum(squares * scale / price, 2.0 * _COST_STEPS * total).astype(np.int64)
    (a, b), k = np.nonzero(np.triu(numerators, 1)), member.shape[1]
    both = formula.new(len(a), k)
    formula.add(UNTRACED, -member[a], -member[b], both)
    mass, cost, product = (
        formula.integers(np.full(k, top)) for top in (total, _COST_STEPS, total * _COST_STEPS)
    )
    formula.linear(TRUE, np.vstack([member, mass]), np.r_[weights, -1], 0, 0)
    for cluster in range(k):
        formula.multiply(int(product[cluster]), int(mass[cluster]), int(cost[cluster]))
    formula.at_most(UNTRACED, TRUE, np.vstack([both, product, mass]), np.r_[numerators[a, b], -1, -1], 0)
    return Costs(cost, np.full(k, price))
