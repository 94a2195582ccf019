"""Plain NumPy containers shared by every stage. They pass straight into Numba kernels field by field."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Bools = NDArray[np.bool_]


def no_ints() -> Ints:
    return np.zeros(0, np.int64)


def no_floats() -> Floats:
    return np.zeros(0)


def no_objects() -> NDArray[np.object_]:
    return np.zeros(0, np.object_)


def no_bools() -> Bools:
    return np.zeros(0, np.bool_)


def offsets(sizes: NDArray[Any]) -> Ints:
    """Where each of consecutive runs of these sizes starts, and the last one ends."""
    starts = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=starts[1:])
    return starts


def runs(firsts: Ints, sizes: Ints) -> Ints:
    """The ranges `firsts[i] : firsts[i] + sizes[i]`, end to end."""
    starts = offsets(sizes)
    return np.repeat(firsts - starts[:-1], sizes) + np.arange(starts[-1])


def distinct(values: Ints) -> Ints:
    """Sorted, without repeats. Sorting is several times quicker than the hashing in `np.unique`."""
    ordered = np.sort(values)
    return ordered[np.r_[True, ordered[1:] != ordered[:-1]]] if len(ordered) else ordered


def alike(*columns: Iterable[Any]) -> Iterator[tuple[tuple[Any, ...], Ints]]:
    """Each different line of these columns, in order of first appearance, with the positions at which it stands."""
    positions: dict[tuple[Any, ...], list[int]] = {}
    lists = (column.tolist() if isinstance(column, np.ndarray) else column for column in columns)
    for position, line in enumerate(zip(*lists, strict=True)):
        positions.setdefault(line, []).append(position)
    return ((line, np.array(found)) for line, found in positions.items())


def signatures(count: int, owners: Ints, *columns: Any) -> Ints:
    """For each of `count` owners, a 64-bit hash of its entries in any order. An entry is a line of these numbers."""
    mixed = np.zeros(len(owners), np.uint64)
    for column in map(np.asarray, columns):
        mixed ^= (column + 0.0 if column.dtype.kind == "f" else column.astype(np.int64)).view(np.uint64)
        mixed += np.uint64(0x9E3779B97F4A7C15)
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):  # SplitMix64.
            mixed ^= mixed >> np.uint64(shift)
            mixed *= np.uint64(factor)
    sums = np.zeros(count, np.int64)
    np.add.at(sums, owners, mixed.view(np.int64))
    return sums


def roots(parent: Ints) -> Ints:
    """Each node's root in a forest, by pointer jumping. A root is its own parent."""
    while not np.array_equal(above := parent[parent], parent):
        parent = above
    return above


def renumbered(labels: Ints) -> Ints:
    """The same clusters, numbered from 0 without gaps."""
    return offsets(np.bincount(labels) > 0)[labels]


def connected_components(n: int, a: Ints, b: Ints) -> tuple[int, Ints]:
    """Connected components of the graph with edges `a[i]`-`b[i]`, numbered in order of first vertex.

    Hooking and pointer jumping (Shiloach and Vishkin), so that tiny programs need not import SciPy.
    """
    root = np.arange(n)
    if not len(a):
        return n, root
    while len(a):
        np.minimum.at(root, np.maximum(a, b), np.minimum(a, b))
        root = roots(root)
        a, b = root[a], root[b]
        apart = a != b
        a, b = a[apart], b[apart]
    number = np.cumsum(root == np.arange(n)) - 1
    return (int(number[-1]) + 1 if n else 0), number[root]


