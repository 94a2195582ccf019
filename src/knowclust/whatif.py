"""Questions about a rule that is not in the program: could it hold, must it, and what would it cost?

A rule is forced (entailed) where the program with its negation is infeasible.
"""

from dataclasses import dataclass, replace
from typing import Any, Literal

from knowclust.compiler.bound import OnPairs
from knowclust.compiler.bound.negation import NoNegation, failures
from knowclust.compiler.program import Program, build
from knowclust.compiler.verify import verify
from knowclust.grammar import tree as t
from knowclust.grammar.errors import Error
from knowclust.grammar.parser import parse
from knowclust.grammar.quoting import quoted
from knowclust.grammar.source import Source
from knowclust.labels import numbered_clusters
from knowclust.limits import Countdown
from knowclust.outcome import CitedStatement
from knowclust.result import Result
from knowclust.solver import Solver

_ASKED = "<asked>"
_SECONDS_FOR_FORCED = 5.0  # With no time limit. "Possible" is already an answer by then.


@dataclass(frozen=True)
class Possibility:
    answer: Literal["possible", "forced", "impossible", "unknown"]
    because: tuple[CitedStatement, ...] = ()  # The program's statements that force the rule or rule it out.
    note: str = ""

    def __bool__(self) -> bool:
        """Whether some clustering is known to meet the rule."""
        return self.answer in ("possible", "forced")


def _extended(program: Program, text: str) -> tuple[Program, int]:
    """The program with one more hard rule, and that rule's origin."""
    match parse(Source(_ASKED, text)) if isinstance(text, str) else None:
        case [t.Holds() | t.For() | t.OnClusters() | t.OnRows() as statement]:
            alone = replace(statement, shape=None)  # With no shape, it is not bound in a batch with its like.
            statements = [*program.inputs.statements, alone]
            extended = build(replace(program.inputs, statements=statements), program.dataset, program.learned)
            return extended, next(at for at, s in enumerate(extended.statements) if s.file == _ASKED)
    raise Error("this takes one hard rule, such as `ML(a, b)` or `MaxSize(30)`")


def _reasons(result: Result) -> tuple[CitedStatement, ...]:
    return tuple(statement for statement in result.without_ways_out().conflict if statement.file != _ASKED)


def can(problem: Solver, text: str, time_limit: float | None = None, **limits: Any) -> Possibility:
    """Whether some clusterings that meet the program meet this rule too, or all do, or none."""
    countdown = Countdown(time_limit)
    without = problem.check(time_limit, **limits)
    program, origin = _extended(problem.program, text)
    if without.verdict is None:
        note = "the program cannot be met even without it" if without.status == "infeasible" else without.note
        return Possibility(
            "impossible" if without.status == "infeasible" else "unknown", _reasons(without), note
        )
    if verify(program, without.verdict.clustering.source_labels).violations:
        with_it = Solver(program).check(countdown.left(), **limits)
        if with_it.status == "infeasible":
            return Possibility("impossible", _reasons(with_it), with_it.note)
        return Possibility("possible") if with_it else Possibility("unknown", note=with_it.note)
    asked = [rule for rule in program.rules if rule.origin[0] == origin and rule.weight is None]
    others = [rule for rule in program.rules if rule.origin[0] != origin]
    unnumbered = numbered_clusters(others)
    because: dict[tuple[str, int, str], CitedStatement] = {}
    countdown = Countdown(_SECONDS_FOR_FORCED) if time_limit is None else countdown
    undecided = Possibility("possible", note="whether it is also forced was not decided")
    if program.selects and not all(isinstance(rule.body, OnPairs) for rule in asked):
        return undecided  # The negations of other rules take every row to be placed, and clusters to be numbered.
    try:
        for failure in (failure for rule in asked for failure in failures(rule, unnumbered)):
            negated = Solver(replace(program, rules=(*others, failure))).check(countdown.left(), **limits)
            if negated.status != "infeasible":
                return Possibility("possible") if negated else undecided
            because |= {(s.file, s.line, s.text): s for s in _reasons(negated)}
    except NoNegation:
        return undecided
    return Possibility("forced", tuple(because.values()))


@dataclass(frozen=True)
class Reason:
    """Why two rows are together or apart: statements that force it, or else what the other way would take."""

    together: bool
    because: tuple[CitedStatement, ...] = ()
    # The clustering repaired the other way; infeasible where that is ruled out.
    otherwise: Result | None = None


def why(problem: Solver, labels: Any, a: str, b: str, **limits: Any) -> Reason:
    whole = problem.program.table.given
    rows = whole.find_rows([a, b])
    for name, row in zip((a, b), rows, strict=True):
        if row < 0:
            raise whole.unknown_row(name, None)
        if str(labels[row]) == "-1":
            raise Error(f"`{name}` is in no cluster: it was dropped or left out, or is noise")
    together = bool(labels[rows[0]] == labels[rows[1]])
    other_way = f"{'CL' if together else 'ML'}({quoted(a)}, {quoted(b)})"
    otherwise = Solver(_extended(problem.program, other_way)[0]).repair(labels, **limits)
    return Reason(together, _reasons(otherwise), otherwise)
