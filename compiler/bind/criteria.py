"""The criteria, which are quantities of the whole clustering, and the sums of them that objectives are.

An entry of `CRITERIA` is all that the language needs for one. `verify/criteria.py` says how it is measured, and
`lower/objectives.py` what the solvers see.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from knowclust.compiler.bind.atoms import arguments_of, built_in_name, filled_numbers
from knowclust.compiler.bind.quantities import quantity_of
from knowclust.compiler.bind.scope import Scope
from knowclust.compiler.bind.sources import over_clusters, reads_cluster
from knowclust.compiler.bind.values import ZERO, as_constant, as_linear
from knowclust.compiler.bind.vocabulary import AGGREGATES
from knowclust.compiler.bound import Compare, Criterion, Family, LinearExpression, each_iteration
from knowclust.compiler.bound.objective import Goal, Moves
from knowclust.compiler.model.table_metric import TableMetric
from knowclust.compiler.tables.dimensions import DATE, DURATION, NUMBER
from knowclust.grammar import tree as t
from knowclust.grammar.errors import Error, did_you_mean
from knowclust.support.arrays import Floats

_Sum = tuple[list[tuple[float, Criterion, t.Expression]], float]  # Factors and criteria, and a constant.
MAX_DIVERSITY_ROWS = 100_000  # Measuring it takes every pair in a cluster.


@dataclass(frozen=True)
class Kind:
    read: Callable[[t.Expression, Scope], Criterion]
    directions: tuple[str, ...] = ("minimize",)
    takes_bound: bool = False  # Whether an upper bound on it is a rule.
    is_count: bool = False  # Whether it leaves so many ties that the default objective follows it.
    stands_alone: bool = False  # Whether it cannot be part of a sum.
    applies: Callable[[t.Expression, Scope], bool] = lambda written, scope: True


def _has_sites(scope: Scope) -> bool:
    return scope.context.source is not None and scope.context.source.sites is not None


def _bare(name: str) -> Callable[[t.Expression, Scope], Criterion]:
    def read(written: t.Expression, scope: Scope) -> Criterion:
        if isinstance(written, t.Call):
            raise Error(f"as an objective, `{name}` takes no arguments", written.span, f"write `{name}`")
        if name in ("distance", "radius") or (name == "sse" and _has_sites(scope)):
            return Criterion(name, scope.context.sites(written.span), name)
        metric = None if name == "clusters" else scope.context.features(written.span)
        if isinstance(metric, TableMetric) and name != "sse":
            _refuse_gaps(metric, written, scope)
        return Criterion(name, None if name == "sse" else metric, name)

    return read


def _score(written: t.Expression, scope: Scope) -> Criterion:
    if isinstance(written, t.Call):
        raise Error("`score` takes no arguments", written.span, "write `score`")
    if scope.context.scores is None:
        raise Error(
            "`score` needs scored pairs", written.span, 'add `scores "FILE"`, with columns a, b and score'
        )
    return Criterion("score", scope.context.scores, "score")


def _diversity(written: t.Expression, scope: Scope) -> Criterion:
    if scope.table.n > MAX_DIVERSITY_ROWS:
        message = f"`diversity` takes at most {MAX_DIVERSITY_ROWS:,} rows"
        raise Error(message, written.span, "`maximize sse` makes groups alike too, and takes any number")
    return _bare("diversity")(written, scope)


def _refuse_gaps(metric: TableMetric, written: t.Expression, scope: Scope) -> None:
    if metric.extent == np.inf:
        a, b = (scope.table.row_name(row) for row in divmod(int(metric.cells.argmax()), len(metric.cells)))
        message = f"`{written.span.text}` compares every two rows, and {a} and {b} are infinitely far apart"
        raise Error(message, written.span, "give every pair a distance, however large")


def _moved(written: t.Expression, scope: Scope) -> Criterion:
    if (previous := scope.context.previous) is None:
        help = 'add `previous "FILE"` for a file of labels, or `previous COLUMN`'
        raise Error("`moved` needs an earlier clustering to compare with", written.span, help)
    return _counting_rows("moved", written, scope, lambda cells: Moves(previous, cells))


def _unassigned(written: t.Expression, scope: Scope) -> Criterion:
    if (optional := scope.context.optional) is None:
        help = "add `optional rows`, or `optional SET` if only some may be"
        raise Error("`unassigned` needs rows that may be left out", written.span, help)
    rows = Family.one(np.flatnonzero(optional))
    return _counting_rows("unassigned", written, scope, lambda cells: cells, rows)


def _counting_rows(
    name: str,
    written: t.Expression,
    scope: Scope,
    data: Callable[[Floats | None], object],
    rows: Family | None = None,
) -> Criterion:
    """A number of rows, or their sum of a column, which must be filled in `rows` (None for all)."""
    label = scope.wording(written)
    if not isinstance(written, t.Call):
        return Criterion(name, data(None), label, np.array([scope.table.n]))
    (column,) = arguments_of(written, f"{name}` or `{name}(COLUMN)", 1)
    cells = np.nan_to_num(filled_numbers(column, scope, rows), posinf=0.0, neginf=0.0)
    if (cells < 0).any():
        message = f"`{label}` cannot count a negative cell: {scope.table.place(int((cells < 0).argmax()))}"
        raise Error(message, written.span, "use a column with no negative cell")
    total = float(cells.sum())
    unit = len(cells) / total if total else 1.0
    return Criterion(name, data(cells), label, np.array([total]), unit, counts_rows=False)


def _is_over_clusters(written: t.Expression, scope: Scope) -> bool:
    return isinstance(written, t.Call) and reads_cluster(written.arguments, scope)


def _total(written: t.Expression, scope: Scope) -> Criterion:
    """Its data is a number for each cluster of the source."""
    assert isinstance(written, t.Call)
    (argument,) = arguments_of(written, "total(cluster.COLUMN)", 1)
    source = scope.context.source
    inner = scope if source is None else over_clusters(argument, scope, source)[0]
    cells = each_iteration(as_constant(argument, inner), inner.iterations).reshape(scope.iterations, -1)
    if (cells != cells[:1]).any():
        raise Error("this would change from one iteration of the loop to the next", argument.span)
    amounts = cells[:1].flatten()
    unit = len(amounts) / total if (total := float(np.abs(amounts).sum())) else 1.0
    return Criterion("total", amounts, scope.wording(written), unit=unit, counts_rows=False)


def _extreme(written: t.Expression, scope: Scope) -> Criterion:
    name = built_in_name(written, scope) or ""
    help = f"write `{name}(size)`, or put a `count`, `sum`, `mean` or `share` there"
    if not isinstance(written, t.Call):
        raise Error(f"`{name}` needs a quantity of a cluster", written.span, help)
    (argument,) = arguments_of(written, f"{name}(QUANTITY)", 1)
    if quantity_of(argument, scope):
        text = scope.wording(argument)
        message = f"`{name}` takes `size`, `count`, `sum`, `mean` and `share`, but not `{text}`"
        instead = "minimize diameter" if text.lower() == "diameter" else f"each cluster: {text} <= N"
        raise Error(message, argument.span, f"write `{instead}`")
    quantity = as_linear(argument, scope)
    if not quantity.terms:
        raise Error(f"`{argument.span.text}` is the same in every cluster", argument.span, help)
    if quantity.uses_k:
        raise Error("`k` cannot be used here", argument.span)
    comparison = Compare(quantity, "<=", LinearExpression((), ZERO))
    if any(aggregate.is_ratio for _, aggregate in quantity.terms) and not comparison.is_plain:
        raise Error(f"`mean` and `share` must stand alone in `{name}`", argument.span)
    total, first = None, quantity.terms[0][1]
    if first.is_partial:
        raise Error(f"`{name}` takes no mean over a set, since a cluster may hold none of it", argument.span)
    if comparison.is_plain and first.kind == "count":
        total = np.array([scope.table.n]) if first.rows is None else first.rows.sizes
    dimension = DURATION if name == "range" and quantity.dimension is DATE else quantity.dimension
    return Criterion(name, quantity, scope.wording(written), total, comparison.unit, dimension=dimension)


def _cut(written: t.Expression, scope: Scope) -> Criterion:
    graph, label = scope.context.adjacency(written.span), scope.wording(written)
    if not isinstance(written, t.Call):
        return Criterion("cut", (graph, np.ones(len(graph.a))), label, np.array([len(graph.a)]))
    if built_in_name(arguments_of(written, "cut` or `cut(length)", 1)[0], scope) != "length":
        raise Error(
            "`cut` counts adjacent pairs, or adds up their lengths",
            written.span,
            "write `cut` or `cut(length)`",
        )
    if (is_unknown := np.isnan(graph.lengths)).any():
        one, other = (scope.table.row_name(int(end[is_unknown.argmax()])) for end in (graph.a, graph.b))
        message = f"`{one}` and `{other}` are adjacent, but nothing gives their length"
        raise Error(message, written.span, "add a column `length` to the file of adjacent pairs")
    total = float(graph.lengths.sum())
    unit = len(graph.a) / total if total else 1.0
    return Criterion("cut", (graph, graph.lengths), label, np.array([total]), unit, counts_rows=False)


CRITERIA = {
    "sse": Kind(_bare("sse"), ("minimize", "maximize")),
    "clusters": Kind(_bare("clusters"), ("minimize", "maximize"), is_count=True),
    "diameter": Kind(_bare("diameter"), stands_alone=True),
    "distance": Kind(_bare("distance")),
    "radius": Kind(_bare("radius"), stands_alone=True),
    "separation": Kind(_bare("separation"), ("maximize",), stands_alone=True),
    "score": Kind(_score, ("maximize", "minimize")),
    "diversity": Kind(_diversity, ("maximize", "minimize")),
    "dispersion": Kind(_bare("dispersion"), ("maximize",), stands_alone=True),
    "moved": Kind(_moved, takes_bound=True, is_count=True),
    "cut": Kind(_cut, takes_bound=True),
    "unassigned": Kind(_unassigned, takes_bound=True, is_count=True),
    "total": Kind(_total, ("minimize", "maximize"), True, is_count=True, applies=_is_over_clusters),
    "largest": Kind(_extreme),
    "smallest": Kind(_extreme, ("maximize",)),
    "range": Kind(_extreme, takes_bound=True),
}
_NEVER_HIDDEN = ("sse", "clusters", "diameter", "separation")  # By a `let`, where one is a whole objective.


def kind_of(expression: t.Expression, scope: Scope) -> Kind | None:
    kind = CRITERIA.get(built_in_name(expression, scope) or "")
    return kind if kind and kind.applies(*scope.follow(expression)) else None


def as_criterion(kind: Kind, expression: t.Expression, scope: Scope) -> Criterion:
    written, home = scope.follow(expression)
    return scope.broadcast(kind.read(written, home), home)


def as_goal(expression: t.Expression, direction: str, scope: Scope) -> Goal:
    """`direction` is "minimize" or "maximize"."""
    if isinstance(expression, t.Word | t.Quoted) and (word := expression.text.lower()) in _NEVER_HIDDEN:
        parts, constant = [(1.0, CRITERIA[word].read(expression, scope), t.Expression(expression.span))], 0.0
    else:
        parts, constant = _as_sum(expression, scope)
    if not (parts := [part for part in parts if part[0]]):
        help = f"write a quantity, such as `{direction} {'sse' if direction == 'minimize' else 'clusters'}`"
        raise Error("this is the same for every clustering", expression.span, help)
    for factor, criterion, written in parts:
        kind, label = CRITERIA[criterion.name], criterion.label
        wanted = "minimize" if (factor > 0) == (direction == "minimize") else "maximize"
        if kind.stands_alone and (len(parts) > 1 or factor != 1 or constant):
            help = f"write `{kind.directions[0]} {label}`, and put `then` between it and another objective"
            raise Error(f"`{label}` cannot be part of a sum", written.span, help)
        if criterion.dimension is not NUMBER and len(parts) > 1:
            help = "make a number of the column, as in `sum(COLUMN / hours(1))`"
            raise Error(
                f"`{label}` is a {criterion.dimension.value}, and cannot be added to others",
                written.span,
                help,
            )
        if criterion.name == "sse" and wanted == "maximize" and _has_sites(scope):
            message = "`sse` can be maximised only where a cluster's centre is its mean"
            raise Error(message, written.span, "write `maximize diversity` to make the clusters alike")
        if wanted not in kind.directions:
            mend = f"write `{kind.directions[0]} {label}`" if len(parts) == 1 else "change its sign"
            raise Error(f"`{label}` cannot be {wanted[:-2]}sed", written.span, mend)
    goal = Goal(
        tuple(part[:2] for part in parts), scope.wording(expression), direction == "maximize", constant
    )
    name = parts[0][1].name
    return replace(goal, label=name) if name in _NEVER_HIDDEN and goal.is_just(name) else goal


def _as_sum(expression: t.Expression, scope: Scope) -> _Sum:
    written, home = scope.follow(expression)
    if kind := kind_of(written, home):
        return [(1.0, kind.read(written, home), written)], 0.0
    if not _has_criterion(written, home):
        return [], float(as_constant(expression, scope)[0])
    if isinstance(written, t.Minus):
        return _scaled(_as_sum(written.operand, home), -1.0, written)
    if not isinstance(written, t.Arithmetic):
        raise _not_a_sum(written)
    total = _as_sum(written.operands[0], home)
    for operator, operand in zip(written.operators, written.operands[1:], strict=True):
        other = _as_sum(operand, home)
        if operator in "+-":
            other = _scaled(other, 1.0 if operator == "+" else -1.0, written)
            total = total[0] + other[0], total[1] + other[1]
        elif operator == "*" and not (total[0] and other[0]):
            total = _scaled(total, other[1], written) if total[0] else _scaled(other, total[1], written)
        elif operator == "/" and not other[0]:
            total = _scaled(total, 1 / other[1] if other[1] else np.inf, written)
        else:
            raise _not_a_sum(written)
    return total


def _has_criterion(expression: t.Expression, scope: Scope) -> bool:
    """Whether it is more than a constant."""
    written, home = scope.follow(expression)
    if kind_of(written, home):
        return True
    if isinstance(written, t.Minus | t.Arithmetic):
        operands = [written.operand] if isinstance(written, t.Minus) else written.operands
        return any(_has_criterion(operand, home) for operand in operands)
    _refuse_other_quantities(written, home)
    return False


def _refuse_other_quantities(written: t.Expression, scope: Scope) -> None:
    name, text = built_in_name(written, scope), written.span.text
    listed = f"there are {', '.join(f'`{each}`' for each in CRITERIA)}"
    if name in ("size", *AGGREGATES):
        help = f"write `largest({text})`, `smallest({text})` or `range({text})`"
        raise Error(f"`{text}` is about one cluster", written.span, help)
    if isinstance(written, t.Word):
        near = "write `clusters`" if name == "k" else did_you_mean(text, [*CRITERIA, *scope.known_names()])
        raise Error(f"`{text}` is not an objective", written.span, near or listed)


def _scaled(total: _Sum, by: float, written: t.Expression) -> _Sum:
    parts = [(by * factor, criterion, place) for factor, criterion, place in total[0]]
    if not np.isfinite([by * total[1], *(part[0] for part in parts)]).all():
        raise Error("this divides by zero, or is too large a number", written.span)
    return parts, by * total[1]


def _not_a_sum(written: t.Expression) -> Error:
    help = "write a sum such as `sse + 2 * moved`"
    return Error(
        "an objective's quantities can be multiplied and divided only by constants", written.span, help
    )
