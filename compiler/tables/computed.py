"""Arithmetic on columns, row by row. A computation is plain data in postfix order, so a saved model can keep it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from knowclust.compiler.tables.columns import Column, NumberColumn
from knowclust.compiler.tables.dimensions import NUMBER, SECONDS_IN, Dimension, dimension_of, time_text
from knowclust.compiler.tables.table import Table
from knowclust.grammar.errors import Error
from knowclust.grammar.quoting import column_word
from knowclust.grammar.source import Span
from knowclust.support.arrays import Floats, Ints, no_ints


def nearly_whole(values: Any) -> Any:
    """So that floor(0.3 / 0.1) is 3."""
    whole = np.round(values)
    return np.where(np.abs(values - whole) <= 1e-12 * np.abs(whole), whole, values)


def _in_seconds(unit: int, values: Any) -> Any:
    return nearly_whole(unit * values)


class Operation(NamedTuple):
    function: Callable[..., Any]
    arity: int


FUNCTIONS = {
    "abs": Operation(np.abs, 1),
    "floor": Operation(lambda values: np.floor(nearly_whole(values)), 1),
    "ceil": Operation(lambda values: np.ceil(nearly_whole(values)), 1),
    "min": Operation(np.minimum, 2),
    "max": Operation(np.maximum, 2),
    "log": Operation(np.log, 1),
    "exp": Operation(np.exp, 1),
    "sqrt": Operation(np.sqrt, 1),
    **{name: Operation(partial(_in_seconds, unit), 1) for name, unit in SECONDS_IN.items()},
}
_SIGNS = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "^": np.power}
OPERATIONS = FUNCTIONS | {sign: Operation(function, 2) for sign, function in _SIGNS.items()}

# The operations that are not defined everywhere, and how to stay where they are.
DOMAINS = {
    "log": "`log` needs a positive number: write `log(1 + {0})` or `log(max({0}, 1))`",
    "sqrt": "`sqrt` cannot take a negative number: write `sqrt(abs({0}))` or `sqrt(max({0}, 0))`",
    "^": "a power must be real and not too large: limit its base or exponent, as in `max({0}, 1)`",
    "exp": "`exp` takes up to about 700: write `exp(min({0}, 700))`",
    "/": "keep the divisor from 0, as in `max({0}, 1)`",
}


class Source(NamedTuple):
    column: str
    dimension: Dimension


# A column, a name in OPERATIONS, or a constant; in a condition, that may have a value for each loop iteration.
Step = Source | str | float | Floats


@dataclass(frozen=True)
class Computation:
    steps: tuple[Step, ...]
    dimension: Dimension = NUMBER

    @classmethod
    def of(cls, column: Column) -> "Computation":
        return cls((Source(column.name, column.dimension),), column.dimension)

    @classmethod
    def applying(cls, operation: str, operands: Sequence["Computation"], span: Span | None) -> "Computation":
        dimension = dimension_of(operation, [operand.dimension for operand in operands], span)
        return cls((*(step for operand in operands for step in operand.steps), operation), dimension)

    @property
    def sources(self) -> list[Source]:
        return list(dict.fromkeys(step for step in self.steps if isinstance(step, Source)))

    @property
    def operations(self) -> set[str]:
        return {step for step in self.steps if isinstance(step, str)}

    @property
    def varies(self) -> bool:
        """Whether it depends on the iteration."""
        return any(isinstance(step, np.ndarray) for step in self.steps)

    def with_arrays(self, change: Callable[[Floats], Step]) -> "Computation":
        steps = (change(step) if isinstance(step, np.ndarray) else step for step in self.steps)
        return replace(self, steps=tuple(steps))

    def cells(self, table: Table, span: Span | None) -> dict[Source, Floats]:
        return {s: table.measures(table.column(s.column, span), span, s.dimension) for s in self.sources}

    @np.errstate(all="ignore")
    def evaluate(self, cells: dict[Source, Floats]) -> tuple[Floats, Ints]:
        """The results, which are NaN where a cell is empty; and the other places where they are not finite."""
        stack: list[Any] = []
        for step in self.steps:
            if isinstance(step, str):
                function, arity = OPERATIONS[step]
                stack[-arity:] = [function(*stack[-arity:])]
            else:
                stack.append(cells[step] if isinstance(step, Source) else step)
        (values,) = stack
        if not self.operations:
            return values, no_ints()
        is_empty = np.logical_or.reduce([np.isnan(column) for column in cells.values()])
        values = np.where(is_empty, np.nan, values) if is_empty.any() else values  # NaN ^ 0 is 1.
        return values, np.flatnonzero(~(np.isfinite(values) | is_empty))

    def not_finite(self, label: str, table: Table, row: int, span: Span | None) -> Error:
        names = [source.column for source in self.sources]
        cells = (f"`{name}` is {table.column(name).texts(np.array([row]))[0]}" for name in names[:3])
        help = next((words for name, words in DOMAINS.items() if name in self.operations), None)
        return Error(
            f"`{label}` is not a finite number in {table.place(row)}, where {' and '.join(cells)}",
            span,
            help and help.format(column_word(names[-1])),
        )

    def column(self, label: str, table: Table, span: Span | None) -> "ComputedColumn":
        values, undefined = self.evaluate(self.cells(table, span))
        if len(undefined):
            values[undefined] = np.nan
        return ComputedColumn(label, values, computation=self, undefined=undefined)


@dataclass(frozen=True, eq=False)
class ComputedColumn(NumberColumn):
    """Its name is the expression. Where that has no finite result the cell is empty, and the row is in `undefined`."""

    computation: Computation = field(kw_only=True)
    undefined: Ints = field(kw_only=True)

    @property
    def dimension(self) -> Dimension:
        return self.computation.dimension

    def measures(self, dimension: Dimension) -> Floats:
        return self.values

    def texts(self, rows: Ints | None = None) -> list[str]:
        if self.dimension is NUMBER:
            return super().texts(rows)
        values = (self.values if rows is None else self.values[rows]).tolist()
        return [time_text(value, self.dimension) if value == value else "" for value in values]

    def require_finite(self, table: Table, span: Span | None, rows: Ints | None = None) -> None:
        """In these rows; by default, in all."""
        if len(wrong := self.undefined if rows is None else np.intersect1d(self.undefined, rows)):
            raise self.computation.not_finite(self.name, table, int(wrong[0]), span)
