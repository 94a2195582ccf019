"""Kernels that keep count of the pairs in a cluster that are too far apart."""

import math

from knowclust.backends.kmeans.mixed.bundle import entry, inner
from knowclust.backends.kmeans.mixed.state import SHELLS, STRAIN_UNIT, State

_BOXY_DIMENSIONS = 4  # Up to here the middle of a cluster's box is a better anchor than its mean.


@inner
def _shell_depth(s: State, w: int, i: int, c: int) -> float:
    """How far item i reaches from cluster c's anchor, in shells, rounded up a little."""
    square = 0.0
    for j in range(s.column_starts[w], s.column_ends[w]):
        anchor = s.anchor[c * s.columns + j]
        gap = max(s.box_high[i * s.columns + j] - anchor, anchor - s.box_low[i * s.columns + j])
        square += gap * gap
    return min(math.sqrt(square) / (s.width_limit[w] + 1e-300), 2.0) * SHELLS + 1e-6


@inner
def _farthest_rows(s: State, w: int, i: int, other: int) -> float:
    """The squared distance between two items' farthest rows, if that is over the limit."""
    first, end, columns = s.column_starts[w], s.column_ends[w], s.columns
    farthest = s.width_limit[w] * s.width_limit[w]
    for p in range(s.row_starts[i], s.row_starts[i + 1]):
        bound = 0.0
        for j in range(first, end):
            x = s.row_spots[p * columns + j]
            gap = max(s.box_high[other * columns + j] - x, x - s.box_low[other * columns + j])
            bound += gap * gap
        if bound > farthest:
            s.work += (s.row_starts[other + 1] - s.row_starts[other]) * (2 + 0.3 * (end - first))
            for q in range(s.row_starts[other], s.row_starts[other + 1]):
                square = 0.0
                for j in range(first, end):
                    gap = s.row_spots[p * columns + j] - s.row_spots[q * columns + j]
                    square += gap * gap
                farthest = max(farthest, square)
    return farthest


@inner
def clash(s: State, w: int, i: int, c: int, sign: int) -> int:
    """The strain between item i and cluster c, which it is not in. `sign` times each part goes to its other item."""
    first, end, columns, limit = s.column_starts[w], s.column_ends[w], s.columns, s.width_limit[w]
    innermost = max(0, int(SHELLS - _shell_depth(s, w, i, c)))
    strain, compared = s.bulge[w * s.n + i], 0
    shell = s.rim[w * s.k + c]
    while shell >= innermost and strain <= s.bearable:
        other = s.shell_head[(w * s.k + c) * SHELLS + shell]
        while other >= 0 and strain <= s.bearable:
            square = 0.0
            for j in range(first, end):
                gap = max(
                    s.box_high[i * columns + j] - s.box_low[other * columns + j],
                    s.box_high[other * columns + j] - s.box_low[i * columns + j],
                )
                square += gap * gap
            if square > limit * limit and s.by_rows:
                square = _farthest_rows(s, w, i, other)
            if square > limit * limit:
                part = 1 + int(4 * STRAIN_UNIT * min(math.sqrt(square) / (limit + 1e-300) - 1, 4.0))
                strain += part
                s.stress[w * s.n + other] += sign * part
            other = s.shell_after[w * s.n + other]
            compared += 1
        shell -= 1
    s.work += 15 + compared * (4 + 0.3 * (end - first))
    return strain


@inner
def enter(s: State, w: int, i: int, c: int, measure: int) -> None:
    at = w * s.n + i
    if measure:
        s.bearable = math.inf
        s.stress[at] = clash(s, w, i, c, 1)
        s.strain[w * s.k + c] += s.stress[at]
    shell = min(SHELLS - 1, int(_shell_depth(s, w, i, c)))
    s.rim[w * s.k + c] = max(s.rim[w * s.k + c], shell)
    s.shell_of[at] = shell = (w * s.k + c) * SHELLS + shell
    s.shell_before[at], s.shell_after[at] = -1, s.shell_head[shell]
    if s.shell_head[shell] >= 0:
        s.shell_before[w * s.n + s.shell_head[shell]] = i
    s.shell_head[shell] = i


@inner
def leave(s: State, w: int, i: int, c: int) -> None:
    at = w * s.n + i
    before, after = s.shell_before[at], s.shell_after[at]
    if before >= 0:
        s.shell_after[w * s.n + before] = after
    else:
        s.shell_head[s.shell_of[at]] = after
    if after >= 0:
        s.shell_before[w * s.n + after] = before
    if s.stress[at]:
        s.bearable = math.inf
        s.strain[w * s.k + c] -= clash(s, w, i, c, -1)


@inner
def _drop_anchors(s: State) -> None:
    """Anchor every cluster in its middle, and empty its shells. The second half of `anchor` is scratch."""
    columns, boxy = s.columns, s.columns <= _BOXY_DIMENSIONS
    cells = s.k * columns
    for at in range(cells):
        s.anchor[at] = math.inf if boxy else 0.0
        s.anchor[cells + at] = -s.anchor[at]
    for i in range(s.n):
        at, share = s.labels[i] * columns, 1 / s.count[s.labels[i]]
        for j in range(columns):
            low, high = s.box_low[i * columns + j], s.box_high[i * columns + j]
            least, most = s.anchor[at + j], s.anchor[cells + at + j]
            s.anchor[at + j] = min(least, low) if boxy else least + share * low
            s.anchor[cells + at + j] = max(most, high) if boxy else most + share * high
    for at in range(cells):
        s.anchor[at] = (s.anchor[at] + s.anchor[cells + at]) / 2
    for at in range(s.widths * s.k):
        s.rim[at] = -1
    for at in range(s.widths * s.k * SHELLS):
        s.shell_head[at] = -1


@entry
def fill_shells(s: State, measure: int, work: float) -> None:
    """Put items from `cursor` on into fresh shells, until `work` is reached. Unless `measure`, strains are known."""
    if s.cursor == 0:
        _drop_anchors(s)
    while s.cursor < s.n and s.work < work:
        for w in range(s.widths):
            enter(s, w, s.cursor, s.labels[s.cursor], measure)
        s.cursor += 1
        s.work += s.widths * (10 + s.columns)
