"""On random small programs, every method meets the rules, refuses by name, or says truly that it has no answer."""

import numpy as np
import pytest
from oracle import random_case
from scipy.cluster.hierarchy import is_valid_linkage

import knowclust as kc
from knowclust.backends.classical.options import HIERARCHIES, OPTIONS
from knowclust.backends.routing.methods import CLASSICAL_BACKENDS

X = np.random.default_rng(0).normal(size=(40, 2))


def test_every_backend_has_its_options():
    assert set(OPTIONS) == set(CLASSICAL_BACKENDS)


@pytest.mark.parametrize("backend", CLASSICAL_BACKENDS)
def test_random_programs(backend):
    answered = 0
    for seed in range(60 if "lof" in backend else 150):
        case = random_case(seed, soft=seed % 2, k="open" if backend == "dbscan" else None, rules=1 + seed % 3)
        options = {"restarts": 2} if "restarts" in OPTIONS[backend] else {}
        options = {"eps": 3, "min_samples": 2} if backend == "dbscan" else options
        try:
            result = kc.compile(case.source, data=case.data).solve(backend, threads=1, **options)
        except kc.Error as error:
            assert f"`{backend}` cannot honour `" in str(error), case.source
            assert error.diagnostics[0].span.line >= case.FIRST_LINE
            continue
        assert "verifier" not in result.note, case.source
        if result.labels is not None:
            answered += 1
            assert case.holds(result.verdict.clustering.labels), case.source
            assert backend not in HIERARCHIES or is_valid_linkage(result.linkage)
        elif backend != "cop-kmeans":
            assert not case.feasible, case.source
    assert answered >= 20


@pytest.mark.parametrize("backend", CLASSICAL_BACKENDS)
def test_odd_data(backend):
    def solved(k, data, more=""):
        source = more if backend == "dbscan" else f"clusters {k}\n{more}"
        options = {"eps": 2 * float(np.abs(data[1 % len(data)] - data[0]).max()) or 1, "min_samples": 2}
        return kc.compile(source, data=data).solve(backend, **options if backend == "dbscan" else {})

    assert solved(1, np.ones((1, 2))).status == "feasible"
    assert solved(3, np.ones((30, 2))).clusters == (1 if backend == "dbscan" else 3)
    assert solved(40, X).status == "feasible"
    x = np.array([[0.0], [1], [10], [11]])
    for data in (x + 1.7e9, x * 1e90, x * 1e-90, x.astype(np.float32)):
        assert solved(2, data).labels.tolist() == [0, 0, 1, 1]
        assert solved(2, data, "CL(0, 3)").labels.tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize("backend", CLASSICAL_BACKENDS)
def test_text_and_sparse_rows(backend):
    texts = [
        "red apple pie",
        "apple pie crust",
        "red apple crust",
        "fast car race",
        "car race track",
        "fast track car",
    ]
    source = "features text(t)\nML(0, 1); CL(0, 3)\n" + ("" if backend == "dbscan" else "clusters 2")
    options = {"eps": 0.7, "min_samples": 2} if backend == "dbscan" else {}
    labels = kc.compile(source, data={"t": texts}).solve(backend, **options).labels
    assert labels[0] == labels[1] != labels[3]
    assert backend == "mpck-means" or labels.tolist() == [0, 0, 0, 1, 1, 1]


@pytest.mark.parametrize("backend", CLASSICAL_BACKENDS)
def test_one_seed_gives_one_answer_on_any_threads(backend):
    rng = np.random.default_rng(1)
    data, pairs = rng.normal(size=(1200, 12)), rng.permutation(1200).reshape(-1, 2)
    source = "" if backend == "dbscan" else "clusters 12"
    problem = kc.compile(source, data=data, must_link=pairs[:50], cannot_link=pairs[50:120])
    options = {"restarts": 1, "max_iter": 4} if "restarts" in OPTIONS[backend] else {}
    one, other = (problem.solve(backend, threads=threads, **options).labels for threads in (1, 3))
    assert one is not None and np.array_equal(one, other)


@pytest.mark.parametrize("backend", CLASSICAL_BACKENDS)
def test_no_time_gives_an_answer_or_unknown(backend):
    result = kc.compile("" if backend == "dbscan" else "clusters 3", data=X).solve(backend, time_limit=0)
    assert result.status == ("feasible" if "means" in backend else "unknown")


@pytest.mark.parametrize(
    ("backend", "rule"),
    [
        ("cop-kmeans", "soft: ML(0, 1)"),
        ("cop-kmeans", "MaxSize(20)"),
        ("pck-means", "ML(0, 1) or ML(0, 2)"),
        ("mpck-means", "Neighbour(1)"),
        ("average", "MinSize(5)"),
        ("ward", "Balanced()"),
        ("single", "each cluster: sum(x0) <= 1"),
        ("divisive", "Pin(1, 0)"),
    ],
)
def test_a_refusal_points_at_the_rule(backend, rule):
    with pytest.raises(kc.Error) as raised:
        kc.compile(f"clusters 3\nCL(3, 4)\n{rule}", data=X).solve(backend)
    assert f"`{rule}`" in str(raised.value) and raised.value.diagnostics[0].span.line == 3


def test_a_bound_that_nothing_can_break_is_no_reason_to_refuse():
    assert kc.compile("clusters 3\nSize(1, 500)", data=X).solve("cop-kmeans").clusters == 3


@pytest.mark.parametrize(
    ("backend", "options", "said"),
    [
        ("dbscan", {"esp": 1}, "did you mean `eps`"),
        ("dbscan", {"eps": "wide"}, "above 0"),
        ("dbscan", {"eps": "nan"}, "above 0"),
        ("dbscan", {"min_samples": 2.5}, "whole number"),
        ("dbscan", {"min_samples": 10**400}, "whole number"),
        ("lofiwkm", {"neighbors": 3}, "did you mean `neighbours`"),
        ("cop-kmeans", {"order": "induktive"}, "did you mean `inductive`"),
        ("cop-kmeans", {"restarts": True}, "whole number"),
        ("ward", {"eps": 1}, "it has none"),
    ],
)
def test_bad_options(backend, options, said):
    with pytest.raises(kc.Error, match=said):
        kc.compile("clusters 2", data=X).solve(backend, **options)


def test_options_may_be_text():
    problem = kc.compile("", data=X)
    by_text = problem.solve("dbscan", **{"eps": " 0.5", "min-samples": "3"})
    assert np.array_equal(by_text.labels, problem.solve("dbscan", eps=0.5, min_samples=3).labels)


@pytest.mark.parametrize("backend", [name for name in CLASSICAL_BACKENDS if name != "dbscan"])
def test_k_is_chosen_among_the_feasible_values(backend):
    data = 0.3 * X + 10 * np.repeat(np.arange(4), 10)[:, None]
    result = kc.compile("clusters 2..6\nApart(0, 10, 20)", data=data).solve(backend)
    assert result.clusters == 4 and sorted(result.scores) == [3, 4, 5, 6]


@pytest.mark.parametrize("backend", ["ward", "dbscan", "lofiwkm", "mpck-means"])
def test_methods_of_distance_need_features(backend):
    with pytest.raises(kc.Error, match="no features"):
        kc.compile("points 4\nclusters 2").solve(backend)
