"""The verifier's own sums and counts over the pairs of rows that share a cluster."""

import math
from collections.abc import Iterator

import numpy as np

from knowclust.compiler.bound.objective import Scores
from knowclust.compiler.model.metric import Metric
from knowclust.compiler.model.table_metric import TableMetric
from knowclust.compiler.verify.measurements import Measurements
from knowclust.support.arrays import Bools, Floats


def score(scores: Scores, measured: Measurements) -> float:
    own = measured.labels[scores.a]
    return float(scores.values[(own == measured.labels[scores.b]) & (own >= 0)].sum())


def diversity(metric: Metric, measured: Measurements) -> float:
    return math.fsum(float(lengths.sum()) for lengths in distances_inside(metric, measured))


def dispersion(metric: Metric, measured: Measurements) -> float:
    return float(measured.to_own_cluster(metric, math.inf)[measured.placed].min(initial=math.inf))


def distances_inside(metric: Metric, measured: Measurements, among: Bools | None = None) -> Iterator[Floats]:
    """Of each pair of these rows that shares a cluster, once, a chunk at a time."""
    from scipy.spatial.distance import cdist, pdist

    for cluster in np.flatnonzero(measured.sizes > 1).tolist():
        rows = measured.rows[cluster]
        rows = rows if among is None else rows[among[rows]]
        if isinstance(metric, TableMetric):
            yield from (metric.cells[row, rows[:place]] for place, row in enumerate(rows))
            continue
        points = metric.coordinates[rows]
        step = max(1, measured.tuning.chunk_cells // max(1, len(points)))
        for first in range(0, len(points), step):
            yield metric.from_lines(pdist(points[first : first + step]))
            yield metric.from_lines(cdist(points[first : first + step], points[:first]).ravel())
