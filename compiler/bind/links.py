"""Links in bulk: pairs files, DIMACS graphs, and arrays from Python."""

import re
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from knowclust.compiler.bind.pair_tables import listed_rows
from knowclust.compiler.bind.scope import Context
from knowclust.compiler.bound import Link, OnPairs, Rule, at_iterations
from knowclust.compiler.tables.cells import fold
from knowclust.compiler.tables.columns import Column
from knowclust.compiler.tables.frames import as_table
from knowclust.compiler.tables.keys import Keys
from knowclust.compiler.tables.table import MAX_ROWS, UNKNOWN, Table
from knowclust.compiler.tables.text import read_text
from knowclust.grammar.errors import Error, did_you_mean
from knowclust.grammar.source import Span
from knowclust.support.arrays import Bools, Floats, Ints

MAX_VERTICES = 1_000_000
_KINDS = {"ml": True, "mustlink": True, "1": True, "cl": False, "cannotlink": False, "-1": False}


def _rules(a: Ints, b: Ints, same: Bools, weight: Floats, origin: int) -> list[Rule]:
    """A link whose weight is NaN is hard."""
    rules = []
    for kind, hard in product((True, False), repeat=2):
        which = np.flatnonzero(np.broadcast_to((same == kind) & (np.isnan(weight) == hard), len(a)))
        if len(which):
            body, weights = OnPairs(Link(a[which], b[which], kind)), at_iterations(weight, which)
            rules.append(Rule(body, len(which), np.array([origin]), None if hard else weights))
    return rules


def positions_of(pairs: Any, name: str, n: int) -> Ints:
    """Pairs of positions among n rows, as an array of two columns."""
    try:
        array = np.asarray(pairs if hasattr(pairs, "__array__") else list(pairs))
    except (TypeError, ValueError):
        raise Error(f"`{name}` must be a list of pairs of row positions") from None
    if not array.size:
        return np.zeros((0, 2), np.int64)
    if array.ndim != 2 or array.shape[1] != 2 or array.dtype.kind not in "iuf":
        raise Error(
            f"`{name}` must be pairs of row positions, of shape (m, 2), not {array.dtype} of shape {array.shape}"
        )
    wrong = (array < 0) | (array >= n) | (array.dtype.kind == "f" and array != np.round(array))
    if wrong.any():
        raise Error(f"`{name}` has the position {array[wrong][0]}, but the rows are 0 to {n - 1}")
    return array.astype(np.int64)


def of_array(pairs: Any, name: str, context: Context, origin: int) -> list[Rule]:
    """`must_link=` or `cannot_link=`: positions in the table as it was given."""
    if context.mentioned is not None and len(positions_of(pairs, name, MAX_ROWS)):
        raise Error(f"`{name}` gives positions, so the program needs `data` or `points`")
    rows = _kept_rows(positions_of(pairs, name, context.table.given.n), context, None)
    return _rules(rows[:, 0], rows[:, 1], np.array([name == "must_link"]), np.array([np.nan]), origin)


def _kept_rows(positions: Ints, context: Context, span: Span | None) -> Ints:
    table = context.table
    if table.whole is not None and table.positions is not None:
        kept = np.full(table.whole.n, UNKNOWN)
        kept[table.positions] = np.arange(table.n)
        if (dropped := kept[positions] == UNKNOWN).any():
            raise table.unknown_row(table.whole.row_name(int(positions[dropped][0])), span)
        positions = kept[positions]
    context.named_rows.append(positions.ravel())
    return positions


def of_file(path: Any, span: Span, context: Context, origin: int) -> list[Rule]:
    """From a path, or a table in memory."""
    with Error.pointing_at(span):
        if isinstance(path, Path) and path.suffix.lower() == ".col":
            return _of_graph(path, span, context, origin)
        pairs = as_table(path, ("a", "b", "kind"), beside=context.table)
        a, b = (_rows(pairs, pairs.column(side), span, context) for side in "ab")
        kinds = Keys(pairs.column("kind"))
        meanings = [_KINDS.get(_kind(text)) for text in kinds.texts]
        known = np.array([*(meaning is not None for meaning in meanings), False])[kinds.codes]
        if not known.all():
            row = int(known.argmin())
            raise Error(
                f"the kind `{kinds.column.texts(np.array([row]))[0]}` is neither ML nor CL: {pairs.line(row)}"
            )
        weight = _weights(pairs) if pairs.has_column("weight") else np.array([np.nan])
        for name in [] if pairs.has_column("weight") else pairs.names:
            if did_you_mean(name, ["weight"]):
                help = "call the column `weight` to make links soft, or add an empty `weight` column"
                raise Error(f"`{name}` in {pairs.label} would not be read, so every link is hard", span, help)
        if (weight < 0).any():
            raise Error(f"a weight is negative: {pairs.line(int((weight < 0).argmax()))}")
        return _rules(a, b, np.array(meanings, np.bool_)[kinds.codes], weight, origin)


def _kind(text: str) -> str:
    """Words without their hyphens and spaces, and numbers as whole ones."""
    text = fold(text).replace("\N{MINUS SIGN}", "-")
    return re.sub(r"^\+|[.,]0*$" if text[-1].isdigit() else r"[\W_]", "", text)


def _weights(pairs: Table) -> Floats:
    """Only a blank cell makes a link hard, and no word such as `n/a` does."""
    column = pairs.column("weight")
    return pairs.numbers(column.blanked(column.empty))


def _rows(pairs: Table, column: Column, span: Span, context: Context) -> Ints:
    rows = listed_rows(pairs, column, context)
    return rows if context.mentioned is not None else _kept_rows(rows, context, span)


def _of_graph(path: Path, span: Span, context: Context, origin: int) -> list[Rule]:
    """Vertices count from 1. They are ids where rows have ids, and otherwise the first row is vertex 1."""
    text = read_text(path)
    header = re.search(r"(?mi)^[ \t]*p\s+\w+\s+(\d{1,18})(?:[ \t]+(\d{1,18}))?", text)
    stray = re.search(
        r"(?mi)^(?![ \t]*(?:[cpn]\b.*|e[ \t]+\d{1,18}[ \t]+\d{1,18}(?:[ \t]+\S+)?)?\s*$).*$", text
    )
    if header is None or stray is not None:
        problem = "it has no `p edge` line" if stray is None else f"it has the line `{stray[0][:40]}`"
        raise Error(f"{path} is not a DIMACS graph: {problem}")
    count, table = int(header[1]), context.table
    edges = np.array(re.findall(r"(?mi)^[ \t]*e\s+(\d+)\s+(\d+)", text), np.int64).reshape(-1, 2) - 1
    if count > MAX_VERTICES or (edges < 0).any() or (edges >= count).any():
        raise Error(f"{path} must number its vertices from 1 to {min(count, MAX_VERTICES)}")
    if len(edges) < int(header[2] or 0):
        help = (
            f"it may have been cut short; if it is whole, its header should be: p edge {count} {len(edges)}"
        )
        raise Error(f"{path} announces {header[2]} edges, but has {len(edges)}", help=help)
    if table.has_ids or context.mentioned is not None:
        names = [str(vertex + 1) for vertex in range(count)]
        edges = context.find_rows(names, span, lambda at: f", a vertex of {path}")[edges]
    elif count > table.given.n:
        raise Error(f"{path} has {count} vertices, but there are only {table.n} rows")
    else:
        edges = _kept_rows(edges, context, span)
    a, b = edges[edges[:, 0] != edges[:, 1]].T
    return _rules(a, b, np.array([False]), np.array([np.nan]), origin)
