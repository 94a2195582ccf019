"""The mean silhouette coefficient (Rousseeuw), on a sample of the rows."""

from typing import Any

import numpy as np

from knowclust.backends.location.positions import positions_of
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.objectives import minimised
from knowclust.compiler.model.sites import SiteCost
from knowclust.support.arrays import Ints, Sets

SAMPLE_ROWS = 2000


class Silhouette:
    """Scores clusterings of the same points on the same sample, which is all the rows where they are few."""

    def __init__(self, points: Any, seed: int = 0) -> None:
        n = points.shape[0]
        self.rows = np.sort(np.random.default_rng(seed).choice(n, min(n, SAMPLE_ROWS), replace=False))
        sample = points[self.rows].astype(np.float64)
        if isinstance(sample, np.ndarray):
            # A wild value would drag the mean, and take the others' digits.
            sample -= np.median(sample, axis=0)
            products = sample @ sample.T
        else:
            products = (sample @ sample.T).toarray()
        squares = products.diagonal()
        self.distances = np.sqrt(np.maximum(squares[:, None] + squares - 2 * products, 0))

    @classmethod
    def of(cls, model: Model, seed: int) -> "Silhouette":
        """By the objective's own distances between rows, or else by points that keep those about right."""
        if model.sites is None:
            assert model.metric is not None
            return cls(model.metric.points, seed)
        ((_, cost),) = minimised(model.objectives[-1]).parts_of(SiteCost)
        silhouette, sites = cls(positions_of(cost).rows, seed), model.sites
        if sites.has_every_row and sites.rows is not None:
            metric, rows = sites.shaped if cost.squared and sites.shaped else sites.metric, silhouette.rows
            lengths = metric.take(rows, np.argsort(sites.rows)[rows]).table()
            lengths = np.minimum(lengths, 2 * lengths.max(where=np.isfinite(lengths), initial=0.0) or 1.0)
            silhouette.distances = np.maximum(lengths, lengths.T)
        return silhouette

    def score(self, labels: Ints) -> float:
        """From -1 to 1. A row alone in its cluster scores 0, and so does a single cluster. Rows that are left out do not count."""
        is_placed = labels[self.rows] >= 0
        placed = labels[self.rows[is_placed]]
        distances = self.distances if is_placed.all() else self.distances[np.ix_(is_placed, is_placed)]
        sampled, own = np.unique(placed, return_inverse=True)
        clusters, everyone = Sets.grouping(own, len(sampled)), np.arange(len(own))
        if len(clusters) < 2:
            return 0.0
        totals = np.add.reduceat(distances[clusters.members], clusters.starts[:-1]).T
        others = clusters.sizes[own] - 1
        inside = totals[everyone, own] / np.maximum(others, 1)
        totals[everyone, own] = np.inf
        outside = (totals / clusters.sizes).min(axis=1)
        scale = np.maximum(inside, outside)
        scores = np.where(others > 0, outside - inside, 0) / np.where(scale > 0, scale, 1)
        # A row that is alone only in the sample says nothing, and as a 0 it would count against a large k.
        telling = (others > 0) | (np.bincount(labels + 1)[placed + 1] == 1)
        return float(scores[telling].sum() / max(1, telling.sum()))
