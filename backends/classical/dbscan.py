"""DBSCAN with links.

A noise row is a cluster of its own: it keeps every cannot-link, and a row with a must-link is never noise.
"""

import numpy as np

from knowclust.backends.answer import Answer
from knowclust.backends.classical.call import Call
from knowclust.backends.classical.density import Density, density
from knowclust.backends.classical.forest import Forest
from knowclust.backends.classical.rules import cannot_pairs, refuse_beyond
from knowclust.compiler.space import Space
from knowclust.grammar.errors import Error
from knowclust.support.arrays import Bools, Floats, Ints
from knowclust.support.geometry.neighbours import nearest_rows
from knowclust.support.geometry.queries import distances

_CHUNK_PAIRS = 4_000_000
_SAMPLE_ROWS = 2000
_CORE_SHARE = 0.9
_NEAREST = 8  # So many nearest rows nearly always hold a dense place together.


def solve(call: Call) -> Answer:
    refuse_beyond(call)
    call.need_neighbours()
    form, space, block = call.form, call.space, call.form.blocks.of_row
    a, b = (block[rows] for rows in cannot_pairs(call))
    if (a == b).any():
        from knowclust.backends import exact

        return exact.decide(form, call.budget.for_exact_search())
    eps = call.options["eps"] or space.from_line(_usual_reach(call))
    found = density(call, reach := space.to_line(eps))
    forest = Forest(form.blocks.count)
    forest.join(block[found.links[:, 0]], block[found.links[:, 1]])
    if len(a):
        forest = _regrown(call, found, reach, forest.roots(), a, b)
    _attach(forest, block, found)
    labels, noise = _numbered(forest.roots()[block], found.is_core)
    _check_count(call, labels, noise)
    note = "" if call.options["eps"] else f"eps was set to {eps:.6g}"
    return call.found(labels, note, noise=noise, core=found.is_core, eps=eps)


def _usual_reach(call: Call) -> float:
    n, others = call.form.n, min(call.options["min_samples"], call.form.n) - 1
    if n < 2:
        return 1.0
    count = max(1, min(n, _SAMPLE_ROWS, _CHUNK_PAIRS // (others + 1)))
    rows = np.random.default_rng(call.budget.seed).choice(n, count, replace=False)
    lengths = nearest_rows(call.space.points, max(others, 1), call.budget.expired, rows=rows)[0]
    return float(np.quantile(lengths[:, -1], _CORE_SHARE)) * (1 + 1e-9) or 1e-100


def _regrown(call: Call, found: Density, reach: float, roots: Ints, a: Ints, b: Ints) -> Forest:
    """Grow each cluster that holds a cannot-link again, closest pairs first, passing over those that break one.

    The pairs in reach may be billions, so it goes by each core row's nearest, and by the links that span the cluster.
    """
    budget, block, forest = call.budget, call.form.blocks.of_row, Forest(len(roots), a, b)
    is_torn = np.isin(roots, roots[a][roots[a] == roots[b]])
    forest.join(np.flatnonzero(~is_torn), roots[~is_torn])
    if len(rows := found.cores[is_torn[block[found.cores]]]) < 2:
        return forest
    call.poll("dividing clusters")
    count, links = min(_NEAREST, len(rows) - 1), found.links[is_torn[block[found.links[:, 0]]]]
    lengths, nearest = nearest_rows(call.space.points[rows], count, budget.expired, budget.threads)
    is_repeat = (nearest < np.arange(len(rows))[:, None]) & (lengths < lengths[:, -1][nearest])
    owners, ranks = np.nonzero((lengths <= reach) & ~is_repeat)
    these, those = np.r_[rows[owners], links[:, 0]], np.r_[rows[nearest[owners, ranks]], links[:, 1]]
    order = np.argsort(np.r_[lengths[owners, ranks], _lengths(call.space, *links.T)], kind="stable")
    for first in range(0, len(order), _CHUNK_PAIRS):
        call.poll("dividing clusters", first / len(order))
        pairs = order[first : first + _CHUNK_PAIRS]
        forest.join(block[these[pairs]], block[those[pairs]])
    return forest


def _lengths(space: Space, a: Ints, b: Ints) -> Floats:
    if space.is_sparse:
        return np.sqrt(np.asarray((space.points[a] - space.points[b]).power(2).sum(axis=1)).ravel())
    return distances(space.dense, a, b)


def _first_core_rows(roots: Ints, is_core: Bools) -> Ints:
    """For each root that rows have: its first core row, or the number of rows."""
    first = np.full(len(roots), len(roots))
    np.minimum.at(first, roots[is_core], np.flatnonzero(is_core))
    return first


def _attach(forest: Forest, block: Ints, found: Density) -> None:
    """A block with no core row joins the first cluster in reach that the links allow, as in scikit-learn."""
    roots, border, beside = forest.roots()[block], found.border, found.beside
    first = _first_core_rows(roots, found.is_core)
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
