"""One clustering under way: the kernels' arrays, and the calls that move it on."""

from dataclasses import dataclass

import numpy as np

from knowclust.backends.kmeans.links import moves
from knowclust.backends.kmeans.links.moves import GAIN, NOISE, PRESSED, WORK, Clusters, Graph, State
from knowclust.backends.memetic import distances
from knowclust.backends.memetic.items import Items
from knowclust.backends.memetic.simd import WIDTH
from knowclust.support.arrays import Floats
from knowclust.support.budget import Budget
from knowclust.support.threads import Pool

_LONGEST_CHAIN = 64
_CALL_WORK = 6e3
_NO_GUIDE = np.zeros(0, np.uint32)


def gumbel_noise(k: int) -> np.ndarray:
    uniform = np.random.default_rng(0).uniform(1e-9, 1 - 1e-9, NOISE + k + WIDTH)
    return np.log(-np.log(uniform)).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Ground:
    """What all the runs of one search share."""

    items: Items
    k: int
    graph: Graph
    noise: np.ndarray
    strong: float  # A soft link that costs more than this drags its other item along in a chain.
    enough: float  # A pass of chains that gains no more than this is the last.
    pool: Pool
    budget: Budget


class Run:
    """The labels that it starts from must leave no cluster empty."""

    def __init__(self, ground: Ground, labels: np.ndarray, prices: np.ndarray | None = None) -> None:
        items, k = ground.items, ground.k
        (count, d), padded = items.points.shape, -(-k // WIDTH) * WIDTH
        sums, masses = distances.sums(items.points, items.weights, labels, k, ground.pool)
        centres = sums / masses[:, None]
        columns, lightness = np.full((d, padded), np.inf, np.float32), np.ones(padded, np.float32)
        columns[:, :k], lightness[:k] = centres.T, 1 / masses
        clusters = Clusters(
            sums=sums,
            masses=masses,
            sizes=np.bincount(labels, minlength=k),
            columns=columns,
            lightness=lightness,
            numbers=np.arange(padded, dtype=np.float32),
            pressure=np.empty(padded, np.float32),
            earlier=centres,
            travelled=np.zeros(k),
        )
        self.labels = labels.astype(np.uint32)
        self.prices = np.zeros_like(ground.graph.limits) if prices is None else prices.copy()
        self._state = State(
            labels=self.labels,
            prices=self.prices,
            pressed=np.ones(count, np.bool_),
            rival=np.zeros(count, np.uint32),
            due=np.full(count, -1, np.float32),
            progress=np.zeros(WORK + 1),
        )
        self._ground, self._arrays = (
            ground,
            (items.points, items.weights, ground.graph, clusters, self._state),
        )

    @property
    def work(self) -> float:
        return float(self._state.progress[WORK])

    def sweep(self, schedule: Floats, seed: int = 0) -> bool:
        """Whether prices had stopped rising by the end."""
        ground = self._begin()
        while not ground.budget.expired():
            seed += 1
            if moves.sweep(*self._arrays, schedule, ground.noise, seed):
                break
        return bool(self._state.progress[PRESSED] == 0)

    def chains(self, guide: np.ndarray = _NO_GUIDE) -> bool:
        """Take the chains towards `guide`, or the Kempe chains, that pay. Whether they gained much."""
        ground, count = self._begin(), len(self.labels)
        # With two clusters every chain is a whole component, and no item is in two of them.
        chain = np.empty((count if ground.k == 2 else _LONGEST_CHAIN, 2), np.uint32)
        tried, guide = np.full(count, ground.k, np.uint32), guide.astype(np.uint32, copy=False)
        while not (
            ground.budget.expired() or moves.chains(*self._arrays, guide, chain, tried, ground.strong)
        ):
            pass
        return bool(self._state.progress[GAIN] > ground.enough)

    def charge_in_full(self, look_again: bool) -> None:
        """From here on every link costs its limit, so that no cold move makes the true cost worse."""
        self.prices[:] = self._ground.graph.limits
        if look_again:
            self._state.due[:] = -1

    def _begin(self) -> Ground:
        self._state.progress[:WORK] = 0
        self._state.progress[WORK] += _CALL_WORK
        return self._ground
