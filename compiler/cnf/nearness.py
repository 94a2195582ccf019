"""Rules about distance as clauses: all at once, or only as models break them."""

from dataclasses import dataclass, field

import numpy as np

from knowclust.compiler import views
from knowclust.compiler.cnf.builder import FALSE, Builder, Literals, values
from knowclust.compiler.cnf.sums import at_most_one
from knowclust.compiler.normal import Blocks
from knowclust.compiler.parts import Reach, Width
from knowclust.support.arrays import Bools, Ints, Sets, distinct, no_ints

_ROWS_A_ROUND = 2000


@dataclass(eq=False)
class Widths:
    """One width, which cluster `slots[i]` must keep when `active[i]` holds."""

    member: Ints
    blocks: Blocks
    width: Width
    origin: Ints
    active: Ints
    slots: Ints
    watched: Ints = field(default_factory=no_ints)  # Every far pair of these rows has its clauses.

    def add_all(self, out: Builder) -> None:
        points, limit = self.width.space.dense, self.width.limit
        pairs = min(views.estimate_far_pairs(points, limit), self.blocks.count**2 // 2)
        out.expect(pairs * len(self.slots))
        self._add_pairs(out, *views.far_pairs(points, limit, out.expired))

    def refine(self, out: Builder, labels: Ints, truth: Bools | None) -> bool:
        points, limit = self.width.space.dense, self.width.limit
        clusters, ends = Sets.grouping(labels, self.member.shape[1]), [no_ints()]
        for slot in distinct(self.slots if truth is None else self.slots[values(truth, self.active)]):
            ends += views.broken_far_pairs(points, limit, clusters[slot], 16, out.expired)
        fresh = np.setdiff1d(np.concatenate(ends), self.watched)
        self.watched = np.r_[self.watched, fresh]
        for first, lengths in views.distance_chunks(points[fresh], points[self.watched], out.expired):
            a, b = np.nonzero(lengths > limit)
            self._add_pairs(out, fresh[first + a], self.watched[b])
        return len(fresh) > 0

    def _add_pairs(self, out: Builder, a: Ints, b: Ints) -> None:
        a, b = _block_pairs(self.blocks, a, b)
        out.expect(len(a) * len(self.slots))
        member = self.member[:, self.slots]
        out.add(self.origin, -self.active, -member[a], -member[b])


class Neighbours:
    """A neighbour rule, in force when `guard` holds."""

    def __init__(self, out: Builder, member: Ints, blocks: Blocks, rule: Reach, guard: int) -> None:
        self.member, self.blocks, self.rule, self.guard = member, blocks, rule, guard
        self.alone = out.new(member.shape[1])  # The cluster holds one block at most.
        at_most_one(out, rule.origin, self.alone, member)

    def add_all(self, out: Builder) -> None:
        self._add_rows(out, np.arange(len(self.blocks.of_row)))

    def refine(self, out: Builder, labels: Ints, truth: Bools | None) -> bool:
        if truth is None or values(truth, self.guard):
            lonely = views.lonely_rows(self.rule.space.dense, self.rule.reach, labels, out.expired)
            self._add_rows(out, lonely[:_ROWS_A_ROUND])
            return len(lonely) > 0
        return False

    def _add_rows(self, out: Builder, rows: Ints) -> None:
        rule, own = self.rule, self.blocks.of_row[rows]
        near = _blocks_within_reach(out, self.blocks, rule, rows, self.member.shape[1])
        alone = np.where(self.blocks.sizes[own, None] == 1, self.alone, FALSE)
        heads: list[Literals] = [
            -self.guard,
            _excuses(out, rule, len(rows))[:, None],
            alone,
            -self.member[own],
        ]
        out.add_runs(rule.origin, heads, near.sizes, self.member[near.members])


def add_separation(out: Builder, member: Ints, blocks: Blocks, rule: Reach, guard: int) -> None:
    rows = np.arange(len(blocks.of_row))
    near = _blocks_within_reach(out, blocks, rule, rows, member.shape[1])
    excused, owners = _excuses(out, rule, len(rows)), near.owners
    out.add(rule.origin, -guard, excused[owners, None], -member[blocks.of_row[owners]], member[near.members])


def _block_pairs(blocks: Blocks, a: Ints, b: Ints) -> tuple[Ints, Ints]:
    """The pairs of blocks that hold these pairs of rows, each once."""
    a, b = blocks.of_row[a], blocks.of_row[b]
    return np.divmod(distinct(np.minimum(a, b) * blocks.count + np.maximum(a, b)), blocks.count)


def _blocks_within_reach(out: Builder, blocks: Blocks, rule: Reach, rows: Ints, slots: int) -> Sets:
    points = rule.space.dense
    pairs = min(views.estimate_near_pairs(points, rule.reach, rows), len(rows) * blocks.count)
    out.expect(0, pairs * slots)
    near = views.within_reach(points, rule.reach, rows, out.expired)
    return Sets.from_pairs(len(rows), near.owners, blocks.of_row[near.members])


def _excuses(out: Builder, rule: Reach, count: int) -> Ints:
    """For each of so many rows, a literal that lets it break the rule."""
    if np.isinf(rule.weight):
        return np.full(count, FALSE)
    excused = out.new(count)
    out.charge(rule.origin, excused, rule.weight)
    return excused
