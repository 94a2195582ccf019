"""A model as a facility location problem, or the part of it that is one."""

from dataclasses import dataclass, replace

import numpy as np

from knowclust.backends.location.loads import Loads
from knowclust.compiler.model.model import CountRule, Model
from knowclust.compiler.model.objectives import ClusterCount, Moved, SumOfSquares, minimised
from knowclust.compiler.model.selection import FixedCosts, Unassigned
from knowclust.compiler.model.sites import SiteCost, Sites
from knowclust.compiler.model.term import EACH, ClusterTerm
from knowclust.compiler.terms.disjunctions import Disjunctions
from knowclust.compiler.terms.linear import Linear
from knowclust.compiler.terms.named import InUse, SoftPins
from knowclust.compiler.terms.objective_bounds import ObjectiveBounds
from knowclust.compiler.terms.radius import Radius
from knowclust.support.arrays import Bools, Floats, Ints, Sets

_MOST_LOADS = 8


@dataclass(frozen=True, eq=False)
class Location:
    """Open from `counts[0]` to `counts[1]` sites, and serve each row from one, at the least cost."""

    cost: SiteCost
    radius: Radius
    penalty: float
    opening: Floats  # For each site.
    fallback: Floats | None  # What it costs to leave each row out: infinite unless it is optional.
    loads: Loads | None
    counts: tuple[int, int]
    constant: float  # What the model's objective and soft costs come to besides, if it is equivalent.
    is_equivalent: bool  # Whether the model has no other rule or cost.

    @classmethod
    def of(cls, model: Model) -> "Location":
        """Of a model with sites and one objective."""
        assert model.sites is not None
        m, counts, bounds = model.width, model.counts, model[ObjectiveBounds]
        goal, is_priced = minimised(model.objectives[0]), ~bounds.is_hard & bounds.involves(SiteCost)
        parts = list(goal.parts)
        for entry in np.flatnonzero(is_priced).tolist():
            price = bounds.weight[entry] * bounds.bounds.unit[entry] * model.penalty
            parts += [(price * factor, part) for factor, part in bounds.objective[entry].parts]
        opening, left_out, is_equivalent = np.zeros(m), np.zeros(model.n), bool(is_priced.all())
        for factor, part in parts:
            if isinstance(part, FixedCosts | ClusterCount):
                opening += factor * (part.costs if isinstance(part, FixedCosts) else 1.0)
            elif isinstance(part, Unassigned):
                left_out += factor * part.amounts
            else:
                is_equivalent &= isinstance(part, SiteCost) or (
                    isinstance(part, SumOfSquares) and part.metric is None
                )
        cost = SiteCost.total((factor, part) for factor, part in parts if isinstance(part, SiteCost))
        linear = model[Linear].take(~own_row_entries(model[Linear], model.sites))
        loads, is_load = _loads(linear, model.n, m)
        is_equivalent &= all(type(term) in (Linear, Radius, ObjectiveBounds) for term in model.terms)
        is_equivalent &= (
            bool(is_load.all()) and not model.pending and len(counts) == counts[-1] - counts[0] + 1
        )
        return cls(
            cost or SiteCost(model.sites, np.ones(model.n)),
            model[Radius],
            model.penalty,
            opening,
            None if model.optional is None else np.where(model.optional, left_out, np.inf),
            loads,
            (int(counts[0]), int(counts[-1])),
            goal.constant + model.fixed_cost,
            bool(is_equivalent) and (loads is None or model.optional is None),
        )

    @property
    def sites(self) -> Sites:
        return self.cost.sites

    def with_biased_opening_costs(self, model: Model) -> "Location":
        """As a guess at the best sites for a model that is more than this: those that rules ask for are cheaper to open."""
        m, needed, pins = model.width, model[InUse], model[SoftPins]
        some = np.linspace(0, model.n - 1, min(model.n, 200)).astype(np.int64)
        cost = self.cost if self.cost.linear or self.cost.squared else replace(self.cost, squared=1.0)
        far = replace(
            cost,
            sites=cost.sites.take(some, np.arange(0, m, 1 + m // 20)),
            row_weights=cost.row_weights[some],
        )
        big_m = float(far.table.mean()) * model.n + float(np.abs(self.opening).max()) or 1.0
        savings = np.bincount(needed.cluster, np.minimum(needed.weight * model.penalty, big_m), m)
        savings = savings + np.bincount(pins.cluster, pins.weight * model.penalty, m).astype(np.float64)
        for goal in model[ObjectiveBounds].objective:
            for _, moved in goal.parts_of(Moved):
                savings += (
                    big_m
                    * np.bincount(moved.previous[(moved.previous >= 0) & (moved.previous < m)], minlength=m)
                    / model.n
                )
        return replace(self, cost=cost, opening=self.opening - savings, fallback=None)


def own_row_entries(linear: Linear, sites: Sites) -> Bools:
    """Which entries say that a site's own row is in its cluster."""
    if sites.rows is None or not len(linear):
        return np.zeros(len(linear), np.bool_)
    sums, lone, bounds = linear.coefficients, linear.lone_sum, linear.bounds
    is_one = linear.is_count & linear.is_hard & (linear.cluster != EACH) & (sums.sizes[lone] == 1)
    is_one &= (bounds.low > 0) & (bounds.low <= 1) & (bounds.high >= 1)
    is_one[is_one] = sums.members[sums.starts[lone[is_one]]] == sites.rows[linear.cluster[is_one]]
    return is_one


def _loads(linear: Linear, n: int, m: int) -> tuple[Loads | None, Bools]:
    """The hard bounds on the longest sums, and which entries those are."""
    lone, lengths = linear.lone_sum, linear.coefficients.sizes
    sums = np.unique(lone[(lone >= 0) & linear.is_hard])
    sums = sums[np.argsort(-lengths[sums], kind="stable")[:_MOST_LOADS]]
    is_load, low, high = np.isin(lone, sums) & linear.is_hard, *np.full((2, m + 1, len(sums)), np.inf)
    if not len(sums):
        return None, is_load
    places = linear.cluster[is_load], (lone[is_load, None] == sums).argmax(axis=1)
    np.minimum.at(low, places, -linear.bounds.low[is_load])
    np.minimum.at(high, places, linear.bounds.high[is_load])
    amounts = np.ascontiguousarray(linear.coefficients.take(sums).dense(n).T)
    return Loads(amounts, -np.minimum(low[:m], low[EACH]), np.minimum(high[:m], high[EACH])), is_load


def without_names(model: Model) -> tuple[Model, bool]:
    """The rules that tell no cluster from another, as a model with no source; and whether those are all that matter.

    They are, if the others only keep each site's own row in its cluster. Any cluster that holds such a row can then take its site.
    """
    assert model.sites is not None
    linear, own, kept = model[Linear], model.sites.rows, []
    is_own, is_all = own_row_entries(linear, model.sites), not model.pending
    for term in (linear.take(~is_own), *model.without(Linear).terms):
        is_radial = isinstance(term, Disjunctions) and len(term.condition(Radius)[0])
        each = term.for_each_cluster if isinstance(term, ClusterTerm) and not is_radial else term
        kept += [] if is_radial or len(each.numbered_clusters) else [each]
        is_all &= not (is_radial or len(term.numbered_clusters))
    if own is not None and len(own) < model.n and len(np.unique(linear.cluster[is_own])) == len(own):
        kept.append(
            Linear.counting(model.n, Sets.one(np.sort(own)), 1, np.inf, origin=linear.origin[is_own][0])
        )
    rules = (*model.count_rules, CountRule(1, model.width))
    return Model(model.n, tuple(kept), rules, penalty=model.penalty, optional=model.optional), is_all


def with_own_rows(labels: Ints, sites: Sites, used: Ints) -> Ints:
    """With the row of each of these sites in its cluster."""
    if sites.rows is not None:
        labels[sites.rows[used]] = used
    return labels
