"""Wherever a search is stopped, it claims no more than the finished search shows."""

import itertools
import threading

import numpy as np
import pytest

import knowclust as kc
from knowclust.backends import cpsat
from knowclust.backends.optima import optimise
from knowclust.backends.repair import repair
from knowclust.support.budget import Budget


class AfterPolls(threading.Event):
    def __init__(self, count):
        super().__init__()
        self.polls, self.count = itertools.count(), count

    def is_set(self):
        return next(self.polls) >= self.count


def stopped_budgets():
    return [Budget(threads=1, stop=AfterPolls(count)) for count in (*range(12), 16, 24, 40, 70, 120, 250)]


def problem_of(rules, n):
    x, y = np.random.default_rng(0).random((2, n))
    return kc.compile(
        f"features x, y\n{rules}", data={"x": x, "y": y, "g": np.where(x + y / 2 < 0.7, "A", "B")}
    )


@pytest.mark.parametrize(
    "rules",
    [
        "clusters 4\nminimize diameter",
        "clusters 3\nCL(0, 1)\nsoft: Balanced()\nminimize diameter",
        "clusters 3\nMinSize(3)\nmaximize separation",
        "Diameter(0.5)\nminimize clusters",
        "clusters 3\nBalanced()\nDiameter(0.9)",
    ],
)
def test_optima(rules):
    problem = problem_of(rules, 13)
    search, sign = (
        (optimise if "imize" in rules else lambda model, budget: cpsat.solve(model, budget)),
        (-1 if "maximize" in rules else 1),
    )
    best = sign * search(problem.program.model, Budget()).bound
    for budget in stopped_budgets():
        answer = search(problem.program.model, budget)
        assert answer.status != "infeasible" and (answer.labels is None) == (answer.status == "unknown")
        assert answer.bound is None or sign * answer.bound <= best + 1e-9
        if answer.labels is not None:
            result = problem.verify(answer.labels)
            assert result.status == "feasible"
            assert answer.status == "feasible" or sign * result.objective == pytest.approx(best)


@pytest.mark.parametrize(
    "rules", ["Fair(g, 0.05)", "Balanced()\nApart(0, 1, 2)", "Size(60, 110)\nDiameter(1)"]
)
def test_repair(rules):
    problem = problem_of(f"clusters 3\n{rules}", 270)
    old = np.digitize(problem.program.model.metric.coordinates[:, 0], [0.5, 0.8])
    fewest = repair(problem.program.model, old, Budget()).details["moved"]
    for budget in stopped_budgets():
        answer = repair(problem.program.model, old, budget)
        assert answer.status == ("unknown" if answer.labels is None else "feasible")
        if answer.labels is not None:
            assert problem.verify(answer.labels).status == "feasible" and answer.details["at_least"] <= fewest
