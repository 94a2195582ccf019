"""DBSCAN with links.

A noise row is a cluster of its own: it keeps every cannot-link, and a row with a must-link is never noise.
Neighbourhoods are read a few at a time and not kept, so memory grows only with the rows.
"""

from collections.abc import Iterator

import numpy as np

from knowclust.backends.classical import memory
from knowclust.backends.classical.call import Call
from knowclust.backends.classical.forest import Forest
from knowclust.backends.classical.rules import cannot_pairs, refuse_beyond
from knowclust.backends.contract import Answer
from knowclust.compiler.arrays import Bools, Floats, Ints, no_floats, no_ints
from knowclust.compiler.features import TREE_COLUMNS, nearest_rows
from knowclust.grammar.errors import Error

_CHUNK_PAIRS = 4_000_000
_CHUNK_PRODUCTS = 2e9  # Without a tree: how many coordinates are multiplied between two looks at the clock.
_SAMPLE_ROWS = 2000
_CORE_SHARE = 0.9


def solve(call: Call) -> Answer:
    refuse_beyond(call)
    form, space, block = call.form, call.space, call.form.blocks.of_row
    a, b = cannot_pairs(call)
    if (block[a] == block[b]).any():
        from knowclust.backends import exact

        return exact.decide(form, call.budget.for_exact_search())
    eps = call.options["eps"] or space.from_line(_usual_reach(call))
    near = Neighbourhoods(call, space.to_line(eps))
    forest = Forest(form.blocks.count)
    is_core, sizes, border, beside = _scan(call, near, forest)
    roots = forest.roots()
    if len(a):
        forest = _regrown(call, near, roots, block[a], block[b], is_core, sizes)
    _attach(forest, block, is_core, border, beside)
    labels, noise = _numbered(forest.roots()[block], is_core)
    _check_count(call, labels, noise)
    note = "" if call.options["eps"] else f"eps was set to {eps:.6g}"
    return call.found(labels, note, noise=noise, core=is_core, eps=eps)


