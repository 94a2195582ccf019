"""One call of CP-SAT: repeatable, and stopped by the budget."""

import math
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any

import numpy as np
from ortools.sat.python import cp_model

from knowclust.backends.answer import Status
from knowclust.support.arrays import Ints
from knowclust.support.budget import Budget

_POLL_SECONDS = 0.05
_STATUS: dict[Any, Status] = {
    cp_model.OPTIMAL: "optimal",
    cp_model.FEASIBLE: "feasible",
    cp_model.INFEASIBLE: "infeasible",
    cp_model.UNKNOWN: "unknown",
}


@dataclass(frozen=True, eq=False)
class Outcome:
    status: Status  # A solved model without an objective is "optimal".
    solution: Ints | None = None  # Each variable's value, by its `index`.
    bound: float = -math.inf  # On the objective, if that is never negative: a search cut short says 0.
    work: float = 0.0  # In CP-SAT's deterministic units, each a second or a few.


def run(model: cp_model.CpModel, budget: Budget, work: float = math.inf, **parameters: Any) -> Outcome:
    """Search with one worker, since more do not repeat, for at most `work` deterministic units."""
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
    return Outcome(status, solution, response.best_objective_bound, response.deterministic_time)
