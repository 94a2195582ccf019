"""Coarse nodes on the workers' side: merging rows into them, dividing them, and adding them up.

A node is known by a key that depends only on its rows' own cells, so it gathers rows from every partition.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from knowclust.backends.memetic import distances
from knowclust.backends.search import coarsening
from knowclust.backends.search.coarsening import Tree, boxes, first_members, mixed_in, numbered
from knowclust.compiler.program import Program
from knowclust.distributed.binding import Setup, sampled
from knowclust.distributed.partitions import first_position
from knowclust.distributed.quantities import Quantities
from knowclust.labels import UNCLUSTERED
from knowclust.support.arrays import Bools, Floats, Ints

LEAST_WEIGHT = 1e-30  # What a row of weight 0 weighs, so that its node still has a mean.


@dataclass(frozen=True, eq=False)
class RowClasses:
    """What keeps rows out of one node."""

    sets: list[tuple[int, int]]  # A sum and one of its sets. A node is all inside each, or all outside.
    few: Bools  # For each: whether its rows are few enough to be nodes of their own.
    # A sum, and a value that its cells in one node are all on one side of.
    splits: list[tuple[int, float]]
    alone: bool  # Whether every row is a node.


@dataclass(frozen=True, eq=False)
class LocalRows:
    """What the search keeps of a partition's own rows."""

    first: int
    own: Bools  # Which of the partition's rows these are.
    coordinates: Floats  # The objective's points, and then those of other metrics that bound diameters.
    d: int
    weights: Floats | None
    cells: list[np.ndarray]  # Each column that rules sum.
    row_class: np.ndarray
    # For each class: its key, the sets that it is in, and whether its rows are nodes of their own.
    keys: Ints
    member: Bools
    alone: Bools

    @property
    def positions(self) -> Ints:
        return self.first + np.flatnonzero(self.own)

    @property
    def points(self) -> Floats:
        return np.ascontiguousarray(self.coordinates[:, : self.d])

    def __sizeof__(self) -> int:  # Dask goes by this in deciding what to keep on disk.
        return sum(getattr(part, "nbytes", 0) for part in (*vars(self).values(), *self.cells))


def columns_of(program: Program, quantities: Quantities) -> tuple[Floats, list[slice]]:
    """The program's rows as `LocalRows.coordinates`, and the columns of each metric."""
    assert program.objective.metric is not None
    metrics = list(dict.fromkeys([program.objective.metric, *quantities.metrics]))
    ends = np.cumsum([metric.coordinates.shape[1] for metric in metrics]).tolist()
    where = dict(zip(metrics, map(slice, [0, *ends], ends), strict=True))
    return np.hstack([metric.coordinates for metric in metrics]), [where[each] for each in quantities.metrics]


def local_rows_of(partition: pl.DataFrame, setup: Setup, classes: RowClasses) -> LocalRows:
    program, own = setup.on_partition(partition)
    quantities, objective, start = Quantities(program), program.objective, len(setup.replicated)
    assert objective.metric is not None
    listed = {at: quantities.row_sums[at].sets for at in {at for at, _ in classes.sets}}
    sets = [listed[at][which] for at, which in classes.sets]
    cells: Any = [row_sum.cells for row_sum in quantities.row_sums]
    keys = coarsening.class_keys(program.n, [*sets, *(cells[at] > value for at, value in classes.splits)])
    count, row_class = numbered(keys[start:])
    member = np.zeros((count, len(sets)), np.bool_)
    for at, rows in enumerate(sets):
        member[row_class[rows[rows >= start] - start], at] = True
    return LocalRows(
        first_position(partition),
        own,
        columns_of(program, quantities)[0][start:],
        objective.metric.points.shape[1],
        None if objective.weights is None else objective.weights[start:],
        [_compact(np.nan_to_num(column[start:])) for column in cells if column is not None],
        row_class.astype(np.min_scalar_type(count)),
        keys[start:][first_members(row_class, count)],
        member,
        np.logical_or(member[:, classes.few].any(axis=1), classes.alone),
    )


def _compact(cells: Floats) -> np.ndarray:
    with np.errstate(all="ignore"):
        narrow = (cells.astype(dtype) for dtype in (np.uint8, np.float32))
        return next((each for each in narrow if np.array_equal(each, cells)), cells)


def sample_of(local: LocalRows, rate: float) -> tuple[Floats, Floats, Ints]:
    """The points, weights and classes of some rows that will share nodes."""
    rows = sampled(local.first, len(local.row_class), rate)
    rows = rows[~local.alone[local.row_class[rows]]]
    weights = np.ones(len(rows)) if local.weights is None else np.maximum(local.weights[rows], LEAST_WEIGHT)
    return local.coordinates[rows, : local.d], weights, local.keys[local.row_class[rows]]


def joined(parts: Sequence[tuple[np.ndarray, ...]]) -> tuple[np.ndarray, ...]:
    return tuple(map(np.concatenate, zip(*parts, strict=True)))


