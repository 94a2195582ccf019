"""The divisive hierarchy: bisecting k-means, down to single must-link components.

Clusters that break a rule are split first, and then always the one with the greatest sum of squares.
"""

from functools import partial

import numpy as np

from knowclust.backends.classical.call import Call
from knowclust.backends.classical.dendrogram import Dendrogram
from knowclust.backends.memetic import distances
from knowclust.compiler.model.clustering import Clustering
from knowclust.compiler.model.term import ClusterTerm
from knowclust.compiler.terms.links import CannotLinks, MustLinks
from knowclust.support.arrays import Bools, Floats, Ints
from knowclust.support.geometry.bisection import Splits


class Division:
    def __init__(self, call: Call) -> None:
        self.call = call
        self._components = _means(call.dense_rows(), call.row_weights, call.model.components.of_row)

    def grow(self) -> Dendrogram:
        splits = _split(self.call, *self._components, np.zeros(self.call.model.components.count, np.int64))
        return self._tree(splits.pairs, splits.cost, _violating(self.call, splits))

    def regrow(self, groups: Ints, pieces: int) -> Dendrogram:
        """The tree whose first splits go between whole groups of components."""
        member = np.empty(groups.max() + 1, np.int64)
        member[groups] = np.arange(len(groups))
        top = _split(self.call, *_means(*self._components, groups), np.zeros_like(member))
        rest = _split(self.call, *self._components, groups)
        pairs, costs = np.r_[member[top.pairs], rest.pairs], np.r_[top.cost, rest.cost]
        return self._tree(pairs, costs, np.arange(len(costs)) < len(top.cost))

    def _tree(self, pairs: Ints, costs: Floats, is_first: Bools) -> Dendrogram:
        # Stable, so on a tie a split comes before those below it.
        order = np.lexsort((-costs, ~is_first))[::-1]
        heights, fewest = np.sqrt(2 * costs[order]), 1 + int(is_first.sum())
        return Dendrogram.of_merges(self.call.model.components, pairs[order], heights, fewest)


def _means(points: Floats, weights: Floats, labels: Ints) -> tuple[Floats, Floats]:
    totals, masses = distances.sums(points, weights, labels, int(labels.max()) + 1)
    return totals / masses[:, None], masses


def _split(call: Call, points: Floats, weights: Floats, roots: Ints) -> Splits:
    power, lloyd = call.tuning.power_passes, call.tuning.two_means_passes
    poll = partial(call.poll, "splitting")
    return Splits.of(points, weights, roots, power_passes=power, lloyd_passes=lloyd, poll=poll)


def _violating(call: Call, splits: Splits) -> Bools:
    """Which splits divide a cluster that breaks a rule. Then so do all above them, so they are checked from the top."""
    model, is_violating = call.model, np.zeros(len(splits.cost), np.bool_)
    position = np.argsort(splits.order)[model.components.of_row]
    starts_cluster = np.zeros(len(splits.order), np.int64)
    level = np.flatnonzero(splits.parent < 0)
    while len(level) and not model.only(MustLinks):
        call.poll("checking the rules")
        cluster = np.cumsum(starts_cluster)
        clustering, cannot = Clustering(cluster[position], int(cluster[-1]) + 1), model[CannotLinks]
        failing = [clustering.labels[cannot.a[cannot.violation(clustering) > 0]]]
        failing += [
            term.violation_by_cluster(clustering).members
            for term in model.terms
            if isinstance(term, ClusterTerm)
        ]
        level = level[np.isin(cluster[splits.first[level]], np.concatenate(failing))]
        is_violating[level], starts_cluster[splits.middle[level]] = True, 1
        level = np.flatnonzero(np.isin(splits.parent, level))
    return is_violating
