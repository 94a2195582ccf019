"""Shapes of formulas over pairs that have polynomial algorithms. Each function returns None for other shapes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from knowclust.compiler.model.formulas import ANY, Evaluator
from knowclust.compiler.model.model import Model
from knowclust.compiler.terms.clauses import Clauses, Pairs
from knowclust.compiler.terms.links import CannotLinks
from knowclust.support import graphs
from knowclust.support.arrays import Bools, Ints, Sets, connected_components, distinct

_MAX_EQUATION_ROWS = 12
_MAX_EQUATIONS = 5000  # Elimination is cubic, and beyond this SAT is the better way.


def alternatives(clauses: Clauses) -> Sets | None:
    """The leaves of each disjunct, if there is one formula and it is in disjunctive normal form."""
    node, parent = clauses.formulas.node, clauses.formulas.parent
    if len(clauses) != 1 or (node[1:] == ANY).any():
        return None
    leaves = np.flatnonzero(node >= 0)
    heads = np.where(parent[leaves] == 0, leaves, parent[leaves])
    disjuncts = distinct(heads)
    return Sets.from_pairs(len(disjuncts), np.searchsorted(disjuncts, heads), node[leaves])


def flat_leaves(clauses: Clauses) -> tuple[Pairs, Ints] | None:
    """The leaves in order and the clause of each, if every clause is a plain disjunction."""
    owners, leaves = clauses.formulas.leaves
    return (clauses.pairs.take(leaves), owners) if clauses.formulas.is_flat.all() else None


@dataclass(frozen=True, eq=False)
class Choices:
    """Choice sets between components, at most one for each."""

    owners: Ints
    arcs: Sets  # For each component, its set without itself. An owner whose set is empty cannot be satisfied.

    @cached_property
    def mutual(self) -> Bools:
        """For each arc, whether its reverse is one too."""
        tails, heads, n = self.arcs.owners, self.arcs.members, len(self.arcs)
        keys, reverses = tails * n + heads, heads * n + tails
        return keys[np.minimum(np.searchsorted(keys, reverses), len(keys) - 1)] == reverses

    @cached_property
    def strong(self) -> Ints:
        return graphs.strong_components(self.arcs)

    @cached_property
    def on_cycle(self) -> Bools:
        return self.strong[self.arcs.owners] == self.strong[self.arcs.members]

    @cached_property
    def sinks(self) -> Ints:
        """One component from each strong component that no arc leaves."""
        sample = np.empty(int(self.strong.max()) + 1, np.int64)
        sample[self.strong] = np.arange(len(self.strong))
        return np.delete(sample, self.strong[self.arcs.owners[~self.on_cycle]])

    @property
    def is_symmetric(self) -> bool:
        return bool(self.mutual[self.on_cycle].all())

    @property
    def firsts(self) -> tuple[Ints, Ints]:
        """One arc from each component that has any."""
        tails = np.flatnonzero(self.arcs.sizes)
        return tails, self.arcs.members[self.arcs.starts[tails]]


def choice_sets(model: Model) -> Choices | None:
    """If each clause is a plain disjunction whose leaves share a row, and no component owns two."""
    clauses = model[Clauses]
    if (flat := flat_leaves(clauses)) is None:
        return None
    pairs, clause = flat
    first = np.searchsorted(clause, np.arange(len(clauses)))
    a_shared, b_shared = (
        np.logical_and.reduceat((pairs.a == end[clause]) | (pairs.b == end[clause]), first)
        for end in (pairs.a[first], pairs.b[first])
    )
    if not (a_shared | b_shared).all():
        return None
    owner, component = np.where(a_shared, pairs.a[first], pairs.b[first]), model.components.of_row
    if len(distinct(component[owner])) < len(owner):
        return None
    tails, heads = component[owner[clause]], component[pairs.a + pairs.b - owner[clause]]
    arcs = Sets.from_pairs(model.components.count, tails[tails != heads], heads[tails != heads])
    return Choices(component[owner], arcs)


def sparse_choice_graph(model: Model, choices: Choices) -> Sets:
    """The cannot-links, with one choice from each cannot-link choice set."""
    cannot, (tails, heads) = model[CannotLinks].contract(model.components.of_row), choices.firsts
    return graphs.from_edges(len(choices.arcs), np.r_[tails, cannot.a], np.r_[heads, cannot.b])


def one_owner_a_group(model: Model, choices: Choices) -> bool:
    """Whether no two owners are tied by cannot-links, which then act as one-member choice sets."""
    cannot = model[CannotLinks].contract(model.components.of_row)
    _, group = connected_components(model.components.count, cannot.a, cannot.b)
    return len(distinct(group[choices.owners])) == len(choices.owners)


def anchor(clauses: Clauses) -> int | None:
    """The row that every leaf mentions, if every clause has two leaves."""
    pairs = clauses.pairs
    if (clauses.formulas.sizes != 3).any():
        return None
    return next((int(r) for r in (pairs.a[0], pairs.b[0]) if ((pairs.a == r) | (pairs.b == r)).all()), None)


def equations(clauses: Clauses) -> list[tuple[list[int], int]] | None:
    """Each formula as rows and the parity of their labels, if with two clusters it says just that."""
    is_short = clauses.formulas.sizes < 7  # `a and b or c and d` is the least.
    if len(clauses) > _MAX_EQUATIONS or is_short.any():
        return None
    found = []
    for index in range(len(clauses)):
        one = clauses.take(np.array([index]))
        rows = distinct(np.r_[one.pairs.a, one.pairs.b])
        if len(rows) > _MAX_EQUATION_ROWS:
            return None
        bits = np.arange(1 << len(rows)) >> np.arange(len(rows))[:, None] & 1
        same = bits[np.searchsorted(rows, one.pairs.a)] == bits[np.searchsorted(rows, one.pairs.b)]
        truth = Evaluator(one.formulas)((same != one.pairs.same[:, None]).astype(np.float64))[0] == 0
        matters, parity = truth[1 << np.arange(len(rows))] != truth[0], int(not truth[0])
        if not np.array_equal(truth, bits[matters].sum(axis=0) % 2 == parity):
            return None
        found.append((rows[matters].tolist(), parity))
    return found
