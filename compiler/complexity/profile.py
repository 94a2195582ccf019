"""What a model's hard rules come to: the facts that classification and the polynomial algorithms both use."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from knowclust.compiler.complexity.laminar import LaminarCounts, laminar_order
from knowclust.compiler.complexity.presolve import pins_as_links, without_redundant
from knowclust.compiler.model.metric import Metric
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.term import Closure, Term
from knowclust.compiler.terms.diameter import Diameter
from knowclust.compiler.terms.disjunctions import Bicliques
from knowclust.compiler.terms.linear import Cliques, Linear
from knowclust.compiler.terms.links import CannotLinks, MustLinks
from knowclust.compiler.terms.neighbourhoods import Nearest
from knowclust.support import graphs
from knowclust.support.arrays import Bools, Floats, Ints, Sets, distinct, no_floats
from knowclust.support.geometry import queries
from knowclust.support.interrupt import Expired, never, poll

APART = (CannotLinks, Cliques, Bicliques, Diameter)  # The kinds that only keep pairs of rows apart.


@dataclass(frozen=True)
class ProfileLimits:
    implied_pairs: int = 2_000_000  # With more, the cannot-link graph is not built,
    measured_rows: int = 1000  # nor under a diameter with more rows.
    signature_rules: int = 31  # Bicliques, each of which takes two bits of a word.
    pinned_clusters: int = 1000  # Each two of them get a cannot-link.


def _shared_points(metrics: Iterable[Metric]) -> Floats | None:
    """The coordinates, if there are any metrics and all have the same."""
    each = [metric.coordinates for metric in set(metrics)]
    return each[0] if each and all(np.array_equal(other, each[0]) for other in each[1:]) else None


class Profile:
    """Of a model with only hard rules and nothing pending. Each fact is worked out when first asked for."""

    def __init__(self, model: Model, expired: Expired = never, limits: ProfileLimits | None = None) -> None:
        self.expired, self._limits = expired, limits or ProfileLimits()
        self._unpinned, self.pins = pins_as_links(model, self._limits.pinned_clusters)
        self.component_count = self._unpinned.components.count if len(self._unpinned[MustLinks]) else model.n
        self.counts = model.counts[: np.searchsorted(model.counts, self.component_count, "right")]

    @cached_property
    def model(self) -> Model:
        """The presolved model. Labels that meet it need `pins.renumbered`."""
        return without_redundant(self._unpinned, self.expired)

    def poll(self) -> None:
        poll(self.expired)

    @property
    def least(self) -> int:
        return int(self.counts[0])

    @property
    def most(self) -> int:
        return int(self.counts[-1])

    @property
    def has_must(self) -> bool:
        return self.component_count < self.model.n

    def only(self, *kinds: type[Term]) -> bool:
        """Whether there are no rules but these and must-links. A diameter counts only if it is for each cluster."""
        return self.model.only(MustLinks, *kinds) and not len(self.model[Diameter].numbered_clusters)

    @property
    def survives_splitting(self) -> bool:
        """Whether a valid clustering stays valid when it is split into its must-link components."""
        is_exempt = not (len(self.model[Nearest]) and self.has_must)  # A row alone needs no neighbour.
        return is_exempt and self.model.without(MustLinks, Nearest).closed_under(Closure.SPLIT)

    @property
    def survives_merging(self) -> bool:
        return self.model.closed_under(Closure.MERGE)

    # ---- Counts.

    def size_limits(self) -> tuple[Floats, Floats]:
        """The least and greatest size of the numbered clusters from 0 on, and last, of any other."""
        return self.limits(self.model[Linear].is_size, 1, self.model.n)

    def limits(self, which: Bools, least: int, most: int) -> tuple[Floats, Floats]:
        """Likewise for these linear entries, which bound one count that lies from `least` to `most` anyway."""
        linear = self.model[Linear]
        return linear.tightest_bounds(which, least, most, int(linear.cluster[which].max(initial=-1)) + 1)

    @cached_property
    def counted(self) -> Ints | None:
        """The set whose count is bounded, if there is just one besides the cliques."""
        linear = self.model[Linear]
        sets = linear.counted_rows(linear.is_count)
        if not len(sets) or np.ptp(sets.sizes) or (sets.members.reshape(len(sets), -1) != sets[0]).any():
            return None
        return sets[0]

    @cached_property
    def laminar(self) -> LaminarCounts | None:
        """The counted sets and cliques, or None if two of them overlap without one holding the other."""
        linear, cliques, n = self.model[Linear], self.model[Cliques], self.model.n
        which = linear.is_count & ~linear.is_size
        sets = Sets.join([linear.counted_rows(which), cliques.rows])
        if (place := laminar_order(sets, n)) is None:
            return None
        low, high = self.size_limits()
        return LaminarCounts(
            np.r_[n, sets.sizes],
            np.ceil(np.r_[low[-1], linear.bounds.low[which], cliques.bounds.low]),
            np.floor(np.r_[high[-1], linear.bounds.high[which], cliques.bounds.high]),
            place,
        )

    # ---- Rows that are kept apart.

    @cached_property
    def axis(self) -> tuple[Floats, float] | None:
        """The column and the limit, if there are diameters and all lie along one column."""
        diameter = self.model[Diameter].for_each_cluster
        points = _shared_points(diameter.metric)
        return None if points is None or points.shape[1] > 1 else (points[:, 0], float(diameter.limit.min()))

    def _signatures(self, left: bool) -> Ints | None:
        """For each component, a bit for the right side of each biclique that it meets, and if asked, the left."""
        bicliques, components = self.model[Bicliques], self.model.components
        if len(bicliques) > self._limits.signature_rules:
            return None
        bits = np.zeros(components.count, np.int64)
        for i in range(len(bicliques)):
            bits[components.of_row[bicliques.right[i]]] |= 1 << i
            if left:
                bits[components.of_row[bicliques.left[i]]] |= 1 << i + self._limits.signature_rules
        return bits

    @cached_property
    def sides(self) -> Ints | None:
        """A colour for each component by its side of each biclique, where there is no other rule."""
        bits = self._signatures(False) if self.only(Bicliques) else None
        return None if bits is None else np.searchsorted(distinct(bits), bits)

    @cached_property
    def apart_graph(self) -> tuple[Sets, Ints] | None:
        """The whole cannot-link graph and each component's vertex in it, or None if it has too many edges to list.

        Components that are only in bicliques, and on the same sides of them, share one vertex.
        """
        model, component = self.model, self.model.components.of_row
        cannot, cliques, bicliques = model[CannotLinks], model[Cliques], model[Bicliques]
        diameter = model[Diameter].for_each_cluster
        limits = self._limits
        if cliques.pair_count > limits.implied_pairs or (len(diameter) and model.n > limits.measured_rows):
            return None
        pairs = [(cannot.a, cannot.b), graphs.clique_edges(cliques.rows)]
        pairs += [metric.far_pairs(limit, self.expired) for metric, limit, _ in diameter.distinct_bounds()]
        a, b = (component[np.concatenate(ends)] for ends in zip(*pairs, strict=True))
        vertex = np.arange(self.component_count)
        if len(bicliques):
            if (bits := self._signatures(True)) is not None:
                bits[a], bits[b] = -1 - a, -1 - b
                vertex = np.searchsorted(distinct(bits), bits)
            left, right = (side.renamed(vertex[component]) for side in (bicliques.left, bicliques.right))
            if left.sizes @ right.sizes > limits.implied_pairs:
                return None
            lefts, rights = graphs.biclique_edges(left, right)
            a, b = np.r_[vertex[a], lefts], np.r_[vertex[b], rights]
        self.poll()
        return graphs.from_edges(int(vertex.max()) + 1, a, b), vertex

    @cached_property
    def peeling(self) -> graphs.Peeling | None:
        if self.apart_graph is None:
            return None
        self.poll()
        return graphs.peel(self.apart_graph[0])

    # ---- Neighbours.

    @cached_property
    def neighbourhood(self) -> tuple[Floats, float] | None:
        """The points and the radius, if all neighbour rules measure the same points."""
        nearest = self.model[Nearest]
        points = _shared_points(nearest.metric)
        return None if points is None else (points, float(nearest.radius.min()))

    def isolated(self, labels: Ints | None = None) -> Bools:
        """The rows with no other row within the radius, or none with their label."""
        points, radius = self.neighbourhood or (no_floats(), 0.0)
        return queries.isolated(points, radius, labels, self.expired)
