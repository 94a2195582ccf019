"""The scopes that loops open. A loop is bound once, with an entry in each array for each of its iterations."""

from collections.abc import Iterator, Sequence

import numpy as np

from knowclust.compiler.bind import rowsets
from knowclust.compiler.bind.atoms import arguments_of, as_cells, as_keys, call_of, is_computed, is_row
from knowclust.compiler.bind.grouping import refuse_ambiguous_groups
from knowclust.compiler.bind.parameters import Listed
from knowclust.compiler.bind.scope import Binding, Cells, Deferred, Rest, Rows, Scope, check_expansion
from knowclust.compiler.bind.values import counted_rows
from knowclust.compiler.bound import each_iteration
from knowclust.grammar import tree as t
from knowclust.grammar.errors import Error
from knowclust.support.arrays import Ints

_MOST_ITEMS_BOUND_ALONE = 200


def iterations_of_loop(loop: t.Loop, scope: Scope) -> Iterator[Scope]:
    """One scope with all the loop's iterations; or, for a list, one for each item."""
    context, (written, home) = scope.context, scope.follow(loop.over)
    found = home.find(written)
    is_list = isinstance(written, Listed) or (found and isinstance(found[0], Rest))
    items = _list_items(loop, scope) if is_list else None
    if items is not None and (loop.index or all(map(is_single, items))):
        for position, item in enumerate(items):
            names: dict[str, Binding] = {loop.item: item}
            if loop.index:
                names[loop.index] = Deferred(t.Number(loop.span, str(position), position), scope)
            context.count_step(loop.span)
            yield scope.inner(names, None if loop.index else _iterations_with(item, scope))
    elif loop.index:
        raise Error("only a `rest...` list is numbered", loop.span, f"write `for {loop.item} in ...`")
    elif call := call_of(written, "values"):
        (column,) = arguments_of(call, "values(COLUMN)", 1)
        keys = as_keys(column, home)
        examples = keys.examples[context.extent.looped(keys.examples, context.statement)]
        refuse_ambiguous_groups(keys, scope, home.place_in_program(column))
        count = len(examples)
        check_expansion(scope.iterations * count, loop.span)
        if not count and not scope.in_loop:
            scope.context.warn(f"column `{keys.column.name}` is empty", loop.span)
        cells = Cells(keys, np.tile(examples, scope.iterations))
        yield scope.inner({loop.item: cells}, np.repeat(np.arange(scope.iterations), count))
    else:
        iterations, rows = rowsets.members(counted_rows(loop.over, scope), scope.iterations, loop.span)
        kept = context.extent.looped(rows, context.statement)
        yield scope.inner({loop.item: Rows(rows[kept])}, iterations[kept])


def _list_items(loop: t.Loop, scope: Scope) -> list[Deferred]:
    """A mask or a long list from `params` stays a set, whose rows are bound all at once, unless the loop numbers it."""
    items = scope.flattened([loop.over])
    lists = (each for item in items if isinstance(each := item.scope.follow(item.expression)[0], Listed))
    is_set = any(
        each.is_mask or each.column_name(scope.table) or len(each.values) > _MOST_ITEMS_BOUND_ALONE
        for each in lists
    )
    return items if is_set and not loop.index else scope.list_items([loop.over])


def _iterations_with(item: Deferred, scope: Scope) -> Ints | None:
    """An empty cell is the empty set, so a loop has no iteration for it. None where no iteration is left out."""
    if (cells := as_cells(item.expression, item.scope)) is None:
        return None
    rows = each_iteration(scope.broadcast(cells.rows, item.scope), scope.iterations)
    is_empty = np.r_[cells.column.empty, True][rows]
    return np.flatnonzero(~is_empty) if is_empty.any() else None


def is_single(item: Deferred) -> bool:
    """A list that holds a set is looped over as the union of its items."""
    written = item.scope.follow(item.expression)[0]
    is_value = isinstance(written, t.Backticked) or is_computed(item.expression, item.scope)
    return is_value or is_row(item.expression, item.scope) or call_of(written, "exact", "loose") is not None


def innermost_scopes(nested: Sequence[t.Loop], scope: Scope) -> Iterator[Scope]:
    for inner in iterations_of_loop(nested[0], scope):
        yield from innermost_scopes(nested[1:], inner) if nested[1:] else [inner]
