"""What summaries and reports show of the rules: each bounded quantity by cluster, and each statement's slack."""

from dataclasses import dataclass

import numpy as np

from knowclust.compiler import bound
from knowclust.compiler.program import Program
from knowclust.compiler.settings.goals import criteria_in
from knowclust.compiler.tables.dimensions import NUMBER, Dimension
from knowclust.compiler.verify.formulas import FormulaChecker, required_leaves
from knowclust.compiler.verify.leaves import Margin
from knowclust.compiler.verify.measurements import Measurements
from knowclust.compiler.verify.rules import ClustersCheck, SourceCheck, check_of
from knowclust.support.arrays import Bools, Floats

_MOST_ITERATIONS = 6  # A loop with more has too many quantities to show.
_MOST_QUANTITIES = 24


@dataclass(eq=False)
class SummaryColumn:
    """One number for each cluster, with the bounds that hard rules put on it there (infinite where none do)."""

    label: str
    values: Floats
    low: Floats
    high: Floats
    origins: list[int]
    dimension: Dimension = NUMBER  # Dates and lengths of time are in seconds.

    @classmethod
    def unbounded(cls, label: str, values: Floats, dimension: Dimension = NUMBER) -> "SummaryColumn":
        return cls(label, values, np.full(len(values), -np.inf), np.full(len(values), np.inf), [], dimension)

    def tighten(self, where: Bools | slice, operator: str, limit: float) -> None:
        if operator in ("<", "<=", "="):
            self.high[where] = np.minimum(self.high[where], limit)
        if operator in (">", ">=", "="):
            self.low[where] = np.maximum(self.low[where], limit)


def summary_columns(program: Program, measured: Measurements) -> list[SummaryColumn]:
    checker = FormulaChecker(measured)
    found = {"size": SummaryColumn.unbounded("size", measured.sizes.astype(np.float64))}
    for criterion in criteria_in(program.objective.goals, program.rules)[:_MOST_QUANTITIES]:
        if isinstance(quantity := criterion.data, bound.LinearExpression):
            for _, aggregate in quantity.terms:
                if aggregate.rows is None or aggregate.rows.is_shared:
                    values = measured.value(aggregate, np.zeros(1, np.int64), np.arange(measured.k))
                    column = SummaryColumn.unbounded(aggregate.label(0), values, aggregate.dimension)
                    found.setdefault(column.label, column)
    for rule in program.rules:
        if isinstance(body := rule.body, bound.OnSource) and not body.is_by_name:
            _add_by_cluster(found, rule, SourceCheck(body, rule.iterations, checker))
            continue
        if not isinstance(body, bound.OnClusters) or rule.iterations > _MOST_ITERATIONS:
            continue
        numbers = (SourceCheck if isinstance(body, bound.OnSource) else ClustersCheck)(
            body, rule.iterations, checker
        ).numbers
        origin, leaves = int(rule.origin[0]), required_leaves(body.formula, rule.weight is None)
        for iteration in range(rule.iterations):
            where = slice(None) if numbers is None else np.arange(measured.k) == numbers[iteration]
            for leaf, is_required in leaves:
                if len(found) >= _MOST_QUANTITIES:
                    return list(found.values())
                check = checker.check(leaf)
                for label, shown in check.summary(iteration).items():
                    column = found.setdefault(label, SummaryColumn.unbounded(label, *shown))
                    column.origins += [origin] * (origin not in column.origins)
                    if is_required and (limit := check.limit(iteration)):
                        column.tighten(where, *limit)
    return list(found.values())


def _add_by_cluster(found: dict[str, SummaryColumn], rule: bound.Rule, check: SourceCheck) -> None:
    """Of a rule that reads each cluster's own cells: the quantities that are the same for all, with each one's bounds."""
    iterations, origin = np.flatnonzero(check.numbers < check.k), int(rule.origin[0])
    for leaf, is_required in required_leaves(check.body.formula, rule.weight is None):
        counted = [each.rows for _, each in leaf.terms] if isinstance(leaf, bound.Compare) else []
        if len(found) >= _MOST_QUANTITIES or not all(rows is None or rows.is_shared for rows in counted):
            continue
        for label, shown in (own := check.checker.check(leaf)).summary(0).items():
            column = found.setdefault(label, SummaryColumn.unbounded(label, *shown))
            column.origins += [origin] * (origin not in column.origins)
            for iteration in iterations.tolist() if is_required else ():
                if limit := own.limit(iteration):
                    column.tighten(slice(at := check.numbers[iteration], at + 1), *limit)


def slacks(program: Program, measured: Measurements) -> dict[int, Margin]:
    """By origin, the least margin of any bound of a hard statement."""
    checker = FormulaChecker(measured)
    least: dict[int, Margin] = {}
    for rule in program.rules:
        if rule.weight is None and len(rule.origin) == 1:
            for margin in check_of(rule, checker).margins():
                least[int(rule.origin[0])] = min(margin, least.get(int(rule.origin[0]), margin))
    return least
