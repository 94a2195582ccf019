"""What every term promises, against the verifier and against enumeration."""

import itertools

import numpy as np
import pytest
from pysat.examples.rc2 import RC2
from pysat.formula import WCNF
from term_cases import KINDS, cases, clusterings

from knowclust.backends.cpsat.runner import run
from knowclust.backends.cpsat.search import CpSatSearch
from knowclust.compiler.boolean.cnf import CnfFormula
from knowclust.compiler.boolean.formula import UNTRACED, as_lists
from knowclust.compiler.encoding import Encoding, EncodingTuning
from knowclust.compiler.encoding.dimacs import soft_clauses
from knowclust.compiler.model.clustering import UNASSIGNED, Clustering, Region
from knowclust.compiler.model.term import Closure, ClusterTerm
from knowclust.compiler.terms import disjunctions, linear
from knowclust.compiler.verify import verify
from knowclust.support.budget import Budget

every_kind = pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)


def some(case, count=12):
    every = clusterings(case.model.n, case.model.k)
    return [every[i] for i in np.random.default_rng(0).permutation(len(every))[:count]]


def weighted(term, clustering):
    return float(term.violation(clustering) @ np.where(term.is_hard, 1, term.weight))


@every_kind
def test_violations_equal_the_verifiers(kind):
    for case in cases(kind):
        for clustering in some(case):
            verdict = verify(case.program, clustering.labels)
            assert case.model.is_met_by(clustering) == (not verdict.violations), (case, clustering.labels)
            assert case.model.soft_cost(clustering) == pytest.approx(verdict.soft_cost), (
                case,
                clustering.labels,
            )
            if not verdict.violations:
                assert case.model.cost(clustering) == pytest.approx(verdict.objective)


@every_kind
def test_entries_can_be_taken_and_joined(kind):
    assert not len(kind()) and not len(kind().violation(Clustering.of(np.arange(3))))
    rng = np.random.default_rng(0)
    for one, other in itertools.pairwise(case for case in cases(kind) if case.model.n == 5):
        joined, clustering = kind.join([one.term, kind(), other.term]), some(one, 1)[0]
        parts = np.r_[one.term.violation(clustering), other.term.violation(clustering)]
        for which in (rng.integers(len(joined), size=4), rng.random(len(joined)) < 0.5):
            taken = joined.take(which)
            assert type(taken) is kind
            assert taken.violation(clustering) == pytest.approx(parts[which])
            assert taken.origin.tolist() == np.r_[one.term.origin, other.term.origin][which].tolist()
            assert taken.weight.tolist() == np.r_[one.term.weight, other.term.weight][which].tolist()


@every_kind
def test_claimed_bounds_on_k_hold(kind):
    for case in cases(kind):
        term, n = case.term.take(case.term.is_hard), case.model.n
        for bound, k in itertools.product(term.count_bounds(n), range(1, n + 1)):
            if not bound.least <= k <= bound.most:
                cited = term.take(np.isin(term.origin, bound.origins))
                assert all(cited.violation(one).any() for one in clusterings(n, k)), (case, k)


@every_kind
def test_only_numbered_clusters_depend_on_their_numbers(kind):
    for case in cases(kind):
        free = np.setdiff1d(np.arange(case.model.k), case.term.numbered_clusters)
        number = np.arange(case.model.k)
        number[free] = np.roll(free, 1)
        for clustering in some(case, 4):
            renumbered = Clustering(number[clustering.labels], clustering.k)
            assert case.term.violation(renumbered) == pytest.approx(case.term.violation(clustering))


@every_kind
def test_rows_outside_the_scope_do_not_matter(kind):
    for case in cases(kind):
        if (scope := case.term.scope) is None:
            continue
        for clustering, row in itertools.product(some(case, 3), range(case.model.n)):
            labels = clustering.labels.copy()
            labels[row] = (labels[row] + 1) % clustering.k
            if (moved := Clustering(labels, clustering.k)).sizes.all():
                changed = ~np.isclose(case.term.violation(moved), case.term.violation(clustering))
                assert all(row in scope[entry] for entry in np.flatnonzero(changed)), case


@every_kind
def test_claimed_closure_holds(kind):
    for case in cases(kind):
        term, closure = case.term, case.term.closed_under
        for coarse in some(case, 8) if closure else ():
            for part in itertools.islice(itertools.product([False, True], repeat=case.model.n), 1, None, 3):
                fine = Clustering(
                    np.where((coarse.labels == 0) & part, coarse.k, coarse.labels), coarse.k + 1
                )
                if fine.sizes.all():
                    holds_coarse, holds_fine = term.violation(coarse) == 0, term.violation(fine) == 0
                    assert Closure.SPLIT not in closure or (holds_fine >= holds_coarse).all(), case
                    assert Closure.MERGE not in closure or (holds_coarse >= holds_fine).all(), case


