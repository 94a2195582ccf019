"""What makes one clustering better than another."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from knowclust.compiler.boolean.formula import TRUE, UNTRACED
from knowclust.compiler.boolean.scaling import scales
from knowclust.compiler.model.clustering import Clustering, Components, Region
from knowclust.compiler.model.encoder import Encoder, LinearForm
from knowclust.compiler.model.metric import Metric
from knowclust.support.arrays import Floats, Ints, Sets, Sparse, no_ints
from knowclust.support.matching import heaviest_matching

TOLERANCE = 1e-9  # Objective values that differ by less than this, relatively, are equal.
_STEPS = 2**38  # Into so many an encoding divides a sum whose values have no common measure.


class Objective(ABC):
    """A quantity to minimise, or to maximise."""

    name: ClassVar[str]  # As a program writes it.
    is_maximised: ClassVar[bool] = False
    # Whether `value`, `floor` and `encode`, and the methods that optimise it, are right where rows are left out.
    allows_unassigned: ClassVar[bool] = False

    @abstractmethod
    def value(self, clustering: Clustering) -> float:
        """In the user's units, without soft costs."""

    @property
    def direction(self) -> float:
        """The factor that makes it one to minimise."""
        return -1.0 if self.is_maximised else 1.0

    def restrict(self, region: Region) -> Self | None:
        """The objective on a region, equal to this one up to a constant; None if there is no such thing."""
        return None

    # ---- For the parts of a `WeightedSum`.

    def floor(self, components: Components, k: int) -> float:
        """No clustering of these must-link components into k clusters has a lower value."""
        return 0.0

    def constant_at(self, k: int) -> float | None:
        """The value, if k alone settles it."""
        return None

    def times(self, factor: float) -> tuple[float, "Objective"]:
        """As a part of a sum. One that may be maximised takes the sign into itself, so that its `floor` stays one."""
        return factor, self

    def encode(self, out: Encoder) -> LinearForm:
        raise NotImplementedError(f"no encoding of the {self.name}")

    @property
    def numbered_clusters(self) -> Ints:
        """The clusters that it tells from the others."""
        return no_ints()

    @property
    def rounding(self) -> float:
        """How far floating point can move the value, where sums cancel."""
        return 0.0


@dataclass(frozen=True, eq=False)
class SumOfSquares(Objective):
    """The weighted sum of squared distances to the clusters' means. With no metric it is 0, and only soft costs count."""

    name = "sse"
    allows_unassigned = True
    metric: Metric | None = None
    weights: Floats | None = None  # Non-negative, one for each row. None stands for all ones.
    needs_proof: bool = True  # Not where it only breaks ties, and the program does not name it.

    def value(self, clustering: Clustering) -> float:
        if self.metric is None:
            return 0.0
        weights = np.ones(len(clustering.labels)) if self.weights is None else self.weights
        total = 0.0
        for cluster in range(clustering.k):
            rows = clustering.clusters[cluster]
            rows = rows[weights[rows] > 0]
            if len(rows) < 2:
                continue
            points, mass = self.metric.points[rows].astype(np.float64), weights[rows]
            if self.metric.is_sparse:
                squares = (points.power(2).T @ mass).sum()
                total += max(0.0, squares - np.square(points.T @ mass).sum() / mass.sum())
            else:
                points -= points[0]
                points -= mass @ points / mass.sum()
                total += np.einsum("i,ij,ij->", mass, points, points)
        return float(total)

    def restrict(self, region: Region) -> Self:
        metric = None if self.metric is None else self.metric.take(region.rows)
        weights = None if self.weights is None else self.weights[region.rows]
        return replace(self, metric=metric, weights=weights)


@dataclass(frozen=True, eq=False)
class LargestDiameter(Objective):
    """The greatest distance between two rows of one cluster."""

    name = "diameter"
    allows_unassigned = True
    metric: Metric

    def value(self, clustering: Clustering) -> float:
        return self.metric.from_line(self.metric.largest_diameter(clustering))


@dataclass(frozen=True, eq=False)
class LeastSeparation(Objective):
    """The least distance between rows of different clusters, which is infinite for one cluster."""

    name = "separation"
    allows_unassigned = True
    is_maximised = True
    metric: Metric

    def value(self, clustering: Clustering) -> float:
        return self.metric.from_line(self.metric.least_separation(clustering))


@dataclass(frozen=True, eq=False)
class ClusterCount(Objective):
    """The number of clusters that hold a row."""

    name = "clusters"
    allows_unassigned = True

    def value(self, clustering: Clustering) -> float:
        return float(np.count_nonzero(clustering.sizes))

    def constant_at(self, k: int) -> float:
        return float(k)

    def floor(self, components: Components, k: int) -> float:
        return float(k)

    def restrict(self, region: Region) -> Self:
        return self

    def encode(self, out: Encoder) -> LinearForm:
        return LinearForm(out.used, np.ones(len(out.used)))


