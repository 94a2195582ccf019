"""The syntax tree. Every node has the span of its text."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any

from knowclust.grammar.source import Span


@dataclass(frozen=True, slots=True, eq=False)
class Expression:
    span: Span


@dataclass(frozen=True, slots=True, eq=False)
class Word(Expression):
    """A bare word: a name in scope, or whatever its place makes it."""

    text: str


@dataclass(frozen=True, slots=True, eq=False)
class Number(Expression):
    """`text` is kept because a number may be an id, such as 007."""

    text: str
    value: float


@dataclass(frozen=True, slots=True, eq=False)
class Quoted(Expression):
    text: str


@dataclass(frozen=True, slots=True, eq=False)
class Backticked(Expression):
    text: str


@dataclass(frozen=True, slots=True, eq=False)
class Cell(Expression):
    row: Expression
    column: Expression


@dataclass(frozen=True, slots=True, eq=False)
class Call(Expression):
    name: Word
    arguments: tuple[Expression, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Loop:
    """`for item in over`, or `for index, item in over`."""

    span: Span
    index: str | None
    item: str
    over: Expression


@dataclass(frozen=True, slots=True, eq=False)
class Comprehension(Expression):
    name: Word
    body: Expression
    loops: tuple[Loop, ...]


@dataclass(frozen=True, slots=True, eq=False)
class SetOf(Expression):
    items: tuple[Expression, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Minus(Expression):
    operand: Expression


@dataclass(frozen=True, slots=True, eq=False)
class Arithmetic(Expression):
    """Operands of one precedence, taken left to right, with an operator between each two. `^` has only two."""

    operands: tuple[Expression, ...]
    operators: tuple[str, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Comparison(Expression):
    """A chain of `<`, `<=`, `=`, `!=`, `>=` and `>`."""

    operands: tuple[Expression, ...]
    operators: tuple[str, ...]


@dataclass(frozen=True, slots=True, eq=False)
class In(Expression):
    item: Expression
    among: Expression
    negated: bool


@dataclass(frozen=True, slots=True, eq=False)
class Not(Expression):
    operand: Expression


@dataclass(frozen=True, slots=True, eq=False)
class Logic(Expression):
    """Operands joined by `and`, `or` or `except`. `a implies b` is parsed as `not a or b`."""

    operator: str
    operands: tuple[Expression, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Option(Expression):
    """A named part of a setting, such as `id COLUMN`."""

    name: str
    value: Expression


@dataclass(frozen=True, slots=True, eq=False)
class Then(Expression):
    """A later objective. `direction` is "minimize" or "maximize", or None for that of the one before."""

    direction: str | None
    objective: Expression


@dataclass(frozen=True, slots=True, eq=False)
class Statement:
    """A top-level one has its shape (shapes.py), and its words as they are written."""

    span: Span
    shape: Any = field(default=None, kw_only=True, repr=False)
    words: tuple[str, ...] = field(default=(), kw_only=True, repr=False)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            """Where its shape was known, the parser left its parts to be made on first use."""
            if name not in self.__match_args__[1:]:
                raise AttributeError(name)
            whole = self.shape.spelt_out(self)
            for part in self.__match_args__[1:]:
                object.__setattr__(self, part, getattr(whole, part))
            return getattr(whole, name)


@dataclass(frozen=True, slots=True, eq=False)
class Setting(Statement):
    """`name` is the grammar's name for it, such as `data`, `features_all` or `clusters`."""

    name: str
    values: tuple[Expression, ...]

    def option(self, name: str) -> Expression | None:
        return next(
            (part.value for part in self.values if isinstance(part, Option) and part.name == name), None
        )


@dataclass(frozen=True, slots=True, eq=False)
class Let(Statement):
    name: Word
    value: Expression


@dataclass(frozen=True, slots=True, eq=False)
class Definition(Statement):
    name: Word
    parameters: tuple[str, ...]
    has_rest: bool  # The last parameter takes all the remaining arguments.
    body: tuple[Statement, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Soft(Statement):
    weight: Expression | None
    rule: Statement


@dataclass(frozen=True, slots=True, eq=False)
class For(Statement):
    loop: Loop
    body: tuple[Statement, ...]


@dataclass(frozen=True, slots=True, eq=False)
class OnClusters(Statement):
    """`each cluster: formula` where `number` is None, else `cluster number: formula`."""

    number: Expression | None
    formula: Expression


@dataclass(frozen=True, slots=True, eq=False)
class OnRows(Statement):
    formula: Expression


@dataclass(frozen=True, slots=True, eq=False)
class Holds(Statement):
    formula: Expression


Literal = Word | Number | Quoted


def literals_in(node: object) -> Iterator[Literal]:
    """The bare words, numbers and quoted texts anywhere in an expression, in order."""
    if isinstance(node, Literal):
        yield node
    elif isinstance(node, Expression | Loop | tuple):
        for part in node if isinstance(node, tuple) else (getattr(node, f.name) for f in fields(node)):
            yield from literals_in(part)
