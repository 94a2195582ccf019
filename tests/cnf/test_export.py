import itertools
import json

import numpy as np
import pytest
from oracle import random_case
from pysat.examples.rc2 import RC2Stratified
from pysat.formula import CNF, WCNF
from pysat.solvers import Solver

import knowclust as kc
from knowclust.compiler.encoding.dimacs import encode


def labels_by_hand(mapping, model):
    """What a user does with nothing but the map."""
    true = set(model)
    clusters = range(mapping["clusters"])
    return [next(c for c in clusters if row["first_variable"] + c in true) for row in mapping["rows"]]


def exported(problem, soft=False):
    cnf, program = encode(problem.program.model, soft), problem.program
    names = [program.row_name(i) for i in range(program.n)]
    return cnf, json.loads(json.dumps(cnf.map(names, program.statements)))


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_models_are_exactly_the_valid_partitions(first):
    for seed in range(first, first + 50):
        case = random_case(seed)
        cnf, mapping = exported(kc.compile(case.source, data=case.data))
        text = CNF(from_string=cnf.dimacs())
        assert text.clauses == cnf.clauses
        assert cnf.dimacs().startswith(f"p cnf {cnf.variables} {len(cnf.clauses)}\n")
        found = set()
        with Solver(name="glucose4", bootstrap_with=text.clauses) as solver:
            while solver.solve():
                labels = labels_by_hand(mapping, solver.get_model())
                assert case.holds(labels), case.source
                assert labels == cnf.decode(solver.get_model()).tolist()
                found.add(partition(labels))
                solver.add_clause(
                    [-(r["first_variable"] + c) for r, c in zip(mapping["rows"], labels, strict=True)]
                )
        assert found == set(map(partition, case.feasible)), case.source


def partition(labels):
    order = list(dict.fromkeys(labels))
    return tuple(map(order.index, labels))


@pytest.mark.parametrize("first", range(1000, 1200, 50))
def test_weights_are_the_least_miss(first):
    for seed in range(first, first + 50):
        case = random_case(seed, n=4 + seed % 2)
        for rule in case.rules[1:]:
            rule.weight = rule.weight or 1 + seed % 3
        cnf, mapping = exported(kc.compile(case.source, data=case.data), soft=True)
        with RC2Stratified(WCNF(from_string=cnf.dimacs())) as solver:
            model = solver.compute() if len(cnf.soft) else solver.oracle.solve() and solver.oracle.get_model()
            assert bool(model) == bool(case.feasible), case.source
            if model:
                least = min(map(case.soft_miss, case.feasible))
                assert solver.cost / mapping["weight_scale"] == pytest.approx(least, abs=1e-6), case.source
                assert case.soft_miss(labels_by_hand(mapping, model)) == pytest.approx(least, abs=1e-6)


def test_map_gives_each_statement_its_clauses():
    cnf, mapping = exported(kc.compile("points a, b, c\nclusters 2\nCL(a, b)\nCL(b, c)\nCL(a, c)\n"))
    assert [row["name"] for row in mapping["rows"]] == ["a", "b", "c"]
    links = [statement for statement in mapping["statements"] if statement["text"].startswith("CL")]
    assert [statement["line"] for statement in links] == [3, 4, 5]
    for left_out in [None, *links]:
        gone = set(itertools.chain(*(range(a, b + 1) for a, b in left_out["clauses"]))) if left_out else set()
        kept = [clause for number, clause in enumerate(cnf.clauses, 1) if number not in gone]
        with Solver(name="minisat22", bootstrap_with=kept) as solver:
            assert solver.solve() == (left_out is not None)


def test_decode_refuses_what_is_no_model():
    with pytest.raises(kc.Error, match="not a model"):
        encode(kc.compile("points 3\nclusters 2").program.model).decode([1])


@pytest.mark.parametrize(
    "rules", ["", "clusters 3\nDiameter(0.5)", "clusters 3\nNeighbour(0.5)", "clusters 400"]
)
def test_large_formulas_are_refused(rules):
    points = np.random.default_rng(0).random((50_000, 2))
    with pytest.raises(kc.Error, match="the limit is 20,000,000"):
        encode(kc.compile(rules, data=points).program.model)
