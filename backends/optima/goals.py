"""`minimize clusters`, `minimize diameter` and `maximize separation`, each as a series of feasibility questions."""

import math
from dataclasses import replace

import numpy as np

from knowclust.backends.answer import Answer, Refutation
from knowclust.backends.optima.cores import Cores, farthest_first
from knowclust.backends.optima.levels import Levels
from knowclust.backends.optima.soft import Decide, decided, least_soft_cost
from knowclust.compiler.misses import TOLERANCE, find_misses, soft_cost
from knowclust.compiler.normal import DERIVED, NormalForm
from knowclust.compiler.parts import CountRule, Links, Width
from knowclust.compiler.space import Objective, Space
from knowclust.support.arrays import Floats, Ints
from knowclust.support.budget import Budget
from knowclust.support.geometry import queries as geometry
from knowclust.support.geometry.spanning import shortest_tree
from knowclust.support.interrupt import Stopped

_FEW_BLOCKS = 100


def optimise(form: NormalForm, budget: Budget, decide: Decide | None = None) -> Answer:
    """The best clustering by the form's goal, which is not `sse`: `optimal`, or `feasible` with a `bound`.

    `decide` answers the questions, and is `backends.exact.decide` unless given. For `minimize clusters` the
    labels are any at the least k: the sum of squares and soft costs there are left to the caller.
    """
    if decide is None:
        from knowclust.backends.exact import decide
    assert decide is not None
    budget = budget.for_exact_search()
    form = form.at(form.k) if len(form.counts) == 1 else form
    if not len(form.counts):
        return Answer("infeasible", "poly", refutation=Refutation())
    goals = {"clusters": _fewest_clusters, "diameter": _least_diameter, "separation": _widest_separation}
    return goals[form.objective.goal](form, budget, decide)


def _search(levels: Levels, form: NormalForm, budget: Budget) -> Answer:
    def report(bound: float, best: float) -> None:
        low, high = sorted((abs(bound), abs(best)))
        budget.progress(f"{form.objective.goal}: from {low:.6g} to {high:.6g}", None)

    return levels.search(budget, _probe_seconds(form, budget), report)


def _probe_seconds(form: NormalForm, budget: Budget) -> float:
    return (3 + form.n / 100_000) * max(1.0, budget.effort)


def _is_free(form: NormalForm) -> bool:
    """Whether nothing is asked of a clustering but its number of clusters."""
    rules = (
        len(form.must) + len(form.cannot) + len(form.clauses) + len(form.cluster_rules) + len(form.spreads)
    )
    return not (rules or form.neighbours or form.pending or form.has_soft)


def _meets_rules(form: NormalForm, labels: Ints) -> bool:
    fixed = form.hard().at(int(labels.max()) + 1)
    return len(fixed.counts) == 1 and not find_misses(fixed, labels).broken


