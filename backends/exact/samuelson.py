"""Refutes an upper bound on `std` by Samuelson's inequality: none of m cells is over sqrt(m - 1) deviations from their mean.

One outlier is the usual reason that `Alike` cannot hold, and no solver finds that out on more than a few rows.
"""

import math

import numpy as np

from knowclust.backends.answer import Answer
from knowclust.backends.argument import ONE_ROW
from knowclust.backends.exact.proofs import count_origins, refuted
from knowclust.backends.exact.sum_bounds import ROUNDING, SumBounds
from knowclust.compiler.model.term import counted
from knowclust.compiler.terms.deviation import Deviation
from knowclust.compiler.terms.linear import SIZE
from knowclust.support.arrays import Floats


def refute_by_outlier(sums: SumBounds) -> Answer | None:
    model = sums.model
    bounds = model[Deviation].for_each_cluster
    if not len(capped := np.flatnonzero((bounds.bounds.high >= 0) & np.isfinite(bounds.bounds.high))):
        return None
    on_size = sums.is_for_each & sums.linear.is_size
    least = math.ceil(sums.low[on_size].max(initial=1))
    most = math.floor(sums.high[on_size].min(initial=model.n - (int(model.counts[0]) - 1) * least))
    for entry in capped.tolist() if 1 <= least <= most else ():
        moments, high = bounds.moments[entry], float(bounds.bounds.high[entry])
        for sign in (1, -1) if (moments.count == 1).all() else ():
            cells = sign * moments.mean
            of_largest = float(np.partition(cells, -least)[-least:].mean())
            mean, cited = min([(of_largest, []), *_means(sums, cells)])
            gap = cells.max() - mean - ROUNDING * np.abs(cells).max()
            if gap > high * math.sqrt(most - 1) * (1 + ROUNDING):
                words = (
                    f"{ONE_ROW} is {gap:,.4g} or more from its cluster's mean, which is too far "
                    f"for a standard deviation of {high:,.4g} among at most {counted(most, 'row')}"
                )
                origins = [bounds.origin[entry], *cited, *sums.origin[on_size], *count_origins(model)]
                return refuted("counting", origins, np.array([cells.argmax()]), words)
    return None


def _means(sums: SumBounds, cells: Floats) -> list[tuple[float, list[int]]]:
    """The upper bounds on every cluster's mean of these cells, each with its origin."""
    factors, coefficients, found = sums.linear.factors, sums.linear.coefficients, []
    for entry in np.flatnonzero(sums.is_for_each & (factors.sizes == 2)).tolist():
        (first, summed), (of_size, of_sum) = factors[entry], factors.values_of(entry)
        if first != SIZE or coefficients.sizes[summed] != np.count_nonzero(cells):
            continue
        for sign in (1, -1):
            if np.array_equal(sign * coefficients.values_of(summed), cells[coefficients[summed]]):
                # The cells' sum is at most `spare` and so much for each row.
                factor = sign * of_sum
                spare = (sums.high[entry] if factor > 0 else sums.low[entry]) / factor
                found.append((float(max(spare, 0.0) - of_size / factor), [int(sums.origin[entry])]))
    return found
