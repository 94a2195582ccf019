"""Which columns are features, shares of rows, links in folds, and frames in and out."""

import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.model_selection import GridSearchCV, KFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import knowclust as kc

SHOPS = pd.DataFrame({"east": [0.0, 1, 2, 50, 51, 52], "takings": [900, 10, 20, 30, 890, 15]})
X = np.arange(12.0)[:, None] ** 2


@pytest.mark.parametrize(
    ("rules", "column"),
    [
        ("Capacity(takings, 1000)", SHOPS.takings),
        ("weight Takings", SHOPS.takings),
        ("Fair(takings, 0.4)", SHOPS.takings > 100),
        ("Labels(takings)", [1, None, None, 2, None, None]),
        ("for p in rows { for q in takings > 100 { soft 0: ML(p, q) } }", SHOPS.takings),
    ],
)
def test_a_numeric_column_that_rules_name_needs_a_features_line(rules, column):
    frame = SHOPS.assign(takings=column)
    with pytest.raises(kc.Error, match=r"\n  features all\n  features all except takings$"):
        kc.ConstrainedKMeans(2, rules=rules).fit(frame)
    model = kc.ConstrainedKMeans(2, rules=f"{rules}; features all except takings").fit(frame)
    assert model.labels_.tolist() == model.predict(frame).tolist() == [0, 0, 0, 1, 1, 1]


def test_only_a_column_that_is_read_counts_as_named(folder):
    frame = SHOPS.rename(columns={"takings": "size"})
    rules = "let east = 4  # East of the river.\neach cluster: size <= east"
    assert kc.ConstrainedKMeans(2, rules=rules).fit(frame).cluster_centers_.shape == (2, 2)
    assert kc.ConstrainedKMeans(2, rules="Capacity(x1, 1000)").fit(
        SHOPS.to_numpy()
    ).cluster_centers_.shape == (2, 2)
    (folder / "caps.kc").write_text("Capacity(`size`, 1000); ApartBy(`shop chain`)")
    with pytest.raises(kc.Error, match="except `shop chain`\n  features all except size, `shop chain`"):
        kc.ConstrainedKMeans(2, rules='import "caps.kc"').fit(frame.assign(**{"shop chain": list("abcabc")}))


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame])
def test_links_by_row_reach_each_fold_as_the_same_rows(form):
    apart, folds = [(2, 3), (8, 9), (4, 5)], KFold(3, shuffle=True, random_state=1)
    links = {"cannot_link": kc.links_by_row(X, apart), "must_link": kc.links_by_row(X, [(0, 11)])}
    links = pickle.loads(pickle.dumps(links))
    done = cross_validate(
        kc.ConstrainedKMeans(2), form(X), params=links, cv=folds, return_estimator=True, return_indices=True
    )
    for model, rows in zip(done["estimator"], done["indices"]["train"], strict=True):
        place = {row: at for at, row in enumerate(rows)}
        cannot, must = (
            [(place[a], place[b]) for a, b in pairs if {a, b} <= {*rows}] for pairs in (apart, [(0, 11)])
        )
        expected = kc.ConstrainedKMeans(2).fit(X[rows], must_link=must, cannot_link=cannot)
        assert model.labels_.tolist() == expected.labels_.tolist()
    with pytest.raises(kc.Error, match="made for 12 rows, but X has 5"):
        kc.ConstrainedKMeans(2).fit(X[:5], **links)


def test_positions_are_refused_in_a_fold():
    model = kc.ConstrainedKMeans(2)
    with pytest.raises(kc.Error, match="links_by_row"):
        cross_validate(model, X, params={"cannot_link": [(2, 3)]}, error_score="raise")
    search = GridSearchCV(
        make_pipeline(StandardScaler(), model), {"constrainedkmeans__n_clusters": [2]}, error_score="raise"
    )
    with pytest.raises(kc.Error, match="links_by_row"):
        search.fit(X, constrainedkmeans__must_link=[(2, 3)])
    with pytest.raises(kc.Error, match="`rules` names rows by position"):
        cross_validate(kc.ConstrainedKMeans(2, rules="CL(2, 3)"), X, error_score="raise")


@pytest.mark.parametrize("output", ["pandas", "polars"])
def test_score_does_not_depend_on_the_output_setting(output):
    model = kc.ConstrainedKMeans(2).set_output(transform=output)
    assert type(model.fit_transform(SHOPS)).__module__.startswith(output)
    assert model.score(SHOPS) == pytest.approx(-model.inertia_)


def test_an_arrow_table_is_a_frame():
    table = pa.table({"east": SHOPS.east.tolist(), "chain": list("aabccd")})
    model = kc.ConstrainedKMeans(2, rules="TogetherBy(chain)").fit(table)
    assert model.predict(table).tolist() == model.predict(table.to_pandas()).tolist() == [0, 0, 0, 1, 1, 1]


def test_weights_go_third_and_by_index():
    frame, weights = SHOPS[["east"]], pd.Series([1, 1, 2, 0, 0, 1])
    model = kc.ConstrainedKMeans(2)
    for fit in (model.fit, model.fit_predict, model.fit_transform):
        for given in (weights.tolist(), weights[::-1]):
            fit(frame, None, given)
            assert model.cluster_centers_.ravel().tolist() == [1.25, 52]
    assert model.score(frame, None, weights[::-1]) == pytest.approx(-model.inertia_)


def test_no_clustering_keeps_its_result_between_processes():
    with pytest.raises(kc.NoClustering) as caught:
        kc.ConstrainedKMeans(2, size_max=2).fit(SHOPS)
    assert pickle.loads(pickle.dumps(caught.value)).result.conflict == caught.value.result.conflict


def test_an_empty_line_does_not_make_a_feature_a_rules_column():
    frame = SHOPS.assign(takings=[5, -1, 5, 5, 5, 5])
    model = kc.ConstrainedKMeans(2, rules="empty -1 in takings; missing mean").fit(frame)
    assert model.cluster_centers_.tolist() == [[1, 5], [51, 5]]


@pytest.mark.parametrize("share", [0.3, np.float32(0.3), 1 / 4])
def test_a_size_between_0_and_1_is_a_share_of_the_rows(share):
    lopsided = np.r_[np.arange(9.0), 100][:, None]
    assert np.bincount(kc.ConstrainedKMeans(2, size_min=share).fit_predict(lopsided)).tolist() == [7, 3]
    assert np.bincount(kc.ConstrainedKMeans(2, size_max=0.6).fit_predict(lopsided)).tolist() == [6, 4]
