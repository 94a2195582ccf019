"""Linear constraints on per-cluster sums: sizes, counts, capacities, shares and means."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from knowclust.compiler.model.clustering import Clustering, Region
from knowclust.compiler.model.encoder import Bound, Encoder
from knowclust.compiler.model.formulas import HARD
from knowclust.compiler.model.term import DERIVED, EACH, LEAST_VIOLATION, Closure, ClusterTerm, counted
from knowclust.support.arrays import (
    Bools,
    Columns,
    Floats,
    Ints,
    Sets,
    Sparse,
    alike,
    distinct,
    no_floats,
    no_ints,
)
from knowclust.support.graphs import clique_edge_count, clique_edges

SIZE = 0  # The sum that counts every row.
DENSE_CELLS = 1 << 21  # No larger array of entries by clusters is made at once.


@dataclass(frozen=True, eq=False)
class Bounds(Columns):
    """`low <= value <= high`, where either may be infinite. Where a value is always whole, so are its bounds.

    Outside them the violation is `|value - target| * unit + step`.
    """

    low: Floats = field(default_factory=no_floats)
    high: Floats = field(default_factory=no_floats)
    target: Floats = field(default_factory=no_floats)
    unit: Floats = field(default_factory=no_floats)
    step: Floats = field(default_factory=no_floats)

    @property
    def columns(self) -> tuple[Floats, ...]:
        """In the order in which the encoder's `Bound` takes them."""
        return self.low, self.high, self.target, self.unit, self.step

    @property
    def hold_at_zero(self) -> Bools:
        return (self.low <= 0) & (self.high >= 0)

    def violation(self, which: Ints, least: Floats, most: Floats | None = None) -> Floats:
        """Of these entries at these values; or the least at any value from `least` to `most`. `which` broadcasts."""
        most = least if most is None else most
        target = self.target[which]
        amount = np.abs(np.clip(target, least, most) - target) * self.unit[which] + self.step[which]
        is_outside = (most < self.low[which]) | (least > self.high[which])
        return np.where(is_outside, np.maximum(amount, LEAST_VIOLATION), 0.0)