@dataclass(frozen=True, eq=False)
class Membership:
    """Which node each row of a partition is in."""

    keys: Ints
    of_row: np.ndarray
    parents: Ints  # For each key, the node of the round before.

    @classmethod
    def of(cls, keys: Ints, parents: Ints) -> "Membership":
        count, of_row = numbered(keys)
        rows = first_members(of_row, count)
        return cls(keys[rows], of_row.astype(np.min_scalar_type(count)), parents[rows])

    def among(self, keys: Ints) -> Ints:
        """Each row's node, given all the keys in order."""
        return np.searchsorted(keys, self.keys)[self.of_row]

    def __sizeof__(self) -> int:
        return self.keys.nbytes + self.of_row.nbytes + self.parents.nbytes


def first_membership(tree: Tree | None, local: LocalRows) -> Membership:
    """By class, and by a tree over the objective's points."""
    keys, alone = local.keys[local.row_class], local.alone[local.row_class]
    if tree is not None:
        keys = mixed_in(keys, tree.place(local.coordinates[:, : local.d]))
    keys[alone] = coarsening.own_keys(local.positions[alone])
    return Membership.of(keys, np.zeros(len(keys), np.int64))


@dataclass(frozen=True, eq=False)
class Refinement:
    """How nodes are made finer. Each array has an entry for each node, in order of key."""

    keys: Ints
    low: Floats
    high: Floats
    slices: Ints  # How many along each column of its box.
    # Nodes that fall into halves, quarters and so on down to single rows, from which any sum can be made up.
    fragmented: Bools
    # Rows also part by which of `centres` is nearest, if it is one of their node's `choices`.
    centres: Floats | None = None
    choices: Ints | None = None

    def place(self, local: LocalRows, before: Membership) -> Membership:
        node = before.among(self.keys)
        keys = coarsening.cut_keys(self.keys, node, local.coordinates, self.low, self.high, self.slices)
        if self.centres is not None and self.choices is not None and len(node):
            nearest = distances.nearest(local.points, self.centres)[0]
            is_choice = np.logical_or.reduce([choice[node] == nearest for choice in self.choices.T])
            keys = mixed_in(keys, np.where(is_choice, nearest, -1))
        rows = np.flatnonzero(self.fragmented[node])
        draws = np.random.default_rng([local.first, len(self.keys)]).geometric(0.4, len(rows))
        keys[rows] = mixed_in(keys[rows], draws)
        return Membership.of(keys, node)


@dataclass(frozen=True, eq=False)
class Regrouping:
    """New nodes for many features, where rows that are close are too few to matter.

    Rows of one class and cluster go together if they have the same second-best cluster, and about the same margin over it.
    """

    keys: Ints
    labels: Ints
    centres: Floats
    edges: Floats  # Between bands of margin, in squared distances between the two centres.

    def place(self, local: LocalRows, before: Membership) -> Membership:
        node, points, k = before.among(self.keys), local.points, len(self.centres)
        own = self.labels[node]
        ids, squares = distances.shortlists(points, self.centres, 2)
        other = np.arange(len(own)), (ids[:, 0] == own).astype(np.int64)
        apart = distances.all_squares(self.centres, self.centres)[own, ids[other]]
        margin = (squares[other] - distances.own_squares(points, self.centres, own)) / (apart + 1e-200)
        band = np.searchsorted(self.edges, margin)
        second = np.where(band < len(self.edges), ids[other], own)
        keys = mixed_in(local.keys[local.row_class], (band * k + own) * k + second)
        return Membership.of(np.where(local.alone[local.row_class], self.keys[node], keys), node)


@dataclass(frozen=True, eq=False)
class Nodes:
    """Nodes in order of key. Those of two partitions merge into those of both."""

    keys: Ints
    parents: Ints
    member: Bools
    first: Ints  # The position of the first row.
    low: Floats
    high: Floats
    totals: Floats  # The size, the weight, the weighted sum of the points, and the total of each column that rules sum.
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
    def of(cls, local: LocalRows, membership: Membership) -> "Nodes":
        count, node = len(membership.keys), membership.of_row.astype(np.int64)
        rows, order = first_members(node, count), np.argsort(membership.keys)
        weights = np.ones(len(node)) if local.weights is None else np.maximum(local.weights, LEAST_WEIGHT)
        weighted = (column * weights for column in local.coordinates.T[: local.d])
        columns = None, weights, *weighted, *local.cells
        totals = np.column_stack([np.bincount(node, column, count) for column in columns])
        member, first = local.member[local.row_class[rows]], local.positions[rows]
        low, high = boxes(local.coordinates, node, count)
        arrays = membership.keys, membership.parents, member, first, low, high, totals
        found: Any = [array[order] for array in arrays]
        return cls(*found, d=local.d)  # type: ignore[misc]

    @classmethod
    def merge(cls, parts: Sequence["Nodes"]) -> "Nodes":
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
    of_node: Ints
    replicated: Ints  # Their positions,
    of_replicated: Ints  # and their clusters.

    def labels(self, local: LocalRows, membership: Membership) -> np.ndarray:
        """For every row of a partition."""
        labels = np.full(len(local.own), UNCLUSTERED, np.int16)
        labels[local.own] = self.of_node[membership.among(self.keys)]
        here = (self.replicated >= local.first) & (self.replicated < local.first + len(labels))
        labels[self.replicated[here] - local.first] = self.of_replicated[here]
        return labels
