"""What a program asked for, statement by statement, beside what the clustering achieves."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from knowclust.compiler import bound
from knowclust.compiler.model.term import counted
from knowclust.compiler.tables.dimensions import DATE, Dimension
from knowclust.compiler.verify.formulas import FormulaChecker, required_leaves
from knowclust.compiler.verify.leaves import Margin
from knowclust.compiler.verify.rules import check_of
from knowclust.compiler.verify.summary import SummaryColumn
from knowclust.outcome import Outcome
from knowclust.outputs.wording import number, one_line, percent, quantity_cells
from knowclust.support.arrays import Floats, Ints
from knowclust.support.matching import heaviest_matching

_MOST_ITERATIONS_MEASURED = 6
_MOST_QUANTITIES_TOLD = 2


@dataclass(eq=False)
class Request:
    """A statement, one inside a loop, or a batch of statements of one shape."""

    file: str
    line: int
    text: str
    is_soft: bool
    copies: int  # How many statements it stands for.
    checker: FormulaChecker
    quantities: list[SummaryColumn]  # Of the whole result.
    rules: list[bound.Rule] = field(default_factory=list)
    may_fail: bool = False  # Whether the verdict lists any of its statements.
    labels_kept: str = ""  # In words, for the `soft: Labels` that a metric was learned from.

    @property
    def label(self) -> str:
        is_marked = not self.is_soft or self.text.lower().startswith("soft")
        more = f" and {self.copies - 1:,} like it" if self.copies > 1 else ""
        return f"{'' if is_marked else self._mark}{self.text}{more}"

    @property
    def _mark(self) -> str:
        """With the weight, if all its cases have the same."""
        weights = np.unique(np.concatenate([rule.weight for rule in self.rules if rule.weight is not None]))
        return f"soft {weights[0]:g}: " if len(weights) == 1 and weights[0] != 1 else "soft: "

    def is_wish_for(self, name: str) -> bool:
        """Whether it is a soft call of that rule."""
        return self.is_soft and bool(re.match(rf"(soft\b[^:]*:\s*)?{name}\(", self.text, re.IGNORECASE))

    @cached_property
    def unlikeness(self) -> float | None:
        """For `soft: Alike`, the most that two clusters' means or standard deviations differ, over the typical one."""
        if not self.is_wish_for("Alike"):
            return None
        found = {label: values for label, (values, _, _) in self._bounded().items()}
        columns = [label.removeprefix("std") for label in found if label.startswith("std(")]
        if not columns or set(found) != {kind + column for kind in ("mean", "std") for column in columns}:
            return None
        with np.errstate(all="ignore"):
            gaps = [
                np.ptp(found[kind + column]) / np.sqrt(np.mean(found[f"std{column}"] ** 2))
                for kind in ("mean", "std")
                for column in columns
            ]
        return float(max(gaps)) if np.isfinite(gaps).all() else None

    @property
    def cases(self) -> int:
        return sum(rule.iterations for rule in self.rules)

    @cached_property
    def failures(self) -> int:
        """How many of its cases are not met."""
        count = 0
        for rule in self.rules if self.may_fail else ():
            weight = 1 if rule.weight is None else rule.weight
            count += int(np.count_nonzero(check_of(rule, self.checker).violations() * weight))
        return count

    @property
    def achieved(self) -> str:
        if self.labels_kept:
            return self.labels_kept
        measures = list(self._measures())
        measured = "; ".join(measures[:_MOST_QUANTITIES_TOLD])
        if (untold := len(measures) - _MOST_QUANTITIES_TOLD) > 0:
            measured += f"; and {untold:,} more"
        if not self.failures:
            return measured or (
                f"met in all {self.cases:,} cases" if self.is_soft and self.cases > 1 else "met"
            )
        state = "not met" if self.is_soft else "broken"
        if self.unlikeness is not None:
            state = f"{percent(self.unlikeness, upwards=True)} of a standard deviation apart"
        elif self.cases > 1:
            met = f"met in {self.cases - self.failures:,}"
            state = f"{met if self.is_soft else f'broken in {self.failures:,}'} of {self.cases:,} cases"
        return f"{state}: {measured}" if measured else state

    def room(self, least: Margin | None) -> str:
        """In words, the least slack of a hard rule's bounds, if there is any."""
        if least is None or self.failures or not 0 < round(least.room, 9) < np.inf:
            return ""
        amount = float(f"{least.room:.3g}") if least.room < 100 else round(least.room)
        room = percent(amount) if least.label.startswith("share(") else number(amount, least.dimension)
        return f"{room} to spare" + f" in {least.label}" * (not self.achieved.startswith(least.label))

    def _measures(self) -> Iterator[str]:
        """The values that its bounds speak of. Those under an `or` say little by themselves."""
        if isinstance(body := self.rules[0].body, bound.OnSource) and not body.is_by_name:
            for each in (each for each in self.quantities if self.rules[0].origin[0] in each.origins):
                if each.dimension is not DATE and (np.isfinite(each.high) & (each.high > 0)).all():
                    yield f"{each.label} at most {percent(np.nanmax(each.values / each.high), upwards=True)} of its limit"
        for rule in self.rules if self.cases <= _MOST_ITERATIONS_MEASURED else ():
            if isinstance(body := rule.body, bound.CriterionBound):
                yield check_of(rule, self.checker).evidence(0).words
        for label, (values, dimension, sides) in self._bounded().items():
            yield _extent(label, values, dimension, set() if self.failures else sides)

    def _bounded(self) -> dict[str, tuple[Floats, Dimension, set[str]]]:
        """Each quantity that it bounds in every cluster, and from which sides."""
        found: dict[str, tuple[Floats, Dimension, set[str]]] = {}
        for rule in self.rules if self.cases <= _MOST_ITERATIONS_MEASURED else ():
            if not isinstance(body := rule.body, bound.OnClusters) or body.number is not None:
                continue
            for leaf in (leaf for leaf, is_required in required_leaves(body.formula, True) if is_required):
                check = self.checker.check(leaf)
                for iteration in range(rule.iterations):
                    limit = check.limit(iteration)
                    for label, column in check.summary(iteration).items():
                        found.setdefault(label, (*column, set()))[2].add(limit[0][0] if limit else "=")
        return found


