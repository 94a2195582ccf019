"""What names stand for, in which loop iterations, and what the whole binding shares."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any, TypeVar

import numpy as np

from knowclust.compiler.bind.parameters import Listed
from knowclust.compiler.bound import Family
from knowclust.compiler.bound.objective import Previous, Scores
from knowclust.compiler.bound.source import ClusterSource
from knowclust.compiler.model.adjacency import Adjacency
from knowclust.compiler.model.metric import Metric
from knowclust.compiler.model.sites import Sites
from knowclust.compiler.tables.columns import Column
from knowclust.compiler.tables.computed import Computation, ComputedColumn
from knowclust.compiler.tables.dimensions import Dimension
from knowclust.compiler.tables.empty import EmptyCells
from knowclust.compiler.tables.keys import Keys, Matching
from knowclust.compiler.tables.table import UNKNOWN, Table
from knowclust.grammar import tree as t
from knowclust.grammar.builder import number_value, unquoted
from knowclust.grammar.errors import Diagnostic, Error
from knowclust.grammar.source import Span
from knowclust.support.arrays import Bools, Floats, Ints

MAX_EXPANSION = 30_000_000  # Loop iterations, or rows listed for them, in one statement.
MAX_STEPS = 20_000  # Rule calls and list items that one statement unfolds into.
MAX_PROGRAM_STEPS = 50_000  # The same in all statements together, beyond one for each character.
MAX_LIST = 200_000  # Items in one list.

_BINDING = {"+": 0, "-": 0, "*": 1, "/": 1, "^": 2}  # How tightly each operator binds.

T = TypeVar("T")
KeyCache = dict[tuple[Column, Matching], Keys]


def check_expansion(size: int, span: Span) -> None:
    if size > MAX_EXPANSION:
        raise Error(
            f"this expands to {size:,} items, and the limit is {MAX_EXPANSION:,}",
            span,
            "rules over whole sets, such as Apart, FeaturesApart and Diameter, do not list their pairs",
        )


class Extent:
    """Answers what binding asks about all the rows. A table that holds only some of them brings a subclass."""

    @property
    def is_whole(self) -> bool:
        """If not, every part must be bound alike, so what only its own rows show cannot split a batch."""
        return type(self) is Extent

    def count(self, family: Family) -> Floats | Ints:
        return family.sizes

    def sum(self, cells: Floats) -> float:
        return float(cells.sum())

    def sums(self, family: Family, cells: Floats) -> Floats:
        """Over each iteration's set."""
        sets = family.sets
        return np.bincount(sets.owners, cells[sets.members], len(sets))[family.of_iteration].astype(
            np.float64
        )

    def require_whole(self, span: Span) -> None:
        """For what cannot be added up from parts of the table."""
        if not self.is_whole:
            message = f"`{span.text}` cannot be distributed: it cannot be put together from partitions"
            raise Error(message, span, "run it in one process, without Dask")

    def looped(self, rows: Ints, statement: Span | None) -> Ints | slice:
        """Which of the rows that a loop runs over get an iteration."""
        return slice(None)

    def need(self, rows: Ints, statement: Span | None) -> None:
        """These rows decide how the statement is read, so every part of the table must have them."""


