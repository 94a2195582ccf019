"""The verifier and the model each mean what the language says."""

import random
import statistics

import numpy as np
import pytest
from nested import nested_program
from oracle import KINDS, PENALTY, clusters_of, random_case
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from knowclust.compiler.model.formulas import ALL
from knowclust.compiler.program import Inputs, build
from knowclust.compiler.settings.outline import with_imports
from knowclust.compiler.terms import (
    clauses,
    deviation,
    diameter,
    disjunctions,
    distinct,
    linear,
    links,
    neighbourhoods,
    objective_bounds,
    pieces,
    spread,
    window,
)
from knowclust.compiler.verify import judge, verify
from knowclust.compiler.verify.measurements import Measurements
from knowclust.compiler.verify.tuning import VerifierTuning
from knowclust.grammar.source import Source


def program_of(case):
    return build(Inputs(with_imports(Source("case", case.source)), case.data))


def tree_misses(formulas, leaf_miss):
    def miss(at):
        if formulas.node[at] >= 0:
            return leaf_miss(formulas.node[at])
        parts = [miss(child) for child in np.flatnonzero(formulas.parent == at)]
        assert len(parts) >= 2
        assert formulas.node[at] != (ALL if formulas.parent[at] < 0 else formulas.node[formulas.parent[at]])
        return sum(parts) if formulas.node[at] == ALL else min(parts)

    return [miss(root) for root in formulas.starts[:-1]]


def apart(metric):
    return np.linalg.norm(metric.coordinates[:, None] - metric.coordinates, axis=2)


def violations_in_cluster(term, inside):
    match term:
        case linear.Linear(bounds=bounds, coefficients=coefficients):
            sums = coefficients.totals(coefficients.values * inside[coefficients.members])
            value = np.array([term.factors.values_of(i) @ sums[term.factors[i]] for i in range(len(term))])
            holds = (bounds.low <= value) & (value <= bounds.high)
            return np.where(holds, 0, abs(value - bounds.target) * bounds.unit + bounds.step)
        case distinct.Distinct(bounds=bounds):
            held = np.array([len(set(each.rows.owners[inside[each.rows.members]])) for each in term.values])
            holds = (bounds.low <= held) & (held <= bounds.high)
            return np.where(holds, 0, abs(held - bounds.target) + bounds.step)
        case pieces.Pieces(bounds=bounds):
            graphs = [
                np.eye(g.n) + coo_array((np.ones(len(g.a)), (g.a, g.b)), (g.n, g.n)) for g in term.graph
            ]
            held = np.array([connected_components(g[inside][:, inside], directed=False)[0] for g in graphs])
            return np.where(held <= bounds.high, 0, held - bounds.target + bounds.step)
        case deviation.Deviation(bounds=bounds):
            value = np.array([statistics.pstdev(each.mean[inside]) for each in term.moments])
            holds = (bounds.low <= value) & (value <= bounds.high)
            return np.where(holds, 0, abs(value - bounds.target) * inside.sum() * bounds.unit + bounds.step)
        case window.Window():
            return (
                np.array([each.end[inside].max() - each.start[inside].min() for each in term.intervals])
                > term.limit
            )
        case diameter.Diameter():
            return np.array([apart(metric)[inside][:, inside].max() for metric in term.metric]) > term.limit
        case disjunctions.Disjunctions():
            leaves = np.concatenate([violations_in_cluster(leaf, inside) * 1.0 for leaf in term.conditions])
            return np.array(tree_misses(term.formulas, leaves.__getitem__))
    raise AssertionError(f"no reading of {term.name}")


def sum_of_largest(goal, y):
    def value(part):
        if part.name == "cut":
            return part.amounts @ (y[part.a] != y[part.b])
        return max((np.mean if part.is_mean else np.sum)(part.values[y == c]) for c in set(y))

    return goal.constant + sum(factor * value(part) for factor, part in goal.parts)


