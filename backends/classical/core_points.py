"""DBSCAN's core rows, and the rows within the radius of those. A core row's neighbours are never all kept.

Distances are compared as scikit-learn compares them, so that a pair at exactly the radius falls on the same side.
"""

from typing import NamedTuple

import numpy as np

from knowclust.backends.classical import memory
from knowclust.backends.classical.call import Call
from knowclust.backends.classical.constrained_forest import ConstrainedForest
from knowclust.support.arrays import Bools, Ints, no_ints, offsets
from knowclust.support.geometry.kdtree import STACK, KDTree, between, next_node, to_box
from knowclust.support.geometry.threshold_graph import links_by_tree
from knowclust.support.jit import kernel

_CHUNK_PRODUCTS = 2e9  # How many coordinates are multiplied between two looks at the clock.


class CorePoints(NamedTuple):
    is_core: Bools
    cores: Ints  # The same rows. Where a tree found them, they are in its order, which suits caches.
    links: Ints  # (m, 2): a spanning forest of the pairs of core rows within the radius of each other.
    border: Ints  # Each other row, once for each core row within its radius,
    beside: Ints  # and those core rows.


def core_points(call: Call, radius: float) -> CorePoints:
    cores, links, rows, others = (_by_tree if call.has_few_columns else _by_pairs)(call, min(radius, 1e150))
    is_core = np.zeros(call.model.n, np.bool_)
    is_core[cores] = True
    return CorePoints(is_core, cores, links, rows[is_core[others]], others[is_core[others]])


def _need_room(call: Call, pairs: int) -> None:
    purpose = "the neighbours of sparse rows"
    memory.require(48.0 * pairs, call.name, purpose, "lower `min_samples`, or use `auto`")


def _by_tree(call: Call, radius: float) -> tuple[Ints, Ints, Ints, Ints]:
    """Counting stops at `min_samples` and linking passes over what is linked, so dense places cost no more."""
    call.poll("finding core rows")
    expired = call.budget.expired
    points, least, square = call.metric.coordinates, call.options["min_samples"], radius * radius
    tree, counts = KDTree.of(points, expired), np.full(len(points), least)
    tree.visit(_find_neighbours, square, counts, no_ints(), no_ints(), expired=expired)
    cores = tree.rows[counts == least]
    counts[counts == least] = 0
    _need_room(call, int(counts.sum()))
    found = np.empty(counts.sum(), np.int64)
    tree.visit(_find_neighbours, square, counts, offsets(counts), found, expired=expired)
    rows, others = np.repeat(tree.rows, counts), tree.rows[found]
    call.poll("joining core rows")
    if not len(cores):
        return cores, np.zeros((0, 2), np.int64), rows, others
    tree = KDTree.of(points[cores], expired)
    return cores[tree.rows], cores[links_by_tree(tree, square, False, expired)], rows, others


def _by_pairs(call: Call, radius: float) -> tuple[Ints, Ints, Ints, Ints]:
    from sklearn.neighbors import NearestNeighbors

    points, (n, d), least = call.metric.points, call.metric.points.shape, call.options["min_samples"]
    if not call.metric.is_sparse and np.abs(points[0]).max() > 1e3 * radius:
        points = points - points[0]  # Distances come from products, which lose digits far from zero.
    index = NearestNeighbors(radius=radius, algorithm="brute").fit(points)
    most_rows = _CHUNK_PRODUCTS / (n * (8 + (points.nnz / n if call.metric.is_sparse else d)))
    is_core, forest = np.zeros(n, np.bool_), ConstrainedForest.of(n)
    links, around_sparse, kept, done, step = [], [], 0, 0, call.tuning.chunk_pairs // n
    while done < n:
        call.poll("finding neighbours", done / n)
        rows = np.arange(done, min(n, done + max(16, int(min(step, most_rows)))))
        lists = index.radius_neighbors(points[rows], return_distance=False)
        sizes, others = np.fromiter(map(len, lists), np.int64), np.concatenate(lists).astype(np.int64)
        is_core[rows] = np.maximum(sizes, 1) >= least
        owners = np.repeat(rows, sizes)
        # A pair of core rows is met once both are known to be so, at the later one.
        both = np.flatnonzero(is_core[owners] & is_core[others] & (others < owners))
        made = both[forest.join(owners[both], others[both])]
        links.append(np.column_stack([owners[made], others[made]]))
        sparse = np.flatnonzero(~is_core[owners])
        around_sparse.append(np.column_stack([owners[sparse], others[sparse]]))
        _need_room(call, kept := kept + len(sparse))
        done, step = done + len(rows), min(8 * len(rows), call.tuning.chunk_pairs // (1 + int(sizes.mean())))
    rows, others = np.concatenate(around_sparse).T
    return np.flatnonzero(is_core), np.concatenate(links), rows, others


@kernel
def _find_neighbours(
    tree: KDTree, bound: float, counts: Ints, starts: Ints, found: Ints, leaf: int, steps: int
) -> int:
    """Seek `counts[i]` points within `bound` of point i, and lower it to how many there are.

    Unless `found` is empty, they are listed there from `starts[i]`.
    """
    points, span, stack = tree.points, tree.span, np.empty(STACK, np.int64)
    while leaf < len(span) and steps > 0:
        for i in range(span[leaf, 0], span[leaf, 1]):
            stack[0], depth, above, count = leaf, 1, leaf, 0
            while count < counts[i] and (depth or above > 1):
                node, depth, above = next_node(stack, depth, above)
                steps -= 1
                if to_box(tree, i, node) > bound:
                    continue
                if 2 * node < len(span):
                    stack[depth], stack[depth + 1] = 2 * node, 2 * node + 1
                    depth += 2
                    continue
                steps -= span[node, 1] - span[node, 0]
                for j in range(span[node, 0], span[node, 1]):
                    if between(points, i, j) <= bound:
                        if len(found):
                            found[starts[i] + count] = j
                        count += 1
                        if count == counts[i]:
                            break
            counts[i] = count
        leaf += 1
    return leaf