class MostClusters(ClusterCount):
    is_maximised = True


class AssignmentCost(Objective):
    """A sum of costs, each for one row in one cluster."""

    @abstractmethod
    def costs(self, k: int) -> tuple[float, Sparse]:
        """A constant, and clusters by rows: what is added to it for each row in its own cluster. It may overstate."""


@dataclass(frozen=True, eq=False)
class Moved(AssignmentCost):
    """How many rows are not where an earlier clustering had them; or their sum of `cells`."""

    name = "moved"
    allows_unassigned = True
    previous: Ints  # Negative for a row that costs nothing wherever it goes.
    cells: Floats | None = None  # Non-negative. None stands for all ones.
    # How many clusters there were, if fewer may take whichever of their names moves least. Otherwise, and wherever
    # there are not fewer, each cluster is the one of its own number.
    free_names: int | None = None
    has_gaps: bool = False  # Whether any k of the clusters may be those in use, as with a source.

    @cached_property
    def amounts(self) -> Floats:
        return np.where(self.previous >= 0, 1.0 if self.cells is None else self.cells, 0.0)

    @cached_property
    def _sizes(self) -> Floats:
        return np.bincount(self.previous.clip(0), self.amounts, self.free_names or 0).astype(np.float64)

    def is_pinned_at(self, k: int) -> bool:
        return k >= (self.free_names or 0)

    def matching(self, clustering: Clustering) -> Ints:
        """For each cluster, the earlier one whose name it takes so that the least is moved; or -1."""
        rows = np.flatnonzero((self.previous >= 0) & (clustering.labels >= 0))
        ends = clustering.labels[rows], self.previous[rows]
        return heaviest_matching(clustering.k, len(self._sizes), *ends, self.amounts[rows])

    def pinned(self, k: int, near: Ints | None = None) -> "Moved":
        """With the names of k clusters settled: to suit these labels, or else so that the smallest are dissolved."""
        if self.is_pinned_at(k):
            return self
        was = (
            np.argsort(-self._sizes, kind="stable")[:k]
            if near is None
            else self.matching(Clustering(near, k))
        )
        number = np.r_[np.full(len(self._sizes), k), -1]
        number[was[was >= 0]] = np.flatnonzero(was >= 0)
        return Moved(number[self.previous], self.cells)

    def value(self, clustering: Clustering) -> float:
        previous = self.pinned(clustering.k, clustering.labels).previous
        return float(self.amounts[clustering.labels != previous].sum())

    def costs(self, k: int) -> tuple[float, Sparse]:
        previous = self.pinned(k).previous
        homes = Sets.grouping(np.where(previous < k, previous, -1), k)
        return float(self.amounts.sum()), Sparse(homes.starts, homes.members, -self.amounts[homes.members])

    def floor(self, components: Components, k: int) -> float:
        """What the dissolved clusters give up, or else what the new ones take."""
        count = len(self._sizes)
        if k < count:
            keeps_first = self.is_pinned_at(k) and not self.has_gaps
            return float((self._sizes[k:] if keeps_first else np.sort(self._sizes)[:-k]).sum())
        return float(np.partition(self.amounts, k - count)[: k - count].sum()) if k > count else 0.0

    def counts_within(self, most: float) -> tuple[int, int]:
        """Bounds on k, where no more than this may be moved."""
        most, least = most * (1 + TOLERANCE), self.amounts.min(where=self.amounts > 0, initial=np.inf)
        dissolved = int(np.searchsorted(np.cumsum(np.sort(self._sizes)), most, "right"))
        founded = np.count_nonzero(self.amounts == 0) + min(most / least, len(self.amounts))
        return len(self._sizes) - dissolved, len(self._sizes) + int(founded)

    @property
    def numbered_clusters(self) -> Ints:
        return np.arange(len(self._sizes))

    def encode(self, out: Encoder) -> LinearForm:
        formula, rows, k, count = out.formula, np.flatnonzero(self.amounts), len(out.used), len(self._sizes)
        shares = Sparse.summing(len(out.member), out.component[rows], self.previous[rows], self.amounts[rows])
        component, home, total = shares.owners, shares.members, float(self.amounts.sum())
        if not self.free_names or (k >= count and out.used[count - 1] == TRUE):
            return LinearForm(
                out.member[component[home < k], home[home < k]], -shares.values[home < k], total
            )
        takes_name, stays = formula.new(k, count), formula.new(len(home))
        formula.at_most_one(UNTRACED, TRUE, takes_name)
        formula.at_most_one(UNTRACED, TRUE, takes_name.T)
        if k >= count:
            formula.add(UNTRACED, -takes_name[~np.eye(k, count, dtype=np.bool_)], -out.used[count - 1])
        formula.add(UNTRACED, -stays[:, None], -out.member[component], takes_name.T[home])
        return LinearForm(stays, -shares.values, total)

    def restrict(self, region: Region) -> Self | None:
        if not self.is_pinned_at(region.fixed.k):
            return None
        cells = None if self.cells is None else self.cells[region.rows]
        return type(self)(region.cluster_numbers(self.previous[region.rows]), cells)


