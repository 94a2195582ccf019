"""One check for each kind of leaf in a bound formula. A violation is 0 exactly where the leaf holds."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from knowclust.compiler import bound
from knowclust.compiler.bound import TOLERANCE, Aggregate, Amount, at_iterations, compare, for_iterations
from knowclust.compiler.model.site_metric import ANY_DISTANCE
from knowclust.compiler.tables.dimensions import DURATION, NUMBER, Dimension, time_text
from knowclust.compiler.verify.measurements import Measurements
from knowclust.compiler.verify.quantities import QUANTITIES, ClusterQuantity
from knowclust.support.arrays import Bools, Floats, Ints, Sets, no_ints

Leaf = TypeVar("Leaf")
Check = TypeVar("Check")
_FEW_ROWS = 8
TINY = 1e-300  # The least violation, so that rounding never makes a broken rule look met.


class Margin(NamedTuple):
    room: float  # In the bound's own units.
    label: str  # The quantity that is bounded.
    dimension: Dimension = NUMBER  # Of the room.


def meets(values: Floats, operator: str, bounds: Floats, slack: Floats | None = None) -> Bools:
    bounds = np.broadcast_to(bounds, values.shape)
    met = compare(values, operator, bounds, TOLERANCE * np.abs(bounds) if slack is None else slack)
    return np.where(np.isinf(values), operator in (">", ">="), met)


def in_words(value: float, dimension: Dimension) -> str:
    return f"{value:,.10g}" if dimension is NUMBER else time_text(value, dimension)


def _margin(room: Floats, label: str, dimension: Dimension) -> Margin:
    return Margin(float(room.min()) + 0.0, label, NUMBER if dimension is NUMBER else DURATION)


def look_up(checks: Mapping[Any, Check], kind: Any) -> Check:
    """A kind with no check must never pass for another, or for one that holds."""
    if kind not in checks:
        raise AssertionError(f"the verifier has no check for {getattr(kind, '__name__', kind)}")
    return checks[kind]


@dataclass(frozen=True, eq=False)
class LeafCheck(ABC, Generic[Leaf]):
    """Arrays of iterations and clusters list the places to judge, pair by pair."""

    leaf: Leaf
    measured: Measurements

    @abstractmethod
    def violation(self, iterations: Ints, clusters: Ints, blank: bool = False) -> Floats:
        """Where `blank`, as if no set that changes with the iteration had a row in the cluster."""

    def violation_if_empty(self, iterations: Ints) -> Floats:
        """In a cluster of a source that is not in use."""
        raise AssertionError(f"{type(self).__name__} cannot judge an empty cluster")

    def inputs(self) -> tuple[list[Floats], list[Sets]]:
        """All that it reads of a cluster: numbers that are the same in every iteration, and sets that are not."""
        raise AssertionError(f"{type(self).__name__} cannot judge a cluster")

    def evidence(self, iteration: int, cluster: int) -> tuple[dict[str, str], Ints]:
        """Where it is broken: the values by label, and the rows at fault."""
        return {}, no_ints()

    def margin(self, iterations: Ints, clusters: Ints) -> Margin | None:
        """The least room that it leaves. None for a leaf that just holds or fails."""
        return None

    def summary(self, iteration: int) -> dict[str, tuple[Floats, Dimension]]:
        """By label, each cluster's value of the quantities that are worth showing."""
        return {}

    def limit(self, iteration: int) -> tuple[str, float] | None:
        """The operator and the constant, where it bounds one bare quantity."""
        return None

    def _constant(self, amount: Amount, iterations: Ints) -> Floats:
        return at_iterations(amount.at(self.measured.k), iterations)


class LinkCheck(LeafCheck[bound.Link]):
    def violation(self, iterations: Ints, clusters: Ints, blank: bool = False) -> Floats:
        leaf, labels = self.leaf, self.measured.labels
        a, b = leaf.a[iterations], leaf.b[iterations]
        is_together = labels[a] == labels[b]
        if not self.measured.is_complete:
            is_together &= (labels[a] >= 0) | (a == b)
        return (is_together != leaf.same).astype(np.float64)


class FactCheck(LeafCheck[bound.Fact]):
    def violation(self, iterations: Ints, clusters: Ints, blank: bool = False) -> Floats:
        return (for_iterations(self.leaf.truth.at(self.measured.k), iterations) == 0).astype(np.float64)

    def violation_if_empty(self, iterations: Ints) -> Floats:
        return self.violation(iterations, iterations)

    def inputs(self) -> tuple[list[Floats], list[Sets]]:
        return [], []


