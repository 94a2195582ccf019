"""The class of programs as users write them, against the published table."""

import itertools

import numpy as np
import pytest
from oracle import random_case

import knowclust as kc
from knowclust.backends import poly
from knowclust.compiler.complexity import Family
from knowclust.support.budget import Budget

ROWS = np.arange(24)
DATA = {
    "x": ROWS % 6,
    "y": ROWS // 6,
    "w": 1 + ROWS % 5,
    "g": ROWS // 3,
    "next": (ROWS + 1) % 24,
    "far": (ROWS + 5) % 24,
}
K5 = "; ".join(f"CL({a}, {b})" for a, b in itertools.combinations(range(5), 2))

TABLE = [
    (3, "", "P", Family.NO_RULES),
    (3, "ML(0, 1); Separation(0.5); Diameter(100); soft: MaxSize(3)", "P", Family.MUST_LINKS),
    (2, f"{K5}; Diameter(3)", "P", Family.TWO_CLUSTERS),
    (None, f"{K5}; Diameter(3); ML(7, 8); Capacity(w, 9)", "P", Family.FINEST),
    (5, K5, "P", Family.LOW_DEGREE),
    (3, "for p in x > 0 { CL(0, p) }", "P", Family.INDUCTIVE),
    (4, K5, "NP-complete", Family.COLOURING),
    (3, "Diameter(2)", "NP-complete", Family.COLOURING),
    (3, "Neighbour(1); Separation(0.5)", "P", Family.NEIGHBOUR),
    (3, "each cluster: max(x + w) - min(x) <= 6", "P", Family.ONE_WINDOW),
    (3, "adjacent nearest(2); Connected()", "P", Family.CONNECTED),
    (3, "adjacent nearest(2); Connected(); MinSize(2)", "NP-complete", Family.CONNECTED_PARTS),
    (3, "adjacent nearest(2); cut <= 9; MinSize(2)", "NP-complete", Family.BISECTION),
    (3, "Neighbour(1); ML(0, 23)", "NP-complete", Family.LINKED_NEIGHBOUR),
    (3, "Neighbour(1); CL(0, 23)", "NP-complete", Family.COLOURING),
    (3, "(ML(0, 1) and ML(2, 3)) or ML(0, 2)", "P", Family.ML_DNF),
    (2, "ML(0, 1) or ML(2, 3); ML(4, 5) or ML(1, 2)", "NP-complete", Family.ML_CNF),
    (None, "ML(0, 1) or ML(2, 3); ML(4, 5) or ML(1, 2)", "P", Family.ONE_CLUSTER),
    (3, "(CL(0, 1) and CL(2, 3)) or CL(0, 2)", "NP-complete", Family.CL_DNF),
    (2, "(CL(0, 1) and CL(2, 3)) or CL(0, 2)", "P", Family.TWO_DNF),
    (2, "CL(0, 1) or CL(2, 3); CL(4, 5) or CL(1, 2)", "NP-complete", Family.CL_CNF),
    (2, "CL(0, 1) or ML(0, 3); ML(0, 5) or CL(0, 2)", "P", Family.TWO_SAT),
    (3, "WithOneOf(0, 1, 2); WithOneOf(3, 4, 5)", "P", Family.ML_CHOICE),
    (3, "for p in rows { WithOneOf(p, p.next, p.far) }", "NP-complete", Family.CYCLE_PACKING),
    (3, "WithOneOf(0, 1, 2); WithOneOf(0, 4, 5)", "NP-complete", Family.ML_CNF),
    (3, "for p in rows { ApartFromOneOf(p, p.next, p.far) }", "P", Family.CL_CHOICE),
    (2, "for p in rows { ApartFromOneOf(p, p.next, p.far) }", "P", Family.CL_CHOICE_TWO),
    (3, "WithOneOf(0, 1, 2); ApartFromOneOf(3, 4, 5)", "NP-complete", Family.FORMULAS),
    (3, "FeaturesApart(x < 2, x > 3); ML(0, 1)", "P", Family.SIDES),
    (4, "ApartBy(g); NotMoreThanCTogether(2, y = 0); Size(2, 9)", "P", Family.NESTED_COUNTS),
    (
        3,
        "NotMoreThanCTogether(2, y = 0); NotMoreThanCTogether(2, x = 0)",
        "NP-complete",
        Family.OVERLAPPING_COUNTS,
    ),
    (3, "Balanced()", "P", Family.NESTED_COUNTS),
    ("3..6", "Balanced()", "P", Family.NESTED_COUNTS),
    (3, "Sizes(10, 10, 4)", "P", Family.NUMBERED_SIZES),
    (3, "Balanced(); ML(0, 1)", "NP-complete", Family.BIN_PACKING),
    (2, "Balanced(); ML(0, 1); CL(1, 2)", "P", Family.TWO_SIZES),
    (3, "Span(x, 1); ML(0, 6)", "P", Family.ONE_AXIS),
    (3, "Span(x, 1); Size(2, 9)", "P", Family.ONE_AXIS_SIZES),
    (3, "Span(x, 1); Span(y, 1)", "NP-complete", Family.COLOURING),
    (3, "Pin(0, 1); Pin(2, 5, 6)", "P", Family.LOW_DEGREE),
    (2, "Capacity(w, 40)", "NP-complete", Family.SUMS),
    (3, "Share(x < 3, 0.4, 0.6)", "unclassified", Family.OTHER),
]


def compiled(k, rules):
    return kc.compile(f"features x, y\n{f'clusters {k}' if k else ''}\n{rules}", data=DATA)


@pytest.mark.parametrize(("k", "rules", "name", "family"), TABLE)
def test_the_table(k, rules, name, family):
    complexity = compiled(k, rules).complexity
    assert (complexity, complexity.family) == (name, family)
    assert bool(complexity.hard_statements) == (name != "P") and "{" not in complexity.reason


def test_what_makes_it_hard_and_what_would_make_it_easy():
    complexity = compiled(3, "ML(7, 8)\nApart(0, 1, 2, 3, 4)\nsoft: CL(9, 10)").complexity
    assert [statement.line for statement in complexity.hard_statements] == [4]
    assert complexity.easy_k == 5


def test_programs_of_any_rules_agree_with_enumeration():
    decided = 0
    for seed in range(400):
        case = random_case(seed, n=4 + seed % 2, rules=1 + seed % 3)
        problem = kc.compile(case.source, data=case.data)
        answer = poly.decide(problem.program.model, Budget())
        if answer is None:
            assert problem.complexity != "P" or problem.complexity.family == Family.CL_CHOICE_TWO, case.source
        else:
            decided += 1
            assert case.holds(answer.labels) if case.feasible else answer.status == "infeasible", case.source
    assert decided > 200
