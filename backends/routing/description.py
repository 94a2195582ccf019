"""A plan in words, as `kc explain` prints it."""

from dataclasses import dataclass

from knowclust.backends.routing.methods import CpSat, LocalSearch, Poly, Sat
from knowclust.backends.routing.plan import Plan
from knowclust.compiler.complexity import Complexity, classify
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.term import Term, counted


@dataclass(frozen=True)
class PlanDescription:
    complexity: Complexity
    backend: str
    reason: str  # The plan's steps, in order.
    passed_over: dict[str, str]
    reduces_to: list[str]


def decider(complexity: Complexity) -> str:
    """The backend under whose name `auto` reports the exact methods."""
    return "poly" if complexity.name == "P" else "sat"


def describe(plan: Plan) -> PlanDescription:
    method, complexity = plan.method, classify(plan.model)
    backend, passed_over = method.name, {}
    if plan.refusal is not None:
        reason = f"it was asked for, but {plan.refusal.diagnostics[0].message}"
    elif method.name != "auto":
        reason = f"it was asked for: {_in_words(plan, complexity)}"
    else:
        reason = _in_words(plan, complexity)
        if any(step.minimises for step in plan.steps):
            backend = "kmeans"
            passed_over = {"poly": Poly.at_one_k, "sat": Sat.at_one_k, "cpsat": CpSat.at_one_k}
        else:
            backend, passed_over = decider(complexity), {"kmeans": LocalSearch.at_one_k}
        if complexity.name != "P":
            passed_over["poly"] = "no polynomial algorithm is known for these rules"
    return PlanDescription(complexity, backend, reason, passed_over, _reduces_to(plan.model))


def _in_words(plan: Plan, complexity: Complexity) -> str:
    method = plan.method
    is_own = method.is_complete and method.name != "auto"
    names = {
        "name": method.name,
        "decider": f"`{method.name if is_own else decider(complexity)}`",
    }
    at_one_k = method.at_one_k.format(**names)
    return "; then ".join(step.words.format(at_one_k=at_one_k, **names) for step in plan.steps)


def _reduces_to(model: Model) -> list[str]:
    lines = [term.describe() + _how_many_soft(term) for term in model.terms]
    if model.components.count < model.n:
        lines.append(f"{counted(model.components.count, 'must-link component')} of {model.n:,} rows")
    if model.pending:
        lines.append(f"{counted(len(model.pending), 'rule')} whose bounds depend on k")
    return lines or ["no rules"]


def _how_many_soft(term: Term) -> str:
    soft = int((~term.is_hard).sum())
    return f" ({soft:,} soft)" if soft and "soft" not in term.name else ""
