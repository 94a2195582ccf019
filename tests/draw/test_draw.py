"""The random draw, against enumeration of the valid clusterings."""

import itertools
from collections import Counter

import numpy as np
import pytest
from oracle import random_case
from scipy.stats import chisquare

import knowclust as kc
from knowclust.backends.random_walk import WalkTuning, random_walk
from knowclust.labels import in_order_of_first_row
from knowclust.support.budget import Budget

SKILL = {"skill": [1, 2, 3, 4, 5, 6, 7, 8], "kind": list("AABBCCDD")}


def valid_clusterings(problem, k):
    """By the verifier. Where no rule names a cluster, they are numbered in order of first row."""
    every = (np.array(labels) for labels in itertools.product(range(k), repeat=problem.program.n))
    is_numbered = problem.program.model.is_numbered
    candidates = (
        y for y in every if len(set(y)) == k and (is_numbered or (y == in_order_of_first_row(y)).all())
    )
    return [tuple(labels) for labels in candidates if problem.verify(labels).status == "feasible"]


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
    ],
)
def test_a_walk_from_one_clustering_reaches_all_alike(k, rules):
    problem = kc.compile(f"clusters {k}; {rules}", data=SKILL)
    model, valid = problem.program.model.at(k), valid_clusterings(problem, k)
    rngs = map(np.random.default_rng, range(8 * len(valid)))
    draws = [random_walk(model, np.array(valid[0]), rng, Budget(), WalkTuning()) for rng in rngs]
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
    data = {"skill": np.random.default_rng(0).permutation(n), "family": np.arange(n) // 2}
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
