"""Which sites reach which rows. Nothing here loads a kernel."""

import math

import numpy as np

from knowclust.compiler.model.site_metric import ALL, SiteMetric
from knowclust.support.arrays import Floats, Ints


def nearest_in_reach(metric: SiteMetric, reach: Floats) -> tuple[Ints, Floats]:
    """As `metric.nearest`, among the sites that reach each row. The distance is infinite if none does."""
    if (reach == reach[0]).all():
        nearest, lengths = metric.nearest()
        return nearest, np.where(lengths <= reach[0], lengths, np.inf)
    nearest, lengths = np.zeros(metric.shape[0], np.int64), np.full(metric.shape[0], np.inf)
    for rows, sites, table in metric.chunks():
        table = np.where(table <= reach[sites], table, np.inf)
        best, least = table.argmin(axis=1), table.min(axis=1)
        nearest[rows] = np.where(least < lengths[rows], best + sites.start, nearest[rows])
        lengths[rows] = np.minimum(least, lengths[rows])
    return nearest, lengths


def far_apart(metric: SiteMetric, count: int) -> tuple[Ints, Ints]:
    """Rows by the farthest-first traversal (Gonzalez), and for each the nearest site that the others have not taken."""
    sites: list[int] = []
    rows, gaps = [0], np.full(metric.shape[0], math.inf)
    while len(sites) < count:
        lengths = np.minimum(metric.take(np.array(rows[-1:])).table()[0], np.finfo(np.float64).max)
        lengths[sites] = math.inf
        sites.append(int(lengths.argmin()))
        gaps = np.minimum(gaps, metric.take(ALL, np.array(sites[-1:])).table()[:, 0])
        gaps[rows[-1]] = -1.0
        rows.append(int(gaps.argmax()))
    return np.array(rows), np.array(sites)
