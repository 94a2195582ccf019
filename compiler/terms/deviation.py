"""Bounds on the standard deviation of a column in a cluster."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from knowclust.compiler.boolean.formula import UNTRACED, TooLarge
from knowclust.compiler.boolean.scaling import scales
from knowclust.compiler.model.clustering import Clustering, Region
from knowclust.compiler.model.encoder import Bound, Encoder
from knowclust.compiler.model.term import LEAST_VIOLATION, ClusterTerm, CountBound, counted
from knowclust.compiler.terms.linear import Bounds
from knowclust.support.arrays import (
    Bools,
    Columns,
    Floats,
    Ints,
    Sparse,
    alike,
    no_floats,
    no_ints,
    no_objects,
)

# A soft bound's cost holds a square root, so its encoding lists every possible cluster.
MOST_SOFT_COMPONENTS = 12


@dataclass(frozen=True, eq=False)
class Moments:
    """Of a column, for each row or group of rows: how many cells, their mean, and their squared distances from it."""

    count: Floats
    mean: Floats
    squares: Floats

    @classmethod
    def of(cls, cells: Floats) -> "Moments":
        return cls(np.ones(len(cells)), cells, np.zeros(len(cells)))

    def take(self, which: Ints) -> "Moments":
        return Moments(self.count[which], self.mean[which], self.squares[which])

    def grouped(self, group: Ints, groups: int) -> "Moments":
        """By the formula of Chan, Golub and LeVeque. Those of a negative group are left out."""
        if group.min(initial=0) < 0:
            return self.take(kept := np.flatnonzero(group >= 0)).grouped(group[kept], groups)
        anchor = np.zeros(groups)
        anchor[group] = self.mean  # Measured from one of them, equal cells differ by exactly 0.
        count, offsets = np.bincount(group, self.count, groups), self.mean - anchor[group]
        shift = np.bincount(group, self.count * offsets, groups) / np.maximum(count, 1)
        squares = np.bincount(group, self.squares + self.count * np.square(offsets - shift[group]), groups)
        return Moments(count.astype(np.float64), anchor + shift, squares.astype(np.float64))

    @property
    def deviations(self) -> Floats:
        return np.sqrt(self.squares / np.maximum(self.count, 1))

    @cached_property
    def overall_deviation(self) -> float:
        return float(self.grouped(np.zeros(len(self.count), np.int64), 1).deviations[0])


@dataclass(frozen=True, eq=False)
class Deviation(Columns, ClusterTerm):
    """Each entry bounds a cluster's standard deviation on one side. In its violation, `unit` is times the size."""

    name = "standard-deviation bound"
    # `Moments` for each entry, which may share them.
    moments: NDArray[Any] = field(default_factory=no_objects)
    bounds: Bounds = field(default_factory=Bounds)
    cluster: Ints = field(default_factory=no_ints)
    weight: Floats = field(default_factory=no_floats)
    origin: Ints = field(default_factory=no_ints)

    def violation_by_cluster(self, clustering: Clustering) -> Sparse:
        violations = np.zeros((len(self), clustering.k))
        for (moments,), entries in alike(self.moments):
            violations[entries] = self._violations(entries, moments.grouped(clustering.labels, clustering.k))
        return self.in_scope(violations, clustering)

    def _violations(self, entries: Ints, clusters: Moments) -> Floats:
        low, high, target, unit, step = (column[entries, None] for column in self.bounds.columns)
        values = clusters.deviations
        amounts = np.maximum(np.abs(values - target) * clusters.count * unit + step, LEAST_VIOLATION)
        return np.where(((values < low) | (values > high)) & (clusters.count > 0), amounts, 0.0)

    def encode_where(self, out: Encoder, clusters: Ints, active: Ints) -> None:
        if len(hard := np.flatnonzero(self.is_hard)):
            out.lazily(_PairSums(out, self.take(hard), clusters[hard], active[hard]))
        for entry in np.flatnonzero(~self.is_hard).tolist():
            self._charge_each_subset(out, entry, out.member[:, clusters[entry]], active[entry])

    def _charge_each_subset(self, out: Encoder, entry: int, member: Ints, active: Ints) -> None:
        if (count := len(member)) > MOST_SOFT_COMPONENTS:
            message = f"SAT and CP-SAT take a soft bound on `std` only on up to {MOST_SOFT_COMPONENTS} rows"
            raise TooLarge(message, help="make the rule hard, or use the backend `auto`")
        is_inside = np.arange(1, 2**count)[:, None] >> np.arange(count) & 1 > 0
        subsets, components = np.nonzero(is_inside)
        moments = self.moments[entry].grouped(out.component, count).take(components)
        (amounts,) = self._violations(np.array([entry]), moments.grouped(subsets, len(is_inside)))
        is_inside, amounts = is_inside[amounts > 0], amounts[amounts > 0]
        paid = out.formula.new(len(amounts), len(active))
        differs = np.where(is_inside.T[:, :, None], -member[:, None], member[:, None])
        out.formula.add(self.origin[entry], -active, paid, *differs)
        out.formula.charge(self.origin[entry], paid, self.weight[entry] * amounts[:, None])

    def count_bounds(self, n: int) -> Iterator[CountBound]:
        """The clusters' variances average to no more than the whole's, and a single row has none."""
        each = self.for_each_cluster
        for moments, low, origin in zip(each.moments, each.bounds.low, each.origin.tolist(), strict=True):
            if low > moments.overall_deviation * (1 + 1e-12):
                have = f"a standard deviation of {moments.overall_deviation:,.6g} over all rows"
                yield CountBound(1, 0, [origin], have, f"at least {low:,.6g} in each cluster", names_k=False)
            elif low > 0:
                rows = int(moments.count.sum())
                yield CountBound(
                    1, rows // 2, [origin], counted(rows, "row"), "at least 2 each for them to differ"
                )

    def over_rows(self, region: Region) -> Self:
        return self._with({moments: moments.take(region.rows) for moments in set(self.moments)})

    def contract(self, group: Ints) -> Self:
        return self._with({each: each.grouped(group, int(group.max()) + 1) for each in set(self.moments)})

    def _with(self, changed: dict[Moments, Moments]) -> Self:
        return replace(self, moments=np.array([changed[moments] for moments in self.moments], np.object_))

    def describe(self) -> str:
        return f"{super().describe()} on a cluster"