def term_violations(term, y):
    same, others = y[:, None] == y, (y[:, None] == y) & ~np.eye(len(y), dtype=bool)
    match term:
        case links.Links():
            return same[term.a, term.b] != term.same
        case clauses.Clauses(pairs=pairs):
            return tree_misses(term.formulas, lambda i: int(same[pairs.a[i], pairs.b[i]] != pairs.same[i]))
        case objective_bounds.ObjectiveBounds(bounds=bounds):
            value = np.array([sum_of_largest(goal, y) for goal in term.objective])
            return (value > bounds.high) * (abs(value - bounds.target) * bounds.unit + bounds.step)
        case spread.Spread():
            held = np.array([len(set(y[term.rows[i]])) for i in range(len(term))])
            return (held - term.target) * (held > term.most)
        case neighbourhoods.Neighbourhoods():
            near = np.array([apart(metric) for metric in term.metric]) <= term.radius[:, None, None]
            if isinstance(term, neighbourhoods.SoftSeparation):
                return (near & ~same).any(axis=2).sum(axis=1)
            return (others.any(axis=1) & ~(near & others).any(axis=2)).sum(axis=1)
    return sum(violations_in_cluster(term, y == c) * np.isin(term.cluster, (-1, c)) for c in set(y))


def model_violations(model, labels):
    """Every (weight, violation) of a model, read as its documentation says and with none of its own measures."""
    yield 1, model.fixed_violation
    for term in model.terms:
        yield from zip(term.weight, term_violations(term, np.array(labels)), strict=True)


def check_case(case, verify=verify):
    program, rng = program_of(case), random.Random(0)
    some = rng.sample(case.candidates, min(12, len(case.candidates))) + rng.sample(
        case.feasible, min(6, len(case.feasible))
    )
    for labels in some:
        holds, verdict = case.holds(labels), verify(program, np.array(labels))
        assert (not verdict.violations) == holds, (case.source, case.data, labels)
        model = program.model.at(len(clusters_of(labels)))
        found = list(model_violations(model, labels))
        assert (len(model.counts) == 1 and not any(m for w, m in found if np.isinf(w))) == holds, (
            case.source,
            case.data,
            labels,
        )
        if holds:
            expected = pytest.approx(case.soft_miss(labels), abs=1e-7)
            assert verdict.soft_cost / PENALTY == expected, (case.source, case.data, labels)
            assert sum(w * m for w, m in found if np.isfinite(w)) == expected, (
                case.source,
                case.data,
                labels,
            )
            assert verdict.objective == pytest.approx(case.cost(labels))


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_rule(kind):
    for seed in range(12):
        check_case(random_case(seed, kinds=[kind], rules=1 + seed % 2))


@pytest.mark.parametrize("batch", range(5))
def test_mixed_programs(batch):
    for seed in range(60 * batch, 60 * batch + 60):
        check_case(random_case(seed))


def test_many_sets_over_many_clusters_are_judged_without_a_full_grid():
    def sparsely(program, labels):
        return judge(
            program, Measurements(labels, tuning=VerifierTuning(dense_cells=1)), verify(program, labels).sse
        )

    for seed in range(60):
        check_case(random_case(seed, kinds=["together_by", "apart_by", "labels", "fair", "loop"]), sparsely)


@pytest.mark.parametrize("is_soft", [False, True])
def test_nested_loops_lets_and_lists(is_soft):
    for seed in [*range(150), 297, 1653, 1938, 2073, 5369]:
        source, data, miss = nested_program(seed, is_soft)
        program = build(Inputs(with_imports(Source("case", source)), data))
        labels = np.unique(np.random.default_rng(seed).integers(3, size=5), return_inverse=True)[1]
        verdict, model = verify(program, labels), program.model.at(int(labels.max()) + 1)
        found, expected = list(model_violations(model, labels)), miss(labels.tolist())
        if is_soft:
            assert verdict.soft_cost == pytest.approx(expected), source
            assert sum(w * m for w, m in found if np.isfinite(w)) == pytest.approx(expected), source
        else:
            assert bool(verdict.violations) == bool(expected), source
            assert (not len(model.counts) or any(m for w, m in found if np.isinf(w))) == bool(expected), (
                source
            )


def test_an_any_over_nothing_is_no_cheap_way_out():
    source = """penalty 1
    rule Crowd(S...) { each cluster: any(count(s) >= 5 for s in S) }
    soft: Crowd(0.friend, 1)"""
    program = build(Inputs(with_imports(Source("t", source)), {"friend": [None, "0"]}))
    assert verify(program, np.array([0, 0])).soft_cost == 4
    assert sum(w * m for w, m in model_violations(program.model.at(1), (0, 0)) if np.isfinite(w)) == 4
