"""Whether k clusters can keep within a diameter, with no other rule, by sampling (Aloise and Contardo).

A sample of outlying rows is coloured exactly. If it cannot be, neither can the whole. If it can, every other row joins
the cluster whose farthest sampled row is nearest, and rows that then break the limit enter the sample. The sample is
kept from one limit to the next.
"""

from dataclasses import dataclass
from itertools import islice, takewhile

import numpy as np

from knowclust.backends.answer import Answer
from knowclust.backends.mssc.means import product
from knowclust.backends.optima.soft_cost import Decide, decided
from knowclust.compiler.model.model import Model
from knowclust.compiler.terms.links import CannotLinks
from knowclust.support.arrays import Floats, Ints, Sets, distinct, no_ints
from knowclust.support.budget import Budget
from knowclust.support.geometry import queries as geometry
from knowclust.support.geometry.pairs import farthest_pairs
from knowclust.support.geometry.seeds import farthest_first

_CHUNK_CELLS = 1 << 17


@dataclass(frozen=True)
class SampleTuning:
    most_rows: int = 1500
    new_rows: int = 12  # How many enter the sample at a time.
    # Rows are tried from a pool of about this many, and only then from the whole table.
    pool_rows: int = 10_000
    outer_rows: int = 2000  # How many of the whole table's outermost rows enter the pool at a time.
    suspects: int = 128  # A pair too far apart is first sought among so many rows for each cluster.


