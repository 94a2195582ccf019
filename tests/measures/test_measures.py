import math
from collections import Counter
from itertools import combinations

import numpy as np
import pytest
from sklearn import metrics

import knowclust as kc
from knowclust import measures

X = np.random.default_rng(0).normal(size=(80, 2))
SQUARE = np.array([[0, 0], [1, 0], [0, 9], [1, 9]])  # Left alone, k-means pairs 0 with 1, and 2 with 3.


def entropy(values):
    return -sum(count / len(values) * math.log(count / len(values)) for count in Counter(values).values())


@pytest.mark.parametrize("seed", range(30))
def test_agreement_follows_the_definitions(seed):
    rng = np.random.default_rng(seed)
    truth, labels = rng.integers(rng.integers(1, 9, size=(2, 1)), size=(2, rng.choice([2, 5, 60]))).tolist()
    pairs = list(combinations(range(len(truth)), 2))
    in_class, in_cluster = ({(a, b) for a, b in pairs if side[a] == side[b]} for side in (truth, labels))
    both, mean = len(in_class & in_cluster), (len(in_class) + len(in_cluster)) / 2
    chance = len(in_class) * len(in_cluster) / len(pairs)
    entropies = entropy(truth) + entropy(labels)
    shared = entropies - entropy(list(zip(truth, labels, strict=True)))
    expected = {
        measures.nmi: 2 * shared / entropies if entropies else 1,
        measures.adjusted_rand: (both - chance) / (mean - chance) if mean != chance else 1,
        measures.pairwise_f: both / mean if mean else 1,
    }
    for measure, value in expected.items():
        assert measure(truth, labels) == pytest.approx(value, abs=1e-9)


def test_known_values():
    assert measures.nmi([0, 0, 1, 1], [0, 0, 1, 2]) == pytest.approx(0.8)
    assert measures.pairwise_f(["a", "A ", "b", "b", None], [0, 0, 1, 2, 2]) == pytest.approx(2 / 3)


def test_pair_counts_do_not_overflow():
    rows = np.arange(400_000)
    assert measures.adjusted_rand(rows % 2, rows % 4) == pytest.approx(0.5, abs=1e-4)


def test_a_result_leaves_out_dropped_and_unlabelled_rows():
    side = np.where(X[:, 0] > 0, "east", "west")
    side[:5] = ""
    data = {"x": X[:, 0], "y": X[:, 1], "side": side}
    result = kc.compile("features x, y; outliers 10%; clusters 3", data=data).solve()
    found, kept = result.measures("side"), result.labels >= 0
    assert found == result.measures(side) and result.measures() == {"silhouette": found["silhouette"]}
    assert found["silhouette"] == pytest.approx(metrics.silhouette_score(X[kept], result.labels[kept]))
    kept[:5] = False
    assert found["ari"] == pytest.approx(metrics.adjusted_rand_score(side[kept], result.labels[kept]))


def test_noise_rows_are_each_alone():
    problem = kc.compile("", data=[0, 1, 10, 11, 50, 90])
    found = problem.solve("dbscan", eps=1, min_samples=2).measures([0, 0, 1, 1, 2, 3])
    assert found["ari"] == 1 and found["silhouette"] == pytest.approx((9.5 / 10.5 + 8.5 / 9.5) / 2)
    assert problem.solve("dbscan", eps=0.1).measures() == {"silhouette": 0}


@pytest.mark.parametrize("truth", ["x9", [1, 2], 5, [None] * 4, np.zeros((4, 2))])
def test_bad_truth(truth):
    with pytest.raises(kc.Error):
        kc.compile("clusters 2", data=SQUARE).solve().measures(truth)


def test_no_clustering_has_no_measures():
    with pytest.raises(kc.Error, match="infeasible"):
        kc.compile("clusters 5", data=SQUARE).solve().measures()


def test_informativeness_and_the_most_useful_links():
    problem = kc.compile("clusters 2; ML(0, 1); ML(1, 0); soft: ML(1, 3); CL(0, 2); CL(2, 3)", data=SQUARE)
    assert measures.informativeness(problem) == measures.informativeness(problem, "ward", 1) == 0.5
    must, cannot = measures.most_useful(problem, 2)
    assert must.tolist() == [[1, 3]] and cannot.tolist() == [[2, 3]]
    assert sum(map(len, measures.most_useful(problem, 99))) == 4


def test_the_most_useful_links_are_positions_in_the_whole_table():
    problem = kc.compile("clusters 2; missing drop; CL(3, 4)", data=np.r_[[[np.nan, 0]], SQUARE])
    assert measures.most_useful(problem, 1)[1].tolist() == [[3, 4]]


def test_coherence():
    def overlap(a, b, u, v):
        places = [(x - a) @ (b - a) / ((b - a) @ (b - a)) for x in (u, v)]
        return min(1, max(places)) > max(0, min(places))

    must, cannot = np.arange(80).reshape(2, 20, 2)
    expected = np.mean([not (overlap(*X[m], *X[c]) or overlap(*X[c], *X[m])) for m in must for c in cannot])
    for data in (X, X + 1e9):
        assert measures.coherence(
            kc.compile("", data=data, must_link=must, cannot_link=cannot)
        ) == pytest.approx(expected)
    assert measures.coherence(kc.compile("ML(0, 1); CL(0, 2)", data=SQUARE)) == 1  # At right angles.
    assert measures.coherence(kc.compile("ML(0, 1); CL(2, 3)", data=SQUARE)) == 0  # Side by side.
    assert measures.coherence(kc.compile("ML(0, 1); CL(0, 2)", data=[0, 0, 1])) == 1  # Of no length.


def test_what_cannot_be_measured():
    for rules, said in (("ML(0, 1)", "only one kind"), ("", "no links")):
        with pytest.raises(kc.Error, match=said):
            measures.coherence(kc.compile(rules, data=SQUARE))
