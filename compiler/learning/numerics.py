"""Small dense computations. Scores and probabilities have classes on their last axis but one, and rows on the last."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from knowclust.support.arrays import Floats, Ints

Array = NDArray[Any]  # Of 32-bit floats while fitting, and 64-bit ones in a learned space.

_CHUNK_CELLS = 2_000_000
_GROUP = 16


def transposed(matrices: Array) -> Array:
    return matrices.swapaxes(-1, -2)


def softmax(scores: Array) -> Array:
    # The floor keeps out subnormal numbers, which are many times slower.
    odds = np.exp(np.maximum(scores - scores.max(axis=-2, keepdims=True), -40))
    return odds / odds.sum(axis=-2, keepdims=True)


def one_hot(classes: Ints, count: int) -> Array:
    return (classes[..., None, :] == np.arange(count)[:, None]).astype(np.float32)


def hardmax(scores: Array) -> Array:
    """1 for each row's best class, and for any that ties with it."""
    return (scores == scores.max(axis=-2, keepdims=True)).astype(scores.dtype)


def typical_margin(scores: Array) -> float:
    """How far a row's best class is ahead of its second: the median, unless most rows are ties."""
    best = np.sort(scores[..., :: 1 + scores.shape[-1] // 300], axis=-2)
    margins = best[..., -1, :] - best[..., -2, :]
    return float(max(np.median(margins), 0.2 * margins.mean(), 1e-9))


def squared_distances(points: Array, others: Array) -> Array:
    """Of centred points: far from the origin this formula loses its digits."""
    squares = points @ transposed(-2 * others)
    squares += np.einsum("...j,...j->...", others, others)[..., None, :]
    squares += np.einsum("...j,...j->...", points, points)[..., None]
    return np.maximum(squares, 0, out=squares)


def nearest_anchors(points: Array, anchors: Array, count: int) -> tuple[Ints, Floats]:
    """Each point's `count` nearest anchors in no order, and the squared distances to them. By brute force.

    Selection costs more than the products do, so it looks only into the `count` groups of anchors with the least minima.
    """
    n, d = anchors.shape
    size = _GROUP if n >= _GROUP * count else 1
    groups = -(-n // size)
    factors = np.zeros((d + 1, groups * size), np.float32)
    factors[d] = np.finfo(np.float32).max
    factors[:d, :n], factors[d, :n] = -2 * anchors.T, np.einsum("ij,ij->i", anchors, anchors)
    found, squares = np.empty((len(points), count), np.int64), np.empty((len(points), count))
    for first in range(0, len(points), step := 1 + _CHUNK_CELLS // (n + count * d)):
        part = points[first : first + step]
        costs = np.column_stack([part, np.ones(len(part))]).astype(np.float32) @ factors
        least = costs.reshape(-1, size, groups).min(axis=1)
        best = np.argpartition(least, count - 1, axis=1)[:, :count]
        near = (best[:, :, None] + groups * np.arange(size)).reshape(len(part), -1)
        best = np.argpartition(np.take_along_axis(costs, near, 1), count - 1, axis=1)[:, :count]
        found[first : first + step] = near = np.take_along_axis(near, best, 1)
        offsets = anchors[near] - part[:, None]
        squares[first : first + step] = np.einsum("ijk,ijk->ij", offsets, offsets)
    return found, squares


def principal_axes(points: Any, mean: Floats, count: int, rng: np.random.Generator) -> Floats:
    """The leading principal axes, by randomised subspace iteration (Halko et al.). `points` may be sparse."""
    axes = rng.standard_normal((points.shape[1], count))
    for _ in range(2):
        along = points @ axes - mean @ axes
        axes = orthonormal(points.T @ along - np.outer(mean, along.sum(axis=0)))
    along = points @ axes - mean @ axes
    return axes @ np.linalg.eigh(along.T @ along)[1][:, ::-1]


def orthonormal(columns: Floats) -> Floats:
    """By way of the small Gram matrix, which is much quicker than QR on a tall one."""
    # Their products would overflow or vanish at extreme scales.
    columns = columns / (np.abs(columns).max() or 1.0)
    squares, rotation = np.linalg.eigh(columns.T @ columns)
    return columns @ (rotation / np.sqrt(np.maximum(squares, 1e-14 * squares[-1] + 1e-300)))


def shrunk(covariances: Array, freedom: Array, is_cautious: bool) -> Array:
    """Towards a multiple of the identity, given each one's degrees of freedom.

    By oracle approximating shrinkage (Chen, Wiesel, Eldar and Hero). That suits a few correlated measurements. Pixels
    and embeddings want more, and `is_cautious` trusts a covariance only as far as its rows outnumber its columns.
    """
    d, trace = covariances.shape[-1], np.trace(covariances, 0, -2, -1).astype(np.float64)
    if is_cautious:
        share = np.minimum(0.9, 2 * d / (freedom + d))
    else:
        squares = np.square(covariances, dtype=np.float64).sum(axis=(-2, -1))
        share = (squares + trace**2) / ((freedom + 1) * np.maximum(squares - trace**2 / d, 1e-300))
        # That is best for the covariance, but its inverse needs the small eigenvalues wherever the rows can show them.
        share = np.minimum(share, 1) * np.minimum(1, 2 * d / (freedom + 1)) ** 2
    share = share.clip(1e-4, 1)[..., None, None]
    return (1 - share) * covariances + (share * trace[..., None, None] / d + 1e-9) * np.eye(d)


def whiteners(covariances: Array) -> Array:
    """Points times one of these have the identity for that covariance."""
    return transposed(np.linalg.inv(np.linalg.cholesky(covariances)))
