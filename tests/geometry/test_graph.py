import itertools

import numpy as np
import pytest
import rustworkx

from knowclust.compiler import graph
from knowclust.compiler.arrays import Sets


@pytest.mark.parametrize(("n", "edges"), [(1, 0), (6, 4), (12, 40), (60, 200), (8000, 30_000)])
def test_peeling_colouring_and_paths(n, edges):
    a, b = np.random.default_rng(n).integers(0, n, (2, edges))
    ours, theirs = graph.from_edges(n, a, b), rustworkx.PyGraph(multigraph=False)
    a, b = a[a != b], b[a != b]
    theirs.add_nodes_from(range(n))
    theirs.add_edges_from_no_data(list(zip(a.tolist(), b.tolist(), strict=True)))
    peeling = graph.peel(ours)
    assert dict(enumerate(peeling.core.tolist())) == rustworkx.core_number(theirs)
    colours = graph.colour_greedily(ours, peeling.order[::-1])
    assert (colours[a] != colours[b]).all() and colours.max() <= peeling.degeneracy
    core = graph.subgraph(ours, np.flatnonzero(peeling.hard_part(peeling.degeneracy)))
    assert core.sizes.min() == peeling.degeneracy
    lengths = rustworkx.dijkstra_shortest_path_lengths(theirs, 0, lambda _: 1)
    for end in range(1, min(n, 12)):
        path = graph.shortest_path(ours, 0, end)
        assert len(path) - 1 == lengths[end] if end in lengths else path is None


def test_pairs_of_sets():
    left = Sets(np.array([0, 3, 3, 5]), np.array([1, 4, 6, 0, 2]))
    right = Sets(np.array([0, 1, 2, 4]), np.array([7, 8, 9, 3]))
    within = [pair for i in range(3) for pair in itertools.combinations(left[i], 2)]
    across = [pair for i in range(3) for pair in itertools.product(left[i], right[i])]
    assert list(zip(*graph.pairs_within(left), strict=True)) == within
    assert list(zip(*graph.pairs_across(left, right), strict=True)) == across
