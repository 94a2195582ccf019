"""Refutations from a diameter bound, on any number of rows.

A packing is more than k rows that are pairwise too far apart: a clique of the cannot-link graph. It is sought in a
sample, by farthest-first traversal (Gonzalez), first-fit sweeps and tabu search. The other argument finds a row with
too little within the diameter of it to meet a lower bound.
"""

import math
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, takewhile

import numpy as np

from knowclust.backends.answer import Answer
from knowclust.backends.argument import ONE_ROW, either
from knowclust.backends.exact.cannot_link_graph import CannotLinkGraph, DiameterBound, diameter_bounds
from knowclust.backends.exact.colouring.cliques import improve_clique
from knowclust.backends.exact.proofs import clique_words, count_origins, refuted
from knowclust.backends.exact.sum_bounds import SumBounds
from knowclust.compiler.model.model import Model
from knowclust.support.arrays import Bools, Floats, Ints
from knowclust.support.budget import Budget
from knowclust.support.geometry.pairs import distance_chunks, distance_matrix
from knowclust.support.geometry.seeds import farthest_first
from knowclust.support.interrupt import Stopped


@dataclass(frozen=True)
class PackingTuning:
    quick_coordinates: int = 3_000_000  # How many coordinates one quick argument may compare.
    quick_entries: int = 4  # So many diameter bounds, and as many lower bounds, get the quick arguments.
    sample_rows: int = 4000
    tabu_moves: int = 20_000


def refute_by_geometry(model: Model, budget: Budget) -> Answer | None:
    """Both arguments at full strength. None says nothing."""
    if not model.is_selective and diameter_bounds(model := model.hard()):
        with suppress(Stopped):
            return refute_by_distance(SumBounds(model), budget, effort=4) or refute_by_packing(model, budget)
    return None


