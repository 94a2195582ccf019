"""Rules about distance. Few rows have all their pairs stated; with many, only pairs that a solution breaks."""

import numpy as np

from knowclust.backends.cpsat.assignment import Assignment, Var
from knowclust.backends.cpsat.linear import weighted_sum
from knowclust.backends.cpsat.size import check_size
from knowclust.compiler import views
from knowclust.compiler.misses import crowded_rows
from knowclust.compiler.parts import Reach
from knowclust.support.arrays import Ints, Sets, distinct

_EAGER_CELLS = 60_000  # Pairs of rows times clusters.
_ROWS_A_ROUND = 200


class Distances:
    def __init__(self, cells: Assignment, every: bool) -> None:
        self._cells, form = cells, cells.form
        self._widths = form.cluster_rules.widths
        self._narrow = [[cells.flag() for _ in range(cells.k)] for _ in self._widths]
        self._single: dict[int, Var] = {}
        self._reaches = [(rule, True) for rule in form.neighbours] + [
            (rule, False) for rule in form.separations
        ]
        self._stated = [np.zeros(form.n, np.bool_) for _ in self._reaches]
        self._terms = 0
        self._complete = every or form.n**2 * cells.k <= 2 * _EAGER_CELLS
        if self._complete:
            for index, width in enumerate(self._widths):
                self._state_far(index, *views.far_pairs(width.space.dense, width.limit))
            for index in range(len(self._reaches)):
                self._state_rows(index, np.arange(form.n))

    def narrow(self, width: int, cluster: int) -> Var:
        """A literal under which the cluster keeps that width."""
        return self._narrow[width][cluster]

    def cut_off(self, solution: Ints, labels: Ints) -> bool:
        """State the pairs and rows that this solution overlooked, and say whether there were any."""
        if self._complete:
            return False
        cells, found = self._cells, False
        clusters = Sets.grouping(labels, cells.k)
        for index, width in enumerate(self._widths):
            for cluster in np.flatnonzero(clusters.sizes > 1).tolist():
                if cells.is_true(self.narrow(index, cluster), solution):
                    a, b = views.broken_far_pairs(width.space.dense, width.limit, clusters[cluster], 1024)
                    self._state_far(index, a, b)
                    found |= len(a) > 0
        for index, (rule, is_neighbour) in enumerate(self._reaches):
            rows = _breaking(rule, is_neighbour, labels)
            rows = rows[~self._stated[index][rows]]
            self._state_rows(index, rows[:: 1 + len(rows) // _ROWS_A_ROUND])
            found |= len(rows) > 0
        return found

    def _spend(self, pairs: int) -> None:
        self._terms += pairs * max(map(len, self._cells.holds))
        check_size(self._terms)

    def _state_far(self, width: int, a: Ints, b: Ints) -> None:
        cells = self._cells
        a, b = cells.blocks.of_row[a], cells.blocks.of_row[b]
        far = Sets.from_pairs(cells.blocks.count, np.minimum(a, b), np.maximum(a, b))
        self._spend(len(far.members))
        for block in np.flatnonzero(far.sizes).tolist():
            cells.poll()
            others = [cells.holds[other] for other in far[block].tolist()]
            for cluster, holds in cells.holds[block].items():
                if absent := [~other[cluster] for other in others if cluster in other]:
                    cells.model.add_bool_and(absent).only_enforce_if([holds, self.narrow(width, cluster)])

    def _state_rows(self, index: int, rows: Ints) -> None:
        cells, (rule, is_neighbour) = self._cells, self._reaches[index]
        self._stated[index][rows] = True
        near, of_row = views.within_reach(rule.space.dense, rule.reach, rows), cells.blocks.of_row
        around = [distinct(of_row[near[place]]).tolist() for place in range(len(rows))]
        self._spend(sum(map(len, around)))
        for block, others in zip(of_row[rows].tolist(), around, strict=True):
            cells.poll()
            if is_neighbour and block in others:
                continue
            missed = cells.escape(rule.weight)
            for cluster, holds in cells.holds[block].items():
                there = [cells.at(other, cluster) for other in others]
                if is_neighbour:
                    cells.clause(~holds, missed, self._is_single(cluster), *there)
                else:
                    cells.model.add_bool_and(there).only_enforce_if([holds, ~missed])

    def _is_single(self, cluster: int) -> Var:
        """A literal under which the cluster has one row."""
        if cluster not in self._single:
            cells = self._cells
            size = weighted_sum(cells.terms(cluster, range(cells.blocks.count), cells.blocks.sizes.tolist()))
            self._single[cluster] = cells.flag()
            cells.model.add(size <= 1).only_enforce_if(self._single[cluster])
        return self._single[cluster]


def _breaking(rule: Reach, is_neighbour: bool, labels: Ints) -> Ints:
    if is_neighbour:
        return views.lonely_rows(rule.space.dense, rule.reach, labels)
    return crowded_rows(rule, labels)
