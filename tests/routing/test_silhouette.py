import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import silhouette_score

from knowclust.backends.routing.silhouette import Silhouette


@pytest.mark.parametrize("wild", [0.0, 1e15])
def test_few_rows_score_as_in_scikit_learn(wild):
    labels = np.r_[3, np.arange(200) % 3]
    points = 4.0 * labels[:, None] + np.random.default_rng(0).normal(size=(201, 2))
    points[0] += wild
    expected = silhouette_score(cdist(points, points), labels, metric="precomputed")
    assert Silhouette(points).score(labels) == pytest.approx(expected)


def test_clusters_that_the_sample_hardly_meets_are_not_marked_down():
    labels = np.arange(30_000) % 3000
    points = 1000.0 * labels[:, None] + np.random.default_rng(0).normal(size=(30_000, 1))
    assert Silhouette(points).score(labels) > 0.99