class CompareCheck(LeafCheck[bound.Compare]):
    def violation(self, iterations: Ints, clusters: Ints, blank: bool = False) -> Floats:
        leaf = self.leaf
        left, right = (self._side(side, iterations, clusters, blank) for side in (leaf.left, leaf.right))
        first = leaf.terms[0][1]
        rows = self.measured.value(first.divisor, iterations, clusters, blank) if first.is_ratio else 1
        return self._excess(left, right, iterations, rows)

    def violation_if_empty(self, iterations: Ints) -> Floats:
        leaf, zeros = self.leaf, np.zeros(len(iterations))
        left, right = (self._constant(side.constant, iterations) + zeros for side in (leaf.left, leaf.right))
        return zeros if leaf.terms[0][1].is_ratio else self._excess(left, right, iterations, 1)

    def _excess(self, left: Floats, right: Floats, iterations: Ints, rows: Floats | int) -> Floats:
        leaf = self.leaf
        is_met = compare(left, leaf.operator, right, self._tolerance(iterations, np.maximum(rows, 1)))
        is_met |= np.equal(rows, 0)
        excess = np.abs(left - right) * rows * leaf.unit + (leaf.operator in ("<", ">"))
        return np.where(is_met, 0.0, np.maximum(excess, TINY))

    def _side(
        self, side: bound.LinearExpression, iterations: Ints, clusters: Ints, blank: bool = False
    ) -> Floats:
        total = self._constant(side.constant, iterations) + np.zeros(len(iterations))
        for factor, aggregate in side.terms:
            values = self.measured.value(aggregate, iterations, clusters, blank)
            total += self._constant(factor, iterations) * values
        return total

    def _tolerance(self, iterations: Ints, rows: Floats) -> Floats:
        """Relative to the constants or, since nothing is relatively near zero, to the least that one row adds."""
        leaf, least = self.leaf, np.full(len(iterations), np.inf)
        for factor, aggregate in leaf.terms:
            step = np.abs(self._constant(factor, iterations)) * aggregate.least
            least = np.minimum(least, np.where(step > 0, step, np.inf))
        left, right = (self._constant(side.constant, iterations) for side in (leaf.left, leaf.right))
        scale = np.maximum(np.abs(left), np.abs(right))
        scale = np.where((scale == 0) & np.isfinite(least), least / rows, scale)
        return TOLERANCE * scale + at_iterations(self._cancellation_error, iterations) / rows

    @cached_property
    def _cancellation_error(self) -> Floats:
        rows = int(self.measured.sizes.sum()) if self.measured.is_complete else len(self.measured.labels)
        return self.leaf.cancellation_error(rows, self.measured.k)

    @property
    def _aggregates(self) -> list[Aggregate]:
        return [aggregate for _, aggregate in self.leaf.terms]

    def _on_each_cluster(self, aggregate: Aggregate, iteration: int) -> Floats:
        k = self.measured.k
        return self.measured.value(aggregate, np.full(k, iteration), np.arange(k))

    def inputs(self) -> tuple[list[Floats], list[Sets]]:
        numbers, sets = [], []
        for aggregate in [*self._aggregates, *(each.divisor for each in self._aggregates if each.is_ratio)]:
            if aggregate.rows is None or aggregate.rows.is_shared:
                numbers.append(np.nan_to_num(self._on_each_cluster(aggregate, 0)))
            else:
                sets.append(aggregate.rows.sets.take(aggregate.rows.of_iteration))
        return numbers, sets

    def evidence(self, iteration: int, cluster: int) -> tuple[dict[str, str], Ints]:
        values, rows, here = {}, [no_ints()], np.array([iteration])
        for aggregate in self._aggregates:
            value = self.measured.value(aggregate, here, np.array([cluster]))[0]
            values[aggregate.label(iteration)] = in_words(value, aggregate.dimension)
            if (family := aggregate.rows) is not None:
                counted = family.sets[at_iterations(family.of_iteration, here)[0]]
                # Where a few rows are too few in the cluster, as under `Pin`, those outside it are at fault.
                is_short = self.leaf.is_plain and self.leaf.operator[0] == ">" and len(counted) <= _FEW_ROWS
                rows.append(counted[(self.measured.labels[counted] == cluster) != is_short])
        return values, np.concatenate(rows)

    def margin(self, iterations: Ints, clusters: Ints) -> Margin | None:
        left, right = (self._side(side, iterations, clusters) for side in (self.leaf.left, self.leaf.right))
        if np.isnan(left).all():  # No cluster has a row of the set that a mean is over.
            return None
        room = np.nan_to_num(_room(left, self.leaf.operator, right), nan=np.inf)
        return _margin(
            room, self._aggregates[0].label(int(iterations[room.argmin()])), self.leaf.left.dimension
        )

    def summary(self, iteration: int) -> dict[str, tuple[Floats, Dimension]]:
        if any(map(self._names_rows, self._aggregates)):
            return {}
        return {
            each.label(iteration): (self._on_each_cluster(each, iteration), each.dimension)
            for each in self._aggregates
        }

    def _names_rows(self, aggregate: Aggregate) -> bool:
        """A count of a row or two, as in `Pin` and `Apart`, says where rows are and not what a cluster is like."""
        is_count = aggregate.kind == "count" and aggregate.rows is not None
        return is_count and self.measured.largest(aggregate) <= 2

    def limit(self, iteration: int) -> tuple[str, float] | None:
        if not self.leaf.is_plain:
            return None
        return self.leaf.operator, float(self._constant(self.leaf.right.constant, np.array([iteration]))[0])


