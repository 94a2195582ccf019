"""Preprocessing against scikit-learn."""

from pathlib import Path

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.spatial.distance import pdist
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.neighbors import LocalOutlierFactor
from sklearn.preprocessing import MinMaxScaler, StandardScaler, normalize

import knowclust as kc
from knowclust.support.geometry.neighbours import local_outlier_factor, nearest_rows

GLASS = Path(__file__).parents[2] / "examples" / "glass" / "glass.csv"
RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 5)) * [1, 2, 4, 8, 0] + 3
THIN = X * (RNG.random(X.shape) < 0.6)


def points(source, data):
    found = kc.compile(source, data=data).program.objective.metric.points
    return found if isinstance(found, np.ndarray) else found.toarray()


@pytest.mark.parametrize(("how", "scaler"), [("standard", StandardScaler), ("minmax", MinMaxScaler)])
def test_scaling(how, scaler):
    assert np.allclose(points(f"scale {how}", X), scaler().fit_transform(X))
    assert np.allclose(pdist(points(f"scale {how}", csr_array(THIN))), pdist(scaler().fit_transform(THIN)))


@pytest.mark.parametrize("shape", [(200, 6), (12, 50), (1010, 1020)])
def test_projection(shape):
    data = np.random.default_rng(1).normal(size=shape) / np.arange(1, shape[1] + 1)
    expected = PCA(3, svd_solver="full" if shape[0] < 1000 else "arpack").fit_transform(data)
    assert np.allclose(points("reduce 3", data), expected)
    assert np.allclose(points("reduce 3", data + 1.7e9), expected, atol=1e-4)


@pytest.mark.parametrize("count", [2, 5])
def test_sparse_rows_are_projected_as_dense_ones_are(count):
    assert np.allclose(points(f"reduce {count}", csr_array(THIN)), points(f"reduce {count}", THIN))


def test_equal_rows_can_be_projected():
    for data in (np.ones((5, 4)), csr_array(np.ones((5, 4)))):
        assert np.allclose(points("reduce 2", data), 0)


@pytest.mark.parametrize("count", [0, 6])
def test_too_many_components_or_none(count):
    with pytest.raises(kc.Error, match="between 1 and 5"):
        kc.compile(f"reduce {count}", data=X)


@pytest.mark.parametrize("shape", [(300, 3), (100, 30), (500, 30), (8, 2)])
def test_outlier_factor(shape):
    data = np.random.default_rng(2).normal(size=shape)
    expected = -LocalOutlierFactor(min(20, shape[0] - 1)).fit(data).negative_outlier_factor_
    for same in (data, csr_array(data), data * 1e-14, data + 1e7):
        assert np.allclose(local_outlier_factor(same), expected)


def test_duplicates_are_not_outliers():
    assert np.allclose(local_outlier_factor(np.zeros((50, 2))), 1)
    assert kc.compile("outliers 2%", data=np.r_[np.zeros((49, 2)), [[1, 1]]]).check().labels[-1] == -1


def test_scaling_projection_and_outliers_in_a_row():
    cells = np.loadtxt(GLASS, delimiter=",", skiprows=1, usecols=range(1, 10))
    scores = LocalOutlierFactor().fit(PCA(2).fit_transform(MinMaxScaler().fit_transform(cells)))
    expected = np.sort(np.argsort(-scores.negative_outlier_factor_)[:171])
    assert kc.load(GLASS.with_suffix(".kc")).program.table.positions.tolist() == expected.tolist()


def test_a_named_row_is_never_an_outlier():
    data = np.r_[X, [[99] * 5], [[-50] * 5]]
    assert np.flatnonzero(kc.compile("outliers 2%", data=data).check().labels < 0).tolist() == [60]
    assert np.flatnonzero(kc.compile("outliers 2%; CL(0, 60)", data=data).check().labels < 0).tolist() == [61]


def test_empty_cells():
    gappy = X.copy()
    gappy[1, 1] = gappy[7, 3] = np.nan
    with pytest.raises(kc.Error, match="row `1`, column `x1`"):
        kc.compile("", data=gappy)
    expected = pdist(StandardScaler().fit_transform(np.delete(X, [1, 7], axis=0)))
    for data in (gappy, csr_array(gappy)):
        assert np.allclose(points("missing mean", data), SimpleImputer().fit_transform(gappy))
        assert np.allclose(pdist(points("missing drop; scale standard", data)), expected)
    assert np.isnan(gappy).sum() == 2
    assert np.flatnonzero(kc.compile("missing drop; clusters 2", data=gappy).solve().labels < 0).tolist() == [
        1,
        7,
    ]


def test_cosine():
    for data in (X, csr_array(X), X * 1e90, X * 1e-90):
        assert np.allclose(points("metric cosine", data), normalize(X))
    assert np.allclose(points("metric cosine; reduce 2", X), normalize(PCA(2).fit_transform(normalize(X))))
    with pytest.raises(kc.Error, match="row `1` is all zeros"):
        kc.compile("metric cosine", data=[[1, 2], [0, 0]])


def test_neighbours_among_heaps_of_duplicates_match_brute_force():
    places = np.random.default_rng(0).integers(0, 4, (600, 2)) ** 3.0
    places[:30] += np.random.default_rng(1).normal(size=(30, 2))
    apart = np.linalg.norm(places[:, None] - places, axis=2) + np.diag([np.inf] * 600)
    for rows in (None, np.array([599, 3, 41])):
        lengths, found = nearest_rows(places, 5, rows=rows)
        asked = apart if rows is None else apart[rows]
        assert np.allclose(lengths, np.sort(asked)[:, :5])
        assert np.allclose(np.take_along_axis(asked, found, axis=1), lengths)


def test_text():
    texts = ["The cat sat", "the cat, the HAT", "Naïve café dogs", "dogs sat", "x_1 42 a ΣΟΦΟΣ e-mail"]
    assert np.allclose(
        points("features text(t)", {"t": texts}), TfidfVectorizer().fit_transform(texts).toarray()
    )
    with pytest.raises(kc.Error, match="no word to measure: row `5`"):
        kc.compile("features text(t)", data={"t": [*texts, "?"]})
    assert len(points("features text(t); missing drop; reduce 2", {"t": [*texts, None]})) == 5


def test_rules_speak_in_the_tables_own_units():
    def status(limit):
        return (
            kc.compile(f"scale minmax; reduce 1; clusters 1; Diameter({limit})", data=[[0, 0], [30, 40]])
            .check()
            .status
        )

    assert (status(49), status(50)) == ("infeasible", "feasible")
