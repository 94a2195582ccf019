"""The one way to run CP-SAT: repeatably, within the budget, and with each proof confirmed by a second run.

Solutions can be checked, but CP-SAT gives no certificate for `infeasible` or for a bound, and its presolve has got
both wrong. So each is claimed only if a run with presolve switched the other way, and another seed, agrees.
"""

import math
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from ortools.sat.python import cp_model

from knowclust.backends.answer import Status
from knowclust.support.arrays import Ints
from knowclust.support.budget import Budget

_POLL_SECONDS = 0.05
_FIRST_SHARE = 0.7  # Of the time, for a run that may be cut short with a bound that still needs confirming.
_CONFIRMING_WORK = 4  # How many times the first run's allowance the confirmation of a proof may take.
_STATUS: dict[Any, Status] = {
    cp_model.OPTIMAL: "optimal",
    cp_model.FEASIBLE: "feasible",
    cp_model.INFEASIBLE: "infeasible",
    cp_model.UNKNOWN: "unknown",
}


@dataclass(frozen=True, eq=False)
class Outcome:
    status: Status
    solution: Ints | None = None  # Each variable's value, by its `index`.
    bound: int = 0  # On the objective, which must be a sum with no constant that is never negative.
    work: float = 0.0  # Of the first run, in CP-SAT's deterministic units, each a second or a few.


def run(
    model: cp_model.CpModel,
    budget: Budget,
    work: float = math.inf,
    *,
    prove_bound: bool = False,
    **parameters: Any,
) -> Outcome:
    """Search for at most `work` deterministic units. Only with `prove_bound` is there a bound, or `optimal`."""
    share = budget.within(_FIRST_SHARE * budget.remaining()) if prove_bound else budget
    first = _run_once(model, share, work, parameters)
    is_proof = first.status == "infeasible" or (prove_bound and first.status == "optimal")
    if first.status != "infeasible":
        if not prove_bound:
            return Outcome("unknown" if first.solution is None else "feasible", first.solution, 0, first.work)
        if first.bound <= 0:
            return first
        model = model.clone()  # A bound holds if nothing under it is feasible.
        cap_objective(model, first.bound - 1)
    other = {"cp_model_presolve": not parameters.get("cp_model_presolve", True)}
    allowance = _CONFIRMING_WORK * work if is_proof else work
    second = _run_once(model, replace(budget, seed=budget.seed + 1), allowance, parameters | other)
    if second.status == "infeasible":
        return first
    if second.solution is not None:
        return Outcome("feasible", second.solution, 0, first.work)
    if is_proof:
        budget.unconfirmed.set()
    status: Status = "unknown" if first.solution is None else "feasible"
    return Outcome(status, first.solution, min(first.bound, second.bound), first.work)


def cap_objective(model: cp_model.CpModel, most: int) -> None:
    """Allow only solutions whose objective is at most this, until the model is given another objective."""
    model.proto.objective.domain.clear()
    model.proto.objective.domain.extend([min(0, most), most])


def _run_once(model: cp_model.CpModel, budget: Budget, work: float, parameters: dict[str, Any]) -> Outcome:
    """What one run says. It has one worker, since more do not repeat."""
    if budget.expired() or work <= 0:
        return Outcome("unknown")
    solver = cp_model.CpSolver()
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
    if search.result() not in _STATUS:
        raise RuntimeError(f"CP-SAT refused a model: {model.validate() or solver.solution_info()}")
    status, response = _STATUS[search.result()], solver.response_proto
    if status == "infeasible":
        return Outcome(status, work=response.deterministic_time)
    solution = None if status == "unknown" else np.array(response.solution, np.int64)
    return Outcome(
        status, solution, max(0, response.inner_objective_lower_bound), response.deterministic_time
    )
