"""Searches on a model's CP-SAT formula, with lazy constraints, whose proofs survive the scaling of costs to integers."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from knowclust.backends.answer import Answer, Refutation
from knowclust.backends.cpsat.formula import MAX_TERMS, CpSatFormula, are_small
from knowclust.backends.cpsat.runner import Run, run
from knowclust.compiler.boolean.formula import FALSE, TRUE, UNTRACED, TooLarge
from knowclust.compiler.boolean.scaling import integer_weights
from knowclust.compiler.encoding import Encoding, EncodingTuning
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.objectives import TOLERANCE
from knowclust.support.arrays import Bools, Floats, Ints, no_floats, no_ints
from knowclust.support.budget import Budget
from knowclust.support.interrupt import Stopped

INFEASIBLE = Answer("infeasible", "cpsat", refutation=Refutation())
STOPPED = Answer("unknown", "cpsat", note="the search was stopped before CP-SAT had decided")
_MAX_OBJECTIVE = 2**56
_LIGHT_PRESOLVE = {"max_presolve_iterations": 1, "cp_model_probing_level": 0, "symmetry_level": 0}


@dataclass(frozen=True)
class CpSatTuning:
    """Work is in CP-SAT's deterministic units."""

    core_work: float = 1.0  # For a first try with no linear relaxation, on a small model.
    # With more variables than this, a thorough presolve takes longer than the search.
    presolve_cells: int = 5000
    ordered_components: int = 128  # Symmetry is broken on so many.
    assignment_work: float = 3.0  # For Lloyd's iteration with exact assignment.
    restarts: int = 5  # Of that iteration.
    proof_work: float = 3.0
    branch_steps: float = 10e9


class Costs(NamedTuple):
    """Variables, and what a unit of each costs. None is negative."""

    variables: Ints
    prices: Floats

    def plus(self, other: "Costs") -> "Costs":
        return Costs(np.r_[self.variables, other.variables], np.r_[self.prices, other.prices])


NO_COSTS = Costs(no_ints(), no_floats())


