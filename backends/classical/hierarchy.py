"""The hierarchical backends: grow a dendrogram and cut it at k. Rules can stop it above k although k is feasible,
which Davidson and Ravi call a dead end; then its clusters are regrouped by an exact method.
"""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from knowclust.backends.answer import Answer
from knowclust.backends.classical import fallback
from knowclust.backends.classical.call import Call
from knowclust.backends.classical.dendrogram import Dendrogram
from knowclust.compiler.model.clustering import Clustering
from knowclust.compiler.model.model import Model
from knowclust.compiler.terms.links import MustLinks
from knowclust.support.arrays import Floats, Ints
from knowclust.support.interrupt import Stopped

if TYPE_CHECKING:
    from knowclust.backends.classical.agglomerative import Agglomeration
    from knowclust.backends.classical.divisive import Division

_SCIPY_SECONDS_FOR_A_PAIR = 1e-7, 2e-9  # At its slowest: for each pair of rows, and more for each feature.


def solve(call: Call) -> Answer:
    model, hierarchy = call.model, Hierarchy(call)
    if len(model.counts) == 1 or call.choose_k is None:
        return hierarchy.with_linkage(hierarchy.at(model.k))
    return hierarchy.with_linkage(call.choose_k(hierarchy.at))


class Hierarchy:
    def __init__(self, call: Call) -> None:
        self.call, self.metric = call, call.metric
        self._linkage: Floats | None = None  # SciPy's own, if it grew the tree.

    @property
    def _keeps_apart(self) -> bool:
        return not self.call.model.only(MustLinks)

    @cached_property
    def _can_start(self) -> bool:
        """Whether the components by themselves meet the rules. If they do not, nothing does."""
        model = self.call.model
        finest = Clustering(model.components.of_row, model.components.count)
        return not any(term.violation(finest).any() for term in model.without(MustLinks).terms)

    @cached_property
    def tree(self) -> Dendrogram:
        if self._suits_scipy():
            return self._by_scipy()
        columns = self.metric.points.shape[1]
        is_narrow = not self.metric.is_sparse and columns <= self.call.tuning.spanning_tree_columns
        if self.call.name == "single" and is_narrow and not self._keeps_apart:
            from knowclust.backends.classical.agglomerative import by_spanning_tree

            return by_spanning_tree(self.call)
        return self._method.grow()

    def _by_scipy(self) -> Dendrogram:
        from scipy.cluster.hierarchy import linkage
        from scipy.spatial.distance import pdist

        self.call.poll("merging")
        is_cosine = self.metric.kind == "cosine" and self.call.name not in ("centroid", "ward")
        lengths = pdist(self.metric.coordinates, "cosine" if is_cosine else "euclidean")
        self._linkage = matrix = linkage(lengths, self.call.name)
        return Dendrogram(self.call.model.components, matrix[:, :2].astype(np.int64), matrix[:, 2], 1)

    def _suits_scipy(self) -> bool:
        """SciPy knows no rules or weights, and cannot be stopped, so it gets only jobs that are soon over."""
        model, metric = self.call.model, self.metric
        pairs, (fixed, each) = model.n * (model.n - 1) / 2, _SCIPY_SECONDS_FOR_A_PAIR
        return (
            self.call.name != "divisive"
            and 1 < model.n == model.components.count
            and not (self._keeps_apart or metric.is_sparse or metric.kind == "geo")
            and model.weights is None
            and pairs * (fixed + each * metric.points.shape[1])
            < min(self.call.tuning.scipy_seconds, self.call.budget.remaining())
        )

    @cached_property
    def _method(self) -> "Agglomeration | Division":
        if self.call.name == "divisive":
            from knowclust.backends.classical.divisive import Division

            return Division(self.call)
        from knowclust.backends.classical.agglomerative import Agglomeration

        return Agglomeration(self.call)

    def at(self, k: int) -> Answer:
        call = self.call
        if not self._can_start or k > call.model.components.count:
            return fallback.decided(call.model.at(k), call.budget)
        if k >= self.tree.fewest:
            return call.found(self.tree.cut(k))
        return self._out_of_dead_end(k)

    def _out_of_dead_end(self, k: int) -> Answer:
        """Regroup the clusters of the coarsest cut that allows it: twice as many each time, down to the components."""
        call, model, count = self.call, self.call.model.at(k), self.tree.fewest
        while True:
            call.budget.progress(f"leaving a dead end: regrouping {count:,} clusters", None)
            if count == model.components.count or call.budget.expired():
                answer = fallback.within_rules(call, model, call.budget)
                break
            coarse = _with_whole_clusters(model, self.tree.cut(count))
            answer = fallback.within_rules(call, coarse, call.budget.within(call.tuning.regroup_seconds))
            if answer.labels is not None:
                break
            count = min(2 * count, model.components.count)
        if answer.labels is None:
            return answer
        note = f"the rules allowed no cut into fewer than {self.tree.fewest:,} clusters, so {count:,} were regrouped"
        return call.found(answer.labels, note, regrouped=count)

    def with_linkage(self, answer: Answer) -> Answer:
        """The answer with a matrix of which its labels are a cut."""
        if answer.labels is None or answer.backend != self.call.name:
            return answer
        details, components = dict(answer.details), self.call.model.components
        if "regrouped" not in details:
            details["linkage"] = self.tree.linkage() if self._linkage is None else self._linkage
            return replace(answer, details=details)
        groups = np.empty(components.count, np.int64)
        groups[components.of_row] = answer.labels
        try:
            details["linkage"] = self._method.regrow(groups, details["regrouped"]).linkage()
        except Stopped:
            answer = replace(answer, note=f"{answer.note}; it was stopped before it had their linkage matrix")
        return replace(answer, details=details)


def _with_whole_clusters(model: Model, labels: Ints) -> Model:
    """The model in which each of these clusters must stay whole."""
    rows, member = np.arange(model.n), np.empty(model.n, np.int64)
    member[labels] = rows
    rows = rows[member[labels] != rows]
    return model.plus(MustLinks.derived(rows, member[labels[rows]]))