@dataclass(eq=False)
class Context:
    table: Table
    features: Callable[[Span], Metric]  # The features in the table's own units.
    # Binds a value that is known before k is. A column may hold one, and it a column: `x / total(2 * y)`.
    constant: Callable[[t.Expression, Scope], tuple[Floats, Dimension]]
    file: Callable[[t.Setting], Any]  # What a setting names: a path, or the table that stands in for it.
    rules: dict[str, tuple[t.Definition, Scope]] = field(default_factory=dict)
    # A dry run of binding learns which rows the rules name. It collects their ids here, and they stand for no row.
    mentioned: dict[str, None] | None = None
    named_rows: list[Ints] = field(default_factory=list)
    named_columns: set[str] = field(default_factory=set)
    warnings: list[Diagnostic] = field(default_factory=list)
    calling: list[t.Definition] = field(default_factory=list)
    numbers: dict[Span, float] = field(default_factory=dict)  # What was read as a number, and where.
    steps: int = 0
    metrics: dict[Any, Metric] = field(default_factory=dict)  # Over columns that rules name, by those names.
    extent: Extent = field(default_factory=Extent)
    statement: Span | None = None  # The top-level one that is being bound.
    inner_statement: Span | None = None  # The one inside its loops, before any rule is called.
    placeholders: dict[t.Expression, Placeholder] = field(default_factory=dict)
    empty_cells: EmptyCells = field(default_factory=dict)
    data_line: t.Setting | None = None
    key_cache: KeyCache = field(default_factory=dict)
    source: ClusterSource | None = None
    with_sites: Callable[[ClusterSource | None], ClusterSource | None] = lambda source: source
    optional: Bools | None = None  # The rows that may be left out.
    id_is_feature: bool = False  # As the estimator has it, where every column of X is one.
    row_fractions: dict[Span, float] = field(default_factory=dict)  # Such as the 0.15 of `MinSize(0.15)`.
    computed: dict[Computation, ComputedColumn] = field(default_factory=dict)
    # Whether some are dates or times, so that a distance may be a length of time.
    features_in_days: bool = False
    previous: Previous | None = None
    scores: Scores | None = None
    adjacency: Callable[[Span], Adjacency] = field(init=False)  # Found when it is first needed, by this span.

    def sites(self, span: Span) -> Sites:
        """For a quantity that is measured from the clusters' centres."""
        if self.source is None or self.source.sites is None:
            help = 'write `clusters 5 at rows`, or `clusters at "FILE" id COLUMN`'
            raise Error(f"`{span.text}` needs centres that are at given places", span, help)
        return self.source.sites

    def keys(self, column: Column, matching: Matching = "default") -> Keys:
        return self.key_cache.setdefault((column, matching), Keys(column, matching))

    @cached_property
    def undeclared_id(self) -> str | None:
        """The header `id`, as the table spells it, if it has one and nothing says what names the rows."""
        table, line = self.table.given, self.data_line
        is_settled = table.id_column is not None or (line and (line.name == "points" or line.option("id")))
        return None if is_settled or not table.has_column("id") else table.names[table.headers.find("id")]

    def data_line_with_id(self, word: str) -> str:
        line = self.data_line.span.text if self.data_line else 'data "FILE"'
        return f"`{line} id {word}`"

    @cached_property
    def misleading_ids(self) -> set[str]:
        """Those cells of an undeclared `id` column that are not their row's position."""
        if self.undeclared_id is None:
            return set()
        table = self.table.given
        cells = zip(table.column("id").texts(), table.row_names(), strict=True)
        return {cell for cell, position in cells if cell != position}

    def refuse_ids_as_positions(self, names: Iterable[str]) -> None:
        if (column := self.undeclared_id) is None:
            return
        for name in filter(self.misleading_ids.__contains__, map(str.strip, names)):
            by_column, by_position = map(self.data_line_with_id, (column, "none"))
            raise Error(
                f"`{name}` may be a cell of the column `{column}`, or a position counted from 0",
                self.statement or (self.data_line.span if self.data_line else None),
                f"write {by_column} if rules name rows by that column, or {by_position} if by position",
            )

    def find_rows(self, names: Sequence[str], span: Span, source: Callable[[int], str] | None = None) -> Ints:
        """`source` tells where the name at a position came from, for a message."""
        if self.mentioned is not None:
            self.mentioned.update(dict.fromkeys(name.strip() for name in names))
            return np.full(len(names), UNKNOWN)
        self.refuse_ids_as_positions(names)
        rows = self.table.find_rows(names)
        if (rows == UNKNOWN).any():
            at = int((rows == UNKNOWN).argmax())
            raise self.table.unknown_row(names[at], span, source(at) if source else "")
        self.named_rows.append(rows)
        return rows

    def count_step(self, span: Span) -> None:
        self.steps += 1
        if self.steps > MAX_STEPS:
            raise Error(f"rule calls and lists expand to more than {MAX_STEPS:,} statements", span)

    def warn(self, message: str, span: Span, help: str | None = None) -> None:
        if self.mentioned is None:  # In a dry run every set is empty.
            self.warnings.append(Diagnostic(message, span, help))

    def warn_of_twins(self, keys: Keys, span: Span) -> None:
        for text in keys.near_twins[:3]:
            self.warn(f"`{text}` and `{text[:-1]}` are different values of `{keys.column.name}`", span)


