"""The normal form: all that a backend sees of a program. It never lists the pairs that a rule only implies."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from knowclust.compiler.formulas import HARD, Formulas
from knowclust.compiler.parts import (
    SIZE,
    Atoms,
    Bicliques,
    Clauses,
    Cliques,
    ClusterRules,
    CountRule,
    Links,
    Reach,
    Shape,
    SoftLinks,
    Spreads,
    Width,
)
from knowclust.compiler.space import Objective
from knowclust.support.arrays import Floats, Ints, Sets, Sparse, components, distinct

DERIVED = -1  # The origin of a rule that a backend added, and no statement made.


@dataclass(frozen=True, eq=False)
class Blocks:
    """The must-link closure. Blocks are numbered in order of their first row."""

    count: int
    of_row: Ints

    @cached_property
    def sizes(self) -> Ints:
        return np.bincount(self.of_row, minlength=self.count)

    @cached_property
    def rows(self) -> Sets:
        return Sets.grouping(self.of_row, self.count)

    @cached_property
    def first_rows(self) -> Ints:
        return self.rows.members[self.rows.starts[:-1]]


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
