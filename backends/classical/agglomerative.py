"""Agglomerative clustering under rules: merge the closest two clusters that the rules allow, again and again."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from knowclust.backends.classical import memory, merging
from knowclust.backends.classical.call import Call
from knowclust.backends.classical.forest import Forest
from knowclust.backends.classical.rules import Caps
from knowclust.backends.classical.tree import Tree
from knowclust.backends.memetic import distances
from knowclust.compiler.space import EARTH_RADIUS_KM
from knowclust.support.arrays import Floats, Ints, Sets, Sparse, no_floats
from knowclust.support.geometry.spanning import shortest_tree
from knowclust.support.threads import Pool

_CHUNK_CELLS = 500_000
_STEPS_PER_CALL = 5_000_000
_STAGE_CLUSTERS = 400
_NO_CAPS = np.zeros((0, 0)), no_floats()


def by_spanning_tree(call: Call) -> Tree:
    """Single linkage where nothing keeps rows apart: it merges along the rows' minimum spanning tree."""
    call.poll("merging")
    blocks, (a, b, lines) = call.form.blocks, shortest_tree(call.space.dense, call.budget.expired)
    a, b = blocks.of_row[a], blocks.of_row[b]
    made, heights = Forest(blocks.count).join(a, b), _lengths(np.square(lines), call.space.metric)
    return Tree.of_merges(blocks, np.column_stack([a, b])[made], heights[made], 1)


class Agglomeration:
    def __init__(self, call: Call) -> None:
        self.call, self.method, self.count = call, merging.METHODS.index(call.name), call.form.blocks.count
        # The merges up to a late stage, the clusters left then, and their gaps: where growing again can start.
        self._stage: tuple[Ints, Floats, Ints, merging.State] | None = None

    def grow(self) -> Tree:
        call, count, (amounts, most) = self.call, self.count, _caps(self.call)
        kept = min(count, max(_STAGE_CLUSTERS, count // 4))
        memory.require(
            4.0 * (count**2 + kept**2) + 8.0 * count * len(most),
            call.name,
            f"the distances between {count:,} {'rows' if count == call.form.n else 'must-link blocks'}",
            "`divisive` gives a hierarchy, and `auto` a clustering, in memory that grows only with the rows",
        )
        with Pool(call.budget.threads) as pool:
            state = merging.State.of(*_gaps(call, self.method, pool))
            caps = _bar_by_rules(call, state.gaps, amounts, most, pool), most
        made = self._merge(state, 0, count - kept, caps)
        if made == count - kept:
            left, gaps = np.flatnonzero(state.masses), np.empty(kept * (kept - 1) // 2)
            merging.copy_gaps(state.gaps, count, left, gaps)
            self._stage = (
                state.pairs[:made],
                state.heights[:made],
                left,
                merging.State.of(gaps, state.masses[left]),
            )
        fewest = self._finish(state, made, caps)
        return self._tree(state.pairs, state.heights, fewest)

    def regrow(self, groups: Ints, pieces: int) -> Tree:
        """The tree in which blocks merge within their own group first. Groups are unions of a cut into `pieces`."""
        stage, self._stage = self._stage, None
        if stage is None or pieces > len(stage[2]):
            with Pool(self.call.budget.threads) as pool:
                state = merging.State.of(*_gaps(self.call, self.method, pool))
            stage = state.pairs[:0], no_floats(), np.arange(self.count), state
        pairs, heights, left, state = stage
        merging.bar_between_groups(state.gaps, groups[left])
        fewest = self._finish(state, 0, _NO_CAPS)
        return self._tree(np.r_[pairs, left[state.pairs]], np.r_[heights, state.heights], fewest)

    def _finish(self, state: merging.State, made: int, caps: tuple[Floats, Floats]) -> int:
        """Make every merge that is allowed, and then the rest. Returns how many clusters there were in between."""
        made = self._merge(state, made, len(state.pairs), caps)
        merging.lift_bars(state)
        self._merge(state, made, len(state.pairs), _NO_CAPS)
        return len(state.masses) - made

    def _merge(self, state: merging.State, made: int, wanted: int, caps: tuple[Floats, Floats]) -> int:
        """Merge until so many merges are made or no pair is allowed, and return how many there are."""
        is_stuck = False
        while made < wanted and not is_stuck:
            self.call.poll("merging", made / len(state.masses))
            made, is_stuck = merging.merge(state, self.method, *caps, made, wanted, _STEPS_PER_CALL)
        return made

    def _tree(self, pairs: Ints, gaps: Floats, fewest: int) -> Tree:
        heights = np.sqrt(gaps) if self.method >= merging.CENTROID else gaps
        return Tree.of_merges(self.call.form.blocks, pairs, heights, fewest)


def _gaps(call: Call, method: int, pool: Pool) -> tuple[Floats, Floats]:
    """The linkage between each two blocks (squared, for centroid and Ward), and the blocks' weights."""
    space, blocks, weights = call.space, call.form.blocks, call.row_weights
    masses = np.bincount(blocks.of_row, weights).astype(np.float64)
    shares, order = weights / masses[blocks.of_row], blocks.rows.members
    gaps = np.zeros(blocks.count * (blocks.count - 1) // 2)
    for first in range(0, len(gaps) if method == merging.SINGLE else 0, _STEPS_PER_CALL):
        call.poll("measuring distances", 0.0)  # Filling gigabytes takes seconds.
        gaps[first : first + _STEPS_PER_CALL] = np.inf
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


def _bar_by_rules(call: Call, gaps: Floats, amounts: Sparse, most: Floats, pool: Pool) -> Floats:
    """Bar the pairs of blocks that may not merge. Returns the amounts as a dense array of caps by blocks."""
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
    return loads
