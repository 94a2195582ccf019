"""How each criterion, a quantity of the whole clustering, is measured."""

from collections.abc import Callable
from typing import Any

import numpy as np

from knowclust.compiler.bound import Criterion, LinearExpression
from knowclust.compiler.bound.objective import Moves
from knowclust.compiler.verify import pair_sums
from knowclust.compiler.verify.leaves import look_up
from knowclust.compiler.verify.measurements import Measurements
from knowclust.support.arrays import Floats


def by_cluster(quantity: LinearExpression, measured: Measurements) -> Floats:
    """Of an expression with one iteration."""
    clusters = np.arange(measured.k)
    values = np.full(measured.k, quantity.constant.at(None)[0])
    for factor, aggregate in quantity.terms:
        values += factor.at(None)[0] * measured.value(aggregate, np.zeros(1, np.int64), clusters)
    return values


def _moved(moves: Moves, measured: Measurements) -> float:
    before, count, was = moves.previous.of_row, len(moves.previous.names), measured.was
    cells = (before >= 0) * (1.0 if moves.cells is None else moves.cells)
    if measured.source_rows is not None:
        was = measured.source_rows
    elif was is None and (moves.previous.is_pinned or measured.k >= count):
        was = np.arange(measured.k)
    elif was is None:
        from scipy.optimize import linear_sum_assignment

        shared = np.zeros((measured.k, count))
        np.add.at(shared, (measured.labels, before), cells * (measured.labels >= 0))
        was = linear_sum_assignment(shared, maximize=True)[1]
    assert len(set(was[was >= 0].tolist())) == (was >= 0).sum(), "two clusters have one name"
    return float(cells[np.r_[was, -1][measured.labels] != before].sum())


def _unassigned(cells: Floats | None, measured: Measurements) -> float:
    is_left_out = measured.labels < 0
    return float(is_left_out.sum() if cells is None else cells[is_left_out].sum())


def _cut(data: tuple[Any, Floats], measured: Measurements) -> float:
    (graph, amounts), labels = data, measured.labels
    return float(amounts[(labels[graph.a] != labels[graph.b]) | (labels[graph.a] < 0)].sum())


MEASURES: dict[str, Callable[[Any, Measurements], float]] = {
    "clusters": lambda data, measured: measured.k,
    "moved": _moved,
    "cut": _cut,
    "radius": lambda data, measured: measured.to_centres(data.metric).max(),
    "diameter": lambda data, measured: measured.diameters(data).max(),
    "separation": lambda data, measured: measured.separation(data),
    "score": pair_sums.score,
    "diversity": pair_sums.diversity,
    "dispersion": pair_sums.dispersion,
    "unassigned": _unassigned,
    "total": lambda data, measured: data[measured.source_rows].sum(),
    "largest": lambda data, measured: by_cluster(data, measured).max(),
    "smallest": lambda data, measured: by_cluster(data, measured).min(),
    "range": lambda data, measured: np.ptp(by_cluster(data, measured)),
}


def measure(criterion: Criterion, measured: Measurements) -> float:
    """Of a criterion with one iteration."""
    return float(look_up(MEASURES, criterion.name)(criterion.data, measured))
