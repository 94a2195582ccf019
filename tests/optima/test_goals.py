"""The fewest clusters, the least diameter and the widest separation, against enumeration and other methods."""

import math

import numpy as np
import pytest
from oracle import PENALTY, random_case
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import pdist, squareform
from sklearn.datasets import load_wine

import knowclust as kc
from knowclust.backends import cpsat, exact
from knowclust.backends.answer import Answer
from knowclust.backends.optima import optimise
from knowclust.support.budget import Budget
from knowclust.support.geometry import spanning

LINES = {
    "clusters": "minimize clusters",
    "diameter": "minimize diameter",
    "separation": "maximize separation",
}


def value(goal, case, labels):
    """Less is better."""
    labels = np.array(labels)
    if goal == "clusters":
        return labels.max() + 1
    lengths, same = squareform(pdist(case.points)), labels[:, None] == labels
    soft = PENALTY * case.soft_miss(labels)
    return soft + (lengths[same].max() if goal == "diameter" else -lengths[~same].min(initial=math.inf))


@pytest.mark.parametrize("goal", LINES)
def test_optima_match_enumeration(goal):
    for seed in range(90):
        case = random_case(seed)
        model = kc.compile(case.source + LINES[goal], data=case.data).program.model
        answer = optimise(
            model, Budget(), (lambda model, *more: cpsat.decide(model, *more)) if seed % 5 == 0 else None
        )
        assert answer.status == ("optimal" if case.feasible else "infeasible"), case.source
        if case.feasible:
            best = min(value(goal, case, labels) for labels in case.feasible)
            assert case.holds(answer.labels), case.source
            assert value(goal, case, answer.labels) == pytest.approx(best), case.source
            assert answer.bound == pytest.approx(-best if goal == "separation" else best), case.source


@pytest.mark.parametrize(
    "features", ["features x, y", "features x", "features geo(x, y)", "features x, y\nmetric cosine"]
)
def test_a_few_rows_give_the_least_diameter_of_all(features):
    rng = np.random.default_rng(0)
    for turn in range(8):
        points = rng.integers(1, 6, (40, 2)) if turn % 2 else rng.uniform(1, 80, (40, 2))
        source, data = f"{features}\nclusters {2 + turn}\n", {"x": points[:, 0], "y": points[:, 1]}
        result = kc.compile(source + "minimize diameter", data=data).solve()
        assert result.status == "optimal"
        if result.objective > 1e-12:
            tighter = kc.compile(source + f"Diameter({result.objective * (1 - 1e-6)})", data=data)
            assert tighter.check(backend="cpsat").status == "infeasible"


def test_the_fewest_clusters_of_many_rows():
    data = {"x": np.arange(600.0), "load": np.tile([5, 3, 2], 200)}
    result = kc.compile("features x\nCapacity(load, 170)\nMinSize(30)\nminimize clusters", data=data).solve(
        effort=0.1
    )
    assert result.status == "optimal" and result.labels.max() + 1 == math.ceil(2000 / 170)


def test_the_least_diameter_under_links_on_many_rows():
    points = np.arange(300.0)[:, None] * [1, 0]
    result = kc.compile("clusters 3\nML(0, 120)\nCL(200, 201)\nminimize diameter", data=points).solve()
    assert result.status == "optimal" and result.objective == 120


def test_wine_has_its_published_diameter():
    result = kc.compile("clusters 3\nminimize diameter", data=load_wine().data).solve()
    assert result.status == "optimal" and result.objective == pytest.approx(458.13, abs=0.005)


@pytest.mark.parametrize("method", [spanning._prim, spanning._boruvka])
def test_the_tree_is_the_shortest(method):
    rng = np.random.default_rng(0)
    for points in (rng.normal(size=(700, 3)), rng.integers(0, 12, (700, 2)) * 1.0):
        a, b = method(points, lambda: False)
        shortest = minimum_spanning_tree(squareform(pdist(points) + 1)).sum() - 699
        assert len(a) == 699 and np.linalg.norm(points[a] - points[b], axis=1).sum() == pytest.approx(
            shortest
        )


def test_undecided_questions_leave_an_answer_and_a_true_bound():
    def never_refutes(model, budget):
        answer = exact.decide(model, budget)
        return Answer("unknown", "sat") if answer.labels is None else answer

    problem = kc.compile("clusters 5\nminimize diameter", data=np.random.default_rng(0).random((80, 4)))
    answer, least = optimise(problem.program.model, Budget(), never_refutes), problem.solve().objective
    assert answer.status == "feasible"
    assert 0 < answer.bound <= least <= problem.verify(answer.labels).objective < 1.05 * least


@pytest.mark.parametrize("goal", ["diameter", "separation"])
def test_a_search_with_no_time_still_has_an_answer(goal):
    problem = kc.compile(f"clusters 4\n{LINES[goal]}", data=np.random.default_rng(0).random((300, 2)))
    answer, best = optimise(problem.program.model, Budget().within(0)), problem.solve().objective
    assert answer.status == "feasible" and len(set(answer.labels)) == 4
    assert answer.bound <= best if goal == "diameter" else answer.bound >= best


def test_a_diameter_between_opposite_ends_of_the_earth_is_proved():
    data = {"lat": [90, -90, 0, 0, 10], "lon": [0, 0, 0, 90, 20]}
    source = "features geo(lat, lon)\nclusters 2\nML(0, 1)\nminimize diameter"
    result = kc.compile(source, data=data).solve()
    assert result.status == "optimal" and result.objective == pytest.approx(20015.114)
