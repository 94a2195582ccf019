"""Correlation clustering, or minimum multicut: each connected component of the positive links is solved by itself.

Each gets the noising method (Charon and Hudry) round the Leiden algorithm, until cycle packing proves it or nothing gains.
Branch and cut takes those that are left, if they are small. Only rules that survive a split can be kept in this way.
"""

from dataclasses import dataclass, replace

import numpy as np

from knowclust.backends.multicut.branch_and_cut import BranchAndCut, is_closed
from knowclust.backends.multicut.graph import SignedGraph, components
from knowclust.backends.multicut.leiden import crossover, leiden, split_at_no_cost
from knowclust.backends.multicut.packing import packed_bounds
from knowclust.backends.multicut.tuning import MulticutTuning
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.term import EACH
from knowclust.compiler.terms.linear import Cliques, Linear
from knowclust.compiler.terms.links import CannotLinks, MustLinks, SoftLinks
from knowclust.support.arrays import Bools, Floats, Ints, Sets, Sparse, offsets, renumbered
from knowclust.support.budget import Budget
from knowclust.support.threads import Pool


@dataclass(frozen=True, eq=False)
class Multicut:
    labels: Ints  # They meet the hard rules of the relaxation, if anything does.
    gap: float  # No clustering that meets those has a soft cost that is lower by more. It is 0 if proved.
    positive: float  # The cost of all the positive links.


def relaxation(model: Model) -> Model:
    """The rules that this method keeps, at any k: links, and hard upper bounds on sums with no negative part."""
    sums = model[Linear]
    is_capacity = sums.is_hard & (sums.cluster == EACH) & sums.monotony[0] if len(sums) else sums.is_hard
    kept = [model[kind] for kind in (MustLinks, CannotLinks, SoftLinks, Cliques)]
    return replace(model.relaxed(), count_rules=()).with_terms([*kept, sums.take(is_capacity)])


def solve(model: Model, budget: Budget, start: Ints | None = None) -> Multicut:
    """For a `relaxation`. It does no worse than `start`, which meets its hard rules."""
    tuning = budget.tuned(MulticutTuning)
    batches, positive = _Batches(model, tuning), 0.0
    allowance = budget.effort * (tuning.work_an_edge + tuning.work / max(1, len(batches.weight)))

    def search(number: int) -> _Search:
        one = _Search(batches.graph(number), budget, np.random.default_rng([budget.seed, number]))
        if start is not None:
            one.labels = renumbered(start[model.components.first_rows[batches.nodes[number]]])
        return one.run(allowance * len(one.graph.a))

    with Pool(budget.threads) as pool:
        searches = pool.map(search, range(len(batches.nodes)))
        if sum(len(one.graph.a) for one in searches) < tuning.proved_edges * budget.effort:
            unproved = [one for one in searches if len(one.nodes)]
            for one in unproved:
                one.prove(replace(budget, effort=budget.effort / len(unproved)))
    labels, count = np.arange(model.components.count), model.components.count
    for number, one in enumerate(searches):
        labels[batches.nodes[number]], count = count + one.labels, count + int(one.labels.max()) + 1
        positive += one.positive
    return Multicut(renumbered(labels)[model.components.of_row], sum(one.gap for one in searches), positive)