@dataclass(eq=False)
class Deferred:
    """An argument or a `let`. It is bound when used, because only its use tells what a bare word is."""

    expression: t.Expression
    scope: Scope
    is_top_level: bool = False
    is_overridden: bool = False  # By `--set` or `params`.
    results: dict[Any, Any] = field(default_factory=dict)
    is_open: bool = False
    uses: int | None = None  # Of other names, once they are all written out. None until it is counted.

    def count_uses(self) -> int:
        """Names that each use the one before twice would take for ever to write out, so they are refused."""
        if self.uses is None:
            self.uses = 0  # A cycle is reported where it is bound.
            found = [self.scope.find(word) for word in t.literals_in(self.expression)]
            self.uses = sum(1 + f[0].count_uses() for f in found if f and isinstance(f[0], Deferred))
        if self.uses > MAX_STEPS:
            raise Error(f"this expands to more than {MAX_STEPS:,} uses of other names", self.expression.span)
        return self.uses

    def bound_by(self, bind: Callable[..., T], *arguments: Any) -> T:
        key = (bind, *arguments)
        if key not in self.results:
            if self.is_open:
                help = "if a column has the same name, put the column in `backticks`"
                raise Error("this is defined in terms of itself", self.expression.span, help)
            self.is_open = True
            try:
                self.results[key] = bind(self.expression, self.scope, *arguments)
            finally:
                self.is_open = False
        return self.results[key]


@dataclass(eq=False)
class Rest:
    """The arguments that `name...` took."""

    items: tuple[Deferred, ...]
    union: Any = None  # Their rows, once they have been used as a set.


@dataclass(frozen=True, eq=False)
class Rows:
    """A row for each iteration, or UNKNOWN where an empty cell named none."""

    rows: Ints


@dataclass(frozen=True, eq=False)
class Cells:
    """A cell for each iteration: a loop's value, or `p.COLUMN`. A row of UNKNOWN has an empty cell."""

    keys: Keys
    rows: Ints
    table: Table | None = None  # That holds them, if it is not the data.

    @property
    def column(self) -> Column:
        return self.keys.column

    @property
    def codes(self) -> Ints:
        return np.where(self.rows == UNKNOWN, UNKNOWN, self.keys.codes[self.rows])


@dataclass(frozen=True, eq=False)
class Placeholder:
    """A literal that differs between the statements of a batch, which are the iterations of `scope`."""

    node: t.Literal
    words: Sequence[str]  # As they are written.
    scope: Scope

    @property
    def texts(self) -> Sequence[str]:
        return list(map(unquoted, self.words)) if isinstance(self.node, t.Quoted) else self.words

    @property
    def values(self) -> Floats:
        return np.array(list(map(number_value, self.words)))


Binding = Deferred | Rest | Rows | Cells


