"""The scopes that blocks, loops and rule calls open."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from knowclust import stdlib
from knowclust.compiler.bind import rowsets
from knowclust.compiler.bind.atoms import arguments_of, as_cells, as_keys, call_of, is_row
from knowclust.compiler.bind.grouping import refuse_ambiguous_groups
from knowclust.compiler.bind.scope import (
    MAX_STEPS,
    Binding,
    Cells,
    Deferred,
    Rest,
    Rows,
    Scope,
    check_expansion,
)
from knowclust.compiler.bind.values import counted_rows
from knowclust.compiler.bound import each_turn
from knowclust.compiler.tables.table import UNKNOWN, Names
from knowclust.grammar import tree as t
from knowclust.grammar.errors import Error
from knowclust.grammar.layout import MAX_NESTING
from knowclust.grammar.source import Span
from knowclust.support.arrays import Ints


def with_lets(body: Sequence[t.Statement], scope: Scope) -> tuple[list[t.Statement], Scope]:
    """A block's rules, and a scope with its `let` names, which hold throughout it."""
    inner = scope.inner({})
    for statement in body:
        if isinstance(statement, t.Let):
            if statement.name.text in inner.names:
                raise Error(f"`{statement.name.text}` is defined twice", statement.name.span)
            inner.names[statement.name.text] = Deferred(statement.value, inner)
    return [statement for statement in body if not isinstance(statement, t.Let)], inner


def count_step(scope: Scope, span: Span) -> None:
    scope.context.steps += 1
    if scope.context.steps > MAX_STEPS:
        raise Error(f"rule calls and lists expand to more than {MAX_STEPS:,} statements", span)


def turns_of_loop(loop: t.Loop, scope: Scope) -> Iterator[Scope]:
    """One scope with all the loop's turns; or, for a list, one for each item."""
    context, (written, home) = scope.context, scope.follow(loop.over)
    found = home.find(written)
    rest = found[0] if found and isinstance(found[0], Rest) else None
    if rest is not None and (loop.index or all(is_single(item) for item in rest.items)):
        for position, item in enumerate(rest.items):
            names: dict[str, Binding] = {loop.item: item}
            if loop.index:
                names[loop.index] = Deferred(t.Number(loop.span, str(position), position), scope)
            count_step(scope, loop.span)
            yield scope.inner(names, None if loop.index else _turns_with(item, scope))
    elif loop.index:
        raise Error("only a `rest...` list is numbered", loop.span, f"write `for {loop.item} in ...`")
    elif call := call_of(written, "values"):
        (column,) = arguments_of(call, "values(COLUMN)", 1)
        keys = as_keys(column, home)
        examples = keys.examples[context.extent.looped(keys.examples, context.statement)]
        refuse_ambiguous_groups(keys, scope, home.follow(column)[0].span)
        count = len(examples)
        check_expansion(scope.turns * count, loop.span)
        if not count and not scope.in_loop:
            scope.context.warn(f"column `{keys.column.name}` is empty", loop.span)
        cells = Cells(keys, np.tile(examples, scope.turns))
        yield scope.inner({loop.item: cells}, np.repeat(np.arange(scope.turns), count))
    else:
        turns, rows = rowsets.members(counted_rows(loop.over, scope), scope.turns, loop.span)
        kept = context.extent.looped(rows, context.statement)
        yield scope.inner({loop.item: Rows(rows[kept])}, turns[kept])


def _turns_with(item: Deferred, scope: Scope) -> Ints | None:
    """An empty cell is the empty set, so a loop has no turn for it. None where no turn is left out."""
    if (cells := as_cells(item.expression, item.scope)) is None:
        return None
    rows = each_turn(scope.bring(cells.rows, item.scope), scope.turns)
    is_empty = np.r_[cells.column.empty, True][rows]
    return np.flatnonzero(~is_empty) if is_empty.any() else None


def is_single(item: Deferred) -> bool:
    """A list that holds a set is looped over as the union of its items."""
    written = item.scope.follow(item.expression)[0]
    is_value = isinstance(written, t.Backticked | t.Arithmetic | t.Minus) or call_of(
        written, "exact", "loose"
    )
    return is_row(item.expression, item.scope) or bool(is_value)


def turns_of_loops(loops: Sequence[t.Loop], scope: Scope) -> Iterator[tuple[Scope, Ints | None]]:
    """The innermost scopes of nested loops, each with its turns' turns in `scope`."""

    def innermost(remaining: Sequence[t.Loop], current: Scope) -> Iterator[Scope]:
        for inner in turns_of_loop(remaining[0], current):
            yield from innermost(remaining[1:], inner) if remaining[1:] else [inner]

    return ((inner, inner.turns_of(scope)) for inner in innermost(loops, scope))


def find_rule(call: t.Call, scope: Scope) -> tuple[t.Definition, Scope | None]:
    """The rule that is called, and the scope that it was written in. The user's rules come before the library's."""
    library = {name: (rule, None) for name, rule in stdlib.definitions().items()}
    rules = library if is_in_library(call.span) else library | scope.context.rules
    if call.name.text in rules:
        return rules[call.name.text]
    names = Names([*rules, "ML", "CL"])
    position = names.find(call.name.text)
    if position == UNKNOWN:
        raise Error(f"there is no rule `{call.name.text}`", call.name.span, names.hint(call.name.text))
    return rules[names.names[position]]


def is_in_library(span: Span | None) -> bool:
    return span is not None and span.source in stdlib.sources()


@contextmanager
def called(call: t.Call, scope: Scope) -> Iterator[tuple[list[t.Statement], Scope]]:
    """The statements of a called rule and their scope. Mistakes and warnings in the library point at the call."""
    context = scope.context
    rule, home = find_rule(call, scope)
    if rule in context.calling:
        raise Error(f"`{rule.name.text}` calls itself", call.span, "rules cannot be recursive")
    if len(context.calling) >= MAX_NESTING:
        raise Error(f"rule calls are nested more than {MAX_NESTING} deep", call.span)
    count_step(scope, call.span)
    single = rule.parameters[: -1 if rule.has_rest else None]
    arguments = [Deferred(argument, scope) for argument in call.arguments[: len(single)]]
    others = scope.spread_out(call.arguments[len(single) :])
    if len(arguments) < len(single) or (others and not rule.has_rest):
        help = f"it is written `{stdlib.signature(rule)}`"
        raise Error(f"`{rule.name.text}` is given {len(call.arguments)} arguments", call.span, help)
    names: dict[str, Binding] = dict(zip(single, arguments, strict=True))
    if rule.has_rest:
        names[rule.parameters[-1]] = Rest(tuple(others))
    first_warning = len(context.warnings)
    context.calling.append(rule)
    try:
        yield with_lets(rule.body, Scope(context, names, home, scope.turns, scope))
    except Error as error:
        raise Error.of(
            replace(d, span=call.span) if is_in_library(d.span) else d for d in error.diagnostics
        ) from None
    finally:
        context.calling.pop()
    context.warnings[first_warning:] = [
        replace(w, span=call.span) if is_in_library(w.span) else w for w in context.warnings[first_warning:]
    ]
