"""Must-link components that are not connected, which the annealing on borders cannot move as one.

They are first joined by shortest paths, by the Steiner heuristic of Takahashi and Matsuyama. Then they are let go again,
and held together only by a bound on their spread, so that the paths can shift.
"""

import numpy as np

from knowclust.compiler.model.formulas import HARD
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.term import DERIVED
from knowclust.compiler.terms.links import MustLinks, Ties
from knowclust.compiler.terms.spread import Spread
from knowclust.support.arrays import Ints, Sets
from knowclust.support.graphs import label_pieces
from knowclust.support.jit import kernel
from knowclust.support.union_find import root_of

_NAMED_SHARE = 1 / 8


def with_components_connected(model: Model, neighbours: Sets) -> Model:
    """With further must-links, so that each component is connected unless it spans islands."""
    component = model.components.of_row
    if model.components.count == model.n:
        return model
    piece, owner = label_pieces(neighbours, component)
    if len(owner) == model.components.count:
        return model
    firsts = np.zeros(len(owner), np.int64)
    firsts[piece] = np.arange(len(piece))
    is_held = model.components.sizes[component] > 1
    for term in model.hard().terms:
        if (scope := term.scope) is not None:  # Paths go round the rows that rules name, too.
            is_held[scope.take(np.flatnonzero(scope.sizes <= _NAMED_SHARE * model.n)).members] = True
    holder = np.where(is_held, component, -1)
    sources, links = firsts[np.bincount(owner)[owner] > 1], np.zeros((2 * model.n, 2), np.int64)
    count = _bridge(neighbours.starts, neighbours.members, sources, piece, holder, links)
    return model.plus(MustLinks.derived(*links[:count].T.copy()))


def with_components_in_pieces(model: Model, neighbours: Sets) -> Model:
    """The same rules, with must-links only between the rows of one piece of a component."""
    rows, (piece, owner) = np.arange(model.n), label_pieces(neighbours, model.components.of_row)
    firsts = np.zeros(len(owner), np.int64)
    firsts[piece] = rows
    split = Sets.grouping(owner, model.components.count)
    split = split.take(np.flatnonzero(split.sizes > 1))
    columns: list[np.ndarray] = [np.full(len(split), value) for value in (1, 1.0, HARD, DERIVED)]
    spread = Spread(Sets(split.starts, firsts[split.members]), *columns)
    rows = rows[firsts[piece] != rows]
    return model.without(MustLinks, Ties).plus(MustLinks.derived(rows, firsts[piece[rows]]), spread)


@kernel
def _bridge(starts: Ints, other: Ints, sources: Ints, piece: Ints, holder: Ints, links: Ints) -> int:
    """From each piece to another of its component: round other components if it can, and else through them.

    `holder` is each row's component, or -1 if it is free. Returns the number of links.
    """
    n, stamp, linked = len(piece), -1, 0
    mark, before, queue = np.full(n, -1), np.zeros(n, np.int64), np.zeros(n, np.int64)
    left, parent, merged = np.zeros(n, np.int64), np.arange(n), np.arange(n)
    for source in sources:
        left[holder[source]] += 1
    for source in sources:
        own, end = holder[source], -1
        for attempt in range(2 if left[own] > 1 else 0):
            stamp, done, count, root = stamp + 1, 0, 1, root_of(parent, piece[source])
            mark[source], before[source], queue[0] = stamp, -1, source
            while done < count and end < 0:
                u, done = queue[done], done + 1
                for w in other[starts[u] : starts[u + 1]]:
                    if mark[w] < stamp and end < 0 and (attempt or holder[w] < 0 or holder[w] == own):
                        mark[w], before[w], queue[count] = stamp, u, w
                        count += 1
                        end = w if holder[w] == own and root_of(parent, piece[w]) != root else -1
            if end >= 0:
                parent[root_of(parent, piece[end])] = root
                left[own] -= 1
                break
        while end >= 0:
            if holder[end] < 0 or root_of(merged, holder[end]) != root_of(merged, own):
                links[linked, 0], links[linked, 1] = source, end
                linked += 1
                if holder[end] < 0:
                    holder[end], piece[end] = own, piece[source]
                merged[root_of(merged, holder[end])] = root_of(merged, own)
            end = before[end]
    return linked
