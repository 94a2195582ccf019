"""`distinct(COLUMN)` as a user meets it. The conformance suites and the oracle's programs cover the rest."""

import numpy as np
import pytest
from search.test_conformance import check_moves

import knowclust as kc
from knowclust.backends.search.solve import search
from knowclust.backends.search.tuning import Tuning
from knowclust.support.budget import Budget

PEOPLE = {"x": [0, 1, 2, 3, 4, 5, 6], "language": ["en", "EN", "fr", None, "de", "it", "en"]}


def compiled(rules, data=PEOPLE):
    return kc.compile(f"features x\n{rules}", data=data)


def most_values(column, labels):
    return max(len(set(column[labels == cluster])) for cluster in set(labels))


def test_empty_cells_hold_no_value_and_case_is_ignored():
    labels = [0, 0, 0, 0, 1, 1, 1]
    result = compiled("penalty 1; soft: each cluster: distinct(language) <= 1").verify(labels)
    assert [violation.miss for violation in result.soft_violations] == [1 + 2]
    assert compiled("cluster 0: distinct(language) = 2").verify(labels).status == "feasible"
    assert compiled("cluster 0: distinct(exact(language)) = 3").verify(labels).status == "feasible"
    assert "distinct(language)" in str(compiled("clusters 2; each cluster: distinct(language) <= 2").solve())


@pytest.mark.parametrize(
    ("comparison", "words"),
    [
        ("<= 1", "4 different values, 3 clusters, at most 1 each"),
        (">= 3", "4 different values, 3 clusters, at least 3 each, and enough to go round only 1"),
        (">= 5", "4 different values, at least 5 in each cluster"),
    ],
)
def test_counting_refutes_it(comparison, words):
    result = compiled(f"clusters 3\neach cluster: distinct(language) {comparison}").check()
    assert result.status == "infeasible" and words in str(result)


def test_a_conflict_offers_the_least_bound_that_would_do():
    result = compiled("clusters 3\neach cluster: distinct(language) <= 1").check()
    assert "`each cluster: distinct(language) <= 2` would do" in str(result)


@pytest.mark.parametrize("backend", ["poly", "cop-kmeans"])
def test_methods_that_cannot_keep_it_name_it(backend):
    with pytest.raises(kc.Error, match=r"`each cluster: distinct\(language\) <= 2`"):
        compiled("clusters 2; each cluster: distinct(language) <= 2").solve(backend=backend)


@pytest.mark.parametrize("rule", ["each cluster: distinct(v) <= 1", "soft: each cluster: distinct(v) = 2"])
def test_the_search_counts_rare_values_and_common_ones(rule):
    """With many clusters, a rare value is counted from its rows, and has no table."""
    rng = np.random.default_rng(0)
    data = {"x": rng.random(40), "v": np.r_[np.zeros(16), np.arange(24) // 2 + 1]}
    check_moves(compiled(f"clusters 10; Together(0, 1, 16, 17, 18); ML(19, 20); {rule}", data).model, rule)


@pytest.mark.parametrize(("values", "most"), [(6, 2), (300, 80)])
def test_the_multilevel_search_meets_a_bound_that_the_features_know_nothing_of(values, most):
    rng = np.random.default_rng(0)
    data = {"x": rng.normal(size=7000), "v": rng.integers(values, size=7000)}
    model = compiled(f"clusters 5; each cluster: distinct(v) <= {most}", data).model
    assert model.n > 2 * Tuning().coarse_size(model.k)
    attempt = search(model, Budget(threads=1, effort=0.2))
    assert attempt.feasible and most_values(data["v"], attempt.labels) <= most