class _Batches:
    """The must-link components that have a positive link, in batches of whole connected components."""

    def __init__(self, model: Model, tuning: MulticutTuning) -> None:
        soft, hard, count = model[SoftLinks], model[CannotLinks], model.components.count
        group = model.components.of_row
        a, b = np.concatenate([soft.a, hard.a]), np.concatenate([soft.b, hard.b])
        a, b = (a, b) if count == model.n else (group[a], group[b])
        weight = np.r_[
            np.where(soft.same, soft.weight, -soft.weight) * model.penalty, np.full(len(hard), -np.inf)
        ]
        component = components(count, a[weight > 0], b[weight > 0])
        owner = component[a]
        owner[(owner != component[b]) | (a == b)] = -1
        edges = np.bincount(owner + 1, minlength=component.max() + 2)[1:]
        batch = renumbered(offsets(edges)[:-1][edges > 0] // tuning.batch_edges)
        batch_of = np.full(len(edges) + 1, -1)
        batch_of[np.flatnonzero(edges)] = batch
        self.nodes = Sets.grouping(batch_of[component], int(batch.max(initial=-1)) + 1)
        self.edges = Sets.grouping(batch_of[owner], len(self.nodes))
        self.number = np.empty(count, np.int64)  # Within its batch.
        self.number[self.nodes.members] = (
            np.arange(len(self.nodes.members)) - self.nodes.starts[self.nodes.owners]
        )
        self.a, self.b, self.weight = a, b, weight
        sums = Linear.join([model[Linear], model[Cliques]])
        uses = sums.counted_rows()
        self.demands = Sparse.summing(count, group[uses.members], uses.owners, uses.values)
        self.capacity = sums.bounds.high

    def graph(self, batch: int) -> SignedGraph:
        edges, demands = self.edges[batch], self.demands.take(self.nodes[batch])
        used, resources = np.unique(demands.members, return_inverse=True)
        ends = self.number[self.a[edges]], self.number[self.b[edges]]
        graph = SignedGraph.of(
            *ends, self.weight[edges], replace(demands, members=resources), self.capacity[used]
        )
        return graph.contracted(np.arange(graph.node_count))


class _Search:
    """One batch. `graph`, `nodes`, `component` and `bounds` are of its components that are still open."""

    def __init__(self, graph: SignedGraph, budget: Budget, rng: np.random.Generator) -> None:
        self.graph, self.budget, self.tuning, self.rng = graph, budget, budget.tuned(MulticutTuning), rng
        self.nodes, self.labels = np.arange(graph.node_count), np.arange(graph.node_count)
        self.component = components(graph.node_count, graph.a, graph.b)
        self.bounds, self.positive = np.zeros(self.component.max() + 1), float(graph.weight.clip(0).sum())

    @property
    def gap(self) -> float:
        return float((self._costs() - self.bounds).sum()) if len(self.nodes) else 0.0

    def run(self, allowance: float) -> "_Search":
        tuning = self.tuning
        labels, work = leiden(self.graph, self.labels, self.rng)
        self._adopt(labels)
        if len(self.graph.a) > tuning.proved_edges and self.gap > tuning.frustration * self.positive:
            self._close()
            return self
        idle, rounds = np.zeros(len(self.bounds), np.int64), 0
        while True:
            is_active = idle < tuning.patience * self.budget.effort
            is_last = work >= allowance or self.budget.expired() or not is_active.any()
            if is_last or not rounds & (rounds + 1):
                labels = renumbered(self.labels[self.nodes])
                bounds, packing = packed_bounds(self.graph, labels, self.component, allowance / 8)
                self.bounds, work = np.maximum(self.bounds, bounds), work + packing
                is_open = self._close()
                idle, is_active = idle[is_open], is_active[is_open]
            if is_last or not len(self.nodes):
                return self
            before = self._costs()
            work += self._noised(is_active[self.component], rounds := rounds + 1)
            idle = np.where(self._costs() < before, 0, idle + 1)

    def prove(self, budget: Budget) -> None:
        search = BranchAndCut(
            self.graph, self.component, renumbered(self.labels[self.nodes]), self.bounds, budget
        )
        search.run()
        self._adopt(leiden(self.graph, search.labels, self.rng)[0])
        self.bounds = search.bounds
        self._close()

    def _noised(self, is_active: Bools, number: int) -> float:
        """One round on these open nodes, from single nodes and from their clusters in turn. Returns the work done."""
        if not is_active.any():
            return 0.0
        graph, nodes = self.graph if is_active.all() else self.graph.among(is_active), self.nodes[is_active]
        own = renumbered(self.labels[nodes])
        noise = self.rng.normal(0, self.tuning.noise * self.rng.uniform(0.3, 1), len(graph.a))
        noisy = graph._replace(weight=graph.weight * np.exp(noise))
        other, first = leiden(noisy, own if number % 2 else np.arange(len(own)), self.rng)
        other, second = leiden(graph, other, self.rng)
        self.labels[nodes] = len(self.labels) + crossover(graph, own, other)
        self.labels = renumbered(self.labels)
        return first + second + 50 * len(graph.a) + 30 * len(self.graph.a)

    def _adopt(self, labels: Ints) -> None:
        self.labels[self.nodes] = len(self.labels) + labels
        self.labels = renumbered(self.labels)

    def _costs(self) -> Floats:
        return self.graph.costs(self.labels[self.nodes], self.component)

    def _close(self) -> Bools:
        """Set the components aside that are proved. Returns which are not."""
        self._adopt(split_at_no_cost(self.graph, self.labels[self.nodes], self.tuning.enumerated_nodes))
        is_open = ~is_closed(self.graph, self._costs(), self.bounds)
        kept = is_open[self.component]
        self.graph, self.nodes, self.bounds = self.graph.among(kept), self.nodes[kept], self.bounds[is_open]
        self.component = offsets(is_open)[self.component[kept]]
        return is_open