class CpSatSearch:
    """Building one raises `TooLarge` past `limit` terms, and `Stopped` if the budget runs out. Its runs share `work`."""

    def __init__(
        self,
        model: Model,
        budget: Budget,
        work: float = math.inf,
        allowed: Bools | None = None,
        lazy: bool = True,
        limit: float = MAX_TERMS,
    ) -> None:
        self.budget, self.work, self.tuning = budget, work, budget.tuned(CpSatTuning)
        self.formula, tuning = CpSatFormula(budget.expired, limit), budget.tuned(EncodingTuning)
        ordered = min(tuning.ordered_cells, self.tuning.ordered_components * int(model.counts.max(initial=1)))
        self.encoding = Encoding(model, self.formula, lazy, allowed, replace(tuning, ordered_cells=ordered))
        variables, weights, _ = self.formula.costs()
        is_free = variables != TRUE  # What every clustering pays is left to the caller.
        self.soft_costs = Costs(variables[is_free], weights[is_free] * model.penalty)
        self._has_objective = False

    def assignment_costs(self, prices: Floats) -> Costs:
        """The price of each component's cluster (components by clusters), less that of its cheapest."""
        member = self.encoding.member
        return Costs(member[member > TRUE], (prices - prices.min(axis=1, keepdims=True))[member > TRUE])

    def satisfy(self, hint: Ints | None = None) -> Answer:
        """Any clustering that meets the hard rules, or a proof that there is none."""
        by_cores = not self._has_objective
        while True:
            result = self._run(by_cores, hint)
            if by_cores and result.status == "unknown":
                by_cores = False
            elif result.values is None:
                return INFEASIBLE if result.status == "infeasible" else STOPPED
            else:
                hint = self.encoding.clustering(result.values > 0).labels
                if not self._refine(result.values):
                    return Answer("feasible", "cpsat", hint)

    def improve(self, costs: Costs, hint: Ints) -> Answer:
        """A clustering of low cost, with no claim that it is the least. Leaves the formula fit for other costs."""
        self.set_objective(self.soft_costs.plus(costs))
        return self.satisfy(hint)

    def minimise(
        self, costs: Costs, cost_of: Callable[[Ints], float], start: Ints | None = None, floor: float = 0.0
    ) -> Answer:
        """The clustering of least `cost_of`, which is infinite where a hard rule is broken. Uses up the formula.

        For every clustering, `floor`, the soft costs and `costs` must be able to add up to no more than its
        `cost_of`. As prices are rounded down, CP-SAT's bound is then a true one. Where that falls short of the
        best cost, the solution is excluded and the search goes on, until nothing cheaper is left.
        """
        by_cores = not len(costs.variables)  # Soft rules alone are nearer to MaxSAT than to a linear program.
        costs, bound, hint = self.soft_costs.plus(costs), floor, start
        best = math.inf if start is None else cost_of(start)
        labels = start if best < math.inf else None
        while labels is None or bound < best * (1 - TOLERANCE):
            scale = self.set_objective(costs, best * (1 - TOLERANCE) - floor)
            result = self._run(by_cores, hint, prove_bound=True)
            bound = max(bound, min(best, floor + result.bound / scale))
            if by_cores and result.status in ("feasible", "unknown"):
                by_cores = False
                if result.values is None:
                    continue
            if result.values is None:
                if labels is None:
                    return INFEASIBLE if result.status == "infeasible" else STOPPED
                if result.status == "unknown":
                    return Answer("feasible", "cpsat", labels, bound)
                break
            hint = self.encoding.clustering(result.values > 0).labels
            if (cost := cost_of(hint)) < best:
                best, labels = cost, hint
            self._refine(result.values, partial(self._exclude, costs, best * (1 - TOLERANCE) - floor))
        return Answer("optimal", "cpsat", labels, best)

    def set_objective(self, costs: Costs, ceiling: float = math.inf, for_export: bool = False) -> float:
        """Minimise these costs, among solutions that cost at most `ceiling`. Returns how they were scaled."""
        formula, (variables, prices) = self.formula, costs
        is_over = prices * formula.tops(variables) > ceiling
        formula.cap(variables[is_over], np.maximum(ceiling / prices[is_over], 0).astype(np.int64))
        matters = (prices > 0) & (formula.tops(variables) > 0)
        variables, tops = variables[matters], formula.tops(variables[matters])
        weights, scale = _rounded_down(prices[matters], tops.astype(np.float64), ceiling)
        if for_export and not are_small(weights):  # Nobody will confirm that run.
            total = formula.integers(np.array([weights @ tops]))
            formula.at_most(UNTRACED, TRUE, np.r_[variables, total][:, None], np.r_[weights, -1], 0)
            variables, weights = total, np.ones(1, np.int64)
        formula.minimise(
            variables, weights, math.floor(ceiling * scale) if ceiling * scale < _MAX_OBJECTIVE else None
        )
        self._has_objective = True
        return scale

    def _run(self, by_cores: bool, hint: Ints | None, prove_bound: bool = False) -> Run:
        """`by_cores` is a short core-guided try with no linear relaxation, which mostly finishes far sooner."""
        if hint is not None:
            phases = self.encoding.phases(hint)
            self.formula.hint(np.abs(phases), (phases > 0).astype(np.int64))
        size = np.count_nonzero(self.encoding.member > TRUE) / self.tuning.presolve_cells
        work = min(self.work / 2, self.tuning.core_work * (1 + size)) if by_cores else self.work
        settings: dict[str, Any] = {"linearization_level": 0 if by_cores else 2} | (
            _LIGHT_PRESOLVE if size > 1 else {}
        )
        result = run(
            self.formula, self.budget, work, prove_bound=prove_bound, optimize_with_core=by_cores, **settings
        )
        self.work -= result.work
        return result

    def _refine(self, values: Ints, otherwise: Callable[[Ints], None] = lambda values: None) -> bool:
        """Add the lazy constraints that a solution breaks, and say if there were any."""
        try:
            if not (is_refined := self.encoding.refine(values > 0)):
                otherwise(values)
            return is_refined
        except (Stopped, TooLarge):
            self.work = 0.0  # The next run ends at once.
            return True

    def _exclude(self, costs: Costs, ceiling: float, values: Ints) -> None:
        """Rule out a solution that is no better than the best; if its prices show that, all that pay as much."""
        formula, member, paid = self.formula, self.encoding.choices, values[costs.variables]
        if math.fsum(costs.prices * paid) < ceiling:
            chosen = member[(member > TRUE) & (values[np.abs(member)] > 0)]
            return formula.add_columns(UNTRACED, FALSE, -chosen[:, None])
        prices = np.unique(costs.prices[paid > 0])
        saves = formula.new(len(prices))
        for save, price in zip(saves.tolist(), prices, strict=True):
            variables = costs.variables[costs.prices == price]
            ones = np.ones(len(variables), np.int64)
            formula.at_most(UNTRACED, save, variables[:, None], ones, int(values[variables].sum()) - 1)
        return formula.add_columns(UNTRACED, FALSE, saves[:, None])


def _rounded_down(prices: Floats, tops: Floats, ceiling: float) -> tuple[Ints, float]:
    """Integer prices and their scale: small if that is exact, else as fine as the tolerance needs and fits."""
    if not len(prices):
        return np.zeros(0, np.int64), 1.0
    least, total = float(prices.min()), float(prices @ tops)
    weights, scale, _ = integer_weights(prices / least)
    if np.allclose(weights, prices * (scale / least), rtol=1e-13, atol=0) and weights @ tops < _MAX_OBJECTIVE:
        return weights, scale / least
    scale = min(_MAX_OBJECTIVE / total, 10 * float(tops.sum()) / (TOLERANCE * min(total, ceiling)))
    return np.floor(prices * scale).astype(np.int64), scale
