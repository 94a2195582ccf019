"""The normal form: all that a backend sees of a program. It never lists the pairs that a rule only implies."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from knowclust.compiler.formulas import HARD, Formulas
from knowclust.compiler.model import model as new
from knowclust.compiler.model import objectives
from knowclust.compiler.model.model import Components, Model
from knowclust.compiler.model.term import DERIVED as DERIVED
from knowclust.compiler.model.term import ClusterTerm
from knowclust.compiler.parts import (
    SIZE,
    Atoms,
    Bicliques,
    Clauses,
    Cliques,
    ClusterRules,
    CountRule,
    Links,
    Pairs,
    Reach,
    Shape,
    SoftLinks,
    Spreads,
    Width,
)
from knowclust.compiler.space import Objective
from knowclust.compiler.terms import clauses, diameter, disjunctions, linear, links, neighbourhoods, spread
from knowclust.support.arrays import Floats, Ints, Sparse, components, distinct

Blocks = Components


@dataclass(frozen=True, eq=False)
class Pending:
    """A rule whose constants use `k`, so that it takes its shape only once k is fixed."""

    lower: Callable[[int], "NormalForm"]
    origin: int
    hard: bool


@dataclass(frozen=True, eq=False)
class NormalForm:
    """Rules over the rows 0..n-1, which are to be split into non-empty clusters."""

    n: int
    objective: Objective = field(default_factory=Objective)
    # Every statement that limits k: the `clusters` line, numbered clusters, and rules that are plainly false.
    count_rules: tuple[CountRule, ...] = ()
    # A set that stays together, and a hard separation, are here as a spanning forest of their pairs.
    must: Links = field(default_factory=Links)
    cannot: Links = field(default_factory=Links)
    soft_links: SoftLinks = field(default_factory=SoftLinks)
    clauses: Clauses = field(default_factory=Clauses)
    cluster_rules: ClusterRules = field(default_factory=ClusterRules)
    spreads: Spreads = field(default_factory=Spreads)
    # A row in a cluster of two or more has another member within reach.
    neighbours: tuple[Reach, ...] = ()
    # Always soft: a row has no row of another cluster within reach.
    separations: tuple[Reach, ...] = ()
    # Empty once k is fixed. While it is not, the other fields are only a relaxation: call `at`.
    pending: tuple[Pending, ...] = ()
    # Weighted miss that no clustering escapes, such as that of a soft CL(a, a).
    fixed_miss: float = 0.0

    @cached_property
    def model(self) -> Model:
        return _as_model(self)

    @staticmethod
    def of(model: Model) -> "NormalForm":
        return _as_form(model)

    @cached_property
    def counts(self) -> Ints:
        """The numbers of clusters that `count_rules` allow, in order, from 1 to n at the widest."""
        low = max([1, *(rule.low for rule in self.count_rules)])
        high = min([self.n, *(rule.high for rule in self.count_rules)])
        counts = np.arange(min(low, high + 1), high + 1)
        for rule in self.count_rules:
            if len(rule.banned):
                counts = counts[~np.isin(counts, rule.banned)]
        return counts

    @property
    def k(self) -> int:
        """The number of clusters, of a form that allows just one."""
        (only,) = self.counts
        return int(only)

    @cached_property
    def blocks(self) -> Blocks:
        return Blocks(*components(self.n, self.must.a, self.must.b))

    @cached_property
    def cliques(self) -> Cliques:
        rules = self.cluster_rules
        which = rules.shape == Shape.CLIQUE
        return Cliques(rules.counted(rules.formulas.roots[which]), rules.formulas.origin[which])

    @cached_property
    def bicliques(self) -> Bicliques:
        rules = self.cluster_rules
        which = rules.shape == Shape.BICLIQUE
        roots = rules.formulas.starts[:-1][which]
        left, right = (rules.counted(rules.formulas.node[roots + side]) for side in (1, 2))
        return Bicliques(left, right, rules.formulas.origin[which])

    @cached_property
    def diameters(self) -> list[tuple[Width, int]]:
        """The hard widths that every cluster must keep, each with its origin."""
        rules = self.cluster_rules
        which = rules.shape == Shape.DIAMETER
        widths = rules.atoms.width[rules.formulas.roots[which]]
        return [(rules.widths[w], int(o)) for w, o in zip(widths, rules.formulas.origin[which], strict=True)]

    @property
    def is_numbered(self) -> bool:
        """Whether a rule speaks of a cluster by number, so that clusters may not be renumbered."""
        return bool((self.cluster_rules.cluster >= 0).any())

    @property
    def has_soft(self) -> bool:
        weights = [self.clauses.formulas.weight, self.cluster_rules.formulas.weight, self.spreads.weight]
        return bool(
            len(self.soft_links)
            or self.separations
            or any(np.isfinite(weight).any() for weight in weights)
            or any(rule.weight != HARD for rule in self.neighbours)
            or any(not rule.hard for rule in self.pending)
        )

    def origins(self) -> Ints:
        """The statements that left a rule here."""
        bulk = (self.must, self.cannot, self.soft_links, self.clauses.formulas, self.cluster_rules.formulas)
        singles = [
            rule.origin
            for kind in (self.count_rules, self.neighbours, self.separations, self.pending)
            for rule in kind
        ]
        return distinct(
            np.concatenate([*(p.origin for p in bulk), self.spreads.origin, np.array(singles, int)])
        )

    def size_limits(self) -> tuple[Floats, Floats, np.ndarray]:
        """With k fixed: each cluster's least and greatest size, and a mask of the cluster rules that say so."""
        rules, low, high = self.cluster_rules, np.ones(self.k), np.full(self.k, float(self.n))
        which = (rules.shape == Shape.LIMIT) & rules.formulas.hard
        terms, atoms = rules.atoms.terms, rules.formulas.roots[which]
        of_size = terms.sizes[atoms] == 1
        of_size[of_size] = terms.members[terms.starts[atoms[of_size]]] == SIZE
        which[which] = of_size
        for atom, cluster in zip(atoms[of_size], rules.cluster[which], strict=True):
            where = slice(None) if cluster < 0 else slice(cluster, cluster + 1)
            low[where] = np.maximum(low[where], rules.atoms.low[atom])
            high[where] = np.minimum(high[where], rules.atoms.high[atom])
        return low, high, which

    def at(self, k: int) -> "NormalForm":
        """The form with exactly k clusters and nothing pending. Its `counts` is empty if k is not allowed."""
        if not self.pending and len(self.counts) == 1 and self.k == k:
            return self
        fixed = replace(self, pending=(), count_rules=(*self.count_rules, CountRule(k, k, DERIVED)))
        return self._sharing_blocks(fixed.plus([rule.lower(k) for rule in self.pending]))

    def plus(self, others: Sequence["NormalForm"]) -> "NormalForm":
        """This form with the others' rules added."""
        forms = [self, *others]
        joined = NormalForm(
            self.n,
            self.objective,
            tuple(rule for form in forms for rule in form.count_rules),
            Links.join([form.must for form in forms]),
            Links.join([form.cannot for form in forms]),
            SoftLinks.join([form.soft_links for form in forms]),
            Clauses.join([form.clauses for form in forms]),
            _with_size_tally(ClusterRules.join([form.cluster_rules for form in forms]), self.n),
            Spreads.join([form.spreads for form in forms]),
            tuple(rule for form in forms for rule in form.neighbours),
            tuple(rule for form in forms for rule in form.separations),
            tuple(rule for form in forms for rule in form.pending),
            sum(form.fixed_miss for form in forms),
        )
        return self._sharing_blocks(joined)

    def hard(self, statements: Collection[int] | None = None) -> "NormalForm":
        """Only the hard rules; of those, only the given statements' if any are given."""
        if statements is None and not self.has_soft:
            return self
        wanted = None if statements is None else np.array([DERIVED, *statements])

        def kept(origin: Ints | int) -> np.ndarray:
            return np.ones(np.shape(origin), np.bool_) if wanted is None else np.isin(origin, wanted)

        def links(all_links: Links) -> Links:
            mask = kept(all_links.origin)
            return all_links if mask.all() else all_links.take(mask)

        clauses, rules = self.clauses.formulas, self.cluster_rules.formulas
        form = NormalForm(
            self.n,
            self.objective,
            tuple(rule for rule in self.count_rules if kept(rule.origin)),
            links(self.must),
            links(self.cannot),
            clauses=self.clauses.take(clauses.hard & kept(clauses.origin)),
            cluster_rules=self.cluster_rules.take(rules.hard & kept(rules.origin)),
            spreads=self.spreads.take(np.isinf(self.spreads.weight) & kept(self.spreads.origin)),
            neighbours=tuple(rule for rule in self.neighbours if rule.weight == HARD and kept(rule.origin)),
            pending=tuple(rule for rule in self.pending if rule.hard and kept(rule.origin)),
        )
        return self._sharing_blocks(form)

    def with_diameter(self, width: Width, origin: int = DERIVED) -> "NormalForm":
        """This form with one more hard width on every cluster."""
        zero, no_terms = np.zeros(1), Sparse(np.zeros(2, np.int64))
        rules = ClusterRules(
            Formulas.of_leaves(np.array([HARD]), np.array([origin])),
            cluster=np.array([-1]),
            shape=np.array([Shape.DIAMETER]),
            atoms=Atoms(zero, zero, zero, zero, zero + 1, np.array([0]), no_terms),
            tallies=size_tally(self.n),
            widths=(width,),
        )
        return self.plus([NormalForm(self.n, cluster_rules=rules)])

    def _sharing_blocks(self, other: "NormalForm") -> "NormalForm":
        if other.must is self.must and "blocks" in self.__dict__:
            other.__dict__["blocks"] = self.blocks  # Where `cached_property` keeps it.
        return other


