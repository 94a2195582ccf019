"""The one way to run CP-SAT: repeatably, within the budget, and with each proof confirmed by a second run.

Solutions can be checked, but CP-SAT gives no certificate for `infeasible` or for a bound, and its presolve has got
both wrong. So each is claimed only if a run with presolve switched the other way, and another seed, agrees.
"""

import math
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from knowclust.backends.answer import Status
from knowclust.backends.cpsat.formula import CpSatFormula
from knowclust.support.arrays import Ints
from knowclust.support.budget import Budget
from knowclust.support.interrupt import Stopped

_POLL_SECONDS = 0.05
_FIRST_SHARE = 0.7  # Of the time, for a run that may be cut short with a bound that still needs confirming.
_CONFIRMING_WORK = 4  # How many times the first run's allowance the confirmation of a proof may take.
_STATUS: dict[str, Status] = {
    "OPTIMAL": "optimal",
    "FEASIBLE": "feasible",
    "INFEASIBLE": "infeasible",
    "UNKNOWN": "unknown",
}


@dataclass(frozen=True, eq=False)
class Run:
    status: Status
    values: Ints | None = None  # Of a solution: each variable's, by its number.
    bound: int = 0  # On the objective, which must be a sum with no constant that is never negative.
    work: float = 0.0  # Of the first run, in CP-SAT's deterministic units, each a second or a few.


def run(
    formula: CpSatFormula,
    budget: Budget,
    work: float = math.inf,
    *,
    prove_bound: bool = False,
    **parameters: Any,
) -> Run:
    """Search for at most `work` deterministic units. Only with `prove_bound` is there a bound, or `optimal`."""
    try:
        model = formula.solver_model()
    except Stopped:
        return Run("unknown")
    share = budget.share(_FIRST_SHARE) if prove_bound else budget
    first = run_once(model, share, work, parameters)
    is_proof = first.status == "infeasible" or (prove_bound and first.status == "optimal")
    if first.status != "infeasible":
        if not prove_bound:
            return Run("unknown" if first.values is None else "feasible", first.values, 0, first.work)
        if first.bound <= 0:
            return first
        model = model.clone()  # A bound holds if nothing under it is feasible.
        model.proto.objective.domain.clear()
        model.proto.objective.domain.extend([0, first.bound - 1])
    other = {"cp_model_presolve": not parameters.get("cp_model_presolve", True)}
    allowance = _CONFIRMING_WORK * work if is_proof else work
    second = run_once(model, replace(budget, seed=budget.seed + 1), allowance, parameters | other)
    if second.status == "infeasible":
        return first
    if second.values is not None:
        return Run("feasible", second.values, 0, first.work)
    if is_proof:
        budget.unconfirmed.set()
    status: Status = "unknown" if first.values is None else "feasible"
    return Run(status, first.values, min(first.bound, second.bound), first.work)


def run_once(model: Any, budget: Budget, work: float, parameters: dict[str, Any]) -> Run:
    """What one run says, which is no proof. It has one worker, since more do not repeat."""
    if budget.expired() or work <= 0:
        return Run("unknown")
    from ortools.sat.python.cp_model import CpSolver

    solver = CpSolver()
    settings = {
        "num_workers": 1,
        "random_seed": budget.seed % 2**31,
        "catch_sigint_signal": False,
        "absolute_gap_limit": 0.0,
        "max_deterministic_time": work,
        "max_time_in_seconds": budget.remaining(),
        "presolve_inclusion_work_limit": 0,  # With large coefficients, this step loses solutions.
    }
    for name, value in (settings | parameters).items():
        setattr(solver.parameters, name, value)
    # The calling thread stays in Python, where signal handlers can run.
    with ThreadPoolExecutor(1) as pool:
        search = pool.submit(solver.solve, model)
        try:
            while not budget.expired() and not wait([search], _POLL_SECONDS).done:
                pass
        finally:
            while not search.done():
                solver.stop_search()
                wait([search], _POLL_SECONDS)
    if search.result().name not in _STATUS:
        raise RuntimeError(f"CP-SAT refused a model: {model.validate() or solver.solution_info()}")
    status, response = _STATUS[search.result().name], solver.response_proto
    if status == "infeasible":
        return Run(status, work=response.deterministic_time)
    solution = None if status == "unknown" else np.array([0, *response.solution], np.int64)
    return Run(status, solution, max(0, response.inner_objective_lower_bound), response.deterministic_time)
