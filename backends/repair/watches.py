"""Each kind of hard rule, kept up to date as blocks move.

A breach has a `need`: the least number of rows, of blocks not locked, that must move before it is mended.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from knowclust.backends.repair.layout import Layout
from knowclust.compiler import views
from knowclust.compiler.graph import cannot_graph
from knowclust.compiler.misses import Folding
from knowclust.compiler.parts import Reach
from knowclust.support.arrays import Floats, Ints, Sets, distinct, no_ints

Place = tuple[int, int]  # Tells one breach of a kind from another.
Needs = Iterator[tuple[Place, float]]  # A need of 0 says that there is no breach there.
Undo = list[Callable[[], object]]


@dataclass(frozen=True, eq=False)
class Ways:
    """Every repair of a breach moves a block of `leaving` somewhere, or one of `entering` into `cluster`."""

    leaving: Ints = field(default_factory=no_ints)
    entering: Ints = field(default_factory=no_ints)
    cluster: int = 0


class Watch:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout

    def survey(self) -> Needs:
        """The breaches at the start."""
        raise NotImplementedError

    def moved(self, block: int, source: int, target: int, undo: Undo) -> Needs:
        """What a move, just made, may have changed."""
        raise NotImplementedError

    def ways(self, place: Place) -> Ways:
        raise NotImplementedError

    def harm(self, blocks: Ints, targets: Ints) -> Floats | float:
        """Blocks by targets: a need that would remain at the least, once that block had moved and was locked."""
        return 0.0

    def new_harm(self, blocks: Ints, targets: Ints) -> Floats | float:
        """Likewise, but only of needs that the move raises."""
        return self.harm(blocks, targets)

    def relief(self, place: Place, blocks: Ints) -> Floats | float:
        """How much of the need each of these blocks would meet."""
        return 1.0

    def kind(self, place: Place) -> object:
        """No one row's move lowers the needs of two breaches of one kind."""
        return self, place

    def cheapest(self, blocks: Ints) -> float:
        """The need of a breach that one of these blocks must move to mend."""
        layout = self.layout
        return float(np.where(layout.locked[blocks], np.inf, layout.blocks.sizes[blocks]).min(initial=np.inf))


class EmptyWatch(Watch):
    def survey(self) -> Needs:
        return (((cluster, 0), 1.0) for cluster in np.flatnonzero(self.layout.sizes == 0).tolist())

    def moved(self, block: int, source: int, target: int, undo: Undo) -> Needs:
        return (((cluster, 0), float(self.layout.sizes[cluster] == 0)) for cluster in (source, target))

    def ways(self, place: Place) -> Ways:
        return Ways(entering=np.arange(self.layout.blocks.count), cluster=place[0])

    def harm(self, blocks: Ints, targets: Ints) -> Floats:
        layout, sources = self.layout, self.layout.labels[blocks]
        return (
            (layout.sizes[sources] == layout.blocks.sizes[blocks])[:, None]
            * (sources[:, None] != targets)
            * 1.0
        )


class LinkWatch(Watch):
    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        self.rivals = cannot_graph(layout.origin.form)

    def survey(self) -> Needs:
        form, of_row = self.layout.origin.form, self.layout.blocks.of_row
        a, b = of_row[form.cannot.a], of_row[form.cannot.b]
        broken = self.layout.labels[a] == self.layout.labels[b]
        a, b, sizes = np.minimum(a, b)[broken], np.maximum(a, b)[broken], self.layout.blocks.sizes
        return zip(
            zip(a.tolist(), b.tolist(), strict=True), np.minimum(sizes[a], sizes[b]).tolist(), strict=True
        )

    def moved(self, block: int, source: int, target: int, undo: Undo) -> Needs:
        rivals, labels = self.rivals[block], self.layout.labels
        for rival in rivals[(labels[rivals] == source) | (labels[rivals] == target)].tolist():
            place = (min(block, rival), max(block, rival))
            yield place, self.cheapest(np.array(place)) if labels[rival] == target else 0.0

    def ways(self, place: Place) -> Ways:
        return Ways(np.array(place))

    def harm(self, blocks: Ints, targets: Ints) -> Floats:
        layout, rivals = self.layout, self.rivals.take(blocks)
        sizes = np.where(layout.locked[rivals.members], np.inf, layout.blocks.sizes[rivals.members])
        cells = rivals.owners * layout.k + layout.labels[rivals.members]
        return (
            np.bincount(cells, sizes, len(blocks) * layout.k).astype(float).reshape(-1, layout.k)[:, targets]
        )


