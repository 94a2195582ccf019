"""With k open and only soft costs at stake, no answer has a split that is free."""

import itertools

import numpy as np
import pytest
from oracle import clusters_of, random_case

import knowclust as kc
from knowclust.backends.featureless.refinement import refine
from knowclust.compiler.model.clustering import Clustering
from knowclust.support.budget import Budget

KINDS = [
    "ml",
    "cl",
    "clause",
    "cluster_formula",
    "pin",
    "together",
    "apart",
    "choice",
    "spread",
    "size",
    "load",
]


def soft_cases(seeds):
    for seed in seeds:
        case = random_case(seed, KINDS, k="range" if seed % 4 == 0 else "open", rules=2 + seed % 4)
        problem = kc.compile(case.source.replace("features x, y", ""), data=case.data)
        if case.feasible and problem.program.model.has_soft and len(problem.program.model.counts) > 1:
            yield case, problem


def has_free_split(case, labels):
    new, cost = max(labels) + 1, case.soft_miss(labels)
    for rows in clusters_of(tuple(map(int, labels))):
        for leaving in itertools.chain(*(itertools.combinations(rows, size) for size in range(1, len(rows)))):
            split = [new if row in leaving else label for row, label in enumerate(labels)]
            if case.holds(split) and case.soft_miss(split) <= cost + 1e-9:
                return True
    return False


@pytest.mark.parametrize("backend", ["auto", "poly", "sat", "cpsat", "kmeans"])
def test_rows_that_no_rule_names_stay_alone(backend):
    result = kc.compile("points a, b, c, d, e, f; soft: ML(a, b); soft: ML(c, d)").solve(backend)
    assert result.status == "optimal" and result.labels.tolist() == [0, 0, 1, 1, 2, 3]


@pytest.mark.parametrize("backend", ["auto", "sat", "cpsat", "kmeans"])
def test_an_answer_costs_the_least_and_has_no_free_split(backend):
    for case, problem in soft_cases(range(60 if backend == "auto" else 10)):
        result = problem.solve(backend)
        least = min(map(case.soft_miss, case.feasible))
        assert case.soft_miss(result.labels) == pytest.approx(least), case.source
        assert result.status == "optimal" or backend == "kmeans", case.source
        assert not has_free_split(case, result.labels), case.source


def test_any_valid_clustering_is_refined_until_no_split_is_free():
    for case, problem in soft_cases(range(200, 320)):
        start = np.array(min(case.feasible, key=max))
        labels = refine(problem.program.model, start, Budget())
        assert case.holds(labels) and case.soft_miss(labels) <= case.soft_miss(start) + 1e-9, case.source
        assert len(set(zip(labels, start, strict=True))) == labels.max() + 1, case.source
        assert not has_free_split(case, labels), case.source


def many_pairs(n, rules):
    """The first half of the rows are in pairs, each a soft must-link."""
    rows = np.arange(n)
    data = {"row": rows, "mate": np.where(rows < n // 2, rows // 2, rows)}
    return kc.compile(f"soft: TogetherBy(mate)\n{rules}", data=data)


def test_many_rows_fall_into_what_their_rules_hold_together():
    assert many_pairs(20_000, "").solve().clusters == 15_000
    assert many_pairs(20_000, "clusters 2..500").solve().clusters == 500
    result = many_pairs(2000, "MinSize(3)").solve()
    assert result.status == "optimal" and np.bincount(result.labels).max() <= 6


def test_links_that_disagree_join_no_bystanders():
    links = "".join(
        f"soft: ML({i}, {i + 1}); soft: ML({i + 1}, {i + 2}); soft: CL({i}, {i + 2})\n"
        for i in range(0, 90, 3)
    )
    result = kc.compile(f"points 3000\n{links}").solve()
    assert result.clusters == 3000 - 30 and result.objective == pytest.approx(30 * result.penalty)


def test_many_either_or_rules_are_judged_only_in_the_clusters_that_they_touch():
    problem, labels = many_pairs(6000, ""), np.random.default_rng(0).permutation(6000) % 2000
    labels[:1000] = labels[:1000:2].repeat(2)
    labels = np.unique(labels, return_inverse=True)[1]
    assert problem.program.model.soft_cost(Clustering.of(labels)) == problem.verify(labels).objective > 0
