"""A kind of rule that no method has heard of must lead none of them to a false verdict, optimum or bound."""

import itertools
import math
from dataclasses import dataclass, field

import numpy as np
import pytest

import knowclust as kc
from knowclust.backends import cpsat, exact, optima, poly, sat
from knowclust.backends.exact.aggregation import decide_by_aggregation
from knowclust.backends.exact.as_colouring import decide_colouring
from knowclust.backends.exact.counting import counts_left
from knowclust.backends.exact.portfolio import PortfolioTuning
from knowclust.backends.exact.round_robin import assign_round_robin
from knowclust.backends.mssc import branch_and_bound
from knowclust.backends.mssc.line import least_on_line
from knowclust.backends.repair import repair
from knowclust.backends.repair.tuning import RepairTuning
from knowclust.compiler.model.clustering import Clustering
from knowclust.compiler.model.formulas import ANY, HARD, Formulas
from knowclust.compiler.model.objectives import ClusterCount, LargestDiameter, LeastSeparation, Moved
from knowclust.compiler.model.term import DERIVED, EACH, ClusterTerm
from knowclust.compiler.terms.disjunctions import Disjunctions
from knowclust.compiler.terms.linear import Linear
from knowclust.support.arrays import Columns, Sets, no_floats, no_ints
from knowclust.support.budget import Budget

N = 6
PARTNERS = [
    "",
    "CL(0, 1); CL(1, 2)",
    "ML(0, 5)",
    "MaxSize(3)",
    "MinSize(2)",
    "Diameter(0.7)",
    "soft: ML(1, 4)",
]


@dataclass(frozen=True, eq=False)
class Even(Columns, ClusterTerm):
    """The cluster holds an even number of these rows."""

    name = "parity rule"
    rows: Sets = field(default_factory=Sets)
    cluster: np.ndarray = field(default_factory=no_ints)
    weight: np.ndarray = field(default_factory=no_floats)
    origin: np.ndarray = field(default_factory=no_ints)

    def violation_by_cluster(self, clustering):
        held = [
            np.bincount(clustering.labels[self.rows[e]], minlength=clustering.k) for e in range(len(self))
        ]
        return self.in_scope(np.array(held) % 2, clustering)

    def encode_where(self, out, clusters, active):
        for entry, (where, guards) in enumerate(zip(clusters, active, strict=True)):
            weights, origins = np.full(len(where), self.weight[entry]), np.full(len(where), DERIVED)
            guards, literals = (
                out.unless_paid(origins, guards, weights),
                out.of_rows(self.rows[entry])[:, where],
            )
            for signs in itertools.product((1, -1), repeat=len(literals)):
                if signs.count(-1) % 2:
                    out.formula.add_columns(DERIVED, -guards, np.array(signs)[:, None] * literals)


def case(seed, counts=None):
    """A model with a parity rule, hard or soft, alone or in a disjunction; and the clusterings that meet it."""
    rng = np.random.default_rng(seed)
    source = f"clusters {counts or rng.integers(2, 5)}; {PARTNERS[seed % len(PARTNERS)]}"
    model = kc.compile(source, data=rng.random((N, rng.integers(1, 3)))).program.model
    rows, origin = (
        Sets.one(np.sort(rng.choice(N, rng.choice([2, 3, 4, 4]), replace=False))),
        np.array([DERIVED]),
    )
    cluster, weight = np.array([rng.choice([EACH, EACH, 1])]), np.array([rng.choice([HARD, HARD, 0.3])])
    term = Even(rows, cluster, weight, origin)
    if seed % 3 == 0:
        either = Formulas(np.array([0, 3]), np.array([ANY, 0, 1]), np.array([-1, 0, 0]), weight, origin)
        term = Disjunctions.of(
            either, [term, Linear.counting(N, Sets.one(np.arange(N)), 4, math.inf)], cluster
        )
    model = model.plus(term)
    every = (
        Clustering(np.array(labels), k)
        for k in model.counts.tolist()
        for labels in itertools.product(range(k), repeat=N)
        if len(set(labels)) == k and _is_canonical(labels, model.numbered_clusters)
    )
    return model, [clustering for clustering in every if model.is_met_by(clustering)]


def _is_canonical(labels, numbered):
    """The interchangeable clusters first appear in order."""
    free = [label for label in dict.fromkeys(labels) if label not in numbered]
    return free == sorted(free)


