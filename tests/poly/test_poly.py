"""Each polynomial algorithm against enumeration, on models built beside their plain meanings."""

import itertools
from collections import Counter
from functools import cache

import numpy as np
import pytest
import rustworkx

import knowclust as kc
from knowclust.backends import poly
from knowclust.backends.poly.matching import match
from knowclust.compiler.complexity import Family, classify
from knowclust.compiler.complexity.families import EASY
from knowclust.compiler.model.formulas import ALL, ANY, HARD, Formulas
from knowclust.compiler.model.metric import Metric
from knowclust.compiler.model.model import CountRule, Model
from knowclust.compiler.terms.clauses import Clauses, Pairs
from knowclust.compiler.terms.diameter import Diameter
from knowclust.compiler.terms.disjunctions import Bicliques
from knowclust.compiler.terms.linear import Cliques, Linear
from knowclust.compiler.terms.links import CannotLinks, MustLinks
from knowclust.compiler.terms.neighbourhoods import Nearest
from knowclust.support import graphs
from knowclust.support.arrays import Sets
from knowclust.support.budget import Budget
from knowclust.support.geometry import queries as geometry
from knowclust.support.interrupt import never


@cache
def clusterings(n, numbered):
    """Every partition, or every numbering of each, as rows of labels."""
    found = [(0,)]
    for _ in range(n - 1):
        found = [(*labels, c) for labels in found for c in range(max(labels) + 2)]
    if numbered:
        found = [[p[c] for c in row] for row in found for p in itertools.permutations(range(max(row) + 1))]
    return np.array(found)


