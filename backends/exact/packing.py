"""Proofs from a diameter, on any number of rows: too many rows far apart, or too little near some row."""

import math
from contextlib import suppress

import numpy as np

from knowclust.backends.answer import Answer
from knowclust.backends.argument import ONE_ROW, either
from knowclust.backends.exact.apart import Apart
from knowclust.backends.exact.cliques import improve_clique
from knowclust.backends.exact.counting import plain_amount, shown_bound
from knowclust.backends.exact.limits import Limits
from knowclust.backends.exact.proofs import apart_words, count_origins, refuted
from knowclust.compiler.normal import NormalForm
from knowclust.compiler.parts import SIZE, Width
from knowclust.compiler.views import distance_chunks, distances
from knowclust.support.arrays import Bools, Floats, Ints
from knowclust.support.budget import Budget
from knowclust.support.interrupt import Stopped

_QUICK_COORDINATES = 3_000_000  # How many coordinates one quick argument may compare.
_PACKED_ROWS = 4000
_PACKING_MOVES = 20_000
_STUDIED = 4  # Only so many widths and limits get the quick arguments.


def spread_rows(points: Floats, most: int, looked_at: int) -> Ints:
    """Up to `most` rows that cover the ground evenly, so that thinly settled parts are not missed."""
    rows = np.arange(0, len(points), max(1, len(points) // looked_at))
    if len(rows) <= most:
        return rows
    sample = points[rows]
    sample = sample - sample.min(axis=0)
    extent, width = float(sample.max()), sample.shape[1]
    if not (width <= 3 and 0 < extent < math.inf):
        return np.sort(np.random.default_rng(0).choice(rows, most, replace=False))
    # Each cell keeps its outermost row, since rows on the rim make the most room.
    outward = np.argsort(np.square(sample - sample.max(axis=0) / 2).sum(axis=1))
    rows, sample = rows[outward], sample[outward]
    cells, chosen = max(1, int(most ** (1 / width))), rows[:0]
    while cells**width <= 64 * most:
        place = np.minimum(sample * (cells / extent), cells - 1).astype(np.int64)
        holder = np.full(cells**width, -1)
        holder[place @ cells ** np.arange(width)] = rows
        if (holder >= 0).sum() > most:
            break
        chosen = holder[holder >= 0]
        cells = max(cells + 1, int(cells * (0.95 * most / len(chosen)) ** (1 / width)))
        if len(chosen) > 0.7 * most:
            break
    return np.sort(chosen)


def refute_by_geometry(form: NormalForm, budget: Budget) -> Answer | None:
    """Both arguments below at full strength, for a hard form with a diameter. None says nothing."""
    with suppress(Stopped):
        return refute_by_distance(form, Limits.of(form), effort=4) or refute_by_packing(form, budget)
    return None


def refute_by_distance(form: NormalForm, limits: Limits, effort: int = 1) -> Answer | None:
    """The arguments that take hundredths of a second, on a sample `effort` times the usual size."""
    for width, origin in form.diameters[:_STUDIED]:
        points = width.space.dense
        if not points.shape[1] or width.limit == math.inf:
            continue
        rows = spread_rows(points, 1000 * effort, effort * max(1000, 60_000 // points.shape[1]))
        needy = np.flatnonzero(limits.additive & (limits.cluster < 0) & (limits.low > 0))
        for limit in needy[np.argsort(form.cluster_rules.tallies.sizes[limits.tally[needy]])][:_STUDIED]:
            if answer := _starved(limits, limit, width, origin, rows, effort * _QUICK_COORDINATES):
                return answer
        if answer := _too_many_apart(form, [(width, origin)], rows, effort):
            return answer
    widths = [(width, origin) for width, origin in form.diameters[:_STUDIED] if width.limit < math.inf]
    if len(widths) < 2:
        return None
    return _too_many_apart(form, widths, np.arange(0, form.n, 1 + form.n // (5000 * effort)), effort)


def _too_many_apart(
    form: NormalForm, widths: list[tuple[Width, int]], rows: Ints, effort: int
) -> Answer | None:
    """Farthest first, for more than k rows of which each two are too far apart under one of the widths."""
    k, columns = int(form.counts[-1]), sum(width.space.dense.shape[1] for width, _ in widths)
    affordable = max(effort * _QUICK_COORDINATES, form.n * columns) // max(1, k * columns)
    if k >= len(rows := rows[:: 1 + len(rows) // (1 + affordable)]):
        return None
    samples = [(width.space.dense[rows], width.limit) for width, _ in widths]

    @np.errstate(over="ignore")
    def excess(at: int) -> Floats:
        """Above 0 for just the rows that must be apart from this one."""
        parts = [
            (distances(points[at : at + 1], points)[0] - limit) / (abs(limit) or 1)
            for points, limit in samples
        ]
        return np.max(parts, axis=0)

    chosen, least = [int(excess(0).argmax())], np.full(len(rows), np.inf)
    while len(chosen) <= k:
        least[chosen[-1]] = 0
        if np.minimum(least, excess(chosen[-1]), out=least).max() <= 0:
            return None
        chosen.append(int(least.argmax()))
    origins = [*(origin for _, origin in widths), *count_origins(form)]
    return refuted("clique", origins, rows[chosen], apart_words(len(chosen), k))


def refute_by_packing(form: NormalForm, budget: Budget) -> Answer | None:
    """Search a sample of the rows for more than k that must all be apart, by a diameter or any other rule."""
    k = int(form.counts[-1])
    points = min((width for width, _ in form.diameters), key=_share_of_extent).space.dense
    most = min(_PACKED_ROWS, int(math.sqrt(1e8 / max(1, points.shape[1]))))
    rows = spread_rows(points, most, 400_000 // max(1, points.shape[1]) + most)
    if k >= len(rows) or not points.shape[1]:
        return None
    adjacent, sample = Apart(form, rows, budget.expired).matrix(), points[rows]
    directions = np.random.default_rng(budget.seed).normal(size=(24, points.shape[1]))
    # Filling the space from one side leaves far smaller gaps than filling it at random.
    sweeps = [*sample.T[:3], *-sample.T[:3], *(directions @ sample.T), -adjacent.sum(axis=1)]
    clique = max((_first_fit(adjacent, np.argsort(sweep, kind="stable"), k + 1) for sweep in sweeps), key=len)
    if len(clique) > 0.7 * k:
        clique = improve_clique(
            adjacent, clique, k + 1, min(_PACKING_MOVES, 10 * len(rows)), budget.seed, budget.expired
        )
    if len(clique) <= k:
        return None
    origins = [*Apart(form, rows[clique]).origins(), *count_origins(form)]
    return refuted("clique", origins, rows[clique], apart_words(len(clique), k))


def _share_of_extent(width: Width) -> float:
    sample = width.space.dense[:: max(1, len(width.space.dense) // 1000)]
    return (
        width.limit / (float(np.linalg.norm(np.ptp(sample, axis=0))) or 1e-300) / sample.shape[1]
        if sample.size
        else math.inf
    )


def _first_fit(adjacent: Bools, order: Ints, goal: int) -> Ints:
    clique: list[int] = []
    while len(order) and len(clique) < goal:
        clique.append(order[0])
        order = order[adjacent[order[0], order]]
    return np.array(clique)


def _starved(limits: Limits, limit: int, width: Width, origin: int, rows: Ints, work: int) -> Answer | None:
    """A row's cluster lies within the diameter of it, and there may be too little there to meet a lower bound."""
    points, members, values = width.space.dense, limits.rows(limit), limits.row_values(limit)
    step = max(1, math.ceil(len(members) * len(rows) * points.shape[1] / work))
    chunks = distance_chunks(points[rows], points[members[::step]])
    guess = np.concatenate([(lengths <= width.limit) @ values[::step] for _, lengths in chunks])
    poorest = np.argsort(guess, kind="stable")[: max(1, work // max(1, len(members) * points.shape[1]))]
    poorest = rows[poorest[guess[poorest] * step < 2 * limits.low[limit]]][:16]
    everyone = points if len(members) == len(points) or not len(poorest) else points[members]
    for row in poorest:
        near = float(values[distances(points[row : row + 1], everyone)[0] <= width.limit].sum())
        if near + limits.slack[limit] < limits.low[limit]:
            what = "the table" if limits.tally[limit] == SIZE else either("what is counted", "{what}")
            words = (
                f"the cluster of {ONE_ROW} can hold only {plain_amount(limits, limit, near)} of {what} without "
                f"growing too wide, and needs {shown_bound(limits, limit, limits.low[limit])}"
            )
            return refuted("reach", [origin, limits.origin[limit]], np.array([row]), words)
    return None
