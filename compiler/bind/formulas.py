"""Expressions as formulas over pairs or over one cluster, with negation pushed to the leaves."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from knowclust.compiler.bind import blocks, conditions, rowsets
from knowclust.compiler.bind.arithmetic import MIRRORED, NEGATED, compare_numbers
from knowclust.compiler.bind.atoms import (
    arguments_of,
    as_cells,
    as_column,
    as_rows,
    call_of,
    filled_numbers,
    is_row_variable,
)
from knowclust.compiler.bind.empty_links import PartialLink
from knowclust.compiler.bind.percentages import percentage_bound
from knowclust.compiler.bind.scope import Cells, Deferred, Scope
from knowclust.compiler.bind.values import (
    as_amount,
    as_constant,
    as_linear,
    as_set,
    combine,
    listed_values,
)
from knowclust.compiler.bound import (
    Amount,
    Compare,
    Fact,
    Family,
    Formula,
    Junction,
    Linear,
    Link,
    Over,
    Within,
    each_turn,
)
from knowclust.compiler.space import Space, on_sphere
from knowclust.compiler.tables.table import UNKNOWN
from knowclust.grammar import tree as t
from knowclust.grammar.errors import Error
from knowclust.grammar.parser import BUILT_IN_WORDS
from knowclust.grammar.source import Span
from knowclust.support.arrays import Bools


def as_formula(expression: t.Expression, scope: Scope, in_cluster: bool, holds: bool = True) -> Formula:
    """Where `holds` is false, the formula's negation."""
    written, home = scope.follow(expression)
    span = written.span
    if home is not scope:
        blocks.count_step(scope, span)
        # Bind it for the turns here, with the names that it was written under.
        return as_formula(written, Scope(scope.context, {}, home, scope.turns, scope), in_cluster, holds)
    match written:
        case t.Not(operand=operand):
            return as_formula(operand, scope, in_cluster, not holds)
        case t.Logic(operator="and" | "or" as operator, operands=operands):
            parts = tuple(as_formula(operand, scope, in_cluster, holds) for operand in operands)
            return Junction((operator == "and") == holds, parts)
        case t.Comprehension(name=name, body=body, loops=loops) if name.text.lower() in ("any", "all"):
            every = (name.text.lower() == "all") == holds
            turns = blocks.turns_of_loops(loops, scope)
            return Junction(
                every,
                tuple(
                    _over(every, owners, as_formula(body, inner, in_cluster, holds))
                    for inner, owners in turns
                ),
            )
        case t.Comparison(operands=operands, operators=operators):
            sides = zip(pairwise(operands), operators, strict=True)
            return Junction(
                holds, tuple(_comparison(a, op, b, scope, in_cluster, holds) for (a, b), op in sides)
            )
        case t.In(item=item, among=among) if _is_quantity(item, scope):
            named, inside = t.Word(among.span, " value"), written.negated != holds
            scopes = (scope.inner({named.text: value}) for value in listed_values(among, scope))
            return Junction(
                not inside, tuple(_comparison(item, "=", named, s, in_cluster, inside) for s in scopes)
            )
        case t.In():
            return _fact(_membership(written, scope), holds)
        case t.Call() if in_cluster:
            help = "a rule already speaks of every cluster: write it on a line of its own"
            raise Error(f"`{written.name.text}` cannot be part of a cluster formula", span, help)
        case t.Call() if call_of(written, "ml", "cl"):
            return _link(written, scope, holds)
        case t.Call():
            with blocks.called(written, scope) as (statements, inner):
                return _of_statements(statements, inner, holds, written)
    raise Error(
        f"`{span.text}` is not a rule", span, "a rule is a call such as `ML(a, b)`, or `each cluster: ...`"
    )


def _over(every: bool, owners: np.ndarray | None, body: Formula) -> Formula:
    return body if owners is None else Over(every, owners, body)


def _of_statements(body: Sequence[t.Statement], scope: Scope, holds: bool, call: t.Call) -> Formula:
    """A rule that is only about pairs may stand inside a formula."""
    parts = []
    for statement in body:
        match statement:
            case t.Holds(formula=formula):
                parts.append(as_formula(formula, scope, False, holds))
            case t.For(loop=loop, body=looped):
                for inner, owners in blocks.turns_of_loops([loop], scope):
                    parts.append(
                        _over(holds, owners, _of_statements(*blocks.with_lets(looped, inner), holds, call))
                    )
            case _:
                help = "only ML, CL and rules made of them can; for clusters, write `each cluster: F or G`"
                raise Error(
                    f"`{call.name.text}` cannot stand under `or`, `not` or `implies`", call.span, help
                )
    return Junction(holds, tuple(parts))


