"""Upper bounds on quantities of the whole clustering.

An entry is a rule such as `moved <= 20`; or it holds an objective at its value while a later one breaks its ties; or it is
soft and lies at an objective's floor, which turns that objective into a soft cost.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from knowclust.compiler.boolean.formula import UNTRACED, values
from knowclust.compiler.model.clustering import Clustering, Components, Region
from knowclust.compiler.model.encoder import Bound, Encoder
from knowclust.compiler.model.formulas import HARD
from knowclust.compiler.model.objectives import Largest, Moved, WeightedSum
from knowclust.compiler.model.term import DERIVED, CountBound, Term, all_or_none, counted, unplaced
from knowclust.compiler.terms.linear import SIZE, Bounds, Linear, size_coefficients
from knowclust.support.arrays import Bools, Columns, Floats, Ints, Sparse, no_floats, no_ints, no_objects


@dataclass(frozen=True, eq=False)
class ObjectiveBounds(Columns, Term):
    """Each entry's `objective`, a `WeightedSum` that is minimised, is at most its `bounds.high`."""

    name = "overall bound"
    allows_unassigned = True
    objective: NDArray[np.object_] = field(default_factory=no_objects)
    bounds: Bounds = field(default_factory=Bounds)
    weight: Floats = field(default_factory=no_floats)
    origin: Ints = field(default_factory=no_ints)

    @classmethod
    def of(
        cls,
        objective: WeightedSum,
        high: float,
        target: float | None = None,
        unit: float = 1.0,
        step: float = 0.0,
        weight: float = HARD,
        origin: int = DERIVED,
    ) -> Self:
        columns = np.array([-np.inf, high, high if target is None else target, unit, step])[:, None]
        return cls(np.array([objective]), Bounds(*columns), np.array([weight]), np.array([origin]))

    def involves(self, *kinds: type) -> Bools:
        """Which entries have a part of one of these kinds."""
        return np.array([bool(objective.parts_of(*kinds)) for objective in self.objective], np.bool_)

    def is_priced(self, entry: int, components: Components, k: int) -> bool:
        """Whether it is soft and at its objective's floor, so that every unit of that costs the same."""
        is_linear = not (self.is_hard[entry] or self.bounds.step[entry])
        return is_linear and bool(self.bounds.target[entry] <= self.objective[entry].floor(components, k))

    def violation(self, clustering: Clustering) -> Floats:
        found = np.array([objective.value(clustering) for objective in self.objective])
        return self.bounds.violation(np.arange(len(self)), found)

    def encode(self, out: Encoder) -> None:
        for entry, objective in enumerate(self.objective):
            form, origin = objective.encode(out), self.origin[[entry]]
            bound = Bound(*(float(column[entry]) for column in (*self.bounds.columns, self.weight)))
            shifted = bound._replace(high=bound.high - form.constant, target=bound.target - form.constant)
            out.bound(origin, np.array([out.guard]), form.literals[:, None], form.coefficients, shifted)
            if form.is_exact:
                continue
            out.refinements.is_exact = False
            if bound.weight == HARD:
                out.refinements.rounded.append(_NoGoods(out, objective, bound.high))
            else:
                out.formula.cost_error = math.inf

    def count_bounds(self, n: int) -> Iterator[CountBound]:
        """A cluster that is dissolved gives up all its rows, and a new one takes a row."""
        for objective, high, origin in zip(self.objective, self.bounds.high, self.origin, strict=True):
            (factor, moved), *others = objective.parts
            if isinstance(moved, Moved) and moved.free_names and not others and high >= objective.constant:
                least, most = moved.counts_within((high - objective.constant) / factor)
                have = f"{counted(moved.free_names, 'cluster')} before"
                yield CountBound(least, most, [int(origin)], have, f"`{objective.name}` at most {high:,.8g}")

    @property
    def numbered_clusters(self) -> Ints:
        return np.concatenate([no_ints(), *(objective.numbered_clusters for objective in self.objective)])

    def restrict(self, region: Region) -> Self | None:
        inside = all_or_none([objective.restrict(region) for objective in self.objective])
        if inside is None:
            return None
        any_part = Clustering(np.arange(len(region.rows)) % len(region.clusters), len(region.clusters))
        whole = region.lift(any_part.labels)
        outside = [
            own.value(whole) - part.value(any_part) for own, part in zip(self.objective, inside, strict=True)
        ]
        bounds = replace(self.bounds, high=self.bounds.high - outside, target=self.bounds.target - outside)
        return replace(self, objective=np.array(inside, np.object_), bounds=bounds)

    def describe(self) -> str:
        names = ", ".join(dict.fromkeys(f"`{objective.name}`" for objective in self.objective))
        return f"{super().describe()}, on {names}"


@dataclass(frozen=True, eq=False)
class _NoGoods:
    """A hard bound whose encoding rounds, and so lets through clusterings that are slightly over it."""

    out: Encoder
    objective: WeightedSum
    high: float

    def add_violated(self, truth: Bools) -> bool:
        out, chosen = self.out, values(truth, self.out.choices)
        if not values(truth, out.guard):
            return False
        if self.objective.value(Clustering.of(out.labels(truth))) <= self.high:
            return False
        out.formula.add_columns(UNTRACED, -out.guard, -out.choices[chosen][:, None])
        return True


def in_each_cluster(largest: Largest, high: float, weight: float = HARD, k: int = 1) -> Linear:
    """`largest <= high` as a linear constraint. If soft, each of the k clusters pays for its own excess."""
    n, low, unit = len(largest.values), -np.inf, 1.0
    coefficients = largest.values - high if largest.is_mean else largest.values
    if largest.is_mean:
        high, unit = 0.0, k / n
    elif largest.grain == 1:
        high = math.floor(high)
    target = high
    if coefficients.max() <= 0:  # Methods know lower bounds on counts, and not upper ones on their negations.
        coefficients, low, high, target = -coefficients, -high, np.inf, -high
    rows = np.flatnonzero(coefficients)
    own = Sparse(np.array([0, len(rows)]), rows, coefficients[rows])
    return Linear(
        Bounds(*np.array([low, high, target, unit, 0.0])[:, None]),
        Sparse(np.arange(2), np.array([SIZE if (coefficients == 1).all() else 1]), np.ones(1)),
        Sparse.stack([size_coefficients(n), own]),
        **unplaced(1) | {"weight": np.array([weight])},
    )
