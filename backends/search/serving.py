"""The search's objective under `clusters at`: the cost of serving each row from its cluster's site.

The rest of the search steers by points and squared distances. So the rows get points on a scale at which a small change in
a typical row's squared distance is about that in its cost.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from knowclust.backends.location.positions import Positions, positions_of, positive
from knowclust.backends.memetic.items import Items
from knowclust.compiler.model.clustering import Clustering, Region
from knowclust.compiler.model.metric import Metric
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.objectives import Objective, SumOfSquares, WeightedSum
from knowclust.compiler.model.site_metric import Coordinates
from knowclust.compiler.model.sites import SiteCost
from knowclust.compiler.model.term import EACH
from knowclust.compiler.terms.disjunctions import Disjunctions
from knowclust.compiler.terms.objective_bounds import ObjectiveBounds
from knowclust.compiler.terms.radius import Radius
from knowclust.support.arrays import Floats

_SAMPLE_ROWS = 1000
_SITING_PAIRS = 3e7


@dataclass(frozen=True, eq=False)
class Serving(Objective):
    """With k sites, cluster c has site c. With more, the clusters have no numbers, and each takes the site that suits it."""

    name = "distance"
    cost: SiteCost  # Its weights are all positive.
    positions: Positions
    k: int
    penalty: float  # The model's, which is positive.
    # Where the clusters choose their sites, the bounds on every radius are here and not among the model's terms.
    radius: Radius = field(default_factory=Radius)

    @classmethod
    def model(cls, model: Model, cost: SiteCost, radius: Radius | None = None) -> Model:
        """The model with this objective."""
        k, model = model.k, model if model.penalty else replace(model.hard(), penalty=1.0)
        (rows, sites), weights, rng = positions_of(cost), cost.row_weights, np.random.default_rng(0)
        some = np.sort(rng.choice(len(rows), min(len(rows), _SAMPLE_ROWS), replace=False))
        chosen = rng.choice(len(sites), k, replace=False)
        nearest, lengths = cost.sites.metric.take(some, chosen).nearest()
        lines = Coordinates(rows, sites).between(some, chosen[nearest])[np.isfinite(lengths)]
        squares = float(np.square(lines).sum())
        scale = (
            cost.squared + cost.linear * lengths[np.isfinite(lengths)].sum() / (2 * squares or np.inf)
        ) ** 0.5
        positions = Positions(*(points if scale in (0, 1) else points * scale for points in (rows, sites)))
        cost = replace(cost, row_weights=positive(weights))
        return model.optimising(cls(cost, positions, k, model.penalty, radius or Radius()))

    @cached_property
    def metric(self) -> Metric:
        return Metric(self.positions.rows)

    @property
    def weights(self) -> Floats:
        return self.cost.row_weights

    @property
    def is_fixed(self) -> bool:
        return len(self.cost.sites) == self.k

    def site_positions(self, items: Items) -> Floats:
        """On the scale of the items' points, which are these rows' shifted and scaled."""
        scale = (items.penalty / self.penalty * self.weights.sum() / items.weights.sum()) ** 0.5
        before, after = (
            _mean(*each) for each in ((self.positions.rows, self.weights), (items.points, items.weights))
        )
        return np.ascontiguousarray((self.positions.sites - before) * scale + after, np.float64)

    def value(self, clustering: Clustering) -> float:
        if self.is_fixed:
            return self.cost.value(clustering)
        from knowclust.backends.location.costs import Costs  # These load Numba.
        from knowclust.backends.location.siting import best_sites

        costs = Costs.of(self.cost, self.radius.take(self.radius.is_hard), 0.0)
        found = best_sites(costs, self.positions, self.cost.sites.rows, clustering, _SITING_PAIRS)
        return costs.far if found is None else found[1]

    def restrict(self, region: Region) -> Self | None:
        """Clusters that choose among the sites of a file might take one that is in use outside the region."""
        own, k = self.cost.sites.rows, len(region.clusters)
        if self.is_fixed:
            sites = region.clusters
        elif own is None or len(sites := np.flatnonzero(region.position[own] >= 0)) <= k:
            return None
        cost = replace(
            self.cost, sites=self.cost.sites.take(region.rows, sites), row_weights=self.weights[region.rows]
        )
        positions = Positions(self.positions.rows[region.rows], self.positions.sites[sites])
        radius = replace(self.radius, metric=np.full(len(self.radius), cost.sites.metric))
        return type(self)(cost, positions, k, self.penalty, radius)


def _mean(points: np.ndarray, weights: Floats) -> Floats:
    return np.einsum("i,ij->j", weights, points) / weights.sum()


def without_site_cost(model: Model) -> tuple[Model, SiteCost | None]:
    """Takes out of the soft bounds what they charge for distances. No rule bounds those, so every unit is charged."""
    term, found = model[ObjectiveBounds], []
    entries = [term.take(np.array([entry])) for entry in range(len(term))]
    for at, entry in enumerate(entries):
        goal = entry.objective[0]
        if entry.is_hard[0] or not (parts := goal.parts_of(SiteCost)):
            continue
        found += [(factor * entry.weight[0] * model.penalty, part) for factor, part in parts]
        rest = replace(goal, parts=tuple(part for part in goal.parts if part not in parts))
        floor = rest.floor(model.components, model.k)
        priced = ObjectiveBounds.of(rest, floor + rest.rounding, floor, weight=entry.weight[0])
        entries[at] = priced if rest.parts else ObjectiveBounds()
    return (model.without(ObjectiveBounds).plus(*entries), SiteCost.total(found)) if found else (model, None)


def guided(model: Model) -> Model:
    """Where nothing costs anything, compact clusters still help to meet the rules."""
    if model.sites is None or model.has_cost or not isinstance(model.objectives[0], SumOfSquares):
        return model
    squares = WeightedSum(((1.0, SiteCost(model.sites, np.ones(model.n), squared=1.0)),))
    return replace(model, penalty=1.0).plus(ObjectiveBounds.of(squares, 0.0, weight=1.0))


def serving(model: Model) -> Model:
    """With the cost of its fixed sites, if it has one, as its objective."""
    rest, cost = without_site_cost(model)
    return model if cost is None else Serving.model(rest, cost)


def with_radii_counted(model: Model) -> Model:
    """At fixed sites, a radius inside a formula is a count of the rows that are too far from one site."""
    term = model[Disjunctions]
    if not len(radius := term.condition(Radius)[0]):
        return model
    k, leaves = (
        radius.metric[0].shape[1],
        np.concatenate([np.full(len(c), c is radius) for c in term.conditions]),
    )
    is_spread = term.formulas.any_leaf(leaves) & (term.cluster == EACH)
    clusters = np.r_[term.cluster[~is_spread], np.tile(np.arange(k), int(is_spread.sum()))]
    term = term.take(np.r_[np.flatnonzero(~is_spread), np.repeat(np.flatnonzero(is_spread), k)]).about(
        clusters
    )
    parts = [part.as_counts() if isinstance(part, Radius) else part for part in term.conditions]
    return model.without(Disjunctions).plus(Disjunctions.of(term.formulas, parts, term.cluster))
