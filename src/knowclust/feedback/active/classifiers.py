"""Classifiers that predict a row's group from the rows that answers have placed. Each suits another kind of data."""

from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.sparse import csr_array, diags_array, eye_array
from scipy.sparse.linalg import cg

from knowclust.feedback.active.sample import squared_distances
from knowclust.feedback.active.tuning import QuestionTuning
from knowclust.support.arrays import Floats, Ints


class Classifier(Protocol):
    def fit(self, placed: Ints, groups: Ints, posterior: Floats) -> Floats:
        """Scores, on the scale of log odds, of the sample's rows by groups. `posterior` is the guess so far."""

    def scores(self, points: Floats) -> Floats:
        """The same for rows outside the sample."""


def softmax(scores: Floats) -> Floats:
    odds = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return odds / odds.sum(axis=-1, keepdims=True)


class LabelPropagation:
    """Spreads the answers along a graph of nearest neighbours, and so follows clusters of any shape.

    It is kernel regression under the squared inverse of the graph's regularised Laplacian (Zhou and Belkin's iterated
    Laplacian). A new answer costs one column of the kernel, by conjugate gradients.
    """

    def __init__(self, points: Floats, scale: Floats, tuning: QuestionTuning) -> None:
        self._scale, self._points, self._tuning = scale, (points * scale).astype(np.float32), tuning
        self._columns: dict[int, Floats] = {}
        self.coverage = np.zeros(len(points))  # Near 1 where answers have spread, and near 0 elsewhere.

    @cached_property
    def _laplacian(self) -> tuple[csr_array, Floats]:
        """The normalised Laplacian plus the regulariser, and the roots of the degrees."""
        n = len(self._points)
        count = min(self._tuning.graph_neighbours + 1, n)
        squares = squared_distances(self._points, self._points)
        np.fill_diagonal(squares, 0)
        near = np.argpartition(squares, count - 1, axis=1)[:, :count]
        lengths = np.take_along_axis(squares, near, axis=1).astype(np.float64)
        weights = np.exp(-3 * lengths / (lengths.max(axis=1, keepdims=True) + 1e-12)).ravel()
        a, b = np.repeat(np.arange(n), count), near.ravel()
        arcs = csr_array((weights * (a != b), (a, b)), (n, n))
        edges = arcs + arcs.T + 1e-6 * eye_array(n)
        roots = np.sqrt(edges.sum(axis=1))
        normalised = diags_array(1 / roots) @ edges @ diags_array(1 / roots)
        return csr_array((1 + self._tuning.graph_regulariser) * eye_array(n) - normalised), roots

    def _column(self, member: int) -> Floats:
        laplacian, roots = self._laplacian
        column = (np.arange(len(roots)) == member).astype(np.float64)
        for _ in range(2):
            column = cg(laplacian, column, rtol=3e-4)[0]
        column /= roots
        return column / column[member]

    def fit(self, placed: Ints, groups: Ints, posterior: Floats) -> Floats:
        room = min(self._tuning.new_training_rows, self._tuning.most_training_rows - len(self._columns))
        for member in [m for m in placed.tolist() if m not in self._columns][:room]:
            self._columns[member] = self._column(member)
        is_used = np.isin(placed, list(self._columns))
        training = placed[is_used]
        kernel = np.array([self._columns[member] for member in training.tolist()]).T
        targets = np.eye(posterior.shape[1])[groups[is_used]]
        shares = kernel @ np.linalg.solve(kernel[training] + 0.03 * np.eye(len(training)), targets)
        self.coverage = shares.sum(axis=1).clip(0, 1)
        shares = shares.clip(0)
        self._scores = 5 * shares / (shares.sum(axis=1, keepdims=True) + 0.02)
        return self._scores

    def scores(self, points: Floats) -> Floats:
        own = self._points
        nearness = (points * self._scale).astype(np.float32) @ own.T
        nearness -= np.einsum("ij,ij->i", own, own) / 2
        return self._scores[nearness.argmax(axis=1)]


