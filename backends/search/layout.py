"""What a kernel module's `build` is given, to turn a term over rows into arrays over items."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from knowclust.backends.memetic.items import Items
from knowclust.backends.search.tuning import Tuning
from knowclust.compiler.model.term import Term
from knowclust.support.arrays import Bools, Floats, Ints, Sets, Sparse, no_floats, no_ints, offsets
from knowclust.support.budget import Budget
from knowclust.support.jit import kernel

T = TypeVar("T", bound=Term)


@dataclass(eq=False)
class Layout:
    """Building a term adds to `degree` and `is_volatile`, as in `Activity`, and may set `singletons` and `is_approximate`."""

    items: Items
    k: int
    budget: Budget = field(default_factory=Budget)
    is_coarse: bool = False
    watched_rows: Ints | None = None  # Those that a rule on neighbours is laid out for. None stands for all.
    singletons: Ints = field(default_factory=no_ints)  # Items that need a cluster to themselves.
    is_approximate: bool = False  # Whether some term is, so that a result has to be scored on the model.
    may_leave: Bools | None = None  # If given, the last cluster holds the items that are left out.

    @cached_property
    def tuning(self) -> Tuning:
        return self.budget.tuned(Tuning)

    @property
    def outside(self) -> int:
        """As in `Partition`."""
        return -1 if self.may_leave is None else self.k - 1

    def expired(self) -> bool:
        return self.budget.expired()

    @cached_property
    def degree(self) -> Ints:
        return np.zeros(len(self.items), np.int64)

    @cached_property
    def is_volatile(self) -> Bools:
        return np.zeros(len(self.items), np.bool_)

    @property
    def row_count(self) -> int:
        return len(self.items.of_row)

    def contracted(self, term: T) -> T:
        over_items = term.contract(self.items.of_row) if len(self.items) < self.row_count else term
        assert over_items is not None
        return over_items

    def is_rare(self, row_count: Ints) -> Bools:
        return row_count < self.tuning.rare_share * self.row_count

    def is_large(self, row_count: Ints) -> Bools:
        """Whether a set of so many rows is worth a dense table, with an entry for every cluster."""
        return 4 * row_count >= self.k

    def by_item(self, sets: Sets) -> Sparse:
        """From sets of rows: for each item, the sets that hold its rows, with the sum of their values if any."""
        return transposed(sets, len(self.items), self.items.of_row)


class Profile(NamedTuple):
    """What the formulas need to know of each entry of a condition on a cluster."""

    support: Ints  # How many rows it depends on, at most. Below all of them, the term must have a `scope`.
    can_ease: Bools  # Whether its violation can fall when a row joins.
    softening: Floats  # Multiplies the weight that it opens with.


def transposed(sets: Sets, count: int, group: Ints | None = None) -> Sparse:
    """For each of `count` members, or groups of them, the sets that it is in, in order."""
    if not len(sets.members):
        return Sparse(np.zeros(count + 1, np.int64))
    values = np.require(sets.values if isinstance(sets, Sparse) else no_floats(), np.float64, ["C", "W"])
    indices = sets.starts, sets.members, np.arange(count) if group is None else group
    starts, members, group = (np.require(array, np.int64, ["C", "W"]) for array in indices)
    sizes = np.zeros(count, np.int64)
    _deal(starts, members, values, group, np.full(count, -1), sizes, no_ints(), no_floats())
    firsts = offsets(sizes)
    owners, sums = np.empty(firsts[-1], np.int64), np.zeros(firsts[-1] if len(values) else 0)
    _deal(starts, members, values, group, np.full(count, -1), firsts[:-1].copy(), owners, sums)
    return Sparse(firsts, owners, sums)


@kernel
def _deal(
    starts: Ints,
    members: Ints,
    values: Floats,
    group: Ints,
    last: Ints,
    ends: Ints,
    owners: Ints,
    sums: Floats,
) -> None:
    """One pass of a counting sort. With no room in `owners`, it only counts."""
    for owner in range(len(starts) - 1):
        for e in range(starts[owner], starts[owner + 1]):
            i = group[members[e]]
            if last[i] != owner:
                last[i] = owner
                ends[i] += 1
            if len(owners):
                owners[ends[i] - 1] = owner
            if len(sums):
                sums[ends[i] - 1] += values[e]
