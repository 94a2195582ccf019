"""Model selection where k is open: solve at several values, and keep the best silhouette or the least soft cost.

A long range is searched coarse to fine, on a geometric grid.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from knowclust.backends.answer import Answer, as_last_resort
from knowclust.backends.featureless.refinement import useful_counts
from knowclust.backends.optima import optimise
from knowclust.backends.optima.soft_cost import Decide
from knowclust.backends.routing.method import Method
from knowclust.backends.routing.silhouette import Silhouette
from knowclust.backends.routing.tuning import RoutingTuning, leaving_time
from knowclust.compiler.model.clustering import Clustering
from knowclust.compiler.model.model import CountRule, Model
from knowclust.compiler.model.objectives import TOLERANCE, ClusterCount
from knowclust.support.arrays import Ints
from knowclust.support.budget import Budget


def least_k(model: Model, budget: Budget, decide: Decide) -> Answer:
    """Any clustering with the fewest clusters. The last objective stays, since its metric guides the search."""
    return optimise(model.optimising(ClusterCount(), model.objectives[-1]), budget, decide)


def by_silhouette(
    method: Method,
    model: Model,
    budget: Budget,
    cut_at: Callable[[int], Answer] | None = None,
    known: Answer | None = None,
) -> Answer:
    """A hierarchy is grown once and gives `cut_at`, which like a complete method meets any k that is feasible."""
    scan = _Scan(method, model, budget, Silhouette.of(model, budget.seed).score, known, cut_at)
    if method.program.clusters is None:
        scan.try_smallest()
    else:
        scan.try_range(model.counts[model.counts > 1])
    if (failure := scan.try_last()) is not None:
        return failure
    # A silhouette proves nothing, so the answer is the best of all only where no other k is feasible.
    if scan.is_exhaustive and len(scan.scores) == 1:
        return scan.best
    details = {**scan.best.details, "scores": dict(sorted(scan.scores.items()))}
    return replace(scan.best, status="feasible", bound=None, details=details)


def by_soft_cost(method: Method, model: Model, budget: Budget, known: Answer | None = None) -> Answer:
    """Of few values of k the greatest wins a tie, since then no cluster can be split at no cost."""
    scan = _Scan(method, model, budget, lambda labels: -model.soft_cost(Clustering.of(labels)), known)
    scan.prefers_more = len(model.counts) <= scan.tuning.counts_at_once
    scan.try_range(model.counts[::-1] if scan.prefers_more else useful_counts(model), good_enough=0.0)
    if (failure := scan.try_last()) is not None:
        return failure
    is_best = scan.is_exhaustive or scan.scores[scan.best_k] == 0
    return replace(scan.best, status="optimal" if is_best else "feasible", bound=None)


def by_least_value(
    method: Method,
    model: Model,
    budget: Budget,
    known: Answer,
    solve_at: Callable[[int, Budget], Answer],
    floor_at: Callable[[int], float],
    value_of: Callable[[Answer], float],
    prefers_more: bool = False,
) -> Answer:
    """k is optimised with the rest. `solve_at` gives a bound with its labels, and never fails at the k of `known`."""
    counts, bounds = model.counts[model.counts <= model.components.count], dict[int, float]()
    is_floored = len(counts) <= budget.tuned(RoutingTuning).floored_counts
    floors = {k: floor_at(k) for k in counts.tolist()} if is_floored else {}

    def solve(k: int) -> Answer:
        if scan.scores and (floor := floors[k] if is_floored else floor_at(k)) >= -scan.scores[scan.best_k]:
            bounds[k] = floor
            return Answer("unknown", method.name)
        answer = solve_at(k, budget.share(0.5) if len(scan.statuses) + 1 < len(counts) else budget)
        if answer.status == "infeasible" or answer.bound is not None:
            bounds[k] = math.inf if answer.bound is None else answer.bound
        return answer

    scan = _Scan(
        method,
        model,
        budget,
        lambda labels: -value_of(Answer("feasible", "", labels)),
        known,
        solve,
        prefers_more,
    )
    scan.attempt(known.k)
    scan.try_range(counts[::-1] if len(counts) <= scan.tuning.counts_at_once and model.metric else counts)
    value, bound = (
        -scan.scores[scan.best_k],
        min(bounds.get(k, floors.get(k, -math.inf)) for k in counts.tolist()),
    )
    if bound >= value - TOLERANCE * abs(value):
        return replace(scan.best, status="optimal", bound=value)
    return replace(scan.best, status="feasible", bound=bound if math.isfinite(bound) else None)


@dataclass(eq=False)
class _Scan:
    """Solves at several k, and keeps the answer that `score` rates highest."""

    method: Method
    model: Model
    budget: Budget
    score: Callable[[Ints], float]
    known: Answer | None  # A clustering that meets the hard rules at some k.
    cut_at: Callable[[int], Answer] | None = None
    prefers_more: bool = False  # Whether a tie goes to the greater k, and not the smaller.
    statuses: dict[int, str] = field(default_factory=dict)
    scores: dict[int, float] = field(default_factory=dict)
    best: Answer = field(init=False)  # Once there is a score.

    def __post_init__(self) -> None:
        self.tuning = self.budget.tuned(RoutingTuning)
        self.is_complete = self.method.is_complete or self.cut_at is not None
        # Until there is a clustering, some time is kept for `try_last`.
        self.allowed = leaving_time(self.budget) if self.is_complete else self.budget

    @property
    def best_k(self) -> int:
        return min(self.scores, key=lambda k: (-self.scores[k], -k if self.prefers_more else k))

    @property
    def is_exhaustive(self) -> bool:
        """Whether every allowed k has been solved to a proof."""
        proved = sum(status in ("optimal", "infeasible") for status in self.statuses.values())
        return proved == len(self.model.counts)

    def attempt(self, k: int, start: Ints | None = None) -> bool:
        if k not in self.statuses and not (self.allowed.expired() and self.statuses):
            answer = self.cut_at(k) if self.cut_at else self._solve(k, start)
            self.statuses[k] = answer.status
            if answer.labels is not None:
                self.allowed, self.scores[k] = self.budget, self.score(answer.labels)
                if self.best_k == k:
                    self.best = answer
        return k in self.scores

    def _solve(self, k: int, start: Ints | None) -> Answer:
        model = self.model.at(k)
        if not len(model.counts):  # A rule that uses k has ruled this value out.
            return Answer("infeasible", self.method.name)
        budget = replace(
            self.allowed, progress=lambda stage, done: self.budget.progress(f"k = {k}: {stage}", done)
        )
        return self.method.solve(
            model, budget, start, self.known if self.known and self.known.k == k else None
        )

    def try_smallest(self) -> None:
        counts, failures, patience = self.model.counts, 0, self.tuning.failures_before_a_jump
        counts = counts[counts > 1]
        while len(counts) and len(self.scores) < self.tuning.smallest_counts and not self.allowed.expired():
            if failures == patience:
                rest = self.model.plus(CountRule(int(counts[0]), self.model.n)).hard()
                if (least := least_k(rest, self.allowed, self.method.decide)).labels is None:
                    return
                counts = counts[counts >= least.k]
            elif failures > 2 * patience + self.tuning.smallest_counts:
                return  # A heuristic that fails where the rules can be met.
            failures = 0 if self.attempt(int(counts[0])) else failures + 1
            counts = counts[1:]

    def try_range(self, counts: Ints, good_enough: float = np.inf) -> None:
        while len(counts):
            tried = counts
            if len(counts) > self.tuning.counts_at_once:
                grid = np.geomspace(counts[0], counts[-1], self.tuning.counts_at_once // 2).round()
                tried = counts[np.unique(np.searchsorted(counts, grid))]
            for k in tried.tolist():
                if self.attempt(k) and self.scores[k] >= good_enough:
                    return
            if len(tried) == len(counts) or not self.scores or self.allowed.expired():
                return
            below = tried[tried < self.best_k].max(initial=0)
            above = tried[tried > self.best_k].min(initial=counts[-1] + 1)
            counts = counts[(below < counts) & (counts < above)]

    def try_last(self) -> Answer | None:
        """If no k has a clustering yet, try that of a witness, or else 1. The answer to give if that fails too."""
        if not self.scores and self.is_complete:
            self.allowed = self.budget
            decided = self.known or self.method.decide(self.model.hard(), self.budget.for_exact_search())
            if decided.labels is None:
                return decided
            self.statuses.pop(decided.k, None)
            return None if self.attempt(decided.k, decided.labels) else as_last_resort(decided)
        if self.scores or (self.model.counts[0] == 1 and self.attempt(1)):
            return None
        name = self.method.name
        return Answer("unknown", name, note=f"`{name}` found no clustering at any k that it tried")
