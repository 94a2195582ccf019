import itertools
import os
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from ortools.graph.python.min_cost_flow import SimpleMinCostFlow
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.datasets import load_iris

import knowclust as kc
from knowclust.backends.kmeans import fast_paths
from knowclust.backends.kmeans.tuning import FastPathTuning
from knowclust.backends.memetic.items import Items
from knowclust.backends.search.solve import search
from knowclust.support.budget import Budget
from knowclust.support.threads import INLINE


def solve(points, k, rules="", weights=None, **options):
    result = kc.compile(f"clusters {k}\n{rules}", data=points, sample_weight=weights).solve(
        "kmeans", **options
    )
    assert result.status == "feasible"
    return result


def sse(points, labels, weights=None):
    weights = np.ones(len(points)) if weights is None else weights
    groups = [(points[labels == c], weights[labels == c]) for c in np.unique(labels)]
    return sum(w @ np.square(x - np.average(x, 0, w)).sum(axis=1) for x, w in groups if w.any())


def blobs(n, d, groups, spread=4.0):
    rng = np.random.default_rng([n, d])
    return rng.normal(size=(n, d)) + spread * rng.normal(size=(groups, d))[rng.integers(groups, size=n)]


def about_equal(n, k):
    return f"Size({int(0.95 * n / k)}, {int(1.05 * n / k)})"


def same_partition(a, b):
    return len(set(zip(a, b, strict=True))) == len(set(a)) == len(set(b))


