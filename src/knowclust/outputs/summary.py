"""Results and plans as a short text for a terminal. Users' text goes in as `Text`, so it is never markup."""

import io
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from knowclust.backends.routing.description import PlanDescription
from knowclust.compiler.model.term import counted
from knowclust.compiler.program import Program
from knowclust.grammar.errors import printable
from knowclust.outcome import CitedStatement, ComplexityClass, Outcome
from knowclust.outputs import account
from knowclust.outputs.asked import Request, chosen, objectives, requests
from knowclust.outputs.cluster_tables import ClusterTable, cluster_tables, size_classes
from knowclust.outputs.unmet import unmet_in
from knowclust.outputs.wording import MOST_ITEMS_SHOWN, one_line, some

MOST_CLUSTERS_SHOWN = 30
_MOST_TRAITS_SHOWN = 8
_MOST_PLACES_SHOWN = 12
_LEAST_PLACES_FOR_EACH_RULE = 3
_PLAIN_WIDTH = 160
_COLOURS = {"optimal": "green", "feasible": "green", "infeasible": "red", "unknown": "yellow"}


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


def as_grid(lines: Iterable[tuple[str, object]]) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="dim", no_wrap=True)
    table.add_column(overflow="fold")
    for name, value in lines:
        table.add_row(text(name), text(value))
    return table


def _status(result: Outcome) -> RenderableType:
    """The status, and why there is no clustering: the conflict, or what is broken."""
    status = text(result.status, f"bold {_COLOURS[result.status]}")
    parts: list[RenderableType] = [status + text(f": {account.headline(result)}")]
    if (conflict := result.explanation) is not None:
        parts += [text(f"  {line}") for line in conflict.story[1:]]
        parts += [Text(), statements(result.conflict)]
        if not conflict.minimal:
            parts.append(text(account.NOT_SHRUNK, "yellow"))
        if conflict.ways_out:
            parts += [Text(), text("ways out", "bold")]
            parts += [text(f"  - {way.sentence}") for way in conflict.ways_out]
    if result.violations:
        parts += [Text(), _unmet(result, is_soft=False)]
    if (attempt := result.attempt) is not None:
        broken = counted(len(attempt.violations), "statement")
        parts += [Text(), text(f"the closest attempt broke {broken}", "bold"), _unmet(attempt, is_soft=False)]
        parts.append(text(account.TO_SOFTEN))
    return Group(*parts)


def brief(result: Outcome, with_warnings: bool = True) -> RenderableType:
    return Group(_status(result), as_grid(account.notices(result, with_warnings)))


def summarise(
    result: Outcome, clusters_shown: int = MOST_CLUSTERS_SHOWN, with_warnings: bool = True
) -> RenderableType:
    """In the report's order: what was achieved, the clusters, what moved or was left out, unmet wishes, the method."""
    parts = [_status(result)]
    if result and (sentence := account.highlights(result)):
        parts.append(text(sentence))
    sections = [as_grid(account.notices(result, with_warnings))]
    if result.verdict is not None:
        sections += [_asked(result), *_clusters(result, clusters_shown)]
    sections.append(as_grid(_rows_of_note(result)))
    if result.soft_violations:
        sections.append(_unmet(result, is_soft=True))
    for section in filter(lambda table: table.row_count, [*sections, as_grid(account.method(result))]):
        parts += [Text(), section]
    return Group(*parts)


def _table(headings: Sequence[str], left: Iterable[int] = ()) -> Table:
    table, left = Table(box=None, pad_edge=False, header_style="bold"), set(left)
    for at, heading in enumerate(headings):
        table.add_column(text(heading), justify="left" if at in left else "right", overflow="fold")
    return table


def _asked(result: Outcome) -> Table:
    table, listed = _table(["asked", "achieved"], [0, 1]), requests(result)
    for goal, value in objectives(result):
        table.add_row(text(goal), text(value))
    for request in chosen(listed, MOST_ITEMS_SHOWN):
        table.add_row(
            text(one_line(request.label, 64)), text(request.achieved, "yellow" * bool(request.failures))
        )
    if (more := len(listed) - MOST_ITEMS_SHOWN) > 0:
        table.add_row(f"and {more:,} more", "", style="dim")
    return table


def _clusters(result: Outcome, most: int) -> Iterator[Table]:
    assert result.verdict is not None
    if (k := result.clusters or 0) > most:
        table = _table(["size", "clusters", "rows"])
        for sizes, clusters, rows in size_classes(result.verdict.clustering.sizes[:k]):
            table.add_row(sizes, f"{clusters:,}", f"{rows:,}")
        yield table
    yield from (
        _cluster_table(t)
        for t in cluster_tables(result, most, _MOST_TRAITS_SHOWN)
        if t.names or t.columns[1:]
    )


