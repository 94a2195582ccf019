"""The verifier's own distances from rows to given centres. It reads a metric's data, and calls none of its methods."""

import numpy as np

from knowclust.compiler.model.metric import EARTH_RADIUS_KM
from knowclust.compiler.model.site_metric import Coordinates, Matrix, Paths, SiteMetric, SparseDistances
from knowclust.support.arrays import Floats, Ints

_CHUNK_CELLS = 2_000_000


def measured_lengths(metric: SiteMetric, rows: Ints, sites: Ints) -> Floats:
    """Pair by pair, in the user's units."""
    if isinstance(metric, Matrix):
        return metric.cells[rows, sites]
    if isinstance(metric, SparseDistances):
        listed = metric.pairs
        is_listed = (
            type(listed)(listed.starts, listed.members, np.ones(len(listed.members))).at(rows, sites) > 0
        )
        return np.where(is_listed, listed.at(rows, sites), np.inf)
    if isinstance(metric, Paths):
        return _along_paths(metric, metric.row_vertices[rows], metric.site_vertices[sites])
    assert isinstance(metric, Coordinates), f"the verifier cannot measure by {type(metric).__name__}"
    lines, step = np.empty(len(rows)), max(1, _CHUNK_CELLS // metric.points.shape[1])
    for at in range(0, len(rows), step):
        offsets = metric.points[rows[at : at + step]] - metric.positions[sites[at : at + step]]
        lines[at : at + step] = np.linalg.norm(offsets, 1 if metric.norm == "manhattan" else 2, axis=1)
    if metric.norm == "geo":
        return 2 * EARTH_RADIUS_KM * np.arcsin((lines / 2 / EARTH_RADIUS_KM).clip(max=1))
    return lines**2 / 2 if metric.norm == "cosine" else lines


def _along_paths(metric: Paths, ends: Ints, starts: Ints) -> Floats:
    """One search from all the centres at once settles the rows whose own is the nearest, and shorter ones most of the rest."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import dijkstra

    graph, count = metric.graph, len(metric.graph)
    if not len(ends):
        return np.zeros(0)
    arcs = csr_array((graph.values, graph.members, graph.starts), (count, count))
    nearest, _, source = dijkstra(arcs, indices=np.unique(starts), min_only=True, return_predecessors=True)
    lengths = np.where(source[ends] == starts, nearest[ends], np.inf)
    for limit in (float(nearest[ends].max()) * (1 + 1e-9), np.inf):
        left = np.flatnonzero(np.isinf(lengths))
        sources, place = np.unique(starts[left], return_inverse=True)
        for first in range(0, len(sources), step := max(1, _CHUNK_CELLS // count)):
            here = (place >= first) & (place < first + step)
            table = dijkstra(arcs, indices=sources[first : first + step], limit=limit)
            lengths[left[here]] = table[place[here] - first, ends[left[here]]]
    return lengths
