"""A model as a formula over "this must-link component is in that cluster": the direct encoding, for SAT and CP-SAT."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from knowclust.compiler.boolean.formula import FALSE, TRUE, UNTRACED, Formula
from knowclust.compiler.model.clustering import UNASSIGNED, Clustering
from knowclust.compiler.model.encoder import Encoder, Refinements
from knowclust.compiler.model.model import CountRule, Model
from knowclust.compiler.terms.linear import Cliques
from knowclust.compiler.terms.links import CannotLinks
from knowclust.support import graphs
from knowclust.support.arrays import Bools, Ints, no_ints


@dataclass(frozen=True)
class EncodingTuning:
    eager_cells: int = 150_000  # Up to this many pairs of rows times clusters, no constraint is lazy.
    ordered_cells: int = 50_000  # Symmetry is broken on the first components, as far as this many variables.
    clique_search: int = 128  # So many of those are chosen one by one, to find a clique.


class Encoding:
    """Writes a model into `formula`. Its soft rules become costs, before the penalty.

    With `lazy`, large constraints are left out until `refine` sees a solution that breaks them. With `allowed`
    (components by clusters), a component takes only those clusters, and none are interchangeable.
    """

    def __init__(
        self,
        model: Model,
        formula: Formula,
        lazy: bool = False,
        allowed: Bools | None = None,
        tuning: EncodingTuning | None = None,
    ) -> None:
        tuning = tuning or EncodingTuning()
        model = model.lowered()
        self.formula, self.component = formula, model.components.of_row
        counts = model.counts[model.counts <= model.components.count]
        k = model.width if model.chooses_clusters and len(counts) else int(counts.max(initial=1))
        self.member = _members(formula, model.components.count, k, allowed)
        self._refinements = Refinements(lazy and model.n**2 * k > tuning.eager_cells)
        self._interchangeable = np.full(k, allowed is None)
        self._order = np.arange(0)
        left_out = _left_out(formula, model.components.is_optional)
        self._out = Encoder(
            formula, self.component, self.member, no_ints(), TRUE, self._refinements, left_out
        )
        self.choices = self._out.choices
        # For each cluster: true if it holds a row.
        self.used = self._partition(counts, model.chooses_clusters)
        if not len(counts):
            return
        self._add_rules(model, TRUE, self.used)
        if model.chooses_clusters:
            self._count_chosen(model, counts)
        used = np.r_[self.used, FALSE]
        for count in counts.tolist() if model.pending and not model.chooses_clusters else ():
            now = _pending_at(model, count)
            is_chosen = int(formula.new(1)[0]) if count in now.counts else FALSE
            formula.add(UNTRACED, -used[count - 1], used[count], is_chosen)
            if is_chosen != FALSE:
                self._add_rules(now, is_chosen, np.full(count, is_chosen))
        if self._interchangeable.sum() > 1:
            self._order = _most_constrained(model, max(k, tuning.ordered_cells // k), tuning.clique_search)
            formula.add_value_precedence(self.member[self._order][:, self._interchangeable])

    @property
    def is_exact(self) -> bool:
        """Whether every sum scaled to integers with nothing lost."""
        return self._refinements.is_exact

    def clustering(self, truth: Bools) -> Clustering:
        """Of a solution, given each variable's value by its number."""
        return Clustering.of(self._out.labels(truth))

    def refine(self, truth: Bools) -> bool:
        """Add clauses against whatever this solution breaks. False means that it breaks nothing."""
        clustering = Clustering(self.clustering(truth).labels, len(self.used))
        # These come first, since a lazy constraint may add sums over variables that the solution lacks.
        found = [rounded.add_violated(truth) for rounded in self._refinements.rounded]
        return any(
            found + [constraint.add_violated(clustering, truth) for constraint in self._refinements.lazy]
        )

    def refine_near(self, hint: Ints) -> None:
        """Add the lazy clauses that these labels break."""
        clustering = Clustering(self._renumbered(hint)[self.component], len(self.used))
        for constraint in self._refinements.lazy:
            constraint.add_violated(clustering, None)

    def phases(self, hint: Ints) -> Ints:
        """The literals that come nearest to these labels."""
        columns = np.r_[np.arange(len(self.used)), UNASSIGNED][: self.choices.shape[1]]
        is_home = self._renumbered(hint)[:, None] == columns
        return np.where(is_home, self.choices, -self.choices)[np.abs(self.choices) != TRUE]

    def _renumbered(self, hint: Ints) -> Ints:
        """Each component's cluster, under the numbers that the breaking of symmetry allows."""
        k = len(self.used)
        labels = np.zeros(len(self.member), np.int64)
        labels[self.component] = np.clip(hint, 0 if self._out.left_out is None else UNASSIGNED, k - 1)
        free, first = np.flatnonzero(self._interchangeable), np.full(k + 1, len(self._order))
        np.minimum.at(first, labels[self._order], np.arange(len(self._order)))
        number = np.r_[np.arange(k), UNASSIGNED]
        number[free[np.argsort(first[free], kind="stable")]] = free
        return number[labels]

    def _partition(self, counts: Ints, is_chosen: bool) -> Ints:
        """Each component makes one choice. Unless clusters are chosen, an allowed number of the first are used."""
        formula, member = self.formula, self.member
        if not len(counts):
            formula.add(UNTRACED, FALSE)
            return np.array([FALSE])
        least, most = int(counts[0]), int(counts[-1])
        formula.add_columns(UNTRACED, FALSE, self.choices.T)
        formula.at_most_one(UNTRACED, TRUE, self.choices.T)
        if is_chosen:
            used = formula.new(member.shape[1])
            formula.add_columns(UNTRACED, -used, member)
            formula.add(UNTRACED, -member, used)
            return used
        used = np.r_[np.full(least, TRUE), formula.new(most - least), FALSE]
        formula.add_columns(UNTRACED, -used[:-1], member)
        if least < most:
            formula.add(UNTRACED, -member[:, least:], used[least:-1])
            formula.add(UNTRACED, -used[1:], used[:-1])
            banned = np.setdiff1d(np.arange(least, most), counts)
            formula.add(UNTRACED, -used[banned - 1], used[banned])
        return used[:-1]

    def _count_chosen(self, model: Model, counts: Ints) -> None:
        """An allowed number of the clusters are in use, whichever they are."""
        formula, used = self.formula, self.used

        def within(guard: int, least: int, most: int) -> None:
            for sign, limit in ((1, most), (-1, -least)):
                formula.at_most(UNTRACED, guard, used[:, None], np.full(len(used), sign), limit)

        if not model.pending and counts[-1] - counts[0] < len(counts):
            return within(TRUE, int(counts[0]), int(counts[-1]))
        guards = formula.new(len(counts))
        formula.add_columns(UNTRACED, FALSE, guards[:, None])
        for count, guard in zip(counts.tolist(), guards.tolist(), strict=True):
            within(guard, count, count)
            if count not in (now := _pending_at(model, count)).counts:
                formula.add(UNTRACED, -guard)
                continue
            both = formula.new(len(used))
            formula.add(UNTRACED, -guard, -used, both)
            formula.add(UNTRACED, -both, np.stack([used, np.full(len(used), guard)]))
            self._add_rules(now, guard, both)
        return None

    def _add_rules(self, model: Model, guard: int, used: Ints) -> None:
        out = replace(self._out, member=self.member[:, : len(used)], used=used, guard=guard)
        self.formula.charge(UNTRACED, guard, model.fixed_violation)
        self._interchangeable[model.numbered_clusters[model.numbered_clusters < len(used)]] = False
        for term in model.terms:
            term.encode(out)


