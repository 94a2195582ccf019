"""Turning sets of rows into lists by item."""

import numpy as np

from knowclust.support.arrays import Floats, Ints, Sets, Sparse, offsets
from knowclust.support.jit import kernel


def by_item(sets: Sets, of_row: Ints, count: int) -> Sparse:
    """For each item, the sets that hold its rows, in order; with the sum of its rows' values, if the sets have any."""
    values = sets.values if isinstance(sets, Sparse) else np.zeros(0)
    if not len(sets.members):
        return Sparse(np.zeros(count + 1, np.int64))
    firsts, rows, of_row = (
        np.require(array, np.int64, ["C", "W"]) for array in (sets.starts, sets.members, of_row)
    )
    arguments = (firsts, rows, of_row, np.require(values, np.float64, ["C", "W"]))
    sizes = np.zeros(count, np.int64)
    _deal(*arguments, np.full(count, -1), sizes, np.zeros(0, np.int64), np.zeros(0))
    starts = offsets(sizes)
    members, sums = np.empty(starts[-1], np.int64), np.zeros(starts[-1] if len(values) else 0)
    _deal(*arguments, np.full(count, -1), starts[:-1].copy(), members, sums)
    return Sparse(starts, members, sums)


def lines(*columns: Ints) -> Sets:
    """Set i holds the i-th entry of each column."""
    return Sets(np.arange(len(columns[0]) + 1) * len(columns), np.column_stack(columns).reshape(-1))


def unions(sets: Sets, parts: Sets) -> Sets:
    """For each of `parts`, the members of the sets that it names, repeats and all."""
    chosen = Sets(sets.starts, sets.members).take(parts.members)
    return Sets(chosen.starts[parts.starts], chosen.members)


@kernel(_nrt=False)
def _deal(
    starts: Ints,
    rows: Ints,
    of_row: Ints,
    values: Floats,
    last: Ints,
    ends: Ints,
    members: Ints,
    sums: Floats,
) -> None:
    for owner in range(len(starts) - 1):
        for e in range(starts[owner], starts[owner + 1]):
            i = of_row[rows[e]]
            if last[i] != owner:
                last[i] = owner
                ends[i] += 1
            if len(members):
                members[ends[i] - 1] = owner
            if len(sums):
                sums[ends[i] - 1] += values[e]
