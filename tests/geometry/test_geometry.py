import subprocess
import sys

import numpy as np
import pytest
from scipy.cluster.hierarchy import linkage
from scipy.sparse import csgraph
from scipy.spatial.distance import cdist

from knowclust.support.arrays import connected_components
from knowclust.support.geometry import queries as geometry
from knowclust.support.geometry import spanning
from knowclust.support.geometry.tuning import GeometryTuning
from knowclust.support.interrupt import Stopped

TUNINGS = pytest.mark.parametrize("tuning", [GeometryTuning(), GeometryTuning(index_rows=0)])


def clouds():
    rng = np.random.default_rng(0)
    for n in (1, 2, 7, 30, 90, 700):
        for width in (1, 2, 3, 8):
            yield rng.normal(size=(n, width))
            yield rng.integers(0, 5, (n, width)) + 1.7e9  # Ties and repeats, far from zero.
    angles = rng.uniform(0, 2 * np.pi, 1500)
    yield np.c_[np.cos(angles), np.sin(angles)]
    yield rng.integers(0, 2, (1200, 40)) * 0.1  # Wide enough for matrix products, with ties at every bound.
    yield np.r_[rng.normal(size=(600, 40)), np.full((1, 40), 1e9)]


def lengths(points):
    rows = np.arange(len(points))
    table = geometry.distances(points, rows[:, None], rows)
    assert np.allclose(table, cdist(points, points))
    return table


@TUNINGS
@pytest.mark.parametrize("far", [False, True])
def test_links_span_exactly_the_pairs(far, tuning):
    for points in clouds():
        table = lengths(points)
        for bound in [-1, *np.quantile(table, [0, 0.004, 0.02, 0.5, 0.97, 0.999, 1], method="lower")]:
            a, b = (geometry.spanning_far_links if far else geometry.spanning_links)(
                points, bound, tuning=tuning
            )
            pairs = (table > bound) == far
            count = csgraph.connected_components(pairs)[0]
            assert pairs[a, b].all()
            assert connected_components(len(points), a, b)[0] == count == len(points) - len(a)


@TUNINGS
def test_diametral_pairs_are_exact(tuning):
    rng = np.random.default_rng(1)
    for points in clouds():
        table = lengths(points)
        for k in (1, 2, 9):
            labels = rng.integers(0, k, len(points))
            widths = np.array([table[np.ix_(labels == c, labels == c)].max(initial=0) for c in range(k)])
            for limit in (0, np.sort(widths)[k // 2]):
                a, b, length = geometry.diametral_pairs(points, labels, k, limit, tuning=tuning)
                assert labels[a].tolist() == labels[b].tolist() == np.flatnonzero(widths > limit).tolist()
                assert length.tolist() == table[a, b].tolist() == widths[widths > limit].tolist()


@pytest.mark.parametrize("k", [None, 3])
def test_isolated_rows_are_exact(k):
    rng = np.random.default_rng(2)
    for points in clouds():
        table = lengths(points)
        labels = k and rng.integers(0, k, len(points))
        reaches = (0, np.quantile(table, 0.01, method="lower"), np.inf)
        np.fill_diagonal(table, np.inf)
        if k:
            table[labels[:, None] != labels] = np.inf
        least = table.min(axis=1)
        for reach in reaches:
            assert (geometry.isolated(points, reach, labels) == ((least > reach) | np.isinf(least))).all()


def test_an_expired_search_stops():
    with pytest.raises(Stopped):
        geometry.spanning_links(np.eye(5), 1.0, expired=lambda: True)


def test_tiny_inputs_load_no_heavy_library():
    script = """
import sys, numpy as np
from knowclust.support.geometry import queries as geometry
from knowclust.support import graphs
points = np.arange(120.0).reshape(60, 2)
a, b = geometry.spanning_links(points, 3.0)
assert len(a) == 59 and graphs.peel(graphs.from_edges(60, a, b)).degeneracy == 1
assert geometry.diametral_pairs(points, np.zeros(60, int), 1)[1] == 59
assert not geometry.isolated(points, 3.0).any()
assert not {"numba", "scipy"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_minimum_spanning_tree_is_exact():
    tuning = GeometryTuning(boruvka_rows=50, prim_dimensions=(9, 32))
    for points in clouds():
        a, b, found = spanning.minimum_spanning_tree(points, tuning=tuning)
        assert connected_components(len(points), a, b)[0] == 1 == len(points) - len(a)
        assert len(points) == 1 or np.allclose(found, linkage(points, "single")[:, 2], rtol=1e-12, atol=0)


def test_rows_within_a_radius_keep_their_order_through_the_tree():
    from knowclust.support.geometry.pairs import distance_matrix, within_radius

    rng = np.random.default_rng(0)
    points, rows = rng.random((30_000, 2)), rng.permutation(30_000)[:1200]
    near = within_radius(points, 0.01, rows)
    for at in range(0, len(rows), 60):
        expected = np.flatnonzero(distance_matrix(points[rows[[at]]], points)[0] <= 0.01)
        assert near[at].tolist() == expected[expected != rows[at]].tolist()