@every_kind
def test_restriction_differs_by_a_constant(kind):
    for case in cases(kind):
        for whole, clusters in zip(
            some(case, 3), ([0, 1], [1, case.model.k], [0, case.model.k - 1]), strict=True
        ):
            region = Region.of(whole, np.array(clusters))
            if (inside := case.with_spare_cluster.restrict(region)) is None:
                continue
            assert type(inside) is kind
            pairs = [
                (weighted(case.with_spare_cluster, region.lift(part.labels)), weighted(inside, part))
                for part in clusterings(len(region.rows), 2)
            ]
            for outer, inner in pairs:
                assert outer - inner == pytest.approx(pairs[0][0] - pairs[0][1], abs=1e-9), case
                assert outer > 0 or inner == 0, case


@every_kind
def test_contraction_is_exact(kind):
    rng = np.random.default_rng(0)
    for case in cases(kind):
        group = rng.permutation(np.r_[np.arange(4), rng.integers(4, size=case.model.n - 4)])
        if (coarse := case.term.contract(group)) is None:
            continue
        assert type(coarse) is kind
        for clustering in clusterings(4, case.model.k)[::2]:
            fine = Clustering(clustering.labels[group], clustering.k)
            assert coarse.violation(clustering) == pytest.approx(case.term.violation(fine)), case


def cheapest_by_sat(case, clustering, lazy):
    """The least weighted violation that the clauses allow with these labels, or None if they forbid them."""
    encoding = Encoding(case.alone, CnfFormula(), lazy, allowed(case), EncodingTuning(eager_cells=0))
    while True:
        wcnf = WCNF()
        wcnf.extend(
            [
                *as_lists(np.concatenate(encoding.formula.pieces)),
                *chosen(encoding, clustering)[:, None].tolist(),
            ]
        )
        literals, weights, _, scale, _ = soft_clauses(encoding.formula)
        wcnf.extend(literals[:, None].tolist(), weights.tolist())
        with RC2(wcnf) as solver:
            if (found := solver.compute()) is None:
                return None
            if not encoding.refine(np.isin(np.arange(encoding.formula.variables + 1), found)):
                return solver.cost / scale


def cheapest_by_cpsat(case, clustering, lazy):
    budget = Budget(tunings=(EncodingTuning(eager_cells=0),))
    search = CpSatSearch(case.alone, budget, allowed=allowed(case), lazy=lazy)
    search.formula.add(UNTRACED, chosen(search.encoding, clustering))
    scale = search.set_objective(search.soft_costs)
    while (result := run(search.formula, budget, prove_bound=True)).values is not None:
        if not search.encoding.refine(result.values > 0):
            return result.bound / scale / case.model.penalty + case.model.fixed_violation
    return None


def allowed(case):
    return np.ones((case.alone.components.count, case.model.k), bool)


def chosen(encoding, clustering):
    return encoding.member[encoding.component, clustering.labels]


@every_kind
@pytest.mark.parametrize("cheapest", [cheapest_by_sat, cheapest_by_cpsat])
def test_the_encoding_allows_and_prices_what_the_term_does(kind, cheapest):
    for case in cases(kind, 12):
        for index, clustering in enumerate(some(case, 6)):
            expected = case.alone.soft_cost(clustering) / case.model.penalty
            found = cheapest(case, clustering, lazy=index % 2 == 1)
            assert found == (pytest.approx(expected, 1e-5) if case.alone.is_met_by(clustering) else None), (
                case
            )


@every_kind
def test_an_unassigned_row_is_in_no_cluster(kind):
    """So a cluster term judges the other rows as if they were all there is, and other terms see a row apart."""
    for case in cases(kind):
        for clustering in some(case, 4):
            labels, k = clustering.labels.copy(), clustering.k
            labels[0] = UNASSIGNED
            alone = Clustering(np.where(labels < 0, k, labels), k + 1)
            violation = case.term.violation(Clustering(labels, k))
            if isinstance(case.term, ClusterTerm):
                expected = case.with_spare_cluster.violation_by_cluster(alone).dense(k + 1)[:, :k].sum(axis=1)
                assert violation == pytest.approx(expected), case
            elif kind.name in ("spread bound", "soft separation", "overall bound"):
                assert (violation <= case.term.violation(alone)).all(), case
            else:
                assert violation == pytest.approx(case.term.violation(alone)), case


@pytest.mark.parametrize("kind", [linear.Linear, linear.Cliques, disjunctions.Disjunctions])
def test_many_entries_are_judged_without_a_dense_array(kind):
    for case in cases(kind, 4):
        clustering = some(case, 1)[0]
        which, k = np.arange(700) % len(case.term), linear.DENSE_CELLS // 600
        violation = case.term.take(which).violation(Clustering(clustering.labels, k))
        assert violation == pytest.approx(case.term.violation(clustering)[which])
