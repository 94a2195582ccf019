"""The verifier and the normal form each mean what the language says."""

import random

import numpy as np
import pytest
from nested import nested_program
from oracle import KINDS, PENALTY, clusters_of, random_case

from knowclust.compiler.formulas import ALL
from knowclust.compiler.program import Inputs, build
from knowclust.compiler.settings.outline import with_imports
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


def form_misses(form, y):
    """Every (weight, miss) of a normal form, read as its documentation says."""
    y, rules, pairs = np.array(y), form.cluster_rules, form.clauses.pairs
    yield np.inf, (y[form.must.a] != y[form.must.b]).sum() + (y[form.cannot.a] == y[form.cannot.b]).sum()
    soft = form.soft_links
    yield 1, form.fixed_miss + soft.weight[(y[soft.a] == y[soft.b]) != soft.same].sum()
    link_misses = (y[pairs.a] == y[pairs.b]) != pairs.same
    yield from zip(
        form.clauses.formulas.weight,
        tree_misses(form.clauses.formulas, lambda i: int(link_misses[i])),
        strict=True,
    )

    def apart(space):
        return np.linalg.norm(space.dense[:, None] - space.dense, axis=2)

    for c in range(y.max() + 1):
        atoms, inside = rules.atoms, y == c
        tallies = rules.tallies.totals(rules.tallies.values * inside[rules.tallies.members])

        def atom_miss(i, atoms=atoms, inside=inside, tallies=tallies):
            if atoms.width[i] >= 0:
                width = rules.widths[atoms.width[i]]
                return int(apart(width.space)[inside][:, inside].max() > width.limit)
            value = atoms.terms.values_of(i) @ tallies[atoms.terms[i]]
            return (
                0
                if atoms.low[i] <= value <= atoms.high[i]
                else abs(value - atoms.target[i]) * atoms.unit[i] + atoms.step[i]
            )

        for f, miss in enumerate(tree_misses(rules.formulas, atom_miss)):
            yield rules.formulas.weight[f], miss * (rules.cluster[f] in (-1, c))
    for i in range(len(form.spreads)):
        held = len(set(y[form.spreads.rows[i]]))
        yield form.spreads.weight[i], (held - form.spreads.target[i]) * (held > form.spreads.most[i])
    same = y[:, None] == y
    for rule in form.separations:
        yield rule.weight, ((apart(rule.space) <= rule.reach) & ~same).any(axis=1).sum()
    for rule in form.neighbours:
        others = same & ~np.eye(len(y), dtype=bool)
        yield (
            rule.weight,
            (others.any(axis=1) & ~((apart(rule.space) <= rule.reach) & others).any(axis=1)).sum(),
        )


def check_case(case, verify=verify):
    program, rng = program_of(case), random.Random(0)
    some = rng.sample(case.candidates, min(12, len(case.candidates))) + rng.sample(
        case.feasible, min(6, len(case.feasible))
    )
    for labels in some:
        holds, verdict = case.holds(labels), verify(program, np.array(labels))
        assert (not verdict.violations) == holds, (case.source, case.data, labels)
        form = program.form.at(len(clusters_of(labels)))
        found = list(form_misses(form, labels))
        assert (len(form.counts) == 1 and not any(m for w, m in found if np.isinf(w))) == holds, (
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
        verdict, form = verify(program, labels), program.form.at(int(labels.max()) + 1)
        found, expected = list(form_misses(form, labels)), miss(labels.tolist())
        if is_soft:
            assert verdict.soft_cost == pytest.approx(expected), source
            assert sum(w * m for w, m in found if np.isfinite(w)) == pytest.approx(expected), source
        else:
            assert bool(verdict.violations) == bool(expected), source
            assert (not len(form.counts) or any(m for w, m in found if np.isinf(w))) == bool(expected), source


def test_an_any_over_nothing_is_no_cheap_way_out():
    source = """penalty 1
    rule Crowd(S...) { each cluster: any(count(s) >= 5 for s in S) }
    soft: Crowd(0.friend, 1)"""
    program = build(Inputs(with_imports(Source("t", source)), {"friend": [None, "0"]}))
    assert verify(program, np.array([0, 0])).soft_cost == 4
    assert sum(w * m for w, m in form_misses(program.form.at(1), (0, 0)) if np.isfinite(w)) == 4
