"""Which rows are core rows, and which are in reach of those. A core row's neighbours are never all kept.

Distances are compared as scikit-learn compares them, so that a pair at exactly the reach falls on the same side.
"""

from typing import NamedTuple

import numpy as np

from knowclust.backends.classical import memory
from knowclust.backends.classical.call import Call
from knowclust.backends.classical.forest import link_cores
from knowclust.support.arrays import Bools, Floats, Ints, no_ints, offsets
from knowclust.support.geometry.kdtree import link_leaves
from knowclust.support.geometry.queries import Tree
from knowclust.support.jit import kernel
from knowclust.support.kernel_helpers import next_node, squared_to_box

_CHUNK_PAIRS = 4_000_000
_CHUNK_PRODUCTS = 2e9  # How many coordinates are multiplied between two looks at the clock.


class Density(NamedTuple):
    is_core: Bools
    cores: Ints  # The same rows. Where a tree found them, they are in its order, which suits caches.
    links: Ints  # (m, 2): a spanning forest of the pairs of core rows in reach of each other.
    border: Ints  # Each other row, once for each core row in its reach,
    beside: Ints  # and those core rows.


def density(call: Call, reach: float) -> Density:
    cores, links, rows, others = (_by_tree if call.has_few_columns else _by_pairs)(call, min(reach, 1e150))
    is_core = np.zeros(call.form.n, np.bool_)
    is_core[cores] = True
    return Density(is_core, cores, links, rows[is_core[others]], others[is_core[others]])


def _need_room(call: Call, pairs: int) -> None:
    purpose = "the neighbours of sparse rows"
    memory.require(48.0 * pairs, call.name, purpose, "lower `min_samples`, or use `auto`")


def _by_tree(call: Call, reach: float) -> tuple[Ints, Ints, Ints, Ints]:
    """Counting stops at `min_samples` and linking passes over what is linked, so dense places cost no more."""
    call.poll("finding core rows")
    points, least, square = call.space.dense, call.options["min_samples"], reach * reach
    tree, counts = Tree(points, call.budget.expired), np.full(len(points), least)
    tree.visit(_find_neighbours, square, counts, no_ints(), no_ints())
    cores = tree.rows[counts == least]
    counts[counts == least] = 0
    _need_room(call, int(counts.sum()))
    found = np.empty(counts.sum(), np.int64)
    tree.visit(_find_neighbours, square, counts, offsets(counts), found)
    rows, others = np.repeat(tree.rows, counts), tree.rows[found]
    call.poll("joining core rows")
    links = np.full((len(cores), 2), -1)
    if len(cores):
        tree = Tree(points[cores], call.budget.expired)
        joined = np.zeros(len(tree.span), np.bool_)
        tree.visit(link_leaves, square, False, np.arange(len(cores)), joined, links)
        cores = cores[tree.rows]
    return cores, cores[links[links[:, 0] >= 0]], rows, others


def _by_pairs(call: Call, reach: float) -> tuple[Ints, Ints, Ints, Ints]:
    from sklearn.neighbors import NearestNeighbors

    points, (n, d), least = call.space.points, call.space.points.shape, call.options["min_samples"]
    if not call.space.is_sparse and np.abs(points[0]).max() > 1e3 * reach:
        points = points - points[0]  # Distances come from products, which lose digits far from zero.
    index = NearestNeighbors(radius=reach, algorithm="brute").fit(points)
    most_rows = _CHUNK_PRODUCTS / (n * (8 + (points.nnz / n if call.space.is_sparse else d)))
    is_core, above, links = np.zeros(n, np.bool_), np.arange(n), np.full((n, 2), -1)
    sparse, neighbours, kept, done, step = [], [], 0, 0, _CHUNK_PAIRS // n
    while done < n:
        call.poll("finding neighbours", done / n)
        rows = np.arange(done, min(n, done + max(16, int(min(step, most_rows)))))
        lists = index.radius_neighbors(points[rows], return_distance=False)
        sizes, others = np.fromiter(map(len, lists), np.int64), np.concatenate(lists).astype(np.int64)
        is_core[rows] = np.maximum(sizes, 1) >= least
        link_cores.sized(10 * len(others))(rows, sizes, others, is_core, above, links)
        sparse.append(np.repeat(rows[sizes < least], sizes[sizes < least]))
        neighbours.append(others[np.repeat(sizes < least, sizes)])
        _need_room(call, kept := kept + len(sparse[-1]))
        done, step = done + len(rows), min(8 * len(rows), _CHUNK_PAIRS // (1 + int(sizes.mean())))
    return (
        np.flatnonzero(is_core),
        links[links[:, 0] >= 0],
        np.concatenate(sparse),
        np.concatenate(neighbours),
    )


@kernel
def _find_neighbours(
    points: Floats,
    span: Ints,
    low: Floats,
    high: Floats,
    bound: float,
    counts: Ints,
    starts: Ints,
    found: Ints,
    leaf: int,
    steps: int,
) -> int:
    """Seek `counts[i]` points within `bound` of point i, and lower it to how many there are.

    Unless `found` is empty, they are listed there from `starts[i]`.
    """
    stack = np.empty(128, np.int64)
    while leaf < len(span) and steps > 0:
        for i in range(span[leaf, 0], span[leaf, 1]):
            stack[0], depth, above, count = leaf, 1, leaf, 0
            while count < counts[i] and (depth or above > 1):
                node, depth, above = next_node(stack, depth, above)
                steps -= 1
                if squared_to_box(points, i, low, high, node) > bound:
                    continue
                if 2 * node < len(span):
                    stack[depth], stack[depth + 1] = 2 * node, 2 * node + 1
                    depth += 2
                    continue
                steps -= span[node, 1] - span[node, 0]
                for j in range(span[node, 0], span[node, 1]):
                    if squared_to_box(points, i, points, points, j) <= bound:
                        if len(found):
                            found[starts[i] + count] = j
                        count += 1
                        if count == counts[i]:
                            break
            counts[i] = count
        leaf += 1
    return leaf
