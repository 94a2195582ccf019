from itertools import pairwise, permutations

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import load_iris, load_wine
from sklearn.neighbors import LocalOutlierFactor

import knowclust as kc

IRIS, SPECIES = load_iris(return_X_y=True)


def true_links(truth, count, seed):
    pairs = np.random.default_rng(seed).integers(len(truth), size=(count, 2))
    agree = truth[pairs[:, 0]] == truth[pairs[:, 1]]
    return {"must_link": pairs[agree], "cannot_link": pairs[~agree]}


def soft_rules(links):
    kinds = {"ML": links["must_link"], "CL": links["cannot_link"]}
    return "\n".join(f"soft: {kind}({a}, {b})" for kind, pairs in kinds.items() for a, b in pairs)


@pytest.mark.parametrize("backend", ["cop-kmeans", "pck-means"])
def test_without_rules_it_is_kmeans(backend):
    result = kc.compile("clusters 3", data=IRIS).solve(backend)
    assert result.sse == pytest.approx(78.8514, abs=1e-4)
    assert np.array_equal(cdist(IRIS, result.centres).argmin(axis=1), result.labels)


@pytest.mark.parametrize("backend", ["cop-kmeans", "pck-means"])
def test_the_inductive_order_is_never_stuck_on_a_path(backend):
    for order in permutations(range(4)):
        a, b, c, _ = np.argsort(order)
        problem = kc.compile(
            f"clusters 2; CL({a}, {c}); CL({b}, {c})", data=np.array([0, 20, 9, 1])[list(order)]
        )
        result = problem.solve(backend, restarts=1)
        assert result.labels[a] == result.labels[b] != result.labels[c]


def test_a_dead_end_is_unknown():
    path = kc.compile("clusters 2; CL(0, 2); CL(1, 2)", data=[0, 20, 9, 1])
    assert path.solve("cop-kmeans", order="given").status == "unknown"
    for rules in ("Apart(0, 1, 2)", "ML(0, 1); CL(0, 1)", "Together(rows)"):
        problem = kc.compile(f"clusters 2; {rules}", data=[0, 20, 9, 1])
        assert problem.solve("cop-kmeans").status == "unknown"
        assert problem.solve("pck-means").status == "infeasible"


def test_success_is_easy_then_hard_then_easy():
    def successes(count, order):
        problems = (
            kc.compile("clusters 3", data=IRIS, **true_links(SPECIES, count, seed)) for seed in range(20)
        )
        return sum(
            p.solve("cop-kmeans", order=order, init="random", restarts=1).labels is not None for p in problems
        )

    assert successes(25, "random") >= 17 and successes(200, "random") <= 8 and successes(1000, "random") >= 12
    assert successes(100, "inductive") == 20 > successes(100, "random")


@pytest.mark.parametrize("backend", ["pck-means", "mpck-means", "lofiwkm", "ilofiwkm"])
def test_hard_links_hold_where_greedy_passes_fail(backend):
    colours = np.random.default_rng(0).integers(3, size=150)  # These have nothing to do with the features.
    problem = kc.compile("clusters 3", data=IRIS, cannot_link=true_links(colours, 600, 0)["cannot_link"])
    assert problem.solve("cop-kmeans").status == "unknown"
    result = problem.solve(backend, restarts=1)
    assert result.status == "feasible" and "exact side" in result.note


def test_a_soft_link_costs_its_weight():
    for weight, labels, cost in ((1, [0, 0, 1, 1], 3.5), (200, [0, 0, 0, 1], 182 / 3)):
        result = kc.compile(f"clusters 2; penalty 1; soft {weight}: ML(1, 2)", data=[0, 1, 10, 12]).solve(
            "pck-means"
        )
        assert result.labels.tolist() == labels and result.objective == pytest.approx(cost)


def test_the_cost_of_pck_means_never_rises():
    noisy = np.where(np.arange(150) % 5, SPECIES, 0)
    problem = kc.compile(
        f"clusters 5\n{soft_rules(true_links(noisy, 200, 0))}", data=IRIS, cannot_link=[(0, 1)]
    )
    for seed in range(5):
        runs = (
            problem.solve("pck-means", seed, init="random", restarts=1, max_iter=most) for most in range(1, 9)
        )
        costs = [run.objective for run in runs]
        assert all(later <= earlier + 1e-9 for earlier, later in pairwise(costs)) and costs[-1] < costs[0]


def test_the_first_centres_are_the_largest_neighbourhoods():
    rules = "clusters 2; penalty 1e-6; Together(0, 1, 2); soft: ML(3, 4); soft: ML(4, 5); ML(6, 7)"
    result = kc.compile(rules, data=[0, 1, 2, 10, 11, 12, 100, 101]).solve(
        "pck-means", restarts=1, max_iter=1
    )
    assert result.labels.tolist() == [0, 0, 0, 1, 1, 1, 1, 1]


