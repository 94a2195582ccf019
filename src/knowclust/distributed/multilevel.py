"""Multilevel refinement over partitions, on the coordinator's side.

It chooses how rows merge into coarse nodes, clusters those by the local search, and has the workers divide the nodes
on the clusters' boundaries.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from dask.delayed import Delayed

from knowclust.backends.memetic import distances
from knowclust.backends.memetic.items import Items
from knowclust.backends.memetic.population import PopulationTuning
from knowclust.backends.routing.lexicographic import Priced
from knowclust.backends.search import coarsening
from knowclust.backends.search.coarsening import Tree, boxes
from knowclust.backends.search.previous import with_names_settled
from knowclust.backends.search.serving import serving
from knowclust.backends.search.solve import Attempt, for_sum_of_squares, general_descent, search
from knowclust.backends.search.tuning import Tuning as SearchTuning
from knowclust.compiler import bound
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.site_metric import Coordinates
from knowclust.distributed import nodes as on_workers
from knowclust.distributed.accepted import refusal, span_of
from knowclust.distributed.cluster import Runner, merged, shared, task
from knowclust.distributed.coarse_model import CoarseModel
from knowclust.distributed.compiled import Compiled
from knowclust.distributed.nodes import LEAST_WEIGHT, Labelling, Nodes, Refinement, Regrouping, RowClasses
from knowclust.distributed.partitions import POSITION
from knowclust.distributed.quantities import leaves_of
from knowclust.distributed.tuning import DaskTuning
from knowclust.support.arrays import Bools, Floats, Ints
from knowclust.support.budget import Budget
from knowclust.support.geometry.neighbours import nearest_rows
from knowclust.support.interrupt import Stopped
from knowclust.support.threads import Pool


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
        self.columns = on_workers.columns_of(compiled.program, compiled.quantities)[1]
        self.limits = self._limits()
        self.classes = self._classes()
        self.local_rows = self.runner.kept(compiled.on_partitions(on_workers.local_rows_of, self.classes))

    def labels(self) -> list[Delayed] | None:
        """For each partition, if the nodes could be made to meet every rule."""
        solved = None
        with suppress(Stopped):
            for better in self._levels():
                solved = better
        if solved is None or not solved.feasible:
            return None
        answer = shared(self._labelling(solved))
        pairs = zip(self.local_rows, solved.level.memberships, strict=True)
        return self.runner.kept([task(Labelling.labels, answer, *pair) for pair in pairs])

    def _levels(self) -> Iterator[Solved]:
        """The best clustering so far, after each level."""
        self.budget.progress("coarsening", None)
        yield (solved := self._solved(self._first_level(), None))
        for iteration in range(1, 0 if self.classes.alone else self.tuning.most_refinements + 1):
            if solved.feasible and iteration > self.tuning.refinements:
                break
            self.budget.progress(f"refining, round {iteration}", None)
            finer = self._solved(self._refined(solved.level, self._finer(solved, iteration)), solved)
            yield (solved := finer if finer.feasible or not solved.feasible else solved)
        edges = self._margins(solved)
        for iteration in range(1, 0 if edges is None else self.tuning.regroupings + 1):
            self.budget.progress(f"regrouping, round {iteration}", None)
            how = Regrouping(solved.level.nodes.keys, solved.of_node, self._centres(solved), np.array(edges))
            level, before = self._refined(solved.level, how), solved
            if not (solved := self._solved(level, before)).feasible:
                return
            yield solved
            moved = level.nodes.sizes @ (solved.of_node != before.of_node[level.nodes.parents])
            if moved < 1e-3 * self.compiled.n:
                return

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
        compiled, target = self.compiled, self.target
        rate = coarsening.SAMPLE_A_LEAF * target / compiled.n
        samples = [task(on_workers.sample_of, local, rate) for local in self.local_rows]
        sample = self.runner.result(merged(on_workers.joined, samples), self.budget.expired)
        if not len(sample[2]):
            return self._placed(None)[0]
        if coarsening.numbered(sample[2])[0] > target:
            origin = compiled.quantities.origins[(self.classes.sets + self.classes.splits)[-1][0]]
            why = f"with the rules before it, it tells more than {target:,} kinds of row apart"
            raise refusal(span_of(compiled.program, origin), why)
        level = coarsening.first_nodes(sample, self.k, target, self._placed)
        nodes, needed = level.nodes, self._slices(level.nodes)
        # Unlike one process, this needs the rules met on whole boxes, so much coarser cuts are worth many more nodes.
        slices = np.maximum(_at_most(needed, nodes, target), _at_most(needed / 3, nodes, 8 * target))
        if (slices == 1).all():
            return level
        nowhere = np.zeros(len(nodes), np.bool_)
        return self._refined(level, Refinement(nodes.keys, nodes.low, nodes.high, slices, nowhere))

    def _placed(self, tree: Tree | None) -> tuple[Level, int, int]:
        how = shared(tree)
        level = self._level([task(on_workers.first_membership, how, local) for local in self.local_rows])
        return level, len(level.nodes), _count_when_cut(self._slices(level.nodes), level.nodes)

    def _level(self, memberships: list[Delayed]) -> Level:
        memberships = self.runner.kept(memberships)
        parts = [task(Nodes.of, *pair) for pair in zip(self.local_rows, memberships, strict=True)]
        return Level(self.runner.result(merged(Nodes.merge, parts), self.budget.expired), memberships)

    def _refined(self, level: Level, refinement: Refinement | Regrouping) -> Level:
        how = shared(refinement)
        pairs = zip(self.local_rows, level.memberships, strict=True)
        return self._level([task(type(refinement).place, how, *pair) for pair in pairs])

    def _solved(self, level: Level, before: Solved | None) -> Solved:
        coarse = CoarseModel(self.compiled, self.classes, level.nodes)
        model = coarse.model(self.k)
        if model.sites is not None and len(model.counts):
            model = serving(with_names_settled(Priced.of(model).model, None))
        model = for_sum_of_squares(model)
        # Nodes that cannot meet the rules say nothing of finer ones.
        attempt = Attempt(np.zeros(coarse.n, np.int64), False)
        if len(model.counts) and model.components.count >= self.k:
            start = None
            if before is not None:
                start = coarse.row_labels(before.of_replicated, before.of_node[level.nodes.parents])
            attempt = self._searched(model, start)
        labels = attempt.labels
        return Solved(level, labels[: coarse.replicated], labels[coarse.leaders], attempt.feasible)

    def _searched(self, model: Model, start: Ints | None) -> Attempt:
        """Where rules stay violated, finer nodes help more than a longer search does."""
        budget = self.budget.retuned(PopulationTuning, infeasible_factor=1)
        if start is None or start.max() < self.k - 1:
            return search(model, budget)
        # The nodes are not coarsened again: their clustering comes from the coarser level already.
        budget = budget.retuned(SearchTuning, coarse_nodes=model.n)
        with Pool(budget.threads) as pool:
            items = Items.of(model, pool, budget)
            descent = general_descent(model, items, pool, budget.retuned(SearchTuning, resplits=0))
            best = descent.improve(items.item_labels(start), budget.seed)
            best = min(best, descent.from_centres(best.centres, None, budget.seed), key=lambda one: one.rank)
        if not best.violation:
            return Attempt(items.row_labels(best.labels), True)
        budget = replace(budget, effort=budget.effort * self.tuning.later_effort)
        return search(model, budget, items.row_labels(best.labels))

    def _slices(self, nodes: Nodes, fineness: int = 1) -> Floats:
        """Along each column, how many would make each node small beside every diameter bound."""
        slices, extent = np.ones(nodes.low.shape), nodes.high - nodes.low
        for part, limit in zip(self.columns, self.limits, strict=True):
            slices[:, part] = coarsening.slices_for(extent[:, part], limit / fineness)
        return slices

    def _finer(self, solved: Solved, iteration: int) -> Refinement:
        """How to divide the nodes where clusters meet, and those that make a cluster wide."""
        nodes, labels = solved.level.nodes, solved.of_node
        means, d, needed = nodes.means, nodes.d, self._slices(nodes, 2**iteration)
        for at, part in enumerate(self.columns):
            needed[~self._outermost(solved, at), part] = 1
        slices = _at_most(needed, nodes, self.target)
        border = np.ones(len(nodes), np.bool_)
        if len(nodes) > self.tuning.neighbours and labels.any():
            near = nearest_rows(means, self.tuning.neighbours, self.budget.expired)[1]
            border = (labels[near] != labels[:, None]).any(axis=1)
        extent = (nodes.high - nodes.low)[:, :d]
        scatter = border * (nodes.sizes > 1) * nodes.masses * np.square(extent).sum(axis=1)
        chosen = np.argsort(-scatter, kind="stable")[: min(self.target // 2, np.count_nonzero(scatter))]
        for column in np.argsort(-extent[chosen], axis=1, kind="stable").T[:2]:
            slices[chosen, column] = np.maximum(slices[chosen, column], 2)
        fragmented = np.zeros(len(nodes), np.bool_)
        if not solved.feasible:
            able = np.flatnonzero(border & (nodes.sizes > 1))
            fragmented[np.random.default_rng(iteration).permutation(able)[: self.target // 8]] = True
            slices[fragmented] = 1
        refinement = Refinement(nodes.keys, nodes.low, nodes.high, slices, fragmented)
        if len(nodes) > 6 * self.target or not solved.feasible:
            return refinement
        centres = self._centres(solved)
        choices = distances.shortlists(means, centres, self.tuning.choices)[0]
        return replace(refinement, centres=centres, choices=choices)

    def _centres(self, solved: Solved) -> Floats:
        nodes, objective = solved.level.nodes, self.compiled.program.objective
        assert objective.metric is not None
        if (sites := objective.sites) is not None:
            lengths = sites.shaped or sites.metric
            assert isinstance(lengths, Coordinates)
            return np.ascontiguousarray(lengths.positions, np.float64)
        weights = objective.weights
        own = np.ones(len(solved.of_replicated)) if weights is None else weights + LEAST_WEIGHT
        points = np.concatenate([objective.metric.coordinates, nodes.means])
        labels = np.r_[solved.of_replicated, solved.of_node]
        return distances.means(points, np.r_[own, nodes.masses], labels, self.k)

    def _margins(self, solved: Solved) -> Sequence[float] | None:
        """None where regrouping would not help, or would make too many nodes. It gives up their boxes."""
        nodes, k = solved.level.nodes, self.k
        may_help = nodes.d >= self.tuning.regrouping_features and k > 1 and not self.classes.alone
        if self.columns or not (may_help and solved.feasible):
            return None
        classes = len(np.unique(nodes.member[nodes.sizes > 1], axis=0)) * 2 ** len(self.classes.splits)
        fitting = (edges for edges in self.tuning.margins if classes * k * k * len(edges) <= 12 * self.target)
        return next(fitting, None)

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
        program = self.compiled.program
        if program.source is None and all(rule.cluster_numbers is None for rule in program.rules):
            first = np.full(self.k, self.compiled.length)
            np.minimum.at(first, np.r_[solved.of_replicated, solved.of_node], np.r_[replicated, nodes.first])
            numbers = np.argsort(np.argsort(first))
        return Labelling(nodes.keys, numbers[solved.of_node], replicated, numbers[solved.of_replicated])


def _count_when_cut(slices: Floats, nodes: Nodes) -> int:
    return int(np.minimum(np.ceil(slices).prod(axis=1), nodes.sizes).sum())


def _at_most(slices: Floats, nodes: Nodes, more: int) -> Ints:
    """The slices, made coarser until they add at most so many nodes."""
    while _count_when_cut(slices, nodes) > len(nodes) + more:
        slices = slices / 1.2
    return np.ceil(slices).astype(np.int64)
