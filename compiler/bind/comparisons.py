"""One comparison as a leaf of a formula: a fact about the table, a linear comparison, or a bound on a quantity."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from knowclust.compiler.bind import conditions
from knowclust.compiler.bind.arithmetic import compare_numbers
from knowclust.compiler.bind.atoms import as_cells, as_rows, built_in_name, is_row_variable
from knowclust.compiler.bind.percentages import percentage_bound
from knowclust.compiler.bind.quantities import Quantity, quantity_of
from knowclust.compiler.bind.scope import Cells, Scope
from knowclust.compiler.bind.values import as_amount, as_linear, combine
from knowclust.compiler.bind.vocabulary import BUILT_IN_WORDS
from knowclust.compiler.bind.windows import as_window
from knowclust.compiler.bound import (
    MIRRORED,
    NEGATED,
    Amount,
    Bounded,
    Compare,
    Fact,
    Family,
    Formula,
    Junction,
    LinearExpression,
    leaves,
)
from knowclust.compiler.tables.dimensions import require
from knowclust.compiler.tables.table import UNKNOWN
from knowclust.grammar import tree as t
from knowclust.grammar.errors import Error
from knowclust.grammar.source import Span
from knowclust.support.arrays import Bools


class Sides(NamedTuple):
    left: t.Expression
    operator: str
    right: t.Expression
    span: Span

    @classmethod
    def of(cls, left: t.Expression, operator: str, right: t.Expression) -> "Sides":
        return cls(left, operator, right, left.span.to(right.span))

    @property
    def mirrored(self) -> "Sides":
        return Sides(self.right, MIRRORED[self.operator], self.left, self.span)

    def led_by(self, test: Callable[[t.Expression], object]) -> "Sides | None":
        """With a side that passes the test on the left, if either does."""
        return next((sides for sides in (self, self.mirrored) if test(sides.left)), None)

    def require_side(self, scope: Scope, is_upper: bool = True) -> None:
        if self.operator not in (("<", "<=") if is_upper else (">", ">=")):
            side = "an upper" if is_upper else "a lower"
            raise Error(f"`{built_in_name(self.left, scope)}` takes only {side} bound", self.span)

    def only_bound(
        self, scope: Scope, is_upper: bool = True, is_distance: bool = False
    ) -> tuple[Amount, bool]:
        """The bound on a quantity that takes only one kind, and whether it is strict."""
        self.require_side(scope, is_upper)
        is_in_days = is_distance and scope.context.features_in_days
        return as_amount(self.right, scope, is_in_days=is_in_days), self.operator in ("<", ">")


def as_comparison(sides: Sides, scope: Scope, in_cluster: bool, holds: bool) -> Formula:
    """Where `holds` is false, its negation."""
    left, _, right, span = sides
    if isinstance(left, t.Word) and left.text == right.span.text and left.text.lower() in BUILT_IN_WORDS:
        help = f"a `let` or parameter called `{left.text}` hides the built-in one: rename it"
        raise Error(f"this compares `{left.text}` with itself", span, help)
    stated, sides = sides, sides if holds else sides._replace(operator=NEGATED[sides.operator])
    if window := as_window(*sides, scope):
        _need_cluster(in_cluster, span)
        return window
    if (truth := _truth_in_table(stated, scope)) is not None:
        return Fact(Amount.of(truth == holds))
    for each in (sides, sides.mirrored):
        if quantity := quantity_of(each.left, scope):
            _need_cluster(in_cluster, span)
            return _bounded(quantity, each, scope)
    formula = _linear(sides, scope, in_cluster)
    if not holds and isinstance(leaf := leaves(formula)[0], Compare) and leaf.premises:
        return Junction(True, (*leaf.premises, formula))
    return formula


def _need_cluster(in_cluster: bool, span: Span) -> None:
    if not in_cluster:
        raise Error(
            "this is about one cluster, but does not say which", span, "put `each cluster:` before it"
        )


def _bounded(quantity: Quantity, sides: Sides, scope: Scope) -> Formula:
    if not quantity.is_two_sided:
        sides.require_side(scope)
    written, home = scope.follow(sides.left)
    (data, dimension, is_in_days, rounding), label = quantity.operand(written, home), home.wording(written)
    bound = as_amount(sides.right, scope, dimension, is_in_days)
    operators = {"=": ("<=", ">="), "!=": ("<", ">")}.get(sides.operator, (sides.operator,))
    parts = tuple(
        Bounded(quantity.measured_as, data, each, bound, label, quantity.is_two_sided, dimension, rounding)
        for each in operators
    )
    return parts[0] if len(parts) == 1 else Junction(sides.operator == "=", parts)


def _linear(sides: Sides, scope: Scope, in_cluster: bool) -> Formula:
    first, operator, second = _linear_sides(sides, scope)
    if second.terms and not first.terms:
        require(second.dimension, first.dimension, scope.follow(sides.left)[0].span)
    require(first.dimension, second.dimension, scope.follow(sides.right)[0].span)
    if not first.terms and not second.terms:
        for word in (sides.left.span.text, sides.right.span.text):
            if in_cluster and word.lower() in ("size", "diameter"):
                message = f"`{word}` is a constant here, not the cluster's"
                raise Error(message, sides.span, "rename the `let` or parameter")
        constants = first.constant, second.constant
        return Fact(
            combine(lambda a, b: compare_numbers(a, operator, b, first.dimension), sides.span, *constants)
        )
    _need_cluster(in_cluster, sides.span)
    leaf = Compare(first, operator, second) if first.terms else Compare(second, MIRRORED[operator], first)
    if any(aggregate.is_ratio for _, aggregate in leaf.terms) and not leaf.is_plain:
        raise Error(
            "`mean` and `share` must stand alone on one side of a comparison with a constant", sides.span
        )
    if operator == "!=":
        return Junction(False, (Compare(leaf.left, "<", leaf.right), Compare(leaf.left, ">", leaf.right)))
    return leaf


def _linear_sides(sides: Sides, scope: Scope) -> tuple[LinearExpression, str, LinearExpression]:
    """Against `size` or `count(SET)`, a bare number may be a percentage."""

    def counts_rows(side: t.Expression) -> bool:
        is_call = isinstance(scope.follow(side)[0], t.Call)
        return built_in_name(side, scope) == ("count" if is_call else "size")

    if (found := sides.led_by(counts_rows)) is None or not isinstance(scope.follow(found.right)[0], t.Number):
        return as_linear(sides.left, scope), sides.operator, as_linear(sides.right, scope)
    count, extent = as_linear(found.left, scope), scope.context.extent
    rows = count.terms[0][1].rows
    share = percentage_bound(
        found.right, scope, lambda: extent.count(rows or Family.one(np.arange(scope.table.n)))
    )
    bound = as_linear(found.right, scope) if share is None else LinearExpression((), share)
    return count, found.operator, bound


def _truth_in_table(sides: Sides, scope: Scope) -> Bools | None:
    """`p != q`, `p.Kind = School` or `p.age > 30`, unless the other side is about a cluster or k."""
    if is_row_variable(sides.left, scope) or is_row_variable(sides.right, scope):
        a, b = as_rows(sides.left, scope), as_rows(sides.right, scope)
        return compare_numbers(a, sides.operator, b) & (a != UNKNOWN) & (b != UNKNOWN)
    for cell, operator, value, _ in (sides, sides.mirrored):
        if (cells := as_cells(cell, scope)) is not None:
            return cell_truth(cells, operator, value, scope) if _is_value(value, cells, scope) else None
    return None


def _is_value(value: t.Expression, cells: Cells, scope: Scope) -> bool:
    written = scope.follow(value)[0]
    is_text = isinstance(written, t.Quoted) or (isinstance(written, t.Word) and not cells.column.is_numeric)
    if is_text or as_cells(value, scope) is not None:
        return True
    if isinstance(written, t.Number) or quantity_of(value, scope):
        return isinstance(written, t.Number)
    linear = as_linear(value, scope)
    return not (linear.terms or linear.uses_k)


def cell_truth(cells: Cells, operator: str, value: t.Expression, scope: Scope) -> Bools:
    test, varies = conditions.cell_test(cells.keys, operator, value, scope)
    return test(np.arange(scope.iterations if varies else 1), cells.rows) & (cells.rows != UNKNOWN)