class Maker:
    """Each method adds a random rule: its model, and its meaning as a test on rows of labels."""

    def __init__(self, rng, n):
        self.rng, self.n, self.models, self.tests = rng, n, [], []
        self.points = rng.integers(0, 8, (n, 2)).astype(float)
        self.metric = Metric(self.points)

    @property
    def origin(self):
        return np.array([len(self.models)])

    def add(self, test, *rules):
        self.models.append(Model(self.n).plus(*rules))
        self.tests.append(test)

    def rows(self, least, most):
        return np.sort(self.rng.permutation(self.n)[: self.rng.integers(least, most + 1)])

    def clusters(self, low, high):
        banned = self.rng.integers(1, self.n + 1, int(low < high and self.rng.random() < 0.3))
        allowed = np.setdiff1d(np.arange(low, high + 1), banned)
        rule = CountRule(low, high, len(self.models), banned)
        self.add(lambda labels: np.isin(labels.max(axis=1) + 1, allowed), rule)

    def link(self, same, a=None, b=None):
        a, b = self.rows(2, 2) if a is None else (a, b)
        links = (MustLinks if same else CannotLinks)(np.array([a]), np.array([b]), self.origin)
        self.add(lambda labels: (labels[:, a] == labels[:, b]) == same, links)

    def ml(self):
        self.link(True)

    def cl(self):
        self.link(False)

    def formula(self, disjuncts):
        if len(disjuncts) == 1:
            for a, b, same in disjuncts[0]:
                self.link(same, a, b)
            return
        node, parent, leaves = [ANY], [-1], []
        for disjunct in disjuncts:
            head = len(node) if len(disjunct) > 1 else 0
            node += [ALL] * bool(head) + list(range(len(leaves), len(leaves) + len(disjunct)))
            parent += [0] * bool(head) + [head] * len(disjunct)
            leaves += disjunct
        formulas = Formulas(*map(np.array, ([0, len(node)], node, parent, [HARD])), self.origin)

        def test(labels):
            truths = [[(labels[:, a] == labels[:, b]) == same for a, b, same in d] for d in disjuncts]
            return np.any([np.all(truth, axis=0) for truth in truths], axis=0)

        self.add(test, Clauses(formulas, Pairs(*map(np.array, zip(*leaves, strict=True)))))

    def atom(self, share=0.5):
        return (*self.rows(2, 2), self.rng.random() < share)

    def dnf(self, share=0.5):
        self.formula([[self.atom(share) for _ in range(size)] for size in self.rng.integers(1, 5, 2)])

    def ml_dnf(self):
        self.dnf(1)

    def anchored(self):
        self.formula([[(0, self.rng.integers(1, self.n), self.rng.random() < 0.75)] for _ in range(2)])

    def xor(self):
        (a, b, p), (c, d, q) = self.atom(), self.atom()
        self.formula([[(a, b, p), (c, d, q)], [(a, b, not p), (c, d, not q)]])

    def choices(self, same):
        arcs = self.rng.random((self.n, self.n)) < self.rng.choice([0.3, 0.6])
        arcs = np.triu(arcs, 1) | np.triu(arcs, 1).T if self.rng.random() < 0.5 else arcs
        for owner in range(self.n):
            if members := [[(owner, b, same)] for b in np.flatnonzero(arcs[owner]) if b != owner]:
                self.formula(members)

    def ml_choices(self):
        self.choices(True)

    def cl_choices(self):
        self.choices(False)

    def bound(self, sets, low, high, kind=Linear, cluster=-1):
        """The count of one of the sets (None: the size) is from `low` to `high`."""
        counted = Sets.join([Sets.one(np.arange(self.n) if s is None else s) for s in sets])
        term = (Cliques if kind is Cliques else Linear).counting(
            self.n, counted, low, high, cluster, self.origin
        )
        if kind is Bicliques:
            formulas = Formulas(*map(np.array, ([0, 3], [ANY, 0, 1], [-1, 0, 0], [HARD])), self.origin)
            term = Bicliques.of(formulas, [term], np.array([cluster]))

        def test(labels):
            held = labels[:, :, None] == np.arange(self.n)
            counts = [held[:, slice(None) if s is None else s].sum(axis=1) for s in sets]
            met = np.any([(low <= count) & (count <= high) for count in counts], axis=0)
            exists = held.any(axis=1)
            return (met | ~exists).all(axis=1) if cluster < 0 else (met & exists)[:, cluster]

        self.add(test, term, *[CountRule(cluster + 1, self.n, len(self.models))] * bool(cluster >= 0))

    def clique(self):
        self.bound([self.rows(3, 4)], -np.inf, 1, Cliques)

    def biclique(self):
        rows = self.rng.permutation(self.n)
        left = np.sort(rows[: self.rng.integers(1, 3)])
        self.bound([left, np.sort(rows[-self.rng.integers(1, 4) :])], -np.inf, 0, Bicliques)

    def size(self, cluster=-1):
        low = self.rng.integers(0, 4)
        self.bound([None], low, low + self.rng.integers(0, 4), cluster=cluster)

    def numbered_size(self):
        self.size(self.rng.integers(0, 3))

    def count(self):
        self.bound([self.rows(1, 5)], self.rng.choice([-np.inf, 0, 1]), self.rng.choice([1, 2, 2, np.inf]))

    def pin(self):
        rows = self.rows(1, 2)
        self.bound([rows], len(rows), len(rows), cluster=self.rng.integers(0, 3))

    def diameter(self, columns=2):
        points, limit = self.points[:, :columns], float(self.rng.integers(1, 5 + 2 * columns))
        far = np.linalg.norm(points[:, None] - points, axis=2) > limit
        term = Diameter.of(Metric(points), limit, len(self.models))
        self.add(lambda labels: ~(together(labels) & far).any(axis=(1, 2)), term)

    def span(self):
        self.diameter(1)

    def near(self, reach):
        return (np.linalg.norm(self.points[:, None] - self.points, axis=2) <= reach) & ~np.eye(
            self.n, dtype=bool
        )

    def separation(self):
        reach = float(self.rng.integers(0, 3))
        a, b = geometry.spanning_links(self.points, reach)
        must = MustLinks(a, b, self.origin.repeat(len(a)))
        self.add(lambda labels: ~(~together(labels) & self.near(reach)).any(axis=(1, 2)), must)

    def neighbour(self):
        reach = float(self.rng.integers(1, 6))

        def test(labels):
            same = together(labels)
            return ((same & self.near(reach)).any(axis=2) | (same.sum(axis=2) == 1)).all(axis=1)

        self.add(test, Nearest(np.array([self.metric]), np.array([reach]), np.array([HARD]), self.origin))


def together(labels):
    return labels[:, :, None] == labels[:, None, :]


# Each rule is used once, or with `*` from none to several times. The number is a limit on k.
MIXES = [
    ("ml* separation*", None),
    ("ml* cl* cl* cl*", None),
    ("ml* cl* clique* biclique* diameter*", None),
    ("ml* cl* biclique* diameter*", 2),
    ("diameter", 2),
    ("ml* biclique biclique*", None),
    ("ml* cl* pin pin*", None),
    ("size* count count*", None),
    ("size* numbered_size numbered_size*", None),
    ("ml* cl* size", 2),
    ("ml* cl* count", 2),
    ("ml* cl* numbered_size", 2),
    ("ml* span span*", None),
    ("span size", None),
    ("neighbour separation*", None),
    ("neighbour ml* cl*", None),
    ("ml* ml_dnf", None),
    ("ml* cl* dnf", 2),
    ("cl* anchored anchored anchored* anchored* anchored*", 2),
    ("ml* xor xor xor*", 2),
    ("ml_choices", None),
    ("ml* ml_choices", None),
    ("cl_choices", None),
    ("cl_choices", 2),
    ("ml* cl* cl_choices", None),
]


