"""What it costs to serve a row from a site, as kernels compute it."""

import math
from typing import NamedTuple

import numpy as np

from knowclust.compiler.model.metric import great_circle
from knowclust.compiler.model.site_metric import MAX_TABLE_CELLS, Coordinates, SiteMetric, SparseDistances
from knowclust.compiler.model.sites import SiteCost
from knowclust.compiler.terms.radius import Radius
from knowclust.support.arrays import Floats, Ints, no_floats, no_ints
from knowclust.support.jit import inline, kernel
from knowclust.support.reference import Box, borrowed

EUCLIDEAN, GEO, COSINE, MANHATTAN, MATRIX, LISTED = range(6)
_TABULATED_COLUMNS = 8  # With more, distances between few rows and sites are worked out once.
_NORMS = {"euclidean": EUCLIDEAN, "geo": GEO, "cosine": COSINE, "manhattan": MANHATTAN}


class Lookup(NamedTuple):
    """A `SiteMetric` as arrays."""

    kind: int
    # The first columns of the coordinates are in the table's units. Any others are those that `sse` is measured in.
    width: int
    points: Floats  # For a MATRIX, that.
    positions: Floats
    starts: Ints  # These three are for LISTED.
    members: Ints
    values: Floats

    @classmethod
    def of(cls, metric: SiteMetric, shaped: SiteMetric | None = None) -> "Lookup":
        none, unlisted = np.zeros((0, 0)), (no_ints(), no_ints(), no_floats())
        if isinstance(metric, SparseDistances):
            return cls(LISTED, 0, none, none, metric.pairs.starts, metric.pairs.members, metric.pairs.values)
        if not isinstance(metric, Coordinates) or (shaped is None and _is_worth_a_table(metric)):
            return cls(MATRIX, 0, _plain(metric.table()), none, *unlisted)
        points, positions = metric.points, metric.positions
        if isinstance(shaped, Coordinates) and shaped.points is not points:
            points, positions = np.hstack([points, shaped.points]), np.hstack([positions, shaped.positions])
        return cls(_NORMS[metric.norm], metric.points.shape[1], _plain(points), _plain(positions), *unlisted)


class Costs(NamedTuple):
    """A row costs its weight times `linear * distance + squared * square`, and a price for each soft limit that it passes."""

    lookup: Lookup
    weights: Floats
    sizes: Floats  # How many rows each stands for.
    linear: float
    squared: float
    reach: Floats  # For each site: the hard limit on its distances, which is finite.
    limits: Floats  # Soft limits by sites,
    prices: Floats  # and what a row beyond one costs.
    fallback: Floats  # For each row, the most that it costs: the price of leaving it out, or else `far`.
    far: float  # Stands in for an infinite cost: more than any whole clustering within reach costs.

    @classmethod
    def of(cls, cost: SiteCost, radius: Radius, penalty: float, besides: float = 0.0) -> "Costs":
        """`penalty` is the price of a soft rule's weight, and `besides` the most that a clustering can cost in other ways."""
        sites, weights, (limits, prices) = (
            cost.sites,
            _plain(cost.row_weights),
            radius.soft_limits(len(cost.sites)),
        )
        lookup = Lookup.of(sites.metric, sites.shaped if cost.squared else None)
        length, prices = longest(lookup), prices * penalty
        most = float(weights.sum()) * (cost.linear + cost.squared * length) * length
        most += len(weights) * float(prices.sum(axis=0).max()) + besides
        far = 2 * most or 1.0
        factors = float(cost.linear), float(cost.squared)
        bounds = radius.reach(len(sites)), _plain(limits), _plain(prices)
        return cls(lookup, weights, np.ones(len(weights)), *factors, *bounds, np.full(len(weights), far), far)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.weights), len(self.reach)


def _is_worth_a_table(metric: Coordinates) -> bool:
    return metric.points.shape[1] > _TABULATED_COLUMNS and math.prod(metric.shape) <= MAX_TABLE_CELLS


