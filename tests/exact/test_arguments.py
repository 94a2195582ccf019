import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist

import knowclust as kc
from knowclust.backends import exact
from knowclust.backends.exact import refute_quickly
from knowclust.backends.exact.aggregation import decide_by_aggregation
from knowclust.support.budget import Budget

DATA = {
    "g": ["A"] * 81 + ["B"] * 119,
    "w": [7] * 41 + [1] * 159,
    "even": [2, 4] * 100,
    "pair": np.arange(200) // 2,
}


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("clusters 201", "200 rows, 201 clusters, at least 1 each"),
        (
            "clusters 101\nTogetherBy(pair)",
            "100 groups of rows that must stay together, 101 clusters, at least 1 each",
        ),
        ("clusters 40\nNotMoreThanCTogether(2, g = A)", "81 rows, 40 clusters, at most 2 each"),
        ("clusters 41\nAtLeast(2, g = A)", "81 rows, 41 clusters, at least 2 each"),
        ("clusters 4\nCapacity(w, 100)", "a total of 446, 4 clusters, at most 100 each"),
        ("clusters 40\nCapacity(w, 13)", "41 rows of more than 6.5, 40 clusters, at most 1 each"),
        ("Capacity(w, 6)", "a total of 7 in one row, at most 6 in a cluster"),
        ("clusters 55\nCapacity(even, 11)", "a total of 600 in multiples of 2, 55 clusters, at most 10 each"),
        (
            "clusters 2\nMaxSize(100)\nFeaturesApart(g = A, g = B)",
            "81 rows apart from 119 rows, 2 clusters, at most 100 each",
        ),
        ("MaxSize(40)\nspread(g = A) <= 2", "81 rows to go in 2 clusters, at most 40 each"),
        ("MaxSizes(90, 100, 9)", "200 rows, 3 clusters, room for 199 in all"),
        (
            "clusters 3\nShare(g = A, 0.5, 1)",
            "all the rows together break the bound, so some cluster must too",
        ),
        (
            "MaxSize(4)\nAtLeast(2, g = A)",
            "200 rows, at most 4 each, need 50 clusters or more, and 81 rows, at least 2 each, allow 40 or fewer",
        ),
    ],
)
def test_counting_is_told_in_words(source, words):
    assert (
        exact.refute_quickly(kc.compile(source, data=DATA).program.model, Budget()).refutation.words == words
    )


@pytest.mark.parametrize(
    "source",
    [
        "clusters 10\nCapacity(tenth, 0.3)",
        "clusters 10\nLoad(tenth, 0.3, 0.3)",
        "clusters 3\nsoft: MaxSize(2)",
    ],
)
def test_bounds_met_exactly_are_not_refuted(source):
    problem = kc.compile(source, data={"tenth": [0.1] * 30})
    assert exact.refute_quickly(problem.program.model, Budget()) is None
    assert problem.check().status == "feasible"


def test_a_row_too_far_from_what_every_cluster_needs():
    points = np.random.default_rng(0).random((50_000, 2))
    data = {"x": points[:, 0], "y": points[:, 1], "site": np.arange(50_000) < 150}
    problem = kc.compile("features x, y\nclusters 140\nDiameter(0.11)\nAtLeast(1, site = true)", data=data)
    proof = exact.refute_quickly(problem.program.model, Budget()).refutation
    assert cdist(points[proof.rows], points[:150]).min() > 0.11
    assert {problem.program.statements[origin].line for origin in proof.statements} == {3, 4}


def test_a_packing_far_tighter_than_a_random_one():
    """A random maximal packing of the square has about 80 of these rows, and a hexagonal one about 125."""
    points = np.random.default_rng(0).random((50_000, 2))
    proof = exact.decide(
        kc.compile("clusters 100\nDiameter(0.1)", data=points).program.model, Budget()
    ).refutation
    assert len(proof.rows) == 101
    assert pdist(points[proof.rows]).min() > 0.1


@pytest.mark.parametrize(("sizes", "status"), [((700, 1100), "feasible"), ((700, 1101), "infeasible")])
def test_sums_over_many_rows_of_few_kinds(sizes, status):
    source = "clusters 6\nShare(g = A, 0.4, 0.6)\neach cluster: size = {} or size = {}".format(*sizes)
    problem = kc.compile(source, data={"g": ["A", "B"] * 2500})
    answer = decide_by_aggregation(problem.program.model, Budget())
    assert answer.status == status
    assert answer.labels is None or problem.verify(answer.labels).status == "feasible"


@pytest.mark.parametrize("rule", ["Fair(g, 0.1)", "AtLeast(1, g = a)", "Share(g != b, 0, 0.9)"])
def test_no_cluster_can_need_one_of_two_sets_that_are_apart(rule):
    problem = kc.compile(f"FeaturesApart(g = a, g = b)\n{rule}", data={"g": ["a", "b", "c"] * 1000})
    assert exact.refute_quickly(problem.program.model, Budget()).refutation.statements == {0, 1}


@pytest.mark.parametrize(
    ("rules", "most"),
    [
        ("spread(rows) <= 3", 3),
        ("spread(x0 >= 2) <= 3", 5),
        ("spread(x0 < 500) <= 2; spread(x0 >= 500) <= 4", 6),
    ],
)
def test_confined_sets_leave_too_few_rows_for_the_other_clusters(rules, most):
    for k, is_refuted in ((most, False), (most + 1, True)):
        model = kc.compile(f"clusters {k}; {rules}", data=np.arange(1000)).program.model
        assert (refute_quickly(model, Budget()) is not None) == is_refuted


def test_two_spans_refute_together_what_neither_does_alone():
    grid = 10 * np.random.default_rng(0).integers(0, 3, (9000, 2))
    for k, is_refuted in ((9, False), (8, True)):
        model = kc.compile(f"clusters {k}; Span(x0, 5); Span(x1, 5)", data=grid).program.model
        assert (refute_quickly(model, Budget()) is not None) == is_refuted


def test_a_search_over_every_k_can_be_stopped(monkeypatch):
    model, budget, tried = kc.compile("points 3000; MaxSize(2000 / k)").program.model, Budget(), []
    at = type(model).at

    def counted_at(self, k):
        tried.append(k)
        if len(tried) == 100:
            budget.stop.set()
        return at(self, k)

    monkeypatch.setattr(type(model), "at", counted_at)
    monkeypatch.setattr("knowclust.backends.poly.decide", lambda model, budget: None)
    assert exact.decide(model, budget).status == "unknown" and len(tried) < 110
