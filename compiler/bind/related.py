"""The sets that belong to a row: those that its cell lists, and its neighbours."""

from collections.abc import Callable

import numpy as np

from knowclust.compiler.bind.atoms import arguments_of, as_cells, as_rows
from knowclust.compiler.bind.rowsets import chosen_groups
from knowclust.compiler.bind.scope import Scope, check_expansion
from knowclust.compiler.bound import TOLERANCE, Family
from knowclust.compiler.model.metric import Metric
from knowclust.compiler.tables.dimensions import DURATION, NUMBER, in_days, require
from knowclust.compiler.tables.table import UNKNOWN
from knowclust.grammar import tree as t
from knowclust.grammar.errors import Error
from knowclust.support.arrays import Floats, Ints, Sets, distinct, offsets


def _split(call: t.Call, scope: Scope) -> Family:
    usage = 'split(p.COLUMN, ";")'
    cell, separator = arguments_of(call, usage, 2)
    mark = scope.follow(separator)[0]
    if (cells := as_cells(cell, scope)) is None:
        help = f"write `for p in rows {{ ... {usage} ... }}`"
        raise Error(f"expected one row's cell, not `{cell.span.text}`", cell.span, help)
    if not isinstance(mark, t.Quoted) or not mark.text or mark in scope.context.placeholders:
        raise Error("expected the text that stands between the ids", separator.span, f"write `{usage}`")
    holders, which = _once_each(cells.rows)
    texts = cells.column.texts(holders)
    names = [name.strip() for text in texts for name in text.split(mark.text)]
    owners = np.repeat(
        np.arange(len(texts)), np.array([text.count(mark.text) + 1 for text in texts], np.int64)
    )
    owners = owners[np.fromiter(map(bool, names), np.bool_, len(names))]

    def source(at: int) -> str:
        return f", named in {scope.table.place(int(holders[owners[at]]), cells.column)}"

    rows = scope.context.find_rows(list(filter(None, names)), cell.span, source)
    return chosen_groups(Sets.from_pairs(len(holders), owners[rows != UNKNOWN], rows[rows != UNKNOWN]), which)


def _once_each(rows: Ints) -> tuple[Ints, Ints]:
    """The different rows, and where each of `rows` is among them."""
    different = distinct(rows[rows != UNKNOWN])
    return different, np.where(rows == UNKNOWN, UNKNOWN, np.searchsorted(different, rows))


def _around(call: t.Call, scope: Scope, usage: str) -> tuple[Metric, Ints, Floats]:
    """The features, and for each iteration the row and the number that follows it."""
    row, amount = arguments_of(call, usage, 2)
    scope.context.extent.require_whole(call.span)
    metric, (values, dimension) = scope.context.features(call.span), scope.context.constant(amount, scope)
    if not (dimension is DURATION and scope.context.features_in_days and usage.startswith("within")):
        require(NUMBER, dimension, scope.follow(amount)[0].span)
    rows, values = np.broadcast_arrays(as_rows(row, scope), in_days(values, dimension))
    return metric, rows, values


def _nearest(call: t.Call, scope: Scope) -> Family:
    metric, rows, counts = _around(call, scope, "nearest(ROW, N)")
    if ((counts < 0) | (counts != np.round(counts))).any():
        help = "for the rows up to a distance, write `within(ROW, D)`"
        raise Error("the number of nearest rows must be whole, and 0 or more", call.arguments[1].span, help)
    counts = np.where(rows == UNKNOWN, 0, np.minimum(counts, scope.table.n - 1)).astype(np.int64)
    (centres, which), most = _once_each(rows), int(counts.max(initial=0))
    check_expansion(len(centres) * most, call.span)
    if not most:
        return chosen_groups(Sets(), np.full(len(rows), UNKNOWN))
    found = metric.nearest(centres, most, TOLERANCE)
    if (counts[rows != UNKNOWN] == most).all():
        return chosen_groups(Sets(np.arange(len(centres) + 1) * most, np.sort(found).ravel()), which)
    check_expansion(len(rows) * most, call.span)
    owners, places = np.nonzero(np.arange(most) < counts[:, None])
    return Family(Sets.from_pairs(len(rows), owners, found[which[owners], places]), np.arange(len(rows)))


def _within(call: t.Call, scope: Scope) -> Family:
    metric, rows, radii = _around(call, scope, "within(ROW, D)")
    (centres, which), (radii, of_iteration) = _once_each(rows), np.unique(radii, return_inverse=True)
    lines = np.array([metric.to_line(radius + TOLERANCE * abs(radius)) for radius in radii.tolist()])
    if not len(centres):
        return chosen_groups(Sets(), which)
    with Error.pointing_at(call.span):
        near = chosen_groups(metric.within(centres, float(lines[-1])), which)
    if len(lines) == 1:
        return near
    check_expansion(int(near.sizes.sum()), call.span)
    listed = near.sets.take(near.of_iteration)
    kept = metric.between(rows[listed.owners], listed.members) <= lines[of_iteration[listed.owners]]
    return Family(Sets(offsets(kept)[listed.starts], listed.members[kept]), np.arange(len(rows)))


RELATED_SETS: dict[str, Callable[[t.Call, Scope], Family]] = {
    "split": _split,
    "nearest": _nearest,
    "within": _within,
}
