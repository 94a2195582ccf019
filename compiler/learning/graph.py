"""The graph of nearest neighbours, and polynomial filters of its normalised Laplacian."""

from functools import cached_property

import numpy as np
from scipy.sparse import csr_array, diags_array, eye_array

from knowclust.compiler.learning.numerics import Array, nearest_anchors, orthonormal
from knowclust.compiler.learning.tuning import LearningTuning


class Graph:
    """Signals on it have a row for each vertex."""

    def __init__(self, points: Array, tuning: LearningTuning) -> None:
        self._tuning, n = tuning, len(points)
        count = min(tuning.graph_neighbours + 1, n)
        near, squares = nearest_anchors(points, points, count)
        weights = np.exp(-3 * squares / (squares.max(axis=1, keepdims=True) + 1e-30)).ravel()
        a, b = np.repeat(np.arange(n), count), near.ravel()
        arcs = csr_array((weights * (a != b), (a, b)), (n, n))
        edges = arcs + arcs.T + 1e-6 * eye_array(n)
        roots = np.sqrt(edges.sum(axis=1))
        self.roots = roots.astype(np.float32)[:, None]  # Of the degrees.
        self._adjacency = csr_array(diags_array(1 / roots) @ edges @ diags_array(1 / roots), dtype=np.float32)

    def __len__(self) -> int:
        return len(self.roots)

    @cached_property
    def _step(self) -> csr_array:
        return csr_array(self._adjacency / (1 + self._tuning.graph_regulariser), dtype=np.float32)

    def diffused(self, signals: Array) -> Array:
        """Times the inverse of the regularised Laplacian, up to a factor, by Chebyshev's semi-iterative method.

        That is one fixed polynomial, and so a symmetric linear map, as conjugate gradients would not be.
        """
        radius = 1 / (1 + self._tuning.graph_regulariser)
        before, now, relaxation = np.zeros_like(signals), signals.copy(), 2.0
        for _ in range(self._tuning.chebyshev_degree):
            relaxation = 1 / (1 - radius**2 * relaxation / 4)
            after = self._step @ now
            after += signals
            after -= before
            after *= relaxation
            after += before
            before, now = now, after
        return now

    def smoothed(self, signals: Array) -> Array:
        """Each vertex's mean over a few steps of a random walk."""
        signals = signals * self.roots
        for _ in range(self._tuning.smoothing_steps):
            signals = self._adjacency @ signals
        return signals / self.roots

    def eigenvectors(self, count: int, rng: np.random.Generator) -> Array:
        """The smoothest, by Chebyshev-filtered subspace iteration (Zhou and Saad), which repeated eigenvalues do not upset."""
        n, cutoff = len(self), 0.7
        if n <= 4 * (count + 8):
            return np.linalg.eigh(self._adjacency.toarray())[1][:, ::-1][:, :count]
        vectors = rng.standard_normal((n, count + 8), np.float32)
        for _ in range(self._tuning.subspace_iterations):
            # The polynomial stays within 1 up to the cutoff. Above it, it must not outgrow 32-bit digits.
            shifted = csr_array(
                (2 * self._adjacency + (1 - cutoff) * eye_array(n)) / (1 + cutoff), dtype=np.float32
            )
            degree = min(2 * self._tuning.chebyshev_degree, int(10 / np.arccosh((3 - cutoff) / (1 + cutoff))))
            before, vectors = vectors, shifted @ vectors
            for _ in range(degree - 1):
                before, vectors = vectors, 2 * (shifted @ vectors) - before
            vectors = orthonormal(vectors.astype(np.float64)).astype(np.float32)
            values, rotation = np.linalg.eigh(vectors.T @ (self._adjacency @ vectors))
            vectors, cutoff = vectors @ rotation[:, ::-1], float(np.clip(values[0], 0, 0.999))
        return vectors[:, :count]
