"""Must-link components as weighted points. By Huygens's theorem, the sum of squares is theirs plus what lies inside."""

from dataclasses import dataclass

import numpy as np

from knowclust.compiler.model.model import Model
from knowclust.compiler.model.objectives import ClusterCount, SumOfSquares
from knowclust.support.arrays import Floats, Ints

_CHUNK_CELLS = 1 << 17
_ONE_THREAD_STEPS = 1 << 17


def is_mssc(model: Model) -> bool:
    """Whether at a fixed k its only objective is the sum of squares."""
    return [type(goal) for goal in model.objectives if type(goal) is not ClusterCount] == [SumOfSquares]


@dataclass(frozen=True, eq=False)
class ComponentMeans:
    points: Floats  # Shifted by `near_zero`. With no features, there are no columns.
    weights: Floats
    floor: float  # What every clustering pays: the squares inside components, and unavoidable soft costs.
    # The squares inside each component that may be left out, and so is not in the floor.
    if_placed: Floats | float = 0.0

    @classmethod
    def of(cls, model: Model) -> "ComponentMeans":
        components = model.components
        points = np.zeros((model.n, 0)) if model.metric is None else model.metric.coordinates
        weights = np.ones(model.n) if model.weights is None else model.weights
        points, floor = near_zero(points), model.fixed_cost
        if components.count == model.n:
            return cls(points, weights, floor)
        means, mass = cluster_means(points, weights, components.of_row, components.count)
        squares = weights * np.square(points - means[components.of_row]).sum(axis=1)
        if components.is_optional is None:
            return cls(means, mass, floor + float(squares.sum()))
        inside = np.bincount(components.of_row, squares).astype(np.float64)
        return cls(
            means, mass, floor + float(inside[~components.is_optional].sum()), inside * components.is_optional
        )

    def squared_distances(self, others: Floats) -> Floats:
        """From each component to each of these points."""
        return np.column_stack([np.square(self.points - other).sum(axis=1) for other in others])

    @property
    def has_squares(self) -> bool:
        return bool(self.points.any() and self.weights.any())

    def pair_costs(self) -> tuple[Floats, Floats]:
        """A cost for each two components and a share for each: a cluster's squares are its pairs' costs over its shares.

        Shares are the weights over the greatest, since a product of two weights may leave the range of a float.
        """
        shares = self.weights / (self.weights.max() or 1.0)
        return self.squared_distances(self.points) * np.outer(self.weights, shares), shares

    def bound(self, k: int) -> float:
        """The spectral bound (Zha et al.): k centres span k - 1 dimensions, and the scatter across those is left."""
        if min(self.points.shape) < k or not self.weights.any():
            return self.floor
        centred = self.points - self.weights @ self.points / self.weights.sum()
        centred *= np.sqrt(self.weights)[:, None]
        if min(centred.shape) ** 2 * max(centred.shape) > 2e9:
            return self.floor
        scatter = np.linalg.svd(centred, compute_uv=False) ** 2
        return self.floor + max(0.0, float(scatter[k - 1 :].sum() - 1e-12 * scatter[0]))


def near_zero(points: Floats) -> Floats:
    """Less the first point, along the axes where all lie so far from zero that this rounds nothing."""
    return points - np.where(2 * np.ptp(points, axis=0) < np.abs(points[0]), points[0], 0.0)


def product(left: Floats, right: Floats) -> Floats:
    """`left @ right`, in pieces too small for BLAS to share out: on a busy machine its threads wait on each other."""
    step = max(8, _ONE_THREAD_STEPS // max(1, right.size))
    whole, result = len(left) // step * step, np.empty((len(left), right.shape[1]))
    if whole:
        pieces = (whole // step, step)
        np.matmul(
            left[:whole].reshape(*pieces, len(right)), right, result[:whole].reshape(*pieces, right.shape[1])
        )
    np.matmul(left[whole:], right, result[whole:])
    return result


def cluster_means(points: Floats, weights: Floats, labels: Ints, k: int) -> tuple[Floats, Floats]:
    """Each cluster's weighted mean and its weight. One of no weight has its plain mean."""
    mass, columns = np.bincount(labels, weights, k).astype(np.float64), points.shape[1]
    shares = weights if mass.all() else np.where(mass[labels] > 0, weights, 1.0)
    sums, step = np.zeros((k, columns)), max(k, _CHUNK_CELLS // max(1, columns))
    for first in range(0, len(points), step):  # In chunks that stay in the cache from one axis to the next.
        part = slice(first, first + step)
        for axis in range(columns):
            sums[:, axis] += np.bincount(labels[part], shares[part] * points[part, axis], k)
    totals = mass if mass.all() else np.bincount(labels, shares, k)
    return sums / np.where(totals > 0, totals, 1.0)[:, None], mass
