"""Python values, from `params` or `--set`, as the expressions that top-level names stand for."""

import numbers
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from knowclust.compiler.tables.alignment import in_row_order
from knowclust.compiler.tables.conversion import as_column
from knowclust.compiler.tables.table import UNKNOWN, Table
from knowclust.grammar import tree as t
from knowclust.grammar.builder import number_value
from knowclust.grammar.errors import Error, did_you_mean
from knowclust.grammar.source import Source, Span

_NUMBER = re.compile(r"-?[0-9]*\.?[0-9]+([eE][+-]?[0-9]+)?%?")
_DATE = re.compile(r"\d{4}-\d\d-\d\d([ T][\d:.]+)?")


@dataclass(frozen=True, slots=True, eq=False)
class Listed(t.Expression):
    """A list, an array or a Series. Its place makes it a set of rows, a column, or the items of a `rest...` list."""

    name: str
    values: Any

    @property
    def texts(self) -> list[str]:
        return list(map(_text_of, self.values))

    @property
    def items(self) -> list[t.Expression]:
        return [_expression(self.name, value) for value in self.values]

    @property
    def is_mask(self) -> bool:
        return isinstance(next((v for v in self.values if isinstance(v, _CELLS)), None), bool | np.bool_)

    def column_name(self, table: Table) -> str | None:
        """If it has a cell for each row, its name among the table's `parameters`."""
        name = _heading(self.name, table)
        return name if name in table.parameters else None


_CELLS = str | numbers.Number | np.generic


def _heading(name: str, table: Table) -> str:
    return name if table.headers.find(name) == UNKNOWN else f"{name} (parameter)"


def with_columns(table: Table, overrides: Mapping[str, t.Expression]) -> Table:
    """With each list that is as long as the table among its `parameters`."""
    lists = (each for each in overrides.values() if isinstance(each, Listed) and len(each.values) == table.n)
    cells = {_heading(each.name, table): each.values for each in lists}
    columns = {name: as_column(name, in_row_order(table, cells[name], f"`{name}`")) for name in cells}
    return replace(table, parameters=columns) if columns else table


def parameters(values: Mapping[str, Any], lets: Mapping[str, t.Expression]) -> dict[str, t.Expression]:
    """`lets` are the program's own values, which these override."""
    if not isinstance(values, Mapping):
        raise Error(f"`params` must be a dict of names and values, not {type(values).__name__}")
    return {name: _unless_text(_expression(name, value), lets.get(name)) for name, value in values.items()}


def refuse_unused(names: Iterable[Any], statements: Sequence[t.Statement]) -> None:
    for name in names if isinstance(names, Mapping) else ():
        if not uses_name(statements, name):
            known = {word for statement in statements[:1000] for word in _free_words(statement, ())}
            message = f"the program never uses `{name}`, and has no top-level `let {name} = ...` to override"
            raise Error(message, help=did_you_mean(str(name), sorted(known)))


def uses_name(statements: Sequence[t.Statement], name: Any) -> bool:
    """Whether a top-level name of this spelling is defined, or would be read."""
    suspects = (statement for statement in statements if str(name) in statement.span.text)
    return any(name in _free_words(statement, ()) for statement in suspects)


def _free_words(node: Any, hidden: Collection[str | None]) -> Iterator[str]:
    """The bare words that no rule's parameter or loop's variable hides."""
    parts: Iterable[Any] = ()
    match node:
        case t.Word(text=text) if text not in hidden:
            yield text
        case t.Call(arguments=parts):
            pass
        case t.Definition(parameters=names, body=parts):
            hidden = {*hidden, *names}
        case t.For(loop=loop, body=body):
            yield from _free_words(loop.over, hidden)
            parts, hidden = body, {*hidden, loop.item, loop.index}
        case t.Comprehension(body=body, loops=loops):
            for loop in loops:
                yield from _free_words(loop.over, hidden)
                hidden = {*hidden, loop.item, loop.index}
            parts = [body]
        case t.Expression() | t.Statement():
            parts = (getattr(node, part.name) for part in fields(node))
        case tuple():
            parts = node
    for part in parts:
        yield from _free_words(part, hidden)


def _unless_text(given: t.Expression, default: t.Expression | None) -> t.Expression:
    """Shells take quotes away, and nobody means a subtraction by 2024-01-05, or by P-17 in place of "P-3"."""
    if _DATE.fullmatch(text := given.span.text):
        return t.Quoted(given.span, text)
    is_text = isinstance(given, t.Arithmetic) and isinstance(default, t.Quoted)
    return t.Word(given.span, text) if is_text else given


def _is_collection(value: Any) -> bool:
    return (
        isinstance(value, Iterable) and not isinstance(value, str | bytes) and getattr(value, "ndim", 1) != 0
    )


def _expression(name: str, value: Any) -> t.Expression:
    if isinstance(value, t.Expression):
        return value
    if not _is_collection(value):
        if _NUMBER.fullmatch(text := _text_of(value)):
            return t.Number(_span_of(name, text), text, number_value(text))
        return t.Word(_span_of(name, text), text)
    if hasattr(value, "to_pylist"):  # Arrow's own scalars print in their own way.
        value = value.to_pylist()
    is_typed = getattr(value, "dtype", object) is not object and len(getattr(value, "shape", ())) == 1
    if not (is_typed or isinstance(value, Set | Mapping)):
        value = list(value)
        is_typed = not any(isinstance(item, t.Expression) or _is_collection(item) for item in value)
    if is_typed:
        return Listed(_span_of(name, str(name)), name, value)
    items = tuple(_expression(name, item) for item in value)
    return t.SetOf(_span_of(name, "{" + ", ".join(item.span.text for item in items) + "}"), items)


def _text_of(value: Any) -> str:
    if isinstance(value, numbers.Real) and not isinstance(value, numbers.Integral):
        return str(float(value)).removesuffix(".0")  # 17.0 is still the id 17.
    return str(value)


def _span_of(name: str, text: str) -> Span:
    return Span(Source(f"<parameter {name}>", text), 0, len(text), 1)
