"""Window bounds as diameter bounds, so that the search's one kernel for pairs that are too far apart takes both.

The length of a window is the diameter of its rows' intervals, once each is stretched until it does not end before it starts.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from knowclust.compiler.model.clustering import Clustering
from knowclust.compiler.model.metric import Metric
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.term import ClusterTerm, Term
from knowclust.compiler.terms.diameter import Diameter, GivenDiameter
from knowclust.compiler.terms.disjunctions import Disjunctions
from knowclust.compiler.terms.window import Intervals, Window
from knowclust.support.arrays import Bools, Ints, alike


@dataclass(frozen=True, eq=False)
class IntervalMetric(Metric):
    """Its points are the intervals' middles, which is near enough for the starts and for coarsening."""

    intervals: Intervals = field(kw_only=True)

    def take(self, rows: Ints) -> "IntervalMetric":
        return IntervalMetric(self.points[rows], intervals=self.intervals.take(rows))

    def wider_than(self, clustering: Clustering, limit: float) -> Bools:
        return self.intervals.grouped(clustering.labels, clustering.k).longer_than(limit)


def with_windows_as_diameters(model: Model) -> Model:
    """And bounds by a table as plain ones."""
    has_windows = any(
        len(model[kind]) or len(model[Disjunctions].condition(kind)[0]) for kind in (Window, GivenDiameter)
    )
    return model.with_terms(map(_converted, model.terms)) if has_windows else model


def _converted(term: Term) -> Term:
    if type(term) is Disjunctions:
        return Disjunctions.of(term.formulas, list(map(_as_diameter, term.conditions)), term.cluster)
    return _as_diameter(term) if isinstance(term, Window | GivenDiameter) else term


def _as_diameter(term: ClusterTerm) -> ClusterTerm:
    if isinstance(term, GivenDiameter):
        return Diameter(term.metric, term.limit, term.cluster, term.weight, term.origin)
    if not isinstance(term, Window):
        return term
    metrics, limits = np.empty(len(term), np.object_), term.limit.copy()
    for (intervals,), entries in alike(term.intervals):
        stretch = max(float((intervals.start - intervals.end).max()), -float(limits[entries].min()))
        stretched = replace(intervals, end=np.maximum(intervals.end + stretch, intervals.start))
        metrics[entries] = IntervalMetric((stretched.start + stretched.end)[:, None] / 2, intervals=stretched)
        limits[entries] += stretch
    return Diameter(metrics, limits, term.cluster, term.weight, term.origin)
