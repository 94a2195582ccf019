"""No proof rests on one run of one solver, and a clustering overrules any proof."""

import itertools

import numpy as np
import planted_sums
import pytest
from ortools.sat.python import cp_model

import knowclust as kc
from knowclust.backends import cpsat, exact, optima
from knowclust.backends.answer import Answer, Refutation
from knowclust.backends.cpsat import runner
from knowclust.backends.cpsat.formula import MAX_COEFFICIENTS, CpSatFormula
from knowclust.backends.mssc import branch_and_bound
from knowclust.backends.sat import child, solver
from knowclust.compiler.boolean.formula import TRUE, UNTRACED
from knowclust.support.budget import Budget
from knowclust.support.interrupt import Stopped

LOST_BY_PRESOLVE = (41, 52)  # Seeds that CP-SAT 9.15 calls infeasible if it gets 40-bit coefficients.
SOFT_RING = "points 9\nclusters 2\n" + "\n".join(f"soft: CL({i}, {(i + 1) % 9})" for i in range(9))


@pytest.mark.parametrize("seed", LOST_BY_PRESOLVE)
@pytest.mark.parametrize("backend", ["check", "auto", "cpsat", "export"])
def test_large_coefficients_lose_no_solution(seed, backend):
    assert planted_sums.plant(seed).judge(backend, 30) in ("feasible", "optimal")


def test_a_slice_of_the_planted_soak():
    statuses = [
        planted_sums.plant(seed).judge(backend, 0.1)
        for seed in range(100, 134)
        for backend in planted_sums.in_turn(seed)
    ]
    assert "optimal" in statuses


def test_exported_coefficients_are_small():
    for seed in range(20):
        model = cp_model.CpModel()
        assert model.proto.parse_text_format(cpsat.export(planted_sums.plant(seed).problem.program.model)[0])
        sums = [rule.linear for rule in model.proto.constraints if rule.has_linear()]
        assert sums and all(
            sum(map(abs, s.coeffs)) <= MAX_COEFFICIENTS for s in [*sums, model.proto.objective]
        )


@pytest.mark.parametrize("bits", [31, 40, 56])
def test_splitting_into_digits_changes_no_solution(bits):
    weights = np.random.default_rng(bits).integers(-(2**bits), 2**bits, 4)
    for chosen, spare in itertools.product(itertools.product((0, 1), repeat=4), (-1, 0)):
        formula = CpSatFormula()
        variables = formula.new(4, 1)
        formula.add(UNTRACED, np.where(chosen, variables[:, 0], -variables[:, 0]))
        formula.at_most(UNTRACED, TRUE, variables, weights, int(weights @ chosen) + spare)
        assert runner.run(formula, Budget()).status == ("infeasible" if spare else "feasible")


def with_runs_changed(monkeypatch, presolved, change):
    """Makes CP-SAT's runs with, or without, presolve report `change(what they found)`."""
    real = runner.run_once

    def run_once(model, budget, work, parameters):
        outcome = real(model, budget, work, parameters)
        return change(outcome) if parameters.get("cp_model_presolve", True) == presolved else outcome

    monkeypatch.setattr(runner, "run_once", run_once)


def test_a_false_infeasible_is_caught(monkeypatch):
    with_runs_changed(monkeypatch, True, lambda _: runner.Run("infeasible"))
    assert planted_sums.plant(41).problem.check(backend="cpsat").status == "feasible"


def test_a_false_optimum_is_caught(monkeypatch):
    formula, one = CpSatFormula(), np.ones(1, np.int64)
    variable = formula.integers(9 * one)
    formula.linear(TRUE, variable[:, None], one, 3, 9)
    formula.minimise(variable, one)
    with_runs_changed(monkeypatch, True, lambda _: runner.Run("optimal", np.array([0, 1, 5]), 5))
    outcome = runner.run(formula, Budget(), prove_bound=True)
    assert (outcome.status, outcome.values[variable].tolist(), outcome.bound) == ("feasible", [3], 0)


def test_an_unconfirmed_proof_is_not_claimed_and_the_result_says_so(monkeypatch):
    odd_ring = kc.compile(SOFT_RING.replace("soft: ", ""))
    costly = kc.compile(SOFT_RING)
    monkeypatch.setattr(branch_and_bound, "fits", lambda *_: False)  # It would prove the optimum by itself.
    assert (
        odd_ring.check(backend="cpsat").status == "infeasible" and costly.solve("cpsat").status == "optimal"
    )
    with_runs_changed(monkeypatch, False, lambda _: runner.Run("unknown"))
    result = odd_ring.check(backend="cpsat")
    assert result.status == "unknown" and "confirm" in result.note and "confirm" in str(result)
    result = costly.solve("cpsat", time_limit=20)
    assert result.status == "feasible" and not result.bound and "confirm" in str(result)


def test_sat_claims_no_proof_that_the_second_solver_did_not_finish(monkeypatch):
    monkeypatch.setattr(solver.Solver, "solve_briefly", lambda _: None)
    hard, soft = kc.compile(SOFT_RING.replace("soft: ", "")), kc.compile(SOFT_RING)
    assert hard.check(backend="sat").status == "infeasible" and soft.solve("sat").status == "optimal"
    send, receive, calls = child.Child.send, child.Child.receive, []

    def cut_short(self, expired):
        if calls[-1][0] == "confirm" or calls[-1][-1] == "cadical195":
            raise Stopped
        return receive(self, expired)

    monkeypatch.setattr(child.Child, "send", lambda self, more: (calls.extend(more), send(self, more)))
    monkeypatch.setattr(child.Child, "receive", cut_short)
    for result, status in ((hard.check(backend="sat"), "unknown"), (soft.solve("sat"), "feasible")):
        assert result.status == status and "confirm" in result.note


@pytest.mark.parametrize("claim", ["infeasible", "optimal", "bound"])
def test_a_witness_overrules_a_proof(monkeypatch, claim):
    problem = kc.compile("points 40\nclusters 2\nCL(0, 1)\nsoft: ML(2, 3)")
    worse = np.arange(40) % 2
    witness = np.where(np.arange(40) == 3, 0, worse)
    false = {
        "infeasible": Answer("infeasible", "cpsat", refutation=Refutation()),
        "optimal": Answer("optimal", "cpsat", worse),
        "bound": Answer("feasible", "cpsat", worse, bound=0.5),
    }
    monkeypatch.setattr(exact, "decide_cheaply", lambda *_, **__: Answer("feasible", "poly", witness))
    monkeypatch.setattr(optima, "least_sse", lambda *_: false[claim])
    result = problem.solve()
    assert (result.status, result.objective, result.bound) == ("feasible", 0, None)


def test_a_later_step_of_a_bisection_overrules_an_earlier_one():
    model = kc.compile("points 30\nminimize clusters\nMaxSize(30)\nCL(0, 1)").program.model
    two = np.arange(30) % 2

    def decide(part, budget):
        if part.counts[-1] <= 3:
            return Answer("infeasible", "cpsat", refutation=Refutation())
        return Answer("feasible", "cpsat", two)

    answer = optima.optimise(model, Budget(), decide)
    assert (answer.status, answer.bound) == ("feasible", None) and answer.labels is two
    assert optima.optimise(model, Budget()).status == "optimal"
