"""The syntax tree. Every node has the span of its text."""

from dataclasses import dataclass

from knowclust.grammar.source import Span

node = dataclass(frozen=True, slots=True, eq=False)


@node
class Expression:
    span: Span


@node
class Word(Expression):
    """A bare word: a name in scope, or whatever its place makes it."""

    text: str


@node
class Number(Expression):
    """`text` is kept because a number may be an id, such as 007."""

    text: str
    value: float


@node
class Quoted(Expression):
    text: str


@node
class Backticked(Expression):
    text: str


@node
class Cell(Expression):
    row: Expression
    column: Expression


@node
class Call(Expression):
    name: Word
    arguments: tuple[Expression, ...]


@node
class Loop:
    """`for item in over`, or `for index, item in over`."""

    span: Span
    index: str | None
    item: str
    over: Expression


@node
class Comprehension(Expression):
    name: Word
    body: Expression
    loops: tuple[Loop, ...]


@node
class SetOf(Expression):
    items: tuple[Expression, ...]


@node
class Minus(Expression):
    operand: Expression


@node
class Arithmetic(Expression):
    """Operands of one precedence, taken left to right, with an operator between each two."""

    operands: tuple[Expression, ...]
    operators: tuple[str, ...]


@node
class Comparison(Expression):
    """A chain of `<`, `<=`, `=`, `!=`, `>=` and `>`."""

    operands: tuple[Expression, ...]
    operators: tuple[str, ...]


@node
class In(Expression):
    item: Expression
    among: Expression
    negated: bool


@node
class Not(Expression):
    operand: Expression


@node
class Logic(Expression):
    """Operands joined by `and`, `or` or `except`. `a implies b` is parsed as `not a or b`."""

    operator: str
    operands: tuple[Expression, ...]


@node
class Statement:
    span: Span


@node
class Setting(Statement):
    """`name` is the grammar's name for it, such as `data`, `features_all` or `clusters`."""

    name: str
    values: tuple[Expression, ...]


@node
class Let(Statement):
    name: Word
    value: Expression


@node
class Definition(Statement):
    name: Word
    parameters: tuple[str, ...]
    has_rest: bool  # The last parameter takes all the remaining arguments.
    body: tuple[Statement, ...]


@node
class Soft(Statement):
    weight: Expression | None
    rule: Statement


@node
class For(Statement):
    loop: Loop
    body: tuple[Statement, ...]


@node
class OnClusters(Statement):
    """`each cluster: formula` where `number` is None, else `cluster number: formula`."""

    number: Expression | None
    formula: Expression


@node
class OnRows(Statement):
    formula: Expression


@node
class Holds(Statement):
    formula: Expression