@dataclass(frozen=True, eq=False)
class Largest(Objective):
    """The greatest sum of `values` over a cluster's rows, or the greatest mean."""

    name = "largest"
    allows_unassigned = True
    values: Floats
    is_mean: bool = False
    outside: float = -math.inf  # In a region: the greatest of the clusters that are held still.

    def by_cluster(self, clustering: Clustering) -> Floats:
        rows = clustering.assigned
        sums = np.bincount(clustering.labels[rows], self.values[rows], clustering.k).astype(np.float64)
        return sums / clustering.sizes.clip(1) if self.is_mean else sums

    def value(self, clustering: Clustering) -> float:
        return float(self.by_cluster(clustering)[clustering.sizes > 0].max(initial=self.outside))

    @cached_property
    def _is_whole(self) -> bool:
        """So that floating point adds the values up exactly."""
        return bool((self.values == np.rint(self.values)).all() and np.abs(self.values).sum() < 2**53)

    @cached_property
    def grain(self) -> float:
        """Every sum is a whole multiple of this. It is 0 if no such number is found."""
        if self._is_whole:
            return float(np.gcd.reduce(self.values.astype(np.int64)))
        scale = next(scales(self.values))
        scaled = self.values * scale
        if not (np.abs(scaled - np.rint(scaled)) <= 1e-14 * np.abs(scaled)).all() or scale > 1e9:
            return 0.0
        return float(np.gcd.reduce(np.rint(scaled).astype(np.int64))) / scale

    @cached_property
    def rounding(self) -> float:
        if self._is_whole and not self.is_mean:
            return 0.0
        sizes = np.abs(self.values)
        return 1e-15 * math.sqrt(len(sizes)) * float(sizes.max() if self.is_mean else sizes.sum())

    def floor(self, components: Components, k: int) -> float:
        """Some cluster reaches the average, also among those left once the most negative components have theirs.

        Where nothing is negative, some cluster holds the greatest component, and some cluster two of the k + 1 greatest.
        """
        if self.is_mean:
            return max(
                float(self.values.mean() if components.is_optional is None else self.values.min()),
                self.outside,
            )
        values = np.bincount(components.of_row, self.values)
        if components.is_optional is not None:  # The least that such a component can add.
            values = np.where(components.is_optional, values.clip(max=0), values)
        least = (total := float(values.sum())) / k
        greatest = np.sort(np.partition(np.abs(values), -min(k + 1, len(values)))[-k - 1 :])[::-1]
        if values.min() >= 0:
            least = max(least, greatest[0], greatest[k - 1 :].sum())
        elif values.max() <= 0 and len(values) >= k:
            least = max([least, *((total + np.cumsum(greatest[: k - 1])) / np.arange(k - 1, 0, -1))])
        least = math.ceil((least - self.rounding) / self.grain) * self.grain if self.grain else float(least)
        return max(least, self.outside)

    def encode(self, out: Encoder) -> LinearForm:
        """A number in binary digits, which no cluster's value passes. Where it has to round, it rounds down."""
        if self.is_mean:
            return self._encode_mean(out)
        formula, sums, k = out.formula, np.bincount(out.component, self.values), len(out.used)
        finest = float(np.abs(sums).sum()) / _STEPS
        step = max(self.grain, finest) or 1.0
        weights = (np.rint if step == self.grain else np.floor)(sums / step).astype(np.int64)
        least = int(weights[weights < 0].sum())
        form, worth = self._number(out, least * step, step, int(np.abs(weights).sum()))
        literals = np.vstack([out.member[weights != 0], np.repeat(form.literals[:, None], k, axis=1)])
        formula.at_most(UNTRACED, out.used, literals, np.r_[weights[weights != 0], -worth], least)
        return form._replace(is_exact=form.is_exact and (step == self.grain or not finest))

    def _encode_mean(self, out: Encoder) -> LinearForm:
        """For each size: a cluster is larger, or its sum is at most that many times the number."""
        formula, n, k, least = out.formula, len(self.values), len(out.used), float(self.values.min())
        formula.expect(2 * n * k * len(out.member))
        span, step = float(np.ptp(self.values)), self.grain / math.lcm(*range(1, min(n, 30) + 1))
        is_exact = n <= 30 and step * _STEPS > span * n
        step = step if is_exact else span * n / _STEPS or 1.0
        sums, sizes = np.bincount(out.component, self.values - least), np.bincount(out.component)
        weights = (np.rint if is_exact else np.floor)(sums / step).astype(np.int64)
        form, worth = self._number(out, least, step, math.ceil(span / step))
        literals = np.vstack([out.member[weights != 0], np.repeat(form.literals[:, None], k, axis=1)])
        for size in range(1, n + 1):
            is_larger, is_within = formula.new(2, k)
            formula.add(UNTRACED, -out.used, is_larger, is_within)
            formula.at_most(UNTRACED, is_larger, out.member, -sizes, -size - 1)
            coefficients = np.r_[weights[weights != 0], -size * worth]
            formula.at_most(UNTRACED, is_within, literals, coefficients, 0 if is_exact else size)
        return form._replace(is_exact=form.is_exact and is_exact)

    def _number(self, out: Encoder, least: float, step: float, steps: int) -> tuple[LinearForm, Ints]:
        """One that reaches so many steps above `least`, and is not under `outside`; and its digits' worth in steps."""
        lowest = min(max((self.outside - least) / step, 0.0), steps)
        worth = 1 << np.arange(max(1, steps.bit_length()))
        digits = out.formula.new(len(worth))
        if lowest:
            out.formula.at_most(UNTRACED, TRUE, digits[:, None], -worth, -math.floor(lowest))
        is_exact = self.outside <= least + math.floor(lowest) * step
        return LinearForm(digits, worth.astype(np.float64) * step, least, is_exact), worth

    def restrict(self, region: Region) -> Self:
        held = self.by_cluster(region.fixed)[region.fixed.sizes > 0]
        return replace(self, values=self.values[region.rows], outside=float(held.max(initial=self.outside)))


