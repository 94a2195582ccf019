"""Objectives over pairs against enumeration: through the exact methods, through annealing, and through correlation clustering."""

import itertools
import math

import pytest
from scored import random_scored, together
from selections import SelectionMaker, random_selection

import knowclust as kc
from knowclust.backends.multicut.tuning import MulticutTuning
from knowclust.backends.routing import router
from knowclust.backends.routing.tuning import RoutingTuning
from knowclust.support.budget import Budget

SPLIT_CLOSED = ["ml", "cl", "apart", "apart_by", "together", "at_most"]


def check(scored, backend="auto", must_prove=True, must_reach=True, budget=None):
    source = scored.source
    problem, budget = (
        kc.compile(source, data=scored.case.data, tables=scored.tables),
        budget or Budget(threads=1),
    )
    result = problem.answered(lambda budget: router.solve(problem.program, backend, budget), budget)
    best, context = scored.best(), (source, scored.case.data, scored.scores)
    if best is None:
        assert result.status == "infeasible" or (backend == "kmeans" and result.status == "unknown"), context
        return
    assert result, context
    labels = tuple(result.labels.tolist())
    assert scored.case.holds(labels) and result.objectives == pytest.approx(scored.values(labels)), context
    assert result.status == "optimal" or not must_prove, context
    if must_reach or result.status == "optimal":
        assert result.objectives == pytest.approx(best), context
    if result.bound is not None and result.bound != best[0]:
        assert scored.goals[0][0] * (best[0] - result.bound) >= -1e-7, context
    if (
        scored.line == "maximize score"
        and must_prove
        and not any(rule.numbered for rule in scored.case.rules)
    ):
        assert not list(scored.free_splits(labels)), context


@pytest.mark.parametrize("batch", range(3))
def test_small_programs_are_proved(batch):
    for seed in range(15 * batch, 15 * batch + 15):
        check(random_scored(seed))


@pytest.mark.parametrize("backend", ["sat", "cpsat"])
@pytest.mark.parametrize("only", ["score", "diversity", "sse", "dispersion"])
def test_no_solver_claims_more_than_is_true(backend, only):
    for seed in range(2):
        check(random_scored(seed, 5, only=only, k="fixed"), backend, must_prove=False, must_reach=False)


@pytest.fixture
def never_tiny(monkeypatch):
    monkeypatch.setattr(RoutingTuning, "exact_first_components", 0)


@pytest.mark.parametrize("only", ["score", "diversity", "sse"])
def test_annealing_reaches_the_optimum_under_any_rules(only, never_tiny):
    for seed in range(8):
        budget = Budget(threads=1, effort=0.25)
        check(random_scored(seed, only=only), "kmeans", must_prove=False, budget=budget)


@pytest.mark.parametrize("patience", [0, 16])
def test_correlation_clustering_is_proved_and_joins_nothing_needlessly(patience, never_tiny):
    """With no patience, branch and cut has to find the optimum as well."""
    for seed in range(20):
        scored = random_scored(seed, 7, SPLIT_CLOSED, "score", "open")
        for rule in scored.case.rules:
            rule.weight = rule.weight if rule.text.startswith(("ML", "CL")) else None
        check(scored, budget=Budget(threads=1, tunings=(MulticutTuning(patience=patience),)))


def check_selection(seed, monkeypatch):
    """With a source of clusters or optional rows. A pair's score is in the table, so that both sides know it."""

    def score(maker, a, b):
        return maker.data["v"][a] - maker.data["w"][b] / 2

    def goal(maker, has_two_clusters):
        def distances(y):
            return [math.sqrt(maker.squared(a, b)) for a, b in together(y)]

        def diversity(y):
            return sum(distances(y)) - 2 * y.count(-1)

        text, value = maker.rng.choice([
            ("score", lambda y: sum(score(maker, a, b) for a, b in together(y))),
            ("diversity - 2 * unassigned", diversity) if maker.optional else ("1 * sse", maker.sse),
            ("1 * sse", maker.sse),
            ("dispersion", lambda y: min(distances(y), default=math.inf)),
        ])  # fmt: skip
        return text, -1, lambda y, names: value(y), False

    monkeypatch.setattr(SelectionMaker, "goal", goal)
    case = random_selection(seed)
    a, b = map(list, zip(*itertools.combinations(range(case.maker.n), 2), strict=True))
    scores = {"a": a, "b": b, "score": [score(case.maker, *pair) for pair in zip(a, b, strict=True)]}
    tables = {**(case.tables or {}), "scores.csv": scores}
    result = kc.compile(f'{case.source}\nscores "scores.csv"', data=case.maker.data, tables=tables).solve(
        time_limit=10
    )
    best, context = case.best(), (seed, case.source, case.maker.data)
    assert result.status == ("infeasible" if best is None else "optimal"), context
    assert best is None or result.objectives == pytest.approx(best), context


def test_so_are_those_with_sources_and_optional_rows(monkeypatch):
    for seed in range(20):
        check_selection(seed, monkeypatch)