@dataclass(frozen=True, eq=False)
class Linear(ClusterTerm):
    """Each entry bounds a linear combination of a cluster's sums: its line of `factors` times those sums.

    A sum adds up one line of `coefficients` over the cluster's rows: 1 for each row of a counted set, or a column's
    cells. Sum SIZE is there whenever an entry is. An entry with just one factor has 1 for it. There may be 100,000
    short sums, so a dense array of sums by rows or by clusters is safe only for the long ones.
    """

    name = "limit"
    bounds: Bounds = field(default_factory=Bounds)
    factors: Sparse = field(default_factory=Sparse)  # Entries by sums.
    coefficients: Sparse = field(default_factory=Sparse)  # Sums by rows, each in order of row.
    cluster: Ints = field(default_factory=no_ints)
    weight: Floats = field(default_factory=no_floats)
    origin: Ints = field(default_factory=no_ints)

    @classmethod
    def counting(
        cls, n: int, sets: Sets, low: Any, high: Any, cluster: Any = EACH, origin: Any = DERIVED
    ) -> Self:
        """Hard bounds on how many rows of each set a cluster holds. The other arguments broadcast."""
        count = len(sets)
        low, high = np.full(count, low, np.float64), np.full(count, high, np.float64)
        sums = np.where(sets.sizes == n, SIZE, np.arange(1, count + 1))
        counts = Sparse(sets.starts, sets.members, np.ones(len(sets.members)))
        return cls(
            Bounds(low, high, np.where(np.isinf(high), low, high), np.ones(count), np.zeros(count)),
            Sparse(np.arange(count + 1), sums, np.ones(count)),
            Sparse.stack([size_coefficients(n), counts]),
            np.full(count, cluster),
            np.full(count, HARD),
            np.full(count, origin),
        )

    def __len__(self) -> int:
        return len(self.bounds)

    def take(self, which: NDArray[Any]) -> Self:
        """With only the sums that these entries use."""
        which = np.flatnonzero(which) if which.dtype == np.bool_ else which
        if not len(which):
            return type(self)()
        factors = self.factors.take(which)
        sums = distinct(np.r_[SIZE, factors.members])
        return type(self)(
            self.bounds.take(which),
            replace(factors, members=np.searchsorted(sums, factors.members)),
            self.coefficients if len(sums) == len(self.coefficients) else self.coefficients.take(sums),
            self.cluster[which],
            self.weight[which],
            self.origin[which],
        )

    @classmethod
    def join(cls, parts: Sequence["Linear"]) -> Self:
        """They share one sum SIZE: the longest, since lowering leaves it empty in parts that do not use it."""
        if not (parts := [part for part in parts if len(part)]):
            return cls()
        longest = max(parts, key=lambda part: part.coefficients.sizes[SIZE])
        coefficients, factors, before = [longest.coefficients.take(np.array([SIZE]))], [], 0
        for part in parts:
            sums = part.factors.members
            factors.append(replace(part.factors, members=np.where(sums == SIZE, SIZE, sums + before)))
            coefficients.append(part.coefficients.take(np.arange(1, len(part.coefficients))))
            before += len(part.coefficients) - 1
        return cls(
            Bounds.join([part.bounds for part in parts]),
            Sparse.stack(factors),
            parts[0].coefficients if len(parts) == 1 else Sparse.stack(coefficients),
            np.concatenate([part.cluster for part in parts]),
            np.concatenate([part.weight for part in parts]),
            np.concatenate([part.origin for part in parts]),
        )

    # ---- What the entries say.

    @cached_property
    def lone_sum(self) -> Ints:
        """For each entry, the sum that it bounds if that is all it does, and otherwise -1."""
        is_lone, lone = self.factors.sizes == 1, np.full(len(self), -1)
        lone[is_lone] = self.factors.members[self.factors.starts[:-1][is_lone]]
        return lone

    @cached_property
    def counts_rows(self) -> Bools:
        """For each sum, whether all its coefficients are 1."""
        return self.coefficients.totals(self.coefficients.values != 1) == 0

    @cached_property
    def is_count(self) -> Bools:
        """Which entries bound the size, or the number of rows of one set."""
        return (self.lone_sum >= 0) & self.counts_rows[self.lone_sum]

    @property
    def is_size(self) -> Bools:
        return self.lone_sum == SIZE

    def counted_rows(self, which: NDArray[Any] | slice = slice(None)) -> Sparse:
        """The coefficients behind these entries, each of which has a lone sum."""
        return self.coefficients.take(self.lone_sum[which])

    def row_values(self) -> Sparse:
        """Entries by rows: what each row adds to each entry's value."""
        parts = self.coefficients.take(self.factors.members)
        values = parts.values * np.repeat(self.factors.values, parts.sizes)
        unsummed = Sparse(parts.starts[self.factors.starts], parts.members, values)
        is_summed = self.factors.sizes.max(initial=0) <= 1
        return unsummed if is_summed else unsummed.renamed(np.arange(parts.members.max(initial=0) + 1))

    def size_bounds(self, n: int, k: int) -> tuple[Floats, Floats]:
        """The least and the greatest size that the hard entries on size alone allow each of k clusters."""
        low, high = self.tightest_bounds(self.is_size & self.is_hard & (self.cluster < k), 1, n, k)
        return low[:k], high[:k]

    def tightest_bounds(self, which: Bools, least: int, most: int, k: int) -> tuple[Floats, Floats]:
        """From entries on one count, which is from `least` to `most` anyway: for k clusters, and last for any other."""
        low, high = np.full(k + 1, float(least)), np.full(k + 1, float(most))
        np.maximum.at(low, self.cluster[which], np.ceil(self.bounds.low[which]))
        np.minimum.at(high, self.cluster[which], np.floor(self.bounds.high[which]))
        return np.maximum(low, low[EACH]), np.minimum(high, high[EACH])

    @cached_property
    def monotony(self) -> tuple[Bools, Bools]:
        """Which entries still hold when a cluster loses rows, and which when it gains them."""
        coefficients, lone = self.coefficients, self.lone_sum
        grows = (lone >= 0) & (coefficients.totals(coefficients.values < 0) == 0)[lone]
        low, high = self.bounds.low, self.bounds.high
        return grows & (low <= (lone == SIZE)), grows & (high >= coefficients.totals()[lone])

    @property
    def closed_under(self) -> Closure:
        if len(self.numbered_clusters):
            return Closure.NONE
        losing, gaining = self.monotony
        return Closure.of(split=losing.all(), merge=gaining.all())

    @property
    def scope(self) -> Sets:
        return self.row_values()

    @property
    def named_rows(self) -> Sets:
        """Those of the sums that leave some row out."""
        sums, sizes = self.factors.members, self.coefficients.sizes
        is_partial = sizes[sums] < sizes[SIZE]
        rows = self.coefficients.take(sums[is_partial])
        return Sets.from_pairs(len(self), self.factors.owners[is_partial][rows.owners], rows.members)

    def describe(self) -> str:
        return f"{super().describe()} on a cluster's size, counts or sums"

    # ---- On a clustering.

    def values(self, clustering: Clustering) -> Floats:
        """Entries by clusters, as a dense array."""
        factors, values = self.factors, np.zeros((len(self), clustering.k))
        products = clustering.sums(self.coefficients)[factors.members] * factors.values[:, None]
        np.add.at(values, factors.owners, products)
        return values

    def violation_by_cluster(self, clustering: Clustering) -> Sparse:
        if len(self) * clustering.k <= max(DENSE_CELLS, clustering.k):
            violations = self.bounds.violation(np.arange(len(self))[:, None], self.values(clustering))
            return self.in_scope(violations, clustering)
        # A lone sum that holds at 0 can only be violated in a cluster that holds one of its rows.
        is_local = (self.lone_sum >= 0) & (self.cluster == EACH) & self.bounds.hold_at_zero
        local, others = np.flatnonzero(is_local), np.flatnonzero(~is_local & (self.cluster == EACH))
        numbered = np.flatnonzero(self.cluster != EACH)
        sums = clustering.sparse_sums(self.counted_rows(local))
        parts = [replace(sums, values=self.bounds.violation(local[sums.owners], sums.values)).without_zeros()]
        chunks = max(1, min(len(others), 2 * len(others) * clustering.k // DENSE_CELLS + 1))
        parts += [
            self.take(chunk).violation_by_cluster(clustering) for chunk in np.array_split(others, chunks)
        ]
        parts.append(self.take(numbered)._violation_in_own_cluster(clustering))
        return Sparse.stack(parts).take(np.argsort(np.r_[local, others, numbered]))

    def _violation_in_own_cluster(self, clustering: Clustering) -> Sparse:
        """Of entries that are each about one cluster."""
        live = np.flatnonzero(np.isin(self.cluster, clustering.used))
        own, factors = self.cluster[live], self.factors.take(live)
        sums = clustering.sparse_sums(self.coefficients).at(factors.members, own[factors.owners])
        violations = self.bounds.violation(live, factors.totals(factors.values * sums))
        return Sparse.summing(len(self), live, own, violations).without_zeros()

    def encode_where(self, out: Encoder, clusters: Ints, active: Ints) -> None:
        count = len(out.member)
        lengths = self.factors.totals(self.coefficients.sizes[self.factors.members])
        out.formula.expect(np.minimum(lengths, count).sum() * clusters.shape[1] / 2)
        table = self.contract(out.component).row_values()
        shapes = (table.values_of(entry).tobytes() for entry in range(len(self)))
        # Entries that differ only in their rows, such as those of a loop, are encoded together.
        for (_, *bound), entries in alike(shapes, *self.bounds.columns, self.weight):
            values = table.values_of(entries[0])
            held = table.members[table.entries(entries)].reshape(len(entries), len(values))
            literals = out.member[held.T[:, :, None], clusters[entries]]
            literals = literals.reshape(len(values), clusters[entries].size)
            origin = np.repeat(self.origin[entries], clusters.shape[1])
            out.bound(origin, active[entries].ravel(), literals, values, Bound(*bound), len(values) == count)

    def over_rows(self, region: Region) -> Self:
        # A small region is looked up in a few long sums sooner than they are read through.
        if 4 * len(self.coefficients) * (len(region.rows) + 1000) < len(self.coefficients.members):
            return replace(self, coefficients=self.coefficients.columns(region.rows))
        return self.contract(region.position)

    def restrict(self, region: Region) -> Self:
        inside = super().restrict(region)
        assert inside is not None
        is_empty = inside.factors.totals(inside.coefficients.sizes[inside.factors.members]) == 0
        is_idle = is_empty & inside.bounds.hold_at_zero
        return inside.take(~is_idle) if is_idle.any() else inside

    def contract(self, group: Ints) -> Self:
        """A group's coefficient is the sum of its rows'. So sum SIZE still counts rows."""
        return replace(self, coefficients=self.coefficients.renamed(group))


class Cliques(Linear):
    """Hard, for each cluster: `count(S) <= 1`. So no two rows of S share a cluster."""

    name = "clique"

    @cached_property
    def rows(self) -> Sparse:
        """Each clique's rows. After contraction, a group that holds several of them has their number as its value."""
        return self.counted_rows()

    @property
    def pair_count(self) -> int:
        return clique_edge_count(self.rows)

    def cannot_links(self) -> tuple[Ints, Ints, Ints]:
        """The pairs that the cliques stand for, and the origin of each."""
        sizes = self.rows.sizes
        return *clique_edges(self.rows), np.repeat(self.origin, sizes * (sizes - 1) // 2)

    def describe(self) -> str:
        return f"{counted(len(self), self.name)} of cannot-links, standing for {self.pair_count:,} pairs"


def size_coefficients(n: int) -> Sparse:
    return Sparse(np.array([0, n]), np.arange(n), np.ones(n))
