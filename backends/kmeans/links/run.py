"""One clustering under way: the kernels' arrays, and the calls that move it on."""

import numpy as np

from knowclust.backends.contract import Budget
from knowclust.backends.kmeans import distances
from knowclust.backends.kmeans.items import Items
from knowclust.backends.kmeans.lanes import WIDTH
from knowclust.backends.kmeans.links import moves
from knowclust.backends.kmeans.links.moves import GAIN, NOISE, WORK, Clusters, Graph, State
from knowclust.backends.kmeans.pool import Pool
from knowclust.compiler.arrays import Floats, Ints

_LONGEST_CHAIN = 64
_NO_GUIDE = np.zeros(0, np.uint32)


def gumbel_noise(k: int) -> np.ndarray:
    uniform = np.random.default_rng(0).uniform(1e-9, 1 - 1e-9, NOISE + k + WIDTH)
    return np.log(-np.log(uniform)).astype(np.float32)


class Run:
    """`labels` must leave no cluster empty. `prices` becomes the run's own."""

    def __init__(
        self, items: Items, graph: Graph, labels: Ints, prices: np.ndarray, k: int, pool: Pool, budget: Budget
    ) -> None:
        (count, d), padded = items.points.shape, -(-k // WIDTH) * WIDTH
        sums, masses = distances.sums(items.points, items.weights, labels, k, pool)
        centres = sums / masses[:, None]
        columns, lightness = np.full((d, padded), np.inf, np.float32), np.ones(padded, np.float32)
        columns[:, :k], lightness[:k] = centres.T, 1 / masses
        clusters = Clusters(
            sums,
            masses,
            np.bincount(labels, minlength=k),
            columns,
            lightness,
            np.arange(padded, dtype=np.float32),
            np.empty(padded, np.float32),
            centres,
            np.zeros(k),
        )
        self.state = State(
            labels.astype(np.uint32),
            prices,
            np.ones(count, np.bool_),
            np.zeros(count, np.uint32),
            np.full(count, -1, np.float32),
            np.zeros(5),
        )
        self._arrays = (items.points, items.weights, graph, clusters, self.state)
        self._graph, self._k, self._budget = graph, k, budget

    @property
    def work(self) -> float:
        return float(self.state.progress[WORK])

    def sweep(
        self, schedule: Floats, floors: np.ndarray, noise: np.ndarray, seed: int, enough: float
    ) -> None:
        self.state.progress[:WORK] = 0
        while not self._budget.expired():
            seed += 1
            if moves.sweep(*self._arrays, floors, schedule, noise, seed, enough):
                break

    def chains(self, strong: float, guide: np.ndarray = _NO_GUIDE) -> float:
        """One pass over the items, which breaks no hard link. What it gained."""
        self.state.progress[:WORK] = 0
        count = len(self.state.labels)
        chain = np.empty((count if self._k == 2 else _LONGEST_CHAIN, 2), np.uint32)
        tried = np.full(count, self._k, np.uint32)
        while not (self._budget.expired() or moves.chains(*self._arrays, guide, chain, tried, strong)):
            pass
        return float(self.state.progress[GAIN])

    def charge_in_full(self) -> None:
        """From here on every link costs its limit, so that no move makes the true cost worse."""
        self.state.prices[:] = self._graph.limits
        self.state.due[:] = -1