def longest(lookup: Lookup) -> float:
    """No finite distance is greater."""
    if lookup.kind not in (MATRIX, LISTED):
        middle = lookup.positions[0]
        return (
            4 * sum(float(np.abs(x - middle).max()) for x in (lookup.points, lookup.positions)) * len(middle)
        )
    cells = lookup.points if lookup.kind == MATRIX else lookup.values
    length = float(cells.max(initial=0.0))
    return length if length < math.inf else float(cells.max(initial=0.0, where=cells < math.inf))


def _plain(array: np.ndarray) -> Floats:
    """Of one type, so that each kernel is compiled once."""
    return np.require(array, np.float64, ["C", "W"])


@kernel
def boxed(state: Costs) -> Box:
    return Box(state)


@inline
def _sum_over(t: Lookup, i: int, j: int, first: int, end: int) -> float:
    total = 0.0
    for column in range(first, end):
        offset = t.points[i, column] - t.positions[j, column]
        total += abs(offset) if t.kind == MANHATTAN else offset * offset
    return total


@inline
def measure(t: Lookup, i: int, j: int) -> tuple[float, float]:
    """The distance from row i to site j, and the square that `sse` counts."""
    if t.kind == MATRIX:
        return t.points[i, j], t.points[i, j] * t.points[i, j]
    if t.kind == LISTED:
        low, high = t.starts[i], t.starts[i + 1]
        while low < high:
            middle = (low + high) >> 1
            low, high = (middle + 1, high) if t.members[middle] < j else (low, middle)
        length = t.values[low] if low < t.starts[i + 1] and t.members[low] == j else math.inf
        return length, length * length
    own, columns = _sum_over(t, i, j, 0, t.width), t.points.shape[1]
    shaped = own if t.width == columns else _sum_over(t, i, j, t.width, columns)
    if t.kind == EUCLIDEAN:
        return math.sqrt(own), shaped
    if t.kind == GEO:
        return great_circle(math.sqrt(own)), shaped
    return (own / 2, shaped) if t.kind == COSINE else (own, shaped * shaped)


@inline
def soft_cost(t: Costs, i: int, j: int, length: float) -> float:
    total = 0.0
    for limit in range(len(t.limits)):
        total += t.sizes[i] * t.prices[limit, j] if length > t.limits[limit, j] else 0.0
    return total


@inline
def cost(t: Costs, i: int, j: int) -> float:
    length, square = measure(t.lookup, i, j)
    if length > t.reach[j]:
        return t.fallback[i]
    return min(
        t.weights[i] * (t.linear * length + t.squared * square) + soft_cost(t, i, j, length), t.fallback[i]
    )


def cheapest(costs: Costs, sites: Ints, rank: int = 1) -> tuple[Ints, Floats]:
    """For each row, the place in `sites` of the cheapest; and the cost of the one of this rank, or else infinity."""
    places, values = np.zeros(len(costs.weights), np.int64), np.empty(len(costs.weights))
    _cheapest(boxed(costs), np.ascontiguousarray(sites), np.empty(rank), places, values)
    return places, values


@kernel
def _cheapest(box: Box, sites: Ints, least: Floats, places: Ints, values: Floats) -> None:
    t: Costs = borrowed(box)
    last = len(least) - 1
    for i in range(len(places)):
        for rank in range(len(least)):
            least[rank] = math.inf
        for place in range(len(sites)):
            value, rank = cost(t, i, sites[place]), last
            if value < least[last]:
                while rank and least[rank - 1] > value:
                    least[rank], rank = least[rank - 1], rank - 1
                least[rank] = value
                if rank == 0:
                    places[i] = place
        values[i] = least[last]


def paired(costs: Costs, rows: Ints, sites: Ints) -> Floats:
    values = np.empty(len(rows))
    _paired(boxed(costs), np.ascontiguousarray(rows), np.ascontiguousarray(sites), values)
    return values


@kernel
def _paired(box: Box, rows: Ints, sites: Ints, values: Floats) -> None:
    t: Costs = borrowed(box)
    for at in range(len(rows)):
        values[at] = cost(t, rows[at], sites[at])
