import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import knowclust as kc

X = np.array([[0, 0], [1, 0], [2, 1], [3, 1], [10, 0], [11, 1]], float)
ALSO_FAILED_BY_KMEANS = {
    f"check_sample_weight_equivalence_on_{kind}_data": "a search is not a closed form"
    for kind in ("dense", "sparse")
}


@parametrize_with_checks(
    [kc.ConstrainedKMeans(2, effort=0.2)],
    expected_failed_checks=lambda _: ALSO_FAILED_BY_KMEANS,
    xfail_strict=False,
)
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def test_sizes_links_and_weights():
    model = kc.ConstrainedKMeans(2, size_max=3)
    assert model.fit_predict(X).tolist() == [0, 0, 0, 1, 1, 1]
    assert model.inertia_ == pytest.approx(((X - model.cluster_centers_[model.labels_]) ** 2).sum())
    assert model.transform(X) == pytest.approx(cdist(X, model.cluster_centers_))
    assert model.score(X) == pytest.approx(-(cdist(X, model.cluster_centers_).min(axis=1) ** 2).sum())
    assert model.fit_predict(X, must_link=[(0, 3)]).tolist() == [0, 0, 1, 0, 1, 1]
    weighted = kc.ConstrainedKMeans(2).fit(scipy.sparse.csr_matrix(X), sample_weight=[1, 1, 1, 1, 3, 1])
    assert weighted.cluster_centers_[1].tolist() == [10.25, 0.25]


def test_rules_name_a_frames_columns_in_a_pipeline_too():
    frame = pd.DataFrame({"x": X[:, 0], "y": X[:, 1], "team": list("aabbcc")})
    model = pickle.loads(pickle.dumps(clone(kc.ConstrainedKMeans(2, rules="ApartBy(team)")).fit(frame)))
    assert (model.labels_[::2] != model.labels_[1::2]).all()
    assert model.transform(frame).shape == (6, 2)
    with pytest.raises(kc.Error, match="column `team`"):
        kc.ConstrainedKMeans(2).fit(frame)
    pipeline = make_pipeline(
        StandardScaler(), kc.ConstrainedKMeans(2, rules="features all; Span(x, 1)")
    ).set_output(transform="pandas")
    assert pipeline.fit_predict(frame[["x", "y"]]).tolist() == [0, 0, 0, 0, 1, 1]


def test_infeasibility_raises_with_the_conflict():
    with pytest.raises(kc.NoClustering, match="infeasible") as caught:
        kc.ConstrainedKMeans(2, size_max=2).fit(X)
    assert isinstance(caught.value, kc.Error)
    assert {statement.text for statement in caught.value.result.conflict} == {"clusters 2", "MaxSize(2)"}
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_another_librarys_arguments_are_accepted():
    model = kc.ConstrainedKMeans(
        n_clusters=2,
        size_min=3,
        size_max=5,
        init="k-means++",
        n_init=10,
        max_iter=300,
        random_state=None,
        n_jobs=-1,
    )
    assert np.bincount(model.fit(X).labels_).tolist() == [3, 3]


def test_a_text_column_is_left_out_only_if_the_rules_name_it():
    frame = pd.DataFrame({"x": [0.0, 1, 8, 9], "city": ["u", "v", "u", "v"]})
    assert kc.ConstrainedKMeans(2, rules="TogetherBy(City)").fit(frame).labels_.tolist() == [0, 1, 0, 1]
    with pytest.raises(kc.Error, match="column `city`"):
        kc.ConstrainedKMeans(2, rules="MaxSize(3)  # For each city.").fit(frame)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_medoids_are_the_centres(metric):
    X = np.array([[0.0, 0], [1, 1], [2, 2], [20, 0], [21, 1], [29, 9]])
    rules = "clusters 2 at rows; minimize distance"
    fitted = kc.ConstrainedKMeans(None, rules=rules, metric=metric).fit(X)
    assert fitted.cluster_centers_.tolist() == [[1, 1], [21, 1]]
    assert fitted.transform([[4.0, 5]])[0, 0] == pytest.approx({"euclidean": 5, "manhattan": 7}[metric])


def test_distances_along_a_path_place_no_new_rows():
    X = np.array([[0.0, 0], [1, 1], [2, 3], [20, 0], [21, 1], [29, 8]])
    fitted = kc.ConstrainedKMeans(2, metric="path").fit(X)
    assert fitted.labels_.tolist() == [0, 0, 0, 1, 1, 1]
    with pytest.raises(kc.Error, match="metric path"):
        fitted.predict(X)
