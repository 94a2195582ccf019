"""Bisecting k-means (Steinbach, Karypis and Kumar), with each 2-means started across the principal axis."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from knowclust.support.arrays import Bools, Floats, Ints, Sets
from knowclust.support.jit import REORDER, inline, kernel

_STEPS_PER_CALL = 30_000_000


class Splits(NamedTuple):
    """Split i divides `order[first[i] : end[i]]` at `middle[i]`. It comes after its `parent`, which is -1 at a root."""

    order: Ints
    first: Ints
    middle: Ints
    end: Ints
    parent: Ints
    cost: Floats  # The sum of squares of what it divides, which is no more than its parent's.
    planes: Floats  # If they are kept: a normal towards the second part, and then the offset.

    @classmethod
    def of(
        cls,
        points: np.ndarray,
        weights: Floats,
        roots: Ints,
        *,
        power_passes: int,
        lloyd_passes: int,
        with_planes: bool = False,
        poll: Callable[[float], None] = lambda done: None,
    ) -> "Splits":
        """The points of each root, split down to single ones."""
        sets = Sets.grouping(roots, int(roots.max()) + 1)
        order, total = sets.members.copy(), len(points) - len(sets)
        first, middle, end, parent = np.full((4, total), -1)
        planes = np.empty((total if with_planes else 0, points.shape[1] + 1))
        splits = cls(order, first, middle, end, parent, np.zeros(total), planes)
        several = np.flatnonzero(sets.sizes > 1)
        done, known = 0, len(several)
        first[:known], end[:known] = sets.starts[several], sets.starts[several + 1]
        work = np.asarray(points[order], np.float64), weights[order], np.zeros(len(points), np.bool_)
        while done < known:
            poll(done / total)
            done, known = _split_some(splits, *work, power_passes, lloyd_passes, done, known)
        return splits

    @property
    def pairs(self) -> Ints:
        """One point from each side of each split."""
        return self.order[np.column_stack([self.first, self.middle])]


@inline
def _along(points: Floats, i: int, origin: Floats, axis: Floats) -> float:
    total = 0.0
    for j in range(len(axis)):
        total += (points[i, j] - origin[j]) * axis[j]
    return total


@kernel(fastmath=REORDER)
def _principal_axis(points: Floats, weights: Floats, scratch: Floats, passes: int) -> float:
    """Put the mean in `scratch[0]`, and in `scratch[1]` the axis by power iteration. Returns the sum of squares."""
    mean, axis, image = scratch[0], scratch[1], scratch[2]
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
    for iteration in range(passes + 1):
        size = 1e-300
        for j in range(d):
            size = max(size, abs(image[j]))
        for j in range(d):
            axis[j], image[j] = image[j] / size, 0.0
        for i in range(n if iteration < passes else 0):
            along = weights[i] / mass * _along(points, i, mean, axis)
            for j in range(d):
                image[j] += along * (points[i, j] - mean[j])
    return cost


@kernel(fastmath=REORDER)
def _two_means(points: Floats, weights: Floats, sides: Bools, scratch: Floats, passes: int) -> int:
    """From the plane through `scratch[0]` across `scratch[1]`, set each point's side. Returns how many are True."""
    (n, d), between, axis, count = points.shape, scratch[0], scratch[1], 0
    for iteration in range(passes):
        scratch[2:] = 0.0
        count, moved, near_mass, far_mass = 0, 0, 0.0, 0.0
        for i in range(n):
            side = _along(points, i, between, axis) > 0
            moved += side != sides[i]
            sides[i], count, total = side, count + side, scratch[2 + side]
            near_mass, far_mass = near_mass + weights[i] * (not side), far_mass + weights[i] * side
            for j in range(d):
                total[j] += weights[i] * (points[i, j] - between[j])
        if count == 0 or count == n or (iteration > 0 and moved == 0) or iteration == passes - 1:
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
    splits: Splits,
    points: Floats,
    weights: Floats,
    sides: Bools,
    power: int,
    lloyd: int,
    done: int,
    known: int,
) -> tuple[int, int]:
    """Make the next splits, for a short while, and list those below them. Points move with `order`."""
    order, first, middle, end, parent, cost, planes = splits
    d, steps = points.shape[1], _STEPS_PER_CALL
    scratch = np.empty((4, d))
    while done < known and steps > 0:
        low, high = first[done], end[done]
        own = _principal_axis(points[low:high], weights[low:high], scratch, power)
        cost[done] = own if parent[done] < 0 else min(own, cost[parent[done]])
        other = high - _two_means(points[low:high], weights[low:high], sides[low:high], scratch, lloyd)
        middle[done] = other
        if len(planes):
            planes[done, d] = 0.0
            for j in range(d):
                planes[done, j] = scratch[1, j]
                planes[done, d] -= scratch[0, j] * scratch[1, j]
        for i in range(low, middle[done]):
            if sides[i]:
                while sides[other]:
                    other += 1
                order[i], order[other] = order[other], order[i]
                weights[i], weights[other] = weights[other], weights[i]
                for j in range(d):
                    points[i, j], points[other, j] = points[other, j], points[i, j]
                other += 1
        for a, b in ((low, middle[done]), (middle[done], high)):
            if b - a > 1:
                first[known], end[known], parent[known] = a, b, done
                known += 1
        done, steps = done + 1, steps - (power + lloyd) * (high - low) * (d + 4)
    return done, known
