"""Constrained agglomerative clustering (Davidson and Ravi): merge the closest two clusters that the rules allow."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from knowclust.backends.classical import lance_williams, memory
from knowclust.backends.classical.call import Call
from knowclust.backends.classical.constrained_forest import ConstrainedForest
from knowclust.backends.classical.dendrogram import Dendrogram
from knowclust.backends.classical.lance_williams import MergeState
from knowclust.backends.classical.rules import UpperBounds
from knowclust.backends.memetic import distances
from knowclust.compiler.model.metric import great_circle
from knowclust.compiler.terms.diameter import Diameter
from knowclust.compiler.terms.disjunctions import Bicliques
from knowclust.compiler.terms.linear import Cliques, Linear
from knowclust.compiler.terms.links import CannotLinks
from knowclust.support.arrays import Floats, Ints, Sets, Sparse, no_floats
from knowclust.support.geometry.spanning import minimum_spanning_tree

_CHUNK_CELLS = 500_000
_STEPS_PER_CALL = 5_000_000
_NO_BOUNDS = np.zeros((0, 0)), no_floats()


def by_spanning_tree(call: Call) -> Dendrogram:
    """Single linkage where nothing keeps rows apart: it merges along the rows' minimum spanning tree."""
    call.poll("merging")
    components = call.model.components
    a, b, lines = minimum_spanning_tree(call.metric.coordinates, call.budget.expired)
    a, b = components.of_row[a], components.of_row[b]
    made = ConstrainedForest.of(components.count).join(a, b)
    heights = _lengths(np.square(lines), call.metric.kind)
    return Dendrogram.of_merges(components, np.column_stack([a, b])[made], heights[made], 1)


