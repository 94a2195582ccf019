"""Repair against enumeration, by each of its methods, and on larger inputs with known answers."""

import itertools
import math
import random

import numpy as np
import pytest
from oracle import labellings, random_case
from scipy.optimize import linear_sum_assignment

import knowclust as kc
from knowclust.backends.repair import nearby, repair, sizes, state, steps, tallies, tree
from knowclust.support.budget import Budget


def repairs(seeds, **options):
    """Each case with some labels, its repair, and every labelling with as many clusters that meets the rules."""
    for seed in seeds:
        case = random_case(seed, k=2 + seed % 3 % 2, n=5 + seed % 4 // 3, **options)
        k = 2 + seed % 3 % 2
        every = [labels for labels in labellings(case.n) if max(labels) == k - 1]
        old = np.array(random.Random(seed).choice(every))
        answer = repair(kc.compile(case.source, data=case.data).form, old, Budget())
        feasible = [labels for labels in every if case.holds(labels)]
        assert answer.status == ("feasible" if feasible else "infeasible"), case.source
        if feasible:
            assert case.holds(answer.labels), case.source
            assert answer.details["moved"] == (answer.labels != old).sum(), case.source
            yield case, old, answer, feasible


def assert_best(case, old, answer, feasible):
    moved, cost = min(((old != labels).sum(), case.cost(labels)) for labels in feasible)
    assert answer.details["moved"] == moved and answer.details["least"], (case.source, old)
    assert case.cost(answer.labels) == pytest.approx(cost), (case.source, old)


def test_fewest_rows_and_then_least_cost():
    for found in repairs(range(200)):
        assert_best(*found)


def test_the_same_when_the_search_is_of_a_large_table(monkeypatch):
    monkeypatch.setattr(tallies, "_FEW_NODES", 0)
    monkeypatch.setattr(tallies, "_BROAD_SHARE", 0.9)
    monkeypatch.setattr(tallies, "_MEASURED_PAIRS", 3)
    monkeypatch.setattr(tree, "_MEASURED_ROWS", 0)
    for found in repairs(range(400, 500)):
        assert_best(*found)


def test_the_same_without_the_search(monkeypatch):
    monkeypatch.setattr(steps, "_FEW_BREACHES", -1)
    for found in repairs(range(600, 700)):
        assert_best(*found)


@pytest.mark.parametrize("greedy_work", [0, 1e9])
def test_heuristics_meet_the_rules_and_claim_no_more_than_is_true(monkeypatch, greedy_work):
    monkeypatch.setattr(steps, "_FEW_BREACHES", -1)
    monkeypatch.setattr(steps, "_GREEDY_WORK", greedy_work)
    monkeypatch.setattr(steps, "_SOME_MOVES", 0 if greedy_work else 25)
    monkeypatch.setattr(steps, "_NEIGHBOURHOODS", (2, 3, 4))
    monkeypatch.setattr(nearby, "is_small", lambda form: False)
    for case, old, answer, feasible in repairs(range(800, 880)):
        assert answer.details["at_least"] <= min((old != labels).sum() for labels in feasible), case.source


def test_a_search_that_leaves_moves_out_proves_nothing(monkeypatch):
    monkeypatch.setattr(state, "_OPTION_CELLS", 0)
    monkeypatch.setattr(nearby, "is_small", lambda form: False)
    monkeypatch.setattr(steps, "_POLISHED_ROWS", 0)
    for heavy in range(1, 200, 17):
        data = {"x": np.arange(400.0), "w": np.where(np.arange(400) == heavy, 4, 1) + (np.arange(400) == 0)}
        problem = kc.compile("features x\nclusters 2\ncluster 0: sum(w) <= 200", data=data)
        result = problem.repair(np.arange(400) // 200)
        assert result.details["at_least"] == 1 and result.details["least"] == (result.moved == 1)


def test_the_number_of_clusters_changes_only_to_save_a_move():
    for seed in range(100):
        case, rng = random_case(seed, n=5), random.Random(seed)
        old = np.array(rng.choice(labellings(5)))
        answer = repair(kc.compile(case.source, data=case.data).form, old, Budget())
        assert answer.status == ("feasible" if case.feasible else "infeasible"), case.source
        if case.feasible:
            nearest = min(abs(max(labels) - old.max()) for labels in case.feasible)
            assert case.holds(answer.labels), case.source
            assert answer.details["moved"] == (answer.details["was"][answer.labels] != old).sum()
            literal = [y for y in labellings(5) if abs(max(y) - old.max()) == nearest and case.holds(y)]
            went_further = abs(answer.labels.max() - old.max()) > nearest
            assert answer.details["moved"] + went_further <= min((old != y).sum() for y in literal), (
                case.source
            )


def test_the_smallest_cluster_is_dissolved():
    form = kc.compile("features x\nclusters 2", data={"x": [0, 1, 2, 4, 10, 11, 12]}).form
    answer = repair(form, np.array([0, 0, 0, 1, 2, 2, 2]), Budget())
    assert answer.labels.tolist() == [0, 0, 0, 0, 1, 1, 1] and answer.details["was"].tolist() == [0, 2]
    assert answer.details["moved"] == 1 and answer.details["least"]


def blobs(n, k, seed=0):
    rng = np.random.default_rng(seed)
    centres, points = rng.random((k, 2)), rng.random((n, 2))
    return points, np.square(points[:, None] - centres).sum(axis=2).argmin(axis=1)


@pytest.mark.parametrize("k", [2, 3, 5])
def test_many_links_need_as_few_moves_as_cp_sat_proves(monkeypatch, k):
    (points, old), rng = blobs(200, k), np.random.default_rng(k)
    truth, pairs = (
        np.where(rng.random(200) < 0.4, rng.integers(0, k, 200), old),
        rng.integers(0, 200, (120, 2)),
    )
    same = truth[pairs[:, 0]] == truth[pairs[:, 1]]
    problem = kc.compile(f"clusters {k}", data=points, must_link=pairs[same], cannot_link=pairs[~same])
    quick = problem.repair(old)
    monkeypatch.setattr(steps.Repair, "_links_and_sizes", lambda self: None)
    slow = problem.repair(old)
    assert quick.details["least"] and slow.details["least"] and quick.moved == slow.moved > 10


@pytest.mark.parametrize(("arcs", "slack"), [(60_000, 1e-6), (300, 0.02)])
@pytest.mark.parametrize(("low", "high"), [(100, 100), (1, 110), (90, 600), (80, 130)])
def test_sizes_match_an_assignment_to_the_old_centres(monkeypatch, low, high, arcs, slack):
    monkeypatch.setattr(sizes, "_ARCS", arcs)
    points, old = blobs(600, 6)
    result = kc.compile(f"clusters 6\nSize({low}, {high})", data=points).repair(old)
    centres = np.array([points[old == c].mean(axis=0) for c in range(6)])
    costs = np.square(points[:, None] - centres).sum(axis=2) + 1e3 * (old[:, None] != np.arange(6))
    slots = np.repeat(np.arange(6), high)
    best = slots[linear_sum_assignment(costs[:, slots] - 1e6 * (np.tile(np.arange(high), 6) < low))[1]]
    assert result.details["least"] and result.moved == (best != old).sum()
    squares = [np.square(points - centres[labels]).sum() for labels in (result.labels, best)]
    assert squares[0] <= squares[1] * (1 + slack)


def test_one_link_on_many_rows_moves_the_row_that_costs_least():
    points, old = blobs(20_000, 5)
    a, b = np.flatnonzero(old == 0)[:2]
    problem = kc.compile("clusters 5", data=points, cannot_link=[(a, b)])
    result, costs = problem.repair(old), []
    for row, cluster in itertools.product((a, b), range(1, 5)):
        costs.append(problem.verify(np.where(np.arange(20_000) == row, cluster, old)).sse)
    assert (
        result.moved == 1 and result.details["least"] and result.sse == pytest.approx(min(costs), rel=1e-12)
    )


def test_a_capacity_sheds_its_heaviest_rows():
    (points, old), load = blobs(3000, 4), np.random.default_rng(0).integers(1, 7, 3000)
    cap = math.ceil(load.sum() / 4 * 1.2)
    data = {"x": points[:, 0], "y": points[:, 1], "load": load}
    result = kc.compile(f"features x, y\nclusters 4\nCapacity(load, {cap})", data=data).repair(old)
    assert result.moved == sum((np.sort(load[old == c]).cumsum() > cap).sum() for c in range(4)) > 20


@pytest.mark.parametrize(
    "rule", ["Fair(g, 0.1)", "FeaturesApart(g = A, g = B)", "AtLeast(25, g = C)\nMaxSize(110)"]
)
def test_counting_kinds_of_row_agrees_with_a_model_of_every_row(monkeypatch, rule):
    (points, old), rng = blobs(300, 3), np.random.default_rng(0)
    g = np.array(list("ABC"))[np.where(rng.random(300) < 0.5, old, rng.integers(0, 3, 300))]
    problem = kc.compile(
        f"features x, y\nclusters 3\n{rule}", data={"x": points[:, 0], "y": points[:, 1], "g": g}
    )
    with monkeypatch.context() as patch:
        patch.setattr(steps, "_SOME_MOVES", 0)
        patch.setattr(nearby, "is_small", lambda form: False)
        counted = problem.repair(old)
    monkeypatch.setattr(steps.Repair, "_counts", lambda self: None)
    whole = problem.repair(old)
    assert counted.details["least"] and 10 < whole.details["at_least"] <= counted.moved <= whole.moved
    assert counted.sse < 1.1 * whole.sse


def test_no_time_gives_no_false_claim():
    points, old = blobs(500, 4)
    form = kc.compile("clusters 4\nBalanced()", data=points).form
    assert repair(form, old, Budget().within(0)).status == "unknown"


@pytest.mark.parametrize(
    "rules",
    [
        "clusters 5\nApartBy(g)",
        "clusters 4\nspread(h = 1) <= 2",
        "clusters 30",
        "clusters 4\nSpan(x, 0.45)",
    ],
)
@pytest.mark.parametrize("link", ["", "ML(0, 46)"])
def test_many_breaches_at_once_agree_with_a_model_of_every_row(monkeypatch, rules, link):
    points, old = blobs(48, 4)
    data = {"x": points[:, 0], "y": points[:, 1], "g": np.argsort(np.argsort(old, kind="stable")) // 4}
    problem = kc.compile(f"features x, y\n{rules}\n{link}", data=data | {"h": np.arange(48) % 2})
    monkeypatch.setattr(steps, "_FEW_BREACHES", -1)
    with monkeypatch.context() as patch:
        patch.setattr(nearby, "is_small", lambda form: False)
        patch.setattr(steps, "_POLISHED_ROWS", 0)
        quick = problem.repair(old)
    for method in ("_cliques", "_links_and_sizes", "_widths", "_polish", "_mend"):
        monkeypatch.setattr(steps.Repair, method, lambda self: None)
    whole = problem.repair(old)
    assert whole.details["least"] and 1 < quick.details["at_least"] <= whole.moved <= quick.moved
    assert quick.details["least"] or link or "Span" in rules


def test_a_large_repair_that_is_cut_short_still_meets_the_rules(monkeypatch):
    (points, old), budget = blobs(2000, 4), Budget()
    monkeypatch.setattr(nearby, "is_small", lambda form: False)
    monkeypatch.setattr(steps.Repair, "_steer", lambda *_: budget.stop.set())
    problem = kc.compile("clusters 4\nSpan(x0, 0.26)", data=points)
    answer = repair(problem.form, old, budget)
    assert problem.verify(answer.labels).status == "feasible" and not answer.details["least"]
