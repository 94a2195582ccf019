"""Multilevel refinement over partitions, on the coordinator's side.

It chooses how rows merge into coarse nodes, clusters those by the local search, and has the workers divide the nodes
on the clusters' boundaries.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from dask.delayed import Delayed

from knowclust.backends.memetic import distances
from knowclust.backends.search.coarsening import SAMPLE_A_LEAF, Tree, boxes, numbered
from knowclust.backends.search.solve import for_sum_of_squares, search
from knowclust.backends.search.tuning import Tuning as SearchTuning
from knowclust.compiler import bound
from knowclust.distributed import nodes as on_workers
from knowclust.distributed.accepted import refusal, span_of
from knowclust.distributed.cluster import Runner, merged, shared, task
from knowclust.distributed.coarse_model import CoarseModel
from knowclust.distributed.compiled import Compiled
from knowclust.distributed.nodes import (
    LEAST_WEIGHT,
    FirstNodes,
    Labelling,
    Nodes,
    Refinement,
    Regrouping,
    RowClasses,
    columns_of,
)
from knowclust.distributed.partitions import POSITION
from knowclust.distributed.quantities import leaves_of
from knowclust.distributed.tuning import DaskTuning
from knowclust.support.arrays import Bools, Floats, Ints
from knowclust.support.budget import Budget
from knowclust.support.geometry.neighbours import nearest_rows
from knowclust.support.interrupt import Stopped

_NODES_ACROSS = {1: 32, 2: 12, 3: 6}  # By dimension: how many nodes make up a diameter bound at first.


@dataclass(frozen=True, eq=False)
class Level:
    """Nodes, and where the workers keep each row's."""

    nodes: Nodes
    memberships: list[Delayed]


@dataclass(frozen=True, eq=False)
class Solved:
    level: Level
    of_replicated: Ints
    of_node: Ints
    feasible: bool


