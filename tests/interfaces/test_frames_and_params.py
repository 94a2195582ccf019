"""Frames in and out, Python values as parameters, profiles, and the splitter."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.model_selection import cross_val_score

import knowclust as kc

PEOPLE = {
    "name": ["ana", "bo", "cy", "di", "ed", "flo"],
    "x": [0.0, 1, 2, 10, 11, 12],
    "job": ["cook", "cook", "vet", "vet", "vet", None],
}
TWO = "features x; clusters 2"
HALVES = [0, 0, 0, 1, 1, 1]


def holds(rules, labels=HALVES, data=PEOPLE, **params):
    return bool(kc.compile(rules, data, id="name", params=params).verify(labels))


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, pa.table])
def test_labels_come_back_in_the_kind_of_frame_that_came_in(kind):
    frame = kind(PEOPLE)
    found = kc.compile(f"{TWO}; CL(ana, di)", frame, id="name").solve().to_frame()
    assert type(found) is type(frame)
    assert [list(map(str, found[name])) for name in ("name", "cluster")] == [PEOPLE["name"], list("000111")]


def test_a_pandas_index_is_kept_and_may_be_the_ids():
    frame = pd.DataFrame(PEOPLE).set_index("name").iloc[::-1]
    problem = kc.compile(f'data "people.csv" id other; {TWO}; ML(cy, di)', frame, id="name")
    found = problem.solve().to_frame()
    assert found.index.equals(frame.index) and list(found) == ["cluster"]
    assert found.cluster["cy"] == found.cluster["di"]
    assert (
        problem.verify(found.cluster.sort_index()) and pickle.loads(pickle.dumps(problem)).ids == problem.ids
    )
    numbered = pd.DataFrame(PEOPLE, index=range(10, 16))
    assert kc.compile(TWO, numbered, id="name").solve().to_frame().name.equals(numbered.name)


def test_other_data_gives_polars_unless_asked():
    result = kc.compile("clusters 2", np.array(PEOPLE["x"])).solve()
    assert result.to_frame().to_dict(as_series=False) == {"id": list(range(6)), "cluster": HALVES}
    assert result.to_frame("pandas").cluster.tolist() == HALVES


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"id": "nmae"}, "did you mean `name`"),
        ({"id": "x", "params": {"vip": 1}}, "never uses `vip`"),
        ({"id": "name", "params": {"p": 1, "s": []}}, "never uses `p`"),
        ({"id": "name", "params": {"s": [True, False]}}, "2 values, and a mask needs one for each of the 6"),
        ({"id": "name", "params": {"s": np.array(HALVES)}}, "is no mask"),
        ({"id": "name", "params": {"s": ["zed"]}}, "no row has the id `zed`"),
    ],
)
def test_mistakes(keywords, words):
    with pytest.raises(kc.Error, match=words):
        kc.compile("for p in s { Apart(p, ana) }", PEOPLE, **keywords)


@pytest.mark.parametrize("kind", [list, np.array, pd.Series, pl.Series, pa.array])
def test_a_list_is_a_mask_a_set_a_column_or_a_rest_list(kind):
    assert holds("Apart(vip)", vip=kind([True, False, False, True, False, False]))
    assert not holds("Apart(vip)", vip=kind([True, True, False, False, False, False]))
    assert holds("Together(vip); each cluster: count(vip) <= total(vip)", vip=kind(["ana", "cy"]))
    assert not holds("Together(vip)", vip=kind(["ana", "di"]))
    load = kind([1, 2, 3, 2, 2, 2])
    assert holds("BalancedBy(load, 0%); Diameter(2, load); Apart(load > 2)", load=load)
    assert not holds("Capacity(2 * load, 11)", load=load)
    assert holds("TogetherBy(team); Together(team = a)", team=kind(list("aaabbb")))
    assert holds("Sizes(sizes)", sizes=kind([3, 3])) and not holds("Sizes(sizes)", sizes=kind([2, 4]))
    assert holds("Together(job in jobs)", jobs=kind(["cook"]))


def test_a_parameter_is_matched_by_index_hides_a_column_and_follows_dropped_rows():
    frame = pd.DataFrame(PEOPLE, index=list("uvwxyz"))
    assert holds("Apart(vip)", data=frame, vip=frame.x.isin([0, 12]).iloc[[1, 0, 2, 3, 5, 4]])
    assert holds("Capacity(x, 3); Capacity(`x`, 33)", x=np.ones(6)) and not holds(
        "Capacity(`x`, 3); Span(x, 0)", x=np.ones(6)
    )
    params = {"height": [0, np.nan, 9, 0, 9, 9], "vip": frame.x > 10}
    result = kc.compile(
        "features height; missing drop; clusters 2; Together(vip)", frame, params=params
    ).solve()
    assert result.labels.tolist() == [0, -1, 1, 0, 1, 1]


def test_the_profile_is_in_the_tables_own_units():
    data = pd.DataFrame(PEOPLE | {"day": pd.to_datetime(["2024-01-01", "2024-01-02", "2024-01-03"] * 2)})
    rules = "features log(x + 1), onehot(job), day; missing mean; scale standard"
    profile = kc.compile(rules, data).verify(HALVES).profile()
    assert profile[["cluster", "size", "x", "overall(x)", "job", "overall(job)"]].values.tolist() == [
        [0, 3, 1, 6, "cook", "vet"],
        [1, 3, 11, 6, "vet", "vet"],
    ]
    assert profile.day[0] == pd.Timestamp("2024-01-02")
    texts = {"note": ["red apple pie", "apple tart", "blue sky", "grey sky"]}
    words = kc.compile("features text(note)", texts).verify([0, 0, 1, 1]).profile()["note"]
    assert [cell.split(",")[0] for cell in words] == ["apple", "sky"]


def folds_of(splitter, *arguments):
    labels = np.full(len(arguments[0]), -1)
    for fold, (train, test) in enumerate(splitter.split(*arguments)):
        assert sorted([*train, *test]) == list(range(len(labels))) and (labels[test] == -1).all()
        labels[test] = fold
    return labels


def test_folds_meet_the_rules_and_are_as_equal_as_those_allow():
    groups = np.repeat(np.arange(9), [4, 4, 4, 4, 4, 4, 3, 3, 8])
    y, X = np.arange(38) % 2, np.zeros((38, 2, 2))
    splitter = kc.ConstrainedKFold(3, rules="TogetherBy(groups); AtLeast(5, y = 1)", time_limit=20)
    labels = folds_of(splitter, X, y, groups)
    assert all(len(set(labels[groups == group])) == 1 for group in range(9))
    assert sorted(np.bincount(labels)) == [12, 12, 14] and np.bincount(labels, y).min() >= 5
    assert len(cross_val_score(DummyClassifier(), X, y, groups=groups, cv=splitter)) == 3


def test_folds_are_drawn_by_the_seed_and_have_no_features():
    X = np.arange(40.0)[:, None]
    first, again, other = (folds_of(kc.ConstrainedKFold(4, random_state=seed), X) for seed in (0, 0, 1))
    assert (first == again).all() and (first != other).any() and np.bincount(first).tolist() == [10] * 4
    assert np.count_nonzero(np.diff(first)) > 15
    compact = folds_of(kc.ConstrainedKFold(4, rules="features x0"), X)
    assert np.count_nonzero(np.diff(compact)) == 3


def test_folds_that_cannot_be_made():
    with pytest.raises(kc.NoClustering, match="infeasible"):
        next(kc.ConstrainedKFold(3, rules="TogetherBy(y)").split(np.zeros((4, 1)), [0, 0, 1, 1]))
    with pytest.raises(kc.Error, match="differs from the `y`"):
        next(kc.ConstrainedKFold(2, rules="ApartBy(y)").split(pd.DataFrame({"y": [1, 2]}), [0, 0]))
