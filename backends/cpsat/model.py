"""A form as a CP-SAT model, and searches on it whose proofs survive the scaling of costs to whole numbers."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from ortools.sat.python.cp_model import Domain, LinearExpr

from knowclust.backends.answer import Answer, Refutation, is_overruled
from knowclust.backends.cpsat.assignment import Assignment, Var
from knowclust.backends.cpsat.linear import add_at_most, are_small, weighted_sum
from knowclust.backends.cpsat.rules import Rules
from knowclust.backends.cpsat.runner import Outcome, cap_objective, run
from knowclust.backends.cpsat.size import TooLarge
from knowclust.compiler.misses import TOLERANCE
from knowclust.compiler.normal import NormalForm
from knowclust.compiler.whole import whole_weights
from knowclust.support.arrays import Bools, Floats, Ints
from knowclust.support.budget import Budget
from knowclust.support.geometry.queries import Stopped

Costs = Sequence[tuple[float, Var]]  # Prices, none negative, of non-negative variables.
_MAX_OBJECTIVE = 2**56
_PLAIN_WORK = 1.0
_BRISK_CELLS = 5000  # With more variables than this, a thorough presolve takes longer than the search.
_BRISK = {"max_presolve_iterations": 1, "cp_model_probing_level": 0, "symmetry_level": 0}


class Model:
    """Building one raises `Stopped` if the budget runs out. Its searches share `work`, in CP-SAT's units."""

    def __init__(
        self,
        form: NormalForm,
        budget: Budget,
        allowed: Bools | None = None,
        work: float = math.inf,
        every_distance: bool = False,
    ) -> None:
        self.cells = Assignment(form, budget, allowed)
        self.rules = Rules(self.cells, every_distance)
        self.work = work

    def satisfy(self, hint: Ints | None = None) -> Answer:
        """Any clustering that meets the hard rules, or a proof that there is none."""
        if hint is not None:
            self.cells.hint(hint)
        plainly = not self.cells.model.has_objective()
        while True:
            outcome = self._run(plainly)
            if plainly and outcome.status == "unknown":
                plainly = False
                continue
            if outcome.solution is None:
                return self._without_labels(outcome)
            labels = self.cells.labels(outcome.solution)
            if not self._cut_off(outcome.solution, labels):
                return Answer("feasible", "cpsat", labels)
            self.cells.hint(labels)

    def lower(self, costs: Costs, hint: Ints) -> Answer:
        """A clustering of low cost, with no claim that it is the least. Leaves the model fit for other costs."""
        self.set_objective([*self.cells.costs, *costs])
        return self.satisfy(hint)

    def minimise(
        self, costs: Costs, cost_of: Callable[[Ints], float], start: Ints | None = None, floor: float = 0.0
    ) -> Answer:
        """The clustering of least `cost_of`, which is infinite where a hard rule is broken. Uses up the model.

        For every clustering, `floor`, the soft costs and `costs` must be able to add up to no more than its
        `cost_of`. As prices are rounded down, CP-SAT's bound is then a true one. Where that falls short of the
        best cost, the solution is excluded and the search goes on, until nothing cheaper is left.
        """
        cells, bound, priced = self.cells, floor, [*self.cells.costs, *costs]
        best = math.inf if start is None else cost_of(start)
        if start is not None:
            cells.hint(start)
        labels = start if best < math.inf else None
        plainly = not costs  # Soft rules alone are nearer to MaxSAT than to a linear program.
        while labels is None or bound < best * (1 - TOLERANCE):
            scale = self.set_objective(priced, best * (1 - TOLERANCE) - floor)
            outcome = self._run(plainly, prove_bound=True)
            bound = max(bound, min(best, floor + outcome.bound / scale))
            if plainly and outcome.status in ("feasible", "unknown"):
                plainly = False
                if outcome.solution is None:
                    continue
            if outcome.solution is None:
                if labels is None:
                    return self._without_labels(outcome)
                if outcome.status == "unknown":
                    return Answer("feasible", "cpsat", labels, bound)
                break
            found = cells.labels(outcome.solution)
            if (cost := cost_of(found)) < best:
                best, labels = cost, found
            if is_overruled(Answer("feasible", "cpsat", bound=bound), best):
                return Answer("feasible", "cpsat", labels)
            if not self._cut_off(outcome.solution, found):
                self._exclude(priced, outcome.solution, found, best * (1 - TOLERANCE) - floor)
            cells.hint(found)
        return Answer("optimal", "cpsat", labels, best)

    def set_objective(self, costs: Costs, ceiling: float = math.inf, for_export: bool = False) -> float:
        """Minimise these costs, among solutions that cost at most `ceiling`. Returns how they were scaled."""
        model, kept, tops = self.cells.model, [], []
        for price, variable in costs:
            top = variable.domain.max()
            if price * top > ceiling:
                top = int(ceiling / price)
                variable.with_domain(Domain(0, top))
            if top > 0 and price > 0:
                kept.append((price, variable))
                tops.append(top)
        weights, scale = _rounded_down(np.array([price for price, _ in kept]), np.array(tops, float), ceiling)
        terms = [(weight, variable) for weight, (_, variable) in zip(weights.tolist(), kept, strict=True)]
        if for_export and not are_small(terms):  # Nobody will confirm that run.
            total = model.new_int_var(0, int(weights @ np.array(tops)), "")
            add_at_most(model, [*terms, (-1, total)], 0)
            terms = [(1, total)]
        model.minimize(weighted_sum(terms))
        if ceiling * scale < _MAX_OBJECTIVE:
            cap_objective(model, math.floor(ceiling * scale))
        return scale

    def _run(self, plainly: bool, prove_bound: bool = False) -> Outcome:
        """`plainly` is a short try with no linear relaxation, which mostly finds answers and cores far sooner."""
        model, variables = self.cells.model, sum(map(len, self.cells.members))
        work = min(self.work / 2, _PLAIN_WORK * (1 + variables / _BRISK_CELLS)) if plainly else self.work
        settings: dict[str, int] = {"linearization_level": 0 if plainly else 2}
        settings |= _BRISK if variables > _BRISK_CELLS else {}
        outcome = run(
            model, self.cells.budget, work, prove_bound=prove_bound, optimize_with_core=plainly, **settings
        )
        self.work -= outcome.work
        return outcome

    def _cut_off(self, solution: Ints, labels: Ints) -> bool:
        try:
            return self.rules.cut_off(solution, labels)
        except (Stopped, TooLarge):
            self.work = 0.0  # The next run ends at once.
            return True

    def _exclude(self, costs: Costs, solution: Ints, labels: Ints, ceiling: float) -> None:
        """Rule out a solution that is no better than the best; if its prices show that, all that pay as much."""
        cells = self.cells
        if math.fsum(price * solution[variable.index] for price, variable in costs) < ceiling:
            homes = labels[cells.blocks.first_rows].tolist()
            cells.clause(*(~cells.at(block, home) for block, home in enumerate(homes)))
            return
        by_price: dict[float, list[Var]] = {}
        for price, variable in costs:
            by_price.setdefault(price, []).append(variable)
        savings = []
        for variables in by_price.values():
            if paid := sum(int(solution[variable.index]) for variable in variables):
                savings.append(cells.flag())
                cells.model.add(LinearExpr.sum(variables) < paid).only_enforce_if(savings[-1])
        cells.clause(*savings)

    @staticmethod
    def _without_labels(outcome: Outcome) -> Answer:
        if outcome.status == "infeasible":
            return Answer("infeasible", "cpsat", refutation=Refutation())
        return Answer("unknown", "cpsat", note="the search was stopped before CP-SAT had decided")


def _rounded_down(prices: Floats, tops: Floats, ceiling: float) -> tuple[Ints, float]:
    """Whole prices and their scale: small if that is exact, else as fine as the tolerance needs and fits."""
    if not len(prices):
        return np.zeros(0, np.int64), 1.0
    least, total = float(prices.min()), float(prices @ tops)
    weights, scale, _ = whole_weights(prices / least)
    if np.allclose(weights, prices * (scale / least), rtol=1e-13, atol=0) and weights @ tops < _MAX_OBJECTIVE:
        return weights, scale / least
    scale = min(_MAX_OBJECTIVE / total, 10 * float(tops.sum()) / (TOLERANCE * min(total, ceiling)))
    return np.floor(prices * scale).astype(np.int64), scale
