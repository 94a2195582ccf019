"""The clustering that the kernels work on, and the buffers in which they price a move.

An *item* is what moves as one: a row, a must-link component or a coarse node.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from knowclust.backends.search.tuning import Tuning
from knowclust.support.arrays import Bools, Floats, Ints
from knowclust.support.jit import inline

_VECTORISED = 12  # With fewer clusters, setting up a vector loop costs more than it saves.
BARRED = 1e100  # The cost of a move that is never to be made.
NOISE_STARTS = 4096  # The places in `Workspace.noise` at which one look's variates may start.

_VARIATE_BITS = 12


class Partition(NamedTuple):
    labels: Ints
    sizes: Ints  # Each cluster's number of items,
    head: Ints  # and its items as a doubly linked list, which ends with -1.
    successor: Ints
    predecessor: Ints
    locked: Bools  # The items that the compound move under way may not move again.
    # Each of these holds one value.
    spare: Ints  # How many more clusters may become empty.
    parking: Ints  # A cluster that holds items only while their moves are priced, or -1.
    is_exact: Bools  # Whether soft rules cost just what they should, and no surrogate steers the search.
    random: Ints
    work: Floats  # Counted effort, in about a nanosecond each.
    # The last cluster, if it holds the items that are left out; or -1. It may be empty, and no rule or cost counts it.
    outside: int
    may_leave: Bools  # For each item, if there is such a cluster.

    @classmethod
    def blank(cls, count: int, k: int, seed: int, may_leave: Bools | None = None) -> "Partition":
        labels, successor, predecessor = np.zeros((3, count), np.int64)
        sizes, head = np.zeros((2, k), np.int64)
        scalars = np.zeros(1, np.int64), np.full(1, -1), np.zeros(1, np.bool_), np.array([seed]), np.zeros(1)
        leaving = (-1, np.zeros(0, np.bool_)) if may_leave is None else (k - 1, may_leave.copy())
        return cls(labels, sizes, head, successor, predecessor, np.zeros(count, np.bool_), *scalars, *leaving)


class Deltas(NamedTuple):
    """What it costs to move one item, by destination. Only the entries of the clusters asked for mean anything."""

    objective: Floats  # With soft pair constraints and the multipliers' share: what the item would like.
    penalty: Floats  # What joining adds to the penalties: what stands in its way.
    total: Floats  # Both, and the penalty on leaving.
    squares: Floats  # The squared distance to each centre, the item's own included.
    scratch: Floats  # All zero between uses.
    # The clusters to ask for, as `propose` lists them. Unsigned, which spares each use a test for a negative index.
    candidates: np.ndarray
    is_listed: Bools
    everywhere: np.ndarray  # 0, 1, ..., k - 1.

    @classmethod
    def blank(cls, k: int) -> "Deltas":
        objective, penalty, total, squares, scratch = np.zeros((5, k))
        lists = np.zeros(k + 1, np.uint32), np.zeros(k, np.bool_), np.arange(k, dtype=np.uint32)
        return cls(objective, penalty, total, squares, scratch, *lists)


class Workspace(NamedTuple):
    """What the moves need, beside the terms."""

    trail: Ints  # The items of the compound move under way,
    sources: Ints  # and the clusters that they left.
    tried: Ints  # For each item: where a failed chain has already sent it in this sweep, or -1.
    guide: Ints  # Labels to relink towards.
    partners: Ints  # The items that an ejection chain may move next.
    keys: Floats  # Of a shortlist under renewal.
    noise: Floats  # Gumbel variates.
    chain_work: Floats  # One value: what is left of the iteration's.
    # For each cluster on an augmenting path: its item, its predecessor, and whether it is settled;
    path: Ints
    path_costs: Floats  # its distance, and a penalty parameter that is set aside meanwhile.
    margin: float  # What it costs a typical item to take its second choice.
    shortlist_penalty: float  # The most that a penalty counts against a cluster's place on a shortlist.

    @classmethod
    def blank(
        cls, count: int, k: int, tuning: Tuning, shortlist: int, noise: Floats, margin: float
    ) -> "Workspace":
        trail, sources, tried, guide = np.empty((4, count), np.int64)
        lists = np.zeros(tuning.partners, np.int64), np.zeros(shortlist)
        paths, costs = (
            (np.zeros((3, k), np.int64), np.zeros((2, k))),
            (margin, tuning.shortlist_penalty * margin),
        )
        return cls(trail, sources, tried, guide, *lists, noise, np.zeros(1), *paths, *costs)


@inline
def covers_all(out: Deltas, clusters: Ints) -> bool:
    """Whether to loop over a range in place of these clusters, which vectorises."""
    return len(clusters) == len(out.everywhere) >= _VECTORISED


@inline
def propose(out: Deltas, count: int, c: int) -> int:
    """Add cluster c to `count` candidates, unless it is among them. Returns how many there are now."""
    out.candidates[count] = c
    count += not out.is_listed[c]
    out.is_listed[c] = True
    return count


@inline
def draw(p: Partition) -> int:
    """31 random bits, from a linear congruential generator."""
    p.random[0] = (p.random[0] * 25214903917 + 11) & 0xFFFFFFFFFFFF
    return p.random[0] >> 17


@inline
def draw_below(p: Partition, count: int) -> int:
    """A random number, from the generator's high bits, which are its best."""
    return (draw(p) * count) >> 31


@inline
def draw_exponential(p: Partition, variates: Floats) -> float:
    """From `exponential_variates`. Times the temperature, it is the most that the Metropolis rule lets a move cost."""
    return variates[np.uint64(draw(p) >> (31 - _VARIATE_BITS))]


@cache
def exponential_variates() -> Floats:
    count = 1 << _VARIATE_BITS
    return -np.log((np.arange(count) + 0.5) / count)


@inline
def can_leave(p: Partition, i: int) -> bool:
    return p.sizes[p.labels[i]] > 1 or p.spare[0] > 0 or p.labels[i] == p.outside


@inline
def is_shared(p: Partition, a: int, b: int) -> bool:
    """Whether items with these labels are together."""
    return (a == b) & (a != p.outside)


@inline
def _insert(p: Partition, i: int, c: int) -> None:
    p.predecessor[i], p.successor[i] = -1, p.head[c]
    if p.head[c] >= 0:
        p.predecessor[p.head[c]] = i
    p.head[c], p.labels[i] = i, c
    p.sizes[c] += 1


@inline
def apply(p: Partition, i: int, a: int, b: int) -> None:
    before, after = p.predecessor[i], p.successor[i]
    if before >= 0:
        p.successor[before] = after
    else:
        p.head[a] = after
    if after >= 0:
        p.predecessor[after] = before
    p.sizes[a] -= 1
    p.spare[0] += int(p.sizes[b] == 0 and b != p.outside) - int(p.sizes[a] == 0 and a != p.outside)
    _insert(p, i, b)


@inline
def recompute(p: Partition) -> None:
    for c in range(len(p.sizes)):
        p.sizes[c], p.head[c] = 0, -1
    for i in range(len(p.labels)):
        _insert(p, i, p.labels[i])
    p.work[0] += 3 * len(p.labels)
