import threading

import numpy as np
import pytest
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from knowclust.backends.kmeans import flow, sampling
from knowclust.backends.kmeans.bounded import Sizes
from knowclust.backends.memetic import distances, seeding
from knowclust.compiler.verify.sse import sum_of_squares
from knowclust.support.budget import Budget
from knowclust.support.threads import Pool


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(("n", "d", "k"), [(1, 1, 1), (33, 2, 3), (100, 7, 5), (70, 8, 4), (65, 21, 37)])
def test_short_lists_are_the_cheapest_centres_in_order(n, d, k, dtype):
    rng = np.random.default_rng(n)
    points, centres = rng.normal(size=(n, d)).astype(dtype), rng.normal(size=(k, d))
    prices, weights, squares = rng.normal(size=k), rng.uniform(0.5, 2, n), cdist(points, centres) ** 2
    ids, listed = distances.shortlists(points, centres, 4, duals=prices, weights=weights)
    assert np.array_equal(ids, np.argsort(weights[:, None] * squares + prices, axis=1)[:, :4])
    assert np.allclose(listed, np.take_along_axis(squares, ids, axis=1), rtol=1e-12)
    assert np.allclose(distances.all_squares(points, centres), squares, rtol=1e-12)


def test_nearest_is_right_where_float32_cannot_tell():
    centres = np.array([[0.0], [1e9], [1e9 + 4], [1e9 + 8]])
    assert distances.nearest(centres + 1, centres)[0].tolist() == [0, 1, 2, 3]


def test_filling_empties_no_other_cluster():
    labels = np.array([0, 0, 0, 3])
    distances.fill_empty(labels, np.array([1.0, 2.0, 0.0, 9.0]), 4)
    assert sorted(labels) == [0, 1, 2, 3]


def least_assignment(costs, low, high):
    """By matching rows to slots, of which each cluster's first `low` must be filled."""
    clusters = np.repeat(np.arange(len(low)), high)
    compulsory = np.concatenate([np.arange(most) < least for least, most in zip(low, high, strict=True)])
    rows, slots = linear_sum_assignment(costs[:, clusters] - 1e4 * compulsory)
    return costs[rows, clusters[slots]].sum()


@pytest.mark.parametrize("seed", range(60))
def test_the_flow_is_the_least_assignment_from_any_prices(seed):
    rng = np.random.default_rng(seed)
    k = int(rng.integers(1, 9))
    labels = np.r_[np.arange(k), rng.integers(k, size=rng.integers(40))]
    counts, n = np.bincount(labels), len(labels)
    low, high = np.maximum(1, counts - rng.integers(3, size=k)), counts + rng.integers(3, size=k)
    costs = rng.integers(4, size=(n, k)).astype(float) if seed % 2 else rng.exponential(size=(n, k))
    choices, prices = (labels[:, None] + np.arange(k)) % k, rng.normal(size=k) * (seed % 3)
    best, _ = flow.reassigned(
        choices, np.take_along_axis(costs, choices, axis=1), prices, Sizes(counts, low, high), Budget()
    )
    assert np.array_equal(counts, np.bincount(best))
    assert ((low <= counts) & (counts <= high)).all()
    assert costs[np.arange(n), best].sum() == pytest.approx(least_assignment(costs, low, high))
    assert np.allclose((costs + prices)[np.arange(n), best], (costs + prices).min(axis=1))


def test_pooling_is_wards_method():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(60, 3))
    groups = fcluster(linkage(points, "ward"), 7, "maxclust")
    expected = np.array([points[groups == group].mean(axis=0) for group in range(1, 8)])
    centres = seeding.merged_down(points, np.ones(60), points, 7, rng)
    assert np.allclose(np.sort(centres, axis=0), np.sort(expected, axis=0))


def test_a_sample_keeps_the_mass_the_spread_and_a_lone_far_point():
    rng = np.random.default_rng(0)
    points, weights = np.r_[rng.normal(size=(50_000, 2)), [[300.0, 0.0]]], rng.uniform(1, 2, 50_001)
    squares = np.square(points).sum(axis=1)
    guide = sampling.RoughClustering(
        np.zeros(50_001, int), squares, np.zeros((1, 2)), weights.sum(keepdims=True), weights @ squares
    )
    rows, drawn = sampling.coreset(points, weights, guide, 2000, rng)
    assert rows[-1] == 50_000
    assert len(rows) < 2100
    assert drawn.sum() == pytest.approx(weights.sum(), rel=0.01)
    assert drawn @ squares[rows] == pytest.approx(weights @ squares, rel=0.01)


def test_the_pool_keeps_order_nests_passes_errors_on_and_leaves_no_thread():
    before = threading.active_count()
    with Pool(3) as pool:
        assert pool.map(lambda i: sum(pool.map(abs, range(i))), range(20)) == [
            sum(range(i)) for i in range(20)
        ]
        assert [i for a, b in pool.chunks(lambda a, b: (a, b), 1000, 1e4) for i in range(a, b)] == list(
            range(1000)
        )
        with pytest.raises(ZeroDivisionError):
            pool.map(lambda i: 1 // i, range(-5, 5))
    assert threading.active_count() == before


@pytest.mark.parametrize("n", [50, 40_000])
@pytest.mark.parametrize("offset", [0.0, 1.7e9])
def test_the_verifiers_sum_of_squares_keeps_its_digits(n, offset):
    rng = np.random.default_rng(n)
    near, labels, weights = rng.integers(100, size=(n, 2)) / 8, np.arange(n) % 3, rng.integers(3, size=n) / 2
    near[0], weights[0], weights[labels == 2] = 1e6, 1e-12, 0.0
    expected = sum(
        weights[rows] @ np.square(near[rows] - np.average(near[rows], 0, weights[rows])).sum(axis=1)
        for rows in (labels == 0, labels == 1)
    )
    points = near + offset * labels[:, None]
    assert sum_of_squares(points, weights, labels, 3) == pytest.approx(expected, rel=1e-10)
