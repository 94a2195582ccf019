"""Can k clusters keep within a diameter, with no other rule? Usually a few outlying rows settle it.

A core of rows is coloured exactly. If it cannot be, neither can the whole. If it can, every other row joins the
cluster whose farthest core row is nearest, and rows that then break the limit enter the core. The core is kept from
one limit to the next.
"""

import numpy as np

from knowclust.backends.answer import Answer
from knowclust.backends.optima.means import product
from knowclust.backends.optima.soft import Decide, decided
from knowclust.compiler import views
from knowclust.compiler.normal import DERIVED, NormalForm
from knowclust.compiler.parts import CountRule, Links
from knowclust.support.arrays import Floats, Ints, Sets, distinct, no_ints
from knowclust.support.budget import Budget
from knowclust.support.geometry import queries as geometry

MAX_CORE = 1500
_POOL_ROWS = 10_000  # Rows are tried from a pool of about this many, and only then from the whole table.
_OUTER_ROWS = 2000
_CHUNK_CELLS = 1 << 17
_SUSPECTS = 128
_NEW_ROWS = 12


def farthest_first(points: Floats, count: int, budget: Budget) -> Ints:
    """`count` different rows, each the farthest from those before it."""
    nearest, rows = np.square(points - points.mean(axis=0)).sum(axis=1), list[int]()
    while len(rows) < count and not budget.expired():
        rows.append(row := int(nearest.argmax()))
        gaps = np.square(points - points[row]).sum(axis=1)
        nearest = np.minimum(nearest, gaps) if len(rows) > 1 else gaps
        nearest[row] = -1
    return np.r_[rows, np.argsort(-nearest, kind="stable")[: count - len(rows)]].astype(np.int64)


