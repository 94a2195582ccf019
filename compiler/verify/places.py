"""Every place where a rule is not met. A verdict tells only of the first place in each statement."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from knowclust.compiler.bound import Rule, each_iteration
from knowclust.compiler.verify.formulas import FormulaChecker
from knowclust.compiler.verify.rules import Evidence, check_of


@dataclass(frozen=True, eq=False)
class Place:
    """One iteration of a rule that fails; or, where each cluster must meet a bound, one cluster in it."""

    origin: int
    iteration: int
    amount: float  # Without the weight.
    weight: float | None  # None for a hard rule.
    evidence: Evidence


def places(rule: Rule, checker: FormulaChecker) -> Iterator[Place]:
    check, origins = check_of(rule, checker), each_iteration(rule.origin, rule.iterations)
    amounts = check.violations()
    weights = each_iteration(np.ones(1) if rule.weight is None else rule.weight, rule.iterations)
    for iteration in np.flatnonzero(amounts * weights > 0).tolist():
        weight = None if rule.weight is None else float(weights[iteration])
        for amount, evidence in check.places(iteration, float(amounts[iteration])):
            yield Place(int(origins[iteration]), iteration, amount, weight, evidence)
