"""The random draw, against enumeration of the valid clusterings."""

import itertools
from collections import Counter

import numpy as np
import pytest
from oracle import partitions, random_case
from scipy.stats import chisquare

import knowclust as kc
from knowclust.backends.featureless.random_walk import random_walk
from knowclust.labels import in_order_of_first_row
from knowclust.support.budget import Budget

SKILL = {"skill": [1, 2, 3, 4, 5, 6, 7, 8], "kind": list("AABBCCDD")}


def valid_clusterings(problem, k):
    """By the verifier. Where no rule names a cluster, they are numbered in order of first row."""
    model = problem.program.model.at(k)
    every = itertools.product(range(k), repeat=model.n) if model.is_numbered else partitions(model.n)
    return [y for y in every if len(set(y)) == k and problem.verify(list(y)).status == "feasible"]


def assert_uniform(draws, valid):
    counts = Counter(map(tuple, draws))
    assert len(valid) > 1 and set(counts) == set(valid)
    assert chisquare(list(counts.values())).pvalue > 1e-3, counts


@pytest.mark.parametrize("rules", ["Balanced()", "ML(0, 1); CL(2, 3); MinSize(2)", "Pin(1, 0); MaxSize(3)"])
def test_seeds_give_every_valid_clustering_alike(rules):
    problem = kc.compile(f"points 5; clusters 2; {rules}")
    assert_uniform([problem.solve(seed=seed).labels for seed in range(120)], valid_clusterings(problem, 2))


@pytest.mark.parametrize(
    ("k", "rules"),
    [
        (2, "BalancedBy(skill, 0)"),
        (2, "Balanced(); ML(0, 1); ML(2, 3)"),
        (2, "CL(0, 1); CL(0, 2); CL(0, 3); CL(4, 5); CL(5, 6); ML(6, 7)"),
        (2, "spread({0, 1, 2, 3, 4}) <= 1; WithOneOf(5, 6, 7); Span(skill, 6)"),
        (3, "Apart(0, 1, 2); Apart(3, 4, 5); CL(0, 3); CL(1, 4); CL(2, 5); ML(0, 6); CL(7, 1); CL(7, 3)"),
        (3, "Load(skill, 12, 12)"),
        (3, "Sizes(2, 2, 4); Together(0, 1); Together(2, 3); Together(4, 5, 6, 7)"),
        (2, "FeaturesApart(kind = A, kind = B); each cluster: size = 2 or size = 6"),
    ],
)
def test_a_walk_from_one_clustering_reaches_all_alike(k, rules):
    problem = kc.compile(f"clusters {k}; {rules}", data=SKILL)
    model, valid = problem.program.model.at(k), valid_clusterings(problem, k)
    rngs = map(np.random.default_rng, range(40 + 12 * len(valid)))
    draws = [random_walk(model, np.array(valid[0]), rng, Budget()) for rng in rngs]
    assert_uniform(draws if model.is_numbered else map(in_order_of_first_row, draws), valid)


@pytest.mark.parametrize("backend", ["auto", "sat", "cpsat", "kmeans"])
def test_any_rules_give_a_valid_clustering_at_the_least_k_from_two(backend):
    kinds = ["ml", "cl", "clause", "cluster_formula", "pin", "sizes", "apart", "spread", "balanced", "load"]
    for seed in range(60 if backend == "auto" else 10):
        case = random_case(seed, kinds, soft=False)
        source = case.source.replace("features x, y", "")
        result = kc.compile(source, data=case.data).solve(backend, seed=seed)
        counts = {max(labels) + 1 for labels in case.feasible}
        if counts:
            assert case.holds(result.labels) and result.clusters == min(counts - {1} or counts), source
        else:
            assert result.status == "infeasible" or (backend, result.status) == ("kmeans", "unknown"), source


def test_a_conflict_names_the_rows_as_given():
    result = kc.compile("points a, b, c, d, e, f; clusters 2; CL(b, d); CL(d, f); CL(f, b); ML(a, c)").solve()
    assert {row for statement in result.conflict for row in statement.rows} == {"b", "d", "f"}


@pytest.mark.parametrize("rules", ["Balanced()", "Balanced(); BalancedBy(skill, 1%); ApartBy(family)"])
def test_a_large_draw_owes_nothing_to_the_order_of_the_rows(rules):
    n, k = 6000, 6
    data = {"skill": np.arange(n), "family": np.arange(n) // 2}
    problem = kc.compile(f"clusters {k}; {rules}", data=data)
    labels = problem.solve().labels
    for lag in (2, 3, k, 2 * k):
        assert np.mean(labels[lag:] == labels[:-lag]) == pytest.approx(1 / k, abs=0.025)
    assert chisquare(np.bincount(labels[: n // 10])).pvalue > 1e-3
    assert (problem.solve().labels == labels).all() and (problem.solve(seed=1).labels != labels).any()


def test_the_summary_and_the_plan_say_that_it_is_a_draw(folder, command):
    (folder / "people.csv").write_text("name,skill\n" + "".join(f"p{i},{i}\n" for i in range(12)))
    (folder / "teams.kc").write_text('data "people.csv" id name\nclusters 3\nBalancedBy(skill, 5%)\n')
    assert "drawn at random, by seed 7" in command("run", "teams.kc", "--seed", 7).output
    assert "drawn at random" in command("explain", "teams.kc").output


def test_with_no_rule_features_are_suggested():
    with pytest.raises(kc.Error, match="features skill"):
        kc.compile("clusters 2", data=SKILL).solve()


def test_large_two_colourings_flip_as_a_whole():
    """Each star has two colourings, and a witness tends to give all the leaves one colour."""
    hubs, leaves = np.repeat(np.arange(0, 40_000, 100), 99), np.delete(np.arange(40_000), np.s_[::100])
    labels = (
        kc.compile("points 40000; clusters 2", cannot_link=np.column_stack([hubs, leaves])).solve().labels
    )
    assert chisquare(np.bincount(labels[::100])).pvalue > 1e-3


def test_components_of_different_sizes_mix_under_exact_sizes():
    model = kc.compile(
        "points 4000; clusters 2; Balanced()", must_link=np.arange(2000).reshape(-1, 2)
    ).program.model
    labels = random_walk(model.at(2), np.arange(4000) // 2000, np.random.default_rng(0), Budget())
    assert labels.sum() == 2000 and labels[:2000].mean() == pytest.approx(0.5, abs=0.05)


def test_a_walk_that_is_stopped_still_gives_a_valid_clustering():
    model, budget = kc.compile("points 300; clusters 30; Balanced()").program.model.at(30), Budget()
    budget.stop.set()
    labels = random_walk(model, np.arange(300) % 30, np.random.default_rng(0), budget)
    assert (np.bincount(labels) == 10).all()
