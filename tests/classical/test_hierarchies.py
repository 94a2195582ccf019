"""Hierarchies against SciPy, and against merging done the slow and obvious way."""

from itertools import combinations

import numpy as np
import pytest
from scipy.cluster.hierarchy import fcluster, is_monotonic, is_valid_linkage, linkage
from scipy.spatial.distance import cdist, pdist

import knowclust as kc
from knowclust.backends.classical import memory, methods
from knowclust.backends.classical.options import HIERARCHIES
from knowclust.backends.classical.tuning import ClassicalTuning
from knowclust.measures import adjusted_rand
from knowclust.support.budget import Budget

LINKAGES = HIERARCHIES[:5]
X = np.random.default_rng(0).normal(size=(300, 3))


def same(a, b):
    return adjusted_rand(a, b) == 1


def cut(matrix, k):
    """By the order of merges, and checking each merge's size."""
    n = len(matrix) + 1
    members, labels = [[row] for row in range(n)], np.arange(n)
    for step, (a, b, _, size) in enumerate(matrix):
        members.append(members[int(a)] + members[int(b)])
        assert len(members[-1]) == size
        if step < n - k:
            labels[members[-1]] = n + step
    return labels


@pytest.mark.parametrize("method", LINKAGES)
def test_without_rules_the_linkage_is_scipys(method):
    tied = X.round()
    result = kc.compile("clusters 7", data=tied).solve(method)
    assert np.array_equal(result.linkage, linkage(tied, method))
    assert result.clusters == 7 and same(result.labels, cut(result.linkage, 7))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("method", LINKAGES)
def test_our_own_merging_agrees_with_scipy(method, metric):
    problem = kc.compile(f"clusters 7; metric {metric}", data=X, sample_weight=np.ones(len(X)))
    if metric == "cosine" and method in ("centroid", "ward"):
        expected = linkage(X / np.linalg.norm(X, axis=1, keepdims=True), method)
    else:
        expected = linkage(X, method, metric)
    assert np.allclose(problem.solve(method).linkage, expected)
    assert np.allclose(kc.compile(f"clusters 7; metric {metric}", data=X).solve(method).linkage, expected)


@pytest.mark.parametrize("method", LINKAGES)
def test_a_weight_counts_as_copies(method):
    weights = np.random.default_rng(1).integers(1, 4, 40)
    heights = kc.compile("clusters 2", data=X[:40], sample_weight=weights).solve(method).linkage[:, 2]
    assert np.allclose(heights, linkage(np.repeat(X[:40], weights, axis=0), method)[-39:, 2])


def test_great_weights_and_distances_do_not_overflow():
    heights = (
        kc.compile("clusters 2", data=1e90 * X, sample_weight=np.full(len(X), 1e90)).solve("ward").linkage
    )
    assert np.allclose(heights[:, 2] / 1e135, linkage(X, "ward")[:, 2])


def test_geographic_heights_are_kilometres():
    result = kc.compile("features geo(a, o); clusters 1", data={"a": [0, 0], "o": [0, 90]}).solve("average")
    assert result.linkage[0, 2] == pytest.approx(10007.6, abs=0.1)


def gap(method, these, those):
    between, centres = cdist(these, those), np.linalg.norm(these.mean(axis=0) - those.mean(axis=0))
    ward = centres * np.sqrt(2 / (1 / len(these) + 1 / len(those)))
    return dict(zip(LINKAGES, (between.min(), between.max(), between.mean(), centres, ward), strict=True))[
        method
    ]


@pytest.mark.parametrize("method", LINKAGES)
def test_each_merge_is_the_closest_that_the_rules_allow(method):
    rules = """ML(0, 1); ML(1, 2); ML(3, 4); CL(5, 6); CL(0, 7); Apart(8, 9, 10); FeaturesApart({11, 12}, {13, 14})
        MaxSize(6); Capacity(w, 11); Diameter(3.8, x, y); NotMoreThanCTogether(2, 15, 16, 17, 18)"""
    for seed in range(3):
        rng = np.random.default_rng(seed)
        points, loads = rng.normal(size=(20, 2)), rng.integers(0, 4, 20)
        points[:5] /= 2  # So that the must-linked rows keep the diameter.

        def allowed(rows, points=points, loads=loads):
            has = set(rows)
            limits = [({5, 6}, 1), ({0, 7}, 1), ({8, 9, 10}, 1), ({15, 16, 17, 18}, 2), (has, 6)]
            return (
                all(len(has & group) <= most for group, most in limits)
                and not (has & {11, 12} and has & {13, 14})
                and loads[rows].sum() <= 11
                and pdist(points[rows]).max() <= 3.8
            )

        clusters, heights = [[0, 1, 2], [3, 4], *([row] for row in range(5, 20))], [0, 0, 0]
        while pairs := [pair for pair in combinations(clusters, 2) if allowed(pair[0] + pair[1])]:
            height, a, b = min((gap(method, points[a], points[b]), a, b) for a, b in pairs)
            clusters = [rows for rows in clusters if rows not in (a, b)] + [a + b]
            heights.append(height)
        data = {"x": points[:, 0], "y": points[:, 1], "w": loads}
        result = kc.compile(f"features x, y; clusters {len(clusters)}\n{rules}", data=data).solve(method)
        assert np.allclose(result.linkage[: len(heights), 2], heights)
        assert all(len(set(result.labels[rows])) == 1 for rows in clusters)