def _cluster_table(shown: ClusterTable) -> Table:
    table = _table(shown.headings, (at for at, column in enumerate(shown.columns, 1) if column.is_text))
    for rows, style in ((shown.rows, ""), (shown.footers, "dim")):
        for row in rows:
            table.add_row(*map(text, row), style=style)
    table.caption, table.caption_justify = shown.caption or None, "left"
    return table


def _rows_of_note(result: Outcome) -> Iterator[tuple[str, str]]:
    if result.moved_rows is not None:
        yield "moved", account.moves(result)
        if changes := account.changes(result):
            yield "since then", changes
    if unused := account.unused(result):
        yield "not in use", some(unused)
    for reason, rows in account.left_out(result):
        names = result.program.table.given.row_names(rows[: MOST_ITEMS_SHOWN + 1])
        label, _, why = reason.partition(" as ")
        yield label, f"{counted(len(rows), 'row')} (cluster -1){why and f', as {why}'}: {some(names)}"


def _unmet(result: Outcome, is_soft: bool) -> Table:
    """Each rule that fails, with the first few places where it does."""
    assert result.verdict is not None
    table = Table.grid(padding=(0, 2))
    table.add_column(style="cyan", overflow="fold")
    table.add_column(overflow="fold")
    if is_soft:
        table.add_row(text("not met", "bold"), "")
    suspects = (request for request in requests(result) if request.is_soft == is_soft and request.may_fail)
    failing: list[Request] = list(islice((each for each in suspects if each.failures), MOST_ITEMS_SHOWN + 1))
    most, is_cut = max(_LEAST_PLACES_FOR_EACH_RULE, _MOST_PLACES_SHOWN // max(1, len(failing))), False
    for other in () if is_soft else result.violations_outside_rules:
        table.add_row(text(f"  {_place(other)}"), text(one_line(other.text, 100)))
        table.add_row("", text(other.message, "dim"))
    for request in failing[:MOST_ITEMS_SHOWN]:
        table.add_row(text(f"  {_place(request)}"), text(one_line(request.label, 100)))
        found = list(islice(unmet_in(result, request), most + 1))
        for one in found[:most]:
            table.add_row("", text(one.account(request), "dim"))
        if found[most:]:
            is_cut, more = True, request.failures - most
            table.add_row("", text(f"and {more:,} more" if more > 0 else "and more", "dim"))
    if is_cut or failing[MOST_ITEMS_SHOWN:]:
        table.add_row("", text("--violations FILE lists every one"))
    return table


def _place(statement: CitedStatement | Request) -> str:
    return f"{statement.file}:{statement.line}" if statement.line else statement.file


def statements(listed: Sequence[CitedStatement]) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="cyan", overflow="fold")
    table.add_column(overflow="fold")
    for statement in listed[: 2 * MOST_ITEMS_SHOWN]:
        lines = statement.text.splitlines()
        table.add_row(text(f"  {_place(statement)}"), text(lines[0] + (" ..." if lines[1:] else "")))
        if remark := remarks(statement):
            table.add_row("", text(remark, "dim"))
    if (more := len(listed) - 2 * MOST_ITEMS_SHOWN) > 0:
        table.add_row("", f"and {more:,} more; --json lists them all")
    return table


def remarks(statement: CitedStatement) -> str:
    """The rows that matter, unless the statement names them all itself."""
    is_named = set(re.findall(r'[^\s(),"]+', statement.text)).issuperset(statement.rows)
    return "" if is_named else f"rows {some(statement.rows)}"


def describe_plan(plan: PlanDescription, program: Program) -> RenderableType:
    complexity, counts = ComplexityClass.of(plan.complexity, program), program.model.counts
    allowed = " to ".join(f"{k:,}" for k in sorted({*counts[:1], *counts[-1:]})) or "none is allowed"
    lines = [("rows", f"{program.n:,}"), ("clusters", allowed), ("reduces to", "\n".join(plan.reduces_to))]
    lines += [("class", f"{complexity}: {complexity.family}"), ("because", complexity.reason)]
    if hard := complexity.hard_statements:
        shown = [f"line {s.line}: {s.text.splitlines()[0]}" for s in hard[:MOST_ITEMS_SHOWN]]
        lines.append(("made hard by", "\n".join(shown + ["..."] * (len(hard) > len(shown)))))
    if complexity.easy_k is not None:
        lines.append(("easy from", f"k = {complexity.easy_k:,}"))
    lines.append(("backend", f"{plan.backend}: {plan.reason}"))
    if plan.passed_over:
        lines.append(("passed over", "\n".join(f"{name}: {why}" for name, why in plan.passed_over.items())))
    return as_grid(lines)
