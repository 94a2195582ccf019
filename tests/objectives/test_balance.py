"""`largest`, `smallest` and `range` beyond the reach of enumeration: planted optima, and the bounds."""

import numpy as np
import pytest

import knowclust as kc
from knowclust.support import matching


def planted(n=120, k=6):
    """Populations that divide into k clusters of equal size and equal sum."""
    rng = np.random.default_rng(n)
    pop = rng.integers(1000, 100_000, (k, n // k))
    pop[:, 0] += pop.sum(axis=1).max() - pop.sum(axis=1)
    x, y = rng.random((2, n))
    return {"x": x, "y": y, "pop": rng.permutation(pop.ravel())}, int(pop[0].sum())


@pytest.mark.parametrize("rules", ["", "Balanced(); CL(0, 1)"])
def test_a_perfect_partition_is_found_and_proved(rules):
    data, load = planted()
    goals = {"minimize range": 0, "minimize largest": load, "maximize smallest": load}
    for goal, best in goals.items():
        result = kc.compile(f"clusters 6; {goal}(sum(pop)); {rules}", data=data).solve()
        assert (result.status, result.objective, result.bound) == ("optimal", best, best)


def test_one_heavy_row_sets_the_bound():
    data = {"pop": [1000, *range(1, 41)]}
    result = kc.compile("clusters 5; minimize range(sum(pop))", data=data).solve()
    assert (result.status, result.objective) == ("optimal", 1000 - 205)


def test_perfect_balance_costs_little_compactness():
    data, _ = planted(600)
    loose = kc.compile("features x, y; clusters 6; BalancedBy(pop, 1%)", data=data).solve(effort=0.2)
    for rules in ("minimize range(sum(pop)) then sse", "range(sum(pop)) <= 0"):
        tight = kc.compile(f"features x, y; clusters 6; {rules}", data=data).solve(effort=0.2)
        assert np.ptp(tight.summary["sum(pop)"]) == 0 and tight.sse < 1.15 * loose.sse


def test_a_price_on_the_range_beats_both_extremes():
    rng = np.random.default_rng(0)
    data = {"x": rng.normal(size=300) + 4 * (np.arange(300) % 4 == 0), "y": rng.normal(size=300)}
    problem = kc.compile("features x, y; clusters 3; minimize sse + 2 * range(size)", data=data)
    others = (kc.compile(f"features x, y; clusters 3; {rule}", data=data) for rule in ("", "Balanced()"))
    extremes = [problem.verify(other.solve(effort=0.2).labels).objective for other in others]
    assert problem.solve(effort=0.3).objective <= min(extremes)


def test_two_quantities_are_evened_out_together():
    data = dict(zip("ab", np.random.default_rng(0).integers(1, 50, (2, 300)), strict=True))
    assert (
        kc.compile("clusters 5; minimize range(sum(a)) + range(sum(b))", data=data)
        .solve(effort=0.3)
        .objective
        < 10
    )


def test_means_are_evened_out():
    data = {"score": np.random.default_rng(0).normal(50, 10, 200)}
    result = kc.compile("clusters 5; Balanced(); minimize range(mean(score))", data=data).solve(effort=0.1)
    assert result.bound <= result.objective < 1e-3


def test_the_sparse_matching_is_as_heavy_as_the_dense(monkeypatch):
    rng = np.random.default_rng(0)
    a, b, weights = rng.integers(9, size=20), rng.integers(7, size=20), rng.integers(1, 9, 20) * 1.0
    dense = matching.heaviest_matching(9, 7, a, b, weights)
    monkeypatch.setattr(matching, "_DENSE_CELLS", 0)
    sparse = matching.heaviest_matching(9, 7, a, b, weights)
    assert (
        sorted(sparse) == [-1, -1, *range(7)]
        and weights[sparse[a] == b].sum() == weights[dense[a] == b].sum()
    )
