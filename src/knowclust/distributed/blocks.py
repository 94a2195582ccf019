"""The workers' side of the search: putting rows into blocks, cutting blocks finer, and summing them up.

A block is known by a key that depends only on its rows' own cells, so it gathers rows from every partition.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from knowclust.backends.kmeans.mixed.coarsen import Tree, boxes, mixed_in, numbered
from knowclust.backends.memetic import distances
from knowclust.compiler.program import Program
from knowclust.distributed.binding import Setup, sampled
from knowclust.distributed.measured import Measured
from knowclust.labels import UNCLUSTERED
from knowclust.support.arrays import Bools, Floats, Ints

FEATHER = 1e-30  # What a row of weight 0 weighs, so that its block still has a mean.


@dataclass(frozen=True, eq=False)
class Kinds:
    """What keeps rows out of one block."""

    sets: list[tuple[int, int]]  # A tally and one of its sets. A block is all inside each, or all outside.
    few: Bools  # For each: whether its rows are few enough to be blocks of their own.
    # A tally, and a value that its cells in one block are all on one side of.
    splits: list[tuple[int, float]]
    alone: bool  # Whether every row is a block.


@dataclass(frozen=True, eq=False)
class Piece:
    """What the search keeps of a partition's own rows."""

    first: int
    own: Bools  # Which of the partition's rows these are.
    places: Floats  # The objective's points, and then the other spaces that widths are taken in.
    d: int
    weights: Floats | None
    cells: list[np.ndarray]  # For each tally that has any.
    kind: np.ndarray
    # For each kind: its key, the sets that it is in, and whether its rows are blocks of their own.
    keys: Ints
    member: Bools
    alone: Bools

    @property
    def positions(self) -> Ints:
        return self.first + np.flatnonzero(self.own)

    @property
    def points(self) -> Floats:
        return np.ascontiguousarray(self.places[:, : self.d])

    def __sizeof__(self) -> int:  # Dask goes by this in deciding what to keep on disk.
        return sum(getattr(part, "nbytes", 0) for part in (*vars(self).values(), *self.cells))


def columns_of(program: Program, measured: Measured) -> tuple[Floats, list[slice]]:
    """The program's rows as `Piece.places`, and the columns of each ruler."""
    assert program.objective.space is not None
    spaces = list(dict.fromkeys([program.objective.space, *measured.rulers]))
    ends = np.cumsum([space.dense.shape[1] for space in spaces]).tolist()
    where = {space: slice(end - space.dense.shape[1], end) for space, end in zip(spaces, ends, strict=True)}
    return np.hstack([space.dense for space in spaces]), [where[ruler] for ruler in measured.rulers]


def piece_of(frame: Any, first: int, stamp: int | None, setup: Setup, kinds: Kinds) -> Piece:
    program, own = setup.on_partition(frame, first, stamp)
    measured, objective, start = Measured(program), program.objective, len(setup.anchors)
    assert objective.space is not None
    listed = {at: measured.tallies[at].sets for at in {at for at, _ in kinds.sets}}
    sets = [listed[at][which] for at, which in kinds.sets]
    cells: Any = [tally.cells for tally in measured.tallies]
    marks = [*sets, *(cells[at] > value for at, value in kinds.splits)]
    keys = np.zeros(program.n, np.int64)
    for rows, code in zip(marks, np.random.default_rng(0).integers(2**62, size=len(marks)), strict=True):
        keys[rows] ^= code
    count, kind = numbered(keys[start:])
    member = np.zeros((count, len(sets)), np.bool_)
    for at, rows in enumerate(sets):
        member[kind[rows[rows >= start] - start], at] = True
    return Piece(
        first,
        own,
        columns_of(program, measured)[0][start:],
        objective.space.points.shape[1],
        None if objective.weights is None else objective.weights[start:],
        [_compact(np.nan_to_num(column[start:])) for column in cells if column is not None],
        kind.astype(np.min_scalar_type(count)),
        keys[start:][_examples(kind, count)],
        member,
        np.logical_or(member[:, kinds.few].any(axis=1), kinds.alone),
    )


def _compact(cells: Floats) -> np.ndarray:
    with np.errstate(all="ignore"):
        narrow = (cells.astype(kind) for kind in (np.uint8, np.float32))
        return next((each for each in narrow if np.array_equal(each, cells)), cells)


