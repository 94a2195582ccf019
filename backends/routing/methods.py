"""The backends, by name. SAT, CP-SAT and `auto` take every term, since every term has an encoding."""

from dataclasses import replace
from functools import partial

from knowclust.backends import cpsat, exact, heuristic, poly, repair, sat
from knowclust.backends.answer import Answer
from knowclust.backends.classical import methods as classical
from knowclust.backends.classical.options import OPTIONS
from knowclust.backends.routing import portfolio
from knowclust.backends.routing.choose_k import by_silhouette
from knowclust.backends.routing.method import Method
from knowclust.compiler.complexity import Complexity, classify
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.objectives import ClusterCount, MostClusters, SumOfSquares, WeightedSum
from knowclust.compiler.program import Program
from knowclust.grammar.errors import Error, did_you_mean
from knowclust.support.arrays import Ints
from knowclust.support.budget import Budget


class Auto(Method):
    decides_cheaply_first = repairs = searches = tries_flow = locates = True
    at_one_k = (
        "the local search minimises the cost under any mix of rules; "
        "if it finds nothing, {decider} decides, and a witness restarts it"
    )

    def solve(self, model: Model, budget: Budget, start: Ints | None, known: Answer | None) -> Answer:
        answer = portfolio.search_and_prove(model, budget, start, known)
        return portfolio.placing_weightless_rows(answer, model, budget)

    def decide(self, model: Model, budget: Budget) -> Answer:
        return repair.decide(model, budget)


class Poly(Method):
    selects = False
    objectives = tuple(kind for kind in Method.objectives if kind is not WeightedSum)
    at_one_k = "a polynomial algorithm finds a clustering that meets the rules, not a good one"

    def refuses(self, model: Model) -> Error | None:
        complexity = classify(model)
        return super().refuses(model) if complexity.name == "P" else self._no_algorithm(complexity)

    def _no_algorithm(self, complexity: Complexity) -> Error:
        hard = (self.program.statements[origin] for origin in complexity.hard_statements if origin >= 0)
        culprit = next((statement for statement in hard if statement.kind != "clusters"), None)
        what = "these rules" if culprit is None else f"`{culprit.text}`"
        span = culprit.syntax.span if culprit and culprit.syntax else None
        message = f"`poly` has no polynomial algorithm for {what} here. {complexity.reason}"
        return Error(message, span, "use `auto`")

    def solve(self, model: Model, budget: Budget, start: Ints | None, known: Answer | None) -> Answer:
        return self.decide(model.hard(), budget.for_exact_search())

    def decide(self, model: Model, budget: Budget) -> Answer:
        """A program of class P may still raise a question that is not: at one k, or under a bound on its objective."""
        if (answer := poly.decide(model, budget)) is None:
            raise self._no_algorithm(classify(model))
        return answer

    def try_to_decide(self, model: Model, budget: Budget) -> Answer:
        return poly.decide(model, budget) or Answer("unknown", self.name)


class Sat(Method):
    at_one_k = "SAT meets the rules at the least soft cost, but does not minimise the sum of squares"

    def solve(self, model: Model, budget: Budget, start: Ints | None, known: Answer | None) -> Answer:
        return _refuted(self, model, budget) or sat.solve(model, budget)

    def decide(self, model: Model, budget: Budget) -> Answer:
        return _refuted(self, model, budget) or sat.decide(model, budget)


class CpSat(Method):
    at_one_k = "CP-SAT minimises the cost, but proves optima only for a few dozen must-link components"

    def solve(self, model: Model, budget: Budget, start: Ints | None, known: Answer | None) -> Answer:
        answer = _refuted(self, model, budget) or cpsat.solve(model, budget)
        return portfolio.placing_weightless_rows(answer, model, budget)

    def decide(self, model: Model, budget: Budget) -> Answer:
        return _refuted(self, model, budget) or cpsat.decide(model, budget)


def _refuted(solver: Method, model: Model, budget: Budget) -> Answer | None:
    """Counting arguments take a solver exponential time, so the quick refutations go first."""
    refuted = exact.refute_quickly(model.hard(), budget)
    return refuted and replace(refuted, backend=solver.name)


class LocalSearch(Method):
    objectives = SumOfSquares, ClusterCount, MostClusters, WeightedSum
    is_complete, searches = False, True
    at_one_k = "the local search minimises the sum of squares and soft costs, and proves nothing"

    def refuses(self, model: Model) -> Error | None:
        reason = heuristic.refuses(model)
        return super().refuses(model) if reason is None else Error(reason, help="use `auto`")

    def solve(self, model: Model, budget: Budget, start: Ints | None, known: Answer | None) -> Answer:
        return portfolio.search(model, budget, start)[0]

    def witness(self, model: Model, budget: Budget) -> Answer:
        return self.solve(model, budget, None, None) if len(model.counts) == 1 else self.decide(model, budget)


class Classical(Method):
    objectives = SumOfSquares, ClusterCount, MostClusters
    is_complete = selects = False
    has_own_objective = True
    at_one_k = "`{name}` clusters the rows by its own measure"

    def refuses(self, model: Model) -> Error | None:
        return super().refuses(model) or classical.refuses(self.name, self.program, model.relaxed())

    def takes_open_k(self, model: Model) -> bool:
        return classical.settles_k(self.name, model)

    def solve(self, model: Model, budget: Budget, start: Ints | None, known: Answer | None) -> Answer:
        choose_k = partial(by_silhouette, self, model, budget)
        return classical.solve(self.name, self.program, model, budget, choose_k)


CLASSICAL_BACKENDS = tuple(OPTIONS)
METHODS: dict[str, type[Method]] = {
    "auto": Auto,
    "poly": Poly,
    "sat": Sat,
    "cpsat": CpSat,
    "kmeans": LocalSearch,
    **dict.fromkeys(CLASSICAL_BACKENDS, Classical),
}
BACKENDS = tuple(METHODS)


def known_backend(name: str) -> str:
    if (folded := str(name).strip().lower()) not in METHODS:
        help = did_you_mean(folded, BACKENDS) or f"choose from {', '.join(BACKENDS)}"
        raise Error(f"there is no backend `{name}`", help=help)
    return folded


def method_named(name: str, program: Program) -> Method:
    return METHODS[name := known_backend(name)](name, program)
