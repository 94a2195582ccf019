"""Expressions as formulas over pairs or over one cluster, with negation pushed to the leaves."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from knowclust.compiler.bind import calls, conditions, loops, rowsets
from knowclust.compiler.bind.atoms import (
    arguments_of,
    as_cells,
    as_rows,
    built_in_name,
    call_of,
)
from knowclust.compiler.bind.comparisons import Sides, as_comparison
from knowclust.compiler.bind.empty_links import PartialLink
from knowclust.compiler.bind.scope import Scope
from knowclust.compiler.bind.values import as_constant, as_set, listed_values
from knowclust.compiler.bound import (
    Amount,
    Fact,
    Formula,
    Junction,
    Link,
    Quantifier,
    each_iteration,
)
from knowclust.compiler.tables.table import UNKNOWN
from knowclust.grammar import tree as t
from knowclust.grammar.errors import Error
from knowclust.support.arrays import Bools


def as_formula(expression: t.Expression, scope: Scope, in_cluster: bool, holds: bool = True) -> Formula:
    """Where `holds` is false, the formula's negation."""
    written, home = scope.follow(expression)
    span = written.span
    if home is not scope:
        scope.context.count_step(span)
        # Bind it for the iterations here, with the names that it was written under.
        return as_formula(written, Scope(scope.context, {}, home, scope.iterations, scope), in_cluster, holds)
    match written:
        case t.Not(operand=operand):
            return as_formula(operand, scope, in_cluster, not holds)
        case t.Logic(operator="and" | "or" as operator, operands=operands):
            parts = tuple(as_formula(operand, scope, in_cluster, holds) for operand in operands)
            return Junction((operator == "and") == holds, parts)
        case t.Comprehension(name=name, body=body, loops=nested) if name.text.lower() in ("any", "all"):
            every = (name.text.lower() == "all") == holds
            iterations = loops.iterations_of_loops(nested, scope)
            return Junction(
                every,
                tuple(
                    _quantified(every, owners, as_formula(body, inner, in_cluster, holds))
                    for inner, owners in iterations
                ),
            )
        case t.Comparison(operands=operands, operators=operators):
            sides = zip(pairwise(operands), operators, strict=True)
            return Junction(
                holds,
                tuple(as_comparison(Sides.of(a, op, b), scope, in_cluster, holds) for (a, b), op in sides),
            )
        case t.In(item=item, among=among) if _is_quantity(item, scope):
            named, inside = t.Word(among.span, " value"), written.negated != holds
            scopes = (scope.inner({named.text: value}) for value in listed_values(among, scope))
            return Junction(
                not inside,
                tuple(as_comparison(Sides.of(item, "=", named), s, in_cluster, inside) for s in scopes),
            )
        case t.In():
            return Fact(Amount.of(_membership(written, scope) == holds))
        case t.Call() if in_cluster:
            help = "a rule already speaks of every cluster: write it on a line of its own"
            raise Error(f"`{written.name.text}` cannot be part of a cluster formula", span, help)
        case t.Call() if call_of(written, "ml", "cl"):
            return _link(written, scope, holds)
        case t.Call():
            with calls.called(written, scope) as (statements, inner):
                return _of_statements(statements, inner, holds, written)
    raise Error(
        f"`{span.text}` is not a rule", span, "a rule is a call such as `ML(a, b)`, or `each cluster: ...`"
    )


def _quantified(every: bool, owners: np.ndarray | None, body: Formula) -> Formula:
    return body if owners is None else Quantifier(every, owners, body)


def _of_statements(body: Sequence[t.Statement], scope: Scope, holds: bool, call: t.Call) -> Formula:
    """A rule that is only about pairs may stand inside a formula."""
    parts = []
    for statement in body:
        match statement:
            case t.Holds(formula=formula):
                parts.append(as_formula(formula, scope, False, holds))
            case t.For(loop=loop, body=looped):
                for inner, owners in loops.iterations_of_loops([loop], scope):
                    parts.append(
                        _quantified(
                            holds, owners, _of_statements(*calls.with_lets(looped, inner), holds, call)
                        )
                    )
            case _:
                help = "only ML, CL and rules made of them can; for clusters, write `each cluster: F or G`"
                raise Error(
                    f"`{call.name.text}` cannot stand under `or`, `not` or `implies`", call.span, help
                )
    return Junction(holds, tuple(parts))


def _link(call: t.Call, scope: Scope, holds: bool) -> Formula:
    name = call.name.text.upper()
    a, b = (
        each_iteration(as_rows(row, scope), scope.iterations)
        for row in arguments_of(call, f"{name}(a, b)", 2)
    )
    same = (name == "ML") == holds
    named = np.flatnonzero((a != UNKNOWN) & (b != UNKNOWN))
    if len(named) == scope.iterations:
        return Link(a, b, same)
    # An empty cell is the empty set, and a link holds for all of that.
    return PartialLink(holds, named, Link(a[named], b[named], same), call.span)


def _is_quantity(expression: t.Expression, scope: Scope) -> bool:
    is_computed = isinstance(scope.follow(expression)[0], t.Call | t.Arithmetic)
    return is_computed or built_in_name(expression, scope) in ("k", "size")


def _membership(test: t.In, scope: Scope) -> Bools:
    """A cell is looked for among listed values, or read as an id where the other side is a set of rows."""
    cells = as_cells(test.item, scope)
    if cells is not None and all(map(loops.is_single, listed_values(test.among, scope))):
        codes, inside = cells.codes, np.zeros(1, np.bool_)
        for value in listed_values(test.among, scope):
            named = t.Word(test.span, " value")
            inside = inside | (
                codes
                == conditions.value_codes(cells.keys, named, scope.inner({named.text: value}), as_constant)
            )
        return (inside != test.negated) & (codes != UNKNOWN)
    rows = each_iteration(as_rows(test.item, scope), scope.iterations)
    inside = rowsets.contains(
        as_set(test.among, scope), np.arange(scope.iterations), np.maximum(rows, 0), max(scope.table.n, 1)
    )
    return (inside != test.negated) & (rows != UNKNOWN)
