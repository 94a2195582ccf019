"""A program as terms and objectives. It never lists the pairs that a rule only implies."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from knowclust.compiler.model.clustering import Clustering, Components, Region
from knowclust.compiler.model.metric import Metric
from knowclust.compiler.model.objectives import Moved, Objective, SumOfSquares
from knowclust.compiler.model.sites import Sites
from knowclust.compiler.model.term import DERIVED, Closure, Term, all_or_none
from knowclust.support.arrays import Bools, Floats, Ints, connected_components, distinct, no_ints

T = TypeVar("T", bound=Term)


@dataclass(frozen=True, eq=False)
class CountRule:
    """The number of clusters is from `low` to `high` and not `banned`. With `low > high`, nothing meets it."""

    low: int
    high: int
    origin: int = DERIVED
    banned: Ints = field(default_factory=no_ints)


@dataclass(frozen=True, eq=False)
class Pending:
    """A rule whose constants use `k`, so that it becomes terms only once k is fixed."""

    lower: Callable[[int], Model]
    origin: int
    is_hard: bool


@dataclass(frozen=True, eq=False)
class Model:
    """Rules over the rows 0..n-1, which are to be split into k non-empty clusters, and what is to be optimised."""

    n: int
    # Terms of one kind are joined, and empty ones dropped. `model[Kind]` gives the one of a kind.
    terms: tuple[Term, ...] = ()
    # Every statement that limits k: the `clusters` line, numbered clusters, and rules that are plainly false.
    count_rules: tuple[CountRule, ...] = ()
    # In lexicographic order. Soft costs count against the last.
    objectives: tuple[Objective, ...] = (SumOfSquares(),)
    # What one unit of weighted violation costs, in the last objective's units.
    penalty: float = 1.0
    # Empty once k is fixed. While it is not, the terms are only a relaxation: call `at`.
    pending: tuple[Pending, ...] = ()
    # Weighted violation that no clustering escapes, such as that of a soft CL(a, a).
    fixed_violation: float = 0.0
    # An earlier clustering for the search to start from. It is no rule, and no objective.
    previous: Moved | None = None
    # How many clusters a source offers. Labels are then places among those, and k counts the ones that hold a row.
    candidates: int | None = None
    # The rows that may be left out, with the label UNASSIGNED.
    optional: Bools | None = None
    sites: Sites | None = None  # Where the clusters of a source have their centres, if those are not means.

    def __post_init__(self) -> None:
        by_kind: dict[type[Term], list[Term]] = {}
        for term in filter(len, self.terms):
            by_kind.setdefault(type(term), []).append(term)
        kinds = sorted(by_kind, key=lambda kind: kind.name)  # The order of statements must not matter.
        joined = (kind.join(by_kind[kind]) if by_kind[kind][1:] else by_kind[kind][0] for kind in kinds)
        object.__setattr__(self, "terms", tuple(joined))

    # ---- What it holds.

    def __getitem__(self, kind: type[T]) -> T:
        """The term of exactly this kind, which is empty if there is none."""
        for term in self.terms:
            if type(term) is kind:
                return term
        return kind()

    def only(self, *kinds: type[Term]) -> bool:
        """Whether every rule is of exactly one of these kinds, and there is nothing to select. A pending rule is of none."""
        return not (self.pending or self.is_selective) and all(type(term) in kinds for term in self.terms)

    def closed_under(self, change: Closure) -> bool:
        """Whether this change to a clustering can break no rule, leaving aside the number of clusters."""
        return not (self.pending or self.is_selective) and all(
            change in term.closed_under for term in self.terms
        )

    @cached_property
    def counts(self) -> Ints:
        """The numbers of clusters that `count_rules` allow, in order, from 1 to n at the widest."""
        low = max([1, *(rule.low for rule in self.count_rules)])
        high = min([self.n, self.candidates or self.n, *(rule.high for rule in self.count_rules)])
        counts = np.arange(min(low, high + 1), high + 1)
        for rule in self.count_rules:
            if len(rule.banned):
                counts = counts[~np.isin(counts, rule.banned)]
        return counts

    @property
    def k(self) -> int:
        """The number of clusters, of a model that allows just one."""
        (only,) = self.counts
        return int(only)

    @property
    def chooses_clusters(self) -> bool:
        """Whether some clusters of a source may stay out of use."""
        return self.candidates is not None and len(self.counts) > 0 and bool(self.counts[0] < self.candidates)

    @property
    def is_selective(self) -> bool:
        """Whether a clustering may leave out clusters or rows. If not, it is a partition with labels from 0 to k - 1."""
        return self.optional is not None or self.chooses_clusters

    @property
    def width(self) -> int:
        """One more than the greatest label that a clustering may have."""
        return self.candidates or int(self.counts[-1:].sum())

    @cached_property
    def components(self) -> Components:
        ends = [(no_ints(), no_ints()), *(term.must_links for term in self.terms)]
        count, of_row = connected_components(self.n, *map(np.concatenate, zip(*ends, strict=True)))
        if self.optional is None:
            return Components(count, of_row)
        is_optional = np.ones(count, np.bool_)
        for rows in (np.flatnonzero(~self.optional), *(term.placed_rows for term in self.terms)):
            is_optional[of_row[rows]] = False
        return Components(count, of_row, is_optional)

    @cached_property
    def numbered_clusters(self) -> Ints:
        """The clusters that rules speak of by number. All others are interchangeable."""
        numbers = distinct(np.concatenate([no_ints(), *(term.numbered_clusters for term in self.terms)]))
        return numbers[numbers < self.width] if len(numbers) and len(self.counts) else numbers

    @property
    def is_numbered(self) -> bool:
        return len(self.numbered_clusters) > 0

    @property
    def has_one_clustering(self) -> bool:
        """With k fixed: whether the must-links leave no choice, but for the numbers of interchangeable clusters."""
        is_forced = self.k == 1 or (self.k == self.components.count and not self.is_numbered)
        return is_forced and not self.is_selective

    @cached_property
    def has_soft(self) -> bool:
        soft_terms = any(not term.is_hard.all() for term in self.terms)
        return soft_terms or any(not rule.is_hard for rule in self.pending)

    @property
    def metric(self) -> Metric | None:
        """What the last objective measures distances by."""
        return getattr(self.objectives[-1], "metric", None)

    @property
    def weights(self) -> Floats | None:
        """Each row's weight in the last objective. None stands for all ones."""
        return getattr(self.objectives[-1], "weights", None)

    @property
    def fixed_cost(self) -> float:
        """The soft cost that no clustering escapes."""
        return self.fixed_violation * self.penalty

    @property
    def has_cost(self) -> bool:
        """Whether some clusterings at one k are better than others by the last objective."""
        return self.metric is not None or self.has_soft

    def origins(self) -> Ints:
        """The statements that left a rule here."""
        singles = [rule.origin for rule in self.count_rules] + [rule.origin for rule in self.pending]
        return distinct(np.concatenate([np.array(singles, np.int64), *(term.origin for term in self.terms)]))

    # ---- Other models from this one.

    def at(self, k: int) -> Model:
        """The model with exactly k clusters and nothing pending. Its `counts` is empty if k is not allowed."""
        if k == self.candidates and any(term.is_about_use for term in self.terms):
            return (
                self.with_terms(term for term in self.terms if not term.is_about_use)
                .plus(CountRule(k, k))
                .at(k)
            )
        if not self.pending and len(self.counts) == 1 and self.k == k:
            return self
        fixed = self.relaxed().plus(CountRule(k, k), *(rule.lower(k) for rule in self.pending))
        return fixed.at(k) if k == self.candidates and len(fixed.counts) else fixed

    def lowered(self) -> Model:
        """With nothing pending, if it allows just one k."""
        return self.at(self.k) if len(self.counts) == 1 else self

    def relaxed(self) -> Model:
        """Without the pending rules. What it refutes is refuted, but what meets it may not meet the whole."""
        return self._derived(pending=()) if self.pending else self

    def plus(self, *additions: Term | CountRule | Model) -> Model:
        """This model with more rules. Of another model, only the rules count."""
        models = [self, *(part for part in additions if isinstance(part, Model))]
        terms = [part for part in additions if isinstance(part, Term)]
        count_rules = [part for part in additions if isinstance(part, CountRule)]
        return self._derived(
            terms=(*(term for model in models for term in model.terms), *terms),
            count_rules=(*(rule for model in models for rule in model.count_rules), *count_rules),
            pending=tuple(rule for model in models for rule in model.pending),
            fixed_violation=sum(model.fixed_violation for model in models),
        )

    def without(self, *kinds: type[Term]) -> Model:
        return self.with_terms(term for term in self.terms if type(term) not in kinds)

    def with_terms(self, terms: Iterable[Term]) -> Model:
        """This model with these terms in place of all its own."""
        return self._derived(terms=tuple(terms))

    def optimising(self, *objectives: Objective) -> Model:
        return self._derived(objectives=objectives)

    def hard(self, statements: Collection[int] | None = None) -> Model:
        """Only the hard rules; of those, only the given statements' if any are given."""
        if statements is None and not self.has_soft and not self.fixed_violation:
            return self
        wanted = None if statements is None else np.array([DERIVED, *statements])

        def is_wanted(origin: Ints | int) -> np.ndarray:
            return np.ones(np.shape(origin), np.bool_) if wanted is None else np.isin(origin, wanted)

        def part_of(term: Term) -> Term:
            kept = term.is_hard & is_wanted(term.origin)
            return term if kept.all() else term.take(kept)

        return self._derived(
            terms=tuple(map(part_of, self.terms)),
            count_rules=tuple(rule for rule in self.count_rules if is_wanted(rule.origin)),
            pending=tuple(rule for rule in self.pending if rule.is_hard and is_wanted(rule.origin)),
            fixed_violation=0.0,
        )

    def restrict(self, region: Region) -> Model | None:
        """The subproblem of a region, or None if some rule or objective has no restriction.

        Its costs differ from the whole's by a constant. If the rules that the region cannot affect hold, the whole
        meets the hard rules just where the subproblem does.
        """
        whole = self.at(region.fixed.k)
        terms = all_or_none([term.restrict(region) for term in whole.terms])
        objectives = all_or_none([objective.restrict(region) for objective in whole.objectives])
        if terms is None or objectives is None:
            return None
        k = len(region.clusters)
        count = CountRule(k, k if len(whole.counts) else 0)
        return Model(len(region.rows), terms, (count,), objectives, self.penalty)

    def _derived(self, **changes: object) -> Model:
        """A changed copy, which shares the components if it has the same must-links."""
        other = replace(self, **changes)  # type: ignore[arg-type]
        mine, its = ([term for term in model.terms if len(term.must_links[0])] for model in (self, other))
        if "components" in self.__dict__ and mine == its and other.optional is self.optional:
            other.__dict__["components"] = self.components  # Where `cached_property` keeps it.
        return other

    # ---- Judging a clustering. This is for methods; the verifier has its own.

    def clustering(self, labels: Ints) -> Clustering:
        return Clustering.of(labels) if self.candidates is None else Clustering(labels, self.candidates)

    def count_of(self, clustering: Clustering) -> int:
        """Its k."""
        return clustering.k if self.candidates is None else clustering.count

    def is_met_by(self, clustering: Clustering) -> bool:
        """Whether it has an allowed number of clusters, none empty, leaves out only what it may, and breaks no hard rule."""
        hard = self.hard().at(self.count_of(clustering))
        is_allowed = len(hard.counts) == 1 and (self.candidates is not None or clustering.sizes.all())
        if self.optional is not None and not clustering.is_complete:
            is_allowed = is_allowed and self.optional[clustering.labels < 0].all()
        return bool(is_allowed) and not any(term.violation(clustering).any() for term in hard.terms)

    def soft_cost(self, clustering: Clustering) -> float:
        model = self.at(self.count_of(clustering)) if self.pending else self
        total = model.fixed_violation
        for term in model.terms:
            if not (is_hard := term.is_hard).all():
                soft = term.take(~is_hard) if is_hard.any() else term
                total += math.fsum(soft.violation(clustering) * soft.weight)
        return total * self.penalty

    def cost(self, clustering: Clustering) -> float:
        """The last objective with its soft costs, signed so that less is better; infinite if a hard rule is broken."""
        if not self.is_met_by(clustering):
            return math.inf
        last = self.objectives[-1]
        return last.value(clustering) * last.direction + self.soft_cost(clustering)