@dataclass(frozen=True, eq=False)
class Sets:
    """A list of sets of integers: set i is `members[starts[i] : starts[i + 1]]`."""

    starts: Ints = field(default_factory=lambda: np.zeros(1, np.int64))
    members: Ints = field(default_factory=no_ints)

    @classmethod
    def one(cls, members: Ints) -> "Sets":
        return Sets(np.array([0, len(members)]), members)

    @classmethod
    def from_pairs(cls, count: int, owners: Ints, members: Ints) -> "Sets":
        """`count` sets, sorted and without repeats, in which set `owners[i]` holds `members[i]`."""
        width = int(members.max(initial=0)) + 1
        owners, members = np.divmod(distinct(owners * width + members), width)
        return Sets(offsets(np.bincount(owners, minlength=count)), members)

    @classmethod
    def grouping(cls, labels: NDArray[Any], count: int) -> "Sets":
        """The positions that hold each label from 0 to `count - 1`. Negative labels are left out."""
        keys = labels.astype(np.int16) if count < 2**15 else labels  # 16-bit keys get a radix sort.
        starts = offsets(np.bincount(labels[labels >= 0], minlength=count))
        return Sets(starts, np.argsort(keys, kind="stable")[len(labels) - starts[-1] :])

    @classmethod
    def join(cls, parts: Sequence["Sets"]) -> "Sets":
        sizes = np.concatenate([no_ints(), *(part.sizes for part in parts)])
        return Sets(offsets(sizes), np.concatenate([no_ints(), *(part.members for part in parts)]))

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, index: int) -> Ints:
        return self.members[self.starts[index] : self.starts[index + 1]]

    @cached_property
    def sizes(self) -> Ints:
        return np.diff(self.starts)

    @property
    def owners(self) -> Ints:
        """For each entry of `members`, the set that it is in."""
        return np.repeat(np.arange(len(self)), self.sizes)

    def entries(self, which: Ints) -> Ints:
        """The positions in `members` of these sets' entries."""
        return runs(self.starts[which], self.sizes[which])

    def take(self, which: Ints) -> "Sets":
        return Sets(offsets(self.sizes[which]), *self._gather(which, self.members))

    def renamed(self, number: Ints) -> "Sets":
        """With each member m as `number[m]`, or left out where that is negative. Repeats count once."""
        members = number[self.members]
        return Sets.from_pairs(len(self), self.owners[members >= 0], members[members >= 0])

    def _gather(self, which: Ints, *arrays: NDArray[Any]) -> list[NDArray[Any]]:
        if not 0 < len(which) <= 64:
            entries = self.entries(which)
            return [array[entries] for array in arrays]
        # A few long sets are quicker to slice than to index, and neighbours need no copy at all.
        groups = np.split(which, np.flatnonzero(np.diff(which) != 1) + 1)
        slices = [slice(self.starts[:-1][group[0]], self.starts[1:][group[-1]]) for group in groups]
        return [
            np.concatenate([array[s] for s in slices]) if slices[1:] else array[slices[0]] for array in arrays
        ]