def _with_size_tally(rules: ClusterRules, n: int) -> ClusterRules:
    """Lowering leaves it empty in parts that do not use it."""
    if not len(rules) or rules.tallies.sizes[SIZE] == n:
        return rules
    return replace(
        rules, tallies=Sparse.stack([size_tally(n), rules.tallies.take(np.arange(1, len(rules.tallies)))])
    )


def size_tally(n: int) -> Sparse:
    return Sparse(np.array([0, n]), np.arange(n), np.ones(n))


def _as_model(form: NormalForm) -> Model:
    old, soft, goal = form.objective, form.soft_links, form.objective.goal
    sse = objectives.SumOfSquares(old.space, old.weights)
    goals: tuple[objectives.Objective, ...] = (
        (objectives.ClusterCount(), sse) if goal == "clusters" else (sse,)
    )
    if goal in ("diameter", "separation"):
        assert old.space is not None
        goals = (
            objectives.LargestDiameter(old.space)
            if goal == "diameter"
            else objectives.LeastSeparation(old.space),
        )
    pairs, spreads = form.clauses.pairs, form.spreads
    terms = [
        links.MustLinks(form.must.a, form.must.b, form.must.origin),
        links.CannotLinks(form.cannot.a, form.cannot.b, form.cannot.origin),
        links.SoftLinks(soft.a, soft.b, soft.origin, soft.same, soft.weight),
        clauses.Clauses(form.clauses.formulas, clauses.Pairs(pairs.a, pairs.b, pairs.same)),
        spread.Spread(spreads.rows, spreads.most, spreads.target, spreads.weight, spreads.origin),
    ]
    for kind, rules in (
        (neighbourhoods.Nearest, form.neighbours),
        (neighbourhoods.SoftSeparation, form.separations),
    ):
        terms += [kind(*(np.array([x]) for x in (r.space, r.reach, r.weight, r.origin))) for r in rules]
    if len(form.cluster_rules):
        terms += _cluster_terms(form.cluster_rules)
    pending = tuple(new.Pending(lambda k, p=p: p.lower(k).model, p.origin, p.hard) for p in form.pending)  # type: ignore[misc]
    model = Model(form.n, tuple(terms), form.count_rules, goals, old.penalty, pending, form.fixed_miss)
    if "blocks" in form.__dict__:
        model.__dict__["components"] = form.blocks
    model.__dict__["form"] = form
    return model


