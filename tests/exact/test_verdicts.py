import numpy as np
import pytest
from oracle import random_case

import knowclust as kc
from knowclust.backends import exact
from knowclust.backends.exact import portfolio
from knowclust.backends.exact.portfolio import PortfolioTuning
from knowclust.support.budget import Budget


def check(case, answer, program):
    assert answer.status == ("feasible" if case.feasible else "infeasible"), case.source
    if case.feasible:
        assert case.holds(answer.labels), case.source
    elif answer.refutation.statements is not None:
        origins = {*answer.refutation.statements, *(rule.origin for rule in program.model.count_rules)}
        lines = {program.statements[origin].line for origin in origins}
        assert not case.only_lines(lines).feasible, (case.source, lines)


def agrees_with_enumeration(seeds, *tunings, **options):
    for seed in seeds:
        case = random_case(seed, **options)
        problem = kc.compile(case.source, data=case.data)
        hint = np.random.default_rng(seed).integers(0, 2, case.n) if seed % 4 == 0 else None
        check(case, exact.decide(problem.program.model, Budget(tunings=tunings), hint), problem.program)


def test_verdicts():
    agrees_with_enumeration(range(4000, 4200))


def test_verdicts_without_the_short_cuts(monkeypatch):
    """Tiny programs then take the ways that larger ones do."""
    monkeypatch.setattr(portfolio.poly, "decide", lambda *_: None)
    monkeypatch.setattr(portfolio.sat, "decide_briefly", lambda *_: None)
    agrees_with_enumeration(range(5000, 5150), PortfolioTuning(open_cells=0), soft=False)


def test_feasible_counts():
    for seed in range(6000, 6120):
        case = random_case(seed, k="open" if seed % 4 else "range", rules=1 + seed % 2)
        counts = exact.feasible_counts(kc.compile(case.source, data=case.data).program.model, Budget())
        feasible, infeasible = (
            {k for low, high in ranges for k in range(low, high + 1)}
            for ranges in (counts.feasible, counts.infeasible)
        )
        assert feasible == {max(labels) + 1 for labels in case.feasible}, case.source
        assert infeasible == set(range(1, case.n + 1)) - feasible
        assert not counts.unknown


@pytest.mark.parametrize(
    ("source", "text"),
    [
        (
            "points 12\neach cluster: size = 3 or size = 12",
            "feasible for k = 1, 4; infeasible for k = 2..3, 5..12",
        ),
        ("points 5000\nMaxSize(100)", "feasible for k = 50..5000; infeasible for k = 1..49"),
    ],
)
def test_feasible_counts_in_words(source, text):
    assert str(exact.feasible_counts(kc.compile(source).program.model, Budget())) == text