def _most_matched(classes: Ints, clusters: Ints) -> int:
    """How many rows are in their class's cluster, where each class is given one of its own."""
    classes, clusters = classes[clusters >= 0], clusters[clusters >= 0]
    left, right = (int(each.max(initial=0)) + 1 for each in (classes, clusters))
    partner = heaviest_matching(left, right, classes, clusters, np.ones(len(classes)))
    return int(np.count_nonzero(partner[classes] == clusters))


def _extent(label: str, values: Floats, dimension: Dimension, sides: set[str]) -> str:
    ends = np.array([np.fmin.reduce(values), np.fmax.reduce(values)])
    if np.isnan(ends).any():
        return f"{label} has no value"
    least, most = quantity_cells(label, ends, dimension)
    if least == most:
        if label == "pieces" and least == "1":
            return "each is in one piece"
        return f"{label} is {least} in each"
    return (
        f"{label} at most {most}"
        if sides == {"<"}
        else f"{label} at least {least}"
        if sides == {">"}
        else f"{label} from {least} to {most}"
    )


def requests(result: Outcome) -> list[Request]:
    """In the program's order."""
    assert result.verdict is not None
    program, verdict = result.program, result.verdict
    checker, found = FormulaChecker(verdict.clustering), dict[tuple[int, int, str, bool], Request]()
    fails = np.zeros((2, len(program.statements)), np.bool_)
    for row, failures in zip(fails, (verdict.violations, verdict.soft), strict=True):
        row[[failure.origin for failure in failures]] = True
    for rule in program.rules:
        origin, is_soft = int(rule.origin[0]), rule.weight is not None
        copies = len(np.unique(rule.origin)) if len(rule.origin) > 1 else 1
        file, line, text = program.written(rule, origin)
        key = origin, line, text, is_soft
        if key not in found:
            found[key] = Request(file, line, text, is_soft, copies, checker, result.quantities)
        found[key].rules.append(rule)
        found[key].may_fail |= bool(fails[int(is_soft), rule.origin].any())
    labelled = [each for each in found.values() if each.is_wish_for("Labels")]
    if len(labelled) == 1 and program.learned and len(labels := program.learned.evidence.labels):
        kept = _most_matched(labels.label, verdict.clustering.labels[labels.row])
        labelled[0].labels_kept = f"{kept:,} of {counted(len(labels), 'label')} kept"
    return [found[key] for key in sorted(found)]


def chosen(listed: list[Request], most: int) -> list[Request]:
    """Where there are too many to show, those that may fail come first."""
    order = sorted(range(len(listed)), key=lambda at: not listed[at].may_fail)
    return [listed[at] for at in sorted(order[:most])]


def objectives(result: Outcome) -> Iterator[tuple[str, str]]:
    """Each one that has a meaning in the user's units, which the sum of squares has not, and its value."""
    assert result.verdict is not None
    goals, verdict = result.program.objective.goals, result.verdict
    for goal, value in zip(goals, verdict.objectives, strict=True):
        if goal.is_maximised or not goal.is_just("sse"):
            soft = " with the soft cost" if verdict.soft_cost and goal is goals[-1] else ""
            proof = " (proved best)" if result.status == "optimal" else ""
            words = f"{'maximize' if goal.is_maximised else 'minimize'} {one_line(goal.label, 60)}"
            yield words, number(value, goal.parts[0][1].dimension) + soft + proof
