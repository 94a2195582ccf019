"""Repair against enumeration, by each of its methods, and on larger inputs with known answers."""

import itertools
import math
import random
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest
from oracle import labellings, random_case
from scipy.optimize import linear_sum_assignment

import knowclust as kc
from knowclust.backends.repair import repair
from knowclust.backends.repair.instance import Instance
from knowclust.backends.repair.integer_program import fewest_moves
from knowclust.backends.repair.tuning import RepairTuning
from knowclust.compiler.model.term import Term
from knowclust.support.arrays import Columns
from knowclust.support.budget import Budget

NO_TREE, NO_CPSAT = {"few_violations": -1}, {"cpsat_terms": 0}


def tuned(**changes):
    return Budget(tunings=(RepairTuning(**changes),))


def by_cpsat_alone(problem, old):
    """The moves of the best repair that a model of every row finds, and the bound that it proves."""
    instance = Instance(problem.program.model.at(problem.program.model.k), old, Budget())
    finding = fewest_moves(instance, instance.start, instance.forced)
    return instance.moved(finding.labels), finding.bound


def repairs(seeds, **changes):
    """Each case with some labels, its repair, and every labelling with as many clusters that meets the rules."""
    for seed in seeds:
        case = random_case(seed, k=2 + seed % 3 % 2, n=5 + seed % 4 // 3)
        k = 2 + seed % 3 % 2
        every = [labels for labels in labellings(case.n) if max(labels) == k - 1]
        old = np.array(random.Random(seed).choice(every))
        answer = repair(kc.compile(case.source, data=case.data).program.model, old, tuned(**changes))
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
    for found in repairs(range(100)):
        assert_best(*found)


def test_the_same_when_the_tree_judges_only_the_clusters_concerned():
    for found in repairs(range(400, 500), whole_rows=0, tree_work=1e9, **NO_CPSAT):
        assert_best(*found)


def test_the_same_without_the_tree():
    for found in repairs(range(600, 700), **NO_TREE):
        assert_best(*found)


@pytest.mark.parametrize("changes", [{"nearest_clusters": 0}, {"few_moves": -1}])
def test_heuristics_meet_the_rules_and_claim_no_more_than_is_true(changes):
    excess = []
    for case, old, answer, feasible in repairs(range(800, 880), **NO_TREE, **NO_CPSAT, **changes):
        fewest = min((old != labels).sum() for labels in feasible)
        assert answer.details["at_least"] <= fewest, case.source
        excess.append(answer.details["moved"] - fewest)
    assert np.mean(excess) < 0.15


def test_a_tree_that_leaves_moves_out_proves_nothing():
    for heavy in range(1, 200, 17):
        data = {"x": np.arange(400.0), "w": np.where(np.arange(400) == heavy, 4, 1) + (np.arange(400) == 0)}
        problem = kc.compile("features x\nclusters 2\ncluster 0: sum(w) <= 200", data=data)
        details = repair(
            problem.program.model, np.arange(400) // 200, tuned(tree_moves=0, **NO_CPSAT)
        ).details
        assert details["at_least"] == details["moved"] == 1 and details["least"]


@dataclass(frozen=True, eq=False)
class InOddCluster(Columns, Term):
    """A kind of rule that repair has never heard of, and that opts in to nothing."""

    name = "odd row"
    row: np.ndarray
    weight: np.ndarray
    origin: np.ndarray

    def violation(self, clustering):
        return 1.0 - clustering.labels[self.row] % 2

    def encode(self, out):
        raise AssertionError("one move needs no solver")


def test_a_new_kind_of_term_is_repaired():
    points, old = blobs(60, 3)
    row = np.flatnonzero(old == 0)[:1]
    model = kc.compile("clusters 3", data=points).program.model.plus(
        InOddCluster(row, np.full(1, np.inf), row * 0)
    )
    answer = repair(model, old, tuned(**NO_CPSAT))
    assert answer.labels[row] == 1 and answer.details["moved"] == 1 and answer.details["least"]


def test_the_number_of_clusters_changes_only_to_save_a_move():
    for seed in range(100):
        case, rng = random_case(seed, n=5), random.Random(seed)
        old = np.array(rng.choice(labellings(5)))
        answer = repair(kc.compile(case.source, data=case.data).program.model, old, Budget())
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
    model = kc.compile("features x\nclusters 2", data={"x": [0, 1, 2, 4, 10, 11, 12]}).program.model
    answer = repair(model, np.array([0, 0, 0, 1, 2, 2, 2]), Budget())
    assert answer.labels.tolist() == [0, 0, 0, 0, 1, 1, 1] and answer.details["was"].tolist() == [0, 2]
    assert answer.details["moved"] == 1 and answer.details["least"]


def blobs(n, k, seed=0):
    rng = np.random.default_rng(seed)
    centres, points = rng.random((k, 2)), rng.random((n, 2))
    return points, np.square(points[:, None] - centres).sum(axis=2).argmin(axis=1)


@pytest.mark.parametrize("k", [2, 3, 5])
def test_many_links_need_as_few_moves_as_cp_sat_proves(k):
    (points, old), rng = blobs(200, k), np.random.default_rng(k)
    truth, pairs = (
        np.where(rng.random(200) < 0.4, rng.integers(0, k, 200), old),
        rng.integers(0, 200, (120, 2)),
    )
    same = truth[pairs[:, 0]] == truth[pairs[:, 1]]
    problem = kc.compile(f"clusters {k}", data=points, must_link=pairs[same], cannot_link=pairs[~same])
    quick = problem.repair(old)
    assert quick.details["least"] and quick.moved > 10
    assert by_cpsat_alone(problem, old) == (quick.moved, quick.moved)


@pytest.mark.parametrize(("arcs", "slack"), [(60_000, 1e-6), (300, 0.02)])
@pytest.mark.parametrize(("low", "high"), [(100, 100), (1, 110), (90, 600), (80, 130)])
def test_sizes_match_an_assignment_to_the_old_centres(low, high, arcs, slack):
    points, old = blobs(600, 6)
    result = repair(
        kc.compile(f"clusters 6\nSize({low}, {high})", data=points).program.model,
        old,
        tuned(arcs=arcs),
    )
    centres = np.array([points[old == c].mean(axis=0) for c in range(6)])
    costs = np.square(points[:, None] - centres).sum(axis=2) + 1e3 * (old[:, None] != np.arange(6))
    slots = np.repeat(np.arange(6), high)
    best = slots[linear_sum_assignment(costs[:, slots] - 1e6 * (np.tile(np.arange(high), 6) < low))[1]]
    assert result.details["least"] and result.details["moved"] == (best != old).sum()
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
def test_counting_types_of_row_agrees_with_a_model_of_every_row(rule):
    (points, old), rng = blobs(300, 3), np.random.default_rng(0)
    g = np.array(list("ABC"))[np.where(rng.random(300) < 0.5, old, rng.integers(0, 3, 300))]
    problem = kc.compile(
        f"features x, y\nclusters 3\n{rule}", data={"x": points[:, 0], "y": points[:, 1], "g": g}
    )
    counted = repair(problem.program.model, old, tuned(few_moves=0, **NO_CPSAT))
    whole = repair(problem.program.model, old, tuned(few_moves=300))
    assert (
        counted.details["least"]
        and 10 < whole.details["at_least"] <= counted.details["moved"] <= whole.details["moved"]
    )
    assert problem.verify(counted.labels).sse < 1.1 * problem.verify(whole.labels).sse


def test_no_time_gives_no_false_claim():
    points, old = blobs(500, 4)
    model = kc.compile("clusters 4\nBalanced()", data=points).program.model
    assert repair(model, old, Budget().within(0)).status == "unknown"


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
def test_many_violations_at_once_agree_with_a_model_of_every_row(rules, link):
    points, old = blobs(48, 4)
    data = {"x": points[:, 0], "y": points[:, 1], "g": np.argsort(np.argsort(old, kind="stable")) // 4}
    problem = kc.compile(f"features x, y\n{rules}\n{link}", data=data | {"h": np.arange(48) % 2})
    quick = repair(problem.program.model, old, tuned(**NO_TREE, **NO_CPSAT)).details
    fewest, bound = by_cpsat_alone(problem, old)
    assert fewest == bound and 1 < quick["at_least"] <= fewest <= quick["moved"]
    assert quick["least"] or link or "Span" in rules


def test_a_large_repair_that_is_cut_short_still_meets_the_rules():
    points, old = blobs(2000, 4)
    problem = kc.compile("clusters 4\nSpan(x0, 0.26)", data=points)
    budget = Budget(progress=lambda stage, done: stage == "moving rows" and budget.stop.set())
    answer = repair(problem.program.model, old, budget)
    assert problem.verify(answer.labels).status == "feasible" and not answer.details["least"]


@pytest.mark.parametrize("kind", ["ML", "CL"])
def test_one_link_among_full_clusters_is_proved_to_take_a_swap(kind):
    x = np.arange(24_000.0)
    rules = f"features x\nclusters 12\nCapacity(w, 4000)\n{kind}(1999, {2000 if kind == 'ML' else 1998})"
    result = kc.compile(rules, data={"x": x, "w": np.full(len(x), 2)}).repair(np.arange(len(x)) // 2000)
    assert result.moved == 2 and result.details["least"]


def test_one_link_on_a_small_table_loads_no_compiler_or_solver():
    script = (
        "import sys, knowclust as kc\n"
        "assert kc.compile('clusters 2; CL(0, 1)', data=[0, 1, 8, 9]).repair([0, 0, 1, 1]).moved == 1\n"
        "assert not {'numba', 'ortools', 'scipy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_rows_go_back_to_far_clusters_where_no_near_one_can_take_them():
    rng, hours = np.random.default_rng(0), np.arange(1600) % 40
    data = {"x": rng.random(1600), "y": rng.random(1600), "hour": hours}
    old = np.where(np.arange(1600) < 12, (hours + 20) % 40, hours)
    result = kc.compile("features x, y\nclusters 40\nSpan(hour, 0.5)", data=data).repair(old)
    assert result.moved == 12 and result.details["least"]
