"""The syntax tree. Every node has the span of its text."""

from collections.abc import Iterator
from dataclasses import dataclass, fields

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
    """Operands of one precedence, taken left to right, with an operator between each two."""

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
class Statement:
    span: Span


@dataclass(frozen=True, slots=True, eq=False)
class Setting(Statement):
    """`name` is the grammar's name for it, such as `data`, `features_all` or `clusters`."""

    name: str
    values: tuple[Expression, ...]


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


def words_in(node: object) -> Iterator[Word]:
    """The bare words anywhere in an expression, in order."""
    if isinstance(node, Word):
        yield node
    elif isinstance(node, Expression | Loop | tuple):
        for part in node if isinstance(node, tuple) else (getattr(node, f.name) for f in fields(node)):
            yield from words_in(part)