def assert_true(answer, model, valid):
    if answer is not None and answer.status != "unknown":
        assert (answer.status == "infeasible") == (not valid)
        assert answer.labels is None or model.is_met_by(Clustering.of(answer.labels))


@pytest.mark.parametrize("counts", [None, "2..4"])
def test_verdicts(counts):
    verdicts, budget = set(), Budget()
    for seed in range(42):
        model, valid = case(seed, counts)
        hard, feasible = model.hard(), {clustering.k for clustering in valid}
        complete = [method(model, budget) for method in (exact.decide, sat.decide, cpsat.decide)]
        complete.append(exact.decide(model, Budget(tunings=(PortfolioTuning(brief_cells=0, open_cells=0),))))
        assert {answer.status for answer in complete} == {"feasible" if valid else "infeasible"}, seed
        others = [exact.refute_quickly, exact.refute_by_geometry, exact.decide_cheaply, poly.decide]
        answers = complete + [method(model, budget) for method in others]
        if counts is None and exact.refute_quickly(model, budget) is None:
            answers += [decide_colouring(hard, budget, None, 1), decide_by_aggregation(hard, budget)]
            labels = assign_round_robin(hard, 15)
            assert labels is None or model.is_met_by(Clustering.of(labels))
        for answer in answers:
            assert_true(answer, model, valid)
        assert feasible <= set(counts_left(model, budget))
        ranges = exact.feasible_counts(model, budget).feasible
        assert {k for low, high in ranges for k in range(low, high + 1)} == feasible
        verdicts.add(bool(valid))
    assert verdicts == {True, False}


def test_the_least_sum_of_squares():
    for seed in range(42):
        (model, valid), budget = case(seed), Budget()
        least, start = min(map(model.cost, valid), default=None), valid[-1].labels if valid else None
        proofs = [
            optima.least_sse(model, budget, start),
            branch_and_bound.least_cost(model, budget, None, 1e9),
        ]
        proofs += [cpsat.solve(model, budget), *filter(None, [least_on_line(model, budget, start)])]
        for answer in proofs:
            assert answer.status == ("optimal" if valid else "infeasible"), seed
            if valid:
                assert [model.cost(Clustering.of(answer.labels)), answer.bound] == pytest.approx([least] * 2)


@pytest.mark.parametrize("kind", [ClusterCount, LargestDiameter, LeastSeparation])
def test_other_objectives(kind):
    for seed in range(21):
        model, valid = case(seed, "2..3")
        model = (
            model.hard().optimising(kind()) if kind is ClusterCount else model.optimising(kind(model.metric))
        )
        answer = optima.optimise(model, Budget())
        assert answer.status == ("optimal" if valid else "infeasible"), seed
        if valid:
            found, bound = model.cost(Clustering.of(answer.labels)), answer.bound * (-1) ** kind.is_maximised
            assert [found, bound] == pytest.approx([min(map(model.cost, valid))] * 2), seed


@pytest.mark.parametrize("changes", [{}, {"few_violations": -1}, {"few_violations": -1, "cpsat_terms": 0}])
def test_repair(changes):
    budget = Budget(tunings=(RepairTuning(**changes),))
    for seed in range(21):
        model, valid = case(seed)
        old = np.random.default_rng(seed).permutation(N) % model.k
        answer = repair(model, old, budget)
        assert answer.status == ("feasible" if valid else "infeasible"), seed
        if valid:
            numbers = np.array(list(itertools.permutations(range(model.k))))
            numbers = numbers[(numbers[:, model.numbered_clusters] == model.numbered_clusters).all(axis=1)]
            fewest = min((numbers[:, one.labels] != old).sum(axis=1).min() for one in valid)
            assert model.is_met_by(Clustering.of(answer.labels))
            assert answer.details["at_least"] <= fewest <= answer.details["moved"], seed
            assert answer.details["least"] or "cpsat_terms" in changes, seed


def test_the_proofs_for_a_sum_of_squares_refuse_another_objective():
    model = kc.compile("clusters 2", data=np.arange(6.0)).program.model
    model = model.optimising(Moved(np.arange(6) % 2), *model.objectives)
    assert optima.least_sse(model, Budget(), None) is None and least_on_line(model, Budget(), None) is None
    assert not branch_and_bound.fits(model, Budget())
