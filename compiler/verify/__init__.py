"""The verifier. It evaluates the bound rules on the table, and shares no logic with lowering or any backend."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from knowclust.compiler.bound import Criterion, Rule, each_iteration
from knowclust.compiler.bound.objective import Goal
from knowclust.compiler.program import Program
from knowclust.compiler.verify.criteria import measure
from knowclust.compiler.verify.formulas import FormulaChecker
from knowclust.compiler.verify.measurements import Measurements
from knowclust.compiler.verify.rules import Evidence, check_of
from knowclust.compiler.verify.sse import sum_of_squares
from knowclust.support.arrays import Floats, Ints

_MOST_DESCRIBED = 1000


@dataclass(frozen=True, eq=False)
class StatementViolation:
    """One statement that does not hold. `words`, `rows` and `clusters` tell of the first place where it fails."""

    origin: int
    amount: float  # For a soft statement, with its weights.
    words: str
    rows: Ints
    clusters: Ints
    places: int = 1  # How many of its links or loop iterations fail.


@dataclass(frozen=True, eq=False)
class Verdict:
    violations: list[StatementViolation]  # Of hard rules.
    soft: list[StatementViolation]
    sse: float | None  # None where there are no features.
    objectives: list[float]  # One for each goal, the last with the soft cost.
    soft_cost: float
    clustering: Measurements

    @property
    def objective(self) -> float:
        return self.objectives[0]


def verify(program: Program, labels: Ints, threads: int | None = 1, was: Ints | None = None) -> Verdict:
    """`labels` has one entry for each of the program's rows, and must use every number from 0 to its greatest.

    With a source they are rows of that instead, and may have gaps. With a source or optional rows, -1 is for a row that
    is left out. Distances are measured on at most so many `threads`, and None is one for each core.
    `was` is as in `Measurements`.
    """
    labels, least, source_rows = np.asarray(labels), -program.selects, None
    if (
        labels.shape != (program.n,)
        or labels.dtype.kind not in "iu"
        or labels.min() < least
        or labels.max() < 0
    ):
        raise AssertionError("these are not labels for the program's rows")
    labels = labels.astype(np.int64, copy=False)
    if program.source is not None:
        is_used = np.bincount(labels + 1)[1:] > 0
        assert len(is_used) <= len(program.source), "the source has no such cluster"
        labels, source_rows = np.r_[np.cumsum(is_used) - 1, -1][labels], np.flatnonzero(is_used)
    measured = Measurements(labels, threads)
    measured.was, measured.source_rows = was if source_rows is None else source_rows, source_rows
    if not measured.sizes.all():
        raise AssertionError("a cluster is empty")
    metric, weights = program.objective.metric, program.objective.weights
    if (sites := program.objective.sites) is not None:
        return judge(program, measured, measured.total_to_centres(sites.shaped or sites.metric, weights, 2))
    sse = None if metric is None else sum_of_squares(*of_placed_rows(metric.points, weights, measured))
    return judge(program, measured, sse)


def of_placed_rows(
    points: Any, weights: Floats | None, measured: Measurements
) -> tuple[Any, Floats | None, Ints, int]:
    """The points, weights and labels of the rows that have a cluster; and k."""
    if measured.is_complete:
        return points, weights, measured.labels, measured.k
    rows = np.flatnonzero(measured.labels >= 0)
    points = points.take(rows, axis=0) if isinstance(points, np.ndarray) else points[rows]
    return points, None if weights is None else weights[rows], measured.labels[rows], measured.k


def judge(program: Program, measured: Measurements, sse: float | None) -> Verdict:
    """The verdict on a clustering that is known by its measurements."""
    checker, k = FormulaChecker(measured), measured.k
    hard: dict[int, StatementViolation] = {}
    soft: dict[int, StatementViolation] = {}
    if (count := program.clusters) and not count.low <= k <= count.high:
        hard[count.origin] = StatementViolation(
            count.origin, 1.0, *Evidence(f"the number of clusters is {k}")
        )
    if not measured.is_complete:
        is_missing = (
            measured.labels < 0 if program.optional is None else (measured.labels < 0) & ~program.optional
        )
        if len(rows := np.flatnonzero(is_missing)):
            kind = "clusters" if program.optional is None else "optional"
            origin = [str(statement.kind) for statement in program.statements].index(kind)
            told = Evidence("rows that are not optional are left out", rows)
            hard[origin] = StatementViolation(origin, float(len(rows)), *told)
    for rule in program.rules:
        check = check_of(rule, checker)
        if rule.weight is None:
            _add(hard, rule, check.violations(), check.evidence)
            continue
        _add(soft, rule, check.violations() * rule.weight, check.evidence)
        if (numbers := rule.cluster_numbers) is not None:
            # Even a preference about a numbered cluster needs that cluster to exist.
            _add(hard, rule, each_iteration(numbers >= k, rule.iterations).astype(np.float64), check.evidence)
    soft_cost = program.objective.penalty * sum(violation.amount for violation in soft.values())
    objectives = [_value(goal, program, measured, sse) for goal in program.objective.goals]
    objectives[-1] += -soft_cost if program.objective.goals[-1].is_maximised else soft_cost
    in_order = [[found[origin] for origin in sorted(found)] for found in (hard, soft)]
    return Verdict(in_order[0], in_order[1], sse, objectives, soft_cost, measured)


def _add(
    found: dict[int, StatementViolation], rule: Rule, amounts: Floats, evidence: Callable[[int], Evidence]
) -> None:
    """Add each iteration's violation to that of its statement."""
    broken = np.flatnonzero(amounts > 0)
    if not len(broken):
        return
    origins = each_iteration(rule.origin, rule.iterations)[broken]
    origins, first, which = np.unique(origins, return_index=True, return_inverse=True)
    columns = origins, broken[first], np.bincount(which, amounts[broken]), np.bincount(which)
    for origin, iteration, amount, places in zip(*(column.tolist() for column in columns), strict=True):
        if earlier := found.get(origin):
            found[origin] = replace(earlier, amount=earlier.amount + amount, places=earlier.places + places)
        else:
            told = evidence(iteration) if len(found) < _MOST_DESCRIBED else Evidence()
            found[origin] = StatementViolation(origin, amount, *told, places)


def _value(goal: Goal, program: Program, measured: Measurements, sse: float | None) -> float:
    def of_part(criterion: Criterion) -> float:
        match criterion.name:
            case "sse":
                return sse or 0.0
            case "distance":
                return measured.total_to_centres(criterion.data.metric, program.objective.weights, 1)
        return measure(criterion, measured)

    return goal.constant + sum(factor * of_part(criterion) for factor, criterion in goal.parts)