@pytest.mark.parametrize("method", HIERARCHIES)
def test_a_dead_end_is_left(method):
    """The first and last rows are closest, but once they merge two clusters are out of reach."""
    result = kc.compile("clusters 2; CL(0, 1); CL(1, 2); CL(2, 3)", data=[0, 10, 25, 1]).solve(method)
    assert result.labels.tolist() == [0, 1, 0, 1] and "regrouped" in result.note
    assert same(result.labels, cut(result.linkage, 2))


@pytest.mark.parametrize("method", HIERARCHIES)
@pytest.mark.parametrize("rules", ["", "MaxSize(76)"])
def test_the_labels_are_a_cut_of_the_matrix(method, rules):
    pairs, truth = np.random.default_rng(2).integers(300, size=(120, 2)), (X[:, 0] > 0) + 2 * (X[:, 1] > 0)
    agree = truth[pairs[:, 0]] == truth[pairs[:, 1]]
    problem = kc.compile(f"clusters 4; {rules}", data=X, must_link=pairs[agree], cannot_link=pairs[~agree])
    result = problem.solve(method)
    assert result.clusters == 4 and is_valid_linkage(result.linkage)
    assert same(result.labels, cut(result.linkage, 4))
    if method != "centroid":
        assert is_monotonic(result.linkage) and same(result.labels, fcluster(result.linkage, 4, "maxclust"))


@pytest.mark.parametrize("stage", [2, 100])
def test_growing_again_from_a_late_stage_gives_the_same_tree(stage):
    problem = kc.compile(
        "clusters 3", data=X, cannot_link=np.random.default_rng(0).permutation(300)[:120].reshape(-1, 2)
    )
    expected = problem.solve("ward")
    tuning = ClassicalTuning(checkpoint_clusters=stage)
    again = methods.solve("ward", problem.program, problem.program.model, Budget(tunings=(tuning,)))
    assert "regrouped" in expected.note and np.allclose(again.details["linkage"], expected.linkage)


@pytest.mark.parametrize("method", ["average", "divisive"])
def test_conflicting_rules_are_proved_so(method):
    for rules in ("clusters 2; Apart(0, 1, 2)", "ML(0, 1); CL(0, 1)", "clusters 2..3; MaxSize(3)"):
        result = kc.compile(rules, data=X[:10]).solve(method)
        assert result.status == "infeasible" and len(result.conflict) == 2


def test_a_cannot_link_is_not_bypassed_through_rows_between():
    labels = kc.compile("clusters 3; CL(0, 2)", data=[0, 1, 3, 10, 11]).solve("single").labels
    assert labels.tolist() == [0, 0, 1, 2, 2]


def test_divisive_splits_the_costliest_cluster_by_two_means():
    problem, coarse = (lambda k: kc.compile(f"clusters {k}", data=X)), np.zeros(len(X), int)
    for k in range(2, 8):
        result = problem(k).solve("divisive")
        costs = [np.square(X[coarse == c] - X[coarse == c].mean(axis=0)).sum() for c in range(k - 1)]
        inside = coarse == np.argmax(costs)
        halves = np.unique(result.labels[inside])
        assert len(halves) == 2 and result.linkage[1 - k, 2] == pytest.approx(np.sqrt(2 * max(costs)))
        assert np.array_equal(
            halves[cdist(X[inside], result.centres[halves]).argmin(axis=1)], result.labels[inside]
        )
        coarse = result.labels


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_single_linkage_joins_blocks_by_their_closest_rows(metric):
    must = np.random.default_rng(2).integers(len(X), size=(60, 2))
    gaps = cdist(X, X, metric)
    gaps[must[:, 0], must[:, 1]] = gaps[must[:, 1], must[:, 0]] = 0
    expected = linkage(gaps[np.triu_indices(len(X), 1)], "single")
    result = kc.compile(f"clusters 9; metric {metric}", data=X, must_link=must).solve("single")
    assert np.allclose(result.linkage[:, 2], expected[:, 2]) and same(result.labels, cut(expected, 9))


def test_single_linkage_in_few_columns_needs_little_memory(monkeypatch):
    monkeypatch.setattr(memory, "free_bytes", lambda: 50e6)
    rows = np.arange(30_000)
    labels = kc.compile("clusters 3", data=rows + rows // 10_000).solve("single").labels
    assert np.array_equal(labels, rows // 10_000)


@pytest.mark.parametrize("method", LINKAGES)
def test_what_cannot_fit_is_refused(method):
    with pytest.raises(kc.Error, match=r"needs 17,000\.0 GB(.|\n)*`divisive`"):
        kc.compile("clusters 3; CL(0, 1)", data=np.arange(2e6)).solve(method)


def test_divisive_needs_little_memory(monkeypatch):
    monkeypatch.setattr(memory, "free_bytes", lambda: 50e6)
    problem = kc.compile("clusters 3", data=np.arange(20_000.0))
    with pytest.raises(kc.Error, match="GB"):
        problem.solve("ward")
    assert problem.solve("divisive").linkage.shape == (19_999, 4)