def by_count(model: Model, one_at_a_time: bool = False) -> Iterator[Model]:
    """The model over growing ranges of k, as a formula grows with the largest; one k at a time if rules use it."""
    counts = model.counts[model.counts <= model.components.count]
    while len(counts):
        low = int(counts[0])
        high = low if model.pending or one_at_a_time else int(counts[counts <= 2 * low + 2][-1])
        counts = counts[counts > high]
        part = model.at(low) if model.pending else model.plus(CountRule(low, high))
        if len(part.counts) and part.components.count >= low:
            yield part


def _pending_at(model: Model, k: int) -> Model:
    return Model(model.n, candidates=model.candidates).plus(*(rule.lower(k) for rule in model.pending))


def _left_out(formula: Formula, is_optional: Bools | None) -> Ints | None:
    if is_optional is None:
        return None
    literals = np.full(len(is_optional), FALSE)
    literals[is_optional] = formula.new(int(is_optional.sum()))
    return literals


def _members(formula: Formula, count: int, k: int, allowed: Bools | None) -> Ints:
    formula.expect(3 * count * k)
    if allowed is None:
        return formula.new(count, k)
    member, is_open = np.where(allowed, TRUE, FALSE), allowed & (allowed.sum(axis=1, keepdims=True) > 1)
    member[is_open] = formula.new(int(is_open.sum()))
    return member


def _most_constrained(model: Model, count: int, searched: int) -> Ints:
    """Components whose clusters prune the most once fixed: first by maximum cardinality search on the cannot-links,
    which finds a clique, and then by how many rules speak of them.
    """
    components, cannot, cliques = model.components, model[CannotLinks], model[Cliques]
    occurrences = np.zeros(components.count)
    for scope in (term.scope for term in model.terms if not len(term.must_links[0])):
        if scope is not None:
            occurrences += np.bincount(components.of_row[scope.members], minlength=components.count)
    score = occurrences / (occurrences.max() + 1)
    graph = graphs.from_edges(components.count, components.of_row[cannot.a], components.of_row[cannot.b])
    if len(cliques) and len(largest := cliques.rows[int(cliques.rows.sizes.argmax())]) > graph.sizes.max():
        score[components.of_row[largest]] += len(largest)
    order = []
    for _ in range(min(searched, count, components.count) if len(cannot) else 0):
        order.append(chosen := int(score.argmax()))
        score[graph[chosen]] += 1
        score[chosen] = -np.inf
    rest = np.argsort(-score, kind="stable")[: min(count, components.count) - len(order)]
    return np.r_[np.array(order, np.int64), rest]
