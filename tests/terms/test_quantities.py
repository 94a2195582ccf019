"""`std`, `max`, `min`, a mean over a set, `Even` and `Alike` as a user meets them, and against enumeration."""

import numpy as np
import pytest
from oracle import KINDS, random_case
from search.test_conformance import check_moves

import knowclust as kc
from knowclust.backends.exact.samuelson import refute_by_outlier
from knowclust.backends.exact.sum_bounds import SumBounds
from knowclust.backends.search.solve import search
from knowclust.backends.search.tuning import Tuning
from knowclust.compiler.terms.linear import Linear
from knowclust.support.budget import Budget

DATA = {
    "x": [0.1, 0.1, 0.1, 3.0, 5.0, 7.0],
    "y": [2.0, None, 4.0, None, None, None],
    "start": ["2031-05-01 08:00:00", "2031-05-01 09:00:00", "2031-05-01 10:00:00"] * 2,
    "finish": ["2031-05-01 09:00:00", "2031-05-01 16:00:00", "2031-05-01 11:00:00"] * 2,
}
HALVES = [0, 0, 0, 1, 1, 1]
NEW = ["computed", "related", "mean_of_set", "deviation", "extreme", "window", "even", "alike"]


def compiled(rules, data=DATA):
    return kc.compile(f"features x\n{rules}", data=data)


@pytest.mark.parametrize("backend", ["auto", "sat", "cpsat"])
def test_mixed_programs_agree_with_enumeration(backend):
    for seed in range(24):
        case = random_case(seed, kinds=NEW * 5 + KINDS, soft=backend != "sat", k="fixed", n=5, rules=2)
        problem = kc.compile(case.source, data=case.data)
        result = problem.check(backend=backend) if backend == "sat" else problem.solve(backend)
        assert (result.status == "infeasible") == (not case.feasible), case.source
        if case.feasible:
            assert case.holds(result.labels), case.source
        if case.feasible and backend != "sat":
            assert result.objective == pytest.approx(case.least_cost(result.clusters)), case.source


@pytest.mark.parametrize(
    ("rule", "is_met"),
    [
        ("cluster 0: std(x) = 0", True),
        ("cluster 0: std(x) > 0", False),
        ("cluster 1: std(x) = sqrt(8 / 3)", True),
        ("each cluster: std(x + 1e12) < overall(std(x))", True),
        ("each cluster: mean(y, filled(y)) = 3", True),
        ("each cluster: mean(y, filled(y)) > 2", True),
        ("each cluster: not mean(y, filled(y)) < 2", False),
        ("cluster 0: mean(y, filled(y)) = overall(mean(y, filled(y)))", True),
        ("each cluster: max(finish) - min(start) <= hours(8)", True),
        ("each cluster: max(finish) < min(start) + hours(8)", False),
        ("let shift = max(finish) - min(start); each cluster: hours(8) - seconds(1) >= shift", False),
        ("cluster 0: max(x + 0.2) <= min(x * 3)", True),
        ('each cluster: max(finish) <= "2031-05-01 15:59:59"', False),
        ('each cluster: max(finish) = "2031-05-01 16:00" and min(start) = overall(min(start))', True),
        ("Alike(start, 0); Alike(0 * x + 0.1, 0); Even(start)", True),
    ],
)
def test_the_verifier_and_the_model_agree_at_the_edges(rule, is_met):
    problem = compiled(f"clusters 2; {rule}")
    assert (not problem.verify(HALVES).violations) == is_met
    pinned = compiled(f"clusters 2; Pin(0, 0, 1, 2); Pin(1, 3, 4, 5); {rule}")
    for backend in ("sat", "cpsat", "kmeans"):
        assert (pinned.solve(backend, effort=0.01).labels is not None) == is_met


def test_they_are_summarised():
    result = compiled("each cluster: mean(y, filled(y)) <= 9 and max(finish) - min(start) <= days(1)").verify(
        HALVES
    )
    assert "none" in str(result) and "8:00:00" in str(result)
    assert np.isnan(result.summary["mean(y, filled(y))"]).tolist() == [False, True]


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ("each cluster: std(x) >= 4", "a standard deviation of 2.7"),
        ("each cluster: max(x + 1) - min(x) <= 2", "4 rows of which no two fit in one window, 2 clusters"),
        ("each cluster: max(finish) - min(start) <= hours(6)", "2 rows, too long"),
        ("Capacity(finish - start, hours(8))", "64,800 in `finish - start` (in seconds)"),
        ("each cluster: max(x) <= 5", "`each cluster: max(x) <= 7` would do"),
    ],
)
def test_conflicts_are_explained(rule, words):
    assert words in str(compiled(f"clusters 2; {rule}").check())


