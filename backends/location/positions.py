"""Points for the rows and sites, by which searches tell what is near what. No cost is ever taken from them.

Distances that have no coordinates get theirs by pivot multidimensional scaling (Brandes and Pich).
"""

from typing import NamedTuple

import numpy as np

from knowclust.compiler.model.site_metric import ALL, Coordinates, SiteMetric
from knowclust.compiler.model.sites import SiteCost, Sites
from knowclust.support.arrays import Floats, Ints

_PIVOTS, _AXES = 48, 6


class Positions(NamedTuple):
    rows: np.ndarray
    sites: np.ndarray


def positions_of(cost: SiteCost) -> Positions:
    sites = cost.sites
    metric = sites.shaped if cost.squared and sites.shaped else sites.metric
    if isinstance(metric, Coordinates):
        return Positions(metric.points, metric.positions)
    pivots = np.sort(np.random.default_rng(0).permutation(len(sites))[:_PIVOTS])
    lengths = metric.take(ALL, pivots).table()
    lengths = np.minimum(lengths, 1.5 * lengths.max(initial=0.0, where=np.isfinite(lengths)) or 1.0)
    squares = np.square(lengths / (lengths.max() or 1.0))
    squares -= squares.mean(axis=0)
    squares -= squares.mean(axis=1, keepdims=True)
    values, axes = (part[..., ::-1][..., :_AXES] for part in np.linalg.eigh(squares.T @ squares))
    # Rounded, because the last digits of a matrix product depend on the number of threads.
    rows = np.round(squares @ axes / np.maximum(values, 1e-6 * values[0] or 1.0) ** 0.25, 6)
    at = rows[anchors(sites)]
    apart = Coordinates(rows, at[pivots]).table().mean()
    scale = float(f"{lengths.mean() / apart:.4g}") if apart else 1.0
    return Positions(rows * scale, at * scale)


def anchors(sites: Sites) -> Ints:
    """For each site, its own row, or else the nearest."""
    metric: SiteMetric = sites.metric
    if sites.rows is not None and sites.rows.min() >= 0:
        return sites.rows
    if isinstance(metric, Coordinates):
        return Coordinates(metric.positions, metric.points, metric.norm).nearest()[0]
    found, least = np.zeros(len(sites), np.int64), np.full(len(sites), np.inf)
    for rows, part, table in metric.chunks():
        lengths: Floats = table.min(axis=0)
        found[part] = np.where(lengths < least[part], table.argmin(axis=0) + rows.start, found[part])
        least[part] = np.minimum(lengths, least[part])
    return found


def positive(weights: Floats) -> Floats:
    """A row of weight 0 gets next to none, so that it takes the nearest centre allowed."""
    return (
        np.maximum(weights, 1e-9 * weights.min(initial=np.inf, where=weights > 0))
        if weights.any()
        else weights + 1e-9
    )