@pytest.mark.parametrize("seed", range(24))
def test_small_cases_reach_the_optimum_of_enumeration(seed):
    rng = np.random.default_rng(seed)
    points, weights = rng.normal(size=(7, 2)), rng.integers(4, size=7).astype(float) if seed % 2 else None
    rules, holds = [
        ("", lambda labels, sizes: True),
        ("Size(2, 3)", lambda labels, sizes: min(sizes) >= 2 and max(sizes) <= 3),
        ("Sizes(4, 1, 2)", lambda labels, sizes: sizes == [4, 1, 2]),
        ("ML(0, 1); ML(1, 2)", lambda labels, sizes: labels[0] == labels[1] == labels[2]),
    ][seed // 2 % 4]
    every = (
        (labels, [labels.count(c) for c in range(3)]) for labels in itertools.product(range(3), repeat=7)
    )
    least = min(
        sse(points, np.array(one), weights) for one, sizes in every if min(sizes) and holds(one, sizes)
    )
    assert solve(points, 3, rules, weights).sse == pytest.approx(least, abs=1e-9)


@pytest.mark.parametrize(
    ("k", "rules", "least"), [(3, "", 78.8514), (10, "", 25.8341), (3, "Balanced()", 81.2778)]
)
def test_iris_reaches_its_proved_optima(k, rules, least):
    assert solve(load_iris().data, k, rules).sse == pytest.approx(least, abs=1e-4)


@pytest.mark.parametrize(("n", "d", "k"), [(60_000, 2, 12), (50_000, 9, 20), (3000, 500, 5), (4000, 2, 1000)])
def test_no_higher_than_scikit_learn(n, d, k):
    points = blobs(n, d, 30)
    assert solve(points, k).sse <= sse(points, KMeans(k, n_init=1, random_state=0).fit_predict(points))


@pytest.mark.parametrize("sized", [False, True])
@pytest.mark.parametrize("n", [1500, 120_000])
def test_threads_change_nothing_and_effort_never_hurts(n, sized):
    points, rules = blobs(n, 3, 25), about_equal(n, 8) if sized else ""
    costs = [solve(points, 8, rules, effort=effort).sse for effort in (0.01, 0.25, 0.5, 1, 1.5, 3)]
    assert all(later <= earlier * (1 + 1e-12) for earlier, later in itertools.pairwise(costs))
    one, three = (solve(points, 8, rules, threads=threads).labels for threads in (1, 3))
    assert np.array_equal(one, three)


@pytest.mark.parametrize("rules", ["", "Balanced()"])
@pytest.mark.parametrize("n", [400, 80_000])
@pytest.mark.parametrize(("scale", "offset"), [(1, 1.7e9), (1e90, 0), (1e-90, 0)])
def test_scale_and_offset_do_not_matter(n, rules, scale, offset):
    groups = np.arange(n) % 4
    points = 20.0 * np.c_[groups // 2, groups % 2] + np.random.default_rng(0).normal(size=(n, 2))
    assert same_partition(solve(points * scale + offset, 4, rules).labels, groups)


@pytest.mark.parametrize("n", [400, 80_000])
def test_fine_structure_survives_beside_a_huge_gap(n):
    groups = np.arange(n) % 4
    points = np.array([0, 20, 1e10, 1e10 + 20])[groups, None] + np.random.default_rng(0).normal(size=(n, 1))
    assert same_partition(solve(points, 4).labels, groups)


@pytest.mark.parametrize("n", [400, 80_000])
def test_one_wild_value_does_not_hide_the_groups(n):
    groups = np.r_[np.arange(n - 2) % 3, 3, 0]
    points = 20.0 * groups[:, None] + np.random.default_rng(0).normal(size=(n, 2))
    points[-2] = 3e38
    assert same_partition(solve(points, 4).labels, groups)


@pytest.mark.parametrize("rules", ["", "MaxSize(90000)"])
def test_a_few_far_rows_among_many_get_their_own_cluster(rules):
    points = blobs(100_000, 2, 3)
    points[[7, 50_001, 99_998]] += 1e4
    assert np.bincount(solve(points, 4, rules).labels).min() == 3


@pytest.mark.filterwarnings("error")
def test_values_beyond_float32_overflow_nothing():
    points = blobs(20_000, 9, 3)
    points[[7, 9001, 19_998]] *= 1e99
    assert np.bincount(solve(points, 20, "MinSize(500)", effort=0.1).labels).min() >= 500


@pytest.mark.filterwarnings("error")
def test_prices_stay_finite_beside_wild_values():
    rng = np.random.default_rng(6)
    points = rng.normal(size=(20_000, 9))
    points[rng.integers(20_000, size=3)] *= 1e25
    labels = solve(points, 20, "MinSize(500); cluster 1: size <= 1000", effort=0.3).labels
    assert np.bincount(labels).min() >= 500


def test_heavy_tails_under_equal_sizes_come_close_to_sorting():
    line = np.sort(np.random.default_rng(0).lognormal(0, 2, 30_000))
    best = 1500 * line.reshape(20, 1500).var(axis=1).sum()
    assert solve(line[:, None], 20, "Balanced()").sse <= best * (1 + 1e-4)


def test_many_equal_clusters_come_close_to_hexagons():
    points = np.random.default_rng(0).random((20_000, 2))
    assert solve(points, 400, "Balanced()", effort=0.1).sse <= 1.04 * 20_000 * 5 / (18 * 3**0.5) / 400


@pytest.mark.parametrize("rules", ["", "Balanced()"])
@pytest.mark.parametrize(("n", "distinct", "k"), [(30, 1, 5), (60, 3, 6), (30_000, 1, 10), (30_000, 5, 10)])
def test_fewer_distinct_points_than_clusters(n, distinct, k, rules):
    points = np.random.default_rng(0).normal(size=(distinct, 3))[np.arange(n) % distinct]
    assert solve(points, k, rules).sse == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize("rules", ["", "Balanced()"])
def test_one_cluster_and_one_for_each_row(rules):
    points = blobs(200, 2, 3)
    assert solve(points, 1, rules).sse == pytest.approx(200 * points.var(axis=0).sum())
    assert solve(points, 200, rules).sse == 0
    gaps = cdist(points, points) + np.diag(np.full(200, np.inf))
    assert solve(points, 199, rules).sse == pytest.approx(gaps.min() ** 2 / 2)


@pytest.mark.parametrize("rules", ["", "MinSize(2)"])
@pytest.mark.parametrize("n", [300, 60_000])
def test_a_row_of_no_weight_takes_the_nearest_cluster(n, rules):
    points, weights = blobs(n, 2, 5), (np.arange(n) % 3).astype(float)
    points[weights == 0] *= 3
    labels = solve(points, 5, rules, weights).labels
    centres = [np.average(points[labels == c], 0, weights[labels == c]) for c in range(5)]
    gaps = cdist(points[weights == 0], centres)
    assert np.allclose(gaps[np.arange(len(gaps)), labels[weights == 0]], gaps.min(axis=1), rtol=1e-3)


@pytest.mark.parametrize("n", [100, 40_000])
def test_numbered_sizes_go_to_the_groups_that_have_them(n):
    sizes = np.array([5, 60, 10, 25]) * n // 100
    groups = np.random.default_rng(0).permutation(np.repeat(np.arange(4), sizes))
    points = 30.0 * groups[:, None] + np.random.default_rng(1).normal(size=(n, 2))
    assert np.array_equal(solve(points, 4, f"Sizes({', '.join(map(str, sizes))})").labels, groups)


def test_many_tiny_clusters_pair_neighbours():
    line = np.sort(np.random.default_rng(0).random(400))
    assert solve(line[:, None], 200, "Balanced()").sse <= 1.02 * np.square(line[::2] - line[1::2]).sum() / 2


@pytest.mark.parametrize("rules", ["", "MaxSize(130)", "CL(0, 1); ML(1, 7)"])
def test_sparse_rows_find_their_topics(rules):
    rng, topics = np.random.default_rng(0), np.arange(720) % 6
    columns = 500 * topics[:, None] + rng.integers(500, size=(720, 60))
    matrix = sparse.csr_array((np.ones(720 * 60), (np.repeat(np.arange(720), 60), 1000 * columns.ravel())))
    result, dense = solve(matrix, 6, rules, effort=0.1), matrix[:, ::1000].toarray()
    assert result.sse == pytest.approx(sse(dense, result.labels))
    assert result.sse <= sse(dense, topics) * (1 + 1e-12)


def test_a_large_float32_input_is_neither_copied_nor_changed():
    points = blobs(70_000, 128, 5).astype(np.float32)
    given = points.copy()
    solve(points, 5)
    tracemalloc.start()
    solve(points, 5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.5 * points.nbytes
    assert np.array_equal(points, given)


@pytest.mark.parametrize("sized", [False, True])
@pytest.mark.parametrize("n", [600, 50_000])
def test_a_start_is_never_made_worse_and_a_spent_budget_still_answers(n, sized):
    points = blobs(n, 2, 20)
    problem = kc.compile(f"clusters 6\n{about_equal(n, 6) if sized else ''}", data=points)
    good = problem.solve(effort=3)
    for budget in (Budget(seed=5, effort=0.01), Budget(deadline=time.monotonic())):
        assert problem.verify(search(problem.program.model, budget, good.labels).labels).sse <= good.sse * (
            1 + 1e-12
        )
        assert problem.verify(search(problem.program.model, budget).labels).status == "feasible"


def test_solves_may_run_side_by_side_and_after_a_fork():
    points, before = blobs(100_000, 2, 9), threading.active_count()
    expected = solve(points, 7).sse
    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(lambda _: solve(points, 7).sse, range(2))) == [expected] * 2
    assert threading.active_count() == before
    if hasattr(os, "fork"):
        if not (child := os.fork()):
            try:
                os._exit(solve(points, 7).sse != expected)
            finally:
                os._exit(2)
        assert os.waitpid(child, 0)[1] == 0


def test_equal_sizes_are_met_across_wide_gaps_with_no_row_left_far_from_home():
    rng = np.random.default_rng([0, 20_000, 3])
    groups, middles = rng.integers(14, size=20_000), rng.uniform(0, 80, (14, 3))
    points = middles[groups] + 5 * rng.normal(size=(20_000, 3))
    labels = solve(points, 200, "Balanced()").labels
    costs = cdist(points, [points[labels == c].mean(axis=0) for c in range(200)], "sqeuclidean")
    flow, rows = SimpleMinCostFlow(), np.arange(20_000)
    listed = np.c_[labels, np.argsort(costs, axis=1)[:, :30]]
    listed_costs = np.take_along_axis(costs, listed, axis=1).ravel()
    arcs = flow.add_arcs_with_capacity_and_unit_cost(
        rows.repeat(31), 20_000 + listed.ravel(), np.ones(listed.size, int), (100 * listed_costs).astype(int)
    )
    flow.set_nodes_supplies(np.arange(20_200), np.r_[np.ones(20_000, int), np.full(200, -100)])
    assert flow.solve() == flow.OPTIMAL
    assert costs[rows, labels].sum() <= 1.005 * (listed_costs @ flow.flows(arcs))


@pytest.mark.parametrize("rules", ["", "Balanced()", "Size(2, 9)", "MaxSize(5); cluster 7: size = 1"])
def test_thousands_of_clusters_find_their_groups(rules):
    rng, groups = np.random.default_rng(0), np.arange(8400) % 2100
    points = 100.0 * np.c_[groups // 46, groups % 46] + rng.normal(size=(8400, 2))
    one, three = (solve(points, 2100, rules, effort=0.4, threads=threads).labels for threads in (1, 3))
    assert len(set(zip(one, groups, strict=True))) <= 2100 * 1.005
    assert np.array_equal(one, three)


@pytest.mark.parametrize("rules", ["", "Balanced()"])
def test_thousands_of_clusters_keep_a_start_and_answer_on_a_spent_budget(rules):
    problem = kc.compile(f"clusters 2500\n{rules}", data=blobs(7000, 2, 20))
    good, spent = problem.solve(effort=0.2), Budget(deadline=-1)
    again = search(problem.program.model, Budget(seed=5, effort=0.1), good.labels)
    assert problem.verify(again.labels).sse <= good.sse * (1 + 1e-12)
    assert problem.verify(search(problem.program.model, spent).labels).status == "feasible"


def test_a_few_links_cost_little_under_heavy_tails():
    points = np.random.default_rng(0).standard_t(1.5, (100_000, 2))
    free = solve(points, 40)
    other = int(np.argmax(free.labels != free.labels[0]))
    assert solve(points, 40, f"CL(0, {other})", effort=0.3).sse <= 1.05 * free.sse


def test_many_sparse_rows_with_few_columns_find_their_topics():
    rng, topics = np.random.default_rng(0), np.arange(3000) % 5
    columns = 40 * topics[:, None] + rng.integers(40, size=(3000, 12))
    matrix = sparse.csr_array((np.ones(columns.size), (np.repeat(np.arange(3000), 12), columns.ravel())))
    assert same_partition(solve(matrix, 5, effort=0.1).labels, topics)


@pytest.mark.parametrize("rules", ["", "Balanced()"])
@pytest.mark.parametrize(
    "tuning",
    [
        FastPathTuning(most_clusters=10, region_clusters=6),
        FastPathTuning(passes_without_sampling=10**9, least_sample=100, sample_per_cluster=10),
        FastPathTuning(parallel_pass=0, flow_batch=20, swap_rows=0),
    ],
)
def test_the_methods_for_large_inputs_find_planted_groups(rules, tuning):
    groups = np.arange(1600) % 20
    points = 100.0 * np.c_[groups // 5, groups % 5] + np.random.default_rng(0).normal(size=(1600, 2))
    model, budget = kc.compile(f"clusters 20\n{rules}", data=points).program.model, Budget(tunings=(tuning,))
    best = fast_paths.solve(fast_paths.fast_path(model, Items.of(model), INLINE, budget))
    assert same_partition(best.labels, groups)
