"""The `previous` line: an earlier clustering, from a file of labels or a column."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from knowclust.compiler.bind.atoms import as_column
from knowclust.compiler.bind.scope import Scope
from knowclust.compiler.bound import Criterion
from knowclust.compiler.bound.objective import Moves, Previous
from knowclust.compiler.bound.source import ClusterSource
from knowclust.compiler.tables.labels import EarlierLabels, cluster_codes, match_labels
from knowclust.compiler.tables.table import UNKNOWN
from knowclust.grammar import tree as t
from knowclust.grammar.errors import Error
from knowclust.support.arrays import no_ints


def read_previous(setting: t.Setting, scope: Scope, file: Any) -> Previous:
    """`file` is the path or the table in memory, if the line names a file."""
    table, (source,) = scope.table, setting.values
    if scope.context.mentioned is not None or not table.n:
        return Previous(no_ints(), ())
    with Error.pointing_at(setting.span):
        if isinstance(source, t.Quoted):
            earlier = match_labels(file, table)
            earlier = replace(earlier, line=table.kept(earlier.line))
        else:
            earlier = EarlierLabels(as_column(source, scope), np.arange(table.n))
        return as_previous(earlier, scope.context.source)


def as_previous(earlier: EarlierLabels, source: ClusterSource | None) -> Previous:
    """Clusters that a source no longer has come after its own, so that their rows must move."""
    of_row, names = cluster_codes(earlier)
    if not names:
        raise Error("this gives no row a cluster", help="empty cells and -1 stand for new rows")
    if source is None:
        return Previous(of_row, names, len(earlier.retired))
    numbers = source.find(list(names))
    gone = np.flatnonzero(numbers == UNKNOWN)
    if len(gone) == len(names):
        raise Error(
            f"no cluster is called `{names[0]}`, nor by any other name here", help=source.hint(names[0])
        )
    numbers[gone] = len(source) + np.arange(len(gone))
    every = *source.table.row_names(), *(names[at] for at in gone.tolist())
    return Previous(
        np.r_[numbers, -1][of_row], every, len(earlier.retired), is_pinned=True, is_of_source=True
    )


def pinned(previous: Previous, setting: t.Setting | None) -> Previous:
    """For rules that speak of clusters by number."""
    if not all(name.isdecimal() and int(name) < len(previous.of_row) for name in previous.names):
        message = (
            f"the rules speak of clusters by number, but this has a cluster called `{previous.names[-1]}`"
        )
        raise Error(message, setting.span if setting else None, "number its clusters from 0")
    numbers = np.array([*map(int, previous.names), -1])
    names = tuple(map(str, range(numbers.max() + 1)))
    return Previous(numbers[previous.of_row], names, previous.retired, is_pinned=True)


def ways_of_counting(criteria: Sequence[Criterion]) -> list[Moves]:
    """The different things that `moved` is taken over."""
    found: list[Moves] = []
    for moves in (criterion.data for criterion in criteria if criterion.name == "moved"):
        if not any(np.array_equal(moves.cells, np.asarray(other.cells)) for other in found):
            found.append(moves)
    return found


def refuse_rival_names(criteria: Sequence[Criterion], least_k: int, setting: t.Setting) -> None:
    """With fewer clusters than before, each way of counting would choose for itself which ones are dissolved."""
    ways = ways_of_counting(criteria)
    if ways[1:] and not ways[0].previous.is_pinned and least_k < (count := len(ways[0].previous.names)):
        message = f"moves are counted in two ways, so none of these {count} clusters may be dissolved"
        raise Error(message, setting.span, f"write `clusters {count}`, or count moves in one way")
