"""The way out when a method's own steps cannot meet the rules."""

from dataclasses import replace

from knowclust.backends import exact
from knowclust.backends.answer import Answer
from knowclust.backends.kmeans.search import search
from knowclust.compiler.normal import NormalForm
from knowclust.support.arrays import Ints
from knowclust.support.budget import Budget

_BLOCKS_FOR_FULL_EFFORT = 400  # Under links alone, fewer blocks need a search that is as much shorter.


def improved(form: NormalForm, budget: Budget, start: Ints, effort: float) -> Ints:
    """By the engine: a clustering that meets the rules as `start` does, and costs no more."""
    attempt = search(form, replace(budget, effort=effort * budget.effort), start)
    return attempt.labels if attempt.feasible else start


def within_rules(form: NormalForm, budget: Budget) -> Answer:
    """A good clustering that meets the rules, or the exact side's word that it has none."""
    decided = exact.decide(form.hard(), budget.for_exact_search())
    if decided.labels is None:
        return decided
    effort = 1.0 if len(form.cluster_rules) else min(1.0, form.blocks.count / _BLOCKS_FOR_FULL_EFFORT)
    return replace(decided, status="feasible", labels=improved(form, budget, decided.labels, effort))