def _examples(groups: Ints, count: int) -> Ints:
    """The first row of each group."""
    rows = np.full(count, len(groups))
    np.minimum.at(rows, groups, np.arange(len(groups)))
    return rows


def sample_of(piece: Piece, rate: float) -> tuple[Floats, Floats, Ints]:
    """The places, weights and kinds of some rows that will share blocks."""
    rows = sampled(piece.first, len(piece.kind), rate)
    rows = rows[~piece.alone[piece.kind[rows]]]
    weights = np.ones(len(rows)) if piece.weights is None else piece.weights[rows]
    return piece.places[rows], weights, piece.keys[piece.kind[rows]]


def joined(parts: Sequence[tuple[np.ndarray, ...]]) -> tuple[np.ndarray, ...]:
    return tuple(map(np.concatenate, zip(*parts, strict=True)))


@dataclass(frozen=True, eq=False)
class Placing:
    """Which block each row of a piece is in."""

    keys: Ints
    of_row: np.ndarray
    parents: Ints  # For each key, the block of the round before.

    @classmethod
    def of(cls, keys: Ints, parents: Ints) -> "Placing":
        count, of_row = numbered(keys)
        rows = _examples(of_row, count)
        return cls(keys[rows], of_row.astype(np.min_scalar_type(count)), parents[rows])

    def among(self, keys: Ints) -> Ints:
        """Each row's block, given all the keys in order."""
        return np.searchsorted(keys, self.keys)[self.of_row]

    def __sizeof__(self) -> int:
        return self.keys.nbytes + self.of_row.nbytes + self.parents.nbytes


@dataclass(frozen=True, eq=False)
class Layout:
    """The first blocks: by kind, by a tree over the objective's points, and by a grid over the other places."""

    tree: Tree | None
    sides: Floats

    def keys(self, places: Floats, kinds: Ints) -> Ints:
        d = places.shape[1] - len(self.sides)
        for column, side in zip(places.T[d:], self.sides, strict=True):
            kinds = mixed_in(kinds + 1, ((np.floor(column / side) if side else column) + 0.0).view(np.int64))
        return kinds if self.tree is None else mixed_in(kinds + 1, self.tree.place(places[:, :d]))

    def place(self, piece: Piece) -> Placing:
        keys, alone = self.keys(piece.places, piece.keys[piece.kind]), piece.alone[piece.kind]
        keys[alone] = mixed_in(piece.positions[alone] + 1, np.ones(1, np.int64))
        return Placing.of(keys, np.zeros(len(keys), np.int64))


@dataclass(frozen=True, eq=False)
class Cut:
    """How blocks are made finer. Each array has an entry for each block, in order of key."""

    keys: Ints
    low: Floats
    high: Floats
    across: Ints  # Into how many slices along each column of its box.
    # Blocks that fall into halves, quarters and so on down to single rows, from which any sum can be made up.
    crumbled: Bools
    # Rows also part by which of `centres` is nearest, if it is one of their block's `choices`.
    centres: Floats | None = None
    choices: Ints | None = None

    def place(self, piece: Piece, before: Placing) -> Placing:
        block = before.among(self.keys)
        parts = np.zeros(len(block), np.int64)
        for j in np.flatnonzero((self.across > 1).any(axis=0)):
            rows = np.flatnonzero((self.across[:, j] > 1)[block])
            own = block[rows]
            low, slices = self.low[:, j][own], self.across[:, j][own]
            along = (piece.places[rows, j] - low) / (self.high[:, j][own] - low + 1e-300)
            parts[rows] = parts[rows] * slices + np.minimum((along * slices).astype(np.int64), slices - 1)
        if self.centres is not None and self.choices is not None and len(block):
            nearest = distances.nearest(piece.points, self.centres)[0]
            parts *= self.choices.shape[1] + 1
            for rank, choice in enumerate(self.choices.T):
                parts += (rank + 1) * (choice[block] == nearest)
        rows = np.flatnonzero(self.crumbled[block])
        draws = np.random.default_rng([piece.first, len(self.keys)]).geometric(0.4, len(rows))
        parts[rows] = parts[rows] * 128 + draws
        return Placing.of(mixed_in(self.keys[block] + 1, parts), block)


