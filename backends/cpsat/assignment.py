"""The variables that put blocks in clusters, on which every rule is stated."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from ortools.sat.python import cp_model

from knowclust.backends.cpsat.linear import Terms
from knowclust.compiler.normal import NormalForm
from knowclust.support.arrays import Bools, Floats, Ints, Sets
from knowclust.support.budget import Budget
from knowclust.support.geometry import queries as geometry

Var = Any  # One of CP-SAT's variables, or the negation of one.
_ORDERED_BLOCKS = 128


class Assignment:
    """A model in which each block of a form takes one cluster, and the clusters in use are an allowed prefix.

    With `allowed` (blocks by clusters), a block takes only those clusters, and none are interchangeable.
    """

    def __init__(self, form: NormalForm, budget: Budget, allowed: Bools | None = None) -> None:
        self.form, self.budget, self.blocks = form, budget, form.blocks
        self.k = int(form.counts[-1])
        self.model = model = cp_model.CpModel()
        self.true = model.new_constant(1)
        self.false = ~self.true
        self.costs: list[
            tuple[float, Var]
        ] = []  # Soft cost: prices, none negative, of non-negative variables.
        self._same: dict[tuple[int, int], Var] = {}
        self._order: list[int] = []
        self._alike = np.zeros(0, np.int64)

        self.holds: list[
            dict[int, Var]
        ] = []  # For each block, its variable for each cluster that it may take.
        self.members: list[list[Var]] = [[] for _ in range(self.k)]
        for block in range(self.blocks.count):
            self.poll()
            clusters = range(self.k) if allowed is None else np.flatnonzero(allowed[block]).tolist()
            self.holds.append({c: self.flag() if len(clusters) > 1 else self.true for c in clusters})
            model.add_exactly_one(self.holds[block].values())
            for cluster, holds in self.holds[block].items():
                self.members[cluster].append(holds)
        self.used = [self.true if cluster < form.counts[0] else self.flag() for cluster in range(self.k)]
        self._count_clusters()
        if allowed is None:
            self._break_symmetry()

    def poll(self) -> None:
        geometry.poll(self.budget.expired)

    def flag(self) -> Var:
        return self.model.new_bool_var("")

    def clause(self, *literals: Var) -> None:
        self.model.add_bool_or(literals)

    def at(self, block: int, cluster: int) -> Var:
        return self.holds[block].get(cluster, self.false)

    def charge(self, weight: float, variable: Var) -> None:
        if weight > 0:
            self.costs.append((weight * self.form.objective.penalty, variable))

    def escape(self, weight: float) -> Var:
        """A literal that excuses a rule, at its price. A hard rule has none."""
        if weight == np.inf:
            return self.false
        self.charge(weight, missed := self.flag())
        return missed

    def same(self, a: int, b: int) -> Var:
        """A literal that is true just when these blocks share a cluster."""
        if a == b:
            return self.true
        key = (min(a, b), max(a, b))
        if key not in self._same:
            self.poll()
            shared = sorted(self.holds[a].keys() & self.holds[b].keys())
            self._same[key] = same = self.flag() if shared else self.false
            for cluster in shared:
                self.clause(~self.at(a, cluster), ~self.at(b, cluster), same)
            for one, other in (key, key[::-1]) if shared else ():
                for cluster, holds in self.holds[one].items():
                    self.clause(~same, ~holds, self.at(other, cluster))
        return self._same[key]

    def terms(self, cluster: int, blocks: Iterable[int], weights: Iterable[int]) -> Terms:
        """The sum of the weights of those blocks that the cluster holds."""
        pairs = zip(blocks, weights, strict=True)
        return [
            (weight, self.holds[block][cluster]) for block, weight in pairs if cluster in self.holds[block]
        ]

    def priced(self, prices: Floats) -> list[tuple[float, Var]]:
        """The cost of each block's cluster (blocks by clusters), less that of the block's cheapest."""
        extra = (prices - prices.min(axis=1, keepdims=True)).tolist()
        free = [(block, choices) for block, choices in enumerate(self.holds) if len(choices) > 1]
        return [
            (extra[block][cluster], holds) for block, choices in free for cluster, holds in choices.items()
        ]

    @staticmethod
    def is_true(flag: Var, solution: Ints) -> bool:
        return bool(solution[flag.index])

    def hint(self, labels: Ints) -> None:
        """Start the search from these labels of rows, renumbered to suit the breaking of symmetry."""
        of_block = np.zeros(self.blocks.count, np.int64)
        of_block[self.blocks.of_row] = np.clip(labels, 0, self.k - 1)
        alike = self._alike.tolist()
        met = [c for c in dict.fromkeys([*of_block[self._order].tolist(), *alike]) if c in alike]
        number = np.arange(self.k)
        number[met] = alike
        self.model.clear_hints()
        for choices, home in zip(self.holds, number[of_block].tolist(), strict=True):
            for cluster, holds in choices.items() if len(choices) > 1 else ():
                self.model.add_hint(holds, cluster == home)

    def labels(self, solution: Ints) -> Ints:
        """The labels of rows, from the value of each variable."""
        homes = [next(c for c, holds in choices.items() if solution[holds.index]) for choices in self.holds]
        return np.array(homes, np.int64)[self.blocks.of_row]

    def _count_clusters(self) -> None:
        counts = set(self.form.counts.tolist())
        for cluster, used in enumerate(self.used):
            self.poll()
            self.clause(~used, *self.members[cluster])
            if used is not self.true:
                self.model.add_bool_and([~holds for holds in self.members[cluster]]).only_enforce_if(~used)
                self.clause(~used, self.used[cluster - 1])
                if cluster not in counts:
                    self.clause(~self.used[cluster - 1], used)

    def _break_symmetry(self) -> None:
        """Clusters that no rule names are numbered in the order in which some chosen blocks enter them."""
        self._alike = np.setdiff1d(np.arange(self.k), self.form.cluster_rules.cluster)
        self._order = _most_constrained(self.form, _ORDERED_BLOCKS)
        alike = self._alike.tolist()
        entered = [self.false] * len(alike)
        for rank, block in enumerate(self._order if len(alike) > 1 else ()):
            self.poll()
            for place in range(1, len(alike)):
                self.clause(~self.at(block, alike[place]), entered[place - 1])
            for place, cluster in enumerate(alike[:-1][: rank + 1]):
                before, entered[place] = entered[place], self.flag()
                self.model.add_max_equality(entered[place], [before, self.at(block, cluster)])


def _most_constrained(form: NormalForm, count: int) -> list[int]:
    """Blocks, each with the most cannot-links to those before it. So a clique comes first, and is pinned."""
    blocks = form.blocks
    a, b = blocks.of_row[form.cannot.a], blocks.of_row[form.cannot.b]
    rivals = Sets.from_pairs(blocks.count, np.r_[a, b], np.r_[b, a])
    score = rivals.sizes / (blocks.count + 1)
    if len(form.cliques):
        largest = form.cliques.rows[int(form.cliques.rows.sizes.argmax())]
        score[blocks.of_row[largest]] += len(largest) if len(largest) > rivals.sizes.max() else 0
    order = []
    for _ in range(min(count, blocks.count)):
        order.append(block := int(score.argmax()))
        score[rivals[block]] += 1
        score[block] = -np.inf
    return order
