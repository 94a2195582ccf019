"""The default penalty: the cost of one unit of soft violation.

Least squares is the likeliest fit of Gaussian clusters, in which evidence with log-odds L is worth 2 L times
the variance along a direction. A soft rule of weight 1 is taken to be right four or five times to one against
(L = 1.5). The variance is that of a typical principal axis, which unlike the total does not grow with columns
of faint noise, and unlike the mean over columns does not shrink with them.

A row too many or too few in a soft size or count costs the same: enough to move a row that lies between two
clusters, and not one that lies deep inside a distant one.
"""

import math
from typing import Any

import numpy as np

from knowclust.compiler.model.metric import Metric
from knowclust.compiler.model.site_metric import ALL, Coordinates, SiteMetric
from knowclust.compiler.model.sites import Sites
from knowclust.support.arrays import Floats

_LOG_ODDS = 1.5
# In a learned space, moving a row out of a class that it is sure to be in costs 2. A broken label is up to four
# violations, so it gives way only to near certainty.
_IN_A_LEARNED_SPACE = 0.4
_SAMPLE_ROWS = 20_000
_WIDE = 256  # With more columns than this, products are taken between rows instead, on a smaller sample.
_WIDE_SAMPLE_ROWS = 500


def default_penalty(
    goal: str,
    metric: Metric | None,
    weights: Floats | None,
    sites: Sites | None = None,
    is_learned: bool = False,
) -> float:
    """In the units of the last goal, as `Goal.scale` names them, so that rescaling the data leaves the answer as it was."""
    if goal not in ("sse", "diameter", "separation", "distance", "radius", "diversity", "dispersion"):
        return 1.0
    if sites is not None and not isinstance(sites.metric, Coordinates):
        return _by_given_distances(goal, sites.metric, weights)
    if sites is not None and isinstance(own := sites.metric, Coordinates) and goal in ("distance", "radius"):
        metric = Metric(own.points, "euclidean" if own.norm == "manhattan" else own.norm)
    if metric is None:
        return 1.0
    if is_learned:
        return _IN_A_LEARNED_SPACE * (1.0 if weights is None else float(weights.mean()))
    total, along_an_axis = _variances(metric.points)
    if goal != "sse":
        penalty = metric.from_line(math.sqrt(total))
    else:
        penalty = 2 * _LOG_ODDS * along_an_axis * (1.0 if weights is None else float(weights.mean()))
    return penalty if 0 < penalty < math.inf else 1.0


def _by_given_distances(goal: str, metric: SiteMetric, weights: Floats | None) -> float:
    """As for points in a plane, whose total variance is half their mean squared distance."""
    rows, sites = (
        np.linspace(0, count - 1, min(count, most)).astype(np.int64)
        for count, most in zip(metric.shape, (2000, 20), strict=True)
    )
    lengths = metric.take(ALL, sites).take(rows).table()
    total = float(np.square(lengths[np.isfinite(lengths)]).sum()) / max(
        1, 2 * int(np.isfinite(lengths).sum())
    )
    penalty = (
        _LOG_ODDS * total * (1.0 if weights is None else float(weights.mean()))
        if goal == "sse"
        else math.sqrt(total)
    )
    return penalty if 0 < penalty < math.inf else 1.0


def _variances(points: Any) -> tuple[float, float]:
    """The total variance, and the mean variance of the principal axes when each counts by its variance."""
    n, d = points.shape
    most = _WIDE_SAMPLE_ROWS if d > _WIDE else _SAMPLE_ROWS
    sample = points if n <= most else points[np.sort(np.random.default_rng(0).choice(n, most, replace=False))]
    sample = sample.astype(np.float64)
    if not isinstance(sample, np.ndarray):
        sample = sample[:, np.unique(sample.indices)]
        sample = sample.toarray() if d <= _WIDE else sample
    if not math.prod(sample.shape):
        return 0.0, 0.0
    if isinstance(sample, np.ndarray):
        sample -= sample[0].copy()  # So that a constant column becomes exactly 0.
        sample -= sample.mean(axis=0)
    size = float(abs(sample).max())
    if not size > 0:
        return 0.0, 0.0
    products, lengths = _products(sample / size)
    count, total = len(lengths), float(lengths.mean())
    if not total > 0:
        return 0.0, 0.0
    # Over pairs of different rows, the mean squared dot product estimates the sum of the squared variances.
    squared = (np.square(products).sum() - np.square(lengths).sum()) / (count * (count - 1))
    # Rounded, because the last digits of a matrix product depend on the number of threads.
    share = float(f"{max(squared / total**2, 1 / min(count, d) ** 2):.6g}")
    variance = float(f"{total:.9g}") * size * size
    return variance, min(share, 1.0) * variance


def _products(sample: Any) -> tuple[Floats, Floats]:
    """The dot products of the centred rows or columns, whose squares add up alike; and the rows' own."""
    if isinstance(sample, np.ndarray):
        products = sample @ sample.T if sample.shape[1] > _WIDE else sample.T @ sample
        return products, np.square(sample).sum(axis=1)
    products = (sample @ sample.T).toarray()
    means = products.mean(axis=0)
    products += means.mean() - means - means[:, None]
    return products, products.diagonal()