@dataclass(frozen=True, eq=False)
class Regrouping:
    """New blocks for many features, where rows that are close are too few to matter.

    Rows of one kind and cluster go together if they have the same rival cluster, and about the same margin over it.
    """

    keys: Ints
    labels: Ints
    centres: Floats
    edges: Floats  # Between bands of margin, in squared distances between the two centres.

    def place(self, piece: Piece, before: Placing) -> Placing:
        block, points, k = before.among(self.keys), piece.points, len(self.centres)
        own = self.labels[block]
        ids, squares = distances.shortlists(points, self.centres, 2)
        other = np.arange(len(own)), (ids[:, 0] == own).astype(np.int64)
        apart = distances.all_squares(self.centres, self.centres)[own, ids[other]]
        margin = (squares[other] - distances.own_squares(points, self.centres, own)) / (apart + 1e-200)
        band = np.searchsorted(self.edges, margin)
        rival = np.where(band < len(self.edges), ids[other], own)
        keys = mixed_in(piece.keys[piece.kind] + 1, (band * k + own) * k + rival)
        return Placing.of(np.where(piece.alone[piece.kind], self.keys[block], keys), block)


@dataclass(frozen=True, eq=False)
class Blocks:
    """Blocks in order of key. Those of two partitions merge into those of both."""

    keys: Ints
    parents: Ints
    member: Bools
    first: Ints  # The position of the first row.
    low: Floats
    high: Floats
    totals: Floats  # The size, the weight, the weighted sum of the points, and the sum of each tally's cells.
    d: int

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def sizes(self) -> Floats:
        return self.totals[:, 0]

    @property
    def masses(self) -> Floats:
        return self.totals[:, 1]

    @property
    def means(self) -> Floats:
        means = self.totals[:, 2 : 2 + self.d] / self.masses[:, None]
        return np.clip(means, self.low[:, : self.d], self.high[:, : self.d])

    @property
    def sums(self) -> Floats:
        return self.totals[:, 2 + self.d :]

    @classmethod
    def of(cls, piece: Piece, placing: Placing) -> "Blocks":
        count, block = len(placing.keys), placing.of_row.astype(np.int64)
        rows, order = _examples(block, count), np.argsort(placing.keys)
        weights = np.ones(len(block)) if piece.weights is None else np.maximum(piece.weights, FEATHER)
        columns = [None, weights, *(column * weights for column in piece.places.T[: piece.d]), *piece.cells]
        totals = np.column_stack([np.bincount(block, column, count) for column in columns])
        arrays = placing.keys, placing.parents, piece.member[piece.kind[rows]], piece.positions[rows]
        found: Any = [array[order] for array in (*arrays, *boxes(piece.places, block, count), totals)]
        return cls(*found, d=piece.d)  # type: ignore[misc]

    @classmethod
    def merge(cls, parts: Sequence["Blocks"]) -> "Blocks":
        arrays = joined([(p.keys, p.parents, p.member, p.first, p.low, p.high, p.totals) for p in parts])
        if not len(arrays[0]):
            return parts[0]
        order = np.argsort(arrays[0], kind="stable")
        keys, parents, member, first, low, high, totals = (array[order] for array in arrays)
        starts = np.flatnonzero(np.r_[True, keys[1:] != keys[:-1]])
        return cls(
            keys[starts],
            parents[starts],
            member[starts],
            first[starts],  # The parts come in the data's order.
            np.minimum.reduceat(low, starts),
            np.maximum.reduceat(high, starts),
            np.add.reduceat(totals, starts),
            parts[0].d,
        )

    def __sizeof__(self) -> int:
        return sum(getattr(part, "nbytes", 0) for part in vars(self).values())


@dataclass(frozen=True, eq=False)
class Labelling:
    """The answer, as the coordinator holds it."""

    keys: Ints
    of_block: Ints
    anchors: Ints  # Their positions,
    of_anchor: Ints  # and their clusters.

    def labels(self, piece: Piece, placing: Placing) -> np.ndarray:
        """For every row of a partition."""
        labels = np.full(len(piece.own), UNCLUSTERED, np.int16)
        labels[piece.own] = self.of_block[placing.among(self.keys)]
        here = (self.anchors >= piece.first) & (self.anchors < piece.first + len(labels))
        labels[self.anchors[here] - piece.first] = self.of_anchor[here]
        return labels
