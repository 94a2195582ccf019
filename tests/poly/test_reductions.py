"""The reductions behind the NP-complete classes: each program is feasible exactly when its source problem is."""

import itertools

import numpy as np
import pytest

import knowclust as kc

VARIABLES = 5
ASSIGNMENTS = np.array(list(itertools.product([False, True], repeat=VARIABLES)))


def not_all_equal(rng, rule):
    triples = np.array([rng.choice(VARIABLES, 3, replace=False) for _ in range(rng.integers(10, 40))])
    solvable = (ASSIGNMENTS[:, triples].sum(axis=2) % 3 != 0).all(axis=1).any()
    return "\n".join([f"points {VARIABLES}", *(rule.format(*triple) for triple in triples)]), None, solvable


def cannot_link_clauses(rng):
    return not_all_equal(rng, "CL({0}, {1}) or CL({1}, {2})")


def overlapping_counts(rng):
    return not_all_equal(rng, "NotMoreThanCTogether(2, {0}, {1}, {2})")


def partition(rng):
    weights = 2 * rng.integers(1, 6, VARIABLES)
    half = weights.sum() // 2
    return f"Capacity(w, {half})", {"w": weights}, (ASSIGNMENTS @ weights == half).any()


def monotone_clauses(rng):
    """Clauses whose two variables are both wanted true, or both false. Rows T and F come after the variables."""
    clauses = [(rng.choice(VARIABLES, 2, replace=False), i % 2 == 0) for i in range(14)]
    met = [(ASSIGNMENTS[:, pair] == wanted).any(axis=1) for pair, wanted in clauses]
    return [(VARIABLES + (not wanted), pair) for pair, wanted in clauses], np.all(met, axis=0).any()


def choices_of(clauses):
    return [*clauses, *((variable, (VARIABLES, VARIABLES + 1)) for variable in range(VARIABLES))]


def must_link_clauses(rng):
    clauses, solvable = monotone_clauses(rng)
    lines = [f"ML({owner}, {a}) or ML({owner}, {b})" for owner, (a, b) in choices_of(clauses)]
    return "\n".join([f"points {VARIABLES + 2}", *lines]), None, solvable


def neighbour(choices, lines):
    """Each choice is a new row next to its members. All rows are equally far apart, but for neighbours."""
    named = VARIABLES + 2
    edges = [(row, named + row) for row in range(named)]  # A twin, so that these need no other neighbour.
    edges += [(2 * named + i, member) for i, (_, members) in enumerate(choices) for member in members]
    ends = np.zeros((2 * named + len(choices), len(edges)))
    ends[np.array(edges).T, np.arange(len(edges))] = 1
    points = np.c_[ends, np.diag(np.sqrt(len(edges) - ends.sum(axis=1)))]
    return "\n".join([f"Neighbour({np.sqrt(2 * len(edges) - 1)})", *lines]), points


def neighbour_with_must_links(rng):
    clauses, solvable = monotone_clauses(rng)
    choices, named = choices_of(clauses), VARIABLES + 2
    lines = [f"ML({owner}, {2 * named + i})" for i, (owner, _) in enumerate(choices)]
    return *neighbour(choices, lines + [f"ML({row}, {named + row})" for row in range(named)]), solvable


def neighbour_with_cannot_links(rng):
    clauses, solvable = monotone_clauses(rng)
    other, first = {VARIABLES: VARIABLES + 1, VARIABLES + 1: VARIABLES}, 2 * (VARIABLES + 2)
    lines = [f"CL({other[owner]}, {first + i})" for i, (owner, _) in enumerate(clauses)]
    return *neighbour(clauses, [*lines, f"CL({VARIABLES}, {VARIABLES + 1})"]), solvable


@pytest.mark.parametrize(
    "reduction",
    [
        cannot_link_clauses,
        overlapping_counts,
        partition,
        must_link_clauses,
        neighbour_with_must_links,
        neighbour_with_cannot_links,
    ],
)
def test_two_clusters_can_state_a_hard_problem(reduction):
    rng, verdicts = np.random.default_rng(0), set()
    for _ in range(20):
        source, data, solvable = reduction(rng)
        problem = kc.compile(f"clusters 2\n{source}", data=data)
        assert problem.complexity == "NP-complete"
        assert problem.check().status == ("feasible" if solvable else "infeasible")
        verdicts.add(solvable)
    assert len(verdicts) == 2