@pytest.mark.parametrize(
    ("formula", "message", "help"),
    [
        ("max(x + 1) - min(x) >= 1", "takes only an upper bound", "<= C"),
        ("not max(x + 1) <= min(x)", "takes only an upper bound", "<= C"),
        ("max(x) + min(x) <= 3", "must stand alone", "max(A) - min(B) <= C"),
        ("2 * std(x) <= 3", "must stand alone", ""),
        ("mean(x, x > 1) <= size", "must stand alone", ""),
        ("max(finish) - min(start) <= 8", "expected a length of time", "hours(8)"),
        ("max(finish) - min(x) <= 8", "cannot take a date and a number", ""),
        ("max(finish) <= 2031", "expected a date", "in quotes"),
        ("std(y) <= 1", "empty cell: row `1`", ""),
    ],
)
def test_misuse_is_explained(formula, message, help):
    with pytest.raises(kc.Error) as caught:
        compiled(f"each cluster: {formula}")
    (mistake,) = caught.value.diagnostics
    assert message in mistake.message and help in (mistake.help or "") and mistake.span.text in formula


def test_one_window_is_decided_by_a_sweep():
    swept = set()
    for seed in range(60):
        case = random_case(seed, kinds=["window"], soft=False, k="fixed", rules=1)
        if (problem := kc.compile(case.source, data=case.data)).complexity.family == "one window":
            swept.add(status := problem.check(backend="poly").status)
            assert status == ("feasible" if case.feasible else "infeasible"), case.source
    assert swept == {"feasible", "infeasible"}
    assert compiled("clusters 3; range(sum(x)) <= 4").complexity.family == "bounded sums"


def test_an_outlier_refutes_only_what_cannot_be_met():
    refuted = 0
    for seed in range(100):
        case = random_case(seed, kinds=["alike", "deviation", "size"], soft=False, k="fixed", rules=3)
        model = kc.compile(case.source, data=case.data).program.model
        if len(model.counts) and (answer := refute_by_outlier(SumBounds(model))):
            lines = {case.FIRST_LINE + origin for origin in answer.refutation.statements}
            assert not case.only_lines(lines).feasible, case.source
            refuted += "from its cluster's mean" in answer.refutation.words
    assert refuted >= 3


def test_a_soft_deviation_on_many_rows_is_refused_by_the_outside_solvers():
    problem = compiled("clusters 2; soft: each cluster: std(x) <= 1", {"x": np.arange(30.0)})
    with pytest.raises(kc.Error, match="soft bound on `std`"):
        problem.solve("cpsat")
    assert problem.solve(effort=0.1).labels is not None


def test_what_is_linear_lowers_to_linear_terms():
    assert compiled(
        "clusters 2; Even(x); each cluster: 0 < mean(x, x > 1) <= 6 and max(x) >= 1"
    ).program.model.only(Linear)


def shifts(n):
    """Jobs that four crews can do, each within eight hours."""
    rng = np.random.default_rng(0)
    length = rng.uniform(0.2, 3, n)
    start = 5 * (np.arange(n) % 4) + rng.random(n) * (8 - length)
    return {"x": rng.random(n), "start": start, "finish": start + length}


def test_windows_and_diameters_share_a_kernel():
    rules = "clusters 3; ML(0, 1); ML(2, 7); Diameter(0.6); soft: each cluster: max(finish) - min(start) <= 9"
    check_moves(compiled(rules, shifts(20)).program.model, rules)


@pytest.mark.parametrize("tuning", [Tuning(), Tuning(coarse_nodes=150, coarse_nodes_a_cluster=1)])
@pytest.mark.parametrize("formula", ["max(finish) - min(start) <= 8", "std(start) <= 2.2"])
def test_the_search_meets_planted_bounds(formula, tuning):
    problem = compiled(f"clusters 4; each cluster: {formula}", shifts(800))
    attempt = search(problem.program.model, Budget(threads=1, tunings=(tuning,)), first_feasible=True)
    assert attempt.feasible and not problem.verify(attempt.labels).violations


def test_the_arms_of_a_trial_are_alike():
    rng, n = np.random.default_rng(0), 240
    data = {"site": rng.integers(5, size=n), "age": rng.normal(50, 9, n), "dose": rng.lognormal(size=n)}
    rules = "clusters 4; Balanced(); Even(site); Alike(age, 0.05); Alike(log(dose), 0.05)"
    arms = kc.compile(rules, data=data).solve().labels == np.arange(4)[:, None]
    assert np.ptp([np.bincount(data["site"][arm]) for arm in arms], axis=0).max() <= 1
    for cells in (data["age"], np.log(data["dose"])):
        for measure in (np.mean, np.std):
            assert max(abs(measure(cells[arm]) - measure(cells)) for arm in arms) <= 0.05 * cells.std()
