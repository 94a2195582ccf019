"""The steps of which plans are made. Each says in words what it does, beside the code that does it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from knowclust.backends import exact
from knowclust.backends.answer import Answer, Refutation, is_overruled
from knowclust.backends.featureless.draw import draw
from knowclust.backends.featureless.refinement import loosest, refine
from knowclust.backends.optima import optimise
from knowclust.backends.optima.connected_count import best_count
from knowclust.backends.repair.move_bounds import fewest_moves, least_amount
from knowclust.backends.routing import by_moves, choose_k, lexicographic, sites
from knowclust.backends.routing.choose_k import least_k
from knowclust.backends.routing.method import Method
from knowclust.backends.routing.tuning import RoutingTuning, leaving_time
from knowclust.backends.selection import flow
from knowclust.compiler.model.clustering import Clustering
from knowclust.compiler.model.model import CountRule, Model
from knowclust.compiler.model.objectives import (
    TOLERANCE,
    LeastSeparation,
    Moved,
    Objective,
    SumOfSquares,
    WeightedSum,
    minimised,
)
from knowclust.support.budget import Budget


@dataclass(frozen=True, eq=False)
class Job:
    """What a step is given, and hands on."""

    method: Method
    model: Model  # It holds each objective that is done with at its value, and lists only the others.
    budget: Budget
    known: Answer | None = None  # A clustering that meets the hard rules, to fall back on.
    answer: Answer | None = None  # The best so far. One with no clustering ends the plan.
    is_later: bool = False  # Whether `known` is the best by earlier objectives, and so worth starting from.

    @property
    def stage(self) -> Model:
        """Soft rules count only against the last objective."""
        return self.model.hard() if self.model.objectives[1:] else self.model

    def answered(self, answer: Answer) -> "Job":
        return replace(self, answer=answer)


@dataclass(frozen=True)
class Step:
    name: str
    run: Callable[[Job], Job]
    words: str  # With places for the method's {name} and {at_one_k}, the {objective} and the {decider}.
    minimises: bool = False  # Whether it calls the method's `solve`, and not just `decide`.


def _step(words: str, minimises: bool = False) -> Callable[[Callable[[Job], Job]], Step]:
    return lambda run: Step(run.__name__, run, words, minimises)


@_step("no number of clusters is allowed, so there is nothing to search")
def refute_counts(job: Job) -> Job:
    origins = frozenset(rule.origin for rule in job.model.count_rules if rule.origin >= 0)
    return job.answered(Answer("infeasible", "poly", refutation=Refutation(origins, kind="counting")))


@_step("{decider} decides whether the hard rules can be met")
def decide(job: Job) -> Job:
    return job.answered(job.method.decide(job.model.hard(), job.budget.for_exact_search()))


@_step("any clustering that it finds is a witness")
def take_as_witness(job: Job) -> Job:
    assert job.answer is not None
    return job.answered(replace(job.answer, status="feasible", bound=None))


@_step("counting and the other cheap methods look for a contradiction, or for a witness to fall back on")
def decide_cheaply(job: Job) -> Job:
    tuning = job.budget.tuned(RoutingTuning)
    can_wait = tuning.eager_witness_rows < job.model.n < tuning.witness_rows_a_second * job.budget.remaining()
    found = exact.decide_cheaply(job.model, job.budget, with_witnesses=not can_wait)
    return job.answered(found) if found and found.labels is None else replace(job, known=found)


# ---- The sum of squares and soft costs.


@_step("{at_one_k}", minimises=True)
def minimise(job: Job) -> Job:
    return job.answered(job.method.solve(job.model, job.budget, None, job.known))


@_step("the silhouette chooses among several k, and at each {at_one_k}", minimises=True)
def choose_k_by_silhouette(job: Job) -> Job:
    return job.answered(choose_k.by_silhouette(job.method, job.model, job.budget, known=job.known))


@_step("the soft cost chooses among several k, and at each {at_one_k}", minimises=True)
def choose_k_by_soft_cost(job: Job) -> Job:
    if (
        not (job.method.has_own_objective or job.model.is_selective)
        and (labels := loosest(job.model)) is not None
    ):
        return job.answered(
            Answer("optimal", "exact" if job.method.name == "auto" else job.method.name, labels)
        )
    return job.answered(choose_k.by_soft_cost(job.method, job.model, job.budget, job.known))


_BY_MOVES = (
    "moves choose k: each connected component of the positive pairs is clustered by the Leiden algorithm and proved by "
    "cycle inequalities, and simulated annealing under all the rules goes on where that is not enough"
)


@_step(_BY_MOVES, minimises=True)
def choose_k_by_moves(job: Job) -> Job:
    return job.answered(by_moves.least_cost(job.method, job.model, job.budget, job.known))


@_step("clusters are split wherever that costs nothing")
def split_at_no_cost(job: Job) -> Job:
    assert job.answer is not None and job.answer.labels is not None
    return job.answered(replace(job.answer, labels=refine(job.model, job.answer.labels, job.budget)))


@_step(
    "there is nothing to minimise, so a valid clustering is drawn at random, after {decider} finds a witness"
)
def draw_at_random(job: Job) -> Job:
    method = job.method
    answer = draw(job.model, job.budget, method.witness, partial(least_k, decide=method.try_to_decide))
    return job.answered(answer if method.name == "auto" else replace(answer, backend=method.name))


@_step("{at_one_k}", minimises=True)
def break_ties(job: Job) -> Job:
    assert job.known is not None
    return job.answered(job.method.solve(job.model, job.budget, job.known.labels, None))


# ---- Weighted sums, and chains of objectives.


@_step("for the best {objective}, at each k that may reach it, {at_one_k}", minimises=True)
def optimise_sum(job: Job) -> Job:
    return job.answered(lexicographic.least_sum(job.method, job.model, job.budget, job.known, job.is_later))


optimise_sum_by_moves = replace(optimise_sum, words=f"for the best {{objective}}, {_BY_MOVES}")


@_step("a repair finds the fewest moves", minimises=True)
def repair(job: Job) -> Job:
    """Where rows count for different amounts, or a bound on moves is broken, the search goes on from it."""
    goal, known = minimised(job.model.objectives[0]), job.known
    ((factor, moved),) = goal.parts
    assert isinstance(moved, Moved)
    answer = fewest_moves(job.model, moved, job.budget)
    if answer.labels is None:
        return job.answered(answer)
    if not job.model.is_met_by(Clustering.of(answer.labels)):
        return optimise_sum.run(job)
    if known and _is_worse(job.model, answer, known):
        answer = replace(answer, labels=known.labels)
    sign = job.model.objectives[0].direction
    bound = goal.constant + factor * least_amount(moved, answer)
    if lexicographic.signed_value(job.model, answer) <= bound + TOLERANCE / 1000 * abs(bound):
        answer = replace(answer, status="optimal")
    elif moved.cells is not None:
        answer = lexicographic.least_sum(job.method, job.model, job.budget, replace(answer, bound=None), True)
        bound = bound if answer.bound is None else max(bound, sign * answer.bound)
    return job.answered(replace(answer, bound=sign * bound))


def leaving_time_for_ties(step: Step) -> Step:
    def run(job: Job) -> Job:
        share = job.budget.share(job.budget.tuned(RoutingTuning).earlier_share)
        return replace(step.run(replace(job, budget=share)), budget=job.budget)

    return replace(step, run=run)


def _with_bound(job: Job) -> Answer:
    """The answer, with its value as its bound if that is proved. A later objective may yet cost it its status."""
    assert job.answer is not None
    if job.is_later or job.answer.status != "optimal":
        return job.answer
    sign = job.model.objectives[0].direction
    return replace(job.answer, bound=sign * lexicographic.signed_value(job.model, job.answer))


@_step("that value is held")
def hold(job: Job) -> Job:
    answer = _with_bound(job)
    assert answer.labels is not None
    model = lexicographic.held(job.model, Clustering.of(answer.labels)).lowered()
    return replace(job, model=model, answer=answer, is_later=True)


hold_k = replace(hold, name="hold_k", words="k is held there")


def breaking_ties(step: Step) -> Step:
    """For a later objective. The bound goes on speaking of the first, and `optimal` of all that need a proof."""

    def run(job: Job) -> Job:
        first, model = job.answer, job.model
        assert first is not None
        known = replace(first, status="feasible", bound=None)
        answer = step.run(replace(job, known=known, answer=None)).answer
        assert answer is not None
        if answer.labels is None and not job.method.is_complete and step is break_ties:
            return job.answered(answer)
        if answer.labels is None or (not step.minimises and _is_worse(model, answer, known)):
            answer = known
        is_proved = answer.status == "optimal" or not _needs_proof(model.objectives[0])
        return job.answered(
            replace(answer, status=first.status if is_proved else "feasible", bound=first.bound)
        )

    return replace(step, run=run)


def _is_worse(model: Model, answer: Answer, other: Answer) -> bool:
    value, least = (lexicographic.signed_value(model, each) for each in (answer, other))
    if isinstance(model.objectives[0], LeastSeparation) and least == -math.inf:
        return False  # One cluster is only the last resort.
    return value > least and not math.isclose(value, least, rel_tol=TOLERANCE)


def _needs_proof(objective: Objective) -> bool:
    return not isinstance(objective, SumOfSquares | WeightedSum) or objective.needs_proof


@_step("on a small table, branch and bound lists its ties, and the later objectives choose among them")
def choose_among_ties(job: Job) -> Job:
    answer = _with_bound(job)
    best = lexicographic.best_of_ties(job.model, job.budget, answer)
    return job.answered(best or replace(answer, status="feasible"))


def trying_flow(step: Step) -> Step:
    """For an objective that may be a cost for each row and cluster. The step runs only if the flow does not settle it."""

    def run(job: Job) -> Job:
        stage, sign = lexicographic.first_only(job.model), job.model.objectives[0].direction
        if (relaxed := flow.least_cost(stage, job.budget)) is None:
            return step.run(job)
        if relaxed.status == "infeasible":
            return job.answered(relaxed)
        assert relaxed.bound is not None
        answer, known = relaxed, replace(relaxed, bound=None) if relaxed.status == "feasible" else job.known
        if relaxed.status != "optimal":
            found = step.run(replace(job, known=known)).answer
            if found is None or found.labels is None or found.status == "optimal":
                return replace(job, answer=found)
            answer = relaxed if relaxed.status == "feasible" and _is_worse(stage, found, relaxed) else found
            value = lexicographic.signed_value(stage, answer)
            bound = max(relaxed.bound, -math.inf if found.bound is None else sign * found.bound)
            is_best = value <= bound + TOLERANCE * abs(value)
            answer = replace(answer, status="optimal" if is_best else "feasible", bound=min(bound, value))
        assert answer.bound is not None
        return job.answered(replace(answer, bound=sign * answer.bound + 0.0))

    words = f"a minimum-cost flow assigns the rows within the bounds on sizes; if that breaks another rule, {step.words}"
    return replace(step, run=run, words=words)


def trying_location(step: Step) -> Step:
    """For an objective that may make a facility location problem. The step runs if it does not, or to prove a small one."""

    def run(job: Job) -> Job:
        stage, sign = lexicographic.first_only(job.model), job.model.objectives[0].direction
        if (answer := sites.least_cost(stage, job.budget, job.known)) is None:
            return step.run(job)
        if answer.status != "optimal" and sites.is_provable(stage, job.budget):
            found = step.run(replace(job, known=replace(answer, bound=None), is_later=True)).answer
            if found is not None and found.labels is not None and not _is_worse(stage, found, answer):
                return job.answered(found)
        return job.answered(
            replace(answer, bound=None if answer.bound is None else sign * answer.bound + 0.0)
        )

    words = "sites are chosen by swaps, with a Lagrangian bound, or under capacities by ruin and recreate"
    return replace(step, run=run, words=f"{words}; under other rules, {step.words}")


def at_each_k_for_silhouette(step: Step) -> Step:
    def run(job: Job) -> Job:
        def solve_at(k: int) -> Answer:
            known, model = job.known if job.known and job.known.k == k else None, job.model.at(k)
            if not len(model.counts):
                return Answer("infeasible", job.method.name)
            answer = step.run(replace(job, model=model, known=known, budget=budget)).answer
            assert answer is not None
            return answer

        budget = replace(job.budget, effort=job.budget.effort * job.budget.tuned(RoutingTuning).scan_effort)
        return job.answered(choose_k.by_silhouette(job.method, job.model, job.budget, solve_at, job.known))

    return replace(step, run=run, words=f"the silhouette chooses among several k, and at each {step.words}")


# ---- Objectives that are a series of decision problems.


@_step("the least k is found by bisection, and each question goes to {decider}")
def find_least_k(job: Job) -> Job:
    model, budget, known = job.model, job.budget, job.known
    # Under a time limit, leave some of it for the clustering itself, or for a witness at any k.
    least = least_k(
        model, budget if known and not model.has_cost else leaving_time(budget), job.method.decide
    )
    if least.status == "unknown" and known is None and math.isfinite(budget.deadline):
        known = job.method.decide(model.hard(), budget)
        if known.status == "infeasible":
            return job.answered(known)
    if known and known.labels is not None and (least.labels is None or known.k < least.k):
        least = known if is_overruled(least, known.k) else replace(known, bound=least.bound)
    return job.answered(least)


@_step("the best {objective} is found by bisection on a bound, and each question goes to {decider}")
def tighten_bound(job: Job) -> Job:
    return job.answered(optimise(job.stage, job.budget, job.method.decide))


@_step("the local search splits or merges connected clusters for as long as it can meet the rules")
def step_through_k(job: Job) -> Job:
    known = job.known.labels if job.known else None
    answer = best_count(job.model, leaving_time(job.budget), known)
    return tighten_bound.run(job) if answer is None else job.answered(answer)


@_step(
    f"{tighten_bound.words}; one cluster has no gap to widen, so it is the answer only where nothing else is"
)
def tighten_bound_from_two(job: Job) -> Job:
    several = optimise(job.stage.plus(CountRule(2, job.model.n)), job.budget, job.method.decide)
    return tighten_bound.run(job) if several.status == "infeasible" else job.answered(several)
