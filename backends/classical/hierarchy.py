"""The hierarchical backends: grow a tree, cut it at k, and back out of a dead end if the rules stop it above k."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from knowclust.backends.answer import Answer
from knowclust.backends.classical.call import Call
from knowclust.backends.classical.rules import refuse_beyond
from knowclust.backends.classical.tree import Tree
from knowclust.backends.router import choose_k
from knowclust.compiler.misses import find_misses
from knowclust.compiler.normal import DERIVED, NormalForm
from knowclust.compiler.parts import Links
from knowclust.support.arrays import Floats, Ints
from knowclust.support.geometry.queries import Stopped

if TYPE_CHECKING:
    from knowclust.backends.classical.agglomerative import Agglomeration
    from knowclust.backends.classical.divisive import Division

_SECONDS_FOR_A_LEVEL = 5.0  # A level that takes longer to decide is passed over for a finer one.
_SCIPY_SECONDS_FOR_A_PAIR = 1e-7, 2e-9  # At its slowest: for each pair of rows, and more for each feature.
_SCIPY_SECONDS = 2.0
_SPANNED_COLUMNS = 8  # In more, a spanning tree takes as long as all the distances do.


def solve(call: Call) -> Answer:
    refuse_beyond(call, caps=True)
    form, hierarchy = call.form, Hierarchy(call)
    if len(form.counts) == 1:
        return hierarchy.with_linkage(hierarchy.at(form.k))
    return hierarchy.with_linkage(choose_k(call.program, call.name, call.budget, hierarchy.at))


class Hierarchy:
    def __init__(self, call: Call) -> None:
        self.call, self.space = call, call.space
        self._linkage: Floats | None = None  # SciPy's own, if it grew the tree.

    @property
    def _keeps_apart(self) -> bool:
        return bool(len(self.call.form.cannot) or len(self.call.form.cluster_rules))

    @cached_property
    def _can_start(self) -> bool:
        """Whether the blocks by themselves meet the rules. If they do not, nothing does."""
        form = self.call.form
        return not (self._keeps_apart and find_misses(form, form.blocks.of_row).broken)

    @cached_property
    def tree(self) -> Tree:
        if self._suits_scipy():
            return self._by_scipy()
        is_narrow = not self.space.is_sparse and self.space.points.shape[1] <= _SPANNED_COLUMNS
        if self.call.name == "single" and is_narrow and not self._keeps_apart:
            from knowclust.backends.classical.agglomerative import by_spanning_tree

            return by_spanning_tree(self.call)
        return self._method.grow()

    def _by_scipy(self) -> Tree:
        from scipy.cluster.hierarchy import linkage
        from scipy.spatial.distance import pdist

        self.call.poll("merging")
        is_cosine = self.space.metric == "cosine" and self.call.name not in ("centroid", "ward")
        gaps = pdist(self.space.dense, "cosine" if is_cosine else "euclidean")
        self._linkage = matrix = linkage(gaps, self.call.name)
        return Tree(self.call.form.blocks, matrix[:, :2].astype(np.int64), matrix[:, 2], 1)

    def _suits_scipy(self) -> bool:
        """SciPy knows no rules or weights, and cannot be stopped, so it gets only jobs that are soon over."""
        form, space = self.call.form, self.space
        pairs, (fixed, each) = form.n * (form.n - 1) / 2, _SCIPY_SECONDS_FOR_A_PAIR
        return (
            self.call.name != "divisive"
            and 1 < form.n == form.blocks.count
            and not (self._keeps_apart or space.is_sparse or space.metric == "geo")
            and form.objective.weights is None
            and pairs * (fixed + each * space.points.shape[1])
            < min(_SCIPY_SECONDS, self.call.budget.remaining())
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
        if not self._can_start or k > call.form.blocks.count:
            from knowclust.backends import exact

            return exact.decide(call.form.at(k), call.budget.for_exact_search())
        if k >= self.tree.fewest:
            return call.found(self.tree.cut(k))
        return self._out_of_dead_end(k)

    def _out_of_dead_end(self, k: int) -> Answer:
        """Regroup the clusters of the coarsest cut that allows it: twice as many each time, down to the blocks."""
        from knowclust.backends.classical.rescue import within_rules

        call, form, count = self.call, self.call.form.at(k), self.tree.fewest
        while True:
            call.budget.progress(f"leaving a dead end: regrouping {count:,} clusters", None)
            if count == form.blocks.count or call.budget.expired():
                answer = within_rules(form, call.budget)
                break
            answer = within_rules(_tied(form, self.tree.cut(count)), call.budget.within(_SECONDS_FOR_A_LEVEL))
            if answer.labels is not None:
                break
            count = min(2 * count, form.blocks.count)
        if answer.labels is None:
            return answer
        note = f"the rules allowed no cut into fewer than {self.tree.fewest:,} clusters, so {count:,} were regrouped"
        return call.found(answer.labels, note, regrouped=count)

    def with_linkage(self, answer: Answer) -> Answer:
        """The answer with a matrix of which its labels are a cut."""
        if answer.labels is None or answer.backend != self.call.name:
            return answer
        details, blocks = dict(answer.details), self.call.form.blocks
        if "regrouped" not in details:
            details["linkage"] = self.tree.linkage() if self._linkage is None else self._linkage
            return replace(answer, details=details)
        groups = np.empty(blocks.count, np.int64)
        groups[blocks.of_row] = answer.labels
        try:
            details["linkage"] = self._method.regrow(groups, details["regrouped"]).linkage()
        except Stopped:
            answer = replace(answer, note=f"{answer.note}; it was stopped before it had their linkage matrix")
        return replace(answer, details=details)


def _tied(form: NormalForm, labels: Ints) -> NormalForm:
    """The form in which each of these clusters must stay whole."""
    rows, member = np.arange(form.n), np.empty(labels.max() + 1, np.int64)
    member[labels] = rows
    rows = rows[member[labels] != rows]
    return form.plus(
        [NormalForm(form.n, must=Links(rows, member[labels[rows]], np.full(len(rows), DERIVED)))]
    )
