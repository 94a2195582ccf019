"""Local edits, against enumeration of every way to make them."""

import itertools
import random

import numpy as np
import pytest
from oracle import Case, random_case

import knowclust as kc
from knowclust.feedback.edits import merge, split


def started(seed, **how):
    """A problem, labels that meet its rules, and its meaning without the `clusters` line."""
    for attempt in itertools.count(1000 * seed):
        case = random_case(attempt, soft=False, **how)
        if case.feasible:
            open_k = Case(case.n, case.data, [r for r in case.rules if not r.text.startswith("clusters")])
            labels = np.array(random.Random(seed).choice(case.feasible))
            return kc.compile(case.source, data=case.data), labels, open_k


@pytest.mark.parametrize("seed", range(60))
def test_a_split_is_the_best_that_the_rules_allow(seed):
    problem, labels, meaning = started(seed, n=6)
    cluster, new = np.bincount(labels).argmax(), labels.max() + 1
    ways = itertools.product(*([label, new] if label == cluster else [label] for label in labels))
    ways = [way for way in ways if new in way and cluster in way and meaning.holds(way)]
    if not ways:
        with pytest.raises(kc.Error, match=r"without breaking `|only one row"):
            split(problem, labels, cluster)
        return
    result = split(problem, labels, cluster)
    assert tuple(result.labels) in ways
    assert result.sse == pytest.approx(min(map(meaning.sse, ways)))
    assert kc.Problem(result.program).verify(result.labels).status == "feasible"


@pytest.mark.parametrize("seed", range(100))
def test_a_merge_is_made_exactly_where_the_rules_allow(seed):
    problem, labels, meaning = started(seed, k=3)
    united = np.array([0, 0, 1])[labels]
    if meaning.holds(united):
        assert merge(problem, labels, 1, 0).labels.tolist() == united.tolist()
    else:
        with pytest.raises(kc.Error, match="without breaking `"):
            merge(problem, labels, 1, 0)


def test_only_the_rules_at_fault_are_named():
    problem = kc.compile("clusters 2\nMaxSize(9)\nMinSize(3)\nML(0, 1)", data=np.arange(9.0)[:, None])
    with pytest.raises(kc.Error, match=r"cluster 0 cannot be split without breaking `MinSize\(3\)`\n"):
        split(problem, [0] * 5 + [1] * 4, 0)


def test_other_clusters_keep_their_numbers_and_noise_stays_noise():
    problem = kc.compile("features x; missing drop", data={"x": [np.nan, 0, 1, 9, 20, 30, 40, 99]})
    labels = [-1, 1, 1, 1, 0, 3, 2, -1]
    assert split(problem, labels, 1).labels.tolist() == [-1, 1, 1, 4, 0, 3, 2, -1]
    assert merge(problem, labels, 0, 1).labels.tolist() == [-1, 0, 0, 0, 0, 1, 2, -1]
    assert merge(problem, labels, 3, 1).labels.tolist() == [-1, 1, 1, 1, 0, 1, 2, -1]
    for wrong in (4, -1, "1", True):
        with pytest.raises(kc.Error, match="there is no cluster"):
            split(problem, labels, wrong)
    with pytest.raises(kc.Error, match="itself"):
        merge(problem, labels, 1, 1)


def test_a_large_cluster_is_split_within_its_bounds():
    points = np.random.default_rng(0).normal(size=(100_000, 2))
    points[:10_000] += 30
    result = split(kc.compile("clusters 1; MinSize(20000)", data=points), np.zeros(100_000, int), 0)
    assert np.bincount(result.labels).tolist() == [80_000, 20_000] and result.labels[:10_000].all()


def test_rows_without_features():
    result = split(kc.compile("points a, b, c; ML(a, c)"), [0, 0, 0], 0)
    assert result.labels.tolist() == [0, 1, 0]


def test_a_split_weighs_soft_formulas_and_passes_over_a_soft_separation():
    rules = "clusters 1; penalty 100; soft: ML(1, 2) or ML(0, 3); soft: Separation(0.1)"
    result = split(kc.compile(rules, data=np.array([[0.0], [1], [5], [7]])), [0, 0, 0, 0], 0)
    assert result.labels.tolist() == [0, 0, 0, 1]