def _link(call: t.Call, scope: Scope, holds: bool) -> Formula:
    name = call.name.text.upper()
    a, b = (each_turn(as_rows(row, scope), scope.turns) for row in arguments_of(call, f"{name}(a, b)", 2))
    same = (name == "ML") == holds
    named = np.flatnonzero((a != UNKNOWN) & (b != UNKNOWN))
    if len(named) == scope.turns:
        return Link(a, b, same)
    # An empty cell is the empty set, and a link holds for all of that.
    return PartialLink(holds, named, Link(a[named], b[named], same), call.span)


def _fact(truth: Bools, holds: bool) -> Fact:
    return Fact(Amount.of(truth == holds))


def _is_quantity(expression: t.Expression, scope: Scope) -> bool:
    written, home = scope.follow(expression)
    return isinstance(written, t.Call | t.Arithmetic) or _name_of(written, home) in ("k", "size")


def _membership(test: t.In, scope: Scope) -> Bools:
    """A cell is looked for among listed values, or read as an id where the other side is a set of rows."""
    cells = as_cells(test.item, scope)
    if cells is not None and all(map(blocks.is_single, listed_values(test.among, scope))):
        codes, inside = cells.codes, np.zeros(1, np.bool_)
        for value in listed_values(test.among, scope):
            named = t.Word(test.span, " value")
            inside = inside | (
                codes
                == conditions.value_codes(cells.keys, named, scope.inner({named.text: value}), as_constant)
            )
        return (inside != test.negated) & (codes != UNKNOWN)
    rows = each_turn(as_rows(test.item, scope), scope.turns)
    inside = rowsets.contains(
        as_set(test.among, scope), np.arange(scope.turns), np.maximum(rows, 0), max(scope.table.n, 1)
    )
    return (inside != test.negated) & (rows != UNKNOWN)


def _comparison(
    left: t.Expression, operator: str, right: t.Expression, scope: Scope, in_cluster: bool, holds: bool
) -> Formula:
    span = left.span.to(right.span)
    if isinstance(left, t.Word) and left.text == right.span.text and left.text.lower() in BUILT_IN_WORDS:
        help = f"a `let` or parameter called `{left.text}` hides the built-in one: rename it"
        raise Error(f"this compares `{left.text}` with itself", span, help)
    if is_row_variable(left, scope) or is_row_variable(right, scope):
        a, b = as_rows(left, scope), as_rows(right, scope)
        return _fact(compare_numbers(a, operator, b) & (a != UNKNOWN) & (b != UNKNOWN), holds)
    for one, sense, other in ((left, operator, right), (right, MIRRORED[operator], left)):
        if (truth := _cell_fact(one, sense, other, scope)) is not None:
            return _fact(truth, holds)
    operator = operator if holds else NEGATED[operator]
    if (
        width := bounded("diameter", "span", left=left, operator=operator, right=right, scope=scope)
    ) is not None:
        quantity, home, bound, strict = width
        if not in_cluster:
            raise _about_one_cluster(span)
        return Within(_ruler(quantity, home), bound, strict, home.wording(quantity))
    if _counts_rows(right, scope) and isinstance(scope.follow(left)[0], t.Number):
        left, operator, right = right, MIRRORED[operator], left
    first = as_linear(left, scope)
    second = (_counts_rows(left, scope) and _share_of_rows(first, right, scope)) or as_linear(right, scope)
    if not first.terms and not second.terms:
        for side in (left, right):
            if in_cluster and side.span.text.lower() in ("size", "diameter"):
                message = f"`{side.span.text}` is a constant here, not the cluster's"
                raise Error(message, span, "rename the `let` or parameter")
        return Fact(
            combine(lambda a, b: compare_numbers(a, operator, b), span, first.constant, second.constant)
        )
    if not in_cluster:
        raise _about_one_cluster(span)
    if not first.terms:
        first, operator, second = second, MIRRORED[operator], first
    comparison = Compare(first, operator, second)
    if any(measure.kind in ("mean", "share") for _, measure in comparison.terms) and not comparison.is_plain:
        raise Error("`mean` and `share` must stand alone on one side of a comparison with a constant", span)
    if operator == "!=":
        return Junction(False, (Compare(first, "<", second), Compare(first, ">", second)))
    return comparison