def _cluster_terms(rules: ClusterRules) -> list:
    atoms, formulas = rules.atoms, rules.formulas
    is_width, blank = atoms.width >= 0, np.zeros(len(atoms), np.int64)
    bounds = linear.Bounds(atoms.low, atoms.high, atoms.target, atoms.unit, atoms.step)
    sums = linear.Linear(bounds, atoms.terms, rules.tallies, blank, np.zeros(len(atoms)), blank)
    chosen = [rules.widths[w] for w in atoms.width[is_width]]
    metrics, limits = np.array([w.space for w in chosen], np.object_), np.array([w.limit for w in chosen])
    widths = diameter.Diameter(metrics, limits, blank[is_width], np.zeros(len(chosen)), blank[is_width])
    node = formulas.node.copy()
    node[node >= 0] = np.where(is_width, len(atoms) + np.cumsum(is_width) - 1, np.arange(len(atoms)))[
        node[node >= 0]
    ]
    parts: list[ClusterTerm] = [sums, widths]
    whole = disjunctions.Disjunctions(replace(formulas, node=node), tuple(parts), rules.cluster)
    is_single, shape = formulas.sizes == 1, rules.shape
    return [
        *whole.take(is_single & (shape != Shape.CLIQUE)).conditions,
        *(linear.Cliques.join([part]) for part in whole.take(shape == Shape.CLIQUE).conditions),  # type: ignore[list-item]
        whole.take(~is_single & (shape != Shape.BICLIQUE)),
        disjunctions.Bicliques.join([whole.take(shape == Shape.BICLIQUE)]),
    ]


