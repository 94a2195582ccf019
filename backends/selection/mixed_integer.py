"""Solves a small mixed-integer program by SCIP, or by HiGHS if it has no whole numbers.

SciPy's HiGHS takes whole numbers too, but then it sometimes writes to the standard output.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from knowclust.support.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class MixedIntegerProgram:
    """The least `objective @ x`, with `least <= matrix @ x <= most` and `low <= x <= high`."""

    objective: Floats
    matrix: Any
    least: Floats
    most: Floats
    low: Floats
    high: Floats
    integers: Ints

    def solve(self, seconds: float, nodes: int, gap: float, presolve: bool) -> tuple[float, Floats | None]:
        """A lower bound, which is infinite if there is no solution; and the best solution found."""
        if not len(self.integers):
            return self._solve_linear(seconds, presolve)
        from ortools.linear_solver.python import model_builder_helper as helper
        from scipy.sparse import csr_matrix

        model, solver = helper.ModelBuilderHelper(), helper.ModelSolverHelper("scip")
        arrays = (
            np.asarray(x, np.float64) for x in (self.low, self.high, self.objective, self.least, self.most)
        )
        model.fill_model_from_sparse_data(*arrays, csr_matrix(self.matrix))  # type: ignore[call-arg, arg-type]
        for variable in self.integers.tolist():
            model.set_var_integrality(variable, True)
        settings = {"limits/nodes": nodes, "limits/gap": gap, "presolving/maxrounds": 2 * presolve}
        settings |= {"presolving/maxrestarts": 0, "separating/maxrounds": 0, "separating/maxroundsroot": 0}
        solver.set_solver_specific_parameters(
            "\n".join(f"{name} = {value}" for name, value in settings.items())
        )
        solver.set_time_limit_in_seconds(seconds)
        solver.solve(model)
        if solver.status() == helper.SolveStatus.INFEASIBLE:
            return math.inf, None
        return (
            (solver.best_objective_bound(), np.asarray(solver.variable_values()))
            if solver.has_solution()
            else (-math.inf, None)
        )

    def _solve_linear(self, seconds: float, presolve: bool) -> tuple[float, Floats | None]:
        from scipy.optimize import Bounds, LinearConstraint, milp

        found = milp(
            self.objective,
            constraints=LinearConstraint(self.matrix, self.least, self.most),
            bounds=Bounds(self.low, self.high),
            options={"presolve": presolve, "time_limit": seconds},
        )
        return (
            (found.fun, found.x)
            if found.status == 0
            else (math.inf if found.status == 2 else -math.inf, None)
        )