@dataclass(frozen=True, eq=False)
class WeightedSum(Objective):
    """A constant, plus objectives that each have a factor. Once minimised, only `ClusterCount` has a negative one."""

    parts: tuple[tuple[float, Objective], ...]
    constant: float = 0.0
    name: str = ""  # type: ignore[misc]
    is_maximised: bool = False  # type: ignore[misc]
    needs_proof: bool = True  # As for `SumOfSquares`.

    @classmethod
    def of(
        cls,
        parts: Iterable[tuple[float, Objective]],
        constant: float = 0.0,
        name: str = "",
        is_maximised: bool = False,
    ) -> "WeightedSum":
        """With any parts that are sums written out."""
        flat: list[tuple[float, Objective]] = []
        for factor, part in parts:
            inner = part if isinstance(part, WeightedSum) else cls(((1.0, part),))
            flat += [each.times(factor * own) for own, each in inner.parts]
            constant += factor * inner.constant
        return cls(tuple(flat), constant, name, is_maximised)

    def parts_of(self, *kinds: type) -> list[tuple[float, Any]]:
        return [(factor, part) for factor, part in self.parts if isinstance(part, kinds)]

    @property
    def metric(self) -> Metric | None:
        return next((squares.metric for _, squares in self.parts_of(SumOfSquares)), None)

    @property
    def weights(self) -> Floats | None:
        return next((squares.weights for _, squares in self.parts_of(SumOfSquares)), None)

    def value(self, clustering: Clustering) -> float:
        return self.constant + sum(factor * part.value(clustering) for factor, part in self.parts)

    def floor(self, components: Components, k: int) -> float:
        return self.constant + sum(factor * part.floor(components, k) for factor, part in self.parts)

    @property
    def rounding(self) -> float:
        scaled = sum(abs(f) * float(np.abs(part.values).sum()) for f, part in self.parts_of(Largest) if f % 1)
        return 1e-15 * (abs(self.constant) + scaled) + sum(abs(f) * part.rounding for f, part in self.parts)

    @property
    def numbered_clusters(self) -> Ints:
        return np.concatenate([no_ints(), *(part.numbered_clusters for _, part in self.parts)])

    def encode(self, out: Encoder) -> LinearForm:
        forms = [(factor, part.encode(out)) for factor, part in self.parts]
        return LinearForm(
            np.concatenate([form.literals for _, form in forms]),
            np.concatenate([factor * form.coefficients for factor, form in forms]),
            self.constant + sum(factor * form.constant for factor, form in forms),
            all(form.is_exact for _, form in forms),
        )

    def restrict(self, region: Region) -> Self | None:
        parts = [(factor, part.restrict(region)) for factor, part in self.parts]
        return None if any(part is None for _, part in parts) else replace(self, parts=tuple(parts))  # type: ignore[arg-type]


def minimised(objective: Objective) -> WeightedSum:
    """As a sum in which less is better."""
    return WeightedSum.of([(objective.direction, objective)], name=objective.name)