def refute_by_distance(sums: SumBounds, budget: Budget, effort: int = 1) -> Answer | None:
    """The arguments that take hundredths of a second, on a sample `effort` times the usual size."""
    model, tuning = sums.model, budget.tuned(PackingTuning)
    bounds, work = diameter_bounds(model)[: tuning.quick_entries], effort * tuning.quick_coordinates
    for bound in bounds:
        if not (columns := bound.points.shape[1]):
            continue
        rows = _even_sample(bound.points, 1000 * effort, effort * max(1000, 60_000 // columns))
        entries = np.flatnonzero(sums.is_increasing & sums.is_for_each & (sums.low > 0))
        sizes = sums.linear.coefficients.sizes[sums.linear.lone_sum[entries]]
        for entry in entries[np.argsort(sizes)][: tuning.quick_entries]:
            if answer := _too_little_nearby(sums, entry, bound, rows, work):
                return answer
        if answer := _by_traversal(model, [bound], rows, work):
            return answer
    rows = np.arange(0, model.n, 1 + model.n // (5000 * effort))
    return _by_traversal(model, bounds, rows, work) if len(bounds) > 1 else None


def refute_by_packing(model: Model, budget: Budget) -> Answer | None:
    """For a hard model with a diameter bound. The rows of the clique may be apart by any rule."""
    k, tuning = int(model.counts[-1]), budget.tuned(PackingTuning)
    points = min(diameter_bounds(model), key=_share_of_extent).points
    most = min(tuning.sample_rows, int(math.sqrt(1e8 / max(1, points.shape[1]))))
    rows = _even_sample(points, most, 400_000 // max(1, points.shape[1]) + most)
    if k >= len(rows) or not points.shape[1]:
        return None
    adjacent, sample = CannotLinkGraph(model, rows, budget.expired).adjacency(), points[rows]
    directions = np.random.default_rng(budget.seed).normal(size=(24, points.shape[1]))
    # Filling the space from one side leaves far smaller gaps than filling it at random.
    sweeps = [*sample.T[:3], *-sample.T[:3], *(directions @ sample.T), -adjacent.sum(axis=1)]
    clique = max((_first_fit(adjacent, np.argsort(sweep, kind="stable"), k + 1) for sweep in sweeps), key=len)
    if len(clique) > 0.7 * k:
        moves = min(tuning.tabu_moves, 10 * len(rows))
        clique = improve_clique(adjacent, clique, k + 1, moves, budget.seed, budget.expired)
    if len(clique) <= k:
        return None
    origins = [*CannotLinkGraph(model, rows[clique]).origins(), *count_origins(model)]
    return refuted("clique", origins, rows[clique], clique_words(len(clique), k))


def _by_traversal(model: Model, bounds: list[DiameterBound], rows: Ints, work: int) -> Answer | None:
    """More than k rows of which each two are too far apart under one of the bounds."""
    k, columns = int(model.counts[-1]), sum(bound.points.shape[1] for bound in bounds)
    affordable = max(work, model.n * columns) // max(1, k * columns)
    if k >= len(rows := rows[:: 1 + len(rows) // (1 + affordable)]):
        return None
    samples = [bound._replace(points=bound.points[rows]) for bound in bounds]

    def excess(at: int) -> Floats:
        return np.max([s.excess(distance_matrix(s.points[[at]], s.points)[0]) for s in samples], axis=0)

    traversal = islice(farthest_first(excess, int(excess(0).argmax())), k + 1)
    clique = [at for at, _ in takewhile(lambda step: step[1] > 0, traversal)]
    origins = [*(bound.origin for bound in bounds), *count_origins(model)]
    return refuted("clique", origins, rows[clique], clique_words(k + 1, k)) if len(clique) > k else None


def _too_little_nearby(
    sums: SumBounds, entry: int, bound: DiameterBound, rows: Ints, work: int
) -> Answer | None:
    """A row's cluster lies within the diameter of it. A sample suggests which of these rows to measure in full."""
    (points, limit, origin), members, values = bound, sums.rows(entry), sums.coefficients(entry)
    step = max(1, math.ceil(len(members) * len(rows) * points.shape[1] / work))
    chunks = distance_chunks(points[rows], points[members[::step]])
    guess = np.concatenate([(lengths <= limit) @ values[::step] for _, lengths in chunks])
    lowest = np.argsort(guess, kind="stable")[: max(1, work // max(1, len(members) * points.shape[1]))]
    lowest = rows[lowest[guess[lowest] * step < 2 * sums.low[entry]]][:16]
    summed = points if len(members) == len(points) or not len(lowest) else points[members]
    for row in lowest:
        near = float(values[distance_matrix(points[[row]], summed)[0] <= limit].sum())
        if near + sums.slack[entry] < sums.low[entry]:
            what = "the table" if sums.is_size(entry) else either("what is counted", "{what}")
            words = (
                f"the cluster of {ONE_ROW} can hold only {sums.plain_amount(entry, near)} of {what} without "
                f"growing too wide, and needs {sums.shown(entry, sums.low[entry])}"
            )
            return refuted("reach", [origin, sums.origin[entry]], np.array([row]), words)
    return None


def _even_sample(points: Floats, most: int, looked_at: int) -> Ints:
    """Up to `most` rows by grid sampling, so that regions of low density are not missed."""
    rows = np.arange(0, len(points), max(1, len(points) // looked_at))
    if len(rows) <= most:
        return rows
    sample = points[rows]
    sample = sample - sample.min(axis=0)
    extent, columns = float(sample.max()), sample.shape[1]
    if not (columns <= 3 and 0 < extent < math.inf):
        return np.sort(np.random.default_rng(0).choice(rows, most, replace=False))
    # Each cell keeps its outermost row, since rows on the rim make the most room.
    outward = np.argsort(np.square(sample - sample.max(axis=0) / 2).sum(axis=1))
    rows, sample = rows[outward], sample[outward]
    cells, chosen = max(1, int(most ** (1 / columns))), rows[:0]
    while cells**columns <= 64 * most:
        place = np.minimum(sample * (cells / extent), cells - 1).astype(np.int64)
        holder = np.full(cells**columns, -1)
        holder[place @ cells ** np.arange(columns)] = rows
        if (holder >= 0).sum() > most:
            break
        chosen = holder[holder >= 0]
        cells = max(cells + 1, int(cells * (0.95 * most / len(chosen)) ** (1 / columns)))
        if len(chosen) > 0.7 * most:
            break
    return np.sort(chosen)


def _share_of_extent(bound: DiameterBound) -> float:
    sample = bound.points[:: max(1, len(bound.points) // 1000)]
    extent = float(np.linalg.norm(np.ptp(sample, axis=0))) or 1e-300
    return bound.limit / extent / sample.shape[1] if sample.size else math.inf


def _first_fit(adjacent: Bools, order: Ints, goal: int) -> Ints:
    clique: list[int] = []
    while len(order) and len(clique) < goal:
        clique.append(order[0])
        order = order[adjacent[order[0], order]]
    return np.array(clique)