def _counts_rows(expression: t.Expression, scope: Scope) -> bool:
    written, home = scope.follow(expression)
    return _name_of(written, home) == ("count" if isinstance(written, t.Call) else "size")


def _share_of_rows(count: Linear, bound: t.Expression, scope: Scope) -> Linear | None:
    """`count` is `size` or `count(SET)`."""
    rows = count.terms[0][1].rows
    share = percentage_bound(
        bound, scope, lambda: scope.context.extent.count(rows or Family.one(np.arange(scope.table.n)))
    )
    return None if share is None else Linear((), share)


def _about_one_cluster(span: Span) -> Error:
    return Error("this is about one cluster, but does not say which", span, "put `each cluster:` before it")


def _cell_fact(cell: t.Expression, operator: str, value: t.Expression, scope: Scope) -> Bools | None:
    """`p.Kind = School` or `p.age > 30`, unless the other side is about a cluster or k."""
    cells, written = as_cells(cell, scope), scope.follow(value)[0]
    if cells is None:
        return None
    is_text = isinstance(written, t.Quoted) or (isinstance(written, t.Word) and not cells.column.is_numeric)
    if not is_text and as_cells(value, scope) is None:
        if _name_of(written, scope) in ("diameter", "span"):
            return None
        linear = as_linear(value, scope)
        if linear.terms or linear.uses_k:
            return None
    if operator in ("=", "!="):
        keys, other = conditions.matched_with(cells.keys, value, scope), as_cells(value, scope)
        codes, wanted = Cells(keys, cells.rows).codes, conditions.value_codes(keys, value, scope, as_constant)
        given = True if other is None else other.codes != UNKNOWN
        return ((codes == wanted) == (operator == "=")) & (codes != UNKNOWN) & given
    numbers, bounds = conditions.ordered(cells.column, value, scope, as_constant)
    return compare_numbers(np.where(cells.rows == UNKNOWN, np.nan, numbers[cells.rows]), operator, bounds)


def _name_of(written: t.Expression, home: Scope) -> str | None:
    if isinstance(written, t.Word) and home.find(written) is None:
        return written.text.lower()
    return written.name.text.lower() if isinstance(written, t.Call) else None


def bounded(
    *names: str, left: t.Expression, operator: str, right: t.Expression, scope: Scope, above: bool = True
) -> tuple[t.Expression, Scope, Amount, bool] | None:
    """If a side is one of the named quantities: it, its scope, its bound, and whether that is strict."""
    for one, sense, other in ((left, operator, right), (right, MIRRORED[operator], left)):
        written, home = scope.follow(one)
        if (name := _name_of(written, home)) in names:
            if sense not in (("<", "<=") if above else (">", ">=")):
                side = "an upper" if above else "a lower"
                raise Error(f"`{name}` takes only {side} bound", left.span.to(right.span))
            return written, home, as_amount(other, scope), len(sense) == 1
    return None


def _ruler(quantity: t.Expression, scope: Scope) -> Space:
    """The space that `diameter`, `diameter(COLUMN, ...)` or `span(COLUMN)` measures in."""
    if _name_of(quantity, scope) == "span":
        if not isinstance(quantity, t.Call):
            raise Error("`span` needs a column", quantity.span, "write `span(COLUMN)`")
        arguments_of(quantity, "span(COLUMN)", 1)
    items = scope.spread_out(quantity.arguments) if isinstance(quantity, t.Call) else []
    if not items:
        return scope.context.features(quantity.span)
    axes = [_axes(item) for item in items]
    key = tuple(name for name, _ in axes)
    if key not in scope.context.spaces:
        # Beside other columns, a position counts by the straight line through the Earth.
        metric = "geo" if len(key) == 1 and len(key[0]) == 2 else "euclidean"
        scope.context.spaces[key] = Space(np.column_stack([points for _, points in axes]), metric)  # type: ignore[arg-type]
    return scope.context.spaces[key]


def _axes(item: Deferred) -> tuple[tuple[str, ...], np.ndarray]:
    written, home = item.scope.follow(item.expression)
    geo = call_of(written, "geo")
    columns = arguments_of(geo, "geo(LAT, LON)", 2) if geo else (written,)
    names, numbers = (
        tuple(as_column(c, home).name for c in columns),
        [filled_numbers(c, home) for c in columns],
    )
    return names, on_sphere(numbers[0], numbers[1], home.table.place, written.span) if geo else numbers[0]
