"""Rules that ask for enough of some pairs to hold: links, flat clauses, neighbours and separations."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from knowclust.backends.memetic import distances
from knowclust.compiler.formulas import HARD
from knowclust.compiler.normal import NormalForm
from knowclust.compiler.parts import Clauses, Pairs, Reach
from knowclust.support.arrays import (
    Bools,
    Columns,
    Floats,
    Ints,
    Sets,
    no_floats,
    no_ints,
    offsets,
)
from knowclust.support.geometry import queries as geometry
from knowclust.support.interrupt import Expired

TREE_DIMENSIONS = 8  # Above this, comparing with every row is quicker than a k-d tree.
_CELLS_A_CALL = 8_000_000
_ALL_PAIRS_ROWS = 600  # Up to here every pair within reach is listed.
_NEAR_PAIRS = 1_000_000  # Beyond, about this many for a rule: each row's nearest few.
_FEWEST_NEAR, _MOST_NEIGHBOURS = 4, 12


@dataclass(frozen=True, eq=False)
class Votes(Columns):
    """Each misses by 1 unless `quorum` of its `size` pairs hold."""

    size: Ints = field(default_factory=no_ints)
    quorum: Ints = field(default_factory=no_ints)
    weight: Floats = field(default_factory=no_floats)
    excused: Ints = field(default_factory=no_ints)  # The row that need not meet it when alone, or -1.


@dataclass(frozen=True, eq=False)
class Poll:
    """Votes, and their pairs end to end. Those with an excuse come last."""

    votes: Votes
    pairs: Pairs
    rough: bool = False  # Whether some rows have more rows within reach than are listed.

    @classmethod
    def join(cls, parts: list["Poll"]) -> "Poll":
        votes, pairs = Votes.join([p.votes for p in parts]), Pairs.join([p.pairs for p in parts])
        return cls(votes, pairs, any(p.rough for p in parts))

    def between(self, of_row: Ints) -> "Poll":
        """Over items: pairs within one item are decided, and the votes that they settle are dropped."""
        votes, owners = self.votes, Sets(offsets(self.votes.size)).owners
        pairs = Pairs(of_row[self.pairs.a], of_row[self.pairs.b], self.pairs.same)
        inside = pairs.a == pairs.b
        quorum = votes.quorum - np.bincount(owners[inside & pairs.same], minlength=len(votes))
        size = votes.size - np.bincount(owners[inside], minlength=len(votes))
        excused = np.where(votes.excused < 0, -1, of_row[votes.excused])
        if excused.max(initial=-1) >= 0:
            excused[np.bincount(of_row)[excused] > 1] = -1
        open_ = quorum > 0
        kept = Votes(size, quorum, votes.weight, excused).take(open_)
        return Poll(kept, pairs.take(open_[owners] & ~inside), self.rough)


def is_flat(clauses: Clauses) -> Bools:
    """Which clauses are one `or` of pairs."""
    formulas = clauses.formulas
    return np.bincount(formulas.owners[formulas.node < 0], minlength=len(formulas)) <= 1


def stated_poll(form: NormalForm) -> Poll:
    """The links and the flat clauses."""
    cannot, soft, flat = form.cannot, form.soft_links, form.clauses.take(is_flat(form.clauses))
    leaves = flat.formulas.node >= 0
    sizes = np.bincount(flat.formulas.owners[leaves], minlength=len(flat))
    return Poll.join(
        [
            _any(
                np.ones(len(cannot), np.int64),
                HARD,
                Pairs(cannot.a, cannot.b, np.zeros(len(cannot), np.bool_)),
            ),
            _any(np.ones(len(soft), np.int64), soft.weight, Pairs(soft.a, soft.b, soft.same)),
            _any(sizes, flat.formulas.weight, flat.pairs.take(flat.formulas.node[leaves])),
        ]
    )


class Nearby:
    """Lists the rows within a rule's reach of others: all of them where that is cheap, else the nearest few."""

    def __init__(self, rule: Reach, expired: Expired) -> None:
        self.rule, self.points, self.expired = rule, rule.space.dense, expired
        self._tree: Any = None

    def separation(self) -> Poll:
        rows = np.arange(len(self.points))
        sizes, pairs, rough = self._within_reach(rows, max(_FEWEST_NEAR, _NEAR_PAIRS // len(rows)))
        return Poll(
            Votes(sizes, sizes, np.full(len(rows), self.rule.weight), np.full(len(rows), -1)), pairs, rough
        )

    def neighbours(self, rows: Ints) -> Poll:
        """The rule, as it concerns these rows."""
        sizes, pairs, rough = self._within_reach(rows, _MOST_NEIGHBOURS)
        return Poll(
            Votes(sizes, np.ones_like(sizes), np.full(len(rows), self.rule.weight), rows), pairs, rough
        )

    def _within_reach(self, rows: Ints, most: int) -> tuple[Ints, Pairs, bool]:
        """How many others each row is paired with, those must-links, and whether any were left out."""
        (n, d), reach = self.points.shape, self.rule.reach
        count = n if n <= _ALL_PAIRS_ROWS else min(most + 1, n)
        step = max(1, _CELLS_A_CALL // (20 * count if d <= TREE_DIMENSIONS else n))
        owners, partners, rough = [no_ints()], [no_ints()], False
        for first in range(0, len(rows), step):
            if count < n and self.expired():  # With fewer pairs, a rule on neighbours is only harder to meet.
                rough = True
                break
            asked = rows[first : first + step]
            others = (
                np.broadcast_to(np.arange(n), (len(asked), n)) if count == n else self._nearest(asked, count)
            )
            near = geometry.distances(self.points, asked[:, None], others) <= reach
            rough |= count < n and bool(near.all(axis=1).any())
            which, places = np.nonzero(near & (others != asked[:, None]))
            owners.append(first + which)
            partners.append(others[which, places])
        owner = np.concatenate(owners)
        pairs = Pairs(rows[owner], np.concatenate(partners), np.ones(len(owner), np.bool_))
        return np.bincount(owner, minlength=len(rows)), pairs, rough

    def _nearest(self, rows: Ints, count: int) -> Ints:
        if self.points.shape[1] > TREE_DIMENSIONS:
            squares = distances.all_squares(self.points, self.points[rows]).T
            return np.argpartition(squares, count - 1, axis=1)[:, :count]
        if self._tree is None:
            from scipy.spatial import KDTree

            self._tree = KDTree(self.points, balanced_tree=False, compact_nodes=False)
        return np.asarray(self._tree.query(self.points[rows], count)[1], np.int64)


def _any(sizes: Ints, weight: Floats | float, pairs: Pairs) -> Poll:
    weights = np.broadcast_to(weight, sizes.shape).astype(np.float64)
    return Poll(Votes(sizes, np.ones_like(sizes), weights, np.full(len(sizes), -1)), pairs)
