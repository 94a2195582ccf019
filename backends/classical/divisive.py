"""Bisecting k-means (Steinbach, Karypis and Kumar): split by 2-means, down to single must-link components.

Clusters that break a rule are split first, and then always the one with the greatest sum of squares.
"""

from typing import NamedTuple

import numpy as np

from knowclust.backends.classical.call import Call
from knowclust.backends.classical.dendrogram import Dendrogram
from knowclust.backends.memetic import distances
from knowclust.compiler.model.clustering import Clustering
from knowclust.compiler.model.term import ClusterTerm
from knowclust.compiler.terms.links import CannotLinks, MustLinks
from knowclust.support.arrays import Bools, Floats, Ints, Sets
from knowclust.support.jit import REORDER, inline, kernel

_STEPS_PER_CALL = 30_000_000
_MOST_PASSES = 20
_POWER_PASSES = 4


class Splits(NamedTuple):
    """Split i divides `order[first[i] : end[i]]` at `middle[i]`. It comes after its `parent`, which is -1 at a root."""

    order: Ints
    first: Ints
    middle: Ints
    end: Ints
    parent: Ints
    cost: Floats  # The sum of squares of what it divides.

    @property
    def pairs(self) -> Ints:
        """One item from each side of each split."""
        return self.order[np.column_stack([self.first, self.middle])]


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
    """Split the items of each root down to single ones."""
    sets = Sets.grouping(roots, int(roots.max()) + 1)
    order, total = sets.members.copy(), len(points) - len(sets)
    first, middle, end, parent = np.full((4, total), -1)
    splits = Splits(order, first, middle, end, parent, np.zeros(total))
    several = np.flatnonzero(sets.sizes > 1)
    done, known = 0, len(several)
    splits.first[:known], splits.end[:known] = sets.starts[several], sets.starts[several + 1]
    work = points[order], weights[order], np.zeros(len(points), np.bool_)
    while done < known:
        call.poll("splitting", done / total)
        done, known = _split_some(splits, *work, done, known)
    return splits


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


@inline
def _along(points: Floats, i: int, origin: Floats, axis: Floats) -> float:
    total = 0.0
    for j in range(len(axis)):
        total += (points[i, j] - origin[j]) * axis[j]
    return total


@kernel(fastmath=REORDER)
def _principal_axis(points: Floats, weights: Floats, mean: Floats, axis: Floats, image: Floats) -> float:
    """Set the mean, and roughly the direction of greatest spread. Returns the sum of squares."""
    (n, d), mass, cost, farthest, greatest = points.shape, 0.0, 0.0, 0, 0.0
    mean[:] = 0.0
    for i in range(n):
        mass += weights[i]
        for j in range(d):
            mean[j] += weights[i] * (points[i, j] - points[0, j])
    for j in range(d):
        mean[j] = points[0, j] + mean[j] / mass
    for i in range(n):
        square = 0.0
        for j in range(d):
            square += (points[i, j] - mean[j]) * (points[i, j] - mean[j])
        cost += weights[i] * square
        if weights[i] * square > greatest:
            farthest, greatest = i, weights[i] * square
    for j in range(d):
        image[j] = points[farthest, j] - mean[j]
    for iteration in range(_POWER_PASSES + 1):
        size = 1e-300
        for j in range(d):
            size = max(size, abs(image[j]))
        for j in range(d):
            axis[j], image[j] = image[j] / size, 0.0
        for i in range(n if iteration < _POWER_PASSES else 0):
            along = weights[i] / mass * _along(points, i, mean, axis)
            for j in range(d):
                image[j] += along * (points[i, j] - mean[j])
    return cost


@kernel(fastmath=REORDER)
def _two_means(points: Floats, weights: Floats, sides: Bools, scratch: Floats) -> int:
    """From the plane through `scratch[0]` across `scratch[1]`, set each point's side. Returns how many are True."""
    (n, d), between, axis, count = points.shape, scratch[0], scratch[1], 0
    for iteration in range(_MOST_PASSES):
        scratch[2:] = 0.0
        count, moved, near_mass, far_mass = 0, 0, 0.0, 0.0
        for i in range(n):
            side = _along(points, i, between, axis) > 0
            moved += side != sides[i]
            sides[i], count, total = side, count + side, scratch[2 + side]
            near_mass, far_mass = near_mass + weights[i] * (not side), far_mass + weights[i] * side
            for j in range(d):
                total[j] += weights[i] * (points[i, j] - between[j])
        if count == 0 or count == n or (iteration > 0 and moved == 0):
            break
        for j in range(d):
            near, far = scratch[2, j] / near_mass, scratch[3, j] / far_mass
            between[j], axis[j] = between[j] + (near + far) / 2, far - near
    if count == 0 or count == n:  # The points coincide, so any halves will do.
        count = n // 2
        for i in range(n):
            sides[i] = i >= n - count
    return count


@kernel
def _split_some(
    splits: Splits, points: Floats, weights: Floats, sides: Bools, done: int, known: int
) -> tuple[int, int]:
    """Make the next splits, for a short while, and list those below them. Points move with `order`."""
    order, first, middle, end, parent, cost = splits
    scratch, steps = np.empty((4, points.shape[1])), _STEPS_PER_CALL
    while done < known and steps > 0:
        low, high = first[done], end[done]
        own = _principal_axis(points[low:high], weights[low:high], scratch[0], scratch[1], scratch[2])
        cost[done] = own if parent[done] < 0 else min(own, cost[parent[done]])
        middle[done] = other = high - _two_means(
            points[low:high], weights[low:high], sides[low:high], scratch
        )
        for i in range(low, middle[done]):
            if sides[i]:
                while sides[other]:
                    other += 1
                order[i], order[other] = order[other], order[i]
                weights[i], weights[other] = weights[other], weights[i]
                for j in range(points.shape[1]):
                    points[i, j], points[other, j] = points[other, j], points[i, j]
                other += 1
        for a, b in ((low, middle[done]), (middle[done], high)):
            if b - a > 1:
                first[known], end[known], parent[known] = a, b, done
                known += 1
        done, steps = done + 1, steps - _MOST_PASSES * (high - low) * (points.shape[1] + 4)
    return done, known
