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
from knowclust.backends.routing import choose_k
from knowclust.backends.routing.choose_k import least_k
from knowclust.backends.routing.method import Method
from knowclust.backends.routing.tuning import RoutingTuning, leaving_time
from knowclust.compiler.model.model import CountRule, Model
from knowclust.support.budget import Budget


@dataclass(frozen=True, eq=False)
class Job:
    """What a step is given, and hands on."""

    method: Method
    model: Model  # It holds each objective that is done with at its value, and lists only the others.
    budget: Budget
    known: Answer | None = None  # A clustering that meets the hard rules, to fall back on.
    answer: Answer | None = None  # The best so far. One with no clustering ends the plan.

    def answered(self, answer: Answer) -> "Job":
        return replace(self, answer=answer)


@dataclass(frozen=True)
class Step:
    run: Callable[[Job], Job]
    words: str  # With places for the method's {name} and {at_one_k}, the {objective} and the {decider}.
    minimises: bool = False  # Whether it calls the method's `solve`, and not just `decide`.


def _step(words: str, minimises: bool = False) -> Callable[[Callable[[Job], Job]], Step]:
    return partial(Step, words=words, minimises=minimises)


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
    if not job.method.has_own_objective and (labels := loosest(job.model)) is not None:
        return job.answered(
            Answer("optimal", "exact" if job.method.name == "auto" else job.method.name, labels)
        )
    return job.answered(choose_k.by_soft_cost(job.method, job.model, job.budget, job.known))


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
    """The status and the bound go on speaking of the first objective."""
    first = job.answer
    assert first is not None
    answer = job.method.solve(job.model, job.budget, first.labels, None)
    if answer.labels is None:
        return job if job.method.is_complete else job.answered(answer)
    return job.answered(replace(answer, status=first.status, bound=first.bound))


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


@_step("k is held there")
def hold_k(job: Job) -> Job:
    assert job.answer is not None
    return replace(job, model=job.model.at(job.answer.k).optimising(*job.model.objectives[1:]))


@_step("the best {objective} is found by bisection on a bound, and each question goes to {decider}")
def tighten_bound(job: Job) -> Job:
    return job.answered(optimise(job.model, job.budget, job.method.decide))


@_step(
    f"{tighten_bound.words}; one cluster has no gap to widen, so it is the answer only where nothing else is"
)
def tighten_bound_from_two(job: Job) -> Job:
    several = optimise(job.model.plus(CountRule(2, job.model.n)), job.budget, job.method.decide)
    return tighten_bound.run(job) if several.status == "infeasible" else job.answered(several)
