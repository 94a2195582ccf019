"""The coordinator's side of the search: choosing the blocks, solving them with the engine, and having them cut finer."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from dask.delayed import Delayed

from knowclust.backends.kmeans.mixed.blocks import FEW_A_CLUSTER
from knowclust.backends.kmeans.mixed.coarsen import SAMPLE_A_LEAF, Tree, boxes, numbered
from knowclust.backends.kmeans.mixed.layered import coarse_size
from knowclust.backends.kmeans.search import search
from knowclust.backends.memetic import distances
from knowclust.compiler import bound
from knowclust.distributed import blocks as on_workers
from knowclust.distributed.binding import refusal, span_of
from knowclust.distributed.blocks import (
    FEATHER,
    Blocks,
    Cut,
    Kinds,
    Labelling,
    Layout,
    Regrouping,
    columns_of,
)
from knowclust.distributed.cluster import Runner, merged, shared, task
from knowclust.distributed.coarse import Coarse
from knowclust.distributed.compiled import Compiled
from knowclust.distributed.measured import leaves_of
from knowclust.distributed.parts import POSITION
from knowclust.support.arrays import Bools, Floats, Ints
from knowclust.support.budget import Budget
from knowclust.support.geometry.neighbours import nearest_rows
from knowclust.support.interrupt import Stopped

_POLISHING_ROUNDS = 2
_MOST_ROUNDS = 6  # While some rule is still broken.
_POLISHING_EFFORT = 1e-6  # The engine then only improves the clustering that it is given.
_ACROSS_A_WIDTH = {1: 32, 2: 12, 3: 6}  # By dimension: how many blocks make up a width at first.
_NEIGHBOURS = 6
_CHOICES = 3
_MANY_FEATURES = 4
_REGROUPINGS = 16
# The finest that there is room for is used.
_MARGINS = ([-0.1, -0.03, 0, 0.01, 0.03, 0.1, 0.2], [-0.05, 0, 0.05], [0])


@dataclass(frozen=True, eq=False)
class Level:
    """Blocks, and where the workers keep each row's."""

    blocks: Blocks
    placings: list[Delayed]


@dataclass(frozen=True, eq=False)
class Solved:
    level: Level
    of_anchor: Ints
    of_block: Ints
    feasible: bool


