"""Expressions as formulas over pairs or over one cluster, with negation pushed to the leaves."""

from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np

from knowclust.compiler.bind import calls, loops, rowsets
from knowclust.compiler.bind.atoms import arguments_of, as_cells, as_rows, built_in_name, call_of
from knowclust.compiler.bind.comparisons import Sides, as_comparison, cell_truth
from knowclust.compiler.bind.empty_links import PartialLink
from knowclust.compiler.bind.scope import Scope
from knowclust.compiler.bind.values import as_set, each_listed, listed_values
from knowclust.compiler.bound import Amount, Fact, Formula, Junction, Link, Quantifier, each_iteration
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
            bind_body = partial(as_formula, body, in_cluster=in_cluster, holds=holds)
            return Junction(every, _quantified(every, nested, scope, bind_body))
        case t.Comparison(operands=operands, operators=operators):
            chain = map(Sides.of, operands, operators, operands[1:])
            return Junction(holds, tuple(as_comparison(sides, scope, in_cluster, holds) for sides in chain))
        case t.In(item=item, among=among) if _is_quantity(item, scope):
            inside = written.negated != holds
            tests = ((Sides.of(item, "=", name), inner) for name, inner in each_listed(among, scope))
            return Junction(not inside, tuple(as_comparison(*test, in_cluster, inside) for test in tests))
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


def _quantified(
    every: bool, nested: Sequence[t.Loop], scope: Scope, bind_body: Callable[[Scope], Formula]
) -> tuple[Formula, ...]:
    """The body over nested loops: one formula or, where a loop is over a list, one for each item."""
    bodies = (
        (bind_body(inner), inner.iterations_of(scope)) for inner in loops.innermost_scopes(nested, scope)
    )
    return tuple(body if owners is None else Quantifier(every, owners, body) for body, owners in bodies)


def _of_statements(body: Sequence[t.Statement], scope: Scope, holds: bool, call: t.Call) -> Formula:
    """A rule that is only about pairs may stand inside a formula."""

    def of_block(block: Sequence[t.Statement], inner: Scope) -> Formula:
        return _of_statements(*calls.with_lets(block, inner), holds, call)

    parts: list[Formula] = []
    for statement in body:
        match statement:
            case t.Holds(formula=formula):
                parts.append(as_formula(formula, scope, False, holds))
            case t.For(loop=loop, body=looped):
                parts += _quantified(holds, [loop], scope, partial(of_block, looped))
            case _:
                message = f"`{call.name.text}` cannot stand under `or`, `not` or `implies`"
                help = "only ML, CL and rules made of them can; for clusters, write `each cluster: F or G`"
                raise Error(message, call.span, help)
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
        matches = (cell_truth(cells, "=", *value) for value in each_listed(test.among, scope))
        return (reduce(np.logical_or, matches, np.zeros(1, np.bool_)) != test.negated) & (
            cells.codes != UNKNOWN
        )
    rows = each_iteration(as_rows(test.item, scope), scope.iterations)
    inside = rowsets.contains(
        as_set(test.among, scope), np.arange(scope.iterations), np.maximum(rows, 0), max(scope.table.n, 1)
    )
    return (inside != test.negated) & (rows != UNKNOWN)