def _as_form(model: Model) -> NormalForm:
    if "form" in model.__dict__:
        return model.__dict__["form"]
    must, cannot, soft = model[links.MustLinks], model[links.CannotLinks], model[links.SoftLinks]
    pairs, spreads = model[clauses.Clauses].pairs, model[spread.Spread]
    near, apart = (
        tuple(
            Reach(m, float(r), float(w), int(o))
            for m, r, w, o in zip(t.metric, t.radius, t.weight, t.origin, strict=True)
        )
        for t in (model[neighbourhoods.Nearest], model[neighbourhoods.SoftSeparation])
    )
    goal = model.objectives[0].name
    form = NormalForm(
        model.n,
        Objective("sse" if goal == "moved" else goal, model.metric, model.weights, model.penalty),  # type: ignore[arg-type]
        model.count_rules,
        Links(must.a, must.b, must.origin),
        Links(cannot.a, cannot.b, cannot.origin),
        SoftLinks(soft.a, soft.b, soft.same, soft.weight, soft.origin),
        Clauses(model[clauses.Clauses].formulas, Pairs(pairs.a, pairs.b, pairs.same)),
        _with_size_tally(
            ClusterRules.join([_as_rules(t) for t in model.terms if isinstance(t, ClusterTerm)]), model.n
        ),
        Spreads(spreads.rows, spreads.most, spreads.target, spreads.weight, spreads.origin),
        near,
        apart,
        tuple(Pending(lambda k, p=p: _as_form(p.lower(k)), p.origin, p.is_hard) for p in model.pending),  # type: ignore[misc]
        model.fixed_violation,
    )
    if "components" in model.__dict__:
        form.__dict__["blocks"] = model.components
    form.__dict__["model"], model.__dict__["form"] = model, form
    return form


def _as_rules(term: ClusterTerm) -> ClusterRules:
    formulas, count = Formulas.of_leaves(term.weight, term.origin), len(term)
    if isinstance(term, disjunctions.Disjunctions):
        leaves = ClusterRules.join([_as_rules(condition) for condition in term.conditions])
        shape = np.full(count, Shape.BICLIQUE if isinstance(term, disjunctions.Bicliques) else Shape.OTHER)
        return replace(leaves, formulas=term.formulas, cluster=term.cluster, shape=shape).take(
            np.arange(count)
        )
    if isinstance(term, linear.Linear):
        b, shape = (
            term.bounds,
            np.full(count, Shape.CLIQUE if isinstance(term, linear.Cliques) else Shape.LIMIT),
        )
        atoms = Atoms(b.low, b.high, b.target, b.unit, b.step, np.full(count, -1), term.factors)
        return ClusterRules(formulas, term.cluster, shape, atoms, term.coefficients)
    assert isinstance(term, diameter.Diameter)
    zero, which, widths = np.zeros(count), np.zeros(count, np.int64), []
    for index, (metric, limit, entries) in enumerate(term.distinct_bounds()):
        which[entries] = index
        widths.append(Width(metric, limit))
    atoms = Atoms(zero, zero, zero, zero, zero + 1, which, Sparse(np.zeros(count + 1, np.int64)))
    shape = np.where(term.is_hard & (term.cluster < 0), Shape.DIAMETER, Shape.OTHER)
    return ClusterRules(formulas, term.cluster, shape, atoms, size_tally(0), tuple(widths))
