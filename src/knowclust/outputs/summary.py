"""Results and plans as a short text for a terminal. Users' text goes in as `Text`, so it is never markup."""

import io
import math
import re
import sys
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from pathlib import Path

import numpy as np
from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from knowclust.backends.routing.description import PlanDescription
from knowclust.compiler.model.term import counted
from knowclust.compiler.program import Program
from knowclust.compiler.tables.dimensions import NUMBER, Dimension, time_text
from knowclust.grammar.errors import printable
from knowclust.outcome import CitedStatement, ComplexityClass, Outcome, Violation, abridged

MOST_CLUSTERS_SHOWN = 12
NOT_SHRUNK = "A limit stopped the shrinking, so some of these may play no part."
_MOST_ITEMS_SHOWN = 12
_PLAIN_WIDTH = 160
_MOST_COLUMNS = 8
_MOST_ROWS_SPELLED_OUT = 40
_COLOURS = {"optimal": "green", "feasible": "green", "infeasible": "red", "unknown": "yellow"}
_TO_GO_ON = "give a longer --time-limit, more --effort or another --seed, with the backend `auto`"


def text(words: object, style: str = "") -> Text:
    return Text(printable(str(words)), style)


def as_text(renderable: RenderableType) -> str:
    console = Console(file=(out := io.StringIO()), width=_PLAIN_WIDTH, color_system=None, force_jupyter=False)
    console.print(renderable)
    return "\n".join(line.rstrip() for line in out.getvalue().splitlines())


def show(renderable: RenderableType) -> None:
    """Print in colour on a terminal, and as plain text into a file or a pipe."""
    if sys.stdout.isatty():
        Console(highlight=False, markup=False, emoji=False).print(renderable)
    else:
        print(as_text(renderable), flush=True)


def number(value: float, dimension: Dimension = NUMBER) -> str:
    if math.isnan(value):  # A mean over no rows.
        return "none"
    if dimension is not NUMBER:
        return time_text(value, dimension)
    if not math.isfinite(value) or abs(value) >= 1e12 or 0 < abs(value) < 1e-4:
        return f"{value:.5g}"
    return f"{value:,.0f}" if abs(value) >= 1e4 or value == round(value) else f"{value:,.5g}"


def some(items: Sequence[object], most: int = _MOST_ITEMS_SHOWN) -> str:
    return ", ".join(map(str, items[:most])) + (", ..." if len(items) > most else "")


def one_line(words: str, most: int) -> str:
    """A user's text, cut to fit a label or a cell."""
    words = printable(" ".join(words[: 4 * most].split()))
    return words if len(words) <= most else words[: most - 3] + "..."


def as_grid(lines: Iterable[tuple[str, object]]) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="dim", no_wrap=True)
    table.add_column(overflow="fold")
    for name, value in lines:
        table.add_row(text(name), text(value))
    return table


def _status(result: Outcome) -> RenderableType:
    """The status, and the conflict or the violations."""
    status = text(result.status, f"bold {_COLOURS[result.status]}")
    parts: list[RenderableType] = [status + text(f": {headline(result)}")]
    if (conflict := result.explanation) is not None:
        parts += [text(f"  {line}") for line in conflict.story[1:]]
        parts += [Text(), statements(result.conflict)]
        if not conflict.minimal:
            parts.append(text(NOT_SHRUNK, "yellow"))
        if conflict.ways_out:
            parts += [Text(), text("ways out", "bold")]
            parts += [text(f"  - {way.sentence}") for way in conflict.ways_out]
    if result.violations:
        parts += [Text(), statements(result.violations)]
    return Group(*parts)


def brief(result: Outcome, with_warnings: bool = True) -> RenderableType:
    return Group(_status(result), as_grid(notices(result, with_warnings)))


def summarise(
    result: Outcome, clusters_shown: int = MOST_CLUSTERS_SHOWN, with_warnings: bool = True
) -> RenderableType:
    parts = [_status(result), Text(), as_grid([*facts(result), *notices(result, with_warnings)])]
    if result.verdict is not None:
        parts += [Text(), cluster_table(result, clusters_shown)]
    if result.soft_violations:
        parts += [Text(), text("soft rules not met", "bold"), statements(result.soft_violations)]
    return Group(*parts)


