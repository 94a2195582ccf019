"""Chooses the number of clusters where a program leaves it open."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from knowclust.backends.answer import Answer
from knowclust.compiler.normal import DERIVED, NormalForm
from knowclust.compiler.parts import CountRule
from knowclust.support.arrays import Ints
from knowclust.support.budget import Budget

SMALLEST_TRIED = 10  # With no `clusters` line, so many feasible values from 2 are tried.
_MOST_TRIED_AT_ONCE = 24  # A longer range is sampled, and then narrowed around its best.
_FAILURES_BEFORE_A_JUMP = 2


class Chooser:
    """Solves at several k and keeps the answer that `score` rates highest; the smaller k on a tie.

    It keeps to `first_budget` until it has a clustering, which leaves time to find one in another way.
    """

    def __init__(
        self,
        form: NormalForm,
        first_budget: Budget,
        budget: Budget,
        solve_at: Callable[[int], Answer],
        score: Callable[[Ints], float],
    ) -> None:
        self.form, self.budget, self.solve_at, self.score = form, first_budget, solve_at, score
        self._whole_budget = budget
        self.statuses: dict[int, str] = {}
        self.scores: dict[int, float] = {}
        self.best: Answer | None = None
        self.prefers_more = False  # Whether a tie goes to the greater k instead.

    @property
    def best_k(self) -> int:
        return min(self.scores, key=lambda k: (-self.scores[k], -k if self.prefers_more else k))

    def attempt(self, k: int) -> bool:
        if k not in self.statuses and not (self.budget.expired() and self.statuses):
            answer = self.solve_at(k)
            self.statuses[k] = answer.status
            if answer.labels is not None:
                self.budget = self._whole_budget
                self.scores[k] = self.score(answer.labels)
                self.best = answer if self.best_k == k else self.best
        return k in self.scores

    def try_smallest(self, least_from: Callable[[NormalForm], Answer]) -> None:
        """`least_from` finds the least feasible k of a form, which spares trying a long run of infeasible ones."""
        counts, failures = self.form.counts[self.form.counts > 1], 0
        while len(counts) and len(self.scores) < SMALLEST_TRIED and not self.budget.expired():
            if failures == _FAILURES_BEFORE_A_JUMP:
                rest = CountRule(int(counts[0]), self.form.n, DERIVED)
                answer = least_from(replace(self.form, count_rules=(*self.form.count_rules, rest)))
                if answer.labels is None:
                    return
                counts = counts[counts > answer.labels.max()]
            elif failures > 2 * _FAILURES_BEFORE_A_JUMP + SMALLEST_TRIED:
                return  # A method that fails where the rules can be met.
            failures = 0 if self.attempt(int(counts[0])) else failures + 1
            counts = counts[1:]

    def try_range(self, counts: Ints, good_enough: float = np.inf) -> None:
        while len(counts):
            positions = np.arange(len(counts))
            if len(counts) > _MOST_TRIED_AT_ONCE:
                wanted = np.geomspace(counts[0], counts[-1], _MOST_TRIED_AT_ONCE // 2).round()
                positions = np.unique(np.searchsorted(counts, wanted))
            for k in counts[positions].tolist():
                if self.attempt(k) and self.scores[k] >= good_enough:
                    return
            if len(positions) == len(counts) or not self.scores or self.budget.expired():
                return
            tried = counts[positions]
            below = tried[tried < self.best_k].max(initial=0)
            above = tried[tried > self.best_k].min(initial=counts[-1] + 1)
            counts = counts[(below < counts) & (counts < above)]

    def try_for_least_cost(self, useful: Ints) -> None:
        """The score is a negated cost. Of few values the greatest wins a tie, since then no split is free."""
        self.prefers_more = len(self.form.counts) <= _MOST_TRIED_AT_ONCE
        self.try_range(self.form.counts[::-1] if self.prefers_more else useful, good_enough=0.0)

    def is_settled(self) -> bool:
        """Whether every allowed k has been solved to the end."""
        proved = sum(status in ("optimal", "infeasible") for status in self.statuses.values())
        return proved == len(self.form.counts)