@dataclass(frozen=True, eq=False)
class Sparse(Sets):
    """A sparse matrix by rows (CSR): sets with a number on each member."""

    values: Floats = field(default_factory=no_floats)

    @classmethod
    def summing(cls, count: int, owners: Ints, members: Ints, values: Floats) -> "Sparse":
        """From entries in any order. Repeated entries add up, and zeros are dropped."""
        width = int(members.max(initial=0)) + 1
        keys, which = np.unique(owners * width + members, return_inverse=True)
        sums = np.bincount(which, values, minlength=len(keys)).astype(np.float64)
        owners, members = np.divmod(keys[sums != 0], width)
        return cls(offsets(np.bincount(owners, minlength=count)), members, sums[sums != 0])

    @classmethod
    def stack(cls, parts: Sequence["Sparse"]) -> "Sparse":
        if len(parts) == 1:
            return parts[0]
        if len(filled := [part for part in parts if len(part.members)]) == 1:  # Its entries need no copy.
            starts = offsets(np.concatenate([part.sizes for part in parts]))
            members, values = filled[0].members, filled[0].values
            return cls(
                starts, np.ascontiguousarray(members, np.int64), np.ascontiguousarray(values, np.float64)
            )
        sets = Sets.join(parts)
        return cls(sets.starts, sets.members, np.concatenate([no_floats(), *(p.values for p in parts)]))

    def take(self, which: Ints) -> "Sparse":
        return Sparse(offsets(self.sizes[which]), *self._gather(which, self.members, self.values))

    def renamed(self, number: Ints) -> "Sparse":
        """With each member m as `number[m]`, or left out where that is negative. Repeats add up."""
        members, width = number[self.members], int(number.max(initial=0)) + 1
        kept = members >= 0
        owners, members, values = self.owners[kept], members[kept], self.values[kept]
        if len(self) * width > 8 * len(values):
            return Sparse.summing(len(self), owners, members, values)
        table = np.bincount(owners * width + members, values, len(self) * width)  # Nearly dense: no sorting.
        return Sparse.of_dense(table.reshape(len(self), width))

    def columns(self, members: Ints) -> "Sparse":
        """Only these members, each renumbered by its position. Each set must be in order, and is searched by bisection."""
        parts = []
        for index in range(len(self)):
            own = self[index]
            places = np.searchsorted(own, members).clip(max=len(own) - 1)
            found = np.flatnonzero(own[places] == members) if len(own) else no_ints()
            parts.append(Sparse(np.array([0, len(found)]), found, self.values_of(index)[places[found]]))
        return Sparse.stack(parts)

    @classmethod
    def of_dense(cls, table: NDArray[Any]) -> "Sparse":
        filled = table != 0
        return cls(offsets(filled.sum(axis=1)), np.nonzero(filled)[1], table[filled].astype(np.float64))

    def without_zeros(self) -> "Sparse":
        kept = self.values != 0
        return (
            self if kept.all() else Sparse(offsets(kept)[self.starts], self.members[kept], self.values[kept])
        )

    def dense(self, width: int) -> Floats:
        table = np.zeros((len(self), width))
        table[self.owners, self.members] = self.values
        return table

    def at(self, owners: Ints, members: Ints) -> Floats:
        """The values in these cells, or 0. Each set must be in order."""
        width = int(max(self.members.max(initial=0), members.max(initial=0))) + 1
        keys, wanted = np.r_[self.owners * width + self.members, len(self) * width], owners * width + members
        places = np.searchsorted(keys, wanted)
        return np.where(keys[places] == wanted, np.r_[self.values, 0.0][places], 0.0)

    def values_of(self, index: int) -> Floats:
        return self.values[self.starts[index] : self.starts[index + 1]]

    def totals(self, values: NDArray[Any] | None = None) -> Floats:
        """Each set's sum of its values, or of other numbers given one for each entry."""
        values = self.values if values is None else values
        sums, filled = np.zeros(len(self)), self.sizes > 0
        sums[filled] = np.add.reduceat(values, self.starts[:-1][filled], dtype=np.float64)
        return sums


class Columns:
    """Base of dataclasses whose fields are parallel: arrays, `Sets`, `Sparse` or `Columns`, with one entry for each item."""

    def __len__(self) -> int:
        return len(getattr(self, self._names()[0]))

    @classmethod
    def _names(cls) -> list[str]:
        return [column.name for column in fields(cls)]  # type: ignore[arg-type]

    def take(self, which: NDArray[Any]) -> Self:
        """The items at these positions, or under this mask."""
        which = np.flatnonzero(which) if which.dtype == np.bool_ else which
        return type(self)(*(getattr(self, name).take(which) for name in self._names()))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        parts = [part for part in parts if len(part)]
        if len(parts) <= 1:
            return parts[0] if parts else cls()
        return cls(*(_join_column([getattr(part, name) for part in parts]) for name in cls._names()))


def _join_column(parts: list[Any]) -> Any:
    if isinstance(parts[0], Sparse):
        return Sparse.stack(parts)
    return type(parts[0]).join(parts) if isinstance(parts[0], Sets | Columns) else np.concatenate(parts)
