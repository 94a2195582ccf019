"""The fewest moves when few rules are violated: a bounded search tree, by iterative deepening.

Some component that a violated entry depends on must move, so each such move is a branch. The number of moves allowed
grows from the least that could do, so the first repair found has the fewest. The search then goes on at that number
for the least cost. It knows terms only by their violations and scopes.
"""

import math

import numpy as np

from knowclust.backends.repair.instance import Finding, Instance, Violated
from knowclust.compiler.model.clustering import Clustering, Region
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.term import Closure
from knowclust.compiler.terms.links import CannotLinks, MustLinks
from knowclust.support.arrays import Bools, Floats, Ints, distinct, no_ints

_Branches = tuple[Ints, Ints, int]  # Components that may go anywhere; and others that may enter one cluster.


class SearchTree:
    def __init__(self, instance: Instance) -> None:
        self.instance, self.tuning, self.labels = instance, instance.tuning, instance.start.copy()
        self.work_left = self.tuning.tree_work * instance.budget.effort
        self.path: dict[int, int] = {}  # The components that are placed, and where.
        self.seen: set[frozenset[tuple[int, int]]] = set()
        self.best: Ints | None = None
        self.least_cost = self.next_limit = math.inf
        self.is_complete = True  # Whether no branch has been left out.
        self.is_measured = instance.model.n <= self.tuning.measured_rows
        self.is_concerned = instance.clusters_concerned(instance.start, instance.violated_at_start)
        self.subproblems: dict[bytes, tuple[Region, Model | None]] = {}

    def search(self, bound: float) -> Finding:
        """From a bound that is known already."""
        limit = bound - self.instance.forced
        while self.best is None and limit < math.inf and not self._is_spent():
            self.next_limit, self.seen = math.inf, set()
            self._visit(limit, 0.0, 0.0)
            if self.best is None and self.is_complete:
                bound = self.instance.forced + self.next_limit
            limit = self.next_limit
        return Finding(self.best, bound, self.is_complete or not self.is_measured)

    def _is_spent(self) -> bool:
        is_spent = self.work_left < 0 or self.instance.budget.expired()
        self.is_complete &= not is_spent
        return is_spent

    def _visit(self, limit: float, moves: float, change: float) -> None:
        """`moves` counts those beyond the forced ones, and `change` is in the sum of squares.

        Divided components are placed first. After that, each that can still move is where it was.
        """
        instance = self.instance
        if len(unplaced := instance.divided[len(self.path) :]):
            branches: _Branches | None = unplaced[:1], no_ints(), 0
        elif moves == limit and self.path and not self._is_valid():
            self.next_limit = min(self.next_limit, moves + 1)
            return
        else:
            branches = None if moves == limit and self.path else self._fewest_branches()
        if branches is None:
            self._record(change)
            return
        components, targets, extra, changes = self._moves(*branches)
        self.next_limit = min(self.next_limit, moves + extra[moves + extra > limit].min(initial=math.inf))
        within = np.flatnonzero(moves + extra <= limit)
        is_estimated = not (self.is_measured or instance.model.has_soft or len(unplaced) > 1)
        for index in within[np.argsort(changes[within], kind="stable")]:
            if (is_estimated and change + changes[index] >= self.least_cost) or self._is_spent():
                break
            component, before = int(components[index]), self.labels[components[index]]
            self.path[component] = self.labels[component] = int(targets[index])
            if (key := frozenset(self.path.items())) not in self.seen:
                self.seen.add(key)
                self._visit(limit, moves + extra[index], change + changes[index])
            self.labels[component] = before
            del self.path[component]

    def _record(self, change: float) -> None:
        model, cost = self.instance.model, change
        if self.is_measured or model.has_soft:
            clustering = self.instance.clustering(self.labels)
            cost = model.soft_cost(clustering) + (
                model.objectives[-1].value(clustering) if self.is_measured else change
            )
            self._charge(model.n)
        if cost < self.least_cost:
            self.least_cost, self.best = cost, self.labels.copy()

    def _charge(self, rows: float) -> None:
        self.work_left -= (rows + self.tuning.node_work) * (1 + len(self.instance.model.terms))

    def _is_valid(self) -> bool:
        """Of a leaf. Nothing is violated outside the clusters that were concerned or have changed."""
        instance = self.instance
        # Links alone take less time to check than to restrict.
        if instance.model.n > self.tuning.whole_rows and not instance.hard.only(MustLinks, CannotLinks):
            placed, is_inside = list(self.path), self.is_concerned.copy()
            is_inside[instance.start[placed]] = is_inside[self.labels[placed]] = True
            region, model = self._subproblem(is_inside)
            if model is not None:
                self._charge(model.n)
                labels = np.searchsorted(
                    region.clusters, self.labels[instance.components.of_row[region.rows]]
                )
                return model.is_met_by(Clustering(labels, model.k))
        self._charge(instance.model.n)
        return instance.hard.is_met_by(instance.clustering(self.labels))

    def _subproblem(self, is_inside: Bools) -> tuple[Region, Model | None]:
        if (key := is_inside.tobytes()) not in self.subproblems:
            instance = self.instance
            region = Region.of(instance.clustering(instance.start), np.flatnonzero(is_inside))
            self.subproblems = {key: (region, instance.hard.optimising().restrict(region))}
            self.work_left -= instance.model.n / 2
        return self.subproblems[key]

    def _fewest_branches(self) -> _Branches | None:
        """Of a violation that leaves few choices; None if there is no violation."""
        instance, k = self.instance, self.instance.k
        self._charge(instance.model.n * bool(self.path))
        violated = instance.violated(self.labels) if self.path else instance.violated_at_start
        choices = [self._branches(found) for found in violated]
        for empty in np.flatnonzero(np.bincount(self.labels, minlength=k) == 0)[:1]:
            choices.append((no_ints(), np.arange(len(self.labels)), int(empty)))
        if not choices:
            return None
        leaving, entering, cluster = min(choices, key=lambda choice: len(choice[0]) * k + len(choice[1]))
        placed = list(self.path)
        return leaving[~np.isin(leaving, placed)], entering[~np.isin(entering, placed)], cluster

    def _branches(self, violated: Violated) -> _Branches:
        entry, of_row = violated.term.take(np.array([0])), self.instance.components.of_row
        scope = entry.scope
        components = np.arange(len(self.labels)) if scope is None else distinct(of_row[scope.members])
        if violated.clusters is None:
            return components, no_ints(), 0
        cluster = int(violated.clusters[0][0])
        is_inside = self.labels[components] == cluster
        # If every part of a valid cluster is valid, then no newcomer mends an invalid one.
        return (
            components[is_inside],
            components[~is_inside & (Closure.SPLIT not in entry.closed_under)],
            cluster,
        )

    def _moves(self, leaving: Ints, entering: Ints, cluster: int) -> tuple[Ints, Ints, Floats, Floats]:
        """Each branch's component and target, the rows that it moves, and about what it adds to the sum of squares."""
        instance, k = self.instance, self.instance.k
        if instance.components.sizes[np.r_[leaving, entering]].sum() * k > self.tuning.tree_moves:
            self.is_complete, leaving, entering = False, no_ints(), no_ints()
        components = np.r_[leaving, entering]
        rows = instance.components.rows.take(components)
        self.work_left -= len(rows.members) * k + self.tuning.node_work
        is_branch = instance.homes[components, None] != np.arange(k)
        is_branch[len(leaving) :] &= np.arange(k) == cluster
        changes = np.add.reduceat(instance.single_move_costs(rows.members), rows.starts[:-1])
        which, targets = np.nonzero(is_branch)
        return components[which], targets, instance.extra_moves(components)[is_branch], changes[is_branch]