class BoundedCheck(LeafCheck[bound.Bounded]):
    @cached_property
    def _quantity(self) -> ClusterQuantity:
        return look_up(QUANTITIES, self.leaf.quantity)(self.measured, self.leaf.data)

    @cached_property
    def _values_near_bounds(self) -> Floats:
        bounds = self.leaf.bound.at(self.measured.k)
        return self._quantity.values_between(bounds.min(initial=np.inf), bounds.max(initial=-np.inf))

    def violation(self, iterations: Ints, clusters: Ints, blank: bool = False) -> Floats:
        values, bounds = self._values_near_bounds[clusters], self._constant(self.leaf.bound, iterations)
        amounts = self._quantity.violation(np.abs(values - bounds), clusters, self.leaf.strict)
        return np.where(
            meets(values, self.leaf.operator, bounds, self.leaf.slack(bounds)), 0.0, np.maximum(amounts, TINY)
        )

    def violation_if_empty(self, iterations: Ints) -> Floats:
        if (value := self._quantity.if_empty) is None:
            return np.zeros(len(iterations))
        values, bounds = np.full(len(iterations), value), self._constant(self.leaf.bound, iterations)
        return np.where(
            meets(values, self.leaf.operator, bounds), 0.0, np.abs(values - bounds) + self.leaf.strict
        )

    def inputs(self) -> tuple[list[Floats], list[Sets]]:
        # Two clusters with one value may differ in their violation, as where it grows with the size.
        clusters, values = np.arange(self.measured.k), self._values_near_bounds
        return [values, self._quantity.violation(np.ones(len(values)), clusters, self.leaf.strict)], []

    def evidence(self, iteration: int, cluster: int) -> tuple[dict[str, str], Ints]:
        value, rows = self._quantity.evidence(cluster)
        return {self.leaf.label: in_words(value, self.leaf.dimension)}, rows

    def margin(self, iterations: Ints, clusters: Ints) -> Margin:
        values, bounds = self._quantity.values()[clusters], self._constant(self.leaf.bound, iterations)
        return _margin(_room(values, self.leaf.operator, bounds), self.leaf.label, self.leaf.dimension)

    def summary(self, iteration: int) -> dict[str, tuple[Floats, Dimension]]:
        return {self.leaf.label: (self._quantity.values(), self.leaf.dimension)}

    def limit(self, iteration: int) -> tuple[str, float]:
        return self.leaf.operator, float(self._constant(self.leaf.bound, np.array([iteration]))[0])


class RadiusCheck(BoundedCheck):
    """Its violation is the number of rows beyond the bound."""

    def violation(self, iterations: Ints, clusters: Ints, blank: bool = False) -> Floats:
        broken, counts = np.flatnonzero(super().violation(iterations, clusters)), np.zeros(len(clusters))
        members = self.measured.rows.take(clusters[broken]) if len(broken) else Sets()
        bounds = (self._constant(self.leaf.bound, iterations) + counts)[broken][members.owners]
        lengths = self.measured.to_centres(self.leaf.data)[members.members]
        is_beyond = ~meets(lengths, self.leaf.operator, bounds, self.leaf.slack(bounds))
        counts[broken] = np.bincount(members.owners, is_beyond, len(broken))
        return counts

    def inputs(self) -> tuple[list[Floats], list[Sets]]:
        return [np.arange(self.measured.k, dtype=np.float64)], []

    def limit(self, iteration: int) -> tuple[str, float]:
        operator, limit = super().limit(iteration)
        return operator, limit if limit < ANY_DISTANCE else np.inf

    def margin(self, iterations: Ints, clusters: Ints) -> Margin | None:  # type: ignore[override]
        return super().margin(iterations, clusters) if self.limit(int(iterations[0]))[1] < np.inf else None


def _room(left: Floats, operator: str, right: Floats) -> Floats:
    excess = left - right
    return {"<": -excess, ">": excess, "=": -np.abs(excess)}[operator[0]]


LEAF_CHECKS: dict[type, Callable[[Any, Measurements], LeafCheck[Any]]] = {
    bound.Link: LinkCheck,
    bound.Fact: FactCheck,
    bound.Compare: CompareCheck,
    bound.Bounded: lambda leaf, measured: (RadiusCheck if leaf.quantity == "radius" else BoundedCheck)(
        leaf, measured
    ),
}
