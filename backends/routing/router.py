"""Runs a plan, and holds its answer against any clustering that was found on the way."""

from dataclasses import replace

from knowclust.backends.answer import Answer, as_last_resort, is_overruled, noting_unconfirmed
from knowclust.backends.routing.description import decider
from knowclust.backends.routing.methods import METHODS, method_named
from knowclust.backends.routing.plan import Plan, plan_to_check, plan_to_solve
from knowclust.backends.routing.sites import placing_weightless_rows
from knowclust.backends.routing.steps import Job
from knowclust.compiler.complexity import classify
from knowclust.compiler.program import Program
from knowclust.compiler.verify import verify
from knowclust.support.budget import Budget

# The backend under which `auto` reports an exact method that has no name of its own for `--backend`.
_REPORTED_AS = {"dynamic-programme": "poly", "branch-and-bound": "cpsat", "minimum-cost flow": "poly"}


def solve(program: Program, backend: str, budget: Budget) -> Answer:
    plan = plan_to_solve(method_named(backend, program), program.model)
    answer = placing_weightless_rows(run(plan, budget), program.model, program.objective.weights, budget)
    return noting_unconfirmed(answer, budget)


def check(program: Program, backend: str, budget: Budget) -> Answer:
    answer = run(plan_to_check(method_named(backend, program), program.model), budget)
    return noting_unconfirmed(answer, budget) if answer.labels is None else answer


def run(plan: Plan, budget: Budget) -> Answer:
    if plan.refusal is not None:
        raise plan.refusal
    job = Job(plan.method, plan.model, budget)
    for step in plan.steps:
        job = step.run(job)
        if job.answer is not None and job.answer.labels is None:
            break
    assert job.answer is not None
    return _under_a_backend_name(_reconciled(plan.method.program, job.answer, job.known), plan)


def _reconciled(program: Program, answer: Answer, witness: Answer | None) -> Answer:
    """The answer to a minimisation, unless it has no clustering or the verified witness disproves its claim."""
    claims_nothing = answer.status == "feasible" and answer.bound is None
    if claims_nothing or witness is None or witness.labels is None:
        return answer
    if (verdict := verify(program, witness.labels)).violations:
        return answer
    if answer.labels is None:
        return as_last_resort(witness)
    bound = verify(program, answer.labels).objective if answer.bound is None else answer.bound
    sign = -1 if program.objective.goals[0].is_maximised else 1
    return witness if is_overruled(replace(answer, bound=sign * bound), sign * verdict.objective) else answer


def _under_a_backend_name(answer: Answer, plan: Plan) -> Answer:
    """Users see a name that `--backend` takes, and the method inside it as a detail."""
    if answer.backend in (*METHODS, "repair"):
        return answer
    asked = plan.method.name
    if asked == "auto" and answer.backend == "exact":
        return replace(answer, backend=decider(classify(plan.model)))
    backend = _REPORTED_AS.get(answer.backend, "sat") if asked == "auto" else asked
    return replace(answer, backend=backend, details={**answer.details, "method": answer.backend})