def headline(result: Outcome) -> str:
    if result.explanation is not None:
        return next(iter(result.explanation.story), "no clustering meets these statements")
    if result.violations:
        return f"these labels break {counted(len(result.violations), 'statement')}"
    if result.clusters is not None:
        clusters, rows = counted(result.clusters, "cluster"), counted(result.program.n, "row")
        return f"{clusters} of {rows}; every hard rule is met"
    if result.interrupted:
        return "interrupted"
    return result.note or "no clustering was found, and none was ruled out"


def moves(result: Outcome) -> str:
    """What a repair moved, or what has moved since `previous`."""
    assert result.moved_rows is not None
    claims = {True: ", the fewest possible", False: ", not proved to be the fewest", None: ""}
    names = result.program.table.given.row_names(result.moved_rows[: _MOST_ITEMS_SHOWN + 1])
    return f"{counted(len(result.moved_rows), 'row')}{claims[result.details.get('least')]}" + (
        f": {some(names)}" if names else ""
    )


def facts(result: Outcome) -> Iterable[tuple[str, str]]:
    table, goals, verdict = result.program.table, result.program.objective.goals, result.verdict
    if verdict is not None:
        for goal, value in zip(goals, verdict.objectives, strict=True):
            if not goal.is_just("sse"):
                soft = " with the soft cost" if verdict.soft_cost and goal is goals[-1] else ""
                proof = " (proved best)" if result.status == "optimal" else ""
                yield one_line(goal.label, 40), number(value, goal.parts[0][1].dimension) + soft + proof
        if verdict.sse is not None:
            yield "sse", number(verdict.sse)
        if result.penalty is not None:
            cost, penalty = number(verdict.soft_cost), number(result.penalty)
            yield "soft cost", f"{cost}, at a penalty of {penalty} for each unit missed"
    if result.bound is not None and result.status != "optimal":
        first = f" in {one_line(goals[0].label, 40)}" if sum(goal.needs_proof for goal in goals) > 1 else ""
        yield "bound", f"nothing is better than {number(result.bound, goals[0].parts[0][1].dimension)}{first}"
    if result.moved_rows is not None:
        yield "moved" if "least" in result.details else "rows moved", moves(result)
        if any(changed := result.changed_rows):
            yield "since then", f"{counted(changed[0], 'new row')}, {counted(changed[1], 'retired id')}"
    if scores := result.scores.items():
        shown = (f"{k}:\N{NO-BREAK SPACE}{score:.3f}{'*' * (k == result.clusters)}" for k, score in scores)
        yield "silhouette", "by k (* chosen)  " + "  ".join(shown)
    if table.whole is not None:
        dropped = counted(table.whole.n - table.n, "row")
        yield "dropped", f"{dropped} (cluster -1), as outliers or for empty cells"
    if "noise" in result.details:
        yield "noise", f"{counted(int(np.count_nonzero(result.details['noise'])), 'row')} (cluster -1)"
    if result.backend != "verifier":
        yield "class", f"{result.complexity}: {result.complexity.family}"
        method = f" ({result.details['method']})" if "method" in result.details else ""
        interrupted = ", interrupted" if result.interrupted else ""
        yield "route", f"{result.backend}{method}, {result.seconds:.2f} s{interrupted}"
    if result.status == "unknown":
        yield "to go on", _TO_GO_ON


def notices(result: Outcome, with_warnings: bool = True) -> Iterable[tuple[str, str]]:
    """What must be read with the status, wherever that is shown."""
    if result.note and result.note != headline(result):
        yield "note", result.note
    for warning in abridged(result.warnings) if with_warnings else ():
        span = warning.span
        where = f"{short_place(span.source.name, span.line)}: " if span else ""
        yield "warning", where + warning.message + (f"; {warning.help}" if warning.help else "")


def short_place(file: str, line: int) -> str:
    """A report gets passed around, and the folder is private."""
    return f"{Path(file).name}:{line}" if line else file


