"""Experts that are told some rows' classes. Each suits another kind of data, and is fitted in all folds at once."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from knowclust.compiler.learning.graph import Graph
from knowclust.compiler.learning.numerics import Array, shrunk, softmax, transposed, whiteners
from knowclust.compiler.learning.space import Expert, radial, with_products
from knowclust.compiler.learning.stacking import Fit
from knowclust.compiler.learning.tuning import LearningTuning
from knowclust.support.arrays import Ints, no_ints

_COLUMNS_AT_ONCE = 64


class Training(NamedTuple):
    members: Ints
    targets: Array  # Folds by classes by those members: probabilities, or all 0 where a fold leaves one out.


def on_anchors(scores: Array, view: int) -> Fit:
    """Of scores that are known on the sample only."""
    return Fit(scores, Expert("neighbours", view, scores[-1].copy(), np.zeros(scores.shape[1])))


def linear(slopes: Array, offsets: Array, points: Array, view: int) -> Fit:
    slopes, offsets = slopes.astype(np.float32), offsets.astype(np.float32)
    return Fit(slopes @ points.T + offsets[..., None], Expert("linear", view, slopes[-1], offsets[-1]))


def on_graph(operator: Callable[[Array], Array], scores: Array) -> Array:
    """Apply a map of signals on a graph to each class of each fold."""
    signals = np.ascontiguousarray(scores.reshape(-1, scores.shape[-1]).T, np.float32)
    return np.ascontiguousarray(operator(signals).T).reshape(scores.shape)


def _ridge_solution(gram: Array, targets: Array, is_used: Array, ridge: float) -> Array:
    used, solution = np.flatnonzero(is_used), np.zeros_like(targets)
    if len(used):
        system = gram[used][:, used]
        system[np.diag_indices(len(used))] *= 1 + ridge
        factor = cho_factor(system.T, overwrite_a=True, check_finite=False)
        solution[:, used] = cho_solve(factor, targets[:, used].T, check_finite=False).T
    return solution


class LabelPropagation:
    """Spreads labels along the graph of nearest neighbours, and so follows classes of any shape.

    It is kernel regression under the squared inverse of the regularised Laplacian (Zhou and Belkin's iterated
    Laplacian). The kernel's factors are kept, so that a later fit with more members pays only for those.
    """

    def __init__(self, graph: Graph, view: int) -> None:
        self._graph, self._view = graph, view
        self._members, self._factors = no_ints(), np.zeros((0, len(graph)), np.float32)
        self._gram = np.zeros((0, 0), np.float32)
        self.coverage = np.zeros(len(graph))  # Near 1 where labels have spread, and near 0 elsewhere.

    def _extend(self, members: Ints) -> None:
        graph, done = self._graph, len(self._members)
        if not np.array_equal(members[:done], self._members):
            done = 0
        parts = [self._factors[:done]]
        for first in range(done, len(members), _COLUMNS_AT_ONCE):
            impulses = np.arange(len(graph))[:, None] == members[first : first + _COLUMNS_AT_ONCE]
            factors = graph.diffused(impulses / graph.roots).T
            parts.append(np.where(np.abs(factors) > 1e-12, factors, 0))  # Subnormal products are slow.
        factors, gram = np.vstack(parts), np.empty((len(members), len(members)), np.float32)
        gram[:done, :done], gram[done:] = self._gram[:done, :done], factors[done:] @ factors.T
        gram[:done, done:] = gram[done:, :done].T
        self._members, self._factors, self._gram = members, factors, gram

    def _shares(self, training: Training, ridge: float) -> Array:
        self._extend(training.members)
        weights = np.array(
            [_ridge_solution(self._gram, each, each.any(axis=0), ridge) for each in training.targets]
        )
        return on_graph(self._graph.diffused, weights @ self._factors) / self._graph.roots.T

    def fit(self, training: Training, ridge: float) -> Fit:
        shares = self._shares(training, ridge)
        self.coverage = shares[-1].sum(axis=0).clip(0, 1)
        shares = shares.clip(0)
        return on_anchors(5 * shares / (shares.sum(axis=1, keepdims=True) + 0.02), self._view)

    def fit_smoothly(self, training: Training, ridge: float) -> Fit:
        """For a large ridge, which bears wrong labels but favours well-connected ones: half of each class's mean is taken off."""
        shares = self._shares(training, ridge)
        return on_anchors(shares - shares.mean(axis=2, keepdims=True) / 2, self._view)


def kernel_ridge(points: Array, view: int, axes: Array, training: Training, tuning: LearningTuning) -> Fit:
    """With a Gaussian kernel, for classes that do not follow the data's own clumps. `axes` are shared, or a fold's own."""
    members, targets = training
    is_used = targets.sum(axis=1) > 0
    base = targets.sum(axis=2) / np.maximum(is_used.sum(axis=1, keepdims=True), 1)
    scores = np.empty((*targets.shape[:2], len(points)), np.float32)
    for fold in range(len(targets)):
        if fold < len(axes):
            seen = points @ axes[fold]
            factor = np.sqrt(tuning.kernel_precision / (np.square(seen).sum(axis=1).mean() + 1e-20))
            own_axes, seen = factor * axes[fold], factor * seen
            kernel = radial(seen[members], seen)
            gram = kernel[:, members]
        weights = _ridge_solution(
            gram, targets[fold] - base[fold, :, None], is_used[fold], tuning.kernel_ridge
        )
        scores[fold] = weights @ kernel + base[fold, :, None]
    used = is_used[-1]
    return Fit(
        scores, Expert("radial", view, weights[:, used], base[-1], own_axes, seen[members[used]])
    ).times(5)


