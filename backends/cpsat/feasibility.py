"""Deciding a model with CP-SAT, over growing ranges of k."""

from typing import Any

from knowclust.backends.answer import Answer
from knowclust.backends.cpsat.formula import MAX_TERMS
from knowclust.backends.cpsat.search import INFEASIBLE, STOPPED, CpSatSearch
from knowclust.compiler.boolean.formula import TooLarge
from knowclust.compiler.encoding import by_count
from knowclust.compiler.model.model import Model
from knowclust.support.arrays import Ints
from knowclust.support.budget import Budget
from knowclust.support.interrupt import Stopped


def build(model: Model, budget: Budget, **options: Any) -> CpSatSearch | None:
    """None if the budget ran out first. Raises `TooLarge` before much is built."""
    try:
        return CpSatSearch(model, budget, **options)
    except Stopped:
        return None


def fits(model: Model, terms: float = MAX_TERMS) -> bool:
    """Whether the formula has at most so many terms, before its lazy constraints."""
    try:
        return build(model, Budget(), limit=terms) is not None
    except TooLarge:
        return False


def decide(model: Model, budget: Budget, hint: Ints | None = None) -> Answer:
    """A clustering that meets the hard rules, with any allowed k, or a proof that none does."""
    budget = budget.for_exact_search()
    for part in by_count(model.hard()):
        search = build(part, budget)
        answer = STOPPED if search is None else search.satisfy(hint)
        if answer.status != "infeasible":
            return answer
    return INFEASIBLE