def _usual_reach(call: Call) -> float:
    n, others = call.form.n, min(call.options["min_samples"], call.form.n) - 1
    if n < 2:
        return 1.0
    count = max(1, min(n, _SAMPLE_ROWS, _CHUNK_PAIRS // (others + 1)))
    rows = np.random.default_rng(call.budget.seed).choice(n, count, replace=False)
    lengths = nearest_rows(call.space.points, max(others, 1), call.budget.expired, rows=rows)[0]
    return float(np.quantile(lengths[:, -1], _CORE_SHARE)) * (1 + 1e-9) or 1e-100


class Neighbourhoods:
    """The rows within reach of each row, itself included, as scikit-learn finds them."""

    def __init__(self, call: Call, reach: float) -> None:
        from sklearn.neighbors import NearestNeighbors

        points, (n, d) = call.space.points, call.space.points.shape
        by_tree = not call.space.is_sparse and d <= TREE_COLUMNS
        if not (by_tree or call.space.is_sparse) and np.abs(points[0]).max() > 1e3 * reach:
            points = points - points[0]  # Distances then come from products, which lose digits far from zero.
        self._call, self._points = call, points
        width = points.nnz / n if call.space.is_sparse else d
        self._most_rows = 20_000 if by_tree else max(16, int(_CHUNK_PRODUCTS / (n * (width + 8))))
        algorithm = "kd_tree" if by_tree else "brute"
        self._index = NearestNeighbors(radius=min(reach, 1e150), algorithm=algorithm).fit(points)

    def of(self, rows: Ints, measured: bool = False) -> Iterator[tuple[Ints, Ints, Ints, Floats]]:
        """A few rows at a time: the rows, how many neighbours each has, those, and if `measured` their distances."""
        done, step = 0, max(16, _CHUNK_PAIRS // self._call.form.n)
        while done < len(rows):
            self._call.poll("finding neighbours", done / len(rows))
            part = rows[done : done + min(step, self._most_rows)]
            found = self._index.radius_neighbors(self._points[part], return_distance=measured)
            lengths, lists = (np.concatenate(found[0]), found[1]) if measured else (no_floats(), found)
            sizes = np.fromiter(map(len, lists), np.int64, len(part))
            yield part, sizes, np.concatenate(lists).astype(np.int64, copy=False), lengths
            done, step = (
                done + len(part),
                max(16, min(8 * len(part), _CHUNK_PAIRS // (1 + int(sizes.mean())))),
            )


def _scan(call: Call, near: Neighbourhoods, forest: Forest) -> tuple[Bools, Ints, Ints, Ints]:
    """Join the core rows that are in reach of each other.

    Returns which rows are core, each row's number of neighbours, and the pairs of another row and a core row.
    """
    n, least, block = call.form.n, call.options["min_samples"], call.form.blocks.of_row
    is_core, counts, border, beside, kept = np.zeros(n, np.bool_), np.zeros(n, np.int64), [], [], 0
    for rows, sizes, others, _ in near.of(np.arange(n)):
        counts[rows], is_core[rows] = sizes, np.maximum(sizes, 1) >= least
        forest.join_cores(rows, sizes, others, is_core, block)
        border.append(np.repeat(rows[sizes < least], sizes[sizes < least]))
        beside.append(others[np.repeat(sizes < least, sizes)])
        kept += len(border[-1])
        memory.require(
            48.0 * kept, call.name, "the neighbours of sparse rows", "lower `min_samples`, or use `auto`"
        )
    rows, others = np.concatenate(border), np.concatenate(beside)
    return is_core, counts, rows[is_core[others]], others[is_core[others]]


def _regrown(
    call: Call, near: Neighbourhoods, roots: Ints, a: Ints, b: Ints, is_core: Bools, sizes: Ints
) -> Forest:
    """Grow each cluster that holds a cannot-link again, closest pairs first, passing over those that break one."""
    block, forest = call.form.blocks.of_row, Forest(len(roots), a, b)
    is_torn = np.isin(roots, roots[a][roots[a] == roots[b]])
    forest.join(np.flatnonzero(~is_torn), roots[~is_torn])
    rows = np.flatnonzero(is_torn[block] & is_core)
    purpose = f"the neighbours of {len(rows):,} rows in clusters that a cannot-link divides"
    memory.require(
        32.0 * sizes[rows].sum(), call.name, purpose, "lower `eps`, or use `auto`, which needs little"
    )
    firsts, seconds, gaps = [no_ints()], [no_ints()], [no_floats()]
    for part, counts, others, lengths in near.of(rows, measured=True):
        owners = np.repeat(part, counts)
        kept = is_core[others] & (others < owners)
        firsts.append(block[owners[kept]])
        seconds.append(block[others[kept]])
        gaps.append(lengths[kept])
    order, these, those = (
        np.argsort(np.concatenate(gaps), kind="stable"),
        *map(np.concatenate, (firsts, seconds)),
    )
    for first in range(0, len(order), _CHUNK_PAIRS):
        call.poll("dividing clusters", first / len(order))
        forest.join(these[order[first : first + _CHUNK_PAIRS]], those[order[first : first + _CHUNK_PAIRS]])
    return forest


def _first_core_rows(roots: Ints, is_core: Bools) -> Ints:
    """For each root that rows have: its first core row, or the number of rows."""
    first = np.full(len(roots), len(roots))
    np.minimum.at(first, roots[is_core], np.flatnonzero(is_core))
    return first


def _attach(forest: Forest, block: Ints, is_core: Bools, border: Ints, beside: Ints) -> None:
    """A block with no core row joins the first cluster in reach that the links allow, as in scikit-learn."""
    roots = forest.roots()[block]
    first = _first_core_rows(roots, is_core)
    order = np.argsort(first[roots[beside]], kind="stable")
    is_loose = np.zeros(len(block), np.bool_)
    is_loose[block] = first[roots] == len(block)
    forest.join(block[border[order]], block[beside[order]], is_loose)


def _numbered(roots: Ints, is_core: Bools) -> tuple[Ints, Bools]:
    """Clusters by their first core row, then those that only must-links made, and last the noise rows."""
    n, sizes = len(roots), np.bincount(roots, minlength=len(roots))
    rank = _first_core_rows(roots, is_core)
    is_noise = (rank == n) & (sizes == 1)
    number = np.empty(n, np.int64)
    number[np.argsort(rank + is_noise + 2 * (sizes == 0), kind="stable")] = np.arange(n)
    return number[roots], is_noise[roots]


def _check_count(call: Call, labels: Ints, noise: Bools) -> None:
    k, stray = int(labels.max()) + 1, int(noise.sum())
    for rule in call.form.count_rules:
        if not rule.low <= k <= rule.high or k in rule.banned:
            reason = f"it finds the number of clusters itself: here {k - stray:,}"
            reason += f", and {stray:,} noise rows that each count as one more" if stray else ""
            if rule.origin < 0:
                raise Error(f"`dbscan` cannot minimise the clusters: {reason}", help="`auto` can")
            raise call.refusal(rule.origin, reason, "leave that line out, or change `eps`")