class Cores:
    """For fewer clusters than rows."""

    def __init__(self, points: Floats, k: int, decide: Decide, budget: Budget) -> None:
        self.points, self.k, self.decide = points, k, decide
        # Centring rounds, so these only guide the search. Proofs measure `points`.
        self.centred = points - np.median(points[:: 1 + len(points) // 1000], axis=0)
        self.pool = np.arange(0, len(points), max(1, len(points) // max(_POOL_ROWS, 4 * k)))
        self.core = self.pool[farthest_first(points[self.pool], k + 1, budget)]
        for _ in range(2 if len(self.pool) < len(points) else 0):  # A sample lacks the rows that matter most.
            reach = _place(self.centred, self.centred[self.core], np.arange(k + 1), budget)[1]
            self.pool = distinct(np.r_[self.pool, np.argpartition(-reach, _OUTER_ROWS)[:_OUTER_ROWS]])
            self.core = self.pool[farthest_first(points[self.pool], k + 1, budget)]
        # Two of these k + 1 rows share a cluster, and the last is the nearest to another.
        self.bound = float(geometry.distances(points, self.core[-1:], self.core[:-1]).min())
        if budget.expired():
            self.bound = 0.0
        self.colours = np.r_[np.arange(k), -1]

    def first_labels(self, budget: Budget) -> Ints:
        """Rows go to their nearest of k centres, which have been drawn towards their farthest rows."""
        k, sample = self.k, self.centred[self.pool]
        centres = best = self.centred[self.core[:k]]
        least = np.inf
        for turn in range(min(40, int(2e8 / (len(sample) * k)))):
            labels, reach = _place(sample, centres, np.arange(k), budget)
            if reach.max() < least and not budget.expired():
                best, least = centres, reach.max()
            farthest, order = np.zeros(k, np.int64), np.argsort(reach, kind="stable")
            farthest[labels[order]] = order
            centres = centres + (sample[farthest] - centres) / (3 + turn / 4)
        labels, _ = _place(self.centred, best, np.arange(k), budget)
        if not np.bincount(labels, minlength=k).all():
            labels[self.core[:k]] = np.arange(k)
        return labels

    def colour(self, limit: float, budget: Budget) -> Answer:
        """A refutation raises `bound` to the least diameter that the core still allows."""
        backend = "poly"
        while not budget.expired() and len(self.core) <= MAX_CORE:
            lengths = geometry.distances(self.points, self.core[:, None], self.core)
            far = lengths > limit
            if not self._extend_colours(lengths, far):
                a, b = np.nonzero(np.triu(far))
                rule, links = CountRule(self.k, self.k, DERIVED), Links(a, b, np.full(len(a), DERIVED))
                answer = decided(self.decide, NormalForm(len(far), count_rules=(rule,), cannot=links), budget)
                if answer.status == "infeasible":
                    self.bound = max(self.bound, float(lengths[far].min()))
                if answer.labels is None:
                    return Answer(answer.status, answer.backend)
                self.colours, backend = answer.labels.copy(), answer.backend
            labels, trouble = self._try(self.pool, limit, budget)
            if not len(trouble) and len(self.pool) < len(self.points):
                labels, trouble = self._try(np.arange(len(self.points)), limit, budget)
            if not len(trouble) and not budget.expired():
                return Answer("feasible", backend, labels)
            self.pool = distinct(np.r_[self.pool, trouble])
            self.core, self.colours = (
                np.r_[self.core, trouble],
                np.r_[self.colours, np.full(len(trouble), -1)],
            )
        return Answer("unknown", backend)

    def _extend_colours(self, lengths: Floats, far: np.ndarray) -> bool:
        """Keep the colours that still hold, and give the other core rows one greedily, if that can be done."""
        colours = self.colours.copy()
        colours[np.tril(far & (colours[:, None] == colours)).any(axis=1)] = -1
        for row in np.flatnonzero(colours < 0):
            reach, known = np.zeros(self.k), colours >= 0
            np.maximum.at(reach, colours[known], lengths[row, known])
            colours[row] = reach.argmin()
            if far[row, colours == colours[row]].any():
                return False
        self.colours = colours
        return len(distinct(colours)) == self.k

    def _try(self, rows: Ints, limit: float, budget: Budget) -> tuple[Ints, Ints]:
        """Labels for these rows, which include the core, and some rows outside it that they fail."""
        points = self.centred if len(rows) == len(self.points) else self.centred[rows]
        labels, reach = _place(points, self.centred[self.core], self.colours, budget)
        inside = np.searchsorted(rows, self.core)
        labels[inside], reach[inside] = self.colours, 0.0
        if budget.expired():
            return labels, no_ints()
        worst = np.argsort(-reach)[: _SUSPECTS * self.k]
        if len(rows) > len(self.pool):
            self.pool = distinct(np.r_[self.pool, rows[worst[:_OUTER_ROWS]]])
        stuck = rows[worst[reach[worst] > limit * limit * (1 + 1e-9)]]
        if len(stuck):
            return labels, stuck[self._unlike(stuck, max(_NEW_ROWS, self.k // 2), budget)]
        suspects, ends = Sets.grouping(labels[worst], self.k), [no_ints()]
        for cluster in np.flatnonzero(suspects.sizes > 1).tolist():
            members = rows[worst[suspects[cluster][: 2 * _SUSPECTS]]]
            ends += views.broken_far_pairs(self.points, limit, members, 1 + _NEW_ROWS // self.k)
        if not sum(map(len, ends)):
            a, b, _ = geometry.widest_pairs(self.points[rows], labels, self.k, limit, budget.expired)
            ends += [rows[a], rows[b]]
        return labels, np.setdiff1d(np.concatenate(ends), self.core)

    def _unlike(self, rows: Ints, count: int, budget: Budget) -> Ints:
        """Positions of a few of these rows that lie apart, and of the first."""
        return distinct(np.r_[0, farthest_first(self.centred[rows], min(count, len(rows)), budget)])


def _place(points: Floats, anchors: Floats, colours: Ints, budget: Budget) -> tuple[Ints, Floats]:
    """For each point, the colour whose farthest anchor is nearest, and about the square of that distance."""
    groups = Sets.grouping(colours, int(colours.max()) + 1)
    anchors = anchors[groups.members]
    own, doubled = np.square(anchors).sum(axis=1), np.ascontiguousarray(-2 * anchors.T)
    labels, reach = np.zeros(len(points), np.int64), np.zeros(len(points))
    step = max(64, _CHUNK_CELLS // len(anchors))
    for first in range(0, len(points), step):
        if budget.expired():
            break
        chunk = points[first : first + step]
        squares = product(chunk, doubled)
        squares += own
        if len(groups) < len(anchors):
            squares = np.maximum.reduceat(squares, groups.starts[:-1], axis=1)
        labels[first : first + step] = nearest = squares.argmin(axis=1)
        reach[first : first + step] = squares[np.arange(len(chunk)), nearest] + np.square(chunk).sum(axis=1)
    return labels, reach
