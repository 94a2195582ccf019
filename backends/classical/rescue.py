"""The way out when a method's own steps cannot meet the rules."""

from dataclasses import replace

from knowclust.backends import exact
from knowclust.backends.contract import Answer, Budget
from knowclust.backends.kmeans.search import search
from knowclust.compiler.arrays import Ints
from knowclust.compiler.normal import NormalForm

_SHORT_EFFORT = 0.05


def short_search(form: NormalForm, budget: Budget, start: Ints) -> Ints:
    """A clustering that meets the rules as `start` does, and costs no more."""
    attempt = search(form, replace(budget, effort=_SHORT_EFFORT * budget.effort), start)
    return attempt.labels if attempt.feasible else start


def within_rules(form: NormalForm, budget: Budget) -> Answer:
    """A fair clustering that meets the rules, or the exact side's word that it has none."""
    decided = exact.decide(form.hard(), budget.for_exact_search())
    if decided.labels is None:
        return decided
    return replace(decided, status="feasible", labels=short_search(form, budget, decided.labels))
