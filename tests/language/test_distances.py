"""The verifier's shortcuts agree with measuring every pair."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from knowclust.compiler.verify.distances import Distances
from knowclust.support.arrays import Sets

distances = Distances()


def cloud(seed, d):
    rng = np.random.default_rng(seed)
    points = [
        rng.normal(size=(900, d)),
        rng.integers(0, 6, (900, d)).astype(float),
        1.7e9 + rng.random((900, d)),
    ][seed % 3]
    labels = cdist(points, points[:7] + rng.normal(size=(7, d)) * 0.01).argmin(axis=1)
    return points, np.unique(labels, return_inverse=True)[1]


@pytest.mark.parametrize("d", [1, 2, 3, 16, 40])
@pytest.mark.parametrize("seed", range(3))
def test_against_all_pairs(seed, d):
    points, labels = cloud(seed, d)
    apart, same = cdist(points, points), labels[:, None] == labels
    clusters = Sets.grouping(labels, labels.max() + 1)
    widths = np.array([apart[np.ix_(clusters[c], clusters[c])].max() for c in range(len(clusters))])
    assert distances.diameters(points, clusters, 0, np.inf) == pytest.approx(widths, rel=1e-10)
    limit = np.sort(widths)[len(widths) // 2] * (1 + 1e-9)
    assert (
        (distances.diameters(points, clusters, limit * 0.999999, limit * 1.000001) <= limit)
        == (widths <= limit)
    ).all()
    outside, inside = (
        np.where(same, np.inf, apart).min(axis=1),
        np.where(same & ~np.eye(900, dtype=bool), apart, np.inf).min(axis=1),
    )
    for expected, measure in ((outside, distances.nearest_outside), (inside, distances.nearest_inside)):
        reach = np.median(expected)
        assert np.minimum(measure(points, labels, reach), reach) == pytest.approx(np.minimum(expected, reach))
    reach = np.quantile(inside[np.isfinite(inside)], 0.95) * (1 + 1e-9)
    assert ((distances.nearest_inside(points, labels, reach, reach) <= reach) == (inside <= reach)).all()
    assert distances.least_separation(points, labels) == pytest.approx(outside.min())


@pytest.mark.parametrize("reach", [0.5, 3, np.inf])
def test_many_small_clusters_among_copies_and_one_large_cluster(reach):
    rng = np.random.default_rng(0)
    points = rng.integers(0, 50, (1500, 2)).astype(float)
    labels = np.where(points[:, 0] < 20, 0, rng.integers(1, 500, 1500))
    expected = np.where(labels[:, None] == labels, np.inf, cdist(points, points)).min(axis=1)
    found = distances.nearest_outside(points, labels, reach)
    assert np.minimum(found, reach) == pytest.approx(np.minimum(expected, reach))


def test_products_lose_nothing_beside_a_very_distant_group():
    points = np.random.default_rng(0).normal(size=(900, 30)) + 1e9 * (np.arange(900) % 3 == 0)[:, None]
    labels, apart = np.arange(900) % 2, cdist(points, points) + np.diag(np.full(900, np.inf))
    for measure, same in ((distances.nearest_outside, False), (distances.nearest_inside, True)):
        expected = np.where((labels[:, None] == labels) == same, apart, np.inf).min(axis=1)
        assert measure(points, labels, np.inf) == pytest.approx(expected, rel=1e-12)


def test_a_ring_has_every_row_on_its_hull():
    angles = np.random.default_rng(0).uniform(0, 2 * np.pi, 2500)
    points = np.column_stack([np.cos(angles), np.sin(angles)])
    assert distances.farthest_pair(points)[0] == pytest.approx(cdist(points, points).max(), rel=1e-12)
