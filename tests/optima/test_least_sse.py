"""Proofs of the least sum of squares, against enumeration and a plain dynamic programme."""

import itertools
import math

import numpy as np
import pytest
from oracle import PENALTY, random_case
from sklearn.datasets import load_iris

import knowclust as kc
from knowclust.backends.mssc import branch_and_bound
from knowclust.backends.mssc.line import least_on_line
from knowclust.backends.optima import least_sse
from knowclust.compiler.model.clustering import Clustering
from knowclust.support.budget import Budget


@pytest.mark.parametrize("features", [True, False])
def test_tiny_programs_match_enumeration(features):
    kinds = None if features else ["ml", "cl", "clause", "cluster_formula", "pin", "apart", "spread", "fair"]
    for seed in range(200 if features else 80):
        case = random_case(seed, kinds, k="fixed")
        source = case.source if features else case.source.removeprefix("features x, y\n")
        model = kc.compile(source, data=case.data).program.model
        if not len(model.counts) or not len((model := model.at(model.k)).counts):
            continue
        start = np.array(case.feasible[-1]) if case.feasible and seed % 2 else None
        answer = least_sse(model, Budget(), start)
        assert answer.status == ("optimal" if case.feasible else "infeasible"), source
        if case.feasible:
            cost = case.cost if features else lambda labels, case=case: PENALTY * case.soft_miss(labels)
            assert case.holds(answer.labels), source
            assert cost(answer.labels) == pytest.approx(min(map(cost, case.feasible))), source


def test_iris_has_its_published_optimum_for_two_clusters():
    model = kc.compile("clusters 2", data=load_iris().data).program.model
    answer = branch_and_bound.least_cost(model, Budget(), None, 1e10)
    assert answer.status == "optimal" and answer.bound == pytest.approx(152.348, abs=1e-3)


def test_a_search_cut_short_keeps_its_start_and_a_true_bound():
    model = kc.compile("clusters 4", data=np.random.default_rng(0).random((30, 2))).program.model
    start = np.arange(30) % 4
    short, whole = (branch_and_bound.least_cost(model, Budget(), start, work) for work in (1e7, 1e10))
    assert (short.status, whole.status) == ("feasible", "optimal")
    assert 0 < short.bound <= whole.bound <= model.cost(Clustering.of(short.labels))


def test_large_problems_are_passed_over_unless_the_answer_is_plain():
    points, labels = np.random.default_rng(0).random((500, 2)), np.arange(500) % 3
    assert least_sse(kc.compile("clusters 3", data=points).program.model, Budget(), labels) is None
    assert (
        least_sse(kc.compile("clusters 3", data=points[labels]).program.model, Budget(), labels).status
        == "optimal"
    )
    assert (
        least_sse(kc.compile("clusters 1", data=points).program.model, Budget(), 0 * labels).status
        == "optimal"
    )


def test_a_row_of_no_weight_takes_the_nearest_cluster_allowed():
    data = {"x": [0, 1, 10, 11, 20, 21, 19, 2], "y": [0] * 8, "w": [1] * 6 + [0, 0]}
    labels = kc.compile("features x, y\nweight w\nclusters 3\nCL(7, 0)", data=data).solve().labels
    assert labels[6] == labels[4] and labels[7] == labels[2]


def plain_programme(x, w, k, low=1, high=math.inf, width=math.inf):
    order, n = np.argsort(x), len(x)
    x, w, cost = x[order], w[order], np.full((n + 1, n + 1), math.inf)
    for i, j in itertools.combinations(range(n + 1), 2):
        if low <= j - i <= high and x[j - 1] - x[i] <= width:
            run, mass = x[i:j] - x[i], w[i:j]
            cost[i, j] = mass @ (run - mass @ run / mass.sum()) ** 2 if mass.any() else 0
    best = cost[0]
    for _ in range(k - 1):
        best = (best[:, None] + cost).min(axis=0)
    return best[n]


def test_one_dimension_matches_a_plain_programme():
    rng = np.random.default_rng(0)
    for turn in range(200):
        n = int(rng.integers(4, 36))
        k, x = (
            int(rng.integers(2, n)),
            [rng.normal(size=n), rng.integers(0, 8, n) * 1.0, np.arange(n) * 1.0][turn % 3],
        )
        x = x + [0, 1.7e9, 1e9 * rng.integers(0, 2, n), 0, 0][turn % 5]
        w, limits, rule = rng.integers(0, 4, n) * 1.0, {}, ""
        w[0] = 1
        if turn % 4 == 1:
            w, limits = np.ones(n), {"low": int(rng.integers(1, n // k + 1)), "high": -(-n // k) + turn % 7}
            rule = "Size({low}, {high})".format(**limits)
        elif turn % 4 == 2:
            limits, rule = {"width": 2.5}, "Diameter(2.5)"
        model = kc.compile(f"features x\nweight w\nclusters {k}\n{rule}", data={"x": x, "w": w}).program.model
        least, answer = plain_programme(x, w, k, **limits), least_on_line(model, Budget(), None)
        assert (answer is None) == math.isinf(least), turn
        if answer is not None:
            assert len(set(answer.labels)) == k
            assert model.cost(Clustering.of(answer.labels)) == pytest.approx(least, rel=1e-9, abs=1e-12), turn


def test_one_dimension_is_never_wrong_under_other_rules():
    proved = 0
    for seed in range(180):
        case = random_case(seed, ["ml", "cl", "size", "diameter", "separation", "balanced", "pin"], k="fixed")
        model = kc.compile(case.source.replace("features x, y", "features x"), data=case.data).program.model
        if len(model.counts) and (answer := least_on_line(model := model.at(model.k), Budget(), None)):
            assert answer.bound == pytest.approx(
                branch_and_bound.least_cost(model, Budget(), None, 1e9).bound
            ), case.source
            proved += 1
    assert proved > 25


def test_one_dimension_is_proved_on_many_rows():
    result = kc.compile("features x\nclusters 8", data={"x": np.arange(8000.0)[::-1]}).solve()
    assert result.status == "optimal" and result.sse == pytest.approx(8 * 1000 * (1000**2 - 1) / 12)


@pytest.mark.parametrize("width", [1, 2])
@pytest.mark.parametrize("goal", ["", "ML(4, 5)", "minimize diameter"])
def test_one_row_very_far_away_does_not_blur_the_others(width, goal):
    for seed, far in itertools.product(range(6), (1e20, -1e20)):
        points = np.random.default_rng(seed).random((8, width))
        rest = kc.compile(f"clusters 2\n{goal}", data=points[:-1]).solve()
        points[-1] = far
        first = goal.replace("4, 5", "2, 3")
        result = kc.compile(f"clusters 3\n{first}", data=points[::-1].copy()).solve()
        assert result.status == "optimal" and result.objective == pytest.approx(rest.objective)


@pytest.mark.parametrize("weight", [1e-200, 1e100])
def test_the_scale_of_the_weights_changes_nothing(weight):
    x, y = np.random.default_rng(0).random((2, 9)) * 1e60
    problems = [
        kc.compile("features x, y\nweight w\nclusters 3", data={"x": x, "y": y, "w": np.full(9, w)})
        for w in (1, weight)
    ]
    plain, scaled = (problem.solve() for problem in problems)
    assert scaled.status == "optimal" and scaled.sse / weight == pytest.approx(plain.sse)
