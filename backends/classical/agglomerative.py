"""Agglomerative clustering under rules: merge the closest two clusters that the rules allow, again and again."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from knowclust.backends.classical import memory, merging
from knowclust.backends.classical.call import Call
from knowclust.backends.classical.rules import Caps
from knowclust.backends.classical.tree import Tree
from knowclust.backends.kmeans import distances
from knowclust.backends.kmeans.pool import Pool
from knowclust.compiler.arrays import Floats, Ints, Sets, Sparse, no_floats
from knowclust.compiler.space import EARTH_RADIUS_KM

_CHUNK_CELLS = 500_000
_STEPS_PER_CALL = 5_000_000
_FEATHER = 1e-9  # What a row of weight 0 weighs, beside the mean.


def agglomerate(call: Call, groups: Ints | None) -> Tree:
    """With `groups`, blocks merge within their own group first, and that stands in for the rules."""
    blocks, method = call.form.blocks, merging.METHODS.index(call.name)
    count, caps = blocks.count, _caps(call)
    memory.require(
        8.0 * count * (count / 2 + len(caps[1])),
        call.name,
        f"the distances between {count:,} {'rows' if count == call.form.n else 'must-link blocks'}",
        "`divisive` gives a hierarchy, and `auto` a clustering, in memory that grows only with the rows",
    )
    with Pool(call.budget.threads) as pool:
        gaps, masses = _gaps(call, method, pool)
        if groups is None:
            loads, most = _bar_by_rules(call, gaps, *caps, pool)
        else:
            merging.bar_between_groups(gaps, groups)
            loads, most = np.zeros((0, count)), no_floats()
    state = merging.State.of(gaps, masses)
    made = _merge_all(call, state, method, loads, most, 0)
    merging.lift_bars(state)
    _merge_all(call, state, method, np.zeros((0, count)), no_floats(), made)
    heights = np.sqrt(state.heights) if method >= merging.CENTROID else state.heights
    return Tree.of_merges(blocks, state.pairs, heights, count - made)


def _merge_all(call: Call, state: merging.State, method: int, loads: Floats, most: Floats, made: int) -> int:
    """Merge for as long as any pair is allowed, and return how many merges there are then."""
    is_done = False
    while not is_done:
        call.poll("merging", made / len(state.masses))
        made, is_done = merging.merge(state, method, loads, most, made, _STEPS_PER_CALL)
    return made


def _gaps(call: Call, method: int, pool: Pool) -> tuple[Floats, Floats]:
    """The linkage between each two blocks (squared, for centroid and Ward), and the blocks' weights."""
    space, blocks, weights = call.space, call.form.blocks, call.form.objective.weights
    weights = np.ones(call.form.n) if weights is None else np.maximum(weights, _FEATHER * weights.mean())
    masses = np.bincount(blocks.of_row, weights)
    shares, order = weights / masses[blocks.of_row], blocks.rows.members
    gaps = np.full(blocks.count * (blocks.count - 1) // 2, np.inf if method == merging.SINGLE else 0.0)
    points = space.points.astype(np.float64)
    if method >= merging.CENTROID:
        from scipy.sparse import csr_array

        averaging = csr_array((shares[order], order, blocks.rows.starts))
        points = averaging @ (points if space.is_sparse else points - points[0])
        owners, shares = np.arange(blocks.count), masses
    else:
        points, owners, shares = points[order], blocks.of_row[order], shares[order]
    for first, squares in _squares(call, points, pool):
        if method < merging.CENTROID:
            squares = _lengths(squares, space.metric)
        merging.fold(gaps, squares, owners[first:], shares[first:], method, blocks.count)
    return gaps, masses


def _lengths(squares: Floats, metric: str) -> Floats:
    if metric == "cosine":
        return squares / 2
    lines = np.sqrt(squares, out=squares)
    if metric == "geo":
        return 2 * EARTH_RADIUS_KM * np.arcsin(np.minimum(lines / (2 * EARTH_RADIUS_KM), 1))
    return lines


def _squares(call: Call, points: Any, pool: Pool) -> Iterator[tuple[int, Floats]]:
    """A few rows at a time: the first one's position, and their squared distances to every row from it on."""
    n, first = points.shape[0], 0
    while first < n:
        call.poll("measuring distances", 1 - (1 - first / n) ** 2)
        rows = points[first : first + min(128, max(16, _CHUNK_CELLS // (n - first)))]
        if isinstance(points, np.ndarray):
            yield first, distances.all_squares(rows, points[first:], pool)
        else:
            from sklearn.metrics.pairwise import euclidean_distances

            yield first, np.ascontiguousarray(euclidean_distances(rows, points[first:], squared=True))
        first += rows.shape[0]


def _caps(call: Call) -> tuple[Sparse, Floats]:
    """The caps that a cluster could break: each one's amounts by block, and its bound."""
    caps, block = Caps.of(call.form), call.form.blocks.of_row
    amounts = caps.amounts.take(np.flatnonzero(~caps.is_idle))
    by_block = Sparse.summing(len(amounts), amounts.owners, block[amounts.members], amounts.values)
    return by_block, caps.most[~caps.is_idle]


def _bar_by_rules(
    call: Call, gaps: Floats, amounts: Sparse, most: Floats, pool: Pool
) -> tuple[Floats, Floats]:
    """Bar the pairs of blocks that may not merge. Returns the caps by blocks, and their bounds."""
    form = call.form
    block, count = form.blocks.of_row, form.blocks.count
    each = np.arange(len(form.cannot) + 1)
    cliques, bicliques = form.cliques.rows, form.bicliques
    for left, right in (
        (Sets(each, form.cannot.a), Sets(each, form.cannot.b)),
        (cliques, cliques),
        (bicliques.left, bicliques.right),
    ):
        merging.bar_across(gaps, left.starts, block[left.members], right.starts, block[right.members], count)
    order = form.blocks.rows.members
    for width, _ in form.diameters:
        for first, squares in _squares(call, width.space.dense[order], pool):
            merging.bar_far(gaps, squares, block[order[first:]], width.limit * width.limit, count)
    merging.bar_overloads(gaps, amounts.starts, amounts.members, amounts.values, most, count)
    loads = np.zeros((len(amounts), count))
    loads[amounts.owners, amounts.members] = amounts.values
    return loads, most
