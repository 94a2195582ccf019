"""A *level* is a model as the kernels' arrays, over one set of items: must-link components, or coarse nodes.

All the runs on a level share it. `Scale` has the units of their temperatures and penalties.
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cache, cached_property
from types import ModuleType
from typing import Any

import numpy as np

from knowclust.backends.memetic import distances
from knowclust.backends.memetic.items import Items
from knowclust.backends.search import terms
from knowclust.backends.search.kernels import lagrangian
from knowclust.backends.search.layout import Layout
from knowclust.backends.search.linear_constraints import LinearConstraints
from knowclust.backends.search.serving import Serving
from knowclust.compiler.model.clustering import Clustering, Region
from knowclust.compiler.model.model import Model
from knowclust.support.arrays import Floats, Ints, distinct


class Level:
    def __init__(self, model: Model, layout: Layout) -> None:
        self.model, self.layout = model, layout
        self.items, self.k, self.tuning = layout.items, layout.k, layout.tuning
        given = terms.inputs(model, layout)
        self.constraints: LinearConstraints = given[lagrangian][0]  # type: ignore[assignment]
        modules = [module for module, parts in given.items() if any(map(len, parts))]
        self._present = set(map(_field, modules))
        self.terms = _absent() | {
            _field(module): _protected(module.build(*given[module], layout), module.MUTABLE)
            for module in modules
        }

    def has(self, *fields: str) -> bool:
        """Whether the model has terms for any of these fields of the state."""
        return not self._present.isdisjoint(fields)

    @cached_property
    def has_cluster_rules(self) -> bool:
        """Whether a move can change what every other member of two clusters pays."""
        return self.has("lagrangian", "formulas", "spread")

    @cached_property
    def fixed_centres(self) -> Floats | None:
        """On the scale of the items' points, where each cluster's centre is a given site."""
        goal = self.model.objectives[0]
        return goal.site_positions(self.items) if isinstance(goal, Serving) and goal.is_fixed else None

    @cached_property
    def has_features(self) -> bool:
        points = self.items.points
        return bool((points[0] != points[-1]).any() or (points != points[0]).any())

    def fresh_terms(self) -> dict[str, Any]:
        """The terms' states, with a run's own copy of whatever it writes to."""
        return self.terms | {field: _copied(self.terms[field]) for field in self._present}

    @property
    def is_tiny(self) -> bool:
        return len(self.items) <= self.tuning.tiny_items

    @property
    def is_small(self) -> bool:
        return len(self.items) <= self.tuning.small_items

    @cached_property
    def has_regions(self) -> bool:
        """Whether there are so many clusters that a few at a time are better searched than all at once."""
        least = self.tuning.least_regions * self.tuning.region_size(len(self.items), self.k)
        if not (self.has_cluster_rules and self.has_features and self.k >= least):
            return False
        any_region = Region.of(Clustering(np.arange(self.model.n) % self.k, self.k), np.zeros(1, np.int64))
        return self.model.restrict(any_region) is not None  # Not every kind of rule has a restriction.

    @cached_property
    def has_small_clusters(self) -> bool:
        return self.has_cluster_rules and len(self.items) <= self.tuning.partners * self.k

    @cached_property
    def shortlist_length(self) -> int:
        """0 where shortlists would not pay, or no geometry ranks the clusters."""
        least = 4 * self.tuning.neighbour_clusters if self.has("formulas") else self.tuning.shortlist_clusters
        return self.tuning.shortlist if self.k > least and self.has_features else 0

    @cached_property
    def exchange_items(self) -> dict[int, Ints]:
        """For cyclic exchanges: the linear constraints that count few items in a cluster, each with its items."""
        rows = self.constraints.rows
        is_few = self.has_small_clusters | (rows.sizes <= self.tuning.few_rows_a_cluster * self.k)
        is_pool = is_few & (rows.sizes > 1) & (self.k > 3)
        return {q: distinct(self.items.of_row[rows[q]]) for q in np.flatnonzero(is_pool).tolist()}

    @cached_property
    def signatures(self) -> Floats:
        """For each item, a random projection of its coefficients in the linear constraints, each in its own unit."""
        t, count = self.terms["lagrangian"], len(self.items)
        owners = np.repeat(np.arange(count), np.diff(t.starts))
        directions = np.random.default_rng(0).standard_normal((min(len(t.unit), 6), len(t.unit))) / t.unit
        return np.column_stack(
            [np.bincount(owners, t.coefficient * x[t.constraint], count) for x in directions]
        )

    @cached_property
    def sweep_work(self) -> float:
        """About what it takes to look at every item once."""
        (count, d), entries = self.items.points.shape, len(self.terms["lagrangian"].constraint)
        return (
            count * (30 + d * (0.5 + 0.025 * self.k))
            + float(self.layout.degree.sum())
            + (20 + 0.5 * self.k) * entries
        )

    @cached_property
    def soft_prices(self) -> tuple[Floats, Floats]:
        """What it costs to violate each soft constraint by one row: those on pairs, and those on clusters."""
        t, constraints = self.terms, self.constraints
        on_pairs = np.concatenate([t[field].weights.price for field in PAIR_TERMS])
        on_clusters = [t[field].weights.price for field in CLUSTER_TERMS]
        on_clusters.append((constraints.bounds.price * constraints.unit[:, None]).ravel())
        pairs, clusters = (x[(x > 0) & (x < np.inf)] for x in (on_pairs, np.concatenate(on_clusters)))
        return pairs, clusters


# The fields of the state that have `weights`, by how those are updated.
PAIR_TERMS, CLUSTER_TERMS = ("links", "cliques", "cardinality", "clauses", "sites"), ("formulas", "spread")


@dataclass(frozen=True)
class Scale:
    """The size of a level's costs. Temperatures and penalties follow it, so that the data's units do not matter."""

    gap: float  # About what a row pays to go to its second-best cluster.
    soft_share: float  # How much of that is for soft rules.
    margin: float  # The gap, under rules on clusters. Otherwise the median item's, without soft rules if it can be.
    reach: float  # How much farther away that cluster's centre is.
    radius: float  # Of a cluster.

    @classmethod
    def of(cls, level: Level, centres: Floats) -> "Scale":
        items, rows = level.items, level.layout.row_count
        sample = slice(None, None, 1 + len(items) // 4096)
        weights = items.weights[sample]
        first, second = distances.shortlists(items.points[sample].copy(), centres, 2)[1][:, [0, -1]].T
        margins, (on_pairs, on_clusters) = (second - first) * weights, level.soft_prices
        soft_price = _typical(np.r_[on_pairs, on_clusters])
        soft_gap = soft_price * min(1.0, (len(on_pairs) or level.k) / rows)
        gap = float(margins.mean()) * len(items) / rows + soft_gap or 1.0
        counts = weights > 1e-6 * weights.mean()  # Rows of weight 0 set no scale.
        margin = gap if level.has_cluster_rules else _typical(margins[counts]) or soft_price or 1.0
        reach = _typical(np.sqrt(second) - np.sqrt(first)) or (margin / _typical(weights[counts])) ** 0.5
        return cls(
            gap, soft_gap / gap, margin, reach, float(np.average(first, weights=weights)) ** 0.5 or 1.0
        )


def _typical(values: Floats) -> float:
    """The middle one of the positive values; 0 if there is none."""
    positive = values[values > 0]
    return float(np.partition(positive, len(positive) // 2)[len(positive) // 2]) if len(positive) else 0.0


def _field(module: ModuleType) -> str:
    return module.__name__.rpartition(".")[2]


def _protected(part: Any, mutable: Collection[str], is_mutable: bool = False) -> Any:
    """With every array contiguous, and read-only unless it is mutable. So all states have one type, and threads share safely."""
    if isinstance(part, tuple):
        fields = zip(part._fields, part, strict=True)  # type: ignore[attr-defined]
        return type(part)(
            *(_protected(x, mutable, is_mutable or name in (*mutable, "current")) for name, x in fields)
        )
    if isinstance(part, np.ndarray):
        part = np.array(part, order="C") if is_mutable else np.ascontiguousarray(part).view()
        part.flags.writeable = is_mutable
    return part


def _copied(part: Any) -> Any:
    if isinstance(part, tuple):
        return type(part)(*map(_copied, part))
    return part.copy() if isinstance(part, np.ndarray) and part.flags.writeable else part


def _emptied(part: Any) -> Any:
    if isinstance(part, tuple):
        return type(part)(*map(_emptied, part))
    return part[:0] if isinstance(part, np.ndarray) else part


@cache
def _absent() -> dict[str, Any]:
    """The state of each term in a model that lacks it."""
    model = Model(1).at(1)
    layout = Layout(Items.of(model), 1)
    return {
        _field(module): _emptied(_protected(module.build(*parts, layout), module.MUTABLE))
        for module, parts in terms.inputs(model, layout).items()
    }
