import numpy as np
from scipy.spatial.distance import cdist

from knowclust.support.geometry.seeds import farthest_first, kmeans_plus_plus

LINE = np.array([[0.0], [1.0], [3.0]])


def test_kmeans_plus_plus_draws_by_weight_times_squared_distance():
    squares, weights, rng = cdist(LINE, LINE) ** 2, np.array([1.0, 2.0, 1.0]), np.random.default_rng(0)
    counts = np.zeros((3, 3))
    for _ in range(4000):
        counts[tuple(kmeans_plus_plus(lambda some: squares[some].min(axis=0), weights, 2, rng))] += 1
    second = squares * weights / (squares @ weights)[:, None]
    assert np.allclose(counts / 4000, weights[:, None] / 4 * second, atol=0.02)


def test_farthest_first_gives_every_point_once_and_always_the_farthest():
    points = np.random.default_rng(0).integers(4, size=(30, 2))
    table = cdist(points, points)
    order, lengths = zip(*farthest_first(lambda i: table[i], 7), strict=True)
    assert order[0] == 7 and sorted(order) == list(range(30))
    for count in range(1, 30):
        closest = table[list(order[:count])].min(axis=0)
        assert lengths[count] == closest[order[count]] == closest.max()