class ClauseWatch(Watch):
    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        clauses, of_row = layout.origin.form.hard().clauses, layout.blocks.of_row
        self.formulas, self.same = clauses.formulas, clauses.pairs.same
        self.a, self.b = of_row[clauses.pairs.a], of_row[clauses.pairs.b]
        is_leaf = self.formulas.node >= 0
        owners, leaves = self.formulas.owners[is_leaf], self.formulas.node[is_leaf]
        self.of_block = Sets.from_pairs(
            layout.blocks.count, np.r_[self.a[leaves], self.b[leaves]], np.r_[owners, owners]
        )

    def _needs(self, which: Ints) -> Floats:
        formulas, leaves = self.formulas.take(which)
        layout, ends = self.layout, np.array([self.a[leaves], self.b[leaves]])
        sizes = np.where(layout.locked[ends] | (ends[0] == ends[1]), np.inf, layout.blocks.sizes[ends])
        return Folding(formulas, np.maximum)(np.where(self._fails(leaves), sizes.min(axis=0), 0.0))

    def _fails(self, leaves: Ints) -> np.ndarray:
        return (self.layout.labels[self.a[leaves]] == self.layout.labels[self.b[leaves]]) != self.same[leaves]

    def survey(self) -> Needs:
        needs = self._needs(np.arange(len(self.formulas)))
        return (((clause, 0), float(needs[clause])) for clause in np.flatnonzero(needs).tolist())

    def moved(self, block: int, source: int, target: int, undo: Undo) -> Needs:
        which = self.of_block[block]
        if len(which):
            yield from zip(
                ((clause, 0) for clause in which.tolist()), self._needs(which).tolist(), strict=True
            )

    def ways(self, place: Place) -> Ways:
        leaves = self.formulas.take(np.array(place[:1]))[1]
        leaves = leaves[self._fails(leaves)]
        return Ways(distinct(np.r_[self.a[leaves], self.b[leaves]]))


class SpreadWatch(Watch):
    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        self.spreads = spreads = layout.origin.form.hard().spreads
        blocks = layout.blocks.of_row[spreads.rows.members]
        self.sets = Sets.from_pairs(len(spreads), spreads.rows.owners, blocks)
        self.of_block = Sets.from_pairs(layout.blocks.count, blocks, spreads.rows.owners)

    def _loads(self, spread: int) -> Floats:
        """For each cluster, the rows that must move for it to hold none of the set."""
        layout, blocks = self.layout, self.sets[spread]
        sizes = np.where(layout.locked[blocks], np.inf, layout.blocks.sizes[blocks])
        return np.bincount(layout.labels[blocks], sizes, layout.k).astype(float)

    def _need(self, spread: int) -> float:
        most = int(self.spreads.most[spread])
        return float(np.sort(self._loads(spread))[::-1][most:].sum()) if most >= 0 else np.inf

    def survey(self) -> Needs:
        held = Sets.from_pairs(len(self.sets), self.sets.owners, self.layout.labels[self.sets.members]).sizes
        return (((s, 0), self._need(s)) for s in np.flatnonzero(held > self.spreads.most).tolist())

    def moved(self, block: int, source: int, target: int, undo: Undo) -> Needs:
        return (((spread, 0), self._need(spread)) for spread in self.of_block[block].tolist())

    def ways(self, place: Place) -> Ways:
        # Some cluster must lose all that it holds, so one block from each stands for the rest.
        blocks = self.sets[place[0]]
        return Ways(blocks[np.unique(self.layout.labels[blocks], return_index=True)[1]])

    def harm(self, blocks: Ints, targets: Ints) -> Floats | float:
        if len(blocks) > 256:
            return 0.0
        harm, layout = np.zeros((len(blocks), len(targets))), self.layout
        for index, block in enumerate(blocks.tolist()):
            for spread in self.of_block[block].tolist():
                held = np.bincount(layout.labels[self.sets[spread]], minlength=layout.k)
                held[layout.labels[block]] -= 1
                over = np.count_nonzero(held) + (held[targets] == 0) - self.spreads.most[spread]
                harm[index] = np.maximum(harm[index], over)
        return harm


class NeighbourWatch(Watch):
    """A breach is a cluster with lonely rows."""

    def __init__(self, layout: Layout, rule: Reach) -> None:
        super().__init__(layout)
        self.points, self.reach = rule.space.dense, rule.reach

    def _lonely(self, cluster: int) -> Ints:
        rows = self.layout.rows(self.layout.members(cluster))
        if len(rows) < 2:
            return no_ints()
        return rows[views.lonely_rows(self.points[rows], self.reach, np.zeros(len(rows), np.int64))]

    def survey(self) -> Needs:
        labels = self.layout.row_labels
        return (
            ((c, 0), 1.0)
            for c in distinct(labels[views.lonely_rows(self.points, self.reach, labels)]).tolist()
        )

    def moved(self, block: int, source: int, target: int, undo: Undo) -> Needs:
        return (((cluster, 0), float(len(self._lonely(cluster)) > 0)) for cluster in (source, target))

    def ways(self, place: Place) -> Ways:
        # The row leaves; or company comes; or all the others leave, and one of them stands for the rest.
        layout, row = self.layout, self._lonely(place[0])[:1]
        own, members = layout.blocks.of_row[row], layout.members(place[0])
        near = views.distances(self.points[row], self.points)[0] <= self.reach
        return Ways(np.r_[own, members[members != own][:1]], distinct(layout.blocks.of_row[near]), place[0])
