"""Larger inputs, through the public API, which verifies every answer."""

import itertools
import threading
import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linear_sum_assignment

import knowclust as kc
from knowclust.backends.exact import refute_quickly
from knowclust.backends.memetic.items import Items
from knowclust.backends.search import coarsening
from knowclust.backends.search.coarsening import boxes
from knowclust.backends.search.run import Run
from knowclust.backends.search.solve import general_descent, search
from knowclust.compiler.model.clustering import Clustering
from knowclust.support.budget import Budget
from knowclust.support.threads import INLINE

K = 12


def planted(n, d=2):
    """Twelve overlapping groups, which between them meet every rule below."""
    rng = np.random.default_rng(n)
    group, place = np.arange(n) % K, np.arange(n) // K
    grid = np.column_stack([group % 4, group // 4, np.zeros((n, d - 2))])
    points = grid + rng.uniform(-0.7, 0.7, (n, d)) * np.r_[1, 1, np.full(d - 2, 0.05)]
    data = {f"x{j}": points[:, j] for j in range(d)}
    data |= {
        "load": (1 + place % 5) * 0.7,
        "colour": np.array(["red", "green", "blue"])[place % 3],
        "side": np.where(rng.random(n) < 0.5, "none", np.where(group % 4 < 2, "west", "east")),
        "family": np.arange(n) // 2,
        "couple": np.where(place % 10 < 2, place // 10 * K + group, np.nan),
        "rare": (place < 2).astype(int),
        "group": group,
        "friend": np.where(np.arange(n) + K < n, np.arange(n) + K, group),
        "stranger": rng.integers(n, size=n),
        "height": group * 3 + rng.uniform(0, 4, n),
        "w": rng.integers(0, 3, n),
    }
    return data, group, f"features {', '.join(f'x{j}' for j in range(d))}\nclusters {K}\nlet n = {n}\n"


RULES = {
    "capacity": "Capacity(load, 1.02 * total(load) / k)",
    "balance": "Balanced()\nBalancedBy(load, 0.002)",
    "fair": "Fair(colour, 0.01)",
    "diameter": "Diameter(2.0)",
    "span": "Span(height, 4.1)",
    "biclique": "FeaturesApart(side = west, side = east)",
    "cliques": "ApartBy(family)\nMinSize(3)",
    "rare": "AtLeast(2, rare = 1)",
    "pins": "Pin(3, rare = 1 and group = 0)\nPin(0, group = 7)",
    "neighbour": "Neighbour(0.5)",
    "choices": "for p in (rare = 1) { WithOneOf(p, p.friend, p.stranger) }",
    "nested": "for p in (rare = 1) { ML(p, p.friend) and CL(p, 5) or ML(p, 5) }",
    "small formulas": "for v in values(family) { each cluster: sum(load, family = v) <= 3.5 or size <= 1 }",
    "short sums": "for v in values(family) { each cluster: sum(load, family = v) <= 3.5 }",
    "spread": "spread(side = west) <= 6\nspread(rare = 1 and group = 2) <= 1",
    "blocks": "TogetherBy(couple)\nDiameter(2.0)\nMaxSize(1.1 * n / k)",
    "weights": "weight w\nFair(colour, 0.02)",
    "soft": "soft 3: Balanced()\nsoft: Fair(colour, 0)\nsoft: Diameter(2)\nsoft 0.001: Separation(0.01)",
    "city": "FeaturesApart(side = west, side = east)\nNotMoreThanCTogether(2, rare = 1)\nDiameter(2.0)\n"
    "MinSize(0.5 * n / k)\nCapacity(load, 1.2 * total(load) / k)",
}


@pytest.mark.parametrize("n", [1080, 7200])
@pytest.mark.parametrize("name", RULES)
def test_meets_the_rules_and_matches_the_planted_clustering(name, n):
    if name == "small formulas" and n > 2000:
        n = 360
    data, group, head = planted(n)
    problem = kc.compile(head + RULES[name], data=data)
    known = problem.verify(np.array([3, 1, 2, 7, 4, 5, 6, 0, 8, 9, 10, 11])[group])
    assert known.status == "feasible"
    result = problem.solve("kmeans", effort=0.1)
    assert result.status == "feasible"
    assert result.objective <= known.objective * (1 + 1e-9)


@pytest.mark.parametrize("name", ["diameter", "neighbour", "fair"])
def test_many_columns(name):
    data, group, head = planted(7200, 20)
    problem = kc.compile(head + RULES[name], data=data)
    result = problem.solve("kmeans", effort=0.1)
    assert result.status == "feasible" and result.sse <= problem.verify(group).sse


@pytest.mark.parametrize("n", [360, 7200])
def test_threads_do_not_change_the_labels(n):
    data, _, head = planted(n)
    model = kc.compile(head + RULES["city"], data=data).program.model.at(K)
    one, two = (search(model, Budget(seed=5, effort=0.2, threads=threads)) for threads in (1, 2))
    assert one.feasible and np.array_equal(one.labels, two.labels)


@pytest.mark.parametrize("name", ["city", "neighbour", "balance"])
@pytest.mark.parametrize("n", [720, 7200])
@pytest.mark.parametrize("stopped", [False, True])
def test_a_feasible_start_is_never_lost(name, n, stopped):
    data, group, head = planted(n)
    problem = kc.compile(head + RULES[name], data=data)
    stop = threading.Event()
    if stopped:
        stop.set()
    attempt = search(problem.program.model.at(K), Budget(effort=0.02, stop=stop), group)
    result = problem.verify(attempt.labels)
    assert attempt.feasible and result.status == "feasible"
    assert result.sse <= problem.verify(group).sse * (1 + 1e-9)


@pytest.mark.parametrize("name", ["city", "neighbour", "diameter"])
@pytest.mark.parametrize("polls", [0, 3, 10, 40, 150])
def test_an_interrupted_search_claims_only_what_holds(name, polls):
    class Impatient(threading.Event):
        asked = itertools.count()

        def is_set(self):
            return next(self.asked) >= polls

    data, _, head = planted(7200)
    model = kc.compile(
        head + RULES[name].replace("Neighbour(0.5)", "Neighbour(0.07)"), data=data
    ).program.model.at(K)
    attempt = search(model, Budget(effort=0.05, threads=1, stop=Impatient()))
    assert len(np.unique(attempt.labels)) == K
    assert not attempt.feasible or model.is_met_by(Clustering(attempt.labels, K))


@pytest.mark.parametrize("n", [360, 7200])
def test_gives_up_on_the_impossible_with_a_near_miss(n):
    data, _, head = planted(n)
    model = kc.compile(head + "AtLeast(3, rare = 1)\nDiameter(2.5)", data=data).program.model.at(K)
    attempt = search(model, Budget(effort=0.02))
    assert not attempt.feasible and len(np.unique(attempt.labels)) == K


def test_a_far_row_is_left_alone_under_a_rule_on_neighbours():
    for n in (360, 7200):
        data, _, head = planted(n)
        data["x0"][17] = 5.0
        labels = kc.compile(head + "Neighbour(0.6)", data=data).solve("kmeans", effort=0.1).labels
        assert (labels == labels[17]).sum() == 1


def test_many_far_rows_leave_the_other_clusters_to_the_rest():
    data, group, head = planted(7200)
    data["x1"][:8], group[:8] = 3.0, K + np.arange(8)
    data["x0"][:8] = np.arange(8) * 0.4
    problem = kc.compile(head.replace(f"clusters {K}", f"clusters {K + 8}") + "Neighbour(0.2)", data=data)
    assert problem.solve("kmeans", effort=0.1).sse <= problem.verify(group).sse


def test_two_limits_with_no_room_at_all():
    data, _, head = planted(36_000)
    problem = kc.compile(head + "MaxSize(n / k)\nCapacity(load, total(load) / k)", data=data)
    assert problem.solve("kmeans", effort=0.05).status == "feasible"


@pytest.mark.parametrize("wish", ["friend", "other"])
def test_every_row_has_a_one_way_wish(wish):
    data, _, _ = planted(36_000)
    data["other"] = np.random.default_rng(0).permutation(36_000)
    source = f"features x0, x1\nclusters 5\nfor p in rows {{ WithOneOf(p, p.{wish}, p.stranger) }}"
    assert kc.compile(source, data=data).solve("kmeans", effort=0.1).status == "feasible"


@pytest.mark.parametrize("places", [1, 3])
@pytest.mark.parametrize("rule", ["Capacity(load, 0.21 * total(load))", "Pin(2, 0)", "Neighbour(1e300)"])
def test_fewer_places_than_clusters(places, rule):
    data = {"x": np.arange(6600) % places, "load": 1 + np.arange(6600) % 7}
    result = kc.compile(f"features x\nclusters 5\n{rule}", data=data).solve("kmeans", effort=0.05)
    assert result.status == "feasible" and (result.sse == 0 or "Capacity" in rule)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("power", [-700, 700])
def test_the_unit_of_an_amount_does_not_matter(power):
    data, _, head = planted(360)
    usual, extreme = (
        kc.compile(head + "BalancedBy(load, 0.02)", data=data | {"load": np.ldexp(data["load"], scale)})
        .solve("kmeans", effort=0.05)
        .sse
        for scale in (0, power)
    )
    assert extreme == pytest.approx(usual, rel=0.01)


def test_short_sums_take_no_table_by_cluster():
    n, k = 30_000, 1000
    data = {"x": np.arange(n) % 997.0, "family": np.arange(n) // 3, "load": np.arange(n) % 3 + 1}
    rules = "ApartBy(family)\nfor v in values(family) { each cluster: sum(load, family = v) <= 4 }"
    model = kc.compile(f"features x\nclusters {k}\n{rules}", data=data).program.model
    tracemalloc.start()
    engine = general_descent(model, Items.of(model), INLINE, Budget())
    found = engine.restart(0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.violation == 0 and peak < 8 * k * n // 3 / 2


def test_without_features_a_hidden_seating_is_found():
    rng = np.random.default_rng(0)
    table = rng.permutation(60) % 6
    wish = np.array(
        [rng.choice(np.flatnonzero((table == t) & (np.arange(60) != i))) for i, t in enumerate(table)]
    )
    foe = np.array([rng.choice(np.flatnonzero(table != t)) for t in table])
    source = "clusters 6\nBalanced()\nfor p in rows { soft: ML(p, p.wish); CL(p, p.foe) }"
    result = kc.compile(source, data={"wish": wish, "foe": foe}).solve("kmeans", effort=0.3)
    assert result.objective == 0


def test_one_of_each_colour_is_the_best_matching():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(40, 2))
    data = {"x": points[:, 0], "y": points[:, 1], "colour": np.arange(40) // 20}
    source = "features x, y\nclusters 20\nMaxSize(2)\nAtLeast(1, colour = 0)"
    squares = np.square(points[:20, None] - points[20:]).sum(axis=2) / 2
    best = squares[linear_sum_assignment(squares)].sum()
    assert kc.compile(source, data=data).solve("kmeans").sse == pytest.approx(best)


@pytest.mark.parametrize("kind", ["sparse", "float32"])
def test_other_kinds_of_features(kind):
    n, d = (600, 300) if kind == "sparse" else (20_000, 64)
    rng, group = np.random.default_rng(0), np.arange(n) % 4
    points = ((rng.random((n, d)) < 0.02) + (np.arange(d) % 32 == group[:, None]) * 2).astype(np.float32)
    data = sparse.csr_matrix(points) if kind == "sparse" else points
    problem = kc.compile("clusters 4\nPin(2, 0)\nPin(0, 1)\nML(0, 3) or ML(1, 2)", data=data)
    labels = problem.solve("kmeans", effort=0.1).labels
    assert (labels[0], labels[1]) == (2, 0)
    assert (labels[4:] == labels[4:8][group[4:]]).all() and len(set(labels[4:8])) == 4


def test_nodes_are_small_and_their_boxes_merge():
    points = np.random.default_rng(0).random((20_000, 2))
    sample = points[:2000], np.ones(2000), np.zeros(2000, np.int64)
    tree = coarsening.first_nodes(sample, 1, 100, lambda tree: (tree, 100, 100))
    count, blocks = coarsening.numbered(tree.place(points))
    assert count == len(np.unique(tree.place(points))) <= 100
    low, high = boxes(points, blocks, count)
    assert (high - low).max() < 0.3
    halves = [boxes(points[half], blocks[half], count) for half in (slice(0, 9000), slice(9000, None))]
    assert np.array_equal(low, np.minimum(halves[0][0], halves[1][0]))
    assert np.array_equal(high, np.maximum(halves[0][1], halves[1][1]))
    count, blocks = coarsening.narrowed(count, blocks, points, 0.6)
    low, high = boxes(points, blocks, count)
    assert (high - low).max() <= 0.05


def test_a_tight_count_is_met_among_heaps_of_equal_rows():
    rng = np.random.default_rng(0)
    data = {
        "x": rng.integers(0, 3, 20_000) ** 2,
        "y": rng.integers(0, 3, 20_000),
        "rare": rng.random(20_000) < 0.1,
    }
    rules = "features x, y; clusters 10; NotMoreThanCTogether(1.05 * total(rare = true) / k, rare = true)"
    stages = []
    result = kc.compile(rules, data=data).solve("kmeans", progress=lambda stage, done: stages.append(stage))
    assert result.status == "feasible" and stages.count("searching") < 100


def test_rows_in_many_columns_that_are_all_far_apart_are_refuted():
    points = np.random.default_rng(0).normal(size=(6500, 400))
    problem = kc.compile("clusters 10; Diameter(5)", data=points)
    assert refute_quickly(problem.program.model, Budget()).status == "infeasible"


@pytest.mark.parametrize("rule", ["soft: Diameter(0.2)", "each cluster: diameter <= 0.2 or size >= 100"])
def test_pairs_are_not_all_counted_in_clusters_far_beyond_a_bound_that_may_fail(rule):
    points = np.random.default_rng(0).random((40_000, 2))
    model, budget = kc.compile(f"clusters 2; {rule}", points).program.model.at(2), Budget(effort=0.1)
    descent = general_descent(model, Items.of(model, INLINE, budget), INLINE, budget)
    halves = Run(descent.level, descent.coarse.scale, (points[:, 0] > 0.5).astype(np.int64), 0)
    assert halves.work < 1000 * len(points)
    assert (halves.violation, halves.totals.soft_cost > 0) == (0, rule.startswith("soft"))
    attempt = search(model, budget)
    assert attempt.feasible and kc.compile("", points).verify(attempt.labels).sse < 0.106 * len(points)


def test_an_interrupted_search_with_no_hard_rule_has_an_answer():
    model = kc.compile(
        "clusters 3; soft: Diameter(0.01)", np.random.default_rng(0).random((5000, 2))
    ).program.model.at(3)
    (stop := threading.Event()).set()
    assert search(model, Budget(stop=stop)).feasible
