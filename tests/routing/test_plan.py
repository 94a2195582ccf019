"""The plan that `explain` prints is the one that runs, and what no method takes is refused by name."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from oracle import random_case
from term_cases import KINDS, cases

import knowclust as kc
from knowclust.backends.routing import router
from knowclust.backends.routing.description import describe
from knowclust.backends.routing.methods import BACKENDS, method_named
from knowclust.backends.routing.plan import plan_to_solve
from knowclust.backends.routing.tuning import RoutingTuning
from knowclust.compiler.model.objectives import Objective
from knowclust.compiler.verify import verify
from knowclust.support.budget import Budget

DATA = {"x": [0.0, 1, 2, 10, 11, 20]}


def planned(source, backend="auto"):
    program = kc.compile(source, data=DATA).program
    return plan_to_solve(method_named(backend, program), program.model)


@pytest.mark.parametrize(
    ("source", "backend", "expected"),
    [
        ("features x; clusters 2", "auto", "decide_cheaply minimise"),
        ("features x; clusters 2", "sat", "minimise"),
        ("features x; clusters 2..4", "auto", "decide_cheaply choose_k_by_silhouette"),
        ("features x; clusters 2..4", "ward", "minimise"),
        ("features x; clusters 7", "kmeans", "refute_counts"),
        (
            "features x; minimize clusters; MaxSize(2)",
            "auto",
            "decide_cheaply find_least_k hold_k break_ties",
        ),
        ("features x; clusters 2; minimize diameter", "auto", "tighten_bound"),
        ("features x; maximize separation", "cpsat", "tighten_bound_from_two"),
        (
            "features x; minimize diameter then clusters",
            "auto",
            "tighten_bound hold find_least_k hold_k optimise_sum",
        ),
        ("features x; previous x; minimize moved", "auto", "decide_cheaply repair hold optimise_sum"),
        ("features x; minimize sse then range(size)", "sat", "optimise_sum choose_among_ties"),
    ],
)
def test_the_steps(source, backend, expected):
    assert [step.name for step in planned(source, backend).steps] == expected.split()


@pytest.mark.parametrize(
    ("source", "expected", "backend"),
    [
        ("clusters 2; CL(a, b); CL(b, c)", "draw_at_random", "poly"),
        ("minimize clusters; CL(a, b); CL(b, c)", "decide_cheaply find_least_k", "poly"),
        (
            "soft 1: CL(a, b); soft 1: ML(b, c)",
            "decide_cheaply choose_k_by_soft_cost split_at_no_cost",
            "kmeans",
        ),
    ],
)
def test_the_steps_without_features(source, expected, backend):
    problem = kc.compile(source)
    plan = plan_to_solve(method_named("auto", problem.program), problem.model)
    assert [step.name for step in plan.steps] == expected.split()
    assert problem.explain().backend == backend


def test_a_change_to_the_plan_changes_both_the_words_and_the_run():
    whole = planned("features x; minimize clusters; MaxSize(3)")
    short = replace(whole, steps=whole.steps[:2])
    assert describe(whole).reason.startswith(describe(short).reason + "; then k is held there")
    seen = []
    watched = [replace(s, run=lambda job, s=s: seen.append(s) or s.run(job)) for s in whole.steps]
    answer = router.run(replace(whole, steps=tuple(watched)), Budget())
    assert tuple(seen) == whole.steps and answer.status == "optimal"
    assert len(set(answer.labels[:3])) == len(set(answer.labels[3:])) == 1


class Unheard(Objective):
    name = "novelty"

    def value(self, clustering):
        return 0.0


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_unknown_objective_is_refused_by_name(backend):
    plan = planned("features x; clusters 2", backend)
    with pytest.raises(kc.Error, match=f"`{backend}` cannot optimise the novelty"):
        router.run(plan_to_solve(plan.method, plan.model.optimising(Unheard())), Budget())


@pytest.mark.parametrize(
    ("source", "backend", "words"),
    [
        ("features x; clusters 2; minimize diameter", "kmeans", "cannot optimise the diameter"),
        ("features x; clusters 3; Capacity(x, 21); CL(0, 1)", "poly", "has no polynomial algorithm for `"),
        ("features x; clusters 2; MinSize(2)", "ward", r"cannot honour `MinSize\(2\)`"),
    ],
)
def test_explain_gives_the_refusal_that_solve_raises(source, backend, words):
    problem = kc.compile(source, data=DATA)
    with pytest.raises(kc.Error, match=words) as raised:
        problem.solve(backend)
    assert problem.explain(backend).reason.endswith(raised.value.diagnostics[0].message)


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
def test_explain_lists_every_kind_of_term(kind):
    case = cases(kind)[0]
    told = describe(plan_to_solve(method_named("auto", case.program), case.model))
    assert any(line.startswith(case.term.describe()) for line in told.reduces_to)
    assert pickle.loads(pickle.dumps(told)).reason == told.reason and "{" not in told.reason


def test_the_routes_of_large_programs_agree_with_enumeration():
    tuning = RoutingTuning(exact_first_components=0, eager_witness_rows=0, counts_at_once=4)
    for seed in range(40):
        case = random_case(seed, soft=False, k=["range", "open"][seed % 2])
        program = kc.compile(case.source, data=case.data).program
        answer = router.solve(program, "auto", Budget(effort=0.1, threads=1, tunings=(tuning,)))
        assert (answer.status != "infeasible") == bool(case.feasible), case.source
        assert not case.feasible or not verify(program, np.asarray(answer.labels)).violations, case.source
