"""Refutations of contiguity: by the adjacency graph's islands, and by a heavy row that no connected set can complete."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from knowclust.backends.answer import Answer
from knowclust.backends.argument import ONE_ROW
from knowclust.backends.exact.proofs import count_origins, figure, must_origins, refuted
from knowclust.backends.exact.sum_bounds import SumBounds
from knowclust.compiler.model.adjacency import Adjacency
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.term import counted
from knowclust.compiler.terms.pieces import Pieces
from knowclust.support.arrays import Floats, Sets
from knowclust.support.budget import Budget


@dataclass(frozen=True)
class IslandTuning:
    entries: int = 16  # So many sums are looked at.
    heavy_share: float = 0.5  # Of a ceiling. Round each row that has more,
    heavy_rows: int = 20  # up to so many of them,
    connected_sets: int = 500  # so many connected sets are listed.


@dataclass(frozen=True, eq=False)
class _BoundedSum:
    """A sum with no negative coefficient, and all its bounds on each cluster."""

    entry: int
    values: Floats
    low: float  # Each allows for rounding.
    high: float
    floor: str
    ceiling: str
    origins: list[int]


def refute_by_islands(sums: SumBounds, budget: Budget) -> Answer | None:
    """A row that may be left out needs no cluster, so the model must have none."""
    model, tuning = sums.model, budget.tuned(IslandTuning)
    for graph, most, origin in model[Pieces].limits():
        answer = _too_many_islands(model, graph, most, origin)
        if answer is None and most == 1:
            loads = list(_loads(sums, tuning))
            answer = _linked_across_islands(model, graph, origin)
            for load in loads:
                answer = answer or _unfit_islands(sums, graph, load, origin)
                answer = answer or _unfit_row(sums, graph, load, origin, tuning)
        if answer:
            return answer
    return None


def _too_many_islands(model: Model, graph: Adjacency, most: int, origin: int) -> Answer | None:
    islands, k = int(graph.component.max()) + 1, int(model.counts[-1])
    if islands <= k * most or most < 1:
        return None
    words = (
        f"the rows fall into {islands:,} parts that no adjacent pair joins, "
        f"too many for {counted(k, 'cluster')} of {counted(most, 'piece')}{' each' * (k > 1)}"
    )
    return refuted("counting", [origin, *count_origins(model)], graph.outside_largest_component, words)


def _linked_across_islands(model: Model, graph: Adjacency, origin: int) -> Answer | None:
    components = model.components
    first = components.first_rows[components.of_row]
    for row in np.flatnonzero(graph.component != graph.component[first])[:1].tolist():
        rows = np.array([first[row], row])
        words = "two rows must stay together, but no path of adjacent rows joins them"
        return refuted("counting", [origin, *must_origins(model, rows)], rows, words)
    return None


def _loads(sums: SumBounds, tuning: IslandTuning) -> Iterator[_BoundedSum]:
    same: dict[bytes, list[int]] = {}
    for entry in np.flatnonzero(sums.is_increasing & sums.is_for_each)[: tuning.entries].tolist():
        key = b"" if sums.is_size(entry) else sums.rows(entry).tobytes() + sums.coefficients(entry).tobytes()
        same.setdefault(key, []).append(entry)
    for entries in same.values():
        under, over = max(entries, key=sums.low.__getitem__), min(entries, key=sums.high.__getitem__)
        low, high, slack = float(sums.low[under]), float(sums.high[over]), float(sums.slack[under])
        origins = [int(sums.origin[under])] * (low > 0) + [int(sums.origin[over])] * (high < math.inf)
        floor, ceiling = sums.shown(under, max(low, 0.0)), sums.shown(over, min(high, 1e300))
        yield _BoundedSum(under, sums.row_values(under), low - slack, high + slack, floor, ceiling, origins)


def _unfit_islands(sums: SumBounds, graph: Adjacency, load: _BoundedSum, origin: int) -> Answer | None:
    """Each island is divided into a whole number of clusters."""
    if not graph.component.any() or load.high <= 0:
        return None
    totals, sizes, model = np.bincount(graph.component, load.values), np.bincount(graph.component), sums.model
    least = np.maximum(np.ceil(totals / load.high), 1)
    most = np.minimum(np.floor(totals / load.low), sizes) if load.low > 0 else sizes
    if len(unfit := np.flatnonzero(least > most)):
        island = unfit[sizes[unfit].argmin()]
        who = f"{ONE_ROW} is adjacent to no other, and" if sizes[island] == 1 else "an island"
        why = f"which no number of clusters from {load.floor} to {load.ceiling} adds up to"
        why = why if most[island] else f"under the {load.floor} that each cluster needs"
        why = why if least[island] <= sizes[island] else f"too much for clusters of at most {load.ceiling}"
        words = f"{who} has {sums.amount(load.entry, totals[island])}, {why}"
        kind = "reach" if sizes[island] == 1 else "counting"
        return refuted(kind, [origin, *load.origins], np.flatnonzero(graph.component == island), words)
    if least.sum() > model.counts[-1] or most.sum() < model.counts[0]:
        is_short = least.sum() > model.counts[-1]
        need = (
            f"need {figure(least.sum())} clusters of at most {load.ceiling}"
            if is_short
            else f"fill only {counted(int(most.sum()), 'cluster')} of at least {load.floor}"
        )
        words = f"the rows fall into {len(totals):,} parts that no adjacent pair joins, and those {need}"
        return refuted(
            "counting", [origin, *load.origins, *count_origins(model)], graph.outside_largest_component, words
        )
    return None


def _unfit_row(
    sums: SumBounds, graph: Adjacency, load: _BoundedSum, origin: int, tuning: IslandTuning
) -> Answer | None:
    values = load.values
    heavy = np.flatnonzero((values < load.low) & (values > tuning.heavy_share * load.high))
    for row in heavy[np.argsort(-values[heavy], kind="stable")[: tuning.heavy_rows]].tolist():
        if (tried := _connected_sets_short(graph.neighbours, load, row, tuning.connected_sets)) is not None:
            words = f"{ONE_ROW} has {sums.amount(load.entry, values[row])}, under the {load.floor} that a cluster needs, "
            words += (
                f"and is over {load.ceiling} with even its lightest neighbour"
                if tried == 1
                else f"and no connected set round it comes to between that and {load.ceiling}"
            )
            return refuted("reach", [origin, *load.origins], np.array([row]), words)
    return None


def _connected_sets_short(neighbours: Sets, load: _BoundedSum, row: int, most: int) -> int | None:
    """How many connected sets hold this row and are within the ceiling, if they are few and none reaches the floor.

    Each is listed once: a candidate is taken in one branch, and never offered again in the later ones.
    """
    first = neighbours[row].tolist()
    stack, count = [(float(load.values[row]), first, {row, *first})], 0
    while stack:
        total, candidates, seen = stack.pop()
        if total >= load.low or (count := count + 1) + len(stack) > most:
            return None
        for place, other in enumerate(candidates):
            if total + load.values[other] <= load.high:
                fresh = [each for each in neighbours[other].tolist() if each not in seen]
                stack.append((total + load.values[other], candidates[place + 1 :] + fresh, seen.union(fresh)))
                if len(stack) > most:
                    return None
    return count