def plain_axes(points: Array) -> Array:
    return np.eye(points.shape[1], dtype=np.float32)[None]


def fisher_axes(points: Array, training: Training) -> Array:
    """For each fold, the columns weighted by their Fisher scores."""
    targets, own = training.targets, points[training.members]
    sizes, weights = targets.sum(axis=2, keepdims=True), targets.sum(axis=1, keepdims=True)
    centred = own - weights @ own / np.maximum(sizes.sum(axis=1, keepdims=True), 1)
    between = (np.square(targets @ centred) / np.maximum(sizes, 1)).sum(axis=1, keepdims=True)
    within = np.maximum(weights @ np.square(centred) - between, 0) + 2 * points.var(axis=0) + 1e-20
    return (between / within + 1e-3) ** 0.75 * plain_axes(points)


def linear_discriminant(points: Array, view: int, training: Training, is_cautious: bool) -> Fit:
    """Gaussians with one shrunk covariance."""
    return linear(
        *_shared_gaussians(points[training.members], training.targets, None, is_cautious), points, view
    )


def _moments(points: Array, targets: Array, moments: Array | None) -> tuple[Array, Array, Array]:
    """Each class's size and mean, and the covariance within classes."""
    sizes = targets.sum(axis=2, dtype=np.float64) + 1e-3
    means = targets @ points / sizes[..., None]
    if moments is None:
        moments = (points.T * targets.sum(axis=1, keepdims=True)) @ points
    within = moments - transposed(means * sizes[..., None]) @ means
    # Rounding could leave it a little short of positive.
    within += 1e-5 * np.trace(moments, 0, -2, -1)[..., None, None] / points.shape[1] * np.eye(points.shape[1])
    return sizes, means, within / sizes.sum(axis=1)[:, None, None]


def _log_priors(sizes: Array) -> Array:
    return np.log(sizes + sizes.mean(axis=1, keepdims=True) / 4) - 50 * (sizes < 0.5)


def _shared_gaussians(
    points: Array, targets: Array, moments: Array | None, is_cautious: bool
) -> tuple[Array, Array]:
    sizes, means, within = _moments(points, targets, moments)
    freedom = np.maximum(sizes - 1, 0).sum(axis=1)
    slopes = transposed(np.linalg.solve(shrunk(within, freedom, is_cautious), transposed(means)))
    return slopes, _log_priors(sizes) - (slopes * means).sum(axis=2) / 2


class GaussianMixture:
    """A Gaussian for each class, fitted to all rows by semi-supervised expectation maximisation.

    With `own_covariances` each class has its own, shrunk towards the shared one, on the leading principal axes.
    """

    def __init__(
        self, points: Array, view: int, own_covariances: bool, is_cautious: bool, tuning: LearningTuning
    ) -> None:
        self._view, self._is_cautious, self._iterations = view, is_cautious, tuning.em_iterations
        self._axes: Array | None = None
        if own_covariances:
            self._axes = np.linalg.eigh(points.T @ points)[1][:, -tuning.covariance_axes :]
            points = points @ self._axes
        self._points, self._moments = points, points.T @ points
        self._basis = with_products(points) if own_covariances else points

    def fit(self, training: Training, start: Array) -> Fit:
        """`start` has every member's class probabilities."""
        is_used, probabilities = training.targets.any(axis=1, keepdims=True), start.copy()
        for iteration in range(self._iterations):
            guesses = probabilities[..., training.members]
            probabilities[..., training.members] = np.where(is_used, training.targets, guesses)
            if self._axes is None:
                slopes, offsets = _shared_gaussians(
                    self._points, probabilities, self._moments, self._is_cautious
                )
            else:
                slopes, offsets = self._own_gaussians(probabilities)
            fit = linear(slopes, offsets, self._basis, self._view)
            if iteration + 1 < self._iterations:
                probabilities = softmax(fit.scores)
        if self._axes is None:
            return fit
        return Fit(
            fit.scores,
            Expert("quadratic", self._view, fit.expert.coefficients, fit.expert.offsets, self._axes),
        )

    def _own_gaussians(self, probabilities: Array) -> tuple[Array, Array]:
        sizes, means, within = _moments(self._points, probabilities, self._moments)
        d = means.shape[-1]
        one, other = np.triu_indices(d)
        own = np.empty((*sizes.shape, d, d))
        own[..., one, other] = own[..., other, one] = probabilities @ self._basis[:, d:]
        own *= 1 + 1e-4 * np.eye(d)
        own -= sizes[..., None, None] * means[..., None] * means[..., None, :]
        shared = shrunk(within, sizes.sum(axis=1), self._is_cautious)[:, None]
        whitener = whiteners((own + (d + 2) * shared) / (sizes + d + 2)[..., None, None])
        precisions = whitener @ transposed(whitener)
        slopes = (precisions @ means[..., None])[..., 0]
        curvatures = -precisions[..., one, other] * np.where(one == other, 0.5, 1)
        offsets = np.log(np.diagonal(whitener, 0, -2, -1)).sum(axis=-1) - (slopes * means).sum(axis=-1) / 2
        return np.concatenate([slopes, curvatures], axis=-1), _log_priors(sizes) + offsets