class DiameterSample:
    """For fewer clusters than rows."""

    def __init__(self, points: Floats, k: int, decide: Decide, budget: Budget) -> None:
        self.points, self.k, self.decide = points, k, decide
        self.tuning = tuning = budget.tuned(SampleTuning)
        # Centring rounds, so these only guide the search. Proofs measure `points`.
        self.centred = points - np.median(points[:: 1 + len(points) // 1000], axis=0)
        self.pool = np.arange(0, len(points), max(1, len(points) // max(tuning.pool_rows, 4 * k)))
        self.rows = self.pool[_spread_out(points[self.pool], k + 1, budget)]
        # An even pool lacks the rows that matter most.
        for _ in range(2 if len(self.pool) < len(points) else 0):
            radius = _assign(self.centred, self.centred[self.rows], np.arange(k + 1), budget)[1]
            outer = min(tuning.outer_rows, len(points) - 1)
            self.pool = distinct(np.r_[self.pool, np.argpartition(-radius, outer)[:outer]])
            self.rows = self.pool[_spread_out(points[self.pool], k + 1, budget)]
        # Two of these k + 1 rows share a cluster, and the last is the nearest to another.
        self.bound = float(geometry.distances(points, self.rows[-1:], self.rows[:-1]).min())
        if budget.expired():
            self.bound = 0.0
        self.colours = np.r_[np.arange(k), -1]

    def first_labels(self, budget: Budget) -> Ints:
        """Rows go to their nearest of k centres, which have been drawn towards their farthest rows."""
        k, sample = self.k, self.centred[self.pool]
        centres = best = self.centred[self.rows[:k]]
        least = np.inf
        for iteration in range(min(40, int(2e8 / (len(sample) * k)))):
            labels, radius = _assign(sample, centres, np.arange(k), budget)
            if radius.max() < least and not budget.expired():
                best, least = centres, radius.max()
            farthest, order = np.zeros(k, np.int64), np.argsort(radius, kind="stable")
            farthest[labels[order]] = order
            centres = centres + (sample[farthest] - centres) / (3 + iteration / 4)
        labels, _ = _assign(self.centred, best, np.arange(k), budget)
        if not np.bincount(labels, minlength=k).all():
            labels[self.rows[:k]] = np.arange(k)
        return labels

    def decide_within(self, limit: float, budget: Budget) -> Answer:
        """A refutation raises `bound` to the least diameter that the sample still allows."""
        backend = "poly"
        while not budget.expired() and len(self.rows) <= self.tuning.most_rows:
            lengths = geometry.distances(self.points, self.rows[:, None], self.rows)
            far = lengths > limit
            if not self._extend_colours(lengths, far):
                links = CannotLinks.derived(*np.nonzero(np.triu(far)))
                answer = decided(self.decide, Model(len(far), (links,)).at(self.k), budget)
                if answer.status == "infeasible":
                    self.bound = max(self.bound, float(lengths[far].min()))
                if answer.labels is None:
                    return Answer(answer.status, answer.backend)
                self.colours, backend = answer.labels.copy(), answer.backend
            labels, failing = self._try(self.pool, limit, budget)
            if not len(failing) and len(self.pool) < len(self.points):
                labels, failing = self._try(np.arange(len(self.points)), limit, budget)
            if not len(failing) and not budget.expired():
                return Answer("feasible", backend, labels)
            self.pool = distinct(np.r_[self.pool, failing])
            self.rows = np.r_[self.rows, failing]
            self.colours = np.r_[self.colours, np.full(len(failing), -1)]
        return Answer("unknown", backend)

    def _extend_colours(self, lengths: Floats, far: np.ndarray) -> bool:
        """Keep the colours that still hold, and give the other sampled rows one greedily, if that can be done."""
        colours = self.colours.copy()
        colours[np.tril(far & (colours[:, None] == colours)).any(axis=1)] = -1
        for row in np.flatnonzero(colours < 0):
            radius, known = np.zeros(self.k), colours >= 0
            np.maximum.at(radius, colours[known], lengths[row, known])
            colours[row] = radius.argmin()
            if far[row, colours == colours[row]].any():
                return False
        self.colours = colours
        return len(distinct(colours)) == self.k

    def _try(self, rows: Ints, limit: float, budget: Budget) -> tuple[Ints, Ints]:
        """Labels for these rows, which include the sample, and some rows outside it that they fail."""
        tuning = self.tuning
        points = self.centred if len(rows) == len(self.points) else self.centred[rows]
        labels, radius = _assign(points, self.centred[self.rows], self.colours, budget)
        inside = np.searchsorted(rows, self.rows)
        labels[inside], radius[inside] = self.colours, 0.0
        if budget.expired():
            return labels, no_ints()
        worst = np.argsort(-radius)[: tuning.suspects * self.k]
        if len(rows) > len(self.pool):
            self.pool = distinct(np.r_[self.pool, rows[worst[: tuning.outer_rows]]])
        stuck = rows[worst[radius[worst] > limit * limit * (1 + 1e-9)]]
        if len(stuck):
            count = min(len(stuck), max(tuning.new_rows, self.k // 2))  # The worst, and a few that lie apart.
            return labels, stuck[distinct(np.r_[0, _spread_out(self.centred[stuck], count, budget)])]
        suspects, ends = Sets.grouping(labels[worst], self.k), [no_ints()]
        for cluster in np.flatnonzero(suspects.sizes > 1).tolist():
            members = rows[worst[suspects[cluster][: 2 * tuning.suspects]]]
            ends += farthest_pairs(self.points, limit, members, 1 + tuning.new_rows // self.k)
        if not sum(map(len, ends)):
            a, b, _ = geometry.diametral_pairs(self.points[rows], labels, self.k, limit, budget.expired)
            ends += [rows[a], rows[b]]
        return labels, np.setdiff1d(np.concatenate(ends), self.rows)


def _spread_out(points: Floats, count: int, budget: Budget) -> Ints:
    """`count` different rows: by farthest-first traversal from the outermost, while the budget lasts."""
    first = int(np.square(points - points.mean(axis=0)).sum(axis=1).argmax())
    traversal = islice(farthest_first(lambda row: np.square(points - points[row]).sum(axis=1), first), count)
    rows = np.array([row for row, _ in takewhile(lambda _: not budget.expired(), traversal)], np.int64)
    return np.r_[rows, np.setdiff1d(np.arange(count), rows)][:count]


def _assign(points: Floats, members: Floats, colours: Ints, budget: Budget) -> tuple[Ints, Floats]:
    """For each point, the colour whose farthest member is nearest, and about the square of that distance."""
    groups = Sets.grouping(colours, int(colours.max()) + 1)
    members = members[groups.members]
    own, doubled = np.square(members).sum(axis=1), np.ascontiguousarray(-2 * members.T)
    labels, radius = np.zeros(len(points), np.int64), np.zeros(len(points))
    step = max(64, _CHUNK_CELLS // len(members))
    for first in range(0, len(points), step):
        if budget.expired():
            break
        chunk = points[first : first + step]
        squares = product(chunk, doubled)
        squares += own
        if len(groups) < len(members):
            squares = np.maximum.reduceat(squares, groups.starts[:-1], axis=1)
        labels[first : first + step] = nearest = squares.argmin(axis=1)
        radius[first : first + step] = squares[np.arange(len(chunk)), nearest] + np.square(chunk).sum(axis=1)
    return labels, radius