def cluster_rows(result: Outcome, most: int) -> tuple[list[str], list[list[str]]]:
    """Headings, and a row for each cluster. Where there are many: the first few, and the extremes."""
    assert result.verdict is not None and result.clusters is not None
    program, k, quantities = result.program, result.clusters, result.quantities[:_MOST_COLUMNS]
    shown = k if k <= most else most - 4
    names = result.shown_clusters
    rows = [[str(names[at]), *(number(q.values[at], q.dimension) for q in quantities)] for at in range(shown)]
    if shown < k:
        rows.append([f"+{k - shown:,} more", *[""] * len(quantities)])
        rows.append(["least", *(number(np.fmin.reduce(q.values[:k]), q.dimension) for q in quantities)])
        rows.append(["most", *(number(np.fmax.reduce(q.values[:k]), q.dimension) for q in quantities)])
    if any(allowed := [allowed_range(q.low, q.high, q.dimension) for q in quantities]):
        rows.append(["allowed", *allowed])
    headings = ["cluster", *(quantity.label for quantity in quantities)]
    if program.n > _MOST_ROWS_SPELLED_OUT:
        return headings, rows
    members = [", ".join(program.table.row_names(result.verdict.clustering.rows[at])) for at in range(shown)]
    return [*headings, "rows"], [[*row, ids] for row, ids in zip_longest(rows, members, fillvalue="")]


def cluster_table(result: Outcome, most: int) -> Table:
    headings, rows = cluster_rows(result, most)
    table = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings:
        table.add_column(text(heading), justify="left" if heading == "rows" else "right", overflow="fold")
    names = set(map(str, result.shown_clusters[:most]))
    for row in rows:
        table.add_row(*map(text, row), style="" if row[0] in names else "dim")
    return table


def allowed_range(lows: np.ndarray, highs: np.ndarray, dimension: Dimension = NUMBER) -> str:
    if not len(lows) or (lows != lows[0]).any() or (highs != highs[0]).any():
        return "varies"
    low, high = lows[0], highs[0]
    least, most = number(low, dimension), number(high, dimension)
    if math.isinf(high):
        return f">= {least}" if math.isfinite(low) else ""
    if math.isinf(low):
        return f"<= {most}"
    return least if low == high else f"{least}..{most}"


def statements(listed: Sequence[CitedStatement]) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="cyan", overflow="fold")
    table.add_column(overflow="fold")
    for statement in listed[: 2 * _MOST_ITEMS_SHOWN]:
        lines = statement.text.splitlines()
        place = f"{statement.file}:{statement.line}" if statement.line else statement.file
        table.add_row(text(f"  {place}"), text(lines[0] + (" ..." if lines[1:] else "")))
        if remark := remarks(statement):
            table.add_row("", text(remark, "dim"))
    if (more := len(listed) - 2 * _MOST_ITEMS_SHOWN) > 0:
        table.add_row("", f"and {more:,} more; --json lists them all")
    return table


def remarks(statement: CitedStatement) -> str:
    parts = []
    if isinstance(statement, Violation):
        parts += [statement.message] * bool(statement.message)
        if len(statement.clusters) > 1:
            parts.append(f"broken in clusters {some(statement.clusters)}")
        if statement.places > 1:
            parts.append(f"the first of {statement.places:,} places")
    words = set(re.findall(r'[^\s(),"]+', statement.text))
    if not words.issuperset(statement.rows):
        parts.append(f"rows {some(statement.rows)}")
    return "; ".join(parts)


def describe_plan(plan: PlanDescription, program: Program) -> RenderableType:
    complexity, counts = ComplexityClass.of(plan.complexity, program), program.model.counts
    allowed = " to ".join(f"{k:,}" for k in sorted({*counts[:1], *counts[-1:]})) or "none is allowed"
    lines = [("rows", f"{program.n:,}"), ("clusters", allowed), ("reduces to", "\n".join(plan.reduces_to))]
    lines += [("class", f"{complexity}: {complexity.family}"), ("because", complexity.reason)]
    if hard := complexity.hard_statements:
        shown = [f"line {s.line}: {s.text.splitlines()[0]}" for s in hard[:_MOST_ITEMS_SHOWN]]
        lines.append(("made hard by", "\n".join(shown + ["..."] * (len(hard) > len(shown)))))
    if complexity.easy_k is not None:
        lines.append(("easy from", f"k = {complexity.easy_k:,}"))
    lines.append(("backend", f"{plan.backend}: {plan.reason}"))
    if plan.passed_over:
        lines.append(("passed over", "\n".join(f"{name}: {why}" for name, why in plan.passed_over.items())))
    return as_grid(lines)