@dataclass(eq=False)
class _PairSums:
    """Hard bounds, as sums over the pairs that share a cluster.

    The squared differences of m cells' pairs add up to m² times their variance, and m² is m and twice the pairs.
    """

    out: Encoder
    term: Deviation
    clusters: Ints
    active: Ints
    stated: set[int] = field(default_factory=set)

    def add_all(self) -> None:
        for entry in range(len(self.term)):
            self._add(entry)

    def add_violated(self, clustering: Clustering, truth: Bools | None) -> bool:
        fresh = set(np.flatnonzero(self.term.violation(clustering)).tolist()) - self.stated
        for entry in sorted(fresh):
            self._add(entry)
        return bool(fresh)

    @cached_property
    def _pairs(self) -> tuple[Ints, Ints, Ints]:
        """Of components a < b: both, and the literals by cluster for the components alone and then for these pairs."""
        formula, member = self.out.formula, self.out.member
        formula.expect(2 * member.size * len(member))
        a, b = np.triu_indices(len(member), 1)
        both = formula.new(len(a), member.shape[1])
        formula.add(UNTRACED, -member[a], -member[b], both)
        formula.add(UNTRACED, -both, member[a])
        formula.add(UNTRACED, -both, member[b])
        return a, b, np.vstack([member, both])

    def _add(self, entry: int) -> None:
        self.stated.add(entry)
        out, term, (a, b, literals) = self.out, self.term, self._pairs
        low, high, target = (float(column[entry]) for column in term.bounds.columns[:3])
        if high < 0:
            return out.formula.add(term.origin[entry], -self.active[entry])
        each = term.moments[entry].grouped(out.component, len(out.member))
        count, squares, limit = each.count, each.squares, max(low, 0.0) if np.isinf(high) else high
        across = count[a] * count[b] * np.square(each.mean[a] - each.mean[b])
        differences = np.r_[count * squares, across + count[a] * squares[b] + count[b] * squares[a]]
        coefficients, edge = _simplest(differences, np.r_[count**2, 2 * count[a] * count[b]], limit, target)
        bound = Bound(edge, np.inf, edge) if np.isinf(high) else Bound(-np.inf, edge, edge)
        out.formula.expect(len(coefficients) * self.clusters.shape[1])
        origins = np.full(self.clusters.shape[1], term.origin[entry])
        return out.bound(origins, self.active[entry], literals[:, self.clusters[entry]], coefficients, bound)


def _simplest(differences: Floats, pairs: Floats, limit: float, target: float) -> tuple[Floats, float]:
    """The coefficients of `differences - pairs * limit²`, and the value that stands for 0 in their sum.

    A limit is its target moved by the rounding tolerance. Where that gives whole coefficients, the bound moves instead.
    """
    if limit**2 == 0:
        return differences, float(differences.min(where=differences > 0, initial=1.0)) / 2 * (limit > 0)
    simple = differences - pairs * target**2
    scale = next(scales(simple))
    is_whole = scale <= 1e6 and np.abs(simple * scale - np.rint(simple * scale)).max() <= 1e-9
    if is_whole and pairs.sum() * abs(limit**2 - target**2) * scale < 0.5:
        return simple, float(np.sign(limit - target)) / (2 * scale)
    return differences - pairs * limit**2, 0.0
