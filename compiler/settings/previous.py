"""The `previous` line: an earlier clustering, from a file of labels or a column."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from knowclust.compiler.bind.atoms import as_column
from knowclust.compiler.bind.scope import Scope
from knowclust.compiler.bound import Criterion
from knowclust.compiler.bound.objective import Moves, Previous
from knowclust.compiler.settings.outline import path_of
from knowclust.compiler.tables.labels import EarlierLabels, cluster_codes, match_labels
from knowclust.grammar import tree as t
from knowclust.grammar.errors import Error
from knowclust.support.arrays import no_ints


def read_previous(setting: t.Setting, scope: Scope) -> Previous:
    table, (source,) = scope.table, setting.values
    if scope.context.mentioned is not None or not table.n:
        return Previous(no_ints(), ())
    with Error.pointing_at(setting.span):
        if isinstance(source, t.Quoted):
            earlier = match_labels(path_of(setting), table)
            earlier = replace(earlier, line=table.kept(earlier.line))
        else:
            earlier = EarlierLabels(as_column(source, scope), np.arange(table.n))
        of_row, names = cluster_codes(earlier)
    if not names:
        raise Error("this gives no row a cluster", setting.span, "empty cells and -1 stand for new rows")
    return Previous(of_row, names, len(earlier.retired))


def pinned(previous: Previous, setting: t.Setting) -> Previous:
    """For rules that speak of clusters by number."""
    if not all(name.isdecimal() and int(name) < len(previous.of_row) for name in previous.names):
        message = (
            f"the rules speak of clusters by number, but this has a cluster called `{previous.names[-1]}`"
        )
        raise Error(message, setting.span, "number its clusters from 0")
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
