"""LOFIWKM and ILOFIWKM: k-means in which a row weighs less the higher its local outlier factor is.

LOFIWKM measures the factor once, over all rows. ILOFIWKM measures it again inside each cluster, on every pass.
"""

from dataclasses import replace

import numpy as np

from knowclust.backends.answer import Answer
from knowclust.backends.classical import fallback, memory
from knowclust.backends.classical.call import Call
from knowclust.backends.classical.initial_centres import random_items
from knowclust.backends.classical.lloyd import Lloyd, Run
from knowclust.backends.memetic.items import Items
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.objectives import SumOfSquares
from knowclust.support.arrays import Floats, Ints, Sets
from knowclust.support.geometry.neighbours import local_outlier_factor
from knowclust.support.interrupt import Stopped

_EXPLODED = 1e6  # Only a row beside a heap of duplicates scores this much.


def inlier_weights(call: Call, rows: Ints) -> Floats:
    """Among these rows: from 0 for the worst outlier to 1 for the densest, times the program's own weights."""
    points, own, budget = call.metric.points[rows], call.model.weights, call.budget
    settings = call.options["neighbours"], budget.expired, budget.threads
    scores = local_outlier_factor(points, *settings)
    if scores.max() > _EXPLODED:  # Such scores would flatten every other weight.
        dense = points.toarray() if call.metric.is_sparse else points
        _, firsts, which = np.unique(dense, axis=0, return_index=True, return_inverse=True)
        scores = local_outlier_factor(points[firsts], *settings)[which.ravel()]
    extent = np.ptp(scores)
    weights = (scores.max() - scores) / extent if extent > 1e-9 else np.ones(len(rows))
    if own is None:
        return weights
    return weights * own[rows] if (weights * own[rows]).any() else own[rows]


class OutlierWeights:
    """The rows' weights for a clustering. Once time is up it gives the last ones, so that a pass can end."""

    def __init__(self, call: Call) -> None:
        self.call, self.is_iterative = call, call.name == "ilofiwkm"
        self.overall = self.latest = inlier_weights(call, np.arange(call.model.n))
        self._clusters = Sets()

    def weights(self, labels: Ints) -> Floats:
        if self.is_iterative:
            clusters, weights = Sets.grouping(labels, self.call.model.k), self.latest.copy()
            try:
                for c in range(len(clusters)):
                    if not (len(self._clusters) and np.array_equal(clusters[c], self._clusters[c])):
                        weights[clusters[c]] = inlier_weights(self.call, clusters[c])
            except Stopped:
                return self.latest
            self._clusters, self.latest = clusters, weights
        return self.latest

    def model(self, weights: Floats) -> Model:
        return self.call.model.optimising(SumOfSquares(self.call.metric, weights))


class Lofiwkm(Lloyd):
    def __init__(self, call: Call, outliers: OutlierWeights) -> None:
        super().__init__(replace(call, model=outliers.model(outliers.overall)))
        self._outliers, self._overall = outliers, self.items
        # Random starts are often poor, and cost little beside measuring the outliers once.
        self.fewest_starts = 1 if outliers.is_iterative else call.tuning.most_starts

    def first_centres(self, start: int) -> Floats:
        return random_items(self.items, self.k, self.rng)

    def update(self, labels: Ints) -> Floats:
        if self._outliers.is_iterative:
            weights = self._outliers.weights(self.items.row_labels(labels))
            self.use(Items.of(self._outliers.model(weights), self.pool))
        return super().update(labels)

    def evaluate(self, labels: Ints, centres: Floats) -> Run:
        """Starts are compared under the overall weights, which are the same for all of them."""
        self.use(self._overall)
        run = super().evaluate(labels, super().update(labels))
        return replace(run, details={"weights": self._outliers.latest})


def solve(call: Call) -> Answer:
    call.need_neighbours()
    call.need_dense_rows()
    count = min(call.options["neighbours"], call.model.n)
    purpose = f"{count:,} neighbours of each row"
    memory.require(48.0 * call.model.n * count, call.name, purpose, "lower `neighbours`")
    call.budget.progress("measuring outliers", None)
    outliers = OutlierWeights(call)
    if not fallback.has_only_listed_links(call.model):
        return _by_local_search(call, outliers)
    return Lofiwkm(call, outliers).answer()


def _by_local_search(call: Call, outliers: OutlierWeights) -> Answer:
    """Under rules other than listed links, the local search assigns the weighted rows."""
    first = fallback.within_rules(call, outliers.model(outliers.overall), call.budget)
    if (labels := first.labels) is None:
        return first
    seen: set[int] = set()
    for _ in range(call.options["max_iter"] if outliers.is_iterative else 0):
        if hash(labels.tobytes()) in seen or call.budget.expired():
            break
        seen.add(hash(labels.tobytes()))
        model = outliers.model(outliers.weights(labels))
        labels = fallback.improved(model, call.budget, labels, call.tuning.effort_of_a_pass)
    return call.found(labels, weights=outliers.weights(labels))
