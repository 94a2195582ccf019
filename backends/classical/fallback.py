"""The exact methods and the local search, for when a method's own steps cannot meet the rules. Both load slowly."""

from dataclasses import replace

from knowclust.backends import heuristic
from knowclust.backends.answer import Answer
from knowclust.backends.classical.call import Call
from knowclust.compiler.model.model import Model
from knowclust.compiler.terms.links import CannotLinks, MustLinks, SoftLinks
from knowclust.support.arrays import Ints
from knowclust.support.budget import Budget


def has_only_listed_links(model: Model) -> bool:
    return model.only(MustLinks, CannotLinks, SoftLinks)


def decided(model: Model, budget: Budget, hint: Ints | None = None) -> Answer:
    """Some clustering that meets the hard rules, or a proof that there is none."""
    from knowclust.backends import exact

    return exact.decide(model.hard(), budget.for_exact_search(), hint)


def improved(model: Model, budget: Budget, start: Ints, effort: float) -> Ints:
    return heuristic.improved(model, replace(budget, effort=effort * budget.effort), start)


def within_rules(call: Call, model: Model, budget: Budget) -> Answer:
    """A good clustering that meets the rules, or a proof that there is none."""
    answer = decided(model, budget)
    if answer.labels is None:
        return answer
    share = model.components.count / call.tuning.full_effort_components
    effort = min(1.0, share) if has_only_listed_links(model) else 1.0
    return replace(answer, status="feasible", labels=improved(model, budget, answer.labels, effort))