@dataclass(eq=False)
class Scope:
    """Names are looked up through `enclosing`. Iterations nest through `outer`, which also runs through rule calls."""

    context: Context
    names: dict[str, Binding] = field(default_factory=dict)
    enclosing: Scope | None = None
    iterations: int = 1
    outer: Scope | None = None
    # For each iteration, the iteration of `outer`; None where they are the same.
    outer_iteration: Ints | None = None
    # Where the iterations are a batch of statements: those that must be bound alone.
    unbatched: Bools | None = None

    @property
    def table(self) -> Table:
        return self.context.table

    @property
    def in_loop(self) -> bool:
        return any(
            scope.outer_iteration is not None and scope.unbatched is None for scope in self._outwards()
        )

    def unbatch(self, which: Any) -> bool:
        """Whether this is inside a batch. If so, the statements of these iterations will be bound alone."""
        for scope in self._outwards():
            if scope.unbatched is not None:
                statements = self.broadcast(np.arange(scope.iterations), scope)
                scope.unbatched[statements[np.broadcast_to(which, len(statements))]] = True
                return True
        return False

    def inner(self, names: dict[str, Binding], outer_iteration: Ints | None = None) -> Scope:
        iterations = self.iterations if outer_iteration is None else len(outer_iteration)
        return Scope(self.context, names, self, iterations, self, outer_iteration)

    def find(self, expression: t.Expression) -> tuple[Binding, Scope] | None:
        """What a bare word stands for, and the scope in whose iterations that is given."""
        scope: Scope | None = self
        while scope is not None and isinstance(expression, t.Word):
            if (binding := scope.names.get(expression.text)) is not None:
                if not isinstance(binding, Deferred):
                    return binding, scope
                binding.count_uses()
                return binding, binding.scope
            scope = scope.enclosing
        return None

    def known_names(self) -> list[str]:
        return [*self.names, *(self.enclosing.known_names() if self.enclosing else ())]

    def _outwards(self) -> Iterator[Scope]:
        scope: Scope | None = self
        while scope is not None:
            yield scope
            scope = scope.outer

    def iterations_of(self, home: Scope) -> Ints | None:
        """For each iteration here, that of a scope in this loop or an outer one; None where no loop lies between."""
        iterations = None
        loop = next((scope for scope in home._outwards() if scope.outer_iteration is not None), None)
        for scope in self._outwards():
            if scope is loop:
                break
            if scope.outer_iteration is not None:
                iterations = scope.outer_iteration[slice(None) if iterations is None else iterations]
        return iterations

    def broadcast(self, value: Any, home: Scope) -> Any:
        """A value given for the iterations of `home`, for the iterations here."""
        iterations = self.iterations_of(home)
        if iterations is None or (isinstance(value, np.ndarray) and len(value) == 1 and len(iterations)):
            return value
        return value.take(iterations)

    def _chain(self, expression: t.Expression) -> Iterator[Deferred]:
        """The parameters and `let` names that lead from an expression to what it stands for."""
        scope, seen = self, set()
        while (found := scope.find(expression)) and isinstance(deferred := found[0], Deferred):
            if deferred in seen:
                raise Error("this is defined in terms of itself", deferred.expression.span)
            seen.add(deferred)
            yield deferred
            expression, scope = deferred.expression, deferred.scope

    def follow(self, expression: t.Expression) -> tuple[t.Expression, Scope]:
        """Through parameters and `let` names, to the expression as the user wrote it and its scope."""
        scope = self
        for deferred in self._chain(expression):
            expression, scope = deferred.expression, deferred.scope
        return expression, scope

    def top_level_names(self, expression: t.Expression) -> Iterator[t.Word]:
        """The words by which this expression reaches top-level `let` names."""
        for deferred in self._chain(expression):
            if deferred.is_top_level and isinstance(expression, t.Word):
                yield expression
            expression = deferred.expression

    def place_in_program(self, expression: t.Expression) -> Span:
        """Where it is written, or the `let` name is used whose value came from outside the program."""
        for deferred in self._chain(expression):
            if deferred.is_overridden:
                break
            expression = deferred.expression
        return expression.span

    def flattened(self, arguments: Sequence[t.Expression]) -> list[Deferred]:
        """Arguments, with each `rest` list replaced by its items."""
        items: list[Deferred] = []
        for argument in arguments:
            expression, scope = self.follow(argument)
            found = scope.find(expression)
            items += found[0].items if found and isinstance(found[0], Rest) else [Deferred(argument, self)]
            if len(items) > MAX_LIST:
                raise Error(f"this list has more than {MAX_LIST:,} items", argument.span)
        return items

    def list_items(self, arguments: Sequence[t.Expression], keeps_columns: bool = False) -> list[Deferred]:
        """As `flattened`, and each list from `params` too, unless it is a mask or is kept as a column."""
        items: list[Deferred] = []
        for item in self.flattened(arguments):
            written, home = item.scope.follow(item.expression)
            if not isinstance(written, Listed) or (
                written.column_name(self.table) and (keeps_columns or written.is_mask)
            ):
                items.append(item)
            elif len(items) + len(written.values) > MAX_LIST:
                raise Error(f"this list has more than {MAX_LIST:,} items", item.expression.span)
            else:  # Text from Python is never one of the program's names.
                nameless = Scope(self.context, outer=home)
                items += [Deferred(value, nameless) for value in written.items]
        return items

    def subjects(self, iteration: int) -> tuple[list[str], list[int]]:
        """What the variables of the loops round an iteration stand for, outermost first, and the rows among them."""
        words, rows = [], []
        for scope in self._outwards():
            for binding in scope.names.values():
                if isinstance(binding, Rows):
                    rows.append(int(binding.rows[iteration]))
                    words.append(self.table.row_name(rows[-1]))
                elif isinstance(binding, Cells):
                    words.append(
                        f"{binding.column.name} = {binding.column.texts(binding.rows[[iteration]])[0]}"
                    )
            if scope.outer_iteration is not None:
                iteration = int(scope.outer_iteration[iteration])
        return words[::-1], rows[::-1]

    def wording(self, expression: t.Expression, iteration: int | None = None) -> str:
        """An argument as the user wrote it, for labels and messages; given an iteration, with that iteration's values."""

        def there(home: Scope) -> int | None:
            iterations = self.iterations_of(home)
            return iteration if iteration is None or iterations is None else int(iterations[iteration])

        binding, home = self.find(expression) or (None, self)
        at = there(home)
        match binding, expression:
            case Rest(items=items), _:
                return ", ".join(item.scope.wording(item.expression, there(item.scope)) for item in items)
            case Deferred(is_top_level=False, expression=written), _:
                return home.wording(written, at)
            case Cells(keys=keys, rows=rows), _ if at is not None:
                return keys.column.texts(rows[[at]])[0]
            case Rows(rows=rows), _ if at is not None:
                return self.table.row_name(int(rows[at]))
            case _, t.Comparison(operands=(left, right), operators=(operator,)):
                return f"{self.wording(left, iteration)} {operator} {self.wording(right, iteration)}"
            case _, t.Call(name=name, arguments=arguments):
                inside = ", ".join(self.wording(argument, iteration) for argument in arguments)
                return f"{name.text}({inside})" if inside else name.text
            case _, t.Arithmetic(operands=operands, operators=operators):
                parts = [self._operand_wording(operand, operators[0], iteration) for operand in operands]
                return " ".join(chain(parts[:1], *zip(operators, parts[1:], strict=True)))
            case _, t.Minus(operand=operand):
                return "-" + self._operand_wording(operand, "*", iteration)
        span = expression.span
        text, literals = span.text, list(t.literals_in(expression))
        for placeholder in filter(None, map(self.context.placeholders.get, reversed(literals))):
            start, end = placeholder.node.span.start - span.start, placeholder.node.span.end - span.start
            text = text[:start] + placeholder.words[there(placeholder.scope) or 0] + text[end:]
        return " ".join(text.split())

    def _operand_wording(self, operand: t.Expression, operator: str, iteration: int | None) -> str:
        text, written = self.wording(operand, iteration), self.follow(operand)[0]
        is_sign = isinstance(written, t.Minus) and operator == "^"
        is_loose = isinstance(written, t.Arithmetic) and _BINDING[written.operators[0]] <= _BINDING[operator]
        return f"({text})" if (is_sign or is_loose) and not text.isidentifier() else text
