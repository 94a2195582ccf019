import numpy as np
import pytest
from scipy import sparse

from knowclust.compiler.model.metric import Metric
from knowclust.compiler.settings.penalty import default_penalty


def price(points, goal="sse", weights=None):
    return default_penalty(goal, Metric(points), weights)


def cloud(n, spreads):
    return np.random.default_rng(0).normal(size=(n, len(spreads))) * spreads


@pytest.mark.parametrize("n, spreads", [(5000, [3, 1]), (50_000, [2] * 8), (3000, [5, 4] + [0.3] * 400)])
def test_the_price_is_three_variances_of_a_typical_axis(n, spreads):
    variances = np.square(spreads)
    assert price(cloud(n, spreads)) == pytest.approx(3 * (variances**2).sum() / variances.sum(), rel=0.15)


@pytest.mark.parametrize("factor", [1e-120, 1e-3, 7.0, 1e120])
def test_the_price_follows_the_scale(factor):
    points = cloud(200, [3, 1, 1])
    assert price(points * factor) == pytest.approx(price(points) * factor**2, rel=1e-5, abs=0)
    assert price(points * factor, "diameter") == pytest.approx(
        price(points, "diameter") * factor, rel=1e-5, abs=0
    )


def test_shifts_turns_and_constant_columns_change_nothing():
    points = cloud(200, [3, 1, 1])
    turn, _ = np.linalg.qr(cloud(3, [1, 1, 1]))
    for same in (points + 1.7e9, points @ turn, np.c_[points, np.full((200, 300), 0.1)]):
        assert price(same) == pytest.approx(price(points), rel=1e-5)


def test_the_price_follows_the_weights():
    points = cloud(50, [1, 2])
    assert price(points, weights=np.full(50, 40.0)) == pytest.approx(40 * price(points))


@pytest.mark.parametrize("columns", [20, 2000])
def test_sparse_rows_are_priced_as_dense_ones(columns):
    points = sparse.random_array((300, columns), density=0.05, format="csr", rng=0)
    assert price(points) == pytest.approx(price(points.toarray()), rel=1e-5)


@pytest.mark.parametrize("points", [np.full((9, 2), 0.1), np.ones((1, 3)), sparse.csr_array((4, 999))])
def test_rows_that_do_not_vary_cost_one(points):
    assert price(points) == 1.0
