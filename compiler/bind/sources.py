"""Rules about the clusters of a source: which clusters a name means, and the scope in which `cluster.COLUMN` is a cell."""

from collections.abc import Callable, Sequence
from dataclasses import fields

import numpy as np

from knowclust.compiler.bind.atoms import CLUSTER, as_cells, as_rows, is_cluster_cell, is_row_variable
from knowclust.compiler.bind.scope import Binding, Deferred, Rest, Rows, Scope, check_expansion
from knowclust.compiler.bound import each_iteration
from knowclust.compiler.bound.source import ClusterSource
from knowclust.compiler.tables.table import UNKNOWN
from knowclust.grammar import tree as t
from knowclust.grammar.errors import Error
from knowclust.support.arrays import Ints


def named_clusters(name: t.Expression, scope: Scope, source: ClusterSource) -> Ints:
    """For each iteration, the cluster of this name; UNKNOWN where an empty cell names none."""
    written, table = scope.follow(name)[0], scope.table

    def find(names: Sequence[str], place: Callable[[int], str] = lambda at: "") -> Ints:
        found = source.find(list(names))
        if (found == UNKNOWN).any() and scope.context.mentioned is None:
            at = int((found == UNKNOWN).argmax())
            raise Error(
                f"no cluster is called `{names[at]}`{place(at)}", written.span, source.hint(names[at])
            )
        return found

    if (cells := as_cells(name, scope)) is not None:
        keys, codes = scope.context.keys(cells.column, "exact"), np.full(len(cells.rows), UNKNOWN)
        codes[cells.rows != UNKNOWN] = keys.codes[cells.rows[cells.rows != UNKNOWN]]
        values, first, which = np.unique(codes, return_index=True, return_inverse=True)
        holders, found = cells.rows[first[values >= 0]], np.full(len(values), UNKNOWN)
        found[values >= 0] = find(
            cells.column.texts(holders),
            lambda at: f", named in {table.place(int(holders[at]), cells.column)}",
        )
        clusters = found[which]
    elif is_row_variable(name, scope):
        rows = as_rows(name, scope)
        clusters = np.full(len(rows), UNKNOWN)
        if source.data_rows is not None:
            number = np.full(table.n, UNKNOWN)
            number[source.data_rows] = np.arange(len(source))
            clusters = number[rows]
        clusters[clusters == UNKNOWN] = find(table.row_names(rows[clusters == UNKNOWN]))
    elif placeholder := scope.context.placeholders.get(written):
        clusters = scope.broadcast(find(placeholder.texts), placeholder.scope)
    elif isinstance(written, t.Literal):
        clusters = find([written.text])
    else:
        help = f'put a name with signs in it in quotes: "{written.span.text}"'
        raise Error(f"expected the name of a cluster, not `{written.span.text}`", written.span, help)
    return each_iteration(clusters, scope.iterations)


def reads_cluster(node: object, scope: Scope) -> bool:
    """Whether `cluster.COLUMN` stands in an expression, or in what its names stand for."""
    is_direct = any(is_cluster_cell(part, scope) for part in _cells_in(node))
    return is_direct or (scope.context.source is not None and bool(_reading_names(node, scope)))


def over_clusters(formula: t.Expression, scope: Scope, source: ClusterSource) -> tuple[Scope, Ints]:
    """A scope with an iteration for each possible cluster within each of these, and the cluster of each."""
    check_expansion(scope.iterations * len(source), formula.span)
    clusters = np.tile(np.arange(len(source)), scope.iterations)
    return about(formula, scope, np.repeat(np.arange(scope.iterations), len(source)), clusters), clusters


def about(formula: t.Expression, scope: Scope, iterations: Ints | None, clusters: Ints) -> Scope:
    """A scope for these iterations, in each of which `cluster` is the one given.

    An argument or a `let` that reads the cluster, as in `MaxSize(cluster.seats)`, is bound again for these iterations.
    """
    loop, again = scope.inner({CLUSTER: Rows(clusters)}, iterations), dict[Deferred, Deferred]()

    def rebound(item: Deferred) -> Deferred:
        if item not in again:
            home = Scope(scope.context, {CLUSTER: Rows(clusters)}, item.scope, loop.iterations, loop)
            again[item] = Deferred(item.expression, home)
            home.names |= names_in(item.expression, item.scope)
        return again[item]

    def names_in(expression: t.Expression, home: Scope) -> dict[str, Binding]:
        return {
            name: Rest(tuple(map(rebound, found.items))) if isinstance(found, Rest) else rebound(found)
            for name, found in _reading_names(expression, home).items()
        }

    loop.names |= names_in(formula, scope)
    return loop


def _reading_names(
    node: object, scope: Scope, within: tuple[Deferred, ...] = ()
) -> dict[str, Deferred | Rest]:
    """The names in an expression that lead to `cluster.COLUMN`. A cycle is reported where it is bound."""

    def reads(item: Deferred) -> bool:
        if item in within:
            return False
        is_direct = any(is_cluster_cell(part, item.scope) for part in _cells_in(item.expression))
        return is_direct or bool(_reading_names(item.expression, item.scope, (*within, item)))

    bindings = {word.text: found[0] for word in t.literals_in(node) if (found := scope.find(word))}
    return {
        name: binding
        for name, binding in bindings.items()
        if isinstance(binding, Deferred | Rest)
        and any(map(reads, binding.items if isinstance(binding, Rest) else [binding]))
    }


def _cells_in(node: object) -> list[t.Expression]:
    """The cells anywhere in an expression."""
    if isinstance(node, t.Cell):
        return [node, *_cells_in(node.row)]
    if not isinstance(node, t.Expression | t.Loop | tuple):
        return []
    children = node if isinstance(node, tuple) else [getattr(node, part.name) for part in fields(node)]
    return [cell for child in children for cell in _cells_in(child)]
