"""LOFIWKM and ILOFIWKM: k-means in which a row weighs less the higher its local outlier factor is.

LOFIWKM measures the factor once, over all rows. ILOFIWKM measures it again inside each cluster, on every pass.
"""

from dataclasses import replace

import numpy as np

from knowclust.backends.answer import Answer
from knowclust.backends.classical import memory
from knowclust.backends.classical.call import Call
from knowclust.backends.classical.lloyd import MOST_STARTS, Lloyd, Run
from knowclust.backends.classical.rules import beyond
from knowclust.backends.classical.starts import random_items
from knowclust.backends.memetic.items import Items
from knowclust.compiler.normal import NormalForm
from knowclust.support.arrays import Floats, Ints, Sets
from knowclust.support.geometry.neighbours import local_outlier_factor
from knowclust.support.geometry.queries import Stopped
from knowclust.support.threads import Pool

_EFFORT_OF_A_PASS = 0.05
_EXPLODED = 1e6  # Only a row beside a heap of duplicates scores this much.


def inlier_weights(call: Call, rows: Ints) -> Floats:
    """Among these rows: from 0 for the worst outlier to 1 for the densest, times the program's own weights."""

    def factor(points: np.ndarray) -> Floats:
        return local_outlier_factor(
            points, call.options["neighbours"], call.budget.expired, call.budget.threads
        )

    points, own = call.space.points[rows], call.form.objective.weights
    scores = factor(points)
    if scores.max() > _EXPLODED:  # Such scores would flatten every other weight.
        dense = points.toarray() if call.space.is_sparse else points
        _, firsts, which = np.unique(dense, axis=0, return_index=True, return_inverse=True)
        scores = factor(points[firsts])[which.ravel()]
    extent = np.ptp(scores)
    weights = (scores.max() - scores) / extent if extent > 1e-9 else np.ones(len(rows))
    if own is None:
        return weights
    return weights * own[rows] if (weights * own[rows]).any() else own[rows]


class Weigher:
    """The rows' weights for a clustering. Once time is up it gives the last ones, so that a pass can end."""

    def __init__(self, call: Call) -> None:
        self.call, self.is_iterative = call, call.name == "ilofiwkm"
        self.overall = self.latest = inlier_weights(call, np.arange(call.form.n))
        self._clusters = Sets()

    def weights(self, labels: Ints) -> Floats:
        if self.is_iterative:
            clusters, weights = Sets.grouping(labels, self.call.form.k), self.latest.copy()
            try:
                for c in range(len(clusters)):
                    if not (len(self._clusters) and np.array_equal(clusters[c], self._clusters[c])):
                        weights[clusters[c]] = inlier_weights(self.call, clusters[c])
            except Stopped:
                return self.latest
            self._clusters, self.latest = clusters, weights
        return self.latest

    def form(self, weights: Floats) -> NormalForm:
        return replace(self.call.form, objective=replace(self.call.form.objective, weights=weights))


class Weighted(Lloyd):
    def __init__(self, call: Call, pool: Pool, weigher: Weigher) -> None:
        super().__init__(replace(call, form=weigher.form(weigher.overall)), pool)
        self._weigher, self._overall = weigher, self.items
        # Random starts are often poor, and cost little beside measuring the outliers once.
        self.fewest_starts = 1 if weigher.is_iterative else MOST_STARTS

    def first_centres(self, start: int) -> Floats:
        return random_items(self.items, self.k, self.rng)

    def update(self, labels: Ints) -> Floats:
        if self._weigher.is_iterative:
            weights = self._weigher.weights(self.items.row_labels(labels))
            self.use(Items.of(self._weigher.form(weights).model, self.pool))
        return super().update(labels)

    def judge(self, labels: Ints, centres: Floats) -> Run:
        """Starts are compared under the overall weights, which are the same for all of them."""
        self.use(self._overall)
        run = super().judge(labels, super().update(labels))
        return replace(run, details={"weights": self._weigher.latest})


def solve(call: Call) -> Answer:
    call.need_neighbours()
    call.need_dense_rows()
    count = min(call.options["neighbours"], call.form.n)
    memory.require(
        48.0 * call.form.n * count, call.name, f"{count:,} neighbours of each row", "lower `neighbours`"
    )
    call.budget.progress("measuring outliers", None)
    weigher = Weigher(call)
    if len(beyond(call.form, soft_links=True)) or len(call.form.cluster_rules):
        return _by_engine(call, weigher)
    with Pool(call.budget.threads) as pool:
        return Weighted(call, pool, weigher).answer()


def _by_engine(call: Call, weigher: Weigher) -> Answer:
    """Under rules other than listed links, the engine assigns the weighted rows."""
    from knowclust.backends.classical.rescue import improved, within_rules

    first = within_rules(weigher.form(weigher.overall), call.budget)
    if (labels := first.labels) is None:
        return first
    seen: set[int] = set()
    for _ in range(call.options["max_iter"] if weigher.is_iterative else 0):
        if hash(labels.tobytes()) in seen or call.budget.expired():
            break
        seen.add(hash(labels.tobytes()))
        labels = improved(weigher.form(weigher.weights(labels)), call.budget, labels, _EFFORT_OF_A_PASS)
    return call.found(labels, weights=weigher.weights(labels))
