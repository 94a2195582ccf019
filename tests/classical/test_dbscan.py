import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn.cluster import DBSCAN
from sklearn.datasets import load_digits, load_iris

import knowclust as kc
from knowclust.backends.classical import memory, methods
from knowclust.backends.classical.tuning import ClassicalTuning
from knowclust.measures import adjusted_rand
from knowclust.support.budget import Budget

RANDOM = np.random.default_rng(0).normal(size=(3000, 2))
LINE = [0, 1, 2, 3.2, 4, 5, 20, 21, 22, 40, 60]


def labels_of(rules, data=LINE, eps=1.5, min_samples=3):
    return kc.compile(rules, data=data).solve("dbscan", eps=eps, min_samples=min_samples).labels.tolist()


@pytest.mark.parametrize(
    ("data", "eps", "min_samples"),
    [
        *((load_iris().data, eps, least) for eps in (0.2, 0.3, 0.4, 0.5) for least in (1, 2, 5, 10)),
        (RANDOM, 0.08, 6),
        ((20 * RANDOM).round(), 2, 7),
        (load_digits().data, 20, 5),
        (csr_array(load_digits().data[:500]), 22, 4),
        (RANDOM, 1e-9, 2),
    ],
)
def test_without_rules_the_labels_are_scikit_learns(data, eps, min_samples):
    assert (
        labels_of("", data, eps, min_samples)
        == DBSCAN(eps, min_samples=min_samples).fit_predict(data).tolist()
    )


def test_a_tree_and_measuring_every_pair_agree():
    rules, budget = (
        "CL(0, 1); CL(2, 3); ML(4, 5)",
        Budget(options={"eps": 0.2, "min_samples": 3}, tunings=(ClassicalTuning(chunk_pairs=500),)),
    )
    before = labels_of(rules, RANDOM, 0.2)
    for padded in (np.c_[RANDOM, np.zeros((3000, 14))], csr_array(RANDOM)):
        program = kc.compile(rules, data=padded).program
        answer = methods.solve("dbscan", program, program.model, budget)
        assert adjusted_rand(np.where(answer.details["noise"], -1, answer.labels), before) == 1


def test_eps_is_in_the_metrics_units():
    data = load_iris().data
    assert (
        labels_of("metric cosine", data, 0.0005)
        == DBSCAN(0.0005, min_samples=3, metric="cosine").fit_predict(data).tolist()
    )
    places = {"lat": [60, 60], "lon": [10, 11]}
    assert [labels_of("features geo(lat, lon)", places, km, 2) for km in (55, 56)] == [[-1, -1], [0, 0]]


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ("", [0, 0, 0, 0, 0, 0, 1, 1, 1, -1, -1]),
        ("CL(9, 10); CL(0, 9)", [0, 0, 0, 0, 0, 0, 1, 1, 1, -1, -1]),
        ("ML(1, 7)", [0, 0, 0, 0, 0, 0, 0, 0, 0, -1, -1]),
        ("ML(7, 9)", [0, 0, 0, 0, 0, 0, 1, 1, 1, 1, -1]),
        ("ML(9, 10)", [0, 0, 0, 0, 0, 0, 1, 1, 1, 2, 2]),
        ("CL(1, 4)", [0, 0, 0, 1, 1, 1, 2, 2, 2, -1, -1]),  # The widest gap between them is cut.
        ("CL(6, 7)", [0, 0, 0, 0, 0, 0, -1, 1, 1, -1, -1]),
        ("ML(0, 7)", [1, 0, 0, 0, 0, 0, 1, 1, 1, -1, -1]),  # A border row joins no two clusters.
        ("Diameter(2.5)", [0, 0, 0, 1, 1, 1, 2, 2, 2, -1, -1]),
    ],
)
def test_what_links_mean(rules, expected):
    assert labels_of(rules) == expected


def test_many_links_hold_and_no_core_row_is_noise():
    pairs = np.random.default_rng(1).integers(3000, size=(900, 2))
    agree = (RANDOM[pairs[:, 0]] * RANDOM[pairs[:, 1]] > 0).all(axis=1)
    result = kc.compile("", data=RANDOM, must_link=pairs[agree], cannot_link=pairs[~agree]).solve(
        "dbscan", eps=0.15
    )
    assert result.status == "feasible" and 4 <= result.clusters < 100
    assert (result.labels[DBSCAN(0.15).fit(RANDOM).core_sample_indices_] >= 0).all()


def test_the_default_eps_follows_the_data():
    results = [kc.compile("", data=RANDOM * scale).solve("dbscan") for scale in (1, 1024)]
    assert np.array_equal(results[0].labels, results[1].labels)
    assert results[0].details["core"].mean() == pytest.approx(0.9, abs=0.02)


def test_a_number_of_clusters_is_kept_or_refused():
    assert labels_of("clusters 2", LINE[:9]) == [0] * 6 + [1] * 3
    with pytest.raises(
        kc.Error, match="`clusters 2`: it finds the number of clusters itself: here 2, and 2 noise"
    ):
        labels_of("clusters 2")


def test_a_dense_cluster_is_cut_at_its_widest_gap_in_little_memory(monkeypatch):
    monkeypatch.setattr(memory, "free_bytes", lambda: 50e6)
    line = np.r_[np.arange(20_000), 20_002 + np.arange(10_000)]
    assert labels_of("CL(0, 29999)", line, 1e6) == [0] * 20_000 + [1] * 10_000


def test_neighbours_that_cannot_fit_are_refused(monkeypatch):
    monkeypatch.setattr(memory, "free_bytes", lambda: 50e6)
    with pytest.raises(kc.Error, match=r"GB(.|\n)*`min_samples`"):
        labels_of("", RANDOM, 100, min_samples=5000)


@pytest.mark.parametrize("backend", ["dbscan", "lofiwkm", "ilofiwkm"])
def test_too_many_rows_to_measure_every_pair(backend):
    with pytest.raises(kc.Error, match="at most 200,000 such rows, not 200,001"):
        kc.compile("clusters 2", data=np.zeros((200_001, 16), np.float32)).solve(backend)