@pytest.mark.parametrize("matrix", ["diagonal", "full"])
def test_mpck_means_learns_the_inverse_of_the_spread_within_clusters(matrix):
    wine, truth = load_wine(return_X_y=True)
    problem = kc.compile("clusters 3", data=wine, **true_links(truth, 100, 0))
    result = problem.solve("mpck-means", matrix=matrix)
    offsets = wine - result.centres[result.labels]
    scatter = offsets.T @ offsets / len(wine)
    assert np.allclose(
        result.details["metric"], np.linalg.inv(scatter) if matrix == "full" else 1 / scatter.diagonal()
    )
    assert result.measures(truth)["ari"] > problem.solve("pck-means").measures(truth)["ari"] + 0.25


def test_mpck_means_follows_soft_links_and_the_penalty():
    rng = np.random.default_rng(0)
    side = np.arange(200) % 2
    data = rng.normal(size=(200, 2)) + np.column_stack([6 * side, 60 * (np.arange(200) < 100)])
    rules = soft_rules(true_links(side, 300, 0))
    assert kc.compile(f"clusters 2\n{rules}", data=data).solve("mpck-means").measures(side)["ari"] > 0.95
    assert (
        kc.compile(f"clusters 2; penalty 0\n{rules}", data=data).solve("mpck-means").measures(side)["ari"]
        < 0.1
    )


def blobs_with_outliers():
    rng = np.random.default_rng(3)
    return np.r_[rng.normal(size=(60, 2)), rng.normal(size=(60, 2)) + 8, rng.uniform(-30, 30, (6, 2))]


def weights_of(points):
    scores = -LocalOutlierFactor(20).fit(points).negative_outlier_factor_
    return (scores.max() - scores) / np.ptp(scores)


@pytest.mark.parametrize("backend", ["lofiwkm", "ilofiwkm"])
def test_rows_are_nearest_to_their_outlier_weighted_centre(backend):
    data = blobs_with_outliers()
    result, weights = kc.compile("clusters 2", data=data).solve(backend), weights_of(data)
    clusters = [result.labels == c for c in range(2)]
    for rows in clusters if backend == "ilofiwkm" else []:
        weights[rows] = weights_of(data[rows])
    assert np.allclose(result.details["weights"], weights)
    centres = [np.average(data[rows], axis=0, weights=weights[rows]) for rows in clusters]
    assert np.array_equal(cdist(data, centres).argmin(axis=1), result.labels)


@pytest.mark.parametrize("backend", ["lofiwkm", "ilofiwkm"])
def test_an_outlier_takes_no_cluster_for_itself(backend):
    data = np.r_[blobs_with_outliers()[:120], [[500, 500]]]
    assert np.bincount(kc.compile("clusters 2", data=data).solve("cop-kmeans").labels).min() == 1
    for rules in ("", "CL(0, 1)", "MaxSize(120)"):
        assert np.bincount(kc.compile(f"clusters 2; {rules}", data=data).solve(backend).labels).min() >= 59


def test_duplicates_do_not_flatten_the_weights():
    data = np.r_[blobs_with_outliers(), np.zeros((30, 2))]
    weights = kc.compile("clusters 2", data=data).solve("lofiwkm").details["weights"]
    assert weights[120:126].mean() < 0.6 and weights[:120].min() > 0.7


def test_a_few_labels_steer_mpck_means_away_from_the_obvious_split():
    rng, rows = np.random.default_rng(0), np.arange(400)
    data = rng.normal(size=(400, 3)) + np.column_stack([6 * (rows % 2), 90 * (rows % 4 < 2), 0 * rows])
    problem = kc.compile("clusters 2; Together(0, 2, 4, 6); Together(1, 3, 5, 7); CL(0, 1)", data=data)
    assert problem.solve("mpck-means").measures(rows % 2)["ari"] > 0.95
    assert problem.solve("pck-means").measures(rows % 2)["ari"] < 0.1


def test_the_inductive_order_gets_through_dense_cannot_links():
    for seed in range(10):
        problem = kc.compile(
            "clusters 3", data=IRIS, cannot_link=true_links(SPECIES, 8000, seed)["cannot_link"]
        )
        assert problem.solve("cop-kmeans", init="random", restarts=1).measures(SPECIES)["ari"] == 1


def test_a_lone_start_passes_over_neighbourhoods_that_share_a_cluster():
    truth = np.arange(9000) % 9
    data = np.random.default_rng(0).normal(size=(9000, 2)) + 30 * np.column_stack(np.divmod(truth, 3))
    problem = kc.compile("clusters 9", data=data, must_link=9 * np.arange(18).reshape(9, 2))
    assert problem.solve("pck-means").measures(truth)["ari"] == 1
    assert problem.solve("pck-means", restarts=1, max_iter=3).measures(truth)["ari"] < 1