class GaussianMixture:
    """A Gaussian for each group, fitted to all rows by semi-supervised expectation maximisation: a learned metric.

    With `own_covariances` each group has its own, shrunk towards the shared one, on the leading principal axes.
    """

    def __init__(self, points: Floats, scale: Floats, own_covariances: bool, tuning: QuestionTuning) -> None:
        self._axes, self._own_covariances = np.diag(scale), own_covariances
        self._iterations = tuning.em_iterations
        if own_covariances and len(scale) > tuning.covariance_axes:
            scaled = points * scale
            self._axes = self._axes @ np.linalg.eigh(scaled.T @ scaled)[1][:, -tuning.covariance_axes :]
        self._points = points @ self._axes
        self._moments = self._points.T @ self._points

    def fit(self, placed: Ints, groups: Ints, posterior: Floats) -> Floats:
        known = np.eye(posterior.shape[1])[groups]
        for _ in range(self._iterations):
            self._estimate(posterior)
            scores = self._log_densities(self._points)
            posterior = softmax(scores)
            posterior[placed] = known
        return scores

    def _estimate(self, posterior: Floats) -> None:
        points, (n, d) = self._points, self._points.shape
        sizes = posterior.sum(axis=0)
        self._means = means = posterior.T @ points / sizes[:, None]
        shared = (self._moments - (means.T * sizes) @ means) / n
        # Correlations are trusted as far as there are rows to show them.
        shrinkage = min(0.9, 2 * d / (n + d))
        shared = (1 - shrinkage) * shared + shrinkage * np.diag(np.diag(shared))
        shared += (0.01 * np.trace(shared) / d + 1e-9) * np.eye(d)
        covariances = shared[None]
        if self._own_covariances:
            own = np.array([(points.T * share) @ points for share in posterior.T])
            own -= sizes[:, None, None] * means[:, :, None] * means[:, None, :]
            covariances = (own + (d + 2) * shared) / (sizes + d + 2)[:, None, None]
        roots = np.linalg.cholesky(covariances)
        self._whiteners = np.linalg.inv(roots).transpose(0, 2, 1)
        self._offsets = np.log(sizes + n / len(sizes) / 4) - np.log(np.diagonal(roots, 0, 1, 2)).sum(axis=1)

    def _log_densities(self, points: Floats) -> Floats:
        if not self._own_covariances:
            slopes = self._whiteners[0] @ (self._means @ self._whiteners[0]).T
            return points @ slopes - np.einsum("ij,ji->i", self._means, slopes) / 2 + self._offsets
        whitened = (
            (points - mean) @ whitener for mean, whitener in zip(self._means, self._whiteners, strict=True)
        )
        return self._offsets - np.array([np.einsum("ij,ij->i", w, w) for w in whitened]).T / 2

    def scores(self, points: Floats) -> Floats:
        return self._log_densities(points @ self._axes)


class KernelRidge:
    """Kernel ridge regression on the placed rows alone, for groups that do not follow the data's own clumps.

    With `selective`, an axis is weighted by its Fisher score on the placed rows.
    """

    def __init__(self, points: Floats, scale: Floats, selective: bool, tuning: QuestionTuning) -> None:
        self._points, self._plain_scale, self._selective = points, scale, selective
        self._most_rows = tuning.most_training_rows

    def fit(self, placed: Ints, groups: Ints, posterior: Floats) -> Floats:
        points = self._points[placed[: self._most_rows]]
        targets = np.eye(posterior.shape[1])[groups[: self._most_rows]]
        self._scale, variances = self._plain_scale, self._points.var(axis=0)
        if self._selective:
            sizes, centred = targets.sum(axis=0), points - points.mean(axis=0)
            between = ((targets.T @ centred) ** 2 / np.maximum(sizes, 1)[:, None]).sum(axis=0)
            within = (centred**2).sum(axis=0) - between + 2 * variances + 1e-30
            self._scale = self._scale * (between / within + 1e-3) ** 0.75
        self._scale = self._scale / (np.sqrt(variances @ self._scale**2) or 1.0)
        self._training, self._base = points * self._scale, targets.mean(axis=0)
        gram = self._gaussian_kernel(points) + 0.1 * np.eye(len(points))
        self._weights = np.linalg.solve(gram, targets - self._base)
        return self.scores(self._points)

    def _gaussian_kernel(self, points: Floats) -> Floats:
        return np.exp(-0.7 * squared_distances(points * self._scale, self._training))

    def scores(self, points: Floats) -> Floats:
        return 5 * (self._gaussian_kernel(points) @ self._weights + self._base)
