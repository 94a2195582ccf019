"""The least radius, which with no other rule is the p-centre problem: a search for covers, and a refutation of the next radius.

Under other rules that gives a floor, and a bisection goes on from there.
"""

import math

import numpy as np

from knowclust.backends.answer import Answer
from knowclust.backends.exact.covering import decide_cover
from knowclust.backends.exact.reach import at_nearest
from knowclust.backends.location.reach import far_apart, nearest_in_reach
from knowclust.backends.location.tuning import LocationTuning
from knowclust.backends.optima.bisection import Bisection, BisectionTuning, Scale
from knowclust.backends.optima.soft_cost import Decide, decided, least_soft_cost
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.objectives import TOLERANCE
from knowclust.compiler.model.site_metric import ALL, FINITE, SiteMetric
from knowclust.compiler.model.sites import LargestRadius
from knowclust.compiler.terms.radius import Radius
from knowclust.support.arrays import Floats, Ints
from knowclust.support.budget import Budget

_FEW_PAIRS = 200  # Of rows and sites. With no more, the bisection is done before a kernel has loaded.


def least_radius(model: Model, objective: LargestRadius, budget: Budget, decide: Decide) -> Answer:
    metric, k, low, labels = objective.sites.metric, int(model.counts[-1]), 0.0, None
    required = metric if model.optional is None else metric.take(np.flatnonzero(~model.optional))
    if required.shape[0] > k and math.prod(required.shape) > _FEW_PAIRS:
        is_alone = (
            len(model.without(Radius).terms) <= (objective.sites.rows is not None) and not model.has_soft
        )
        briefly = budget.share(0.25).retuned(LocationTuning, cover_rounds=2)
        sites, low = _least_cover(
            required, model[Radius].reach(model.width), k, budget if is_alone else briefly
        )
        if model.is_met_by(found := model.clustering(at_nearest(model, np.sort(sites)))):
            labels, value = found.labels, objective.value(found)
            is_least = value <= low * (1 + TOLERANCE)
            if not model.has_soft and (
                is_least
                or (
                    is_alone
                    and model.optional is None
                    and model.n > budget.tuned(BisectionTuning).few_components
                )
            ):
                return Answer(
                    "optimal" if is_least else "feasible",
                    "poly" if k == model.width else "kmeans",
                    labels,
                    min(low, value),
                )
    witness = decided(decide, model, budget) if labels is None else Answer("feasible", "kmeans", labels)
    if witness.labels is None:
        return witness
    value = objective.value(clustering := model.clustering(witness.labels))
    high = value + model.soft_cost(clustering)
    bisection = Bisection(
        _Radii(model, decide, metric), min(low, value), high, high if model.has_soft else low or None
    )
    bisection.offer(witness.labels, witness.backend)
    return bisection.search(budget)


def _least_cover(metric: SiteMetric, reach: Floats, k: int, budget: Budget) -> tuple[Ints, float]:
    """The k sites of the least radius that is found, and a proved bound on that radius."""
    if k == metric.shape[1]:
        return np.arange(k), float(nearest_in_reach(metric, reach)[1].max())
    from knowclust.backends.location.covering import CoverSearch, Shrinking  # It loads Numba.

    tuning, (rows, sites) = budget.tuned(LocationTuning), far_apart(metric, k)
    radius = float(nearest_in_reach(metric.take(ALL, sites), reach[sites])[1].max())
    # Two of k + 1 rows share a centre.
    low = min(float(np.partition(table, 1, axis=0)[1].min()) for table in _by_sites(metric.take(rows)))
    best = Shrinking(search := CoverSearch(metric, reach, sites, min(radius, FINITE), budget), radius)
    for work, proof_work in list(zip(tuning.cover_work, tuning.proof_work, strict=True))[
        : tuning.cover_rounds
    ]:
        budget.progress(f"radius: from {low:.6g} to {best.radius:.6g}", None)
        best.run(work * budget.effort)
        if best.radius <= low:
            break
        verdict = decide_cover(search.within(best.next_radius), k, budget, proof_work * budget.effort)
        if verdict.is_refuted:
            return best.sites, best.radius
        if verdict.sites is not None:
            search.take_up(verdict.sites)
    return best.sites, low


def _by_sites(metric: SiteMetric) -> list[Floats]:
    """The table, in pieces that each have all the rows."""
    n, m = metric.shape
    return [
        metric.take(ALL, part).table() for part in np.array_split(np.arange(m), min(m, 1 + n * m // 2**24))
    ]


class _Radii(Scale):
    is_continuous = True

    def __init__(self, model: Model, decide: Decide, metric: SiteMetric) -> None:
        super().__init__(model, decide)
        self.metric = metric

    def below(self, value: float) -> float:
        return value * (1 - TOLERANCE / 10) if value > 0 else -math.inf

    def above(self, limit: float) -> float:
        return math.nextafter(limit, math.inf)

    def between(self, low: float, high: float) -> float:
        return (low + high) / 2

    def probe(self, low: float, limit: float, budget: Budget) -> Answer:
        bound = Radius.of(self.metric, limit * (1 + TOLERANCE / 1000))
        return least_soft_cost(self.model.plus(bound), budget, self.decide)
