"""CP-SAT's verdicts, optima and exported models, against enumeration."""

import json
import math
import threading

import numpy as np
import pytest
from oracle import KINDS, PENALTY, partitions, random_case
from ortools.sat.python import cp_model

import knowclust as kc
from knowclust.backends import cpsat
from knowclust.compiler.encoding import EncodingTuning
from knowclust.compiler.model.clustering import Clustering
from knowclust.support.budget import Budget


def model_of(case):
    return kc.compile(case.source, data=case.data).program.model


def fixed_models(seeds, **options):
    for seed in seeds:
        case = random_case(seed, k="fixed", **options)
        model = model_of(case)
        if len(model.counts) and len(model.at(model.k).counts):
            yield case, model.at(model.k)


def assert_least(case, model, answer):
    least = case.least_cost(model.k)
    assert answer.status == ("optimal" if least < math.inf else "infeasible"), case.source
    if least < math.inf:
        assert case.holds(answer.labels), case.source
        assert case.cost(answer.labels) == pytest.approx(least), case.source
        assert answer.bound == pytest.approx(least), case.source


def test_verdicts_match_enumeration():
    for seed in range(160):
        case = random_case(seed)
        answer = cpsat.decide(model_of(case), Budget(), hint=np.arange(case.n) % 3 if seed % 2 else None)
        assert answer.status == ("feasible" if case.feasible else "infeasible"), case.source
        assert answer.labels is None or case.holds(answer.labels), case.source


def test_violations_match_the_meanings():
    for case, model in fixed_models(range(1000, 1100), n=5):
        for labels in [y for y in case.candidates if max(y) + 1 == model.k][::5][:6]:
            clustering = Clustering.of(np.array(labels))
            assert model.is_met_by(clustering) == case.holds(labels), case.source
            if case.holds(labels):
                assert model.soft_cost(clustering) == pytest.approx(PENALTY * case.soft_miss(labels)), (
                    case.source
                )


def test_solve_proves_the_least_cost():
    for case, model in fixed_models(range(300, 400)):
        assert_least(case, model, cpsat.solve(model, Budget()))


@pytest.mark.parametrize("kind", KINDS)
def test_the_model_alone_prices_each_soft_rule_exactly(kind):
    for seed in range(4):
        case = random_case(seed, kinds=[kind], k=2 + seed % 2, n=5, rules=2)
        case.rules[1].weight = 2
        model = model_of(case)
        if len(model.counts) and len((model := model.at(model.k)).counts):
            assert_least(case, model, cpsat.minimise(model, Budget(), None, math.inf))


def test_distances_added_lazily_give_the_same_optima():
    lazy = Budget(tunings=(EncodingTuning(eager_cells=0),))
    kinds = ["diameter", "separation", "neighbour", "width_formula", "numbered", "ml"]
    for case, model in fixed_models(range(80), kinds=kinds):
        assert_least(case, model, cpsat.minimise(model, lazy, None, math.inf))


@pytest.mark.parametrize("spread", [1e-7, 1.0, 1e9])
def test_optimal_survives_scaling(spread):
    rng = np.random.default_rng(1)
    for _ in range(4):
        x, w, v = rng.random(6) * spread, 10 ** rng.uniform(-3, 3, 6), rng.random(6)
        x[0] *= 1e6
        source = f"features x\nweight w\nclusters 3\npenalty {spread**2 / 7}\nsoft: Capacity(v, 0.9)"
        problem = kc.compile(source, data={"x": x, "w": w, "v": v})
        least = min(problem.verify(y).objective for y in partitions(6) if max(y) == 2)
        answer = cpsat.minimise(problem.program.model, Budget(), None, math.inf)
        assert answer.status == "optimal"
        assert problem.verify(answer.labels).objective == pytest.approx(least, rel=2e-9, abs=0)


def test_tiny_prices_are_not_lost_beside_large_ones():
    source = "points 3\nclusters 2\nsoft 3e-7: CL(0, 1)\nsoft 1e-7: CL(1, 2)\nsoft 2e-7: CL(0, 2)\nsoft 1e12: CL(0, 1)"
    answer = cpsat.minimise(kc.compile(source).program.model, Budget(), None, math.inf)
    assert answer.status == "optimal" and answer.labels[1] == answer.labels[2]