class _Listed:
    """A scale of which every value is known."""

    is_dense = False

    def __init__(self, values: Floats) -> None:
        self.values = np.r_[-math.inf, values, math.inf]

    def below(self, value: float) -> float:
        margin = 0.0 if math.isinf(value) else TOLERANCE / 1000 * abs(value)
        return float(self.values[max(0, np.searchsorted(self.values, value - margin) - 1)])

    def above(self, limit: float) -> float:
        return float(self.values[np.searchsorted(self.values, limit, "right")])

    def between(self, low: float, high: float) -> float:
        """Halfway, but galloping up from the best values, among which the answer most often is."""
        first, last = np.searchsorted(self.values, [low, high])
        return float(self.values[min((first + last) // 2, 2 * first - 1)])


class _Counts(_Listed):
    def __init__(self, form: NormalForm, counts: Ints, decide: Decide) -> None:
        super().__init__(counts.astype(np.float64))
        self.form, self.decide = form, decide

    def between(self, low: float, high: float) -> float:
        """No more than doubling, since a question costs more with more clusters."""
        return self.below(min((low + high) / 2, 2 * low + 1) + 0.5)

    def probe(self, low: float, limit: float, budget: Budget) -> Answer:
        if (
            low == limit or self.form.blocks.count > _FEW_BLOCKS
        ):  # One k is much easier to search than a range.
            answer = decided(self.decide, self.form.at(int(limit)), budget)
            if low == limit or answer.status != "infeasible":
                return answer
        rule = CountRule(int(low), int(limit), DERIVED)
        return decided(self.decide, self.form.plus([NormalForm(self.form.n, count_rules=(rule,))]), budget)

    def measure(self, labels: Ints) -> tuple[float, float]:
        return float(labels.max() + 1), 0.0


def _fewest_clusters(form: NormalForm, budget: Budget, decide: Decide) -> Answer:
    from knowclust.backends.exact.counting import counts_left

    hard = replace(form.hard(), fixed_miss=0.0)
    counts = counts_left(hard) if hard.blocks.count > _FEW_BLOCKS else hard.counts
    if not len(counts):
        return decided(decide, hard, budget)
    levels = Levels(_Counts(hard, counts, decide), hard, float(counts[0]), float(counts[-1]))
    return _search(levels, form, budget)


class _Gaps(_Listed):
    """Separations, negated. The narrowest gap between clusters is always a link of the shortest tree."""

    def __init__(self, form: NormalForm, space: Space, decide: Decide, budget: Budget) -> None:
        self.a, self.b, self.lengths = shortest_tree(space.dense, budget.expired)
        # To merge more links than this would leave too few clusters.
        self.steps = np.unique(self.lengths[: form.n - max(2, int(form.counts[0])) + 1])[::-1]
        gaps = (
            self.steps if space.metric == "euclidean" else np.array([space.from_line(s) for s in self.steps])
        )
        super().__init__(-gaps)
        self.form, self.space, self.decide = form, space, decide

    def probe(self, low: float, limit: float, budget: Budget) -> Answer:
        count = np.searchsorted(self.lengths, self.steps[np.searchsorted(self.values, limit, "right") - 2])
        links = Links(self.a[:count], self.b[:count], np.full(count, DERIVED))
        return least_soft_cost(self.form.plus([NormalForm(self.form.n, must=links)]), budget, self.decide)

    def measure(self, labels: Ints) -> tuple[float, float]:
        gap = float(self.lengths[np.argmax(labels[self.a] != labels[self.b])])
        return -self.space.from_line(gap), soft_cost(self.form, labels)


def _widest_separation(form: NormalForm, budget: Budget, decide: Decide) -> Answer:
    space, together = form.objective.space, np.zeros(form.n, np.int64)
    assert space is not None
    if form.counts[0] == 1:
        if _meets_rules(form, together):
            return Answer("optimal", "poly", together, math.inf)
        form = form.plus([NormalForm(form.n, count_rules=(CountRule(2, form.n, DERIVED),))])
    witness = _outliers_apart(form, space, budget) if _is_free(form) else decided(decide, form, budget)
    if witness.labels is None:
        return witness
    try:
        scale = _Gaps(form, space, decide, budget)
    except Stopped:
        return Answer("feasible", witness.backend, witness.labels, _widest_possible(space))
    low, high = float(scale.values[1]), float(scale.values[-2])
    levels = Levels(scale, form, low, high, first=high if form.has_soft else low)
    levels.offer(witness.labels, witness.backend)
    answer = _search(levels, form, budget)
    return replace(answer, bound=None if answer.bound is None else 0.0 - answer.bound)


def _outliers_apart(form: NormalForm, space: Space, budget: Budget) -> Answer:
    """An answer to fall back on if the tree takes too long: rows far from the rest each have a cluster."""
    labels, k, points = np.zeros(form.n, np.int64), int(form.counts[0]), space.dense
    outer = np.argsort(-np.square(points - points.mean(axis=0)).sum(axis=1))[: 4 * k]
    labels[outer[farthest_first(points[outer], k - 1, budget) if k < 1000 else slice(k - 1)]] = np.arange(
        1, k
    )
    return Answer("feasible", "poly", labels)


def _widest_possible(space: Space) -> float:
    return space.from_line(float(np.linalg.norm(np.ptp(space.dense, axis=0))))


class _Diameters:
    is_dense = True

    def __init__(self, form: NormalForm, space: Space, decide: Decide, cores: Cores | None = None) -> None:
        self.form, self.space, self.decide, self.cores = form, space, decide, cores

    def below(self, value: float) -> float:
        if value <= 0:
            return -math.inf
        # Between opposite ends of the Earth the chord hardly changes, and it must shrink by more than a probe's slack.
        by_line = self.space.from_line(self.space.to_line(value) * (1 - TOLERANCE / 100))
        return min(value * (1 - TOLERANCE / 10), by_line)

    def above(self, limit: float) -> float:
        known = self.space.from_line(self.cores.bound) if self.cores else 0.0
        return max(known, math.nextafter(limit, math.inf))

    def between(self, low: float, high: float) -> float:
        return (low + high) / 2

    def probe(self, low: float, limit: float, budget: Budget) -> Answer:
        width = self._width(limit)
        if self.cores is not None:
            try:
                answer = self.cores.colour(width.limit, budget)
            except Stopped:
                return Answer("unknown", "poly")
            if answer.status != "unknown" or budget.expired():
                return answer
        return least_soft_cost(self.form.with_diameter(width), budget, self.decide)

    def refutes(self, limit: float, budget: Budget) -> bool:
        from knowclust.backends.exact import refute_by_geometry

        return refute_by_geometry(self.form.hard().with_diameter(self._width(limit)), budget) is not None

    def _width(self, limit: float) -> Width:
        """The slack is less than that of `below`, and more than converting a length there and back can lose."""
        return Width(self.space, self.space.to_line(limit) * (1 + TOLERANCE / 1000))

    def measure(self, labels: Ints) -> tuple[float, float]:
        lengths = geometry.widest_pairs(self.space.dense, labels, int(labels.max()) + 1)[2]
        return self.space.from_line(float(lengths.max(initial=0))), soft_cost(self.form, labels)


def _least_diameter(form: NormalForm, budget: Budget, decide: Decide) -> Answer:
    space, k = form.objective.space, int(form.counts[-1])
    assert space is not None
    if _is_free(form):
        return _free_diameter(form, space, budget, decide)
    witness = decided(decide, form, budget)
    if witness.labels is None:
        return witness
    # Without the rules the search is far quicker, and what it proves holds with them.
    bare = NormalForm(form.n, form.objective, (CountRule(k, k, DERIVED),))
    relaxed = _free_diameter(
        bare, space, budget.within(min(budget.remaining() / 4, _probe_seconds(form, budget))), decide
    )
    low, high = relaxed.bound or 0.0, _widest_possible(space)
    first = high if form.has_soft else low if relaxed.status == "optimal" else None
    scale = _Diameters(form, space, decide)
    levels = Levels(scale, form, low, high, first, scale.refutes)
    levels.offer(witness.labels, witness.backend)
    if form.blocks.count > _FEW_BLOCKS and not budget.expired():
        levels.offer(*_compacted(form, budget, witness.labels))
    if relaxed.labels is not None and _meets_rules(form, relaxed.labels):
        levels.offer(relaxed.labels, relaxed.backend)
    return _search(levels, form, budget)


def _compacted(form: NormalForm, budget: Budget, labels: Ints) -> tuple[Ints, str]:
    """A witness may be of any shape, whereas a low sum of squares makes narrow clusters."""
    from knowclust.backends.kmeans.search import search

    fixed = replace(form.at(int(labels.max()) + 1).hard(), objective=Objective("sse", form.objective.space))
    return search(fixed, replace(budget, effort=budget.effort / 10), labels).labels, "kmeans"


def _free_diameter(form: NormalForm, space: Space, budget: Budget, decide: Decide) -> Answer:
    """More clusters are never wider, so only the largest k matters."""
    k = int(form.counts[-1])
    if k == form.n:
        return Answer("optimal", "poly", np.arange(k), form.fixed_miss * form.objective.penalty)
    cores = Cores(space.dense, k, decide, budget)
    scale = _Diameters(form.at(k), space, decide, cores if space.dense.shape[1] > 1 else None)
    levels = Levels(scale, form, space.from_line(cores.bound), _widest_possible(space), refutes=scale.refutes)
    levels.offer(cores.first_labels(budget), "poly")
    return _search(levels, form, budget)
