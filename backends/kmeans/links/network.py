"""A form's cannot-links and soft links as one graph over its blocks."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from knowclust.backends.kmeans.links import moves
from knowclust.backends.kmeans.links.moves import FIRM, Graph
from knowclust.compiler.arrays import Floats, Ints, components, distinct
from knowclust.compiler.normal import NormalForm
from knowclust.compiler.views import listed_cannot_links

_SOFT_RANGE = (1e-30, 1e-6 * FIRM)  # Prices steer the search in float32, and a hard link outweighs any.


@dataclass(frozen=True, eq=False)
class Network:
    """Each linked pair of blocks as a hard link, a soft one, or one of each. The hard ones come first."""

    count: int
    a: Ints
    b: Ints
    soft_prices: Floats  # What sharing a cluster costs: negative where the two had rather be together.
    hopeless: bool  # A cannot-link lies inside a block.

    @classmethod
    def of(cls, form: NormalForm, penalty: float) -> "Network":
        count, block, soft = form.blocks.count, form.blocks.of_row, form.soft_links

        def keys(a: Ints, b: Ints) -> Ints:
            return np.minimum(a, b) * count + np.maximum(a, b)

        cannot = listed_cannot_links(form)
        hard = distinct(keys(block[cannot.a], block[cannot.b]))
        pairs, which = np.unique(keys(block[soft.a], block[soft.b]), return_inverse=True)
        prices = penalty * np.bincount(which, np.where(soft.same, -soft.weight, soft.weight), len(pairs))
        a, b = np.divmod(np.concatenate([hard, pairs[prices != 0]]), count)
        prices, inside = prices[prices != 0], a == b
        if inside.any():
            a, b, prices = a[~inside], b[~inside], prices[~inside[len(hard) :]]
        return cls(count, a, b, prices, bool(inside[: len(hard)].any()))

    @property
    def hard_count(self) -> int:
        return len(self.a) - len(self.soft_prices)

    @cached_property
    def graph(self) -> Graph:
        limits = np.full(len(self.a), FIRM, np.float32)
        limits[self.hard_count :] = np.copysign(np.abs(self.soft_prices).clip(*_SOFT_RANGE), self.soft_prices)
        ends = 2 * len(limits)
        graph = Graph(
            np.zeros(self.count + 1, np.uint32),
            np.empty(ends, np.uint32),
            np.empty(ends, np.uint32),
            np.empty(ends, np.float32),
        )
        moves.connect(self.a, self.b, limits, graph)
        return graph

    def two_coloured(self, labels: np.ndarray, weights: Floats) -> Ints:
        """Of the splits in two that meet the hard links, the one most like these labels."""
        even, odd = self._parities
        part, side = np.minimum(even, odd), even > odd
        votes = np.bincount(part, np.where(labels == side, weights, -weights))
        return (side ^ (votes < 0)[part]).astype(np.int64)

    @property
    def is_bipartite(self) -> bool:
        even, odd = self._parities
        return bool((even != odd).all())

    @cached_property
    def _parities(self) -> tuple[Ints, Ints]:
        """Each block's two choices of two clusters, numbered alike where they force one another."""
        a, b = 2 * self.a[: self.hard_count], 2 * self.b[: self.hard_count]
        _, part = components(2 * self.count, np.r_[a, a + 1], np.r_[b + 1, b])
        return part[::2], part[1::2]

    def misses(self, labels: np.ndarray) -> tuple[int, float]:
        """The number of hard links broken, and the price of the soft ones broken."""
        together = labels[self.a] == labels[self.b]
        broken = int(np.count_nonzero(together[: self.hard_count])) + self.hopeless
        if not len(self.soft_prices):
            return broken, 0.0
        missed = together[self.hard_count :] == (self.soft_prices > 0)
        return broken, float(np.abs(self.soft_prices[missed]).sum())