class Search:
    def __init__(self, compiled: Compiled, budget: Budget) -> None:
        self.runner, self.compiled, self.k, self.budget = (
            Runner(compiled.runner),
            compiled,
            compiled.links.k,
            budget,
        )
        self.target = coarse_size(self.k)
        self.anchor_places, self.rulers = columns_of(compiled.program, compiled.measured)
        self.limits = self._limits()
        self.kinds = self._kinds()
        self.pieces = self.runner.kept(compiled.on_partitions(on_workers.piece_of, shared(self.kinds)))

    def labels(self) -> list[Delayed] | None:
        """For each partition, if the blocks could be made to meet every rule."""
        solved = None
        with suppress(Stopped):
            self.budget.progress("coarsening", None)
            solved = self._solved(self._first_level(), None)
            for turn in range(1, 0 if self.kinds.alone else _MOST_ROUNDS + 1):
                if solved.feasible and turn > _POLISHING_ROUNDS:
                    break
                self.budget.progress(f"refining, round {turn}", None)
                finer = self._solved(self._cut(solved.level, self._finer(solved, turn)), solved)
                solved = finer if finer.feasible or not solved.feasible else solved
            edges = self._margins(solved)
            for turn in range(1, 0 if edges is None else _REGROUPINGS + 1):
                self.budget.progress(f"regrouping, round {turn}", None)
                level, before = self._regrouped(solved, np.array(edges)), solved
                if (after := self._solved(level, before)).feasible:
                    solved = after
                moved = level.blocks.sizes @ (after.of_block != before.of_block[level.blocks.parents])
                if solved is before or moved < 1e-3 * self.compiled.n:
                    break
        if solved is None or not solved.feasible:
            return None
        answer = shared(self._labelling(solved))
        pairs = zip(self.pieces, solved.level.placings, strict=True)
        return self.runner.kept([task(Labelling.labels, answer, *pair) for pair in pairs])

    def _limits(self) -> Floats:
        """For each ruler, the least width that a rule speaks of."""
        rulers = self.compiled.measured.rulers
        limits = np.full(len(rulers), np.inf)
        for _, leaf in leaves_of(self.compiled.program):
            if isinstance(leaf, bound.Bounded):
                at, least = rulers.index(leaf.data), float(leaf.bound.at(self.k).min(initial=np.inf))
                limits[at] = min(limits[at], leaf.data.to_line(max(least, 0.0)))
        return limits

    def _kinds(self) -> Kinds:
        compiled, measured = self.compiled, self.compiled.measured
        sets = [
            (at, int(which))
            for at, tally in enumerate(measured.tallies)
            for which in (() if tally.rows is None else np.flatnonzero(compiled.own[at].rows))
        ]
        sizes = np.array([compiled.own[at].rows[which] for at, which in sets])
        order, few = np.argsort(sizes, kind="stable"), np.zeros(len(sets), np.bool_)
        few[order] = (sizes[order] < FEW_A_CLUSTER * self.k) & (np.cumsum(sizes[order]) <= self.target / 2)
        # A mean can be steered only if large values are in other blocks than small ones.
        steered = {
            measured.place(measure.rows, measure.cells)
            for _, leaf in leaves_of(compiled.program)
            for _, measure in (leaf.terms if isinstance(leaf, bound.Compare) else ())
            if measure.cells is not None and (measure.kind == "mean" or len(leaf.terms) > 1)  # type: ignore[union-attr]
        }
        whole = compiled.whole
        splits = [(at, float(whole[at].sums.sum() / max(whole[at].rows.sum(), 1))) for at in sorted(steered)]
        return Kinds(sets, few, splits, compiled.own[0].rows[0] <= 2 * self.target)

    def _first_level(self) -> Level:
        rate = SAMPLE_A_LEAF * self.target / self.compiled.n
        samples = [task(on_workers.sample_of, piece, rate) for piece in self.pieces]
        sample = self.runner.result(merged(on_workers.joined, samples), self.budget.expired)
        layout = shared(self._layout(*sample))
        level = self._level([task(Layout.place, layout, piece) for piece in self.pieces])
        blocks, nowhere = level.blocks, np.zeros(len(level.blocks), np.bool_)
        across = self._narrowing(blocks, [~nowhere] * len(self.rulers), 1)
        return (
            self._cut(level, Cut(blocks.keys, blocks.low, blocks.high, across, nowhere))
            if (across > 1).any()
            else level
        )

    def _layout(self, places: Floats, weights: Floats, kinds: Ints) -> Layout:
        """As fine as makes about the target number of blocks, going by the sample."""
        compiled, target = self.compiled, self.target
        assert compiled.program.objective.space is not None
        d = compiled.program.objective.space.points.shape[1]
        sides = np.zeros(places.shape[1])
        for ruler, limit in zip(self.rulers, self.limits, strict=True):
            sides[ruler] = min(limit, 1e300) / (8 if ruler.stop - ruler.start == 1 else 3)
        layout = Layout(None, sides[d:])
        if not len(places):
            return layout
        if numbered(kinds)[0] > target:
            origin = compiled.measured.origins[(self.kinds.sets + self.kinds.splits)[-1][0]]
            why = f"with the rules before it, it tells more than {target:,} kinds of row apart"
            raise refusal(span_of(compiled.program, origin), why)
        while numbered(layout.keys(places, kinds))[0] > target and np.isfinite(layout.sides).all():
            layout = Layout(None, np.maximum(2 * layout.sides, 1e-9 * np.ptp(places[:, d:], axis=0)))
        leaves = target
        while True:
            layout = replace(layout, tree=Tree.grown(places[:, :d], np.maximum(weights, FEATHER), leaves))
            # Blocks with one row in the sample stand for about as many more that have none.
            counts = np.bincount(numbered(layout.keys(places, kinds))[1])
            expected = len(counts) + np.count_nonzero(counts == 1)
            if expected <= 1.25 * target or leaves <= 4 * self.k:
                return layout
            leaves = max(int(leaves * (target / expected) ** 1.2), 4 * self.k)

    def _level(self, placings: list[Delayed]) -> Level:
        placings = self.runner.kept(placings)
        parts = [task(Blocks.of, *pair) for pair in zip(self.pieces, placings, strict=True)]
        return Level(self.runner.result(merged(Blocks.merge, parts), self.budget.expired), placings)

    def _cut(self, level: Level, cut: Cut | Regrouping) -> Level:
        how = shared(cut)
        return self._level(
            [task(type(cut).place, how, *pair) for pair in zip(self.pieces, level.placings, strict=True)]
        )

    def _solved(self, level: Level, before: Solved | None) -> Solved:
        coarse, budget, start = Coarse(self.compiled, self.kinds, level.blocks), self.budget, None
        form = coarse.form(self.k)
        if before is not None:
            start = coarse.row_labels(before.of_anchor, before.of_block[level.blocks.parents])
            budget = replace(budget, effort=_POLISHING_EFFORT if before.feasible else budget.effort / 4)
        if len(form.counts) and form.blocks.count >= self.k:
            attempt = search(form, budget, start if start is not None and start.max() == self.k - 1 else None)
            labels, feasible = attempt.labels, attempt.feasible
        else:  # These blocks cannot meet the rules, which says nothing of finer ones.
            labels, feasible = np.zeros(coarse.n, np.int64), False
        return Solved(level, labels[: coarse.anchors], labels[coarse.leaders], feasible)

    def _narrowing(self, blocks: Blocks, chosen: list[Bools], fineness: int) -> Ints:
        """Slices that make the chosen blocks small beside each width, as far as there is room for more blocks."""
        sides, extent = np.full(blocks.low.shape, np.inf), blocks.high - blocks.low
        for ruler, limit, which in zip(self.rulers, self.limits, chosen, strict=True):
            sides[which, ruler] = limit / _ACROSS_A_WIDTH[ruler.stop - ruler.start] / fineness
        across = np.clip(extent / (sides + 1e-200), 1, 64)
        while np.minimum(np.ceil(across).prod(axis=1), blocks.sizes).sum() > len(blocks) + self.target:
            across = np.maximum(across / 1.2, 1)
        return np.ceil(across).astype(np.int64)

    def _finer(self, solved: Solved, turn: int) -> Cut:
        """Cuts for the blocks where clusters meet, and for those that make a cluster wide."""
        blocks, labels = solved.level.blocks, solved.of_block
        means, d = blocks.means, blocks.d
        across = self._narrowing(blocks, [self._rim(solved, at) for at in range(len(self.rulers))], 2**turn)
        border = np.ones(len(blocks), np.bool_)
        if len(blocks) > _NEIGHBOURS and labels.any():
            border = (
                labels[nearest_rows(means, _NEIGHBOURS, self.budget.expired)[1]] != labels[:, None]
            ).any(axis=1)
        extent = (blocks.high - blocks.low)[:, :d]
        promise = border * (blocks.sizes > 1) * blocks.masses * np.square(extent).sum(axis=1)
        chosen = np.argsort(-promise, kind="stable")[: min(self.target // 2, np.count_nonzero(promise))]
        for column in np.argsort(-extent[chosen], axis=1, kind="stable").T[:2]:
            across[chosen, column] = np.maximum(across[chosen, column], 2)
        crumbled = np.zeros(len(blocks), np.bool_)
        if not solved.feasible:
            able = np.flatnonzero(border & (blocks.sizes > 1))
            crumbled[np.random.default_rng(turn).permutation(able)[: self.target // 8]] = True
            across[crumbled] = 1
        cut = Cut(blocks.keys, blocks.low, blocks.high, across, crumbled)
        if len(blocks) > 6 * self.target or not solved.feasible:
            return cut
        centres = self._centres(solved)
        return replace(cut, centres=centres, choices=distances.shortlists(means, centres, _CHOICES)[0])

    def _centres(self, solved: Solved) -> Floats:
        blocks, objective = solved.level.blocks, self.compiled.program.objective
        own = np.ones(len(solved.of_anchor)) if objective.weights is None else objective.weights + FEATHER
        points = np.concatenate([self.anchor_places[:, : blocks.d], blocks.means])
        return distances.means(
            points, np.r_[own, blocks.masses], np.r_[solved.of_anchor, solved.of_block], self.k
        )

    def _margins(self, solved: Solved) -> Sequence[float] | None:
        """None where regrouping would not help, or would make too many blocks. It gives up their boxes."""
        blocks, k = solved.level.blocks, self.k
        if not solved.feasible or self.rulers or self.kinds.alone or blocks.d < _MANY_FEATURES or k < 2:
            return None
        kinds = len(np.unique(blocks.member[blocks.sizes > 1], axis=0)) * 2 ** len(self.kinds.splits)
        return next((edges for edges in _MARGINS if kinds * k * k * len(edges) <= 12 * self.target), None)

    def _regrouped(self, solved: Solved, edges: Floats) -> Level:
        level = solved.level
        return self._cut(level, Regrouping(level.blocks.keys, solved.of_block, self._centres(solved), edges))

    def _rim(self, solved: Solved, at: int) -> Bools:
        """The blocks that may be a width away from another of their cluster."""
        blocks, labels, ruler = solved.level.blocks, solved.of_block, self.rulers[at]
        low, high = blocks.low[:, ruler], blocks.high[:, ruler]
        middle = (boxes(low, labels, self.k)[0][labels] + boxes(high, labels, self.k)[1][labels]) / 2
        reach = np.linalg.norm(np.maximum(high - middle, middle - low), axis=1)
        return reach + boxes(reach[:, None], labels, self.k)[1][labels, 0] >= 0.98 * self.limits[at]

    def _labelling(self, solved: Solved) -> Labelling:
        blocks, anchors = solved.level.blocks, self.compiled.setup.anchors[POSITION].to_numpy()
        numbers = np.arange(self.k)
        if all(rule.cluster_numbers is None for rule in self.compiled.program.rules):
            first = np.full(self.k, self.compiled.length)
            np.minimum.at(first, np.r_[solved.of_anchor, solved.of_block], np.r_[anchors, blocks.first])
            numbers = np.argsort(np.argsort(first))
        return Labelling(blocks.keys, numbers[solved.of_block], anchors, numbers[solved.of_anchor])