class DistributedSearch:
    def __init__(self, compiled: Compiled, budget: Budget) -> None:
        self.runner, self.compiled, self.budget = Runner(compiled.runner), compiled, budget
        self.k, self.tuning = compiled.links.k, budget.tuned(DaskTuning)
        coarse = budget.tuned(SearchTuning)
        self.target, self.few_rows = coarse.coarse_size(self.k), coarse.few_rows_a_cluster * self.k
        self.replicated_coordinates, self.columns = columns_of(compiled.program, compiled.quantities)
        self.limits = self._limits()
        self.classes = self._classes()
        self.local_rows = self.runner.kept(
            compiled.on_partitions(on_workers.local_rows_of, shared(self.classes))
        )

    def labels(self) -> list[Delayed] | None:
        """For each partition, if the nodes could be made to meet every rule."""
        solved = None
        with suppress(Stopped):
            self.budget.progress("coarsening", None)
            solved = self._solved(self._first_level(), None)
            for iteration in range(1, 0 if self.classes.alone else self.tuning.most_refinements + 1):
                if solved.feasible and iteration > self.tuning.refinements:
                    break
                self.budget.progress(f"refining, round {iteration}", None)
                finer = self._solved(self._refined(solved.level, self._finer(solved, iteration)), solved)
                solved = finer if finer.feasible or not solved.feasible else solved
            edges = self._margins(solved)
            for iteration in range(1, 0 if edges is None else self.tuning.regroupings + 1):
                self.budget.progress(f"regrouping, round {iteration}", None)
                level, before = self._regrouped(solved, np.array(edges)), solved
                if (after := self._solved(level, before)).feasible:
                    solved = after
                moved = level.nodes.sizes @ (after.of_node != before.of_node[level.nodes.parents])
                if solved is before or moved < 1e-3 * self.compiled.n:
                    break
        if solved is None or not solved.feasible:
            return None
        answer = shared(self._labelling(solved))
        pairs = zip(self.local_rows, solved.level.memberships, strict=True)
        return self.runner.kept([task(Labelling.labels, answer, *pair) for pair in pairs])

    def _limits(self) -> Floats:
        """For each metric, the least diameter that a rule speaks of."""
        metrics = self.compiled.quantities.metrics
        limits = np.full(len(metrics), np.inf)
        for _, leaf in leaves_of(self.compiled.program):
            if isinstance(leaf, bound.Bounded):
                at, least = metrics.index(leaf.data), float(leaf.bound.at(self.k).min(initial=np.inf))
                limits[at] = min(limits[at], leaf.data.to_line(max(least, 0.0)))
        return limits

    def _classes(self) -> RowClasses:
        compiled, quantities = self.compiled, self.compiled.quantities
        sets = [
            (at, int(which))
            for at, row_sum in enumerate(quantities.row_sums)
            for which in (() if row_sum.rows is None else np.flatnonzero(compiled.own[at].rows))
        ]
        sizes = np.array([compiled.own[at].rows[which] for at, which in sets])
        order, few = np.argsort(sizes, kind="stable"), np.zeros(len(sets), np.bool_)
        few[order] = (sizes[order] < self.few_rows) & (np.cumsum(sizes[order]) <= self.target / 2)
        # A mean can be adjusted only if large values are in other nodes than small ones.
        two_sided = {
            quantities.place(measure.rows, measure.cells)
            for _, leaf in leaves_of(compiled.program)
            for _, measure in (leaf.terms if isinstance(leaf, bound.Compare) else ())
            if measure.cells is not None and (measure.kind == "mean" or len(leaf.terms) > 1)  # type: ignore[union-attr]
        }
        whole = compiled.whole
        splits = [
            (at, float(whole[at].sums.sum() / max(whole[at].rows.sum(), 1))) for at in sorted(two_sided)
        ]
        return RowClasses(sets, few, splits, compiled.own[0].rows[0] <= 2 * self.target)

    def _first_level(self) -> Level:
        rate = SAMPLE_A_LEAF * self.target / self.compiled.n
        samples = [task(on_workers.sample_of, local, rate) for local in self.local_rows]
        sample = self.runner.result(merged(on_workers.joined, samples), self.budget.expired)
        plan = shared(self._first_nodes(*sample))
        level = self._level([task(FirstNodes.place, plan, local) for local in self.local_rows])
        nodes, nowhere = level.nodes, np.zeros(len(level.nodes), np.bool_)
        across = self._narrowing(nodes, [~nowhere] * len(self.columns), 1)
        return (
            self._refined(level, Refinement(nodes.keys, nodes.low, nodes.high, across, nowhere))
            if (across > 1).any()
            else level
        )

    def _first_nodes(self, coordinates: Floats, weights: Floats, classes: Ints) -> FirstNodes:
        """As fine as makes about the target number of nodes, going by the sample."""
        compiled, target = self.compiled, self.target
        assert compiled.program.objective.metric is not None
        d = compiled.program.objective.metric.points.shape[1]
        sides = np.zeros(coordinates.shape[1])
        for part, limit in zip(self.columns, self.limits, strict=True):
            sides[part] = min(limit, 1e300) / (8 if part.stop - part.start == 1 else 3)
        plan = FirstNodes(None, sides[d:])
        if not len(coordinates):
            return plan
        if numbered(classes)[0] > target:
            origin = compiled.quantities.origins[(self.classes.sets + self.classes.splits)[-1][0]]
            why = f"with the rules before it, it tells more than {target:,} kinds of row apart"
            raise refusal(span_of(compiled.program, origin), why)
        while numbered(plan.keys(coordinates, classes))[0] > target and np.isfinite(plan.sides).all():
            plan = FirstNodes(None, np.maximum(2 * plan.sides, 1e-9 * np.ptp(coordinates[:, d:], axis=0)))
        leaves = target
        while True:
            plan = replace(
                plan, tree=Tree.grown(coordinates[:, :d], np.maximum(weights, LEAST_WEIGHT), leaves)
            )
            # Nodes with one row in the sample stand for about as many more that have none.
            counts = np.bincount(numbered(plan.keys(coordinates, classes))[1])
            expected = len(counts) + np.count_nonzero(counts == 1)
            if expected <= 1.25 * target or leaves <= 4 * self.k:
                return plan
            leaves = max(int(leaves * (target / expected) ** 1.2), 4 * self.k)

    def _level(self, memberships: list[Delayed]) -> Level:
        memberships = self.runner.kept(memberships)
        parts = [task(Nodes.of, *pair) for pair in zip(self.local_rows, memberships, strict=True)]
        return Level(self.runner.result(merged(Nodes.merge, parts), self.budget.expired), memberships)

    def _refined(self, level: Level, refinement: Refinement | Regrouping) -> Level:
        how = shared(refinement)
        return self._level(
            [
                task(type(refinement).place, how, *pair)
                for pair in zip(self.local_rows, level.memberships, strict=True)
            ]
        )

    def _solved(self, level: Level, before: Solved | None) -> Solved:
        coarse, budget, start = CoarseModel(self.compiled, self.classes, level.nodes), self.budget, None
        model = coarse.model(self.k)
        if before is not None:
            start = coarse.row_labels(before.of_replicated, before.of_node[level.nodes.parents])
            budget = replace(
                budget, effort=self.tuning.polishing_effort if before.feasible else budget.effort / 4
            )
        if len(model.counts) and model.components.count >= self.k:
            attempt = search(
                for_sum_of_squares(model),
                budget,
                start if start is not None and start.max() == self.k - 1 else None,
            )
            labels, feasible = attempt.labels, attempt.feasible
        else:  # These nodes cannot meet the rules, which says nothing of finer ones.
            labels, feasible = np.zeros(coarse.n, np.int64), False
        return Solved(level, labels[: coarse.replicated], labels[coarse.leaders], feasible)

    def _narrowing(self, nodes: Nodes, chosen: list[Bools], fineness: int) -> Ints:
        """Slices that make the chosen nodes small beside each diameter bound, as far as there is room for more nodes."""
        sides, extent = np.full(nodes.low.shape, np.inf), nodes.high - nodes.low
        for part, limit, which in zip(self.columns, self.limits, chosen, strict=True):
            sides[which, part] = limit / _NODES_ACROSS[part.stop - part.start] / fineness
        across = np.clip(extent / (sides + 1e-200), 1, 64)
        while np.minimum(np.ceil(across).prod(axis=1), nodes.sizes).sum() > len(nodes) + self.target:
            across = np.maximum(across / 1.2, 1)
        return np.ceil(across).astype(np.int64)

    def _finer(self, solved: Solved, iteration: int) -> Refinement:
        """How to divide the nodes where clusters meet, and those that make a cluster wide."""
        nodes, labels = solved.level.nodes, solved.of_node
        means, d = nodes.means, nodes.d
        across = self._narrowing(
            nodes, [self._outermost(solved, at) for at in range(len(self.columns))], 2**iteration
        )
        border = np.ones(len(nodes), np.bool_)
        if len(nodes) > self.tuning.neighbours and labels.any():
            border = (
                labels[nearest_rows(means, self.tuning.neighbours, self.budget.expired)[1]] != labels[:, None]
            ).any(axis=1)
        extent = (nodes.high - nodes.low)[:, :d]
        scatter = border * (nodes.sizes > 1) * nodes.masses * np.square(extent).sum(axis=1)
        chosen = np.argsort(-scatter, kind="stable")[: min(self.target // 2, np.count_nonzero(scatter))]
        for column in np.argsort(-extent[chosen], axis=1, kind="stable").T[:2]:
            across[chosen, column] = np.maximum(across[chosen, column], 2)
        fragmented = np.zeros(len(nodes), np.bool_)
        if not solved.feasible:
            able = np.flatnonzero(border & (nodes.sizes > 1))
            fragmented[np.random.default_rng(iteration).permutation(able)[: self.target // 8]] = True
            across[fragmented] = 1
        refinement = Refinement(nodes.keys, nodes.low, nodes.high, across, fragmented)
        if len(nodes) > 6 * self.target or not solved.feasible:
            return refinement
        centres = self._centres(solved)
        return replace(
            refinement, centres=centres, choices=distances.shortlists(means, centres, self.tuning.choices)[0]
        )

    def _centres(self, solved: Solved) -> Floats:
        nodes, objective = solved.level.nodes, self.compiled.program.objective
        own = (
            np.ones(len(solved.of_replicated))
            if objective.weights is None
            else objective.weights + LEAST_WEIGHT
        )
        points = np.concatenate([self.replicated_coordinates[:, : nodes.d], nodes.means])
        return distances.means(
            points, np.r_[own, nodes.masses], np.r_[solved.of_replicated, solved.of_node], self.k
        )

    def _margins(self, solved: Solved) -> Sequence[float] | None:
        """None where regrouping would not help, or would make too many nodes. It gives up their boxes."""
        nodes, k = solved.level.nodes, self.k
        if (
            not solved.feasible
            or self.columns
            or self.classes.alone
            or nodes.d < self.tuning.regrouping_features
            or k < 2
        ):
            return None
        classes = len(np.unique(nodes.member[nodes.sizes > 1], axis=0)) * 2 ** len(self.classes.splits)
        return next(
            (edges for edges in self.tuning.margins if classes * k * k * len(edges) <= 12 * self.target), None
        )

    def _regrouped(self, solved: Solved, edges: Floats) -> Level:
        level = solved.level
        return self._refined(
            level, Regrouping(level.nodes.keys, solved.of_node, self._centres(solved), edges)
        )

    def _outermost(self, solved: Solved, at: int) -> Bools:
        """The nodes that may be as far from another of their cluster as the diameter bound."""
        nodes, labels, part = solved.level.nodes, solved.of_node, self.columns[at]
        low, high = nodes.low[:, part], nodes.high[:, part]
        middle = (boxes(low, labels, self.k)[0][labels] + boxes(high, labels, self.k)[1][labels]) / 2
        radius = np.linalg.norm(np.maximum(high - middle, middle - low), axis=1)
        return radius + boxes(radius[:, None], labels, self.k)[1][labels, 0] >= 0.98 * self.limits[at]

    def _labelling(self, solved: Solved) -> Labelling:
        nodes, replicated = solved.level.nodes, self.compiled.setup.replicated[POSITION].to_numpy()
        numbers = np.arange(self.k)
        if all(rule.cluster_numbers is None for rule in self.compiled.program.rules):
            first = np.full(self.k, self.compiled.length)
            np.minimum.at(first, np.r_[solved.of_replicated, solved.of_node], np.r_[replicated, nodes.first])
            numbers = np.argsort(np.argsort(first))
        return Labelling(nodes.keys, numbers[solved.of_node], replicated, numbers[solved.of_replicated])
