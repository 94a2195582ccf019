"""MPCKMeans (Bilenko, Basu and Mooney): PCKMeans that also learns one metric A for all clusters.

A row costs its squared A-distance to its centre, less ln det A. A violated must-link costs its weight times the
pair's squared A-distance, and a violated cannot-link its weight times what that falls short of the farthest pair's.
"""

from dataclasses import replace

import numpy as np

from knowclust.backends.answer import Answer
from knowclust.backends.classical import memory
from knowclust.backends.classical.call import Call
from knowclust.backends.classical.lloyd import Lloyd, Run
from knowclust.backends.memetic import distances
from knowclust.compiler.settings.penalty import default_penalty
from knowclust.support.arrays import Floats, Ints

_FLOOR = 1e-3  # No direction is taken to vary less than this within clusters, beside 1 for a whole feature.


class MpckMeans(Lloyd):
    """Works on features of unit variance, times `self._root`: a vector or a matrix R with A = R R'."""

    far_apart = True
    fewest_starts = 2  # One for each kind of first metric.

    def __init__(self, call: Call) -> None:
        super().__init__(call)
        model, rows, pool = call.model, call.dense_rows(), call.pool
        self._is_full = call.options["matrix"] == "full"
        if self._is_full:
            purpose = f"a full matrix over {rows.shape[1]:,} features"
            memory.require(48.0 * rows.shape[1] ** 2, call.name, purpose, "`matrix=diagonal` needs little")
        spread = rows.std(axis=0)
        self._varies = spread > 0
        self._spread = np.where(self._varies, spread, spread.max() or 1.0)
        self._rows = (rows - rows.mean(axis=0)) / self._spread
        self._weights = call.row_weights / call.row_weights.mean()
        totals, masses = distances.sums(self._rows, self._weights, self.items.of_row, len(self.items), pool)
        self._plain = replace(self.items, points=totals / masses[:, None], weights=masses)
        soft = self.links.soft
        self._gaps = self._rows[soft.a] - self._rows[soft.b]
        # The metric gives a link its cost, so `penalty` counts by its ratio to the default.
        self._link_weights = soft.weight * model.penalty / default_penalty("sse", call.metric, model.weights)

    def first_centres(self, start: int) -> Floats:
        """Starts alternate: they begin under what the neighbourhoods teach, and under the features' own units."""
        if start % 2 == 0 and (groups := self.neighbourhoods) is not None:
            plain = self._plain
            means = distances.means(plain.points, plain.weights, groups.of_component, groups.count)
            within = self._scatter(self._rows - means[groups.of_row], self._weights)
            # A few rows say little about many features, so the estimate leans towards unit variances.
            prior, known = len(self._spread) / 2, len(self._rows) - groups.count
            unit = np.diag(self._varies) if self._is_full else self._varies
            self._learn((within + prior * unit) / (known + prior))
        else:
            own_units = self._spread / np.sqrt(np.mean(self._spread**2))
            root = own_units if start % 2 else np.ones(len(own_units))
            self._measure_by(np.diag(root) if self._is_full else root)
        return super().first_centres(start)

    def _stretched(self, vectors: Floats) -> Floats:
        return vectors @ self._root if self._is_full else vectors * self._root

    def _measure_by(self, root: Floats) -> None:
        self._root = root
        self.use(replace(self._plain, points=self._stretched(self._plain.points)))
        if len(self._gaps):
            self._widest = self._widest_gap()
            squares = np.square(self._stretched(self._gaps)).sum(axis=1)
            shortfall = np.maximum(np.square(self._stretched(self._widest)).sum() - squares, 0)
            self.links.set_costs(self._link_weights * np.where(self.links.soft.same, squares, shortfall))

    def _widest_gap(self) -> Floats:
        """Between two rows that are far apart: the farthest from the mean, and the farthest from that."""
        rows = self._stretched(self._rows)
        first = np.einsum("ij,ij->i", rows, rows).argmax()
        rows -= rows[first]
        return self._rows[first] - self._rows[np.einsum("ij,ij->i", rows, rows).argmax()]

    def _scatter(self, vectors: Floats, weights: Floats) -> Floats:
        if self._is_full:
            return (vectors.T * weights) @ vectors
        return np.einsum("i,ij,ij->j", weights, vectors, vectors)

    def _offsets(self, labels: Ints) -> Floats:
        centres = distances.means(self._plain.points, self._plain.weights, labels, self.k, self.pool)
        return self._rows - centres[self.items.row_labels(labels)]

    def update(self, labels: Ints) -> Floats:
        scatter = self._scatter(self._offsets(labels), self._weights)
        if len(self._gaps) and len(violated := self.links.violated_soft(labels[self.links.linked])):
            same, weights = self.links.soft.same[violated], self._link_weights[violated]
            scatter += self._scatter(self._gaps[violated], np.where(same, weights, -weights))
            scatter += self._scatter(self._widest[None], weights[~same].sum(keepdims=True))
        self._learn(scatter / len(self._rows))
        return super().update(labels)

    def _learn(self, scatter: Floats) -> None:
        """Measure by the inverse of this spread within clusters."""
        # A constant feature tells nothing, and would otherwise get the greatest weight.
        if self._is_full:
            variances, axes = np.linalg.eigh(scatter + np.diag(~self._varies))
        else:
            variances, axes = scatter + ~self._varies, np.ones(len(scatter))
        variances = np.maximum(variances, _FLOOR)
        self._log_volume = float(np.log(variances).sum())
        self._measure_by(axes / np.sqrt(variances))

    def evaluate(self, labels: Ints, centres: Floats) -> Run:
        linked, offsets = labels[self.links.linked], self._stretched(self._offsets(labels))
        squares = float(np.einsum("i,ij,ij->", self._weights, offsets, offsets))
        cost = squares + len(offsets) * self._log_volume + self.links.soft_cost(linked)
        root = (self._root.T / self._spread).T
        metric = root @ root.T if self._is_full else root**2
        return Run(labels, self.links.violations(linked), cost, {"metric": metric, "stretch": root})


def solve(call: Call) -> Answer:
    return MpckMeans(call).answer()
