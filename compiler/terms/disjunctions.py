"""And/or formulas about one cluster at a time, whose leaves are any cluster terms."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from operator import and_
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from knowclust.compiler.model.clustering import Clustering, Region
from knowclust.compiler.model.encoder import Encoder
from knowclust.compiler.model.formulas import Evaluator, Formulas, OverFormulas
from knowclust.compiler.model.term import EACH, Closure, ClusterTerm, all_or_none, counted
from knowclust.compiler.terms.linear import DENSE_CELLS, SIZE, Linear
from knowclust.compiler.terms.radius import Radius
from knowclust.support.arrays import Ints, Sets, Sparse, no_ints, offsets
from knowclust.support.graphs import biclique_edges

C = TypeVar("C", bound=ClusterTerm)


@dataclass(frozen=True, eq=False)
class Disjunctions(OverFormulas, ClusterTerm):
    """Each formula has an ANY at its root. Its leaves number the entries of `conditions`, taken end to end.

    There is one condition of each kind, and each of its entries is one leaf, with that formula's cluster, weight and
    origin.
    """

    name = "either-or formula"
    formulas: Formulas = field(default_factory=Formulas)
    conditions: tuple[ClusterTerm, ...] = ()
    cluster: Ints = field(default_factory=no_ints)

    @classmethod
    def of(cls, formulas: Formulas, parts: Sequence[ClusterTerm], cluster: Ints) -> Self:
        """From formulas whose leaves number the entries of any parts, end to end. Entries may be shared or unused."""
        owners, leaves = formulas.leaves
        part_of = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
        conditions: list[ClusterTerm] = []
        numbers = np.empty(len(leaves), np.int64)
        for kind in sorted({type(part) for part in parts}, key=lambda kind: kind.name):
            is_kind = np.array([type(part) is kind for part in parts])[part_of]
            if not len(here := np.flatnonzero(is_kind[leaves])):
                continue
            joined = kind.join([part for part in parts if type(part) is kind])
            entries = joined.take(offsets(is_kind)[leaves[here]])
            numbers[here], of = sum(map(len, conditions)) + np.arange(len(here)), owners[here]
            stated = {"cluster": cluster[of], "weight": formulas.weight[of], "origin": formulas.origin[of]}
            conditions.append(replace(entries, **stated))  # type: ignore[type-var]
        return cls(formulas.with_leaves(numbers), tuple(conditions), cluster)

    def with_origin(self, origin: Ints) -> Self:
        return self.of(replace(self.formulas, origin=origin), self.conditions, self.cluster)

    def take(self, which: NDArray[Any]) -> Self:
        formulas, leaves = self.formulas.take(which)
        return self.of(formulas.with_leaves(leaves), self.conditions, self.cluster[which])

    @classmethod
    def join(cls, parts: Sequence["Disjunctions"]) -> Self:
        leaf_counts = [sum(map(len, part.conditions)) for part in parts]
        return cls.of(
            Formulas.join([part.formulas for part in parts], leaf_counts),
            [condition for part in parts for condition in part.conditions],
            np.concatenate([no_ints(), *(part.cluster for part in parts)]),
        )

    def condition(self, kind: type[C]) -> tuple[C, int]:
        """The leaves of one kind, and the number of the first."""
        first = 0
        for condition in self.conditions:
            if type(condition) is kind:
                return condition, first
            first += len(condition)
        return kind(), first

    def about(self, cluster: Ints) -> Self:
        return self.of(self.formulas, self.conditions, cluster)

    def at_sites(self, sites: Ints) -> Self:
        return replace(self, conditions=tuple(condition.at_sites(sites) for condition in self.conditions))

    @property
    def numbered_clusters(self) -> Ints:
        return np.r_[self.cluster[self.cluster != EACH], self.condition(Radius)[0].numbered_clusters]

    def violation_by_cluster(self, clustering: Clustering) -> Sparse:
        if not len(self):
            return Sparse()
        has_many_cells = len(self) * clustering.k > len(clustering.labels)
        if has_many_cells and (local := self._local_violations(clustering)) is not None:
            return local
        if len(self) > 1 and len(self.formulas.node) * clustering.k > DENSE_CELLS:
            halves = np.array_split(np.arange(len(self)), 2)
            return Sparse.stack([self.take(half).violation_by_cluster(clustering) for half in halves])
        leaves = Sparse.stack([condition.violation_by_cluster(clustering) for condition in self.conditions])
        return Sparse.of_dense(Evaluator(self.formulas)(leaves.dense(clustering.k)))

    def _local_violations(self, clustering: Clustering) -> Sparse | None:
        """For formulas over lone sums that hold at 0: only a cluster with one of their rows can break them."""
        linear, *others = self.conditions
        if others or not isinstance(linear, Linear) or (linear.lone_sum <= SIZE).any():
            return None
        leaves_at_zero = linear.bounds.violation(np.arange(len(linear)), np.zeros(len(linear)))
        at_zero = Evaluator(self.formulas)(leaves_at_zero)
        if at_zero.any() or (self.cluster != EACH).any() or (scope := self.scope) is None:
            return None
        touched, sums = clustering.touched(scope), clustering.sparse_sums(linear.counted_rows())
        formulas, entries = self.formulas.take(touched.owners)
        values = sums.at(entries, touched.members[formulas.leaves[0]])
        violations = Evaluator(formulas)(linear.bounds.violation(entries, values))
        return Sparse(touched.starts, touched.members, violations).without_zeros()

    def encode_where(self, out: Encoder, clusters: Ints, active: Ints) -> None:
        owners, leaves = self.formulas.leaves
        order, first = np.argsort(leaves), 0
        clusters, active = clusters[owners[order]], out.branches(self.formulas, active)[order]
        for condition in self.conditions:
            entries = slice(first, first := first + len(condition))
            condition.encode_where(out, clusters[entries], active[entries])

    @property
    def closed_under(self) -> Closure:
        """A cluster term is closed only where it holds of every subset, or of every superset; so then is the formula."""
        return reduce(and_, (leaves.closed_under for leaves in self.conditions), ~Closure.NONE)

    @property
    def scope(self) -> Sets | None:
        scopes = [scope for condition in self.conditions if (scope := condition.scope) is not None]
        return self._union_over_leaves(scopes) if len(scopes) == len(self.conditions) else None

    @property
    def named_rows(self) -> Sets:
        return self._union_over_leaves([condition.named_rows for condition in self.conditions])

    def _union_over_leaves(self, by_condition: Sequence[Sets]) -> Sets:
        owners, leaves = self.formulas.leaves
        rows = Sets.join(by_condition).take(leaves)
        return Sets.from_pairs(len(self), owners[rows.owners], rows.members)

    def over_rows(self, region: Region) -> Self | None:
        return self._with([condition.over_rows(region) for condition in self.conditions])

    def contract(self, group: Ints) -> Self | None:
        return self._with([condition.contract(group) for condition in self.conditions])

    def _with(self, conditions: Sequence[ClusterTerm | None]) -> Self | None:
        whole = all_or_none(conditions)
        return None if whole is None else replace(self, conditions=whole)

    def describe(self) -> str:
        return f"{super().describe()} over a cluster"


class Bicliques(Disjunctions):
    """Hard, for each cluster: `count(A) <= 0 or count(B) <= 0`. So no row of A shares a cluster with a row of B."""

    name = "biclique"

    @cached_property
    def left(self) -> Sparse:
        return self._side(1)

    @cached_property
    def right(self) -> Sparse:
        return self._side(2)

    def _side(self, place: int) -> Sparse:
        return self.condition(Linear)[0].counted_rows(self.formulas.node[self.formulas.starts[:-1] + place])

    def restrict(self, region: Region) -> Self:
        """Without those that have lost a side, since methods rely on both."""
        inside = super().restrict(region)
        assert inside is not None
        has_both = (inside.left.sizes > 0) & (inside.right.sizes > 0)
        return inside if has_both.all() else inside.take(has_both)

    @property
    def pair_count(self) -> int:
        return int(self.left.sizes @ self.right.sizes)

    def cannot_links(self) -> tuple[Ints, Ints, Ints]:
        """The pairs that the bicliques stand for, and the origin of each."""
        origins = np.repeat(self.origin, self.left.sizes * self.right.sizes)
        return *biclique_edges(self.left, self.right), origins

    def describe(self) -> str:
        return f"{counted(len(self), self.name)} of cannot-links, standing for {self.pair_count:,} pairs"
