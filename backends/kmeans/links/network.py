"""A form's cannot-links and soft links as one graph over its blocks."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from knowclust.backends.kmeans.links.moves import FIRM, Graph
from knowclust.compiler.normal import NormalForm
from knowclust.compiler.views import listed_cannot_links
from knowclust.support.arrays import Bools, Floats, Ints, distinct
from knowclust.support.jit import kernel

_SOFT_RANGE = (1e-30, 1e-6 * FIRM)  # Prices steer the search in float32, and a hard link outweighs any.


@dataclass(frozen=True, eq=False)
class Sides:
    """Each block's component under the hard links, and which of that component's two sides it is on."""

    part: np.ndarray
    side: Bools

    def most_like(self, labels: np.ndarray, weights: Floats) -> Ints:
        """Of the splits in two that meet the hard links, the one that moves the least weight."""
        votes = np.bincount(self.part, np.where(labels == self.side, weights, -weights))
        return (self.side ^ (votes < 0)[self.part]).astype(np.int64)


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
        _connect(self.a, self.b, limits, graph)
        return graph

    @cached_property
    def sides(self) -> Sides | None:
        """None where the hard links have an odd cycle."""
        part, side = np.full(self.count, -1, np.int32), np.zeros(self.count, np.bool_)
        return Sides(part, side) if _two_colour(self.graph, part, side, np.empty_like(part)) else None

    def misses(self, labels: np.ndarray) -> tuple[int, float]:
        """The number of hard links broken, and the price of the soft ones broken."""
        together = labels[self.a] == labels[self.b]
        broken = int(np.count_nonzero(together[: self.hard_count])) + self.hopeless
        if not len(self.soft_prices):
            return broken, 0.0
        missed = together[self.hard_count :] == (self.soft_prices > 0)
        return broken, float(np.abs(self.soft_prices[missed]).sum())


@kernel(_nrt=False)
def _connect(a: Ints, b: Ints, limits: np.ndarray, graph: Graph) -> None:
    """Fill in a graph whose `starts` are zero."""
    starts = graph.starts
    for link in range(len(a)):
        starts[a[link]] += 1
        starts[b[link]] += 1
    for i in range(1, len(starts)):
        starts[i] += starts[i - 1]
    for link in range(len(a)):
        starts[a[link]] -= 1
        starts[b[link]] -= 1
        here, there = starts[a[link]], starts[b[link]]
        graph.other[here], graph.twin[here], graph.limits[here] = b[link], there, limits[link]
        graph.other[there], graph.twin[there], graph.limits[there] = a[link], here, limits[link]


@kernel(_nrt=False)
def _two_colour(graph: Graph, part: np.ndarray, side: Bools, waiting: np.ndarray) -> bool:
    for root in range(len(part)):
        if part[root] >= 0:
            continue
        part[root], waiting[0], count = root, root, 1
        while count:
            count -= 1
            i = waiting[count]
            for entry in range(graph.starts[i], graph.starts[i + 1]):
                other = graph.other[entry]
                if graph.limits[entry] < FIRM / 2:
                    continue
                if part[other] < 0:
                    part[other], side[other], waiting[count] = root, not side[i], other
                    count += 1
                elif side[other] == side[i]:
                    return False
    return True
