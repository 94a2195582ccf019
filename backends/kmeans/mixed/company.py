"""Rules on neighbours, over many rows. A row is held to one only once it seems lonely, as few ever do."""

from collections.abc import Callable

import numpy as np

from knowclust.backends.kmeans.mixed.votes import TREE_DIMENSIONS, Nearby, Poll
from knowclust.compiler.parts import Reach
from knowclust.support.arrays import Floats, Ints, Sets, no_ints
from knowclust.support.jit import REORDER, kernel
from knowclust.support.threads import Pool

_TRIES, _TRIES_WITHOUT_TREE = 64, 4000  # On either side, before a row's nearest others are looked up.
_SAMPLE = 200


class Company:
    """`order` lists the rows so that those next to each other are mostly close."""

    def __init__(self, rule: Reach, order: Ints, pool: Pool, expired: Callable[[], bool]) -> None:
        self.nearby, self.order, self.pool, self.expired = Nearby(rule, expired), order, pool, expired

    def suspects(self, labels: Ints) -> Ints:
        """Every row that has no other of its cluster within reach, and a few that have."""
        rule = self.nearby.rule
        points = np.require(rule.space.dense, np.float64, ["C", "W"])
        order = self.order[Sets.grouping(labels[self.order], int(labels.max()) + 1).members]
        ordered_labels, alone = labels[order], np.ones(len(order), np.bool_)
        tries = _TRIES if points.shape[1] <= TREE_DIMENSIONS else _TRIES_WITHOUT_TREE
        square = rule.reach * rule.reach * (1 - 1e-12) if rule.reach >= 0 else -1.0

        def part(first: int, end: int) -> None:
            while first < end and not self.expired():
                first = _find_company(points, order, ordered_labels, square, tries, alone, first, end)

        self.pool.chunks(part, len(order), 30 + points.shape[1])
        return np.sort(order[alone])

    def isolated(self, most: int) -> Ints:
        """Up to `most` rows that have no other within reach at all, where the rule is hard."""
        if np.isfinite(self.nearby.rule.weight):
            return no_ints()

        def among(rows: Ints) -> Ints:
            return rows[self.poll(rows).votes.size == 0][:most]

        if self.nearby.points.shape[1] > TREE_DIMENSIONS:  # Each such row takes a pass over all the others.
            sample = self.order[:: 1 + len(self.order) // max(_SAMPLE, 4 * most)]
            if len(found := among(sample)) == most:
                return found
        return among(self.suspects(np.zeros(len(self.order), np.int64)))

    def poll(self, rows: Ints) -> Poll:
        return self.nearby.neighbours(rows)


@kernel(_nrt=False, fastmath=REORDER)
def _find_company(
    points: Floats, order: Ints, labels: Ints, most: float, tries: int, alone: np.ndarray, at: int, end: int
) -> int:
    """Clears `alone` from `at` on, for a while. Returns where it stopped."""
    steps, d = 0, points.shape[1]
    while at < end and steps < 30_000_000:
        for attempt in range(2, 2 * tries + 2):
            other = at - (attempt >> 1) if attempt & 1 else at + (attempt >> 1)
            if 0 <= other < len(order) and labels[other] == labels[at]:
                square = 0.0
                for j in range(d):
                    gap = points[order[at], j] - points[order[other], j]
                    square += gap * gap
                steps += 10 + d
                if square <= most:
                    alone[at] = False
                    break
        at += 1
    return at
