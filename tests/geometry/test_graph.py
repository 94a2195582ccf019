import numpy as np
import pytest
import rustworkx
from scipy.sparse import csgraph, csr_array

from knowclust.support import graphs
from knowclust.support.arrays import Sets


@pytest.mark.parametrize(("n", "edges"), [(1, 0), (6, 4), (12, 40), (60, 200), (8000, 30_000)])
def test_peeling_colouring_and_paths(n, edges):
    a, b = np.random.default_rng(n).integers(0, n, (2, edges))
    ours, theirs = graphs.from_edges(n, a, b), rustworkx.PyGraph(multigraph=False)
    a, b = a[a != b], b[a != b]
    theirs.add_nodes_from(range(n))
    theirs.add_edges_from_no_data(list(zip(a.tolist(), b.tolist(), strict=True)))
    peeling = graphs.peel(ours)
    assert dict(enumerate(peeling.core.tolist())) == rustworkx.core_number(theirs)
    colours = graphs.colour_greedily(ours, peeling.order[::-1])
    assert (colours[a] != colours[b]).all() and colours.max() <= peeling.degeneracy
    core = graphs.subgraph(ours, np.flatnonzero(peeling.hard_part(peeling.degeneracy)))
    assert core.sizes.min() == peeling.degeneracy
    lengths = rustworkx.dijkstra_shortest_path_lengths(theirs, 0, lambda _: 1)
    for end in range(1, min(n, 12)):
        path = graphs.shortest_path(ours, 0, end)
        assert len(path) - 1 == lengths[end] if end in lengths else path is None


@pytest.mark.parametrize("n", [1, 5, 9, 40, 200, 30_000])
def test_strong_components(n):
    a, b = np.random.default_rng(n).integers(0, n, (2, n * 3 // 2))
    ours = graphs.strong_components(Sets.from_pairs(n, a, b))
    count, theirs = csgraph.connected_components(
        csr_array((np.ones(len(a)), (a, b)), (n, n)), connection="strong"
    )
    assert ours.max() + 1 == count == len(set(zip(ours, theirs, strict=True)))
    assert (ours[a] >= ours[b]).all()
