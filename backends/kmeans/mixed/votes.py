"""Rules that ask for enough of some pairs to hold: links, flat clauses, neighbours and separations."""

import math
from dataclasses import dataclass, field

import numpy as np

from knowclust.compiler import geometry
from knowclust.compiler.arrays import (
    Bools,
    Columns,
    Floats,
    Ints,
    Sets,
    no_floats,
    no_ints,
    offsets,
)
from knowclust.compiler.formulas import HARD
from knowclust.compiler.normal import NormalForm
from knowclust.compiler.parts import Clauses, Pairs, Reach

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


def separation_poll(rule: Reach) -> Poll:
    rows = np.arange(len(rule.space.dense))
    sizes, pairs, rough = _within_reach(rule, rows, max(_FEWEST_NEAR, _NEAR_PAIRS // len(rows)))
    return Poll(Votes(sizes, sizes, np.full(len(rows), rule.weight), np.full(len(rows), -1)), pairs, rough)


def neighbour_poll(rule: Reach, rows: Ints) -> Poll:
    """The rule, as it concerns these rows."""
    sizes, pairs, rough = _within_reach(rule, rows, _MOST_NEIGHBOURS)
    return Poll(Votes(sizes, np.ones_like(sizes), np.full(len(rows), rule.weight), rows), pairs, rough)


def _any(sizes: Ints, weight: Floats | float, pairs: Pairs) -> Poll:
    weights = np.broadcast_to(weight, sizes.shape).astype(np.float64)
    return Poll(Votes(sizes, np.ones_like(sizes), weights, np.full(len(sizes), -1)), pairs)


def _bound(rule: Reach) -> float:
    """The tree's bound is exclusive, and is squared."""
    return max(rule.reach * (1 + 1e-12), math.sqrt(np.finfo(float).tiny))


def _within_reach(rule: Reach, rows: Ints, most: int) -> tuple[Ints, Pairs, bool]:
    """How many others each row is paired with, those must-links, and whether any were left out."""
    points = rule.space.dense
    if len(points) <= _ALL_PAIRS_ROWS:
        others = np.broadcast_to(np.arange(len(points)), (len(rows), len(points)))
        lengths = geometry.distances(points, rows[:, None], others)
    else:
        from scipy.spatial import KDTree

        tree = KDTree(points, balanced_tree=False, compact_nodes=False)
        lengths, others = tree.query(
            points[rows], min(most + 1, len(points)), distance_upper_bound=_bound(rule)
        )
    near = lengths <= rule.reach
    rough = near.shape[1] < len(points) and bool(near[:, -1].any())
    owners, places = np.nonzero(near & (others != rows[:, None]))
    pairs = Pairs(rows[owners], others[owners, places].astype(np.int64), np.ones(len(owners), np.bool_))
    return np.bincount(owners, minlength=len(rows)), pairs, rough