class Agglomeration:
    def __init__(self, call: Call) -> None:
        self.call, self.count = call, call.model.components.count
        self.method = lance_williams.METHODS.index(call.name)
        # The merges up to a checkpoint, the clusters left then, and their linkages: where growing again can start.
        self._checkpoint: tuple[Ints, Floats, Ints, MergeState] | None = None

    def grow(self) -> Dendrogram:
        call, count, (coefficients, most) = self.call, self.count, _upper_bounds(self.call)
        kept = min(count, max(call.tuning.checkpoint_clusters, count // 4))
        memory.require(
            4.0 * (count**2 + kept**2) + 8.0 * count * len(most),
            call.name,
            f"the distances between {count:,} {'rows' if count == call.model.n else 'must-link components'}",
            "`divisive` gives a hierarchy, and `auto` a clustering, in memory that grows only with the rows",
        )
        state = _singletons(call, self.method)
        bounds = _forbid_by_rules(call, state.linkages, coefficients, most), most
        made = self._merge(state, 0, count - kept, bounds)
        if made == count - kept:
            left, linkages = np.flatnonzero(state.masses), np.empty(kept * (kept - 1) // 2)
            lance_williams.copy_linkages(state.linkages, count, left, linkages)
            copy = MergeState.of(linkages, state.masses[left])
            self._checkpoint = state.pairs[:made], state.heights[:made], left, copy
        fewest = self._finish(state, made, bounds)
        return self._tree(state.pairs, state.heights, fewest)

    def regrow(self, groups: Ints, pieces: int) -> Dendrogram:
        """The tree in which components merge within their own group first. Groups are unions of a cut into `pieces`."""
        checkpoint, self._checkpoint = self._checkpoint, None
        if checkpoint is None or pieces > len(checkpoint[2]):
            state = _singletons(self.call, self.method)
            checkpoint = state.pairs[:0], no_floats(), np.arange(self.count), state
        pairs, heights, left, state = checkpoint
        lance_williams.forbid_between_groups(state.linkages, groups[left])
        fewest = self._finish(state, 0, _NO_BOUNDS)
        return self._tree(np.r_[pairs, left[state.pairs]], np.r_[heights, state.heights], fewest)

    def _finish(self, state: MergeState, made: int, bounds: tuple[Floats, Floats]) -> int:
        """Make every merge that is allowed, and then the rest. Returns how many clusters there were in between."""
        made = self._merge(state, made, len(state.pairs), bounds)
        lance_williams.allow_all(state)
        self._merge(state, made, len(state.pairs), _NO_BOUNDS)
        return len(state.masses) - made

    def _merge(self, state: MergeState, made: int, wanted: int, bounds: tuple[Floats, Floats]) -> int:
        """Merge until so many merges are made or no pair is allowed, and return how many there are."""
        is_stuck = False
        while made < wanted and not is_stuck:
            self.call.poll("merging", made / len(state.masses))
            made, is_stuck = lance_williams.merge(state, self.method, *bounds, made, wanted, _STEPS_PER_CALL)
        return made

    def _tree(self, pairs: Ints, linkages: Floats, fewest: int) -> Dendrogram:
        heights = np.sqrt(linkages) if self.method >= lance_williams.CENTROID else linkages
        return Dendrogram.of_merges(self.call.model.components, pairs, heights, fewest)


def _singletons(call: Call, method: int) -> MergeState:
    """Each component as a cluster. The linkages of centroid and Ward are squared."""
    metric, components, weights = call.metric, call.model.components, call.row_weights
    masses = np.bincount(components.of_row, weights).astype(np.float64)
    shares, order = weights / masses[components.of_row], components.rows.members
    linkages = np.zeros(components.count * (components.count - 1) // 2)
    for first in range(0, len(linkages) if method == lance_williams.SINGLE else 0, _STEPS_PER_CALL):
        call.poll("measuring distances", 0.0)  # Filling gigabytes takes seconds.
        linkages[first : first + _STEPS_PER_CALL] = np.inf
    points = metric.points.astype(np.float64)
    if method >= lance_williams.CENTROID:
        from scipy.sparse import csr_array

        averaging = csr_array((shares[order], order, components.rows.starts))
        points = averaging @ (points if metric.is_sparse else points - points[0])
        owners, shares = np.arange(components.count), masses
    else:
        points, owners, shares = points[order], components.of_row[order], shares[order]
    for first, squares in _squares(call, points):
        if method < lance_williams.CENTROID:
            squares = _lengths(squares, metric.kind)
        lance_williams.fold(linkages, squares, owners[first:], shares[first:], method, components.count)
    return MergeState.of(linkages, masses)


def _lengths(squares: Floats, kind: str) -> Floats:
    if kind == "cosine":
        return squares / 2
    lines = np.sqrt(squares, out=squares)
    if kind == "geo":
        return great_circle(lines)
    return lines


def _squares(call: Call, points: Any) -> Iterator[tuple[int, Floats]]:
    """A few rows at a time: the first one's position, and their squared distances to every row from it on."""
    n, first = points.shape[0], 0
    while first < n:
        call.poll("measuring distances", 1 - (1 - first / n) ** 2)
        rows = points[first : first + min(128, max(16, _CHUNK_CELLS // (n - first)))]
        if isinstance(points, np.ndarray):
            yield first, distances.all_squares(rows, points[first:], call.pool)
        else:
            from sklearn.metrics.pairwise import euclidean_distances

            yield first, np.ascontiguousarray(euclidean_distances(rows, points[first:], squared=True))
        first += rows.shape[0]


def _upper_bounds(call: Call) -> tuple[Sparse, Floats]:
    """The upper bounds that a cluster could break: their coefficients by component, and their values."""
    bounds = UpperBounds.of(call.model[Linear], call.model.n)
    binding = np.flatnonzero(~bounds.is_redundant)
    return bounds.coefficients.take(binding).renamed(call.model.components.of_row), bounds.most[binding]


def _forbid_by_rules(call: Call, linkages: Floats, coefficients: Sparse, most: Floats) -> Floats:
    """Forbid the pairs of components that may not merge. Returns the coefficients as a dense array of bounds by components."""
    model = call.model
    component, count = model.components.of_row, model.components.count
    cannot, cliques, bicliques = model[CannotLinks], model[Cliques], model[Bicliques]
    each = np.arange(len(cannot) + 1)
    sides = [(Sets(each, cannot.a), Sets(each, cannot.b)), (cliques.rows, cliques.rows)]
    for left, right in [*sides, (bicliques.left, bicliques.right)] if len(bicliques) else sides:
        lance_williams.forbid_across(
            linkages, left.starts, component[left.members], right.starts, component[right.members], count
        )
    order = model.components.rows.members
    for metric, limit, _ in model[Diameter].distinct_bounds():
        for first, squares in _squares(call, metric.coordinates[order]):
            lance_williams.forbid_far(linkages, squares, component[order[first:]], limit * limit, count)
    lance_williams.forbid_over_bounds(
        linkages, coefficients.starts, coefficients.members, coefficients.values, most, count
    )
    return coefficients.dense(count)