@cache
def families_checked(mix, most):
    rng, seen = np.random.default_rng(list(mix.encode())), Counter()
    numbered = "pin" in mix or "numbered" in mix
    for _ in range(120):
        n = int(rng.integers(4, 6 if numbered else 8))
        maker = Maker(rng, n)
        low = int(rng.choice([1, 2, 2, 2] if most else [1, 2, 3, 3, 4, n]))
        maker.clusters(low, most or low + int(rng.choice([0, 0, 1, n])))
        for word in mix.split():
            for _ in range(rng.choice([0, 0, 1, 2, 3]) if word.endswith("*") else 1):
                getattr(maker, word.rstrip("*"))()
        model = Model(n).plus(*maker.models)
        complexity, answer = classify(model), poly.decide(model, Budget())
        if answer is None:
            assert complexity.name != "P" or complexity.family is Family.CL_CHOICE_TWO
            if complexity.easy_k is not None:
                eased = Model(n).plus(*maker.models[1:]).at(complexity.easy_k)
                assert classify(eased).name == "P"
            continue
        assert complexity.name == "P"
        seen[complexity.family, answer.status] += 1
        if answer.status == "feasible":
            assert set(answer.labels) == set(range(answer.labels.max() + 1)), complexity
            assert all(test(answer.labels[None])[0] for test in maker.tests), complexity
        else:
            cited = answer.refutation.statements or range(len(maker.tests))
            met = [maker.tests[origin](clusterings(n, numbered)) for origin in cited]
            assert not np.all(met, axis=0).any(), complexity
    return seen


@pytest.mark.parametrize(("mix", "most"), MIXES)
def test_agrees_with_enumeration(mix, most):
    assert families_checked(mix, most).total() >= 20


def test_every_easy_family_is_exercised():
    seen = sum((families_checked(*mix) for mix in MIXES), Counter())
    from_programs = {Family.NO_COUNT, Family.ONE_WINDOW, Family.CONNECTED}  # See test_classes.py.
    assert {family for family, status in seen if status == "feasible"} == set(EASY) - from_programs


def test_matching_is_maximum():
    rng = np.random.default_rng(0)
    for n in [*rng.integers(2, 60, 400), 300, 300, 1000, 4000]:
        a, b = rng.integers(0, n, (2, int(n * rng.uniform(0.8, 2.5))))
        edges, theirs = graphs.from_edges(n, a, b), rustworkx.PyGraph(multigraph=False)
        theirs.add_nodes_from(range(n))
        theirs.add_edges_from_no_data(list(zip(edges.owners.tolist(), edges.members.tolist(), strict=True)))
        mate = match(edges, n, never)
        matched = np.flatnonzero(mate >= 0)
        assert (mate[mate[matched]] == matched).all() and all(mate[v] in edges[v] for v in matched)
        if n <= 1000:
            assert len(matched) == 2 * len(rustworkx.max_weight_matching(theirs, max_cardinality=True))


def test_two_clusters_with_links_and_one_counted_set():
    rng, seen = np.random.default_rng(0), []
    every = np.array(list(itertools.product((0, 1), repeat=6)))
    for turn in range(300):
        rows, (low, high) = np.flatnonzero(rng.random(6) < 0.6), np.sort(rng.integers(0, 5, 2))
        must, cannot = rng.integers(0, 6, (1 + turn % 3, 2)), rng.integers(0, 6, (turn % 4 // 2, 2))
        scope, counts = ["each cluster", "cluster 0", "cluster 1"][turn // 2 % 3], ["2", "1..2"][turn % 2]
        if not len(rows):
            continue
        rule = f"{scope}: {low} <= count({{{', '.join(map(str, rows))}}}) <= {high}"
        problem = kc.compile(f"points 6; clusters {counts}; {rule}", must_link=must, cannot_link=cannot)
        holds = (every[:, must[:, 0]] == every[:, must[:, 1]]).all(axis=1) & ~every.all(axis=1)
        holds &= (every[:, cannot[:, 0]] != every[:, cannot[:, 1]]).all(axis=1)
        holds &= every.any(axis=1) | (counts != "2" and scope != "cluster 1")
        for cluster in (0, 1) if scope == "each cluster" else (int(scope[-1]),):
            count = (every[:, rows] == cluster).sum(axis=1)
            holds &= (low <= count) & (count <= high) | ~(every == cluster).any(axis=1)
        assert problem.check(backend="poly").status == ("feasible" if holds.any() else "infeasible"), turn
        seen.append(problem.complexity.family)
    assert seen.count("two clusters, one counted set") > 100
