"""Rules that ask every cluster to resemble the whole table, met by k-plus anticlustering (Papenberg).

Each sum that a rule bounds is a column, and so is the squared deviation of each column whose spread is bounded. Their
between-group sum of squares is a smooth stand-in for the rules, and a swap's change in it takes a few nanoseconds to price.
"""

from dataclasses import replace

import numpy as np

from knowclust.backends.search.annealing.tuning import AnnealingTuning
from knowclust.compiler.model.metric import Metric
from knowclust.compiler.model.model import CountRule, Model
from knowclust.compiler.model.objectives import SumOfSquares, WeightedSum
from knowclust.compiler.model.pair_costs import BetweenSquares
from knowclust.compiler.terms.deviation import Deviation
from knowclust.compiler.terms.linear import Linear
from knowclust.compiler.terms.links import MustLinks
from knowclust.compiler.terms.objective_bounds import ObjectiveBounds
from knowclust.support.arrays import Floats, Ints, Sets
from knowclust.support.budget import Budget

_ROUNDING = 1e-6


def alike_labels(model: Model, budget: Budget) -> Ints | None:
    """A different draw for each seed, which may break rules. None unless all the rules are of this kind, on several columns."""
    tuning, n, k = budget.tuned(AnnealingTuning), model.n, model.k
    if model.metric is not None or model.is_numbered or not model.only(MustLinks, Linear, Deviation):
        return None
    if (len(model[Linear]) + 2 * len(model[Deviation])) * n > tuning.table_cells:
        return None
    if (columns := _columns(model, tuning)) is None:
        return None
    from knowclust.backends.search.annealing.solve import anneal  # It loads Numba.

    between = WeightedSum(((1.0, BetweenSquares(SumOfSquares(Metric(columns)))),))
    sizes = Linear.counting(n, Sets.one(np.arange(n)), n // k, -(-n // k))
    stand_in = Model(
        n, (model[MustLinks], sizes, ObjectiveBounds.of(between, 0.0, weight=1.0)), (CountRule(k, k),)
    )
    start = np.random.default_rng([budget.seed, 2]).permutation(model.components.count) % k
    return anneal(
        stand_in, replace(budget, effort=budget.effort * tuning.alike_effort), start[model.components.of_row]
    )


def _columns(model: Model, tuning: AnnealingTuning) -> Floats | None:
    """Rows by columns; None if an average cluster would break a rule, or few columns hold more than a count."""
    sums, spreads, k = model[Linear], model[Deviation], model.k
    values = sums.row_values().dense(model.n)
    average, slack = values.sum(axis=1) / k, _ROUNDING * np.abs(values).sum(axis=1) / k
    if ((average < sums.bounds.low - slack) | (average > sums.bounds.high + slack)).any():
        return None
    lines = list(zip(values, sums.is_count, strict=True))
    measures = [_standard(line) for line, is_count in lines if not is_count and np.ptp(line)]
    counts = [
        tuning.count_weight * (line - line.mean()) for line, is_count in lines if is_count and np.ptp(line)
    ]
    for moments, low, high in zip(spreads.moments, spreads.bounds.low, spreads.bounds.high, strict=True):
        if not low * (1 - _ROUNDING) <= moments.overall_deviation <= high * (1 + _ROUNDING):
            return None
        if moments.overall_deviation:
            # Half the change in a variance of 1 is that in its root.
            measures += [line := _standard(moments.mean), (line * line - 1) / 2]
    measures, counts = _different(measures), _different(counts)
    return np.column_stack(measures + counts) if len(measures) > 1 else None


def _standard(line: Floats) -> Floats:
    return (line - line.mean()) / line.std()


def _different(lines: list[Floats]) -> list[Floats]:
    """One of each that are equal but for their signs."""
    probe = np.sin(np.arange(1.0, len(lines[0]) + 1) ** 2) if lines else np.zeros(0)
    return list({round(abs(float((line * probe).sum())), 5): line for line in lines}.values())