def test_soft_rules_alone_get_the_least_cost():
    kinds = ["ml", "cl", "clause", "cluster_formula", "load", "fair", "spread", "together", "pin"]
    for seed in range(60):
        case = random_case(seed, kinds, k=2 + seed % 2, n=5)
        for rule in case.rules[1:]:
            rule.weight = rule.weight or 1 + seed % 3
        model = kc.compile(case.source.removeprefix("features x, y\n"), data=case.data).program.model
        if case.feasible:
            answer = cpsat.minimise(model.at(model.k), Budget(), np.array(case.feasible[0]), math.inf)
            least = PENALTY * min(map(case.soft_miss, case.feasible))
            assert answer.status == "optimal" and answer.bound == pytest.approx(least), case.source
            assert PENALTY * case.soft_miss(answer.labels) == pytest.approx(least), case.source


def test_a_few_dozen_rows_are_proved_and_more_get_a_bound():
    rng = np.random.default_rng(0)
    assert (
        kc.compile("clusters 3\nBalanced()\nCL(0, 1)", data=rng.random((30, 2))).solve("cpsat").status
        == "optimal"
    )
    points = rng.normal(size=(200, 4)) + 4 * np.eye(4)[np.arange(200) % 3]
    result = kc.compile("clusters 3\nCL(0, 3)", data=points).solve("cpsat")
    assert result.status == "feasible" and 0.5 * result.sse < result.bound <= result.sse


def test_exported_models_give_the_least_cost():
    for case, model in fixed_models(range(500, 540)):
        text, names = cpsat.export(model)
        names, exported, solver = json.loads(json.dumps(names)), cp_model.CpModel(), cp_model.CpSolver()
        assert exported.proto.parse_text_format(text)
        solver.parameters.num_workers = 1
        status = solver.solve(exported)
        assert status == (cp_model.OPTIMAL if case.feasible else cp_model.INFEASIBLE), case.source
        if case.feasible:
            values = np.array(solver.response_proto.solution)
            labels = values[names["variables"]].argmax(axis=1)[names["block_of_row"]]
            assert case.holds(labels) and case.cost(labels) == pytest.approx(case.least_cost(model.k))
            cost = names["objective"]["offset"] + solver.objective_value / names["objective"]["scale"]
            assert cost == pytest.approx(case.cost(labels), abs=1e-4)


def test_a_pigeonhole_is_refuted_by_the_linear_relaxation():
    model = kc.compile(
        "clusters 20\nNotMoreThanCTogether(2, x < 41)", data={"x": np.arange(60)}
    ).program.model
    assert cpsat.decide(model, Budget()).status == "infeasible"


def test_one_seed_gives_one_answer():
    problem = kc.compile("clusters 2\nSize(2, 2)", data=np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]]))
    assert len({tuple(problem.solve("cpsat").labels) for _ in range(5)}) == 1


def test_a_stopped_search_is_unknown_and_leaves_no_thread():
    pairs = np.argwhere(np.triu(np.random.default_rng(0).random((150, 150)) < 0.5, 1))
    model, budget = kc.compile("points 150\nclusters 17", cannot_link=pairs).program.model, Budget()
    before = threading.active_count()
    timer = threading.Timer(0.7, budget.stop.set)
    timer.start()
    assert cpsat.decide(model, budget).status == "unknown"
    timer.join()
    assert threading.active_count() == before
    assert cpsat.decide(model, Budget().within(0)).status == "unknown"


def test_a_model_past_the_limit_is_refused():
    with pytest.raises(kc.Error, match="limit is 3,000,000"):
        cpsat.decide(kc.compile("points 200000\nclusters 50\nCL(0, 1)").program.model, Budget())


def test_a_model_that_outgrows_its_limit_ends_undecided():
    problem = kc.compile("clusters 3\nDiameter(0.9)", data=np.random.default_rng(0).random((400, 2)))
    search = cpsat.build(problem.program.model, Budget())
    search.formula.limit = search.formula.literals
    assert search.satisfy().status == "unknown"
